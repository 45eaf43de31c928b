"""Finds everything that a source holds: its arrays, its groups and its other files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from pyshard import consolidated, nodes
from pyshard.bulk import ngff
from pyshard.errors import LimitError, PyshardError, UnsupportedError
from pyshard.group import MAX_GROUP_DEPTH
from pyshard.metadata.documents import Document
from pyshard.nodes import Node
from pyshard.stores import Store
from pyshard.stores.requests import map_requests
from pyshard.stores.store import join

OME_XML = "METADATA.ome.xml"


class Member(NamedTuple):
    node: Node
    attributes: Document


class Survey:
    """Faults are collected in `problems`, so that all of them can be named at once."""

    def __init__(self, root: Node) -> None:
        self.root, self.store = root, root.store
        self.members: dict[str, Member] = {}
        self.files: dict[str, int] = {}  # the size of each, by its key
        self.notes: list[str] = []
        self.problems: list[PyshardError] = []
        self.is_consolidated = False
        self._listed: dict[str, set[str]] = {}  # from consolidated metadata
        self._can_list = self.store._backend.can_list
        if root.kind == "group":
            self._read_consolidated()
        level = [""]
        while level:
            below = map_requests(self.store, self._visit, level)
            level = sorted({path for paths in below for path in paths})
        self._add_implied_groups()

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except PyshardError as problem:
            self.problems.append(problem)

    def _read_consolidated(self) -> None:
        try:
            entries = consolidated.read(self.root)
        except PyshardError as error:
            entries = None
            self.notes.append(f"{error}; this consolidated metadata is left out")
        self.is_consolidated = entries is not None
        if not self._can_list:
            for path in entries or ():
                self._expect("", path)
            self.notes.append(
                f"{self.store}: it cannot be listed, so only what its consolidated or OME-Zarr "
                "metadata names is converted"
            )

    def _expect(self, parent: str, path: str) -> None:
        for name in filter(None, path.split("/")):
            self._listed.setdefault(parent, set()).add(name)
            parent = join(parent, name)

    def _visit(self, path: str) -> list[str]:
        """Takes in one folder, and returns those below it."""
        with self.collecting():
            store = self._folder(path)
            node = self.root if not path else self._find(store)
            if node:
                self.members[path] = Member(node, nodes.read_attributes(node))
            if node and node.kind == "array":
                return []
            names = store._children() if self._can_list else self._named_children(path)
            self.take_files(path, {name for name in names if not name.endswith("/")})
            return [join(path, name[:-1]) for name in names if name.endswith("/")]
        return []

    def _folder(self, path: str) -> Store:
        try:
            store = self.store._child(path)
        except ValueError as error:
            raise UnsupportedError(f"{self.store}: {error}") from None
        if path.count("/") >= MAX_GROUP_DEPTH:
            raise LimitError(f"{store}: folders nest deeper than the limit of {MAX_GROUP_DEPTH}")
        if path and store._folder is not None and os.path.islink(store._folder):
            real = os.path.realpath(store._folder)
            above = (
                self.store._child("/".join(path.split("/")[:n])) for n in range(path.count("/") + 1)
            )
            if any(f"{os.path.realpath(str(each))}/".startswith(f"{real}/") for each in above):
                raise UnsupportedError(f"{store}: it is a link to a folder that holds it")
        return store

    def _find(self, store: Store) -> Node | None:
        """Of the hierarchy's own format, if it has both."""
        own = self.root.zarr_format
        node = nodes.find(store, None, own)
        if node is None and self._can_list:
            node = nodes.find(store, None, 5 - own)
        if node is None and nodes.read_bytes(store, ".zattrs") is not None:
            return nodes.draft(store, "group", {"zarr_format": 2})
        return node

    def _named_children(self, path: str) -> set[str]:
        """What metadata says is in a folder that cannot be listed."""
        store, member = self.store._child(path), self.members.get(path)
        named = ngff.named_members(member.attributes) if member else None
        if member and named is None and not self.is_consolidated and not self._is_plain(path):
            raise UnsupportedError(
                f"{store}: the group cannot be listed over HTTP, and no consolidated or OME-Zarr "
                "metadata names its members"
            )
        for each in named or ():
            self._expect(path, each)
        if member and ngff.has_series(member.attributes):
            number = 0
            while self._find(store._child(str(number))):
                self._expect(path, str(number))
                number += 1
        names = {f"{name}/" for name in self._listed.get(path, ())}
        return names | ({OME_XML} if path.rpartition("/")[2] == "OME" else set())

    def _is_plain(self, path: str) -> bool:
        """A group that only holds what metadata further up has named, such as a plate's row."""
        return path in self._listed or path.rpartition("/")[2] == "OME"

    def take_files(self, path: str, keys: set[str]) -> None:
        """Of the files below a folder, documents are converted and the others are copied."""
        store, member = self.store._child(path), self.members.get(path)
        own = {member.node.key} if member else set()
        if member and member.node.zarr_format == 2:
            own |= {".zattrs", ".zmetadata"}
        for key in sorted(keys - own):
            if member and key in nodes.METADATA_KEYS:
                self.notes.append(f"{store}/{key}: left out, since {member.node.key} is used")
                continue
            with self.collecting():
                if (size := store._size_of(key)) is not None:
                    self.files[join(path, key)] = size

    def _add_implied_groups(self) -> None:
        """Version 3 has no folder between a group and its members that is not a group itself."""
        for path in list(self.members):
            while (path := path.rpartition("/")[0]) and path not in self.members:
                node = nodes.draft(self.store._child(path), "group", {"zarr_format": 2})
                self.members[path] = Member(node, {})
        self.members = dict(sorted(self.members.items(), key=lambda item: item[0].split("/")))
