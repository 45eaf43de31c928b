"""A v2 array whose document has no `dimension_separator`.

The format then says that keys have dots, but nested keys came into use before that field did. So
the stored objects decide, once something needs a key. Opening the array costs no request.

An array with keys of both forms is refused, since its other chunks would read as the fill value.
Where it costs too much to rule that out at once, a chunk is absent only if both its keys are.
"""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pyshard._native import Grid, Split, View
from pyshard.engine.base import Attempt, Engine, State
from pyshard.engine.files import FileEngine
from pyshard.engine.node_documents import Node
from pyshard.engine.objects import ObjectEngine
from pyshard.engine.settings import Settings
from pyshard.errors import MetadataError, StaleMetadataError, StoreError, UnsupportedError
from pyshard.format import boxes
from pyshard.format.grid import ChunkGrid, KeyEncoding, Position
from pyshard.format.model import ArrayMetadata
from pyshard.stores import Blob, Location, Version
from pyshard.stores.location import run_reads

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
        self.is_certain = False  # no key has the other form
        self.absences = 0  # of chunks that were looked for before the form was found

    def refusal(self) -> MetadataError:
        return MetadataError(
            f"{self.store}: it has no 'dimension_separator', and both nested keys and keys "
            "with dots. Add the field to .zarray to say which hold its values"
        )

    def _rule_out_nested_keys(self, metadata: ArrayMetadata) -> None:
        """In a folder, where they would lie in a subfolder for each index of the first axis."""
        rows = grids(metadata)["."].counts[0]
        names = (
            [str(row) for row in range(rows) if os.path.lexists(f"{self.store.folder}/{row}")]
            if rows <= MOST_PROBES
            else [name[:-1] for name in self.store.children() if name.endswith("/")]
        )
        for name in filter(str.isdecimal, names):
            keys = (f"{name}/{key}" for key in self.store.child(name).keys())  # noqa: SIM118
            if "/" in separators_in(keys, metadata):
                raise self.refusal()

    def _settle(self, found: str | None, metadata: ArrayMetadata) -> str | None:
        if found == "." and self.store.folder is not None:
            self._rule_out_nested_keys(metadata)
            self.is_certain = True
        self.found = found
        return found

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
            raise self.refusal()
        self.is_certain = found == "/"
        return found

    def run(self, metadata: ArrayMetadata, flat_keys: Iterator[str]) -> str | None:
        """None if nothing is stored or, without a listing, if none of these objects is."""
        first = list(itertools.islice(flat_keys, 1))
        if self._probe(first, "."):
            return self._settle(".", metadata)
        if self.store.backend.can_list:
            # A bucket may let anyone read, and nobody list.
            with contextlib.suppress(*([] if self.store.folder else [StoreError])):
                return self._settle(self._list(metadata, first), metadata)
        return self._settle(self._probe(first, "/") or self._probe(flat_keys), metadata)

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
    def __init__(self, metadata: ArrayMetadata, engine: _Unannounced) -> None:
        super().__init__(metadata.shape, metadata.encoding.shape, metadata.keys)
        self._metadata, self._engine, self._forms = metadata, engine, grids(metadata)

    @property
    def separator(self) -> str:
        return self._engine.search.over_all(self._metadata)

    def position(self, key: str) -> Position | None:
        """Whoever lists the array would take a key of the other form for no chunk."""
        position = super().position(key)
        if position is None and any(grid.position(key) for grid in self._forms.values()):
            raise self._engine.search.refusal()
        return position


class _BothForms(Location):
    """The array's place, where a chunk that is absent is also looked for under its other key."""

    _search: _Search | None = None  # a place below it has none

    def __init__(self, search: _Search, metadata: ArrayMetadata) -> None:
        super().__init__(search.store.backend, search.store.prefix)
        self._search, self._forms = search, grids(metadata)

    def _check_absent(self, key: str) -> None:
        if (search := self._search) is None or search.is_certain:
            return
        if search.found is None:
            search.absences += 1
        elif position := self._forms[search.found].position(key):
            other = self._forms["/" if search.found == "." else "."].key(position)
            if search.store.size_of(other) is not None:
                raise search.refusal()

    def get(self, key: str, *arguments: Any, **options: Any) -> Blob | None:
        if (blob := super().get(key, *arguments, **options)) is None:
            self._check_absent(key)
        return blob

    def version(self, key: str) -> Version | None:
        if (version := super().version(key)) is None:
            self._check_absent(key)
        return version


class _Unannounced(Engine):
    def __init__(
        self, node: Node, settings: Settings, owner: Node | None, chunks_at: Location | None
    ) -> None:
        self.search = _Search(chunks_at or node.store)
        super().__init__(node, settings, owner, chunks_at)
        if self.store.folder is None and not self.search.is_certain:
            self.store = _BothForms(self.search, self.metadata)

    def with_settings(self, settings: Settings) -> Engine:
        engine = super().with_settings(settings)
        assert isinstance(engine, _Unannounced)
        engine.search, engine.store = self.search, self.store
        return engine

    def _state_of(self, node: Node) -> State:
        state = super()._state_of(node)
        if state.metadata.keys_are_announced:
            self._native_grid, self.search.found = None, state.metadata.keys.separator
            self.search.is_certain = True
            return state
        return state._replace(grid=_LazyGrid(state.metadata, self))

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
                    absences = self.search.absences
                    if self._fetch(
                        Grid(self.layout, str(self.store), "", separator), views, 0, state
                    ):
                        self.search.found = separator
                        if separator == "/" or absences == self.search.absences:
                            return None
                        break  # the absent ones may be nested
                if not can_list and not self.search.found:
                    return None
        return super().read(views, pending, cached)
