"""Fits each channel's window to a new image's pixels, as they pass on their way to the store.

A window spans a channel's finite values. The exception is a few that lie far from all others, such
as hot pixels, which would leave the picture blank. A regular sample tells those from the rest.
"""

from __future__ import annotations

import functools
import math
import mmap
from typing import Any, cast

import numpy as np

from pyshard.engine.base import Engine
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.documents import Document
from pyshard.format.selections import view_of
from pyshard.jobs.sources import Buffer, Source
from pyshard.jobs.tasks import tile_room
from pyshard.threads import GuardedLock

PIECE_BYTES = 512 << 10  # it is still in the cache when its maximum is sought
READ_BYTES = 32 << 20
SAMPLES_PER_CHANNEL = 1 << 17
MOST_SAMPLES = 1 << 20
FEWEST_SAMPLES = 1000  # among fewer, nothing counts as rare
RARITY = 10_000  # one value in so many, at each end, may be an outlier


def _strides(shape: Shape, most_items: int) -> Shape:
    """Odd ones, so that a sample does not follow a camera's pattern of pixels."""
    strides = [1] * len(shape)
    while math.prod(counts := boxes.divided_up(shape, strides)) > most_items:
        dim = counts.index(max(counts))
        strides[dim] += 2 + strides[dim] // 8 * 2
    return tuple(strides)


def _real(values: np.ndarray) -> np.ndarray:
    return np.abs(values) if values.dtype.kind == "c" else values


def _extremes(values: np.ndarray) -> list[Any]:
    """The least and the greatest finite value, if there is any."""
    found = [np.fmin.reduce(values, None).item(), np.fmax.reduce(values, None).item()]
    if all(map(math.isfinite, found)):
        return found
    finite = values[np.isfinite(values)]
    return _extremes(finite) if finite.size else []


def _without_outliers(low: Any, high: Any, sample: np.ndarray) -> tuple[Any, Any]:
    """An end is cut off if it would more than double the window."""
    ordered = np.sort(sample[np.isfinite(sample)])
    # An even background does not count, or the few objects on it would be outliers.
    count = int(np.count_nonzero(ordered != ordered[len(ordered) // 2 :][:1]))
    if count < FEWEST_SAMPLES:
        return low, high
    rare = -(-count // RARITY)
    start, end = ordered[rare].item(), ordered[-1 - rare].item()
    span = end - start
    return start if start - low > span else low, end if high - end > span else high


def _window(low: Any, high: Any, sample: np.ndarray) -> Document:
    """Integers keep their type's range as the limits."""
    if low == high:
        low, high = min(low, 0), max(high, 0)
    start, end = _without_outliers(low, high, sample)
    limits = {"min": low, "max": high} if sample.dtype.kind == "f" else {}
    return limits | {"start": start, "end": end}


def _is_mapped(values: Any) -> bool:
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(values, mmap.mmap)


class _ChannelSurvey:
    """What is known of one channel's values. It depends on neither the tiles nor their order."""

    def __init__(self, shape: Shape, strides: Shape, fill: np.ndarray, skips_fill: bool) -> None:
        self._skips_fill = skips_fill
        self._shape, self._strides, self._fill = shape, strides, fill
        self._unseen = math.prod(shape)
        self._extremes: list[Any] = []
        self._window: Document | None = None
        self._lock = GuardedLock()

    @functools.cached_property
    def _sample(self) -> np.ndarray:
        return np.full(boxes.divided_up(self._shape, self._strides), self._fill[0])

    def _counted(self, values: np.ndarray) -> np.ndarray:
        return values[values != self._fill[0]] if self._skips_fill else values

    def add(self, box: Box, values: np.ndarray) -> None:
        if self._window is not None or not values.size:
            return
        order = sorted(range(values.ndim), key=lambda dim: -abs(values.strides[dim]))
        piece = boxes.slab((1,) * values.ndim, values.shape, PIECE_BYTES // values.itemsize, order)
        parts = boxes.cut(boxes.whole(values.shape), piece, order)
        pieces = (self._counted(_real(values[boxes.key_of(part)])) for part in parts)
        found = [end for each in pieces if each.size for end in _extremes(each)]
        pairs = list(zip(box, self._strides, strict=True))
        taken = values[tuple(slice(-axis.start % by, None, by) for axis, by in pairs)]
        place = tuple(slice(-(-axis.start // by), -(-axis.stop // by)) for axis, by in pairs)
        with self._lock:
            self._sample[place] = _real(taken)
            found += self._extremes
            self._extremes = [min(found), max(found)] if found else []
            self._unseen -= values.size
            if not self._unseen:  # a job may have thousands of images, so the sample goes now
                self.window()
                del self._sample

    def window(self) -> Document:
        """Empty for a channel that holds only zeros, or no finite value."""
        if self._window is None:
            # A job does not read what is known to be empty.
            has_fill = self._unseen > 0 and not self._skips_fill
            found = self._extremes + (_extremes(self._fill) if has_fill else [])
            sample = self._counted(self._sample)
            self._window = _window(min(found), max(found), sample) if any(found) else {}
        return self._window


class Survey:
    """Of all channels of an image, which lie along `channel_dim` if it has such an axis."""

    def __init__(
        self, shape: Shape, channel_dim: int | None, fill: np.ndarray, skips_fill: bool
    ) -> None:
        self._dim, count = channel_dim, 1 if channel_dim is None else shape[channel_dim]
        rest = tuple(length for dim, length in enumerate(shape) if dim != channel_dim)
        strides = _strides(rest, max(min(SAMPLES_PER_CHANNEL, MOST_SAMPLES // count), 1))
        self._channels = [
            _ChannelSurvey(rest, strides, _real(fill[None]), skips_fill) for _ in range(count)
        ]

    def watching(self, source: Source) -> Source:
        """Returns the source to copy from in this one's place."""
        return cast(Source, _WatchedSource(source, self))

    def add(self, box: Box, values: np.ndarray) -> None:
        if (dim := self._dim) is None:
            self._channels[0].add(box, values)
            return
        for number, own in zip(box[dim], np.moveaxis(values, dim, 0), strict=True):
            self._channels[number].add(box[:dim] + box[dim + 1 :], own)

    def add_stored(self, level: Engine, memory: int) -> None:
        shape, buffer = level.metadata.shape, Buffer(level.dtype)
        most_items = min(tile_room(memory), READ_BYTES) // level.dtype.itemsize
        tile = boxes.slab(level.decoded_shape, shape, most_items, range(len(shape)))
        for box in boxes.cut(boxes.whole(shape), tile):
            level.read([view_of(values := buffer.shaped(box), box)])
            self.add(box, values)

    def windows(self) -> list[Document]:
        return [channel.window() for channel in self._channels]


class _WatchedSource:
    """Another source, which shows a survey all that is read from it."""

    is_portable = False  # the survey is in this process

    def __init__(self, inner: Source, survey: Survey) -> None:
        self._inner, self._survey = inner, survey
        # An array in memory is stored without being read. A file is not worth reading twice.
        self.values = None if _is_mapped(inner.values) else inner.values

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def open(self, *arguments: Any) -> None:
        self._inner.open(*arguments)
        if self.values is not None:
            self._survey.add(boxes.whole(self.values.shape), self.values)

    def for_task(self, *arguments: Any, **keywords: Any) -> Source:
        return self._survey.watching(self._inner.for_task(*arguments, **keywords))

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        self._inner.read(parts)
        for box, values in parts:
            self._survey.add(box, values)
