"""Objects that all have one layout: what FileEngine and ObjectEngine have in common."""

from __future__ import annotations

import abc
import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from pyshard._native import HANDLE, Context, Grid, ItemTable, Layout, Options, Split, View
from pyshard.engine import chunk_cache, node_documents
from pyshard.engine.base import (
    KEEP_ALL,
    ArrayDocument,
    Attempt,
    Engine,
    State,
    WriteScope,
    next_moment,
)
from pyshard.engine.guard import is_same_write
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.engine.shared_layouts import layout_of
from pyshard.errors import MetadataError, StaleMetadataError
from pyshard.format import selections
from pyshard.format.boxes import Box, Shape
from pyshard.format.codecs.layouts import make_layout
from pyshard.format.grid import Position
from pyshard.format.model import MAX_EXTENT, Encoding
from pyshard.stores import Version
from pyshard.stores.location import run_reads

MOST_READS = 20  # of the same items, while the document keeps changing
WITNESSES = 16


class RegularEngine(Engine):
    """Given an `encoding`, it serves only the objects of that shape in a rectilinear grid."""

    def __init__(
        self, document: ArrayDocument, settings: Settings, encoding: Encoding | None = None
    ) -> None:
        super().__init__(document, settings, encoding or document.state.metadata.encoding)
        make = functools.partial(self.make_layout, self.new_table())
        self.layout = make() if encoding else layout_of(self.metadata, settings.store_fill, make)
        self.index_size = self.layout.index_size if self.layout.index_count else 0
        # The handles of variable-length items last for only one read, so they cannot be kept.
        self._cache = None if self.is_variable else settings.cache
        self._native_grids: dict[str, Grid] = {}  # by separator

    def __reduce__(self) -> tuple[type[Self], tuple[ArrayDocument, Settings]]:
        return type(self), (copy.copy(self.document), self.settings)

    def with_settings(self, settings: Settings) -> Self:
        if settings == self.settings:
            return self
        return type(self)(copy.copy(self.document), settings)

    def with_encoding(self, encoding: Encoding) -> Self:
        """Returns one that shares the document. The array's shape does not bound its views, whose
        coordinates are those of a regular grid of such objects."""
        return type(self)(self.document, self.settings._replace(bounded=False), encoding)

    @property
    def decoded_shape(self) -> Shape:
        return self.metadata.chunks if self.has_index else self.object_shape

    def new_table(self) -> ItemTable | None:
        """Returns an empty table for variable-length items, if the array has such items."""
        return ItemTable(self.metadata.fill, self.store.name) if self.is_variable else None

    def make_layout(self, table: ItemTable | None, store_fill: bool | None = None) -> Layout:
        store_fill = self.settings.store_fill if store_fill is None else store_fill
        metadata = self.metadata._replace(encoding=self.encoding)
        return make_layout(metadata, self.node.where, table, store_fill)

    def layout_at(self, position: Position) -> Layout:
        return self.make_layout(self.new_table()) if self.is_variable else self.layout

    def _native_grid(
        self, separator: str, table: ItemTable | None = None, store_fill: bool | None = None
    ) -> Grid:
        if table or store_fill is not None:
            layout = self.make_layout(table, store_fill)
            return Grid(layout, self.store.name, self.grid.prefix, separator)
        if separator not in self._native_grids:
            grid = Grid(self.layout, self.store.name, self.grid.prefix, separator)
            self._native_grids[separator] = grid
        return self._native_grids[separator]

    def options(self, state: State, scope: WriteScope = KEEP_ALL, cached: bool = False) -> Options:
        # The engines of a rectilinear grid share the state, and the cache must tell them apart.
        cached_shape = self.object_shape if cached else None
        key = scope.bounds, scope.check_claim is None, scope.prefer_appending, cached_shape
        if (known := state.options.get(key)) is None:
            known = state.options[key] = self._new_options(state, scope, cached)
        return known

    def _new_options(self, state: State, scope: WriteScope, cached: bool) -> Options:
        context = self._context(state, scope)
        if cached and self._cache:
            context, metadata = context or Context(), state.metadata
            number = chunk_cache.array_number(self.store, metadata._replace(encoding=self.encoding))
            shape = (MAX_EXTENT,) * len(metadata.shape) if metadata.rectilinear else metadata.shape
            context.use_cache(self._cache, number, shape)
        return Options(
            self.store.stats.counters,
            threads=self.settings.threads,
            durable=self.settings.durable or scope.is_claimed,  # a new shape depends on it
            rewrite=self.settings.rewrite,
            bounds=scope.bounds,
            context=context,
        )

    def _context(self, state: State, scope: WriteScope) -> Context | None:
        """Returns what libshard needs to notice that the array's document has changed."""
        return None

    def read(
        self, views: Sequence[View], pending: Sequence[View] = (), cached: bool = False
    ) -> None:
        targets, table = views, self.new_table() if self.is_variable else None
        if table:
            views = _with_buffers(views, lambda buffer: np.zeros(buffer.shape, HANDLE))
            pending = as_handles(pending, table)
        if self.document.has_shrunk:
            self._check_bounds(views)
        everything = [*pending, *views] if pending else views
        try:
            self._read(everything, len(pending), table, self.document.state, cached)
        except StaleMetadataError:
            self._read_again(everything, len(pending), table)
            self._check_bounds(views)
        if table:
            for target, found in zip(targets, views, strict=True):
                table.values(found.buffer, target.buffer)

    def _read_again(self, views: Sequence[View], pending: int, table: ItemTable | None) -> None:
        """Repeats a read during which the document changed, if only to the same bytes.

        Beside a busy appender, the document may never stay the same for a whole read. But whoever
        replaces an array deletes all its objects, so one that has stayed is a witness against that.
        """

        def document() -> Node:
            if self.owner:
                return self.refresh().node
            as_of = next_moment()
            self.adopt(node := node_documents.reload(self.node), as_of)
            return node

        def first_versions() -> list[Version | None]:
            grid = self._native_grid(self.state.known_separator or ".", table)
            parts = itertools.chain.from_iterable(Split(grid, views, pending).batches())
            keys = [part.key for part in itertools.islice(parts, WITNESSES)]
            return run_reads(self.store, self.store.version, keys)

        witnesses: list[Version | None] = []
        for _ in range(MOST_READS):
            before = document()
            self._read(views, pending, table, self.state._replace(guard=None, options={}), False)
            after = document()
            if before.raw == after.raw and is_same_write(before.version, after.version):
                return
            earlier, witnesses = witnesses, first_versions()
            stayed = list(map(is_same_write, earlier, witnesses))
            if any(is_same and version for is_same, version in zip(stayed, earlier, strict=False)):
                return
            if stayed and all(stayed) and before.raw != after.raw:  # none of them is stored
                return
        raise MetadataError(f"{self.node.where}: the array kept being replaced during the read")

    def prepare_write(self, views: Sequence[View], store_fill: bool | None = None) -> Attempt:
        state, table = self.document.state, self.new_table()
        separator = state.grid.separator
        if state.search:
            state.search.found = separator  # even if nothing was stored until now
        views = as_handles(views, table) if table else views
        return self._prepare_write(self._native_grid(separator, table, store_fill), views, table)

    def is_known_absent(self, box: Box) -> bool:
        return all(map(self.store.is_known_absent, map(self.grid.key, self.grid.touched(box))))

    @property
    @abc.abstractmethod
    def concurrency(self) -> int:
        """How many reads or writes, each of a few objects, are worth running at once."""

    @abc.abstractmethod
    def _read(
        self,
        views: Sequence[View],
        pending: int,
        table: ItemTable | None,
        state: State,
        cached: bool,
    ) -> None:
        """The first `pending` views are writes. StaleMetadataError if the state's guard fails."""

    @abc.abstractmethod
    def _prepare_write(
        self, grid: Grid, views: Sequence[View], table: ItemTable | None
    ) -> Attempt: ...


def _with_buffers(views: Sequence[View], convert: Callable[[np.ndarray], np.ndarray]) -> list[View]:
    return [View(convert(view.buffer), view.axes, view.dims, view.points) for view in views]


def as_handles(views: Sequence[View], table: ItemTable) -> list[View]:
    """Turns views of variable-length values into views of their handles."""

    def handles(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(table.handles(selections.without_repeats(values)), values.shape)

    return _with_buffers(views, handles)
