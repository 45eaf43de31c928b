"""Small reads of a remote array that are awaited together, and so can share one pass over it.

A pass is only a shortcut. If it fails or stalls, or one of its reads is cancelled, it is given up,
and each read that is left runs by itself. So each keeps its own errors and its own cancellation.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from pyshard import errands
from pyshard._native import system
from pyshard.engine import awaits
from pyshard.engine.base import Engine
from pyshard.format import subscripts
from pyshard.format.boxes import Shape
from pyshard.format.selections import Selection

if TYPE_CHECKING:
    import asyncio

MOST_READS = 64  # in a pass. The requests of one are on their way while the next is planned.
SMALL_BYTES = 1 << 20  # of the chunks of one read
MAX_BYTES = 8 << 20  # of those of a pass
PATIENCE_SECONDS = 0.5  # with no further answer; more for a far server

T = TypeVar("T")

_BASIC = {int, np.int64, slice, type(None), type(...)}  # which are quick to select with
_open: dict[tuple[object, Engine], _Pass] = {}  # by loop, while more reads can join
system.at_fork(after_in_child=_open.clear)


class _Pass:
    def __init__(self, engine: Engine, loop: asyncio.AbstractEventLoop) -> None:
        self._engine, self._loop = engine, loop
        self._selections: list[Selection] = []
        self._futures: list[asyncio.Future[np.ndarray | None]] = []
        self._bytes = 0
        self._task: asyncio.Task[list[np.ndarray]] | None = None
        self._errand: errands.Errand | None = None
        self._timer: asyncio.Handle = loop.call_soon(self._start)

    def join(self, selection: Selection, size: int) -> asyncio.Future[np.ndarray | None]:
        """Gives the values, or None if the read is on its own."""
        self._selections.append(selection)
        self._futures.append(future := self._loop.create_future())
        self._bytes += size
        if len(self._futures) == MOST_READS or self._bytes >= MAX_BYTES:
            del _open[self._loop, self._engine]
        return future

    def _close(self) -> None:
        self._timer.cancel()
        if _open.get(key := (self._loop, self._engine)) is self:
            del _open[key]

    def _start(self) -> None:
        self._close()
        if len(self._futures) == 1 or any(future.done() for future in self._futures):
            return self.give_up()
        self._task = self._loop.create_task(awaits.run(self._read, self._engine.store, self._bytes))
        self._task.add_done_callback(self._end)
        self._watch(0)

    def _read(self) -> list[np.ndarray]:
        self._errand = errands.current()
        results = [np.empty(each.shape, self._engine.dtype) for each in self._selections]
        self._engine.read(list(map(Selection.view, self._selections, results)), cached=True)
        return results

    def _watch(self, before: int) -> None:
        """One request that hangs must not hold up the reads that do not need it."""
        now = self._errand.answers if self._errand else 0
        if now and now == before:
            return self.give_up()
        seconds = max(PATIENCE_SECONDS, 8 * self._engine.store.costs.latency)
        self._timer = self._loop.call_later(seconds, self._watch, now)

    def _end(self, task: asyncio.Task[list[np.ndarray]]) -> None:
        if not task.cancelled() and not task.exception():
            for future, result in zip(self._futures, task.result(), strict=False):
                if not future.done():
                    future.set_result(result)
        self.give_up()

    def give_up(self) -> None:
        self._close()
        futures, task = self._futures, self._task
        self._futures, self._task, self._errand = [], None, None
        if self._loop.is_closed():
            return
        if task:
            task.cancel()
        for future in futures:
            if not future.done():
                future.set_result(None)


def _chunk_bytes(engine: Engine, selection: Selection) -> int:
    """At most those that it decodes."""
    sides = zip(selection.bounds(), engine.decoded_shape, strict=True)
    lengths = ((span[-1] // side - span[0] // side + 1) * side for span, side in sides)
    return math.prod(lengths) * engine.dtype.itemsize


async def read(engine: Engine, shape: Shape, key: object, alone: Callable[[], T]) -> T:
    """`alone` reads that key into a new array."""
    import asyncio

    is_basic = _BASIC.issuperset(map(type, key if type(key) is tuple else (key,)))
    if is_basic and engine.store.is_remote:
        selection = subscripts.select(key, shape)
        if all(selection.shape) and (size := _chunk_bytes(engine, selection)) <= SMALL_BYTES:
            loop = asyncio.get_running_loop()
            shared = _open.get((loop, engine))
            shared = shared or _open.setdefault((loop, engine), _Pass(engine, loop))
            try:
                result = await shared.join(selection, size)
            except BaseException:
                shared.give_up()
                raise
            if result is not None:
                return cast(T, result[()] if selection.scalar else result)
    return await awaits.read(engine, alone)
