"""Frames in, with readers watching and writers dying."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from conftest import on_ext4
from failures import files_in, in_process, noise, read_or_none
from peers import assert_peers_read, read_tensorstore, read_zarr
from systems import resource

import pyshard
from pyshard.engine.stream import budget


@pytest.fixture(params=["folder", "memory", "no locks"])
def store(request, path, monkeypatch):
    if request.param == "folder":
        return path
    store = pyshard.MemoryStore()
    if request.param == "no locks":
        monkeypatch.setattr(store.backend, "lock", lambda *_: None)
    return store


@pytest.mark.parametrize("seed", range(60))
def test_any_frames_into_any_layout_agree_with_numpy(path, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(budget, "BUFFER_BYTES", int(rng.choice([1, 2000, 1 << 20])))
    monkeypatch.setattr(budget, "APPEND_BYTES", int(rng.choice([16, 1 << 20])))
    ndim = seed % 5 + 1
    shape, chunks = (rng.integers(0, 6), *rng.integers(1, 6, ndim - 1)), rng.integers(1, 4, ndim)
    shards = chunks * rng.integers(1, 4, ndim) if seed % 3 else None
    model = noise(*shape, dtype="i2")
    store = path if seed % 2 else pyshard.MemoryStore()
    array = pyshard.create_array(store, data=model, chunks=chunks, shards=shards, fill_value=-1)
    frame = shape[max(ndim - 2, 1) :]
    per_index = int(np.prod(shape[1 : ndim - len(frame)]))
    for _ in range(3):
        start = int(rng.integers(len(model) + 1)) if rng.random() < 0.5 else None
        at, flat = (len(model) if start is None else start) * per_index, model.reshape(-1, *frame)
        with array.stream(start) as stream:
            for _ in range(rng.integers(1, 12)):
                frames = rng.integers(1, 99, (rng.integers(1, 9), *frame))
                stream.write(frames[0] if len(frames) == 1 else frames)
                missing = np.full((-max(at + len(frames), len(flat)) % per_index, *frame), -1)
                flat = np.concatenate([flat[:at], frames, flat[at + len(frames) :], missing])
                at, model = at + len(frames), flat.reshape(-1, *shape[1:]).astype("i2")
                frames[...] = 0
                if rng.random() < 0.3:
                    stream.flush()
                    assert np.array_equal(read_or_none(store), model)
        assert np.array_equal(array[...], model)
    if store is path:
        assert_peers_read(path, model)


@on_ext4
@pytest.mark.parametrize(("depth", "count"), [(16, 150), (1, 300)])
def test_each_chunk_is_encoded_once_and_each_byte_written_once(place, depth, count):
    data = noise(count, 512, 512, dtype="u2")
    layout = dict(chunks=(depth, 128, 128), shards=(256, 512, 512), compressors=None)
    array = pyshard.create_array(place.folder, (0, 512, 512), "u2", **layout)
    with array.stream() as stream:
        for frame in data:
            stream.write(frame)
    stats = array.store.stats
    assert (stats.chunks_encoded, stats.chunks_decoded) == (-(-count // depth) * 16, 0)
    size = sum((place.folder / name).stat().st_size for name in files_in(place.folder))
    assert stats.bytes_written < 1.15 * size < 1.25 * data.nbytes
    assert np.array_equal(read_tensorstore(place.folder), data)


PEAK = """
import sys, numpy, pyshard
def peak():
    return int(next(l for l in open("/proc/self/status") if "VmHWM" in l).split()[1]) >> 10
layout = dict(chunks=(32, 64, 64), shards=(1024, 1024, 1024), compressors=None)
array = pyshard.create_array(sys.argv[1], (0, 1024, 1024), "u2", **layout)
frame = numpy.ones((1024, 1024), "u2")
before = peak()
with array.stream() as stream:
    for _ in range(160):
        stream.write(frame)
print(peak() - before)
"""


@on_ext4
def test_memory_is_two_layers_whatever_the_shards_depth(place):
    assert int(subprocess.check_output([sys.executable, "-c", PEAK, place.folder])) < 2 * 64 + 64


def stamped(number):
    return np.full((2, 64, 64), number + 1, "u2") + noise(64, 64)


def assert_gapless(values):
    assert all(np.array_equal(each, stamped(number)) for number, each in enumerate(values))


def read_while_it_grows(read, path):
    """zarr-python finds a file's end and then reads all that follows, which may be more by then."""
    while True:
        try:
            return read(path)
        except ValueError as error:
            if read is not read_zarr or "checksum" not in str(error):
                raise


def test_a_killed_stream_leaves_a_gapless_run_that_the_next_carries_on(path, rng, monkeypatch):
    monkeypatch.setattr(budget, "BUFFER_BYTES", 1)
    pyshard.create_array(path, (0, 2, 64, 64), "u2", chunks=(3, 1, 32, 32), shards=(24, 2, 64, 32))
    log = path.with_name("flushed")

    def acquire():
        array = pyshard.open_array(path, "r+")
        with array.stream() as stream, open(log, "ab", buffering=0) as file:
            for number in range(len(array), len(array) + 500):
                for plane in stamped(number):
                    stream.write(plane)
                if number % 7 == 0:
                    stream.flush()
                    file.write(b"%d\n" % number)
            time.sleep(60)

    log.touch()
    for read in [read_or_none, read_tensorstore, read_zarr] * 3:
        size, writer = log.stat().st_size, in_process(acquire)
        while log.stat().st_size == size:
            assert writer.is_alive()
            time.sleep(0.001)
        assert_gapless(read_while_it_grows(read, path))
        time.sleep(rng.random() / 50)
        writer.kill()
        writer.join()
        found = read_or_none(path)
        assert_gapless(found)
        assert len(found) > int(log.read_text().split()[-1])
    assert pyshard.open_array(path).verify() == []


def test_whole_layers_appear_without_a_flush(store):
    array = pyshard.create_array(store, (0, 4, 4), "u1", chunks=(2, 4, 4))
    reader = pyshard.open_array(store)
    with array.stream() as stream:
        stream.write(noise(5, 4, 4))
        for _ in range(3000):
            reader.refresh()
            if len(reader):
                break
            time.sleep(0.01)
        assert np.array_equal(reader[...], noise(5, 4, 4)[:4])


@pytest.mark.parametrize("error", [LookupError, KeyboardInterrupt])
def test_an_exception_keeps_the_frames_that_were_given(store, error):
    array = pyshard.create_array(store, (0, 4, 4), "u1")
    with pytest.raises(error), array.stream() as stream:
        stream.write(noise(3, 4, 4))
        raise error
    assert np.array_equal(read_or_none(store), noise(3, 4, 4)) and array.shape == (3, 4, 4)
    assert not any("pyshard" in key for key, _ in array.store.walk())


def test_a_stream_that_is_never_closed_is_flushed_at_exit(path):
    program = (
        "import sys, pyshard; pyshard.create_array(sys.argv[1], 0, 'u1').stream().write([1, 2])"
    )
    subprocess.run([sys.executable, "-c", program, path], check=True)
    assert read_or_none(path).tolist() == [1, 2]


def test_others_may_read_and_set_attributes_but_not_change_the_shape(store):
    array = pyshard.create_array(store, data=noise(1, 4, 4), chunks=(2, 4, 4))
    other = pyshard.open_array(store, "r+")
    with array.stream() as stream:
        for refused in (
            other.stream,
            lambda: other.append(noise(1, 4, 4)),
            lambda: other.resize((9, 4, 4)),
        ):
            with pytest.raises(pyshard.StoreError, match="a stream is open"):
                refused()
        for wrong in (noise(4, 5), noise(4), 1):
            with pytest.raises(ValueError, match=r"a frame has the shape \(4, 4\)"):
                stream.write(wrong)
        stream.write(noise(2, 4, 4))
        other.attrs["exposure"], other[0] = 5, 7
    with pytest.raises(ValueError, match="closed"):
        stream.write(noise(4, 4))
    with pytest.raises(IndexError, match="gap"):
        array.stream(4)
    assert other.append(noise(1, 4, 4)) == (4, 4, 4)
    array.refresh()
    assert array.attrs["exposure"] == 5 and (array[0] == 7).all()
    assert np.array_equal(array[1:3], noise(2, 4, 4))


def test_a_full_disk_raises_from_write_and_keeps_what_was_stored(path, monkeypatch):
    monkeypatch.setattr(budget, "BUFFER_BYTES", 1)
    array = pyshard.create_array(
        path, (0, 2, 64, 64), "u2", chunks=(2, 2, 64, 64), compressors=None
    )

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        with array.stream() as stream, pytest.raises(pyshard.StoreError, match="c/0/0/0/0: cannot"):
            for number in range(100):
                stream.write(stamped(number))
        os._exit(7)

    (writer := in_process(fill_the_disk)).join(60)
    found = read_or_none(path)
    assert writer.exitcode == 7 and len(found) >= 8
    assert_gapless(found)


def test_a_slow_reader_of_the_same_handle_does_not_bring_back_an_old_shape(monkeypatch):
    store = pyshard.MemoryStore()
    array = pyshard.create_array(store, (0, 2), "u1", chunks=(1, 2))
    get, has_loaded, may_return = store.backend.get, threading.Event(), threading.Event()

    def slow_get(key, *arguments, **keywords):
        found = get(key, *arguments, **keywords)
        if threading.current_thread() is reader and key == "zarr.json":
            has_loaded.set()
            assert may_return.wait(30)
        return found

    reader = threading.Thread(target=array._engine.refresh)
    monkeypatch.setattr(store.backend, "get", slow_get)
    reader.start()
    assert has_loaded.wait(30)
    with array.stream() as stream:
        for value in (1, 2):
            stream.write([value, value])
            stream.flush()
            may_return.set()
            reader.join()
            assert array.shape == (value, 2)
    assert pyshard.open_array(store)[...].tolist() == [[1, 1], [2, 2]]
