"""The codecs from arrays to bytes that run in Python."""

import math
from collections.abc import Sequence

import numpy as np

from pyshard.errors import UnsupportedError, require
from pyshard.format.codecs.steps import Data, Items, RunCodecs, Step, as_bytes
from pyshard.format.documents import Document, field, integer
from pyshard.format.model import Codec
from pyshard.format.types import small_types


def swapped(items: Items) -> Step:
    """The codec "bytes" with big-endian items, whose fields may differ in size."""

    def order(dtype: np.dtype) -> list[int]:
        if dtype.names:
            starts = np.cumsum([0] + [dtype[name].itemsize for name in dtype.names])
            pairs = zip(starts, dtype.names, strict=False)
            return [int(start) + at for start, name in pairs for at in order(dtype[name])]
        size = word_size(dtype)
        return [at ^ (size - 1) for at in range(dtype.itemsize)]

    moves = np.array(order(items.dtype))

    def swap(data: Data) -> np.ndarray:
        return as_bytes(items.view(data)).reshape(items.size, -1).take(moves, axis=1)

    return Step(swap, swap)


def word_size(dtype: np.dtype) -> int:
    """The size of the units that have a byte order, in a type that is no record."""
    kind = small_types.kind(dtype)
    return {"c": dtype.itemsize // 2, "U": 4, "S": 1, "V": 1}.get(kind, dtype.itemsize)


def packbits(config: Document, items: Items) -> Step:
    part = small_types.component(items.dtype)
    kind, width = small_types.kind(part), small_types.bits(part)
    if kind not in "biuf":
        raise ValueError(f"the codec 'packbits' cannot store {items.dtype}")
    first = integer(config, "first_bit", 0, 0, width - 1)
    last = integer(config, "last_bit", width - 1, first, width - 1)
    where = field(config, "padding_encoding", str, "none")
    if where not in ("none", "first_byte", "last_byte"):
        raise ValueError(f"'padding_encoding' cannot be {where!r:.100}")
    count = items.nbytes // part.itemsize
    total = count * (last - first + 1)
    padding = bytes([-total % 8])
    head = padding if where == "first_byte" else b""
    tail = padding if where == "last_byte" else b""

    def encode(data: Data) -> bytes:
        raw = as_bytes(items.view(data))
        if kind == "b":
            bits = raw
        else:
            bits = np.unpackbits(raw, bitorder="little").reshape(count, -1)[:, first : last + 1]
        return head + np.packbits(bits, bitorder="little").tobytes() + tail

    def decode(data: Data) -> np.ndarray:
        raw, size = bytes(as_bytes(data)), -(-total // 8) + len(head + tail)
        if len(raw) != size or not raw.startswith(head) or not raw.endswith(tail):
            raise ValueError(f"wrong size: it does not hold {total} bits")
        kept = np.unpackbits(as_bytes(raw)[len(head) :], count=total, bitorder="little")
        if kind == "b":
            return kept
        bits = np.zeros((count, 8 * part.itemsize), np.uint8)
        bits[:, first : last + 1] = kept.reshape(count, -1)
        if kind == "i":
            bits[:, last + 1 : width] = bits[:, last : last + 1]
        return np.packbits(bits, bitorder="little")

    return Step(encode, decode)


def _zfp_settings(config: Document) -> Document:
    mode = field(config, "mode", str)
    if mode == "fixed_precision":
        return {"precision": integer(config, "precision", ..., 0, 64)}
    if name := {"fixed_accuracy": "tolerance", "fixed_rate": "rate"}.get(mode):
        if not 0 <= field(config, name, int | float) <= (64 if name == "rate" else math.inf):
            raise ValueError(f"{name!r} is out of range: {config[name]}")
        return {name: config[name]}
    if mode != "reversible":
        raise UnsupportedError(f"zfp's mode {mode!r:.100} is not supported")
    return {}


def zfp(config: Document, items: Items) -> Step:
    settings, dtype, shape = _zfp_settings(config), items.dtype, items.shape or (1,)
    kind, width = small_types.kind(dtype), small_types.bits(dtype)
    if kind not in "iuf" or len(shape) > 4:
        raise ValueError(f"the codec 'zfp' cannot store {len(shape)} dimensions of {dtype}")
    zfpy = require("zfpy", "zfp", "the codec 'zfp'")
    wide = np.dtype(f"{'f' if kind == 'f' else 'i'}{max(dtype.itemsize, 4)}")
    is_promoted = kind != "f" and width < 32  # to the upper bits of an int32, around 0
    middle = 1 << (width - 1) if kind == "u" else 0
    # zfp reads on without checking for the end. This is more than its longest stream.
    room = math.prod(-(-length // 4) * 4 for length in shape) * (wide.itemsize + 8) + 64

    def encode(data: Data) -> Data:
        values = items.view(data).reshape(shape).astype(wide)
        if is_promoted:
            values = (values - middle) << (31 - width)
        if kind == "f" and settings and not np.isfinite(values).all():
            raise ValueError("only its reversible mode stores NaN and infinities")
        return zfpy.compress_numpy(values, write_header=False, **settings)

    def decode(data: Data) -> np.ndarray:
        stream = bytes(as_bytes(data)).ljust(room, b"\0")
        # In spite of its name, this is zfpy's documented function for a stream without a header.
        values = zfpy._decompress(stream, zfpy.dtype_to_ztype(wide), shape, **settings)  # noqa: SLF001
        if is_promoted:
            limits = small_types.limits(dtype)
            values = np.clip((values >> (31 - width)) + middle, limits.min, limits.max)
        return np.asarray(values.astype(dtype))

    return Step(encode, decode)


def n5_block(config: Document, items: Items, held: Sequence[Codec], run: RunCodecs) -> Step:
    """The codec n5_default: a header with the block's shape, and then its compressed items."""
    ndim, stored, chain = len(items.shape), items.dtype.newbyteorder(">"), run(held)
    start = np.array([0, ndim], ">u2").tobytes()

    def encode(data: Data) -> bytes:
        body = chain.encode(items.view(data).T.astype(stored, order="C"))
        return start + np.array(items.shape, ">u4").tobytes() + bytes(as_bytes(body))

    def decode(data: Data) -> np.ndarray:
        raw = as_bytes(data)
        if len(raw) < 4 + 4 * ndim or bytes(raw[:4]) != start:
            raise ValueError(f"it is no N5 block of the default mode with {ndim} dimensions")
        shape = tuple(raw[4 : 4 + 4 * ndim].view(">u4").tolist())
        block = Items(shape[::-1], np.zeros((), stored)).view(chain.decode(raw[4 + 4 * ndim :])).T
        result = np.full(items.shape, items.fill)  # a block at the array's edge may be smaller
        shared = tuple(map(slice, map(min, shape, items.shape)))
        result[shared] = block[shared]
        return result

    return Step(encode, decode)
