"""Finds where an array has nothing stored, so that a job can pass over it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyshard import _native
from pyshard.engine import ranged_reading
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
    key = array.grid.key(position)
    blob = array.store.get(key, ranged_reading.index_span(array.layout))
    if blob is None:
        return None
    entries = ranged_reading.decode_index(array.layout, blob, f"{array.store}/{key}")
    grid, order = chunks_per_shard(array), array.metadata.encoding.order
    entries = entries.reshape(*(grid[dim] for dim in order), 2)
    return Index(entries.transpose(*np.argsort(order), len(order)), blob.version)


def shard_parts(array: Engine, box: Box) -> Iterator[tuple[Shape, Box, Box]]:
    """Each shard that a box touches, its chunks, and those of them that the box touches."""
    chunks, grid = boxes.cells_of(box, array.metadata.chunks), chunks_per_shard(array)
    for position in boxes.positions(boxes.cells_of(chunks, grid)):
        held = boxes.cell_box(position, grid)
        yield position, held, boxes.overlap(held, chunks)


class Occupancy:
    """For one task. It keeps a byte for each chunk of the shards that it has looked at."""

    def __init__(self, array: Engine) -> None:
        self._array = array
        self._stored: dict[Shape, np.ndarray | None] = {}

    def _chunks_in(self, position: Shape) -> np.ndarray | None:
        if position not in self._stored:
            index = read_index(self._array, position)
            self._stored[position] = index and index.entries[..., 0] != _native.ABSENT
        return self._stored[position]

    def is_empty(self, box: Box) -> bool:
        """False also where asking would cost as much as reading."""
        array = self._array
        if array.layout.index_count:
            return not any(
                (stored := self._chunks_in(position)) is not None
                and stored[boxes.key_of(touched, held)].any()
                for position, held, touched in shard_parts(array, box)
            )
        return array.is_known_absent(box)
