"""The attributes and dimension names of a converted node."""

import base64
import math
import struct
from typing import Any

from pyshard.format.documents import Document
from pyshard.format.model import ArrayMetadata

XARRAY_NAMES = "_ARRAY_DIMENSIONS"


def strict_json(value: Any) -> Any:
    """JSON has no NaN, infinity or lone surrogate, and tensorstore refuses a document with one."""
    if isinstance(value, dict):
        return {strict_json(key): strict_json(each) for key, each in value.items()}
    if isinstance(value, list):
        return [strict_json(each) for each in value]
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value


def _xarray_fill(value: Any) -> Any:
    if isinstance(value, complex):
        return [_xarray_fill(value.real), _xarray_fill(value.imag)]
    return base64.b64encode(struct.pack("<d", value)).decode() if type(value) is float else value


def array_fields(metadata: ArrayMetadata, attributes: Document, axes: list[str] | None) -> Document:
    """The fields of an array's document. `axes` are those of the image that it is a level of."""
    names = axes or metadata.dimension_names
    listed = attributes.get(XARRAY_NAMES)
    if (
        metadata.dimension_names is None
        and isinstance(listed, list)
        and len(listed) == len(metadata.shape)
        and all(isinstance(name, str) for name in listed)
        and axes in (None, listed)
    ):
        names = listed
        attributes = {key: value for key, value in attributes.items() if key != XARRAY_NAMES}
        # xarray masks a v2 array's fill value, but in v3 only what this attribute names.
        masks = metadata.zarr_format == 2 and not metadata.fill_is_null and not axes
        if masks and metadata.dtype.kind in "biufc":
            attributes["_FillValue"] = _xarray_fill(metadata.fill.item())
    return {"attributes": attributes} | ({"dimension_names": list(names)} if names else {})
