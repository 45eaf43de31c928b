"""One of our own arrays as a source. It knows which of its parts are stored."""

from __future__ import annotations

import copy
import itertools
import math
import operator
from collections.abc import Iterable
from typing import Self

import numpy as np

from pyshard._native import View
from pyshard.engine.base import Engine
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.model import ArrayMetadata
from pyshard.format.selections import view_of
from pyshard.format.types.values import exact_values
from pyshard.jobs.occupancy import Occupancy, stored_chunks
from pyshard.jobs.snapshots import ListedStore, Snapshot, StoredObjects, source_changed
from pyshard.jobs.sources import Source, StoredParts, is_fill_of, item_bytes
from pyshard.jobs.tasks import TaskBudget

WORTH_LISTING = 64  # objects or tasks; fewer are cheaper to try


def on_threads(engine: Engine, threads: int | None) -> Engine:
    return engine.with_settings(engine.settings._replace(threads=threads))


def decoded_bytes(engine: Engine) -> int:
    """Returns the most that libshard decodes at once: a chunk, or a shard's index."""
    return max(math.prod(engine.decoded_shape) * item_bytes(engine.dtype), engine.index_size)


def cells_holding(engine: Engine, positions: Iterable[Shape], cell: Shape) -> set[Shape]:
    """Returns the cells of a grid over an array that hold some of these objects."""
    objects, counts = StoredObjects(len(cell)), engine.grid.counts
    for each in positions:
        if all(map(operator.lt, each, counts)):
            objects.add((*each, 0))
    return set(objects.by_cell(engine.grid, cell))


def listed_cells(engine: Engine, cell: Shape, most_keys: int) -> set[Shape] | None:
    """Returns the cells that hold any object. None if there are more objects than `most_keys`, or
    the array cannot be listed."""
    if not engine.store.can_list:
        return None
    positions = list(itertools.islice(engine.stored_positions(), most_keys + 1))
    if engine.state.guard:
        engine.refresh()  # the objects may have gone with their array
    return cells_holding(engine, positions, cell) if len(positions) <= most_keys else None


class StoredSource(Source):
    """Each of its items stands for a block of `factors` items of the stored array, of which only
    `extent` is used. Only a subclass that reduces those blocks gives either."""

    skips_empty = decodes_in_place = True

    def __init__(self, engine: Engine, factors: Shape = (), extent: Shape | None = None) -> None:
        self.engine, self.dtype, self._stored_shape = engine, engine.dtype, engine.metadata.shape
        self._extent = self._stored_shape if extent is None else extent
        self.factors = factors or (1,) * len(engine.object_shape)
        self.shape = boxes.divided_up(self._extent, self.factors)
        self.chunks = boxes.divided_up(engine.decoded_shape, self.factors)
        self.is_remote, self.is_portable = engine.store.is_remote, True
        self.occupancy = Occupancy(engine)
        self.listed: ListedStore | None = None  # in a task that was given its objects

    def for_target(self, target: ArrayMetadata) -> Source:
        own = copy.copy(self)
        own.skips_empty = is_fill_of(target, self.fill())
        return own

    def fill(self) -> np.ndarray:
        return self.engine.metadata.fill

    def snapshot(self) -> Snapshot | None:
        engine = self.engine
        if engine.owner and engine.grid.object_count < WORTH_LISTING:
            return None  # the same job has just made it, and nobody else writes there
        snapshot = Snapshot(engine)
        if snapshot.grid.shape != self._stored_shape:
            raise source_changed(engine.store)
        return snapshot

    def _fine_cell(self, cell: Shape) -> Shape:
        return tuple(map(operator.mul, cell, self.factors))

    def fine_box(self, box: Box) -> Box:
        """Returns the items of the stored array that a box stands for."""
        return tuple(
            range(axis.start * factor, min(axis.stop * factor, length))
            for axis, factor, length in zip(box, self.factors, self._extent, strict=True)
        )

    def by_cell(self, snapshot: Snapshot, cell: Shape) -> dict[Shape, StoredObjects]:
        return super().by_cell(snapshot, self._fine_cell(cell))

    def stored_cells(self, cell: Shape, most_keys: int) -> set[Shape] | None:
        if not self.skips_empty:
            return None
        return listed_cells(self.engine, self._fine_cell(cell), most_keys)

    def stored_parts(self, region: Box) -> StoredParts | None:
        if max(self.factors, default=1) > 1 or not self.engine.store.can_list:
            return None
        parts = (boxes.overlap(each, region) for each in stored_chunks(self.engine, region))
        return StoredParts(parts, self.engine.metadata.fill)

    def chunk_around(self, dim: int, index: int) -> range:
        grid = self.engine.grid
        if grid.is_regular or max(self.factors) > 1:
            return super().chunk_around(dim, index)
        item = tuple(index if each == dim else 0 for each in range(len(self.shape)))
        return grid.box(grid.position_of(item))[dim]

    def for_task(self, share: TaskBudget, objects: StoredObjects | None = None) -> Self:
        own, engine = copy.copy(self), self.engine
        if objects is None:
            own.engine = on_threads(engine, share.threads)
            own.occupancy = Occupancy(own.engine)
        else:
            settings = engine.settings._replace(threads=share.threads)
            own.listed = ListedStore(engine.store, engine.grid, objects)
            own.engine = own.listed.engine(engine, settings, self._stored_shape)
            own.occupancy = Occupancy(own.engine, own.listed.positions_in)
        return own

    def is_empty(self, box: Box) -> bool:
        return self.skips_empty and self.occupancy.is_empty(self.fine_box(box))

    def weight(self, box: Box) -> int:
        return boxes.size_of(self.fine_box(box)) * self.engine.dtype.itemsize

    @property
    def chunk_bytes(self) -> int:
        return decoded_bytes(self.engine)

    def check_read(self, box: Box) -> None:
        """Raises if a read of this box of the stored array may have missed a listed object."""
        if self.listed:
            self.listed.check_files(box)

    def _views(self, box: Box, out: np.ndarray) -> list[View]:
        """Where few of many small objects are stored, the others are not even looked for."""
        listed, grid = self.listed, self.engine.grid
        possible = boxes.size_of(listed.cells_of(box)) if listed else 0
        if listed and possible > WORTH_LISTING and all(axis.step == 1 for axis in box):
            stored = listed.positions_in(box)
            if 8 * len(stored) < possible:
                out[...] = self.engine.metadata.fill
                parts = (boxes.overlap(grid.box(position), box) for position in stored)
                return [view_of(out[boxes.key_of(part, box)], part) for part in parts]
        return [view_of(out, box)]

    def read_stored(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        """Reads boxes of the stored array into buffers of its own type."""
        if views := [view for part in parts for view in self._views(*part)]:
            self.engine.read(views)
        for box, _ in parts:
            self.check_read(box)

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        own = [
            (box, out if out.dtype == self.dtype else np.empty(out.shape, self.dtype))
            for box, out in parts
        ]
        self.read_stored(own)
        for (_, out), (_, buffer) in zip(parts, own, strict=True):
            if buffer is not out:
                out[...] = exact_values(buffer, out.dtype, None)
