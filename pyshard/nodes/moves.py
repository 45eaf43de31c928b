"""Gives a node another path in its store.

In a folder that is one rename. Elsewhere each document is marked, which makes writers fail. Then a
copy is made, which opens only once it is whole, and the old node is deleted. A kill leaves at least
one of the two whole, and the other either whole or refused by every reader.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Hashable, Sequence

from pyshard._native import system
from pyshard.engine import claims, node_documents
from pyshard.engine.node_documents import Node, documents_last
from pyshard.engine.settings import Settings
from pyshard.errors import ExistsError, NotFoundError, PyshardError, StoreError
from pyshard.format import documents, marks
from pyshard.nodes import consolidated, creation, deletion, ownership, transaction, walks
from pyshard.nodes.drafts import Draft, NewTree, Workspace
from pyshard.nodes.folder_contents import first_file
from pyshard.nodes.job_claims import for_job
from pyshard.stores import Location
from pyshard.stores.location import join, run_reads, run_writes


def rename(node: Node, target: Location, parents: Sequence[Location], settings: Settings) -> None:
    """All that is below the node goes along. `parents` are the groups on the way to `target`."""
    source = node.store
    if target.prefix.startswith(source.prefix):
        raise ValueError(f"{source}: it cannot be moved to itself, or into itself")
    if target.is_link or target.size_of("zarr.json") is not None or _holds_files(target):
        raise ExistsError(f"{target}: something is there already; nothing was moved")
    if source.is_relative_link and _parent(source) != _parent(target):
        raise ValueError(f"{source}: it is a relative link, which would lead elsewhere there")
    creation.ensure_parents(target, parents, settings, node.zarr_format)
    if source.can_rename:
        _rename_folder(node, target, settings)
    else:
        for_job(source, settings, lambda: _copy_and_delete(node, target, settings))


def _parent(store: Location) -> str:
    return store.prefix[:-1].rpartition("/")[0]


def _holds_files(store: Location) -> bool:
    """A copy can take a lease over, and needs no vacant place as a rename does."""
    if store.is_file:
        return True
    if store.can_rename:
        return any(not key.endswith("/") for key in store.tree())
    return first_file(store, store.children() - {marks.LEASE}) is not None


def _touch_documents(store: Location) -> None:
    """A read finds no shards while their folder is away. If the folder then comes back, only the
    document's new version tells it so."""
    for path, key in itertools.product(ownership.node_paths(store), ("zarr.json", ".zarray")):
        store.touch(join(path, key))


def _rename_folder(node: Node, target: Location, settings: Settings) -> None:
    source = node.store

    def prepare() -> None:
        if source.version(node.key) is None:
            raise NotFoundError(f"{node.where}: it no longer exists")
        claims.check_no_job_above(target)
        consolidated.withdraw(source, settings)
        _touch_documents(source)
        target.delete(key for key in target.tree() if key.endswith("/"))  # only empty ones go

    def rename_now() -> None:
        try:
            source.rename(target, settings.durable)
        finally:
            consolidated.renew_all([source, target], node.zarr_format, settings, below=True)

    def both() -> None:
        prepare()
        rename_now()

    if source.is_link:
        both()
    elif system.MOVES_OPEN_FOLDERS:
        for_job(source, settings, both)
        deletion.remove_lock_file(target, marks.NODE_LOCK)  # which went along
    else:  # any open file keeps the folder in its place: our lock, but also whoever's comes next
        for_job(source, settings, prepare)
        rename_now()


def _versions(store: Location) -> dict[str, Hashable]:
    keys = sorted(key for key in set(store.keys()) if f"/{marks.PREFIX}" not in f"/{key}")
    found = run_reads(store, store.version, keys)
    return {key: version.identity for key, version in zip(keys, found, strict=True) if version}


def _mark_moving(node: Node, settings: Settings) -> Node:
    """Returns the node as it is now."""

    def marked(raw: bytes | None) -> bytes | None:
        return raw and raw + marks.MOVING

    raw = node_documents.update_bytes(node.store, node.key, marked, settings)
    if raw is None:
        raise NotFoundError(f"{node.where}: it no longer exists")
    return node._replace(raw=raw, document=documents.decode(raw, node.where))


def _copy_and_delete(node: Node, target: Location, settings: Settings) -> None:
    source, members = node.store, walks.raise_first(walks.descendants(node, any_extension=True))
    marked: dict[str, Node] = {}

    def mark(path: str) -> None:
        marked[path] = _mark_moving(members[path], settings)

    def unmark(each: Node) -> None:
        with contextlib.suppress(PyshardError):  # the next writer will
            claims.unmark_moving(each.store, each.key, each.raw, settings)

    try:
        run_writes(source, mark, members)
        copied = _copy(marked, target, settings)
    except BaseException:
        run_writes(source, unmark, marked.values())
        raise
    transaction.delete(source, settings)
    claims.check_held()
    others = copied & set(source.keys())  # the files that are not Zarr's
    for keys in reversed(documents_last(sorted(others))):
        source.delete_while(keys, claims.check_held)


def _copy(members: dict[str, Node], target: Location, settings: Settings) -> set[str]:
    """Returns the keys that were copied."""
    source = members[""].store
    versions = _versions(source)

    def draft(path: str) -> Draft:
        node = members[path]
        raw = node_documents.read_bytes(node.store, ".zattrs") if node.zarr_format == 2 else None
        unmarked = node.raw.rstrip(marks.TAKEN_OVER + marks.MOVING)
        return Draft(node._replace(store=target.child(path), raw=unmarked), raw)

    tree = dict(zip(members, run_reads(source, draft, members), strict=True))
    own = {join(path, key) for path, each in tree.items() for key in each.files}

    def fill(site: Workspace) -> None:
        left = own | (set(source.keys()) - versions.keys())
        source.copy_files(site.store, left, documents_last, lambda: None)
        if _versions(source) != versions:  # by a library that knows no marks
            site.store.delete(versions.keys() - left)
            raise StoreError(f"{source}: another writer changed it meanwhile; nothing was moved")

    transaction.put(settings, NewTree(tree, fill, keeps_names=True))
    return set(versions)
