"""Consolidated metadata: copies of a hierarchy's documents, kept in its root."""

from __future__ import annotations

import contextlib
import contextvars
import errno
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from pyshard.engine import claims, node_documents
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import LimitError, MetadataError, PyshardError, StoreError, UnfinishedError
from pyshard.format import documents
from pyshard.format.documents import Document, field
from pyshard.format.metadata import new_documents
from pyshard.nodes import lookup, walks
from pyshard.stores import Location
from pyshard.stores.backend import Edit, RefusedError
from pyshard.stores.location import join, parents_of, run_reads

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


def _with_parents(entries: dict[str, Entry], zarr_format: int) -> dict[str, Entry]:
    """zarr-python needs an entry for each group on the way, also for an implicit one."""
    key = "zarr.json" if zarr_format == 3 else ".zgroup"
    missing = {parent for path in entries for parent in parents_of(path)} - entries.keys()
    empty = Entry(key, new_documents.group_document(zarr_format), {})
    return entries | dict.fromkeys(sorted(missing), empty)


def _update(
    group: Location, key: str, change: Edit, settings: Settings, is_locked: bool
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
    """Copies the documents within the update, so that no change made meanwhile is missed."""
    store = group.store

    def entries_of(now: Node) -> dict[str, Entry]:
        found = walks.descendants(now, any_extension=True)
        return _with_parents(_entries(found, store), group.zarr_format)

    def new_v2(_: bytes | None) -> bytes:
        return documents.encode(_to_v2(entries_of(group)), f"{store}/.zmetadata")

    def new_v3(raw: bytes | None) -> bytes:
        now = node_documents.successor(group, raw)
        claims.check_may_edit(store, now.raw)
        return node_documents.edited(now.raw, with_copies(now.document, entries_of(now)), now.where)

    if group.zarr_format == 2:
        with claims.unless_moving(store, group.key, settings):
            _update(store, ".zmetadata", new_v2, settings, is_locked=False)
        return group
    stored = _update(store, "zarr.json", new_v3, settings, is_locked=False)
    return node_documents.successor(group, stored)


def _key_of_copies(zarr_format: int) -> str:
    return "zarr.json" if zarr_format == 3 else ".zmetadata"


class _Holder(NamedTuple):
    """A consolidated group, and the path of a node in it."""

    group: Location
    zarr_format: int
    path: str
    is_sure: bool  # that the node is its member. Otherwise only its own entries say so.

    def without_node(self, entries: dict[str, Entry]) -> dict[str, Entry]:
        start = f"{self.path}/" if self.path else ""
        return {path: entry for path, entry in entries.items() if not f"{path}/".startswith(start)}

    def without_members(self, entries: dict[str, Entry]) -> dict[str, Entry]:
        own = {self.path: entries[self.path]} if self.path in entries else {}
        return self.without_node(entries) | own

    def renewed(self, entries: dict[str, Entry], below: bool) -> dict[str, Entry]:
        if not (new := self._current(self.path, below)):
            return self.without_node(entries)
        if below or not new[self.path].is_group:
            entries = self.without_node(entries)
        entries = entries | new
        for parent in parents_of(self.path):  # another tool may have made them since
            if parent not in entries or not entries[parent].is_group:
                entries.pop(parent, None)
                entries |= self._current(parent, below=False)
        return _with_parents(entries, self.zarr_format)

    def _current(self, path: str, below: bool) -> dict[str, Entry]:
        """Leaves out malformed members, which would make readers refuse the whole group."""
        try:
            node = lookup.find_any(self.group.child(path), self.zarr_format)
        except MetadataError:
            return {}
        if node is None:
            return {}
        found = walks.descendants(node, max_depth=None if below else 0, any_extension=True)
        sound = {join(path, p): n for p, n in found.items() if not isinstance(n, MetadataError)}
        return _entries(sound, self.group)

    def edit(
        self, change: Callable[[dict[str, Entry]], dict[str, Entry]], settings: Settings
    ) -> None:
        """Replaces the group's entries by a function of them, if it has any."""
        group, key = self.group, _key_of_copies(self.zarr_format)
        where, parent = f"{group}/{key}", self.path.rpartition("/")[0]

        def apply(raw: bytes | None) -> bytes | None:
            if raw is None:
                return None
            try:
                document = documents.decode(raw, where)
                old = _from_v3(document, "") if self.zarr_format == 3 else _from_v2(document)
            except (MetadataError, ValueError):  # no reader can use it, and it is not ours to mend
                return raw
            if old is None or not (self.is_sure or parent in old or self.path in old):
                return raw
            if (new := change(old)) == old:
                return raw
            if self.zarr_format == 3:
                claims.check_may_edit(group, raw)
                return node_documents.edited(raw, with_copies(document, new), where)
            known = _to_v2(old)["metadata"]
            others = {
                name: each for name, each in document["metadata"].items() if name not in known
            }
            return documents.encode(
                document | {"metadata": others | _to_v2(new)["metadata"]}, where
            )

        _update(group, key, apply, settings, is_locked=group.locks_each_write)


def _holders(
    store: Location, zarr_format: int, settings: Settings, inside: str | None = None
) -> list[_Holder]:
    """Returns them from the outermost, however the node was opened. With the place of a group,
    only those `inside` that group are looked for."""
    groups = store.above(through_links=True)
    if zarr_format == 2:  # a .zmetadata has an entry for its own group too
        groups.append(store)
    if inside is not None:
        groups = [each for each in groups if not inside.startswith(each.place)]

    def read(group: Location) -> bytes | None:
        try:
            return node_documents.read_bytes(group, _key_of_copies(zarr_format))
        except (RefusedError, LimitError):  # what lies above the node may be closed to us
            if group is store:
                raise
        except StoreError as error:
            if error.errno != errno.EACCES:
                raise
        return None

    found = []
    for group, raw in zip(groups, run_reads(store, read, groups), strict=True):
        if raw is not None and (zarr_format == 2 or _HAS_COPIES.search(raw)):
            path, root = store.path_in(group), settings.root
            is_sure = "/" not in path or (root is not None and group.place.startswith(root.place))
            found.append(_Holder(group, zarr_format, path, is_sure))
    return sorted(found, key=lambda holder: -len(holder.path))


class _Deferral:
    def __init__(self, store: Location) -> None:
        self.store, self.place, self.has_begun = store, store.place, False

    def covers(self, store: Location) -> bool:
        return store.place != self.place and store.place.startswith(self.place)

    def begin(self, settings: Settings) -> None:
        """From now on, the copies list none of the group's members."""
        if self.has_begun:
            return
        above = [each for n in (2, 3) for each in _holders(self.store, n, settings)]
        for holder in (*above, _Holder(self.store, 3, "", is_sure=True)):
            holder.edit(holder.without_members, settings)
        self.has_begun = True

    def end(self, settings: Settings) -> None:
        if not self.has_begun:
            return
        for zarr_format in (2, 3):
            renew(self.store, zarr_format, settings, below=True)
        group = lookup.find(self.store, "group", 3)
        if group and read(group) is not None:
            write(group, settings)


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
        deferral.end(settings)


def _due_holders(store: Location, zarr_format: int, settings: Settings) -> list[_Holder]:
    """Returns those whose copies of the node cannot wait."""
    deferral = _deferral.get()
    if deferral is None or not deferral.covers(store):
        return _holders(store, zarr_format, settings)
    deferral.begin(settings)
    return _holders(store, zarr_format, settings, inside=deferral.place)


def renew(store: Location, zarr_format: int, settings: Settings, below: bool = False) -> None:
    """After a node has changed, and with `below` its members too: renews their entries in each
    consolidated group that holds it."""
    for holder in _due_holders(store, zarr_format, settings):
        try:
            holder.edit(functools.partial(holder.renewed, below=below), settings)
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
                holder.edit(holder.without_node, settings)
