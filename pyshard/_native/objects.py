"""Views of NumPy arrays, and the stored objects that they are read from or written to."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard._native._shard import ffi

_FILE_NAMES = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


class Listed(NamedTuple):
    """Coordinates and their positions in the buffer, as contiguous int64 arrays."""

    coords: np.ndarray
    positions: np.ndarray


class View:
    """A shard_view. `dims` gives each axis's dimension in `buffer`, or None if it has none."""

    __slots__ = ("_alive", "axes", "buffer", "c", "dims", "points")

    def __init__(
        self,
        buffer: np.ndarray,
        axes: Sequence[range | Listed],
        dims: Sequence[int | None],
        points: bool = False,
    ) -> None:
        self.buffer, self.axes, self.dims, self.points = buffer, axes, dims, points
        offset = 0
        strides = buffer.strides
        fields: list[tuple[Any, ...]] = []
        for number, axis in enumerate(axes):
            dim = dims[number]
            stride = 0 if dim is None else strides[dim]
            if not isinstance(axis, range):
                coords, positions = (ffi.from_buffer("int64_t[]", part) for part in axis)
                fields.append((0, len(coords), stride, 0, coords, positions))
            elif (count := len(axis)) <= 1:
                fields.append((axis.start if count else 0, count, stride))
            elif axis.step > 0:
                fields.append((axis.start, count, stride, axis.step))
            else:
                offset += (count - 1) * stride
                fields.append((axis[-1], count, -stride, -axis.step))
        self._alive = ffi.new("shard_axis[]", fields)
        self.c = ffi.new("shard_view *", (pointer_to(buffer) + offset, self._alive, points))


def pointer_to(array: np.ndarray) -> Any:
    """To the item at position 0 of every axis."""
    try:
        return ffi.from_buffer(array)  # far quicker, if contiguous
    except (ValueError, BufferError, TypeError):
        return ffi.cast("char *", array.__array_interface__["data"][0])


def address_of(array: np.ndarray) -> int:
    return int(ffi.cast("uintptr_t", pointer_to(array)))


def borrow(data: Any) -> Any:
    """A pointer to bytes. CPython crashes if it collects a cycle that holds both a memoryview and a
    cffi pointer to it; an array between them keeps the memoryview out of the collector's sight."""
    return ffi.from_buffer(np.frombuffer(data, np.uint8))


class Job(NamedTuple):
    """The work on one object. When reading, the first `pending` views are unstored writes."""

    key: str
    origin: tuple[int, ...] = ()
    views: Sequence[View] = ()
    pending: int = 0


class Source(NamedTuple):
    """An object's bytes, which are None if it is absent; or, with an index, some at an offset."""

    data: Any
    entries: np.ndarray | None = None
    offset: int = 0


class Objects:
    """An array of shard_object. `sources` is the folder of the keys, or one for each job."""

    __slots__ = ("_alive", "c")

    def __init__(self, jobs: Sequence[Job], sources: str | Sequence[Source]) -> None:
        new = ffi.new
        folder = sources.encode(*_FILE_NAMES) + b"/" if isinstance(sources, str) else b""
        fields: list[tuple[Any, ...]] = []
        self._alive = fields
        for number, (key, origin, views, pending) in enumerate(jobs):
            start = (
                new("int64_t[]", origin) if origin else ffi.NULL,
                views[0].c if len(views) == 1 else new("shard_view[]", [v.c[0] for v in views]),
                len(views),
            )
            if isinstance(sources, str):
                path = new("char[]", folder + key.encode(*_FILE_NAMES))
                rest = (path, ffi.NULL, 0, ffi.NULL, 0, pending) if pending else (path,)
            else:
                data, entries, offset = sources[number]
                pointer = ffi.NULL if data is None else borrow(data)
                index = ffi.NULL if entries is None else ffi.from_buffer("shard_range[]", entries)
                size = 0 if data is None else len(pointer)
                rest = (ffi.NULL, pointer, size, index, offset, pending)
            fields.append(start + rest)
        self.c = new("shard_object[]", fields)
