"""Holds an array's newest frames, and stores them a layer at a time."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pyshard._native import View
from pyshard.engine.base import Engine, WriteScope
from pyshard.engine.stream.frames import Frames
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape

Run = tuple[range, np.ndarray]  # frames in a row, and their values


class Growth(NamedTuple):
    """What the holder of an array's claim may do."""

    scope: Callable[[Engine, Shape], WriteScope]  # of a write within this new shape
    publish: Callable[[Engine, int, int], None]  # the first axis's length: the old, the new


@dataclasses.dataclass(slots=True)
class Block:
    """Room for the frames from `start` to `stop`. Whoever fills it may lower `stop`."""

    start: int
    stop: int
    values: np.ndarray


class Layers:
    """Frames on their way into an array. Those that are in no block are the fill value.

    One thread may add blocks, fill them and raise `given`, while another stores.
    """

    def __init__(
        self, engine: Engine, frames: Frames, start: int, growth: Growth, append_bytes: int
    ) -> None:
        """`start` is the number of the first frame."""
        self.engine, self.frames, self.length = engine, frames, engine.metadata.shape[0]
        self.growth, self._append_bytes = growth, append_bytes
        self.given = self.stored = start
        self.blocks: collections.deque[Block] = collections.deque()
        # Beyond this, a killed writer may have left data, which must not come into view.
        self._filled_to = self.length * frames.per_index

    @property
    def whole_bytes(self) -> int:
        """Of the layers that are complete, and not stored yet."""
        return max(self.frames.layer_start(self.given) - self.stored, 0) * self.frames.nbytes

    def add(self, values: np.ndarray) -> None:
        """Takes frames without copying them."""
        self.blocks.append(Block(self.given, self.given + len(values), values))
        self.given += len(values)

    def _fill(self, numbers: range) -> Run:
        shape = (len(numbers), *self.frames.shape)
        return numbers, np.broadcast_to(self.engine.metadata.fill, shape)

    def runs(self, numbers: range) -> Iterator[Run]:
        at = numbers.start
        for block in self.blocks.copy():
            if held := range(max(block.start, at), min(block.stop, numbers.stop)):
                if at < held.start:
                    yield self._fill(range(at, held.start))
                yield held, block.values[held.start - block.start : held.stop - block.start]
                at = held.stop
        if at < numbers.stop:
            yield self._fill(range(at, numbers.stop))

    def release(self, stop: int) -> list[np.ndarray]:
        """Counts the frames before `stop` as stored, and returns the buffers that are now free."""
        self.stored, free = stop, []
        while self.blocks and self.blocks[0].stop <= stop:
            free.append(self.blocks.popleft().values)
        return free

    def store(
        self, stop: int, is_flush: bool = False, provisional: np.ndarray | None = None
    ) -> None:
        """Stores the frames before `stop`, which the caller then releases.

        A flush also stores `provisional` frames after them, fills the rest of a new last index
        of the first axis, and shows that index. Otherwise only whole indices are shown.
        """
        frames, runs, end = self.frames, list(self.runs(range(self.stored, stop))), stop
        if provisional is not None:
            runs.append((range(stop, end := stop + len(provisional)), provisional))
        length = frames.indices(end)
        rest = range(max(end, self._filled_to), length * frames.per_index) if is_flush else range(0)
        if rest:
            runs.append(self._fill(rest))
        shape = (max(length, self.length), *self.engine.metadata.shape[1:])
        for views in self._writes([part for run in runs for part in self._parts(*run)]):
            self.engine.write(views, self.growth.scope(self.engine, shape))
        self._filled_to = max(self._filled_to, rest.stop)
        if (shown := length if is_flush else end // frames.per_index) > self.length:
            self.growth.publish(self.engine, self.length, shown)
            self.length = shown

    def _parts(self, numbers: range, held: np.ndarray) -> Iterator[tuple[Box, np.ndarray]]:
        for box in self.frames.boxes(numbers):
            count = boxes.size_of(box) // math.prod(self.frames.shape)
            yield box, held[:count].reshape(boxes.shape_of(box))
            held = held[count:]

    def _writes(self, parts: list[tuple[Box, np.ndarray]]) -> Iterator[list[View]]:
        """Yields the views of one write, unless that would append much to a file. Then each write
        has a band of whole chunks. A new shard is streamed to its file, and needs no bands."""
        if not parts:
            return
        engine, frame, view = self.engine, self.frames.shape, self.frames.view
        size = sum(values.nbytes for _, values in parts if any(values.strides))
        shard = self.frames.arranged(engine.object_shape)
        begins_shards = all(axis.start % n == 0 for axis, n in zip(parts[0][0], shard, strict=True))
        is_appended = engine.writes_in_place and engine.has_index
        if size <= self._append_bytes or begins_shards or not is_appended or not frame:
            yield [view(values, box) for box, values in parts]
            return
        leading, items = len(self.frames.order), math.prod(frame) * self._append_bytes // size
        band = boxes.slab(engine.decoded_shape[leading:], frame, items, range(len(frame)))
        for piece in boxes.cut(boxes.whole(frame), band):
            key = (slice(None),) * leading + boxes.key_of(piece)
            yield [view(values[key], box[:leading] + piece) for box, values in parts]

    def read(self, numbers: range) -> np.ndarray:
        """Reads these frames from the store, also if the shape does not show them yet."""
        engine = self.engine
        if engine.document.has_shrunk:  # only then does a read check its bounds
            engine = engine.with_settings(engine.settings._replace(bounded=False))
        result = np.empty((len(numbers), *self.frames.shape), engine.dtype)
        if numbers:
            engine.read([self.frames.view(part, box) for box, part in self._parts(numbers, result)])
        return result
