"""The documents of an array or a group in a store: reading them, and updating them atomically."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pyshard.engine.settings import Settings
from pyshard.errors import NotFoundError, PyshardError, UnsupportedError
from pyshard.format import documents, marks
from pyshard.format.documents import MAX_DOCUMENT_BYTES, Document
from pyshard.format.metadata import v3
from pyshard.stores import Location, Version
from pyshard.stores.backend import Edit, ForbiddenError

NODE_KEYS = ("zarr.json", ".zarray", ".zgroup")
METADATA_KEYS = (*NODE_KEYS, ".zattrs", ".zmetadata")


class Node(NamedTuple):
    """One version of a node's main document."""

    store: Location
    key: str
    raw: bytes
    document: Document
    version: Version | None = None  # if it was read from the store
    attributes: Document | None = None  # in v2, if they were fetched along with it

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


def documents_last(keys: list[str]) -> list[list[str]]:
    """Divides keys into the turns in which to store them: other files first, and then documents,
    those of members ahead of their group's, and a .zattrs ahead of its node's."""
    others: list[str] = []
    turns: dict[tuple[int, bool], list[str]] = {}
    for key in keys:
        if (name := key.rpartition("/")[2]) in METADATA_KEYS:
            turns.setdefault((-key.count("/"), name != ".zattrs"), []).append(key)
        else:
            others.append(key)
    return [turn for turn in (others, *(turns[each] for each in sorted(turns))) if turn]


def read_bytes(store: Location, key: str) -> bytes | None:
    blob = store.get(key, limit=MAX_DOCUMENT_BYTES)
    return blob and bytes(blob.data)


def read_document(store: Location, key: str) -> Document | None:
    raw = read_bytes(store, key)
    return None if raw is None else documents.decode(raw, f"{store}/{key}")


def parse(store: Location, key: str, raw: bytes | None, version: Version | None = None) -> Node:
    where = f"{store}/{key}"
    if raw is None:
        raise NotFoundError(f"{where}: it no longer exists")
    document = documents.decode(raw, where)
    node = Node(store, key, raw, document, version)
    with documents.located(where):
        if type(found := document.get("zarr_format")) is not int or found not in (2, 3):
            found = documents.integer(document, "zarr_format", ..., 0, 1 << 31)
        if found != node.zarr_format:
            raise UnsupportedError(f"'zarr_format' is {found}, expected {node.zarr_format}")
        if found == 3:
            if document.get("node_type") not in ("array", "group"):
                raise ValueError("'node_type' must be array or group")
            documents.field(document, "attributes", dict, None)
            v3.check_extensions(document)
    return node


def read(store: Location, key: str) -> Node | None:
    blob = store.get(key, None, None, MAX_DOCUMENT_BYTES)
    return blob and parse(store, key, bytes(blob.data), blob.version)


def successor(node: Node, raw: bytes | None) -> Node:
    """The node as it is now that its key holds `raw`."""
    if raw == node.raw:
        return node
    now = parse(node.store, node.key, raw)
    if now.kind != node.kind:
        raise NotFoundError(f"{node.where}: the {node.kind} no longer exists")
    return now


def reload(node: Node) -> Node:
    blob = node.store.get(node.key, limit=MAX_DOCUMENT_BYTES)
    return successor(node, blob and bytes(blob.data))._replace(version=blob and blob.version)


def read_attributes(node: Node) -> Document:
    if node.zarr_format == 3:
        return node.document.get("attributes") or {}
    try:
        return read_document(node.store, ".zattrs") or {}
    except ForbiddenError:
        if not _forbids_absent_keys(node.store):
            raise
        return {}


def attributes_ahead(store: Location) -> Document | None:
    """A v2 node's, in the round trip of its document. None leaves an error for whoever needs them.

    Only an object that is opened at once takes them from `Node.attributes`, which nothing renews.
    """
    try:
        return read_document(store, ".zattrs") or {}
    except PyshardError:
        return None


def _forbids_absent_keys(store: Location) -> bool:
    """Asks for the key that a v2 node is sure to lack."""
    try:
        read_bytes(store, "zarr.json")
    except ForbiddenError:
        return True
    return False


def update_bytes(
    store: Location,
    key: str,
    change: Edit,
    settings: Settings,
    repeatable: bool = True,
) -> bytes | None:
    """Atomic against other writers. Returns what is stored. `change` may run several times."""
    settings.check_writable(store)
    stored = None

    def remember(old: bytes | None) -> bytes | None:
        nonlocal stored
        stored = change(old)
        return stored

    store.update(
        key, remember, MAX_DOCUMENT_BYTES, settings.durable, repeatable, settings.single_writer
    )
    return stored


def takeovers(raw: bytes) -> bytes:
    """Returns the marks that a document's successor must end with, since on S3 earlier bytes would
    bring back an earlier version."""
    return raw[len(raw.rstrip(marks.TAKEN_OVER)) :]


def edited(raw: bytes, document: Document, where: str) -> bytes:
    """Returns the document that is to follow `raw`."""
    return documents.encode(document, where) + takeovers(raw)


def update(
    node: Node, change: Callable[[Node], Document], settings: Settings, repeatable: bool = True
) -> Node:
    """Replaces the document by a function of the one that is stored now."""

    def apply(raw: bytes | None) -> bytes:
        now = successor(node, raw)
        return edited(now.raw, change(now), now.where)

    return successor(node, update_bytes(node.store, node.key, apply, settings, repeatable))
