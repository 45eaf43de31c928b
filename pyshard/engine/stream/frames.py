"""Where an array's frames lie, by the numbers that they get as they arrive."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from pyshard._native import View
from pyshard.engine.base import Engine
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape


def leading_axes(ndim: int) -> int:
    """A frame is the last two axes, or a row where there are fewer than three."""
    return max(ndim - 2, 1)


class Frames:
    """A *layer* is the fewest frames in a row that fill whole chunks. The first axis has no end.

    `order` has the axes ahead of a frame's, slowest first. Shapes and boxes here are in that order.
    """

    def __init__(self, engine: Engine, order: Shape) -> None:
        leading, ndim = len(order), len(engine.metadata.shape)
        self.order, self._dims = order, (*order, *range(leading, ndim))
        self._places = [self._dims.index(dim) for dim in range(ndim)]
        shape, chunks = self.arranged(engine.metadata.shape), self.arranged(engine.decoded_shape)
        self.shape, self.inner = shape[leading:], shape[1:leading]
        self.nbytes = math.prod(self.shape) * engine.dtype.itemsize  # of one
        self.per_index = math.prod(self.inner)  # of the first axis
        depths = (chunks[0], *map(min, chunks[1:leading], self.inner))
        thick = next((dim for dim, depth in enumerate(depths) if depth > 1), leading - 1)
        self.per_layer = depths[thick] * math.prod(self.inner[thick:])
        self.layer_bytes = self.per_layer * self.nbytes
        # Layers start afresh after so many frames, where an inner axis ends.
        self._period = math.prod(self.inner[thick - 1 :]) if thick else self.per_layer

    def arranged(self, stored: Shape) -> Shape:
        return tuple(stored[dim] for dim in self._dims)

    def view(self, values: np.ndarray, box: Box) -> View:
        return View(values, [box[place] for place in self._places], self._places)

    def stored_index(self, frame: int) -> Shape:
        box = next(self.boxes(range(frame, frame + 1)))
        return tuple(box[place].start for place in self._places[: len(self.order)])

    def layer_start(self, frame: int) -> int:
        return frame - frame % self._period % self.per_layer

    def indices(self, frames: int) -> int:
        """The length of the first axis that so many frames reach into."""
        return -(-frames // self.per_index)

    def boxes(self, frames: range) -> Iterator[Box]:
        """Yields the fewest boxes that hold these frames, without a frame's own axes."""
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
            yield *ahead, along, *boxes.whole(self.inner[dim:])
            start += count * strides[dim]
