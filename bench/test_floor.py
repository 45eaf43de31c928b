"""Whole writes, streams and reads beside their floor: zstd alone on every core, and the file's
write or the first touch of the result.

The floor gets each chunk's bytes as zstd is to see them, already gathered and shuffled. It makes no
index or checksum, and does not sync. A stream does sync, so its row also shows a floor that does.
"""

import functools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import camera
import keys
import numpy as np
import pytest
import workloads
import zstandard
from libraries import open_with
from test_data_in import CHUNK, COUNT, stream_by_pyshard

from pyshard._native import usable_cpus

TARGET = round(1 / 1.2, 2)
TASK_BYTES = 1 << 20
SYNCED = "(the floor, with one sync at its end)"

beside_the_floor = pytest.mark.parametrize("library", ["pyshard", "the floor"])


def timing(setup=None, rounds=5):
    return dict(setup=setup, rounds=rounds, target=TARGET)


def chunks_of(data, side):
    """A row for each chunk."""
    z, y, x = (length // side for length in data.shape)
    cut = data.reshape(z, side, y, side, x, side).transpose(0, 2, 4, 1, 3, 5)
    return cut.reshape(-1, side**3)


def tasks_of(rows):
    return np.split(rows, rows.nbytes // TASK_BYTES)


def on_all_cores(work, tasks):
    """Each thread gets a part of the tasks, so that it needs only one zstd context."""
    count = usable_cpus()
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, [tasks[first::count] for first in range(count)]))


def compress_to_file(tasks, level, path, syncs=False):
    def work(own):
        compress = zstandard.ZstdCompressor(level=level).compress
        for rows in own:
            os.writev(file.fileno(), list(map(compress, rows)))

    with path.open("ab") as file:
        on_all_cores(work, tasks)
        if syncs:
            os.fsync(file.fileno())


@pytest.mark.parametrize("library", ["pyshard", "the floor", SYNCED])
@pytest.mark.turns(5)
def test_stream(measure, scratch, library):
    path, frames = scratch / "a", camera.frames(COUNT)
    row = "floor: stream compressed camera frames"

    def setup():
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir()

    if library == "pyshard":
        measure(row, library, lambda: stream_by_pyshard(path, "compressed"), **timing(setup, 3))
        assert np.array_equal(workloads.open_tensorstore(path).read().result(), frames)
    else:
        blocks = chunks_of(frames, CHUNK).view("u1").reshape(-1, 128 << 10, 2)  # as in Blosc
        tasks = tasks_of(blocks.transpose(0, 2, 1).reshape(len(blocks), -1))
        run = functools.partial(compress_to_file, tasks, 1, path / "c", library == SYNCED)
        measure(row, library, run, **timing(setup, 3))


@beside_the_floor
@pytest.mark.turns(5)
def test_write_all(measure, scratch, library):
    path, data, row = scratch / "a", workloads.values("em"), "floor: write all, em"

    def setup():
        shutil.rmtree(path, ignore_errors=True)
        return (open_with("pyshard", workloads.create("em", path, filled=False)),), {}

    if library == "pyshard":
        measure(row, library, lambda array: array.write(keys.ALL, data), **timing(setup))
        assert np.array_equal(workloads.open_tensorstore(path).read().result(), data)
    else:
        tasks = tasks_of(chunks_of(data, 32))
        measure(row, library, lambda _: compress_to_file(tasks, 0, path / "c"), **timing(setup))


@beside_the_floor
@pytest.mark.turns(5)
def test_read_all(measure, stored, library):
    data, row = workloads.values("em"), "floor: read all, em"
    if library == "pyshard":
        array = open_with(library, stored("em"))
        assert np.array_equal(measure(row, library, lambda: array.read(keys.ALL), **timing()), data)
        return
    chunks, compress = chunks_of(data, 32), zstandard.ZstdCompressor(level=0).compress
    frames = [b"".join(map(compress, rows)) for rows in tasks_of(chunks)]

    def read():
        def work(own):
            decoder = zstandard.ZstdDecompressor()
            for stored_bytes, room in own:
                decoder.stream_reader(stored_bytes, read_across_frames=True).readinto(room)

        result = np.empty_like(chunks)
        on_all_cores(work, list(zip(frames, tasks_of(result), strict=True)))
        return result

    assert np.array_equal(measure(row, library, read, **timing()), chunks)
