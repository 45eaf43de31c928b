"""libshard's downsampling kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyshard._native._shard import ffi, lib
from pyshard._native.calls import Options, call
from pyshard._native.layout import Layout
from pyshard._native.views import Objects, ObjectViews, pointer_to

METHODS = ("mean", "median", "mode", "min", "max", "stride")
_NUMBERS = {"u": lib.SHARD_UNSIGNED, "i": lib.SHARD_SIGNED, "f": lib.SHARD_FLOAT}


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
