"""Strings and bytes of variable length. libshard moves handles to them, which have a fixed size.

Selections, sharding, locking and small writes then work for them as for everything else.
"""

import functools
import importlib
from typing import Any

import numpy as np

from pyshard._native._shard import ffi, lib
from pyshard._native.calls import call
from pyshard._native.layout import CompiledCodec
from pyshard._native.views import borrow, pointer_to
from pyshard.errors import UnsupportedError, printable, require

HANDLE = np.dtype(np.uintp)

_STRING = np.dtypes.StringDType()
_NUMPY_ABI = 0x02000000
# The places of NpyString_load and its kin in NumPy's table of C functions, which that ABI fixes.
_NUMPY_FUNCTIONS = {"load": 313, "pack": 314, "acquire": 316, "release": 318}


@functools.cache
def _numpy_functions() -> dict[str, Any]:
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API  # noqa: SLF001
    table = ffi.cast("void **", lib.capsule_pointer(id(capsule)))
    if ffi.cast("unsigned (*)(void)", table[0])() != _NUMPY_ABI:
        raise UnsupportedError(f"strings need NumPy 2, not {np.__version__}")
    return {name: table[place] for name, place in _NUMPY_FUNCTIONS.items()}


def _strings(array: np.ndarray) -> Any:
    """A shard_strings, for a contiguous array."""
    place = {"data": pointer_to(array), "count": array.size, "stride": array.itemsize}
    owner = {"type": ffi.cast("void *", id(array.dtype))}
    return ffi.new("shard_strings *", _numpy_functions() | place | owner)


def _bytes_codec() -> Any:
    """Returns numcodecs' codec for bytes, whose loops over Python's objects are compiled."""
    return require("numcodecs", "codecs", "an array of bytes").VLenBytes()


class ItemTable:
    """A shard_items: the items of one read or write. `where` names the array in errors.

    The fill value is always handle 0, so that chunks of it are recognised.
    """

    def __init__(self, fill: np.ndarray, where: str) -> None:
        self._is_text, self._where = fill.dtype.kind == "T", printable(where)
        raw = fill.item().encode() if self._is_text else fill.item()
        if not (made := lib.shard_items_create(raw, len(raw), self._is_text)):
            raise MemoryError(f"{self._where}: there is no memory for the fill value")
        self._c = ffi.gc(made, lib.shard_items_free)

    def _call(self, function: Any, *arguments: Any) -> None:
        call(function, self._c, *arguments, name=lambda _: self._where)

    def codec(self, count: int, max_size: int) -> CompiledCodec:
        """Between a chunk of `count` handles and its vlen-utf8 or vlen-bytes."""
        user = ffi.new("shard_items_codec *", (self._c, count, max_size))
        return CompiledCodec(ffi.addressof(lib, "shard_items_transform"), user, max_size, self)

    def handles(self, values: np.ndarray) -> np.ndarray:
        """Adds copies of the values to the table, and returns their handles."""
        handles = np.empty(values.shape, HANDLE)
        if self._is_text:
            strings = np.ascontiguousarray(values, None if values.dtype == _STRING else _STRING)
            self._call(lib.shard_items_from_strings, _strings(strings), pointer_to(handles))
            return handles
        try:
            joined = borrow(_bytes_codec().encode(values.flatten()))
        except TypeError as error:
            raise ValueError(f"{self._where}: {error}") from None
        self._call(lib.shard_items_split, joined, len(joined), pointer_to(handles), handles.size)
        return handles

    def values(self, handles: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        if out is None:
            out = np.empty(handles.shape, _STRING if self._is_text else object)
        given, count = pointer_to(handles := np.ascontiguousarray(handles)), handles.size
        if not self._is_text:
            joined = np.empty(lib.shard_items_joined_size(self._c, given, count), np.uint8)
            lib.shard_items_join(self._c, given, count, pointer_to(joined))
            out[...] = _bytes_codec().decode(joined).reshape(out.shape)
            return out
        strings = out if out.flags.c_contiguous else np.empty(out.shape, _STRING)
        self._call(lib.shard_items_to_strings, given, _strings(strings))
        if strings is not out:
            out[...] = strings
        return out
