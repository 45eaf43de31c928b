"""Finds where an array has nothing stored, so that a job can pass over it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyshard import _native, boxes, ranged_reading
from pyshard.boxes import Box, Shape
from pyshard.stored import StoredArray
from pyshard.stores import Version


class Index(NamedTuple):
    entries: np.ndarray  # the offset and size of each chunk, on the shard's grid of chunks
    version: Version


def stored_positions(array: StoredArray, others: set[str] | None = None) -> Iterator[Shape]:
    """From a listing. The keys of any other files are added to `others`."""
    keys, ndim = array.metadata.keys, len(array.object_shape)
    for key in array.store._keys():
        if (position := keys.position(key, ndim)) is not None:
            yield position
        elif others is not None:
            others.add(key)


def chunk_grid(array: StoredArray) -> Shape:
    return boxes.divided_up(array.object_shape, array.metadata.chunks)


def read_index(array: StoredArray, position: Shape) -> Index | None:
    key = array.metadata.keys.key(position)
    blob = array.store._get(key, ranged_reading.index_span(array.layout))
    if blob is None:
        return None
    entries = ranged_reading.decode_index(array.layout, blob, f"{array.store}/{key}")
    grid, order = chunk_grid(array), array.metadata.encoding.order
    entries = entries.reshape(*(grid[dim] for dim in order), 2)
    return Index(entries.transpose(*np.argsort(order), len(order)), blob.version)


def shard_parts(array: StoredArray, box: Box) -> Iterator[tuple[Shape, Box, Box]]:
    """Each shard that a box touches, its chunks, and those of them that the box touches."""
    chunks, grid = boxes.cells_of(box, array.metadata.chunks), chunk_grid(array)
    for position in boxes.positions(boxes.cells_of(chunks, grid)):
        held = boxes.cell_box(position, grid)
        yield position, held, boxes.overlap(held, chunks)


class Occupancy:
    """For one task. It keeps a byte for each chunk of the shards that it has looked at."""

    def __init__(self, array: StoredArray) -> None:
        self._array = array
        self._stored: dict[Shape, np.ndarray | None] = {}

    def _chunks_in(self, position: Shape) -> np.ndarray | None:
        if position not in self._stored:
            index = read_index(self._array, position)
            self._stored[position] = index and index.entries[..., 0] != _native.ABSENT
        return self._stored[position]

    def is_empty(self, box: Box) -> bool:
        """False also where asking would cost as much as reading."""
        array, folder = self._array, self._array.store._folder
        if array.layout.index_count:
            return not any(
                (stored := self._chunks_in(position)) is not None
                and stored[boxes.key_of(touched, held)].any()
                for position, held, touched in shard_parts(array, box)
            )
        keys = map(
            array.metadata.keys.key, boxes.positions(boxes.cells_of(box, array.object_shape))
        )
        return folder is not None and all(_is_missing(f"{folder}/{key}") for key in keys)


def _is_missing(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:  # any other is left for the read to report
        return isinstance(error, FileNotFoundError)
    return False
