"""The metadata of plates and wells."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pyshard.format.documents import Document, field, plain_attributes
from pyshard.ome.spec.namespace import member_path, objects, ome_part, own_version, with_ome

WellPosition = tuple[str, str] | tuple[None, None]  # its row and its column
WellModel = dict[str, Any]  # the acquisition of each field, by the field's path

_LOWEST = {"id": 0, "maximumfieldcount": 1, "starttime": 0, "endtime": 0}


class Acquisition(NamedTuple):
    """One round of imaging on a plate. What the plate does not say is None."""

    id: int | None
    name: str | None
    description: str | None
    maximumfieldcount: int | None
    starttime: int | None
    endtime: int | None


class PlateModel(NamedTuple):
    document: Document
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    wells: dict[str, WellPosition]

    @property
    def name(self) -> str | None:
        name = self.document.get("name")
        return None if name is None else str(name)

    def acquisitions(self) -> tuple[Acquisition, ...]:
        entries = objects(self.document, "acquisitions", [])
        return tuple(Acquisition._make(map(entry.get, Acquisition._fields)) for entry in entries)


def _names(plate: Document, key: str) -> tuple[str, ...]:
    return tuple(str(field(entry, "name", str | int)) for entry in objects(plate, key, []))


def parse_plate(ome: Document) -> PlateModel:
    plate = field(ome, "plate", dict)
    rows, columns = _names(plate, "rows"), _names(plate, "columns")
    known_rows, known_columns = set(rows), set(columns)

    def position(path: str, entry: Document) -> WellPosition:
        """Where the indices contradict the path, the path is where the data is."""
        row, column = ("", *path.split("/"))[-2:]
        if row in known_rows and column in known_columns:
            return row, column
        i, j = entry.get("rowIndex"), entry.get("columnIndex")
        if type(i) is int and type(j) is int and 0 <= i < len(rows) and 0 <= j < len(columns):
            return rows[i], columns[j]
        return None, None

    entries = {member_path(entry.get("path")): entry for entry in objects(plate, "wells")}
    return PlateModel(plate, rows, columns, {p: position(p, e) for p, e in entries.items()})


def parse_well(ome: Document) -> WellModel:
    entries = objects(field(ome, "well", dict), "images")
    return {member_path(entry.get("path")): entry.get("acquisition") for entry in entries}


def _checked_name(name: Any, what: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"the name of a {what} must be a string, not {name!r}")
    if not re.fullmatch("[A-Za-z0-9]+", name):
        raise ValueError(f"the name of a {what} must be letters and digits only, not {name!r}")
    return name


def _checked_names(names: Iterable[str | int], what: str) -> list[str]:
    found = [
        _checked_name(name if isinstance(name, str) else str(operator.index(name)), what)
        for name in names
    ]
    # Names that differ only in case would share a folder on some file systems.
    if not found or len({name.lower() for name in found}) != len(found):
        raise ValueError(f"a plate needs at least one {what}, and no two alike: {found}")
    return found


def _acquisition(entry: Mapping[str, Any]) -> Document:
    entry = plain_attributes(entry)
    if "id" not in entry:
        raise ValueError(f"an acquisition needs an 'id': {entry}")
    for key, value in entry.items():
        if key in _LOWEST and (type(value) is not int or value < _LOWEST[key]):
            raise ValueError(f"an acquisition's {key!r} must be an integer from {_LOWEST[key]} up")
        if key in ("name", "description") and not isinstance(value, str):
            raise TypeError(f"an acquisition's {key!r} must be a string")
    return entry


def new_plate(
    version: str,
    name: str,
    rows: Iterable[str | int],
    columns: Iterable[str | int],
    acquisitions: Iterable[Mapping[str, Any]],
    wells: Iterable[str],
) -> Document:
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {name!r}")
    rows, columns = _checked_names(rows, "row"), _checked_names(columns, "column")
    plate: Document = {} if version == "0.6" else {"version": version}  # ome-zarr-models wants it
    plate |= {
        "name": name,
        "rows": [{"name": row} for row in rows],
        "columns": [{"name": column} for column in columns],
        "wells": [well_entry(path, rows, columns) for path in dict.fromkeys(wells)],
    }
    if entries := [_acquisition(entry) for entry in acquisitions]:
        if len({entry["id"] for entry in entries}) != len(entries):
            raise ValueError("each acquisition needs an id of its own")
        plate["acquisitions"] = entries
    return with_ome({}, version, {"plate": plate})


def well_entry(path: str, rows: Sequence[Any], columns: Sequence[Any]) -> Document:
    if not isinstance(path, str):
        raise TypeError(f"a well is named by a string such as 'A/1', not {path!r}")
    row, _, column = path.partition("/")
    if row not in rows or column not in columns or member_path(path) != path:
        raise ValueError(
            f"the well {path!r} is not 'ROW/COLUMN' of the rows {list(rows)} and the "
            f"columns {list(columns)}"
        )
    return {"path": path, "rowIndex": rows.index(row), "columnIndex": columns.index(column)}


def with_well(attributes: Document, version: str, entry: Document) -> Document:
    plate = field(ome_part(attributes), "plate", dict)
    wells = objects(plate, "wells")
    if any(member_path(each.get("path")) == entry["path"] for each in wells):
        return attributes
    return with_ome(attributes, version, {"plate": plate | {"wells": [*wells, entry]}})


def with_field_count(attributes: Document, version: str, at_least: int) -> Document:
    plate = field(ome_part(attributes), "plate", dict)
    most = max(field(plate, "field_count", int, 0), at_least)
    return with_ome(attributes, version, {"plate": plate | {"field_count": most}})


def as_well(attributes: Document, version: str) -> Document:
    """An empty one, unless they are a well's already."""
    if "well" in ome_part(attributes):
        return attributes
    return with_ome(attributes, version, {"well": own_version(version) | {"images": []}})


def field_entry(name: str, acquisition: int | None, ids: list[int | None] | None) -> Document:
    """`ids` are those of the plate's acquisitions, if the plate is known."""
    entry: Document = {"path": _checked_name(name, "field")}
    if acquisition is None:
        if ids and len(ids) > 1:
            raise ValueError(f"the plate has several acquisitions: pass one of the ids {ids}")
        return entry | ({"acquisition": ids[0]} if ids else {})
    if (acquisition := operator.index(acquisition)) < 0 or (
        ids is not None and acquisition not in ids
    ):
        raise ValueError(f"the plate has no acquisition {acquisition}; its ids are {ids}")
    return entry | {"acquisition": acquisition}


def with_field(attributes: Document, version: str, entry: Document) -> Document:
    well = field(ome_part(attributes), "well", dict)
    images = {member_path(each.get("path")): each for each in objects(well, "images")}
    images[entry["path"]] = entry
    return with_ome(attributes, version, {"well": well | {"images": list(images.values())}})
