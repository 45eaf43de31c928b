"""The documents below one opened root. Each is fetched once, and only when it is needed."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from pyshard import api
from pyshard.arrays import Array
from pyshard.engine import nodes
from pyshard.engine.executor import run_reads
from pyshard.engine.nodes import Node, Settings
from pyshard.engine.opening import open_engine
from pyshard.errors import MetadataError, NotFoundError, PyshardError
from pyshard.format import documents
from pyshard.format.documents import Document
from pyshard.hierarchy import consolidated, creation, transaction
from pyshard.hierarchy.attributes import update_attributes
from pyshard.ome.namespace import may_be_unfinished
from pyshard.stores import Location
from pyshard.stores.location import join

T = TypeVar("T")
R = TypeVar("R")

BATCH_PER_REQUEST_SLOT = 8
SMALLEST_BATCH = 64


class Hierarchy:
    """Paths are checked ones below the root. Every answer is from a node's own document."""

    def __init__(
        self, store: Location, settings: Settings, zarr_format: int, pixels: Location | None = None
    ) -> None:
        self.store, self.zarr_format = store, zarr_format
        self.settings = settings._replace(
            fetch_small_shards=True, root=settings.root or store
        )  # as a plate's fields are
        self.pixels = pixels
        self.attributes_key = "zarr.json" if zarr_format == 3 else ".zattrs"
        self.array_key = "zarr.json" if zarr_format == 3 else ".zarray"
        self.trusted_copies: dict[str, consolidated.Entry] = {}
        self._raw: dict[str, bytes | None] = {}
        self._distinct: dict[bytes, bytes] = {}  # most of a plate's documents are the same
        self._root: Node | None = None  # it alone may be long enough to be worth keeping parsed
        self._arrays: dict[str, Array] = {}
        self._locks: dict[str, threading.Lock] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_locks": {}}

    def where(self, *paths: str) -> str:
        return join(str(self.store), *paths)

    def read(self, key: str) -> bytes | None:
        if (known := self._raw.get(key, ...)) is not ...:
            return known
        return self._keep(key, nodes.read_bytes(self.store, key))

    def _keep(self, key: str, raw: bytes | None) -> bytes | None:
        # What another thread has stored meanwhile is at least as new.
        return self._raw.setdefault(key, raw and self._distinct.setdefault(raw, raw))

    def read_ahead(self, parents: list[str], member: str) -> None:
        """Fetches groups and, in the same round trip, one that they are expected to list."""
        *keys, expected = (join(path, self.attributes_key) for path in (*parents, member))

        def fetch(key: str) -> None:
            if key != expected:
                self.read(key)
                return
            with contextlib.suppress(PyshardError):
                raw = nodes.read_bytes(self.store, key)
                # A writer may finish and list it before the parent's answer is made.
                if raw and not may_be_unfinished(raw):
                    self._keep(key, raw)

        if expected not in self._raw and not all(key in self._raw for key in keys):
            self.map(fetch, [*keys, expected])

    def content(self, path: str, key: str) -> bytes | None:
        """The stored bytes, if they are what `attributes` or `array_document` answers from."""
        return None if path in self._arrays else self.read(join(path, key))

    def exists(self, key: str) -> bool:
        return self.read(key) is not None

    def has_group(self, path: str) -> bool:
        return path in self.trusted_copies or self.exists(join(path, self.attributes_key))

    def _node(self, path: str, key: str) -> Node | None:
        if (raw := self.read(join(path, key))) is None:
            return None
        if path:
            return nodes.parse(self.store.child(path), key, raw)
        if (root := self._root) is None or root.raw is not raw:
            root = self._root = nodes.parse(self.store, key, raw)
        return root

    def is_array(self, path: str) -> bool:
        node = self._node(path, self.array_key)
        return node is not None and node.kind == "array"

    def attributes(self, path: str) -> Document | None:
        """A group's. In v2, .zattrs alone is asked for: .zgroup would tell nothing more."""
        if self.zarr_format == 2:
            raw = self.read(key := join(path, ".zattrs"))
            return None if raw is None else documents.decode(raw, self.where(key))
        node = self._node(path, "zarr.json")
        if node and node.kind != "group":
            raise MetadataError(f"{node.where}: it is an array, where OME-Zarr needs a group")
        return node and (node.document.get("attributes") or {})

    def stamp(self, path: str) -> object:
        """The same object for as long as `attributes` gives the same answer."""
        return self.read(join(path, self.attributes_key))

    def _array_node(self, path: str) -> Node:
        node = self._node(path, self.array_key)
        if node is None:
            raise NotFoundError(f"{self.where(path, self.array_key)}: the level does not exist")
        if node.kind != "array":
            raise MetadataError(f"{node.where}: it is a group, where OME-Zarr needs an array")
        return node

    def array_document(self, path: str) -> Document:
        opened = self._arrays.get(path)  # it may have been resized since
        return (opened.__pyshard__().node if opened else self._array_node(path)).document

    def array(self, path: str) -> Array:
        if path not in self._arrays:
            node = self._array_node(path)
            chunks_at = self.pixels and self.pixels.child(path)
            self._arrays[path] = Array(open_engine(node, self.settings, chunks_at=chunks_at))
        return self._arrays[path]

    def remember(self, path: str, node: Node) -> None:
        """Saves the request for a node that was just created or fetched."""
        self._raw[join(path, node.key)] = node.raw
        self._root = self._root if path else node
        self._arrays.pop(path, None)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return run_reads(self.store, function, items)

    def batches(self, items: Iterable[T]) -> Iterator[list[T]]:
        """As few at a time as keep all requests busy, so that a plate is never in hand whole."""
        concurrency = self.store.backend.link.concurrency
        size, rest = max(BATCH_PER_REQUEST_SLOT * concurrency, SMALLEST_BATCH), iter(items)
        return iter(lambda: list(itertools.islice(rest, size)), [])

    def change_attributes(self, path: str, change: Callable[[Document], Document]) -> None:
        """Atomic against other writers. `change` gets what is stored now, and may run again."""
        store, name = self.store.child(path), join(path, self.attributes_key)
        with self._locks.setdefault(name, threading.Lock()):  # so that the newest is kept
            self._raw[name] = update_attributes(
                store, self.zarr_format, "group", change, self.settings
            )

    def forget(self, path: str) -> None:
        """For after a node, and all below it, was replaced."""
        self._distinct.clear()
        for cache in (self._raw, self._arrays):
            for key in list(cache):
                if not path or key == path or key.startswith(f"{path}/"):
                    cache.pop(key, None)

    def create_group(self, path: str, attributes: Document, overwrite: bool) -> None:
        store = self.store.child(path)
        creation.create_group(store, self.settings, attributes, overwrite, self.zarr_format)
        if overwrite or join(path, self.attributes_key) in self._raw:
            self.forget(path)

    def ensure_group(self, path: str) -> None:
        creation.ensure_group(self.store.child(path), self.settings, self.zarr_format)
        for key in (join(path, "zarr.json"), join(path, ".zgroup")):
            if self._raw.get(key, b"") is None:
                self._raw.pop(key, None)

    def delete(self, path: str) -> None:
        transaction.delete(self.store.child(path), self.settings)
        self.forget(path)

    @functools.cached_property
    def copies(self) -> dict[str, consolidated.Entry]:
        """The root's consolidated metadata. It only saves requests, so a broken one is ignored."""
        with contextlib.suppress(PyshardError):
            if self.zarr_format == 2:
                return consolidated.read(Node(self.store, ".zgroup", b"", {})) or {}
            if root := self._node("", "zarr.json"):
                return consolidated.read(root) or {}
        return {}

    def renew_copies(self) -> None:
        """Consolidates again, if the root was: zarr-python would not find what is new."""
        self.__dict__.pop("copies", None)
        if self.copies:
            durable = self.settings.durable
            api.consolidate_metadata(self.store, zarr_format=self.zarr_format, durable=durable)
            self.forget("")
            del self.copies


class Consolidated(Hierarchy):
    """A view that answers from consolidated copies, unless it knows a node's own document."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        self.__dict__.update(hierarchy.__dict__)  # shares what has been fetched
        self.trusted_copies = hierarchy.copies

    def stamp(self, path: str) -> object:
        return self  # a view lasts for one call

    def _copy(self, path: str, key: str, kind: str) -> consolidated.Entry | None:
        entry = None if join(path, key) in self._raw else self.trusted_copies.get(path)
        if entry and (entry.key == f".z{kind}" or entry.document.get("node_type") == kind):
            return entry
        return None

    def content(self, path: str, key: str) -> bytes | None:
        return None if path in self.trusted_copies else super().content(path, key)

    def attributes(self, path: str) -> Document | None:
        entry = self._copy(path, self.attributes_key, "group")
        return entry.attributes if entry else super().attributes(path)

    def array_document(self, path: str) -> Document:
        entry = self._copy(path, self.array_key, "array")
        return entry.document if entry else super().array_document(path)
