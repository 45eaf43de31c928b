"""Files that are not in the page cache are asked for early, and still read only once."""

import os
import time

import numpy as np
import pytest

import pyshard


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="it cannot drop cached pages")
@pytest.mark.parametrize("compressors", ["zstd", None])
@pytest.mark.parametrize("shards", [(128, 128, 64), (32, 16, 32), None])
def test_a_thin_slice_is_right_and_costs_no_more(path, rng, shards, compressors):
    data = rng.integers(1, 50, (128, 128, 64), "u1")
    data[32:64] = 0  # so that some files are missing
    layout = {"chunks": 16, "shards": shards, "compressors": compressors}
    for name in ("cold", "warm"):
        pyshard.create_array(path / name, data=data, **layout)
    for file in filter(os.path.isfile, (path / "cold").rglob("*")):
        with file.open("rb") as opened:
            os.fdatasync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    time.sleep(0.02)
    cold, warm = (pyshard.open_array(path / name, threads=1) for name in ("cold", "warm"))
    for array in (cold, warm):
        np.testing.assert_array_equal(array[:, :, 20], data[:, :, 20])
    assert cold.store.stats.bytes_read == warm.store.stats.bytes_read
