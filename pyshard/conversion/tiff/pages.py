"""Opens TIFF files, checks that they are whole, and reads boxes of their pages."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import re
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pyshard.errors import CorruptDataError, LimitError, PyshardError, require
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.stores.scratch import named_errors

# A header may declare this many bytes of pixels, and MOST_EXPANSION for each byte of the file.
ALWAYS_ALLOWED_BYTES = 256 << 20
MOST_EXPANSION = 1 << 17  # an empty tile of 1 MiB takes 8 bytes
ALWAYS_ALLOWED_PLANES = 1 << 20  # in OME-XML, and one more for each 16 bytes of the file

_PIXELS = re.compile(r"<(?:\w+:)?Pixels\s[^<>]*")
_PLANE_COUNT = re.compile(r"""\sSize[ZCT]\s*=\s*["']\s*\+?(\d+)""")


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """tifffile and its decoders raise many kinds of error, and seldom name the file."""
    try:
        with named_errors(path):
            yield
    except PyshardError:
        raise
    except Exception as error:
        raise CorruptDataError(f"{path}: cannot read it as a TIFF: {error}") from None


def open_file(path: str) -> Any:
    """tifffile reads what there is of a truncated file. Here that is an error."""
    tifffile = require("tifffile", "tiff", "reading TIFF")
    with naming(path), contextlib.ExitStack() as stack:
        file = stack.enter_context(tifffile.TiffFile(path))
        if not len(file.pages):
            raise CorruptDataError(f"{path}: it is truncated: it has no page")
        file.filehandle.seek(file.pages.next_page_offset)
        (following,) = struct.unpack(
            file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize)
        )
        if following + file.tiff.tagnosize > file.filehandle.size:
            raise CorruptDataError(f"{path}: it is truncated after {len(file.pages)} pages")
        _check_planes(file, path)
        stack.pop_all()
    return file


def _check_planes(file: Any, path: str) -> None:
    """tifffile makes a list of all planes that OME-XML declares, before it looks for them."""
    xml = (file.is_ome and file.ome_metadata) or ""
    count = sum(math.prod(map(int, _PLANE_COUNT.findall(tag))) for tag in _PIXELS.findall(xml))
    if count > (most := ALWAYS_ALLOWED_PLANES + file.filehandle.size // 16):
        raise LimitError(f"{path}: its {count} planes exceed the limit of {most} for its size")


def check_declared_size(all_series: list[Any], paths: Iterable[str]) -> None:
    """Headers must not ask for far more work than the files could hold."""
    paths = sorted(paths)
    stored = sum(map(os.path.getsize, paths))
    declared = sum(
        max(math.prod(each.shape), math.prod(segment_shape(each))) * each.dtype.itemsize
        for each in all_series
    )
    if declared > (most := ALWAYS_ALLOWED_BYTES + MOST_EXPANSION * stored):
        raise LimitError(
            f"{paths[0]}: it declares {declared} bytes of pixels, which exceed the limit of {most} "
            f"for {stored} bytes of TIFF"
        )


def check_whole(series: Any, path: str) -> None:
    if series.dataoffset is not None:
        ends = [(series.parent, series.dataoffset + series.nbytes)]
    elif any(page is None for page in series):
        raise CorruptDataError(
            f"{path}: some of its planes are missing, or the files that hold them"
        )
    else:
        ends = [
            (
                page.parent,
                max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0),
            )
            for page in series
        ]
    for file, end in ends:
        if end > file.filehandle.size:
            raise CorruptDataError(
                f"{file.filehandle.path}: it is truncated: its pixels end at byte {end}"
            )
    declared = (series.parent.imagej_metadata or {}).get("images", 0)
    if (
        series.parent.is_imagej
        and sum(each.size // each.keyframe.size for each in series.parent.series) < declared
    ):
        raise CorruptDataError(f"{path}: it is truncated: it should have {declared} planes")


def segment_shape(series: Any) -> Shape:
    """What is decoded at once, in the five axes of a page: planar samples, z, y, x and samples."""
    page = series.keyframe
    _, _, length, width, samples = page.shaped
    if series.dataoffset is not None:
        return 1, 1, 1, width, samples
    if page.is_tiled:
        return 1, page.tiledepth, page.tilelength, page.tilewidth, samples
    return 1, 1, min(page.rowsperstrip, length) or length, width, samples


def read(series: Any, number: int, box: Box, out: np.ndarray) -> None:
    """A box of a series' page, in those five axes."""
    if series.dataoffset is not None:
        return _read_rows(series, number, box, out)
    page, key, segment = series[number], series.keyframe, segment_shape(series)
    counts, handle = boxes.divided_up(key.shaped, segment), page.parent.filehandle
    with naming(handle.path), _opened(handle):
        for position in boxes.positions(boxes.cells_of(box, segment)):
            index = int(np.ravel_multi_index(position, counts))
            held = boxes.cell_box(position, segment)
            shared = boxes.overlap(held, box)
            if not page.databytecounts[index]:  # a sparse file
                out[boxes.key_of(shared, box)] = key.nodata
                continue
            handle.seek(page.dataoffsets[index])
            data = handle.read(page.databytecounts[index])
            tables, header = page.jpegtables, key.jpegheader
            values = key.decode(data, index, jpegtables=tables, jpegheader=header)[0]
            out[boxes.key_of(shared, box)] = values[None][boxes.key_of(shared, held)]


@contextlib.contextmanager
def _opened(handle: Any) -> Iterator[None]:
    """tifffile keeps the other files of a series closed."""
    was_closed = handle.closed
    if was_closed:
        handle.open()
    try:
        yield
    finally:
        if was_closed:
            handle.close()


def _read_rows(series: Any, number: int, box: Box, out: np.ndarray) -> None:
    """Of pixels that lie end to end. A large ImageJ stack describes only its first page."""
    shape, handle = series.keyframe.shaped, series.parent.filehandle
    dtype = series.dtype.newbyteorder(series.parent.byteorder)
    row_items = math.prod(shape[3:])
    with naming(handle.path):
        for (i, sample), (j, depth) in itertools.product(enumerate(box[0]), enumerate(box[1])):
            row = ((number * shape[0] + sample) * shape[1] + depth) * shape[2] + box[2].start
            handle.seek(series.dataoffset + row * row_items * dtype.itemsize)
            data = handle.read(len(box[2]) * row_items * dtype.itemsize)
            rows = np.frombuffer(data, dtype).reshape(len(box[2]), *shape[3:])
            out[i, j] = rows[:, *boxes.key_of(box[3:])]


def files_of(file: Any) -> set[str]:
    """An OME-TIFF's XML may name other files."""
    spanning = [series for series in file.series if series.is_multifile]
    others = {page.parent.filehandle.path for series in spanning for page in series if page}
    return {file.filehandle.path} | others
