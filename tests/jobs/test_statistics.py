"""min, max, sum, mean and unique: against NumPy, and what they cost."""

import contextlib
import itertools
import math
import time
import tracemalloc
import warnings
from fractions import Fraction

import dask.array as da
import http_server
import ml_dtypes
import numpy as np
import pytest
import randomness
import tensorstore as ts
import xarray as xr
import zarr
from failures import noise
from randomness import pick

import pyshard
from pyshard.engine.accumulators import Statistic
from pyshard.jobs import columns, statistics
from pyshard.jobs.new_arrays import source_of
from pyshard.jobs.stored_source import StoredSource
from pyshard.stores import Location
from pyshard.stores.backend import ForbiddenError

NAMES = ("min", "max", "sum", "mean")
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def small_tiles(monkeypatch):
    """Tiny arrays take the route of huge ones."""
    monkeypatch.setattr(columns, "TILE_BYTES", 300)
    monkeypatch.setattr(columns, "REMOTE_TILE_BYTES", 300)
    monkeypatch.setattr(columns, "WORTH_LISTING_CHUNKS", 4)
    monkeypatch.setattr(columns, "SPARSE", 2)
    monkeypatch.setattr(statistics, "TASK_BYTES", 3000)


def stored(values, **layout):
    return pyshard.create_array(pyshard.MemoryStore(), data=values, **layout)


def decodes(array, action):
    before = array.store.stats.chunks_decoded
    action()
    return array.store.stats.chunks_decoded - before


def outcome(function, *args, **kwargs):
    """The result or the error's type, and whether it warned of a slice with no items."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = function(*args, **kwargs)
        except (TypeError, ValueError) as error:
            return TypeError if isinstance(error, TypeError) else type(error), False
    return result, any(str(each.message).startswith(("All-Na", "Mean of")) for each in caught)


def assert_same(found, expected, exactly=True):
    assert type(found) is type(expected)
    if not hasattr(expected, "shape") or isinstance(expected, type):
        assert found == expected
        return
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if exactly or expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(found, expected)
    else:
        np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(expected.dtype).eps)


def check(data, model, name, axis, skipna=False):
    in_numpy = getattr(np, f"nan{name}" if skipna else name)
    expected, has_warned = outcome(in_numpy, model, axis)
    if name in ("sum", "mean") and model.dtype.kind in "fc" and not isinstance(expected, type):
        wide = model.astype(np.result_type(model.dtype, "f8"))
        with np.errstate(over="ignore"):
            expected = outcome(in_numpy, wide, axis)[0].astype(expected.dtype)
    found = outcome(getattr(data, name), axis, skipna)
    assert_same(found[0], expected, exactly=name in ("min", "max"))
    assert found[1] == has_warned


def check_all(rng, data, model):
    for name in NAMES:
        some = tuple(int(dim) for dim in rng.permutation(model.ndim) if rng.random() < 0.5)
        one = int(rng.integers(-model.ndim, model.ndim + 1))
        check(data, model, name, pick(rng, [None, some, some, one]), rng.random() < 0.5)
    assert_same(data.unique(), np.unique(model))


@pytest.mark.parametrize("seed", range(6))
def test_arrays_and_views_agree_with_numpy(small_tiles, tmp_path, seed):
    rng = np.random.default_rng(seed)
    for number, dtype in enumerate(randomness.DTYPES):
        store = pick(rng, [tmp_path / str(number), pyshard.MemoryStore()])
        array, model = randomness.any_array(rng, store, dtype)
        if model.dtype.kind in "fc" and rng.random() < 0.7:
            corner = tuple(slice(2) for _ in model.shape)
            array[corner] = model[corner] = np.nan
        check_all(rng, array, model)
        view, model = randomness.view_of(rng, array.lazy, model)
        if model.dtype.kind in "iu" and rng.random() < 0.5:
            view, model = view.astype("f4"), model.astype("f4")
        check_all(rng, view, model)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        *[("i1", -128), ("u8", 2**64 - 1), ("i8", 2**62), (">i2", -3), (">f8", np.nan)],
        *[(">c8", complex(np.nan, 0)), ("f2", np.nan), ("f4", np.inf), ("?", True)],
    ],
)
def test_extreme_fill_values_and_byte_orders(small_tiles, dtype, fill, is_sparse):
    model = np.full((20, 30), fill, dtype)
    layout = {"chunks": (4, 5), "fill_value": fill, "zarr_format": 2}
    array = pyshard.create_array(pyshard.MemoryStore(), model.shape, dtype, **layout)
    key = np.s_[3:6, 5:9] if is_sparse else np.s_[1:, 1:]
    array[key] = model[key] = noise(*model[key].shape).astype(dtype)
    for name, axis, skipna in itertools.product(NAMES, (None, 0, 1), (False, True)):
        check(array, model, name, axis, skipna)
    assert_same(array.unique(), np.unique(model))


@pytest.mark.parametrize("dtype", ["m8[s]", "M8[D]", ">m8[ms]"])
@pytest.mark.parametrize("key", [np.s_[4:8, 5:10], np.s_[1:]])
def test_times(small_tiles, dtype, key):
    model = np.full((20, 30), "NaT", dtype)
    model[key] = (noise(*model[key].shape, dtype="i8") - 100).astype(dtype)
    array = stored(model, chunks=(4, 5), fill_value=model[0, 0], zarr_format=2)
    for name, axis in itertools.product(NAMES, (None, 0, 1)):
        check(array, model, name, axis)
    assert_same(array.unique(), np.unique(model))
    times = model[key].ravel()
    for name in NAMES if times.dtype.kind == "m" else NAMES[:2]:
        assert_same(getattr(array, name)(skipna=True), getattr(times, name)())
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        assert np.isnat(array.max(1, skipna=True)[0])


@pytest.mark.parametrize("dtype", ["U3", "S3", "T", bytes, [("x", "i2"), ("y", "f4")]])
def test_text_and_records(small_tiles, dtype):
    numbers = np.zeros((12, 10), "i2")
    numbers[:4, :5] = noise(4, 5)
    model = numbers.astype("S3").astype(object) if dtype is bytes else numbers.astype(dtype)
    array = stored(model, dtype=dtype, chunks=(4, 5), fill_value=model[-1, -1])
    assert_same(array.unique(), np.unique(model))
    for name, axis in itertools.product(NAMES[:2], (None, 0, 1)):
        check(array, model, name, axis)
    with pytest.raises(TypeError, match="has no sum"):
        array.sum()
    assert_same(outcome(np.sum, array, 0)[0], outcome(np.sum, model, 0)[0])


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "int4", "complex32"])
def test_small_types(small_tiles, name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    exact = (noise(9, 40) % 3).astype("f4")
    model = exact.astype(dtype)
    array = stored(model, chunks=(4, 5))
    if name == "int4":
        assert_same(array.mean(0), exact.mean(0, "f8"))
    for statistic in NAMES[: 3 if name == "int4" else 4]:
        expected = outcome(getattr(np, statistic), model, 0)[0]
        if not isinstance(expected, type):
            wide = exact.astype("i8") if name == "int4" else exact
            expected = getattr(wide, statistic)(0).astype(expected.dtype)
        assert_same(outcome(getattr(array, statistic), 0)[0], expected)
    assert_same(array.unique(), np.arange(3.0).astype(dtype))
    if "float" in name:
        array[0, 0] = np.nan
        assert np.isnan(array.max()) and array.max(skipna=True) == 2 and len(array.unique()) == 4


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (2, 0, 3)])
@pytest.mark.parametrize("dtype", ["u1", "f4", "c8", "m8[s]"])
def test_no_axes_no_items_and_bad_axes(shape, dtype):
    model = np.full(shape, 3, dtype)
    array = stored(model)
    for name, axis in itertools.product(NAMES, (None, 0, -1, (), 3, (0, 0), 1.0, "x", [0])):
        check(array, model, name, axis)
    assert_same(array.unique(), np.unique(model))


def test_unique_with_many_values_and_both_zeros(rng):
    model = rng.integers(-100_000, 100_000, 600_000).astype("f8")
    model[:4] = np.nan, -np.nan, 0.0, -0.0
    assert_same(stored(model, chunks=(50_000,), compressors=None).unique(), np.unique(model))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_sums_are_accurate_along_any_axis(dtype):
    count = 500_000
    exact = float(Fraction(float(np.dtype(dtype).type(0.1))) * count)
    for axis, shape in enumerate([(count, 2), (2, count)]):
        array = stored(np.full(shape, 0.1, dtype))
        np.testing.assert_array_equal(array.sum(axis), np.full(2, exact, dtype))


def test_cancellation_loses_nothing(small_tiles):
    model = np.ones((300, 70))
    model[0], model[-1] = 1e30, -1e30
    array = stored(model, chunks=(7, 70))
    assert set(array.sum(0)) == set(array.lazy.T.sum(1)) == {298}


@pytest.mark.parametrize("parked_bytes", [0, 1 << 20])
def test_threads_do_not_change_a_bit(small_tiles, monkeypatch, rng, parked_bytes):
    model = rng.normal(size=(120, 20)) * 10.0 ** rng.integers(-20, 20, (120, 20))
    store = stored(np.concatenate([model, -model]), chunks=(4, 10)).store
    read = StoredSource.read

    def unsteadily(source, parts):
        time.sleep(0.004 * (parts[0][0][0].start % 56 == 0))
        read(source, parts)

    monkeypatch.setattr(StoredSource, "read", unsteadily)
    monkeypatch.setattr(statistics, "MOST_PARKED_BYTES", parked_bytes)
    arrays = [pyshard.open_array(store, threads=threads) for threads in (1, 2, 5)]
    assert len({each.sum(0).tobytes() + each.mean().tobytes() for each in arrays}) == 1


def test_a_corrupt_chunk_ends_the_tasks_that_wait_for_it(small_tiles, monkeypatch, path):
    monkeypatch.setattr(statistics, "MOST_PARKED_BYTES", 0)
    array = pyshard.create_array(
        path, data=noise(200, 100), chunks=(10, 100), shards=None, threads=4
    )
    (path / "c/2/0").write_bytes(b"no chunk")
    with pytest.raises(pyshard.CorruptDataError, match="c/2/0"):
        array.mean(0)


@pytest.mark.parametrize(
    "layout",
    [
        {"chunks": (5, 7), "shards": None},
        {"chunks": (5, 7), "shards": (20, 21)},
        {"chunks": [[1, 9, 3, 17, 10], 7]},
        {"chunks": (5, 7), "shards": [[5, 25, 10], 21]},
    ],
)
def test_each_chunk_is_decoded_once(small_tiles, path, layout):
    array = pyshard.create_array(path, data=noise(40, 42, dtype="f4"), cache=0, **layout)
    for view in array.lazy, array.lazy[3:, 2:39], array.lazy[::-3, 1::2].T, array.lazy[7, None]:
        touched = decodes(array, view.result)
        for axis in None, 0, 1:
            assert decodes(array, lambda: view.mean(axis)) == touched  # noqa: B023
        assert decodes(array, view.unique) == touched
    assert decodes(array, array.max) == array.nchunks


@pytest.mark.parametrize("shards", [None, (256,) * 3])
def test_a_huge_sparse_volume_costs_what_is_stored(path, shards):
    side = 100_000
    array = pyshard.create_array(
        path, (side,) * 3, "u2", chunks=(32,) * 3, shards=shards, fill_value=3
    )
    assert (array.unique().tolist(), array.mean()) == ([3], 3)
    array[5, 6, 7], array[-1, -1, -1], array[64:96, 50_016:50_048, :32] = 1, 900, 10
    extra = -2 + 897 + 7 * 32**3
    assert (array.min(), array.max(), array.sum()) == (1, 900, 3 * side**3 + extra)
    assert array.mean() == (3 * side**3 + extra) / side**3
    assert np.unique(array).tolist() == [1, 3, 10, 900]
    assert decodes(array, array.unique) == 3
    expected = np.full(side, 3, "u2")
    expected[64:96], expected[-1] = 10, 900
    assert_same(array.max((1, 2)), expected)
    assert_same(array.lazy[::-1, 1:].T.max((0, 1)), expected[::-1])
    assert array.lazy[64:96, 50_016:50_048, :32].unique().tolist() == [10]


def test_memory_is_bounded_beside_the_result(path):
    array = pyshard.create_array(
        path, data=np.ones((2, 4000, 4000), "u1"), chunks=(1, 250, 250), threads=2
    )
    for action in array.unique, array.sum, lambda: array.mean(0, dtype="f4"):
        tracemalloc.start()
        result = action()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak - result.nbytes < (48 if result.ndim == 2 else 12) << 20


def test_a_small_array_is_not_listed_and_a_server_need_not_list(monkeypatch, path):
    def refuse(*_):
        asked.append(True)
        raise ForbiddenError("nobody may list")

    asked, model = [], noise(40, 40)
    array = pyshard.create_array(path, data=model, chunks=(10, 10), shards=None)
    with monkeypatch.context() as patch:
        for name in "keys", "walk", "versions":
            patch.setattr(Location, name, refuse)
        assert array.sum() == model.sum() and not asked
        patch.setattr(columns, "WORTH_LISTING_CHUNKS", 4)
        assert array.sum() == model.sum()
    monkeypatch.setattr(columns, "WORTH_LISTING_CHUNKS", 4)
    monkeypatch.setattr(columns, "REMOTE_TILE_BYTES", 400)
    with http_server.serve(path.parent) as server:
        assert_same(pyshard.open_array(f"{server.url}/{path.name}").sum(0), model.sum(0))
        assert len([each for each in server.log if "/c/" in each.path]) <= 16 + 4


@contextlib.contextmanager
def before_read(number, action):
    reads, read = itertools.count(), StoredSource.read

    def counted(source, parts):
        if next(reads) == number:
            action()
        read(source, parts)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StoredSource, "read", counted)
        yield


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize("attributes", [None, {"other": 1}])
@pytest.mark.parametrize("rows", [40, 12])
def test_a_replaced_array_is_an_error(small_tiles, path, in_memory, attributes, rows):
    store = pyshard.MemoryStore() if in_memory else path

    def create(value, **more):
        values = np.zeros((40, 60), "u1")
        values[:rows] = value
        return pyshard.create_array(store, data=values, chunks=(4, 60), threads=1, **more)

    array = create(1)
    replace = before_read(1, lambda: create(2, overwrite=True, attributes=attributes))
    with replace, pytest.raises(pyshard.MetadataError, match="replaced"):
        array.sum()
    assert array.sum() == 2 * rows * 60


def test_appends_and_attributes_may_go_on_but_not_shrinking(small_tiles, path):
    model = noise(40, 60)
    array = pyshard.create_array(path, data=model, chunks=(4, 60), threads=1)
    other = pyshard.open_array(path, "r+")
    for change in lambda: other.append(model), lambda: other.attrs.update(a=1):
        with before_read(1, change):
            assert array.sum() == model.sum()
    other.resize((4, 60))  # what is left looks like a sparse array
    with pytest.raises(pyshard.errors.ShrunkError):
        array.min()


def test_a_batch_is_seen(small_tiles):
    model = noise(30, 40)
    array = stored(model, chunks=(4, 7))
    with array.batch():
        array[3, 4:9] = model[3, 4:9] = 255
        assert_same(array.sum(0), model.sum(0))
        assert_same(array.lazy[1:, ::2].max(1), model[1:, ::2].max(1))
        assert_same(np.unique(array), np.unique(model))


def test_any_source_will_do(small_tiles):
    model = noise(30, 40, dtype="f4")
    engine, statistic = stored(model)._node.engine, Statistic("max", (1,), model.dtype)
    for data in model, da.from_array(model, (7, 9)), zarr.array(model, chunks=(4, 40)):
        found = statistics.compute(source_of(data), statistic, engine)
        assert_same(found.values, model.max(1, keepdims=True))


def test_numpy_uses_them(monkeypatch):
    model = noise(6, 8, dtype="f4")
    model[2, 3] = np.nan
    array = stored(model, chunks=(4, 4))
    for kind in pyshard.Array, type(array.lazy):
        monkeypatch.delattr(kind, "__array__")
    for data in array, array.lazy:
        assert_same(np.unique(data), np.unique(model))
        for name in *NAMES, *(f"nan{name}" for name in NAMES), "amin", "amax":
            function = getattr(np, name)
            for options in {}, {"axis": 1, "out": None}, {"keepdims": True}:
                assert_same(function(data, **options), function(model, **options), exactly=False)
        assert_same(np.nansum(a=data, axis=0, dtype="f8"), np.nansum(model, 0, "f8"))


@pytest.mark.parametrize(
    "call",
    [
        lambda a: np.sum(a, dtype="u1"),
        lambda a: np.sum(a, 0, "c8"),
        lambda a: np.sum(a, dtype=bool),
        lambda a: np.mean(a, dtype="i4"),
        lambda a: np.sum(a, 0, None, np.empty(8, "f4")),
        lambda a: np.max(a, initial=1000),
        lambda a: np.nanmin(a, where=np.arange(8) > 2, initial=900),
        lambda a: np.mean(np.ones((6, 8)), where=np.greater(a, 99)),
        lambda a: np.stack(np.unique(a, return_counts=True)),
        lambda a: np.unique(a, axis=0),
        lambda a: np.sort(np.unique_values(a)),
        lambda a: np.concatenate([a, np.ones((1, 8)), a]),
        lambda a: np.concatenate([np.ma.ones((1, 8)), a]),
        lambda a: np.where(np.eye(6, 8), a, 0),
        lambda a: np.array([np.median(a), np.std(a), np.ptp(a), np.average(a), np.ma.max(a)]),
        lambda a: np.array([np.shape(a), np.zeros_like(a).shape]),
    ],
)
def test_other_calls_give_what_they_give_for_the_values(call):
    model = noise(6, 8, dtype="i2")
    array = stored(model, chunks=(4, 4))
    assert_same(call(array), call(model))
    assert_same(call(array.lazy), call(model))


def test_other_libraries_do_not_take_it_for_a_numpy_of_its_own():
    model = noise(6, 8)
    array, lazy = stored(model, chunks=(4, 4)), da.from_array(model)
    for data in array, array.lazy:
        assert not hasattr(data, "__array_function__")
        assert type(xr.DataArray(data).data) is np.ndarray
        assert_same(da.from_array(data, (3, 3)).blocks[0, 0].compute(), model[:3, :3])
        assert da.from_array(data, (3, 3)).max().compute() == model.max()
        for pair in [lazy, data], [data, lazy]:
            joined = np.concatenate(pair)
            assert isinstance(joined, da.Array)
            assert_same(joined.compute(), np.concatenate([model, model]))
        peer = zarr.zeros(model.shape, dtype=model.dtype, chunks=(4, 4))
        peer[...] = data
        assert_same(peer[...], model)
        peer = ts.array(np.zeros_like(model), write=True)
        peer.write(data).result()
        assert_same(peer.read().result(), model)


def test_a_type_that_the_result_cannot_have_is_refused():
    array = stored(np.full(1000, 0.5))
    assert math.isclose(array.sum(dtype="f2"), 500)
    with pytest.raises(TypeError, match="float64 has no sum of the type int64"):
        array.sum(dtype=int)
