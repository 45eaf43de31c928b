"""Fill values, between JSON and zero-dimensional arrays."""

import base64
import math
from typing import Any

import numpy as np

_SPECIAL = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def default(dtype: np.dtype) -> np.ndarray:
    return np.array(b"", dtype) if dtype.kind == "O" else np.zeros((), dtype)


def from_user(value: Any, dtype: np.dtype) -> np.ndarray:
    if value is None:
        return np.array("NaT", dtype) if dtype.kind in "Mm" else default(dtype)
    try:
        with np.errstate(invalid="raise", over="raise"):
            fill = np.array(value, dtype)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise ValueError(f"the fill value {value!r} does not fit {dtype}: {error}") from None
    inexact = dtype.kind in "iu" and not fill.ndim and fill.item() != value
    if fill.ndim or inexact or (dtype.kind == "O" and not isinstance(value, bytes)):
        raise ValueError(f"the fill value {value!r} does not fit {dtype}")
    return fill


def _float(value: Any, dtype: np.dtype) -> np.ndarray:
    if isinstance(value, str) and value.startswith("0x"):
        return np.array(int(value, 16), f"u{dtype.itemsize}").view(dtype)
    with np.errstate(over="ignore"):
        return np.array(float(value), dtype)


def _integer(value: Any) -> int:
    if isinstance(value, float) and not value.is_integer():
        raise ValueError("it is not an integer")
    return int(value)


def _bytes(value: Any) -> bytes:
    if isinstance(value, list):
        return bytes(value)
    return b"" if value == 0 else base64.b64decode(value, validate=True)


def _parse(value: Any, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return _float(value, np.dtype(f"f{dtype.itemsize}")).astype(dtype)
    if dtype.kind == "c":
        real, imaginary = value if isinstance(value, list) else (value, 0)
        half = np.dtype(f"f{dtype.itemsize // 2}")
        pair = np.stack([_float(real, half), _float(imaginary, half)])
        return pair.view(f"c{dtype.itemsize}").reshape(()).astype(dtype)
    if dtype.kind in "Mm":
        ticks = -(2**63) if value == "NaT" else _integer(value)
        return np.array(ticks, dtype.str[0] + "i8").view(dtype)
    if dtype.kind in "iu":
        return np.array(_integer(value), dtype)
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


def from_json(value: Any, dtype: np.dtype) -> np.ndarray:
    try:
        return default(dtype) if value is None else _parse(value, dtype)
    except (TypeError, ValueError, OverflowError, KeyError) as error:
        raise ValueError(f"'fill_value' {value!r:.100} does not fit {dtype}: {error}") from None


def _float_json(value: np.ndarray, zarr_format: int) -> Any:
    if np.isfinite(value):
        return float(value)
    for name, special in _SPECIAL.items():
        if value.tobytes() == np.array(special, value.dtype).tobytes():
            return name
    return "NaN" if zarr_format == 2 else "0x" + value.tobytes()[::-1].hex()


def to_json(fill: np.ndarray, zarr_format: int) -> Any:
    kind = fill.dtype.kind
    if kind in "SVO":
        return base64.b64encode(fill.item() if kind == "O" else fill.tobytes()).decode()
    if kind in "fcMm":
        fill = fill.astype(fill.dtype.newbyteorder("="))
    if kind == "f":
        return _float_json(fill, zarr_format)
    if kind == "c":
        return [_float_json(part, zarr_format) for part in (fill.real, fill.imag)]
    return (fill.view("i8") if kind in "Mm" else fill).item()
