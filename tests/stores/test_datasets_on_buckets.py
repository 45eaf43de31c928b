"""A dataset's conversion and its appends, where a lease stands for the locks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from buckets import bucket  # noqa: F401

import pyshard


def steps(*numbers):
    values = np.add.outer(numbers, [0.5, 1.5])
    return xr.Dataset({"v": (("step", "x"), values)}, {"step": list(numbers)})


def test_converting_and_appending_at_once(bucket, tmp_path):  # noqa: F811
    steps(0, 1).to_netcdf(tmp_path / "a.nc", engine="scipy")
    pyshard.convert(tmp_path / "a.nc", bucket.store(), {"step": 4}, verify=True)

    def append(number):
        return pyshard.open_group(bucket.store(), "r+").append(steps(number), "step")

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(append, (2, 3, 4))) == [3, 4, 5]
    copied = xr.open_dataset(bucket.store(), engine="pyshard", immutable=True)
    xr.testing.assert_identical(copied.sortby("step"), steps(*range(5)))
    assert not [key for key in bucket.files() if ".pyshard" in key]


def test_on_icechunk():
    icechunk = pytest.importorskip("icechunk")
    store = icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main").store
    assert pyshard.convert(steps(0, 1), store).append(steps(2), "step") == 3
    xr.testing.assert_identical(xr.open_zarr(store, consolidated=False), steps(0, 1, 2))
