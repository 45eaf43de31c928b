"""An array in a folder. libshard names, locks, reads and writes its files, in one call."""

from collections.abc import Callable, Sequence

import numpy as np

from pyshard import _native
from pyshard._native import (
    Context,
    Grid,
    ItemTable,
    ObjectViews,
    Options,
    Packer,
    Result,
    Split,
    View,
)
from pyshard.engine.base import KEEP_ALL, Attempt, NewShard, State, WriteScope
from pyshard.engine.regular import RegularEngine
from pyshard.errors import StaleMetadataError
from pyshard.format import boxes, marks
from pyshard.format.grid import Position
from pyshard.format.selections import view_of

WORTH_THREADS = 128 << 10  # bytes of an object


class FileEngine(RegularEngine):
    writes_in_place = True

    @property
    def concurrency(self) -> int:
        if self.object_bytes < WORTH_THREADS:
            return 1
        return self.settings.threads or _native.usable_cpus()

    def _context(self, state: State, scope: WriteScope) -> Context | None:
        if state.guard is None:
            return Context(single_writer=self.settings.single_writer)
        claim_path = None
        if not (scope.is_claimed or self.owner):
            claim_path = f"{self.store.folder}/{marks.SHAPE_LOCK}{marks.LOCK_SUFFIX}"
        return Context(
            f"{state.guard.store.folder}/{state.guard.key}",
            state.guard.raw,
            claim_path,
            prefer_appending=scope.prefer_appending,
            single_writer=self.settings.single_writer,
            is_unpublished=self.owner is not None,
        )

    def _read(
        self,
        views: Sequence[View],
        pending: int,
        table: ItemTable | None,
        state: State,
        cached: bool,
    ) -> None:
        grid = self._native_grid(state.grid.separator, table)
        grid.read(views, pending, self.options(state, KEEP_ALL, cached))

    def _prepare_write(self, grid: Grid, views: Sequence[View], table: ItemTable | None) -> Attempt:
        split = Split(grid, views)
        return lambda state, scope: split.write(self.options(state, scope))

    def encode_only_object(self, values: np.ndarray) -> dict[str, bytes]:
        """Returns the file of an array of one object with these values, if it needs one."""
        origin = (0,) * values.ndim
        key, view = self.grid.key(origin), view_of(values, boxes.whole(values.shape))
        options = Options(self.store.stats.counters, threads=self.settings.threads)
        part = ObjectViews.of(key, origin, [view])
        data = _native.write_bytes(self.layout, part, None, self.store.name, options).data
        return {} if data is None else {key: bytes(data)}

    def whole_object(self, position: Position) -> str:
        return self.store.name

    def rework(self, position: Position, operation: Callable[..., Result]) -> tuple[int, Result]:
        key, layout, folder = self.grid.key(position), self.layout_at(position), self.store.name
        while True:
            size, options = self.store.size_of(key) or 0, self.options(self.state)
            try:
                return size, operation(layout, ObjectViews(key), folder, folder, options)
            except StaleMetadataError:
                self.refresh()

    def new_shard(self, position: Position, buffer_bytes: int) -> NewShard:
        self._outlast_stopped_writes()
        path, state = f"{self.store.folder}/{self.grid.key(position)}", self.state
        packer = Packer(self.layout, self.options(state, WriteScope(state.metadata.shape)), path)
        packer.open(path)

        def publish() -> None:
            packer.commit()

        return NewShard(packer, publish, packer.close)
