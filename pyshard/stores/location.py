"""A place in a store, which is all that the rest of pyshard sees of one."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from pyshard._native import lock_is_held
from pyshard.errors import ConflictError, StoreError, printable
from pyshard.executor import run_all, run_to_the_end
from pyshard.stores.backend import Backend, Change, Lock
from pyshard.stores.local import LocalBackend, sync_tree
from pyshard.stores.memory import MemoryBackend, MemoryLock
from pyshard.stores.protocol import Blob, Span, Version
from pyshard.stores.stats import Stats


def checked_path(path: str) -> str:
    """A path below a store's root, without slashes at its ends. It cannot lead outside."""
    if not isinstance(path, str):
        raise TypeError(f"a path must be a string, not {type(path).__name__}")
    parts = [part for part in path.split("/") if part]
    if any(part in (".", "..") or "\0" in part or "\\" in part for part in parts):
        raise ValueError(f"invalid path {path!r}: it may hold no '.', '..', backslash or NUL")
    return "/".join(parts)


def join(*paths: str) -> str:
    return "/".join(filter(None, paths))


class Location:
    """A place in a backend. Users meet it as `a.store`, of which only `stats` is public."""

    def __init__(self, backend: Backend, prefix: str = "") -> None:
        self.backend, self.prefix = backend, prefix
        self._name = f"{backend.name}/{prefix}"[:-1]
        self.folder = None if backend.folder is None else f"{backend.folder}/{prefix}"[:-1]

    @property
    def stats(self) -> Stats:
        return self.backend.stats

    def child(self, path: str) -> Location:
        if not (path := checked_path(path)):
            return self
        child = object.__new__(type(self))  # a place in a MemoryStore is one too
        Location.__init__(child, self.backend, f"{self.prefix}{path}/")
        return child

    @property
    def place(self) -> str:
        """The same for every spelling of it, and ending with a slash."""
        if self._name.startswith("/") or not self._name:
            return os.path.realpath(self._name or "/").rstrip("/") + "/"
        return f"{self.backend.identity} {self._name.replace('s3a://', 's3://', 1)}/"

    @property
    def is_link(self) -> bool:
        """The path that a user gave may be one, and is followed. This is about those below."""
        return bool(self.prefix) and self.backend.is_link(self.prefix[:-1])

    def get(
        self, key: str, span: Span = None, expect: Version | None = None, limit: int | None = None
    ) -> Blob | None:
        """With `expect`, any other version is a ConflictError, even if the server ignores it."""
        blob = self.backend.get(self.prefix + key, span, expect, limit)
        if blob and limit is not None:
            self.backend.check_size(self.prefix + key, len(blob.data), limit)
        if expect and (blob is None or blob.version.identity != expect.identity):
            raise ConflictError(f"{self._name}/{key}: it changed while it was being read")
        if blob and expect and isinstance(span, range) and not blob.is_whole:
            stop = min(span.stop, blob.size)
            if not blob.offset <= span.start or blob.offset + len(blob.data) < stop:
                raise StoreError(
                    f"{self._name}/{key}: the store gave other bytes than were asked for"
                )
        return blob

    def get_ranges(self, key: str, spans: list[range], expect: Version) -> list[Blob] | None:
        blobs = self.backend.get_ranges(self.prefix + key, spans, expect)
        if blobs and blobs[0].version.identity != expect.identity:
            raise ConflictError(f"{self._name}/{key}: it changed while it was being read")
        return blobs

    def fingerprint(self, key: str) -> tuple[Any, ...]:
        """Differs between places and, where the store can tell, once `key` is stored anew."""
        backend, stamp = self.backend, None
        if not backend.read_only and (version := self.version(key)):
            stamp = version.history if self.folder is None else version.identity
        return self._name, backend.fingerprint, stamp

    def walk(self) -> Iterator[tuple[str, int]]:
        return self.backend.walk(self.prefix)

    def keys(self) -> Iterator[str]:
        return self.backend.keys(self.prefix)

    def replace(self, key: str, data: Any, durable: bool = False) -> None:
        self.backend.replace(self.prefix + key, data, durable)

    def size_of(self, key: str) -> int | None:
        blob = self.get(key, range(1))
        return blob and blob.size

    def children(self) -> set[str]:
        return self.backend.children(self.prefix)

    def version(self, key: str) -> Version | None:
        return self.backend.version(self.prefix + key)

    def put(self, key: str, data: Any, expect: Version | None) -> Version | None:
        return self.backend.put(self.prefix + key, data, expect)

    def tree(self, enters: Callable[[str], bool] = lambda _: True) -> Iterator[str]:
        return self.backend.tree(self.prefix, enters)

    def delete(self, keys: Iterable[str]) -> None:
        self.backend.delete([self.prefix + key for key in keys])

    def delete_while(self, keys: Iterable[str], check: Callable[[], None]) -> None:
        """A lock cannot be taken over, so only a holder of a lease needs the `check`."""
        if self.has_locks:
            return self.delete(keys)
        self.backend.delete_while([self.prefix + key for key in keys], check)

    def update(
        self,
        key: str,
        change: Change,
        limit: int,
        durable: bool,
        repeatable: bool,
        single_writer: bool,
    ) -> None:
        backend, arguments = self.backend, (self.prefix + key, change, limit, durable, repeatable)
        if isinstance(backend, LocalBackend):
            return backend.update(*arguments, single_writer)
        if not single_writer:
            self.check_exclusion(key)
        backend.update(*arguments)

    def check_exclusion(self, key: str) -> None:
        self.backend.check_exclusion(self.prefix + key)

    def _outermost_paths(self) -> tuple[Backend, list[str]]:
        """Its real prefix in the whole bucket or file system, and then the one that was given."""
        backend, start = self.backend.outermost()
        given = start + self.prefix
        if self.folder is None or (real := self.place[1:]) == given:
            return backend, [given]
        return backend, [real, *[given] * {"", ".", ".."}.isdisjoint(given.split("/")[:-1])]

    def above(self, through_links: bool = False) -> list[Location]:
        """The places that hold this one, also beyond the store that was opened. With
        `through_links`, also those on the path that was given."""
        backend, paths = self._outermost_paths()
        prefixes = (
            path[:end]
            for path in paths[: 1 + through_links]
            for end in range(len(path))
            if not end or path[end - 1] == "/"
        )
        return [Location(backend, prefix) for prefix in dict.fromkeys(prefixes)]

    def path_in(self, holder: Location) -> str:
        """`holder` is this place, or one of those `above` it."""
        if holder is self:
            return ""
        path = next(p for p in self._outermost_paths()[1][::-1] if p.startswith(holder.prefix))
        return path[len(holder.prefix) : -1]

    def sync(self) -> None:
        """Returns once all that is stored here would survive a power cut."""
        if self.folder is not None:
            sync_tree(self.folder)

    @property
    def has_locks(self) -> bool:
        """Locks that end with their holder."""
        return self.folder is not None or self.lock("") is not None

    def lock(self, key: str, durable: bool = False, single_writer: bool = False) -> Lock | None:
        """One that is not held yet, if the store `has_locks`."""
        if isinstance(self.backend, LocalBackend):
            return self.backend.lock(self.prefix + key, durable, single_writer)
        if self.backend.documents_first:  # a session, which nobody else sees
            return MemoryLock(self.place + key)
        return self.backend.lock(self.prefix + key, durable)

    def is_held(self, key: str) -> bool:
        if self.folder is not None:
            return lock_is_held(f"{self.folder}/{key}")
        if isinstance(lock := self.lock(key), MemoryLock):
            return lock.is_held
        return self.backend.is_locked(self.prefix + key)

    def is_locked(self, key: str) -> bool:
        """Like `is_held`, but it may also be true after the holder has died."""
        if self.folder is not None:
            return self.backend.is_locked(self.prefix + key)
        return self.is_held(key)

    def __repr__(self) -> str:
        return f"<pyshard store {self}>"

    def __format__(self, spec: str) -> str:
        """For messages. A path is built from `folder` or `str`, which escape nothing."""
        return format(printable(self._name), spec)

    def __str__(self) -> str:
        return self._name


class MemoryStore(Location):
    """An empty store in this process's memory. Pickling copies its contents."""

    def __init__(self) -> None:
        super().__init__(MemoryBackend())


T = TypeVar("T")
R = TypeVar("R")


def run_reads(
    where: Location,
    function: Callable[[T], R],
    items: Iterable[T],
    size: int = 0,
    max_bytes: int = 0,
) -> list[R]:
    """Like `map`, as concurrently as suits the store. After an error, nothing is still running."""
    return run_all(where.backend.link.concurrency, function, items, size, max_bytes)


def run_writes(
    where: Location,
    function: Callable[[T], R],
    items: Iterable[T],
    size: int = 0,
    max_bytes: int = 0,
) -> list[R]:
    """Like `run_reads`, for calls that change the store."""
    return run_to_the_end(where.backend.link.concurrency, function, items, size, max_bytes)
