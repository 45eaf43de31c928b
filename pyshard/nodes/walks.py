"""The one walk through a hierarchy."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from pyshard.engine import node_documents
from pyshard.engine.node_documents import NODE_KEYS, Node
from pyshard.errors import LimitError, LinkCycleError, PyshardError, UnsupportedError
from pyshard.format.documents import Document
from pyshard.nodes import lookup
from pyshard.stores import Location
from pyshard.stores.links import LinkTracker
from pyshard.stores.location import join, run_reads

MAX_DEPTH = 32

T = TypeVar("T")


class _TooDeepError(LimitError):
    pass


def _check_no_cycle(root: Location, links: LinkTracker, path: str) -> None:
    if links.is_cycle(path):
        raise LinkCycleError(
            f"{root}/{path}: it is a link to a folder that holds it, "
            f"so groups nest deeper than the limit of {MAX_DEPTH}"
        )


def walk(
    root: Location,
    visit: Callable[[str, Location], tuple[T | None, Iterable[str]]],
    refuses_cycles: bool = True,
    beside: Callable[[str], None] | None = None,
) -> dict[str, T | PyshardError]:
    """Visits each level's folders concurrently. `visit` gets a folder's path and place, and gives
    what it found there, if anything, and the names of the folders below to go on with. `beside` is
    called with each path too, concurrently with its visit.

    The result has each parent ahead of its members. A folder that fails has its error there.
    """

    def take(path: str) -> tuple[T | PyshardError | None, list[str]]:
        try:
            if refuses_cycles:
                _check_no_cycle(root, links, path)
            found, names = visit(path, _enter(root, path))
            return found, [join(path, name) for name in names]
        except PyshardError as error:
            return error, []

    results: dict[str, T | PyshardError] = {}
    level, links = [""], root.link_tracker()
    while level:
        for path in level:
            links.count_visit(path)
        steps = [take, beside] if beside else [take]
        calls = (functools.partial(step, path) for path in level for step in steps)
        taken: list[Any] = run_reads(root, operator.call, calls)[:: len(steps)]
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
        raise _TooDeepError(f"{store}: groups nest deeper than the limit of {MAX_DEPTH}")
    return store


def descendants(
    root: Node,
    listing: Callable[[Location], set[str]] = Location.children,
    max_depth: int | None = None,
    any_extension: bool = False,
    with_attributes: bool = False,
) -> dict[str, Node | PyshardError]:
    """A node, at the path "", and all that is up to `max_depth` folders below it.

    Some writers leave out the groups on the way to a member. Such an *implicit group* is searched,
    but is not itself in the result. With `any_extension`, nodes that we could not open are too.
    `with_attributes` is as for `lookup.find`.
    """
    implicit: set[str] = set()
    links = root.store.link_tracker()

    def visit(path: str, store: Location) -> tuple[Node | None, Iterable[str]]:
        node: Node | None = root
        if path and any_extension:
            node = lookup.find_any(store, root.zarr_format)
        elif path:
            node = lookup.find(store, None, root.zarr_format)
        is_deepest = max_depth is not None and path.count("/") + bool(path) >= max_depth
        if is_deepest or (node and node.kind == "array"):
            return node, ()
        if node:
            _check_no_cycle(root.store, links, path)  # only now that we go on below it
            return node, lookup.folder_names(listing(store))
        if not may_be_implicit(path, store):
            return None, ()
        names = listing(store)
        implicit.add(path)
        # With a document, it is of the other format, or a job is still writing it.
        return None, lookup.folder_names(names) if names.isdisjoint(NODE_KEYS) else ()

    attributes: dict[str, Document | None] = {}

    def fetch_attributes(path: str) -> None:
        if path:
            with contextlib.suppress(PyshardError):  # which the visit reports
                attributes[path] = node_documents.attributes_ahead(_enter(root.store, path))

    is_worth_it = with_attributes and root.zarr_format == 2 and root.store.is_remote
    found = walk(root.store, visit, False, fetch_attributes if is_worth_it else None)
    for path, own in attributes.items():
        if isinstance(node := found.get(path), Node):
            found[path] = node._replace(attributes=own)
    return without_endless(found, implicit)


def may_be_implicit(path: str, store: Location) -> bool:
    """Not .git, a file server's snapshots, or a link to any amount of data."""
    return not (path.rpartition("/")[2].startswith(".") or store.is_link)


def without_endless(
    found: dict[str, T | PyshardError], implicit: set[str]
) -> dict[str, T | PyshardError]:
    """Other folders may nest without end, or link back to the group. That is no fault of Zarr's."""
    return {
        path: each
        for path, each in found.items()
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
