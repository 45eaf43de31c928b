"""Hands libshard the compressors inside the zstandard, lz4 and deflate wheels.

A library that is already in the process's global scope comes first, because the wheel's own calls
would resolve to it, and two versions must not mix. libshard falls back to the system's by itself.
"""

import contextlib
import importlib
import os
from itertools import count, takewhile

from pyshard._native._shard import ffi, lib
from pyshard._native.calls import text

_LIBRARIES = {
    "zstd": (lib.SHARD_LIBRARY_ZSTD, "zstandard._cffi"),
    "lz4": (lib.SHARD_LIBRARY_LZ4, "lz4.block._block"),
    "deflate": (lib.SHARD_LIBRARY_DEFLATE, "deflate._deflate"),
}

NEEDED_BY = {
    "zstd": ["zstd"],
    "lz4": ["lz4"],
    "gzip": ["deflate"],
    "zlib": ["deflate"],
    "blosc": list(_LIBRARIES),  # each frame names its own compressor
}


def bind(name: str) -> None:
    """Failure is left for the first chunk that needs the library to report."""
    library, module_name = _LIBRARIES[name]
    if lib.shard_library_load(library, ffi.NULL, ffi.NULL) == lib.SHARD_OK:
        return
    with contextlib.suppress(ImportError, AttributeError):
        module = importlib.import_module(module_name)
        file = os.fsencode(module.__file__ or "")
        if not hasattr(module, "ffi"):
            lib.shard_library_load(library, file, ffi.NULL)
            return
        symbols = lib.shard_library_symbols(library)
        names = map(text, takewhile(bool, (symbols[i] for i in count())))
        functions = [ffi.cast("shard_function", module.ffi.addressof(module.lib, n)) for n in names]
        lib.shard_library_bind(library, functions, file, ffi.NULL)


def providers() -> dict[str, str | None]:
    """Where each compressor comes from. None is the system's library, if there is one."""
    found = {}
    for name, (library, _) in _LIBRARIES.items():
        bind(name)
        provider = lib.shard_library_provider(library)
        found[name] = text(provider) if provider else None
    return found
