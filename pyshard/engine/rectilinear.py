"""An array whose objects differ in shape. Each block of equal ones goes to an ordinary engine.

A *block* is one run of equal objects along each axis. Its coordinates are shifted, so that a
regular grid of its objects' shape gives them the positions, and so the keys, that they have.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from pyshard import _native
from pyshard._native import Layout, LayoutSpec, Listed, ObjectViews, Result, StoredBytes, View
from pyshard.engine.base import Attempt, Engine, Reach, State
from pyshard.engine.files import FileEngine
from pyshard.engine.node_documents import Node
from pyshard.engine.objects import MAX_BYTES_IN_FLIGHT, ObjectEngine
from pyshard.engine.settings import Settings
from pyshard.errors import StaleMetadataError, UnsupportedError
from pyshard.executor import run_to_the_end
from pyshard.format import boxes, documents
from pyshard.format.boxes import Box, Shape
from pyshard.format.codecs import chains
from pyshard.format.grid import ChunkGrid, Edges, Position, RectilinearGrid, Run
from pyshard.format.model import MAX_EXTENT
from pyshard.stores import Location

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


MOST_SHAPES = 256  # whose engines are kept
WORTH_THREADS = 128 << 10  # bytes of an object

T = TypeVar("T")


class _OneShape(Engine):
    """The objects of one shape, as if they were a regular array without an end."""

    def __init__(self, whole: RectilinearEngine, shape: Shape) -> None:
        self._whole, self._shape = whole, shape
        settings = whole.settings._replace(bounded=False)
        super().__init__(whole.node, settings, whole.owner, whole.chunks_at)

    def _state_of(self, node: Node) -> State:
        state = self._whole.state
        metadata, endless = state.metadata, (MAX_EXTENT,) * len(self._shape)
        assert metadata.rectilinear
        with documents.located(node.where):
            encoding = chains.parse(metadata.rectilinear.codecs, self._shape, metadata.fill)
        return state._replace(
            metadata=metadata._replace(shape=endless, encoding=encoding, rectilinear=None),
            grid=ChunkGrid(endless, self._shape, metadata.keys),
            options={},
        )

    def adopt(self, node: Node) -> State:
        self._whole.adopt(node)
        return super().adopt(node)

    def refresh(self) -> State:
        return self.adopt(self._whole.refresh().node)


class _OneShapeOfFiles(_OneShape, FileEngine):
    pass


class _OneShapeOfObjects(_OneShape, ObjectEngine):
    def _check_for(
        self, part: ObjectViews, state: State, reach: Reach, since: float | None = None
    ) -> None:
        """An endless shape cannot tell whether the object is still within the array."""
        super()._check_for(part, state, reach, since)
        if self._whole.has_shrunk and self._whole.node.raw != state.node.raw:
            raise StaleMetadataError(state.node.where)


def _refuse(where: Any) -> NoReturn:
    raise UnsupportedError(f"{where}: this needs a regular chunk grid; convert the array first")


class _NoLayout(Layout):
    """No one layout fits all objects. To planners, this one has no index to look at."""

    def __init__(self, where: str) -> None:
        super().__init__(LayoutSpec((), (), (), fill=b"\0"), where)
        self._where = where

    @property
    def c(self) -> Any:
        _refuse(self._where)


def _axes(state: State) -> tuple[Edges, ...]:
    assert state.metadata.rectilinear
    return state.metadata.rectilinear.axes


def _shifted(shape: Shape, block: Block) -> Shape:
    return tuple(
        min(max(length, run.start), run.stop) + run.shift
        for length, run in zip(shape, block, strict=True)
    )


class RectilinearEngine(Engine):
    def __init__(
        self, node: Node, settings: Settings, owner: Node | None, chunks_at: Location | None
    ) -> None:
        super().__init__(node, settings, owner, chunks_at)  # which checks the largest layout
        self.layout = _NoLayout(node.where)
        self._engines: dict[Shape, Engine] = {}

    def _state_of(self, node: Node) -> State:
        state = super()._state_of(node)
        if (metadata := state.metadata).rectilinear is None:
            return state  # it is another array's, as the caller will find
        return state._replace(grid=RectilinearGrid(metadata.shape, _axes(state), metadata.keys))

    @property
    def has_shrunk(self) -> bool:
        return self._has_shrunk

    @property
    def decoded_shape(self) -> Shape:
        return self.metadata.chunks

    def _engine_of(self, shape: Shape) -> Engine:
        if (engine := self._engines.get(shape)) is None:
            if len(self._engines) >= MOST_SHAPES:
                self._engines = {}
            kind = _OneShapeOfObjects if self.store.folder is None else _OneShapeOfFiles
            engine = self._engines[shape] = kind(self, shape)
        Engine.adopt(engine, self.node)
        return engine

    def engine_at(self, position: Position) -> Engine:
        """One whose layout fits this object. Only its keys and positions are the array's."""
        return self._engine_of(boxes.shape_of(self.grid.cell(position)))

    def _each(self, function: Callable[[Block], T], blocks: Sequence[Block]) -> list[T]:
        workers = self.store.backend.link.concurrency
        if self.store.folder is not None and self.object_bytes >= WORTH_THREADS:
            workers = self.settings.threads or _native.usable_cpus()
        size = math.prod(self.object_shape) * self.dtype.itemsize
        workers = max(min(workers, len(blocks)), 1)
        return run_to_the_end(workers, function, blocks, size, MAX_BYTES_IN_FLIGHT)

    def read(
        self, views: Sequence[View], pending: Sequence[View] = (), cached: bool = False
    ) -> None:
        state = self.state
        if self._has_shrunk:
            self._check_bounds(views)
        wanted, unstored = cut(views, _axes(state)), cut(pending, _axes(state))

        def read_block(block: Block) -> None:
            parts = [piece.view() for piece in wanted[block]]
            engine = self._engine_of(tuple(run.length for run in block))
            engine.read(parts, [each.view() for each in unstored.get(block, ())], cached)
            for piece, part in zip(wanted[block], parts, strict=True):
                piece.put_back(part)

        self._each(read_block, list(wanted))
        if self.state is not state:
            self._check_bounds(views)

    def prepare_write(self, views: Sequence[View], store_fill: bool | None = None) -> Attempt:
        left: dict[Block, tuple[Engine, Attempt]] = {}
        cut_for: list[Any] = []

        def prepare(axes: Sequence[Edges]) -> None:
            left.clear()
            for block, pieces in cut(views, axes).items():
                engine = self._engine_of(tuple(run.length for run in block))
                left[block] = engine, engine.prepare_write([p.view() for p in pieces], store_fill)
            cut_for[:] = [axis.runs for axis in axes]

        def write_block(state: State, reach: Reach, block: Block) -> bool:
            engine, attempt_block = left[block]
            metadata = engine.metadata._replace(shape=_shifted(state.metadata.shape, block))
            try:
                attempt_block(
                    state._replace(metadata=metadata, grid=engine.grid, options={}),
                    reach._replace(bounds=reach.bounds and _shifted(reach.bounds, block)),
                )
            except StaleMetadataError:
                return False
            del left[block]
            return True

        def attempt(state: State, reach: Reach) -> None:
            if cut_for != [axis.runs for axis in _axes(state)]:  # another library can add lengths
                prepare(_axes(state))
            if not all(self._each(functools.partial(write_block, state, reach), list(left))):
                raise StaleMetadataError(state.node.where)

        prepare(_axes(self.state))
        return attempt

    def _engine_for(self, key: str) -> Engine:
        return self.engine_at(self.grid.position(key) or ())

    def whole_object(self, key: str) -> str | list[StoredBytes]:
        return self._engine_for(key).whole_object(key)

    def rework(self, key: str, operation: Callable[..., Result]) -> tuple[int, Result]:
        return self._engine_for(key).rework(key, operation)

    def is_known_absent(self, box: Box) -> bool:
        keys = map(self.grid.key, self.grid.touched(box))
        return self.store.folder is not None and all(self.store.size_of(k) is None for k in keys)

    def new_shard(self, position: Position, buffer_bytes: int) -> NoReturn:
        _refuse(self.store)

    def _read(self, *_: Any) -> NoReturn:
        _refuse(self.store)

    def _prepare_write(self, *_: Any) -> NoReturn:
        _refuse(self.store)
