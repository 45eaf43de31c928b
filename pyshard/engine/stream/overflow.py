"""One temporary file for the frames of unfinished layers that a stream has no memory for."""

from __future__ import annotations

import contextlib
import threading
from typing import NamedTuple

import numpy as np

from pyshard.errors import StoreError
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.stores import Location
from pyshard.stores.scratch import ScratchFile


class Parked(NamedTuple):
    """Frames in the file."""

    offset: int
    room: int  # a power of two, so that others can use it later
    frame: Shape
    dtype: np.dtype


class Overflow:
    """Only workers use it. The file is made when it is first needed."""

    def __init__(self, store: Location) -> None:
        self._store, self._lock = store, threading.Lock()
        self._scratch: ScratchFile | None = None
        self._size = 0
        self._free: dict[int, list[int]] = {}  # offsets, by their room

    def park(self, values: np.ndarray) -> Parked:
        room = 1 << (values.nbytes - 1).bit_length()
        with self._lock:
            scratch = self._scratch = self._scratch or self._store.scratch_file()
            if free := self._free.get(room):
                offset = free.pop()
            else:
                offset, self._size = self._size, self._size + room
            with scratch.named_errors():
                scratch.file.seek(offset)
                scratch.file.write(values.reshape(-1).view("u1").data)
                scratch.file.flush()
        return Parked(offset, room, values.shape[1:], values.dtype)

    def load(self, parked: Parked, numbers: range, piece: Box) -> np.ndarray:
        """Returns this piece of each of these frames, which count from the first that is parked."""
        offset, _, frame, dtype = parked
        result = np.empty((len(numbers), *boxes.shape_of(piece)), dtype)
        rows, height = (piece[0], frame[0]) if frame else (range(1), 1)
        row_bytes = boxes.size_of(boxes.whole(frame[1:])) * dtype.itemsize
        scratch = self._scratch
        assert scratch
        for at, number in enumerate(numbers):
            with self._lock, scratch.named_errors():
                scratch.file.seek(offset + (number * height + rows.start) * row_bytes)
                data = scratch.file.read(len(rows) * row_bytes)
            band = np.frombuffer(data, dtype).reshape(len(rows), *frame[1:])
            result[at : at + 1] = band[(slice(None), *boxes.key_of(piece[1:]))]
        return result

    def free(self, parked: Parked) -> None:
        with self._lock:
            self._free.setdefault(parked.room, []).append(parked.offset)

    def close(self) -> None:
        if self._scratch:
            with contextlib.suppress(StoreError):  # a write to it has failed, and was raised
                self._scratch.close()
