"""An image's axes: from files, from users, and in the order that the specification asks for."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyshard.format.documents import Document, field
from pyshard.format.metadata import ngff
from pyshard.ome.spec import units

_ONLY_READING = {2: "yx", 5: "tczyx"}  # with 3 or 4 dimensions there are several
_LETTERS = {"time": "t", "channel": "c"}

DimensionNames = tuple[str | None, ...]  # that an array has for its own; None where it has none


class Axis(NamedTuple):
    """A dimension of an image. `type` is mostly "time", "channel" or "space"."""

    name: str
    type: str | None = None
    unit: str | None = None


AxesLike = str | Sequence[str | Axis | Mapping[str, str | None]]  # a string has one letter for each


def _evident(axis: Axis) -> Axis:
    unit = units.spelled(axis.unit)
    by_unit = "space" if unit in units.METERS else "time" if unit in units.SECONDS else None
    return axis._replace(type=ngff.axis_type(axis.name, axis.type) or by_unit)


def from_json(entry: Any) -> Axis:
    if isinstance(entry, str):  # before 0.4, the name fixed the type
        return _evident(Axis(entry))
    if not isinstance(entry, dict):
        raise ValueError(f"an axis must be a name or an object, not {entry!r:.100}")
    kind, unit = field(entry, "type", str, None), field(entry, "unit", str, None)
    return _evident(Axis(field(entry, "name", str), kind, unit))


def to_json(axis: Axis) -> Document:
    return {key: value for key, value in axis._asdict().items() if value is not None}


def implied(ndim: int) -> tuple[Axis, ...]:
    """Of an old image that names none."""
    return tuple(map(from_json, ngff.implied_axes(ndim)))


def _one_from_user(given: Any) -> Axis:
    if isinstance(given, str) and ngff.axis_type(given, None) is None:
        raise ValueError(
            f"the axis {given!r} is none of t, c, z, y and x: give it as a mapping with its "
            "'name' and 'type'"
        )
    axis = Axis(given) if isinstance(given, str) else given
    if isinstance(axis, Mapping) and "name" in axis and axis.keys() <= set(Axis._fields):
        axis = Axis(**axis)
    if not isinstance(axis, Axis) or not axis.name:
        raise TypeError(f"an axis is a name, or a mapping with name, type and unit, not {given!r}")
    if not all(isinstance(value, str | None) for value in axis):
        raise TypeError(f"the name, type and unit of an axis must be strings: {axis}")
    return _evident(axis)._replace(unit=units.spelled(axis.unit))


def units_from_user(given: Any, axes: Sequence[Axis]) -> dict[str, str | None]:
    """By the name of the axis. A single unit is that of space."""
    if isinstance(given, str):
        given = {axis.name: given for axis in axes if axis.type == "space"}
    elif not isinstance(given, Mapping | None):
        raise TypeError("units is the unit of space, or a mapping from names of axes to units")
    names = [axis.name for axis in axes]
    for name, unit in (given or {}).items():
        if name not in names:
            raise ValueError(f"units names {name!r}, which is none of the axes {names}")
        if not isinstance(unit, str | None):
            raise TypeError(f"a unit must be a string, not {unit!r}")
    return {name: units.spelled(unit) for name, unit in (given or {}).items()}


def from_user(given: Any, given_units: Any, ndim: int) -> tuple[Axis, ...]:
    """In the user's order."""
    if not 2 <= ndim <= 5:
        raise ValueError(f"an OME-Zarr image has 2 to 5 dimensions, not {ndim}")
    if given is None and ndim not in _ONLY_READING:
        raise ValueError(f"say what the {ndim} dimensions are, as in axes={'czyx'[-ndim:]!r}")
    found = [_one_from_user(each) for each in (_ONLY_READING[ndim] if given is None else given)]
    names = [axis.name for axis in found]
    if len(names) != ndim or len(set(names)) != ndim:
        raise ValueError(f"axes {names} must be {ndim} different names, one for each dimension")
    chosen = units_from_user(given_units, found)
    return tuple(axis._replace(unit=chosen.get(axis.name, axis.unit)) for axis in found)


def _letter(name: str) -> str:
    return _LETTERS.get(name.lower(), name.lower())


def _unplaced(names: DimensionNames, known: str) -> ValueError:
    return ValueError(
        f"the data's dimensions are named {list(names)}, which are not all among {known}: say in "
        "axes what each of them is"
    )


def from_names(names: DimensionNames) -> list[str]:
    """The axes of a new image whose data names its dimensions."""
    if not all(name and _letter(name) in ngff.USUAL_TYPES for name in names):
        raise _unplaced(names, "t, c, z, y, x, time and channel")
    return list(filter(None, names))


def among(names: DimensionNames, axes: Sequence[Axis]) -> list[str]:
    """Those of an image's axes that the dimensions of its labels are named for."""
    own = [axis.name for axis in axes]
    known = {_letter(name): name for name in own}
    found = [name if name in own else known.get(_letter(name or "")) for name in names]
    if None in found:
        raise _unplaced(names, f"the image's axes {own}")
    return list(filter(None, found))


def check_order(given: Sequence[str], names: DimensionNames) -> None:
    """`axes` may rename the data's dimensions. One that swaps their names was probably meant to
    transpose them."""
    letters = list(map(_letter, given))
    for name, letter in zip(names, letters, strict=True):
        if name and _letter(name) != letter and _letter(name) in letters:
            raise ValueError(
                f"axes {list(given)} contradict the data's dimensions {list(names)}: leave axes "
                "out, or rename or transpose the data"
            )


def stored_order(axes: Sequence[Axis]) -> tuple[int, ...]:
    """The dimensions as OME orders them. An order that is valid already stays as it is."""
    ranks = [{"time": 0, "space": 2}.get(axis.type or "", 1) for axis in axes]
    if not re.fullmatch("0?1?2{2,3}", "".join(map(str, sorted(ranks)))):
        raise ValueError(
            f"axes {[axis.name for axis in axes]} must be 2 or 3 of space, with at most one of "
            "time, and at most one of channels or anything else"
        )
    order = sorted(range(len(axes)), key=ranks.__getitem__)
    names = {dim: axes[dim].name.lower() for dim in order if ranks[dim] == 2}
    if ranks != sorted(ranks) and set(names.values()) <= set("zyx"):
        order[-len(names) :] = sorted(names, key=names.__getitem__, reverse=True)
    return tuple(order)
