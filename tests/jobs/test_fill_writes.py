"""Writing the fill value to a large selection touches only what is stored."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import randomness
from failures import files_in
from peers import assert_same
from sparse_arrays import KEYS, LAYOUTS, LENGTH, Logged, volume

import pyshard
from pyshard.jobs import fill_writes


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "value",
    [0, np.zeros(LENGTH), np.broadcast_to(0, (LENGTH,) * 3)],
    ids=["one", "row", "broadcast"],
)
def test_a_huge_volume_is_cleared(path, layout, value):
    volume(path, **LAYOUTS[layout])[...] = value
    assert files_in(path) == {"zarr.json"}
    array = volume(store := Logged(), **LAYOUTS[layout])
    stored = set(store.objects)
    store.log.clear()
    array[5:] = value if np.ndim(value) < 3 else value[5:]
    assert store.keys_of("get", "put") <= stored
    assert [array[key].sum() for key in KEYS] == [7 * 5 * 20 * 20, 0, 0]


@pytest.mark.parametrize("seed", range(24))
def test_any_writes_equal_numpy(path, monkeypatch, seed):
    monkeypatch.setattr(fill_writes, "WORTH_LISTING", 1)
    monkeypatch.setattr(fill_writes, "OBJECTS_PER_WRITE", 2)
    rng = np.random.default_rng(seed)
    layout = [
        {"chunks": (2, 3), "shards": (4, 6)},
        {"chunks": 3, "zarr_format": 2},
        {"chunks": [[3, 1, 9, 6, 11], [2] * 19 + [3]], "shards": None},
        {"chunks": (2, 3), "shards": [[4, 2, 24], [6, 3] * 5]},
    ][seed % 4]
    fill = [0, np.nan, 2.5][seed % 3]
    store = path if seed < 12 else pyshard.MemoryStore()
    array = pyshard.create_array(store, (30, 41), "f4", fill_value=fill, **layout)
    expected = array[...]
    for _ in range(5):
        with array.batch() if rng.random() < 0.5 else contextlib.nullcontext():
            for _ in range(4):
                points = tuple(rng.integers(0, length, 2) for length in array.shape)
                array[points] = expected[points] = 9
                value = randomness.pick(rng, [fill, fill, fill, -0.0])
                if value is fill and rng.random() < 0.3:
                    key, numpy_key, _ = randomness.outer_key(rng, array.shape)
                    array.oindex[key] = expected[numpy_key] = value
                else:
                    key = randomness.key(rng, array.shape) if value is fill else np.s_[::11, 3::9]
                    array[key] = expected[key] = value
            assert_same(array[...], expected)
        assert_same(array[...], expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_batch_keeps_its_order_and_stores_each_object_once(layout):
    array = volume(store := Logged(), **LAYOUTS[layout])
    store.log.clear()
    with array.batch():
        array[9000, 9000, :5] = 1  # where nothing is stored yet
        array[[3, 9000, 50_001], :, 1:] = 0
        array[::-2] = 0
        array[3, 3, 3] = 2
    assert array[9000, 9000, :5].tolist() == [1, 0, 0, 0, 0]
    assert array[:5, 3, 3].tolist() == [7, 0, 7, 2, 7]
    puts = [key for kind, key in store.log if kind == "put"]
    assert len(puts) == len(set(puts)) and len(store.keys_of("get")) < 20


def test_strings_and_fields(path):
    words = pyshard.create_array(path, (10**6,) * 2, str, chunks=4, shards=None, fill_value="-")
    words[5, 5] = "word"
    words[...] = "-"
    assert files_in(path) == {"zarr.json"}
    records = pyshard.zeros((10**6,) * 2, dtype=[("x", "u1"), ("y", "f4")], chunks=4, shards=8)
    records[5, 5] = (1, 2)
    records["y"] = 0
    assert records[5, 5].item() == (1, 0)


def test_an_array_that_stores_its_fill_value_gets_every_chunk(path):
    array = pyshard.create_array(path, (200,), "u1", chunks=1, zarr_format=2, fill_value=None)
    array[...] = 0
    assert array.nchunks_initialized == 200


def test_beside_an_append_a_resize_and_a_replacement(path):
    array = pyshard.create_array(path, (1001,), "u1", chunks=2, shards=4)
    array[[0, 1000]] = 1
    other = pyshard.open_array(path, "r+")
    other.append([5] * 9)
    array[...] = 0
    assert other[998:].tolist() == [0] * 3 + [5] * 9
    other[0] = 1
    other.resize(500)
    with pytest.raises(IndexError, match="shrunk"):
        array[...] = 0
    assert other[0] == 1
    pyshard.create_array(path, (1001,), "f4", overwrite=True)
    with pytest.raises(pyshard.MetadataError, match="replaced"):
        other[...] = 0
    shutil.rmtree(path)
    with pytest.raises(pyshard.NotFoundError):
        other[...] = 0
    assert not path.exists()


def test_beside_a_writer_of_the_same_shards(path):
    array = pyshard.create_array(path, (2, 10**6), "i4", chunks=(2, 2), shards=(2, 4))
    places = np.arange(12) * 7919

    def count():
        for number in range(1, 20):
            array[0, places] = number

    with ThreadPoolExecutor() as pool:
        counting = pool.submit(count)
        while not counting.done():
            array[1, places] = 1
            array[1] = 0
            assert not array[1, places].any()
        counting.result()
    assert (array[0, places] == 19).all()
