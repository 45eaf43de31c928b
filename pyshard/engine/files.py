"""An array in a folder. libshard names, locks, reads and writes its files, in one call."""

import os
from collections.abc import Callable, Sequence

from pyshard._native import (
    Context,
    Grid,
    ItemTable,
    ObjectViews,
    Packer,
    Result,
    Split,
    View,
    has_orphan,
)
from pyshard.engine.base import Attempt, Engine, NewShard, Reach, State
from pyshard.engine.marks import SHAPE_LOCK
from pyshard.errors import StaleMetadataError
from pyshard.format.boxes import Box
from pyshard.format.grid import Position
from pyshard.stores.local import LOCK_SUFFIX


class FileEngine(Engine):
    def _context(self, state: State, reach: Reach) -> Context | None:
        is_alone = self.settings.single_writer
        if state.guard is None:
            return Context(single_writer=is_alone)
        claim = (
            None
            if reach.is_claimed or self.owner
            else f"{self.store.folder}/{SHAPE_LOCK}{LOCK_SUFFIX}"
        )
        return Context(
            f"{state.guard.store.folder}/{state.guard.key}",
            state.guard.raw,
            claim,
            reach.prefer_appending,
            is_alone,
            self.owner is not None,
        )

    def _read(self, grid: Grid, views: Sequence[View], pending: int, state: State) -> None:
        grid.read(views, pending, self.options(state))

    def _prepare_write(self, grid: Grid, views: Sequence[View], table: ItemTable | None) -> Attempt:
        split = Split(grid, views)
        return lambda state, reach: split.write(self.options(state, reach))

    def whole_object(self, key: str) -> str:
        return str(self.store)

    def rework(self, key: str, operation: Callable[..., Result]) -> tuple[int, Result]:
        layout, folder = self.fresh_layout(), str(self.store)
        while True:
            size, options = self.store.size_of(key) or 0, self.options(self.state)
            try:
                return size, operation(layout, ObjectViews(key), folder, folder, options)
            except StaleMetadataError:
                self.refresh()

    def new_shard(self, position: Position, buffer_bytes: int) -> NewShard:
        path, state = f"{self.store.folder}/{self.grid.key(position)}", self.state
        packer = Packer(self.layout, self.options(state, Reach(state.metadata.shape)), path)
        packer.open(path)

        def publish() -> None:
            packer.commit()

        return NewShard(packer, publish, packer.close)

    def is_known_absent(self, box: Box) -> bool:
        keys = map(self.grid.key, self.grid.touched(box))
        return all(_is_missing(f"{self.store.folder}/{key}") for key in keys)


def _is_missing(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:  # any other is left for the read to report
        return isinstance(error, FileNotFoundError) and not has_orphan(path)
    return False
