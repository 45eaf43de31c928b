"""A group's members: from a listing or, where a store has none, from consolidated metadata."""

from __future__ import annotations

import itertools

from pyshard.engine import nodes
from pyshard.engine.executor import run_reads
from pyshard.engine.nodes import Node
from pyshard.errors import PyshardError, UnfinishedError, UnsupportedError
from pyshard.hierarchy import consolidated, finding, walking
from pyshard.stores.location import checked_path, join


class Directory:
    """`above` is that of a group which this one was opened through."""

    def __init__(self, node: Node, above: Directory | None = None) -> None:
        self.node, self.above = node, above
        self._named: dict[str, set[str]] | None = None  # the names in each folder, by its prefix

    def find(self, name: str) -> Node | None:
        """Always from the member's own document, since a consolidated copy can be stale."""
        path = checked_path(name)
        store, zarr_format = self.node.store, self.node.zarr_format
        return finding.find(store.child(path), None, zarr_format) if path else None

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

    def _candidates(self, path: str = "") -> list[str]:
        store = self.node.store.child(path)
        if store.backend.can_list:
            return finding.folder_names(store.children())
        if (named := self.consolidated_names()) is None:
            raise UnsupportedError(
                f"{store}: the group cannot be listed over HTTP without consolidated "
                "metadata; open members by name, or run pyshard.consolidate_metadata on it"
            )
        return finding.folder_names(named.get(store.prefix, set()))

    def names(self) -> list[str]:
        """Without parsing, so that one broken member does not hide the others."""
        store, names = self.node.store, self._candidates()
        keys = ["zarr.json"] if self.node.zarr_format == 3 else [".zarray", ".zgroup"]

        def is_member(name: str) -> bool:
            return any(nodes.read_bytes(store, join(name, key)) is not None for key in keys)

        if not store.backend.can_list:
            return names
        return list(itertools.compress(names, run_reads(store, is_member, names)))

    def nodes(self) -> dict[str, Node]:
        """Those that a job is still writing are no members yet."""

        def finished(name: str) -> Node | None:
            try:
                return self.find(name)
            except UnfinishedError:
                return None

        names = self._candidates()
        found = zip(names, run_reads(self.node.store, finished, names), strict=True)
        return {name: node for name, node in found if node}

    def descendants(self) -> dict[str, Node | PyshardError]:
        return walking.descendants(self.node, lambda path, _: self._candidates(path))
