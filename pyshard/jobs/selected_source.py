"""Some items of another source, perhaps in another order and type. A lazy view is one."""

from __future__ import annotations

import copy
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from pyshard.format import boxes, selections
from pyshard.format.boxes import Box, Shape
from pyshard.format.model import ArrayMetadata
from pyshard.format.selections import Selection
from pyshard.format.types.values import Casts, cast_in_turn, exact_values
from pyshard.jobs.snapshots import Snapshot, StoredObjects
from pyshard.jobs.sources import NumpySource, Source, StoredParts, is_fill_of, item_bytes
from pyshard.jobs.stored_source import StoredSource
from pyshard.jobs.tasks import TaskBudget
from pyshard.stores import Location


class SelectedSource(Source):
    """Only a StoredSource can be selected from with steps or index arrays."""

    def __init__(self, inner: Source, selection: Selection, casts: Casts = ()) -> None:
        self.inner, self.selection, self.casts = inner, selection, casts
        self.shape, self.dtype = selection.shape, casts[-1] if casts else inner.dtype
        self.chunks = selection.chunks_of(inner.chunks, inner.shape)
        self.is_concurrent, self.is_portable = inner.is_concurrent, inner.is_portable
        self.is_remote, self.skips_empty = inner.is_remote, inner.skips_empty
        held = sum(map(item_bytes, (inner.dtype, *casts))) if casts else 0
        if selection.points:
            held += 8 * (len(inner.shape) + 1)  # each item's coordinates
        self.copies = inner.copies + -(-held // item_bytes(self.dtype))

    def _around(self, inner: Source) -> Self:
        own = copy.copy(self)
        own.inner = inner
        return own

    def _part(self, box: Box) -> Selection:
        return self.selection.followed_by(selections.of_box(box))

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        inner, is_listed = self.inner, self.selection.has_lists
        is_direct = not (self.casts or is_listed)
        own = [
            (self._part(box), out if is_direct else np.empty(out.shape, inner.dtype))
            for box, out in parts
        ]
        if is_listed:
            assert isinstance(inner, StoredSource)
            inner.engine.read([part.view(buffer) for part, buffer in own])
            for part, _ in own:
                inner.check_read(part.bounds())
        else:
            inner.read([part.as_box(buffer) for part, buffer in own])
        for (_, out), (_, buffer) in () if is_direct else zip(parts, own, strict=True):
            out[...] = exact_values(cast_in_turn(buffer, self.casts), out.dtype, None)

    def for_target(self, target: ArrayMetadata) -> Source:
        if not self.casts:
            own = self._around(self.inner.for_target(target))
            own.skips_empty = own.inner.skips_empty
        else:
            own = copy.copy(self)
            own.skips_empty = self.skips_empty and is_fill_of(target, self.fill())
        return own

    def fill(self) -> np.ndarray | None:
        if (fill := self.inner.fill()) is None:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):  # a read warns, if it meets the value
                return cast_in_turn(fill, self.casts)
        except (TypeError, ValueError, OverflowError):
            return None

    def snapshot(self) -> Snapshot | None:
        inner, region = self.inner, self.selection.bounds()
        if isinstance(inner, StoredSource) and region != boxes.whole(inner.shape):
            return inner.snapshot(region)
        return inner.snapshot()

    def _cells_showing(self, inner_box: Box, cell: Shape) -> Iterator[Shape]:
        if (part := self.selection.part_showing(inner_box)) is not None:
            yield from boxes.positions(boxes.cells_of(part, cell))

    def by_cell(self, snapshot: Snapshot, cell: Shape) -> dict[Shape, StoredObjects]:
        found: dict[Shape, StoredObjects] = {}
        for row in snapshot.objects:
            for each in self._cells_showing(snapshot.grid.box(row[:-1]), cell):
                found.setdefault(each, StoredObjects(len(row) - 1)).add(row)
        return found

    def stored_cells(self, cell: Shape, most_keys: int) -> set[Shape] | None:
        selection = self.selection
        if not self.skips_empty or selection.has_lists:
            return None
        inner_cell = tuple(
            chunk if dim is None else cell[dim] * abs(axis.step)
            for axis, dim, chunk in zip(
                selection.axes, selection.dims, self.inner.chunks, strict=True
            )
        )
        if (cells := self.inner.stored_cells(inner_cell, most_keys)) is None:
            return None
        shown = (self._cells_showing(boxes.cell_box(each, inner_cell), cell) for each in cells)
        return set(itertools.chain.from_iterable(shown))

    def stored_parts(self, region: Box) -> StoredParts | None:
        selection, fill = self.selection, self.fill()
        if fill is None or selection.has_lists or not boxes.size_of(region):
            return None
        if (stored := self.inner.stored_parts(self._part(region).bounds())) is None:
            return None
        shown = (part for part in map(selection.part_showing, stored.boxes) if part is not None)
        return StoredParts((boxes.overlap(part, region) for part in shown), fill)

    def chunk_around(self, dim: int, index: int) -> range:
        axis = self.selection.axis_along(dim)
        if axis is None or not isinstance(picks := self.selection.axes[axis], range):
            return super().chunk_around(dim, index)
        chunk = self.inner.chunk_around(axis, picks[index])
        return range(len(picks))[boxes.places_in(picks, chunk)]

    @property
    def chunk_bytes(self) -> int:
        return self.inner.chunk_bytes

    def open(self, memory: int, scratch: Location) -> None:
        self.inner.open(memory, scratch)

    def close(self) -> None:
        self.inner.close()

    def for_task(self, share: TaskBudget, objects: StoredObjects | None = None) -> Self:
        return self._around(self.inner.for_task(share, objects))

    def is_empty(self, box: Box) -> bool:
        return self.skips_empty and self.inner.is_empty(self._part(box).bounds())


def transposed(source: Source, order: Sequence[int]) -> Source:
    """Returns a source with its axes in another order. Nothing is read or copied."""
    if source.values is not None:
        return NumpySource(source.values.transpose(order))
    turn = selections.transposition(source.shape, order)
    if isinstance(source, SelectedSource):  # a snapshot is in the terms of its inner source
        return SelectedSource(source.inner, source.selection.followed_by(turn), source.casts)
    return SelectedSource(source, turn)
