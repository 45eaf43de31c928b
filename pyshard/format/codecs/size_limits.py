"""How large a chunk may become while it is decoded, and decoders that keep to that.

numcodecs' own decoders make as much as the stored bytes ask for.
"""

import contextlib
import functools
import importlib
import io
import json
import math
import os
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from pyshard.format.codecs.steps import Data, Items, Numcodec, as_bytes

MAX_VARIABLE_CHUNK_BYTES = 2 << 30
STRING_CHUNK_MIB = 128  # unless the environment has PYSHARD_STRING_CHUNK_MIB
BYTES_PER_STRING = 1024
MAX_GROWTH = 16  # of a chunk, on its way through any codecs
MAX_INFLATION = 64  # as in csrc/codec/codecs.c
_READ_BYTES = 1 << 20
_PCODEC_TYPES = ("f4", "f8", "i4", "i8", "u4", "u8", "i2", "u2", "f2", "i1", "u1")

Decode = Callable[[Numcodec, Data, int], Data]  # with the most bytes that it may make


class Limit(NamedTuple):
    """The limit on a chunk's bytes at any point of its chain of codecs."""

    most: int
    free: int = 0  # if not 0, more than this needs stored bytes in proportion

    def for_stored(self, size: int) -> int:
        return min(self.most, max(self.free, MAX_INFLATION * size)) if self.free else self.most


def most_from_any_codec(size: int) -> int:
    """Returns what codecs that we know nothing of may make of so many bytes."""
    return MAX_GROWTH * size + 4096


def size_limit(chunk_bytes: int) -> int:
    """Returns the most that is accepted while one chunk is decoded, which leaves more room."""
    return min(MAX_GROWTH * chunk_bytes + (1 << 20), 1 << 47)


def limit_for(items: Items, compressors: int = 1) -> Limit:
    """No metadata gives the size of a chunk of strings, so its stored size must vouch for a large
    one. It cannot where one compressor's output is another's input."""
    if items.dtype.kind not in "TO":
        return Limit(size_limit(items.nbytes))
    given = os.environ.get("PYSHARD_STRING_CHUNK_MIB") or str(STRING_CHUNK_MIB)
    if not given.isdecimal():
        raise ValueError(f"PYSHARD_STRING_CHUNK_MIB must be a whole number, not {given!r}")
    free = min((int(given) << 20) + BYTES_PER_STRING * items.size, 1 << 47)
    return Limit(min(MAX_VARIABLE_CHUNK_BYTES, free if compressors > 1 else 1 << 47), free)


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"wrong size: it decodes to more than the limit of {limit} bytes")


def _read_all(stream: BinaryIO, limit: int) -> bytearray:
    result = bytearray()
    try:
        while piece := stream.read(_READ_BYTES):
            check_size(len(result) + len(piece), limit)
            result += piece
    except EOFError:
        raise ValueError("truncated: the stream has no end") from None
    return result


def bz2(instance: Numcodec, data: Data, limit: int) -> Data:
    return _read_all(importlib.import_module("bz2").open(io.BytesIO(as_bytes(data).data)), limit)


def lzma(instance: Numcodec, data: Data, limit: int) -> Data:
    library = importlib.import_module("lzma")
    filters = instance.filters if instance.format == library.FORMAT_RAW else None
    stream = library.open(io.BytesIO(as_bytes(data).data), format=instance.format, filters=filters)
    return _read_all(stream, limit)


def cast(instance: Numcodec, data: Data, limit: int) -> Data:
    """Decodes for a filter that stores items in another type."""
    stored = getattr(instance, "astype", None) or instance.encode_dtype
    decoded = getattr(instance, "dtype", None) or instance.decode_dtype
    check_size(as_bytes(data).size // stored.itemsize * decoded.itemsize, limit)
    return instance.decode(data)


def packbits(instance: Numcodec, data: Data, limit: int) -> Data:
    check_size(8 * (as_bytes(data).size - 2), limit)
    return instance.decode(data)


def _listed_array(
    instance: Numcodec, data: Data, limit: int, loads: Callable[[bytes], Any]
) -> Data:
    """Decodes a list of items, which ends with the type and shape to broadcast them into."""
    dtype, shape = loads(bytes(as_bytes(data)))[-2:]
    lengths = shape if isinstance(shape, list) else [shape]
    if len(lengths) > 64 or not all(type(length) is int for length in lengths):
        raise ValueError(f"{shape!r:.100} is no shape")
    check_size(math.prod(lengths) * max(np.dtype(dtype).itemsize, 1), limit)
    return instance.decode(data)


def json2(instance: Numcodec, data: Data, limit: int) -> Data:
    encoding = instance.get_config()["encoding"]
    return _listed_array(
        instance, data, limit, lambda raw: json.loads(raw.decode(encoding), strict=False)
    )


def msgpack2(instance: Numcodec, data: Data, limit: int) -> Data:
    loads = functools.partial(importlib.import_module("msgpack").unpackb, raw=instance.raw)
    return _listed_array(instance, data, limit, loads)


def zfpy(instance: Numcodec, data: Data, limit: int) -> Data:
    """After 32 bits of magic, zfp's header has 2 for the type, 2 for the rank, and 48 for the
    lengths. Each number is stored less one."""
    header = int.from_bytes(bytes(as_bytes(data)[4:11]), "little")
    item_size, ndim = 8 if header & 1 else 4, (header >> 2 & 3) + 1
    bits = 48 // ndim
    lengths = ((header >> 4 + bits * dim) % (1 << bits) + 1 for dim in range(ndim))
    check_size(math.prod(lengths) * item_size, limit)
    return instance.decode(data)


def pcodec(instance: Numcodec, data: Data, limit: int) -> Data:
    """pcodec's only bounded call needs the stream's type, so each is tried until one is taken."""
    standalone, raw = importlib.import_module("pcodec").standalone, bytes(as_bytes(data))
    for dtype in map(np.dtype, _PCODEC_TYPES):
        with contextlib.suppress(RuntimeError, TypeError):
            room = np.empty(limit // dtype.itemsize, dtype)
            progress = standalone.simple_decompress_into(raw, room)
            check_size(0 if progress.finished else limit + 1, limit)
            return room[: progress.n_processed]
    raise ValueError("it is no stream of pcodec")
