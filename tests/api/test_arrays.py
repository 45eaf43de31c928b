"""Creating, opening and indexing arrays."""

import math
import os
import pickle

import numpy as np
import pytest
import randomness
import zarr
from peers import assert_peers_read, assert_same, read_zarr

import pyshard


def files(path):
    return {f.relative_to(path).as_posix(): f.read_bytes() for f in path.rglob("*") if f.is_file()}


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", [*randomness.DTYPES, ">u2", ">f8", ">c8"])
def test_peers_read_every_number_type(path, rng, dtype, zarr_format):
    data = randomness.values(rng, (30, 41), dtype)
    pyshard.create_array(path, data=data, chunks=(8, 16), zarr_format=zarr_format)
    assert_same(pyshard.open_array(path)[...], data)
    assert_peers_read(path, data)


@pytest.mark.parametrize(
    "options",
    [
        {"compressors": None, "shards": None},
        {"compressors": "blosc", "index_location": "start"},
        {"compressors": ["gzip", "crc32c"], "order": "F"},
        {"compressors": {"name": "zstd", "configuration": {"level": 9}}},
        {"compressors": zarr.codecs.BloscCodec(cname="zstd", shuffle="bitshuffle", typesize=2)},
        {"chunk_key_encoding": {"name": "v2", "separator": "/"}},
        {"zarr_format": 2, "compressors": "blosc", "order": "F"},
        {
            "zarr_format": 2,
            "compressors": "zlib",
            "chunk_key_encoding": {"name": "v2", "separator": "/"},
        },
    ],
)
def test_peers_read_every_layout_option(path, rng, options):
    data = randomness.values(rng, (30, 41, 5), "uint16")
    pyshard.create_array(path, data=data, chunks=(8, 16, 2), **options)
    assert_peers_read(path, data)


def test_lz4_has_numcodecs_framing(path, rng):
    data = randomness.values(rng, (50, 50), "int32")
    pyshard.create_array(path, data=data, chunks=(20, 20), compressors="lz4", zarr_format=2)
    assert_same(read_zarr(path), data)
    zarr.open_array(str(path), mode="r+")[...] = data + 1
    assert_same(pyshard.open_array(path)[...], data + 1)


@pytest.mark.parametrize("shape", [(), (0,), (4, 0, 3)])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zero_dimensional_and_empty_arrays(path, shape, zarr_format):
    array = pyshard.create_array(path, shape, "f4", fill_value=2, zarr_format=zarr_format)
    assert_same(array[...], np.full(shape, 2, "f4"))
    array[...] = 5
    assert_same(np.asarray(array), np.full(shape, 5, "f4"))
    assert_peers_read(path, np.full(shape, 5, "f4"))


def test_properties_and_defaults(path):
    pyshard.create_array(path, (100, 2000), "i2", dimension_names=["y", None], attributes={"a": 1})
    array = pyshard.open(path)
    assert (array.ndim, array.size, array.nbytes, len(array)) == (2, 200000, 400000, 100)
    assert (array.dimension_names, dict(array.attrs), array.fill_value) == (
        ("y", None),
        {"a": 1},
        0,
    )
    theirs = zarr.open_array(str(path))
    assert (array.chunks, array.shards) == (theirs.chunks, theirs.shards)
    assert [each.to_dict()["name"] for each in theirs.compressors] == ["blosc", "crc32c"]


@pytest.mark.parametrize("shape", [(10**9,), (5000, 7000), (3000,) * 3, (50, 4, 300, 2048, 2048)])
def test_automatic_shapes_are_sensible(shape):
    array = pyshard.create_array(pyshard.MemoryStore(), shape, "u2")
    assert 64 << 10 <= math.prod(array.chunks) * 2 <= 1 << 20
    assert 32 << 20 <= math.prod(array.shards) * 2 <= 256 << 20
    assert array.chunks[:-3] == (1,) * len(shape[:-3])


def test_shapes_that_do_not_fit_get_suggestions_that_do(path):
    with pytest.raises(ValueError, match=r"try shards=\(128, 64\), or chunks=\(25, 32\)"):
        pyshard.create_array(path, (500, 500), "u1", chunks=(32, 32), shards=(100, 64))
    assert not path.exists()
    array = pyshard.create_array(path, (5000, 5000), "u1", shards=(1500, 1001))
    assert not np.mod(array.shards, array.chunks).any()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"shape": (-1,)}, ValueError),
        ({"shape": (1.5,)}, TypeError),
        ({"dtype": object}, TypeError),
        ({"chunks": (0,)}, ValueError),
        ({"chunks": (2, 2)}, ValueError),
        ({"compressors": "brotli"}, ValueError),
        ({"compressors": {"name": "zstd", "configuration": {"levle": 1}}}, ValueError),
        ({"fill_value": 256}, ValueError),
        ({"fill_value": 1.5}, ValueError),
        ({"dimension_names": ["y", "x"]}, ValueError),
        ({"attributes": {"a": math.nan}}, ValueError),
        ({"attributes": {"a": {1, 2}}}, TypeError),
        ({"zarr_format": 2, "shards": (4,)}, ValueError),
        ({"threads": 0}, ValueError),
        ({"data": np.zeros(3)}, ValueError),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_overwritten(path, options, error):
    pyshard.create_array(path, data=np.arange(4))
    before = files(path)
    with pytest.raises(error):
        pyshard.create_array(path, overwrite=True, **{"shape": (4,), "dtype": "u1"} | options)
    assert files(path) == before


def test_overwrite_deletes_only_a_zarr_node(tmp_path, path):
    pyshard.create_array(path, data=np.arange(9), chunks=(2,), zarr_format=2)
    with pytest.raises(pyshard.ExistsError, match="overwrite=True"):
        pyshard.create_array(path, (9,), "i8")
    pyshard.create_array(path, (9,), "i8", overwrite=True)
    assert list(files(path)) == ["zarr.json"]

    (tmp_path / "thesis.tex").write_text("mine")
    (path / "link").symlink_to(tmp_path)
    with pytest.raises(pyshard.ExistsError, match="nothing was deleted"):
        pyshard.create_group(tmp_path, overwrite=True)
    pyshard.create_group(path, overwrite=True)
    assert (tmp_path / "thesis.tex").read_text() == "mine"


@pytest.mark.parametrize(
    "key", [5, -6, (0, 0, 0), (..., ...), 1.0, "a", [0, 9], np.ones(4, bool), ([0, 1], [0, 1, 2])]
)
def test_bad_indices_raise_what_numpy_does(key):
    model = np.zeros((5, 3))
    array = pyshard.create_array(pyshard.MemoryStore(), data=model)
    for target in (model, array):
        with pytest.raises(IndexError):
            target[key]
        with pytest.raises(IndexError):
            target[key] = 1


def test_values_are_cast_and_refused_as_numpy_does():
    array = pyshard.create_array(pyshard.MemoryStore(), (2, 3), "u1")
    array[...] = np.array([[[1.9, 2.2, 3.5]]])
    assert array[...].tolist() == [[1, 2, 3]] * 2
    with pytest.raises(OverflowError):
        array[0] = 300
    with pytest.raises(ValueError, match="could not broadcast"):
        array[...] = np.zeros((3, 2))
    with pytest.raises(ValueError, match="step cannot be zero"):
        array[::0]


def test_reading_into_a_given_array(path):
    data = np.arange(600, dtype="i4").reshape(20, 30)
    array = pyshard.create_array(path, data=data, chunks=(7, 8))
    canvas = np.zeros((40, 40), "i4")
    out = canvas[::-2, 5:15].T
    assert array.read(np.s_[5:15, 3:23], out=out) is out
    assert_same(out, data[5:15, 3:23])
    assert canvas.sum() == out.sum()
    assert array.read(([1, 2], [3, 4]), out=canvas[:2, 0]).tolist() == [33, 64]
    for bad in (np.zeros((20, 30)), np.zeros((30, 20), "i4"), np.broadcast_to(data, data.shape)):
        with pytest.raises((TypeError, ValueError), match="out "):
            array.read(..., out=bad)


def test_read_only_mode_refuses_every_change(path):
    pyshard.create_array(path, data=np.arange(4))
    array, before = pyshard.open_array(path), files(path)
    for change in (
        lambda: array.__setitem__(0, 1),
        lambda: array.attrs.update(a=1),
        lambda: array.resize(9),
        lambda: array.append([1]),
        array.compact,
        array.repair,
    ):
        with pytest.raises(pyshard.ReadOnlyError, match="mode='r\\+'"):
            change()
    assert files(path) == before


def test_fill_is_compared_by_bits_and_never_stored(path):
    array = pyshard.create_array(path, (8,), "f4", chunks=(2,), shards=(4,))
    array[:] = [0, 0, 0, 0, -0.0, 0, 0, 0]
    assert set(files(path)) == {"zarr.json", "c/1"}
    assert np.signbit(array[4])
    array[4] = 0
    assert set(files(path)) == {"zarr.json"}

    odd_nan = np.array(0x7FC00001, "u4").view("f4")
    array = pyshard.create_array(path, (2,), "f4", fill_value=odd_nan, overwrite=True)
    assert pyshard.open_array(path)[...].view("u4").tolist() == [0x7FC00001] * 2


def test_equal_input_gives_equal_bytes_on_any_number_of_threads(tmp_path, rng):
    data = randomness.values(rng, (100, 300, 200), "u2")
    for threads in (1, 7):
        pyshard.create_array(
            tmp_path / str(threads), data=data, chunks=(16, 16, 16), threads=threads
        )
    assert files(tmp_path / "1") == files(tmp_path / "7")


@pytest.mark.parametrize("local", [True, False])
def test_only_touched_chunks_are_read_and_each_is_decoded_once(path, rng, local):
    data = rng.integers(0, 256, (512, 512), "u1")
    store = path if local else pyshard.MemoryStore()
    array = pyshard.create_array(store, data=data, chunks=(64, 64), shards=(512, 512), cache=0)
    stats = array.store.stats
    array[0, 0]  # the first read also checks the document
    for read, chunks in (
        (lambda: array[::200, 5], 3),
        (lambda: array.oindex[[500, 1, 501, 2], [3, 70]], 4),
        (lambda: array.vindex[[0, 300, 1, 301], [0, 300, 1, 301]], 2),
        (lambda: array.read_many([np.s_[:9, :70], np.s_[5:20, 60:66]]), 2),
    ):
        stats.reset()
        read()
        assert stats.chunks_decoded == chunks
        assert stats.bytes_read < (chunks + 0.5) * 4096

    stats.reset()
    array[0, :]
    assert stats.read_requests <= 2  # the neighbours are merged
    stats.reset()
    array[10:128, 64:128] = 1
    assert (stats.chunks_decoded, stats.chunks_encoded) == (1, 2)


def test_an_uncompressed_chunk_is_read_only_where_needed(path):
    data = np.arange(1 << 20, dtype="u4").reshape(1024, 1024)
    array = pyshard.create_array(path, data=data, chunks=data.shape, shards=None, compressors=None)
    array.store.stats.reset()
    assert_same(array[700, 10:20], data[700, 10:20])
    assert array.store.stats.bytes_read == 40


def test_a_cached_index_is_revalidated(path, rng):
    data = rng.integers(1, 99, (64, 64), "u1")
    array = pyshard.create_array(path, data=data, chunks=(8, 8), compressors=None)
    theirs = zarr.open_array(str(path), mode="r+")
    for round_ in range(30):  # the size stays and inodes are reused, while the index differs
        assert_same(array[...], data)
        data[:] = rng.integers(1, 99, data.shape)
        data[round_ % 8 * 8 :][:8, :8] = 0
        theirs[...] = data


def test_pickles_and_relative_paths_survive_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    array = pyshard.create_array("ü #1.zarr", data=np.arange(5), threads=1)
    array.attrs["a"] = 1
    os.chdir("/")
    copy = pickle.loads(pickle.dumps(array))
    copy[0] = 9
    assert (array[0], dict(copy.attrs)) == (9, {"a": 1})
    assert pyshard.open((tmp_path / "ü #1.zarr").as_uri())[0] == 9


def test_a_sparse_petabyte_costs_only_what_is_touched(path):
    array = pyshard.create_array(path, (10**5,) * 3, "u1", fill_value=3)
    array[-1, -1, -2:] = [1, 2]
    assert array[-1, -1, -3:].tolist() == [3, 1, 2]
    assert array[:: 10**5 - 1, :: 10**5 - 1, -1].tolist() == [[3, 3], [3, 2]]
    array.resize((10**6,) * 3)
    assert array.verify() == []
    assert array.store.stats.requests < 20


@pytest.mark.parametrize("dtype", ["u2", str])
def test_read_many_fills_a_batch(path, rng, dtype):
    data = rng.integers(0, 999, (40, 50)).astype(np.dtypes.StringDType() if dtype is str else dtype)
    array = pyshard.create_array(path, data=data, chunks=(8, 8), shards=(16, 32))
    rows = np.arange(12).reshape(3, 4)
    keys = [np.s_[5:8, 30:34], np.s_[9:6:-1, :8:2], np.s_[[7, 1, 30], 2:6], (rows, rows + 9)]
    for batch in (np.empty((4, 3, 4), data.dtype), np.empty((4, 3, 4), data.dtype, order="F")):
        assert array.read_many(iter(keys), out=batch) is batch
        assert batch.tolist() == [data[key].tolist() for key in keys]
    items = array.read_many([(1, 2), (39, 0)], out=np.empty(2, data.dtype))
    assert items.tolist() == [data[1, 2], data[39, 0]]
    assert array.read_many([], out=np.empty((0, 3), data.dtype)).shape == (0, 3)


def test_read_many_refuses_a_batch_that_does_not_fit(path):
    array = pyshard.create_array(path, data=np.ones((4, 4), "u1"))
    batch = np.zeros((2, 4), "u1")
    for keys, out, error in (
        ([0], batch, ValueError),
        ([0, np.s_[1, :3]], batch, ValueError),
        ([0, 4], batch, IndexError),
        ([0, 1], np.broadcast_to(batch, (2, 4)), ValueError),
        ([0, 1], batch.view("i1"), TypeError),
        ([0, 1], batch.tolist(), TypeError),
    ):
        with pytest.raises(error):
            array.read_many(keys, out=out)
    assert not batch.any()
