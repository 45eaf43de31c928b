"""The slower path: numcodecs' codecs, as custom codecs for libshard.

Selections, sharding, locking and small writes then work for them as for everything else.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyshard._native import HANDLE, CustomCodec, ItemTable
from pyshard.format import codecs
from pyshard.format.model import Codec, Encoding

MAX_VARIABLE_CHUNK_BYTES = 2 << 30


def _as_array(data: Any) -> np.ndarray:
    """In the order of memory, as numcodecs sees it."""
    return data.ravel("A") if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)


def _as_bytes(data: Any) -> np.ndarray:
    return _as_array(data).view(np.uint8)


def _decode(instance: Any, data: Any, limit: int) -> Any:
    """numcodecs would inflate bz2 and LZMA to any size."""
    if instance.codec_id not in ("bz2", "lzma"):
        return instance.decode(data)
    import bz2
    import lzma

    result, rest = b"", bytes(_as_bytes(data))
    while rest:
        stream: Any = bz2.BZ2Decompressor()
        if instance.codec_id == "lzma":
            raw = instance.format == lzma.FORMAT_RAW
            stream = lzma.LZMADecompressor(instance.format, None, instance.filters if raw else None)
        result += stream.decompress(rest, limit + 1 - len(result))
        if len(result) > limit or not stream.eof:
            raise ValueError(f"truncated, or it decodes to more than {limit} bytes")
        rest = stream.unused_data
    return result


def size_limit(chunk_bytes: int) -> int:
    """What a codec that we know nothing of may make of so many bytes."""
    return min(16 * chunk_bytes + (1 << 20), 1 << 47)


def bytes_codec(codec: Codec, limit: int) -> CustomCodec:
    instance = codecs.instantiate(codec)
    return CustomCodec(
        codec.name,
        lambda data: _as_bytes(instance.encode(data)),
        lambda data: _as_bytes(_decode(instance, data, limit)),
        limit,
    )


class _Filters:
    """From a chunk's items, in its stored order, to bytes and back."""

    def __init__(
        self, encoding: Encoding, dtype: np.dtype, table: ItemTable | None, zarr_format: int
    ) -> None:
        self.shape = tuple(encoding.shape[dim] for dim in encoding.order)
        self.dtype, self.table, self.big_endian = dtype, table, encoding.big_endian
        self.fortran = zarr_format == 2 and encoding.order != tuple(sorted(encoding.order))
        size = math.prod(self.shape) * dtype.itemsize
        self.limit = MAX_VARIABLE_CHUNK_BYTES if table else size_limit(size)
        self.steps: Sequence[Any] = [
            each.config["order"] if each.name == "transpose" else codecs.instantiate(each)
            for each in encoding.filters
        ]
        # A v3 filter may change the type, which the stored bytes are then in.
        self.stored_dtype = dtype
        for step in self.steps:
            changed = getattr(step, "astype", None) or getattr(step, "encode_dtype", None)
            self.stored_dtype = np.dtype(changed or self.stored_dtype)

    def encode(self, raw: bytes) -> np.ndarray:
        shape = self.shape
        data: Any = np.frombuffer(raw, HANDLE if self.table else self.dtype).reshape(shape)
        data = (
            self.table.values(data).astype(object) if self.table else data.copy()
        )  # some work in place
        if self.fortran:
            data = data.T
        for step in self.steps:
            if isinstance(step, tuple):
                data = np.ascontiguousarray(data.reshape(shape).transpose(step))
                shape = data.shape
            else:
                data = step.encode(data)
        return _as_bytes(_as_array(data).byteswap() if self.big_endian else data)

    def decode(self, stored: bytes) -> np.ndarray:
        data: Any = stored
        if self.big_endian:
            data = np.frombuffer(stored, self.stored_dtype).byteswap()
        shapes = [self.shape]
        for step in self.steps:
            if isinstance(step, tuple):
                shapes.append(tuple(shapes[-1][dim] for dim in step))
        count = math.prod(self.shape)
        for step in reversed(self.steps):
            if isinstance(step, tuple):  # items are moved whole, whatever their type is here
                items = _as_array(data)
                items = items if items.size == count else _as_bytes(items).reshape(count, -1)
                moved = items.reshape(*shapes.pop(), -1).transpose(*np.argsort(step), len(step))
                data = np.ascontiguousarray(moved).ravel()
                continue
            if step.codec_id.startswith("vlen-") and (
                int.from_bytes(_as_bytes(data)[:4], "little") != count
            ):
                raise ValueError(f"wrong size: it does not hold {count} items")
            data = _decode(step, data, self.limit)
        return self.table.handles(data) if self.table else _as_bytes(data)


def filter_codec(
    encoding: Encoding, dtype: np.dtype, table: ItemTable | None, zarr_format: int
) -> CustomCodec:
    filters = _Filters(encoding, dtype, table, zarr_format)
    name = ", ".join(each.name for each in encoding.filters)
    return CustomCodec(name, filters.encode, filters.decode, filters.limit)
