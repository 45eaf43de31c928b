"""The documents below one opened root. Each is fetched once, and only when it is needed."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from pyshard.arrays import Array
from pyshard.engine import nodes
from pyshard.engine.executor import run_reads
from pyshard.engine.nodes import Node
from pyshard.engine.opening import open_engine
from pyshard.engine.settings import Settings
from pyshard.errors import ExistsError, MetadataError, NotFoundError, PyshardError
from pyshard.format import documents
from pyshard.format.documents import Document
from pyshard.hierarchy import consolidated, creation, transaction
from pyshard.hierarchy.attributes import update_attributes
from pyshard.hierarchy.drafts import Change
from pyshard.ome.spec.notes import may_be_unfinished
from pyshard.stores import Location
from pyshard.stores.location import join
from pyshard.stores.threads import GuardedLock

T = TypeVar("T")
R = TypeVar("R")

BATCH_PER_REQUEST_SLOT = 8
SMALLEST_BATCH = 64


def parents_of(path: str) -> list[str]:
    """The folders between the root and a path, from the top."""
    return [path[:at] for at, character in enumerate(path) if character == "/"]


class DocumentCache:
    """Paths are checked ones below the root. Every answer is from a node's own document."""

    def __init__(
        self, store: Location, settings: Settings, zarr_format: int, pixels: Location | None = None
    ) -> None:
        self.store, self.zarr_format, self.pixels = store, zarr_format, pixels
        # A plate's fields are small, and are read once each.
        self.settings = settings._replace(fetch_small_shards=True, root=settings.root or store)
        self.attributes_key = "zarr.json" if zarr_format == 3 else ".zattrs"
        self.array_key = "zarr.json" if zarr_format == 3 else ".zarray"
        self.trusted_copies: dict[str, consolidated.Entry] = {}
        self._raw: dict[str, bytes | None] = {}
        self._distinct: dict[bytes, bytes] = {}  # most of a plate's documents are the same
        self._root: Node | None = None  # it alone may be long enough to be worth keeping parsed
        self._arrays: dict[str, Array] = {}
        self._locks: dict[str, GuardedLock] = {}
        self._keys_below: dict[str, set[str]] | None = None  # made only once something is replaced
        self._copies: dict[str, consolidated.Entry] | None = None
        self._has_changed = False  # so the root's consolidated metadata has been renewed

    def __reduce__(self) -> tuple[Any, ...]:
        return DocumentCache, (self.store, self.settings, self.zarr_format, self.pixels)

    def where(self, *paths: str) -> str:
        return join(str(self.store), *paths)

    def read(self, key: str) -> bytes | None:
        if (known := self._raw.get(key, ...)) is not ...:
            return known
        return self._keep(key, nodes.read_bytes(self.store, key))

    def _keep(self, key: str, raw: bytes | None) -> bytes | None:
        # What another thread has stored meanwhile is at least as new.
        kept = self._raw.setdefault(key, raw and self._distinct.setdefault(raw, raw))
        self._file(key)
        return kept

    def _file(self, key: str) -> None:
        if (below := self._keys_below) is not None:
            for folder in parents_of(key):
                below.setdefault(folder, set()).add(key)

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

    def node(self, path: str, key: str) -> Node | None:
        if (raw := self.read(join(path, key))) is None:
            return None
        if path:
            return nodes.parse(self.store.child(path), key, raw)
        if (root := self._root) is None or root.raw is not raw:
            root = self._root = nodes.parse(self.store, key, raw)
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

    def stamp(self, path: str) -> object:
        """The same object for as long as `attributes` gives the same answer."""
        return self.read(join(path, self.attributes_key))

    def _array_node(self, path: str) -> Node:
        node = self.node(path, self.array_key)
        if node is None:
            raise NotFoundError(f"{self.where(path, self.array_key)}: the level does not exist")
        if node.kind != "array":
            raise MetadataError(f"{node.where}: it is a group, where OME-Zarr needs an array")
        return node

    def array_document(self, path: str) -> Document:
        opened = self._arrays.get(path)  # it may have been resized since
        return (opened.__pyshard__().node if opened else self._array_node(path)).document

    def array(self, path: str) -> Array:
        if (array := self._arrays.get(path)) is None:
            node = self._array_node(path)
            chunks_at = self.pixels and self.pixels.child(path)
            array = Array(open_engine(node, self.settings, chunks_at=chunks_at))
            array = self._arrays.setdefault(path, array)
        return array

    def remember_root(self, node: Node) -> None:
        """Saves the request for a document that was just fetched."""
        self._raw[node.key], self._root = node.raw, node

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return run_reads(self.store, function, items)

    def batches(self, items: Iterable[T]) -> Iterator[list[T]]:
        """As few at a time as keep all requests busy, so that a plate is never in hand whole."""
        concurrency = self.store.backend.link.concurrency
        size, rest = max(BATCH_PER_REQUEST_SLOT * concurrency, SMALLEST_BATCH), iter(items)
        return iter(lambda: list(itertools.islice(rest, size)), [])

    def copies(self) -> dict[str, consolidated.Entry]:
        """The root's consolidated metadata. It only saves requests, so a broken one is ignored."""
        if self._has_changed:
            self._has_changed, self._copies = False, None
            self.reload("")
        if self._copies is None:
            is_v2, found = self.zarr_format == 2, None
            with contextlib.suppress(PyshardError):
                root = Node(self.store, ".zgroup", b"", {}) if is_v2 else self.node("", "zarr.json")
                found = root and consolidated.read(root)
            self._copies = found or {}
        return self._copies

    def reload(self, path: str) -> None:
        """Fetches a group's attributes again."""
        key = join(path, self.attributes_key)
        if (raw := nodes.read_bytes(self.store, key)) != self._raw.get(key, ...):
            self._raw[key] = raw
            self._file(key)

    def _known_keys(self, path: str) -> list[str]:
        if not path:
            return list(self._raw)
        with self._locks.setdefault("", GuardedLock()):
            if self._keys_below is None:
                self._keys_below = {}
                for key in list(self._raw):
                    self._file(key)
            return list(self._keys_below.get(path, ()))

    def forget(self, path: str) -> None:
        """For after a node, and all below it, was replaced."""
        self._distinct.clear()
        self._has_changed = True
        for key in self._known_keys(path):
            self._raw.pop(key, None)
            self._arrays.pop(key.rpartition("/")[0], None)

    def reload_array(self, path: str) -> None:
        """Makes a level follow its document, at little cost if that has not changed."""
        key = join(path, self.array_key)
        if (array := self._arrays.get(path)) is None:
            self._raw.pop(key, None)
            return
        node, _, engine = array.__pyshard__()
        is_current = engine is None or engine.metadata.shape == array.shape
        if not is_current or nodes.read_bytes(self.store, key) != node.raw:
            self._refresh_array(path)

    def _refresh_array(self, path: str) -> None:
        try:
            self._arrays[path].refresh()
        except PyshardError:  # whoever needs it next is told why
            self._raw.pop(join(path, self.array_key), None)
            self._arrays.pop(path, None)

    def refresh(self, path: str) -> None:
        """Forgets what was fetched at and below a path. Levels that are open are refreshed."""
        self._distinct.clear()
        self._has_changed = True
        keys = self._known_keys(path)
        opened = {key.rpartition("/")[0] for key in keys} & self._arrays.keys()
        for key in keys:
            if key.rpartition("/")[0] not in opened:
                self._raw.pop(key, None)
        self.map(self._refresh_array, opened)

    def change_attributes(self, path: str, change: Callable[[Document], Document]) -> None:
        """Atomic against other writers. `change` gets what is stored now, and may run again."""
        store, key = self.store.child(path), join(path, self.attributes_key)
        with self._locks.setdefault(key, GuardedLock()):  # so that the newest is kept
            self._raw[key] = update_attributes(
                store, self.zarr_format, "group", change, self.settings
            )
        self._file(key)
        self._has_changed = True

    def check_no_link_to(self, path: str) -> None:
        """Nothing is deleted at the end of a link. The path itself may be one."""
        for parent in parents_of(path):
            if self.store.child(parent).is_link:
                raise ExistsError(
                    f"{self.where(parent)}: it is a symbolic link, and what it leads to is not "
                    "replaced or deleted; open that itself"
                )

    def put(self, path: str, change: Change) -> None:
        store = self.store.child(path)
        if change.overwrite and store.folder is not None and store.children():
            self.check_no_link_to(path)
        try:
            transaction.put(self.settings, change)
        finally:
            self.forget(path)

    def delete(self, path: str) -> None:
        self.check_no_link_to(path)
        try:
            transaction.delete(self.store.child(path), self.settings)
        finally:
            self.forget(path)

    def ensure_group(self, path: str) -> None:
        creation.ensure_group(self.store.child(path), self.settings, self.zarr_format)
        for key in (join(path, "zarr.json"), join(path, ".zgroup")):
            if self._raw.get(key, b"") is None:
                self._raw.pop(key, None)
