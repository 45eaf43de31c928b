"""The default codec shuffles only the chunks that gain by it, and every reader follows."""

import numpy as np
import pytest
import zarr
from peers import assert_peers_read, assert_same

import pyshard

SHUFFLED = 0x01  # in the third byte of a Blosc frame


def counts(rng):
    return rng.poisson(rng.lognormal(-2, 1.8, 2000) * rng.lognormal(0, 0.4, (300, 1)))


def expression(rng):
    found = counts(rng)
    return np.log1p(found / found.sum(1, keepdims=True) * 1e4).astype("f4")


def weather(rng):
    t, y, x = np.ogrid[:20, :90, :180]
    return 10 * np.cos(y / 29) * np.sin(x / 29 + t / 9) + rng.normal(0, 0.3, (20, 90, 180))


def labels(rng):
    z, y, x = np.ogrid[:32, :96, :96]
    ids = rng.integers(1, 2**40, (20, 20, 20), "u8")
    return ids[(z + y // 3) // 7, (y + x // 4) // 9, (x + z // 2) // 8]


def image(rng):
    return (100 + rng.poisson(30 + 20 * np.sin(np.arange(512) / 40), (512, 512))).astype("u2")


KINDS = {
    "dense expression": expression,
    "values by cell": lambda rng: (values := expression(rng))[values > 0],
    "values by gene": lambda rng: (values := expression(rng).T)[values > 0],
    "indices": lambda rng: counts(rng).nonzero()[1].copy(),
    "counts": lambda rng: counts(rng).astype("f4"),
    "rounded": lambda rng: weather(rng).round(1).astype("f4"),
    "rounded doubles": lambda rng: weather(rng).round(2),
    "packed": lambda rng: (weather(rng).round() * 2731).astype("i2"),
    "labels": labels,
    "short labels": lambda rng: labels(rng).astype("u2"),
}


def chunk_files(path):
    return [file.read_bytes() for file in sorted((path / "c").rglob("*")) if file.is_file()]


@pytest.mark.parametrize("parts", [1, 6])
@pytest.mark.parametrize("kind", KINDS)
def test_it_takes_little_more_room_than_zarr_python_s(tmp_path, rng, kind, parts):
    data = KINDS[kind](rng)
    layout = dict(chunks=(-(-len(data) // parts), *data.shape[1:]), shards=None)
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    assert_same(pyshard.create_array(ours, data=data, **layout)[...], data)
    zarr.create_array(theirs, data=data, **layout)
    assert sum(map(len, chunk_files(ours))) <= 1.15 * sum(map(len, chunk_files(theirs)))


@pytest.fixture
def mixed(rng):
    return np.stack([image(rng).astype("f4").ravel(), expression(rng).ravel()[: 512 * 512]])


@pytest.mark.parametrize("shards", [None, (2, 512 * 512)])
def test_peers_read_chunks_of_both_kinds(path, mixed, shards):
    array = pyshard.create_array(path, data=mixed, chunks=(1, 512 * 512), shards=shards)
    if not shards:
        assert [frame[2] & SHUFFLED for frame in chunk_files(path)] == [SHUFFLED, 0]
    assert_same(array[:, 200_000:200_100], mixed[:, 200_000:200_100])
    assert_peers_read(path, mixed)
    pytest.importorskip("zarrs")
    pipeline = {"path": "zarrs.ZarrsCodecPipeline", "strict": True}
    with zarr.config.set({f"codec_pipeline.{key}": value for key, value in pipeline.items()}):
        assert_same(zarr.open_array(path, mode="r")[...], mixed)


def test_equal_input_gives_equal_bytes(tmp_path, mixed):
    layout = dict(chunks=(1, 30_000), shards=None)
    pyshard.create_array(tmp_path / "a", data=mixed, threads=1, **layout)
    other = pyshard.create_array(tmp_path / "b", mixed.shape, mixed.dtype, threads=4, **layout)
    other[::-1, 7:] = mixed[::-1, 7:]
    other[:, :7] = mixed[:, :7]
    assert chunk_files(tmp_path / "a") == chunk_files(tmp_path / "b")


def test_images_keep_their_gain(tmp_path, rng):
    layout = dict(data=image(rng), chunks=(256, 256), shards=None)
    pyshard.create_array(tmp_path / "ours", **layout)
    zarr.create_array(tmp_path / "theirs", **layout)
    ours, theirs = (sum(map(len, chunk_files(tmp_path / name))) for name in ("ours", "theirs"))
    assert ours < 0.9 * theirs


@pytest.mark.parametrize(("cname", "clevel"), [("lz4", 1), ("zstd", 3)])
def test_other_settings_always_shuffle(path, rng, cname, clevel):
    settings = {"cname": cname, "clevel": clevel, "shuffle": "shuffle"}
    codec = {"name": "blosc", "configuration": settings}
    pyshard.create_array(path, data=expression(rng), shards=None, compressors=codec)
    assert {frame[2] & SHUFFLED for frame in chunk_files(path)} == {SHUFFLED}
