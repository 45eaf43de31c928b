"""Cuts a pass over a source into tasks, and those into tiles, along the grid of a target."""

from __future__ import annotations

import abc
import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from pyshard._native import usable_cpus
from pyshard.engine.base import Engine
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.jobs import tiles
from pyshard.jobs.snapshots import StoredObjects
from pyshard.jobs.sources import Buffer, Source, item_bytes
from pyshard.jobs.spill import Spill
from pyshard.jobs.stored_source import decoded_bytes, on_threads
from pyshard.jobs.tasks import Task, TaskBudget, Tick, Work, tile_room

SPILL_THREADS = 4  # more do not make one file faster


class Schedule(abc.ABC):
    """The base of every sink, which says in `process` what a task does with its tiles.

    `memory` is that of the whole job.
    """

    # Of one task
    share: TaskBudget
    spill: Spill | None
    buffer: Buffer

    def __init__(self, source: Source, target: Engine, memory: int) -> None:
        self.source, self.target, self.shape = source, target, target.metadata.shape
        self._is_packed = target.has_index and not target.is_variable
        grids = tiles.Grids(
            self.shape,
            source.chunks,
            target.decoded_shape,
            target.object_shape,
            target.metadata.encoding.order,
            target.has_index,
            max(item_bytes(target.dtype), item_bytes(source.dtype)),
        )
        room = tile_room(memory) // source.copies
        most_open = tiles.MOST_OPEN_SHARDS
        if not target.store.streams_files and target.object_bytes > room:
            most_open = 1  # a shard that is not finished takes memory too
        self.tiling = tiles.plan(grids, room, not target.is_variable, most_open)
        self.unit = self.tiling.unit
        # A level of another tool's pyramid may be padded, or rounded down.
        self.shared_box = boxes.whole(tuple(map(min, self.shape, source.shape)))

    @abc.abstractmethod
    def process(self, box: Box, tick: Tick) -> None:
        """One task. It runs on a copy of this object, which `prepare` has set up."""

    def work(
        self,
        region: Box | None = None,
        units: Iterable[Shape] | None = None,
        listed: Mapping[Shape, StoredObjects] | None = None,
    ) -> Work:
        """Returns the tasks for a region, by default all, or for the given units of it.
        `listed` has the source's objects for each unit, from a snapshot."""
        within, weight = self.shared_box if region is None else region, self.source.weight
        if not boxes.size_of(within):
            return Work((), 0, 0)
        cells, nothing = boxes.cells_of(within, self.unit), StoredObjects(len(within))

        def box_of(unit: Shape) -> Box:
            return boxes.overlap(boxes.cell_box(unit, self.unit), within)

        def task(unit: Shape) -> Task:
            box, objects = box_of(unit), None if listed is None else listed.get(unit, nothing)
            return Task(self.run, (box, objects), weight(box))

        if units is None:
            units, count, size = boxes.positions(cells), boxes.size_of(cells), weight(within)
        else:
            units = sorted(unit for unit in units if all(map(range.__contains__, cells, unit)))
            count, size = len(units), sum(map(weight, map(box_of, units)))
        return Work(
            map(task, units),
            count,
            size,
            max(self.source.chunk_bytes, decoded_bytes(self.target)),
            self.tile_bytes,
            self.source.is_concurrent,
            self.source.is_portable,
            self.source.is_remote,
        )

    @property
    def tile_bytes(self) -> int:
        return self.tiling.items * item_bytes(self.target.dtype) * self.source.copies

    def run(self, part: tuple[Box, StoredObjects | None], share: TaskBudget, tick: Tick) -> None:
        own = copy.copy(self)
        own.prepare(share, part[1])
        own.process(part[0], tick)

    def prepare(self, share: TaskBudget, objects: StoredObjects | None = None) -> None:
        """Sets up what one task has for itself."""
        self.share, self.spill = share, None
        self.source = self.source.for_task(share, objects)
        self.target = on_threads(self.target, share.threads)
        # The allocator would now and then hold on to a freed tile beside the new one.
        if (dtype := self.target.dtype) not in share.kept:
            share.kept.clear()
        self.buffer = share.kept.setdefault(dtype, Buffer(dtype))

    @contextlib.contextmanager
    def reading(self, box: Box, tick: Tick) -> Iterator[Iterator[Box]]:
        """Gives the tiles of a task, for `values`, and counts each when the next is asked for."""
        block = self.tiling.block

        def tiles() -> Iterator[Box]:
            for tile, _ in self._tiles_in(box, box):
                yield tile
                tick(self.source.weight(tile) // (2 if block else 1))

        if not block:
            yield tiles()
            return
        fill, owner = self.target.metadata.fill, self.target.owner
        scratch = owner.store if owner else self.target.store  # a member may have no folder yet
        threads = min(self.share.threads or usable_cpus(), SPILL_THREADS)
        self.spill = Spill(
            box, block, lambda part: self._tiles_in(box, part), fill, scratch, threads
        )
        with contextlib.closing(self.spill):
            self.spill.load(self.source, self.buffer, tick)
            yield tiles()

    def _tiles_in(self, box: Box, part: Box) -> Iterator[tuple[Box, int]]:
        """The tiles of a task that touch a part of it, each with its offset for spilling."""
        order, size = self.target.metadata.encoding.order, self.tiling.tile
        # A spilled unit can be huge, so its shards are made one after another.
        frame = self.target.object_shape if self.tiling.block and self._is_packed else self.unit
        for position in boxes.positions(boxes.cells_of(part, frame)):
            cell = boxes.cell_box(position, frame)
            held, wanted = boxes.overlap(cell, box), boxes.overlap(cell, part)
            covering = boxes.aligned(wanted, size, [axis.start for axis in cell])
            for each in boxes.cut(covering, size, order):
                tile = boxes.overlap(each, held)
                yield tile, boxes.offset_in(held, box) + boxes.offset_in(tile, held)

    def values(self, tile: Box) -> np.ndarray:
        values = self.buffer.shaped(tile)
        if self.spill:
            self.spill.read(tile, values)
        else:
            self.source.read([(tile, values)])
        return values
