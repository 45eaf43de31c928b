"""What a copy reads from: a stored array, or anything else that can be sliced."""

from __future__ import annotations

import abc
import copy
import math
import operator
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from pyshard.engine.base import Engine
from pyshard.engine.copying.budget import TaskBudget
from pyshard.engine.copying.occupancy import Occupancy
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.selections import view_of

VARIABLE_ITEM_BYTES = 256  # a guess, with the Python objects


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

    @abc.abstractmethod
    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        """Fills each buffer from its box. A buffer's type may be another than the source's."""

    def for_task(self, share: TaskBudget) -> Self:
        """One that may keep what a single task needs."""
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


class StoredSource(Source):
    """Each of its items stands for a block of `factors` items of the stored array."""

    def __init__(self, engine: Engine, factors: Shape = ()) -> None:
        self.engine, self.dtype, self._stored_shape = engine, engine.dtype, engine.metadata.shape
        self.factors = factors or (1,) * len(engine.object_shape)
        self.shape = boxes.divided_up(self._stored_shape, self.factors)
        self.chunks = boxes.divided_up(engine.decoded_shape, self.factors)
        self.is_remote = engine.store.backend.link.concurrency > 1
        self.occupancy = Occupancy(engine)
        self.skips_empty = True  # where it has nothing, the target needs nothing

    def for_task(self, share: TaskBudget) -> Self:
        own = copy.copy(self)
        own.engine = on_threads(self.engine, share.threads)
        own.occupancy = Occupancy(own.engine)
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

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        own = [
            (box, out if out.dtype == self.dtype else np.empty(out.shape, self.dtype))
            for box, out in parts
        ]
        self.engine.read([view_of(buffer, box) for box, buffer in own])
        for (_, out), (_, buffer) in zip(parts, own, strict=True):
            if buffer is not out:
                out[...] = buffer

    def cells_under(self, positions: Iterable[Shape], cell: Shape) -> set[Shape]:
        """The cells of a grid over this source that depend on these stored objects."""
        return cells_holding(self.engine, positions, tuple(map(operator.mul, cell, self.factors)))


def decoded_bytes(engine: Engine) -> int:
    return max(math.prod(engine.decoded_shape) * item_bytes(engine), engine.layout.index_size)


def cells_holding(engine: Engine, positions: Iterable[Shape], cell: Shape) -> set[Shape]:
    """The cells of a grid over an array that hold some of these objects."""
    grid, counts = engine.grid, engine.grid.counts
    inside = (each for each in positions if all(map(operator.lt, each, counts)))
    if grid.is_regular and not any(map(operator.mod, cell, grid.object_shape)):
        per_cell = boxes.divided_up(cell, grid.object_shape)
        return {tuple(map(operator.floordiv, each, per_cell)) for each in inside}
    return {c for each in inside for c in boxes.positions(boxes.cells_of(grid.box(each), cell))}


def is_array_like(data: Any) -> bool:
    """Whether it can be read a piece at a time. pandas objects look so, but index by label."""
    has_all = all(hasattr(data, name) for name in ("shape", "dtype", "__getitem__"))
    return has_all and not hasattr(data, "iloc") and not isinstance(data, np.generic)


def numpy_type(data: Any) -> np.dtype:
    """TypeError if NumPy does not know it."""
    return np.dtype(getattr(data.dtype, "numpy_dtype", data.dtype))  # tensorstore has its own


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
    """Another library's array. It is only ever used from the caller's thread."""

    is_concurrent = False
    copies = 3  # its own chunks, the slice that it makes of them, and our buffer

    def __init__(self, data: Any) -> None:
        self._data, self.shape, self.dtype = data, tuple(map(int, data.shape)), numpy_type(data)
        self.chunks = _declared_chunks(data)

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        for box, out in parts:
            block = np.asarray(self._data[tuple(slice(axis.start, axis.stop) for axis in box)])
            if block.shape != out.shape:  # assigning it could broadcast
                raise ValueError(f"data gave shape {block.shape} for a slice of shape {out.shape}")
            out[...] = block
