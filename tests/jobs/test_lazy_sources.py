"""A Dask graph runs once, and what a lazy source yields is checked."""

import collections
import os
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from failures import noise
from peers import assert_peers_read

import pyshard
from pyshard import ome

DATA = noise(24, 40, 40, dtype="i4")
GRAPHS = {
    "plain": lambda x: x,
    "halo": lambda x: x.map_overlap(np.negative, depth=2, boundary="none", dtype="i4"),
    "reduction": lambda x: x - x.max(),
    "uneven": lambda x: x[3:, 5:, :-7],
}


def counted():
    runs = collections.Counter()

    def step(block, block_id=None):
        runs[block_id] += 1
        return block

    blocks = da.from_array(DATA, (5, 16, 16))
    return blocks.map_blocks(step, meta=np.empty((0, 0, 0), "i4")), runs


@pytest.mark.parametrize("axes", ["zyx", "zcx"])
@pytest.mark.parametrize("memory", ["60KB", "1GB"])
@pytest.mark.parametrize("graph", GRAPHS)
def test_each_step_of_an_image_runs_once(path, graph, memory, axes):
    blocks, runs = counted()
    data = GRAPHS[graph](blocks)
    ome.write_image(path, data, axes=axes, levels=1, chunks=6, shards=12, memory=memory)
    assert set(runs.values()) == {1}
    assert_peers_read(
        path / "0", data.compute().transpose((0, 1, 2) if axes == "zyx" else (1, 0, 2))
    )


@pytest.mark.parametrize("scheduler", ["threads", "sync", "processes"])
def test_data_and_labels_in_xarray(tmp_path, scheduler):
    blocks, runs = counted()
    data = xr.DataArray(GRAPHS["reduction"](blocks), dims=list("zyx"))
    image = ome.write_image(tmp_path / "a", DATA, axes="zyx", levels=1)
    with dask.config.set(scheduler=scheduler):
        pyshard.create_array(tmp_path / "b", data=data, chunks=6, shards=12)
        image.write_labels("ids", data, chunks=6, shards=12, memory="60KB")
    assert set(runs.values()) == {2}
    for name in ("b", "a/labels/ids/0"):
        assert_peers_read(tmp_path / name, DATA - DATA.max())


def test_on_a_cluster(tmp_path):
    import distributed

    options = {"processes": False, "n_workers": 1, "dashboard_address": None}
    options |= {"host": "127.0.0.1", "protocol": "tcp://"}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        held = da.from_array(DATA, 20).persist()
        for name in ("plain", "reduction"):
            pyshard.create_array(tmp_path / name, data=GRAPHS[name](held), chunks=10, shards=20)
            assert_peers_read(tmp_path / name, GRAPHS[name](DATA))


def test_blocks_that_must_wait_do_so_in_a_file(path):
    ones = da.ones((64, 1024, 1024), dtype="u1", chunks=(1, 1024, 1024))
    data = ones.map_blocks(np.copy) + da.ones(4, dtype="u1", chunks=2).max()
    tracemalloc.start()
    try:
        image = ome.write_image(
            path, data, axes="zyx", levels=1, chunks=(1, 512, 512), memory="24MB"
        )
        assert tracemalloc.get_traced_memory()[1] < 32e6
    finally:
        tracemalloc.stop()
    assert (image.levels[0][::9, ::99] == 2).all()
    assert sorted(os.listdir(path)) == ["0", "zarr.json"]


class Lazy:
    def __init__(self, values, dtype):
        self._values, self.shape, self.dtype = values, values.shape, np.dtype(dtype)

    def __getitem__(self, key):
        return self._values[key]


@pytest.mark.parametrize("library", ["dask", "other"])
@pytest.mark.parametrize(
    ("values", "declared"),
    [
        (np.array(["a", "bcd"]), "U1"),
        (np.array([1.5, 300]), "u1"),
        (np.ma.masked_equal([1, -9], -9), "i8"),
    ],
)
def test_pieces_that_would_lose_values_are_refused(path, values, declared, library):
    data = Lazy(values, declared)
    if library == "dask":
        data = da.from_delayed(dask.delayed(lambda: values)(), (2,), declared)
    with pytest.raises(ValueError):
        pyshard.create_array(path, data=data)
    assert not path.exists()


def test_masked_pieces_become_a_fill_value_of_nan(path):
    data = da.ma.masked_equal(da.from_array(np.array([1.0, -9, 3]), 2), -9)
    pyshard.create_array(path, data=data, fill_value=np.nan)
    assert np.array_equal(pyshard.open(path)[...], [1, np.nan, 3], equal_nan=True)
