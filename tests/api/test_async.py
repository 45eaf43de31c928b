"""Awaited reads and writes: their values, how many are in flight, and how they end."""

import asyncio
import collections
import contextlib
import gc
import multiprocessing
import os
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import obstore.store
import pytest
import xarray as xr
import zarr
from http_server import Server, serve
from zarr.storage import LocalStore, ObjectStore, WrapperStore

import pyshard
from pyshard import _native, errands
from pyshard.engine import awaits
from pyshard.jobs import assignment
from pyshard.stores import resolve

DATA = np.arange(1, 64 * 64 + 1, dtype="i4").reshape(64, 64)
PIPELINE = {"codec_pipeline.path": "pyshard.zarr_pipeline.Pipeline"}


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 60))


async def until(condition):
    while not condition():
        await asyncio.sleep(0.002)


async def all_of(awaitables):
    return await asyncio.gather(*awaitables)


def settled():
    """Waits for the threads of cancelled calls."""
    run(until(lambda: not errands._running))


class Gated(pyshard.Store):
    """In memory. Calls for chunks of the kinds in `held` wait until `gate` is set."""

    concurrency = 4

    def __init__(self):
        self.inner, self.gate = pyshard.MemoryStore().backend, threading.Event()
        self.held, self.calls = (), []

    def _pass(self, kind, key):
        if kind in self.held and key.startswith("c"):
            self.calls.append(key)
            assert self.gate.wait(60)

    def get(self, key, span, expect, limit):
        self._pass("get", key)
        return self.inner.get(key, span, expect, limit)

    def put(self, key, data, expect):
        self._pass("put", key)
        return self.inner.put(key, data, expect)

    def walk(self, prefix):
        return self.inner.walk(prefix)


def gated(held, **layout):
    store = Gated()
    array = pyshard.create_array(store, data=DATA, **{"chunks": (8, 8), "shards": None} | layout)
    store.held = held
    return store, array


@contextlib.contextmanager
def holding(root, monkeypatch, count):
    """A server that answers for no chunk until `count` requests for chunks are waiting."""
    respond, seen = Server._respond, collections.Counter()

    async def held(self, request, writer):
        is_chunk = "c/" in request.path
        seen["now"] += is_chunk
        seen["most"] = max(seen["most"], seen["now"])
        if is_chunk:
            await asyncio.wait_for(until(lambda: seen["most"] >= count), 20)
            await asyncio.sleep(0.02)  # for any that are too many
        seen["now"] -= is_chunk
        return await respond(self, request, writer)

    monkeypatch.setattr(Server, "_respond", held)
    with serve(root) as server:
        yield server.url, seen


class Wrapped(WrapperStore):
    """pyshard calls it on zarr-python's loop."""


STORES = {
    "folder": lambda path: path,
    "memory": lambda _: pyshard.MemoryStore(),
    "obstore": lambda _: obstore.store.MemoryStore(),
    "async": lambda path: Wrapped(LocalStore(path)),
}
LAYOUTS = {
    "sharded": {"chunks": (8, 8), "shards": (32, 32)},
    "v2": {"chunks": (16, 24), "zarr_format": 2},
    "rectilinear": {"chunks": [[10, 30, 24], [32, 8, 24]], "shards": None},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", STORES)
def test_values_are_numpys(path, rng, kind, layout):
    array = pyshard.create_array(STORES[kind](path), DATA.shape, DATA.dtype, **LAYOUTS[layout])
    keys = [..., (3, 5), np.s_[::-3, None, 7:50], ([1, 60, 1], [2, 3, 4]), DATA % 7 == 0, np.s_[:0]]

    async def main():
        rows = rng.permutation(16) * 4
        await all_of(array.write_async(np.s_[y : y + 4], DATA[y : y + 4]) for y in rows)
        out = np.zeros((2, 64), "i4")
        assert await array.read_async(np.s_[4:6], out=out) is out
        assert np.array_equal(out, DATA[4:6])
        view = array.lazy[::-2, 3:].T.astype("f8")
        assert np.array_equal(await view.result_async(), DATA[::-2, 3:].T)
        return await all_of(map(array.read_async, keys))

    for key, found in zip(keys, run(main()), strict=True):
        assert type(found) is type(DATA[key]) and np.array_equal(found, DATA[key])


def test_writes_to_one_shard_take_turns_where_they_would_conflict():
    store, array = gated(["put"], shards=(64, 64))
    threading.Timer(0.03, store.gate.set).start()
    run(all_of(array.write_async(n, -DATA[n]) for n in range(64)))
    assert len(store.calls) == 64 and np.array_equal(array[...], -DATA)


def test_errors_are_those_of_the_plain_calls(path):
    array = pyshard.create_array(path, data=DATA, chunks=(8, 8), shards=(32, 32))
    (path / "c/0/0").write_bytes(b"torn")
    calls = [
        (array.read_async(64), IndexError),
        (array.read_async(0), pyshard.CorruptDataError),
        (array.read_async(40, out=np.zeros(3, "i4")), ValueError),
        (array.write_async(40, [1, 2]), ValueError),
        (pyshard.open_array(path).write_async(40, 1), pyshard.ReadOnlyError),
    ]
    for call, error in calls:
        with pytest.raises(error):
            run(call)
    assert np.array_equal(run(array.read_async(40)), DATA[40])


def test_a_result_is_freed_without_the_garbage_collector(path):
    array = pyshard.create_array(path, data=DATA)

    async def main():
        result = weakref.ref(await array.read_async())
        await until(lambda: result() is None)

    gc.disable()
    try:
        run(main())
    finally:
        gc.enable()


# How many are in flight


@pytest.mark.parametrize(
    ("options", "rows", "most"),
    [({}, 1, awaits.SLOW_THREADS), ({"concurrency": 5}, 1, 5), ({"concurrency": 5}, 4, 5)],
)
def test_requests_in_flight_reach_their_bound(path, monkeypatch, options, rows, most):
    data = np.arange(1, most + 24, dtype="i4")
    pyshard.create_array(path, data=data, chunks=(1,), shards=None)
    with holding(path, monkeypatch, most if rows == 1 else 2) as (url, seen):
        array = pyshard.open_array(url, storage_options=options)
        found = run(
            all_of(array.read_async(np.s_[n : n + rows]) for n in range(0, len(data), rows))
        )
    assert np.array_equal(np.concatenate(found), data)
    assert seen["most"] == most or (rows > 1 and seen["most"] < most)


def test_one_read_has_many_requests_in_flight(path, monkeypatch):
    pyshard.create_array(path, data=DATA, chunks=(8, 8), shards=None)
    with holding(path, monkeypatch, 64) as (url, seen):
        assert np.array_equal(run(pyshard.open_array(url).read_async()), DATA)
    assert seen["most"] == 64


def test_local_reads_take_one_thread_for_each_cpu(path, monkeypatch):
    array, read = pyshard.create_array(path, data=DATA), _native.Grid.read
    inside, counts = set(), []

    def counted(*arguments):
        inside.add(threading.get_ident())
        time.sleep(0.002)
        counts.append(len(inside))
        inside.remove(threading.get_ident())
        read(*arguments)

    monkeypatch.setattr(_native.Grid, "read", counted)
    assert np.array_equal(run(all_of(map(array.read_async, range(64)))), DATA)
    assert len(counts) == 64 and max(counts) <= _native.usable_cpus()


def test_writes_of_large_shards_are_bounded_by_their_bytes(monkeypatch):
    store, array = gated(["put"])
    monkeypatch.setattr(errands, "MAX_BYTES", 3 * 8 * 8 * 4)

    async def main():
        writes = asyncio.gather(*(array.write_async((8 * n, 0), 0) for n in range(8)))
        await until(lambda: len(store.calls) >= 3)
        await asyncio.sleep(0.05)
        assert len(store.calls) == 3
        store.gate.set()
        await writes

    run(main())
    assert not array[::8, 0].any()


def test_cold_reads_share_an_index_and_a_look_at_the_document(path):
    pyshard.create_array(path, data=DATA, chunks=(8, 8), shards=(64, 64))
    corners = [(y, x) for y in range(0, 64, 8) for x in range(0, 64, 8)]
    with serve(path, delay=0.03) as server:
        array = pyshard.open_array(server.url)
        server.log.clear()
        reads = (array.lazy[each].result_async() for each in corners)
        assert run(all_of(reads)) == [DATA[each] for each in corners]
    assert collections.Counter(each.path for each in server.log) == {"c/0/0": 65, "zarr.json": 1}


def test_a_shared_index_does_not_hide_a_write_that_came_before_the_read():
    store, array = gated((), shards=(64, 64))
    other, get = pyshard.open_array(store, "r+"), store.get
    has_answer = threading.Event()

    def late(key, span, expect, limit):
        blob = get(key, span, expect, limit)
        if key.startswith("c") and not has_answer.is_set():
            has_answer.set()
            assert store.gate.wait(60)
        return blob

    async def main():
        store.get = late
        first = asyncio.create_task(array.read_async((0, 0)))
        await until(has_answer.is_set)
        other[...] = -1
        second = asyncio.create_task(array.read_async((9, 9)))
        await asyncio.sleep(0.02)
        store.gate.set()
        assert await second == -1 and await first in (1, -1)

    run(main())


# Cancelling


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cancelled_read_ends_at_once_and_does_nothing_more(layout):
    store, array = gated(["get"], **LAYOUTS[layout] | {"zarr_format": 3})
    out = np.zeros_like(DATA)

    async def main():
        task = asyncio.create_task(array.read_async(..., out))
        await until(lambda: len(store.calls) >= 4)
        task.cancel("enough")
        with pytest.raises(asyncio.CancelledError, match="enough"):
            await task

    run(main())
    time.sleep(0.01)  # for calls that were about to enter the store
    calls = len(store.calls)
    store.gate.set()
    settled()
    assert len(store.calls) == calls and not out.any()
    assert np.array_equal(run(array.read_async()), DATA)


def test_a_cancelled_read_is_not_retried(path):
    pyshard.create_array(path, data=DATA)
    with serve(path) as server:
        array = pyshard.open_array(server.url, storage_options={"retries": 1000})
        server.hook = lambda _: 503
        with pytest.raises(TimeoutError):
            run(asyncio.wait_for(array.read_async(), 0.05))
        settled()


def test_a_long_local_read_stops_within_libshard(path, rng):
    layout = {"chunks": (1, 1 << 18), "zarr_format": 2, "compressors": "gzip", "threads": 1}
    array = pyshard.create_array(path, (2000, 1 << 18), "u1", **layout)
    array[0] = rng.integers(1, 9, 1 << 18)
    for row in range(1, 2000):
        os.link(path / "0.0", path / f"{row}.0")
    out = np.zeros(array.shape, "u1")

    async def main():
        task = asyncio.create_task(array.read_async(..., out))
        await until(out[0].any)
        task.cancel()
        await asyncio.wait([task])
        return np.count_nonzero(out[:, -1])

    rows = run(main())
    settled()
    assert np.count_nonzero(out[:, -1]) == rows < 2000


def test_calls_that_are_cancelled_in_the_queue_never_run(monkeypatch):
    store, array = gated(["get"])
    monkeypatch.setattr(errands, "MAX_BYTES", 1)

    async def main():
        first, *rest = (asyncio.create_task(array.write_async((8 * n, 0), 0)) for n in range(4))
        await until(lambda: store.calls)
        for each in rest:
            each.cancel()
        await asyncio.wait(rest)
        store.gate.set()
        await first

    run(main())
    settled()
    assert set(store.calls) == {"c/0/0"}


def test_a_cancelled_write_is_waited_for_and_leaves_each_shard_old_or_new():
    store, array = gated(["put"])

    async def main():
        task = asyncio.create_task(array.write_async(..., -1))
        await until(lambda: len(store.calls) == 4)
        for _ in range(3):
            task.cancel()
            await asyncio.sleep(0.01)
        assert not task.done()
        store.gate.set()
        await asyncio.wait([task])
        assert task.cancelled()
        return array[...]

    found = run(main())
    settled()
    is_new = (found == -1).reshape(8, 8, 8, 8).all(axis=(1, 3))
    assert is_new.sum() == 4 and np.array_equal(array[...], found)
    assert np.array_equal(found, np.where(np.kron(is_new, np.ones((8, 8))), -1, DATA))


def test_a_lazy_value_is_written_piece_by_piece_until_it_is_cancelled(path, monkeypatch):
    monkeypatch.setattr(assignment, "PIECE_BYTES", 64)
    store, source = gated(["get"])
    array = pyshard.create_array(path, DATA.shape, DATA.dtype, chunks=(8, 8), shards=(16, 16))

    async def main():
        task = asyncio.create_task(array.write_async(..., source.lazy[::-1]))
        await until(lambda: store.calls)
        task.cancel()
        store.gate.set()
        await asyncio.wait([task])
        assert not array[...].any()
        await array.write_async(..., source.lazy[::-1])

    run(main())
    assert np.array_equal(array[...], DATA[::-1])


@pytest.mark.parametrize("ending", ["cancel", "close"])
def test_a_write_that_nobody_waits_for_does_not_land_on_a_later_one(ending):
    """The later one stores nothing by itself, since it finds the values that it wants."""
    store, array = gated(["put"])
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    task = loop.create_task(array.write_async((0, 0), -1))
    loop.run_until_complete(until(lambda: store.calls))
    task.cancel() if ending == "cancel" else loop.close()
    threading.Timer(0.05, store.gate.set).start()
    array[0, 0] = DATA[0, 0]
    settled()
    loop.close()
    assert array[0, 0] == DATA[0, 0]


def test_a_write_that_waits_for_a_files_lock_can_be_cancelled(path):
    array = pyshard.create_array(path, data=DATA, chunks=(8, 8), shards=(64, 64))
    lock = resolve(path).lock("c/0/0")

    async def main():
        writes = [asyncio.create_task(array.write_async(n, 0)) for n in range(20)]
        assert np.array_equal(await array.read_async(), DATA)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*writes), 0.03)
        await asyncio.wait(writes)

    lock.run(lambda: run(main()))
    settled()
    assert np.array_equal(array[...], DATA)


# Batches


def test_they_see_and_join_the_calling_tasks_batch(path):
    array = pyshard.create_array(path, data=DATA, chunks=(8, 8), shards=(64, 64))

    async def stranger():
        await array.write_async((63, 0), -5)
        return await array.read_async((0, 0))

    async def main():
        with pytest.raises(KeyError), array.batch():
            array[0, 0] = -1
            await asyncio.gather(*(array.write_async(n, -2) for n in range(1, 40)))
            assert (await array.read_async(np.s_[:40, 0])).tolist() == [-1] + [-2] * 39
            assert array[39, 0] == await array.lazy[39, 0].result_async() == -2
            assert await asyncio.create_task(stranger()) == 1
            raise KeyError

    run(main())
    expected = DATA.copy()
    expected[63, 0] = -5
    assert np.array_equal(array[...], expected)


def test_an_async_batch_is_stored_beside_the_loop():
    store, array = gated(["put"], shards=(64, 64))

    async def release():
        await until(lambda: store.calls)
        store.gate.set()

    async def main():
        other = asyncio.create_task(release())
        async with array.batch(), array.batch():
            await asyncio.gather(*(array.write_async(n, 0) for n in range(63)))
        await other

    run(main())
    assert len(store.calls) == 1 and not array[:63].any()


def test_a_write_that_outlasts_its_batch_shares_its_fate(path):
    array = pyshard.create_array(path, data=DATA)
    with array.batch():
        kept = array.write_async((0, 0), -1)
    with contextlib.suppress(KeyError), array.batch():
        dropped = array.write_async((0, 1), -1)
        raise KeyError
    run(kept)
    with pytest.raises(ValueError, match="batch that it is in has failed"):
        run(dropped)
    assert array[0, :2].tolist() == [-1, 2]


# Loops and processes


def test_several_loops_share_an_array(path):
    array = pyshard.create_array(path, DATA.shape, DATA.dtype)

    def write(start):
        run(all_of(array.write_async(n, DATA[n]) for n in range(start, 64, 4)))

    loops = [threading.Thread(target=write, args=(n,)) for n in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for each in loops:
            step(each)
    assert np.array_equal(array[...], DATA)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_inherits_no_full_lane(monkeypatch):
    store, array = gated(["get"], shards=(64, 64))
    monkeypatch.setattr(errands, "MAX_BYTES", 1)

    def child():
        store.held = ()
        assert run(array.read_async((0, 1))) == 2

    async def main():
        tasks = asyncio.gather(array.read_async((0, 0)), array.read_async((0, 2)))
        await until(lambda: store.calls)
        worker = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        worker.start()
        worker.join(60)
        assert worker.exitcode == 0
        store.gate.set()
        assert await tasks == [1, 3]

    run(main())


def test_a_program_exits_with_calls_in_flight(path):
    pyshard.create_array(path, data=DATA, chunks=(8, 8), shards=(32, 32))
    program = """if True:
        import asyncio, sys, threading, pyshard
        class Stuck(pyshard.Store):
            def get(self, key, *rest):
                return local.store.get(key, *rest) if key == "zarr.json" else threading.Event().wait()
        async def forever(call):
            while True:
                await call()
        local = pyshard.open_array(sys.argv[1], "r+")
        loop = asyncio.new_event_loop()
        calls = pyshard.open_array(Stuck()).read_async, local.read_async, lambda: local.write_async(..., 7)
        tasks = [loop.create_task(forever(each)) for each in calls * 4]
        threading.Thread(target=loop.run_forever, daemon=True).start()
        while local[63, 63] != 7:
            pass
    """  # noqa: E501
    result = subprocess.run([sys.executable, "-c", program, path], capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")
    assert pyshard.open_array(path).verify() == []


# Other libraries


def test_xarray_loads_asynchronously(path):
    dataset = xr.Dataset({"v": (("y", "x"), DATA)}, {"y": np.arange(64)})
    dataset.to_zarr(path, consolidated=False)
    points = xr.DataArray([3, 1, 3], dims="point")
    for key in ({}, {"y": [0, 2], "x": slice(None, None, -2)}, {"y": points, "x": points}):
        lazy = xr.open_dataset(path, engine="pyshard").isel(key)
        assert run(lazy.load_async()).equals(dataset.isel(key))


def test_the_pipeline_overlaps_reads_and_leaves_the_loop_free(path, monkeypatch):
    zarr.create_array(path, data=DATA, chunks=(1, 64))
    on_the_loop, get = [], pyshard.stores.Location.get

    def watched(*arguments, **options):
        on_the_loop.append(threading.current_thread() is threading.main_thread())
        return get(*arguments, **options)

    monkeypatch.setattr(pyshard.stores.Location, "get", watched)
    with holding(path, monkeypatch, 64) as (url, seen), zarr.config.set(PIPELINE):
        web = obstore.store.HTTPStore.from_url(url, client_options={"allow_http": True})
        array = zarr.open_array(ObjectStore(web, read_only=True), mode="r")._async_array
        assert np.array_equal(run(all_of(map(array.getitem, range(64)))), DATA)
    assert seen["most"] == 64 and on_the_loop and not any(on_the_loop)
