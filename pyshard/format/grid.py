"""How an array is cut into stored objects, and what their keys are."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import operator
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pyshard.errors import LimitError
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape

_END = 1 << 62


class Run(NamedTuple):
    """Neighbouring objects of one length."""

    length: int
    position: int  # of the first
    start: int
    stop: int

    @property
    def shift(self) -> int:
        """What moves its coordinates to where a regular grid has the same positions."""
        return self.position * self.length - self.start


class Edges:
    """The lengths of the objects along one axis of a rectilinear grid.

    Beyond those that the document lists, the last length repeats. An append stores its rows
    before it changes the document, and so every writer must know where they go.
    """

    def __init__(self, counted: Iterable[tuple[int, int]], is_endless: bool = False) -> None:
        self.runs: list[Run] = []
        position = start = 0
        for length, group in itertools.groupby(counted, lambda pair: pair[0]):
            count = sum(count for _, count in group)
            self.runs.append(Run(length, position, start, start + length * count))
            position, start = position + count, start + length * count
        if start > _END or position * max(run.length for run in self.runs) > _END:
            raise LimitError("'chunk_shapes' exceeds the limit of 2**62 in a dimension")
        self.is_endless, self.listed_end = is_endless, _END if is_endless else start
        last = self.runs[-1]
        self.runs[-1] = last._replace(stop=_END - max(last.shift, 0))
        self.starts = [run.start for run in self.runs]
        self._positions = [run.position for run in self.runs]

    @classmethod
    def parse(cls, given: object, extent: int) -> Edges:
        """Takes a length, or a list of lengths and of pairs of a length and a count."""
        is_endless = not isinstance(given, list | tuple)
        items = given if isinstance(given, list | tuple) else [given]
        pairs = [tuple(each) if isinstance(each, list | tuple) else (each, 1) for each in items]
        if not pairs or not all(
            len(pair) == 2 and all(type(n) is int and n > 0 for n in pair) for pair in pairs
        ):
            raise ValueError(f"'chunk_shapes' must hold integers from 1 up, not {given!r:.200}")
        edges = cls(pairs, is_endless)
        if edges.listed_end < extent:
            raise ValueError(
                f"the lengths in 'chunk_shapes' add up to {edges.listed_end}, "
                f"along an axis of {extent}"
            )
        return edges

    def to_json(self, extent: int) -> int | list[int | list[int]]:
        """Lists as many lengths as an axis of `extent` needs, and never fewer than it had."""
        if self.is_endless:
            return self.runs[0].length
        end = self.position_of(max(extent, self.listed_end) - 1) + 1
        counts = [b - a for a, b in itertools.pairwise([*self._positions, end])]
        pairs = zip(self.runs, counts, strict=True)
        return [run.length if count == 1 else [run.length, count] for run, count in pairs]

    def lengths_within(self, extent: int) -> tuple[int, ...]:
        """Returns the length of each object, with the last cut at the end of the axis."""
        lengths: list[int] = []
        for run in self.runs:
            whole, rest = divmod(max(min(run.stop, extent) - run.start, 0), run.length)
            lengths += [run.length] * whole
            if rest:
                lengths.append(rest)
        return tuple(lengths)

    @property
    def longest(self) -> int:
        return max(run.length for run in self.runs)

    def run_number(self, coordinate: int) -> int:
        return bisect.bisect_right(self.starts, coordinate) - 1

    def position_of(self, coordinate: int) -> int:
        run = self.runs[self.run_number(coordinate)]
        return run.position + (coordinate - run.start) // run.length

    def span(self, position: int) -> range:
        run = self.runs[bisect.bisect_right(self._positions, position) - 1]
        start = run.start + (position - run.position) * run.length
        return range(start, start + run.length)

    def agrees_with(self, other: Edges) -> bool:
        """Whether they cut alike as far as both are listed, as before and after a resize."""
        end = min(self.listed_end, other.listed_end)
        ours, theirs = (
            [(run.start, run.length) for run in each.runs if run.start < end]
            for each in (self, other)
        )
        return ours == theirs


MAX_LISTED_LENGTHS = 1 << 22

Position = tuple[int, ...]


class KeyEncoding(NamedTuple):
    prefixed: bool  # with "c", as in v3's default
    separator: str


@functools.lru_cache(64)
def _key_pattern(prefix: str, separator: str, ndim: int) -> re.Pattern[str]:
    """Matches only the one spelling that `key` gives, with numbers that fit in 64 bits."""
    return re.compile(
        re.escape(prefix) + re.escape(separator).join(["(0|[1-9][0-9]{0,18})"] * ndim)
    )


class ChunkGrid:
    """An "object" is a shard, or a chunk of an unsharded array. Its key is `prefix`, and then the
    numbers of its position with `separator` between them."""

    is_regular = True

    def __init__(self, shape: Shape, object_shape: Shape, keys: KeyEncoding) -> None:
        self.shape, self.object_shape, self._separator = shape, object_shape, keys.separator
        if shape:
            self.prefix = f"c{keys.separator}" if keys.prefixed else ""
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
        """Returns the keys of a box of positions, in C order, each after `folder`."""
        numbers = itertools.product(*(list(map(str, axis)) for axis in cells))
        return list(map((folder + self.prefix).__add__, map(self.separator.join, numbers)))

    def keys_of(self, positions: Iterable[Position]) -> list[str]:
        separator = self.separator  # which may take requests
        return [self.prefix + separator.join(map(str, each)) for each in positions]

    def position(self, key: str) -> Position | None:
        """Returns the position that a key stands for, or None if it is any other file's."""
        found = _key_pattern(self.prefix, self.separator, len(self.shape)).fullmatch(key)
        return tuple(map(int, found.groups())) if found else None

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
        return tuple(map(Edges.lengths_within, self.edges, shape))

    @functools.cached_property
    def edges(self) -> tuple[Edges, ...]:
        return tuple(Edges.parse(length, 0) for length in self.object_shape)

    def box(self, position: Position) -> Box:
        """The items of an object that lie within the array."""
        return boxes.overlap(self.cell(position), boxes.whole(self.shape))

    def cells_of(self, box: Box) -> Box:
        """The positions that a box touches. It is not empty."""
        return boxes.cells_of(box, self.object_shape)

    def touched(self, box: Box) -> Iterator[Position]:
        return boxes.positions(self.cells_of(box))


class RectilinearGrid(ChunkGrid):
    """Its objects differ in shape, and `object_shape` is that of the largest."""

    is_regular = False

    def __init__(self, shape: Shape, axes: tuple[Edges, ...], keys: KeyEncoding) -> None:
        super().__init__(shape, tuple(axis.longest for axis in axes), keys)
        self.axes = self.edges = axes

    def origin(self, position: Position) -> Shape:
        return tuple(axis.start for axis in self.cell(position))

    def cell(self, position: Position) -> Box:
        return tuple(map(Edges.span, self.axes, position))

    def position_of(self, item: Shape) -> Position:
        return tuple(map(Edges.position_of, self.axes, item))

    def counts_for(self, shape: Shape) -> Shape:
        pairs = zip(self.axes, shape, strict=True)
        return tuple(length and axis.position_of(length - 1) + 1 for axis, length in pairs)

    def cells_of(self, box: Box) -> Box:
        first = self.position_of(tuple(axis.start for axis in box))
        ends = self.counts_for(tuple(axis.stop for axis in box))
        return tuple(map(range, first, ends))
