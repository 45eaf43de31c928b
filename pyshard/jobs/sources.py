"""What a job reads from, and the sources that are arrays of other libraries.

A new kind of source sets `shape`, `dtype` and `chunks`, and implements `read`. All else has a
default, and only lets a job do less work or notice a change.
"""

from __future__ import annotations

import abc
import copy
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.model import ArrayMetadata
from pyshard.format.types.values import exact_piece, exact_values, numpy_dtype
from pyshard.jobs.snapshots import Snapshot, StoredObjects
from pyshard.jobs.tasks import TaskBudget
from pyshard.stores import Location

VARIABLE_ITEM_BYTES = 256  # a guess, with the Python objects


def item_bytes(dtype: np.dtype) -> int:
    return VARIABLE_ITEM_BYTES if dtype.kind in "TO" else dtype.itemsize


def same_items(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Compares bit for bit, whatever their byte order, so that NaNs and the sign of zero count."""
    if a.dtype.kind in "TO":
        return np.asarray(a == b)
    size = a.dtype.itemsize
    bits = f"u{size}" if size in (1, 2, 4, 8) else f"V{size}"
    return np.asarray(a.view(bits) == b.astype(a.dtype, copy=False).view(bits))


def is_fill_of(target: ArrayMetadata, value: np.ndarray | None) -> bool:
    """Whether a value, when it is cast, is what the target reads as where nothing is stored."""
    if target.fill_is_null or value is None:
        return False
    try:
        with warnings.catch_warnings(action="ignore"):  # the copy itself warns of a bad cast
            return bool(same_items(target.fill, exact_values(value, target.dtype, None)))
    except (TypeError, ValueError, OverflowError):
        return False


class Buffer:
    """Memory that is used again for one box after another, so that it is faulted in once."""

    def __init__(self, dtype: np.dtype) -> None:
        self._items = np.empty(0, dtype)

    def shaped(self, box: Box) -> np.ndarray:
        if len(self._items) < (size := boxes.size_of(box)):
            dtype, self._items = self._items.dtype, self._items[:0].copy()  # freed first
            self._items = np.empty(size, dtype)
        return self._items[:size].reshape(boxes.shape_of(box))


class StoredParts(NamedTuple):
    """Boxes that do not overlap, each within one chunk, and what all other items are."""

    boxes: Iterator[Box]
    fill: np.ndarray  # with no dimensions, in the source's type


class Source(abc.ABC):
    """An array that a job reads one box at a time."""

    shape: Shape
    dtype: np.dtype
    chunks: Shape  # what it loads at once, however little of that is asked for
    values: np.ndarray | None = None  # all of it, if it lies in memory as a plain array
    is_concurrent = True  # several threads may read it at once
    is_portable = False  # it can be sent to the workers of a cluster, and read there
    is_remote = False  # reading it is mostly waiting
    copies = 1  # how many times its size a box takes up while it is read
    skips_empty = False  # where it has nothing stored, the target needs nothing
    decodes_in_place = False  # a buffer that is exactly one of its chunks saves a copy

    @abc.abstractmethod
    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        """Fills each buffer from its box. A buffer's type may be another than the source's."""

    # While a job is planned

    def for_target(self, target: ArrayMetadata) -> Source:
        """Returns it as the source of an array that may have another type and fill value."""
        return self

    def load(self, target: ArrayMetadata) -> np.ndarray:
        """Returns all of it, in the target's type."""
        values = np.empty(self.shape, target.dtype)
        if values.size:
            self.read([(boxes.whole(self.shape), values)])
        return values

    def snapshot(self) -> Snapshot | None:
        """Lists what it has stored now, and in which versions. None if it cannot tell."""
        return None

    def by_cell(self, snapshot: Snapshot, cell: Shape) -> dict[Shape, StoredObjects]:
        """Returns the objects that each cell of a grid over this source depends on."""
        return snapshot.objects.by_cell(snapshot.grid, cell)

    def stored_cells(self, cell: Shape, most_keys: int) -> set[Shape] | None:
        """Returns the cells of a grid that are not empty, if a listing of so many keys tells."""
        return None

    def fill(self) -> np.ndarray | None:
        """Returns what it reads as where it has nothing stored. None if it has no such parts."""
        return None

    def stored_parts(self, region: Box) -> StoredParts | None:
        """Returns where a region holds anything, with nothing decoded. None if it cannot tell."""
        return None

    def chunk_around(self, dim: int, index: int) -> range:
        """Returns the neighbours along an axis that are loaded together with one of its items."""
        start = index - index % self.chunks[dim]
        return range(start, min(start + self.chunks[dim], self.shape[dim]))

    @property
    def chunk_bytes(self) -> int:
        """The most that one of libshard's threads works on at a time."""
        return 0

    def weight(self, box: Box) -> int:
        """Returns the bytes that reading a box counts for on a progress bar."""
        return boxes.size_of(box) * self.dtype.itemsize

    # While it runs

    def open(self, memory: int, scratch: Location) -> None:  # noqa: B027
        """Precedes a job's reads. `memory` is the job's, and `scratch` is for temporary files."""

    def close(self) -> None:  # noqa: B027
        """Frees what it has kept since `open`."""

    def for_task(self, share: TaskBudget, objects: StoredObjects | None = None) -> Self:
        """Returns one that may keep what a single task needs. If `objects` are given, it reads
        only those, and fails if one of them has changed."""
        return self

    def is_empty(self, box: Box) -> bool:
        """Whether a box is known, without reading, to hold only the target's fill value."""
        return False


def declared_chunks(data: Any) -> Shape:
    """As Dask, zarr-python, h5py, xarray and tensorstore tell them. Ones where none is told."""
    ones = (1,) * len(data.shape)
    try:
        chunks = getattr(data, "chunks", None)
        if chunks is None and hasattr(data, "encoding"):
            chunks = data.encoding.get("chunksizes") or data.encoding.get("chunks")
        if chunks is None and hasattr(data, "chunk_layout"):
            chunks = data.chunk_layout.read_chunk.shape
        lengths = tuple(
            max(int(max(each) if isinstance(each, tuple | list) else each), 1)
            for each in chunks or ()
        )
    except (TypeError, ValueError, AttributeError, NotImplementedError):  # it means something else
        return ones
    return lengths if len(lengths) == len(ones) else ones


class SlicedSource(Source):
    """Another library's array. It is only ever used from the caller's thread."""

    is_concurrent = False
    copies = 3  # its own chunks, the slice that it makes of them, and our buffer
    _fill: np.ndarray | None = None  # the target's, which masked items may become

    def __init__(self, data: Any) -> None:
        self._data, self.shape, self.dtype = data, tuple(map(int, data.shape)), numpy_dtype(data)
        self.chunks = declared_chunks(data)

    def for_target(self, target: ArrayMetadata) -> Source:
        own = copy.copy(self)
        own._fill = target.fill  # noqa: SLF001
        return own

    def load(self, target: ArrayMetadata) -> np.ndarray:
        return exact_values(self._data, target.dtype, target.fill)

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        for box, out in parts:
            piece = self._data[tuple(slice(axis.start, axis.stop) for axis in box)]
            out[...] = exact_piece(piece, out.shape, self.dtype, out.dtype, self._fill)


class NumpySource(SlicedSource):
    """An array in memory. What is wrong with its values is found before anything is stored."""

    def __init__(self, data: np.ndarray) -> None:
        self._data, self.shape, self.dtype = data, data.shape, data.dtype
        self.chunks = (1,) * data.ndim
        if not hasattr(data, "mask"):
            self._data = self.values = np.asarray(data)

    def for_target(self, target: ArrayMetadata) -> Source:
        # A cast between numbers cannot fail, so it is left to the copy, which needs less memory.
        is_numbers = self.dtype.kind in "biufc" and target.dtype.kind in "biufc"
        return self if is_numbers and self.values is not None else NumpySource(self.load(target))
