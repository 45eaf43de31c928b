"""One array that a stream fills, with its lower levels and its frames' metadata."""

from __future__ import annotations

import collections
import contextlib
import enum
from collections.abc import Sequence

import numpy as np

from pyshard.engine.stream.budget import Budget
from pyshard.engine.stream.frame_metadata import FrameMetadata
from pyshard.engine.stream.layers import Block, Layers
from pyshard.engine.stream.levels import Lower, Reducer
from pyshard.stores import Location


class Need(enum.IntEnum):
    """How soon a target needs a worker."""

    NONE = 0
    SOON = 1  # it has whole layers, but they are small, and more may join them
    NOW = 2


class _Request(enum.Enum):
    """What is done with unfinished layers."""

    PARK = enum.auto()
    STORE = enum.auto()  # they are later read, and stored again
    FLUSH = enum.auto()


class Target:
    """The caller's thread gives it frames, while one worker at a time calls `work`."""

    def __init__(
        self, layers: Layers, lower: Sequence[Lower], metadata_at: Location | None, budget: Budget
    ) -> None:
        self.layers, self._lower, self._budget = layers, lower, budget
        self.metadata = FrameMetadata(metadata_at, layers) if metadata_at else None
        self._block_length = budget.block_length(layers.frames)
        self.announced = Need.NONE  # to the workers, since one last looked
        self._requests: collections.deque[tuple[_Request, int]] = collections.deque()
        self._flush_asked_at: int | None = None
        self._reducer: Reducer | None = None
        self._has_begun = self.has_failed = False

    @property
    def need(self) -> Need:
        if self.has_failed or not ((size := self.layers.whole_bytes) or self._requests):
            return Need.NONE
        return Need.NOW if self._requests or size >= self._budget.batch_bytes else Need.SOON

    # On the caller's thread. Raising `given` is the one step that takes frames, so Ctrl-C can
    # leave none half taken.

    def _open_block(self) -> Block | None:
        try:
            last = self.layers.blocks[-1]
        except IndexError:  # a worker may free the last at any moment
            return None
        return last if last.stop > self.layers.given else None

    def has_room(self) -> bool:
        size = self._block_length * self.layers.frames.nbytes
        return bool(self._open_block()) or self._budget.frames.has(size)

    def put(self, values: np.ndarray) -> int:
        """Copies as many frames as fit in one block, and returns that number."""
        layers, start = self.layers, self.layers.given
        if (block := self._open_block()) is None:
            frames, stop = layers.frames, start + self._block_length
            stop = whole if (whole := frames.layer_start(stop)) > start else stop
            shape = (self._block_length, *frames.shape)
            block = Block(start, stop, self._budget.frames.take_buffer(shape, layers.engine.dtype))
            layers.blocks.append(block)
        assert isinstance(block.values, np.ndarray)  # an open block is not parked
        count, at = min(len(values), block.stop - start), start - block.start
        block.values[at : at + count] = values[:count]
        layers.given += count
        return count

    def put_one(self, values: np.ndarray, text: str) -> int:
        """Copies the first frame, with its metadata."""
        assert self.metadata
        try:
            self.metadata.add(text)
            return self.put(values[:1])
        except BaseException:
            self.metadata.take_back()
            raise

    def skip(self, count: int) -> None:
        layers = self.layers
        if block := self._open_block():
            assert isinstance(block.values, np.ndarray)
            room = block.values[layers.given - block.start : block.stop - block.start]
            room[:count] = layers.engine.metadata.fill
        layers.given += count

    def ask_to_free(self, texts_too: bool) -> None:
        """Neither the frames' metadata nor frames of strings can be parked."""
        if block := self._open_block():
            block.stop = self.layers.given
        must_store = texts_too or self.layers.engine.is_variable
        self._requests.append((_Request.STORE if must_store else _Request.PARK, self.layers.given))

    def ask_to_flush(self) -> None:
        """The first is due even without frames, since lower levels may have to catch up."""
        if self._flush_asked_at != (given := self.layers.given):
            self._requests.append((_Request.FLUSH, given))
            self._flush_asked_at = given

    # On a worker

    def work(self) -> None:
        layers, budget = self.layers, self._budget
        if not self._has_begun:
            self._has_begun = True
            if self.metadata:
                self.metadata.begin()
            self._reducer = Reducer(layers, self._lower, budget) if self._lower else None
        if not self._requests:
            self._store(self._batch_end(), is_flush=False)
            return
        request, stop = self._requests.popleft()
        if request is _Request.PARK:
            self._store(layers.frames.layer_start(stop), is_flush=False)
            for buffer in layers.park(stop):
                budget.frames.give_back_buffer(buffer)
        else:
            self._store(stop, is_flush=request is _Request.FLUSH)

    def _store(self, stop: int, is_flush: bool) -> None:
        layers, metadata, reducer = self.layers, self.metadata, self._reducer
        stop = max(stop, layers.stored)
        if is_flush or stop > layers.stored:
            with metadata.ahead_of_frames(stop, is_flush) if metadata else contextlib.nullcontext():
                layers.store(stop, is_flush)
        if reducer:
            reducer.take(stop)
        for buffer in layers.release(stop):
            self._budget.frames.give_back_buffer(buffer)
        if reducer and is_flush:
            reducer.flush()
        elif reducer:
            reducer.store()

    def _batch_end(self) -> int:
        """Not all at once, so that the caller soon has room again. Skipped frames take none."""
        layers, frames = self.layers, self.layers.frames
        given = layers.given
        start = max(layers.blocks[0].start, layers.stored) if layers.blocks else given
        most = max(
            self._budget.frames.limit // (2 * self._budget.workers * frames.nbytes),
            frames.per_layer,
        )
        return frames.layer_start(min(given, start + most))
