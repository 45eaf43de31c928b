"""Decodes a copy and its source, and compares them."""

import copy
import itertools
from typing import Any

import numpy as np

from pyshard.engine.base import Engine
from pyshard.errors import CorruptDataError
from pyshard.format import boxes
from pyshard.format.boxes import Box
from pyshard.jobs.schedule import Schedule
from pyshard.jobs.snapshots import Snapshot, StoredObjects
from pyshard.jobs.sources import Buffer, Source, same_items
from pyshard.jobs.stored_source import StoredSource, cells_holding
from pyshard.jobs.tasks import Task, TaskBudget, Tick, Work

_COPIES = 3  # of a tile: the source's, the target's, and where they are the same
_WORTH_TRIMMING = 2 << 20  # items


class Comparison(Schedule):
    """The sink that stores nothing, and raises at the first difference."""

    _objects: StoredObjects | None = None  # those that the target has for one task, if listed

    def __init__(self, source: Source, target: Engine, memory: int) -> None:
        super().__init__(source, target, memory // _COPIES)

    @property
    def tile_bytes(self) -> int:
        return _COPIES * super().tile_bytes

    def needed_work(self, snapshot: Snapshot | None) -> Work:
        """Wherever either side has anything stored. An object that was listed must be there."""
        if snapshot is None:
            return self.work()
        listed = self.source.by_cell(snapshot, self.unit)
        stored = cells_holding(self.target, self.target.stored_positions(), self.unit)
        work, nothing = (
            self.work(None, listed.keys() | stored, listed),
            StoredObjects(len(self.unit)),
        )

        def with_objects(task: Task) -> Task:
            unit = tuple(axis.start for axis in boxes.cells_of(task.argument[0], self.unit))
            return Task(self._run_on, (task.argument, stored.get(unit, nothing)), task.size)

        return work._replace(tasks=map(with_objects, work.tasks))

    def _run_on(self, given: tuple[Any, StoredObjects], share: TaskBudget, tick: Tick) -> None:
        own = copy.copy(self)
        part, own._objects = given  # noqa: SLF001
        own.run(part, share, tick)

    def process(self, box: Box, tick: Tick) -> None:
        stored = StoredSource(self.target).for_task(self.share, self._objects)
        buffer = Buffer(self.target.dtype)

        def is_empty(part: Box) -> bool:
            return self.source.is_empty(part) and stored.is_empty(part)

        with self.reading(box, tick) as tiles:
            for tile in itertools.filterfalse(is_empty, tiles):
                used = boxes.trimmed(tile, self.target.decoded_shape, is_empty, _WORTH_TRIMMING)
                stored.read([(used, found := buffer.shaped(used))])
                if self.spill:
                    given = self.values(tile)[boxes.key_of(used, tile)]
                else:
                    given = self.values(used)
                if not (same := same_items(given, found)).all():
                    raise self._difference(used, same)

    def _difference(self, tile: Box, same: np.ndarray) -> CorruptDataError:
        first = np.unravel_index(same.argmin(), same.shape)
        item = tuple(axis[offset] for axis, offset in zip(tile, first, strict=True))
        shard = tuple(a // n for a, n in zip(item, self.target.object_shape, strict=True))
        key = self.target.grid.key(shard)
        return CorruptDataError(f"{self.target.store}/{key}: item {item} differs from the source")
