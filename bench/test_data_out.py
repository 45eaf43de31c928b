"""What users do all day: planes, tiles, default codecs, strings, and a cold page cache."""

import itertools
import os
import shutil

import camera
import keys
import numpy as np
import pytest
import workloads
import zarr
from libraries import PEERS, PIPELINES, open_with

import pyshard

every_library = pytest.mark.parametrize("library", ["pyshard", *PEERS])


def camera_metadata(shape, chunk, shard, codec):
    codecs = [workloads.BYTES, codec] if codec else [workloads.BYTES]
    if shard:
        sharding = {"chunk_shape": chunk, "codecs": codecs}
        codecs = [{"name": "sharding_indexed", "configuration": sharding}]
    grid = {"name": "regular", "configuration": {"chunk_shape": shard or chunk}}
    return {"shape": shape, "data_type": "uint16", "chunk_grid": grid, "codecs": codecs}


def stored_frames(path, data, chunk, shard):
    metadata = camera_metadata(data.shape, chunk, shard, camera.CODEC)
    workloads.open_tensorstore(path, metadata=metadata).write(data).result()
    yield path, data
    shutil.rmtree(path)


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    path = tmp_path_factory.mktemp("volume")
    yield from stored_frames(path, camera.frames(192), [64] * 3, [128, 1024, 1024])


@pytest.fixture(scope="module")
def large_chunks(tmp_path_factory):
    path = tmp_path_factory.mktemp("large")
    yield from stored_frames(path, camera.frames(8, 2048), [1, 2048, 2048], None)


def open_with_cache(library, path):
    """Each time with an empty cache. Ours has the default size, and checks every read."""
    if library == "pyshard":
        return pyshard.open_array(path, cache="256MiB").read
    context = {"cache_pool": {"total_bytes_limit": 1 << 30}}
    store = workloads.open_tensorstore(path, context=context, recheck_cached_data="open")
    return lambda key: store[key].read().result()


@pytest.mark.parametrize("library", ["pyshard", "tensorstore"])
@pytest.mark.turns(3)
def test_browse_planes(measure, volume, library):
    path, data = volume
    planes = [(*keys.ALL[:axis], i) for axis in range(3) for i in range(64, 128)]

    def browse():
        read = open_with_cache(library, path)
        for key in planes:
            read(key)

    measure("browse 64 planes along each axis, camera", library, browse, target=1.5, rounds=5)
    read = open_with_cache(library, path)
    assert all(np.array_equal(read(key), data[key]) for key in planes[::5])


@every_library
@pytest.mark.parametrize(
    ("row", "side", "target"),
    [("a 256^2 tile of a large chunk", 256, 5), ("a whole large chunk", 2048, 1.6)],
)
@pytest.mark.turns(5)
def test_large_chunks(measure, large_chunks, row, side, target, library):
    path, data = large_chunks
    array, boxes = open_with(library, path), keys.boxes(data.shape, (1, side, side))
    key, result = measure(
        f"read {row}, camera",
        library,
        lambda key: (key, array.read(key)),
        setup=lambda: ((next(boxes),), {}),
        rounds=60,
        target=target,
    )
    assert np.array_equal(result, data[key])


UNCOMPRESSED = "(tensorstore's own default, which does not compress)"


def write_and_read_frames(library, path, data):
    """The peers use zarr-python's default codec, zstd, since the others have no compressor."""
    chunk, shard = [64] * 3, [64, 512, 512]
    if library == "pyshard":
        return pyshard.create_array(path, data=data, chunks=chunk, shards=shard, cache=0)[...]
    codec = None if library == UNCOMPRESSED else workloads.ZSTD
    workloads.open_tensorstore(path, metadata=camera_metadata(data.shape, chunk, shard, codec))
    array = open_with("tensorstore" if library == UNCOMPRESSED else library, path)
    array.write(keys.ALL, data)
    return array.read(keys.ALL)


@pytest.mark.parametrize("library", ["pyshard", *PEERS, UNCOMPRESSED])
@pytest.mark.turns(2)
def test_default_codecs(measure, scratch, library):
    path, data = scratch / "a", camera.frames(64)
    found = measure(
        "write and read 64 camera frames, default codecs",
        library,
        lambda: write_and_read_frames(library, path, data),
        setup=lambda: shutil.rmtree(path, ignore_errors=True),
        rounds=3,
        warmup=0,
        target=5,
    )
    assert np.array_equal(found, data)
    if library == "pyshard":
        write_and_read_frames("tensorstore", scratch / "peer", data)
        ratio = workloads.stored_bytes(path) / workloads.stored_bytes(scratch / "peer")
        measure.note(f"{ratio:.3f} of the peers' bytes")
        assert ratio <= 1


@pytest.mark.parametrize("library", ["pyshard", "zarr", "zarr fused"])
@pytest.mark.turns(3)
def test_strings(measure, scratch, library):
    """tensorstore and zarrs' pipeline have no strings."""
    numbers = np.random.default_rng(0).integers(0, 10**9, 10**6).tolist()
    data = np.array([f"cell-{each}" for each in numbers], np.dtypes.StringDType())
    path, layout = scratch / "a", {"chunks": (50_000,), "shards": (500_000,)}
    if library != "pyshard":
        zarr.config.set({"codec_pipeline.path": PIPELINES[library]})
    create = pyshard.create_array if library == "pyshard" else zarr.create_array
    found = measure(
        "write and read a million short strings",
        library,
        lambda: create(path, data=data, compressors=[workloads.ZSTD], **layout)[...],
        setup=lambda: shutil.rmtree(path, ignore_errors=True),
        rounds=3,
        target=1,
    )
    assert np.array_equal(found, data)


def drop_from_page_cache(path):
    for file in filter(os.path.isfile, path.rglob("*")):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="it cannot drop cached pages")
@every_library
@pytest.mark.parametrize(
    ("row", "name", "rounds", "target"),
    [("all", "em", 3, 2), ("a side plane", "em", 12, 1.2), ("a side plane", "many", 12, None)],
)
@pytest.mark.turns(3)
def test_cold(measure, stored, row, name, rounds, target, library):
    array = open_with(library, stored(name))
    sides = (np.s_[:, :, x : x + 1] for x in itertools.cycle(range(5, 512, 37)))

    def next_key():
        drop_from_page_cache(stored(name))
        return (keys.ALL if row == "all" else next(sides),), {}

    key, result = measure(
        f"cold page cache: {row}, {name}",
        library,
        lambda key: (key, array.read(key)),
        setup=next_key,
        rounds=rounds,
        target=target,
    )
    assert np.array_equal(result, workloads.values(name)[key])
