"""What the codecs that run in Python have in common."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard._native import Bytes
from pyshard.format.boxes import Shape
from pyshard.format.model import Codec

Data = Bytes | np.ndarray  # what passes from one codec to the next
Numcodec = Any  # a codec object of numcodecs, which has no types


def as_array(data: Data) -> np.ndarray:
    """Returns a flat array in the order of memory, which is how numcodecs sees data."""
    return data.ravel("A") if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)


def as_bytes(data: Data) -> np.ndarray:
    return as_array(data).view(np.uint8)


class Items(NamedTuple):
    """A chunk at one point of a chain of codecs."""

    shape: Shape
    fill: np.ndarray  # zero-dimensional, and of the items' type

    @property
    def dtype(self) -> np.dtype:
        return self.fill.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def view(self, data: Data) -> np.ndarray:
        """Returns bytes, or an array of any type, as a chunk of this shape and type."""
        if self.dtype.kind in "TO":
            return np.asarray(data).reshape(self.shape)
        raw = as_bytes(data)
        if raw.size != self.nbytes:
            raise ValueError(f"wrong size: {raw.size} bytes, expected {self.nbytes}")
        return raw.view(self.dtype).reshape(self.shape)


class Step(NamedTuple):
    """One codec, for chunks of one shape and type. Its functions leave their argument as it is."""

    encode: Callable[[Data], Data]
    decode: Callable[[Data], Data]
    output: Items | None = None  # None if it makes bytes


RunCodecs = Callable[[Sequence[Codec]], Step]  # makes one step of codecs from bytes to bytes


def typed_step(
    items: Items,
    output: Items,
    encode: Callable[[np.ndarray], np.ndarray],
    decode: Callable[[np.ndarray], np.ndarray],
) -> Step:
    """Makes a step of functions that take an array of the right shape and type."""
    return Step(
        lambda data: np.ascontiguousarray(encode(items.view(data))).reshape(output.shape),
        lambda data: np.ascontiguousarray(decode(output.view(data))),
        output,
    )
