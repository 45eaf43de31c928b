"""Grids whose chunks or shards differ in shape, against NumPy and zarr-python."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import randomness
import zarr
from by_hand import document, needs_new_zarr, v3_array
from http_server import serve
from peers import assert_same, read_zarr

import pyshard
from pyshard.cli import main

DATA = np.arange(1, 481, dtype="u2").reshape(20, 24)
GRIDS = {
    "chunks": {"chunks": [[5, 2, 2, 11], [10, 4, 10]]},
    "shards": {"chunks": (2, 4), "shards": [[8, 2, 2, 8], [4, 20]]},
    "one axis": {"chunks": [7, [1, 20, 3]]},
}
on_grids = pytest.mark.parametrize("grid", GRIDS.values(), ids=list(GRIDS))


@pytest.fixture
def their_switch():
    with zarr.config.set({"array.rectilinear_chunks": True}):
        yield


@on_grids
@pytest.mark.parametrize("dtype", ["u2", np.dtypes.StringDType()])
@pytest.mark.parametrize("in_memory", [False, True])
def test_any_selection_behaves_as_in_numpy(path, rng, grid, dtype, in_memory):
    model = DATA.astype(dtype)
    array = pyshard.create_array(pyshard.MemoryStore() if in_memory else path, data=model, **grid)
    for step in range(60):
        key = randomness.key(rng, model.shape)
        assert np.array_equal(array[key], model[key]), key
        value = randomness.values(rng, np.shape(model[key]) if step % 3 else (), dtype)
        if step % 5 == 0:
            with array.batch():
                array[key] = model[key] = value
                assert np.array_equal(array[::-2, 1::3], model[::-2, 1::3])
        elif step % 7 == 0:
            shape = tuple(rng.integers(5, 40, 2).tolist())
            array.resize(shape)
            old, model = model, np.zeros(shape, dtype)
            shared = tuple(map(slice, map(min, old.shape, shape)))
            model[shared] = old[shared]
        else:
            array[key] = model[key] = value
        assert np.array_equal(array[...], model), key
    assert array.verify() == []


@needs_new_zarr
@on_grids
def test_we_and_zarr_python_take_turns(path, grid, their_switch):
    theirs = zarr.create_array(path, data=DATA, **grid)
    ours = pickle.loads(pickle.dumps(pyshard.open_array(path, "r+")))
    assert_same(ours[...], DATA)
    theirs.append(DATA[:6])
    ours.append(DATA)  # with a handle that has not seen their new lengths
    with ours.stream() as stream:
        stream.write(DATA[0])
    ours.append(np.ones((47, 9), "u2"), axis=1)
    expected = np.hstack([np.vstack([DATA, DATA[:6], DATA, DATA[:1]]), np.ones((47, 9), "u2")])
    assert_same(read_zarr(path), expected)
    with serve(path.parent) as server:
        assert_same(pyshard.open_array(f"{server.url}/a.zarr")[...], expected)
    pipeline = {"codec_pipeline.path": "pyshard.zarr_pipeline.Pipeline"}
    with zarr.config.set(pipeline), warnings.catch_warnings(action="ignore"):
        assert_same(read_zarr(path), expected)


@on_grids
def test_jobs_and_commands(tmp_path, path, grid, capsys):
    array = pyshard.create_array(path, data=DATA, **grid)
    assert document(path)["chunk_grid"]["name"] == "rectilinear"
    pyshard.convert(path, tmp_path / "b", verify=True)
    assert_same(read_zarr(tmp_path / "b"), DATA)
    pyshard.downsample(array, tmp_path / "c", (2, 2), method="max")
    assert_same(read_zarr(tmp_path / "c"), DATA[1::2, 1::2])
    assert_same(pyshard.create_array(tmp_path / "d", data=array, **GRIDS["shards"])[...], DATA)
    assert [main([each, str(path)]) for each in ("info", "verify", "repair", "compact")] == [0] * 4
    (path / "c/1/1").write_bytes(b"bad")
    assert [fault.key for fault in array.verify()] == ["c/1/1"]
    pyshard.create_group(path, overwrite=True)
    assert [each.name for each in path.iterdir()] == ["zarr.json"]


def test_blocks_and_counts_follow_the_grid(tmp_path, capsys):
    array = pyshard.create_array(tmp_path / "a", data=DATA, **GRIDS["chunks"])
    assert_same(array.blocks[1:3, -1], DATA[5:9, 14:])
    assert (array.chunks, array.cdata_shape, array.nchunks_initialized) == ((11, 10), (4, 3), 12)
    array = pyshard.create_array(tmp_path / "b", data=DATA, **GRIDS["shards"])
    assert (array.shards, array.nchunks, array.nchunks_initialized) == ((8, 20), 60, 60)
    main(["info", str(tmp_path / "b")])
    assert "rectilinear, at most: shards 8x20, chunks 2x4" in capsys.readouterr().out


def test_threads_lose_no_write_and_no_row(path):
    pyshard.create_array(path, data=DATA * 0, **GRIDS["shards"])

    def work(column):
        array = pyshard.open_array(path, "r+")
        array[:20, column] = DATA[:, column]
        array.append(np.full((1, 24), column + 1))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(24)))
    values = pyshard.open_array(path)[...]
    assert_same(values[:20], DATA)
    assert sorted(values[20:].tolist()) == [[row] * 24 for row in range(1, 25)]


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_handle_notices_that_the_array_has_shrunk(path, in_memory):
    store = pyshard.MemoryStore() if in_memory else path
    array = pyshard.create_array(store, data=DATA, **GRIDS["chunks"])
    reader, writer = pyshard.open_array(store), pyshard.open_array(store, "r+")
    array.resize((3, 24))
    with pytest.raises(IndexError, match="shrunk"):
        writer[5:7, :10] = 1
    with pytest.raises(IndexError, match="shrunk"):
        reader[5:7]


def test_a_sparse_array_is_converted_whole(tmp_path, path):
    array = pyshard.create_array(path, (400,), "u1", chunks=[[1] * 396 + [4]])
    array[[3, 390, 399]] = 1
    assert_same(pyshard.convert(path, tmp_path / "b", shards=4)[...], array[...])


def test_a_read_touches_only_its_chunks(path):
    array = pyshard.create_array(path, data=DATA, **GRIDS["shards"])
    before = array.store.stats.chunks_decoded
    assert_same(array[7:9, 3:5], DATA[7:9, 3:5])
    assert array.store.stats.chunks_decoded - before == 4


def test_lengths_as_dask_gives_them_make_a_regular_grid(path):
    pyshard.create_array(path, data=DATA, chunks=((8, 8, 4), (24,)), shards=None)
    assert document(path)["chunk_grid"]["configuration"] == {"chunk_shape": [8, 24]}


@pytest.mark.parametrize(
    ("lengths", "cause"),
    [
        ([[2, 3]], "add up to 5"),
        ([[[0, 9]]], "integers from 1 up"),
        ([[[2, 3, 4]]], "integers from 1 up"),
        ([3, 3], "2 dimensions"),
        ([[[2**40, 2**40]]], "limit"),
    ],
)
def test_a_bad_grid_is_named(path, lengths, cause):
    grid = randomness.codec("rectilinear", kind="inline", chunk_shapes=lengths)
    with pytest.raises(pyshard.PyshardError, match=f"zarr.json: .*{cause}"):
        pyshard.open_array(v3_array(path, [6], "uint8", chunk_grid=grid))
