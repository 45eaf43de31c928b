"""pyshard.downsample, against tensorstore's."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorstore as ts
from peers import assert_peers_read, assert_same, open_tensorstore

import pyshard
from pyshard.jobs.runner import Runner

METHODS = ["mean", "median", "mode", "min", "max", "stride"]
INTEGERS = [f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64)]


def reference(data, factors, method):
    native = data.astype(data.dtype.newbyteorder("="))
    return ts.downsample(ts.array(native), list(factors), method).read().result()


def sample(rng, shape, dtype, few):
    """With `few` distinct values there are ties. Integers reach both ends of their range."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if few:
            return rng.choice(np.array([low, low + 1, high // 2, high - 1, high], dtype), shape)
        return rng.integers(low, high, shape, dtype, endpoint=True)
    # Sums of these are exact, so the order of adding cannot matter.
    values = rng.integers(-3 if few else -999, 4 if few else 999, (2, *shape)) / 4
    return (values[0] + 1j * values[1] if dtype.kind == "c" else values[0]).astype(dtype)


def in_memory(data, **layout):
    return pyshard.create_array(pyshard.MemoryStore(), data=data, **layout)


def reduced(data, factors, method):
    return pyshard.downsample(in_memory(data), pyshard.MemoryStore(), factors, method)[...]


def files_of(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [*INTEGERS, "bool", "float16", "float32", "float64"])
def test_equals_tensorstore(rng, dtype, method):
    for shape, factors in [
        ((5, 7, 1101), (2, 2, 2)),
        ((7, 8, 100), (3, 1, 5)),
        ((41, 50, 3), (2, 2, 1)),
        ((9, 700), (4, 1)),
        ((33, 41), (16, 16)),
        ((70, 90), (40, 33)),
        ((3, 5), (7, 9)),
        ((1001,), (2,)),
    ]:
        for few in (False, True):
            data = sample(rng, shape, dtype, few)
            np.testing.assert_array_equal(
                reduced(data, factors, method), reference(data, factors, method), strict=True
            )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_means_round_as_in_tensorstore(rng, dtype):
    data = rng.normal(size=(9, 20, 301)).astype(dtype)
    assert_same(reduced(data, (2, 2, 2), "mean"), reference(data, (2, 2, 2), "mean"))


def test_the_rules_by_hand():
    def one(values, method, dtype="int64"):
        return reduced(np.array(values, dtype), len(values), method).item()

    assert [one(pair, "mean") for pair in ([0, 1], [1, 2], [-1, -2], [-2, -3])] == [0, 2, -2, -2]
    assert one([2**64 - 1, 2**64 - 3], "mean", "uint64") == 2**64 - 2
    assert one([4, 1, 3, 2], "median") == 2
    assert one([7, -2, 7, -2, 9], "mode") == -2
    assert one([np.nan, 1, 2], "median", "f4") == 2
    assert np.isnan(one([np.nan, 1, -np.nan], "mode", "f8"))
    assert one([-0.0, 0.0, -1], "mode", "f4") == 0


@pytest.mark.parametrize("method", ["mean", "min", "max"])
def test_nan_and_infinity(rng, method):
    data = rng.choice(np.array([np.nan, np.nan, np.inf, -np.inf, 1, 2], "f4"), (40, 300))
    np.testing.assert_array_equal(reduced(data, (2, 2), method), reference(data, (2, 2), method))


@pytest.mark.parametrize("method", ["mean", "mode", "stride"])
def test_complex(rng, method):
    data = sample(rng, (10, 21), "complex64", few=True)
    np.testing.assert_array_equal(reduced(data, (2, 4), method), reference(data, (2, 4), method))


def test_text_times_and_scalars():
    words = np.array(["b", "a", "b", "z", "c"], np.dtypes.StringDType())
    assert reduced(words, 3, "mode").tolist() == ["b", "c"]
    assert reduced(words.astype("U1"), 3, "stride").tolist() == ["b", "z"]
    days = np.array(["2020-01-01", "2020-01-03"], "M8[D]")
    assert reduced(days, 2, "mean") == np.datetime64("2020-01-02")
    assert reduced(np.array(5), (), "mean") == 5
    assert reduced(np.zeros((0, 5)), 2, "mean").shape == (0, 3)
    with pytest.raises(TypeError, match="has no mean"):
        reduced(words, 3, "mean")


LAYOUTS = [
    {"chunks": (4, 8, 8), "shards": (16, 16, 32)},
    {"chunks": (5, 3, 7), "shards": (10, 12, 14), "index_location": "start", "order": "F"},
    {"chunks": (16, 5, 50), "shards": None, "fill_value": 3},
    {"chunks": (7, 9, 11), "zarr_format": 2, "dtype": ">u2"},
]


@pytest.mark.parametrize("memory", [2000, "1GB"])
@pytest.mark.parametrize(("fine", "coarse"), [*itertools.product(LAYOUTS, [None, *LAYOUTS])])
def test_any_layout_to_any(tmp_path, rng, fine, coarse, memory):
    data = sample(rng, (37, 30, 45), "uint16", few=False)
    data[:20, :16] = fine.get("fill_value", 0)
    pyshard.create_array(tmp_path / "a", data=data, **fine)
    expected = reference(data, (2, 1, 3), "mean")
    if coarse:
        pyshard.create_array(tmp_path / "b", data=np.full_like(expected, 9), **coarse)
    result = pyshard.downsample(tmp_path / "a", tmp_path / "b", (2, 1, 3), memory=memory)
    assert_same(result[...], expected)
    assert_peers_read(tmp_path / "b", expected)
    assert dict(result.attrs) == dict(pyshard.open(tmp_path / "b").attrs) == {}


def test_a_transposed_index(tmp_path, rng):
    data = sample(rng, (40, 60), "uint8", few=False)
    sharding = {"name": "sharding_indexed", "configuration": {"chunk_shape": [6, 4]}}
    metadata = {
        "shape": [40, 60],
        "data_type": "uint8",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [16, 24]}},
        "codecs": [{"name": "transpose", "configuration": {"order": [1, 0]}}, sharding],
    }
    data[:, 6:30] = 0
    open_tensorstore(tmp_path / "a", metadata).write(data).result()
    pyshard.downsample(tmp_path / "a", tmp_path / "b", 2, memory=300)
    assert_same(open_tensorstore(tmp_path / "b").read().result(), reference(data, (2, 2), "mean"))


def test_bytes_do_not_depend_on_memory_or_threads(tmp_path, rng):
    source = in_memory(sample(rng, (64, 64, 64), "uint8", False), chunks=8, shards=64)
    a = pyshard.downsample(source, tmp_path / "a", 2)
    pyshard.downsample(source, tmp_path / "b", 2, memory=5000, threads=1)
    pyshard.create_array(tmp_path / "c", data=a[...], chunks=8, shards=32)
    assert files_of(tmp_path / "a") == files_of(tmp_path / "b") == files_of(tmp_path / "c")


@pytest.mark.parametrize("shards", [(256, 256, 256), None])
def test_empty_regions_are_skipped(tmp_path, shards):
    shape = (1_000_000,) * 3
    source = pyshard.create_array(tmp_path / "a", shape, "u1", chunks=32, shards=shards)
    source[500_000:500_010, :10, -10:] = 7
    target = pyshard.downsample(source, tmp_path / "b", 2, "max")
    assert target[249_990:250_010, :20, -20:].sum() == 7 * 5**3
    assert len(files_of(tmp_path / "b")) == 2
    source[500_000:500_010, :10, -10:] = 0
    pyshard.downsample(source, target, 2, "max")
    assert list(files_of(tmp_path / "b")) == ["zarr.json"]


@pytest.mark.parametrize("method", ["mean", "min"])
@pytest.mark.parametrize("fill", [np.nan, 0.1, -0.0])
def test_a_fill_value_is_reduced_like_any_other(tmp_path, fill, method):
    source = pyshard.create_array(tmp_path / "a", (50, 50), "f4", chunks=5, fill_value=fill)
    result = pyshard.downsample(source, tmp_path / "b", (7, 3), method)
    assert_same(result[...], reduced(np.full((50, 50), fill, "f4"), (7, 3), method))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("layout", LAYOUTS[:3])
def test_refreshing_equals_rebuilding(tmp_path, rng, layout, method):
    data = sample(rng, (50, 41, 70), "uint8", few=True)
    source = pyshard.create_array(tmp_path / "a", data=data, **layout)
    target = pyshard.downsample(source, tmp_path / "b", (2, 3, 2), method)
    for region, memory in [
        (np.s_[3:9, 40:, 11:12], 1 << 30),
        (np.s_[-45:, :, 1:69], 3000),
        (np.s_[20:3:-3,], 1 << 30),
        (np.s_[5:5, :, :], 1 << 30),
    ]:
        data[region] = source[region] = sample(rng, data[region].shape, "uint8", few=True)
        pyshard.downsample(source, target, (2, 3, 2), method, region, memory=memory)
        assert_same(target[...], reference(data, (2, 3, 2), method))


def test_refreshing_a_level_that_rounds_down(rng):
    data = sample(rng, (5, 9), "uint8", few=False)
    source, target = in_memory(data), in_memory(np.zeros((2, 4), "u1"))
    pyshard.downsample(source, target, 2, region=np.s_[4:, :])
    assert not target[...].any()
    pyshard.downsample(source, target, 2, region=np.s_[:, :])
    assert_same(target[...], reference(data[:4, :8], (2, 2), "mean"))
    with pytest.raises(ValueError, match="shape"):
        pyshard.downsample(source, target, 2)


def test_refreshing_touches_only_the_region(tmp_path, rng):
    source = in_memory(sample(rng, (256,) * 3, "uint8", few=False), chunks=16, shards=256)
    target = pyshard.downsample(source, tmp_path / "b", 2)
    before = target[...]
    source[...] = 1
    read = source.store.stats.bytes_read
    pyshard.downsample(source, target, 2, region=np.s_[33:40, 33:40, 33:40])
    before[16:20, 16:20, 16:20] = 1
    assert_same(target[...], before)
    assert source.store.stats.bytes_read - read < 100_000


def test_a_failure_leaves_a_target_that_says_so(tmp_path, rng):
    data = sample(rng, (64, 64), "uint8", few=False)
    source = pyshard.create_array(tmp_path / "a", data=data, chunks=8, shards=16)
    old = pyshard.create_array(tmp_path / "old", (32, 32), "u1", chunks=8, shards=16)
    shard = tmp_path / "a/c/3/3"
    good = shard.read_bytes()
    shard.write_bytes(good[:-1])
    for target in (tmp_path / "new", old):
        with pytest.raises(pyshard.CorruptDataError, match="a/c/3/3"):
            pyshard.downsample(source, target, 2, threads=1)
    with pytest.raises(pyshard.PyshardError, match="unfinished"):
        pyshard.open(tmp_path / "new")
    assert not old[...].any() and not pyshard.open(tmp_path / "old").attrs
    shard.write_bytes(good)
    with pytest.raises(pyshard.ExistsError, match="unfinished"):
        pyshard.downsample(source, tmp_path / "new", 2)
    with pytest.raises(pyshard.ExistsError, match="other options"):
        pyshard.downsample(source, tmp_path / "new", 2, "max", resume=True)
    for name in ("new", "old"):
        done = next((tmp_path / name).rglob("c/0/0")).stat().st_mtime_ns
        result = pyshard.downsample(source, tmp_path / name, 2, resume=True)
        assert_same(result[...], reference(data, (2, 2), "mean"))
        assert (tmp_path / name / "c/0/0").stat().st_mtime_ns == done
        assert not result.attrs


def test_resuming_trusts_no_shard_that_was_there_before(tmp_path):
    source = in_memory(np.ones((64, 64), "u1"))
    target = pyshard.create_array(tmp_path / "b", data=np.full((32, 32), 9, "u1"), chunks=8)
    assert (pyshard.downsample(source, target, 2, resume=True)[...] == 1).all()


def test_misuse_changes_nothing(tmp_path):
    source = pyshard.create_array(tmp_path / "a", data=np.ones((8, 8), "u1"))
    target = pyshard.create_array(tmp_path / "b", data=np.full((4, 4), 5, "u1"))
    floats = pyshard.create_array(tmp_path / "f", (4, 4), "f4")
    huge = pyshard.create_array(tmp_path / "h", (1 << 20, 1 << 20), "u1")
    before, new = files_of(tmp_path), tmp_path / "new"
    for kind, arguments, options in [
        (ValueError, (source, new, 0), {}),
        (ValueError, (source, new, (2, 2, 2)), {}),
        (TypeError, (source, new, 1.5), {}),
        (ValueError, (source, new, 2, "average"), {}),
        (ValueError, (source, new, 2), {"memory": "lots"}),
        (TypeError, (source, new, 2), {"colour": 1}),
        (ValueError, (source, target, 4), {}),
        (TypeError, (source, floats, 2), {}),
        (ValueError, (source, source, 1), {}),
        (ValueError, (source, tmp_path / "a/below", 2), {}),
        (ValueError, (source, tmp_path, 2), {"overwrite": True}),
        (TypeError, (source, target, 2, "mean", (1, 2)), {}),
        (IndexError, (source, target, 2, "mean", np.s_[:, :, :]), {}),
        (pyshard.NotFoundError, (source, new, 2, "mean", np.s_[:, :]), {}),
        (pyshard.NotFoundError, (tmp_path / "none", new, 2), {}),
        (pyshard.ReadOnlyError, (source, pyshard.open(tmp_path / "b"), 2), {}),
        (pyshard.LimitError, (huge, new, 1 << 19), {}),
    ]:
        with pytest.raises(kind):
            pyshard.downsample(*arguments, **options)
    assert files_of(tmp_path) == before
    assert pyshard.downsample(source, tmp_path / "b", 4, overwrite=True).shape == (2, 2)


@pytest.mark.parametrize("has_locks", [True, False])
def test_two_jobs_into_one_array_do_not_both_succeed(monkeypatch, has_locks):
    sources = [pyshard.array(np.full(8, value)) for value in (1, 2)]
    target = pyshard.zeros(4, dtype=int)
    if not has_locks:
        monkeypatch.setattr(target.store.backend, "lock", lambda *_: None)
    run, others = Runner.run, []

    def meanwhile(*arguments):
        monkeypatch.setattr(Runner, "run", run)
        with ThreadPoolExecutor() as pool:
            others.append(pool.submit(pyshard.downsample, sources[1], target, 2).exception())
        run(*arguments)

    monkeypatch.setattr(Runner, "run", meanwhile)
    assert (pyshard.downsample(sources[0], target, 2)[...] == 1).all()
    assert isinstance(others[0], pyshard.ExistsError)
