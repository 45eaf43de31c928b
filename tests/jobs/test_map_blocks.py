"""map_blocks gives what NumPy and SciPy give for the whole array, and refuses what it should."""

import itertools
import math
import threading
import tracemalloc

import dask.array
import http_server
import numcodecs
import numpy as np
import pytest
import randomness
import zarr
from failures import files_in, noise
from peers import assert_peers_read, assert_same, open_tensorstore
from randomness import pick
from scipy import ndimage

import pyshard
from pyshard import ome

LAYOUT = {"chunks": 4, "shards": 16}


class Counted:
    def __init__(self, function=lambda block: block):
        self.function, self.shapes = function, []

    def __call__(self, *blocks):
        self.shapes.append(blocks[0].shape)
        return self.function(*blocks)


def ours_in(folder):
    return [p for p in folder.rglob("*") if "pyshard" in p.name or ".__" in p.name]


def random_array(rng, store, shape, dtype, fill=0):
    """Sharded, plain, v2 or rectilinear."""
    chunks = rng.integers(2, 8, len(shape)).tolist()

    def uneven(unit, length):
        lengths = (unit * rng.integers(1, 4, length + 1)).tolist()
        return lengths[: np.searchsorted(np.cumsum(lengths), length) + 1]

    layouts = [
        {"chunks": chunks},
        {"chunks": chunks, "shards": (chunks * rng.integers(1, 4, len(shape))).tolist()},
        {"chunks": chunks, "shards": None},
        {"chunks": chunks, "zarr_format": 2, "order": pick(rng, "CF")},
        {"chunks": [uneven(2, n) for n in shape]},
        {"chunks": chunks, "shards": list(map(uneven, chunks, shape))},
    ]
    layout = pick(rng, layouts)
    return pyshard.create_array(store, shape=shape, dtype=dtype, fill_value=fill, **layout)


@pytest.mark.parametrize("seed", range(4))
def test_filters_give_what_they_give_on_the_whole_array(tmp_path, seed):
    rng = np.random.default_rng(seed)
    for trial in range(8):
        folder = tmp_path / str(trial)
        ndim = pick(rng, [1, 2, 2, 3])
        shape = rng.integers(1, [0, 90, 26, 12][ndim], ndim).tolist()
        old, new = (pick(rng, [folder / name, pyshard.MemoryStore()]) for name in "ab")
        source = random_array(rng, old, shape, "u1", pick(rng, [0, 0, 7]))
        for _ in range(pick(rng, [0, 1, 3])):
            key = tuple(slice(*sorted(rng.integers(0, n + 1, 2))) for n in shape)
            source[key if rng.random() < 0.7 else ...] = 9
            source[key] = rng.integers(0, 99, source[key].shape)
        data, fill = source[...], source.fill_value
        if rng.random() < 0.4:
            key = tuple(slice(None, None, pick(rng, [1, -1, 2])) for _ in shape)
            source, data = source.lazy[key].T, data[key].T
        halo = rng.integers(0, 4, ndim)
        block = pick(rng, [None, 8, 4, rng.integers(3, 12, ndim).tolist(), source.chunks])
        skip_empty, dtype = bool(rng.integers(2)), pick(rng, [None, "i4"])
        if rng.random() < 0.4:
            new = random_array(rng, new, data.shape, dtype or "u1", fill)
            new[...] = 200

        def function(block, size=2 * halo + 1, more=0 if skip_empty else 1):
            result = ndimage.maximum_filter(block, size) + more
            block[...] = 255  # it is the function's own
            return result

        options = {"memory": pick(rng, [2000, "1GB"]), "threads": pick(rng, [None, 1, 3])}
        counted = Counted(function)
        result = pyshard.map_blocks(counted, source, new, block, halo, dtype, skip_empty, **options)
        assert_same(result[...], function(data.copy()).astype(dtype or "u1"))
        assert result.verify() == [] and ours_in(folder) == []
        if block and not skip_empty:
            assert len(counted.shapes) == math.prod(-(-np.array(data.shape) // block))


@pytest.mark.parametrize("seed", range(2))
def test_any_layout_that_tensorstore_makes(tmp_path, seed):
    rng = np.random.default_rng(seed)
    for trial in range(8):
        folder = tmp_path / str(trial)
        metadata = randomness.metadata(rng)
        theirs = open_tensorstore(folder / "a", metadata, metadata["zarr_format"])
        data = randomness.values(rng, theirs.shape, theirs.dtype.numpy_dtype)
        theirs.write(data).result()
        source = pyshard.open(folder / "a")
        block = [
            max(n, c) for n, c in zip(np.floor_divide(data.shape, 3), source.chunks, strict=True)
        ]
        block = pick(
            rng, [block, [c * max(n // c, 1) for n, c in zip(block, source.chunks, strict=True)]]
        )
        dtype = pick(rng, [None, "c16"])
        result = pyshard.map_blocks(lambda b: b, source, folder / "b", block, 1, dtype)
        assert (result.chunks, result.shards) == (source.chunks, source.shards)
        assert result.zarr_format == source.zarr_format
        found = open_tensorstore(folder / "b").read().result()
        assert (
            np.array_equal(found, data) and found.dtype.name == np.dtype(dtype or data.dtype).name
        )


def test_a_new_target_is_like_the_first_source(tmp_path):
    data = noise(20, 30, dtype="f4")
    layout = {"chunks": 4, "shards": 64, "dimension_names": "yx", "compressors": "blosc"}
    source = pyshard.create_array(tmp_path / "a", data=data, fill_value=np.nan, **layout)
    for dtype, fill in [(None, np.nan), ("f8", np.nan), ("u2", 0)]:
        made = pyshard.map_blocks(lambda b: b, source, tmp_path / str(dtype), dtype=dtype)
        assert (made.chunks, made.shards, made.dimension_names) == ((4, 4), (64, 64), ("y", "x"))
        assert made.compressors[0]["configuration"]["typesize"] == made.dtype.itemsize
        assert np.array_equal(made.fill_value, fill, equal_nan=True)
        assert_peers_read(tmp_path / str(dtype), data.astype(dtype or "f4"))
    turned = pyshard.map_blocks(np.negative, source.lazy[::2].T, tmp_path / "turned")
    assert (turned.chunks, turned.dimension_names) == ((4, 2), ("x", "y"))
    uneven = pyshard.create_array(tmp_path / "uneven", data=data, chunks=[[3, 17], [10, 5, 15]])
    function = Counted()
    made = pyshard.map_blocks(function, uneven, tmp_path / "like", dtype="f8")
    assert made.write_chunk_sizes == uneven.write_chunk_sizes
    assert sorted(function.shapes) == sorted(itertools.product(*uneven.write_chunk_sizes))


def test_sources_of_every_kind_together(tmp_path):
    data = [noise(20, 18, dtype="i4", seed=seed) for seed in range(6)]
    pyshard.create_array(tmp_path / "path", data=data[0], **LAYOUT)
    sources = [
        tmp_path / "path",
        pyshard.array(data[1], chunks=7),
        pyshard.array(data[2].T.astype("u1")).lazy.T.astype("f8"),
        data[3],
        dask.array.from_array(data[4], chunks=6),
        zarr.create_array({}, data=data[5], chunks=(5, 5)),
    ]

    def function(*blocks):
        return ndimage.minimum_filter(sum(n * block for n, block in enumerate(blocks, 1)), 3)

    expected = function(*data)
    for first in range(6):
        order = np.roll(range(6), -first)
        result = pyshard.map_blocks(
            lambda *blocks, first=first: function(*blocks[-first:], *blocks[:-first]),
            [sources[at] for at in order],
            tmp_path / str(first),
            block=(8, -1),
            halo=1,
            dtype="i4",
        )
        assert_same(result[...], expected)
    assert_same(data[3], noise(20, 18, dtype="i4", seed=3))


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "data",
    [
        np.array(["a", "bc", "", "déf"] * 3, "T"),
        np.array([b"a", b"bc\0", b""] * 4, object),
        np.array(["a", "bc"] * 6),
        np.arange(12).astype("M8[s]"),
        np.array([(n, n / 2) for n in range(12)], "i2,f4"),
        np.array(5, "i2"),
        np.zeros((0, 5), "u1"),
    ],
    ids=lambda data: f"{data.dtype}{data.shape}",
)
def test_odd_types_and_shapes(tmp_path, data, zarr_format):
    source = pyshard.create_array(tmp_path / "a", data=data, chunks=2, zarr_format=zarr_format)
    for block in (None, 5):
        function = Counted()
        made = pyshard.map_blocks(function, source, tmp_path / str(block), block, 1, None, True)
        assert made.dtype == source.dtype and made[...].tolist() == data.tolist()
        assert bool(function.shapes) == bool(data.size)


def test_the_halo_stops_at_the_edges_and_blocks_may_be_kept(path):
    kept, data = [], np.arange(10)
    source = pyshard.array(data, chunks=3)
    pyshard.map_blocks(lambda b: kept.append(b) or b, source, path, 4, 3, threads=1)
    assert [each.tolist() for each in kept] == [[*range(7)], [*range(1, 10)], [*range(5, 10)]]
    assert all(each.flags.owndata and each.flags.writeable for each in kept)


@pytest.mark.parametrize("halo", [0, 2])
@pytest.mark.parametrize("kind", ["array", "view", "store"])
def test_the_target_may_be_a_source(path, halo, kind):
    data = noise(30, 30)
    array = pyshard.create_array(path, data=data, attributes={"unit": "nm"}, **LAYOUT)
    other = pyshard.open(path)

    def function(block):
        return ndimage.uniform_filter(block, 2 * halo + 1) // 2

    source, target = {"array": (array, array), "view": (array.lazy.T, array)}.get(
        kind, (path, path)
    )
    result = pyshard.map_blocks(function, source, target, 7, halo, overwrite=True, memory=500)
    assert_same(other[...], function(data.T if kind == "view" else data))
    assert kind == "store" or (result is array and array.attrs["unit"] == "nm")
    assert ours_in(path) == []


def test_a_write_to_a_source_meanwhile_is_not_lost(path):
    array = pyshard.create_array(path, data=noise(16, 16), **LAYOUT)

    def function(block):
        array[0, 0] = 0
        return block // 2

    with pytest.raises(pyshard.StoreError, match="changed"):
        pyshard.map_blocks(function, array, array, 8)
    expected = noise(16, 16)
    expected[0, 0] = 0
    assert_same(array[...], expected)
    again = Counted(lambda block: block // 2)
    assert_same(pyshard.map_blocks(again, array, array, 8, resume=True)[...], expected // 2)
    assert len(again.shapes) == 1


def test_into_a_level_of_a_label_image(path):
    data = noise(32, 32)
    image = ome.write_image(path, data, axes="yx", levels=2, chunks=8)
    labels = image.create_labels("cells")
    pyshard.consolidate_metadata(path)
    pyshard.map_blocks(lambda block: block > 99, image.levels[0], labels.levels[0])
    labels.build_pyramid()
    assert_peers_read(path / "labels/cells/0", (data > 99).astype("u4"))
    assert zarr.open_consolidated(path)["labels/cells/1"][...].any() and ours_in(path) == []


@pytest.mark.parametrize("layout", [{}, {"shards": None}, {"shards": 128}])
def test_a_huge_volume_costs_what_is_stored(tmp_path, layout):
    shape = (100_000,) * 3
    source = pyshard.create_array(tmp_path / "a", shape=shape, dtype="u1", chunks=16, **layout)
    source[0, 0, 0], source[64_000, 8, 99_999] = 1, 2
    target = pyshard.zeros_like(source, store=tmp_path / "b")
    target[5000, 5000, 5000] = 3
    for number, (into, block) in enumerate([(tmp_path / "c", 16), (target, 25)]):
        grow = Counted(lambda block: ndimage.maximum_filter(block, 3))
        made = pyshard.map_blocks(grow, source, into, block, 1, skip_empty=True)
        assert len(grow.shapes) == [8 + 12, 1 + 2][number]  # a halo reaches the stored chunks
        assert sum(int(made[key].sum()) for key in made.stored_chunks()) == 8 + 2 * 18
        assert made[63_999, 9, 99_998] == 2 and made.nchunks_initialized == 3


def test_empty_blocks_are_computed_unless_they_are_skipped(tmp_path):
    first, second = (pyshard.zeros(16, dtype="u1", chunks=4, store=tmp_path / n) for n in "ab")
    first[0], second[8] = 1, 2

    def result(sources, **options):
        made = pyshard.map_blocks(lambda *b: sum(b) + 5, sources, pyshard.MemoryStore(), **options)
        return made[::4].tolist()

    assert result([first, second]) == [6, 5, 7, 5]
    assert result([first, second], skip_empty=True) == [6, 0, 7, 0]
    assert result([first, second[...]], skip_empty=True) == [6, 5, 7, 5]
    with http_server.serve(tmp_path) as server:  # which has no listing
        assert result([f"{server.url}/a", second], skip_empty=True) == [6, 0, 7, 0]


@pytest.mark.parametrize(("memory", "most"), [("1GiB", 1), ("1MiB", 1.6)])
def test_halos_do_not_multiply_the_decoding(tmp_path, memory, most):
    source = pyshard.create_array(tmp_path / "a", data=noise(96, 96, 96), chunks=8)
    source.store.stats.reset()
    made = pyshard.map_blocks(lambda b: b, source, tmp_path / "b", 16, 2, memory=memory)
    assert source.store.stats.chunks_decoded <= most * source.nchunks
    assert made.store.stats.chunks_encoded == source.nchunks


def test_within_the_memory(tmp_path):
    source = pyshard.create_array(tmp_path / "a", shape=(4096, 4096), dtype="u2", chunks=256)
    tracemalloc.start()
    try:
        made = pyshard.map_blocks(lambda b: b + 1, source, tmp_path / "b", 512, 8, memory="8MiB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 << 20 and (made[...] == 1).all()


def test_threads_share_one_shard(path):
    barrier = threading.Barrier(3, timeout=60)

    def function(block):
        barrier.wait()
        return block

    made = pyshard.map_blocks(function, pyshard.array(noise(24), chunks=4), path, threads=3)
    assert made.shards == (24,) and np.array_equal(made[...], noise(24))


def test_lossy_filters_see_each_value_once(tmp_path):
    data, filters = np.linspace(1, 2, 24), [numcodecs.Quantize(1, "f8")]
    layout = {"chunks": 4, "filters": filters, "zarr_format": 2}
    expected = pyshard.array(data, **layout)
    target = pyshard.zeros(24, store=tmp_path, **layout)
    assert_same(pyshard.map_blocks(lambda b: b, data, target, 5)[...], expected[...])


def stop(_):
    raise StopIteration


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda b: b[1:-1], ValueError, r"shape \(3,\) .* \(5,\)"),
        (lambda b: 7, ValueError, r"shape \(\)"),
        (lambda b: None, TypeError, "None"),
        (lambda b: b / 2, ValueError, "float64 .* uint8 cannot hold"),
        (lambda b: b.astype("i2") - 9, ValueError, "int16 .* uint8 cannot hold"),
        (lambda b: b + 1j, ValueError, "cannot hold"),
        (lambda b: b * np.nan, ValueError, "cannot hold"),
        (lambda b: np.full(b.shape, "x"), ValueError, "cannot hold"),
        (lambda b: np.full(b.shape, None), ValueError, "cannot hold"),
        (lambda b: np.ma.masked_less(b, 2), ValueError, "masked"),
        (lambda b: {}["key"], KeyError, "key"),
        (stop, RuntimeError, "StopIteration"),
    ],
)
def test_a_bad_result_names_its_block(path, function, error, message):
    source = pyshard.array(np.arange(8, dtype="u1"), chunks=4)
    with pytest.raises(error, match=message) as caught:
        pyshard.map_blocks(function, source, path, halo=1, threads=1)
    assert "block [0:4], which is [0:5] with its halo" in caught.value.__notes__[0]
    with pytest.raises(pyshard.PyshardError, match="unfinished"):
        pyshard.open(path)


def test_floats_are_rounded_only_to_a_type_that_was_asked_for():
    data = noise(8, dtype="f4")

    def run(function, **options):
        return pyshard.map_blocks(function, data, pyshard.MemoryStore(), **options)[...]

    with pytest.raises(ValueError, match="float32 cannot hold"):
        run(lambda b: b.astype("f8") / 7)
    assert_same(run(lambda b: b.astype("f8") / 7, dtype="f4"), (data.astype("f8") / 7).astype("f4"))
    with pytest.raises(ValueError, match="float32 cannot hold"):
        run(lambda b: b.astype("f8") * 1e300, dtype="f4")
    with pytest.raises(ValueError, match="float64 cannot hold"):
        run(lambda b: np.full(b.shape, 2**60 + 1), dtype="f8")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"function": 3}, TypeError, "callable"),
        ({"source": []}, ValueError, "empty"),
        ({"source": ["a", np.ones(3)]}, ValueError, "one shape"),
        ({"source": "missing"}, pyshard.NotFoundError, "missing"),
        ({"source": None}, TypeError, "store"),
        ({"target": "a/inside"}, ValueError, "inside"),
        ({"target": "."}, ValueError, "inside"),
        ({"target": "a"}, pyshard.ExistsError, "overwrite"),
        ({"target": "a", "resume": True}, pyshard.ExistsError, "overwrite"),
        ({"target": np.ones((8, 8))}, TypeError, "store"),
        ({"target": pyshard.zeros((8, 9))}, ValueError, "shape"),
        ({"target": pyshard.zeros((8, 8)), "dtype": "u1"}, TypeError, "float64"),
        ({"block": 0}, ValueError, "block"),
        ({"block": (4,)}, ValueError, "block"),
        ({"block": 2.5}, TypeError, "block"),
        ({"halo": -1}, ValueError, "halo"),
        ({"halo": (1, 1, 1)}, ValueError, "halo"),
        ({"dtype": "nothing"}, TypeError, "nothing"),
        ({"memory": "much"}, ValueError, "memory"),
        ({"client": "tcp://127.0.0.1:1"}, TypeError, "Client"),
        ({"blocks": 4}, TypeError, "blocks"),
    ],
)
def test_bad_arguments_store_nothing(tmp_path, monkeypatch, change, error, message):
    monkeypatch.chdir(tmp_path)
    pyshard.create_array("a", data=noise(8, 8))
    before = files_in(tmp_path)
    with pytest.raises(error, match=message):
        pyshard.map_blocks(**{"function": abs, "source": "a", "target": "b"} | change)
    assert files_in(tmp_path) == before
