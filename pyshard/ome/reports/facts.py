"""What `pyshard info` and a notebook show of OME-Zarr, as plain values."""

from __future__ import annotations

from typing import Any

from pyshard.arrays import Array
from pyshard.errors import PyshardError, UnsupportedError
from pyshard.ome.labels import label_names
from pyshard.ome.node import OmeNode, attempt
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.spec.plates import PlateModel

Facts = dict[str, Any]


def opened_levels(image: Pyramid) -> list[Array | PyshardError]:
    return image.node.cache.map(lambda number: attempt(lambda: image[number]), range(len(image)))


def of_levels(image: Pyramid) -> list[Facts]:
    """A level that cannot be opened has an "error". Unreadable transformations are None."""
    paths, found = image.node.model.paths, attempt(image.placements)
    placements = [None] * len(paths) if isinstance(found, PyshardError) else found
    return [
        {"path": path, "scale": at and at.scale, "translation": at and at.translation}
        | (
            {"shape": a.shape, "dtype": str(a.dtype), "chunks": a.chunks, "shards": a.shards}
            if isinstance(a, Array)
            else {"error": str(a)}
        )
        for path, at, a in zip(paths, placements, opened_levels(image), strict=True)
    ]


def of_image(image: Pyramid) -> Facts:
    levels = of_levels(image)
    channels = attempt(lambda: [channel._asdict() for channel in image.channels])
    labels = attempt(lambda: list(label_names(image.node)))
    errors = [
        str(each)
        for each in (channels, labels, attempt(image.placements))
        if isinstance(each, PyshardError) and not isinstance(each, UnsupportedError)
    ]
    return {
        "name": image.node.model.name,
        "axes": [axis._asdict() for axis in image.axes],
        "levels": levels,
        "channels": channels if isinstance(channels, list) else [],
        "labels": labels if isinstance(labels, list) else [],
        "errors": errors + [level["error"] for level in levels if "error" in level],
    }


def of_plate(plate: OmeNode[PlateModel]) -> Facts:
    """What its own document says."""
    model = plate.model
    with plate.located():
        acquisitions = model.acquisitions()
    return {
        "name": model.name,
        "rows": model.rows,
        "columns": model.columns,
        "acquisitions": [each._asdict() for each in acquisitions],
        "wells": [
            {"path": p, "row": row, "column": column} for p, (row, column) in model.wells.items()
        ],
    }
