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
from pyshard.engine import upkeep
from pyshard.engine.base import Engine
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.model import ArrayMetadata
from pyshard.format.selections import view_of
from pyshard.format.types.values import exact_values
from pyshard.jobs.listings import WORTH_LISTING
from pyshard.jobs.occupancy import Occupancy, has_indexes, stored_chunks
from pyshard.jobs.snapshots import ListedStore, Snapshot, StoredObjects, source_changed
from pyshard.jobs.sources import Source, StoredParts, is_fill_of, item_bytes
from pyshard.jobs.tasks import TaskBudget

_MOSTLY_ABSENT = 8  # possible objects for each that is stored


def on_threads(engine: Engine, threads: int | None) -> Engine:
    return engine.with_settings(engine.settings._replace(threads=threads))


def decoded_bytes(engine: Engine) -> int:
    """Returns the most that libshard decodes at once: a chunk, or a shard's index."""
    return max(math.prod(engine.decoded_shape) * item_bytes(engine.dtype), engine.index_size)


def cells_holding(
    engine: Engine, positions: Iterable[Shape], cell: Shape
) -> dict[Shape, StoredObjects]:
    """Returns those of some objects that each cell of a grid holds, with no stamps."""
    objects, counts = StoredObjects(len(cell)), engine.grid.counts
    for each in positions:
        if all(map(operator.lt, each, counts)):
            objects.add((*each, 0))
    return objects.by_cell(engine.grid, cell)


def listed_cells(engine: Engine, cell: Shape, most_keys: int) -> set[Shape] | None:
    """Returns the cells that hold any object. None if there are more objects than `most_keys`, or
    the array cannot be listed."""
    if not engine.store.can_list:
        return None
    positions = list(itertools.islice(engine.stored_positions(), most_keys + 1))
    if engine.state.guard:
        engine.refresh()  # the objects may have gone with their array
    return set(cells_holding(engine, positions, cell)) if len(positions) <= most_keys else None


def _is_ascending(box: Box) -> bool:
    return all(axis and axis.step > 0 for axis in box)


class StoredSource(Source):
    skips_empty = decodes_in_place = True

    def __init__(self, engine: Engine) -> None:
        self.engine, self.dtype = engine, engine.dtype
        self.shape, self.chunks = engine.metadata.shape, engine.decoded_shape
        self.is_remote, self.is_portable = engine.store.is_remote, True
        self.occupancy = Occupancy(engine)
        self.listed: ListedStore | None = None  # in a task that was given its objects
        self._is_for_task = False

    def for_target(self, target: ArrayMetadata) -> Source:
        own = copy.copy(self)
        own.skips_empty = is_fill_of(target, self.fill())
        return own

    def fill(self) -> np.ndarray:
        return self.engine.metadata.fill

    def snapshot(self, region: Box | None = None) -> Snapshot | None:
        engine = self.engine
        if engine.owner and engine.grid.object_count < WORTH_LISTING:
            return None  # the same job has just made it, and nobody else writes there
        snapshot = Snapshot(engine, region=region)
        if snapshot.grid.shape != self.shape:
            raise source_changed(engine.store)
        return snapshot

    def stored_cells(self, cell: Shape, most_keys: int) -> set[Shape] | None:
        if not self.skips_empty:
            return None
        return listed_cells(self.engine, cell, most_keys)

    def stored_parts(self, region: Box) -> StoredParts | None:
        engine = self.engine
        count = boxes.size_of(engine.grid.cells_of(region)) if all(region) else 0
        if count > upkeep.MAX_PROBES and not engine.store.can_list:
            return None
        known = self.listed.positions_in(region) if self.listed else None
        chunks = stored_chunks(engine, region, self.shape, known)
        return StoredParts((boxes.overlap(each, region) for each in chunks), engine.metadata.fill)

    def chunk_around(self, dim: int, index: int) -> range:
        engine = self.engine
        if engine.grid.is_regular or has_indexes(engine):
            return super().chunk_around(dim, index)
        edges = engine.grid.edges[dim]
        chunk = edges.span(edges.position_of(index))
        return range(chunk.start, min(chunk.stop, self.shape[dim]))

    def for_task(self, share: TaskBudget, objects: StoredObjects | None = None) -> Self:
        own, engine = copy.copy(self), self.engine
        own._is_for_task = True  # noqa: SLF001
        if objects is None:
            own.engine = on_threads(engine, share.threads)
            own.occupancy = Occupancy(own.engine)
        else:
            settings = engine.settings._replace(threads=share.threads)
            own.listed = ListedStore(engine.store, engine.grid, objects)
            own.engine = own.listed.engine(engine, settings, self.shape)
            own.occupancy = Occupancy(own.engine, own.listed.positions_in)
        return own

    def is_empty(self, box: Box) -> bool:
        return self.skips_empty and self.occupancy.is_empty(box)

    @property
    def chunk_bytes(self) -> int:
        return decoded_bytes(self.engine)

    def check_read(self, box: Box) -> None:
        """Raises if a read of this box may have missed a listed object."""
        if self.listed:
            self.listed.check_files(box)

    def _views(self, box: Box, out: np.ndarray) -> list[View]:
        """Where few of many small objects are stored, the others are not even looked for."""
        grid = self.engine.grid
        possible = (
            boxes.size_of(grid.cells_of(box)) if self._is_for_task and _is_ascending(box) else 0
        )
        stored = self.occupancy.objects_in(box) if possible > _MOSTLY_ABSENT else None
        if stored is not None and _MOSTLY_ABSENT * len(stored) < possible:
            out[...] = self.engine.metadata.fill
            keys = (tuple(map(boxes.places_in, box, grid.cell(each))) for each in stored)
            views = (view_of(out[key], tuple(map(range.__getitem__, box, key))) for key in keys)
            return [view for view in views if view.buffer.size]
        return [view_of(out, box)]

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        own = [
            (box, out if out.dtype == self.dtype else np.empty(out.shape, self.dtype))
            for box, out in parts
        ]
        if views := [view for part in own for view in self._views(*part)]:
            self.engine.read(views)
        for (box, out), (_, buffer) in zip(parts, own, strict=True):
            self.check_read(box)
            if buffer is not out:
                out[...] = exact_values(buffer, out.dtype, None)
