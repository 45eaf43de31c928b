"""What `pyshard info` and a notebook show of OME-Zarr, as plain values."""

from __future__ import annotations

from typing import Any

from pyshard.arrays import Array
from pyshard.errors import PyshardError, UnsupportedError
from pyshard.groups import Group
from pyshard.jobs import inspecting
from pyshard.jobs.inspecting import Member
from pyshard.ome.cache import DocumentCache
from pyshard.ome.node import attempt
from pyshard.ome.pyramid import StoredImage
from pyshard.ome.reports import descriptions
from pyshard.ome.stored.containers import Container, Stored, StoredPlate, recognize

Facts = dict[str, Any]


def _levels(image: StoredImage) -> list[Member]:
    numbers = range(len(image.model.paths))
    return image.cache.map(lambda number: attempt(lambda: image.level(number)), numbers)


def of_levels(image: StoredImage) -> list[Facts]:
    """A level that cannot be opened has an "error". Unreadable transformations are None."""
    paths, found = image.model.paths, attempt(image.placements)
    placements = [None] * len(paths) if isinstance(found, PyshardError) else found
    return [
        {"path": path, "scale": at and at.scale, "translation": at and at.translation}
        | (
            {"shape": a.shape, "dtype": str(a.dtype), "chunks": a.chunks, "shards": a.shards}
            if isinstance(a, Array)
            else {"error": str(a)}
        )
        for path, at, a in zip(paths, placements, _levels(image), strict=True)
    ]


def of_image(image: StoredImage) -> Facts:
    levels = of_levels(image)
    channels = attempt(lambda: [channel._asdict() for channel in image.channels])
    labels = attempt(lambda: list(image.label_names()))
    errors = [
        str(each)
        for each in (channels, labels, attempt(image.placements))
        if isinstance(each, PyshardError) and not isinstance(each, UnsupportedError)
    ]
    return {
        "name": image.model.name,
        "axes": [axis._asdict() for axis in image.axes],
        "levels": levels,
        "channels": channels if isinstance(channels, list) else [],
        "labels": labels if isinstance(labels, list) else [],
        "errors": errors + [level["error"] for level in levels if "error" in level],
    }


def of_plate(plate: StoredPlate) -> Facts:
    """What its own document says."""
    model = plate.model
    return {
        "name": model.name,
        "rows": model.rows,
        "columns": model.columns,
        "acquisitions": [each._asdict() for each in plate.acquisitions()],
        "wells": [
            {"path": p, "row": row, "column": column} for p, (row, column) in model.wells.items()
        ],
    }


def _of_container(group: Container) -> Facts:
    """Never from consolidated metadata, whose staleness is what one may be looking for."""
    rows = descriptions.describe(group, verify=True)
    usual, found = descriptions.usual(rows), {}
    if isinstance(group, StoredPlate):
        found = of_plate(group)
        for well in found["wells"]:
            names = attempt(group.well(well["path"]).image_paths)
            well["images"] = (
                None
                if isinstance(names, PyshardError)
                else [f"{well['path']}/{name}" for name in names]
            )
    return found | {
        "images": [
            row._asdict()
            | {
                "dtype": None if row.error else str(row.dtype),
                "differs": descriptions.differs(row, usual),
            }
            for row in rows
        ],
        "errors": [f"{row.path}: {row.error}" for row in rows if row.error],
    }


def _of_group(group: Stored) -> Facts:
    found = of_image(group) if isinstance(group, StoredImage) else _of_container(group)
    version = attempt(lambda: group.version)
    known = {"kind": group.kind, "version": version if isinstance(version, str) else None}
    return known | found | {"pyramid_unfinished": group.note is not None}


def _recognized(root: Array | Group) -> Stored | None:
    node, settings, _ = root.__pyshard__()
    cache = DocumentCache(root.store, settings, root.zarr_format)
    cache.remember_root(node)
    return recognize(cache) if isinstance(root, Group) else None


def of_store(root: Array | Group, everything: bool) -> Facts:
    """The root's facts, with those of its "members" and, if it is OME-Zarr, under "ome" its own.

    A plate's thousands of arrays would bury its grid, so they are there only with `everything`.
    """
    try:
        group = _recognized(root)
        ome = group and _of_group(group)
    except PyshardError as error:
        group, ome = None, {"kind": None, "errors": [str(error)]}
    members: list[tuple[str, Member]] = [("", root)]
    if group is None or everything or (group.kind == "image" and root.store.backend.can_list):
        members = inspecting.opened_members(root)
    elif isinstance(group, StoredImage):  # HTTP can list only what OME names
        members += zip(group.model.paths, _levels(group), strict=True)
    first, *others = (inspecting.of_member(path, member) for path, member in members)
    return first | {"members": others} | ({"ome": ome} if ome else {})


def has_errors(facts: Facts) -> bool:
    is_broken = any("error" in each for each in (facts, *facts["members"]))
    return is_broken or bool(facts.get("ome", {}).get("errors"))
