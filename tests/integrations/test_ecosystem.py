"""zarr-python's pipeline, xarray, Dask and data loaders."""

import concurrent.futures
import multiprocessing
import pickle
from unittest import mock

import dask.array as da
import dask.base
import distributed
import numpy as np
import pytest
import randomness
import writers
import xarray as xr
import zarr
from conftest import on_ext4
from http_server import serve
from peers import assert_peers_read, assert_same, read_tensorstore

import pyshard

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


@pytest.fixture
def pipeline():
    with zarr.config.set({"codec_pipeline.path": "pyshard.zarr_pipeline.Pipeline"}):
        yield


@pytest.mark.parametrize("seed", range(40))
def test_the_pipeline_agrees_with_numpy(path, pipeline, seed):
    rng = np.random.default_rng(seed)
    shape, dtype = (23, 17, 9), randomness.pick(rng, [*randomness.DTYPES, ">i2"])
    layout = randomness.pick(
        rng, [{"shards": (12, 10, 6)}, {}, {"zarr_format": 2, "order": "F"}, {"zarr_format": 2}]
    )
    store = str(path) if seed % 4 else zarr.storage.MemoryStore()
    array = zarr.create_array(store, shape=shape, dtype=dtype, chunks=(4, 5, 3), **layout)
    array = pickle.loads(pickle.dumps(array))
    model = np.zeros(shape, dtype)
    with mock.patch("pyshard.integrations.foreign_writes.write_objects", None):
        for _ in range(4):
            ends = np.sort(rng.integers(0, 9, (3, 2)))
            box = tuple(
                randomness.pick(rng, [int(a), slice(a, 3 * b + 1, 2), slice(None)]) for a, b in ends
            )
            mask, rows = rng.random(shape) < 0.1, rng.permutation(17)[:6]
            array[box] = model[box] = randomness.values(rng, model[box].shape, dtype)
            array.vindex[mask] = model[mask] = randomness.values(rng, mask.sum(), dtype)
            value = randomness.values(rng, (6, 2), dtype)
            array.oindex[rows, 3, [7, 0]] = model[rows[:, None], 3, [7, 0]] = value
            array.oindex[2, rows] = model[2, rows] = 1
            assert_same(array[box], model[box])
            assert_same(array.vindex[rows, rows, 4], model[rows, rows, 4])
            assert_same(array.oindex[rows, 3, [0, 7]], model[rows[:, None], 3, [0, 7]])
    assert_same(read_tensorstore(path) if seed % 4 else array[...], model)


@on_ext4
def test_the_pipeline_appends_and_four_processes_lose_nothing(place, pipeline):
    _, data = writers.create_stamped(place.folder)
    inode = (place.folder / "c/0/0").stat().st_ino
    zarr.open_array(str(place.folder))[0, -1] = data[0, -1] = 1
    assert (place.folder / "c/0/0").stat().st_ino == inode
    writers.run_together(
        *[(writers.write_own_column, "zarr", place.folder, n, 50, {}) for n in range(4)]
    )
    assert_same(read_tensorstore(place.folder), writers.with_columns(data, 50))


@pytest.mark.parametrize("local", [True, False])
def test_dask_stores_small_blocks_into_zarr_pythons_shards(path, pipeline, rng, local):
    data = rng.integers(1, 99, (120, 120))
    store = str(path) if local else zarr.storage.MemoryStore()
    target = zarr.create_array(
        store, shape=data.shape, dtype=data.dtype, chunks=(10, 10), shards=(60, 60)
    )
    da.store(da.from_array(data, chunks=7), target, lock=False, num_workers=8)
    assert_same(target[...], data)


def test_the_pipeline_honours_write_empty_chunks(path, pipeline):
    array = zarr.create_array(
        str(path), shape=(4,), dtype="u1", chunks=(2,), config={"write_empty_chunks": True}
    )
    array[:] = 0
    assert array.nchunks_initialized == 2


@pytest.fixture
def dataset(rng):
    temperature = rng.normal(size=(6, 20, 30)).astype("f4")
    temperature[0, :5] = np.nan
    return xr.Dataset(
        {
            "temperature": (("time", "y", "x"), temperature, {"units": "K"}),
            "packed": (
                ("y", "x"),
                temperature[0],
                {},
                {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -999},
            ),
            "flag": ("y", np.arange(20) % 2 == 0),
            "wave": ("time", np.arange(6) * 1j),
            "scalar": ((), 1.5),
        },
        coords={
            "time": np.arange("2020-01-01", "2020-01-07", dtype="M8[D]").astype("M8[ns]"),
            "name": ("time", np.array(["a", "bb", "", "ü", "e", "f"], object)),
            "code": ("time", list("uvwxyz")),
            "x": np.linspace(0, 1, 30),
        },
        attrs={"title": "test"},
    )


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_xarray_gives_what_open_zarr_does(path, dataset, zarr_format):
    layout = {"chunks": (1, 5, 10)} | ({"shards": (2, 10, 30)} if zarr_format == 3 else {})
    dataset.to_zarr(path, zarr_format=zarr_format, encoding={"temperature": layout})
    dataset[["flag"]].to_zarr(path, group="sub/deeper", zarr_format=zarr_format)
    for options in ({}, {"decode_cf": False}, {"drop_variables": "flag"}, {"group": "sub/deeper"}):
        ours, theirs = (
            xr.open_dataset(path, engine="pyshard", **options),
            xr.open_zarr(path, **options),
        )
        xr.testing.assert_identical(ours, theirs)
        assert {n: v.dtype for n, v in ours.variables.items()} == {
            n: v.dtype for n, v in theirs.variables.items()
        }
    xr.testing.assert_identical(
        xr.open_datatree(path, engine="pyshard"), xr.open_datatree(path, engine="zarr")
    )
    chunked = xr.open_dataset(path, engine="pyshard", chunks={})
    assert chunked.temperature.data.chunksize == layout.get("shards", layout["chunks"])
    xr.testing.assert_identical(pickle.loads(pickle.dumps(chunked)), xr.open_zarr(path))

    with serve(path) as server:
        lazy = xr.open_dataset(server.url, engine="pyshard")
        assert not any(r.path.startswith(("temperature/c", "temperature/0")) for r in server.log)
        points = xr.DataArray([3, 1, 3], dims="point")
        for picks in (
            {"time": 2, "x": [9, 1]},
            {"y": points, "x": points},
            {"x": slice(None, None, -7)},
        ):
            xr.testing.assert_identical(
                lazy.temperature.isel(picks), dataset.temperature.isel(picks)
            )


def test_xarray_writes_through_the_pipeline(path, dataset, pipeline):
    dataset.drop_vars("packed").chunk(time=2).to_zarr(path)
    xr.testing.assert_identical(xr.open_zarr(path), dataset.drop_vars("packed"))


@pytest.mark.parametrize("cluster", [False, True])
def test_dask_reads_and_stores_with_any_chunking(path, rng, cluster):
    data = rng.integers(1, 99, (90, 70))
    array = pyshard.create_array(path / "a", data=data, chunks=(16, 16), shards=(64, 32))
    target = pyshard.create_array(path / "b", data.shape, data.dtype, chunks=(16, 16))
    job = da.store(da.from_array(array, chunks=(13, 9)) + 1, target, lock=False, compute=False)
    if cluster:
        options = {
            "n_workers": 2,
            "threads_per_worker": 2,
            "host": "127.0.0.1",
            "dashboard_address": None,
        }
        with distributed.LocalCluster(**options) as workers, distributed.Client(workers):
            dask.compute(job)
    else:
        dask.compute(job, num_workers=8)
    assert_peers_read(path / "b", data + 1)
    assert_same(da.from_array(array).compute(), data)


def test_dask_tokens_are_deterministic(path):
    first, other = (pyshard.create_array(path / name, (4,), "u1") for name in "ab")
    token = dask.base.tokenize(first)
    first[0]
    assert token == dask.base.tokenize(pyshard.open_array(path / "a")) != dask.base.tokenize(other)
    first.resize(5)
    assert token != dask.base.tokenize(first)


def sample(array, seed):
    corners = np.random.default_rng(seed).integers(0, 40, (16, 2))
    return np.stack(array.read_many([np.s_[y : y + 9, x : x + 9] for y, x in corners]))


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:This process.*fork")
def test_data_loader_workers(path, rng, method):
    array = pyshard.create_array(path, data=rng.random((50, 50)), chunks=(8, 8), shards=(32, 32))
    expected = [sample(array, seed) for seed in range(4)]
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        assert_same(list(pool.map(sample, [array] * 4, range(4), timeout=120)), expected)
