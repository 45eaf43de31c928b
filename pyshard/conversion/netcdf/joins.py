"""Checks that files line up, and finds the dimension and the order to join them in."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from pyshard.conversion.netcdf.files import DatasetFile, numbered
from pyshard.conversion.netcdf.sources import Part
from pyshard.datasets.coding import TIME, Coding, is_missing, same_values
from pyshard.errors import MetadataError
from pyshard.format import boxes

_ITEMS_AT_ONCE = 1 << 20
_SAME_CALENDARS = {
    "gregorian": "standard",
    "proleptic_gregorian": "standard",  # any date on which they differ is refused when it is met
    "365_day": "noleap",
    "366_day": "all_leap",
}


def part_of(file: DatasetFile, name: str) -> Part:
    variable = file.variables[name]
    return Part(name, variable, Coding.of(variable.dtype, variable.attrs), file)


def _have_same_values(a: Part, b: Part) -> bool:
    shape = a.variable.shape
    if shape != b.variable.shape or not all(shape):
        return shape == b.variable.shape
    old, new = a.coding, b.coding
    if all(old.attributes.get(name) == new.attributes.get(name) for name in TIME):
        old, new = old.without(*TIME), new.without(*TIME)
    step = boxes.slab((1,) * len(shape), shape, _ITEMS_AT_ONCE, range(len(shape)))
    return all(
        same_values(old.decode(a.items(box)), new.decode(b.items(box))).all()
        for box in boxes.cut(boxes.whole(shape), step)
    )


def _coordinates(file: DatasetFile) -> list[Part]:
    names = (n for n, each in file.variables.items() if each.dims == (n.rpartition("/")[2],))
    return [part_of(file, name) for name in names]


def record_dimension(files: Sequence[DatasetFile]) -> str:
    """The unlimited one, or else that of the times, or else the one whose coordinate differs."""
    first, second = files[:2]
    coordinates = _coordinates(first)
    times = {part.variable.dims[0] for part in coordinates if part.coding.is_time}
    if len(found := first.unlimited or times) != 1:
        differing = {
            part.variable.dims[0]
            for part in coordinates
            if part.name in second.variables
            and not _have_same_values(part, part_of(second, part.name))
        }
        found = found & differing if found else differing
    if len(found) != 1:
        raise MetadataError(
            f"{first.path}: it is not clear along which dimension to join it with {second.path}, "
            "since no single one is unlimited, has times, or has a coordinate that differs. Join "
            "them with xarray.open_mfdataset, and convert that dataset"
        )
    return str(found.pop())


def _meaning(part: Part) -> dict[str, object]:
    """What must be the same in every file."""
    variable, coding = part.variable, part.coding
    kind = "text" if variable.dtype.kind in "SUTO" else "numbers"
    facts = {"dimensions": variable.dims, "values": kind, "units": variable.attrs.get("units")}
    if coding.is_time:
        calendar = str(coding.attributes.get("calendar", "standard")).lower()
        facts["units"] = "dates" if " since " in coding.attributes["units"] else "durations"
        facts["calendar"] = _SAME_CALENDARS.get(calendar, calendar)
    return facts


def _check_part(part: Part, model: Part, dim: str) -> None:
    assert model.file
    other, theirs = model.file.path, _meaning(model)
    for what, own in _meaning(part).items():
        if not np.array_equal(np.array(own), np.array(theirs.get(what))):
            raise MetadataError(
                f"{part.where} has the {what} {own!r}, but {theirs.get(what)!r} in {other}"
            )
    for name, length in model.variable.sizes.items():
        if name != dim and (own := part.variable.sizes[name]) != length:
            raise MetadataError(
                f"{part.where} is on another grid: {name!r} is {own} long, but {length} in {other}"
            )
    if dim not in part.variable.dims and not _have_same_values(part, model):
        raise MetadataError(
            f"{part.where} has other values than in {other}, and lacks the dimension {dim!r} "
            "along which the files are joined"
        )


def check_alike(files: Sequence[DatasetFile], dim: str) -> None:
    first = files[0]
    for file in files[1:]:
        for has, lacks in ((first, file), (file, first)):
            if names := has.variables.keys() - lacks.variables.keys():
                raise MetadataError(
                    f"{lacks.path}: it lacks the variable {min(names)!r}, which {has.path} has"
                )
        for name in first.variables:
            _check_part(part_of(file, name), part_of(first, name), dim)


def ordering_variable(file: DatasetFile, dim: str) -> str | None:
    """The dimension's coordinate, or else the only variable that gives each record a time."""
    along = [part_of(file, name) for name, each in file.variables.items() if each.dims == (dim,)]
    own = [p for p in along if p.name.rpartition("/")[2] == dim and p.coding.dtype.kind in "iuf"]
    times = [part for part in along if part.coding.is_time]
    return own[0].name if own else times[0].name if len(times) == 1 else None


def in_order_of_names(files: Sequence[DatasetFile]) -> list[DatasetFile]:
    """By their numbers, if they differ in nothing else. Otherwise as they were given."""
    if len({tuple(numbered(file.path)[0]) for file in files}) > 1:
        return list(files)
    return sorted(files, key=lambda file: numbered(file.path))


def in_order_of(parts: Sequence[Part], numbers: Callable[[Part], np.ndarray]) -> list[DatasetFile]:
    """`numbers` gives a part's values, in units that all share."""
    spans, empty, directions = [], [], set()
    for part in parts:
        values = numbers(part)
        values = values[~is_missing(values)]
        if not values.size:
            empty.append(part)
            continue
        if len(np.unique(values)) < len(values):
            raise MetadataError(f"{part.where} has a value twice")
        if len(values) > 1:
            directions.add(bool(values[0] > values[-1]))
        spans.append((values.min(), values.max(), part))
    spans.sort(key=lambda span: span[:2])
    for (_, end, earlier), (start, _, later) in itertools.pairwise(spans):
        if start <= end:
            assert earlier.file
            raise MetadataError(f"{later.where} repeats or overlaps that of {earlier.file.path}")
    ordered = [part for *_, part in (spans[::-1] if directions == {True} else spans)]
    return [part.file for part in ordered + empty if part.file]
