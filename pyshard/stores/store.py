"""The store that the rest of pyshard sees."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from pyshard.errors import ConflictError
from pyshard.stores.backend import Backend, Blob, Span, Version
from pyshard.stores.memory import MemoryBackend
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


class Store:
    """A place in a backend. Only `stats` is public; stores below one root share theirs."""

    def __init__(self, backend: Backend, prefix: str = "") -> None:
        self._move(backend, prefix)

    def _move(self, backend: Backend, prefix: str) -> None:
        self._backend = backend
        self._prefix = prefix
        self._name = f"{backend.name}/{prefix}"[:-1]
        self._folder = None if backend.folder is None else f"{backend.folder}/{prefix}"[:-1]

    @property
    def stats(self) -> Stats:
        return self._backend.stats

    def _child(self, path: str) -> Store:
        child = copy.copy(self)
        if path := checked_path(path):
            child._move(self._backend, f"{self._prefix}{path}/")
        return child

    def _get(
        self, key: str, span: Span = None, expect: Version | None = None, limit: int | None = None
    ) -> Blob | None:
        """With `expect`, any other version is a ConflictError, even if the server ignores it."""
        blob = self._backend.get(self._prefix + key, span, expect, limit)
        if expect and (blob is None or blob.version.identity != expect.identity):
            raise ConflictError(f"{self._name}/{key}: it changed while it was being read")
        return blob

    def _walk(self) -> Iterator[tuple[str, int]]:
        return self._backend.walk(self._prefix)

    def _keys(self) -> Iterator[str]:
        return self._backend.keys(self._prefix)

    def _replace(self, key: str, data: Any, durable: bool = False) -> None:
        self._backend.replace(self._prefix + key, data, durable)

    def _size_of(self, key: str) -> int | None:
        blob = self._get(key, range(1))
        return blob and blob.size

    def _children(self) -> set[str]:
        return self._backend.children(self._prefix)

    def __repr__(self) -> str:
        return f"<pyshard store {self._name}>"

    def __str__(self) -> str:
        return self._name


class MemoryStore(Store):
    """An empty store in this process's memory. Pickling copies its contents."""

    def __init__(self) -> None:
        super().__init__(MemoryBackend())
