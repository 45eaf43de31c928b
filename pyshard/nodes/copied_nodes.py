"""A group's members as its consolidated metadata describes them, for a user who asks for that.

Their bytes are not those of the stored documents, so an array's first read loads its own.
"""

from __future__ import annotations

import json
from collections.abc import Mapping

from pyshard.engine import node_documents
from pyshard.engine.node_documents import Node
from pyshard.errors import MetadataError, PyshardError
from pyshard.format import documents
from pyshard.nodes import consolidated, copies, lookup
from pyshard.nodes.copies import Entry
from pyshard.stores import Location
from pyshard.stores.location import join, run_reads

_KEYS = {3: ("zarr.json",), 2: (".zgroup", ".zattrs", ".zmetadata")}


def _group_and_entries(
    store: Location, zarr_format: int | None
) -> tuple[Node, dict[str, Entry] | None]:
    """Takes one round trip, unless something is amiss."""

    def fetch(key: str) -> bytes | PyshardError | None:
        try:
            return node_documents.read_bytes(store, key)
        except PyshardError as error:
            return error

    keys = [key for each, own in _KEYS.items() if zarr_format in (None, each) for key in own]
    found = dict(zip(keys, run_reads(store, fetch, keys), strict=True))
    v3, v2, own, copied = map(found.get, (*_KEYS[3], *_KEYS[2]))
    if isinstance(v3, bytes) and (node := node_documents.parse(store, keys[0], v3)).kind == "group":
        return node, consolidated.read(node)
    if v3 is None and all(isinstance(each, bytes) for each in (v2, own or b"", copied)):
        raw = {key: each for key, each in found.items() if isinstance(each, bytes)}
        attributes = documents.decode(raw.get(".zattrs", b"{}"), f"{store}/.zattrs")
        node = node_documents.parse(store, ".zgroup", raw[".zgroup"])
        document = documents.decode(raw[".zmetadata"], where := f"{store}/.zmetadata")
        with documents.located(where):
            return node._replace(attributes=attributes), copies.from_v2(document)
    node = lookup.load(store, "group", zarr_format)
    return node, consolidated.read(node)


def _node(root: Location, path: str, entry: Entry) -> Node | PyshardError:
    try:
        raw = json.dumps(copies.without_copies(entry.document)).encode()
        node = node_documents.parse(root.child(path), entry.key, raw)
    except PyshardError as error:
        return error
    except ValueError as error:
        return MetadataError(f"{root}: its consolidated metadata has an {error}")
    return node._replace(attributes=entry.attributes) if node.zarr_format == 2 else node


def _below(
    root: Location, path: str, entries: Mapping[str, Entry], max_depth: int | None
) -> dict[str, Node | PyshardError]:
    start = f"{path}/" if path else ""
    paths = (each.removeprefix(start) for each in entries if each.startswith(start))
    return {
        each: _node(root, join(path, each), entries[start + each])
        for each in sorted(filter(None, paths), key=lambda each: each.split("/"))
        if max_depth is None or each.count("/") < max_depth
    }


def load(
    root: Location, path: str, zarr_format: int | None, max_depth: int | None
) -> tuple[Node, dict[str, Node | PyshardError]]:
    """Returns the group at `path` and, by their paths in it, the nodes up to `max_depth` below it.
    They come from the root's consolidated metadata or, if that lacks the group, from its own."""
    if not path:
        group, entries = _group_and_entries(root, zarr_format)
        if entries is None:
            raise consolidated.NotConsolidatedError.of(root)
        return group, _below(root, "", entries, max_depth)
    try:
        entries = _group_and_entries(root, zarr_format)[1] or {}
    except PyshardError:  # the root need not be a group, nor open to us
        entries = {}
    copied = _node(root, path, entries[path]) if path in entries else None
    if isinstance(copied, Node) and copied.kind == "group":
        return copied, _below(root, path, entries, max_depth)
    return load(root.child(path), "", zarr_format, max_depth)
