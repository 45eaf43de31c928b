"""Moves encoded chunks into new shards without decoding them."""

from __future__ import annotations

import itertools
import math

import numpy as np

from pyshard import boxes
from pyshard._native import ABSENT, Packer, merge_ranges
from pyshard.boxes import Box, Shape
from pyshard.bulk import output
from pyshard.bulk.budget import Share
from pyshard.bulk.occupancy import Index, chunk_grid, read_index, shard_parts
from pyshard.bulk.tasks import Tick
from pyshard.bulk.transfer import TILE_BYTES, Transfer, item_bytes
from pyshard.errors import CorruptDataError
from pyshard.metadata.generic import MAX_VARIABLE_CHUNK_BYTES, size_limit
from pyshard.stores import Version
from pyshard.stores.requests import map_requests

CHUNKS_PER_STEP = 4096
FILE_BYTES_PER_STEP = 512 << 20  # libshard streams them, so this only paces the progress bar


class Packing(Transfer):
    """Both arrays encode a chunk alike, and the target's index is in C order."""

    def prepare(self, share: Share) -> None:
        super().prepare(share)
        self._indexes: dict[Shape, Index | None] = {}
        self._raw_bytes = math.prod(self.source.metadata.chunks) * item_bytes(self.source)
        variable = self.source.is_variable
        self._limit = MAX_VARIABLE_CHUNK_BYTES if variable else size_limit(self._raw_bytes)

    def is_empty(self, box: Box) -> bool:
        if not self.source.layout.index_count:
            return super().is_empty(box)
        return not any(len(self._find(*part)[0]) for part in shard_parts(self.source, box))

    def replace_shard(self, position: Shape, box: Box, tick: Tick) -> None:
        chunks, grid = self.target.metadata.chunks, chunk_grid(self.target)
        # The ranges of a shard may be fetched with as many bytes between them.
        room = min(self.share.buffer_bytes // 4, TILE_BYTES) // self._raw_bytes
        if self.source.store._folder is not None and not self.source.layout.index_count:
            room = FILE_BYTES_PER_STEP // self._raw_bytes
        order = range(len(grid))
        step = boxes.slab((1,) * len(grid), grid, min(room, CHUNKS_PER_STEP), order)
        copy = self._copy_from_shards if self.source.layout.index_count else self._copy_objects
        with output.new_shard(self.target, position, self.share.buffer_bytes // 2) as packer:
            for tile in boxes.cut(box, tuple(a * b for a, b in zip(step, chunks, strict=True))):
                copy(packer, tile)
                tick(self.weight(tile))

    def _entries(self, cells: Box) -> np.ndarray:
        """The numbers of some chunks in the target's index, on their grid."""
        grid = chunk_grid(self.target)
        axes = [np.arange(a.start, a.stop) % n for a, n in zip(cells, grid, strict=True)]
        return np.asarray(np.ravel_multi_index(np.ix_(*axes), grid))

    def _copy_objects(self, packer: Packer, tile: Box) -> None:
        store, encoding = self.source.store, self.source.metadata.keys
        cells = boxes.cells_of(tile, self.source.object_shape)
        entries = self._entries(cells).ravel()
        parts = [["c"]] * encoding.prefixed + [list(map(str, axis)) for axis in cells]
        if store._folder is not None:
            parts[0] = [f"{store._folder}/{first}" for first in parts[0]]
        keys = list(map(encoding.separator.join, itertools.product(*parts)))
        if store._folder is not None:
            packer.copy_files(entries, keys)
            return
        blobs = map_requests(store, lambda key: store._get(key, limit=self._limit), keys)
        found = [number for number, blob in enumerate(blobs) if blob]
        buffers = [np.frombuffer(blob.data, np.uint8) for blob in blobs if blob]
        if found:
            ranges = np.array([(number, 0, len(each)) for number, each in enumerate(buffers)])
            packer.copy_ranges(
                entries[found], buffers, ranges, lambda n: f"{store}/{keys[found[n]]}"
            )

    def _find(self, position: Shape, held: Box, cells: Box) -> tuple[np.ndarray, np.ndarray]:
        """The stored ones of some chunks of a source shard: their new entries and old ranges."""
        if position not in self._indexes:
            self._indexes[position] = read_index(self.source, position)
        if (index := self._indexes[position]) is None:
            return np.empty(0, int), np.empty((0, 2), int)
        ranges = index.entries[boxes.key_of(cells, held)]
        stored = ranges[..., 0] != ABSENT
        return self._entries(cells)[stored], ranges[stored].astype(np.int64)

    def _copy_from_shards(self, packer: Packer, tile: Box) -> None:
        store = self.source.store
        gap = min(store._backend.link.max_gap, self._raw_bytes)
        requests: list[tuple[str, range, Version]] = []
        rows = []
        for position, held, cells in shard_parts(self.source, tile):
            entries, ranges = self._find(position, held, cells)
            if not (index := self._indexes[position]) or not len(entries):
                continue
            key = self.source.metadata.keys.key(position)
            if not 0 < ranges[:, 1].min() <= ranges[:, 1].max() <= self._limit:
                raise CorruptDataError(f"{store}/{key}: its index gives a chunk a wrong size")
            spans = merge_ranges(ranges, gap)
            numbers = np.searchsorted([span.start for span in spans], ranges[:, 0], "right") - 1
            rows.append(np.column_stack([entries, numbers + len(requests), ranges]))
            requests += [(key, span, index.version) for span in spans]
        if not rows:
            return
        blobs = [blob for blob in map_requests(store, lambda r: store._get(*r), requests) if blob]
        table = np.concatenate(rows)
        table = table[table[:, 0].argsort()]
        table[:, 2] -= np.array([blob.offset for blob in blobs])[table[:, 1]]
        buffers = [np.frombuffer(blob.data, np.uint8) for blob in blobs]
        packer.copy_ranges(
            table[:, 0], buffers, table[:, 1:], lambda n: f"{store}/{requests[table[n, 1]][0]}"
        )
