"""libshard's kernels for downsampling and statistics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyshard._native._shard import ffi, lib
from pyshard._native.calls import Options, call
from pyshard._native.layout import Layout
from pyshard._native.views import Objects, ObjectViews, pointer_to

METHODS = ("mean", "median", "mode", "min", "max", "stride")
_NUMBERS = {"u": lib.SHARD_UNSIGNED, "i": lib.SHARD_SIGNED, "f": lib.SHARD_FLOAT}
_STATISTICS = {  # each with the type of its results, unless that is the source's
    "min": (lib.SHARD_LEAST, None),
    "max": (lib.SHARD_GREATEST, None),
    "wrapping sum": (lib.SHARD_WRAPPING_SUM, "u8"),
    "real sum": (lib.SHARD_REAL_SUM, "f8"),
}


def _fields(
    shape: Sequence[int], target: np.ndarray, factors: Sequence[int], method: str
) -> dict[str, Any]:
    reduced = tuple(-(-length // by) for length, by in zip(shape, factors, strict=True))
    if target.shape != reduced or not target.dtype.isnative:
        raise ValueError(f"the target must have the shape {reduced} and a native type")
    return {
        "method": getattr(lib, f"SHARD_{method.upper()}"),
        "number": _NUMBERS[target.dtype.kind],
        "item_size": target.itemsize,
        "ndim": target.ndim,
        "shape": ffi.new("int64_t[]", list(shape)),
        "factors": ffi.new("int64_t[]", list(factors)),
        "target": pointer_to(target),
        "target_strides": ffi.new("int64_t[]", target.strides),
    }


def downsample(
    source: np.ndarray, target: np.ndarray, factors: Sequence[int], method: str, options: Options
) -> None:
    """Both arrays have one type of native byte order: an integer, float32 or float64."""
    if source.dtype != target.dtype:
        raise ValueError("the target must have the source's type")
    fields = _fields(source.shape, target, factors, method) | {
        "source": pointer_to(source),
        "source_strides": ffi.new("int64_t[]", source.strides),
    }
    downsampling = ffi.new("shard_downsampling *", fields)
    call(lib.shard_downsample, downsampling, options.c, name=lambda _: "downsampling")


def read_downsampled(
    layout: Layout,
    objects: Sequence[ObjectViews],
    folder: str,
    box: Sequence[range],
    piece: Sequence[int],
    target: np.ndarray,
    factors: Sequence[int],
    method: str,
    options: Options,
) -> None:
    """Likewise from a box of an array in a folder. `objects` name the files that it touches."""
    fields = _fields(list(map(len, box)), target, factors, method)
    given, start = Objects(objects, folder), [axis.start for axis in box]
    arguments = (start, list(piece), ffi.new("shard_downsampling *", fields), options.c)
    call(
        lib.shard_read_downsampled,
        *(layout.c, given.c, len(objects), *arguments),
        name=lambda number: f"{folder}/{objects[number].key}",
    )


def _check_plain(array: np.ndarray, dtype: np.dtype | str, shape: Sequence[int]) -> None:
    if array.dtype != dtype or array.shape != shape or not array.flags.c_contiguous:
        raise ValueError(f"expected a contiguous array of {dtype} with the shape {shape}")


def accumulate(
    statistic: str,
    source: np.ndarray,
    target: np.ndarray,
    skips_nan: bool = False,
    errors: np.ndarray | None = None,
    counts: np.ndarray | None = None,
) -> None:
    """Takes integers, float32 or float64 into a target that has the length 1 along the axes to
    reduce. `statistic` is "min", "max", "wrapping sum" or "real sum"; see shard_accumulation."""
    code, result_type = _STATISTICS[statistic]
    _check_plain(source, source.dtype.newbyteorder("="), source.shape)
    _check_plain(target, result_type or source.dtype, target.shape)
    if source.ndim != target.ndim:
        raise ValueError("the target must have as many dimensions as the source")
    fields = {
        "statistic": code,
        "number": _NUMBERS[source.dtype.kind],
        "item_size": source.itemsize,
        "skips_nan": skips_nan,
        "ndim": source.ndim,
        "shape": ffi.new("int64_t[]", source.shape),
        "target_shape": ffi.new("int64_t[]", target.shape),
        "source": pointer_to(source),
        "target": pointer_to(target),
    }
    for name, array in ("errors", errors), ("counts", counts):
        if array is not None:
            _check_plain(array, "f8", target.shape)
            fields[name] = ffi.from_buffer("double[]", array)
    call(lib.shard_accumulate, ffi.new("shard_accumulation *", fields), name=lambda _: statistic)


def drop_repeats(items: np.ndarray) -> np.ndarray:
    """Overwrites items of 1, 2, 4 or 8 bytes. Returns the first few, which hold every value."""
    _check_plain(items, items.dtype, (items.size,))
    count = ffi.new("size_t *", items.size)
    call(lib.shard_drop_repeats, pointer_to(items), count, items.itemsize, name=lambda _: "unique")
    return items[: count[0]]
