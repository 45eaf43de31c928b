"""The images that one file's metadata describes, and those pages that it leaves out."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from pyshard.conversion.tiff import calibration, ome_tiff, pages
from pyshard.conversion.tiff.calibration import Calibration
from pyshard.conversion.tiff.files import COMPANION, FileVersions
from pyshard.conversion.tiff.pages import Catalogue, Page
from pyshard.conversion.tiff.series import Dataset, Series
from pyshard.errors import CorruptDataError, UnsupportedError

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPageSeries

_MEASURING = ("imagej", "micromanager", "lsm", "stk", "metaseries", "fluoview", "nih", "sis", "sem")
_WITHOUT_LAYOUT = ("generic", "uniform")  # kinds of series


def _layout(series: TiffPageSeries) -> tuple[list[tuple[int, str]], str]:
    """Returns the axes ahead of a page's, and the letters of a page's four."""
    page = series.keyframe
    letters = series.axes.replace("P", "R") if series.kind == "lsm" else series.axes
    axes = [(n, letter) for n, letter in zip(series.shape, letters, strict=True) if n > 1]
    within = [n for n in page.shaped if n > 1]
    split = len(axes) - len(within)
    if [n for n, _ in axes[max(split, 0) :]] != within:  # its metadata reshapes the pages
        return [(series.size // page.size, "Q")], "SZYX"
    grid, own = axes[:split], iter(letter for _, letter in axes[split:])
    planar, depth, y, x, samples = (next(own) if n > 1 else "" for n in page.shaped)
    if not {"Y", "X"} <= {letter for _, letter in grid} | {planar, depth, y, x, samples}:
        y, x = "YX"  # unless the file says otherwise, as for an array that was saved as XYZ
    return grid, f"{planar or samples or 'S'}{depth or 'Z'}{y or 'Q'}{x or 'Q'}"


class Reader:
    """Reads the metadata of one import. `notes` gets what the user must be told."""

    def __init__(self, files: FileVersions, keeps_indices: bool) -> None:
        self._files, self._catalogue = files, Catalogue(keeps_indices)
        self.notes: list[str] = []
        self.cross_checks: list[Callable[[], None]] = []  # for verify

    def dataset(self, path: str) -> Dataset:
        path = os.path.abspath(path)
        if path.lower().endswith(COMPANION):
            found = self._from_xml(path, ome_tiff.companion_text(path))
        else:
            with pages.open_file(path) as file, pages.naming(path):
                found = self._from_file(file, path)
        if not found.series:
            raise CorruptDataError(f"{path}: it holds no image")
        if len(found.series) > 1 or found.series[0].pages.size > 1:  # pages may share their bytes
            declared = sum(math.prod(s.shape) * s.first.dtype.itemsize for s in found.series)
            pages.check_declared_size(declared, sum(map(os.path.getsize, found.paths)), path)
        return found

    def _from_xml(self, path: str, text: str) -> Dataset:
        found, partly_used, check = ome_tiff.read(path, text, self._catalogue, self._files)
        self.cross_checks += [check] if check else []
        series = [each for whole in found.series for each in whole.split(self.notes)]
        for other, used in partly_used.items():
            with pages.open_file(other) as file, pages.naming(other):
                series += self._uncounted(file, {file.pages[number].offset for number in used})
        return found._replace(series=series)

    def _from_file(self, file: TiffFile, path: str) -> Dataset:
        text = ome_tiff.xml_of(file)
        # Micro-Manager's index is surer than its XML, which it writes last.
        if text and not (file.is_micromanager and file.series[0].kind in ("mmstack", "ndtiff")):
            if (found := self._from_xml(path, text)).series:
                return found
            self.notes.append(f"{path}: its OME-XML names no pages, and is left out")
        series, counted = list[Series](), set[int]()
        for number, each in enumerate(file.series):
            whole = self._series(file, each, number == 0)
            series += self._positions(file, whole) if each.kind == "mmstack" else [whole]
            counted |= {
                page.tags_at for page in whole.pages.flat if page.path == file.filehandle.path
            }
            for level in each.levels[1:]:
                # Without a word from the file, tifffile takes any page of half the size for one.
                if each.kind != "generic" or level.keyframe.is_tiled:
                    counted |= {p.offset for p in level if p and len(p.treeindex) == 1}
        series = [each for whole in series for each in whole.split(self.notes)]
        paths = {page.path for each in series for page in each.pages.flat} - {file.filehandle.path}
        self._files.add(paths)
        if file.is_imagej and not file.is_micromanager:
            declared = (file.imagej_metadata or {}).get("images", 0)
            if sum(each.pages.size * each.first.shape[0] for each in series) < declared:
                raise CorruptDataError(f"{path}: it is truncated: it should have {declared} planes")
        xml = text and ome_tiff.for_positions(text, len(series))
        if len(counted) < len(file.pages) and not file.is_mdgel:
            series += self._uncounted(file, counted)
        return Dataset(series, paths | {path}, xml)

    def _pages(self, file: TiffFile, series: TiffPageSeries) -> Iterator[Page]:
        path, key, imagej = file.filehandle.path, series.keyframe, file.imagej_metadata or {}
        is_measured = any(getattr(file, f"is_{flag}") for flag in _MEASURING)
        pages.check_plane_count(count := series.size // key.size, path)
        if series.is_truncated:  # a large ImageJ stack describes only its first page
            for number in range(count):
                yield self._catalogue.page(key, imagej, is_measured, number * key.nbytes)
            return
        for frame in itertools.islice(itertools.chain(series, [None] * count), count):
            if frame is None:
                raise CorruptDataError(
                    f"{path}: some of its planes are missing, or the files that hold them"
                )
            if frame.is_frame and series.kind in _WITHOUT_LAYOUT:  # tifffile looks at only a few
                frame = frame.aspage()
            yield self._catalogue.page(frame, imagej, is_measured)

    def _series(self, file: TiffFile, series: TiffPageSeries, is_main: bool) -> Series:
        path = file.filehandle.path
        if series.transform is not None:
            raise UnsupportedError(f"{path}: the scaled values of {series.kind} are not supported")
        if (function := (file.imagej_metadata or {}).get("cf", 0)) != 0:
            self.notes.append(f"{path}: ImageJ's calibration function {function} is not applied")
        grid, letters = _layout(series)
        own = calibration.read(file, series.keyframe, is_main)
        if not is_main and series.kind not in _WITHOUT_LAYOUT:
            own = own._replace(name=series.name or None)
        found = Series.of(list(self._pages(file, series)), grid, own)
        return found._replace(letters=found.letters[:-4] + letters)

    def _positions(self, file: TiffFile, whole: Series) -> Iterator[Series]:
        """Micro-Manager notes the stage's place with each plane."""
        summary = (file.micromanager_metadata or {})["Summary"]
        counts = (summary.get(key, 1) for key in ("Frames", "Positions", "Slices", "Channels"))
        if whole.pages.size < (planned := math.prod(map(int, counts))):
            self.notes.append(
                f"{file.filehandle.path}: only {whole.pages.size} of the {planned} planes that "
                "Micro-Manager planned were found"
            )
        for each in whole.split(self.notes):
            with contextlib.ExitStack() as stack:
                is_here = (path := each.first.path) == file.filehandle.path
                holder = file if is_here else stack.enter_context(pages.open_file(path))
                own = calibration.read(file, pages.page_at(holder, each.first.tags_at), True)
            yield each._replace(calibration=own._replace(name=own.name or each.calibration.name))

    def _uncounted(self, file: TiffFile, counted: set[int]) -> list[Series]:
        """Returns an image for each kind of page that is neither counted nor a smaller copy."""
        kinds: dict[tuple[object, ...], list[Page]] = {}
        for frame in file.pages:
            if frame.offset and frame.offset not in counted:
                tags = frame.aspage()
                if tags.size and not tags.is_reduced:
                    page = self._catalogue.page(tags, {}, False)
                    kinds.setdefault((page.shape, page.dtype), []).append(page)
        if count := sum(map(len, kinds.values())):
            self.notes.append(
                f"{file.filehandle.path}: its metadata does not count {count} of its pages, so "
                "they are imported as further images"
            )
        own = Calibration(name="uncounted pages")
        return [Series.of(each, [(len(each), "I")], own) for each in kinds.values()]
