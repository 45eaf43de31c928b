"""The one walk through a hierarchy."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import TypeVar

from pyshard.engine.executor import run_reads
from pyshard.engine.nodes import NODE_KEYS, Node
from pyshard.errors import LimitError, LinkCycleError, PyshardError, UnsupportedError
from pyshard.hierarchy import finding
from pyshard.stores import Location
from pyshard.stores.location import join

MAX_DEPTH = 32

T = TypeVar("T")


class _TooDeepError(LimitError):
    pass


def walk(
    root: Location,
    visit: Callable[[str, Location], tuple[T | None, Iterable[str]]],
    refuses_cycles: bool = True,
) -> dict[str, T | PyshardError]:
    """Visits each level's folders concurrently. `visit` gets a folder's path and place, and gives
    what it found there, if anything, and the names of the folders below to go on with.

    The result has each parent ahead of its members. A folder that fails has its error there.
    """

    def take(path: str) -> tuple[T | PyshardError | None, list[str]]:
        try:
            found, names = visit(path, _enter(root, path, refuses_cycles))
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


def _enter(root: Location, path: str, refuses_cycles: bool) -> Location:
    try:
        store = root.child(path)
    except ValueError as error:
        raise UnsupportedError(f"{root}: {error}") from None
    parts = path.split("/")
    if len(parts) > MAX_DEPTH:
        raise _TooDeepError(f"{store}: groups nest deeper than the limit of {MAX_DEPTH}")
    if path and refuses_cycles and store.is_link:
        above = (root.child("/".join(parts[:depth])) for depth in range(len(parts)))
        if any(each.place.startswith(os.path.realpath(str(store)) + "/") for each in above):
            raise LinkCycleError(
                f"{store}: it is a link to a folder that holds it, "
                f"so groups nest deeper than the limit of {MAX_DEPTH}"
            )
    return store


def descendants(
    root: Node,
    listing: Callable[[Location], set[str]] = Location.children,
    max_depth: int | None = None,
    any_extension: bool = False,
) -> dict[str, Node | PyshardError]:
    """A node, at the path "", and all that is up to `max_depth` folders below it.

    Some writers leave out the groups on the way to a member. Such an *implicit group* is searched,
    but is not itself in the result. With `any_extension`, nodes that we could not open are too.
    """
    implicit: set[str] = set()

    def visit(path: str, store: Location) -> tuple[Node | None, Iterable[str]]:
        node: Node | None = root
        if path and any_extension:
            node = finding.find_any(store, root.zarr_format)
        elif path:
            node = finding.find(store, None, root.zarr_format)
        is_deepest = max_depth is not None and path.count("/") + bool(path) >= max_depth
        if is_deepest or (node and node.kind == "array"):
            return node, ()
        if node:
            _enter(root.store, path, refuses_cycles=True)  # only now that we go on below it
            return node, finding.folder_names(listing(store))
        if path.rpartition("/")[2].startswith(".") or store.is_link:
            return None, ()  # .git, a file server's snapshots, or a link to any amount of data
        names = listing(store)
        implicit.add(path)
        # With a document, it is of the other format, or a job is still writing it.
        return None, finding.folder_names(names) if names.isdisjoint(NODE_KEYS) else ()

    # Other folders may nest without end, or link back to the group, and that is no fault of Zarr's.
    return {
        path: each
        for path, each in walk(root.store, visit, refuses_cycles=False).items()
        if not (
            isinstance(each, _TooDeepError | LinkCycleError) and path.rpartition("/")[0] in implicit
        )
    }


def raise_first(found: dict[str, T | PyshardError]) -> dict[str, T]:
    results = {}
    for path, each in found.items():
        if isinstance(each, PyshardError):
            raise each
        results[path] = each
    return results
