"""Reading through shard.h's arrays, against the same read from Python."""

import sys
from pathlib import Path

import numpy as np
import pytest
import workloads

import pyshard

sys.path.append(str(Path(__file__).parent.parent / "tests/native"))
from c_arrays import CArray


@pytest.mark.parametrize("library", ["pyshard, from C", "from Python"])
@pytest.mark.parametrize("side", [None, 100])
@pytest.mark.parametrize("name", ["em", "raw"])
@pytest.mark.turns(5)
def test_read_from_c(measure, stored, name, side, library):
    values = workloads.values(name)
    count = [min(length, side or length) for length in values.shape]
    box = tuple(map(slice, count))

    def run():
        if library == "from Python":
            return pyshard.open_array(stored(name), cache=0)[box]
        return CArray.open(stored(name)).read(None, count)

    row = f"open and read {f'a {side}^3 box' if side else 'all'}, {name}: C against Python"
    assert np.array_equal(measure(row, library, run, target=1), values[box])
