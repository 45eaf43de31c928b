"""Gives a node another path in its store.

In a folder that is one rename. Elsewhere a copy is made, which opens only once it is whole, and
then the old node is deleted. A kill leaves at least one of the two whole, and the other either
whole or refused by every reader.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Hashable, Sequence

from pyshard.engine import nodes
from pyshard.engine.executor import run_reads
from pyshard.engine.nodes import Node
from pyshard.engine.settings import Settings
from pyshard.errors import BusyError, ExistsError, StoreError
from pyshard.hierarchy import consolidated, creation, moving, transaction, walking
from pyshard.hierarchy.drafts import Change, Draft, Site
from pyshard.hierarchy.finding import STAGING_PREFIX
from pyshard.hierarchy.transaction import JOB_LOCK, LOCK_SECONDS
from pyshard.stores import Location
from pyshard.stores.local import named_errors, sync_folder
from pyshard.stores.location import join


def rename(node: Node, target: Location, parents: Sequence[Location], settings: Settings) -> None:
    """All that is below the node goes along. `parents` are the groups on the way to `target`."""
    source = node.store
    if target.prefix.startswith(source.prefix):
        raise ValueError(f"{source}: it cannot be moved to itself, or into itself")
    if target.is_link or target.size_of("zarr.json") is not None or _holds_files(target):
        raise ExistsError(f"{target}: something is there already; nothing was moved")
    if source.is_link:
        is_relative = not os.path.isabs(os.readlink(str(source)))
        if is_relative and os.path.dirname(str(source)) != os.path.dirname(str(target)):
            raise ValueError(f"{source}: it is a relative link, which would lead elsewhere there")
    creation.ensure_groups(parents, settings, node.zarr_format)
    if source.folder is None:
        _copy_and_delete(node, target, settings)
    else:
        _rename_folder(node, target, settings)


def _holds_files(store: Location) -> bool:
    return (store.folder is not None and os.path.isfile(store.folder)) or bool(store.children())


def _rename_folder(node: Node, target: Location, settings: Settings) -> None:
    source = node.store

    def rename_now() -> None:
        consolidated.withdraw(source, settings)
        try:
            with named_errors(str(source)):
                os.rename(str(source), str(target))  # it fails unless the target is still vacant
            for each in (target, source) if settings.durable else ():
                sync_folder(os.path.dirname(str(each)))
        finally:
            for each in (source, target):
                consolidated.renew(each, node.zarr_format, settings, below=True)

    lock = None if source.is_link else source.lock(JOB_LOCK, settings.durable)
    if lock is None:
        return rename_now()
    try:
        lock.run(rename_now, LOCK_SECONDS)
    except BusyError:
        raise ExistsError(f"{source}: another job is writing it; nothing was moved") from None
    if moved_lock := target.lock(JOB_LOCK):  # its file went along, and giving it up removes that
        with contextlib.suppress(BusyError):
            moved_lock.run(lambda: None, 0)


def _versions(store: Location) -> dict[str, Hashable]:
    keys = sorted(set(store.keys()))
    found = run_reads(store, store.version, keys)
    return {key: version.identity for key, version in zip(keys, found, strict=True) if version}


def _copy_and_delete(node: Node, target: Location, settings: Settings) -> None:
    source, versions = node.store, _versions(node.store)
    members = walking.raise_first(walking.descendants(node, any_extension=True))

    def draft(path: str) -> Draft:
        store = source.child(path)
        raw = nodes.read_bytes(store, ".zattrs") if node.zarr_format == 2 else None
        return Draft(members[path]._replace(store=target.child(path)), raw)

    tree = dict(zip(members, run_reads(source, draft, members), strict=True))
    left = {join(path, key) for path, each in tree.items() for key in each.files}
    left |= {key for key in versions if STAGING_PREFIX in key}

    def fill(site: Site) -> None:
        moving.move(source, site.store, left, settings.durable, lambda: None)
        is_same = nodes.read_bytes(source, node.key) == node.raw
        if not is_same or _versions(source) != versions:
            site.store.delete(versions.keys() - left)
            raise StoreError(f"{source}: another writer changed it meanwhile; nothing was moved")

    transaction.put(settings, Change(tree, fill))
    transaction.delete(source, settings)
    copied = versions.keys() & set(source.keys())  # other files, and nodes in implicit groups
    for keys in reversed(moving.by_turn(sorted(copied))):
        source.delete(keys)
