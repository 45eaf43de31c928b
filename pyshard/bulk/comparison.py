"""Decodes a converted array and its source, and compares them."""

import numpy as np

from pyshard import reading
from pyshard.boxes import Box
from pyshard.bulk.budget import Share
from pyshard.bulk.occupancy import Occupancy
from pyshard.bulk.tasks import Tick
from pyshard.bulk.transfer import Buffer, Transfer, same_items, view_of
from pyshard.errors import CorruptDataError


class Comparison(Transfer):
    def prepare(self, share: Share) -> None:
        super().prepare(share._replace(buffer_bytes=share.buffer_bytes // 2))  # it holds two tiles

    def fill(self, box: Box, tick: Tick) -> None:
        target = self.target
        stored, buffer = Occupancy(target), Buffer(target.metadata.dtype)
        for tile in self.tiles(box):
            if not (self.is_empty(tile) and stored.is_empty(tile)):
                found = buffer.shaped(tile)
                reading.read(target, [view_of(found, tile)])
                if not (same := same_items(self.values(tile), found)).all():
                    raise self._difference(tile, same)
            tick(self.weight(tile))

    def _difference(self, tile: Box, same: np.ndarray) -> CorruptDataError:
        first = np.unravel_index(same.argmin(), same.shape)
        item = tuple(axis[offset] for axis, offset in zip(tile, first, strict=True))
        shard = tuple(a // n for a, n in zip(item, self.target.object_shape, strict=True))
        key = self.target.metadata.keys.key(shard)
        return CorruptDataError(f"{self.target.store}/{key}: item {item} differs from the source")
