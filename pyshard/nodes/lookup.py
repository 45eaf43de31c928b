"""Finds the node at a place, and the members of a group."""

from __future__ import annotations

import contextlib
from typing import cast

from pyshard.engine import node_documents
from pyshard.engine.node_documents import METADATA_KEYS, NODE_KEYS, Node
from pyshard.errors import MetadataError, NotFoundError, UnfinishedError, UnsupportedError
from pyshard.format import documents
from pyshard.format.documents import Document
from pyshard.format.marks import LEFTOVERS, STAGING_PREFIX
from pyshard.stores import Location
from pyshard.stores.backend import ForbiddenError
from pyshard.stores.location import run_reads


def find(
    store: Location,
    kind: str | None = None,
    zarr_format: int | None = None,
    with_attributes: bool = False,
) -> Node | None:
    """`kind` only says what to look for first. `with_attributes` saves v2 a round trip."""
    if zarr_format not in (None, 2, 3):
        raise ValueError(f"zarr_format must be 2 or 3, not {zarr_format!r}")
    v2_keys = (".zgroup", ".zarray") if kind == "group" else (".zarray", ".zgroup")
    keys = ("zarr.json",) * (zarr_format != 2) + v2_keys * (zarr_format != 3)
    refusals = []  # a bucket that may not be listed gives a 403 for each document that it lacks
    attributes = None
    for key in keys:
        try:
            if with_attributes and key == v2_keys[0] and store.is_remote:
                node, attributes = _with_attributes(store, key)
            else:
                node = node_documents.read(store, key)
            if node:
                return node if attributes is None else node._replace(attributes=attributes)
        except ForbiddenError as refusal:
            refusals.append(refusal)
    if refusals:
        raise refusals[0]
    return None


def _with_attributes(store: Location, key: str) -> tuple[Node | None, Document | None]:
    def fetch(name: str) -> Node | Document | None:
        if name == key:
            return node_documents.read(store, key)
        return node_documents.attributes_ahead(store)

    node, attributes = run_reads(store, fetch, [key, ".zattrs"])
    return cast(Node | None, node), cast(Document | None, attributes)


def find_any(store: Location, zarr_format: int) -> Node | None:
    """Also a node with an extension that we lack, for work that only copies its document."""
    try:
        return find(store, None, zarr_format)
    except UnfinishedError:
        raise
    except UnsupportedError:
        raw = node_documents.read_bytes(store, "zarr.json") if zarr_format == 3 else None
        document = documents.decode(raw or b"{}", f"{store}/zarr.json")
        if raw is None or document.get("node_type") not in ("array", "group"):
            raise
        return Node(store, "zarr.json", raw, document)


def load(
    store: Location,
    kind: str | None = None,
    zarr_format: int | None = None,
    with_attributes: bool = False,
) -> Node:
    node = find(store, kind, zarr_format, with_attributes)
    if node is None:
        raise NotFoundError(
            f"{store}: no Zarr {kind or 'array or group'} found: it has no zarr.json, .zarray or "
            ".zgroup" + (f" of format {zarr_format}" if zarr_format else "")
        )
    if kind and node.kind != kind:
        raise NotFoundError(f"{store}: no Zarr {kind} found: open it with open_{node.kind}")
    return node


def zarr_documents(store: Location, names: set[str] | None = None) -> dict[str, Document]:
    """Those of a folder's documents that are Zarr's, and not just named like that. They need not
    be valid. `names` is its listing, if that is at hand."""
    found = {}
    for key in NODE_KEYS:
        if names is not None and key not in names:
            continue
        with contextlib.suppress(MetadataError):
            document = node_documents.read_document(store, key)
            if document and "zarr_format" in document:
                found[key] = document
    return found


def is_reserved(name: str) -> bool:
    return name in METADATA_KEYS or name.endswith(LEFTOVERS) or name.startswith(STAGING_PREFIX)


def folder_names(names: set[str]) -> list[str]:
    """Those of a listing that could be members."""
    folders = (name[:-1] for name in names if name.endswith("/"))
    usable = (name for name in folders if name not in ("", ".", "..") and "\\" not in name)
    return sorted(name for name in usable if not is_reserved(name))
