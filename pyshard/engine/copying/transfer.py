"""Fills a target array from a source, in tasks that each make whole objects of the target."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Iterable, Iterator

import numpy as np

from pyshard._native import ObjectViews, View, usable_cpus
from pyshard.engine.base import Engine, NewShard
from pyshard.engine.copying import tiling
from pyshard.engine.copying.budget import TaskBudget, tile_room
from pyshard.engine.copying.occupancy import read_index
from pyshard.engine.copying.sources import (
    Buffer,
    Source,
    StoredSource,
    cells_holding,
    decoded_bytes,
    item_bytes,
    on_threads,
)
from pyshard.engine.copying.spilling import Spill
from pyshard.engine.copying.tasks import Task, Tick, Work
from pyshard.errors import CorruptDataError, MetadataError, StaleMetadataError
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.grid import Position
from pyshard.format.selections import view_of

LARGE_CHUNK_BYTES = 256 << 10  # copying one takes longer than making a view for it
SPILL_THREADS = 4  # more do not make one file faster
WORTH_LISTING = 64  # tasks; fewer are cheaper to try


class Transfer:
    """`memory` is that of the whole job. The bytes that are stored do not depend on it."""

    # Of one task
    share: TaskBudget
    spill: Spill | None
    buffer: Buffer

    def __init__(self, source: Source, target: Engine, memory: int) -> None:
        self.source, self.target, self.shape = source, target, target.metadata.shape
        self.is_fresh = True  # every object in the target was written by this job
        self.is_resumed = False
        self._is_packed = bool(target.layout.index_count) and not target.is_variable
        grids = tiling.Grids(
            self.shape,
            source.chunks,
            target.decoded_shape,
            target.object_shape,
            target.metadata.encoding.order,
            bool(target.layout.index_count),
            max(item_bytes(target), item_bytes(source)),
        )
        room = tile_room(memory) // source.copies
        # Outside a folder, a shard that is not finished takes memory too.
        in_memory = target.store.folder is None and not target.store.backend.uploads_in_parts
        most_open = 1 if in_memory and target.object_bytes > room else tiling.MOST_OPEN_SHARDS
        self.tiling = tiling.plan(grids, room, not target.is_variable, most_open)
        self.unit = self.tiling.unit

    def stored_units(self) -> set[Shape]:
        """The tasks that hold objects of the target, from a listing."""
        return cells_holding(self.target, self.target.stored_positions(), self.unit)

    def units_over(self, cell: Shape, cells: Iterable[Shape]) -> set[Shape]:
        """The tasks that touch these cells of another grid."""
        held = (
            boxes.overlap(boxes.cell_box(each, cell), boxes.whole(self.shape)) for each in cells
        )
        return {unit for box in held for unit in boxes.positions(boxes.cells_of(box, self.unit))}

    def work(self, region: Box | None = None, units: set[Shape] | None = None) -> Work:
        """The tasks for a region, by default the whole target, or for the given units of it."""
        within, weight = boxes.whole(self.shape) if region is None else region, self.source.weight
        if not boxes.size_of(within):
            return Work((), 0, 0)
        parts: Iterable[Box]
        if units is None:
            count, size = boxes.size_of(boxes.cells_of(within, self.unit)), weight(within)
            parts = boxes.cut_on_grid(within, self.unit)
        else:
            ordered = sorted(units)
            count, size = len(units), sum(map(weight, self._boxes(ordered, within)))
            parts = self._boxes(ordered, within)
        return Work(
            (Task(self.run, box, weight(box)) for box in parts),
            count,
            size,
            max(self.source.chunk_bytes, decoded_bytes(self.target)),
            self.tile_bytes,
            self.source.is_concurrent,
        )

    def needed_work(self) -> Work:
        """All of it. A listing spares a sparse source from having each of its shards tried."""
        source, everything = self.source, self.work()
        if everything.task_count < WORTH_LISTING or not isinstance(source, StoredSource):
            return everything
        if not source.skips_empty or not source.engine.store.backend.can_list:
            return everything
        units = source.cells_under(source.engine.stored_positions(), self.unit)
        return self.work(units=units if self.is_fresh else units | self.stored_units())

    @property
    def tile_bytes(self) -> int:
        return self.tiling.items * item_bytes(self.target) * self.source.copies

    def _boxes(self, units: list[Shape], within: Box) -> Iterator[Box]:
        return (boxes.overlap(boxes.cell_box(each, self.unit), within) for each in units)

    def run(self, box: Box, share: TaskBudget, tick: Tick) -> None:
        own = copy.copy(self)
        own.prepare(share)
        own.fill(box, tick)

    def prepare(self, share: TaskBudget) -> None:
        """Sets up what one task has for itself."""
        self.share, self.spill = share, None
        self.source = self.source.for_task(share)
        self.target = on_threads(self.target, share.threads)
        # The allocator would now and then hold on to a freed tile beside the new one.
        if (dtype := self.target.dtype) not in share.kept:
            share.kept.clear()
        self.buffer = share.kept.setdefault(dtype, Buffer(dtype))

    def is_empty(self, box: Box) -> bool:
        return self.source.is_empty(box)

    def _is_stored(self, position: Position) -> bool:
        """Whether an earlier run has made the object. Objects appear whole or not at all."""
        target, key = self.target, self.target.grid.key(position)
        try:
            found = (
                read_index(target, position)
                if target.layout.index_count
                else target.store.size_of(key)
            )
        except CorruptDataError:  # after a power cut
            return False
        return bool(found) and not target.store.is_locked(key)

    def _is_needed(self, position: Position) -> bool:
        """A dead writer's lock and temporary file go when the object is written again."""
        target = self.target
        if self.is_resumed and self._is_stored(position):
            return False
        is_clean = self.is_fresh and not target.store.is_locked(target.grid.key(position))
        return not (is_clean and self.is_empty(target.grid.box(position)))

    def fill(self, box: Box, tick: Tick) -> None:
        grid = self.target.grid
        is_whole = box == boxes.overlap(
            boxes.aligned(box, grid.object_shape), boxes.whole(self.shape)
        )
        if not (is_whole and self._is_packed):
            if not (self.is_resumed and all(map(self._is_stored, grid.touched(box)))):
                self._write_into(box, tick)
        elif positions := list(filter(self._is_needed, grid.touched(box))):
            try:
                self.replace_shards(positions, box, tick)
            except StaleMetadataError:  # someone has set an attribute, or is appending
                self._write_into(box, tick)

    @contextlib.contextmanager
    def reading(self, box: Box, tick: Tick) -> Iterator[Iterator[Box]]:
        """Gives the tiles of a task, for `values`, and counts each when the next is asked for."""
        block = self.tiling.block

        def tiles() -> Iterator[Box]:
            for tile, _ in self._tiles_in(box, box):
                yield tile
                tick(self.source.weight(tile) // (2 if block else 1))

        if not block:
            yield tiles()
            return
        # Beside the target, since the temporary folder is often small, or is memory itself.
        place = self.target.owner.store if self.target.owner else self.target.store
        fill, folder = self.target.metadata.fill, place.folder
        threads = min(self.share.threads or usable_cpus(), SPILL_THREADS)
        self.spill = Spill(
            box, block, lambda part: self._tiles_in(box, part), fill, folder, threads
        )
        with contextlib.closing(self.spill):
            self.spill.load(self.source, self.buffer, tick)
            yield tiles()

    def _tiles_in(self, box: Box, part: Box) -> Iterator[tuple[Box, int]]:
        """The tiles of a task that touch a part of it, each with its offset for spilling."""
        order, size = self.target.metadata.encoding.order, self.tiling.tile
        # A spilled unit can be huge, so its shards are made one after another.
        frame = self.target.object_shape if self.tiling.block and self._is_packed else self.unit
        for position in boxes.positions(boxes.cells_of(part, frame)):
            cell = boxes.cell_box(position, frame)
            held, wanted = boxes.overlap(cell, box), boxes.overlap(cell, part)
            covering = boxes.aligned(wanted, size, [axis.start for axis in cell])
            for each in boxes.cut(covering, size, order):
                tile = boxes.overlap(each, held)
                yield tile, boxes.offset_in(held, box) + boxes.offset_in(tile, held)

    def replace_shards(self, positions: list[Position], box: Box, tick: Tick) -> None:
        grid, left = (
            self.target.grid,
            {p: boxes.size_of(self.target.grid.box(p)) for p in positions},
        )
        begun: dict[Position, NewShard] = {}
        room = self.share.buffer_bytes // 2 // (1 if self.tiling.block else len(positions))
        try:
            with self.reading(box, tick) as tiles:
                for tile in tiles:
                    wanted = [each for each in grid.touched(tile) if each in left]
                    views = self._views(tile) if wanted and not self.is_empty(tile) else []
                    for position in wanted:
                        if position not in begun:
                            begun[position] = self.target.new_shard(position, room)
                        shard, origin = begun[position], grid.origin(position)
                        shard.packer.encode(ObjectViews.of("", origin, views))
                        left[position] -= boxes.size_of(boxes.overlap(tile, grid.box(position)))
                        if not left[position]:
                            shard.publish()
                            begun.pop(position).close()
        finally:
            for shard in begun.values():
                shard.close()

    def _write_into(self, box: Box, tick: Tick) -> None:
        """By ordinary writes, which keep whatever else the objects hold."""
        target = self.target
        with self.reading(box, tick) as tiles:
            for tile in tiles:
                # For a chunk or two, reading them costs less than finding out whether to.
                if self.source.weight(tile) > 1 << 20 and self.is_empty(tile):
                    values = np.broadcast_to(target.metadata.fill, boxes.shape_of(tile))
                else:
                    values = self.values(tile)
                target.write([view_of(values, tile)])
                if target.metadata.shape != self.shape:
                    raise MetadataError(f"{target.node.where}: it was resized")

    def _views(self, tile: Box) -> list[View]:
        """The values of a tile. Large chunks that keep their shape are each given memory of their
        own, so that they are decoded into it and encoded from it without a copy."""
        source, chunks = self.source, self.target.decoded_shape
        is_large = math.prod(chunks) * item_bytes(source) >= LARGE_CHUNK_BYTES
        if not (is_large and type(source) is StoredSource and source.chunks == chunks):
            return [view_of(self.values(tile), tile)]
        room, parts = self.buffer.shaped(tile).reshape(-1), []
        for part in boxes.cut(tile, chunks):
            own, room = room[: boxes.size_of(part)], room[boxes.size_of(part) :]
            parts.append((part, own.reshape(boxes.shape_of(part))))
        source.read(parts)
        return [view_of(values, part) for part, values in parts]

    def values(self, tile: Box) -> np.ndarray:
        values = self.buffer.shaped(tile)
        if self.spill:
            self.spill.read(tile, values)
        else:
            self.source.read([(tile, values)])
        return values
