"""A series as the source of a job, with OME's order of axes."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import numpy as np

from pyshard.conversion.file_stamps import FilesSnapshot
from pyshard.conversion.tiff import pages
from pyshard.conversion.tiff.files import FileVersions
from pyshard.conversion.tiff.pages import Catalogue, Page
from pyshard.conversion.tiff.series import AXES, UNNAMED, Series
from pyshard.errors import UnsupportedError
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.jobs.snapshots import Snapshot, StoredObjects
from pyshard.jobs.sources import Source

if TYPE_CHECKING:
    from tifffile import TiffFile

ORDER = "tczyx"
WHOLE_PAGE_BYTES = 16 << 20  # up to here, a second reading leaves the whole page to tifffile


def _names_of(series: Series, notes: list[str]) -> list[str | None]:
    """OME's name for each axis, or None for one of length 1. The axes that a file leaves unnamed
    are z, then t and then c, as far as those are free."""
    sized = zip(series.letters, series.shape, strict=True)
    letters = [letter if n > 1 or letter in "YX" else None for letter, n in sized]
    names = [letter and AXES.get(letter, "?") for letter in letters]
    unnamed, told = names.count("?"), "".join(filter(None, letters))
    free = sorted([name for name in "ztc" if name not in names][:unnamed], key=ORDER.index)
    is_foreign = any(letter not in AXES and letter not in UNNAMED for letter in told)
    if is_foreign or len(free) < unnamed or any(names.count(name) > 1 for name in "yx"):
        raise UnsupportedError(
            f"{series.first.path}: its axes {told} do not fit OME-Zarr's {ORDER}"
        )
    if free not in ([], ["z"]):  # plain pages are a stack, as everywhere
        notes.append(
            f"{series.first.path}: it does not name {unnamed} of its axes, which become "
            f"{' and '.join(free)}"
        )
    guesses = iter(free)
    return [next(guesses) if name == "?" else name for name in names]


class Stack(Source):
    """Several of the series' axes may make up one of its own, as channels and their samples do."""

    copies = 3  # the tile, what is read for it, and a page's part before its values are converted

    def __init__(self, series: Series, files: FileVersions, notes: list[str]) -> None:
        self._series, self._files, self.dtype = series, files, series.first.dtype
        names = _names_of(series, notes)
        self.axes = "".join(name for name in ORDER if name in names)
        self._dims = [[d for d, name in enumerate(names) if name == axis] for axis in self.axes]
        self._order = [d for dims in self._dims for d in dims]
        self._order += [dim for dim, name in enumerate(names) if name is None]
        self._lengths = series.shape
        self.shape = tuple(math.prod(self._lengths[d] for d in dims) for dims in self._dims)
        chunks = (1,) * series.pages.ndim + self._page_chunks(series.first)
        self.chunks = tuple(
            chunks[first] * math.prod(self._lengths[d] for d in rest) for first, *rest in self._dims
        )

    def _page_chunks(self, page: Page) -> Shape:
        return page.chunks

    def _read_page(self, page: Page, box: Box, out: np.ndarray) -> None:
        page.read(box, out)

    def _covering(self, box: Box) -> tuple[Box, Box]:
        """Returns a box of the series that holds one of ours, and that as one of ours."""
        inner, outer = list(boxes.whole(self._lengths)), []
        for wanted, (first, *rest) in zip(box, self._dims, strict=True):
            each = math.prod(self._lengths[dim] for dim in rest)
            inner[first] = range(wanted.start // each, -(-wanted.stop // each))
            outer.append(range(inner[first].start * each, inner[first].stop * each))
        return tuple(inner), tuple(outer)

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        for box, out in parts:
            inner, outer = self._covering(box)
            is_direct = outer == box and out.flags.c_contiguous
            values = out if is_direct else np.empty(boxes.shape_of(outer), self.dtype)
            view = values.reshape([len(inner[dim]) for dim in self._order])
            view = view.transpose(np.argsort(self._order).tolist())
            grid = self._series.pages[boxes.key_of(inner[:-4])]
            for position in np.ndindex(grid.shape):
                self._read_page(grid[position], inner[-4:], view[position])
            if not is_direct:
                out[...] = values[boxes.key_of(box, outer)]

    def snapshot(self) -> FilesSnapshot:
        paths = {page.path for page in self._series.pages.flat}
        self._files.add(paths)  # tifffile resolves links
        return FilesSnapshot({path: self._files.stamps[path] for path in sorted(paths)})

    def by_cell(self, snapshot: Snapshot, cell: Shape) -> dict[Shape, StoredObjects]:
        """A cell depends on which pages it has, in which order, and on their files' versions."""
        assert isinstance(snapshot, FilesSnapshot)

        @functools.cache
        def objects(grid: Box) -> StoredObjects:
            held = self._series.pages[boxes.key_of(grid)].flat
            digest = hash(tuple((snapshot.by_path[p.path], p.tags_at, p.shift) for p in held))
            found = StoredObjects(0)
            found.add((digest % (1 << 64),))
            return found

        whole = boxes.whole(self.shape)
        return {
            each: objects(self._covering(boxes.overlap(boxes.cell_box(each, cell), whole))[0][:-4])
            for each in boxes.positions(boxes.cells_of(whole, cell))
        }


class SecondReading(Stack):
    """For `verify`. It opens each file anew, and uses none of the offsets and decoders that the
    copy had. tifffile itself puts together any page that is not large."""

    is_concurrent = False
    _file: TiffFile | None = None

    def _page_chunks(self, page: Page) -> Shape:
        is_small = math.prod(page.shape) * page.dtype.itemsize <= WHOLE_PAGE_BYTES
        return page.shape if is_small else page.chunks

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        try:
            super().read(parts)
        finally:
            self.close()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _read_page(self, page: Page, box: Box, out: np.ndarray) -> None:
        with pages.naming(page.path):
            if self._file is None or self._file.filehandle.path != page.path:
                self.close()
                self._file = pages.open_file(page.path, is_checked=True)
            file = self._file
            is_mended = file.is_lsm or file.is_ndpi  # by tifffile, when it opens the file
            tags = file.pages[page.number] if is_mended else pages.page_at(file, page.tags_at)
            again, whole = Catalogue().page(tags, {}, True, page.shift), None
            again.meaning = page.meaning
            if not page.shift and tags.nbytes <= WHOLE_PAGE_BYTES:
                whole = tags.asarray(squeeze=False, maxworkers=1)
                whole = np.moveaxis(whole, 4, 0).reshape(again.coding.shape)
            again.read(box, out, whole)
