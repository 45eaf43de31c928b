"""The one walk through a hierarchy."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import TypeVar

from pyshard.engine.executor import run_reads
from pyshard.engine.nodes import Node
from pyshard.errors import LimitError, LinkCycleError, PyshardError, UnsupportedError
from pyshard.hierarchy import finding
from pyshard.stores import Location
from pyshard.stores.location import join

MAX_DEPTH = 32

T = TypeVar("T")


def walk(
    root: Location, visit: Callable[[str, Location], tuple[T | None, Iterable[str]]]
) -> dict[str, T | PyshardError]:
    """Visits each level's folders concurrently. `visit` gets a folder's path and place, and gives
    what it found there, if anything, and the names of the folders below to go on with.

    The result has each parent ahead of its members. A folder that fails has its error there.
    """

    def take(path: str) -> tuple[T | PyshardError | None, list[str]]:
        try:
            found, names = visit(path, _enter(root, path))
            return found, [join(path, name) for name in names]
        except PyshardError as error:
            return error, []

    results: dict[str, T | PyshardError] = {}
    level = [""]
    while level:
        taken = run_reads(root, take, level)
        results |= {
            p: found for p, (found, _) in zip(level, taken, strict=True) if found is not None
        }
        level = sorted({path for _, paths in taken for path in paths})
    return dict(sorted(results.items(), key=lambda item: item[0].split("/")))


def _enter(root: Location, path: str) -> Location:
    try:
        store = root.child(path)
    except ValueError as error:
        raise UnsupportedError(f"{root}: {error}") from None
    parts = path.split("/")
    if len(parts) > MAX_DEPTH:
        raise LimitError(f"{store}: groups nest deeper than the limit of {MAX_DEPTH}")
    if path and store.is_link:
        above = (root.child("/".join(parts[:depth])) for depth in range(len(parts)))
        if any(each.place.startswith(os.path.realpath(str(store)) + "/") for each in above):
            raise LinkCycleError(
                f"{store}: it is a link to a folder that holds it, "
                f"so groups nest deeper than the limit of {MAX_DEPTH}"
            )
    return store


def descendants(
    root: Node, member_names: Callable[[str, Location], Iterable[str]] | None = None
) -> dict[str, Node | PyshardError]:
    """A node, at the path "", and all below it. `member_names` stands in for a listing."""

    def visit(path: str, store: Location) -> tuple[Node | None, Iterable[str]]:
        node = finding.find(store, None, root.zarr_format) if path else root
        if node is None or node.kind == "array":
            return node, ()
        if member_names:
            return node, member_names(path, store)
        return node, finding.folder_names(store.children())

    return walk(root.store, visit)


def raise_first(found: dict[str, T | PyshardError]) -> dict[str, T]:
    results = {}
    for path, each in found.items():
        if isinstance(each, PyshardError):
            raise each
        results[path] = each
    return results
