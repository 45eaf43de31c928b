"""A v2 array whose document has no `dimension_separator`.

The format then says that keys have dots, but nested keys came into use before that field did. So
the stored objects decide, once something needs a key. Opening the array costs no request.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from pyshard._native import Grid, Split, View
from pyshard.engine.base import Attempt, Engine, State
from pyshard.engine.executor import run_reads
from pyshard.engine.file_engine import FileEngine
from pyshard.engine.nodes import Node
from pyshard.engine.object_engine import ObjectEngine
from pyshard.engine.settings import Settings
from pyshard.errors import MetadataError, StaleMetadataError, StoreError, UnsupportedError
from pyshard.format import boxes
from pyshard.format.grid import ChunkGrid, KeyEncoding
from pyshard.format.model import ArrayMetadata
from pyshard.stores import Location

MOST_PROBES = 4096  # of positions, where there is no listing
PROBES_AT_ONCE = 64


def grids(metadata: ArrayMetadata) -> dict[str, ChunkGrid]:
    """By separator."""
    shapes = metadata.shape, metadata.encoding.shape
    return {each: ChunkGrid(*shapes, KeyEncoding(False, each)) for each in "./"}


def separators_in(keys: Iterable[str], metadata: ArrayMetadata) -> Iterator[str]:
    """That of each key of a chunk."""
    forms = grids(metadata).items()
    return (each for key in keys for each, grid in forms if grid.position(key) is not None)


class _Search:
    """Shared by the engines of one opened array."""

    def __init__(self, store: Location) -> None:
        self.store = store
        self.found: str | None = None

    def _probe(self, flat_keys: Iterable[str], separators: str = "./") -> str | None:
        def exists(key: str) -> bool:
            return self.store.size_of(key) is not None

        keys = iter(flat_keys)
        while batch := list(itertools.islice(keys, PROBES_AT_ONCE)):
            for separator in separators:
                if any(run_reads(self.store, exists, [k.replace(".", separator) for k in batch])):
                    return separator
        return None

    def _list(self, metadata: ArrayMetadata, first: list[str]) -> str | None:
        found = self._probe(first, "/") or next(separators_in(self.store.keys(), metadata), None)
        if found == "/" and "." in separators_in(self.store.children(), metadata):
            raise MetadataError(
                f"{self.store}: it has no 'dimension_separator', and both nested keys and keys "
                "with dots. Add the field to .zarray to say which hold its values"
            )
        return found

    def run(self, metadata: ArrayMetadata, flat_keys: Iterator[str]) -> str | None:
        """None if nothing is stored or, without a listing, if none of these objects is."""
        first = list(itertools.islice(flat_keys, 1))
        if self._probe(first, "."):
            self.found = "."
            return self.found
        if self.store.backend.can_list:
            # A bucket may let anyone read, and nobody list.
            with contextlib.suppress(*([] if self.store.folder else [StoreError])):
                self.found = self._list(metadata, first)
                return self.found
        self.found = self._probe(first, "/") or self._probe(flat_keys)
        return self.found

    def over_all(self, metadata: ArrayMetadata) -> str:
        flat = grids(metadata)["."]

        def keys() -> Iterator[str]:
            yield from map(
                flat.key, itertools.islice(boxes.positions(boxes.whole(flat.counts)), MOST_PROBES)
            )
            if flat.object_count > MOST_PROBES:
                raise UnsupportedError(
                    f"{self.store}: it has no 'dimension_separator' and cannot be listed, and its "
                    f"first {MOST_PROBES} chunks are absent, so its keys may or may not be nested"
                )

        return self.found or self.run(metadata, keys()) or "."


class _LazyGrid(ChunkGrid):
    def __init__(self, metadata: ArrayMetadata, search: Callable[[ArrayMetadata], str]) -> None:
        super().__init__(metadata.shape, metadata.encoding.shape, metadata.keys)
        self._metadata, self._search = metadata, search

    @property
    def separator(self) -> str:
        return self._search(self._metadata)


class _Unannounced(Engine):
    def __init__(
        self, node: Node, settings: Settings, owner: Node | None, chunks_at: Location | None
    ) -> None:
        self.search = _Search(chunks_at or node.store)
        super().__init__(node, settings, owner, chunks_at)

    def with_settings(self, settings: Settings) -> Engine:
        engine = super().with_settings(settings)
        assert isinstance(engine, _Unannounced)
        engine.search = self.search
        return engine

    def _state_of(self, node: Node) -> State:
        state = super()._state_of(node)
        if state.metadata.keys_are_announced:
            self._native_grid, self.search.found = None, state.metadata.keys.separator
            return state
        return state._replace(grid=_LazyGrid(state.metadata, lambda m: self.search.over_all(m)))

    def _touched(self, views: Sequence[View]) -> Iterator[str]:
        for batch in Split(Grid(self.layout, str(self.store), "", "."), views).batches():
            yield from (part.key for part in batch)

    def read(
        self, views: Sequence[View], pending: Sequence[View] = (), cached: bool = False
    ) -> None:
        if self.search.found or self.search.run(self.metadata, self._touched(views)):
            return super().read(views, pending, cached)
        if self.state.guard:
            self.refresh()  # since the chunks may be gone with their array
        if pending:
            self.search.found = self.grid.separator  # as it will be once they are stored
        if self.search.found:
            return super().read(views, pending, cached)
        self._check_bounds(views)
        for view in views:
            view.buffer[...] = self.metadata.fill

    def prepare_write(self, views: Sequence[View], store_fill: bool | None = None) -> Attempt:
        self.search.found = self.grid.separator
        return super().prepare_write(views, store_fill)


class UnannouncedFiles(_Unannounced, FileEngine):
    pass


class UnannouncedObjects(_Unannounced, ObjectEngine):
    def read(
        self, views: Sequence[View], pending: Sequence[View] = (), cached: bool = False
    ) -> None:
        """A small first read is its own probe, which saves a round trip."""
        is_plain = not (self.search.found or pending or self.is_variable or self._has_shrunk)
        if is_plain and next(itertools.islice(self._touched(views), PROBES_AT_ONCE, None), 0) == 0:
            state, can_list = (
                self._caching_state if cached else self.state,
                self.store.backend.can_list,
            )
            with contextlib.suppress(StaleMetadataError):
                for separator in "." if can_list else "./":
                    if self._fetch(
                        Grid(self.layout, str(self.store), "", separator), views, 0, state
                    ):
                        self.search.found = separator
                        return None
                if not can_list:
                    return None
        return super().read(views, pending, cached)
