"""Creates a node in a store that takes a chunk only once its array's document is there.

Icechunk is such a store. It has room for no placeholder and no staging folder, and needs neither to
be safe, since nothing shows outside a session until its commit.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from pyshard.engine import node_documents
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import PyshardError
from pyshard.format.metadata.v3 import UNFINISHED
from pyshard.nodes import deletion, moving, ownership
from pyshard.nodes.drafts import Change, Site
from pyshard.stores import Location
from pyshard.stores.local import staging_path
from pyshard.stores.location import join, run_writes
from pyshard.stores.resolve import from_path


def _store_documents(store: Location, change: Change) -> None:
    files = {
        join(path, key): raw
        for path, draft in change.tree.items()
        for key, raw in draft.files.items()
    }
    for keys in reversed(moving.by_turn(list(files))):
        run_writes(store, lambda key: store.replace(key, files[key]), keys)


def remove(store: Location, owned: ownership.Ownership, spared: Iterable[str] = ()) -> None:
    keys = [key for key in deletion.listing(store, owned) if owned.has(store, key)]
    for turn in moving.by_turn([key for key in keys if key not in spared]):
        store.delete(turn)


def put(store: Location, change: Change, settings: Settings, is_node: bool) -> None:
    if is_node:
        return _replace(store, change, settings)
    try:
        _store_documents(store, change)
        if change.fill:
            change.fill(Site(store, change.tree[""].node, settings))
    except BaseException:
        with contextlib.suppress(PyshardError):
            remove(store, change.owned)
        raise


def _replace(store: Location, change: Change, settings: Settings) -> None:
    """The new chunks wait in a temporary folder, since their data may come from the old node."""
    with staging_path() as path:
        staging = from_path(path)
        staging.replace(UNFINISHED, b"{}")
        if change.fill:
            change.fill(Site(staging, Node(staging, UNFINISHED, b"{}", {}), settings))
        keys = [key for key in staging.keys() if key != UNFINISHED]  # noqa: SIM118
        # Deleting a group's document would take the members that it keeps with it.
        old = node_documents.read_document(store, "zarr.json") or {}
        stays = old.get("node_type") == change.tree[""].node.kind == "group"
        remove(store, ownership.survey(store, change.keeps), ["zarr.json"] * stays)
        _store_documents(store, change)

        def copy(key: str) -> None:
            blob = staging.get(key)
            store.replace(key, blob and blob.data)

        largest = max((size for _, size in staging.walk()), default=0)
        run_writes(store, copy, keys, largest, moving.MAX_BYTES_IN_FLIGHT)
