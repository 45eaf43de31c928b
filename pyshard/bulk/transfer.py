"""Fills a target array from a source array, one task for each target shard."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Iterable, Iterator

import numpy as np

from pyshard import boxes, reading, writing
from pyshard._native import View
from pyshard.boxes import Box, Shape
from pyshard.bulk import output
from pyshard.bulk.budget import Share
from pyshard.bulk.occupancy import Occupancy, read_index
from pyshard.bulk.tasks import Task, Tick, Work
from pyshard.errors import CorruptDataError, MetadataError, StaleMetadataError
from pyshard.metadata import shapes
from pyshard.stored import StoredArray

TILE_BYTES = 16 << 20  # more gains nothing, unless the source's chunks are thicker than that
LARGE_CHUNK_BYTES = 256 << 10  # copying one takes longer than making a view for it
VARIABLE_ITEM_BYTES = 256  # a guess, with the Python objects


def view_of(buffer: np.ndarray, box: Box) -> View:
    return View(buffer, box, range(len(box)))


def item_bytes(array: StoredArray) -> int:
    return VARIABLE_ITEM_BYTES if array.is_variable else array.metadata.dtype.itemsize


def same_items(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Bit for bit, whatever their byte order, so that NaNs and the sign of zero count."""
    if a.dtype.kind in "TO":
        return np.asarray(a == b)
    size = a.dtype.itemsize
    bits = f"u{size}" if size in (1, 2, 4, 8) else f"V{size}"
    return np.asarray(a.view(bits) == b.astype(a.dtype, copy=False).view(bits))


class Buffer:
    """Memory that is used again for one box after another, so that it is faulted in once."""

    def __init__(self, dtype: np.dtype) -> None:
        self._items = np.empty(0, dtype)

    def shaped(self, box: Box) -> np.ndarray:
        if len(self._items) < (size := boxes.size_of(box)):
            self._items = np.empty(size, self._items.dtype)
        return self._items[:size].reshape(boxes.shape_of(box))


class Transfer:
    """Copies values. Subclasses make them otherwise. Boxes are the target's, unless named so."""

    def __init__(self, source: StoredArray, target: StoredArray, factors: Shape = ()) -> None:
        self.source, self.target = source, target
        self.factors = factors or (1,) * len(target.object_shape)
        self.skips_empty = True  # where the source has nothing, the target needs nothing
        self.is_fresh = True  # every object in the target was written by this job
        self.is_resumed = False
        # Small objects share a task, since a task has a cost of its own.
        self.unit = target.object_shape
        if not target.layout.index_count:
            most = min(TILE_BYTES // target.object_bytes, 1024)
            self.unit = shapes.grow(self.unit, target.metadata.shape, most)

    def source_box(self, box: Box) -> Box:
        return tuple(
            range(axis.start * factor, min(axis.stop * factor, length))
            for axis, factor, length in zip(
                box, self.factors, self.source.metadata.shape, strict=True
            )
        )

    def weight(self, box: Box) -> int:
        return boxes.size_of(self.source_box(box)) * self.source.metadata.dtype.itemsize

    def units_under(self, array: StoredArray, positions: Iterable[Shape]) -> set[Shape]:
        """The tasks that depend on these objects of the source, or hold these of the target."""
        span = self.unit
        if array is self.source:
            span = tuple(map(operator.mul, span, self.factors))
        shape, size, grid = array.metadata.shape, array.object_shape, array.grid
        inside = (each for each in positions if all(map(operator.lt, each, grid)))
        if not any(map(operator.mod, span, size)):
            per_unit = boxes.divided_up(span, size)
            return {tuple(map(operator.floordiv, each, per_unit)) for each in inside}
        held = (boxes.overlap(boxes.cell_box(each, size), boxes.whole(shape)) for each in inside)
        return {unit for box in held for unit in boxes.positions(boxes.cells_of(box, span))}

    def work(self, region: Box | None = None, units: set[Shape] | None = None) -> Work:
        """The tasks for a region, by default the whole target, or for the given units of it."""
        within = boxes.whole(self.target.metadata.shape) if region is None else region
        if not boxes.size_of(within):
            return Work((), 0, 0)
        parts: Iterable[Box]
        if units is None:
            count, size = boxes.size_of(boxes.cells_of(within, self.unit)), self.weight(within)
            parts = boxes.cut_on_grid(within, self.unit)
        else:
            ordered = sorted(units)
            count, size = len(units), sum(map(self.weight, self._boxes(ordered, within)))
            parts = self._boxes(ordered, within)
        tasks = (Task(self.run, box, self.weight(box)) for box in parts)
        return Work(tasks, count, size, self.chunk_bytes)

    def _boxes(self, units: list[Shape], within: Box) -> Iterator[Box]:
        return (boxes.overlap(boxes.cell_box(each, self.unit), within) for each in units)

    @property
    def chunk_bytes(self) -> int:
        """The most that one of libshard's threads works on at a time."""

        def largest(array: StoredArray) -> int:
            return max(math.prod(array.decoded_shape) * item_bytes(array), array.layout.index_size)

        return max(largest(self.source), largest(self.target))

    def run(self, box: Box, share: Share, tick: Tick) -> None:
        own = copy.copy(self)
        own.source, own.target = (_on(each, share.threads) for each in (self.source, self.target))
        own.prepare(share)
        while True:
            try:
                return own.fill(box, tick)
            except StaleMetadataError:  # mostly, someone has set an attribute
                own.target = writing.refreshed(own.target)
                if own.target.metadata.shape != self.target.metadata.shape:
                    raise MetadataError(f"{own.target.node.where}: it was resized") from None

    def prepare(self, share: Share) -> None:
        """Sets up what one task has for itself."""
        self.share = share
        self.occupancy = Occupancy(self.source)
        # The allocator would now and then hold on to a freed tile beside the new one.
        dtype = self.target.metadata.dtype
        if dtype not in share.kept:
            share.kept.clear()
        self.tile: Buffer = share.kept.setdefault(dtype, Buffer(dtype))

    def is_empty(self, box: Box) -> bool:
        return self.skips_empty and self.occupancy.is_empty(self.source_box(box))

    def is_stored(self, box: Box) -> bool:
        """Whether an earlier run has done the task. Objects appear whole or not at all."""
        target = self.target
        for position in boxes.positions(boxes.cells_of(box, target.object_shape)):
            key = target.metadata.keys.key(position)
            try:
                if target.layout.index_count:
                    found = read_index(target, position) is not None
                else:
                    found = bool(target.store._size_of(key))
            except CorruptDataError:  # after a power cut
                return False
            if not found or output.has_leftovers(target, key):
                return False
        return True

    def fill(self, box: Box, tick: Tick) -> None:
        target = self.target
        if self.is_resumed and self.is_stored(box):
            return
        position = tuple(axis.start for axis in boxes.cells_of(box, target.object_shape))
        held = boxes.cell_box(position, target.object_shape)
        is_whole = box == boxes.overlap(held, boxes.whole(target.metadata.shape))
        if is_whole and target.layout.index_count:
            is_clean = self.is_fresh and not output.has_leftovers(target, target.job(position).key)
            if not (is_clean and self.is_empty(box)):
                self.replace_shard(position, box, tick)
        else:
            self.write_into(box, tick)

    def replace_shard(self, position: Shape, box: Box, tick: Tick) -> None:
        if self.target.is_variable:  # their layout changes with each write
            return self.write_into(box, tick)
        with output.new_shard(self.target, position, self.share.buffer_bytes // 2) as packer:
            for tile in self.tiles(box):
                if not self.is_empty(tile):
                    packer.encode(self.target.job(position, self.views(tile)))
                tick(self.weight(tile))

    def write_into(self, box: Box, tick: Tick) -> None:
        """By ordinary writes, which keep whatever else the objects hold."""
        for tile in self.tiles(box):
            # For a chunk or two, reading them costs less than finding out whether to.
            if self.weight(tile) > 1 << 20 and self.is_empty(tile):
                values = np.broadcast_to(self.target.metadata.fill, boxes.shape_of(tile))
            else:
                values = self.values(tile)
            self.target = writing.write(self.target, [view_of(values, tile)])
            tick(self.weight(tile))

    @property
    def source_chunks(self) -> Shape:
        """A chunk of the source, in the target's items."""
        return boxes.divided_up(self.source.decoded_shape, self.factors)

    def tiles(self, box: Box) -> Iterator[Box]:
        """Whole chunks of the target, in the order of its index, and as few as is efficient."""
        target, thick = self.target, self.source_chunks
        if boxes.size_of(box) * item_bytes(target) <= min(self.share.buffer_bytes // 2, TILE_BYTES):
            return iter([box])
        chunks = target.decoded_shape
        order = target.metadata.encoding.order
        aligned = tuple(
            range(axis.start - axis.start % n, axis.stop)
            for axis, n in zip(box, chunks, strict=True)
        )
        shape = tuple(len(axis) + -len(axis) % n for axis, n in zip(aligned, chunks, strict=True))
        # A tile that is thinner than the source's chunks has them decoded again for the next one.
        wanted = TILE_BYTES // item_bytes(target)
        for rank, dim in enumerate(order):
            if min(thick[dim], shape[dim]) > chunks[dim]:
                layer = [chunks[d] for d in order[:rank]] + [shape[d] for d in order[rank + 1 :]]
                depth = -(-thick[dim] // chunks[dim]) * chunks[dim]
                wanted = max(wanted, depth * math.prod(layer))
                break
        most = min(wanted, self.share.buffer_bytes // 2 // item_bytes(target))
        tile = boxes.slab(chunks, shape, most, order, thick)
        return (boxes.overlap(each, box) for each in boxes.cut(aligned, tile, order))

    def views(self, tile: Box) -> list[View]:
        """The values of a tile. Large chunks that keep their shape are each given memory of their
        own, so that they are decoded into it and encoded from it without a copy."""
        source, chunks = self.source, self.target.decoded_shape
        same_type = source.metadata.dtype == self.target.metadata.dtype
        is_large = math.prod(chunks) * item_bytes(source) >= LARGE_CHUNK_BYTES
        if not (same_type and is_large and source.decoded_shape == chunks):
            return [view_of(self.values(tile), tile)]
        room, views = self.tile.shaped(tile).reshape(-1), []
        for part in boxes.cut(tile, chunks):
            own, room = room[: boxes.size_of(part)], room[boxes.size_of(part) :]
            views.append(view_of(own.reshape(boxes.shape_of(part)), part))
        reading.read(source, views)
        return views

    def values(self, tile: Box) -> np.ndarray:
        values = self.tile.shaped(tile)
        if values.dtype != self.source.metadata.dtype:  # only the byte order can differ
            values = values.view(self.source.metadata.dtype)
            reading.read(self.source, [view_of(values, tile)])
            return values.byteswap(inplace=True).view(self.target.metadata.dtype)
        reading.read(self.source, [view_of(values, tile)])
        return values


def _on(array: StoredArray, threads: int | None) -> StoredArray:
    if threads == array.settings.threads:
        return array
    return type(array)(array.node, array.settings._replace(threads=threads))
