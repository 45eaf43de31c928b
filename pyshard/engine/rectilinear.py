"""An array whose objects differ in shape. Each block of equal ones goes to an ordinary engine."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from pyshard import _native
from pyshard._native import Layout, LayoutSpec, ObjectViews, Result, StoredBytes, View
from pyshard.engine import runs
from pyshard.engine.base import Attempt, Engine, Reach, State
from pyshard.engine.executor import run_to_the_end
from pyshard.engine.files import FileEngine
from pyshard.engine.node_documents import Node
from pyshard.engine.objects import MAX_BYTES_IN_FLIGHT, ObjectEngine
from pyshard.engine.runs import Block
from pyshard.engine.settings import Settings
from pyshard.errors import StaleMetadataError, UnsupportedError
from pyshard.format import boxes, documents
from pyshard.format.boxes import Box, Shape
from pyshard.format.codecs import chains
from pyshard.format.edges import Edges
from pyshard.format.grid import ChunkGrid, Position, RectilinearGrid
from pyshard.format.model import MAX_EXTENT
from pyshard.stores import Location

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
        engine.adopt(self.node)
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
        wanted, unstored = runs.cut(views, _axes(state)), runs.cut(pending, _axes(state))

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
            for block, pieces in runs.cut(views, axes).items():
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
