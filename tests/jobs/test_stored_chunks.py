"""Array.stored_chunks, against the values that were written."""

import json
import shutil
import threading
import tracemalloc

import http_server
import numpy as np
import pytest
import randomness
from peers import open_tensorstore
from sparse_arrays import KEYS, LAYOUTS, Logged, as_set, chunk_keys, volume

import pyshard
from pyshard.jobs import occupancy
from pyshard.jobs.stored_source import StoredSource


def random_region(rng, shape):
    def part(length):
        if rng.random() < 0.15:
            return int(rng.integers(-length, length))
        ends = sorted(rng.integers(0, length + 3, 2).tolist())
        step = randomness.pick(rng, [1, 1, 1, 2, 13, -1, -7])
        return slice(*ends[:: np.sign(step)], step)

    return tuple(map(part, shape[: rng.integers(len(shape) + 1)]))


def scatter(rng, array, fill):
    """Writes a few items, and returns where."""
    is_set = np.asarray(rng.random(array.shape) < 4 / max(array.size, 5))
    array[...] = np.where(is_set, np.zeros((), array.dtype) if fill != 0 else 1, fill)
    return is_set


def check(rng, array, is_set):
    for region in [None, *(random_region(rng, array.shape) for _ in range(4))]:
        is_wanted = np.zeros(array.shape, bool)
        is_wanted[... if region is None else region] = True
        expected = [key for key in chunk_keys(array) if is_set[key].any() and is_wanted[key].any()]
        array.store.stats.reset()
        assert as_set(array.stored_chunks(region)) == as_set(expected)
        assert array.store.stats.chunks_decoded == 0
        assert region is not None or array.nchunks_initialized == len(expected)


@pytest.mark.parametrize("seed", range(40))
def test_any_layout(path, seed):
    """With nested and transposed shards, both formats, and no dimensions."""
    rng = np.random.default_rng(seed)
    document = randomness.metadata(rng)
    open_tensorstore(path, document, document["zarr_format"])
    array = pyshard.open_array(path, "r+")
    check(rng, array, scatter(rng, array, array.fill_value))


@pytest.mark.parametrize("kind", ["folder", "memory", "web"])
@pytest.mark.parametrize(
    "layout",
    [
        {"chunks": [[3, 1, 20, 6], [2] * 19 + [3]], "shards": None},
        {"chunks": (2, 3), "shards": [[4, 2, 24], [6, 3, 33]]},
        {"chunks": (3, 4), "shards": None},
        {"chunks": (2, 2), "shards": (4, 4), "index_location": "start"},
    ],
)
def test_any_store(tmp_path, rng, layout, kind):
    store = pyshard.MemoryStore() if kind == "memory" else tmp_path / "a"
    array = pyshard.create_array(store, (30, 41), "i2", **layout)
    is_set = scatter(rng, array, 0)
    with http_server.serve(tmp_path) as server:
        check(rng, pyshard.open(f"{server.url}/a") if kind == "web" else array, is_set)
    source = StoredSource(array._engine)
    for key in chunk_keys(array):
        assert source.chunk_around(0, key[0].stop - 1) == range(key[0].start, key[0].stop)


@pytest.mark.parametrize("separator", "./")
def test_keys_whose_spelling_is_not_announced(tmp_path, rng, separator):
    keys = {"name": "v2", "separator": separator}
    layout = {"chunks": 3, "zarr_format": 2, "chunk_key_encoding": keys}
    is_set = scatter(rng, pyshard.create_array(tmp_path / "a", (30, 31), "u1", **layout), 0)
    document = json.loads((tmp_path / "a/.zarray").read_text())
    del document["dimension_separator"]
    (tmp_path / "a/.zarray").write_text(json.dumps(document))
    with http_server.serve(tmp_path) as server:
        check(rng, pyshard.open(tmp_path / "a"), is_set)
        assert len(list(pyshard.open(f"{server.url}/a").stored_chunks())) > 0
        (other := tmp_path / ("a/9/10" if separator == "." else "a/9.10")).parent.mkdir(
            exist_ok=True
        )
        other.write_bytes(b"x")
        for store in tmp_path / "a", f"{server.url}/a":
            with pytest.raises(pyshard.MetadataError, match="both nested keys"):
                list(pyshard.open(store).stored_chunks())


def test_edges_and_bad_regions():
    assert not list(pyshard.zeros((0, 5)).stored_chunks())
    assert list(pyshard.array(np.array(3)).stored_chunks()) == [()]
    array = pyshard.array(np.ones((5, 4)), chunks=2, shards=4)
    assert list(array.stored_chunks(np.s_[4:, ..., -1])) == [np.s_[4:5, 2:4]]
    assert list(array.stored_chunks(np.s_[3:3])) == []
    for kind, region in [
        (IndexError, np.s_[:, :, :]),
        (IndexError, 5),
        (TypeError, np.s_[None, :]),
        (TypeError, np.s_[np.arange(2), :]),
        (TypeError, True),
        (TypeError, "x"),
    ]:
        with pytest.raises(kind, match="region"):
            array.stored_chunks(region)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_huge_volume_costs_what_is_stored(layout):
    array = volume(store := Logged(), **LAYOUTS[layout])
    store.log.clear()
    assert sum(int(array[key].sum()) for key in list(array.stored_chunks())) == 7 * 20**3 * 3
    assert store.keys_of("get") <= store.objects.keys()


def test_a_region_costs_what_it_touches():
    array = pyshard.create_array(store := Logged(), (60, 10**6), "u1", chunks=1, shards=None)
    array[:, :30] = 1
    for region, count, most in [
        (np.s_[7, 20:40], 10, 30),  # each is looked for
        (np.s_[7:9], 60, 70),  # two folders are listed
        (np.s_[:, 29:31], 60, 500),  # the listing is given up
    ]:
        store.log.clear()
        assert len(list(array.stored_chunks(region))) == count
        assert len(store.log) < most


def test_a_web_server_is_asked_within_the_limit(tmp_path):
    volume(tmp_path / "a", chunks=32, shards=64)
    with http_server.serve(tmp_path) as server:
        array = pyshard.open(f"{server.url}/a")
        assert list(array.stored_chunks(np.s_[:100, :100, :100])) == [np.s_[0:32, 0:32, 0:32]]
        with pytest.raises(pyshard.LimitError, match="cannot be listed"):
            next(array.stored_chunks())
        assert len(server.log) < 20


def test_memory_does_not_grow_with_the_chunks():
    array = pyshard.array(np.ones((400, 400), "u1"), chunks=1, shards=100, compressors=None)
    tracemalloc.start()
    try:
        chunks = array.stored_chunks()
        assert next(chunks) == np.s_[0:1, 0:1]
        assert tracemalloc.get_traced_memory()[1] < 3 << 20
    finally:
        tracemalloc.stop()
    assert sum(1 for _ in chunks) == 400**2 - 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_array_that_has_gone_is_not_taken_for_empty(path, layout):
    array = volume(path, **LAYOUTS[layout])
    asks = [lambda: list(array.stored_chunks()), lambda: list(array.stored_chunks(KEYS[0]))]
    pyshard.open_array(path, "r+").resize((10, 10, 10))
    for ask in asks:
        with pytest.raises(IndexError, match="shrunk"):
            ask()
    asks += [lambda: array.nchunks_initialized, array.verify]
    pyshard.create_array(path, (9,), "f4", overwrite=True)
    for ask in asks:
        with pytest.raises(pyshard.MetadataError, match="replaced"):
            ask()
    shutil.rmtree(path)
    for ask in asks:
        with pytest.raises(pyshard.NotFoundError):
            ask()


def ones_at(*places):
    return np.isin(np.arange(200), places).astype("u1")


@pytest.mark.parametrize("shards", [2, None])
def test_a_listing_between_the_old_array_and_a_like_one(shards):
    array = pyshard.create_array(store := Logged(), data=ones_at(3), chunks=1, shards=shards)

    def replace(kind, key):
        if kind == "list":
            store.objects = {"zarr.json": store.objects["zarr.json"]}
        elif kind == "end of list":
            options = {"chunks": 1, "shards": shards, "overwrite": True}
            return pyshard.create_array(store, data=ones_at(77), **options)
        return None

    store.hook = replace
    assert list(array.stored_chunks()) == [np.s_[77:78,]]


def test_a_like_array_that_comes_half_way_gives_the_rest(monkeypatch):
    monkeypatch.setattr(occupancy, "OBJECTS_AT_ONCE", 1)
    array = pyshard.create_array(store := Logged(), data=ones_at(3, 50), chunks=1, shards=2)
    chunks = array.stored_chunks()
    assert next(chunks) == np.s_[3:4,]
    pyshard.create_array(store, data=ones_at(3, 99), chunks=1, shards=2, overwrite=True)
    assert list(chunks) == [np.s_[99:100,]]


@pytest.mark.parametrize("places", [(), (3, 50)])
def test_it_ends_beside_endless_appends(places):
    array = pyshard.create_array(store := Logged(), data=ones_at(*places), chunks=1, shards=2)
    other = pyshard.open_array(store, "r+")
    store.hook = lambda kind, _: kind == "list" and not other.append([1])
    assert [key.start for (key,) in array.stored_chunks()] == list(places)


def test_it_is_refused_beside_endless_replacements():
    options = {"data": ones_at(3), "chunks": 1, "shards": 2, "overwrite": True}
    array = pyshard.create_array(store := Logged(), **options)
    store.hook = lambda kind, _: kind == "list" and not pyshard.create_array(store, **options)
    with pytest.raises(pyshard.MetadataError, match="kept being replaced"):
        list(array.stored_chunks())


def test_remote_indexes_are_fetched_together():
    class Remote(Logged):
        concurrency, barrier = 8, None

        def get(self, key, *more):
            if self.barrier and key.startswith("c/"):
                self.barrier.wait(20)
            return super().get(key, *more)

    array = volume(store := Remote())
    store.barrier = threading.Barrier(len(KEYS))
    assert array.nchunks_initialized == len(KEYS)
