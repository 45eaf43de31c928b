"""What a copy reads from: a stored array, or anything else that can be sliced."""

from __future__ import annotations

import abc
import copy
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from pyshard._native import View
from pyshard.engine.base import Engine
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.selections import view_of
from pyshard.format.types.values import exact_piece, exact_values, numpy_dtype
from pyshard.jobs.occupancy import Occupancy
from pyshard.jobs.snapshots import ListedStore, Snapshot, StoredObjects, source_changed
from pyshard.jobs.tasks import TaskBudget

VARIABLE_ITEM_BYTES = 256  # a guess, with the Python objects
WORTH_LISTING = 64  # objects or tasks; fewer are cheaper to try

T = TypeVar("T")


def item_bytes(array: Engine | Source) -> int:
    return VARIABLE_ITEM_BYTES if array.dtype.kind in "TO" else array.dtype.itemsize


def same_items(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Bit for bit, whatever their byte order, so that NaNs and the sign of zero count."""
    if a.dtype.kind in "TO":
        return np.asarray(a == b)
    size = a.dtype.itemsize
    bits = f"u{size}" if size in (1, 2, 4, 8) else f"V{size}"
    return np.asarray(a.view(bits) == b.astype(a.dtype, copy=False).view(bits))


def on_threads(engine: Engine, threads: int | None) -> Engine:
    return engine.with_settings(engine.settings._replace(threads=threads))


class Buffer:
    """Memory that is used again for one box after another, so that it is faulted in once."""

    def __init__(self, dtype: np.dtype) -> None:
        self._items = np.empty(0, dtype)

    def shaped(self, box: Box) -> np.ndarray:
        if len(self._items) < (size := boxes.size_of(box)):
            dtype, self._items = self._items.dtype, self._items[:0].copy()  # freed first
            self._items = np.empty(size, dtype)
        return self._items[:size].reshape(boxes.shape_of(box))


class Source(abc.ABC):
    """`chunks` is what it loads at once, however little of that is asked for."""

    shape: Shape
    dtype: np.dtype
    chunks: Shape
    is_concurrent = True  # several threads may read it at once
    is_remote = False
    copies = 1  # how many times its size a box takes up while it is read
    skips_empty = False  # where it has nothing stored, the target needs nothing
    decodes_in_place = False  # a buffer that is exactly one of its chunks saves a copy

    @abc.abstractmethod
    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        """Fills each buffer from its box. A buffer's type may be another than the source's."""

    def snapshot(self) -> Snapshot | None:
        """What it has stored now, and in which versions. None if it cannot tell."""
        return None

    def by_cell(self, snapshot: Snapshot, cell: Shape) -> dict[Shape, StoredObjects]:
        """The objects that each cell of a grid over this source depends on."""
        return snapshot.objects.by_cell(snapshot.grid, cell)

    def stored_cells(self, cell: Shape, most_keys: int) -> set[Shape] | None:
        """The cells of a grid that are not empty, if a listing of so many keys tells them."""
        return None

    def for_task(self, share: TaskBudget, objects: StoredObjects | None = None) -> Self:
        """One that may keep what a single task needs. It reads only `objects`, if they are given,
        and fails if one of them has changed."""
        return self

    def is_empty(self, box: Box) -> bool:
        """Whether it is known, without reading, to be only the target's fill value."""
        return False

    def weight(self, box: Box) -> int:
        """The bytes that reading it counts for on a progress bar."""
        return boxes.size_of(box) * self.dtype.itemsize

    @property
    def chunk_bytes(self) -> int:
        """The most that one of libshard's threads works on at a time."""
        return 0

    def close(self) -> None:  # noqa: B027 - most sources hold nothing
        """Frees what it has kept between reads."""


class StoredSource(Source):
    """Each of its items stands for a block of `factors` items of the stored array."""

    skips_empty = decodes_in_place = True

    def __init__(self, engine: Engine, factors: Shape = ()) -> None:
        self.engine, self.dtype, self._stored_shape = engine, engine.dtype, engine.metadata.shape
        self.factors = factors or (1,) * len(engine.object_shape)
        self.shape = boxes.divided_up(self._stored_shape, self.factors)
        self.chunks = boxes.divided_up(engine.decoded_shape, self.factors)
        self.is_remote = engine.store.backend.link.concurrency > 1
        self.occupancy = Occupancy(engine)
        self.listed: ListedStore | None = None  # in a task that was given its objects

    def snapshot(self) -> Snapshot | None:
        engine = self.engine
        if engine.owner and engine.grid.object_count < WORTH_LISTING:
            return None  # the same job has just made it, and nobody else writes there
        snapshot = Snapshot(engine)
        if snapshot.grid.shape != self._stored_shape:
            raise source_changed(engine.store)
        return snapshot

    def _fine_cell(self, cell: Shape) -> Shape:
        return tuple(map(operator.mul, cell, self.factors))

    def by_cell(self, snapshot: Snapshot, cell: Shape) -> dict[Shape, StoredObjects]:
        return super().by_cell(snapshot, self._fine_cell(cell))

    def stored_cells(self, cell: Shape, most_keys: int) -> set[Shape] | None:
        if not self.skips_empty:
            return None
        return listed_cells(self.engine, self._fine_cell(cell), most_keys)

    def for_task(self, share: TaskBudget, objects: StoredObjects | None = None) -> Self:
        own, engine = copy.copy(self), self.engine
        if objects is None:
            own.engine = on_threads(engine, share.threads)
            own.occupancy = Occupancy(own.engine)
        else:
            settings = engine.settings._replace(threads=share.threads)
            own.listed = ListedStore(engine.store, engine.grid, objects)
            own.engine = own.listed.engine(engine, settings, self._stored_shape)
            own.occupancy = Occupancy(own.engine, own.listed.positions_in)
        return own

    def fine_box(self, box: Box) -> Box:
        """In the stored array's items."""
        return tuple(
            range(axis.start * factor, min(axis.stop * factor, length))
            for axis, factor, length in zip(box, self.factors, self._stored_shape, strict=True)
        )

    def is_empty(self, box: Box) -> bool:
        return self.skips_empty and self.occupancy.is_empty(self.fine_box(box))

    def weight(self, box: Box) -> int:
        return boxes.size_of(self.fine_box(box)) * self.engine.dtype.itemsize

    @property
    def chunk_bytes(self) -> int:
        return decoded_bytes(self.engine)

    def check_read(self, box: Box) -> None:
        """Follows each read of a box of the stored array."""
        if self.listed:
            self.listed.check_files(box)

    def _views(self, box: Box, out: np.ndarray) -> list[View]:
        """Where few of many small objects are stored, the others are not even looked for."""
        listed, grid = self.listed, self.engine.grid
        possible = boxes.size_of(listed.cells_of(box)) if listed else 0
        if listed and possible > WORTH_LISTING and all(axis.step == 1 for axis in box):
            stored = listed.positions_in(box)
            if 8 * len(stored) < possible:
                out[...] = self.engine.metadata.fill
                parts = (boxes.overlap(grid.box(position), box) for position in stored)
                return [view_of(out[boxes.key_of(part, box)], part) for part in parts]
        return [view_of(out, box)]

    def read_stored(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        """Boxes of the stored array, into buffers of its type."""
        if views := [view for part in parts for view in self._views(*part)]:
            self.engine.read(views)
        for box, _ in parts:
            self.check_read(box)

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        own = [
            (box, out if out.dtype == self.dtype else np.empty(out.shape, self.dtype))
            for box, out in parts
        ]
        self.read_stored(own)
        for (_, out), (_, buffer) in zip(parts, own, strict=True):
            if buffer is not out:
                out[...] = exact_values(buffer, out.dtype, None)


def decoded_bytes(engine: Engine) -> int:
    return max(math.prod(engine.decoded_shape) * item_bytes(engine), engine.layout.index_size)


def cells_holding(engine: Engine, positions: Iterable[Shape], cell: Shape) -> set[Shape]:
    """The cells of a grid over an array that hold some of these objects."""
    objects, counts = StoredObjects(len(cell)), engine.grid.counts
    for each in positions:
        if all(map(operator.lt, each, counts)):
            objects.add((*each, 0))
    return set(objects.by_cell(engine.grid, cell))


def listed_cells(engine: Engine, cell: Shape, most_keys: int) -> set[Shape] | None:
    """Likewise for all of its objects. None if it has more, or cannot be listed."""
    if not engine.store.backend.can_list:
        return None
    positions = list(itertools.islice(engine.stored_positions(), most_keys + 1))
    if engine.state.guard:
        engine.refresh()  # the objects may have gone with their array
    return cells_holding(engine, positions, cell) if len(positions) <= most_keys else None


def is_array_like(data: Any) -> bool:
    """Whether it can be read a piece at a time. pandas objects look so, but index by label."""
    has_all = all(hasattr(data, name) for name in ("shape", "dtype", "__getitem__"))
    return has_all and not hasattr(data, "iloc") and not isinstance(data, np.generic)


def _declared_chunks(data: Any) -> Shape:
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
    """Another library's array. It is only ever used from the caller's thread. `fill` is the
    target's fill value, which masked items may become."""

    is_concurrent = False
    copies = 3  # its own chunks, the slice that it makes of them, and our buffer

    def __init__(self, data: Any, fill: np.ndarray | None = None) -> None:
        self._data, self.shape, self.dtype = data, tuple(map(int, data.shape)), numpy_dtype(data)
        self.chunks, self._fill = _declared_chunks(data), fill

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        for box, out in parts:
            piece = self._data[tuple(slice(axis.start, axis.stop) for axis in box)]
            out[...] = exact_piece(piece, out.shape, self.dtype, out.dtype, self._fill)


class Transposed(NamedTuple):
    """Data for a copy, whose axes are to be stored in another order."""

    data: Any
    order: Sequence[int]


class TransposedSource(Source):
    def __init__(self, inner: Source, order: Sequence[int]) -> None:
        self._inner, self._order = inner, tuple(order)
        self._undo = tuple(map(self._order.index, range(len(order))))
        self.shape, self.chunks = _picked(inner.shape, order), _picked(inner.chunks, order)
        self.dtype, self.copies, self.skips_empty = inner.dtype, inner.copies, inner.skips_empty
        self.is_concurrent, self.is_remote = inner.is_concurrent, inner.is_remote

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        undo = self._undo
        self._inner.read([(_picked(box, undo), out.transpose(undo)) for box, out in parts])

    def snapshot(self) -> Snapshot | None:
        return self._inner.snapshot()

    def by_cell(self, snapshot: Snapshot, cell: Shape) -> dict[Shape, StoredObjects]:
        found = self._inner.by_cell(snapshot, _picked(cell, self._undo))
        return {_picked(position, self._order): objects for position, objects in found.items()}

    def for_task(self, share: TaskBudget, objects: StoredObjects | None = None) -> Self:
        return type(self)(self._inner.for_task(share, objects), self._order)

    def is_empty(self, box: Box) -> bool:
        return self._inner.is_empty(_picked(box, self._undo))

    @property
    def chunk_bytes(self) -> int:
        return self._inner.chunk_bytes

    def close(self) -> None:
        self._inner.close()


def _picked(items: tuple[T, ...], order: Sequence[int]) -> tuple[T, ...]:
    return tuple(items[dim] for dim in order)
