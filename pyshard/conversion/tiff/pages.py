"""Opens TIFF files, notes where their pages lie, and reads boxes of those.

A box of a page has four axes: samples, z, y and x. No file stays open between reads.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import itertools
import logging
import math
import os
import struct
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from pyshard.conversion.tiff.values import Meaning
from pyshard.errors import CorruptDataError, LimitError, PyshardError, UnsupportedError, require
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.stores.scratch import named_errors

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffFrame, TiffPage

# A header may declare this many bytes of pixels, and MOST_EXPANSION for each byte of the file.
ALWAYS_ALLOWED_BYTES = 256 << 20
MOST_EXPANSION = 1 << 17  # an empty tile of 1 MiB takes 8 bytes
ALWAYS_ALLOWED_PLANES = 1 << 20  # and one more for each 16 bytes of the file
PIECE_ITEMS = 1 << 18  # whose values are converted at once


_is_decoding = contextvars.ContextVar("is_decoding", default=False)


def _refuse_damage(record: logging.LogRecord) -> bool:
    """tifffile pads a strip or a tile that decodes short with zeros, and only logs an error."""
    if record.levelno >= logging.ERROR and _is_decoding.get():
        raise ValueError(record.getMessage().removesuffix(" padded"))
    return True


logging.getLogger("tifffile").addFilter(_refuse_damage)


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    token = _is_decoding.set(True)
    try:
        yield
    finally:
        _is_decoding.reset(token)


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


def open_file(path: str, is_checked: bool = False) -> TiffFile:
    tifffile = require("tifffile", "tiff", "reading TIFF")
    with naming(path), contextlib.ExitStack() as stack:
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError("it is no regular file")
        # OME-XML is followed in ome_tiff.py, so tifffile must not open the files that it names.
        file: TiffFile = stack.enter_context(tifffile.TiffFile(path, is_ome=False))
        if not is_checked:
            _check_chain(file, path)
        stack.pop_all()
    return file


def _check_chain(file: TiffFile, path: str) -> None:
    """tifffile reads what there is of a truncated file. Here that is an error."""
    if not len(file.pages):
        raise CorruptDataError(f"{path}: it is truncated: it has no page")
    handle, form = file.filehandle, file.tiff
    handle.seek(file.pages.next_page_offset or 0)
    (following,) = struct.unpack(form.offsetformat, handle.read(form.offsetsize))
    if following + form.tagnosize > handle.size:
        raise CorruptDataError(f"{path}: it is truncated after {len(file.pages)} pages")


@contextlib.contextmanager
def held_open(file: TiffFile) -> Iterator[None]:
    """tifffile keeps the other files of a series closed."""
    if was_closed := file.filehandle.closed:
        file.filehandle.open()
    try:
        yield
    finally:
        if was_closed:
            file.filehandle.close()


def page_at(file: TiffFile, offset: int) -> TiffPage:
    """Returns the page whose tags lie there, with all of them."""
    with held_open(file):
        file.filehandle.seek(offset)
        page: TiffPage = require("tifffile", "tiff", "reading TIFF").TiffPage(file, index=1)
    return page


def check_plane_count(count: int, path: str) -> None:
    if count > (most := ALWAYS_ALLOWED_PLANES + os.path.getsize(path) // 16):
        raise LimitError(f"{path}: its {count} planes exceed the limit of {most} for its size")


def check_declared_size(declared: int, stored: int, path: str) -> None:
    """Headers must not ask for far more work than the files could hold."""
    if declared > (most := ALWAYS_ALLOWED_BYTES + MOST_EXPANSION * stored):
        raise LimitError(
            f"{path}: it declares {declared} bytes of pixels, which exceed the limit of {most} "
            f"for {stored} bytes of TIFF"
        )


class Coding(NamedTuple):
    """How a page is stored. Many share one."""

    shape: Shape
    segment: Shape  # a strip or a tile, or a row of pixels that lie end to end
    dtype: np.dtype  # in the file's byte order
    decode: Callable[..., Any] | None  # None for pixels that lie end to end
    jpeg_header: bytes | None
    absent: Any  # the value of a segment that is not stored


def _coding(key: TiffPage) -> Coding:
    planar, depth, length, width, samples = key.shaped
    shape = planar * samples, depth, length, width
    dtype = np.dtype(key.dtype).newbyteorder(key.parent.byteorder)
    if key.is_final:
        return Coding(shape, (samples, 1, 1, width), dtype, None, None, 0)
    segment = samples, 1, min(key.rowsperstrip, length) or length, width
    if key.is_tiled:
        segment = samples, key.tiledepth, key.tilelength, key.tilewidth
    return Coding(shape, segment, dtype, key.decode, key.jpegheader, key.nodata)


@dataclasses.dataclass(slots=True, eq=False)
class Page:
    """Where a page lies. It is read as its tags say that it is meant."""

    path: str
    number: int  # in its file
    tags_at: int  # the offset of its tags, or of those of the page that it follows
    shift: int  # how far its pixels lie behind those that these tags describe
    coding: Coding
    meaning: Meaning
    segments: int | np.ndarray  # the offset of pixels that lie end to end, or offsets and sizes
    jpeg_tables: bytes | None

    def _upright(self, stored: Shape) -> Shape:
        return (*stored[:2], *stored[:1:-1]) if self.meaning.is_transposed else stored

    @property
    def shape(self) -> Shape:
        return len(self.meaning.blank), *self._upright(self.coding.shape)[1:]

    @property
    def chunks(self) -> Shape:
        samples, *rest = self._upright(self.coding.segment)
        return self.shape[0] if self.meaning.steps else samples, *rest

    @property
    def dtype(self) -> np.dtype:
        return self.meaning.blank.dtype

    def read(self, box: Box, out: np.ndarray, whole: np.ndarray | None = None) -> None:
        """`whole` has all its stored values, if they were decoded already."""
        meaning, shape = self.meaning, self.coding.shape
        if meaning.is_transposed:
            box, out = (*box[:2], box[3], box[2]), out.swapaxes(2, 3)
        for dim, is_flipped in enumerate(meaning.flips, 2):
            if is_flipped:
                mirrored = range(shape[dim] - box[dim].stop, shape[dim] - box[dim].start)
                box, out = boxes.with_axis(box, dim, mirrored), np.flip(out, dim)
        samples, stored = boxes.key_of(box)[0], out
        if meaning.steps:
            box = boxes.with_axis(box, 0, range(shape[0]))
            stored = np.empty(boxes.shape_of(box), meaning.stored)
        if whole is not None:
            stored[...] = whole[boxes.key_of(box)]
        else:
            with naming(self.path), open(self.path, "rb") as file, _decoding():
                (self._decode if self.coding.decode else self._read_rows)(file, box, stored)
        if meaning.steps:
            piece = boxes.slab((1, 1, 1), stored.shape[1:], PIECE_ITEMS, range(3))
            for part in map(boxes.key_of, boxes.cut(boxes.whole(stored.shape[1:]), piece)):
                out[:, *part] = meaning.apply(stored[:, *part])[samples]

    def _decode(self, file: BinaryIO, box: Box, out: np.ndarray) -> None:
        coding = self.coding
        assert coding.decode and isinstance(self.segments, np.ndarray)
        counts = boxes.divided_up(coding.shape, coding.segment)
        for position in boxes.positions(boxes.cells_of(box, coding.segment)):
            index = int(np.ravel_multi_index(position, counts))
            held = boxes.cell_box(position, coding.segment)
            shared, (offset, size) = boxes.overlap(held, box), self.segments[:, index].tolist()
            if not size:  # a sparse file
                out[boxes.key_of(shared, box)] = coding.absent
                continue
            file.seek(offset)
            values, corner, _ = coding.decode(
                file.read(size), index, jpegtables=self.jpeg_tables, jpegheader=coding.jpeg_header
            )
            if corner[1:4] != tuple(axis.start for axis in held[1:]):
                raise ValueError(f"its strip or tile {index} is not where its tags say")
            out[boxes.key_of(shared, box)] = np.moveaxis(values, 3, 0)[boxes.key_of(shared, held)]

    def _read_rows(self, file: BinaryIO, box: Box, out: np.ndarray) -> None:
        (_, depth, length, width), dtype = self.coding.shape, self.coding.dtype
        samples = self.coding.segment[0]
        step = max(PIECE_ITEMS * 4 // (width * samples), 1)
        planes = range(1) if samples > 1 else box[0]
        for plane, z, y in itertools.product(planes, box[1], box[2][::step]):
            ys = range(y, min(y + step, box[2].stop))
            row, row_bytes = (plane * depth + z) * length + y, width * samples * dtype.itemsize
            file.seek(int(self.segments) + row * row_bytes)
            items = np.frombuffer(file.read(len(ys) * row_bytes), dtype)
            held = range(plane, plane + samples), range(z, z + 1), ys, range(width)
            shared = boxes.overlap(held, box)
            rows = np.moveaxis(items.reshape(1, len(ys), width, samples), 3, 0)
            out[boxes.key_of(shared, box)] = rows[boxes.key_of(shared, held)]


class Catalogue:
    """Makes the Pages of one import, which share what they have in common."""

    def __init__(self, keeps_indices: bool = False) -> None:
        self._keeps_indices = keeps_indices
        self._codings: dict[Hashable, Coding] = {}
        self._meanings: dict[Meaning, Meaning] = {}
        self._last: tuple[TiffPage, Coding, Meaning] | None = None

    def _shared(
        self, key: TiffPage, imagej: Mapping[str, Any], is_measured: bool
    ) -> tuple[Coding, Meaning]:
        if self._last is None or self._last[0] is not key:
            with held_open(key.parent):
                is_measured |= self._keeps_indices and key.photometric == 3
                meaning = Meaning.of(key, imagej, is_measured)
                if key.is_subsampled and meaning.ycbcr and key.compression in (1, 5, 8, 32773):
                    raise UnsupportedError(
                        f"{key.parent.filehandle.path}: its chroma is subsampled without JPEG"
                    )
                name = key.hash, key.is_final, key.is_jfif, key.jpegheader, meaning.stored_no_data
                if name not in self._codings:
                    self._codings[name] = _coding(key)
            self._last = key, self._codings[name], self._meanings.setdefault(meaning, meaning)
        return self._last[1:]

    def page(
        self,
        frame: TiffPage | TiffFrame,
        imagej: Mapping[str, Any],
        is_measured: bool,
        shift: int = 0,
    ) -> Page:
        """Checks that the file holds all of it. `shift` is for pixels that have no tags."""
        key, handle = frame.keyframe, frame.parent.filehandle
        assert key is not None
        coding, meaning = self._shared(key, imagej, is_measured)
        size = max(math.prod(coding.shape), math.prod(coding.segment))
        check_declared_size(size * coding.dtype.itemsize, handle.size, handle.path)
        segments: int | np.ndarray
        if coding.decode is None:
            segments = int(frame.dataoffsets[0]) + shift
            end = segments + key.nbytes if frame.dataoffsets[0] else handle.size + 1
        else:
            segments = np.array([frame.dataoffsets, frame.databytecounts], "u8")
            count = math.prod(boxes.divided_up(coding.shape, coding.segment))
            if shift or segments.shape[1] < count:
                raise CorruptDataError(f"{handle.path}: some of its strips or tiles are missing")
            end = int(segments.sum(0).max())
            segments = segments.astype(np.min_scalar_type(end))
        if end > handle.size:
            raise CorruptDataError(f"{handle.path}: it is truncated: its pixels end at byte {end}")
        tags_at = frame.offset
        if not tags_at:  # tifffile has worked out where it lies
            tags_at, shift = key.offset, frame.dataoffsets[0] - key.dataoffsets[0]
        place = handle.path, frame.index, tags_at, shift
        return Page(*place, coding, meaning, segments, frame.jpegtables)
