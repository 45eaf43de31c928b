"""An array as it is when downsampled, as a source to copy from."""

from __future__ import annotations

import math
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
from pyshard.jobs.long_blocks import SMALL_BYTES, LongBlocks
from pyshard.jobs.snapshots import StoredObjects
from pyshard.jobs.sources import Buffer, StoredParts, item_bytes, same_items
from pyshard.jobs.stored_source import StoredSource
from pyshard.jobs.tasks import TaskBudget
from pyshard.stores import Location
from pyshard.stores.location import MemoryStore

BLOCK_BYTES = 2 << 20  # of the source, for each thread: it is reduced while it is still cached
PIECE_BYTES = 1 << 20  # what one thread reads and reduces by itself, within its own cache
PIECES_PER_THREAD = 16  # in one block
REMOTE_BLOCK_BYTES = 64 << 20  # enough for many requests at once
LEAST_ROOM = 1 << 20  # for items of the source, however little memory there is


class ReducedSource(StoredSource):
    """Boxes are those of the result, which is to be stored as `target`. If the array is padded,
    `extent` is the part that holds data, and blocks at its edge leave the padding out."""

    share: TaskBudget
    block: Buffer
    _scratch: Location | None = None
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
        # A chunk that lies across two blocks ties their results together.
        self._period = tuple(max(length, 1) for length in self.shape)
        if engine.grid.is_regular or engine.metadata.shards:
            pairs = zip(engine.decoded_shape, self.factors, self._period, strict=True)
            self.chunks = tuple(min(n // math.gcd(n, by), most) for n, by, most in pairs)
            self._period = self.chunks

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

    def stored_parts(self, region: Box) -> StoredParts | None:
        return None

    def open(self, memory: int, scratch: Location) -> None:
        self._scratch = scratch

    def for_task(self, share: TaskBudget, objects: StoredObjects | None = None) -> Self:
        own = super().for_task(share, objects)
        own.share, own.block = share, Buffer(self.engine.dtype)
        return own

    @property
    def _room(self) -> int:
        """The bytes that a task may hold of the source."""
        return max(self.share.buffer_bytes // (4 if self.is_remote else 2), LEAST_ROOM)

    @property
    def _wanted_bytes(self) -> int:
        """What is best read at once."""
        threads = self.share.threads or usable_cpus()
        if self.piece:  # no buffer is needed; small objects still cost memory, each a job
            size = min(PIECES_PER_THREAD * PIECE_BYTES * threads, 1024 * self.engine.object_bytes)
            return max(size, BLOCK_BYTES)
        size = threads * max(BLOCK_BYTES, super().chunk_bytes)
        return min(max(size, REMOTE_BLOCK_BYTES) if self.is_remote else size, self._room)

    def _step(self, tile: Box) -> Shape:
        """The cells of a grid that cuts a tile, and no chunk of the source."""
        shape = boxes.shape_of(tile)
        unit = tuple(map(min, self._period, shape))
        step = boxes.slab(unit, shape, self._wanted_bytes // self.block_bytes, range(len(tile)))
        pairs = zip(step, tile, strict=True)
        return tuple(length if length < len(axis) else axis.stop for length, axis in pairs)

    def _long_blocks(self) -> LongBlocks:
        stored = StoredSource(self.engine).for_task(self.share)
        stored.engine, stored.occupancy, stored.listed = self.engine, self.occupancy, self.listed
        return LongBlocks(
            stored,
            self.factors,
            self.method,
            self._room,
            self._wanted_bytes,
            self.target.fill if self.skips_empty else None,
            self._scratch or MemoryStore(),  # which has its temporary files in the system's folder
        )

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        for tile, values in parts:
            if values.size:
                self._read_cut(tile, values, self._step(tile))

    def _read_cut(self, box: Box, values: np.ndarray, step: Shape) -> None:
        """Halves a box down to the cells of `step`, so that large empty parts cost little."""
        for part in boxes.halves(box, step) or self._read_cell(box, values):
            if self.is_empty(part):
                values[boxes.key_of(part, box)] = self.target.fill
            else:
                self._read_cut(part, values[boxes.key_of(part, box)], step)

    def _read_cell(self, box: Box, values: np.ndarray) -> list[Box]:
        """Returns the parts that are left to read."""
        used = boxes.trimmed(box, self._period, self.is_empty, BLOCK_BYTES // self.block_bytes)
        if used != box:
            values[...] = self.target.fill
            return [used]
        fine, size = self.fine_box(box), boxes.size_of(box) * self.block_bytes
        if self.piece:
            self._read_reduced(fine, values, self.piece)
        elif size <= min(self._room, SMALL_BYTES) or self.method == "stride":
            self._read_then_reduce(fine, values)
        elif cut := (long_blocks := self._long_blocks()).free_cut(fine):
            return [boxes.cells_of(each, self.factors) for each in cut]
        else:
            long_blocks.reduce(fine, values)
        return []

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
