"""What every call into libshard needs: options, counters, Ctrl-C and errors."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from pyshard import errors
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


_ERRORS: dict[int, type[Exception]] = {
    lib.SHARD_INVALID: ValueError,
    lib.SHARD_CORRUPT: errors.CorruptDataError,
    lib.SHARD_UNSUPPORTED: errors.UnsupportedError,
    lib.SHARD_LIMIT: errors.LimitError,
    lib.SHARD_NO_MEMORY: errors.LimitError,
    lib.SHARD_IO: errors.StoreError,
    lib.SHARD_NO_LIBRARY: errors.MissingPackageError,
    lib.SHARD_STALE: errors.StaleMetadataError,
}

_GRID_ERROR = ffi.typeof("shard_grid_error *")
_unused_grid_errors: list[Any] = []  # making one is a noticeable part of a small read


class _ThisThread(threading.local):
    errand: Any = None  # the awaited call that it works for; see errands.py


this_thread = _ThisThread()
_raised = threading.local()
missing_packages: set[str] = set()  # of the compressors that could not be bound


def version() -> str:
    return text(lib.shard_version())


def instruction_set() -> str:
    return text(lib.shard_simd_name())


def text(c_string: Any) -> str:
    return str(ffi.string(c_string).decode(errors="replace"))


def keep_exception(_kind: Any, exception: BaseException, _traceback: Any) -> None:
    """Holds what a callback raised until the call into C returns."""
    _raised.exception = exception


@ffi.def_extern(error=True, onerror=keep_exception)
def on_poll(_user: Any) -> bool:
    """Entering Python runs its signal handlers. If one raises, the call is cancelled."""
    if this_thread.errand:
        this_thread.errand.check()
    return False


def usable_cpus() -> int:
    return int(lib.shard_usable_cpus())


def call(function: Callable[..., int], *arguments: Any, name: Callable[[int], str]) -> None:
    """Calls with a trailing shard_error. `name` gives the place of an object by its number."""
    error = ffi.new("shard_error *")
    if function(*arguments, error) or _raised.__dict__:
        raise _exception(error, lambda: name(error.object))


def call_on_grid(function: Callable[..., int], root: str, *arguments: Any) -> None:
    """Likewise with a shard_grid_error, which names the object itself."""
    try:
        error = _unused_grid_errors.pop()
    except IndexError:
        error = ffi.new(_GRID_ERROR)
    if function(*arguments, error) or _raised.__dict__:
        raise _exception(error.cause, lambda: f"{root}/{text(error.key)}".removesuffix("/"))
    _unused_grid_errors.append(error)


def _exception(error: Any, where: Callable[[], str]) -> BaseException:
    if interruption := _raised.__dict__.pop("exception", None):
        return interruption  # type: ignore[no-any-return]
    status, message = error.status, f"{where()}: {text(error.message)}"
    if status == lib.SHARD_NO_LIBRARY and missing_packages:
        message += f" (pip install {' '.join(sorted(missing_packages))})"
    exception = _ERRORS.get(status, errors.PyshardError)(message)
    if isinstance(exception, OSError):
        exception.errno = error.os_error
    return exception


class Counters:
    """A shard_stats, which libshard adds to."""

    def __init__(self) -> None:
        self.c = ffi.new("shard_stats *")

    def __getitem__(self, name: str) -> int:
        return int(getattr(self.c, name))


class Context:
    """A shard_context: the file that must still hold `document`, and the claim to respect."""

    def __init__(
        self,
        path: str | None = None,
        document: bytes = b"",
        claim_path: str | None = None,
        prefer_appending: bool = False,
        single_writer: bool = False,
        is_unpublished: bool = False,
    ) -> None:
        self._alive = {
            "document_path": ffi.new("char[]", os.fsencode(path)) if path else ffi.NULL,
            "document": ffi.from_buffer(document),
            "document_size": len(document),
            "claim_path": ffi.new("char[]", os.fsencode(claim_path)) if claim_path else ffi.NULL,
            "prefer_appending": prefer_appending,
            "single_writer": single_writer,
            "is_unpublished": is_unpublished,
        }
        self.c = ffi.new("shard_context *", self._alive)
        self.has_cache = False

    def use_cache(self, cache: Cache, array_number: int, shape: tuple[int, ...]) -> None:
        self._alive["cache"], self.has_cache = cache, True
        self._alive["array_shape"] = self.c.array_shape = ffi.new("int64_t[]", shape)
        self.c.cache, self.c.array_number = cache.c, array_number


class Options:
    """A shard_options. With `bounds`, a write may drop whatever lies beyond that shape."""

    def __init__(
        self,
        counters: Counters,
        *,
        threads: int | None = None,
        durable: bool = False,
        rewrite: bool = False,
        bounds: tuple[int, ...] | None = None,
        context: Context | None = None,
    ) -> None:
        fields = {
            "threads": threads or 0,
            "stats": counters.c,
            "cancelled": lib.on_poll,
            "durable": durable,
            "rewrite": rewrite,
        }
        if bounds:
            fields["array_shape"] = ffi.new("int64_t[]", bounds)
        self._alive, self.bounds = (fields, context), bounds
        self.has_cache = bool(context and context.has_cache)
        self.c = ffi.new("shard_options *", fields)
        if context:
            lib.shard_context_attach(context.c, self.c)
