"""The attributes and dimension names of a converted node."""

import math
from typing import Any

import numpy as np

from pyshard.format.documents import Document
from pyshard.format.metadata import xarray_conventions
from pyshard.format.metadata.xarray_conventions import DIMENSIONS, FILL
from pyshard.format.model import ArrayMetadata

MISSING = "missing_value"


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


def dimension_names(
    document: Document, metadata: ArrayMetadata, attributes: Document, axes: list[str] | None
) -> list[str | None]:
    """`axes` are those of the image that the array is a level of. Empty if there are none."""
    listed = xarray_conventions.listed_dimensions(document, attributes, len(metadata.shape))
    return list(axes or metadata.dimension_names or listed or ())


def array_fields(
    document: Document, metadata: ArrayMetadata, attributes: Document, axes: list[str] | None
) -> tuple[Document, list[str]]:
    """The fields of an array's new document, and notes on what they lose."""
    names = dimension_names(document, metadata, attributes, axes)
    listed = xarray_conventions.listed_dimensions(document, attributes, len(metadata.shape))
    attributes, notes = dict(attributes), []
    if metadata.dimension_names is None and listed == names:
        attributes.pop(DIMENSIONS, None)
        if metadata.zarr_format == 2 and not metadata.fill_is_null and not axes:
            notes += _mask_fill_value(metadata, attributes)
    is_variable = listed is not None or (
        metadata.zarr_format == 3 and (names or not metadata.shape)
    )
    if is_variable and metadata.dtype.kind in "biufc":
        notes += keep_masks(metadata.dtype, attributes)
    return {"attributes": attributes} | ({"dimension_names": names} if names else {}), notes


def _mask_fill_value(metadata: ArrayMetadata, attributes: Document) -> list[str]:
    """xarray masks a v2 array's fill value, but in v3 only what an attribute names."""
    dtype, fill = metadata.dtype, metadata.fill
    if dtype.kind not in "biufc":
        is_lost = dtype.kind in "SUT" or (dtype.kind in "Mm" and not np.isnat(fill))
        note = f"xarray will no longer take its fill value {fill.item()!r} for missing data"
        return [note] if is_lost else []
    old = xarray_conventions.decode_fill(attributes.get(FILL), dtype)
    new = attributes[FILL] = xarray_conventions.encode_fill(fill.item(), dtype)
    if old is None or _stored_as(old, dtype) == new:
        return []
    return [f"its attribute {FILL}, {old!r}, gives way to its fill value, as it did in xarray"]


def _stored_as(value: Any, dtype: np.dtype) -> Any:
    try:
        with np.errstate(all="ignore"):
            return xarray_conventions.encode_fill(np.array(value, dtype).item(), dtype)
    except (TypeError, ValueError, OverflowError):
        return None


def _number(value: Any) -> Any:
    return float(value) if value in ("NaN", "nan", "Infinity", "-Infinity") else value


def keep_masks(dtype: np.dtype, attributes: Document) -> list[str]:
    """As text, NaN or infinity would make xarray fail to save or append. Only _FillValue has a
    spelling for them that is JSON."""
    fill = xarray_conventions.decode_fill(attributes.get(FILL), dtype)
    notes = []
    given = attributes.get(MISSING)
    values = list(map(_number, given if isinstance(given, list) else [given]))
    odd = [each for each in values if isinstance(each, float) and not math.isfinite(each)]
    for value in sorted(odd, key=math.isnan):
        is_free = fill is None or fill != fill or fill == value
        if dtype.kind in "fc" and is_free and (fill is None or not math.isnan(value)):
            fill = value
            notes.append(f"its {MISSING} {value} is not JSON, and becomes its {FILL}")
        elif math.isnan(value) or dtype.kind not in "fc":
            notes.append(f"its {MISSING} {value} is not JSON, and is left out; no value changes")
        else:
            raise ValueError(
                f"its {MISSING} {value} is not JSON, and its {FILL} is taken by {fill}, so those "
                "values would no longer be masked. Replace them, or remove one of the attributes"
            )
    if odd:
        del attributes[MISSING]
        if rest := [each for each in values if each not in odd]:
            attributes[MISSING] = rest if len(rest) > 1 else rest[0]
    if isinstance(fill, float) and dtype.kind in "biu" and not fill.is_integer():
        del attributes[FILL]
        notes.append(f"its {FILL} {fill} is left out, since no {dtype} can equal it")
    elif isinstance(fill, int | float | complex):
        attributes[FILL] = xarray_conventions.encode_fill(fill, dtype)
    return notes
