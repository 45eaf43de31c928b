"""Real processes, threads, kills, forks and signals."""

import concurrent.futures
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import writers
from peers import assert_peers_read, assert_same
from systems import fcntl

import pyshard

MIXED = ["pyshard", "tensorstore"] * 2


@pytest.mark.parametrize("libraries", [["pyshard"] * 4, MIXED])
def test_four_writers_that_share_chunks_lose_nothing(place, libraries):
    _, data = writers.create_stamped(place.folder)
    options = {"write_strategy": place.strategy}
    writers.run_together(
        *[
            (writers.write_own_column, name, place.folder, n, 64, options)
            for n, name in enumerate(libraries)
        ]
    )
    assert_peers_read(place.folder, writers.with_columns(data, 64))


def write_every_fourth(library, path, first, rounds):
    array = writers.opened(library, path)
    for row in range(rounds):
        array[row, first::4] = first + 1


@pytest.mark.parametrize("libraries", [["pyshard"] * 4, MIXED])
def test_writers_that_race_to_create_many_small_chunks_lose_nothing(path, libraries):
    array = pyshard.create_array(path, (12, 1024), "u1", chunks=(1, 4), zarr_format=2)
    writers.run_together(
        *[(write_every_fourth, name, path, n, 12) for n, name in enumerate(libraries)]
    )
    assert_same(array[...], np.tile(np.arange(1, 5, dtype="u1"), (12, 256)))
    assert not list(path.glob("*.__*"))


def test_a_new_file_that_a_lock_holder_replaces_is_written_again(path):
    """The holder looked before our file came, so what it publishes lacks our items."""
    array = pyshard.create_array(
        path, (256, 2), "u1", chunks=(1, 2), shards=None, compressors=None, threads=2
    )
    contested = path / "c/0/0"
    contested.parent.mkdir(parents=True)
    writer = threading.Thread(target=array.__setitem__, args=(np.s_[:, 0], 5))
    with open(f"{contested}.__lock", "wb", buffering=0) as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        writer.start()
        deadline = time.monotonic() + 2  # where there is no shortcut, no file comes
        while not contested.exists() and time.monotonic() < deadline:
            time.sleep(0.001)
        lock.write(bytes([0, 9]))
        os.rename(lock.name, contested)
    writer.join()
    assert array[:2].tolist() == [[5, 9], [5, 0]]


def append_and_annotate(path, number):
    array = pyshard.open_group(path, mode="r+")["a"]
    pyshard.open_group(path, mode="r+").create_group(f"shared/parent/{number}")
    for step in range(15):
        array.append([100 * number + step] * 3)
        array.attrs[f"{number}.{step}"] = step


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_concurrent_metadata_updates_lose_nothing(path, zarr_format):
    root = pyshard.create_group(path, zarr_format=zarr_format)
    root.create_array("a", shape=(0,), dtype="i4", chunks=(8,), fill_value=-1)
    writers.run_together(*[(append_and_annotate, path, number) for number in range(4)])
    expected = [[100 * number + step] * 3 for number in range(4) for step in range(15)]
    assert sorted(root["a"][:].reshape(-1, 3).tolist()) == expected
    assert (len(root["a"].attrs), len(root["shared/parent"])) == (60, 4)


@pytest.mark.parametrize("local", [True, False])
def test_threads_that_share_an_array_lose_nothing(path, local):
    array = pyshard.create_array(
        path if local else pyshard.MemoryStore(), (400,), "i4", chunks=(8,)
    )
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(array.__setitem__, range(400), range(1, 401)))
    assert array[:].tolist() == list(range(1, 401))


def test_readers_beside_a_writer_see_nothing_torn(place):
    writers.create_stamped(place.folder)
    writers.run_together(
        (writers.write_stamps, place.folder, {"write_strategy": place.strategy}, 1, 400),
        (writers.read_stamps, "pyshard", place.folder, {}, 400),
        (writers.read_stamps, "tensorstore", place.folder, {}, 400),
    )


def test_a_killed_writer_leaves_valid_shards(place):
    writers.kill_repeatedly(place, 5)  # make soak does 1,000


@pytest.mark.filterwarnings("ignore:This process.*fork")
def test_arrays_work_in_a_forked_child(path):
    array, data = writers.create_stamped(path, threads=3)
    with array.batch():
        if (child := os.fork()) == 0:
            signal.alarm(60)
            array[...] = array[...] + 1  # not part of the parent's batch
            os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert_same(array[...], data + 1)


HOLD_AND_FORK = """
import os, sys, time, pyshard
from pyshard import _native
lock = _native.FileLock(sys.argv[1], _native.Options(_native.Counters()))
lock.acquire()
if os.fork() == 0:
    print("forked", flush=True)
    sys.stdin.read()
    os._exit(0)
time.sleep(100)
"""


def test_the_child_of_a_dead_writer_blocks_nobody(path):
    array, _ = writers.create_stamped(path)
    command = [sys.executable, "-c", HOLD_AND_FORK, path / "c/0/0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        holder.kill()
        array[0, 0] = 5
    assert array[0, 0] == 5


# Left alone, each would run for many minutes.
LONG_CALLS = {
    "lock": "array[0, 0] = 1",
    "attributes": "array.attrs['a'] = 1",
    "write": "slow[...] = numpy.random.default_rng(0).integers(0, 9, slow.shape[1], 'u1')",
    "read": "huge.read(out=as_strided(numpy.zeros(1 << 20, 'u1'), huge.shape, (0, 1)))",
}
INTERRUPTED = """
import sys, numpy, pyshard
from numpy.lib.stride_tricks import as_strided
array, slow, huge = (pyshard.open_array(sys.argv[1], "r+", path=n) for n in ("a", "slow", "huge"))
try:
    print(flush=True)
    {}
except KeyboardInterrupt:
    sys.exit(42)
"""


@pytest.mark.parametrize("call", LONG_CALLS)
@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_ends_a_long_call_and_leaves_the_shards_valid(path, call):
    root = pyshard.create_group(path)
    array, data = writers.create_stamped(path / "a")
    codec = {"name": "zstd", "configuration": {"level": 19}}
    side = 1 << 18
    slow = root.create_array(
        "slow",
        shape=(side, side),
        dtype="u1",
        chunks=(1, side),
        shards=(side // 4, side),
        compressors=codec,
    )
    slow[0, 0] = 7
    root.create_array(
        "huge", shape=(1 << 26, 1 << 20), dtype="u1", chunks=(1, 1 << 20), shards=(256, 1 << 20)
    )

    command = [sys.executable, "-c", INTERRUPTED.format(LONG_CALLS[call]), path]
    with (
        open(path / "a/c/0/0.__lock", "w") as first,
        open(path / "a/zarr.json.__lock", "w") as second,
    ):
        for lock in (first, second):
            fcntl.lockf(lock, fcntl.LOCK_EX)
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                process.stdout.readline()
                time.sleep(0.5)
                process.send_signal(signal.SIGINT)
                assert process.wait(30) == 42
            finally:
                process.kill()
    assert_same(array[...], data)
    assert slow[0, :2].tolist() == [7, 0]
    assert not list((path / "slow").rglob("*.__*"))
