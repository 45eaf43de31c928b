"""Finds where an array has nothing stored, so that a job can pass over it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pyshard import _native
from pyshard.engine import ranged_reads
from pyshard.engine.base import Engine
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.stores import Version


class Index(NamedTuple):
    entries: np.ndarray  # the offset and size of each chunk, on the shard's grid of chunks
    version: Version


def chunks_per_shard(array: Engine) -> Shape:
    return boxes.divided_up(array.object_shape, array.metadata.chunks)


def read_index(array: Engine, position: Shape) -> Index | None:
    key, layout = array.grid.key(position), array.layout_at(position)
    blob = array.store.get(
        key, ranged_reads.index_span(layout), None, ranged_reads.object_limit(array)
    )
    if blob is None:
        return None
    entries = ranged_reads.decode_index(layout, blob, f"{array.store}/{key}")
    grid, order = chunks_per_shard(array), array.metadata.encoding.order
    entries = entries.reshape(*(grid[dim] for dim in order), 2)
    return Index(entries.transpose(*np.argsort(order), len(order)), blob.version)


def shard_parts(array: Engine, box: Box) -> Iterator[tuple[Shape, Box, Box]]:
    """Each shard that a box touches, its chunks, and those of them that the box touches."""
    chunks, grid = boxes.cells_of(box, array.metadata.chunks), chunks_per_shard(array)
    for position in boxes.positions(boxes.cells_of(chunks, grid)):
        held = boxes.cell_box(position, grid)
        yield position, held, boxes.overlap(held, chunks)


def stored_chunks(array: Engine, region: Box) -> Iterator[Box]:
    """Yields the chunks of a region that are stored, each cut to the array's shape."""
    grid, chunks = array.grid, array.metadata.chunks
    for position in filter(grid.contains, array.stored_objects()):
        box = grid.box(position)
        if array.metadata.shards is None:
            found: Iterable[Box] = [box]
        elif not array.has_index:
            found = boxes.cut(box, chunks)
        elif index := read_index(array, position):
            places = np.argwhere(index.entries[..., 0] != _native.ABSENT)
            places += boxes.divided_up(grid.origin(position), chunks)
            found = (boxes.overlap(boxes.cell_box(each, chunks), box) for each in places.tolist())
        else:
            found = ()
        yield from (each for each in found if boxes.size_of(boxes.overlap(each, region)))


class Occupancy:
    """For one task. It keeps a byte for each chunk of the shards that it has looked at.

    `listed` gives the objects that a box has, where a listing has told them.
    """

    def __init__(self, array: Engine, listed: Callable[[Box], list[Shape]] | None = None) -> None:
        self._array, self._listed = array, listed
        self._stored: dict[Shape, np.ndarray | None] = {}
        self._indexes: dict[Shape, Index | None] = {}
        self.keeps_indexes = False  # whole, for a task that needs them again

    def index(self, position: Shape) -> Index | None:
        if position in self._indexes:
            return self._indexes[position]
        index = read_index(self._array, position)
        if self.keeps_indexes:
            self._indexes[position] = index
        return index

    def _has_chunks(self, position: Shape, box: Box) -> bool:
        if position not in self._stored:
            index = self.index(position)
            self._stored[position] = index and index.entries[..., 0] != _native.ABSENT
        if (stored := self._stored[position]) is None:
            return False
        held = boxes.cell_box(position, chunks_per_shard(self._array))
        touched = boxes.overlap(held, boxes.cells_of(box, self._array.metadata.chunks))
        return bool(stored[boxes.key_of(touched, held)].any())

    def is_empty(self, box: Box) -> bool:
        """False also where asking would cost as much as reading."""
        array, known = self._array, len(self._stored)
        if array.has_index:
            shards = self._listed(box) if self._listed else array.grid.touched(box)
            is_empty = not any(self._has_chunks(position, box) for position in shards)
            has_asked = len(self._stored) > known
        else:
            is_empty = not self._listed(box) if self._listed else array.is_known_absent(box)
            has_asked = True
        if is_empty and has_asked and array.state.guard:
            array.refresh()  # the objects may have gone with their array
        return is_empty
