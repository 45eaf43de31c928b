"""Consolidated metadata: copies of a hierarchy's documents, kept in its root."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from pyshard.engine import nodes
from pyshard.engine.executor import run_reads
from pyshard.engine.nodes import Node
from pyshard.engine.settings import Settings
from pyshard.errors import MetadataError, PyshardError, UnfinishedError
from pyshard.format import documents
from pyshard.format.documents import Document, field
from pyshard.hierarchy import finding, walking
from pyshard.stores import Location
from pyshard.stores.location import join

_HAS_COPIES = re.compile(rb'"consolidated_metadata"\s*:\s*\{')  # without parsing a long document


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
        return {path: entry for path, entry in _from_v2(document).items() if path}


def _from_v2(document: Document) -> dict[str, Entry]:
    files = field(document, "metadata", dict)
    return {
        path: Entry(key, field(files, name, dict), field(files, join(path, ".zattrs"), dict, {}))
        for name in files
        for path, _, key in [name.rpartition("/")]
        if key in (".zarray", ".zgroup")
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


def with_copies(document: Document, entries: Mapping[str, Entry]) -> Document:
    """A v3 group's document."""
    # zarr-python expects parents ahead of their members, and siblings together
    paths = sorted(filter(None, entries), key=lambda path: (path.count("/"), path.split("/")))
    members = {path: dict(entries[path].document) for path in paths}
    holder = {"kind": "inline", "must_understand": False, "metadata": members}
    for member in members.values():
        member.pop("consolidated_metadata", None)
        if member.get("node_type") == "group":
            member["consolidated_metadata"] = holder | {"metadata": {}}
    return document | {"consolidated_metadata": holder}


def _to_v2(entries: Mapping[str, Entry]) -> Document:
    files: Document = {}
    for path, entry in entries.items():
        files |= {join(path, entry.key): entry.document, join(path, ".zattrs"): entry.attributes}
    return {"metadata": files, "zarr_consolidated_format": 1}


def _entries(found: Mapping[str, Node | PyshardError], store: Location) -> dict[str, Entry]:
    """A member that a job is still writing gets its entry when the job ends."""
    finished = {p: each for p, each in found.items() if not isinstance(each, UnfinishedError)}
    members = walking.raise_first(finished)
    attributes = run_reads(store, nodes.read_attributes, members.values())
    return {
        path: Entry(node.key, node.document, own)
        for (path, node), own in zip(members.items(), attributes, strict=True)
    }


def write(group: Node, settings: Settings) -> Node:
    """Copies the documents under the lock, so that no change made meanwhile is missed."""

    def entries(now: Node) -> dict[str, Entry]:
        return _entries(walking.descendants(now), now.store)

    if group.zarr_format == 3:
        return nodes.update(group, lambda now: with_copies(now.document, entries(now)), settings)
    where = f"{group.store}/.zmetadata"
    nodes.update_bytes(
        group.store,
        ".zmetadata",
        lambda _: documents.encode(_to_v2(entries(group)), where),
        settings,
    )
    return group


def renew(store: Location, zarr_format: int, settings: Settings, below: bool = False) -> None:
    """After a node has changed, and with `below` its members too: renews their entries in each
    consolidated group from the one that was opened down to the node."""
    if (root := settings.root) is None:
        return
    parts = store.prefix.removeprefix(root.prefix).split("/")[:-1]
    for depth in range(len(parts) + (zarr_format == 2)):  # .zmetadata has its own group too
        group = root.child("/".join(parts[:depth]))
        if zarr_format == 2:
            has_copies = group.version(".zmetadata") is not None
        else:
            has_copies = bool(_HAS_COPIES.search(nodes.read_bytes(group, "zarr.json") or b""))
        if has_copies:
            _renew_in(group, "/".join(parts[depth:]), zarr_format, settings, below)


def _renew_in(
    group: Location, path: str, zarr_format: int, settings: Settings, below: bool
) -> None:
    key = "zarr.json" if zarr_format == 3 else ".zmetadata"
    where, member = f"{group}/{key}", group.child(path)

    def current() -> dict[str, Entry]:
        try:
            node = finding.find(member, None, zarr_format)
        except UnfinishedError:
            node = None
        found = {} if node is None else walking.descendants(node) if below else {"": node}
        return {join(path, p): entry for p, entry in _entries(found, member).items()}

    def change(raw: bytes | None) -> bytes | None:
        try:
            document = documents.decode(raw or b"{}", where)
            old = _from_v3(document, "") if zarr_format == 3 else _from_v2(document)
        except (MetadataError, ValueError):  # no reader can use it, and it is not ours to mend
            return raw
        if old is None:
            return raw
        entries = {
            p: each
            for p, each in old.items()
            if p != path and not (below and p.startswith(f"{path}/"))
        } | current()
        new = with_copies(document, entries) if zarr_format == 3 else document | _to_v2(entries)
        return documents.encode(new, where)

    nodes.update_bytes(group, key, change, settings)
