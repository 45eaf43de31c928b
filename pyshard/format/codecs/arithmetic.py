"""The codecs scale_offset and bitround, which keep the items' type."""

from collections.abc import Callable

import numpy as np

from pyshard.format.codecs.steps import Items, Step, typed_step
from pyshard.format.documents import Document, integer
from pyshard.format.types import fill, small_types

Function = Callable[[np.ndarray], np.ndarray]


def elementwise_step(name: str, items: Items, encode: Function, decode: Function) -> Step:
    """The functions get flat arrays. The fill value goes through them like any other."""
    try:
        stored = encode(items.fill.reshape(1))
        decode(stored)
    except ValueError as error:
        raise ValueError(f"{name!r} cannot store the fill value {items.fill}: {error}") from None
    output = Items(items.shape, stored.reshape(()))
    return typed_step(items, output, lambda a: encode(a.ravel()), lambda a: decode(a.ravel()))


def _scaled_integers(dtype: np.dtype, offset: int, scale: int) -> tuple[Function, Function]:
    """Extremes are checked with Python's integers. Then arithmetic that wraps around is exact."""
    limits = small_types.limits(dtype)
    plain = np.dtype(f"{small_types.kind(dtype)}{dtype.itemsize}")

    def check(*results: int) -> None:
        for result in results:
            if not limits.min <= result <= limits.max:
                raise ValueError(f"it gives {result}, which is out of range for {dtype}")

    def encode(values: np.ndarray) -> np.ndarray:
        values = values.astype(plain, copy=False)
        for extreme in (int(values.min()), int(values.max())):
            check(extreme - offset, (extreme - offset) * scale)
        return ((values - offset) * scale).astype(dtype, copy=False)

    def decode(values: np.ndarray) -> np.ndarray:
        values = values.astype(plain, copy=False)
        for extreme in (int(values.min()), int(values.max())):
            check(extreme // scale + offset)
        with np.errstate(over="ignore"):
            if np.any(values % scale):
                raise ValueError(f"a value is no multiple of the scale {scale}")
            return (values // scale + offset).astype(dtype, copy=False)

    return encode, decode


def _scaled_floats(offset: np.ndarray, scale: np.ndarray) -> tuple[Function, Function]:
    dtype = offset.dtype
    largest = float(small_types.limits(dtype).max)

    def apply(operation: np.ufunc, values: np.ndarray, operand: np.ndarray) -> np.ndarray:
        if not small_types.is_small(dtype):
            return np.asarray(operation(values, operand))
        wide = operation(values.astype("f8"), operand.astype("f8"))  # some cannot overflow
        if np.any(np.isfinite(wide) & (np.abs(wide) > largest)):
            raise ValueError(f"a result is out of range for {dtype}")
        return np.asarray(wide.astype(dtype))

    def encode(values: np.ndarray) -> np.ndarray:
        try:
            with np.errstate(all="ignore", over="raise"):
                return apply(np.multiply, apply(np.subtract, values, offset), scale)
        except FloatingPointError:
            raise ValueError(f"a result is out of range for {dtype}") from None

    def decode(values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return apply(np.add, apply(np.divide, values, scale), offset)

    return encode, decode


def scale_offset(config: Document, items: Items) -> Step:
    dtype, kind = items.dtype, small_types.kind(items.dtype)
    if kind not in "iuf":
        raise ValueError(f"the codec 'scale_offset' needs real numbers, not {dtype}")
    offset = fill.from_json(config.get("offset", 0), dtype, "offset")
    scale = fill.from_json(config.get("scale", 1), dtype, "scale")
    if not float(scale) or not np.isfinite([float(offset), float(scale)]).all():
        raise ValueError("'offset' and 'scale' must be finite, and 'scale' must not be 0")
    if kind == "f":
        return elementwise_step("scale_offset", items, *_scaled_floats(offset, scale))
    functions = _scaled_integers(dtype, int(offset), int(scale))
    return elementwise_step("scale_offset", items, *functions)


def _rounded(bits: np.ndarray, dropped: np.ndarray, top: np.ndarray) -> np.ndarray:
    """To the nearest multiple of 2**dropped that is at most `top`, with ties to even."""
    mask = (np.ones_like(dropped) << dropped) - 1
    added = np.where(dropped > 0, (mask >> 1) + ((bits >> dropped) & 1), 0).astype(bits.dtype)
    return np.asarray(np.where(bits > top - added, top, bits + added) & ~mask)


def _round_floats(values: np.ndarray, keepbits: int) -> np.ndarray:
    bits = values.view(f"u{values.itemsize}")
    dropped = np.array([max(small_types.limits(values.dtype).nmant - keepbits, 0)], bits.dtype)
    result = _rounded(bits, dropped, ~np.zeros(1, bits.dtype))
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(values), bits, result)  # rounding could make it another value


def _round_integers(values: np.ndarray, keepbits: int) -> np.ndarray:
    """A negative number is rounded as its two's complement, whose highest bit is set."""
    bits = values.view(f"u{values.itemsize}")
    length, rest = np.zeros_like(bits), bits.copy()
    for shift in (32, 16, 8, 4, 2, 1):
        if shift < 8 * bits.itemsize:
            step = (rest >> shift != 0).astype(bits.dtype) * shift
            length, rest = length + step, rest >> step
    keepbits = min(keepbits, 64)
    dropped = np.maximum(length + rest, keepbits) - keepbits
    top = ~np.zeros_like(bits)
    if values.dtype.kind != "u":  # rounding must not change the sign
        top = np.where(bits <= top >> 1, top >> 1, top)
    return _rounded(bits, dropped, top)


def bitround(config: Document, items: Items) -> Step:
    keepbits, dtype = integer(config, "keepbits", ..., 0, 2**32), items.dtype
    part = small_types.component(dtype)
    kind = small_types.kind(part)
    if kind not in "iufMm" or (small_types.is_small(part) and part.itemsize == 1):
        raise ValueError(f"the codec 'bitround' cannot round {dtype}")
    rounded = _round_floats if kind == "f" else _round_integers

    def encode(values: np.ndarray) -> np.ndarray:
        return rounded(values.view(part), keepbits).view(dtype)

    return elementwise_step("bitround", items, encode, lambda values: values)
