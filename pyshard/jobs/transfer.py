"""Fills a target array from a source, in tasks that each make whole objects of the target."""

from __future__ import annotations

import functools
import math

import numpy as np

from pyshard._native import ObjectViews, View
from pyshard.engine.base import Engine, NewShard
from pyshard.errors import MetadataError, StaleMetadataError
from pyshard.format import boxes
from pyshard.format.boxes import Box
from pyshard.format.grid import Position
from pyshard.format.selections import view_of
from pyshard.jobs import fill_writes, resume_record
from pyshard.jobs.occupancy import Occupancy
from pyshard.jobs.schedule import Schedule
from pyshard.jobs.snapshots import Snapshot
from pyshard.jobs.sources import Source, item_bytes, same_items
from pyshard.jobs.tasks import Tick, Work

LARGE_CHUNK_BYTES = 256 << 10  # copying one takes longer than making a view for it
WORTH_ASKING_BYTES = 1 << 20  # reading less costs less than finding out whether it is stored


class Transfer(Schedule):
    """The sink that encodes and stores. The bytes that it stores do not depend on the memory."""

    is_fresh = True  # every object in the target was written by this job
    lets_target_grow = False

    def __init__(
        self, source: Source, target: Engine, memory: int, is_resumed: bool = False
    ) -> None:
        super().__init__(source, target, memory)
        self.is_resumed = is_resumed  # an earlier run of the job may have written some objects

    def needed_work(self, snapshot: Snapshot | None, recipe: str | None) -> Work:
        """Returns all that a new array needs, from the source as it is now, or was in a snapshot.
        A later run with the same `recipe` may keep what is stored. None if none can follow."""
        source, snapshot = self.source, snapshot or self.source.snapshot()
        if snapshot is None:
            if self.is_resumed:
                resume_record.clear(self.target)
            return self.work()
        record = resume_record.Record(self.target, source, self.unit, recipe)
        listed = source.by_cell(snapshot, self.unit)
        if self.is_resumed:
            record.drop_outdated(snapshot)
        record.store(listed)
        work = self.work(units=listed if source.skips_empty else None, listed=listed)
        check = functools.partial(_check_source, snapshot, record)
        return work._replace(checks=(check,), cleanups=(record.delete,))

    def _is_done(self, position: Position) -> bool:
        return self.is_resumed and resume_record.is_whole(self.target, position)

    def _is_needed(self, position: Position) -> bool:
        """A dead writer's lock and temporary file go when the object is written again."""
        store, key = self.target.store, self.target.grid.key(position)
        if self._is_done(position):
            return False
        if store.is_locked(key) or not self.source.is_empty(self.target.grid.box(position)):
            return True
        return not self.is_fresh and store.version(key) is not None

    def process(self, box: Box, tick: Tick) -> None:
        grid = self.target.grid
        objects = boxes.aligned(box, grid.object_shape)
        is_whole = box == boxes.overlap(objects, boxes.whole(self.shape))
        if not (is_whole and self._is_packed):
            # A shard that ordinary writes fill is valid long before it is complete.
            is_atomic = not self.target.has_index and grid.is_regular
            if not (is_atomic and all(map(self._is_done, grid.touched(box)))):
                self._write_into(box, tick)
        elif positions := list(filter(self._is_needed, grid.touched(box))):
            try:
                self.replace_shards(positions, box, tick)
            except StaleMetadataError:  # someone has set an attribute, or is appending
                self._write_into(box, tick)

    def replace_shards(self, positions: list[Position], box: Box, tick: Tick) -> None:
        """Makes these shards anew, and stores each when its last tile has come."""
        grid = self.target.grid
        left = {position: boxes.size_of(grid.box(position)) for position in positions}
        begun: dict[Position, NewShard] = {}
        room = self.share.buffer_bytes // 2 // (1 if self.tiling.block else len(positions))
        try:
            with self.reading(box, tick) as tiles:
                for tile in tiles:
                    wanted = [each for each in grid.touched(tile) if each in left]
                    views = self._views(tile) if wanted and not self.source.is_empty(tile) else []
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

    def is_known_empty(self, box: Box) -> bool:
        """Whether the source has nothing stored there. A small box is not worth asking about."""
        return self.source.weight(box) > WORTH_ASKING_BYTES and self.source.is_empty(box)

    def stays_empty(self, box: Box, values: np.ndarray | None = None) -> bool:
        """Whether storing these values, or else the fill value, would change nothing."""
        if values is not None:
            if not self.source.skips_empty:
                return False
            fill, first = self.target.metadata.fill, values[(slice(1),) * values.ndim + (...,)]
            if not (same_items(first, fill).all() and same_items(values, fill).all()):
                return False
        return self.is_fresh or Occupancy(self.target).is_empty(box)

    def _write_into(self, box: Box, tick: Tick) -> None:
        """Stores a box by ordinary writes, which keep whatever else the objects hold."""
        target = self.target
        with self.reading(box, tick) as tiles:
            for tile in tiles:
                values = None if self.is_known_empty(tile) else self.values(tile)
                if self.stays_empty(tile, values):
                    continue
                if values is None:
                    values = np.broadcast_to(target.metadata.fill, boxes.shape_of(tile))
                target.write(fill_writes.changes(target, values, tile, self.is_fresh))
                if target.metadata.shape != self.shape and not self.lets_target_grow:
                    raise MetadataError(f"{target.node.where}: it was resized")

    def _views(self, tile: Box) -> list[View]:
        """The values of a tile. Large chunks that keep their shape are each given memory of their
        own, so that they are decoded into it and encoded from it without a copy."""
        source, chunks = self.source, self.target.decoded_shape
        is_large = math.prod(chunks) * item_bytes(source.dtype) >= LARGE_CHUNK_BYTES
        if not (is_large and source.decodes_in_place and source.chunks == chunks):
            return [view_of(self.values(tile), tile)]
        room, parts = self.buffer.shaped(tile).reshape(-1), []
        for part in boxes.cut(tile, chunks):
            own, room = room[: boxes.size_of(part)], room[boxes.size_of(part) :]
            parts.append((part, own.reshape(boxes.shape_of(part))))
        source.read(parts)
        return [view_of(values, part) for part, values in parts]


def _check_source(snapshot: Snapshot, record: resume_record.Record) -> None:
    later = snapshot.again()
    if later.digest != snapshot.digest:
        record.follow(later)  # or undoing the change would make a mixed shard look right
    snapshot.check_same(later)
