"""An array as a sequence of frames, which are numbered in C order."""

from __future__ import annotations

import math
from collections.abc import Iterator

from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape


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
        """As few as hold these frames, in their order."""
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
