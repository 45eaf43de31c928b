"""libshard's downsampling kernels."""

from collections.abc import Sequence

import numpy as np

from pyshard._native._shard import ffi, lib
from pyshard._native.calls import Options, call
from pyshard._native.objects import address_of

METHODS = ("mean", "median", "mode", "min", "max", "stride")
_NUMBERS = {"u": lib.SHARD_UNSIGNED, "i": lib.SHARD_SIGNED, "f": lib.SHARD_FLOAT}


def downsample(
    source: np.ndarray, target: np.ndarray, factors: Sequence[int], method: str, options: Options
) -> None:
    """Both arrays have one type of native byte order: an integer, float32 or float64."""
    shape = tuple(-(-length // by) for length, by in zip(source.shape, factors, strict=True))
    if (target.shape, target.dtype) != (shape, source.dtype) or not source.dtype.isnative:
        raise ValueError(f"the target must have the shape {shape} and the source's native type")
    fields = {
        "method": getattr(lib, f"SHARD_{method.upper()}"),
        "number": _NUMBERS[source.dtype.kind],
        "item_size": source.itemsize,
        "ndim": source.ndim,
        "shape": ffi.new("int64_t[]", source.shape),
        "factors": ffi.new("int64_t[]", list(factors)),
        "source": ffi.cast("void *", address_of(source)),
        "source_strides": ffi.new("int64_t[]", source.strides),
        "target": ffi.cast("void *", address_of(target)),
        "target_strides": ffi.new("int64_t[]", target.strides),
    }
    job = ffi.new("shard_downsampling *", fields)
    call(lib.shard_downsample, job, options.c, name=lambda _: "downsampling")
