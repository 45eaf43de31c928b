"""Chooses how a variable is stored: as its source has it, unless that would change a value."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from pyshard.conversion.netcdf.sources import Part
from pyshard.datasets.coding import MISSING, PACKING, TIME, Coding, UnfitError
from pyshard.errors import UnsupportedError
from pyshard.format.metadata.xarray_conventions import FILL
from pyshard.format.types import dtypes

_INT64 = np.dtype("int64")
_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")
_EPOCH = " since 1970-01-01"


def _as_in_json(coding: Coding) -> Coding:
    """Returns it as a reader will find it. JSON has only one type of float."""
    attributes = dict(coding.attributes)
    for name in attributes.keys() & PACKING:
        attributes[name] = float(np.ravel(attributes[name])[0])
    return Coding(coding.dtype, attributes)


def _times(attributes: dict[str, object], since: str) -> list[Coding]:
    """Units as coarse as the values allow, but not so coarse that a later append is refused."""
    return [Coding(_INT64, {"units": unit + since} | attributes) for unit in _UNITS]


def _first_item(part: Part) -> object:
    if part.variable.dtype.kind != "O" or not part.variable.size:
        return None
    return part.items((range(1),) * part.variable.ndim).flat[0]


def _text_type(parts: Sequence[Part]) -> np.dtype:
    types = [part.variable.dtype for part in parts]
    if all(each.kind == "S" for each in types):
        # xarray would take the last dimension of S1 for that of a string's characters.
        return np.dtype(f"S{max(2, *(each.itemsize for each in types))}")
    first = _first_item(parts[0])
    if isinstance(first, str | bytes | float | None):
        return dtypes.BYTES if isinstance(first, bytes) else dtypes.STRING
    kind = type(first).__name__
    raise UnsupportedError(f"{parts[0].where}: Zarr has no type for its items, of type {kind}")


def _for_values(part: Part) -> list[Coding]:
    """For a Dataset's variable, which is decoded. Its `encoding` is only a wish."""
    dtype, encoding = dtypes.native(part.variable.dtype), dict(part.variable.encoding)
    calendar = getattr(_first_item(part), "calendar", None)
    time: dict[str, object] = {}
    if dtype.kind == "M" or calendar:
        time = {"calendar": calendar or "proleptic_gregorian"}
        safe = _times(time, _EPOCH)
    elif dtype.kind == "m":
        time = {"dtype": str(dtype)}
        safe = _times(time, "")
    elif dtype.kind in "SUTO":
        text = _text_type([part])
        return [Coding(text), Coding(text, {MISSING: ""})][: 1 + (text == dtypes.STRING)]
    else:
        safe = [Coding(dtype)]
    stored = np.dtype(encoding.pop("dtype", _INT64 if time else dtype))
    if stored.kind not in "iuf" or dtype.kind == "b" or (time and "units" not in encoding):
        return safe
    wished = Coding.of(np.dtype(stored.str), time | encoding)
    return [_as_in_json(wished if time else wished.without(*TIME)), *safe]


def _for_items(parts: Sequence[Part]) -> list[Coding]:
    """For the variables of files, which are not decoded."""
    first = parts[0].coding
    if first.dtype.kind in "SUTO":
        return [Coding(_text_type(parts), first.attributes)]
    own, numbers = _as_in_json(first), {part.coding.number_type for part in parts}
    if numbers == {own.number_type} and all(part.coding.equals(own) for part in parts):
        return [own]
    time = {name: first.attributes[name] for name in TIME if name in first.attributes}
    unpacked = Coding(np.result_type(*numbers), time)
    if not time:
        return [unpacked]
    since = _EPOCH if " since " in time.pop("units") else ""
    return [own, *_times(time, since), unpacked]


def _is_sure(parts: Sequence[Part], coding: Coding) -> bool:
    """Whether trying it is not worth reading all values. The copy checks each of them anyway."""
    part = parts[0]
    if part.file or part.variable.dtype.kind == "O":
        return False
    if coding.dtype.kind == "T" or (coding.is_plain and coding.dtype == part.coding.dtype):
        return True
    is_floats = coding.dtype == part.coding.dtype and coding.without(FILL, MISSING).is_plain
    return (
        is_floats and coding.dtype.kind == "f" and not getattr(part.variable, "_in_memory", False)
    )


def choose(parts: Sequence[Part], try_out: Callable[[Coding], None]) -> tuple[Coding, list[str]]:
    """Returns the first that keeps every value, and notes. `try_out` raises UnfitError."""
    first = parts[0]
    *preferred, chosen = _for_items(parts) if first.file else _for_values(first)
    for coding in preferred:
        try:
            if not _is_sure(parts, coding):
                try_out(coding)
        except UnfitError:
            continue
        chosen = coding
        break
    was_packed = any(
        name in (first.coding.attributes or first.variable.encoding) for name in PACKING
    )
    if was_packed and not chosen.is_packed:
        why = "its packing differs between the files"
        if all(part.coding.equals(first.coding) for part in parts):
            why = "its packing would change its values in Zarr"
        return chosen, [f"{first.where} is stored unpacked, as {chosen.dtype}, since {why}"]
    return chosen, []
