"""`describe()`: every image's shapes and type, in as many rounds as the hierarchy is deep."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pyshard.engine.node_documents import Node
from pyshard.errors import PyshardError
from pyshard.format import documents
from pyshard.format.boxes import Shape
from pyshard.format.metadata import v2
from pyshard.format.model import shape_field
from pyshard.format.types import dtypes
from pyshard.ome.cache import DocumentCache
from pyshard.ome.node import IMAGE, ImageNode, OmeNode, attempt, raised
from pyshard.ome.pyramid import UNFINISHED
from pyshard.ome.spec.multiscales import check_dimensions
from pyshard.stores.location import join

# Each image by its path, and in their place whatever could not list its own.
FoundImages = Iterable[tuple[str, ImageNode | PyshardError]]


class Row(NamedTuple):
    """What `describe()` tells of one image. `error` is None if the image is whole."""

    path: str
    shapes: tuple[Shape, ...]  # one for each level; empty if the image cannot be read
    dtype: np.dtype | None  # of the first level
    error: str | None = None


class Outline(NamedTuple):
    """As much of an image's metadata as its row needs."""

    paths: tuple[str, ...]
    ndim: int | None
    is_unfinished: bool


class LevelOutline(NamedTuple):
    shape: Shape
    dtype: np.dtype


def _level_outline(level: Node) -> LevelOutline:
    """Leaves the codecs alone: parsing them would take longer than all the rest."""
    document = level.document
    with documents.located(level.where):
        if level.zarr_format == 3:
            dtype = dtypes.from_v3(documents.field(document, "data_type", str | dict))
        elif document.get("dtype") == "|O":
            dtype = v2.parse(document).dtype
        else:
            dtype = dtypes.from_v2(documents.field(document, "dtype", str | list))
        return LevelOutline(shape_field(document, "shape", 0), dtype)


class _Describer:
    """Fetches every document, but parses those with the same bytes once. An error names its
    document, so it is not shared."""

    def __init__(self, cache: DocumentCache) -> None:
        self._cache = cache
        self._outlines: dict[bytes | None, Outline] = {}
        self._levels: dict[bytes | None, LevelOutline] = {}

    def _outline(self, found: ImageNode | PyshardError) -> Outline:
        image = OmeNode(self._cache, IMAGE, raised(found).path)  # `found` would keep what it parses
        if (outline := self._outlines.get(raw := image.raw)) is None:
            outline = Outline(tuple(image.model.paths), image.model.ndim, image.is_unfinished)
            if image.raw is raw:  # no thread has changed it
                self._outlines[raw] = outline
        return outline

    def _level(self, path: str) -> LevelOutline:
        if (outline := self._levels.get(raw := self._cache.array_bytes(path))) is None:
            outline = self._levels[raw] = _level_outline(self._cache.parse_array(path, raw))
        return outline

    def rows(self, found: list[tuple[str, ImageNode | PyshardError]]) -> list[Row]:
        cache, images = self._cache, [image for _, image in found]
        outlines = cache.map(lambda image: attempt(lambda: self._outline(image)), images)
        paths = [
            [join(raised(image).path, path) for path in each.paths]
            if isinstance(each, Outline)
            else []
            for image, each in zip(images, outlines, strict=True)
        ]
        wanted = dict.fromkeys(path for each in paths for path in each)
        fetched = cache.map(lambda path: attempt(lambda: self._level(path)), wanted)
        arrays = dict(zip(wanted, fetched, strict=True))

        def row(name: str, outline: Outline | PyshardError, paths: list[str]) -> Row:
            try:
                outline, levels = raised(outline), []
                for path in paths:
                    levels.append(raised(arrays[path]))
                    check_dimensions(levels[-1].shape, outline.ndim, cache.where(path))
            except PyshardError as error:
                return Row(name, (), None, str(error))
            shapes = tuple(level.shape for level in levels)
            return Row(name, shapes, levels[0].dtype, UNFINISHED if outline.is_unfinished else None)

        return list(map(row, (name for name, _ in found), outlines, paths))


def describe(cache: DocumentCache, images: FoundImages) -> list[Row]:
    describer = _Describer(cache)
    return [row for part in cache.batches(images) for row in describer.rows(part)]


def usual(rows: Sequence[Row]) -> Row | None:
    """The first row with the shapes and the type that most rows have."""
    good = [row for row in rows if not row.error]
    counts = Counter((row.shapes, row.dtype) for row in good)
    return max(good, key=lambda row: counts[row.shapes, row.dtype], default=None)


def differs(row: Row, usual: Row | None) -> bool:
    return bool(usual and not row.error and (row.shapes, row.dtype) != (usual.shapes, usual.dtype))
