"""An array that takes frames, and the lower levels that are computed from them on their way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyshard.engine import kernels
from pyshard.engine.base import Engine
from pyshard.engine.stream.layers import Growth, Layers
from pyshard.format import boxes
from pyshard.format.boxes import Shape

STEP_BYTES = 8 << 20  # of frames that are reduced at a time


class Lower(NamedTuple):
    """A level, and how it is made from the one above. Of the axes ahead of a frame's, only the
    last may have a factor."""

    engine: Engine
    factors: Shape
    method: str


class Level:
    def __init__(
        self,
        engine: Engine,
        start: int,
        lower: Sequence[Lower],
        growth: Growth,
        layers_held: int = 1,
    ) -> None:
        self.layers = Layers(engine, start, layers_held, growth)
        self._reducer = _Reducer(self.layers, lower, growth) if lower else None

    def store(
        self, stop: int, is_flush: bool = False, provisional: np.ndarray | None = None
    ) -> None:
        """As Layers.store, and likewise for the lower levels. The frames' room is then free."""
        layers, reducer = self.layers, self._reducer
        layers.store(stop, is_flush, provisional)
        if reducer:
            for _, held in layers.runs(range(layers.stored, stop)):
                reducer.take(held)
            reducer.store(is_flush, provisional)
        layers.stored = stop

    def take(self, frames: np.ndarray) -> None:
        layers = self.layers
        while len(frames := frames[layers.put(frames) :]):
            if layers.held >= layers.capacity:
                self.store(layers.frames.layer_start(layers.given))


class _Reducer:
    """Makes each frame of the next level from a block of this one's."""

    def __init__(self, fine: Layers, lower: Sequence[Lower], growth: Growth) -> None:
        (engine, factors, self._method), frames = lower[0], fine.frames
        self._fine, self._factors = fine, factors[len(frames.inner) :]
        self._depth = self._factors[0]
        self._axis = frames.inner[-1] if frames.inner else None  # its length, unless it grows
        self._block = np.empty((self._depth, *frames.shape), fine.engine.dtype)
        self._count = 0  # of the frames in it
        self._frame_bytes = math.prod(frames.shape) * fine.engine.dtype.itemsize

        # A killed stream may have left the next level short, or its last frame made of too few.
        step = 1 if frames.inner else self._depth
        start = min(fine.given // frames.per_index // step, max(engine.metadata.shape[0] - 1, 0))
        self._coarse = Level(engine, start, lower[1:], growth)
        self._next = start * step * frames.per_index
        while (first := self._next) < fine.given:
            layer_end = frames.layer_start(frames.layer_start(first) + frames.per_layer)
            self.take(fine.read(range(first, min(max(layer_end, first + 1), fine.given))))

    def _reduced(self, frames: np.ndarray) -> np.ndarray:
        engine = self._fine.engine
        result = np.empty(
            boxes.divided_up(frames.shape, self._factors), self._coarse.layers.engine.dtype
        )
        kernels.reduce(frames, result, self._factors, self._method, engine.options(engine.state))
        return result

    def _to_axis_end(self) -> float:
        return math.inf if self._axis is None else self._axis - self._next % self._axis

    def take(self, frames: np.ndarray) -> None:
        depth, most = self._depth, max(STEP_BYTES // self._frame_bytes, self._depth)
        while len(frames):
            left = self._to_axis_end()
            count = int(min(len(frames), left, most))
            if not self._count and count >= depth:
                count -= count % depth
                self._coarse.take(self._reduced(frames[:count]))
            else:
                count = min(count, depth - self._count)
                self._block[self._count : self._count + count] = frames[:count]
                self._count += count
                if self._count == depth or count == left:
                    self._coarse.take(self._reduced(self._block[: self._count]))
                    self._count = 0
            self._next, frames = self._next + count, frames[count:]

    def store(self, is_flush: bool, provisional: np.ndarray | None) -> None:
        coarse = self._coarse.layers
        if is_flush:
            self._coarse.store(coarse.given, True, self._unfinished(provisional))
        elif coarse.has_layer:
            self._coarse.store(coarse.frames.layer_start(coarse.given))

    def _unfinished(self, provisional: np.ndarray | None) -> np.ndarray | None:
        """The frame that a block gives which is not complete, with what the array has after it."""
        fine, held = self._fine, [self._block[: self._count]]
        if provisional is not None:
            held.append(provisional[None])
        if not (count := sum(map(len, held))):
            return None
        start = self._next - self._count + count
        if self._axis is None:
            held.append(fine.read(range(start, min(start + self._depth - count, fine.length))))
        else:
            missing = int(min(self._depth, self._count + self._to_axis_end())) - count
            held.append(fine.read(range(start, start + missing)))
        return self._reduced(np.concatenate(held))[0]  # type: ignore[no-any-return]
