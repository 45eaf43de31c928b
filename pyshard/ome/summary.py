"""What `pyshard info` and the HTML reprs both show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyshard.errors import PyshardError
from pyshard.ome import survey
from pyshard.ome.image import Image
from pyshard.ome.multiscales import Axis


def axis_text(axis: Axis) -> str:
    details = ", ".join(filter(None, (axis.type, axis.unit)))
    return f"{axis.name} ({details})" if details else axis.name


def numbers(values: Sequence[float] | None) -> str:
    return "-" if values is None else ", ".join(f"{value:.6g}" for value in values)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def levels(image: Image) -> list[dict[str, Any]]:
    """A level that cannot be opened has an "error". Unreadable transformations are None."""
    paths, found = image._model.paths, survey.attempt(image._placements)
    placements = [None] * len(paths) if isinstance(found, PyshardError) else found
    arrays = image._hierarchy.map(
        lambda number: survey.attempt(lambda: image.levels[number]), range(len(paths))
    )
    return [
        {
            "path": path,
            "scale": placed and placed.scale,
            "translation": placed and placed.translation,
        }
        | (
            {"error": str(array)}
            if isinstance(array, PyshardError)
            else {
                "shape": array.shape,
                "dtype": str(array.dtype),
                "chunks": array.chunks,
                "shards": array.shards,
            }
        )
        for path, placed, array in zip(paths, placements, arrays, strict=True)
    ]
