"""Ctrl-C, signal handlers and asyncio tasks neither hang nor lose a later write."""

import asyncio
import contextlib
import signal

import numpy as np
import pytest
from failures import in_process, interruptions, noise, read_or_none

import pyshard


@pytest.fixture(params=["folder", "memory"])
def store(request, path):
    return path if request.param == "folder" else pyshard.MemoryStore()


def in_a_batch(array):
    with array.batch():
        array[0] = 1


ACTIONS = {
    "batch": in_a_batch,
    "write": lambda array: array.__setitem__(0, 1),
    "attributes": lambda array: array.attrs.update(a=1),
    "append": lambda array: array.append([1]),
}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("action", ACTIONS.values(), ids=ACTIONS)
def test_writes_after_ctrl_c_at_any_point_are_stored(store, action):
    array = pyshard.create_array(store, (2,), "i4", chunks=1024, shards=None)
    for count, _ in enumerate(interruptions(lambda: action(array)), 1):
        array[1] = count
        if action is ACTIONS["append"] and count % 8 == 0:
            array.refresh()  # an interrupted append may have added rows
            array.resize(2)
        assert read_or_none(store)[1] == count
    assert count > 20


@pytest.mark.parametrize("save", ["write", "attributes", "append"])
def test_a_signal_handler_that_writes_is_stored_or_refused(store, save):
    data = noise(1 << 20)

    def main():
        own = pyshard.MemoryStore() if isinstance(store, pyshard.MemoryStore) else store
        array = pyshard.create_array(own, data.shape, "u1", chunks=4096, compressors="gzip")
        elsewhere = pyshard.create_array(pyshard.MemoryStore(), (0,), "u1")

        def handler(*_):
            with contextlib.suppress(pyshard.StoreError):
                ACTIONS[save](array)
            elsewhere.append([1])
            signal.setitimer(signal.ITIMER_REAL, 0.003)

        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.003)
        while len(elsewhere) < 20:
            array[: len(data)] = data
            array.attrs["length"] = array.append([2])
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        assert np.array_equal(array[1 : len(data)], data[1:]) and array[len(data) :].all()

    (process := in_process(main)).join(60)
    process.kill()
    assert process.exitcode == 0


def test_a_failed_batch_takes_no_other_tasks_write_with_it(store):
    array = pyshard.create_array(store, (3,), "i4")

    async def write(index):
        array[index] = 2

    async def failing():
        with array.batch():
            array[0] = 1
            await asyncio.create_task(write(2))
            raise LookupError

    async def both():
        return await asyncio.gather(failing(), write(1), return_exceptions=True)

    assert isinstance(asyncio.run(both())[0], LookupError)
    assert read_or_none(store).tolist() == [0, 2, 2]
    with array.batch():  # around the loop, it is every task's
        asyncio.run(write(0))
        assert read_or_none(store)[0] == 0
    assert read_or_none(store)[0] == 2
