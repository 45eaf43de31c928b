"""A group's members: from a listing or, where a store has none, from consolidated metadata."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Mapping
from typing import TypeVar

from pyshard.engine import node_documents
from pyshard.engine.node_documents import Node
from pyshard.errors import LinkCycleError, PyshardError, UnfinishedError, UnsupportedError
from pyshard.nodes import consolidated, lookup, walks
from pyshard.stores import Location
from pyshard.stores.location import checked_path, join, run_reads

T = TypeVar("T")


class MemberIndex:
    """`above` is that of a group which this one was opened through."""

    def __init__(self, node: Node, above: MemberIndex | None = None) -> None:
        self.node, self.above = node, above
        self._named: dict[str, set[str]] | None = None  # the names in each folder, by its prefix

    def refreshed(self) -> MemberIndex:
        """What is above matters only where it has the list of names."""
        above = self.above if self.node.store.can_list else None
        if self.above and above is None:
            above = self.above.refreshed()
        return MemberIndex(node_documents.reload(self.node), above)

    def find(self, name: str) -> Node | None:
        """Always from the member's own document, since a consolidated copy can be stale."""
        store, zarr_format = self.node.store, self.node.zarr_format
        child = store.child(name)
        if child.prefix == store.prefix:
            return None
        return lookup.find(child, None, zarr_format, with_attributes=True)

    def has(self, name: str) -> bool:
        """Also for a member with an extension that we lack."""
        path, node = checked_path(name), self.node
        try:
            store = node.store.child(path)
        except ValueError:  # this store can hold no such member
            return False
        return bool(path and lookup.find_any(store, node.zarr_format))

    def consolidated_names(self) -> dict[str, set[str]] | None:
        if self._named is None and self.above:
            self._named = self.above.consolidated_names()
        if self._named is None and (entries := consolidated.read(self.node)) is not None:
            named: dict[str, set[str]] = {}
            for path in entries:
                folder = self.node.store.prefix
                for name in path.split("/"):
                    named.setdefault(folder, set()).add(f"{name}/")
                    folder += f"{name}/"
            self._named = named
        return self._named

    def _listing(self, store: Location) -> set[str]:
        if (copied := store.copied_folders()) is not None:
            return copied
        if store.can_list:
            return store.children()
        if (named := self.consolidated_names()) is None:
            raise UnsupportedError(
                f"{store}: the group cannot be listed over HTTP without consolidated "
                "metadata; open members by name, or run pyshard.consolidate_metadata on it"
            )
        return named.get(store.prefix, set())

    def names(self) -> list[str]:
        """Without parsing, so that one broken member does not hide the others."""
        store = self.node.store
        names = lookup.folder_names(self._listing(store))
        if not store.can_list:
            return names
        keys = ["zarr.json"] if self.node.zarr_format == 3 else [".zarray", ".zgroup"]

        def is_member(name: str) -> bool:
            return any(
                node_documents.read_bytes(store, join(name, key)) is not None for key in keys
            )

        return list(itertools.compress(names, run_reads(store, is_member, names)))

    def descendants(
        self, max_depth: int | None = None, with_attributes: bool = False
    ) -> dict[str, Node | PyshardError]:
        return walks.descendants(self.node, self._listing, max_depth, False, with_attributes)

    def below(
        self, max_depth: int | None = None, with_attributes: bool = False
    ) -> dict[str, Node | PyshardError]:
        """Without the group itself, which must be one that can be listed."""
        found = self.descendants(max_depth, with_attributes)
        walks.raise_first({"": found.pop("")})
        return found


def opened(found: Mapping[str, Node | PyshardError], open_one: Callable[[Node], T]) -> dict[str, T]:
    """Leaves out what a job is still writing and, with a warning, what has an unknown extension."""
    members = {}
    for path, each in found.items():
        try:
            if isinstance(each, PyshardError):
                raise each
            members[path] = open_one(each)
        except UnfinishedError:
            pass
        except LinkCycleError:
            raise
        except UnsupportedError as error:
            warnings.warn(f"the member {path!r} is left out: {error}", stacklevel=4)
    return members
