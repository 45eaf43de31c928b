"""Consolidated metadata: copies of a hierarchy's documents, kept in its root."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from pyshard import nodes
from pyshard.metadata import documents
from pyshard.metadata.documents import Document, field
from pyshard.nodes import Node, Settings


class Entry(NamedTuple):
    """A node as it was when the metadata was consolidated."""

    key: str  # of its main document
    document: Document
    attributes: Document


def read(group: Node) -> dict[str, Entry] | None:
    """Every node below a group, by path, or None if the group has no consolidated metadata."""
    if group.zarr_format == 3:
        with documents.located(group.where):
            return _from_v3(group.document, "")
    document = nodes.read_document(group.store, ".zmetadata")
    if document is None:
        return None
    with documents.located(f"{group.store}/.zmetadata"):
        files = field(document, "metadata", dict)
        return {
            path: Entry(key, field(files, name, dict), field(files, f"{path}/.zattrs", dict, {}))
            for name in files
            for path, _, key in [name.rpartition("/")]
            if path and key in (".zarray", ".zgroup")
        }


def _from_v3(document: Document, prefix: str) -> dict[str, Entry] | None:
    holder = field(document, "consolidated_metadata", dict, None)
    if holder is None:
        return None
    entries = {}
    for path in (members := field(holder, "metadata", dict)):
        member = field(members, path, dict)
        entries[prefix + path] = Entry("zarr.json", member, field(member, "attributes", dict, {}))
        entries |= _from_v3(member, f"{prefix}{path}/") or {}
    return entries


def write(
    group: Node, attributes: Document, entries: Iterable[tuple[str, Entry]], settings: Settings
) -> Node:
    if group.zarr_format == 3:
        members = {
            path: {k: v for k, v in entry.document.items() if k != "consolidated_metadata"}
            # zarr-python expects parents ahead of their members, and siblings together
            for path, entry in sorted(
                entries, key=lambda pair: (pair[0].count("/"), pair[0].split("/"))
            )
        }
        holder = {"kind": "inline", "must_understand": False, "metadata": members}
        for member in members.values():
            if member["node_type"] == "group":
                member["consolidated_metadata"] = holder | {"metadata": {}}
        return nodes.update(
            group, lambda now: now.document | {"consolidated_metadata": holder}, settings
        )
    files = {".zgroup": group.document, ".zattrs": attributes}
    for path, entry in entries:
        files |= {f"{path}/{entry.key}": entry.document, f"{path}/.zattrs": entry.attributes}
    document = {"metadata": files, "zarr_consolidated_format": 1}
    raw = documents.encode(document, f"{group.store}/.zmetadata")
    nodes.update_bytes(group.store, ".zmetadata", lambda _: raw, settings)
    return group
