"""An array whose objects differ in shape. Each block of equal ones goes to a RegularEngine.

A *block* is one run of equal objects along each axis. Its coordinates are shifted, so that a
regular grid of its objects' shape gives them the positions, and so the keys, that they have.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import EllipsisType
from typing import NamedTuple, TypeVar

import numpy as np

from pyshard import errands
from pyshard._native import Layout, Listed, Options, Result, StoredBytes, View
from pyshard.engine.base import KEEP_ALL, Attempt, Engine, NewShard, State, WriteScope
from pyshard.engine.objects import MAX_BYTES_IN_FLIGHT
from pyshard.engine.regular import RegularEngine
from pyshard.engine.settings import Settings
from pyshard.errors import StaleMetadataError
from pyshard.executor import run_to_the_end
from pyshard.format import boxes, documents
from pyshard.format.boxes import Box, Shape
from pyshard.format.codecs import chains
from pyshard.format.grid import Edges, Position, Run
from pyshard.format.model import Rectilinear

MOST_SHAPES = 256  # whose engines are kept

T = TypeVar("T")
Block = tuple[Run, ...]


class Piece(NamedTuple):
    """The part of a view in one block."""

    whole: View
    axes: list[range | Listed]
    places: dict[int, slice | np.ndarray]  # of its items, by dimension of the whole's buffer

    def _select(self) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """A view of the buffer, and what to take from that, if coordinates are listed."""
        buffer = self.whole.buffer
        places = [self.places.get(dim, slice(None)) for dim in range(buffer.ndim)]
        slices: list[slice | EllipsisType] = [
            place if isinstance(place, slice) else slice(None) for place in places
        ]
        sliced = buffer[(*slices, ...)]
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


# A run that an axis of a view touches, its coordinates there, and their places in the buffer.
AxisPart = tuple[Run, range | Listed, slice | np.ndarray]


def _listed_parts(axis: Listed, edges: Edges) -> Iterator[AxisPart]:
    first = 0
    while first < len(axis.coords):
        run = edges.runs[edges.run_number(int(axis.coords[first]))]
        end = max(int(np.searchsorted(axis.coords, run.stop)), first + 1)
        yield run, _listed(axis.coords[first:end], run), axis.positions[first:end]
        first = end


def _range_parts(axis: range, edges: Edges) -> Iterator[AxisPart]:
    coords = axis if axis.step > 0 else axis[::-1]
    first, count = 0, len(coords)
    while first < count:
        run = edges.runs[edges.run_number(coords[first])]
        end = count if run is edges.runs[-1] else len(range(coords[0], run.stop, coords.step))
        end = min(end, count)
        part = range(coords[first] + run.shift, coords[end - 1] + run.shift + 1, coords.step)
        if axis.step > 0:
            yield run, part, slice(first, end)
        else:
            yield run, part[::-1], slice(count - end, count - first)
        first = end


def _axis_parts(axis: range | Listed, edges: Edges) -> Iterator[AxisPart]:
    return _listed_parts(axis, edges) if isinstance(axis, Listed) else _range_parts(axis, edges)


def _pieces(view: View, choices: Iterable[Iterable[AxisPart]]) -> Iterator[tuple[Block, Piece]]:
    for parts in itertools.product(*choices):
        block, coords, places = zip(*parts, strict=True)
        by_dim = {dim: at for dim, at in zip(view.dims, places, strict=True) if dim is not None}
        yield block, Piece(view, list(coords), by_dim)


def _point_pieces(view: View, axes: Sequence[Edges]) -> Iterator[tuple[Block, Piece]]:
    pairs = list(zip(view.axes, axes, strict=True))
    numbers = np.array(
        [
            np.searchsorted(e.starts, a.coords, "right") - 1
            for a, e in pairs
            if isinstance(a, Listed)
        ]
    )
    order = np.lexsort(numbers)  # it is stable, so the last of repeated points still wins
    changes = np.flatnonzero(np.diff(numbers[:, order]).any(axis=0)) + 1

    def parts(axis: range | Listed, edges: Edges, members: np.ndarray) -> Iterable[AxisPart]:
        if isinstance(axis, range):
            return _range_parts(axis, edges)
        run = edges.runs[edges.run_number(int(axis.coords[members[0]]))]
        return [(run, _listed(axis.coords[members], run), axis.positions[members])]

    for members in np.split(order, changes):
        yield from _pieces(view, [parts(axis, edges, members) for axis, edges in pairs])


def _box_pieces(view: View, axes: Sequence[Edges]) -> Iterator[tuple[Block, Piece]]:
    return _pieces(view, map(_axis_parts, view.axes, axes))


def cut(views: Sequence[View], axes: Sequence[Edges]) -> dict[Block, list[Piece]]:
    """The pieces in each block are in the order of their views."""
    blocks: dict[Block, list[Piece]] = {}
    for view in views:
        for block, piece in (_point_pieces if view.points else _box_pieces)(view, axes):
            blocks.setdefault(block, []).append(piece)
    return blocks


def _grid_of(state: State) -> Rectilinear:
    assert state.metadata.rectilinear
    return state.metadata.rectilinear


def _shifted(shape: Shape, block: Block) -> Shape:
    """Returns where an array of this shape ends in a block's coordinates."""
    return tuple(
        min(max(length, run.start), run.stop) + run.shift
        for length, run in zip(shape, block, strict=True)
    )


class RectilinearEngine(Engine):
    """`largest` is the engine for the largest objects. Those for other shapes are made from it."""

    def __init__(self, largest: RegularEngine) -> None:
        super().__init__(largest.document, largest.settings, largest.encoding)
        self.writes_in_place = largest.writes_in_place
        self._largest = largest
        self._engines: dict[Shape, RegularEngine] = {}

    def __reduce__(self) -> tuple[type[RectilinearEngine], tuple[RegularEngine]]:
        return RectilinearEngine, (self._largest,)

    def with_settings(self, settings: Settings) -> Engine:
        if settings == self.settings:
            return self
        return RectilinearEngine(self._largest.with_settings(settings))

    def _engine_of(self, shape: Shape) -> RegularEngine:
        if (engine := self._engines.get(shape)) is None:
            state = self.state
            if len(self._engines) >= MOST_SHAPES:
                self._engines = {}
                state.options.clear()
            with documents.located(state.node.where):
                encoding = chains.parse(_grid_of(state).codecs, shape, state.metadata.fill)
            engine = self._engines[shape] = self._largest.with_encoding(encoding)
        return engine

    def _engine_for(self, block: Block) -> RegularEngine:
        return self._engine_of(tuple(run.length for run in block))

    def _engine_at(self, position: Position) -> RegularEngine:
        return self._engine_of(boxes.shape_of(self.grid.cell(position)))

    def _each(self, function: Callable[[Block], T], blocks: Sequence[Block]) -> list[T]:
        workers = max(min(self._largest.concurrency, len(blocks)), 1)
        return run_to_the_end(workers, function, blocks, self.object_bytes, MAX_BYTES_IN_FLIGHT)

    def read(
        self, views: Sequence[View], pending: Sequence[View] = (), cached: bool = False
    ) -> None:
        state = self.state
        if self.document.has_shrunk:
            self._check_bounds(views)
        wanted, unstored = cut(views, _grid_of(state).axes), cut(pending, _grid_of(state).axes)

        def read_block(block: Block) -> None:
            errands.check()  # libshard polls only in long calls
            parts = [piece.view() for piece in wanted[block]]
            writes = [piece.view() for piece in unstored.get(block, ())]
            self._engine_for(block).read(parts, writes, cached)
            for piece, part in zip(wanted[block], parts, strict=True):
                piece.put_back(part)

        self._each(read_block, list(wanted))
        if self.state is not state:
            self._check_bounds(views)

    def prepare_write(self, views: Sequence[View], store_fill: bool | None = None) -> Attempt:
        def prepare(axes: Sequence[Edges]) -> dict[Block, Attempt]:
            return {
                block: self._engine_for(block).prepare_write([p.view() for p in pieces], store_fill)
                for block, pieces in cut(views, axes).items()
            }

        axes = _grid_of(self.state).axes
        left = prepare(axes)

        def write_block(state: State, scope: WriteScope, block: Block) -> None:
            errands.check()
            bounds = scope.bounds and _shifted(scope.bounds, block)
            with contextlib.suppress(StaleMetadataError):
                # The options for these bounds are of no use to another block, and are not kept.
                left[block](state._replace(options={}), scope._replace(bounds=bounds))
                del left[block]

        def attempt(state: State, scope: WriteScope) -> None:
            nonlocal axes, left
            now = _grid_of(state).axes
            if [axis.runs for axis in now] != [axis.runs for axis in axes]:
                axes, left = now, prepare(now)  # another library has added lengths
            self._each(functools.partial(write_block, state, scope), list(left))
            if left:
                raise StaleMetadataError(state.node.where)

        return attempt

    @property
    def decoded_shape(self) -> Shape:
        return self.metadata.chunks

    def options(self, state: State, scope: WriteScope = KEEP_ALL) -> Options:
        return self._largest.options(state, scope)

    def layout_at(self, position: Position) -> Layout:
        return self._engine_at(position).layout_at(position)

    def whole_object(self, position: Position) -> str | list[StoredBytes]:
        return self._engine_at(position).whole_object(position)

    def rework(self, position: Position, operation: Callable[..., Result]) -> tuple[int, Result]:
        return self._engine_at(position).rework(position, operation)

    def new_shard(self, position: Position, buffer_bytes: int) -> NewShard:
        return self._engine_at(position).new_shard(position, buffer_bytes)

    def is_known_absent(self, box: Box) -> bool:
        return self._largest.is_known_absent(box)
