"""Work on a 100,000^3 volume that holds a few chunks. It has no peers."""

import itertools

import numpy as np
import pytest

import pyshard

LENGTH = 100_000
LAYOUTS = {"sharded": {}, "unsharded": {"chunks": 32, "shards": None}}
WORK = {
    "stored_chunks": lambda a, _: list(a.stored_chunks()),
    "verify": lambda a, _: a.verify(),
    "convert, verified": lambda a, to: pyshard.convert(a, to, verify=True, progress=False),
    "downsample": lambda a, to: pyshard.downsample(a, to, 2, progress=False),
    "write the fill value": lambda a, _: a.set_basic_selection(..., 0),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("work", WORK)
def test_sparse_volume(measure, scratch, work, layout):
    array = pyshard.create_array(scratch / "a", (LENGTH,) * 3, "u1", **LAYOUTS[layout])
    targets = (scratch / str(number) for number in itertools.count())

    def setup():
        for at in (0, 50_000, LENGTH - 20):
            array[(np.s_[at : at + 20],) * 3] = 7
        return (array, next(targets)), {}

    measure(f"sparse, {layout}: {work}", "pyshard", WORK[work], setup=setup, rounds=3)
    assert bool(array.nchunks_initialized) == (work != "write the fill value")
