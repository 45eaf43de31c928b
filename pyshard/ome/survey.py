"""`describe()`: every image's shapes and type, in as many rounds as the hierarchy is deep."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from pyshard.errors import PyshardError
from pyshard.format import documents, dtypes, v2
from pyshard.format.boxes import Shape
from pyshard.format.model import shape_field
from pyshard.ome.multiscales import check_dimensions
from pyshard.ome.tree import Hierarchy
from pyshard.stores.location import join

if TYPE_CHECKING:
    from pyshard.ome.image import Image

T = TypeVar("T")
Found = Iterable[tuple[str, "Image | PyshardError"]]


class Row(NamedTuple):
    path: str
    shapes: tuple[Shape, ...]  # one for each level; empty after an error
    dtype: np.dtype | None  # of the first level
    error: str | None = None


class Outline(NamedTuple):
    """As much of an image's metadata as its row needs."""

    paths: tuple[str, ...]
    ndim: int | None


class Level(NamedTuple):
    shape: Shape
    dtype: np.dtype


def attempt(function: Callable[[], T]) -> T | PyshardError:
    try:
        return function()
    except PyshardError as error:
        return error


def _level(hierarchy: Hierarchy, path: str) -> Level:
    """Leaves the codecs alone: parsing them would take longer than all the rest."""
    document = hierarchy.array_document(path)
    with documents.located(hierarchy.where(path, hierarchy.array_key)):
        if hierarchy.zarr_format == 3:
            dtype = dtypes.from_v3(documents.field(document, "data_type", str | dict))
        elif document.get("dtype") == "|O":
            dtype = v2.parse(document).dtype
        else:
            dtype = dtypes.from_v2(documents.field(document, "dtype", str | list))
        return Level(shape_field(document, "shape", 0), dtype)


class _Survey:
    """Fetches every document, but parses those with the same bytes once."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        self._hierarchy = hierarchy
        self._outlines: dict[bytes, Outline] = {}
        self._levels: dict[bytes, Level] = {}

    def _once(
        self, known: dict[bytes, T], path: str, key: str, parse: Callable[[], T]
    ) -> T | PyshardError:
        """An error names its document, so it is not shared."""
        try:
            if (raw := self._hierarchy.content(path, key)) is None:
                return parse()
            if (parsed := known.get(raw)) is None:
                parsed = parse()
                if self._hierarchy.content(path, key) is raw:  # no thread has changed it
                    known[raw] = parsed
            return parsed
        except PyshardError as error:
            return error

    def _outline(self, image: Image | PyshardError) -> Outline | PyshardError:
        if isinstance(image, PyshardError):
            return image

        def parse() -> Outline:
            model = copy.copy(image)._model  # a handle would keep all that it has parsed
            return Outline(tuple(model.paths), model.ndim)

        return self._once(self._outlines, image._path, self._hierarchy.attributes_key, parse)

    def _level(self, path: str) -> Level | PyshardError:
        hierarchy = self._hierarchy
        return self._once(self._levels, path, hierarchy.array_key, lambda: _level(hierarchy, path))

    def rows(self, found: list[tuple[str, Image | PyshardError]]) -> list[Row]:
        hierarchy, images = self._hierarchy, [image for _, image in found]
        outlines = hierarchy.map(self._outline, images)
        paths = [
            [join(raised(image)._path, path) for path in each.paths]
            if isinstance(each, Outline)
            else []
            for image, each in zip(images, outlines, strict=True)
        ]
        wanted = dict.fromkeys(path for each in paths for path in each)
        arrays = dict(zip(wanted, hierarchy.map(self._level, wanted), strict=True))

        def row(name: str, outline: Outline | PyshardError, paths: list[str]) -> Row:
            try:
                ndim, levels = raised(outline).ndim, []
                for path in paths:
                    levels.append(raised(arrays[path]))
                    check_dimensions(levels[-1].shape, ndim, hierarchy.where(path))
            except PyshardError as error:
                return Row(name, (), None, str(error))
            return Row(name, tuple(level.shape for level in levels), levels[0].dtype)

        return list(map(row, (name for name, _ in found), outlines, paths))


def describe(hierarchy: Hierarchy, found: Found) -> list[Row]:
    survey = _Survey(hierarchy)
    return [row for part in hierarchy.batches(found) for row in survey.rows(part)]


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
