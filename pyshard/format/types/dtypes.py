"""Data types, as NumPy and the two formats spell them."""

import re
from typing import Any

import numpy as np

from pyshard.errors import LimitError, UnsupportedError
from pyshard.format.documents import check_settings, field, integer, named
from pyshard.format.types import small_types

MAX_ITEM_BYTES = 16 << 20

STRING = np.dtypes.StringDType()
BYTES: np.dtype = np.dtype(object)  # of variable length
SERIALIZERS: dict[str, np.dtype] = {"vlen-utf8": STRING, "vlen-bytes": BYTES}

_NUMBERS = {"bool", "complex64", "complex128", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_ALIASES = {"complex_float32": "complex64", "complex_float64": "complex128"}
_RECORDS, _TIMES = ("struct", "structured"), ("numpy.datetime64", "numpy.timedelta64")
_OF_FIXED_LENGTH = ("fixed_length_utf32", "null_terminated_bytes", "raw_bytes")
_SETTINGS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_RECORDS, ("fields",)),
    **dict.fromkeys(_TIMES, ("unit", "scale_factor")),
    **dict.fromkeys(_OF_FIXED_LENGTH, ("length_bytes",)),
}
RAW_BITS = re.compile(r"r([1-9]\d{0,17})")
_V2_SPELLING = re.compile(r"[<>|=]?[biufcSUVMm]\d{1,9}(\[\w+\])?")


def is_variable(dtype: np.dtype) -> bool:
    return dtype.kind in "TO"


def serializer_of(dtype: np.dtype) -> str:
    return "vlen-utf8" if dtype.kind == "T" else "vlen-bytes"


def native(dtype: np.dtype) -> np.dtype:
    """In this machine's byte order, which is how v3's arrays are read."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def item_size(dtype: np.dtype) -> int:
    """Returns the size of an item as a compressor sees it."""
    return 1 if is_variable(dtype) else dtype.itemsize


def _checked(spelling: Any) -> np.dtype:
    try:
        dtype = np.dtype(spelling)
    except (TypeError, ValueError, OverflowError) as error:
        raise UnsupportedError(f"unknown data type {spelling!r:.100}: {error}") from None
    if dtype.kind in "biufc" and dtype.name not in _NUMBERS:
        raise UnsupportedError(f"the data type {dtype} is not supported")
    if dtype.itemsize <= 0:
        raise ValueError(f"the data type {dtype} has no size")
    if dtype.itemsize > MAX_ITEM_BYTES:
        raise LimitError(f"an item exceeds the limit of {MAX_ITEM_BYTES} bytes")
    return dtype


def from_user(spelling: Any) -> np.dtype:
    if spelling is str or (isinstance(spelling, str) and spelling in ("str", "string")):
        return STRING
    if spelling is bytes or (isinstance(spelling, str) and spelling == "variable_length_bytes"):
        return BYTES
    if hasattr(spelling, "to_native_dtype"):  # zarr-python's
        spelling = spelling.to_native_dtype()
        return BYTES if spelling.kind == "O" else from_user(spelling)
    if isinstance(spelling, dict) and "name" in spelling:
        return from_v3(spelling)
    if isinstance(spelling, str) and (
        spelling in small_types.NAMES or spelling in _ALIASES or RAW_BITS.fullmatch(spelling)
    ):
        return from_v3(spelling)
    dtype = np.dtype(spelling)
    if dtype.kind == "T":
        return STRING
    if dtype.hasobject:
        raise TypeError("objects cannot be stored: give dtype=str or dtype=bytes")
    if dtype.subdtype:
        raise TypeError(f"{dtype} has a shape of its own: add it to the array's instead")
    try:
        return from_v2(to_v2(dtype))
    except UnsupportedError as error:
        raise TypeError(str(error)) from None


def as_argument(dtype: np.dtype) -> np.dtype | type:
    """Returns what `from_user` takes for one of our types. It refuses NumPy's objects."""
    return bytes if dtype == BYTES else dtype


def from_v2(spelling: Any) -> np.dtype:
    if isinstance(spelling, str) and spelling in small_types.NAMES:  # as tensorstore writes them
        return small_types.from_name(spelling)
    if not isinstance(spelling, list):
        if not isinstance(spelling, str) or not _V2_SPELLING.fullmatch(spelling):
            raise UnsupportedError(f"unknown data type {spelling!r:.100}")
        return _checked(spelling)
    if not all(isinstance(f, list) and len(f) in (2, 3) and type(f[0]) is str for f in spelling):
        raise ValueError(f"malformed structured data type {spelling!r:.200}")
    return _checked([(name, from_v2(kind), *shape) for name, kind, *shape in spelling])


def to_v2(dtype: np.dtype) -> Any:
    if is_variable(dtype):
        return "|O"
    if dtype.names is None:
        return small_types.name_of(dtype) or dtype.str
    fields = [(name, dtype[name]) for name in dtype.names]
    return [[n, to_v2(f.base), *([list(f.shape)] if f.shape else [])] for n, f in fields]


def _record(fields: list[Any]) -> np.dtype:
    for each in fields:
        if isinstance(each, dict):
            check_settings("a field of a struct", each, "name", "data_type")
    pairs = [(f.get("name"), f.get("data_type")) if isinstance(f, dict) else f for f in fields]
    if not all(isinstance(f, list | tuple) and len(f) == 2 and type(f[0]) is str for f in pairs):
        raise ValueError(f"malformed 'fields' of a struct: {fields!r:.200}")
    types = {name: from_v3(kind) for name, kind in pairs}
    if len(types) < len(pairs) or "" in types or any(map(is_variable, types.values())):
        raise ValueError("a struct's fields need names that differ, and types of a fixed size")
    return _checked(list(types.items()))


def from_v3(spelling: Any) -> np.dtype:
    name, config = named(spelling, "'data_type'")
    dtype = _named_type(name, config)
    check_settings(f"the data type {name!r}", config, *_SETTINGS.get(name, ()))
    return dtype


def _named_type(name: str, config: dict[str, Any]) -> np.dtype:
    if (name := _ALIASES.get(name, name)) in _NUMBERS:
        return np.dtype(name)
    if name in small_types.NAMES:
        return small_types.from_name(name)
    if name in _RECORDS:
        return _record(field(config, "fields", list | tuple))
    if raw := RAW_BITS.fullmatch(name):
        if int(raw[1]) % 8:
            raise ValueError(f"the bits of the data type {name!r} must be a multiple of 8")
        return _checked(f"V{int(raw[1]) // 8}")
    if name == "string":
        return STRING
    if name in ("bytes", "variable_length_bytes"):
        return BYTES
    if name in _TIMES:
        unit = field(config, "unit", str).replace("μ", "u")
        scale = integer(config, "scale_factor", 1, 1, 2**31 - 1)
        code = "M8" if name == "numpy.datetime64" else "m8"
        return from_v2(code if unit == "generic" else f"{code}[{scale}{unit}]")
    if name in _OF_FIXED_LENGTH:
        size = integer(config, "length_bytes", ..., 1, 2**62)
        if name == "fixed_length_utf32" and size % 4:
            raise ValueError("'length_bytes' of UTF-32 must be a multiple of 4")
        return _checked({"f": f"U{size // 4}", "n": f"S{size}", "r": f"V{size}"}[name[0]])
    raise UnsupportedError(f"unknown data type {name!r:.100}")


def to_v3(dtype: np.dtype) -> Any:
    if dtype.subdtype:
        raise ValueError("a field with a shape of its own needs zarr_format=2")
    if small := small_types.name_of(dtype):
        return small
    if dtype.names is not None:
        fields = [{"name": name, "data_type": to_v3(dtype[name])} for name in dtype.names]
        return {"name": "struct", "configuration": {"fields": fields}}
    if is_variable(dtype):
        return "string" if dtype.kind == "T" else "variable_length_bytes"
    if dtype.kind in "Mm":
        unit, scale = np.datetime_data(dtype)
        name = "numpy.datetime64" if dtype.kind == "M" else "numpy.timedelta64"
        return {"name": name, "configuration": {"unit": unit, "scale_factor": scale}}
    if dtype.kind in "USV":
        name = {"U": "fixed_length_utf32", "S": "null_terminated_bytes", "V": "raw_bytes"}[
            dtype.kind
        ]
        return {"name": name, "configuration": {"length_bytes": dtype.itemsize}}
    return dtype.name
