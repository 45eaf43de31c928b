"""Creating plates, and adding wells and fields to them from several processes at once.

Whatever a group lists is stored before it is listed, and every list changes under a lock.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pyshard.engine.executor import run_writes
from pyshard.errors import ExistsError
from pyshard.format.documents import Document, field, plain_attributes
from pyshard.ome import namespace
from pyshard.ome.namespace import member_path, objects, ome_part, own_version, with_ome

if TYPE_CHECKING:
    from pyshard.ome.plate import Plate, Well

_LOWEST = {"id": 0, "maximumfieldcount": 1, "starttime": 0, "endtime": 0}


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


def plate_attributes(
    zarr_format: int,
    name: str,
    rows: Iterable[str | int],
    columns: Iterable[str | int],
    acquisitions: Iterable[Mapping[str, Any]],
    wells: Sequence[str],
) -> Document:
    """Of a plate with no wells yet. `wells` are only checked."""
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {name!r}")
    rows, columns = _checked_names(rows, "row"), _checked_names(columns, "column")
    for path in wells:
        _well_entry(path, rows, columns)
    plate = {
        "version": "0.4" if zarr_format == 2 else "0.5",  # ome-zarr-models wants it here in both
        "name": name,
        "rows": [{"name": row} for row in rows],
        "columns": [{"name": column} for column in columns],
        "wells": [],
    }
    if entries := [_acquisition(entry) for entry in acquisitions]:
        if len({entry["id"] for entry in entries}) != len(entries):
            raise ValueError("each acquisition needs an id of its own")
        plate["acquisitions"] = entries
    return with_ome({}, zarr_format, {"plate": plate})


def _well_entry(path: str, rows: Sequence[Any], columns: Sequence[Any]) -> Document:
    if not isinstance(path, str):
        raise TypeError(f"a well is named by a string such as 'A/1', not {path!r}")
    row, _, column = path.partition("/")
    if row not in rows or column not in columns or member_path(path) != path:
        raise ValueError(
            f"the well {path!r} is not 'ROW/COLUMN' of the rows {list(rows)} and the "
            f"columns {list(columns)}"
        )
    return {"path": path, "rowIndex": rows.index(row), "columnIndex": columns.index(column)}


def add_wells(plate: Plate, paths: Sequence[str]) -> None:
    namespace.check_can_extend(plate)
    hierarchy, zarr_format = plate._hierarchy, plate._hierarchy.zarr_format
    entries = {path: _well_entry(path, plate.rows, plate.columns) for path in paths}

    def as_well(old: Document) -> Document:
        if "multiscales" in (ome := ome_part(old)):
            raise ExistsError("an image is there, where a well should be")
        empty: Document = {"well": own_version(zarr_format) | {"images": []}}
        return old if "well" in ome else with_ome(old, zarr_format, empty)

    def create(path: str) -> None:
        hierarchy.ensure_group(path)
        plate._well(path)._change(as_well)

    def listed(old: Document) -> Document:
        document = field(ome_part(old), "plate", dict)
        wells = objects(document, "wells")
        known = {member_path(entry.get("path")) for entry in wells}
        wells += [entry for path, entry in entries.items() if path not in known]
        return with_ome(old, zarr_format, {"plate": document | {"wells": wells}})

    rows = {path.partition("/")[0] for path in entries}
    run_writes(hierarchy.store, hierarchy.ensure_group, rows)
    run_writes(hierarchy.store, create, entries)
    if not entries.keys() <= plate._model.wells.keys():
        plate._change(listed)


def field_entry(well: Well, name: str, acquisition: int | None) -> Document:
    namespace.check_can_extend(well)
    entry: Document = {"path": _checked_name(name, "field")}
    ids = [each.id for each in well._plate.acquisitions] if well._plate else None
    if acquisition is None:
        if ids and len(ids) > 1:
            raise ValueError(f"the plate has several acquisitions: pass one of the ids {ids}")
        return entry | ({"acquisition": ids[0]} if ids else {})
    if (acquisition := operator.index(acquisition)) < 0 or (
        ids is not None and acquisition not in ids
    ):
        raise ValueError(f"the plate has no acquisition {acquisition}; its ids are {ids}")
    return entry | {"acquisition": acquisition}


def list_field(well: Well, entry: Document) -> None:
    zarr_format = well._hierarchy.zarr_format

    def listed(old: Document) -> Document:
        document = field(ome_part(old), "well", dict)
        images = {member_path(each.get("path")): each for each in objects(document, "images")}
        images[entry["path"]] = entry
        return with_ome(old, zarr_format, {"well": document | {"images": list(images.values())}})

    def counted(old: Document) -> Document:
        document = field(ome_part(old), "plate", dict)
        most = max(field(document, "field_count", int, 0), len(well._model))
        return with_ome(old, zarr_format, {"plate": document | {"field_count": most}})

    well._change(listed)
    declared = well._plate and well._plate.field_count
    if well._plate and isinstance(declared, int) and declared < len(well._model):
        well._plate._change(counted)
