"""Finds the node at a place, and the members of a group."""

from __future__ import annotations

import contextlib

from pyshard.engine import node_documents
from pyshard.engine.node_documents import METADATA_KEYS, NODE_KEYS, Node
from pyshard.errors import MetadataError, NotFoundError, UnfinishedError, UnsupportedError
from pyshard.format import documents
from pyshard.format.documents import Document
from pyshard.format.marks import LEFTOVERS, STAGING_PREFIX
from pyshard.stores import Location
from pyshard.stores.backend import ForbiddenError


def find(store: Location, kind: str | None = None, zarr_format: int | None = None) -> Node | None:
    """`kind` only says what to look for first."""
    if zarr_format not in (None, 2, 3):
        raise ValueError(f"zarr_format must be 2 or 3, not {zarr_format!r}")
    v2_keys = [".zgroup", ".zarray"] if kind == "group" else [".zarray", ".zgroup"]
    keys = {None: ["zarr.json", *v2_keys], 3: ["zarr.json"], 2: v2_keys}[zarr_format]
    refusals = []  # a bucket that may not be listed gives a 403 for each document that it lacks
    for key in keys:
        try:
            if node := node_documents.read(store, key):
                return node
        except ForbiddenError as refusal:
            refusals.append(refusal)
    if refusals:
        raise refusals[0]
    return None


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


def load(store: Location, kind: str | None = None, zarr_format: int | None = None) -> Node:
    node = find(store, kind, zarr_format)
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
    return sorted(n for n in folders if n.strip(".") and "\\" not in n and not is_reserved(n))
