"""Index arrays that are read as runs, and points beside slices, against NumPy."""

import pickle
import tracemalloc

import numpy as np
import pytest
import randomness
from http_server import serve
from randomness import pick

import pyshard
from pyshard.format import runs

BLOCKS = randomness.codec("blosc", cname="lz4", clevel=1, shuffle="shuffle", blocksize=4096)


@pytest.fixture
def short_runs(monkeypatch):
    """Small arrays then take the same route as large ones."""
    monkeypatch.setattr(runs, "SHORTEST_MEAN", 2)


def some_runs(rng, length):
    """They may overlap, be out of order, or count from the end."""
    starts = rng.integers(0, length - 1, rng.integers(1, 5))
    if rng.random() < 0.5:
        starts.sort()
    coords = np.concatenate([np.arange(at, rng.integers(at + 2, length + 1)) for at in starts])
    mask = np.isin(np.arange(length), coords)
    others = coords - length, coords.astype("u8"), coords.astype(">i4"), coords.repeat(2)[::2]
    return pick(rng, [coords, coords, mask, *others])


def some_slice(rng, length):
    return slice(*pick(rng, [(None,), (1, None), (None, None, -1), (length // 3, None, 2)]))


def points_key(rng, shape):
    common = pick(rng, [(1,), (6,), (300,), (3, 4)])
    shapes = [common, common, common[-1:], (*common[:-1], 1)]
    return tuple(
        rng.integers(-n, n, pick(rng, shapes)) if rng.random() < 0.6 else some_slice(rng, n)
        for n in shape
    )


def some_key(rng, shape):
    style, key = rng.integers(4), [some_slice(rng, length) for length in shape]
    dim = rng.integers(len(shape))
    if style == 0:
        key[dim] = some_runs(rng, shape[dim])
    elif style == 1:
        key[dim : dim + 2] = [rng.random(shape[dim : dim + 2]) < pick(rng, [0.2, 0.95])]
    elif style == 2:
        return np.ix_(*(pick(rng, [some_runs(rng, n), rng.integers(0, n, 3)]) for n in shape))
    else:
        return points_key(rng, shape)
    return tuple(key)


def some_value(rng, shape):
    return rng.integers(0, 100, pick(rng, [shape, shape, shape[-1:], ()]))


@pytest.mark.parametrize("seed", range(60))
def test_reads_and_writes_match_numpy(path, seed, short_runs):
    rng = np.random.default_rng(seed)
    dtype = pick(rng, ["u1", "i2", "f4", "i8", "c16"])
    array, model = randomness.any_array(rng, pick(rng, [path, pyshard.MemoryStore()]), dtype)
    for step in range(6):
        key = some_key(rng, model.shape)
        assert np.array_equal(array[key], model[key]), key
        value = some_value(rng, model[key].shape)
        if step % 3:
            array.vindex[key] = model[key] = value
        else:
            with array.batch():
                array[key] = model[key] = value
                other = some_key(rng, model.shape)
                assert np.array_equal(array.read_many([other])[0], model[other]), (key, other)
        assert np.array_equal(array[...], model), key

    key = tuple(pick(rng, [some_runs(rng, n), rng.integers(0, n, 3)]) for n in model.shape)
    value = some_value(rng, model[np.ix_(*key)].shape)
    array.oindex[key] = model[np.ix_(*key)] = value
    assert np.array_equal(array.oindex[key], model[np.ix_(*key)])
    assert np.array_equal(array[...], model)


@pytest.mark.parametrize("seed", range(60))
def test_lazy_views_match_numpy(seed, short_runs):
    rng = np.random.default_rng(seed)
    array, model = randomness.any_array(rng, pyshard.MemoryStore())
    for _ in range(5):
        key = some_key(rng, model.shape)
        view, expected = array.lazy[key], model[key]
        if not expected.size:
            continue
        assert view.max() == expected.max()
        if min(expected.shape) > 1 and rng.random() < 0.5:
            key = some_key(rng, expected.shape)
            view, expected = view[key], expected[key]
        else:
            view, expected = randomness.view_of(rng, view, expected)
        assert np.array_equal(np.asarray(view), expected)


@pytest.mark.parametrize("seed", range(12))
def test_only_the_needed_blocks_or_bytes_give_the_same_items(path, seed, short_runs):
    rng = np.random.default_rng(seed)
    model = rng.integers(0, 1000, (40, 30, 60), "i4")
    order = randomness.codec("transpose", order=rng.permutation(3).tolist())
    codecs = dict(filters=[order], compressors=BLOCKS if seed % 3 else None)
    pyshard.create_array(path, data=model, chunks=(20, 30, 30), shards=model.shape, **codecs)
    with serve(path.parent) as server:
        for store in [path, path, f"{server.url}/{path.name}"] * 5:
            array = pyshard.open_array(store, cache=pick(rng, [0, "1MiB"]))
            for key in some_key(rng, model.shape), points_key(rng, model.shape):
                assert np.array_equal(array[key], model[key]), key


def test_strings_and_fields_take_the_same_routes(short_runs):
    keys = np.s_[:, [0, 3, 3], [4, 1, 2]], np.s_[:, [0, 1, 3, 4]]
    numbers = np.arange(150).reshape(6, 5, 5)
    words, records = numbers.astype(np.dtypes.StringDType()), numbers.astype("i4, f8")
    for key in keys:
        array = pyshard.create_array(pyshard.MemoryStore(), data=words, chunks=(4, 2, 3))
        array[key] = words[key] = words[key][::-1]
        assert np.array_equal(array[key], words[key]) and np.array_equal(array[...], words)
        array = pyshard.create_array(pyshard.MemoryStore(), data=records, chunks=(4, 2, 3))
        array[(*key, "f1")] = records["f1"][key] = -numbers[key]
        assert np.array_equal(array[...], records)


def test_the_fill_value_at_points_beside_a_slice_is_written_in_a_batch_with_a_wide_one(path):
    array = pyshard.create_array(path, (4, 40, 40), "u1", chunks=(2, 1, 1), shards=None)
    with array.batch():
        array[:, [1, 7], [2, 9]] = 5
        array[2:] = 0
    assert np.argwhere(array[...]).tolist() == [[0, 1, 2], [0, 7, 9], [1, 1, 2], [1, 7, 9]]


@pytest.mark.parametrize("start", [1, -3001, 2**63 - 1500])
def test_a_run_that_leaves_the_array_is_refused(start):
    array = pyshard.create_array(pyshard.MemoryStore(), (3000,), "u1")
    with pytest.raises(IndexError, match="out of bounds"):
        array[np.arange(3000) + start]


def test_a_view_keeps_its_runs_when_the_index_changes(path):
    array, index = pyshard.create_array(path, data=np.arange(5000)), np.r_[10:2000, 3000:4000]
    view, expected = array.lazy[index], index.copy()
    index[:] = 0
    assert np.array_equal(pickle.loads(pickle.dumps(view)), expected)


@pytest.mark.parametrize("writes", [False, True])
@pytest.mark.parametrize(
    ("shape", "key"),
    [
        ((10**6,), np.r_[1000:400_000, 500_000:900_000]),
        ((2000, 30, 30), np.s_[:, np.arange(400) % 29, np.arange(400) % 23]),
        ((2000, 30, 30), np.s_[:, np.arange(900).reshape(30, 30) % 2 == 0]),
        ((2000, 30, 30), np.ix_(np.arange(2000)[::-1], np.arange(20) ** 2 % 29, np.arange(20))),
    ],
    ids=["runs", "points", "mask", "ix_"],
)
def test_no_coordinate_is_listed_for_each_item(path, shape, key, writes):
    array = pyshard.create_array(path, shape, "u1")
    items = np.ones_like(array[key])
    tracemalloc.start()
    try:
        array.__setitem__(key, items) if writes else array[key]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * items.nbytes
