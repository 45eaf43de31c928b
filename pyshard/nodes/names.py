"""The names that Zarr v3 forbids. Nodes that other tools have stored under them still open."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from pyshard.engine import node_documents
from pyshard.errors import PyshardError
from pyshard.nodes import lookup
from pyshard.stores import Location


def _is_forbidden(name: str) -> bool:
    return name.startswith("__") or (name != "" and not name.strip("."))


def _is_member(store: Location) -> bool:
    """The root of a hierarchy has no name, whatever its folder is called."""
    if store.prefix:
        return True
    with contextlib.suppress(PyshardError):  # what lies above may be closed to us
        for parent in store.above()[-1:]:
            document = node_documents.read_document(parent, "zarr.json") or {}
            return document.get("node_type") == "group"
    return False


def check_new(stores: Iterable[Location], zarr_format: int) -> None:
    """Refuses the places for nodes if one would bring such a name into being."""
    for store in stores if zarr_format == 3 else ():
        name = store.name.rpartition("/")[2]
        if name in (".", "..") or not _is_forbidden(name):  # those two are steps of a path
            continue
        if _is_member(store) and not lookup.zarr_documents(store):
            raise ValueError(
                f"{store}: in Zarr v3, the name of an array or group may not start with '__' or "
                "consist only of periods"
            )
