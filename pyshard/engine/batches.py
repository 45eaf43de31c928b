"""Writes that are held back, to be stored together."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

import numpy as np

from pyshard._native import View
from pyshard.engine import awaits
from pyshard.engine.base import Engine
from pyshard.errors import LimitError
from pyshard.format import selections
from pyshard.format.selections import Selection
from pyshard.threads import GuardedLock

DEFAULT_MEMORY_LIMIT = 1 << 30
_BOOKKEEPING_BYTES = 1024  # of each write
_MOST_CELLS = 32  # that one write is filed under

T = TypeVar("T")
Bounds = list[tuple[int, int]]


def _owner() -> tuple[int, int, Hashable]:
    """A batch belongs to one thread and, under asyncio, to one task. Nobody else's write may be
    dropped with it, and a forked child must not add to one that it never commits."""
    task = None
    if asyncio := sys.modules.get("asyncio"):
        with contextlib.suppress(RuntimeError):  # no loop is running
            task = asyncio.current_task()
    return os.getpid(), threading.get_ident(), task


class _WriteIndex:
    """Finds the writes near a read without looking at them all. Each is filed in the cells that it
    touches, of a grid whose cells are about its own size: a power of two along each dimension."""

    def __init__(self) -> None:
        self._grids: dict[tuple[int, ...], dict[tuple[int, ...], list[int]]] = {}

    @staticmethod
    def _cells(bounds: Bounds, shifts: tuple[int, ...]) -> list[range]:
        return [range(a >> s, (b >> s) + 1) for (a, b), s in zip(bounds, shifts, strict=True)]

    def add(self, number: int, bounds: Bounds) -> None:
        shifts = tuple((high - low).bit_length() for low, high in bounds)
        if math.prod(map(len, self._cells(bounds, shifts))) > _MOST_CELLS:
            shifts = tuple((high ^ low).bit_length() for low, high in bounds)  # one cell
        grid = self._grids.setdefault(shifts, {})
        for cell in itertools.product(*self._cells(bounds, shifts)):
            grid.setdefault(cell, []).append(number)

    def near(self, bounds: Bounds) -> set[int]:
        found: set[int] = set()
        for shifts, grid in self._grids.items():
            axes = self._cells(bounds, shifts)
            if math.prod(map(len, axes)) <= len(grid):
                cells: Iterable[tuple[int, ...]] = itertools.product(*axes)
            else:
                cells = [cell for cell in grid if all(map(range.__contains__, axes, cell))]
            found.update(*(grid.get(cell, ()) for cell in cells))
        return found


class Batch:
    """Awaited reads and writes use it from other threads, and may outlast its block."""

    def __init__(self, where: str, memory_limit: int) -> None:
        self._where, self._memory_limit = where, memory_limit
        self._writes: list[tuple[View, int]] = []  # each with the bytes held so far
        self._index, self._indexed = _WriteIndex(), 0  # filled only once the batch is read
        self.is_lent = False  # until then, adding a write needs no lock
        self._lock = GuardedLock()
        self._store_late: Callable[[list[View]], None] | None = None  # once it has ended

    def __len__(self) -> int:
        return len(self._writes)

    def end(self, commit: Callable[[list[View]], None]) -> None:
        """Stores its writes. One that is still on its way is then stored by itself."""
        with self._lock:
            writes, self._writes, self._store_late = self._writes, [], commit
            commit([view for view, _ in writes])

    def drop(self) -> None:
        """Unless it has ended. A write that is still on its way is then refused."""

        def refuse(_: list[View]) -> None:
            raise ValueError(f"{self._where}: not stored, since the batch that it is in has failed")

        with self._lock:
            self._writes, self._store_late = [], self._store_late or refuse

    def total_with(self, size: int) -> int:
        """Returns the bytes that it would hold with a write of this size, if that is allowed."""
        total = (self._writes[-1][1] if self._writes else 0) + size + _BOOKKEEPING_BYTES
        if total > self._memory_limit:
            raise LimitError(
                f"{self._where}: the batch would hold {total} bytes, past its limit of "
                f"{self._memory_limit}; use smaller batches, or raise batch(memory_limit=...)"
            )
        return total

    def add(self, selection: Selection, value: np.ndarray) -> None:
        if not self.is_lent:
            return self._add(selection, value)
        with self._lock:
            if (store_late := self._store_late) is None:
                return self._add(selection, value)
        store_late([selection.view(value)])

    def _add(self, selection: Selection, value: np.ndarray) -> None:
        distinct = selections.without_repeats(value)
        if selection.points:
            size = value.nbytes + 16 * value.size * len(selection.axes)
        else:
            size = distinct.nbytes + sum(2 * getattr(axis, "nbytes", 0) for axis in selection.axes)
        if value.dtype.kind in "TO":
            size += sum(map(len, distinct.flat))
        total = self.total_with(size)
        copy = distinct.copy()
        view = selection.view(
            copy if copy.shape == value.shape else np.broadcast_to(copy, value.shape)
        )
        self._writes.append((view, total))

    def overlapping(self, views: list[View]) -> list[View]:
        """At least the writes that the views overlap, in their order."""
        with self._lock:
            while self._indexed < len(self):
                self._index.add(self._indexed, selections.bounds_of(self._writes[self._indexed][0]))
                self._indexed += 1
            near = set().union(*(self._index.near(selections.bounds_of(view)) for view in views))
            return [self._writes[number][0] for number in sorted(near) if number < len(self)]

    def keep_first(self, count: int) -> None:
        with self._lock:
            del self._writes[count:]
            self._indexed = min(self._indexed, count)


class Batches(dict[Hashable, Batch]):
    """The open batches of one array, by their owners."""

    def current(self) -> Batch | None:
        """A block around a whole event loop collects the writes of all its tasks."""
        process, thread, task = _owner()
        return self.get((process, thread, task), self.get((process, thread, None)))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Batches, ()


_open: dict[int, Batches] = {}  # where each open batch is, by its id


def carried(function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
    """Returns a call for another thread, which runs inside the batches that this one is in now."""
    lent = []
    for batches in list(_open.values()):
        if (batch := batches.current()) is not None:
            batch.is_lent = True
            lent.append((batches, batch))
    if not lent:
        return functools.partial(function, *arguments)

    def inside() -> T:
        guest = _owner()
        try:
            for batches, batch in lent:
                batches[guest] = batch
            return function(*arguments)
        finally:
            for batches, _ in lent:
                batches.pop(guest, None)

    return inside


class BatchBlock(Generic[T]):
    """A `with` block. A batch is opened by the last step of entering it, and closed by the first
    step of leaving, so that Ctrl-C cannot leave one open to swallow later writes."""

    def __init__(
        self,
        result: T,
        engine: Engine,
        batches: Batches,
        memory_limit: int,
        commit: Callable[[list[View]], None],
    ) -> None:
        self._result, self._engine, self._batches = result, engine, batches
        self._limit, self._commit = memory_limit, commit

    def __enter__(self) -> T:
        engine, outer = self._engine, self._batches.current()
        engine.settings.check_writable(engine.store)
        self._batch = Batch(f"{engine.store}", self._limit) if outer is None else outer
        self._earlier = len(self._batch)
        self._owner = _owner() if outer is None else None
        if self._owner:
            _open[id(self._batch)] = self._batches
            self._batches[self._owner] = self._batch
        return self._result

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if self._owner:
            del self._batches[self._owner], _open[id(self._batch)]
            if kind:
                self._batch.drop()
            else:
                self._batch.end(self._commit)
        elif kind:
            self._batch.keep_first(self._earlier)

    async def __aenter__(self) -> T:
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind or not self._owner:
            return self.__exit__(kind)
        del self._batches[self._owner], _open[id(self._batch)]
        try:
            await awaits.write(self._engine, functools.partial(self._batch.end, self._commit))
        finally:
            self._batch.drop()  # if it was cancelled before its turn
