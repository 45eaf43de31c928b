"""From what users say about a new image to metadata that the specification allows."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyshard.format.documents import Document, plain_attributes
from pyshard.format.ngff import USUAL_TYPES
from pyshard.ome.multiscales import Axis, Vector
from pyshard.ome.namespace import ZARR_FORMATS

_ONLY_READING = {2: "yx", 5: "tczyx"}  # with 3 or 4 dimensions there are several
_COLORS = ("FF0000", "00FF00", "0000FF", "FF00FF", "00FFFF", "FFFF00")


def zarr_format(version: str) -> int:
    if version not in ZARR_FORMATS:
        raise ValueError(f"version must be '0.5' or '0.4', not {version!r}")
    return ZARR_FORMATS[version]


def _axis(given: Any) -> Axis:
    if isinstance(given, str):
        if given.lower() not in USUAL_TYPES:
            raise ValueError(
                f"the axis {given!r} is none of t, c, z, y and x: give it as a mapping with its "
                "'name' and 'type'"
            )
        return Axis(given, USUAL_TYPES[given.lower()])
    if isinstance(given, Mapping):
        usual: Document = {"type": USUAL_TYPES.get(given.get("name", ""))}
        given = Axis(**usual | dict(given))
    if not isinstance(given, Axis) or not given.name:
        raise TypeError(f"an axis is a name, or a mapping with name, type and unit, not {given!r}")
    return given


def axes(given: Any, units: Any, ndim: int) -> tuple[Axis, ...]:
    if not 2 <= ndim <= 5:
        raise ValueError(f"an OME-Zarr image has 2 to 5 dimensions, not {ndim}")
    if given is None and ndim not in _ONLY_READING:
        raise ValueError(f"say what the {ndim} dimensions are, as in axes={'czyx'[-ndim:]!r}")
    found = [_axis(each) for each in (_ONLY_READING[ndim] if given is None else given)]
    names = [axis.name for axis in found]
    if len(names) != ndim or len(set(names)) != ndim:
        raise ValueError(f"axes {names} must be {ndim} different names, one for each dimension")
    order = "".join({"time": "t", "space": "s"}.get(axis.type or "", "c") for axis in found)
    if not re.fullmatch("t?c?s{2,3}", order):
        raise ValueError(
            f"axes {names} must be, in this order: time if any, one channel or other axis if any, "
            "and 2 or 3 of space"
        )
    if isinstance(units, str):
        units = {axis.name: units for axis in found if axis.type == "space"}
    elif not isinstance(units, Mapping | None):
        raise TypeError("units is the unit of space, or a mapping from names of axes to units")
    if unknown := set(units or ()) - set(names):
        raise ValueError(f"units names {unknown.pop()!r}, which is none of the axes {names}")
    found = [axis._replace(unit=(units or {}).get(axis.name, axis.unit)) for axis in found]
    if not all(isinstance(value, str | None) for axis in found for value in axis):
        raise TypeError(f"the names, types and units of axes must be strings: {found}")
    return tuple(found)


def axis_json(axis: Axis) -> Document:
    return {key: value for key, value in axis._asdict().items() if value is not None}


def vector(given: Any, what: str, ndim: int, default: float) -> Vector:
    if isinstance(given, str | Mapping) or not (given is None or hasattr(given, "__len__")):
        raise TypeError(f"{what} must be a sequence of numbers, one for each axis")
    found = (default,) * ndim if given is None else tuple(map(float, given))
    if len(found) != ndim or not all(map(math.isfinite, found)):
        raise ValueError(f"{what} {found} must be {ndim} finite numbers, one for each axis")
    if what == "scale" and min(found) <= 0:
        raise ValueError(f"scale {found} must be positive")
    return found


def omero(given: Sequence[Any], count: int, dtype: np.dtype) -> Document:
    """Viewers need a colour and a window for each channel, so both have defaults."""
    if isinstance(given, str) or len(given) != count:
        raise ValueError(f"channels must be a sequence with an item for each of {count} channels")
    limits = np.iinfo(dtype) if dtype.kind in "iu" else None
    low, high = (int(limits.min), int(limits.max)) if limits else (0, 1)

    def channel(number: int, each: Any) -> Document:
        if hasattr(each, "_asdict"):  # another image's
            each = {key: value for key, value in each._asdict().items() if value is not None}
        entry = plain_attributes({"label": each} if isinstance(each, str) else each)
        color = entry.get("color", _COLORS[number % len(_COLORS)] if count > 1 else "FFFFFF")
        if not isinstance(color, str) or not re.fullmatch("#?[0-9A-Fa-f]{6}", color):
            raise ValueError(f"a channel's color must be RRGGBB in hexadecimal, not {color!r}")
        window = entry.get("window", {})
        if not isinstance(window, dict) or {type(v) for v in window.values()} - {int, float}:
            raise ValueError("a channel's window maps min, max, start and end to numbers")
        for key, kind in {"label": str, "family": str, "active": bool}.items():
            if key in entry and not isinstance(entry[key], kind):
                raise TypeError(f"a channel's {key} must be a {kind.__name__}, not {entry[key]!r}")
        window = {"min": low, "max": high} | window
        window = {"start": window["min"], "end": window["max"]} | window
        return {"active": True} | entry | {"color": color.removeprefix("#"), "window": window}

    return {"channels": [channel(number, each) for number, each in enumerate(given)]}
