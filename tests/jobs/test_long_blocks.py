"""Downsampling with long blocks decodes each chunk once, and changes no bit of the result."""

import tracemalloc

import numpy as np
import pytest
import randomness
from peers import assert_same

import pyshard
from pyshard._native import Counters, Options
from pyshard.engine import kernels
from pyshard.format import boxes
from pyshard.jobs import long_blocks, reduced_source

METHODS = ["mean", "median", "mode", "min", "max"]


def at_once(data, factors, method):
    result = np.empty(boxes.divided_up(data.shape, factors), data.dtype)
    kernels.reduce(data, result, factors, method, Options(Counters()))
    return result


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    data = np.random.default_rng(0).normal(size=(1460, 31, 60)).astype("f4")
    layout = {"chunks": (10, 31, 60), "compressors": "zstd"}
    return data, pyshard.create_array(tmp_path_factory.mktemp("maps"), data=data, **layout)


@pytest.mark.parametrize(
    ("method", "factors"),
    [
        ("mean", (1460, 1, 1)),
        ("mean", (365, 1, 1)),
        ("mean", (365, 2, 7)),
        ("min", (1460, 1, 1)),
        ("max", (365, 4, 4)),
        ("median", (365, 1, 1)),
        ("mode", (73, 1, 1)),
        ("stride", (3, 1, 1)),
    ],
)
def test_maps_are_decoded_once_within_memory(maps, path, method, factors):
    data, array = maps
    array.store.stats.reset()
    tracemalloc.start()
    try:
        result = pyshard.downsample(array, path, factors, method, memory="12MiB")
        assert tracemalloc.get_traced_memory()[1] < 9 << 20
    finally:
        tracemalloc.stop()
    assert array.store.stats.chunks_decoded == 146
    assert_same(result[...], at_once(data, factors, method))


def sample(rng, shape, dtype):
    if dtype.kind in "fc":
        special = np.array([np.nan, 0.0, -0.0, np.inf])[: randomness.pick(rng, [3, 4])]
        values = rng.normal(size=shape) * 100 + (
            1j * rng.normal(size=shape) if dtype.kind == "c" else 0
        )
        if rng.random() < 0.3:
            return rng.choice(special[1:3], shape).astype(dtype)
        return np.where(rng.random(shape) < 0.002, rng.choice(special, shape), values).astype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    return rng.integers(0, 256, (*shape, dtype.itemsize), "u1").view(dtype)[..., 0]


@pytest.mark.parametrize("seed", range(80))
def test_any_route_gives_the_same_bits(path, monkeypatch, seed):
    """Without the floors on sizes, small arrays take all the routes of large ones."""
    monkeypatch.setattr(reduced_source, "LEAST_ROOM", 1)
    monkeypatch.setattr(long_blocks, "FEWEST_SUMS", 1)
    monkeypatch.setattr(long_blocks, "MOST_LOADS", 1 + seed % 2)
    rng = np.random.default_rng(seed)
    dtype = np.dtype(randomness.pick(rng, [*randomness.DTYPES, ">f4", ">i8", "M8[s]"]))
    method = randomness.pick(rng, ["mean", "mode"] if dtype.kind == "c" else ["mean", *METHODS])
    order = rng.permutation(3) if rng.random() < 0.4 else np.arange(3)
    shape = tuple(np.array([150, 9, 10])[order].tolist())
    factors = [randomness.pick(rng, each) for each in ([150, 37, 20], [1, 1, 2, 4], [1, 1, 3])]
    factors = tuple(np.array(factors)[order].tolist())
    chunks = np.array([rng.integers(2, 8), *rng.integers(3, 11, 2)])[order].tolist()
    layout = randomness.pick(rng, [{"shards": None}, {"shards": [2 * n for n in chunks]}])
    if dtype.byteorder == ">":
        layout = {"zarr_format": 2}
    elif rng.random() < 0.15:
        layout, chunks[order.argmin()] = {"shards": None}, [7, 3, 11, 4] * 6
    data = sample(rng, shape, dtype)
    if dtype.kind == "c" and method == "mode":
        data += 0  # either zero may stand for both
    fill = np.array(randomness.pick(rng, [0, 0, 1])).astype(dtype)
    data[tuple(slice(*sorted(rng.integers(-n // 2, 2 * n, 2).clip(0))) for n in shape)] = fill
    array = pyshard.create_array(
        pyshard.MemoryStore(), data=data, chunks=chunks, fill_value=fill[()], **layout
    )
    memory = int(data.nbytes * randomness.pick(rng, [0.5, 1, 3]))
    result = pyshard.downsample(array, path, factors, method, memory=memory, threads=1)
    assert_same(result[...], at_once(data, factors, method))
    if seed % 2 == 0 and not any(np.ndim(each) for each in chunks):
        assert array.store.stats.chunks_decoded == array.nchunks_initialized


@pytest.mark.parametrize("seed", range(24))
def test_a_view_as_the_source(path, monkeypatch, seed):
    monkeypatch.setattr(reduced_source, "LEAST_ROOM", 1)
    monkeypatch.setattr(long_blocks, "FEWEST_SUMS", 1)
    rng = np.random.default_rng(seed)
    data = rng.integers(0, 99, (150, 9, 10), "i2")
    data[40:110] = 3
    layout = {"chunks": (5, 4, 5), "shards": [None, (10, 8, 10)][seed % 2], "fill_value": 3}
    array = pyshard.create_array(pyshard.MemoryStore(), data=data, **layout)
    key = [np.s_[7:, 1], np.s_[::-1, :, 1::3], np.s_[:120:2], np.s_[:, [7, 0, 3]]][seed % 4]
    view, values = array.lazy[key], data[key]
    if seed % 3 == 0:
        view, values = view.T.astype("f4"), values.T.astype("f4")
    factors = tuple(randomness.pick(rng, [37, 2] if n > 10 else [1, 2]) for n in values.shape)
    method, memory = randomness.pick(rng, [*METHODS, "stride"]), [9000, 1 << 30][seed // 12]
    result = pyshard.downsample(view, path, factors, method, memory=memory)
    assert_same(result[...], at_once(values, factors, method))
    view[...] = values = values // 2
    pyshard.downsample(view, result, factors, method, region=np.s_[:], memory=memory)
    assert_same(result[...], at_once(values, factors, method))
