"""Decodes a copy and its source, and compares them."""

import numpy as np

from pyshard.engine.base import Engine
from pyshard.errors import CorruptDataError
from pyshard.format.boxes import Box
from pyshard.jobs.schedule import Schedule
from pyshard.jobs.snapshots import Snapshot
from pyshard.jobs.sources import Buffer, Source, same_items
from pyshard.jobs.stored_source import StoredSource, cells_holding
from pyshard.jobs.tasks import Tick, Work

_COPIES = 3  # of a tile: the source's, the target's, and where they are the same


class Comparison(Schedule):
    """The sink that stores nothing, and raises at the first difference."""

    def __init__(self, source: Source, target: Engine, memory: int) -> None:
        super().__init__(source, target, memory // _COPIES)

    @property
    def tile_bytes(self) -> int:
        return _COPIES * super().tile_bytes

    def needed_work(self, snapshot: Snapshot | None) -> Work:
        """Wherever either side has anything stored. An object that was listed must be there."""
        if snapshot is None:
            return self.work()
        listed = self.source.by_cell(snapshot, self.unit)
        stored = cells_holding(self.target, self.target.stored_positions(), self.unit)
        return self.work(units=listed.keys() | stored, listed=listed)

    def process(self, box: Box, tick: Tick) -> None:
        stored, buffer = StoredSource(self.target).for_task(self.share), Buffer(self.target.dtype)
        with self.reading(box, tick) as tiles:
            for tile in tiles:
                if not (self.source.is_empty(tile) and stored.is_empty(tile)):
                    found = buffer.shaped(tile)
                    stored.read([(tile, found)])
                    if not (same := same_items(self.values(tile), found)).all():
                        raise self._difference(tile, same)

    def _difference(self, tile: Box, same: np.ndarray) -> CorruptDataError:
        first = np.unravel_index(same.argmin(), same.shape)
        item = tuple(axis[offset] for axis, offset in zip(tile, first, strict=True))
        shard = tuple(a // n for a, n in zip(item, self.target.object_shape, strict=True))
        key = self.target.grid.key(shard)
        return CorruptDataError(f"{self.target.store}/{key}: item {item} differs from the source")
