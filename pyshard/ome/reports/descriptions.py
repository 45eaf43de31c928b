"""`describe()`: every image's shapes and type, in as many rounds as the hierarchy is deep."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from pyshard.errors import PyshardError
from pyshard.format import documents, dtypes, v2
from pyshard.format.boxes import Shape
from pyshard.format.model import shape_field
from pyshard.ome.cache import DocumentCache
from pyshard.ome.node import raised
from pyshard.ome.pyramid import StoredImage
from pyshard.ome.spec.multiscales import check_dimensions
from pyshard.ome.stored.consolidated_view import ConsolidatedView
from pyshard.ome.stored.containers import Stored
from pyshard.stores.location import join

T = TypeVar("T")


class Row(NamedTuple):
    path: str
    shapes: tuple[Shape, ...]  # one for each level; empty after an error
    dtype: np.dtype | None  # of the first level
    error: str | None = None


class Outline(NamedTuple):
    """As much of an image's metadata as its row needs."""

    paths: tuple[str, ...]
    ndim: int | None


class LevelOutline(NamedTuple):
    shape: Shape
    dtype: np.dtype


def _level(cache: DocumentCache, path: str) -> LevelOutline:
    """Leaves the codecs alone: parsing them would take longer than all the rest."""
    document = cache.array_document(path)
    with documents.located(cache.where(path, cache.array_key)):
        if cache.zarr_format == 3:
            dtype = dtypes.from_v3(documents.field(document, "data_type", str | dict))
        elif document.get("dtype") == "|O":
            dtype = v2.parse(document).dtype
        else:
            dtype = dtypes.from_v2(documents.field(document, "dtype", str | list))
        return LevelOutline(shape_field(document, "shape", 0), dtype)


class _Describer:
    """Fetches every document, but parses those with the same bytes once."""

    def __init__(self, cache: DocumentCache) -> None:
        self._cache = cache
        self._outlines: dict[bytes, Outline] = {}
        self._levels: dict[bytes, LevelOutline] = {}

    def _once(
        self, known: dict[bytes, T], path: str, key: str, parse: Callable[[], T]
    ) -> T | PyshardError:
        """An error names its document, so it is not shared."""
        try:
            if (raw := self._cache.content(path, key)) is None:
                return parse()
            if (parsed := known.get(raw)) is None:
                parsed = parse()
                if self._cache.content(path, key) is raw:  # no thread has changed it
                    known[raw] = parsed
            return parsed
        except PyshardError as error:
            return error

    def _outline(self, image: StoredImage | PyshardError) -> Outline | PyshardError:
        if isinstance(image, PyshardError):
            return image

        def parse() -> Outline:
            model = StoredImage(
                image.cache, image.path
            ).model  # a handle would keep all that it has parsed
            return Outline(tuple(model.paths), model.ndim)

        return self._once(self._outlines, image.path, self._cache.attributes_key, parse)

    def _level(self, path: str) -> LevelOutline | PyshardError:
        cache = self._cache
        return self._once(self._levels, path, cache.array_key, lambda: _level(cache, path))

    def rows(self, found: list[tuple[str, StoredImage | PyshardError]]) -> list[Row]:
        cache, images = self._cache, [image for _, image in found]
        outlines = cache.map(self._outline, images)
        paths = [
            [join(raised(image).path, path) for path in each.paths]
            if isinstance(each, Outline)
            else []
            for image, each in zip(images, outlines, strict=True)
        ]
        wanted = dict.fromkeys(path for each in paths for path in each)
        arrays = dict(zip(wanted, cache.map(self._level, wanted), strict=True))

        def row(name: str, outline: Outline | PyshardError, paths: list[str]) -> Row:
            try:
                ndim, levels = raised(outline).ndim, []
                for path in paths:
                    levels.append(raised(arrays[path]))
                    check_dimensions(levels[-1].shape, ndim, cache.where(path))
            except PyshardError as error:
                return Row(name, (), None, str(error))
            return Row(name, tuple(level.shape for level in levels), levels[0].dtype)

        return list(map(row, (name for name, _ in found), outlines, paths))


def describe(group: Stored, verify: bool) -> list[Row]:
    if not verify:
        group = type(group)(ConsolidatedView(group.cache), group.path)
    describer = _Describer(group.cache)
    return [r for part in group.cache.batches(group.find_images()) for r in describer.rows(part)]


def usual(rows: Sequence[Row]) -> Row | None:
    """The first row with the shapes and the type that most rows have."""
    good = [row for row in rows if not row.error]
    counts = Counter((row.shapes, row.dtype) for row in good)
    return max(good, key=lambda row: counts[row.shapes, row.dtype], default=None)


def differs(row: Row, usual: Row | None) -> bool:
    return bool(usual and not row.error and (row.shapes, row.dtype) != (usual.shapes, usual.dtype))
