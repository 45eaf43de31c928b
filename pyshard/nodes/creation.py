"""New groups, and those on the way to a new node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import ExistsError
from pyshard.nodes import drafts, lookup, names, transaction
from pyshard.nodes.drafts import NewTree
from pyshard.stores import Location


def create_group(
    store: Location,
    settings: Settings,
    attributes: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    zarr_format: int = 3,
    parents: Sequence[Location] = (),
) -> Node:
    draft = drafts.group(store, zarr_format, attributes)
    ensure_parents(store, parents, settings, zarr_format)
    return transaction.put(settings, NewTree({"": draft}, overwrite=overwrite))


def found_or_created(
    store: Location, kind: str | None, zarr_format: int | None, create: Callable[[], Node]
) -> Node:
    """The node that is there, of whatever kind, or a new one. Safe when several processes race."""
    if (node := lookup.find(store, kind, zarr_format)) is not None:
        return node
    try:
        return create()
    except ExistsError:
        if (node := lookup.find(store, kind, zarr_format)) is None:
            raise
        return node


def ensure_group(store: Location, settings: Settings, zarr_format: int) -> Node:
    def create() -> Node:
        other = lookup.find(store, "group", 5 - zarr_format)
        return other or create_group(store, settings, zarr_format=zarr_format)

    node = found_or_created(store, "group", zarr_format, create)
    if node.kind != "group":
        raise ExistsError(f"{store}: it is an array, which cannot have members")
    return node


def ensure_parents(
    store: Location, parents: Sequence[Location], settings: Settings, zarr_format: int
) -> None:
    """Creates the groups on the way to a new node, unless a name would be refused later."""
    names.check_new([*parents, store], zarr_format)
    ensure_groups(parents, settings, zarr_format)


def ensure_groups(stores: Sequence[Location], settings: Settings, zarr_format: int) -> None:
    for store in stores:
        ensure_group(store, settings, zarr_format)
