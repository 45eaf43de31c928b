"""The cache of decoded chunks saves work, keeps to its size, and is never stale."""

import contextlib
import os
import pickle
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import http_server
import numpy as np
import peers
import pytest
import zarr

import pyshard

SETTLED = 0.12  # seconds after which a file's times are trusted
CHUNK = 16 * 32 * 32 * 2
LAYER = 16  # chunks under one plane
SHARDED = pytest.mark.parametrize("shards", [(32, 64, 128), None])


@pytest.fixture
def data(rng):
    return rng.integers(0, 1000, (60, 128, 120), "u2")


def create(store, data, shards=(32, 64, 128), **options):
    return pyshard.create_array(store, data=data, chunks=(16, 32, 32), shards=shards, **options)


def decoded(array, keys, expected):
    array.store.stats.reset()
    for key in keys:
        np.testing.assert_array_equal(array[key], expected[key])
    return array.store.stats.chunks_decoded


def cache_of(node):
    return node._node.settings.cache


@pytest.fixture(params=["folder", "memory", "fsspec", "http", "weak http"])
def stores(request, path):
    """One to write to, and one to read the same array from."""
    with contextlib.ExitStack() as stack:
        if request.param.endswith("http"):
            etags = "weak" if request.param == "weak http" else "strong"
            server = stack.enter_context(http_server.serve(path.parent, etags=etags))
            yield path, f"{server.url}/{path.name}"
        elif request.param == "fsspec":
            mapper = fsspec.get_mapper(f"memory://{path}")
            stack.callback(mapper.clear)
            yield mapper, mapper
        else:
            yield (path if request.param == "folder" else pyshard.MemoryStore(),) * 2


@SHARDED
def test_planes_decode_each_chunk_once_and_follow_writes(stores, data, shards):
    writer, array = create(stores[0], data, shards), pyshard.open_array(stores[1])
    assert decoded(array, range(16), data) == LAYER
    assert decoded(array, [np.s_[:, y] for y in range(32)], data) == 3 * 4
    for _ in range(3):
        writer[3] = data[3] = data[3, ::-1]
        assert decoded(array, [3, 4], data) == LAYER
    writer[...] = data[...] = 0
    assert decoded(array, [3], data) == 0


@SHARDED
def test_entries_outlast_the_moment_when_a_file_settles(path, data, shards):
    array = create(path, data, shards)
    assert decoded(array, [0], data) == LAYER
    time.sleep(SETTLED)
    assert decoded(array, [1], data) == 0
    assert decoded(array, [2], data) == 0 and array.store.stats.bytes_read == 0


@SHARDED
def test_cached_chunks_are_not_fetched_again(path, data, shards):
    create(path, data, shards)
    with http_server.serve(path.parent) as server:
        array = pyshard.open_array(f"{server.url}/{path.name}")
        assert decoded(array, [0], data) == LAYER
        assert decoded(array, [1], data) == 0
        assert array.store.stats.bytes_read <= array.store.stats.requests <= LAYER


def test_the_default_cache_serves_every_opening_and_a_size_gives_one_of_its_own(path, data):
    create(path / "a", data)
    pyshard.create_group(path)
    assert decoded(pyshard.open_group(path)["a"], [0], data) == LAYER
    assert decoded(pyshard.open_array(path / "a"), [1], data) == 0
    assert decoded(pickle.loads(pickle.dumps(pyshard.open(path / "a"))), [1], data) == 0
    assert cache_of(pyshard.open(path)).capacity == 256 << 20

    group = pyshard.open_group(path, cache="8MiB")
    assert decoded(group["a"], [0], data) == LAYER
    assert decoded(pickle.loads(pickle.dumps(group["a"])), [1], data) == 0
    for none in (0, "0", False):
        assert decoded(pyshard.open_array(path / "a", cache=none), [0, 1], data) == 2 * LAYER


@pytest.mark.parametrize("size", [-1, "much", "-1MB", 1.5, True, [1]])
def test_a_bad_size_is_refused_before_anything_is_made(path, size):
    with pytest.raises((TypeError, ValueError)):
        pyshard.create_array(path, 4, "u1", cache=size)
    assert not path.exists()


def test_the_caller_owns_the_result(path, data):
    array = create(path, data)
    for _ in range(2):
        array[0][...] = 7
    assert decoded(array, [0], data) == 0


def test_whole_reads_jobs_and_checks_pass_it_by(path, tmp_path, data):
    array = create(path, data, cache="64MiB")
    assert decoded(array, [..., ...], data) == 2 * 4 * LAYER
    assert len(list(array)) == len(data)
    pyshard.convert(array, tmp_path / "b", chunks=(7, 50, 50), shards=None, memory="16MiB")
    pyshard.downsample(array, tmp_path / "c", (3, 3, 3))
    assert array.verify() == [] and array.repair() == []
    assert cache_of(array).used == 0
    array[0]
    array.store.stats.reset()
    assert array.verify() == [] and array.store.stats.chunks_decoded == 4 * LAYER


def test_a_batch_s_writes_do_not_reach_it(path, data):
    array = create(path, data)
    array[0]
    with contextlib.suppress(KeyError), array.batch():
        array[1, :5] = 9
        assert (array[1, :5] == 9).all()
        raise KeyError
    assert decoded(array, [1], data) == 0


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("tiles", [False, True])
def test_a_working_set_that_is_too_large_does_not_thrash_it(path, data, threads, tiles):
    create(path, data)
    time.sleep(SETTLED)
    array = pyshard.open_array(path, cache=int(10.5 * CHUNK), threads=threads)
    corners = [(y, x) for y in range(0, 128, 32) for x in range(0, 120, 32)]
    for z in range(48):
        keys = [np.s_[z, y : y + 32, x : x + 32] for y, x in corners] if tiles else [z]
        count = decoded(array, keys, data)
        assert 0 < cache_of(array).used <= 10.5 * CHUNK
        assert count == (LAYER - 10 if z % 16 else LAYER)


def test_a_full_cache_takes_new_chunks_at_once(path, data):
    create(path, data)
    time.sleep(SETTLED)
    array = pyshard.open_array(path, cache=20 * CHUNK)
    assert decoded(array, range(60), data) == 4 * LAYER
    assert decoded(pyshard.open_array(path, cache=CHUNK - 1), [0, 1], data) == 2 * LAYER


# A checksum alone keeps every version of a file at one size.
SAME_SIZE = {"chunks": (8, 8), "compressors": [{"name": "crc32c"}]}


def peer_writer(name, path):
    if name == "tensorstore":
        store = peers.open_tensorstore(path)
        return lambda value: store.write(value).result()
    array = zarr.open_array(path, mode="r+") if name == "zarr" else pyshard.open_array(path, "r+")
    return lambda value: array.__setitem__(..., value)


@pytest.mark.parametrize("shards", [(16, 16), None])
@pytest.mark.parametrize("writer", ["tensorstore", "zarr", "pyshard"])
def test_rewrites_to_the_same_size_are_seen_at_once(path, shards, writer):
    array = pyshard.create_array(path, (16, 16), "u2", shards=shards, **SAME_SIZE)
    write = peer_writer(writer, path)
    for value in range(1, 200, 2):
        write(np.uint16(value))
        write(np.uint16(value + 1))  # which may get the inode of the one that was read last
        if value == 101:
            time.sleep(SETTLED)
        assert (array[3] == value + 1).all() and (array[4] == value + 1).all()


@pytest.mark.parametrize("wait", [0, SETTLED])
def test_a_change_in_place_that_keeps_the_mtime_is_seen(path, wait):
    array = pyshard.create_array(path, data=np.ones((8, 8), "u2"), shards=None, **SAME_SIZE)
    file = path / "c/0/0"
    ones = file.read_bytes()
    array[...] = 2
    time.sleep(wait)
    assert (array[0] == 2).all()
    before = file.stat()
    with file.open("r+b") as opened:
        opened.write(ones)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (array[0] == 1).all()


def test_the_same_bytes_under_other_metadata_are_decoded_again(path):
    data = np.arange(64, dtype="u2").reshape(8, 8)
    create_in = {"shards": None, **SAME_SIZE}
    assert decoded(pyshard.create_array(path, data=data, **create_in), [1], data) == 1
    pyshard.create_array(path.parent / "f", data=data, order="F", **create_in)
    shutil.copy(path.parent / "f/zarr.json", path / "zarr.json")
    assert decoded(pyshard.open_array(path), [1], data.T) == 1


@pytest.mark.parametrize("writer", ["tensorstore", "zarr"])
def test_threads_that_race_a_writer_never_go_back(path, writer):
    array = pyshard.create_array(path, (16, 16), "u2", shards=(16, 16), cache=1200, **SAME_SIZE)
    write, stored, done = peer_writer(writer, path), [0], threading.Event()

    def read(row):
        while not done.is_set():
            least, found = stored[0], array[row]
            assert found.min() == found.max() >= least
            time.sleep(0.0001)

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(read, row) for row in (1, 2, 9)]
        try:
            for value in range(1, 150):
                write(np.uint16(value))
                stored[0] = value
        finally:
            done.set()
    for reader in readers:
        reader.result()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_among_reading_threads_keeps_a_working_cache(path, data):
    array, done = create(path, data, cache=24 * CHUNK), threading.Event()

    def read():
        while not done.is_set():
            for z in range(0, 60, 7):
                np.testing.assert_array_equal(array[z], data[z])

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            for _ in range(8):
                if not (child := os.fork()):
                    os._exit(not all(np.array_equal(array[z], data[z]) for z in range(0, 60, 3)))
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
    for reader in readers:
        reader.result()


def test_a_large_read_keeps_some_chunks_and_the_next_keeps_the_rest(path):
    data = np.broadcast_to(np.arange(2048, dtype="u2"), (16, 1024, 2048))
    pyshard.create_array(path, data=data, chunks=(16, 256, 256), shards=None, compressors="zstd")
    array = pyshard.open_array(path, cache="256MiB")
    assert decoded(array, [0], data) == 32
    assert cache_of(array).used < 12 << 20
    assert decoded(array, [1], data) == 28
    assert decoded(array, range(16), data) == 0


def test_a_first_read_decodes_only_the_blocks_that_it_needs(path, rng):
    """Damage in the last block shows whether that is decoded."""
    data = rng.integers(0, 1000, (64, 64, 64), "u2")
    pyshard.create_array(path, data=data, chunks=data.shape, shards=None, compressors="blosc")
    array = pyshard.open_array(path, cache="1MiB")
    assert decoded(array, range(64), data) == 1

    frame = bytearray((path / "c/0/0/0").read_bytes())
    frame[20:24] = b"\xff\xff\xff\x7f"  # where the second of two blocks starts
    (path / "c/0/0/0").write_bytes(frame)
    assert decoded(array, [0, 1], data) == 1
    with pytest.raises(pyshard.CorruptDataError):
        array[63]
