"""How a stream divides its memory, however many arrays it fills."""

from __future__ import annotations

import collections
import math
import threading
from collections.abc import Sequence

import numpy as np

from pyshard.engine.base import Engine
from pyshard.engine.stream.frames import Frames
from pyshard.engine.stream.overflow import Overflow
from pyshard.format import boxes
from pyshard.format.boxes import Shape

BUFFER_BYTES = 16 << 20  # small layers gather up to half of this, since each append stores an index
STEP_BYTES = 8 << 20  # of frames that are reduced at a time
APPEND_BYTES = 8 << 20  # an append is one write, so it is held encoded, up to three times
LEAST_STEP_BYTES = 1 << 20
LEAST_WORKER_BYTES = 16 << 20  # which a thread keeps in libshard and in malloc
MOST_UNFINISHED_BYTES = 1 << 30  # by default, in the layers of a plate's other images
MOST_REQUESTS = 128  # of all workers, since each has a socket
MOST_WORKERS = 8  # they mostly wait for the store, while libshard's threads encode


class Room:
    """Bytes that the caller's thread takes, and the workers give back. It needs no lock, which
    Ctrl-C could leave held."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0
        self._returned: collections.deque[int] = collections.deque()
        self._spare: collections.deque[np.ndarray] = collections.deque()  # no pages to fault in

    def has(self, size: int) -> bool:
        """An empty room has space for anything."""
        while self._returned:
            self.used -= self._returned.popleft()
        return self.used <= 0 or self.used + size <= self.limit

    def take_buffer(self, shape: Shape, dtype: np.dtype) -> np.ndarray:
        self.used += math.prod(shape) * dtype.itemsize
        while self._spare:
            if (spare := self._spare.pop()).shape == shape and spare.dtype == dtype:
                return spare
        return np.empty(shape, dtype)

    def give_back(self, size: int) -> None:
        self._returned.append(size)

    def give_back_buffer(self, buffer: np.ndarray) -> None:
        self._spare.append(buffer)
        self.give_back(buffer.nbytes)


class Budget:
    """`pyramids` has the levels of each image. Without `memory`, there is room for two layers of
    one image and an unfinished layer of each other, and for one layer of each lower level."""

    def __init__(
        self,
        pyramids: Sequence[Sequence[tuple[Engine, Frames]]],
        memory: int | None,
        overflow: Overflow,
    ) -> None:
        firsts = [levels[0] for levels in pyramids]
        lower = [frames for levels in pyramids for _, frames in levels[1:]]
        self._images = len(firsts)
        work_bytes = memory // 4 if memory else MOST_UNFINISHED_BYTES
        affordable = work_bytes // max(_worker_bytes(*first) for first in firsts)
        connected = MOST_REQUESTS // max(_worker_requests(engine) for engine, _ in firsts)
        self.workers = max(min(MOST_WORKERS, len(firsts), affordable, connected), 1)
        each = max(work_bytes // (4 * self.workers), LEAST_STEP_BYTES)
        self.step_bytes = min(each, STEP_BYTES)
        self.append_bytes = min(each, APPEND_BYTES)
        self.load_bytes, self.overflow = each, overflow
        if memory:
            text_bytes, self._lower_bytes = memory // 16, memory * 3 // 16 if lower else 0
            frame_bytes = memory - work_bytes - text_bytes - self._lower_bytes
        else:
            *others, largest = sorted((frames for _, frames in firsts), key=_layer_bytes)
            unfinished = sum(each.layer_bytes - each.nbytes for each in others)
            frame_bytes = max(2 * largest.layer_bytes, BUFFER_BYTES * min(self.workers, 4))
            frame_bytes += min(unfinished, MOST_UNFINISHED_BYTES)
            text_bytes = BUFFER_BYTES
            self._lower_bytes = min(sum(map(_layer_bytes, lower)), frame_bytes) + BUFFER_BYTES
        self.frames, self.texts = Room(frame_bytes), Room(text_bytes)
        self.batch_bytes = min(BUFFER_BYTES, frame_bytes) // 2  # worth storing at once
        self._lower_used, self._lower_lock = 0, threading.Lock()  # only workers take it

    def block_length(self, frames: Frames) -> int:
        """How many frames to take room for at a time: whole layers, if each image can have two."""
        share = self.frames.limit // (2 * self._images)
        unit = frames.per_layer if frames.layer_bytes <= share else 1
        return unit * max(min(share, self.batch_bytes) // (2 * unit * frames.nbytes), 1)

    def count_lower(self, size: int) -> None:
        """Counts bytes that are held for lower levels. A negative size frees them."""
        with self._lower_lock:
            self._lower_used += size

    @property
    def is_lower_full(self) -> bool:
        return self._lower_used > self._lower_bytes


def _layer_bytes(frames: Frames) -> int:
    return frames.layer_bytes


def _worker_bytes(engine: Engine, frames: Frames) -> int:
    """A worker holds some frames while it reduces them, or whole shards while it uploads them."""
    held = frames.nbytes if engine.writes_in_place else engine.object_bytes
    return max(2 * held, LEAST_WORKER_BYTES)


def _worker_requests(engine: Engine) -> int:
    """One for each shard of a write, taken to be one index of the first axis."""
    across = boxes.divided_up(engine.metadata.shape[1:], engine.object_shape[1:])
    return min(engine.store.concurrency, math.prod(across))
