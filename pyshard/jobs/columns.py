"""Cuts a source into the boxes that a statistic reads, so that each chunk is decoded once.

A *column* is all the boxes that go into one part of the result: they differ only along the reduced
axes. Columns come one after another, so only a few are unfinished at any time. Nothing here depends
on the number of threads, since the order of a sum decides its last bits.
"""

from __future__ import annotations

import itertools
import math
import random
from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.jobs.sources import Source, item_bytes
from pyshard.stores.backend import ForbiddenError

TILE_BYTES = 2 << 20  # it is still in the processor's cache when it is reduced
REMOTE_TILE_BYTES = 16 << 20  # whose requests are in flight together
WORTH_LISTING_CHUNKS, WORTH_LISTING_BYTES = 1024, 256 << 20  # either will do
SPARSE = 16  # with more than this part of its items stored, it is quicker to read them all
SAMPLES = 4


class Columns(NamedTuple):
    boxes: Iterator[Box]
    size: int  # the items in them
    fill: np.ndarray | None  # what all other items are, if the boxes are the stored chunks
    has_empty: bool = False  # some columns have no box


def tile_shape(source: Source, axes: Sequence[int]) -> Shape:
    """Whole chunks that lie together in the store, and take little memory with their results."""
    chunks = tuple(map(min, source.chunks, source.shape))
    depth = math.prod(chunks[dim] for dim in axes)
    room = REMOTE_TILE_BYTES if source.is_remote else TILE_BYTES
    most = room // (item_bytes(source.dtype) + 8 // depth)  # with its share of a sum
    tile = boxes.slab(chunks, source.shape, most, range(len(chunks)))
    return tuple(map(min, tile, source.shape))


def is_worth_listing(source: Source) -> bool:
    count, size = math.prod(boxes.divided_up(source.shape, source.chunks)), math.prod(source.shape)
    return count >= WORTH_LISTING_CHUNKS or size * source.dtype.itemsize >= WORTH_LISTING_BYTES


def of(source: Source, axes: Sequence[int], tile: Shape, lists: bool) -> Columns:
    """With `lists`, it first asks the source what is stored."""
    order = sorted(range(len(tile)), key=axes.__contains__)
    try:
        if lists and not _seems_dense(source) and (stored := _stored(source, axes, order)):
            return stored
    except ForbiddenError:  # a bucket may let anyone read, and nobody list
        pass
    spans = (_spans(source, dim, tile[dim]) for dim in order)
    undo = [order.index(dim) for dim in range(len(order))]
    tiles = (tuple(each[at] for at in undo) for each in itertools.product(*spans))
    return Columns(tiles, math.prod(source.shape), None)


def _spans(source: Source, dim: int, most: int) -> Iterator[range]:
    start, length = 0, source.shape[dim]
    while start < length:
        stop = length if start + most >= length else source.chunk_around(dim, start + most).start
        stop = stop if stop > start else source.chunk_around(dim, start).stop
        yield range(start, stop)
        start = stop


def _seems_dense(source: Source) -> bool:
    """Whether some scattered items are all stored. Listing small files takes as long as reading
    them, except on a server, where it is these questions that take long."""
    scatter = random.Random(0)

    def is_stored() -> bool:
        item = map(scatter.randrange, source.shape)
        found = source.stored_parts(tuple(range(at, at + 1) for at in item))
        return found is not None and next(found.boxes, None) is not None

    return not source.is_remote and all(is_stored() for _ in range(SAMPLES))


def _stored(source: Source, axes: Sequence[int], order: Sequence[int]) -> Columns | None:
    """None if the source cannot tell, and as soon as it turns out not to be sparse."""
    if (stored := source.stored_parts(boxes.whole(source.shape))) is None:
        return None
    starts, size, most = array("q"), 0, math.prod(source.shape) // SPARSE
    for part in stored.boxes:
        if (size := size + boxes.size_of(part)) > most:
            return None
        starts.extend(source.chunk_around(dim, axis.start).start for dim, axis in enumerate(part))
    corners = np.frombuffer(starts, "q").reshape(-1, len(order))
    ranks = np.lexsort([corners[:, dim] for dim in reversed(order)])
    distinct = itertools.groupby(corners[rank].tolist() for rank in ranks)
    chunks = (tuple(map(source.chunk_around, range(len(order)), each)) for each, _ in distinct)
    kept = [dim for dim in order if dim not in axes]
    is_first = np.ones(len(ranks), bool)  # of its column
    is_first[1:] = np.diff(corners[:, kept][ranks], axis=0).any(axis=1)
    firsts = (corners[rank, kept].tolist() for rank in ranks[is_first])
    covered = sum(boxes.size_of(tuple(map(source.chunk_around, kept, each))) for each in firsts)
    return Columns(chunks, size, stored.fill, covered < math.prod(source.shape[d] for d in kept))
