"""Holds an array's newest frames, and stores them a layer at a time."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pyshard._native import View
from pyshard.engine.base import Engine, WriteScope
from pyshard.engine.stream.budget import Budget
from pyshard.engine.stream.frames import Frames
from pyshard.engine.stream.overflow import Parked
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
    values: np.ndarray | Parked


class Layers:
    """Frames on their way into an array. Those that are in no block are the fill value.

    One thread may add blocks, fill them and raise `given`, while another stores.
    """

    def __init__(
        self, engine: Engine, frames: Frames, start: int, growth: Growth, budget: Budget
    ) -> None:
        """`start` is the number of the first frame."""
        self.engine, self.frames, self.length = engine, frames, engine.metadata.shape[0]
        self.growth, self.budget = growth, budget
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

    def _fill(self, numbers: range, piece: Box) -> Run:
        shape = (len(numbers), *boxes.shape_of(piece))
        return numbers, np.broadcast_to(self.engine.metadata.fill, shape)

    def _held(self, numbers: range) -> Iterator[tuple[range, Block]]:
        for block in self.blocks.copy():
            if held := range(max(block.start, numbers.start), min(block.stop, numbers.stop)):
                yield held, block

    def runs(self, numbers: range, piece: Box | None = None) -> Iterator[Run]:
        """Yields these frames, or this piece of each."""
        at, piece = numbers.start, piece or boxes.whole(self.frames.shape)
        for held, block in self._held(numbers):
            if at < held.start:
                yield self._fill(range(at, held.start), piece)
            within = range(held.start - block.start, held.stop - block.start)
            if isinstance(block.values, Parked):
                yield held, self.budget.overflow.load(block.values, within, piece)
            else:
                yield held, block.values[boxes.key_of((within, *piece))]
            at = held.stop
        if at < numbers.stop:
            yield self._fill(range(at, numbers.stop), piece)

    @property
    def held_bytes(self) -> int:
        held = (block.values for block in self.blocks.copy())
        return sum(each.nbytes for each in held if not isinstance(each, Parked))

    def release(self, stop: int) -> list[np.ndarray]:
        """Counts the frames before `stop` as stored, and returns the buffers that are now free."""
        self.stored, free = stop, []
        while self.blocks and self.blocks[0].stop <= stop:
            if isinstance(values := self.blocks.popleft().values, Parked):
                self.budget.overflow.free(values)
            else:
                free.append(values)
        return free

    def park(self, stop: int) -> Iterator[np.ndarray]:
        """Moves the blocks that end by `stop` out of memory, and yields their buffers."""
        for block in self.blocks.copy():
            if block.stop <= stop and not isinstance(buffer := block.values, Parked):
                block.values = self.budget.overflow.park(buffer[: block.stop - block.start])
                yield buffer

    def store(
        self, stop: int, is_flush: bool = False, provisional: np.ndarray | None = None
    ) -> None:
        """Stores the frames before `stop`, which the caller then releases.

        A flush also stores `provisional` frames after them, fills the rest of a new last index
        of the first axis, and shows that index. Otherwise only whole indices are shown.
        """
        frames, end = self.frames, stop if provisional is None else stop + len(provisional)
        numbers, length = range(self.stored, stop), frames.indices(end)
        rest = range(max(end, self._filled_to), length * frames.per_index) if is_flush else range(0)
        shape = (max(length, self.length), *self.engine.metadata.shape[1:])
        for piece in self._bands(numbers):
            runs = list(self.runs(numbers, piece))
            if provisional is not None:
                runs.append((range(stop, end), provisional[(slice(None), *boxes.key_of(piece))]))
            runs.append(self._fill(rest, piece))
            if views := [view for run in runs for view in self._views(*run, piece)]:
                self.engine.write(views, self.growth.scope(self.engine, shape))
        self._filled_to = max(self._filled_to, rest.stop)
        if (shown := length if is_flush else end // frames.per_index) > self.length:
            self.growth.publish(self.engine, self.length, shown)
            self.length = shown

    def _views(self, numbers: range, held: np.ndarray, piece: Box) -> Iterator[View]:
        for ahead in self.frames.boxes(numbers):
            box, count = ahead + piece, boxes.size_of(ahead)
            yield self.frames.view(held[:count].reshape(boxes.shape_of(box)), box)
            held = held[count:]

    def _bands(self, numbers: range) -> Iterable[Box]:
        """The pieces of a frame that each write has: all of it, unless that would append much to a
        file, or load many parked frames. A new shard is streamed to its file."""
        engine, frames, whole = self.engine, self.frames, boxes.whole(self.frames.shape)
        if not (whole and (held := list(self._held(numbers)))):
            return [whole]
        first, shard = next(frames.boxes(numbers)), frames.arranged(engine.object_shape)
        begins_shards = all(axis.start % n == 0 for axis, n in zip(first, shard, strict=False))
        has_parked = any(isinstance(block.values, Parked) for _, block in held)
        if engine.writes_in_place and engine.has_index and (has_parked or not begins_shards):
            most = self.budget.append_bytes
        elif has_parked:
            most = self.budget.load_bytes
        else:
            return [whole]
        again = numbers.start - frames.layer_start(numbers.start)  # their chunks are encoded anew
        size = (again + sum(len(each) for each, _ in held)) * frames.nbytes
        if size <= most:
            return [whole]
        chunk, items = engine.decoded_shape[len(first) :], boxes.size_of(whole) * most // size
        return boxes.cut(whole, boxes.slab(chunk, frames.shape, items, range(len(whole))))

    def read(self, numbers: range) -> np.ndarray:
        """Reads these frames from the store, also if the shape does not show them yet."""
        engine = self.engine
        if engine.document.has_shrunk:  # only then does a read check its bounds
            engine = engine.with_settings(engine.settings._replace(bounded=False))
        result = np.empty((len(numbers), *self.frames.shape), engine.dtype)
        if numbers:
            engine.read(list(self._views(numbers, result, boxes.whole(self.frames.shape))))
        return result
