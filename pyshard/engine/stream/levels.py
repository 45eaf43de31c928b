"""The lower levels of an image, computed from the frames of the one above on their way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyshard.engine import kernels
from pyshard.engine.base import Engine
from pyshard.engine.stream.budget import Budget
from pyshard.engine.stream.frames import Frames
from pyshard.engine.stream.layers import Layers
from pyshard.format import boxes
from pyshard.format.boxes import Shape


class Lower(NamedTuple):
    """A level, and how it is made from the one above. Of the axes ahead of a frame's, only the
    last that is stored may have a factor."""

    engine: Engine
    factors: Shape
    method: str


class Reducer:
    """Fills the level below `fine`, and through its own reducer those below that.

    A *slab* is the frames of one index of the reduced axis: one, unless another arrives faster.
    Each slab of the coarse level is made from a *group* of fine ones.
    """

    def __init__(self, fine: Layers, lower: Sequence[Lower], budget: Budget) -> None:
        (engine, factors, self._method), frames = lower[0], fine.frames
        self._fine, self._budget, axis = fine, budget, len(frames.inner)
        place = frames.order.index(axis)
        self._depth, self._slab = factors[axis], math.prod(frames.inner[place:])
        self._factors = (self._depth, 1, *factors[axis + 1 :])
        self._group = self._depth * self._slab
        # Groups start afresh after so many frames, unless the reduced axis is the one that grows.
        self._period = math.prod(frames.inner[place - 1 :]) if place else None

        # A killed stream may have left the next level short, or its last frame made of too few.
        step = 1 if frames.inner else self._depth
        start = min(fine.stored // frames.per_index // step, max(engine.metadata.shape[0] - 1, 0))
        coarse = Frames(engine, frames.order)
        self._coarse = Layers(engine, coarse, start * coarse.per_index, fine.growth, budget)
        self._below = Reducer(self._coarse, lower[1:], budget) if lower[1:] else None
        self._next = start * step * frames.per_index  # the first frame of the unfinished group
        self._kept: list[np.ndarray] = []  # copies of its latest frames; the others are read again
        most = max(
            min(frames.layer_bytes, budget.frames.limit // (4 * budget.workers)), budget.step_bytes
        )
        while (stop := self._whole_groups(fine.stored, most)) > self._next:
            self._reduce(fine.read(range(self._next, stop)))

    def _axis_end(self) -> float:
        period = self._period
        return math.inf if period is None else self._next - self._next % period + period

    def _whole_groups(self, stop: int, most_bytes: int) -> int:
        """Where the next groups end that are complete before `stop`."""
        most = max(most_bytes // self._fine.frames.nbytes, self._group)
        stop, axis_end = min(stop, self._next + most), self._axis_end()
        return int(axis_end) if axis_end <= stop else stop - (stop - self._next) % self._group

    def _reduced(self, values: np.ndarray) -> np.ndarray:
        engine = self._fine.engine
        slabs = np.ascontiguousarray(values).reshape(-1, self._slab, *values.shape[1:])
        result = np.empty(boxes.divided_up(slabs.shape, self._factors), self._coarse.engine.dtype)
        kernels.reduce(slabs, result, self._factors, self._method, engine.options(engine.state))
        return result.reshape(-1, *result.shape[2:])

    def _reduce(self, values: np.ndarray) -> None:
        budget, coarse = self._budget, self._coarse
        coarse.add(reduced := self._reduced(values))
        budget.count_lower(reduced.nbytes)
        self._next += len(values)
        if coarse.whole_bytes >= max(budget.batch_bytes, 1):
            self._store(coarse.frames.layer_start(coarse.given))
        elif budget.is_lower_full:
            self._park()

    def _park(self) -> None:
        if not self._coarse.engine.is_variable:
            for buffer in self._coarse.park(self._coarse.given):
                self._budget.count_lower(-buffer.nbytes)

    def _unfinished(self, stop: int) -> list[np.ndarray]:
        """The unfinished group's frames before `stop`, which is where the kept ones end."""
        return [self._fine.read(range(self._next, stop - sum(map(len, self._kept)))), *self._kept]

    def _forget(self) -> None:
        self._budget.count_lower(-sum(each.nbytes for each in self._kept))
        self._kept = []

    def take(self, stop: int) -> None:
        """Reduces the fine level's frames before `stop`, which are stored but not yet released."""
        for numbers, values in self._fine.runs(range(self._fine.stored, stop)):
            at = numbers.start
            while True:
                is_begun = self._next < at
                end = self._whole_groups(numbers.stop, 0 if is_begun else self._budget.step_bytes)
                if end == self._next:
                    break
                part = values[: end - at]
                if is_begun:
                    part = np.concatenate([*self._unfinished(at), part], dtype=part.dtype)
                    self._forget()
                self._reduce(part)
                values, at = values[end - at :], end
            if len(values):
                self._kept.append(values.copy())
                self._budget.count_lower(values.nbytes)

    def _store(
        self, stop: int, is_flush: bool = False, provisional: np.ndarray | None = None
    ) -> None:
        self._coarse.store(stop, is_flush, provisional)
        if self._below:
            self._below.take(stop)
        self._budget.count_lower(-sum(each.nbytes for each in self._coarse.release(stop)))

    def store(self) -> None:
        """Stores the whole layers of each level."""
        coarse = self._coarse
        if coarse.whole_bytes:
            self._store(coarse.frames.layer_start(coarse.given))
        if self._budget.is_lower_full:
            self._park()
        if self._budget.is_lower_full:
            self._forget()
        if self._below:
            self._below.store()

    def flush(self, provisional: np.ndarray | None = None) -> None:
        """Follows a flush of the fine level. An unfinished group is reduced too, with the frames
        that the array has after it."""
        fine, stop = self._fine, self._fine.stored
        held = self._unfinished(stop)
        if provisional is not None:
            held.append(provisional)
            stop += len(provisional)
        reduced = None
        if stop > self._next:
            end = min(
                self._next + self._group, self._axis_end(), fine.length * fine.frames.per_index
            )
            held.append(fine.read(range(stop, int(end))))
            reduced = self._reduced(np.concatenate(held, dtype=fine.engine.dtype))
        self._store(self._coarse.given, True, reduced)
        if self._budget.is_lower_full:
            self._forget()
        if self._below:
            self._below.flush(reduced)
