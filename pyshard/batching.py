"""Writes that are held back, to be stored together."""

import os
import threading

import numpy as np

from pyshard import indexing
from pyshard._native import Listed, View
from pyshard.errors import LimitError
from pyshard.indexing import Selection

DEFAULT_MEMORY_LIMIT = 1 << 30
_BOOKKEEPING_BYTES = 1024  # of each write


def owner() -> tuple[int, int]:
    """A batch belongs to one thread. A forked child must not add to one that it never commits."""
    return os.getpid(), threading.get_ident()


class Batch:
    def __init__(self, where: str, ndim: int, memory_limit: int) -> None:
        self._where, self.memory_limit = where, memory_limit
        self.views: list[View] = []
        self._totals = [0]  # the bytes held by the first n views
        self._bounds = np.empty((16, ndim, 2), np.int64)

    def add(self, selection: Selection, value: np.ndarray) -> None:
        distinct = indexing.without_repeats(value)
        size = value.nbytes if selection.points else distinct.nbytes
        size += sum(2 * axis.coords.nbytes for axis in selection.axes if isinstance(axis, Listed))
        if value.dtype.kind in "TO":
            size += sum(map(len, distinct.flat))
        total = self._totals[-1] + size + _BOOKKEEPING_BYTES
        if total > self.memory_limit:
            raise LimitError(
                f"{self._where}: the batch would hold {total} bytes, past its limit of "
                f"{self.memory_limit}; use smaller batches, or raise batch(memory_limit=...)"
            )
        copy = distinct.copy()
        view = selection.view(
            copy if copy.shape == value.shape else np.broadcast_to(copy, value.shape)
        )
        if len(self.views) == len(self._bounds):
            self._bounds = np.concatenate([self._bounds, self._bounds])
        if view.axes:
            self._bounds[len(self.views)] = indexing.bounds_of(view)
        self.views.append(view)
        self._totals.append(total)

    def overlapping(self, views: list[View]) -> list[View]:
        held = self._bounds[: len(self.views)]
        hits = np.zeros(len(held), bool)
        for view in views:
            low, high = np.array(indexing.bounds_of(view), np.int64).reshape(-1, 2).T
            hits |= ((held[:, :, 0] <= high) & (held[:, :, 1] >= low)).all(axis=1)
        return [self.views[number] for number in np.flatnonzero(hits)]

    def keep_first(self, count: int) -> None:
        del self.views[count:], self._totals[count + 1 :]
