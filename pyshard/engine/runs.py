"""Cuts views at the places where the objects of a rectilinear grid change their shape.

A *block* is one run of equal objects along each axis. Its coordinates are shifted, so that a
regular grid of its objects' shape gives them the positions, and so the keys, that they have.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard._native import Listed, View
from pyshard.format.edges import Edges, Run

Block = tuple[Run, ...]


class Piece(NamedTuple):
    """The part of a view in one block."""

    whole: View
    axes: list[range | Listed]
    places: dict[int, slice | np.ndarray]  # of its items, by dimension of the whole's buffer

    def _select(self) -> tuple[np.ndarray, Any]:
        """A view of the buffer, and what to take from that, if coordinates are listed."""
        buffer = self.whole.buffer
        places = [self.places.get(dim, slice(None)) for dim in range(buffer.ndim)]
        slices: Any = (*(p if isinstance(p, slice) else slice(None) for p in places), ...)
        sliced = buffer[slices]
        if all(isinstance(place, slice) for place in places):
            return sliced, None
        pairs = zip(places, sliced.shape, strict=True)
        return sliced, np.ix_(*(np.arange(n) if isinstance(p, slice) else p for p, n in pairs))

    def view(self) -> View:
        """Listed items are copied into a buffer of their own."""
        sliced, key = self._select()
        buffer = sliced if key is None else np.ascontiguousarray(sliced[key])
        return View(buffer, self.axes, self.whole.dims, self.whole.points)

    def put_back(self, view: View) -> None:
        """After reading into `view()`."""
        sliced, key = self._select()
        if key is not None:
            sliced[key] = view.buffer


def _listed(coords: np.ndarray, run: Run) -> Listed:
    return Listed(coords + run.shift, np.arange(len(coords)))


def _axis_parts(axis: range | Listed, edges: Edges) -> Iterator[tuple[Run, Any, Any]]:
    """Each run that it touches, its coordinates there, and their places in the buffer."""
    is_backward = isinstance(axis, range) and axis.step < 0
    coords: Any = axis.coords if isinstance(axis, Listed) else axis[:: -1 if is_backward else 1]
    first, count = 0, len(coords)
    while first < count:
        run = edges.runs[edges.run_number(int(coords[first]))]
        if isinstance(axis, Listed):
            end = max(int(np.searchsorted(coords, run.stop)), first + 1)
            yield run, _listed(coords[first:end], run), axis.positions[first:end]
        else:
            end = count if run is edges.runs[-1] else len(range(coords[0], run.stop, coords.step))
            end = min(end, count)
            part = range(coords[first] + run.shift, coords[end - 1] + run.shift + 1, coords.step)
            if is_backward:
                yield run, part[::-1], slice(count - end, count - first)
            else:
                yield run, part, slice(first, end)
        first = end


def _point_pieces(view: View, axes: Sequence[Edges]) -> Iterator[tuple[Block, Piece]]:
    lists = [axis for axis in view.axes if isinstance(axis, Listed)]
    numbers = np.array(
        [np.searchsorted(e.starts, a.coords, "right") - 1 for a, e in zip(lists, axes, strict=True)]
    )
    order = np.lexsort(numbers)  # it is stable, so the last of repeated points still wins
    changes = np.flatnonzero(np.diff(numbers[:, order]).any(axis=0)) + 1
    for members in np.split(order, changes):
        block = tuple(e.runs[n] for e, n in zip(axes, numbers[:, members[0]], strict=True))
        parts = [_listed(a.coords[members], run) for a, run in zip(lists, block, strict=True)]
        yield block, Piece(view, [*parts], {0: lists[0].positions[members]})


def _box_pieces(view: View, axes: Sequence[Edges]) -> Iterator[tuple[Block, Piece]]:
    for parts in itertools.product(*map(_axis_parts, view.axes, axes)):
        block, coords, places = zip(*parts, strict=True)
        by_dim = {dim: at for dim, at in zip(view.dims, places, strict=True) if dim is not None}
        yield block, Piece(view, list(coords), by_dim)


def cut(views: Sequence[View], axes: Sequence[Edges]) -> dict[Block, list[Piece]]:
    """The pieces in each block are in the order of their views."""
    blocks: dict[Block, list[Piece]] = {}
    for view in views:
        for block, piece in (_point_pieces if view.points else _box_pieces)(view, axes):
            blocks.setdefault(block, []).append(piece)
    return blocks
