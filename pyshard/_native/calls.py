"""What every call into libshard needs: options, counters, Ctrl-C and errors."""

import os
import threading
from collections.abc import Callable
from typing import Any

from pyshard import errors
from pyshard._native._shard import ffi, lib

PACKAGES = {"zstd": "zstandard", "LZ4": "lz4", "libdeflate": "deflate"}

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

_raised = threading.local()


def version() -> str:
    return text(lib.shard_version())


def text(c_string: Any) -> str:
    return str(ffi.string(c_string).decode(errors="replace"))


def keep_exception(_kind: Any, exception: BaseException, _traceback: Any) -> None:
    """Holds what a callback raised until the call into C returns."""
    _raised.exception = exception


@ffi.def_extern(error=True, onerror=keep_exception)
def on_poll(_user: Any) -> bool:
    """Entering Python runs its signal handlers. If one raises, the call is cancelled."""
    return False


def call(function: Callable[..., int], *arguments: Any, name: Callable[[int], str]) -> None:
    """Calls with a trailing shard_error. `name` gives the place of an object by its number."""
    error = ffi.new("shard_error *")
    status = function(*arguments, error)
    if interruption := _raised.__dict__.pop("exception", None):
        raise interruption
    if status != lib.SHARD_OK:
        raise _exception(error, name(error.object))


def _exception(error: Any, where: str) -> Exception:
    status, message = error.status, f"{where}: {text(error.message)}"
    for library, package in PACKAGES.items():
        if status == lib.SHARD_NO_LIBRARY and f"{library} is needed" in message:
            message += f" (pip install {package})"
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


class Options:
    """A shard_options. `guard` is a file's path and the bytes that it must still hold."""

    def __init__(
        self,
        counters: Counters,
        *,
        threads: int | None = None,
        durable: bool = False,
        rewrite: bool = False,
        bounds: tuple[int, ...] | None = None,
        guard: tuple[str, bytes] | None = None,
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
        if guard:
            fields["guard_path"] = ffi.new("char[]", os.fsencode(guard[0]))
            fields["guard"] = ffi.from_buffer(guard[1])
            fields["guard_size"] = len(guard[1])
        self._alive = fields
        self.c = ffi.new("shard_options *", fields)
