"""The job that reduces a source to its minima, maxima, sums, means or distinct values."""

from __future__ import annotations

import contextlib
import itertools
import math
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pyshard.engine.accumulators import MOST_ITEM_BYTES, Accumulator, Statistic
from pyshard.engine.base import Engine
from pyshard.format import boxes
from pyshard.format.boxes import Box
from pyshard.jobs import columns, listings
from pyshard.jobs.job import JobOptions
from pyshard.jobs.sources import Buffer, Source, item_bytes
from pyshard.jobs.tasks import Task, TaskBudget, Tick, Work
from pyshard.threads import POLL_SECONDS

TASK_BYTES = 16 << 20  # of what it reads, and of its results
MOST_PARKED_BYTES = 64 << 20


class Outcome(NamedTuple):
    values: np.ndarray  # with the length 1 along the reduced axes; distinct values have one axis
    has_nan_slice: bool  # one had nothing but NaNs, which were skipped


class _Partial:
    """Some boxes of a column."""

    def __init__(self, place: Box, accumulator: Accumulator) -> None:
        self.place, self.accumulator = place, accumulator  # the place is in the result
        self.count = 0  # of the items that each of its slices has had


def compute(source: Source, statistic: Statistic, array: Engine) -> Outcome:
    """The source is not empty. `array` is where it comes from, and says how many threads to use."""
    runner = JobOptions().runner(array.store, array.store, array.settings.threads)
    reduction = _Reduction(source, statistic)
    # Without a listing, asking what is stored would take as many requests as reading it.
    lists = array.store.can_list and columns.is_worth_listing(source)
    is_one_read = reduction.tile == source.shape and array.grid.is_regular and not lists
    with contextlib.nullcontext() if is_one_read else listings.unreplaced(array):
        source.open(runner.memory, array.store)
        with contextlib.closing(source):
            runner.run(statistic.name, reduction.work(lists))
    return reduction.outcome()


class _Reduction:
    """Tasks reduce their boxes side by side. What they find is merged in the order of the tasks."""

    def __init__(self, source: Source, statistic: Statistic) -> None:
        self._source, self._statistic = source, statistic
        self._is_reduced = [dim in statistic.axes for dim in range(len(source.shape))]
        self._depth = math.prod(source.shape[dim] for dim in statistic.axes)
        self.tile = columns.tile_shape(source, statistic.axes)
        self._shape = boxes.shape_of(self._place_of(boxes.whole(source.shape)))
        self._result = np.zeros(self._shape, statistic.dtype)
        self._fill: np.ndarray | None = None
        self._has_nan_slice = False
        self._turn = threading.Condition()
        self._next_task, self._parked_bytes = 0, 0
        self._parked: dict[int, tuple[list[_Partial], int]] = {}
        self._unfinished: _Partial | None = None

    def _place_of(self, box: Box) -> Box:
        pairs = zip(box, self._is_reduced, strict=True)
        return tuple(range(1) if is_reduced else axis for axis, is_reduced in pairs)

    def _new_partial(self, place: Box) -> _Partial:
        shape = boxes.shape_of(place)
        return _Partial(place, self._statistic.accumulator(self._source.dtype, shape))

    def work(self, lists: bool) -> Work:
        source, item = self._source, item_bytes(self._source.dtype)
        found = columns.of(source, self._statistic.axes, self.tile, lists)
        self._fill = found.fill
        if found.has_empty:
            self._prefill()
        tile = boxes.whole(self.tile)
        results = boxes.size_of(self._place_of(tile)) * MOST_ITEM_BYTES
        return Work(
            self._tasks(found.boxes),
            found.size * item * (1 + MOST_ITEM_BYTES // self._depth) // TASK_BYTES + 1,
            found.size * item,
            source.chunk_bytes,
            boxes.size_of(tile) * item * (source.copies + 1) + max(results, TASK_BYTES),
            source.is_concurrent,
            is_portable=False,
            is_remote=source.is_remote,
        )

    def _prefill(self) -> None:
        """Gives every slice the result of an empty one. Zeros that stay take no memory."""
        empty = self._values_of(self._new_partial((range(1),) * len(self._shape)))
        if self._result.size == 1:
            self._result = empty
        elif empty.dtype.hasobject or any(empty.tobytes()):
            self._result[...] = empty

    def _tasks(self, wanted: Iterable[Box]) -> Iterator[Task]:
        item, numbers = item_bytes(self._source.dtype), itertools.count()
        own: list[Box] = []
        size = results = 0
        last_place = None
        for box in wanted:
            if size + results >= TASK_BYTES:
                yield Task(self._run, (next(numbers), own), size)
                own, size, results, last_place = [], 0, 0, None
            own.append(box)
            size += boxes.size_of(box) * item
            if (place := self._place_of(box)) != last_place:
                results, last_place = results + boxes.size_of(place) * MOST_ITEM_BYTES, place
        yield Task(self._run, (next(numbers), own), size)

    def _reads(self, wanted: list[Box], buffer: Buffer) -> Iterator[list[tuple[Box, np.ndarray]]]:
        """Small boxes share a read, up to the size of a tile."""
        sizes = list(map(boxes.size_of, wanted))
        room = buffer.shaped((range(max(min(math.prod(self.tile), sum(sizes)), *sizes, 0)),))
        parts: list[tuple[Box, np.ndarray]] = []
        used = 0
        for box, size in zip(wanted, sizes, strict=True):
            if used + size > len(room):
                yield parts
                parts, used = [], 0
            parts.append((box, room[used : used + size].reshape(boxes.shape_of(box))))
            used += size
        if parts:
            yield parts

    def _run(self, task: tuple[int, list[Box]], share: TaskBudget, tick: Tick) -> None:
        (number, wanted), source = task, self._source.for_task(share)
        partials: list[_Partial] = []
        for parts in self._reads(wanted, share.kept.setdefault(source.dtype, Buffer(source.dtype))):
            source.read(parts)
            for box, values in parts:
                if not partials or partials[-1].place != self._place_of(box):
                    partials.append(self._new_partial(self._place_of(box)))
                last = partials[-1]
                last.accumulator.add(values)
                last.count += values.size // boxes.size_of(last.place)
                if last.count == self._depth:  # a whole column need not wait for its turn
                    self._finish(partials.pop())
            tick(sum(values.size for _, values in parts) * item_bytes(source.dtype))
        self._hand_in(number, partials, tick)

    def _hand_in(self, number: int, partials: list[_Partial], tick: Tick) -> None:
        """Tasks start in their order, so the one whose turn it is never waits for a thread."""
        size = sum(each.accumulator.nbytes for each in partials)
        with self._turn:
            self._parked[number] = partials, size
            self._parked_bytes += size
            while self._next_task in self._parked:
                ready, size = self._parked.pop(self._next_task)
                for each in ready:
                    self._merge(each)
                self._next_task += 1
                self._parked_bytes -= size
                self._turn.notify_all()
            while number in self._parked and self._parked_bytes > MOST_PARKED_BYTES:
                self._turn.wait(POLL_SECONDS)
                tick(0)  # an earlier task may have failed

    def _merge(self, partial: _Partial) -> None:
        earlier = self._unfinished
        if earlier and earlier.place == partial.place:
            earlier.accumulator.merge(partial.accumulator)
            earlier.count += partial.count
            return
        if earlier:
            self._finish(earlier)
        self._unfinished = partial

    def _values_of(self, column: _Partial) -> np.ndarray:
        accumulator = column.accumulator
        if column.count < self._depth:
            assert self._fill is not None
            accumulator.add_repeated(self._fill, self._depth - column.count)
        values = accumulator.result(self._depth).astype(self._statistic.dtype, copy=False)
        if accumulator.has_nan_slice:
            self._has_nan_slice = True
        return values

    def _finish(self, column: _Partial) -> None:
        if boxes.shape_of(column.place) == self._shape:
            self._result = self._values_of(column)
        else:
            self._result[boxes.key_of(column.place)] = self._values_of(column)

    def outcome(self) -> Outcome:
        if self._unfinished:
            self._finish(self._unfinished)
        return Outcome(self._result, self._has_nan_slice)
