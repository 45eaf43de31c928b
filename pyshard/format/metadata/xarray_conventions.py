"""How xarray and netCDF keep dimension names and the value that marks missing data."""

import base64
import contextlib
import struct
from typing import Any

import numpy as np

from pyshard.format.documents import Document

DIMENSIONS = "_ARRAY_DIMENSIONS"
FILL = "_FillValue"


def listed_dimensions(document: Document, attributes: Document, ndim: int) -> list[str] | None:
    """Where Zarr v2 has no field for them. None unless there is a name for each dimension."""
    names, netcdf = attributes.get(DIMENSIONS), document.get("_NCZARR_ARRAY")
    if names is None and isinstance(netcdf, dict):
        names = netcdf.get("dimrefs")  # these are paths
    if not isinstance(names, list) or [type(name) for name in names] != [str] * ndim:
        return None
    return names if DIMENSIONS in attributes else [name.rpartition("/")[2] for name in names]


def _encode_double(value: float) -> str:
    return base64.b64encode(struct.pack("<d", value)).decode()


def encode_fill(value: Any, dtype: np.dtype) -> Any:
    """A number as the attribute _FillValue in v3. A float is in base64, since JSON has no NaN."""
    if dtype.kind == "c":
        return [_encode_double(value.real), _encode_double(value.imag)]
    if dtype.kind == "f":
        return _encode_double(value)
    return bool(value) if dtype.kind == "b" else int(value)


def _decode_number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    for parse in (int, float):  # base64 of 8 bytes ends with "=", which no number does
        with contextlib.suppress(ValueError):
            return parse(value)
    return struct.unpack("<d", base64.b64decode(value, validate=True))[0]


def decode_fill(value: Any, dtype: np.dtype) -> Any:
    """Also takes a number as text or in a list, as other tools write it. Anything else stays."""
    with contextlib.suppress(ValueError, TypeError, struct.error):
        if dtype.kind == "c" and isinstance(value, list) and len(value) == 2:
            return complex(*map(_decode_number, value))
        if dtype.kind in "biufc":
            is_listed = isinstance(value, list) and len(value) == 1
            return _decode_number(value[0] if is_listed else value)
        if dtype.kind == "O" and isinstance(value, str):
            return base64.b64decode(value, validate=True)
    return value
