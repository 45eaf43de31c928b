"""The documents that hold consolidated metadata: a v3 group's zarr.json, and v2's .zmetadata.

Each change of a member stores such a document again. So that this costs little more than moving
its bytes, a process keeps the last few that it stored as `Copies`, with each entry already encoded.
"""

from __future__ import annotations

import bisect
import json
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from pyshard.format import documents
from pyshard.format.documents import Document, field
from pyshard.format.metadata import new_documents
from pyshard.stores.location import join, parents_of

MOST_KEPT = 8  # documents
MOST_KEPT_BYTES = 64 << 20

_NO_COPIES = {"kind": "inline", "must_understand": False, "metadata": {}}


class Entry(NamedTuple):
    """A node as it was when the metadata was consolidated."""

    key: str  # of its main document
    document: Document
    attributes: Document

    @property
    def is_group(self) -> bool:
        return self.key == ".zgroup" or self.document.get("node_type") == "group"


def key_of(zarr_format: int) -> str:
    return "zarr.json" if zarr_format == 3 else ".zmetadata"


def from_v2(document: Document) -> dict[str, Entry]:
    files = field(document, "metadata", dict)
    return {
        path: Entry(key, field(files, name, dict), field(files, join(path, ".zattrs"), dict, {}))
        for name in files
        for path, _, key in [name.rpartition("/")]
        if key in (".zarray", ".zgroup")
    }


def from_v3(document: Document, prefix: str = "") -> dict[str, Entry] | None:
    holder = field(document, "consolidated_metadata", dict, None)
    if holder is None:
        return None
    entries = {}
    for path in (members := field(holder, "metadata", dict)):
        member = field(members, path, dict)
        entries[prefix + path] = Entry("zarr.json", member, field(member, "attributes", dict, {}))
        entries |= from_v3(member, f"{prefix}{path}/") or {}
    return entries


def without_copies(document: Document) -> Document:
    return {name: each for name, each in document.items() if name != "consolidated_metadata"}


def _rank(path: str) -> tuple[int, list[str]]:
    """zarr-python expects parents ahead of their members, and siblings together."""
    return path.count("/"), path.split("/")


def _files(path: str, entry: Entry) -> Document:
    """Returns what stands for a node in the object "metadata"."""
    if entry.key != "zarr.json":
        return {join(path, entry.key): entry.document, join(path, ".zattrs"): entry.attributes}
    nested = {"consolidated_metadata": _NO_COPIES} if entry.is_group else {}
    return {path: without_copies(entry.document) | nested}


def with_copies(document: Document, entries: Mapping[str, Entry]) -> Document:
    """A v3 group's document."""
    members: Document = {}
    for path in sorted(filter(None, entries), key=_rank):
        members |= _files(path, entries[path])
    return document | {"consolidated_metadata": _NO_COPIES | {"metadata": members}}


class Copies:
    """A document with one line for each entry. `around` has whatever else it is to hold."""

    def __init__(
        self, zarr_format: int, around: Document, entries: Mapping[str, Entry], where: str
    ) -> None:
        self._zarr_format, self._where = zarr_format, where
        self._paths: list[str] = []  # in the order of `_rank`
        self._lines: list[bytes] = []  # in the same order
        self._is_group: dict[str, bool] = {}
        self._others: dict[str, bytes] = {}  # the lines of v2's files that belong to no node
        self._earlier: dict[str, bytes | None] = {}  # the lines that were changed since `encode`
        if zarr_format == 3:
            empty = without_copies(around) | {"consolidated_metadata": _NO_COPIES}
        else:
            empty = {name: each for name, each in around.items() if name != "metadata"}
            empty["metadata"] = {}
            known = {name for item in entries.items() for name in _files(*item)}
            others = (item for item in around.get("metadata", {}).items() if item[0] not in known)
            self._others = {name: self._line({name: each}) for name, each in others}
        self._head, _, self._tail = documents.encode(empty, where).rpartition(b"{}")
        for path in sorted(entries, key=_rank):
            if path or zarr_format == 2:
                self._paths.append(path)
                self._lines.append(self._line(_files(path, entries[path])))
                self._is_group[path] = entries[path].is_group
        self._may_lack_parents = list(self._paths)

    @classmethod
    def decode(cls, raw: bytes, zarr_format: int, where: str) -> Copies | None:
        """None if the group has none."""
        document = documents.decode(raw, where)
        with documents.located(where):
            entries = from_v3(document) if zarr_format == 3 else from_v2(document)
        return None if entries is None else cls(zarr_format, document, entries, where)

    def _line(self, files: Document) -> bytes:
        line = json.dumps(files).encode()
        documents.check_depth(files, line, self._where, levels_above=self._zarr_format - 1)
        return line[1:-1]

    def __contains__(self, path: str) -> bool:
        return path in self._is_group

    def has_group(self, path: str) -> bool:
        return self._is_group.get(path, False)

    def _position(self, rank: tuple[int, list[str]]) -> int:
        return bisect.bisect_left(self._paths, rank, key=_rank)

    def remove(self, path: str) -> None:
        if self._is_group.pop(path, None) is not None:
            at = self._position(_rank(path))
            self._earlier.setdefault(self._paths.pop(at), self._lines.pop(at))

    def remove_members(self, path: str) -> None:
        """Removes all that is below a node."""
        parts, start = (path.split("/"), f"{path}/") if path else ([], "")
        deepest = self._paths[-1].count("/") if self._paths else 0
        for depth in range(len(parts), deepest + 1):
            first = end = self._position((depth, parts))
            while end < len(self._paths) and self._paths[end].startswith(start):
                end += 1
            for member in filter(None, self._paths[first:end]):
                self.remove(member)

    def update(self, entries: Mapping[str, Entry]) -> None:
        for path, entry in entries.items():
            files = _files(path, entry)
            for name in files:
                self._others.pop(name, None)
            self.remove(path)
            self._earlier.setdefault(path, None)
            at = self._position(_rank(path))
            self._paths.insert(at, path)
            self._lines.insert(at, self._line(files))
            self._is_group[path] = entry.is_group
        self._may_lack_parents += entries

    def add_parents(self) -> None:
        """zarr-python needs an entry for each group on the way, also for an implicit one."""
        paths = (path for path in self._may_lack_parents if path in self)
        missing = {parent for path in paths for parent in parents_of(path) if parent not in self}
        key = "zarr.json" if self._zarr_format == 3 else ".zgroup"
        empty = Entry(key, new_documents.group_document(self._zarr_format), {})
        self.update(dict.fromkeys(sorted(missing), empty))
        self._may_lack_parents = []

    def _line_of(self, path: str) -> bytes | None:
        return self._lines[self._position(_rank(path))] if path in self else None

    @property
    def has_changed(self) -> bool:
        return any(self._line_of(path) != line for path, line in self._earlier.items())

    def encode(self) -> bytes:
        lines = [*self._others.values(), *self._lines]
        raw = b"".join((self._head, b"{\n", b",\n".join(lines), b"\n}", self._tail))
        self._earlier = {}
        return documents.within_limit(raw, self._where)


_kept: dict[Hashable, tuple[bytes, Copies]] = {}


def take(name: Hashable, raw: bytes, zarr_format: int, where: str) -> Copies | None:
    """Returns the copies in a document, which no other thread gets until they are kept again."""
    known, copies = _kept.pop(name, (None, None))
    return copies if known == raw else Copies.decode(raw, zarr_format, where)


def keep(name: Hashable, raw: bytes, copies: Copies) -> None:
    """Saves the next `take` of these very bytes from parsing them."""
    others = list(_kept.copy().items())
    size = len(raw) + sum(len(known) for _, (known, _) in others)
    while others and (len(others) >= MOST_KEPT or size > MOST_KEPT_BYTES):
        oldest, (known, _) = others.pop(0)
        _kept.pop(oldest, None)
        size -= len(known)
    _kept[name] = raw, copies
