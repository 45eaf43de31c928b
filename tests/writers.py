"""Writers and readers that run as processes of their own, and the checks on what they leave."""

import contextlib
import itertools
import multiprocessing
import os
import time

import numpy as np
import peers

import pyshard

CELLS, WIDTH = 32, 8192


def context():
    """Forks from a server that has the libraries loaded, but has not used them."""
    if os.name == "nt":
        return multiprocessing.get_context("spawn")
    found = multiprocessing.get_context("forkserver")
    found.set_forkserver_preload(["numpy", "ml_dtypes", "pyshard.ome", "zarr", "pytest"])
    return found


def run_together(*calls):
    """Runs each (function, *arguments) in a process, all starting at once."""
    barrier = context().Barrier(len(calls))
    processes = [context().Process(target=_after, args=(barrier, *call)) for call in calls]
    with contextlib.ExitStack() as stack:
        for process in processes:
            process.start()
            stack.callback(process.kill)
        for process in processes:
            process.join(180)
        codes = [process.exitcode for process in processes]
        assert codes == [0] * len(calls), codes


def _after(barrier, function, *arguments):
    barrier.wait(60)
    function(*arguments)


def opened(library, store, **options):
    if library == "tensorstore":
        return peers.open_tensorstore(store)
    if library == "zarr":
        peers.zarr.config.set({"codec_pipeline.path": "pyshard.zarr_pipeline.Pipeline"})
        return peers.zarr.open_array(str(store), mode="r+")
    return pyshard.open_array(store, mode="r+", **options)


def write_own_column(library, store, column, rows, options):
    array = opened(library, store, **options)
    for row in range(rows):
        array[row % CELLS, column + 4 * (row // CELLS)] = 1000 + row


def with_columns(data, rows):
    for row in range(rows):
        data[row % CELLS, 4 * (row // CELLS) :][:4] = 1000 + row
    return data


def stamped(number):
    """A chunk that says which write made it, and does not compress."""
    values = np.random.default_rng(number).integers(0, 2**32, WIDTH, "u4")
    values[0] = number
    return values


def create_stamped(store, **options):
    data = np.tile(stamped(0), (CELLS, 1))
    options = {"chunks": (1, WIDTH), "shards": data.shape} | options
    return pyshard.create_array(store, data=data, **options), data


def stamps(data):
    """Each chunk's number, having checked that the chunk is whole."""
    for row in np.asarray(data):
        assert np.array_equal(row, stamped(int(row[0])))
    return np.asarray(data)[:, 0].tolist()


def state_after(number):
    """Write n goes to chunks n and n + 7, in one commit."""
    state = [0] * CELLS
    for each in range(max(number - CELLS, 1), number + 1):
        state[each % CELLS] = state[(each + 7) % CELLS] = each
    return state


def write_stamps(store, options, first, count=None, acknowledge=None):
    array = pyshard.open_array(store, mode="r+", **options)
    for number in itertools.islice(itertools.count(first), count):
        array[[number % CELLS, (number + 7) % CELLS]] = stamped(number)
        if acknowledge is not None:
            acknowledge.value = number


def read_stamps(library, store, options, last):
    """Reads beside a writer, until it has finished. Each read must be one state of the shard."""
    array, deadline = opened(library, store, **options), time.monotonic() + 150
    while max(seen := stamps(array[...])) < last:
        # tensorstore fetches the index and the chunks apart, so only its chunks need be whole.
        assert library != "pyshard" or seen == state_after(max(seen))
        assert time.monotonic() < deadline


def kill_repeatedly(place, kills, seed=0):
    """Kills a writer at random moments. Returns how many had stored a write that they had not
    acknowledged yet."""
    rng, options = np.random.default_rng(seed), {"write_strategy": place.strategy}
    create_stamped(place.folder)
    acknowledged, number, in_flight = context().RawValue("q", 0), 0, 0
    for _ in range(kills):
        acknowledged.value = number
        arguments = (place.folder, options, number + 1, None, acknowledged)
        writer = context().Process(target=write_stamps, args=arguments)
        writer.start()
        while acknowledged.value == number:  # which also shows that the last one blocks nobody
            assert writer.is_alive()
            time.sleep(0.0005)
        time.sleep(rng.uniform(0, 0.02))
        writer.kill()
        writer.join()
        seen = stamps(peers.read_tensorstore(place.folder))
        number = max(seen)
        assert number - acknowledged.value in (0, 1)
        assert seen == state_after(number) == stamps(peers.read_zarr(place.folder))
        assert all(lock.stat().st_size == 0 for lock in place.folder.rglob("*.__lock"))
        in_flight += number - acknowledged.value
    write_stamps(place.folder, options, number + 1, 1)
    assert os.listdir(place.folder / "c/0") == ["0"]
    return in_flight
