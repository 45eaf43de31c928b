"""The lengths of the objects along one axis of a rectilinear grid."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

from pyshard.errors import LimitError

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
    """Beyond those that the document lists, the last length repeats. An append stores its rows
    before it changes the document, and so every writer must know where they go."""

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
    def parse(cls, given: Any, extent: int) -> Edges:
        """A length, or a list of lengths and of pairs of a length and a count."""
        is_endless = not isinstance(given, list | tuple)
        items = [given] if is_endless else given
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

    def to_json(self, extent: int) -> Any:
        """With as many lengths as an axis of `extent` needs, and never fewer than it had."""
        if self.is_endless:
            return self.runs[0].length
        end = self.position_of(max(extent, self.listed_end) - 1) + 1
        counts = [b - a for a, b in itertools.pairwise([*self._positions, end])]
        pairs = zip(self.runs, counts, strict=True)
        return [run.length if count == 1 else [run.length, count] for run, count in pairs]

    def lengths_within(self, extent: int) -> tuple[int, ...]:
        """That of each object, with the last cut at the end of the axis."""
        lengths: list[int] = []
        for run in self.runs:
            whole, rest = divmod(max(min(run.stop, extent) - run.start, 0), run.length)
            lengths += [run.length] * whole + [rest] * bool(rest)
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
