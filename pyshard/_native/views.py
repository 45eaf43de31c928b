"""Views of NumPy arrays, and the stored objects that they are read from or written to."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard._native._shard import ffi, lib

_AXES, _VIEW = ffi.typeof("shard_axis[]"), ffi.typeof("shard_view *")


Bytes = bytes | bytearray | memoryview  # or any other buffer, such as one of cffi


class Listed(NamedTuple):
    """Coordinates and their positions in the buffer, as contiguous int64 arrays."""

    coords: np.ndarray
    positions: np.ndarray


class View:
    """A shard_view. `dims` gives each axis's dimension in `buffer`, or None if it has none.

    With `points`, the listed axes select together and share a dimension, beside any ranges.
    Where the buffer's type leaves out fields, as that of `records[["x"]]` does, so does the view.
    """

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
        described: list[tuple[Any, ...]] = []
        for axis, dim in zip(axes, dims):  # noqa: B905
            stride = 0 if dim is None else strides[dim]
            if type(axis) is not range:
                coords, positions = (ffi.from_buffer("int64_t[]", part) for part in axis)
                described.append((0, len(coords), stride, 0, coords, positions))
            elif axis.step == 1:
                described.append((axis.start, len(axis), stride))
            elif (count := len(axis)) <= 1:
                described.append((axis.start if count else 0, count, stride))
            elif axis.step > 0:
                described.append((axis.start, count, stride, axis.step))
            else:
                offset += (count - 1) * stride
                described.append((axis[-1], count, -stride, -axis.step))
        start = pointer_to(buffer) + offset if offset else pointer_to(buffer)
        if buffer.dtype.names and (ranges := _field_ranges(buffer.dtype)):
            stored = ffi.new("shard_range[]", ranges)
            chosen = ffi.new("shard_fields *", (start, stored, len(ranges), described))
            self._alive, self.c = (chosen, stored), ffi.new(_VIEW, {"points": points})
            lib.shard_fields_attach(chosen, self.c)
        else:
            self._alive = ffi.new(_AXES, described)
            self.c = ffi.new(_VIEW, (start, self._alive, points))


def _field_ranges(dtype: Any) -> list[tuple[int, int]]:
    """The offset and size of each field, or nothing if they make up the whole item."""
    ranges = [(dtype.fields[name][1], dtype[name].itemsize) for name in dtype.names]
    return ranges if sum(size for _, size in ranges) < dtype.itemsize else []


def find_runs(coords: np.ndarray, most: int) -> np.ndarray:
    """Returns where each run of consecutive numbers begins in a contiguous int64 array, or nothing
    if there are more than `most`."""
    places = np.empty(most, np.int64)
    given, room = (ffi.from_buffer("int64_t[]", each) for each in (coords, places))
    return places[: lib.shard_find_runs(given, len(coords), room, most)]


def view_array(views: Sequence[View]) -> Any:
    return views[0].c if len(views) == 1 else ffi.new("shard_view[]", [v.c[0] for v in views])


def pointer_to(array: np.ndarray) -> Any:
    """Returns a pointer to the item at position 0 of every axis."""
    try:
        return ffi.from_buffer(array)  # far quicker, if contiguous
    except (ValueError, BufferError, TypeError):
        return ffi.cast("char *", array.__array_interface__["data"][0])


def address_of(array: np.ndarray) -> int:
    return int(ffi.cast("uintptr_t", pointer_to(array)))


def borrow(data: Bytes | np.ndarray) -> Any:
    """A pointer to bytes. CPython crashes if it collects a cycle that holds both a memoryview and a
    cffi pointer to it; an array between them keeps the memoryview out of the collector's sight."""
    return ffi.from_buffer(np.frombuffer(data, np.uint8))


class ObjectViews(NamedTuple):
    """The views to apply to one object. When reading, the first `pending` are unstored writes."""

    key: str
    origin: Any = ffi.NULL
    views: Any = ffi.NULL
    view_count: int = 0
    pending: int = 0
    owner: Any = None  # of the memory that the pointers lead to

    @classmethod
    def of(cls, key: str, origin: Sequence[int], views: Sequence[View] = ()) -> ObjectViews:
        return cls(key, ffi.new("int64_t[]", list(origin)), view_array(views), len(views), 0, views)


class StoredBytes(NamedTuple):
    """An object's bytes, which are None if it is absent; or, with an index, some at an offset."""

    data: Bytes | np.ndarray | None
    entries: np.ndarray | None = None
    offset: int = 0
    version: int = 0  # its number for the cache, if it is known


class Objects:
    """An array of shard_object. `stored` is the folder of the keys, or the bytes of each."""

    __slots__ = ("_alive", "c")

    def __init__(self, objects: Sequence[ObjectViews], stored: str | Sequence[StoredBytes]) -> None:
        fields: list[tuple[Any, ...]] = []
        self._alive = fields
        for number, (key, origin, views, view_count, pending, _) in enumerate(objects):
            if isinstance(stored, str):
                path = ffi.new("char[]", os.fsencode(f"{stored}/{key}"))
                rest = (path, ffi.NULL, 0, ffi.NULL, 0)
            else:
                data, entries, offset, _ = stored[number]
                pointer = ffi.NULL if data is None else borrow(data)
                index = ffi.NULL if entries is None else ffi.from_buffer("shard_range[]", entries)
                rest = (ffi.NULL, pointer, 0 if data is None else len(pointer), index, offset)
            fields.append((origin, views, view_count, *rest, pending))
        self.c = ffi.new("shard_object[]", fields)
