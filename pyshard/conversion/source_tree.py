"""Finds everything that a source holds: its arrays, its groups and its other files."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import NamedTuple

from pyshard.engine import node_documents
from pyshard.engine.node_documents import Node
from pyshard.errors import PyshardError, UnsupportedError
from pyshard.format import marks
from pyshard.format.documents import Document
from pyshard.format.metadata import ngff
from pyshard.jobs.links import Links
from pyshard.jobs.snapshots import Stamps, source_changed
from pyshard.nodes import consolidated, drafts, lookup, walks
from pyshard.stores import Location
from pyshard.stores.location import join

OME_XML = "METADATA.ome.xml"


class Member(NamedTuple):
    node: Node
    attributes: Document


class SourceTree:
    """Faults are collected in `problems`, so that all of them can be named at once."""

    def __init__(self, root: Node, earlier: SourceTree | None = None) -> None:
        self.root, self.store = root, root.store
        self._links = Links(root.store, root.key)
        self._stamps: Stamps = Stamps(root.store, earlier._stamps if earlier else None)  # noqa: SLF001
        self._file_stamps: dict[str, int] = {}
        self._taken: dict[str, set[str]] = {}  # the other files in arrays' folders
        self.members: dict[str, Member] = {}
        self.files: dict[str, int] = {}  # the size of each, by its key
        self.notes: list[str] = []
        self.problems: list[PyshardError] = []
        self.is_consolidated = False
        self._listed: dict[str, set[str]] = {}  # from consolidated metadata
        self._can_list = self.store.can_list
        if root.kind == "group":
            self._read_consolidated()
        self.problems += walks.walk(self.store, self._visit).values()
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

    def _visit(self, path: str, store: Location) -> tuple[PyshardError | None, list[str]]:
        node = self.root if not path else self._find(store)
        if node and node.zarr_format == 2:
            self._links.check_attributes(store)
        if node:
            self.members[path] = Member(node, node_documents.read_attributes(node))
        if node and node.kind == "array":
            return None, []
        names = store.children() if self._can_list else self._named_children(path)
        self._take_files(path, {name for name in names if not name.endswith("/")})
        if not node and store.is_link and self._links.leads_out(store) and self.problems:
            return None, []  # it has been refused, and may lead to any amount of data
        return None, [n[:-1] for n in names if n.endswith("/") and not n.startswith(marks.PREFIX)]

    def _find(self, store: Location) -> Node | None:
        """Of the hierarchy's own format, if it has both."""
        own = self.root.zarr_format
        node = lookup.find(store, None, own)
        if node is None and self._can_list:
            node = lookup.find(store, None, 5 - own)
        if node is None and node_documents.read_bytes(store, ".zattrs") is not None:
            return drafts.group(store, 2).node
        return node

    def _named_children(self, path: str) -> set[str]:
        """What metadata says is in a folder that cannot be listed."""
        store, member = self.store.child(path), self.members.get(path)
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
            while self._find(store.child(str(number))):
                self._expect(path, str(number))
                number += 1
        names = {f"{name}/" for name in self._listed.get(path, ())}
        return names | ({OME_XML} if path.rpartition("/")[2] == "OME" else set())

    def _is_plain(self, path: str) -> bool:
        """A group that only holds what metadata further up has named, such as a plate's row."""
        return path in self._listed or path.rpartition("/")[2] == "OME"

    def take_array_files(self, path: str, keys: set[str]) -> None:
        """Those that a listing of an array has found, and that are to be copied as they are."""
        self._taken[path] = keys
        self._take_files(path, keys)

    def _take_files(self, path: str, keys: set[str]) -> None:
        """Of the files below a folder, documents are converted and the others are copied."""
        store, member = self.store.child(path), self.members.get(path)
        own = {member.node.key} if member else set()
        if member and member.node.zarr_format == 2:
            own |= {".zattrs", ".zmetadata"}
        for key in sorted(keys - own):
            if f"/{marks.PREFIX}" in f"/{key}" or key.endswith(marks.LEFTOVERS):
                continue  # our claims and leftovers
            if member and key in node_documents.METADATA_KEYS:
                self.notes.append(f"{store}/{key}: left out, since {member.node.key} is used")
                continue
            with self.collecting():
                if blob := store.get(key, range(1)):
                    self._links.check_file(store, key)
                    key = join(path, key)
                    self.files[key] = blob.size
                    self._file_stamps[key] = self._stamps.of_version(key, blob.version)

    def _contents(self) -> dict[str, object]:
        described = {
            join(path, node.key): (node.raw, json.dumps(attributes))
            for path, (node, attributes) in self.members.items()
        }
        return {**described, **self._file_stamps}

    def check_unchanged(self) -> None:
        """Raises if a document or another file has changed. Snapshots do that for the chunks."""
        later = SourceTree(node_documents.reload(self.root), self)
        for path, keys in self._taken.items():
            later._take_files(path, keys)
        if later.problems:
            raise later.problems[0]
        if changed := self._contents().items() ^ later._contents().items():
            raise source_changed(f"{self.store}/{min(key for key, _ in changed)}")

    def _add_implied_groups(self) -> None:
        """Version 3 has no folder between a group and its members that is not a group itself."""
        for path in list(self.members):
            while (path := path.rpartition("/")[0]) and path not in self.members:
                node = drafts.group(self.store.child(path), 2).node
                self.members[path] = Member(node, {})
        self.members = dict(sorted(self.members.items(), key=lambda item: item[0].split("/")))
