"""Moves encoded chunks into new shards without encoding them again.

A shard is encoded anew after all if another reader could not decode one of its chunks, or if a
chunk at the array's edge still holds values that a resize has cut off.
"""

from __future__ import annotations

import contextlib
import math

import numpy as np

from pyshard._native import ABSENT, Packer, merge_ranges
from pyshard.engine.base import Engine
from pyshard.engine.ranged_reads import object_limit
from pyshard.errors import CorruptDataError, UnsupportedError
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.codecs.size_limits import MAX_VARIABLE_CHUNK_BYTES, size_limit
from pyshard.format.selections import view_of
from pyshard.jobs.occupancy import chunks_per_shard
from pyshard.jobs.snapshots import StoredObjects
from pyshard.jobs.sources import item_bytes, same_items
from pyshard.jobs.stored_source import StoredSource
from pyshard.jobs.tasks import TaskBudget, Tick
from pyshard.jobs.tiles import TILE_BYTES, Tiling
from pyshard.jobs.transfer import Transfer
from pyshard.stores import Version
from pyshard.stores.location import run_reads

CHUNKS_PER_STEP = 4096
FILE_BYTES_PER_STEP = 512 << 20  # libshard streams them, so this only paces the progress bar


class Packing(Transfer):
    """The sink for when both arrays encode a chunk alike, and the target's index is in C order."""

    source: StoredSource

    def __init__(
        self, source: StoredSource, target: Engine, memory: int, is_resumed: bool = False
    ) -> None:
        super().__init__(source, target, memory, is_resumed)
        self.unit = target.object_shape

    @property
    def tile_bytes(self) -> int:
        return 0  # it keeps to whatever share it gets

    def prepare(self, share: TaskBudget, objects: StoredObjects | None = None) -> None:
        super().prepare(share, objects)
        self._old, self.source.occupancy.keeps_indexes = self.source.engine, True
        self._raw_bytes = math.prod(self._old.metadata.chunks) * item_bytes(self._old.dtype)
        variable = self._old.is_variable
        self._limit = MAX_VARIABLE_CHUNK_BYTES if variable else size_limit(self._raw_bytes)
        items = min(share.buffer_bytes // 4, TILE_BYTES) // item_bytes(self._old.dtype)
        chunks, order = self.target.metadata.chunks, range(len(self.unit))
        self.tiling = Tiling(self.unit, boxes.slab(chunks, self.unit, items, order))

    def replace_shards(self, positions: list[Shape], box: Box, tick: Tick) -> None:
        (position,) = positions
        with contextlib.suppress(UnsupportedError):  # libshard will not pack such a chunk
            if self._pack(position, box, tick):
                return
        super().replace_shards(positions, box, tick)

    def _hides_values(self, box: Box) -> bool:
        """Whether the chunks of a box hold anything but the fill value beyond the shape."""
        old, listed, chunks = self._old, self.source.listed, self._old.metadata.chunks
        if (padded := boxes.aligned(box, chunks)) == box:
            return False
        assert listed
        engine = listed.engine(old, old.settings, tuple(axis.stop for axis in padded))
        for dim, (axis, whole) in enumerate(zip(box, padded, strict=True)):
            if axis == whole:
                continue
            last = (*padded[:dim], whole[-chunks[dim] :], *padded[dim + 1 :])
            step = boxes.slab(chunks, boxes.shape_of(last), self.tiling.items, range(len(chunks)))
            for tile in boxes.cut(last, step):
                if listed.positions_in(tile):
                    beyond = (*tile[:dim], range(axis.stop, whole.stop), *tile[dim + 1 :])
                    values = np.empty(boxes.shape_of(beyond), old.dtype)
                    engine.read([view_of(values, beyond)])
                    listed.check_files(tile)
                    if not same_items(values, old.metadata.fill).all():
                        return True
        return False

    def _pack(self, position: Shape, box: Box, tick: Tick) -> bool:
        """False, with nothing stored, if the chunks hide values."""
        chunks, grid = self.target.metadata.chunks, chunks_per_shard(self.target)
        # The ranges of a shard may be fetched with as many bytes between them.
        room = min(self.share.buffer_bytes // 4, TILE_BYTES) // self._raw_bytes
        if self._old.store.folder is not None and not self._old.has_index:
            room = FILE_BYTES_PER_STEP // self._raw_bytes
        order = range(len(grid))
        step = boxes.slab((1,) * len(grid), grid, min(room, CHUNKS_PER_STEP), order)
        copy = self._copy_from_shards if self._old.has_index else self._copy_objects
        shard = self.target.new_shard(position, self.share.buffer_bytes // 2)
        try:
            for tile in boxes.cut(box, tuple(a * b for a, b in zip(step, chunks, strict=True))):
                if listed := self._listed_in(tile):
                    copy(shard.packer, tile, listed)
                tick(self.source.weight(tile))
            if self._hides_values(box):
                return False
            shard.publish()
            return True
        finally:
            shard.close()

    def _entries(self, cells: Box) -> np.ndarray:
        """The numbers of some chunks in the target's index, on their grid."""
        grid = chunks_per_shard(self.target)
        axes = [np.arange(a.start, a.stop) % n for a, n in zip(cells, grid, strict=True)]
        return np.asarray(np.ravel_multi_index(np.ix_(*axes), grid))

    def _listed_in(self, box: Box) -> list[Shape]:
        assert self.source.listed
        return self.source.listed.positions_in(box)

    def _copy_objects(self, packer: Packer, tile: Box, listed: list[Shape]) -> None:
        store, cells = self._old.store, boxes.cells_of(tile, self._old.object_shape)
        entries, folder = self._entries(cells), "" if store.folder is None else f"{store.folder}/"
        if len(listed) == entries.size:
            entries, keys = entries.ravel(), self._old.grid.keys(cells, folder)
        else:
            entries = entries[tuple((np.array(listed) - [axis.start for axis in cells]).T)]
            keys = [folder + key for key in self._old.grid.keys_of(listed)]
        if store.folder is not None:
            packer.copy_files(entries, keys)
            self.source.check_read(tile)
            return
        blobs = run_reads(store, lambda key: store.get(key, limit=self._limit), keys)
        found = [number for number, blob in enumerate(blobs) if blob]
        buffers = [np.frombuffer(blob.data, np.uint8) for blob in blobs if blob]
        if found:
            ranges = np.array([(number, 0, len(each)) for number, each in enumerate(buffers)])
            packer.copy_ranges(
                entries[found], buffers, ranges, lambda n: f"{store}/{keys[found[n]]}"
            )

    def _find(self, position: Shape, held: Box, cells: Box) -> tuple[np.ndarray, np.ndarray]:
        """The stored ones of some chunks of a source shard: their new entries and old ranges."""
        if (index := self.source.occupancy.index(position)) is None:
            return np.empty(0, int), np.empty((0, 2), int)
        ranges = index.entries[boxes.key_of(cells, held)]
        stored = ranges[..., 0] != ABSENT
        return self._entries(cells)[stored], ranges[stored].astype(np.int64)

    def _copy_from_shards(self, packer: Packer, tile: Box, listed: list[Shape]) -> None:
        store = self._old.store
        gap = min(store.costs.max_gap, self._raw_bytes)
        requests: list[tuple[str, range, Version]] = []
        rows = []
        chunks, grid = boxes.cells_of(tile, self._old.metadata.chunks), chunks_per_shard(self._old)
        for position in listed:
            held = boxes.cell_box(position, grid)
            entries, ranges = self._find(position, held, boxes.overlap(held, chunks))
            if not (index := self.source.occupancy.index(position)) or not len(entries):
                continue
            key = self._old.grid.key(position)
            if not 0 < ranges[:, 1].min() <= ranges[:, 1].max() <= self._limit:
                raise CorruptDataError(f"{store}/{key}: its index gives a chunk a wrong size")
            spans = merge_ranges(ranges, gap)
            numbers = np.searchsorted([span.start for span in spans], ranges[:, 0], "right") - 1
            rows.append(np.column_stack([entries, numbers + len(requests), ranges]))
            requests += [(key, span, index.version) for span in spans]
        if not rows:
            return
        limit = object_limit(self._old)
        blobs = [
            blob for blob in run_reads(store, lambda r: store.get(*r, limit), requests) if blob
        ]
        table = np.concatenate(rows)
        table = table[table[:, 0].argsort()]
        table[:, 2] -= np.array([blob.offset for blob in blobs])[table[:, 1]]
        buffers = [np.frombuffer(blob.data, np.uint8) for blob in blobs]
        packer.copy_ranges(
            table[:, 0], buffers, table[:, 1:], lambda n: f"{store}/{requests[table[n, 1]][0]}"
        )
