"""An open array's chunks. file_engine.py and object_engine.py do the work for their stores.

A reader or a writer checks that the array's document is still the one that it loaded. A writer
that missed an append would otherwise drop the new rows, and either could take the chunks of an
array that has replaced this one for its own.
"""

from __future__ import annotations

import abc
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard._native import (
    HANDLE,
    Cache,
    Context,
    Grid,
    ItemTable,
    Layout,
    Options,
    Packer,
    Result,
    Split,
    StoredBytes,
    View,
)
from pyshard.engine import chunk_cache, claims, node_documents
from pyshard.engine.guard import is_same_write
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import ExistsError, MetadataError, ShrunkError, StaleMetadataError, StoreError
from pyshard.format import documents, selections
from pyshard.format.boxes import Box, Shape
from pyshard.format.codecs.layouts import make_layout
from pyshard.format.grid import ChunkGrid, Position
from pyshard.format.metadata import v2, v3
from pyshard.format.model import ArrayMetadata
from pyshard.format.types import dtypes
from pyshard.stores import Location, Version
from pyshard.stores.location import run_reads

MOST_READS = 20  # of the same items, while the document keeps changing
WITNESSES = 16


class State(NamedTuple):
    """One version of the array's document. Threads replace it as a whole."""

    node: Node
    metadata: ArrayMetadata
    grid: ChunkGrid
    guard: Node | None  # the document that reads and writes check
    options: dict[Hashable, Options]  # made as they are needed
    cache: Cache | None = None  # that reads with these options use


class Reach(NamedTuple):
    """What a write may do beyond the shape that the array has."""

    bounds: Shape | None  # it may drop what lies beyond these; None keeps everything
    check_claim: Callable[[], None] | None = None  # given by the holder of the array's claim
    prefer_appending: bool = False
    follows_a_stall: bool = False  # then fill is stored, so that the stalled holder's puts fail

    @property
    def is_claimed(self) -> bool:
        return self.check_claim is not None


KEEP_ALL = Reach(None)

Attempt = Callable[[State, Reach], None]


class NewShard(NamedTuple):
    """A shard that is written piece by piece. It must be closed, also after `publish`."""

    packer: Packer
    publish: Callable[[], None]
    close: Callable[[], None]


def parse_metadata(node: Node) -> ArrayMetadata:
    with documents.located(node.where):
        return (v3 if node.zarr_format == 3 else v2).parse(node.document)


class Engine(abc.ABC):
    """An array that a job is still filling has no stored document. It checks `owner`, the job's
    placeholder, instead. With `chunks_at`, the chunks are there and nothing is checked."""

    def __init__(
        self, node: Node, settings: Settings, owner: Node | None, chunks_at: Location | None
    ) -> None:
        self.settings, self.store = settings, chunks_at or node.store
        self.owner, self.chunks_at = owner, chunks_at
        self._set_state(self._state_of(node))
        self._has_shrunk = False
        metadata = self.metadata
        self.dtype, self.object_shape = metadata.dtype, metadata.encoding.shape
        self.is_variable = dtypes.is_variable(self.dtype)
        self.object_bytes = math.prod(self.object_shape) * self.dtype.itemsize
        self.layout = self.make_layout(self.new_table())
        self._native_grid: Grid | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.node, self.settings, self.owner, self.chunks_at)

    def with_settings(self, settings: Settings) -> Engine:
        if settings == self.settings:
            return self
        return type(self)(self.node, settings, self.owner, self.chunks_at)

    @property
    def node(self) -> Node:
        return self.state.node

    @property
    def metadata(self) -> ArrayMetadata:
        return self.state.metadata

    @property
    def grid(self) -> ChunkGrid:
        return self.state.grid

    @property
    def decoded_shape(self) -> Shape:
        """What is decoded at once: a chunk, or all of a shard that is compressed as a whole."""
        return self.metadata.chunks if self.layout.index_count else self.object_shape

    def _state_of(self, node: Node) -> State:
        metadata = parse_metadata(node)
        grid = ChunkGrid(metadata.shape, metadata.encoding.shape, metadata.keys)
        return State(node, metadata, grid, None if self.chunks_at else self.owner or node, {})

    def _set_state(self, state: State) -> None:
        self.state = self._caching_state = state
        if not dtypes.is_variable(state.metadata.dtype):  # whose handles last for only one read
            self._caching_state = state._replace(options={}, cache=self.settings.cache)

    def adopt(self, node: Node) -> State:
        """Goes on with another version of the document, if that is still this array's."""
        old = self.state
        if node.raw == old.node.raw:
            return old
        new = self._state_of(node)
        if not new.metadata.stores_like(old.metadata):
            raise MetadataError(f"{node.where}: the array has been replaced since it was opened")
        self._has_shrunk |= any(map(operator.lt, new.metadata.shape, old.metadata.shape))
        self._set_state(new)
        return new

    def refresh(self) -> State:
        if self.owner is None:
            return self.adopt(node_documents.reload(self.node))
        if node_documents.read_bytes(self.owner.store, self.owner.key) != self.owner.raw:
            raise ExistsError(f"{self.store}: another job has taken it over")
        return self.state

    def _check_bounds(self, views: Sequence[View]) -> None:
        def fit(shape: Shape) -> bool:
            tops = ((top for _, top in selections.bounds_of(view)) for view in views)
            return all(all(map(operator.lt, each, shape)) for each in tops)

        if self.settings.bounded and not fit(self.metadata.shape):
            shape = self.refresh().metadata.shape  # it may have grown again
            if not fit(shape):
                raise ShrunkError(
                    f"{self.store}: out of bounds, since the array has shrunk to {shape}"
                )

    def new_table(self) -> ItemTable | None:
        return ItemTable(self.metadata.fill, str(self.store)) if self.is_variable else None

    def make_layout(self, table: ItemTable | None, store_fill: bool | None = None) -> Layout:
        store_fill = True if self.settings.store_fill else store_fill
        return make_layout(self.metadata, self.node.where, table, store_fill)

    def fresh_layout(self) -> Layout:
        """For one operation. Variable-length items that it decodes are freed with it."""
        return self.make_layout(self.new_table()) if self.is_variable else self.layout

    def _grid_for(self, table: ItemTable | None, store_fill: bool | None = None) -> Grid:
        is_usual = table is None and store_fill is None
        if is_usual and self._native_grid:
            return self._native_grid
        layout = self.layout if is_usual else self.make_layout(table, store_fill)
        grid = Grid(layout, str(self.store), self.grid.prefix, self.grid.separator)
        if is_usual:
            self._native_grid = grid
        return grid

    def options(self, state: State, reach: Reach = KEEP_ALL) -> Options:
        key = reach.bounds, reach.is_claimed, reach.prefer_appending
        if (known := state.options.get(key)) is None:
            context = self._context(state, reach)
            if state.cache:
                context, metadata = context or Context(), state.metadata
                number = chunk_cache.array_number(self.store, metadata)
                context.use_cache(state.cache, number, metadata.shape)
            known = state.options[key] = Options(
                self.store.stats.counters,
                threads=self.settings.threads,
                durable=self.settings.durable or reach.is_claimed,  # a new shape depends on it
                rewrite=self.settings.rewrite,
                bounds=reach.bounds,
                context=context,
            )
        return known

    def _context(self, state: State, reach: Reach) -> Context | None:
        """Returns what libshard needs to notice that the array's document has changed."""
        return None

    def read(
        self, views: Sequence[View], pending: Sequence[View] = (), cached: bool = False
    ) -> None:
        """No view may be empty. `pending` are writes to read as if they were stored.

        Only reads that users ask for are `cached`. A job plans to need each chunk once.
        """
        targets, table = views, self.new_table() if self.is_variable else None
        if table:
            views = _with_buffers(views, lambda buffer: np.zeros(buffer.shape, HANDLE))
            pending = _as_handles(pending, table)
        grid, state = self._grid_for(table), self._caching_state if cached else self.state
        if self._has_shrunk:
            self._check_bounds(views)
        everything = [*pending, *views] if pending else views
        try:
            self._read(grid, everything, len(pending), state)
        except StaleMetadataError:
            self._read_again(grid, everything, len(pending))
            self._check_bounds(views)
        if table:
            for target, found in zip(targets, views, strict=True):
                table.values(found.buffer, target.buffer)

    def _read_again(self, grid: Grid, views: Sequence[View], pending: int) -> None:
        """For a read during which the document changed, if only to the same bytes.

        Beside a busy appender, the document may never stay the same for a whole read. But whoever
        replaces an array deletes all its objects, so one that has stayed is a witness against that.
        """
        parts = itertools.chain.from_iterable(Split(grid, views, pending).batches())
        keys = [part.key for part in itertools.islice(parts, WITNESSES)]

        def document() -> Node:
            if self.owner:
                return self.refresh().node
            self.adopt(node := node_documents.reload(self.node))
            return node

        witnesses: list[Version | None] = []
        for _ in range(MOST_READS):
            before = document()
            self._read(grid, views, pending, self.state._replace(guard=None, options={}))
            after = document()
            if before.raw == after.raw and is_same_write(before.version, after.version):
                return
            earlier, witnesses = witnesses, run_reads(self.store, self.store.version, keys)
            stayed = list(map(is_same_write, earlier, witnesses))
            if any(is_same and version for is_same, version in zip(stayed, earlier, strict=False)):
                return
            if stayed and all(stayed) and before.raw != after.raw:  # none of them is stored
                return
        raise MetadataError(f"{self.node.where}: the array kept being replaced during the read")

    def write(self, views: Sequence[View], reach: Reach | None = None) -> None:
        """No view may be empty. It follows changes to the shape and the attributes."""
        store_fill = True if reach and reach.follows_a_stall else None
        attempt, state = self.prepare_write(views, store_fill), self.state
        keeps_all = not self.settings.bounded
        while True:
            if not self.owner and claims.check_not_moving(state.node, self.settings):
                state = self.refresh()
                continue
            if self._has_shrunk and reach is None:
                self._check_bounds(views)
            try:
                return attempt(state, reach or Reach(None if keeps_all else state.metadata.shape))
            except StaleMetadataError:
                before, state = state, self.refresh()
                keeps_all |= state.node.raw == before.node.raw  # so it was an append's claim
                if reach and reach.check_claim and state.metadata.shape != before.metadata.shape:
                    reach.check_claim()
                    raise StoreError(
                        f"{self.store}: a writer that takes no claim changed its shape to "
                        f"{state.metadata.shape}, so the new rows were not added"
                    ) from None

    def prepare_write(self, views: Sequence[View], store_fill: bool | None = None) -> Attempt:
        """An attempt raises StaleMetadataError if the guard fails. The next writes what is left."""
        table = self.new_table()
        views = _as_handles(views, table) if table else views
        return self._prepare_write(self._grid_for(table, store_fill), views, table)

    def stored_objects(self) -> dict[Position, int]:
        """The size of every object that exists, also beyond the array's shape. Needs a listing."""
        found = ((self.grid.position(key), size) for key, size in self.store.walk())
        return dict(sorted((position, size) for position, size in found if position is not None))

    def stored_positions(self, others: set[str] | None = None) -> Iterator[Position]:
        """Likewise, in bounded memory. The keys of any other files are added to `others`."""
        grid = self.grid
        for key in self.store.keys():  # noqa: SIM118
            if (position := grid.position(key)) is not None:
                yield position
            elif others is not None:
                others.add(key)

    @abc.abstractmethod
    def _read(self, grid: Grid, views: Sequence[View], pending: int, state: State) -> None: ...

    @abc.abstractmethod
    def _prepare_write(
        self, grid: Grid, views: Sequence[View], table: ItemTable | None
    ) -> Attempt: ...

    @abc.abstractmethod
    def whole_object(self, key: str) -> str | list[StoredBytes]:
        """Where libshard finds all of one object."""

    @abc.abstractmethod
    def rework(self, key: str, operation: Callable[..., Result]) -> tuple[int, Result]:
        """Applies compact or repair to an object. Returns its old size and the result."""

    @abc.abstractmethod
    def new_shard(self, position: Position, buffer_bytes: int) -> NewShard:
        """A replacement, whatever is there. StaleMetadataError if the guard or a claim forbids."""

    def is_known_absent(self, box: Box) -> bool:
        """Whether none of a box's objects exists. False if asking costs as much as reading."""
        return False


def _with_buffers(views: Sequence[View], convert: Callable[[np.ndarray], np.ndarray]) -> list[View]:
    return [View(convert(view.buffer), view.axes, view.dims, view.points) for view in views]


def _as_handles(views: Sequence[View], table: ItemTable) -> list[View]:
    """Views of variable-length values, as views of their handles."""
    return _with_buffers(
        views,
        lambda values: np.broadcast_to(
            table.handles(selections.without_repeats(values)), values.shape
        ),
    )
