"""An array as it is when downsampled, as a source to copy from."""

from __future__ import annotations

import copy
import functools
import math
import operator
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
from pyshard.jobs import no_data
from pyshard.jobs.long_blocks import SMALL_BYTES, LongBlocks
from pyshard.jobs.selected_source import SelectedSource
from pyshard.jobs.snapshots import Snapshot, StoredObjects
from pyshard.jobs.sources import Buffer, Source, item_bytes, same_items
from pyshard.jobs.stored_source import StoredSource
from pyshard.jobs.tasks import TaskBudget
from pyshard.stores import Location
from pyshard.stores.location import MemoryStore

BLOCK_BYTES = 2 << 20  # of the source, for each thread: it is reduced while it is still cached
PIECE_BYTES = 1 << 20  # what one thread reads and reduces by itself, within its own cache
PIECES_PER_THREAD = 16  # in one block
REMOTE_BLOCK_BYTES = 64 << 20  # enough for many requests at once
LEAST_ROOM = 1 << 20  # for items of the source, however little memory there is


def _stored_under(source: StoredSource | SelectedSource) -> StoredSource:
    stored = source.inner if isinstance(source, SelectedSource) else source
    assert isinstance(stored, StoredSource)
    return stored


class ReducedSource(Source):
    """Each of its items stands for a block of `factors` items of `fine`, an array or a view of one.

    Boxes are those of the result, which is to be stored as `target`. If the array is padded,
    `extent` is the part that holds data, and blocks at its edge leave the padding out. With
    `skips_fill`, they also leave out the items that equal the fill value, unless all do.
    """

    share: TaskBudget
    block: Buffer
    _scratch: Location | None = None

    def __init__(
        self,
        fine: Engine | Source,
        factors: Shape,
        method: str,
        target: ArrayMetadata,
        memory: int,
        extent: Shape | None = None,
        skips_fill: bool = False,
    ) -> None:
        fine = StoredSource(fine) if isinstance(fine, Engine) else fine
        assert isinstance(fine, StoredSource | SelectedSource)
        self.fine, self._extent = fine, fine.shape if extent is None else extent
        self.factors = tuple(min(by, max(n, 1)) for by, n in zip(factors, fine.shape, strict=True))
        self.shape = boxes.divided_up(self._extent, self.factors)
        self.method, self.target, self.dtype = method, target, target.dtype
        self._skips_fill = skips_fill and method != "stride"
        self.is_remote, self.is_portable = fine.is_remote, fine.is_portable
        self.copies = 1 + fine.copies  # the tile, and blocks of the finer array
        if self.block_bytes > max(memory // 2, BLOCK_BYTES):
            raise LimitError(
                f"{self.engine.store}: a block of {self.factors} items does not fit in {memory} "
                "bytes of memory; allow more, or downsample in two steps"
            )
        self.skips_empty = self._keeps_fill()
        self.piece = self._piece()
        tied = list(map(self._tied, range(len(self.shape))))
        self._period, self.chunks = tuple(n for n, _ in tied), tuple(n for _, n in tied)

    @property
    def engine(self) -> Engine:
        return _stored_under(self.fine).engine

    def _tied(self, dim: int) -> tuple[int, int]:
        """A chunk that lies across two blocks ties their results together. Returns how many along
        an axis are tied, and how many a tile should at least hold."""
        fine, by, length = self.fine, self.factors[dim], max(self.shape[dim], 1)
        chunk, extent, engine = fine.chunks[dim], fine.shape[dim], self.engine
        is_regular = engine.grid.is_regular or engine.metadata.shards is not None
        if is_regular and (not extent or len(fine.chunk_around(dim, 0)) == min(chunk, extent)):
            return (period := min(chunk // math.gcd(chunk, by), length)), period
        return length, -(-chunk // by)

    def _piece(self) -> Shape | None:
        """Whole chunks and blocks of the source, if libshard can read and reduce it in one go."""
        source, dtype = self.engine, self.engine.metadata.dtype
        is_plain = dtype.kind in "iuf" and kernels.working_copies(self.method, dtype) == 1
        is_plain &= source.grid.is_regular and isinstance(self.fine, StoredSource)
        is_plain &= not self._skips_fill
        if source.store.folder is None or not is_plain or dtype != self.target.dtype:
            return None
        chunks = source.decoded_shape
        unit = tuple(map(math.lcm, chunks, self.factors))
        if self.method == "stride" or not unit or math.prod(unit) * dtype.itemsize > BLOCK_BYTES:
            return None
        shape = tuple(max(length, 1) for length in source.metadata.shape)
        return boxes.slab(unit, shape, PIECE_BYTES // dtype.itemsize, range(len(unit)))

    def _reduce(self, items: np.ndarray, result: np.ndarray, factors: Shape) -> None:
        options = self.engine.options(self.engine.state)
        reduce = functools.partial(kernels.reduce, method=self.method, options=options)
        reduce(items, result, factors)
        if self._skips_fill:
            no_data.mend(items, result, factors, self.target.fill, reduce)

    def _keeps_fill(self) -> bool:
        """Whether blocks of the source's fill value give the target's, which floats need not."""
        made, target = self.fine.fill(), self.target
        if made is None or (target.fill_is_null and not self.engine.metadata.fill_is_null):
            return False
        if made.dtype.kind in "fc" and self.method != "stride" and any(made.tobytes()):
            shape = tuple(f + n % f for n, f in zip(self.fine.shape, self.factors, strict=True))
            if math.prod(shape) > 1 << 20:
                return False
            sample = np.broadcast_to(made, shape)
            made = np.empty(boxes.divided_up(shape, self.factors), made.dtype)
            self._reduce(sample, made, self.factors)
        return bool(same_items(made, target.fill).all())

    @property
    def block_bytes(self) -> int:
        """What making one item of the target takes."""
        dtype = self.fine.dtype
        if self.method == "stride":
            return item_bytes(dtype)
        copies = kernels.working_copies(self.method, dtype) + no_data.COPIES * self._skips_fill
        return math.prod(self.factors) * item_bytes(dtype) * copies

    @property
    def chunk_bytes(self) -> int:
        return max(self.fine.chunk_bytes, self.block_bytes // 2)

    def fine_box(self, box: Box) -> Box:
        """Returns the items of the finer array that a box stands for."""
        return tuple(
            range(axis.start * factor, min(axis.stop * factor, length))
            for axis, factor, length in zip(box, self.factors, self._extent, strict=True)
        )

    def _fine_cell(self, cell: Shape) -> Shape:
        return tuple(map(operator.mul, cell, self.factors))

    def snapshot(self) -> Snapshot | None:
        return self.fine.snapshot()

    def by_cell(self, snapshot: Snapshot, cell: Shape) -> dict[Shape, StoredObjects]:
        return self.fine.by_cell(snapshot, self._fine_cell(cell))

    def stored_cells(self, cell: Shape, most_keys: int) -> set[Shape] | None:
        if not self.skips_empty:
            return None
        return self.fine.stored_cells(self._fine_cell(cell), most_keys)

    def is_empty(self, box: Box) -> bool:
        return self.skips_empty and self.fine.is_empty(self.fine_box(box))

    def weight(self, box: Box) -> int:
        return self.fine.weight(self.fine_box(box))

    def open(self, memory: int, scratch: Location) -> None:
        self._scratch = scratch

    def for_task(self, share: TaskBudget, objects: StoredObjects | None = None) -> Self:
        own = copy.copy(self)
        own.fine = self.fine.for_task(share, objects)
        own.share, own.block = share, Buffer(self.fine.dtype)
        return own

    @property
    def _room(self) -> int:
        """The bytes that a task may hold of the source."""
        copies = self.fine.copies * (4 if self.is_remote else 2)
        return max(self.share.buffer_bytes // copies, LEAST_ROOM)

    @property
    def _wanted_bytes(self) -> int:
        """What is best read at once."""
        threads = self.share.threads or usable_cpus()
        if self.piece:  # no buffer is needed; small objects still cost memory, each a job
            size = min(PIECES_PER_THREAD * PIECE_BYTES * threads, 1024 * self.engine.object_bytes)
            return max(size, BLOCK_BYTES)
        size = threads * max(BLOCK_BYTES, self.fine.chunk_bytes)
        return min(max(size, REMOTE_BLOCK_BYTES) if self.is_remote else size, self._room)

    def _step(self, tile: Box) -> Shape:
        """The cells of a grid that cuts a tile, and no chunk of the source."""
        shape = boxes.shape_of(tile)
        unit = tuple(map(min, self._period, shape))
        step = boxes.slab(unit, shape, self._wanted_bytes // self.block_bytes, range(len(tile)))
        pairs = zip(step, tile, strict=True)
        return tuple(length if length < len(axis) else axis.stop for length, axis in pairs)

    def _long_blocks(self) -> LongBlocks:
        return LongBlocks(
            self.fine,
            self.factors,
            self.method,
            self._reduce,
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
        elif size <= min(self._room, SMALL_BYTES) or self.method == "stride" or self._skips_fill:
            self._read_then_reduce(fine, values)
        elif cut := (long_blocks := self._long_blocks()).free_cut(fine):
            return [boxes.cells_of(each, self.factors) for each in cut]
        else:
            long_blocks.reduce(fine, values)
        return []

    def _read_then_reduce(self, box: Box, result: np.ndarray) -> None:
        if self.method == "stride":  # chunks that lie between the items are not even read
            box = tuple(axis[::by] for axis, by in zip(box, self.factors, strict=True))
        items = self.block.shaped(box)
        self.fine.read([(box, items)])
        if self.method == "stride":
            result[...] = items
        else:
            self._reduce(items, result, self.factors)

    def _read_reduced(self, box: Box, result: np.ndarray, piece: Shape) -> None:
        engine, grid = self.engine, self.engine.grid
        objects = [ObjectViews.of(grid.key(each), grid.origin(each)) for each in grid.touched(box)]
        layout = engine.layout_at((0,) * len(box))  # all have one, since the grid is regular
        place = (layout, objects, engine.store.name, box, piece)
        options = engine.options(engine.state)
        try:
            _native.read_downsampled(*place, result, self.factors, self.method, options)
            _stored_under(self.fine).check_read(box)
        except StaleMetadataError:  # the plain read follows a change of the document
            cells = boxes.cells_of(box, self.factors)
            for part in boxes.cut(cells, boxes.divided_up(piece, self.factors)):
                self._read_then_reduce(self.fine_box(part), result[boxes.key_of(part, cells)])
