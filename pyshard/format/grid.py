"""How an array is cut into stored objects, and what their keys are."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

from pyshard.errors import LimitError
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.edges import Edges

MAX_LISTED_LENGTHS = 1 << 22

Position = tuple[int, ...]


class KeyEncoding(NamedTuple):
    prefixed: bool  # with "c", as in v3's default
    separator: str


class ChunkGrid:
    """An "object" is a shard, or a chunk of an unsharded array. Its key is `prefix`, and then the
    numbers of its position with `separator` between them."""

    is_regular = True

    def __init__(self, shape: Shape, object_shape: Shape, keys: KeyEncoding) -> None:
        self.shape, self.object_shape, self._separator = shape, object_shape, keys.separator
        if shape:
            self.prefix = f"c{keys.separator}" * keys.prefixed
        else:
            self.prefix = "c" if keys.prefixed else "0"

    @property
    def separator(self) -> str:
        return self._separator

    @property
    def counts(self) -> Shape:
        """The objects along each dimension."""
        return self.counts_for(self.shape)

    @property
    def object_count(self) -> int:
        return math.prod(self.counts)

    def key(self, position: Position) -> str:
        return self.prefix + self.separator.join(map(str, position))

    def keys(self, cells: Box, folder: str = "") -> list[str]:
        """Those of a box of positions, in C order, each after `folder`."""
        numbers = itertools.product(*(list(map(str, axis)) for axis in cells))
        return list(map((folder + self.prefix).__add__, map(self.separator.join, numbers)))

    def position(self, key: str) -> Position | None:
        """None for any other file."""
        parts = key.removeprefix(self.prefix).split(self.separator) if self.shape else []
        if len(parts) != len(self.shape) or not all(p.isdecimal() and len(p) < 20 for p in parts):
            return None
        position = tuple(map(int, parts))
        return position if self.key(position) == key else None

    def contains(self, position: Position) -> bool:
        return all(map(operator.lt, self.origin(position), self.shape))

    def origin(self, position: Position) -> Shape:
        return tuple(map(operator.mul, position, self.object_shape))

    def cell(self, position: Position) -> Box:
        """All the items of an object, also those beyond the array."""
        return boxes.cell_box(position, self.object_shape)

    def position_of(self, item: Shape) -> Position:
        return tuple(map(operator.floordiv, item, self.object_shape))

    def counts_for(self, shape: Shape) -> Shape:
        """The objects along each dimension, if the array had this shape."""
        return boxes.divided_up(shape, self.object_shape)

    def lengths_within(self, shape: Shape) -> tuple[Shape, ...]:
        """For each axis, the length of each object, cut to this shape."""
        if (count := sum(self.counts_for(shape))) > MAX_LISTED_LENGTHS:
            raise LimitError(f"{count} chunk lengths exceed the limit of {MAX_LISTED_LENGTHS}")
        return tuple(map(Edges.lengths_within, self._edges(), shape))

    def _edges(self) -> tuple[Edges, ...]:
        return tuple(Edges.parse(length, 0) for length in self.object_shape)

    def box(self, position: Position) -> Box:
        """The items of an object that lie within the array."""
        return boxes.overlap(self.cell(position), boxes.whole(self.shape))

    def touched(self, box: Box) -> Iterator[Position]:
        return boxes.positions(boxes.cells_of(box, self.object_shape))


class RectilinearGrid(ChunkGrid):
    """Its objects differ in shape, and `object_shape` is that of the largest."""

    is_regular = False

    def __init__(self, shape: Shape, axes: tuple[Edges, ...], keys: KeyEncoding) -> None:
        super().__init__(shape, tuple(axis.longest for axis in axes), keys)
        self.axes = axes

    def _edges(self) -> tuple[Edges, ...]:
        return self.axes

    def origin(self, position: Position) -> Shape:
        return tuple(axis.start for axis in self.cell(position))

    def cell(self, position: Position) -> Box:
        return tuple(map(Edges.span, self.axes, position))

    def position_of(self, item: Shape) -> Position:
        return tuple(map(Edges.position_of, self.axes, item))

    def counts_for(self, shape: Shape) -> Shape:
        pairs = zip(self.axes, shape, strict=True)
        return tuple(length and axis.position_of(length - 1) + 1 for axis, length in pairs)

    def touched(self, box: Box) -> Iterator[Position]:
        first = self.position_of(tuple(axis.start for axis in box))
        ends = self.counts_for(tuple(axis.stop for axis in box))
        return boxes.positions(tuple(map(range, first, ends)))
