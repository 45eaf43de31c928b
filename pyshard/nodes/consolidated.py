"""Consolidated metadata: copies of a hierarchy's documents, kept in its root."""

from __future__ import annotations

import contextlib
import contextvars
import errno
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pyshard.engine import claims, node_documents
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import (
    LimitError,
    MetadataError,
    NotFoundError,
    PyshardError,
    StoreError,
    UnfinishedError,
)
from pyshard.format import documents
from pyshard.format.documents import Document
from pyshard.nodes import copies, lookup, walks
from pyshard.nodes.copies import Copies
from pyshard.nodes.copies import Entry as Entry
from pyshard.nodes.copies import with_copies as with_copies
from pyshard.stores import Location
from pyshard.stores.backend import Edit, RefusedError
from pyshard.stores.location import join, parents_of, run_reads

MOST_ROUNDS = 3  # members that still change have writers who renew their entries
_HAS_COPIES = re.compile(rb'"consolidated_metadata"\s*:\s*\{')  # without parsing a long document


class NotConsolidatedError(NotFoundError, ValueError):
    """zarr-python's callers expect a ValueError."""

    @classmethod
    def of(cls, group: Location) -> NotConsolidatedError:
        return cls(f"{group}: it has no consolidated metadata; run consolidate_metadata on it")


def read(group: Node) -> dict[str, Entry] | None:
    """Every node below a group, by path, or None if the group has no consolidated metadata."""
    if group.zarr_format == 3:
        with documents.located(group.where):
            return copies.from_v3(group.document)
    document = node_documents.read_document(group.store, ".zmetadata")
    if document is None:
        return None
    with documents.located(f"{group.store}/.zmetadata"):
        return {path: entry for path, entry in copies.from_v2(document).items() if path}


def _entries(found: Mapping[str, Node | PyshardError], store: Location) -> dict[str, Entry]:
    """A member that a job is still writing gets its entry when the job ends."""
    finished = {p: each for p, each in found.items() if not isinstance(each, UnfinishedError)}
    members = walks.raise_first(finished)
    attributes = run_reads(store, node_documents.read_attributes, members.values())
    return {
        path: Entry(node.key, node.document, own)
        for (path, node), own in zip(members.items(), attributes, strict=True)
    }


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

    def encoded(now: Node, around: Document) -> bytes:
        entries = _entries(walks.descendants(now, any_extension=True), store)
        new = Copies(now.zarr_format, around, entries, f"{store}/{copies.key_of(now.zarr_format)}")
        new.add_parents()
        return new.encode()

    def new_v2(_: bytes | None) -> bytes:
        return encoded(group, {"zarr_consolidated_format": 1})

    def new_v3(raw: bytes | None) -> bytes:
        now = node_documents.successor(group, raw)
        claims.check_may_edit(store, now.raw)
        return encoded(now, now.document) + node_documents.takeovers(now.raw)

    if group.zarr_format == 2:
        with claims.unless_moving(store, group.key, settings):
            _update(store, ".zmetadata", new_v2, settings, is_locked=False)
        return group
    stored = _update(store, "zarr.json", new_v3, settings, is_locked=False)
    return node_documents.successor(group, stored)


class _Member(NamedTuple):
    """A node's place in a consolidated group."""

    path: str
    is_sure: bool  # that it is a member. Otherwise only the group's own entries say so.

    def is_in(self, held: Copies) -> bool:
        return self.is_sure or self.path in held or self.path.rpartition("/")[0] in held


def _remove_members(held: Copies, paths: list[str]) -> None:
    for path in paths:
        held.remove_members(path)


def _remove(held: Copies, paths: list[str]) -> None:
    _remove_members(held, paths)
    for path in paths:
        held.remove(path)


class _Holder(NamedTuple):
    """A consolidated group, and some of the nodes in it."""

    group: Location
    zarr_format: int
    members: list[_Member]

    def renew(self, held: Copies, paths: list[str], below: bool) -> None:
        current = run_reads(self.group, lambda path: self._current(path, below), paths)
        for path, new in zip(paths, current, strict=True):
            if below or not new or not new[path].is_group:
                _remove(held, [path])
            held.update(new)
            for parent in parents_of(path) if new else ():
                if not held.has_group(parent):  # another tool may have made it since
                    held.remove(parent)
                    held.update(self._current(parent, below=False))
        held.add_parents()

    def _current(self, path: str, below: bool) -> dict[str, Entry]:
        """Leaves out malformed members, which would make readers refuse the whole group."""
        try:
            node = lookup.find_any(self.group.child(path), self.zarr_format)
        except MetadataError:
            return {}
        if node is None:
            return {}
        found: dict[str, Node | PyshardError] = {"": node}
        if below and node.kind == "group":
            found = walks.descendants(node, any_extension=True)
        sound = {join(path, p): n for p, n in found.items() if not isinstance(n, MetadataError)}
        return _entries(sound, self.group)

    def edit(self, change: Callable[[Copies, list[str]], None], settings: Settings) -> None:
        """Changes the group's entries, if it has any. `change` also gets the members' paths."""
        group, key = self.group, copies.key_of(self.zarr_format)
        where, name = f"{group}/{key}", (group.cache_key, key)

        def apply(raw: bytes | None) -> bytes | None:
            try:
                held = None if raw is None else copies.take(name, raw, self.zarr_format, where)
            except MetadataError:  # no reader can use it, and it is not ours to mend
                return raw
            if raw is None or held is None:
                return raw
            if paths := [each.path for each in self.members if each.is_in(held)]:
                change(held, paths)
            if held.has_changed:
                claims.check_may_edit(group, raw)
                raw = held.encode() + node_documents.takeovers(raw)
            copies.keep(name, raw, held)
            return raw

        _update(group, key, apply, settings, is_locked=group.locks_each_write)


def _holders(
    stores: Sequence[Location], zarr_format: int, settings: Settings, inside: str | None = None
) -> list[_Holder]:
    """Returns them from the outermost, however the nodes were opened. With the place of a group,
    only those `inside` that group are looked for."""
    key = copies.key_of(zarr_format)
    places: dict[str, list[tuple[Location, Location]]] = {}  # pairs of a place and a node in it
    for store in stores:
        own = [store] if zarr_format == 2 else []  # a .zmetadata has an entry for its own group
        for group in store.above(through_links=True) + own:
            if group.may_have(key) and (inside is None or not inside.startswith(group.place)):
                places.setdefault(group.name, []).append((group, store))

    def has_copies(group: Location) -> bool:
        try:
            raw = node_documents.read_bytes(group, key)
        except (RefusedError, LimitError):  # what lies above the node may be closed to us
            if group in stores:
                raise
            return False
        except StoreError as error:
            if error.errno != errno.EACCES:
                raise
            return False
        return raw is not None and (zarr_format == 2 or bool(_HAS_COPIES.search(raw)))

    def member(group: Location, store: Location) -> _Member:
        path, root = store.path_in(group), settings.root
        is_sure = "/" not in path or (root is not None and group.place.startswith(root.place))
        return _Member(path, is_sure)

    answers = run_reads(stores[0], has_copies, [pairs[0][0] for pairs in places.values()])
    found = [
        _Holder(pairs[0][0], zarr_format, [member(*pair) for pair in pairs])
        for pairs in itertools.compress(places.values(), answers)
    ]
    return sorted(found, key=lambda holder: -max(len(each.path) for each in holder.members))


class _Deferral:
    def __init__(self, store: Location) -> None:
        self.store, self.place, self.has_begun = store, store.place, False

    def covers(self, store: Location) -> bool:
        return store.place != self.place and store.place.startswith(self.place)

    def begin(self, settings: Settings) -> None:
        """From now on, the copies list none of the group's members."""
        if self.has_begun:
            return
        above = [each for n in (2, 3) for each in _holders([self.store], n, settings)]
        for holder in (*above, _Holder(self.store, 3, [_Member("", is_sure=True)])):
            holder.edit(_remove_members, settings)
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


def _due_holders(stores: Sequence[Location], zarr_format: int, settings: Settings) -> list[_Holder]:
    """Returns those whose copies of the nodes cannot wait."""
    deferral = _deferral.get()
    if deferral is None or not all(map(deferral.covers, stores)):
        return _holders(stores, zarr_format, settings)
    deferral.begin(settings)
    return _holders(stores, zarr_format, settings, inside=deferral.place)


def renew(store: Location, zarr_format: int, settings: Settings, below: bool = False) -> None:
    """After a node has changed, and with `below` its members too: renews their entries in each
    consolidated group that holds it."""
    renew_all([store], zarr_format, settings, below)


def renew_all(
    stores: Sequence[Location], zarr_format: int, settings: Settings, below: bool = False
) -> None:
    """Like `renew` for several nodes of one store. Each group's document is stored once, so its
    readers see all the changes or none."""
    for holder in _due_holders(stores, zarr_format, settings) if stores else ():
        try:
            holder.edit(functools.partial(holder.renew, below=below), settings)
        except PyshardError as error:
            error.add_note(
                f"The change to {stores[0]} is stored, but its copy in the consolidated metadata "
                f"of {holder.group} is out of date. Run consolidate_metadata on that group."
            )
            raise


def withdraw(store: Location, settings: Settings) -> None:
    """Before a node's chunks go: removes its entries, by which readers would take the missing
    chunks for the fill value."""
    for zarr_format in (2, 3):
        for holder in _due_holders([store], zarr_format, settings):
            if holder.members[0].path:
                holder.edit(_remove, settings)
