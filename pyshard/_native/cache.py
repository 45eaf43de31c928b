"""libshard's cache of decoded chunks."""

from __future__ import annotations

import os
import sys
import weakref
from typing import Any

from pyshard._native._shard import ffi, lib

_by_name: weakref.WeakValueDictionary[bytes, Cache] = weakref.WeakValueDictionary()


class Cache:
    """A shard_cache. Pickling sends no chunks, and all copies in one process are one cache."""

    def __init__(self, capacity: int, name: bytes | None = None) -> None:
        self.capacity, self._name = min(capacity, sys.maxsize), name or os.urandom(16)
        if not (made := lib.shard_cache_create(self.capacity)):
            raise MemoryError("there is no memory for a cache")
        self.c = ffi.gc(made, lib.shard_cache_free)
        _by_name[self._name] = self

    @property
    def used(self) -> int:
        return int(lib.shard_cache_used(self.c))

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.capacity, self._name)


def _named(capacity: int, name: bytes) -> Cache:
    return _by_name.get(name) or Cache(capacity, name)
