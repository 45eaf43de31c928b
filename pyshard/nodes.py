"""The documents of an array or a group in a store: finding, creating and updating them."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from pyshard.errors import (
    ExistsError,
    MetadataError,
    NotFoundError,
    ReadOnlyError,
    UnsupportedError,
)
from pyshard.metadata import documents, v3
from pyshard.metadata.documents import MAX_DOCUMENT_BYTES, Document
from pyshard.stores import Store
from pyshard.stores.local import LEFTOVERS

NODE_KEYS = ("zarr.json", ".zarray", ".zgroup")
METADATA_KEYS = (*NODE_KEYS, ".zattrs", ".zmetadata")


class Settings(NamedTuple):
    """How a node was opened. Its members inherit this."""

    writable: bool = False
    threads: int | None = None
    durable: bool = False
    rewrite: bool = False
    fetch_small_shards: bool = False  # whole on first use, which saves a round trip

    @classmethod
    def checked(cls, mode: str, threads: Any, durable: bool, write_strategy: str) -> Settings:
        if mode not in ("r", "r+"):
            raise ValueError(f"mode must be 'r' or 'r+', not {mode!r}")
        if write_strategy not in ("auto", "rewrite"):
            raise ValueError(f"write_strategy must be 'auto' or 'rewrite', not {write_strategy!r}")
        if threads is not None and (threads := min(operator.index(threads), 1 << 16)) < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        return cls(mode == "r+", threads, bool(durable), write_strategy == "rewrite")

    def check_writable(self, store: Store) -> None:
        if store._backend.read_only:
            raise store._backend.refusal()
        if not self.writable:
            raise ReadOnlyError(f"{store}: it was opened read-only; open it with mode='r+'")


class Node(NamedTuple):
    """One version of a node's main document."""

    store: Store
    key: str
    raw: bytes
    document: Document

    @property
    def where(self) -> str:
        return f"{self.store}/{self.key}"

    @property
    def zarr_format(self) -> int:
        return 3 if self.key == "zarr.json" else 2

    @property
    def kind(self) -> str:
        if self.zarr_format == 3:
            return str(self.document["node_type"])
        return "array" if self.key == ".zarray" else "group"


def read_bytes(store: Store, key: str) -> bytes | None:
    blob = store._get(key, limit=MAX_DOCUMENT_BYTES)
    return blob and bytes(blob.data)


def read_document(store: Store, key: str) -> Document | None:
    raw = read_bytes(store, key)
    return None if raw is None else documents.decode(raw, f"{store}/{key}")


def parse(store: Store, key: str, raw: bytes | None) -> Node:
    if raw is None:
        raise NotFoundError(f"{store}/{key}: it no longer exists")
    node = Node(store, key, raw, documents.decode(raw, f"{store}/{key}"))
    with documents.located(node.where):
        found = documents.field(node.document, "zarr_format", int)
        if found != node.zarr_format:
            raise UnsupportedError(f"'zarr_format' is {found}, expected {node.zarr_format}")
        if found == 3:
            if node.document.get("node_type") not in ("array", "group"):
                raise ValueError("'node_type' must be array or group")
            documents.field(node.document, "attributes", dict, None)
            v3.check_extensions(node.document)
    return node


def find(store: Store, kind: str | None = None, zarr_format: int | None = None) -> Node | None:
    """`kind` only says what to look for first."""
    if zarr_format not in (None, 2, 3):
        raise ValueError(f"zarr_format must be 2 or 3, not {zarr_format!r}")
    v2_keys = [".zgroup", ".zarray"] if kind == "group" else [".zarray", ".zgroup"]
    for key in ["zarr.json"] * (zarr_format != 2) + v2_keys * (zarr_format != 3):
        if (raw := read_bytes(store, key)) is not None:
            return parse(store, key, raw)
    return None


def load(store: Store, kind: str | None = None, zarr_format: int | None = None) -> Node:
    node = find(store, kind, zarr_format)
    if node is None:
        raise NotFoundError(
            f"{store}: no Zarr {kind or 'array or group'} found: it has no zarr.json, .zarray or "
            ".zgroup" + (f" of format {zarr_format}" if zarr_format else "")
        )
    if kind and node.kind != kind:
        raise NotFoundError(f"{store}: no Zarr {kind} found: open it with open_{node.kind}")
    return node


def reload(node: Node) -> Node:
    return parse(node.store, node.key, read_bytes(node.store, node.key))


def update_bytes(
    store: Store,
    key: str,
    change: Callable[[bytes | None], bytes],
    settings: Settings,
    repeatable: bool = True,
) -> bytes:
    """Atomic against other writers. Returns what is stored. `change` may run several times."""
    settings.check_writable(store)
    stored = b""

    def remember(old: bytes | None) -> bytes:
        nonlocal stored
        stored = change(old)
        return stored

    store._backend.update(
        store._prefix + key, remember, MAX_DOCUMENT_BYTES, settings.durable, repeatable
    )
    return stored


def _still(kind: str, node: Node) -> Node:
    if node.kind != kind:
        raise NotFoundError(f"{node.where}: the {kind} no longer exists")
    return node


def update(
    node: Node, change: Callable[[Node], Document], settings: Settings, repeatable: bool = True
) -> Node:
    """Replaces the document by a function of the one that is stored now."""

    def apply(raw: bytes | None) -> bytes:
        current = _still(node.kind, parse(node.store, node.key, raw))
        return documents.encode(change(current), node.where)

    stored = update_bytes(node.store, node.key, apply, settings, repeatable)
    return parse(node.store, node.key, stored)


def read_attributes(node: Node) -> Document:
    if node.zarr_format == 3:
        return node.document.get("attributes") or {}
    return read_document(node.store, ".zattrs") or {}


def update_attributes(
    store: Store,
    zarr_format: int,
    kind: str,
    change: Callable[[Document], Document],
    settings: Settings,
) -> bytes:
    """Replaces them by a function of those stored now. Returns the zarr.json or the .zattrs."""
    key = "zarr.json" if zarr_format == 3 else ".zattrs"
    where = f"{store}/{key}"

    def apply(raw: bytes | None) -> bytes:
        if zarr_format == 2:
            return documents.encode(
                change({} if raw is None else documents.decode(raw, where)), where
            )
        node = _still(kind, parse(store, key, raw))
        return documents.encode(
            node.document | {"attributes": change(read_attributes(node))}, where
        )

    return update_bytes(store, key, apply, settings)


def is_node(store: Store, keys: Iterable[str]) -> bool:
    """Whether any of these files is Zarr's, and not just named like that."""
    for key in keys:
        with contextlib.suppress(MetadataError):
            if "zarr_format" in (read_document(store, key) or {}):
                return True
    return False


def is_reserved(name: str) -> bool:
    return name in METADATA_KEYS or name.endswith(LEFTOVERS)


def check_vacant(store: Store, names: set[str]) -> None:
    """Hidden files are the desktop's, and do no harm."""
    if others := [name for name in names if name in METADATA_KEYS or not name.startswith(".")]:
        raise ExistsError(
            f"{store}: it is no Zarr array or group, but holds {min(others)!r}; nothing was deleted"
        )


def clear(store: Store, names: set[str]) -> None:
    """Deletes a node, its documents last, so that an interrupted run can be repeated."""
    for name in sorted(names, key=lambda name: name in NODE_KEYS):
        store._backend.remove(store._prefix + name)


def _make_room(store: Store, kind: str, overwrite: bool) -> None:
    names = store._children()
    keys = names.intersection(NODE_KEYS)
    if keys and not overwrite:
        raise ExistsError(
            f"{store}: an array or group exists there; pass overwrite=True to replace"
        )
    if is_node(store, keys):
        clear(store, names)
    elif keys or overwrite or kind == "array":  # a new array would take old files for its chunks
        check_vacant(store, keys or names.difference(METADATA_KEYS))


def draft(store: Store, kind: str, document: Document) -> Node:
    """A node that is not stored yet."""
    key = "zarr.json" if document["zarr_format"] == 3 else f".z{kind}"
    return parse(store, key, documents.encode(document, f"{store}/{key}"))


def create(node: Node, v2_attributes: Document, overwrite: bool, settings: Settings) -> None:
    """Of several processes that create one node, exactly one succeeds."""
    store = node.store
    settings.check_writable(store)
    attributes = documents.encode(v2_attributes, f"{store}/.zattrs")
    _make_room(store, node.kind, overwrite)

    def first(old: bytes | None) -> bytes:
        if old is not None:
            raise ExistsError(f"{store}: another writer has just created an array or group there")
        return node.raw

    update_bytes(store, node.key, first, settings)
    if v2_attributes:  # another process may see the node and add attributes before we do
        update_bytes(
            store,
            ".zattrs",
            lambda old: (
                attributes
                if old is None
                else documents.encode(documents.decode(old, node.where) | v2_attributes, node.where)
            ),
            settings,
        )


def supersede(node: Node, v2_attributes: Document, settings: Settings, spare: str) -> None:
    """Takes the place of the node that is there, and only then deletes its members, but one."""
    store, own = node.store, {node.key: node.raw}
    settings.check_writable(store)
    if node.zarr_format == 2:
        own = {".zattrs": documents.encode(v2_attributes, f"{store}/.zattrs")} | own
    for key, raw in own.items():
        store._replace(key, raw, settings.durable)
    names = store._children() - {*own, f"{spare}/"}
    clear(store, names.intersection(METADATA_KEYS))
    clear(store, names.difference(METADATA_KEYS))
