"""An array in any store but a folder: read by ranges, and written by conditional puts."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence

from pyshard import _native
from pyshard._native import (
    Grid,
    ItemTable,
    Layout,
    ObjectViews,
    Outcome,
    Packer,
    Result,
    Split,
    StoredBytes,
    View,
)
from pyshard.engine import ranged_reading
from pyshard.engine.base import CLAIM, Attempt, Engine, NewShard, Reach, State
from pyshard.engine.executor import run_writes
from pyshard.engine.nodes import Node
from pyshard.engine.settings import Settings
from pyshard.engine.watch import Watch
from pyshard.errors import CorruptDataError, StaleMetadataError
from pyshard.format.grid import Position
from pyshard.stores import ANY, Location, Version
from pyshard.stores.backend import until_no_conflict
from pyshard.stores.local import staging_path

MAX_BYTES_IN_FLIGHT = 512 << 20  # of decoded objects; but always at least one


class ObjectEngine(Engine):
    def __init__(
        self, node: Node, settings: Settings, owner: Node | None, chunks_at: Location | None
    ) -> None:
        super().__init__(node, settings, owner, chunks_at)
        self._watch = Watch()

    def _read(self, grid: Grid, views: Sequence[View], pending: int, state: State) -> None:
        met: dict[str, Version | None] = {}
        reading = ranged_reading.Reading(
            self, grid.layout, self.options(state), met.__setitem__, []
        )
        for objects in Split(grid, views, pending).batches():
            try:
                ranged_reading.read(reading, objects)
            except CorruptDataError:  # as another array's shards look
                self._watch.check(state.guard)
                raise
            if guard := state.guard:
                if any(self._watch.is_doubtful(guard, *each) for each in met.items()):
                    self._watch.check(guard)
                self._watch.remember(guard, met)
            met.clear()

    def _check_guard(self, state: State, reach: Reach) -> None:
        """An append publishes its shape before it gives up its claim, so one of the two is seen."""
        if reach.bounds and not reach.is_claimed and self.store.is_locked(CLAIM):
            raise StaleMetadataError(f"{self.store}: an append has claimed rows")
        self._watch.check(state.guard)

    def _prepare_write(self, grid: Grid, views: Sequence[View], table: ItemTable | None) -> Attempt:
        batches = Split(grid, views).batches()
        left: list[ObjectViews] = []

        def is_stale(state: State, reach: Reach, part: ObjectViews) -> bool:
            upload = functools.partial(self._upload, grid.layout, part, table, state, reach)
            try:
                until_no_conflict(upload, f"{self.store}/{part.key}")
            except StaleMetadataError:
                return True
            return False

        def attempt(state: State, reach: Reach) -> None:
            nonlocal left
            while left := left or next(batches, []):
                self._check_guard(state, reach)
                upload = functools.partial(is_stale, state, reach)
                stale = run_writes(self.store, upload, left, self.object_bytes, MAX_BYTES_IN_FLIGHT)
                if left := [part for part, is_left in zip(left, stale, strict=True) if is_left]:
                    raise StaleMetadataError(state.node.where)

        return attempt

    def _upload(
        self, layout: Layout, part: ObjectViews, table: ItemTable | None, state: State, reach: Reach
    ) -> None:
        root, options = str(self.store), self.options(state, reach)
        at_edge = any(
            part.origin[dim] + self.object_shape[dim] > length
            for dim, length in enumerate(reach.bounds or state.metadata.shape)
        )
        version: Version | None = ANY
        old = None
        if not _native.covers(layout, part, root, options):
            blob = self.store.get(part.key)
            old, version = (blob.data, blob.version) if blob else (None, None)
        elif at_edge:
            version = self.store.version(part.key)
        if at_edge or self.store.backend.link.concurrency == 1:  # where it is needed, or free
            self._check_guard(state, reach)

        def encode(layout: Layout) -> Result:
            return _native.write_bytes(layout, part, old, root, options)

        self._publish(
            part.key, encode(layout), version, lambda: encode(self.make_layout(table, True))
        )

    def _publish(
        self,
        key: str,
        result: Result,
        version: Version | None,
        with_fill: Callable[[], Result] | None = None,
    ) -> None:
        """Stores a result, if the object still has the version that it was made from."""
        if result.outcome == Outcome.DELETED and version is not ANY:
            if version is None:
                return
            if not self.store.backend.deletes_conditionally:
                if with_fill is None:
                    return
                result = with_fill()  # a blind delete could take another writer's chunks with it
        if result.outcome != Outcome.UNCHANGED:
            self.store.put(key, result.data, version)

    def whole_object(self, key: str) -> list[StoredBytes]:
        blob = self.store.get(key)
        return [StoredBytes(blob and blob.data)]

    def rework(self, key: str, operation: Callable[..., Result]) -> tuple[int, Result]:
        layout = self.fresh_layout()

        def attempt() -> tuple[int, Result]:
            blob = self.store.get(key)
            options, stored = self.options(self.refresh()), [StoredBytes(blob and blob.data)]
            result = operation(layout, ObjectViews(key), stored, str(self.store), options)
            self._publish(key, result, blob and blob.version)
            return blob.size if blob else 0, result

        return until_no_conflict(attempt, f"{self.store}/{key}")  # type: ignore[no-any-return]

    def new_shard(self, position: Position, buffer_bytes: int) -> NewShard:
        store, key, state = self.store, self.grid.key(position), self.state
        reach, where, path = Reach(state.metadata.shape), f"{store}/{key}", None
        with contextlib.ExitStack() as stack:
            # A buffer that doubles as it grows, and the request's copy of it.
            if store.backend.uploads_in_parts and 4 * self.object_bytes > buffer_bytes:
                path = stack.enter_context(staging_path())
                where += f" (staged at {path})"
            packer = Packer(self.layout, self.options(state, reach), where)
            stack.callback(packer.close)
            packer.open(path)

            def publish() -> None:
                result = packer.commit()
                self._check_guard(state, reach)
                if path and result.outcome == Outcome.REWRITTEN:
                    store.backend.upload(store.prefix + key, path, buffer_bytes)
                else:
                    store.replace(key, result.data)

            return NewShard(packer, publish, stack.pop_all().close)
