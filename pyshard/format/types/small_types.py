"""The number types that NumPy lacks and ml_dtypes has, such as bfloat16 and int4.

A complex type that ml_dtypes lacks too is a record of the fields "real" and "imag".
"""

import sys
from typing import Any

import numpy as np

from pyshard.errors import require

_FLOATS = {"bfloat16": 16, "float4_e2m1fn": 4, "float6_e2m3fn": 6, "float6_e3m2fn": 6} | {
    f"float8_{kind}": 8
    for kind in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
}
_BITS = _FLOATS | {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4}
_COMPLEX = {"complex_float16": "complex32", "complex_bfloat16": "bcomplex32"}
NAMES = {*_BITS, *_COMPLEX, *(f"complex_{name}" for name in _FLOATS)}


def from_name(name: str) -> np.dtype:
    ml_dtypes = require("ml_dtypes", "ml-dtypes", f"the data type {name}")
    if name in _BITS or name in _COMPLEX:
        return np.dtype(getattr(ml_dtypes, _COMPLEX.get(name, name)))
    part = from_name(name.removeprefix("complex_"))
    return np.dtype([("real", part), ("imag", part)])


def is_small(dtype: np.dtype) -> bool:
    """NumPy's letter for the kind of such a type says nothing about it."""
    return dtype.type.__module__ == "ml_dtypes"


def name_of(dtype: np.dtype) -> str | None:
    """Zarr's name, or None if it is no small type."""
    if dtype.names == ("real", "imag") and dtype[0] == dtype[1] and dtype[0].itemsize == 1:
        return f"complex_{dtype[0].name}" if dtype[0].name in _FLOATS else None
    if not is_small(dtype):
        return None
    return next((name for name, own in _COMPLEX.items() if own == dtype.name), dtype.name)


def kind(dtype: np.dtype) -> str:
    """Like `dtype.kind`, for small types too."""
    name = name_of(dtype) if dtype.kind in "Vfc" else None
    return dtype.kind if name is None else "f" if name in _FLOATS else name[0]


def component(dtype: np.dtype) -> np.dtype:
    """The type of a complex number's halves. Any other type is its own."""
    if kind(dtype) != "c":
        return dtype
    name = (name_of(dtype) or f"float{dtype.itemsize * 4}").removeprefix("complex_")
    return from_name(name) if name in _FLOATS else np.dtype(name)


def bits(dtype: np.dtype) -> int:
    """Returns how many bits a value uses. The type must not be complex."""
    return 1 if dtype.kind == "b" else _BITS.get(dtype.name, dtype.itemsize * 8)


def limits(dtype: np.dtype) -> Any:
    """The iinfo or finfo of a real type."""
    library: Any = sys.modules["ml_dtypes"] if is_small(dtype) else np
    return library.finfo(dtype) if kind(dtype) == "f" else library.iinfo(dtype)


def used_bits(dtype: np.dtype) -> bytes | None:
    """A mask for an item's bytes, or None if every bit counts. Writers may set the others."""
    if dtype.kind != "V" or dtype.subdtype:
        return None
    if dtype.names is None:
        return bytes([(1 << bits(dtype)) - 1]) if bits(dtype) < 8 else None
    masks = [(used_bits(dtype[name]), dtype[name].itemsize) for name in dtype.names]
    if not any(mask for mask, _ in masks):
        return None
    return b"".join(mask or b"\xff" * size for mask, size in masks)
