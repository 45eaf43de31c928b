"""Fill values, between JSON and zero-dimensional arrays."""

import base64
import enum
import math
from typing import Any

import numpy as np

from pyshard.format.types import small_types
from pyshard.format.types.values import exact_values


class _Default(enum.Enum):
    DEFAULT = enum.auto()

    def __repr__(self) -> str:
        return "<zero, empty or NaT>"


DEFAULT = _Default.DEFAULT  # no fill_value was given, which in v2 is not the same as None


def default(dtype: np.dtype) -> np.ndarray:
    return np.array(b"", dtype) if dtype.kind == "O" else np.zeros((), dtype)


def from_user(value: Any, dtype: np.dtype) -> np.ndarray:
    if value is None or value is DEFAULT:
        return np.array("NaT", dtype) if dtype.kind in "Mm" else default(dtype)
    kind = small_types.kind(dtype)
    try:
        if isinstance(value, dict) and dtype.names:
            value = tuple(from_user(value[name], dtype[name])[()] for name in dtype.names)
        elif kind == "c" and dtype.names and isinstance(value, complex | float | int):
            value = (value.real, value.imag)
        elif kind == "f" and small_types.is_small(dtype):
            return _float(float(value), dtype, must_fit=True)
        with np.errstate(invalid="raise", over="raise"):
            fill = exact_values(value, dtype, None).copy()
    except (TypeError, ValueError, ArithmeticError, KeyError) as error:
        raise ValueError(f"the fill value {value!r} does not fit {dtype}: {error}") from None
    inexact = kind in "iu" and not fill.ndim and fill.item() != value
    if fill.ndim or inexact or (dtype.kind == "O" and not isinstance(value, bytes)):
        raise ValueError(f"the fill value {value!r} does not fit {dtype}")
    return fill


def _float(value: Any, dtype: np.dtype, must_fit: bool = False) -> np.ndarray:
    if isinstance(value, str) and value.startswith("0x"):
        return np.array(int(value, 16), f"u{dtype.itemsize}").view(dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        result = np.array(number := float(value)).astype(dtype)
    if must_fit or not math.isfinite(number):  # small types turn what they lack into something else
        is_large = math.isfinite(number) and abs(number) > float(small_types.limits(dtype).max)
        kinds = [(math.isnan(each), math.isinf(each)) for each in (number, float(result))]
        if is_large or kinds[0] != kinds[1]:
            raise ValueError("the type has no such value")
    return result


def _integer(value: Any) -> int:
    if isinstance(value, float) and not value.is_integer():
        raise ValueError("it is not an integer")
    return int(value)


def _bytes(value: Any) -> bytes:
    if isinstance(value, list):
        return bytes(value)
    return b"" if value == 0 else base64.b64decode(value, validate=True)


def _parse(value: Any, dtype: np.dtype) -> np.ndarray:
    kind = small_types.kind(dtype)
    if kind == "f":
        return _float(value, dtype if dtype.isnative else dtype.newbyteorder("=")).astype(dtype)
    if kind == "c" and not (dtype.names and isinstance(value, dict | str)):
        real, imaginary = value if isinstance(value, list) else (value, 0)
        half = small_types.component(dtype)
        pair = np.stack([_float(real, half), _float(imaginary, half)])
        return (pair if dtype.isnative else pair.byteswap()).view(dtype).reshape(())
    if dtype.names and isinstance(value, dict):
        value = list(b"".join(_parse(value[name], dtype[name]).tobytes() for name in dtype.names))
    if dtype.kind in "Mm":
        ticks = -(2**63) if value == "NaT" else _integer(value)
        return np.array(ticks, dtype.str[0] + "i8").view(dtype)
    if kind in "iu":
        limits, number = small_types.limits(dtype), _integer(value)
        if not limits.min <= number <= limits.max:
            raise ValueError("it is out of range")
        return np.array(number, dtype)
    if dtype.kind == "b":
        return np.array({0: False, 1: True}[_integer(value)])
    if dtype.kind in "UT":
        if not isinstance(value, str | int | float):
            raise TypeError("it is not a string")
        return np.array(str(value), dtype)
    raw = _bytes(value)
    if dtype.kind == "O":
        return np.array(raw, dtype)
    if len(raw) > dtype.itemsize:
        raise ValueError("it is too long")
    return np.frombuffer(raw.ljust(dtype.itemsize, b"\0"), dtype).reshape(())


def from_json(value: Any, dtype: np.dtype, name: str = "fill_value") -> np.ndarray:
    try:
        return default(dtype) if value is None else _parse(value, dtype)
    except (TypeError, ValueError, OverflowError, KeyError) as error:
        raise ValueError(f"{name!r} {value!r:.100} does not fit {dtype}: {error}") from None


def _float_json(value: np.ndarray, zarr_format: int) -> Any:
    if not math.isnan(number := float(value)):
        return {math.inf: "Infinity", -math.inf: "-Infinity"}.get(number, number)
    is_usual = value.tobytes() == _float("NaN", value.dtype).tobytes()
    return "NaN" if is_usual or zarr_format == 2 else "0x" + value.tobytes()[::-1].hex()


def to_json(fill: np.ndarray, zarr_format: int) -> Any:
    kind, names = small_types.kind(fill.dtype), fill.dtype.names
    if names and zarr_format == 2:
        kind = "V"
    elif names and kind != "c" and not any(fill[name].ndim for name in names):
        return {name: to_json(fill[name], 3) for name in names}
    if kind in "SVO":
        return base64.b64encode(fill.item() if kind == "O" else fill.tobytes()).decode()
    if not fill.dtype.isnative:
        fill = fill.astype(fill.dtype.newbyteorder("="))
    if kind == "f":
        return _float_json(fill, zarr_format)
    if kind == "c":
        pair = fill.reshape(1).view(small_types.component(fill.dtype))
        return [_float_json(pair[at, ...], zarr_format) for at in (0, 1)]
    return (fill.view("i8") if kind in "Mm" else fill).item()
