"""Fills a target array by downsampling a source array."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from pyshard import _native, boxes, reading
from pyshard._native import View
from pyshard.boxes import Box, Shape
from pyshard.bulk import kernels
from pyshard.bulk.budget import Share, usable_cpus
from pyshard.bulk.occupancy import stored_positions
from pyshard.bulk.tasks import Work
from pyshard.bulk.transfer import Buffer, Transfer, item_bytes, same_items, view_of
from pyshard.stored import StoredArray

BLOCK_BYTES = 2 << 20  # of the source, for each thread: it is reduced while it is still cached
PIECE_BYTES = 1 << 20  # what one thread reads and reduces by itself, within its own cache
PIECES_PER_THREAD = 16  # in one block
REMOTE_BLOCK_BYTES = 64 << 20  # enough for many requests at once
WORTH_LISTING = 64  # tasks; fewer are cheaper to try


class Reduction(Transfer):
    def __init__(self, source: StoredArray, target: StoredArray, factors: Shape, method: str):
        super().__init__(source, target, factors)
        self.method = method
        self.skips_empty = self._keeps_fill()
        self.piece = self._piece()

    def _piece(self) -> Shape | None:
        """Whole chunks and blocks of the source, if libshard can read and reduce it in one go."""
        source, dtype = self.source, self.source.metadata.dtype
        is_plain = dtype.kind in "iuf" and kernels.working_copies(self.method, dtype) == 1
        if source.store._folder is None or not is_plain or dtype != self.target.metadata.dtype:
            return None
        chunks = source.decoded_shape
        unit = tuple(map(math.lcm, chunks, self.factors))
        if self.method == "stride" or not unit or math.prod(unit) * dtype.itemsize > BLOCK_BYTES:
            return None
        shape = tuple(max(length, 1) for length in source.metadata.shape)
        return boxes.slab(unit, shape, PIECE_BYTES // dtype.itemsize, range(len(unit)))

    def _keeps_fill(self) -> bool:
        """Whether blocks of the source's fill value give the target's, which floats need not."""
        source, target = self.source.metadata, self.target.metadata
        if target.fill_is_null and not source.fill_is_null:
            return False
        made = source.fill
        if made.dtype.kind in "fc" and self.method != "stride" and any(made.tobytes()):
            shape = tuple(f + n % f for n, f in zip(source.shape, self.factors, strict=True))
            if math.prod(shape) > 1 << 20:
                return False
            made = np.empty(boxes.divided_up(shape, self.factors), made.dtype)
            sample = np.broadcast_to(source.fill, shape)
            kernels.reduce(sample, made, self.factors, self.method, self.source.options)
        return bool(same_items(made, target.fill).all())

    @property
    def block_bytes(self) -> int:
        """What making one item of the target takes."""
        if self.method == "stride":
            return item_bytes(self.source)
        copies = kernels.working_copies(self.method, self.source.metadata.dtype)
        return math.prod(self.factors) * item_bytes(self.source) * copies

    @property
    def chunk_bytes(self) -> int:
        return max(super().chunk_bytes, self.block_bytes // 2)

    def prepare(self, share: Share) -> None:
        super().prepare(share)
        self.block = Buffer(self.source.metadata.dtype)

    def blocks(self, tile: Box) -> Iterator[Box]:
        """Parts of a tile that, if memory allows, have no chunk of the source in common."""
        is_remote = self.source.store._backend.link.concurrency > 1
        threads = self.share.threads or usable_cpus()
        room = self.share.buffer_bytes // (4 if is_remote else 2) // self.block_bytes
        size = REMOTE_BLOCK_BYTES if is_remote else BLOCK_BYTES * threads
        wanted = min(room, size // self.block_bytes)
        if self.piece:  # no buffer is needed; small objects still cost memory, each a job
            size = min(PIECES_PER_THREAD * PIECE_BYTES * threads, 1024 * self.source.object_bytes)
            wanted = room = max(size, BLOCK_BYTES) // self.block_bytes
        if boxes.size_of(tile) <= wanted:
            return iter([tile])
        shape, order = boxes.shape_of(tile), range(len(tile))
        unit = tuple(map(min, self.source_chunks, shape))
        common = tuple(
            min(chunk // math.gcd(chunk, factor), length)
            for chunk, factor, length in zip(
                self.source.metadata.chunks, self.factors, shape, strict=True
            )
        )
        if math.prod(common) <= wanted:
            unit = tuple(map(max, common, unit))
        elif math.prod(unit) > room:
            unit = (1,) * len(tile)
            wanted = room
        else:  # large chunks: one for each thread
            wanted = max(wanted, min(threads * math.prod(unit), room))
        return boxes.cut(tile, boxes.slab(unit, shape, wanted, order))

    def views(self, tile: Box) -> list[View]:
        return [view_of(self.values(tile), tile)]

    def values(self, tile: Box) -> np.ndarray:
        values = self.tile.shaped(tile)
        for block in self.blocks(tile):
            result, wanted = values[boxes.key_of(block, tile)], self.source_box(block)
            if block != tile and self.is_empty(block):
                result[...] = self.target.metadata.fill
                continue
            if self.piece:
                self._read_reduced(wanted, result, self.piece)
                continue
            if self.method == "stride":  # chunks that lie between the items are not even read
                wanted = tuple(axis[::by] for axis, by in zip(wanted, self.factors, strict=True))
            items = self.block.shaped(wanted)
            reading.read(self.source, [view_of(items, wanted)])
            if self.method == "stride":
                result[...] = items
            else:
                kernels.reduce(items, result, self.factors, self.method, self.source.options)
        return values

    def _read_reduced(self, box: Box, result: np.ndarray, piece: Shape) -> None:
        source = self.source
        jobs = list(map(source.job, boxes.positions(boxes.cells_of(box, source.object_shape))))
        place = (source.layout, jobs, str(source.store._folder), box, piece)
        _native.read_downsampled(*place, result, self.factors, self.method, source.options)

    def all_work(self) -> Work:
        """A listing spares a sparse array from having each of its shards tried."""
        everything = self.work()
        listed = [self.source] + ([] if self.is_fresh else [self.target])
        can_list = all(array.store._backend.can_list for array in listed)
        if everything.task_count < WORTH_LISTING or not self.skips_empty or not can_list:
            return everything
        units: set[Shape] = set()
        for array in listed:
            units |= self.units_under(array, stored_positions(array))
        return self.work(units=units)
