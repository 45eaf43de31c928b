"""An array as it is when downsampled, as a source to copy from."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from pyshard import _native
from pyshard._native import ObjectViews, usable_cpus
from pyshard.engine import kernels
from pyshard.engine.base import Engine
from pyshard.errors import LimitError, StaleMetadataError
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.model import ArrayMetadata
from pyshard.jobs.snapshots import StoredObjects
from pyshard.jobs.sources import Buffer, item_bytes, same_items
from pyshard.jobs.stored_source import StoredSource
from pyshard.jobs.tasks import TaskBudget

BLOCK_BYTES = 2 << 20  # of the source, for each thread: it is reduced while it is still cached
PIECE_BYTES = 1 << 20  # what one thread reads and reduces by itself, within its own cache
PIECES_PER_THREAD = 16  # in one block
REMOTE_BLOCK_BYTES = 64 << 20  # enough for many requests at once


class ReducedSource(StoredSource):
    """Boxes are those of the result, which is to be stored as `target`. If the array is padded,
    `extent` is the part that holds data, and blocks at its edge leave the padding out."""

    share: TaskBudget
    block: Buffer
    copies = 2  # the tile, and blocks of the stored array
    decodes_in_place = False

    def __init__(
        self,
        engine: Engine,
        factors: Shape,
        method: str,
        target: ArrayMetadata,
        memory: int,
        extent: Shape | None = None,
    ) -> None:
        lengths = (max(length, 1) for length in engine.metadata.shape)
        super().__init__(engine, tuple(map(min, factors, lengths)), extent)
        self.method, self.target, self.dtype = method, target, target.dtype
        if self.block_bytes > max(memory // 2, BLOCK_BYTES):
            raise LimitError(
                f"{engine.store}: a block of {self.factors} items does not fit in {memory} bytes "
                "of memory; allow more, or downsample in two steps"
            )
        self.skips_empty = self._keeps_fill()
        self.piece = self._piece()

    def _piece(self) -> Shape | None:
        """Whole chunks and blocks of the source, if libshard can read and reduce it in one go."""
        source, dtype = self.engine, self.engine.metadata.dtype
        is_plain = dtype.kind in "iuf" and kernels.working_copies(self.method, dtype) == 1
        is_plain &= source.grid.is_regular
        if source.store.folder is None or not is_plain or dtype != self.target.dtype:
            return None
        chunks = source.decoded_shape
        unit = tuple(map(math.lcm, chunks, self.factors))
        if self.method == "stride" or not unit or math.prod(unit) * dtype.itemsize > BLOCK_BYTES:
            return None
        shape = tuple(max(length, 1) for length in source.metadata.shape)
        return boxes.slab(unit, shape, PIECE_BYTES // dtype.itemsize, range(len(unit)))

    def _keeps_fill(self) -> bool:
        """Whether blocks of the source's fill value give the target's, which floats need not."""
        source, target = self.engine.metadata, self.target
        if target.fill_is_null and not source.fill_is_null:
            return False
        made = source.fill
        if made.dtype.kind in "fc" and self.method != "stride" and any(made.tobytes()):
            shape = tuple(f + n % f for n, f in zip(source.shape, self.factors, strict=True))
            if math.prod(shape) > 1 << 20:
                return False
            made = np.empty(boxes.divided_up(shape, self.factors), made.dtype)
            sample = np.broadcast_to(source.fill, shape)
            kernels.reduce(
                sample, made, self.factors, self.method, self.engine.options(self.engine.state)
            )
        return bool(same_items(made, target.fill).all())

    @property
    def block_bytes(self) -> int:
        """What making one item of the target takes."""
        if self.method == "stride":
            return item_bytes(self.engine.dtype)
        copies = kernels.working_copies(self.method, self.engine.metadata.dtype)
        return math.prod(self.factors) * item_bytes(self.engine.dtype) * copies

    @property
    def chunk_bytes(self) -> int:
        return max(super().chunk_bytes, self.block_bytes // 2)

    def for_task(self, share: TaskBudget, objects: StoredObjects | None = None) -> Self:
        own = super().for_task(share, objects)
        own.share, own.block = share, Buffer(self.engine.dtype)
        return own

    def blocks(self, tile: Box) -> Iterator[Box]:
        """Parts of a tile that, if memory allows, have no chunk of the source in common."""
        threads = self.share.threads or usable_cpus()
        room = self.share.buffer_bytes // (4 if self.is_remote else 2) // self.block_bytes
        size = REMOTE_BLOCK_BYTES if self.is_remote else BLOCK_BYTES * threads
        wanted = min(room, size // self.block_bytes)
        if self.piece:  # no buffer is needed; small objects still cost memory, each a job
            size = min(PIECES_PER_THREAD * PIECE_BYTES * threads, 1024 * self.engine.object_bytes)
            wanted = room = max(size, BLOCK_BYTES) // self.block_bytes
        if boxes.size_of(tile) <= wanted:
            return iter([tile])
        shape, order = boxes.shape_of(tile), range(len(tile))
        unit = tuple(map(min, self.chunks, shape))
        common = tuple(
            min(chunk // math.gcd(chunk, factor), length)
            for chunk, factor, length in zip(
                self.engine.metadata.chunks, self.factors, shape, strict=True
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

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        for tile, values in parts:
            for block in self.blocks(tile):
                result = values[boxes.key_of(block, tile)]
                if block != tile and self.is_empty(block):
                    result[...] = self.target.fill
                elif self.piece:
                    self._read_reduced(self.fine_box(block), result, self.piece)
                else:
                    self._read_then_reduce(self.fine_box(block), result)

    def _read_then_reduce(self, box: Box, result: np.ndarray) -> None:
        engine = self.engine
        if self.method == "stride":  # chunks that lie between the items are not even read
            box = tuple(axis[::by] for axis, by in zip(box, self.factors, strict=True))
        items = self.block.shaped(box)
        self.read_stored([(box, items)])
        if self.method == "stride":
            result[...] = items
        else:
            kernels.reduce(items, result, self.factors, self.method, engine.options(engine.state))

    def _read_reduced(self, box: Box, result: np.ndarray, piece: Shape) -> None:
        engine, grid = self.engine, self.engine.grid
        objects = [ObjectViews.of(grid.key(each), grid.origin(each)) for each in grid.touched(box)]
        layout = engine.layout_at((0,) * len(box))  # all have one, since the grid is regular
        place = (layout, objects, engine.store.name, box, piece)
        options = engine.options(engine.state)
        try:
            _native.read_downsampled(*place, result, self.factors, self.method, options)
            self.check_read(box)
        except StaleMetadataError:  # the plain read follows a change of the document
            cells = boxes.cells_of(box, self.factors)
            for part in boxes.cut(cells, boxes.divided_up(piece, self.factors)):
                self._read_then_reduce(self.fine_box(part), result[boxes.key_of(part, cells)])
