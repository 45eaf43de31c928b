"""The documents below one opened root. Each is fetched once, and only when it is needed."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from pyshard.arrays import Array
from pyshard.engine import node_documents
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import MetadataError, NotFoundError, PyshardError
from pyshard.format import documents
from pyshard.format.documents import Document
from pyshard.nodes import consolidated
from pyshard.ome import pixel_store
from pyshard.ome.spec.notes import may_be_unfinished
from pyshard.stores import Location, Version
from pyshard.stores.location import join, parents_of, run_reads
from pyshard.threads import process_lock

T = TypeVar("T")
R = TypeVar("R")

BATCH_PER_REQUEST_SLOT = 8
SMALLEST_BATCH = 64

_lock = process_lock()  # never held during a request


class DocumentCache:
    """It only reads. Paths are checked ones below the root. With `pixels`, the chunks are there."""

    def __init__(
        self, store: Location, settings: Settings, zarr_format: int, pixels: Location | None = None
    ) -> None:
        self.store, self.zarr_format, self.pixels = store, zarr_format, pixels
        # A plate's fields are small, and are read once each.
        self.settings = settings._replace(fetch_small_shards=True, root=settings.root or store)
        self.attributes_key = "zarr.json" if zarr_format == 3 else ".zattrs"
        self.array_key = "zarr.json" if zarr_format == 3 else ".zarray"
        self.origin = self  # the cache that the user's objects read through
        self.versions: dict[str, Version] = {}  # which save a level's first read a request
        self._raw: dict[str, bytes | None] = {}
        self._distinct: dict[bytes, bytes] = {}  # most of a plate's documents are the same
        self._root: Node | None = None  # it alone may be long enough to be worth keeping parsed
        self._arrays: dict[str, Array] = {}
        self._keys_below: dict[str, set[str]] | None = None  # made once something is forgotten
        self._changes = 0  # how often something was forgotten

    def __reduce__(self) -> tuple[Any, ...]:
        return DocumentCache, (self.store, self.settings, self.zarr_format, self.pixels)

    def fresh(self) -> DocumentCache:
        """An empty cache for a writer, which must not act on what was fetched earlier. It shares
        the open levels, so that they follow what the writer does."""
        cache = DocumentCache(self.store, self.settings, self.zarr_format, self.pixels)
        cache.origin = self.origin
        return cache

    def with_copies(self) -> DocumentCache:
        """One that saves requests with the root's consolidated metadata, unless that is broken."""
        source, copies = self.fresh() if self._changes else self, None
        with contextlib.suppress(PyshardError):
            is_v2 = self.zarr_format == 2
            root = Node(self.store, ".zgroup", b"", {}) if is_v2 else source.node("", "zarr.json")
            copies = root and consolidated.read(root)
        return _CopiedDocuments(self, copies) if copies else self

    def where(self, *paths: str) -> str:
        return join(f"{self.store}", *paths)

    def has_fetched(self, key: str) -> bool:
        return key in self._raw

    def read(self, key: str) -> bytes | None:
        if (known := self._raw.get(key, ...)) is not ...:
            return known
        changes = self._changes
        raw = self._keep(key, self._fetch(key), changes)
        if self.origin is not self:
            self.origin.forget_if_other(key, raw)
        return raw

    def _fetch(self, key: str) -> bytes | None:
        blob = self.store.get(key, limit=documents.MAX_DOCUMENT_BYTES)
        if blob and key.endswith(self.array_key):
            self.origin.versions[key] = blob.version
        return blob and bytes(blob.data)

    def _keep(self, key: str, raw: bytes | None, changes: int) -> bytes | None:
        with _lock:
            if changes != self._changes:  # another thread may have replaced it during the request
                return raw
            self._index(key)
            return self._raw.setdefault(key, raw and self._distinct.setdefault(raw, raw))

    def _index(self, key: str) -> None:
        if (below := self._keys_below) is not None:
            for folder in parents_of(key):
                below.setdefault(folder, set()).add(key)

    def remember_root(self, node: Node) -> None:
        """Saves the request for a document that was just fetched."""
        self._raw[node.key], self._root = node.raw, node

    def read_ahead(self, parents: list[str], member: str) -> None:
        """Fetches groups and, in the same round trip, one that they are expected to list."""
        *keys, expected = (join(path, self.attributes_key) for path in (*parents, member))
        changes = self._changes

        def fetch(key: str) -> None:
            if key != expected:
                self.read(key)
                return
            with contextlib.suppress(PyshardError):
                raw = self._fetch(key)
                # A writer may finish and list it before the parent's answer is made.
                if raw and not may_be_unfinished(raw):
                    self._keep(key, raw, changes)

        if expected not in self._raw and not all(key in self._raw for key in keys):
            self.map(fetch, [*keys, expected])

    def node(self, path: str, key: str) -> Node | None:
        if (raw := self.read(join(path, key))) is None:
            return None
        if path:
            return node_documents.parse(self.store.child(path), key, raw)
        if (root := self._root) is None or root.raw is not raw:
            root = self._root = node_documents.parse(self.store, key, raw)
        return root

    def attributes(self, path: str) -> Document | None:
        """A group's. In v2, .zattrs alone is asked for: .zgroup would tell nothing more."""
        if self.zarr_format == 2:
            raw = self.read(key := join(path, ".zattrs"))
            return None if raw is None else documents.decode(raw, self.where(key))
        node = self.node(path, "zarr.json")
        if node and node.kind != "group":
            raise MetadataError(f"{node.where}: it is an array, where OME-Zarr needs a group")
        return node and (node.document.get("attributes") or {})

    def array_bytes(self, path: str) -> bytes | None:
        """A level's document. One that is open may have been resized since it was fetched."""
        if opened := self._arrays.get(path):
            return opened._node.stored.raw
        return self.read(join(path, self.array_key))

    def parse_array(self, path: str, raw: bytes | None) -> Node:
        if raw is None:
            raise NotFoundError(f"{self.where(path, self.array_key)}: the level does not exist")
        node = node_documents.parse(self.store.child(path), self.array_key, raw)
        if node.kind != "array":
            raise MetadataError(f"{node.where}: it is a group, where OME-Zarr needs an array")
        return node

    def array(self, path: str) -> Array:
        if (array := self._arrays.get(path)) is None:
            array = self.origin.shared_array(path, self.array_bytes(path))
            array = self._arrays.setdefault(path, array)
        return array

    def shared_array(self, path: str, raw: bytes | None) -> Array:
        """The one object for a level, at least as new as this document of it."""
        if (array := self._arrays.get(path)) is not None and raw is not None:
            node, _, engine = array._node
            if node.raw != raw or (engine and engine.metadata.shape != array.shape):
                array.refresh()
            return array
        chunks_at = self.pixels and self.pixels.child(path)
        key = join(path, self.array_key)
        node = self.parse_array(path, raw)._replace(version=self.versions.pop(key, None))
        engine = open_engine(node, self.settings, chunks_at=chunks_at)
        if chunks_at:
            pixel_store.check(engine.node, chunks_at)
        with _lock:
            self._raw[key] = raw
            self._index(key)
            return self._arrays.setdefault(path, Array(engine))

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return run_reads(self.store, function, items)

    def batches(self, items: Iterable[T]) -> Iterator[list[T]]:
        """As few at a time as keep all requests busy, so that a plate is never in hand whole."""
        size = max(BATCH_PER_REQUEST_SLOT * self.store.concurrency, SMALLEST_BATCH)
        rest = iter(items)
        return iter(lambda: list(itertools.islice(rest, size)), [])

    def _known_keys(self, path: str, below: bool) -> list[str]:
        if not below:
            return [join(path, key) for key in node_documents.METADATA_KEYS]
        if not path:
            return list(self._raw)
        if self._keys_below is None:
            self._keys_below = {}
            for key in list(self._raw):
                self._index(key)
        return list(self._keys_below.get(path, ()))

    def forget(self, path: str, below: bool) -> None:
        """For after a node has changed, and with `below` its members too."""
        with _lock:
            self._changes += 1
            self._distinct.clear()
            for key in self._known_keys(path, below):
                self._raw.pop(key, None)
                self._arrays.pop(key.rpartition("/")[0], None)
        if self.origin is not self:
            self.origin.forget(path, below)

    def forget_if_other(self, key: str, raw: bytes | None) -> None:
        """For a document that a writer has fetched. Open levels follow it in `shared_array`."""
        path = key.rpartition("/")[0]
        if self._raw.get(key, raw) != raw and path not in self._arrays:
            self.forget(path, below=False)

    def refresh(self, path: str) -> None:
        """Forgets what was fetched at and below a path. Levels that are open are refreshed."""
        self.store.forget()
        with _lock:
            self._changes += 1
            self._distinct.clear()
            opened = {}
            for key in self._known_keys(path, below=True):
                if array := self._arrays.get(folder := key.rpartition("/")[0]):
                    opened[folder] = array
                else:
                    self._raw.pop(key, None)

        def refresh_array(path: str) -> None:
            try:
                opened[path].refresh()
                if self.pixels:
                    pixel_store.check(opened[path]._node.stored, self.pixels.child(path))
            except PyshardError:  # whoever needs it next is told why
                self.forget(path, below=False)

        self.map(refresh_array, opened)

    def has_copy(self, path: str) -> bool:
        """Whether consolidated metadata answers for this node, with no request."""
        return False


class _CopiedDocuments(DocumentCache):
    """Answers from consolidated copies, unless a node's own document has been fetched."""

    def __init__(self, own: DocumentCache, copies: Mapping[str, consolidated.Entry]) -> None:
        super().__init__(own.store, own.settings, own.zarr_format)
        self._own, self._copies = own, copies

    def has_copy(self, path: str) -> bool:
        return path in self._copies

    def _fetch(self, key: str) -> bytes | None:
        path, _, name = key.rpartition("/")
        entry = None if self._own.has_fetched(key) else self._copies.get(path)
        if entry and name in (entry.key, ".zattrs"):
            return json.dumps(entry.document if name == entry.key else entry.attributes).encode()
        return self._own.array_bytes(path) if name == self.array_key else self._own.read(key)
