"""`describe()`: every image's shapes and type, in as many rounds as the hierarchy is deep."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from pyshard.boxes import Shape
from pyshard.errors import PyshardError
from pyshard.metadata import documents, dtypes, v2
from pyshard.metadata.model import shape_field
from pyshard.ome.hierarchy import Hierarchy
from pyshard.stored import batched

if TYPE_CHECKING:
    from pyshard.ome.image import Image

T = TypeVar("T")

# Parsed metadata is far larger than its row, and if it piles up, the garbage collector runs over
# the whole heap. So only as many images are in hand as keep all requests busy.
IMAGES_PER_REQUEST_SLOT = 8
FEWEST_IMAGES = 64


class Row(NamedTuple):
    path: str
    shapes: tuple[Shape, ...]  # one for each level; empty after an error
    dtype: np.dtype | None  # of the first level
    error: str | None = None


def attempt(function: Callable[[], T]) -> T | PyshardError:
    try:
        return function()
    except PyshardError as error:
        return error


def _shape_and_type(hierarchy: Hierarchy, path: str) -> tuple[Shape, np.dtype]:
    """Leaves the codecs alone: parsing them would take longer than all the rest."""
    document = hierarchy.array_document(path)
    with documents.located(hierarchy.where(path, hierarchy.array_key)):
        if hierarchy.zarr_format == 3:
            dtype = dtypes.from_v3(documents.field(document, "data_type", str | dict))
        elif document.get("dtype") == "|O":
            dtype = v2.parse(document).dtype
        else:
            dtype = dtypes.from_v2(documents.field(document, "dtype", str | list))
        return shape_field(document, "shape", 0), dtype


def describe(hierarchy: Hierarchy, found: list[tuple[str, Image | PyshardError]]) -> list[Row]:
    at_once = max(
        IMAGES_PER_REQUEST_SLOT * hierarchy.store._backend.link.concurrency, FEWEST_IMAGES
    )
    return [row for part in batched(found, at_once) for row in _rows(hierarchy, part)]


def _rows(hierarchy: Hierarchy, found: list[tuple[str, Image | PyshardError]]) -> list[Row]:
    # What is parsed stays with a handle, so copies are used and dropped.
    found = [(n, each if isinstance(each, PyshardError) else copy.copy(each)) for n, each in found]
    images = [image for _, image in found if not isinstance(image, PyshardError)]
    level_paths = hierarchy.map(lambda image: attempt(image._level_paths), images)
    wanted = dict.fromkeys(path for each in level_paths if isinstance(each, list) for path in each)
    answers = hierarchy.map(lambda path: attempt(lambda: _shape_and_type(hierarchy, path)), wanted)
    arrays = dict(zip(wanted, answers, strict=True))
    paths_of = dict(zip(images, level_paths, strict=True))

    def row(name: str, image: Image | PyshardError) -> Row:
        try:
            image, levels = raised(image), []
            for path in raised(paths_of[image]):
                levels.append(raised(arrays[path]))
                image._check_level(path, levels[-1][0])
        except PyshardError as error:
            return Row(name, (), None, str(error))
        return Row(name, tuple(shape for shape, _ in levels), levels[0][1])

    return [row(name, image) for name, image in found]


def raised(answer: T | PyshardError) -> T:
    if isinstance(answer, PyshardError):
        raise answer
    return answer


def usual(rows: Sequence[Row]) -> Row | None:
    """The first row with the shapes and the type that most rows have."""
    good = [row for row in rows if not row.error]
    counts = Counter((row.shapes, row.dtype) for row in good)
    return max(good, key=lambda row: counts[row.shapes, row.dtype], default=None)


def differs(row: Row, usual: Row | None) -> bool:
    return bool(usual and not row.error and (row.shapes, row.dtype) != (usual.shapes, usual.dtype))
