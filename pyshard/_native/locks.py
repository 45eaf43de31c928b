"""libshard's lock on a file, which holds between threads and processes."""

import os
from collections.abc import Callable
from typing import TypeVar

from pyshard._native._shard import ffi, lib
from pyshard._native.calls import Options, call
from pyshard.errors import BusyError

T = TypeVar("T")

lib.shard_refuse_deadlocks()


def refresh_name(path: str, has_failed: bool) -> bool:
    """Makes a network file system see what other clients have done to a file. True if a
    missing file deserves a second look."""
    return bool(lib.shard_refresh_name(os.fsencode(path), has_failed))


def lock_is_held(path: str) -> bool:
    return bool(lib.shard_lock_is_held(os.fsencode(path)))


def has_orphan(path: str) -> bool:
    """Whether a missing file's contents are in its temporary file, as a writer that dies on NFS
    can leave them."""
    return bool(lib.shard_has_orphan(os.fsencode(path)))


class FileLock:
    """It ends with `release`, with this object, or with the process. Where the file system has no
    locks, it is refused with ENOLCK unless the options' context has `single_writer`."""

    def __init__(self, path: str, options: Options) -> None:
        self._path, self._options = path, options
        self._c = ffi.gc(ffi.new("shard_lock **"), lambda lock: lib.shard_lock_release(lock[0]))

    def acquire(self, seconds: float | None = None) -> None:
        path, rest = os.fsencode(self._path), (self._options.c, self._c)
        if seconds is None:
            call(lib.shard_lock_acquire, path, *rest, name=lambda _: self._path)
            return
        call(lib.shard_lock_try, path, seconds, *rest, name=lambda _: self._path)
        if not self._c[0]:
            raise BusyError(f"{self._path}: another writer holds its lock")

    def release(self) -> None:
        lock, self._c[0] = self._c[0], ffi.NULL
        lib.shard_lock_release(lock)

    def run(self, action: Callable[[], T], seconds: float | None = None) -> T:
        """Holds the lock for `action`. Unlike the end of a `with` block, this cannot be skipped
        by Ctrl-C, which Python raises on entering any function that is not written in C."""
        try:
            self.acquire(seconds)
            return action()
        finally:
            lock, self._c[0] = self._c[0], ffi.NULL
            lib.shard_lock_release(lock)

    def replace(self, data: bytes | None) -> None:
        """Replaces the locked file or, with None, deletes it."""
        pointer = ffi.NULL if data is None else ffi.from_buffer(data)
        arguments = (self._c[0], pointer, len(data or b""), self._options.c)
        call(lib.shard_lock_replace, *arguments, name=lambda _: self._path)
