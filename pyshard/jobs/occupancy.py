"""Finds where an array has something stored, so that a job can pass over the rest."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pyshard import _native
from pyshard.engine import ranged_reads, upkeep
from pyshard.engine.base import Engine
from pyshard.engine.regular import MOST_READS, WITNESSES
from pyshard.errors import CorruptDataError, MetadataError, ShrunkError
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.grid import Position
from pyshard.jobs import listings
from pyshard.jobs.listings import WORTH_LISTING, AbsenceProof
from pyshard.stores import Version
from pyshard.stores.location import run_reads

OBJECTS_AT_ONCE = 2048
CHUNKS_AT_ONCE = 4 << 20  # of the shards that are looked at together, each taking a byte
BOXES_AT_ONCE = 4096
MOST_MISSES = 4  # shards that a task finds absent, before it tries a listing


class Index(NamedTuple):
    entries: np.ndarray  # the offset and size of each chunk, on the shard's grid of chunks
    version: Version


def chunks_per_shard(array: Engine) -> Shape:
    return boxes.divided_up(array.object_shape, array.metadata.chunks)


def has_indexes(array: Engine) -> bool:
    """Unlike `has_index`, it is also true of shards that differ in shape."""
    return array.encoding.inner is not None and not array.encoding.codecs


def _chunks_of(array: Engine, position: Position) -> Box:
    """Returns a shard's part of the array's grid of chunks."""
    return boxes.cells_of(array.grid.cell(position), array.metadata.chunks)


def read_index(array: Engine, position: Shape) -> Index | None:
    key, layout = array.grid.key(position), array.layout_at(position)
    blob = array.store.get(
        key, ranged_reads.index_span(layout), None, ranged_reads.object_limit(array)
    )
    if blob is None:
        return None
    entries = ranged_reads.decode_index(layout, blob, f"{array.store}/{key}")
    grid, order = boxes.shape_of(_chunks_of(array, position)), array.metadata.encoding.order
    entries = entries.reshape(*(grid[dim] for dim in order), 2)
    return Index(entries.transpose(*np.argsort(order), len(order)), blob.version)


def _flags_in(index: Index | None) -> np.ndarray | None:
    return index and np.asarray(index.entries[..., 0] != _native.ABSENT)


# An object, and which of its chunks are stored. True is all of them, for one without an index.
Found = tuple[Position, np.ndarray | bool]


def _batches(array: Engine, positions: Iterable[Position]) -> Iterator[list[Position]]:
    size = max(CHUNKS_AT_ONCE // math.prod(chunks_per_shard(array)), 1)
    return listings.in_batches(positions, min(size, OBJECTS_AT_ONCE))


def _look_at(array: Engine, positions: list[Position], are_listed: bool) -> list[Found]:
    store = array.store
    if has_indexes(array):
        size = 32 * math.prod(chunks_per_shard(array))  # as it is stored, and decoded
        flags = run_reads(
            store,
            lambda each: _flags_in(read_index(array, each)),
            positions,
            size,
            ranged_reads.MAX_BYTES_IN_FLIGHT,
        )
        return [pair for pair in zip(positions, flags, strict=True) if pair[1] is not None]  # type: ignore[misc]
    if not are_listed:
        keys = array.grid.keys_of(positions)
        versions = run_reads(store, store.version, keys)
        array.check_absent([key for key, found in zip(keys, versions, strict=True) if not found])
        positions = list(itertools.compress(positions, versions))
    return [(position, True) for position in positions]


def _objects_in(array: Engine, region: Box) -> Iterator[list[Found]]:
    """Yields the objects that a box touches, in C order, and some at a time.

    Where the document changes meanwhile, so that the array may be a new one, the rest are listed
    again. An array that is replaced by a like one thus gives old objects or new ones.
    """
    cells = array.grid.cells_of(region)
    count, is_whole = boxes.size_of(cells), cells == boxes.whole(array.grid.counts)
    last: Position | None = None
    witnesses: list[Position] = []
    failures = 0
    while failures < MOST_READS:
        proof = AbsenceProof(array, witnesses)
        is_worth_listing = count > (1 if is_whole else WORTH_LISTING)
        listed = listings.listed_in(array, cells) if is_worth_listing else None
        if listed is None:
            positions = upkeep.possible_positions(array.store, cells)
        else:
            positions = listings.positions_of(listed)
        if last is not None:
            positions = filter(functools.partial(operator.lt, last), positions)
        for batch in _batches(array, positions):
            try:
                found = _look_at(array, batch, listed is not None)
            except CorruptDataError:  # as another array's shards look
                proof.holds()
                raise
            # Beside a busy appender, a part with no objects has no witness to offer.
            stays_empty = failures and not (found or witnesses)
            if not (proof.holds() or (stays_empty and proof.was_edited)):
                witnesses, failures = [each for each, _ in found[:WITNESSES]], failures + 1
                break
            yield found
            last, failures = batch[-1] if batch else last, 0
        else:
            return
    raise MetadataError(f"{array.node.where}: the array kept being replaced while it was listed")


def _flags_within(array: Engine, found: Found, region: Box) -> tuple[Box, np.ndarray]:
    """Returns the chunks of a shard that a box touches, and which of them are stored."""
    held = _chunks_of(array, found[0])
    touched = boxes.overlap(held, boxes.cells_of(region, array.metadata.chunks))
    return touched, np.broadcast_to(found[1], boxes.shape_of(held))[boxes.key_of(touched, held)]


def count_stored_chunks(array: Engine) -> int:
    whole = boxes.whole(array.metadata.shape)
    objects = itertools.chain.from_iterable(_objects_in(array, whole) if all(whole) else ())
    if array.metadata.shards is None:
        return sum(1 for _ in objects)
    return sum(int(np.count_nonzero(_flags_within(array, each, whole)[1])) for each in objects)


def _boxes_of(cells: Box, flags: np.ndarray, chunks: Shape, shape: Shape) -> Iterator[Box]:
    numbers = np.flatnonzero(flags)
    for at in range(0, len(numbers), BOXES_AT_ONCE):
        places, axes = np.unravel_index(numbers[at : at + BOXES_AT_ONCE], flags.shape), []
        for place, axis, chunk, length in zip(places, cells, chunks, shape, strict=True):
            starts = (place + axis.start) * chunk
            axes.append(map(range, starts.tolist(), np.minimum(starts + chunk, length).tolist()))
        yield from zip(*axes, strict=True)


def stored_chunks(
    array: Engine, region: Box, shape: Shape, listed: list[Position] | None = None
) -> Iterator[Box]:
    """Yields the stored chunks that a region touches, each cut to `shape`, which is the array's as
    the caller knows it. The region may have steps, but none backwards. `listed` has the region's
    objects, if a job has listed them and checks them itself."""
    if not all(region):
        return
    box, whole = tuple(range(axis[0], axis[-1] + 1) for axis in region), boxes.whole(shape)

    def chunks_in(found: Found) -> Iterator[Box]:
        if not array.metadata.shards:
            return iter([boxes.overlap(array.grid.cell(found[0]), whole)])
        return _boxes_of(*_flags_within(array, found, box), array.metadata.chunks, shape)

    batches = (_look_at(array, each, True) for each in _batches(array, listed or ()))
    for objects in _objects_in(array, box) if listed is None else batches:
        now = array.metadata.shape
        if array.settings.bounded and not boxes.holds(boxes.whole(now), box):
            raise ShrunkError(f"{array.store}: out of bounds, since the array has shrunk to {now}")
        chunks = itertools.chain.from_iterable(map(chunks_in, objects))
        if box != region:
            chunks = (each for each in chunks if all(map(boxes.items_in, region, each)))  # type: ignore[assignment]
        yield from chunks


class Occupancy:
    """For one task. It keeps a byte for each chunk of the shards that it has looked at.

    `listed` gives the objects that a box has, where the job's listing has told them.
    """

    def __init__(self, array: Engine, listed: Callable[[Box], list[Shape]] | None = None) -> None:
        self._array, self._listed = array, listed
        self._stored: dict[Shape, np.ndarray | None] = {}
        self._indexes: dict[Shape, Index | None] = {}
        self.keeps_indexes = False  # whole, for a task that needs them again
        self._listing: tuple[Box, set[Position]] | None = None  # its own latest
        self._worth_listing, self._has_tried_all, self._misses = WORTH_LISTING, False, 0

    def index(self, position: Shape) -> Index | None:
        if position in self._indexes:
            return self._indexes[position]
        index = read_index(self._array, position)
        if self.keeps_indexes:
            self._indexes[position] = index
        return index

    def _list(self, cells: Box, tries: int) -> None:
        array = self._array
        proof, rows = AbsenceProof(array), listings.listed_in(array, cells, tries)
        if rows is not None and proof.holds():
            self._listing = cells, set(listings.positions_of(rows))

    def _known_in(self, cells: Box) -> list[Position] | None:
        if self._listing and boxes.holds(self._listing[0], cells):
            return listings.among(cells, self._listing[1])
        return None

    def objects_in(self, box: Box) -> list[Position] | None:
        """Returns those that a box has. None if each is better looked for."""
        if self._listed:
            return self._listed(box)
        grid = self._array.grid
        cells = grid.cells_of(box)
        if (found := self._known_in(cells)) is not None or not self._array.store.can_list:
            return found
        is_wide = (count := boxes.size_of(cells)) > self._worth_listing
        if (is_wide or self._misses > MOST_MISSES) and not self._has_tried_all:
            self._has_tried_all = True
            self._list(boxes.whole(grid.counts), WORTH_LISTING)  # if it is short, it serves all
            return self.objects_in(box)
        if is_wide:
            self._list(cells, count)
            if (found := self._known_in(cells)) is None or 2 * len(found) > count:
                self._worth_listing = 8 * count  # its neighbours will be dense too
        return found

    def _has_chunks(self, position: Shape, box: Box) -> bool:
        if position not in self._stored:
            self._stored[position] = _flags_in(self.index(position))
            self._misses += self._stored[position] is None
        if (stored := self._stored[position]) is None:
            return False
        held = _chunks_of(self._array, position)
        touched = boxes.overlap(held, boxes.cells_of(box, self._array.metadata.chunks))
        return bool(stored[boxes.key_of(touched, held)].any())

    def is_empty(self, box: Box) -> bool:
        """False also where asking would cost as much as reading."""
        array, known, objects = self._array, len(self._stored), self.objects_in(box)
        if has_indexes(array):
            shards = array.grid.touched(box) if objects is None else objects
            is_empty = not any(self._has_chunks(position, box) for position in shards)
            has_asked = len(self._stored) > known
        else:
            has_asked = objects is None
            is_empty = array.is_known_absent(box) if has_asked else not objects
        if is_empty and has_asked and array.state.guard:
            array.refresh()  # the objects may have gone with their array
        return is_empty
