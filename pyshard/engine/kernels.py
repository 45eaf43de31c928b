"""Downsampling in memory, for every data type, in terms of the types that libshard reduces."""

import numpy as np

from pyshard import _native
from pyshard._native import Options
from pyshard.format.boxes import Shape
from pyshard.format.types import small_types

_KINDS = {"mean": "biufcMm", "median": "biufMm", "min": "biufMm", "max": "biufMm"}


def check_method(method: str, dtype: np.dtype) -> None:
    if method not in _native.METHODS:
        raise ValueError(f"method must be one of {', '.join(_native.METHODS)}, not {method!r}")
    kind = "V" if dtype.names else small_types.kind(dtype)
    if kind not in _KINDS.get(method, kind):
        raise TypeError(f"{dtype} has no {method}: use mode or stride")


def plain_type(dtype: np.dtype) -> np.dtype:
    """A type that libshard or NumPy can work in, and that holds all of this one's values."""
    if dtype.name == "float16" or small_types.is_small(dtype):
        return np.dtype({"f": "f4", "c": "c8"}.get(small_types.kind(dtype), "i1"))
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def working_copies(method: str, dtype: np.dtype) -> int:
    """How many times its own size a source may take up while it is reduced."""
    if dtype.kind not in "biufMm" and method == "mode":
        return 4 + 32 // dtype.itemsize
    return 1 if plain_type(dtype) == dtype else 5


def reduce(
    source: np.ndarray, target: np.ndarray, factors: Shape, method: str, options: Options
) -> None:
    dtype = source.dtype
    if method == "stride" and dtype.kind not in "iu":
        target[...] = source[tuple(slice(None, None, factor) for factor in factors)]
    elif (plain := plain_type(dtype)) != dtype or dtype != target.dtype:
        result = np.empty(target.shape, plain)
        reduce(source.astype(plain), result, factors, method, options)
        target[...] = result
    elif dtype.kind in "iuf":
        _native.downsample(source, target, factors, method, options)
    elif dtype.kind in "bMm":
        integer = "u1" if dtype.kind == "b" else "i8"
        _native.downsample(source.view(integer), target.view(integer), factors, method, options)
    elif method == "mean":
        _native.downsample(source.real, target.real, factors, method, options)
        _native.downsample(source.imag, target.imag, factors, method, options)
    else:  # the mode of anything that can be sorted is that of its ranks
        values, ranks = np.unique(source, return_inverse=True)
        result = np.empty(target.shape, ranks.dtype)
        _native.downsample(ranks.reshape(source.shape), result, factors, method, options)
        target[...] = values[result]
