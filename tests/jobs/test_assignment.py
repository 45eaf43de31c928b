"""Lazy views as sources of jobs, and lazy data that is assigned piece by piece."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import randomness
import zarr
from http_server import serve
from peers import assert_same, read_tensorstore

import pyshard
from pyshard import ome
from pyshard.jobs import assignment

VALUES = np.arange(40 * 50, dtype="int32").reshape(40, 50)


@pytest.fixture
def in_pieces(monkeypatch):
    monkeypatch.setattr(assignment, "PIECE_BYTES", 64)


@pytest.fixture
def array(path):
    return pyshard.create_array(path, data=VALUES, chunks=(4, 5), shards=(8, 20))


@pytest.mark.parametrize("seed", range(150))
def test_a_view_is_a_source_like_its_values(seed, tmp_path):
    rng = np.random.default_rng(seed)
    array, model = randomness.any_array(rng, pyshard.MemoryStore() if seed % 8 else tmp_path / "a")
    view, expected = randomness.view_of(rng, array.lazy, model)
    if seed % 3 == 0:
        view, expected = view.astype("f4"), expected.astype("f4")
    layout = dict(chunks=[3] * view.ndim, shards=randomness.pick(rng, [None, [6] * view.ndim]))
    fill = randomness.pick(rng, [0, 7])
    assert_same(pyshard.create(data=view, fill_value=fill, **layout)[...], expected)
    assert_same(pyshard.convert(view, pyshard.MemoryStore(), verify=True)[...], expected)


@pytest.mark.parametrize("seed", range(150))
def test_assigning_a_view_agrees_with_numpy_also_where_they_overlap(seed, path, in_pieces):
    rng = np.random.default_rng(seed)
    array, model = randomness.any_array(rng, pyshard.MemoryStore() if seed % 4 else path)
    places = np.arange(model.size).reshape(model.shape)
    lengths = [int(rng.integers(n // 2, n + 1)) or 1 for n in model.shape]
    ends = [rng.integers(np.subtract(model.shape, lengths) + 1).tolist() for _ in range(2)]
    read, written = (tuple(slice(a, a + n) for a, n in zip(e, lengths, strict=True)) for e in ends)
    steps = tuple(slice(None, None, randomness.pick(rng, [1, 1, -1])) for _ in lengths)
    source = array if seed % 3 else pyshard.array(model, chunks=[4] * model.ndim, fill_value=7)
    value, expected = source.lazy[read], model[read].copy()
    target, places = array.lazy[written][steps], places[written][steps]
    if seed % 2:
        again = copy_of(rng)
        target, places = randomness.view_of(rng, target, places)
        value, expected = randomness.view_of(again, value, expected)
    target[...] = value
    model.flat[places] = expected
    assert_same(array[...], model)


def copy_of(rng):
    twin = np.random.default_rng()
    twin.bit_generator.state = rng.bit_generator.state
    return twin


def test_lazy_data_is_broadcast_as_in_numpy(array, in_pieces):
    source, model = pyshard.array(-VALUES), VALUES.copy()
    array[:9] = source.lazy[3]
    array[9:, ::2] = source.lazy[None, 9:, :1]
    model[:9], model[9:, ::2] = -VALUES[3], -VALUES[9:, :1]
    with pytest.raises(ValueError, match="could not broadcast"):
        array[:, :49] = source
    assert_same(read_tensorstore(array.store.name), model)


@pytest.mark.parametrize("kind", ["dask", "zarr", "reopened", "link", "cast"])
def test_data_that_reads_the_array_by_another_way_sees_only_old_values(
    kind, array, path, in_pieces
):
    (path.parent / "link").symlink_to(path)
    if kind == "dask":
        array[::-1] = da.from_array(array, chunks=4)
    elif kind == "zarr":
        array[::-1] = zarr.open_array(str(path))
    elif kind == "cast":
        array.lazy.astype("f8")[::-1] = array
    else:
        array[::-1] = pyshard.open_array(path if kind == "reopened" else path.parent / "link")
    assert_same(array[...], VALUES[::-1])


def test_data_that_fails_late_changes_nothing(array, in_pieces):
    def late_failure(block, block_id):
        if block_id[0] == 9:
            raise ZeroDivisionError
        return block

    with pytest.raises(ZeroDivisionError):
        array[...] = da.zeros((40, 50), dtype="i4", chunks=4).map_blocks(late_failure, dtype="i4")
    assert_same(array[...], VALUES)
    words = pyshard.create(data=np.array(["a"] * 99 + ["long"], "T"), chunks=5, shards=None)
    short = pyshard.create(100, dtype="U2", chunks=5, shards=None)
    with pytest.raises(ValueError, match="does not fit"):
        short[...] = words
    assert short.nchunks_initialized == 0


def test_an_assignment_keeps_rows_that_another_has_appended(array, path, in_pieces):
    array.resize((37, 50))
    pyshard.open_array(path, "r+").append(VALUES[37:])
    array[...] = pyshard.array(-VALUES[:37])
    assert_same(read_tensorstore(path), np.concatenate([-VALUES[:37], VALUES[37:]]))


def test_in_a_batch_lazy_data_counts_against_the_limit_before_it_is_read(array, in_pieces):
    source = pyshard.array(-VALUES)
    with array.batch(memory_limit=4000):
        with pytest.raises(pyshard.LimitError):
            array[...] = source
        assert source.store.stats.chunks_decoded == 0
        array[:2] = source.lazy[:2]
    assert_same(array[1:3], np.stack([-VALUES[1], VALUES[2]]))


def test_an_assignment_needs_little_memory_and_decodes_each_chunk_once(tmp_path):
    shape, layout = (256, 1024, 1024), dict(chunks=64, compressors="zstd")
    source = pyshard.create_array(tmp_path / "a", shape, "u1", **layout)
    source[...] = np.arange(1024).astype("u1")
    target = pyshard.create_array(tmp_path / "b", shape, "u1", **layout)
    tracemalloc.start()
    target[...] = source.lazy.transpose(0, 2, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80 << 20 and source.store.stats.chunks_decoded == source.nchunks
    assert_same(target[255, :, 7], np.arange(1024).astype("u1"))


def test_sparse_views_cost_what_is_stored(tmp_path):
    shape = (100_000,) * 3
    array = pyshard.create_array(tmp_path / "a", shape, "u1", chunks=32, shards=128)
    array[70_000, 5, 9] = 3
    view = array.lazy[::-1, 1:].T.astype("u2")
    assert pyshard.convert(view, tmp_path / "b")[9, 4, 29_999] == 3
    array[:-200] = array.lazy[200:]
    assert (array[69_800, 5, 9], array[70_000, 5, 9], array.nchunks_initialized) == (3, 0, 1)


def test_a_converted_view_keeps_its_names_fill_and_compressor(tmp_path):
    layout = dict(chunks=(4, 5), dimension_names="yx", fill_value=7, compressors="gzip")
    view = pyshard.create_array(tmp_path / "a", data=VALUES, **layout).lazy[8:].T
    assert "(50, 32)" in pyshard.convert(view, tmp_path / "b", dry_run=True)
    new = pyshard.convert(view, tmp_path / "b", shards={"y": 8})
    assert (new.dimension_names, new.fill_value) == (("x", "y"), 7)
    assert (new.chunks, new.shards, new.compressors[0]["name"]) == ((5, 4), (5, 8), "gzip")
    assert_same(read_tensorstore(tmp_path / "b"), VALUES[8:].T)
    for target, error in [("a", ValueError), ("b", pyshard.ExistsError)]:
        with pytest.raises(error):
            pyshard.convert(view, tmp_path / target)


def test_an_image_is_written_from_a_view_by_its_names(tmp_path):
    stored = pyshard.create_array(tmp_path / "a", data=VALUES[None], dimension_names="xyc")
    image = ome.write_image(tmp_path / "image", stored.lazy[:, ::2, :3])
    assert_same(image.levels[0][...], VALUES[None, ::2, :3].T)


def test_an_array_can_be_replaced_by_a_view_of_itself(array, path):
    new = pyshard.create_array(path, data=array.lazy[5:].T, overwrite=True)
    assert_same(new[...], VALUES[5:].T)


def test_copying_a_view_concerns_only_the_shards_that_it_touches(array, path, tmp_path):
    other = pyshard.open_array(path, "r+")

    def writing_to(key):
        def function(block):
            other[key] = other[key] + 1
            return block

        return pyshard.map_blocks(function, array.lazy[:8, :20], pyshard.MemoryStore(), block=-1)

    assert_same(writing_to((39, 49))[...], VALUES[:8, :20])
    with pytest.raises(pyshard.StoreError, match="changed"):
        writing_to((0, 0))


def test_a_small_view_of_a_huge_array_is_copied_from_a_web_server(tmp_path):
    huge = pyshard.create_array(tmp_path / "a", (100_000,) * 3, "u1", chunks=32, shards=64)
    huge[500, 0, 0] = 3
    with serve(tmp_path) as server:
        view = pyshard.open_array(f"{server.url}/a").lazy[490:510, :2, :2]
        assert pyshard.convert(view, tmp_path / "b")[10, 0, 0] == 3
        assert len(server.log) < 20


def test_a_source_that_is_replaced_during_an_assignment_is_an_error(array, path, monkeypatch):
    monkeypatch.setattr(assignment, "PIECE_BYTES", 2000)
    target = pyshard.create((40, 100), dtype="i4", chunks=(4, 10))
    put = target.store.backend.put

    def replace_first(*arguments):
        monkeypatch.setattr(target.store.backend, "put", put)
        pyshard.create_array(path, data=-VALUES, chunks=(4, 5), shards=(8, 20), overwrite=True)
        return put(*arguments)

    monkeypatch.setattr(target.store.backend, "put", replace_first)
    with pytest.raises(pyshard.MetadataError, match="replaced"):
        target[:, ::2] = array


def test_an_array_is_recognised_under_a_url_with_another_name(array, path, in_pieces):
    (path.parent / "alias").symlink_to(path)
    with serve(path.parent) as server:
        array[::-1] = pyshard.open_array(f"{server.url}/alias", cache=0)
        array[np.arange(40)[::-1]] = pyshard.open_array(f"{server.url}/alias", cache=0)
    assert_same(array[...], VALUES)
