"""Holds an array's newest frames, and stores them a layer at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pyshard._native import View
from pyshard.engine.base import Engine, WriteScope
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.selections import view_of


class Frames:
    """A frame is the last two axes, or a row where there are fewer than three. A *layer* is the
    fewest frames in a row that fill whole chunks. The first axis has no end."""

    def __init__(self, shape: Shape, chunks: Shape) -> None:
        leading = max(len(shape) - 2, 1)
        self.shape, self.inner = shape[leading:], shape[1:leading]
        self.per_index = math.prod(self.inner)  # of the first axis
        depths = (chunks[0], *map(min, chunks[1:leading], self.inner))
        thick = next((dim for dim, depth in enumerate(depths) if depth > 1), leading - 1)
        self.per_layer = depths[thick] * math.prod(self.inner[thick:])
        # Layers start afresh after so many frames, where an inner axis ends.
        self.period = math.prod(self.inner[thick - 1 :]) if thick else self.per_layer

    def layer_start(self, frame: int) -> int:
        return frame - frame % self.period % self.per_layer

    def indices(self, frames: int) -> int:
        """The length of the first axis that so many frames reach into."""
        return -(-frames // self.per_index)

    def boxes(self, frames: range) -> Iterator[Box]:
        """Yields the fewest boxes that hold these frames, in their order."""
        strides = [math.prod(self.inner[dim:]) for dim in range(len(self.inner) + 1)]
        start = frames.start
        while start < frames.stop:
            dim = next(
                d for d, n in enumerate(strides) if start % n == 0 and start + n <= frames.stop
            )
            first = start // strides[0]
            position = [
                first,
                *(start // n % size for n, size in zip(strides[1:], self.inner, strict=True)),
            ]
            count = (frames.stop - start) // strides[dim]
            if dim:
                count = min(count, self.inner[dim - 1] - position[dim])
            ahead = (range(at, at + 1) for at in position[:dim])
            along = range(position[dim], position[dim] + count)
            yield *ahead, along, *boxes.whole(self.inner[dim:] + self.shape)
            start += count * strides[dim]


BUFFER_BYTES = 16 << 20  # small layers gather up to this, since each append stores an index
APPEND_BYTES = 8 << 20  # an append is one write, so it is held encoded as a whole


class Growth(NamedTuple):
    """What the holder of an array's claim may do."""

    scope: Callable[[Engine, Shape], WriteScope]  # of a write within this new shape
    publish: Callable[[Engine, int, int], None]  # the first axis's length: the old, the new


class Layers:
    """A ring of frames on their way into an array. One thread may `put` while another stores."""

    def __init__(self, engine: Engine, start: int, least: int, growth: Growth) -> None:
        """`start` is an index of the first axis. The ring holds at `least` so many layers."""
        shape = engine.metadata.shape
        self.engine, self.length, self._growth = engine, shape[0], growth
        self.frames = frames = Frames(shape, engine.decoded_shape)
        self.given = self.stored = start * frames.per_index
        # Beyond this, a killed writer may have left data, which must not come into view.
        self._filled_to = shape[0] * frames.per_index
        layer_bytes = frames.per_layer * math.prod(frames.shape) * engine.dtype.itemsize
        self.capacity = frames.per_layer * max(BUFFER_BYTES // layer_bytes, least)
        self._ring = np.empty((self.capacity, *frames.shape), engine.dtype)
        # A short layer at an inner axis's end takes a whole one's room, so that none is ever split.
        self._padded = -(-frames.period // frames.per_layer) * frames.per_layer

    def _place(self, frame: int) -> int:
        periods, rest = divmod(frame, self.frames.period)
        return periods * self._padded + rest

    def _run(self, start: int, stop: int) -> np.ndarray:
        """The ring's room for as many of these frames as lie there in a row."""
        period, at = self.frames.period, self._place(start) % self.capacity
        if period != self._padded:
            stop = min(stop, start - start % period + period)
        return self._ring[at : at + stop - start]

    def runs(self, frames: range) -> Iterator[tuple[range, np.ndarray]]:
        start = frames.start
        while start < frames.stop:
            held = self._run(start, frames.stop)
            yield range(start, start + len(held)), held
            start += len(held)

    @property
    def held(self) -> int:
        """The room in use, in frames."""
        return self._place(self.given) - self._place(self.frames.layer_start(self.stored))

    @property
    def has_layer(self) -> bool:
        return self.frames.layer_start(self.given) > self.stored

    def put(self, frames: np.ndarray) -> int:
        """Copies as many as there is room for, and returns that number."""
        count = min(len(frames), self.capacity - self.held)
        room = self._run(self.given, self.given + count)
        room[...] = frames[: len(room)]
        self.given += len(room)
        return len(room)

    def store(
        self, stop: int, is_flush: bool = False, provisional: np.ndarray | None = None
    ) -> None:
        """Stores the frames before `stop`, which the caller then counts in `stored`.

        A flush also stores a `provisional` frame after them, fills the rest of a new last index
        of the first axis, and shows that index. Otherwise only whole indices are shown.
        """
        frames, end = self.frames, stop + (provisional is not None)
        runs = list(self.runs(range(self.stored, stop)))
        if provisional is not None:
            runs.append((range(stop, end), provisional[None]))
        parts = [part for numbers, held in runs for part in self._parts(numbers, held)]
        length = frames.indices(end)
        rest = range(max(end, self._filled_to), length * frames.per_index) if is_flush else range(0)
        fill = self.engine.metadata.fill
        fills = [View(fill, box, [None] * len(box)) for box in frames.boxes(rest)]
        shape = (max(length, self.length), *self.engine.metadata.shape[1:])
        for views in self._writes(parts, fills):
            self.engine.write(views, self._growth.scope(self.engine, shape))
        self._filled_to = max(self._filled_to, rest.stop)
        if (shown := length if is_flush else end // frames.per_index) > self.length:
            self._growth.publish(self.engine, self.length, shown)
            self.length = shown

    def _parts(self, numbers: range, held: np.ndarray) -> Iterator[tuple[Box, np.ndarray]]:
        for box in self.frames.boxes(numbers):
            count = boxes.size_of(box) // math.prod(self.frames.shape)
            yield box, held[:count].reshape(boxes.shape_of(box))
            held = held[count:]

    def _writes(
        self, parts: list[tuple[Box, np.ndarray]], fills: list[View]
    ) -> Iterator[list[View]]:
        """Yields the views of one write, unless that would append much to a file. Then each write
        has a band of whole chunks. A new shard is streamed to its file, and needs no bands."""
        engine, ndim = self.engine, len(self.engine.object_shape)
        size = sum(values.nbytes for _, values in parts)
        leading = ndim - len(self.frames.shape)
        begins_shards = bool(parts) and all(
            axis.start % n == 0 for axis, n in zip(parts[0][0], engine.object_shape, strict=True)
        )
        is_appended = engine.writes_in_place and engine.has_index
        if size <= APPEND_BYTES or begins_shards or not is_appended or leading == ndim:
            if parts or fills:
                yield [*(view_of(values, box) for box, values in parts), *fills]
            return
        frame, dims = self.frames.shape, range(ndim - leading)
        band = boxes.slab(
            engine.decoded_shape[leading:], frame, math.prod(frame) * APPEND_BYTES // size, dims
        )
        for piece in boxes.cut(boxes.whole(frame), band):
            key = (slice(None),) * leading + boxes.key_of(piece)
            yield [view_of(values[key], box[:leading] + piece) for box, values in parts]
        if fills:
            yield fills

    def read(self, frames: range) -> np.ndarray:
        """Reads these frames from the store."""
        result = np.empty((len(frames), *self.frames.shape), self.engine.dtype)
        if frames:
            self.engine.read([view_of(values, box) for box, values in self._parts(frames, result)])
        return result
