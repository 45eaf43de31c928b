"""An array in any store but a folder: read by ranges, and written by conditional puts.

This module decides what an object's new bytes are. object_writes.py stores them safely.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Sequence

from pyshard import _native, errands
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
from pyshard.engine import ranged_reads, s3_append
from pyshard.engine.base import KEEP_ALL, ArrayDocument, Attempt, NewShard, State, WriteScope
from pyshard.engine.guard import ReadProof, Watch
from pyshard.engine.object_writes import ObjectWrite
from pyshard.engine.regular import RegularEngine
from pyshard.engine.settings import Settings
from pyshard.errors import CorruptDataError, MetadataError, StaleMetadataError
from pyshard.executor import after_the_first
from pyshard.format.grid import Position
from pyshard.format.model import Encoding
from pyshard.stores import Version
from pyshard.stores.backend import until_no_conflict
from pyshard.stores.location import run_writes
from pyshard.stores.scratch import staging_path

MAX_BYTES_IN_FLIGHT = 512 << 20  # of decoded objects; but always at least one
SMALL_OBJECT_BYTES = 1 << 20  # sending it in vain costs about as much as asking first


class ObjectEngine(RegularEngine):
    writes_in_place = False

    def __init__(
        self, document: ArrayDocument, settings: Settings, encoding: Encoding | None = None
    ) -> None:
        super().__init__(document, settings, encoding)
        self._watch = Watch()

    @property
    def concurrency(self) -> int:
        return self.store.concurrency

    def _read(
        self,
        views: Sequence[View],
        pending: int,
        table: ItemTable | None,
        state: State,
        cached: bool,
    ) -> None:
        grid = self._native_grid(state.metadata.keys.separator, table)
        options = self.options(state, KEEP_ALL, cached)
        proof = ReadProof(self._watch, state.guard) if state.guard else None

        def fetch(parts: list[ObjectViews]) -> list[str]:
            absent = []

            def meet(key: str, version: Version | None) -> None:
                if version is None:
                    absent.append(key)
                if proof:
                    proof.meet(key, version)

            if proof:
                proof.expect([part.key for part in parts])
            ranged_reads.read(ranged_reads.Reading(self, grid.layout, options, meet, []), parts)
            return absent

        for parts in Split(grid, views, pending).batches():
            try:
                if state.search:
                    state.search.read(fetch, parts, state.grid.counts)
                else:
                    fetch(parts)
            except (CorruptDataError, MetadataError):  # as another array's objects and keys look
                if proof:
                    proof.check()
                raise
            if proof:
                proof.finish()

    def _prepare_write(self, grid: Grid, views: Sequence[View], table: ItemTable | None) -> Attempt:
        batches = Split(grid, views).batches()
        left: list[ObjectViews] = []

        def write(state: State, scope: WriteScope, began: float, part: ObjectViews) -> bool:
            """Returns False if the document has changed, and the part is still to be written."""
            try:
                if _native.covers(grid.layout, part, grid.root, self.options(state, scope)):
                    self._overwrite(grid.layout, part, state, scope, began)
                else:
                    self._update(grid.layout, part, table, state, scope)
            except StaleMetadataError:
                return False
            return True

        def write_in_turn(state: State, scope: WriteScope, began: float, part: ObjectViews) -> bool:
            """Hundreds of awaited writes to one object would make each other's conditions fail."""
            once = functools.partial(write, state, scope, began, part)
            return after_the_first((self.store.place, part.key), once, alone=True)

        def attempt(state: State, scope: WriteScope) -> None:
            nonlocal left
            writer = write_in_turn if errands.current() else write
            while left := left or next(batches, []):
                each = functools.partial(writer, state, scope, time.monotonic())
                done = run_writes(self.store, each, left, self.object_bytes, MAX_BYTES_IN_FLIGHT)
                if left := [part for part, is_done in zip(left, done, strict=True) if not is_done]:
                    raise StaleMetadataError(state.node.where)

        return attempt

    def _overwrite(
        self, layout: Layout, part: ObjectViews, state: State, scope: WriteScope, began: float
    ) -> None:
        """Stores a write that covers the object. Its condition keeps a late request harmless."""
        options = self.options(state, scope)
        data = _native.write_bytes(layout, part, None, self.store.name, options).data
        is_small = self.object_bytes < SMALL_OBJECT_BYTES
        is_likely_new = self.owner is not None and is_small and data is not None

        def attempt() -> None:
            nonlocal is_likely_new
            write = ObjectWrite(self, self._watch, part.key, state, scope)
            old = None if is_likely_new else write.look(part.origin)
            is_likely_new = False
            # Nothing is lost where nothing was stored, so the objects of a batch can share a check.
            write.check(part.origin, None if old else began)
            write.put(data)

        until_no_conflict(attempt, f"{self.store}/{part.key}")

    def _update(
        self,
        layout: Layout,
        part: ObjectViews,
        table: ItemTable | None,
        state: State,
        scope: WriteScope,
    ) -> None:
        """Stores a write that keeps some of the object. Unless its writer holds the claim, that
        includes whatever lies beyond the array's shape."""
        options = self.options(state, scope if scope.is_claimed else KEEP_ALL)
        root = self.store.name

        def attempt() -> None:
            write = ObjectWrite(self, self._watch, part.key, state, scope)
            is_large = s3_append.may_extend(self)
            old = write.fetch(ranged_reads.index_span(layout) if is_large else None)
            write.check(part.origin)
            if old and not old.is_whole:
                extension = s3_append.plan(self, layout, part, options, old)
                if extension and (not extension.data or write.extend(*extension)):
                    return
                old = write.fetch()
            result = _native.write_bytes(layout, part, old and old.data, root, options)
            if old and result.outcome == Outcome.UNCHANGED:
                if not self.store.has_stray_write(part.key, old.version):
                    return
                # Other bytes for the same values keep that request from landing.
                with_fill = self.make_layout(table, store_fill=True)
                result = _native.write_bytes(with_fill, part, old.data, root, options)
            write.put(result.data)

        until_no_conflict(attempt, f"{self.store}/{part.key}")

    def whole_object(self, position: Position) -> list[StoredBytes]:
        key = self.grid.key(position)
        if (blob := self.store.get(key, limit=ranged_reads.object_limit(self))) is None:
            self.check_absent([key])
        return [StoredBytes(blob and blob.data)]

    def rework(self, position: Position, operation: Callable[..., Result]) -> tuple[int, Result]:
        key, layout = self.grid.key(position), self.layout_at(position)

        def attempt() -> tuple[int, Result]:
            write = ObjectWrite(self, self._watch, key, self.state)
            old = write.fetch()
            write.refresh()
            stored, options = [StoredBytes(old and old.data)], self.options(write.state)
            result = operation(layout, ObjectViews(key), stored, self.store.name, options)
            if old and result.outcome != Outcome.UNCHANGED:
                write.put(result.data)
            return old.size if old else 0, result

        return until_no_conflict(attempt, f"{self.store}/{key}")

    def new_shard(self, position: Position, buffer_bytes: int) -> NewShard:
        self._outlast_stopped_writes()
        state, key, origin = self.state, self.grid.key(position), self.grid.origin(position)
        scope, where, path = WriteScope(state.metadata.shape), f"{self.store}/{key}", None
        with contextlib.ExitStack() as stack:
            # A buffer that doubles as it grows, and the request's copy of it.
            if self.store.streams_files and 4 * self.object_bytes > buffer_bytes:
                path = stack.enter_context(staging_path())
            name = f"{where} (staged at {path})" if path else where
            packer = Packer(self.layout, self.options(state, scope), name)
            stack.callback(packer.close)
            packer.open(path)

            def attempt(result: Result) -> None:
                write = ObjectWrite(self, self._watch, key, state, scope)
                write.look(origin)
                write.check(origin)
                if path and result.outcome == Outcome.REWRITTEN:
                    write.put_file(path, buffer_bytes)
                else:
                    write.put(result.data)

            def publish() -> None:
                until_no_conflict(functools.partial(attempt, packer.commit()), where)

            return NewShard(packer, publish, stack.pop_all().close)
