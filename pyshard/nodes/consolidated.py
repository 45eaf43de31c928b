"""Consolidated metadata: copies of a hierarchy's documents, kept in its root."""

from __future__ import annotations

import contextlib
import contextvars
import errno
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from pyshard.engine import node_documents
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import LimitError, MetadataError, PyshardError, StoreError, UnfinishedError
from pyshard.format import documents
from pyshard.format.documents import Document, field
from pyshard.format.metadata import new_documents
from pyshard.nodes import lookup, walks
from pyshard.stores import Location
from pyshard.stores.backend import Change, RefusedError
from pyshard.stores.location import join, run_reads

MOST_ROUNDS = 3  # members that still change have writers who renew their entries
_HAS_COPIES = re.compile(rb'"consolidated_metadata"\s*:\s*\{')  # without parsing a long document


class Entry(NamedTuple):
    """A node as it was when the metadata was consolidated."""

    key: str  # of its main document
    document: Document
    attributes: Document

    @property
    def is_group(self) -> bool:
        return self.key == ".zgroup" or self.document.get("node_type") == "group"


def read(group: Node) -> dict[str, Entry] | None:
    """Every node below a group, by path, or None if the group has no consolidated metadata."""
    if group.zarr_format == 3:
        with documents.located(group.where):
            return _from_v3(group.document, "")
    document = node_documents.read_document(group.store, ".zmetadata")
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


def _in_order(entries: Mapping[str, Entry]) -> list[tuple[str, Entry]]:
    """zarr-python expects parents ahead of their members, and siblings together."""
    return sorted(entries.items(), key=lambda item: (item[0].count("/"), item[0].split("/")))


def with_copies(document: Document, entries: Mapping[str, Entry]) -> Document:
    """A v3 group's document."""
    members = {path: dict(entry.document) for path, entry in _in_order(entries) if path}
    holder = {"kind": "inline", "must_understand": False, "metadata": members}
    for member in members.values():
        member.pop("consolidated_metadata", None)
        if member.get("node_type") == "group":
            member["consolidated_metadata"] = holder | {"metadata": {}}
    return document | {"consolidated_metadata": holder}


def _to_v2(entries: Mapping[str, Entry]) -> Document:
    files: Document = {}
    for path, entry in _in_order(entries):
        files |= {join(path, entry.key): entry.document, join(path, ".zattrs"): entry.attributes}
    return {"metadata": files, "zarr_consolidated_format": 1}


def _entries(found: Mapping[str, Node | PyshardError], store: Location) -> dict[str, Entry]:
    """A member that a job is still writing gets its entry when the job ends."""
    finished = {p: each for p, each in found.items() if not isinstance(each, UnfinishedError)}
    members = walks.raise_first(finished)
    attributes = run_reads(store, node_documents.read_attributes, members.values())
    return {
        path: Entry(node.key, node.document, own)
        for (path, node), own in zip(members.items(), attributes, strict=True)
    }


def _ancestors(path: str) -> list[str]:
    return [path[:at] for at, letter in enumerate(path) if letter == "/"]


def _with_parents(entries: dict[str, Entry], zarr_format: int) -> dict[str, Entry]:
    """zarr-python needs an entry for each group on the way, also for an implicit one."""
    key = "zarr.json" if zarr_format == 3 else ".zgroup"
    missing = {parent for path in entries for parent in _ancestors(path)} - entries.keys()
    empty = Entry(key, new_documents.group_document(zarr_format), {})
    return entries | dict.fromkeys(sorted(missing), empty)


def _update(
    group: Location, key: str, change: Change, settings: Settings, is_locked: bool
) -> bytes | None:
    """A writer that finds no copies, or the right ones, stores nothing. No condition then tells
    us that what we are storing has gone stale, so unless a lock orders us, we look again."""
    before = None

    def remember(raw: bytes | None) -> bytes | None:
        nonlocal before
        before = raw
        return change(raw)

    for _ in range(MOST_ROUNDS):
        stored = node_documents.update_bytes(group, key, remember, settings)
        if is_locked or stored == before:
            break
    return stored


def write(group: Node, settings: Settings) -> Node:
    """Copies the documents under the lock, so that no change made meanwhile is missed."""
    store, is_v3 = group.store, group.zarr_format == 3
    key = "zarr.json" if is_v3 else ".zmetadata"

    def change(raw: bytes | None) -> bytes:
        now = node_documents.successor(group, raw) if is_v3 else group
        entries = _entries(walks.descendants(now, any_extension=True), store)
        entries = _with_parents(entries, group.zarr_format)
        document = with_copies(now.document, entries) if is_v3 else _to_v2(entries)
        return documents.encode(document, f"{store}/{key}")

    stored = _update(store, key, change, settings, is_locked=False)
    return node_documents.successor(group, stored) if is_v3 else group


class _Holder(NamedTuple):
    """A consolidated group, and the path of a node in it."""

    group: Location
    path: str
    is_sure: bool  # that the node is its member. Otherwise only its own entries say so.


def _holders(
    store: Location, zarr_format: int, settings: Settings, below: str | None = None
) -> list[_Holder]:
    """From the outermost, however the node was opened. A .zmetadata has an entry for its own
    group too. With the place of a group, only those `below` that are looked for."""
    key = "zarr.json" if zarr_format == 3 else ".zmetadata"
    places = [*store.above(through_links=True), *[store] * (zarr_format == 2)]
    places = [each for each in places if below is None or not below.startswith(each.place)]

    def read(group: Location) -> bytes | None:
        with contextlib.suppress(*[RefusedError, LimitError] * (group is not store)):
            try:
                return node_documents.read_bytes(group, key)
            except StoreError as error:  # what lies above the node may be closed to us
                if error.errno != errno.EACCES:
                    raise
        return None

    found = []
    for group, raw in zip(places, run_reads(store, read, places), strict=True):
        if raw is not None and (zarr_format == 2 or _HAS_COPIES.search(raw)):
            path, root = store.path_in(group), settings.root
            is_sure = "/" not in path or (root is not None and group.place.startswith(root.place))
            found.append(_Holder(group, path, is_sure))
    return sorted(found, key=lambda holder: -len(holder.path))


class _Deferral:
    def __init__(self, store: Location) -> None:
        self.store, self.place, self.has_begun = store, store.place, False

    def covers(self, store: Location, settings: Settings) -> bool:
        """Whether a change to `store` may wait. Until then, the copies list none of the members."""
        if store.place == self.place or not store.place.startswith(self.place):
            return False
        for zarr_format in () if self.has_begun else (2, 3):
            for each in _holders(self.store, zarr_format, settings):
                _edit(each, zarr_format, functools.partial(_without_members, each.path), settings)
            if zarr_format == 3:
                own = _Holder(self.store, "", is_sure=True)
                _edit(own, zarr_format, functools.partial(_without_members, ""), settings)
        self.has_begun = True
        return True


_deferral: contextvars.ContextVar[_Deferral | None] = contextvars.ContextVar("copies", default=None)


@contextlib.contextmanager
def deferred(store: Location, settings: Settings) -> Iterator[None]:
    """For a job that changes many members of a group. Their copies in that group and above it are
    renewed once, at the end of the block, and are absent until then."""
    deferral = _Deferral(store)
    earlier = _deferral.set(deferral)
    try:
        yield
    finally:
        _deferral.reset(earlier)
        for zarr_format in (2, 3) if deferral.has_begun else ():
            renew(store, zarr_format, settings, below=True)
        group = lookup.find(store, "group", 3) if deferral.has_begun else None
        if group and read(group) is not None:
            write(group, settings)


def _due_holders(store: Location, zarr_format: int, settings: Settings) -> list[_Holder]:
    deferral = _deferral.get()
    below = deferral.place if deferral and deferral.covers(store, settings) else None
    return _holders(store, zarr_format, settings, below)


def renew(store: Location, zarr_format: int, settings: Settings, below: bool = False) -> None:
    """After a node has changed, and with `below` its members too: renews their entries in each
    consolidated group that holds it."""
    for holder in _due_holders(store, zarr_format, settings):
        edit = functools.partial(_renewed, holder.group, holder.path, below)
        try:
            _edit(holder, zarr_format, edit, settings)
        except PyshardError as error:
            error.add_note(
                f"The change to {store} is stored, but its copy in the consolidated metadata of "
                f"{holder.group} is out of date. Run consolidate_metadata on that group."
            )
            raise


def withdraw(store: Location, settings: Settings) -> None:
    """Before a node's chunks go: removes its entries, by which readers would take the missing
    chunks for the fill value."""
    for zarr_format in (2, 3):
        for holder in _due_holders(store, zarr_format, settings):
            if holder.path:
                _edit(holder, zarr_format, functools.partial(_withdrawn, holder.path), settings)


def _without_members(path: str, entries: dict[str, Entry], zarr_format: int) -> dict[str, Entry]:
    kept = _withdrawn(path, entries, zarr_format)
    return kept | ({path: entries[path]} if path in entries else {})


def _withdrawn(path: str, entries: dict[str, Entry], zarr_format: int) -> dict[str, Entry]:
    start = f"{path}/" if path else ""
    return {p: entry for p, entry in entries.items() if not f"{p}/".startswith(start)}


def _renewed(
    group: Location, path: str, below: bool, entries: dict[str, Entry], zarr_format: int
) -> dict[str, Entry]:
    def current(path: str, below: bool) -> dict[str, Entry]:
        """Without malformed members, which would make readers refuse the whole group."""
        try:
            node = lookup.find_any(group.child(path), zarr_format)
        except MetadataError:
            return {}
        if node is None:
            return {}
        found = walks.descendants(node, max_depth=None if below else 0, any_extension=True)
        sound = {join(path, p): n for p, n in found.items() if not isinstance(n, MetadataError)}
        return _entries(sound, group)

    if not (new := current(path, below)):
        return _withdrawn(path, entries, zarr_format)
    if below or not new[path].is_group:
        entries = _withdrawn(path, entries, zarr_format)
    entries = entries | new
    for parent in _ancestors(path):  # another tool may have made them since
        if parent not in entries or not entries[parent].is_group:
            entries.pop(parent, None)
            entries |= current(parent, False)
    return _with_parents(entries, zarr_format)


def _edit(
    holder: _Holder,
    zarr_format: int,
    edit: Callable[[dict[str, Entry], int], dict[str, Entry]],
    settings: Settings,
) -> None:
    group, parent = holder.group, holder.path.rpartition("/")[0]
    key = "zarr.json" if zarr_format == 3 else ".zmetadata"
    where = f"{group}/{key}"

    def change(raw: bytes | None) -> bytes | None:
        try:
            document = documents.decode(raw or b"{}", where)
            old = _from_v3(document, "") if zarr_format == 3 else _from_v2(document)
        except (MetadataError, ValueError):  # no reader can use it, and it is not ours to mend
            return raw
        if old is None or not (holder.is_sure or parent in old or holder.path in old):
            return raw
        if (entries := edit(old, zarr_format)) == old:
            return raw
        if zarr_format == 3:
            return documents.encode(with_copies(document, entries), where)
        known = _to_v2(old)["metadata"]
        others = {name: each for name, each in document["metadata"].items() if name not in known}
        return documents.encode(
            document | {"metadata": others | _to_v2(entries)["metadata"]}, where
        )

    _update(group, key, change, settings, is_locked=group.folder is not None)
