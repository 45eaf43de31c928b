"""A place that was opened with `immutable=True`. It asks its store for nothing twice."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from pyshard.errors import ConflictError
from pyshard.executor import Ahead, after_the_first
from pyshard.stores.backend import Wanted
from pyshard.stores.location import Location, LocationView, parents_of
from pyshard.stores.protocol import Blob, Span, Version

MAX_BYTES = 32 << 20  # of the documents and absent keys that one opening remembers
_KEY_BYTES = 256
_DOCUMENTS = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")

# Gives a group's consolidated documents by key, with None for one that is known to be absent.
LoadCopies = Callable[[Location], Mapping[str, Any] | None]


class _Copies(NamedTuple):
    documents: Mapping[str, Any]
    folders: dict[str, set[str]]  # the names of those in each folder, by its path


class _Opening:
    """What the places below one opened root have learned. It shares nothing with any other, and a
    pickled copy starts anew, so nothing that it knows is older than the user's promise."""

    def __init__(self, prefix: str, load_copies: LoadCopies | None) -> None:
        self.prefix, self.load_copies = prefix, load_copies
        self.token = object()
        self.known: dict[str, Blob | None] = {}
        self.size = 0
        self.copies: _Copies | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Opening, (self.prefix, self.load_copies)

    def remember(self, key: str, blob: Blob | None) -> None:
        self.size += _KEY_BYTES + (blob.size if blob else 0)
        if self.size > MAX_BYTES:
            self.known, self.size = {}, 0
        self.known[key] = blob


class ImmutableStore(LocationView):
    is_immutable = True

    def __init__(self, store: Location, opening: _Opening) -> None:
        super().__init__(store)
        self._opening = opening

    @classmethod
    def opened(cls, store: Location, load_copies: LoadCopies | None) -> ImmutableStore:
        return cls(store, _Opening(store.prefix, load_copies))

    def child(self, path: str) -> Location:
        return ImmutableStore(super().child(path), self._opening)

    def forget(self) -> None:
        opening = self._opening
        _Opening.__init__(opening, opening.prefix, opening.load_copies)

    @property
    def cache_key(self) -> Hashable:
        return self.folder or (self._opening.token, self.prefix)  # libshard checks files for free

    @property
    def may_remember_versions(self) -> bool:
        return True

    def _copies(self) -> _Copies:
        opening = self._opening

        def load() -> _Copies:
            if (known := opening.copies) is None:
                root = ImmutableStore(Location(self.backend, opening.prefix), opening)
                documents = (opening.load_copies and opening.load_copies(root)) or {}
                folders: dict[str, set[str]] = {}
                for path in {path for key in documents for path in parents_of(key)}:
                    parent, _, name = path.rpartition("/")
                    folders.setdefault(parent, set()).add(f"{name}/")
                    folders.setdefault(path, set())
                known = opening.copies = _Copies(documents, folders)
            return known

        return opening.copies or after_the_first(opening, load)

    def copied_folders(self) -> set[str] | None:
        return self._copies().folders.get(self.prefix.removeprefix(self._opening.prefix)[:-1])

    def get(
        self, key: str, span: Span = None, expect: Version | None = None, limit: int | None = None
    ) -> Blob | None:
        opening = self._opening
        if expect:
            return self._fetch(key, span, expect, limit)
        path = (self.prefix + key).removeprefix(opening.prefix)
        if (known := opening.known.get(path, ...)) is not ...:
            return known
        is_document = span is None and path.rpartition("/")[2] in _DOCUMENTS
        if is_document and "/" in path and path in (copies := self._copies().documents):
            raw = b"" if copies[path] is None else json.dumps(copies[path]).encode()
            return Blob(raw, 0, len(raw), Version(raw)) if raw else None
        blob = self._fetch(key, span, None, limit)
        if blob is None or is_document:
            opening.remember(path, blob)
        return blob

    def send_ahead(self, wanted: Wanted, done: Callable[[], object]) -> Ahead | None:
        path = (self.prefix + wanted.key).removeprefix(self._opening.prefix)
        may_know = path in self._opening.known or path.rpartition("/")[2] in _DOCUMENTS
        return None if may_know else super().send_ahead(wanted, done)

    def _fetch(
        self, key: str, span: Span, expect: Version | None, limit: int | None
    ) -> Blob | None:
        """No version can hide a change here. One that holds the bytes themselves is replaced."""
        if self.backend.may_remember_versions:
            blob = super().get(key, span, expect, limit)
            return blob and blob._replace(version=blob.version._replace(reliable=True))
        blob = super().get(key, span, None, limit)
        blob = blob and blob._replace(version=Version((blob.size, blob.version.history)))
        if expect and (blob is None or blob.version != expect):
            raise ConflictError(f"{self}/{key}: it changed while it was being read")
        return blob

    def get_ranges(self, key: str, spans: list[range], expect: Version) -> list[Blob] | None:
        blobs = super().get_ranges(key, spans, expect)
        return blobs and [blob._replace(version=expect) for blob in blobs]
