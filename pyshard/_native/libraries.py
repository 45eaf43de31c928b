"""Hands libshard the compressors inside the zstandard, lz4 and deflate wheels.

A library that is already in the process's global scope comes first, because the wheel's own calls
would resolve to it, and two versions must not mix. libshard falls back to the system's by itself.
On Windows the last two wheels export nothing, so ours brings those libraries along.
"""

import contextlib
import importlib
import os
from itertools import count, takewhile
from typing import Any

from pyshard._native._shard import ffi, lib
from pyshard._native.calls import missing_packages, text
from pyshard._native.system import IS_X86_64_LINUX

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

_ZSTD_DECODER = ("ZSTD_createDCtx", "ZSTD_freeDCtx", "ZSTD_decompressDCtx")
_SYSTEM_ZSTD = b"libzstd.so.1"
_FIRST_WITH_ASSEMBLY = 10502


def _system_decoder() -> dict[str, Any]:
    """The wheel lacks zstd's assembly for x86-64, and so decodes noisy data a fifth slower."""
    if not IS_X86_64_LINUX:
        return {}
    if not (handle := lib.os_load_library(_SYSTEM_ZSTD, ffi.new("char **"))):
        return {}
    version = ffi.cast("unsigned (*)(void)", lib.os_find_symbol(handle, b"ZSTD_versionNumber"))
    if version and version() >= _FIRST_WITH_ASSEMBLY:
        return {name: lib.os_find_symbol(handle, name.encode()) for name in _ZSTD_DECODER}
    lib.os_unload_library(handle)
    return {}


def _bind_zstd(module: Any, file: bytes) -> None:
    symbols = lib.shard_library_symbols(lib.SHARD_LIBRARY_ZSTD)
    names = map(text, takewhile(bool, (symbols[i] for i in count())))
    wheel = {name: module.ffi.addressof(module.lib, name) for name in names}

    def offer(table: dict[str, Any], label: bytes) -> None:  # the first that works stays
        functions = [ffi.cast("shard_function", each) for each in table.values()]
        lib.shard_library_bind(lib.SHARD_LIBRARY_ZSTD, functions, label, ffi.NULL)

    if decoder := _system_decoder():
        offer(wheel | decoder, b"%s to decode, and to encode %s" % (_SYSTEM_ZSTD, file))
    offer(wheel, file)


def bind(name: str) -> None:
    """Failure is left for the first chunk that needs the library to report."""
    library, module_name = _LIBRARIES[name]
    if lib.shard_library_load(library, ffi.NULL, ffi.NULL) == lib.SHARD_OK:
        return
    bundled = os.path.join(os.path.dirname(__file__), "libraries", f"{name}.dll")
    if os.path.exists(bundled) and not lib.shard_library_load(
        library, os.fsencode(bundled), ffi.NULL
    ):
        return
    with contextlib.suppress(ImportError, AttributeError):
        module = importlib.import_module(module_name)
        file = os.fsencode(module.__file__ or "")
        if name == "zstd":
            _bind_zstd(module, file)
        else:
            lib.shard_library_load(library, file, ffi.NULL)
    if not lib.shard_library_provider(library):
        missing_packages.add(module_name.partition(".")[0])


def providers() -> dict[str, str | None]:
    """Where each compressor comes from. None is the system's library, if there is one."""
    found = {}
    for name, (library, _) in _LIBRARIES.items():
        bind(name)
        provider = lib.shard_library_provider(library)
        found[name] = text(provider) if provider else None
    return found
