"""One image of an import, as a grid of pages with what is known of it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyshard.conversion.tiff.calibration import Calibration
from pyshard.conversion.tiff.pages import Page
from pyshard.errors import CorruptDataError
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document

AXES = {
    "T": "t",
    "C": "c",
    "S": "c",
    "E": "c",
    "Z": "z",
    "Y": "y",
    "X": "x",
}  # by tifffile's letter
UNNAMED = "IQ"
_POSITIONS = {"R": "position", "M": "tile", "J": "column", "K": "row"}
_OTHERS = {"H": "lifetime", "A": "angle", "P": "phase", "L": "exposure", "V": "event"}


class Series(NamedTuple):
    pages: np.ndarray  # of Page
    letters: str  # tifffile's, for the axes of `pages` and then the four of a page
    calibration: Calibration
    xml: str | None = None  # OME-XML that describes this image alone

    @classmethod
    def of(
        cls, pages: Sequence[Page], grid: Sequence[tuple[int, str]], calibration: Calibration
    ) -> Series:
        """`grid` has the length and the letter of each axis ahead of a page's."""
        check_alike(pages)
        held = np.empty(len(pages), object)
        held[:] = pages
        grid = [(length, letter) for length, letter in grid if length > 1]
        letters = "".join(letter for _, letter in grid)
        return cls(held.reshape([length for length, _ in grid]), f"{letters}SZYX", calibration)

    @property
    def first(self) -> Page:
        return self.pages.flat[0]  # type: ignore[no-any-return]

    @property
    def shape(self) -> Shape:
        return self.pages.shape + self.first.shape

    def length(self, name: str) -> int:
        """Along one of OME's axes."""
        pairs = zip(self.shape, self.letters, strict=True)
        return math.prod(length for length, letter in pairs if AXES.get(letter) == name)

    @property
    def has_unnamed_axis(self) -> bool:
        return any(n > 1 and a in UNNAMED for n, a in zip(self.shape, self.letters, strict=True))

    def channels(self) -> list[Document]:
        """Returns one for each channel: what the metadata says, over what the pages' tags say."""
        count, told = self.length("c"), self.calibration.channels
        if self.first.shape[0] > 1 and AXES.get(self.letters[-4]) != "c":
            return [{} for _ in range(count)]
        key = tuple(slice(None) if AXES.get(a) == "c" else slice(1) for a in self.letters[:-4])
        tagged = [each for page in self.pages[(*key, ...)].flat for each in page.meaning.channels()]
        if len(tagged) != count:
            tagged = [{} for _ in range(count)]
        if len(told) != count:
            return tagged
        return [
            {key: a[key] for key in a if key != "window" or "label" not in b} | b
            for a, b in zip(tagged, told, strict=True)
        ]

    def split(self, notes: list[str]) -> Iterator[Series]:
        """Yields an image for each position, and each index of an axis that OME-Zarr lacks."""
        dims = [d for d, a in enumerate(self.letters[:-4]) if a not in AXES and a not in UNNAMED]
        if not dims:
            yield self
            return
        names = [(_POSITIONS | _OTHERS).get(self.letters[dim], "index") for dim in dims]
        for name in sorted(set(names) - set(_POSITIONS.values())):
            notes.append(f"{self.first.path}: OME-Zarr has no {name} axis: each is an image")
        letters = "".join(letter for dim, letter in enumerate(self.letters) if dim not in dims)
        is_moved = set(names) & set(_POSITIONS.values())
        origin = {} if is_moved else self.calibration.origin
        pages = np.moveaxis(self.pages, dims, range(len(dims)))
        for index in np.ndindex(pages.shape[: len(dims)]):
            name = ", ".join(f"{name} {n}" for name, n in zip(names, index, strict=True))
            own = self.calibration._replace(name=name, origin=origin)
            yield Series(pages[(*index, ...)], letters, own)


def check_alike(pages: Sequence[Page]) -> None:
    def kind(page: Page) -> str:
        no_data = "" if page.meaning.no_data is None else f" with {page.meaning.no_data} as no data"
        return f"{(*(n for n in page.shape[:2] if n > 1), *page.shape[2:])} {page.dtype}{no_data}"

    first = pages[0]
    for page in {(id(page.coding), id(page.meaning)): page for page in reversed(pages)}.values():
        if kind(page) != kind(first):
            raise CorruptDataError(
                f"{page.path}: it holds {kind(page)}, but {first.path} holds {kind(first)}"
            )


class Dataset(NamedTuple):
    """What one file's metadata describes."""

    series: list[Series]
    paths: set[str]  # of the files that have its pages, absolute
    xml: str | None = None  # OME-XML, with these images first and in their order
