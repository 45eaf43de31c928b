"""Reads and writes that asyncio awaits. Each is the plain call, run as an errand."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import math
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from pyshard import _native
from pyshard._native import system
from pyshard.engine.base import Engine
from pyshard.errands import Errand, Lane
from pyshard.stores import Location
from pyshard.stores.costs import RequestCosts
from pyshard.threads import Answer

SLOW_THREADS = 256  # or requests that need none; for reads, and as many for writes
WAITING_THREADS = 4  # beyond the CPUs, since local writes also wait for locks and for the disk

T = TypeVar("T")

_lanes: dict[tuple[bool, bool], Lane] = {}
_own_lanes: weakref.WeakKeyDictionary[RequestCosts, Lane] = weakref.WeakKeyDictionary()
system.at_fork(after_in_child=_lanes.clear)
system.at_fork(after_in_child=_own_lanes.clear)


def _lane(store: Location | None, is_write: bool) -> Lane:
    """Reads and writes have their own, so that a write that waits for a lock holds up no read."""
    if store and store.costs.is_limited:
        return _own_lanes.setdefault(store.costs, Lane(store.concurrency, True))
    is_slow = store is None or store.costs.is_slow
    if (lane := _lanes.get((is_slow, is_write))) is None:
        width = SLOW_THREADS if is_slow else _native.usable_cpus() + WAITING_THREADS * is_write
        lane = _lanes.setdefault((is_slow, is_write), Lane(width, is_slow))
    return lane


@functools.cache
def _outcome_class() -> Any:
    import asyncio  # only now, since that takes long

    class Outcome(asyncio.Future[Answer]):
        """Cancelling it stops the errand at once, and takes effect once that is harmless."""

        errand: Errand
        _cancellation: tuple[Any] | None = None

        def cancel(self, msg: Any = None) -> bool:
            if self.done():
                return False
            self._cancellation = (msg,)
            return super().cancel(msg) if self.errand.stop() else True

        def settle(self, answer: Answer) -> None:
            if self._cancellation:
                self.cancel(*self._cancellation)
            elif not self.done():
                self.set_result(answer)

    return Outcome


async def run(
    function: Callable[[], T], store: Location | None, size: int = 0, is_write: bool = False
) -> T:
    """`size` estimates the bytes that it holds. Without a `store`, it is taken to be slow."""
    outcome = _outcome_class()()
    loop = outcome.get_loop()

    def finish(answer: Answer) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(outcome.settle, answer)

    task = functools.partial(contextvars.copy_context().run, function)
    lane = _lane(store, is_write)
    # A local write may have a lazy value to fetch from afar.
    helpers = _lane(None, True) if is_write and store and not store.costs.is_slow else lane
    errand = outcome.errand = Errand(task, finish, loop.is_closed, helpers, size, is_write, store)
    try:
        lane.enter(errand)
        answer = await outcome
    except BaseException:  # also where the coroutine is closed, and cannot wait
        errand.stop()
        raise
    finally:
        del outcome.errand  # a cycle would keep the result alive
    return answer.result()  # type: ignore[no-any-return]


async def read(engine: Engine, function: Callable[[], T]) -> T:
    chunk_bytes = math.prod(engine.decoded_shape) * engine.dtype.itemsize
    return await run(function, engine.store, chunk_bytes)


async def write(engine: Engine, function: Callable[[], None]) -> None:
    """Unless a shard is written in place, it is in memory whole."""
    size = 0 if engine.writes_in_place else engine.object_bytes
    await run(function, engine.store, size, is_write=True)
