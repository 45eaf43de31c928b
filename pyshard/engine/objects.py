"""An array in any store but a folder: read by ranges, and written by conditional puts.

A write takes the object's version, then checks the array's document, and then stores on condition
of that version. So whoever replaces the array afterwards either makes the condition false, or
finds the object and deletes it. A new object escapes both, and so does a write that lands after a
move has copied the object. So the writer checks the document once more, and reports an error if the
array has gone or is moving. It then takes a new object back.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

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
from pyshard.engine import claims, node_documents, ranged_reads, s3_append
from pyshard.engine.base import KEEP_ALL, Attempt, Engine, NewShard, Reach, State
from pyshard.engine.guard import ReadProof, Watch
from pyshard.engine.leases import LostClaimError
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import (
    ConflictError,
    CorruptDataError,
    ExistsError,
    MetadataError,
    NotFoundError,
    StaleMetadataError,
)
from pyshard.format import documents
from pyshard.format.boxes import Shape
from pyshard.format.grid import Position
from pyshard.format.metadata.v3 import UNFINISHED
from pyshard.stores import Blob, Location, Version
from pyshard.stores.backend import ForbiddenError, until_no_conflict
from pyshard.stores.local import staging_path
from pyshard.stores.location import run_writes

MAX_BYTES_IN_FLIGHT = 512 << 20  # of decoded objects; but always at least one
SMALL_OBJECT_BYTES = 1 << 20  # sending it in vain costs about as much as asking first


class ObjectEngine(Engine):
    def __init__(
        self, node: Node, settings: Settings, owner: Node | None, chunks_at: Location | None
    ) -> None:
        super().__init__(node, settings, owner, chunks_at)
        self._watch = Watch()

    def _read(self, grid: Grid, views: Sequence[View], pending: int, state: State) -> None:
        self._fetch(grid, views, pending, state)

    def _fetch(self, grid: Grid, views: Sequence[View], pending: int, state: State) -> bool:
        """Returns whether any of the objects is stored."""
        proof, has_found = state.guard and ReadProof(self._watch, state.guard), False

        def meet(key: str, version: Version | None) -> None:
            nonlocal has_found
            has_found |= version is not None
            if proof:
                proof.meet(key, version)

        reading = ranged_reads.Reading(self, grid.layout, self.options(state), meet, [])
        for objects in Split(grid, views, pending).batches():
            if proof:
                proof.expect([part.key for part in objects])
            try:
                ranged_reads.read(reading, objects)
            except CorruptDataError:  # as another array's shards look
                if proof:
                    proof.check()
                raise
            if proof:
                proof.finish()
        return has_found

    def _check_guard(self, state: State, reach: Reach, since: float | None = None) -> None:
        if reach.check_claim:
            reach.check_claim()
        self._watch.check_since(state.guard, since or time.monotonic())

    def _check_unclaimed(self, origin: Sequence[int], reach: Reach) -> None:
        """Ahead of dropping what an object holds beyond the array's shape, and of the check of the
        document. An append publishes its shape before it gives up its claim, so one is seen."""
        if reach.is_claimed or self.owner or not reach.bounds:
            return
        if self._reaches_beyond(origin, reach.bounds) and claims.is_shape_claimed(self.store):
            raise StaleMetadataError(f"{self.store}: an append has claimed rows")

    def _reaches_beyond(self, origin: Sequence[int], shape: Shape) -> bool:
        return any(origin[dim] + n > shape[dim] for dim, n in enumerate(self.object_shape))

    def _check_for(
        self, part: ObjectViews, state: State, reach: Reach, since: float | None = None
    ) -> None:
        """Lets a write go on if the change to the document cannot concern its object. Otherwise a
        busy appender could keep it waiting for ever."""
        try:
            self._check_guard(state, reach, since)
        except StaleMetadataError:
            if reach.bounds is None:  # as when clearing beyond a shape that must still hold
                raise
            now = self.refresh()
            shapes = reach.bounds, now.metadata.shape
            if claims.is_marked_moving(now.node) or any(
                self._reaches_beyond(part.origin, shape) for shape in shapes
            ):
                raise

    def _prepare_write(self, grid: Grid, views: Sequence[View], table: ItemTable | None) -> Attempt:
        batches = Split(grid, views).batches()
        left: list[ObjectViews] = []

        def is_stale(state: State, reach: Reach, began: float, part: ObjectViews) -> bool:
            try:
                if _native.covers(grid.layout, part, grid.root, self.options(state, reach)):
                    self._overwrite(grid.layout, part, table, state, reach, began)
                else:
                    update = functools.partial(self._update, grid.layout, part, table, state, reach)
                    until_no_conflict(update, f"{self.store}/{part.key}")
            except StaleMetadataError:
                return True
            return False

        def attempt(state: State, reach: Reach) -> None:
            nonlocal left
            while left := left or next(batches, []):
                upload = functools.partial(is_stale, state, reach, time.monotonic())
                stale = run_writes(self.store, upload, left, self.object_bytes, MAX_BYTES_IN_FLIGHT)
                if left := [part for part, is_left in zip(left, stale, strict=True) if is_left]:
                    raise StaleMetadataError(state.node.where)

        return attempt

    def _version(self, key: str) -> Version | None:
        with contextlib.suppress(ForbiddenError):  # if it exists, the put's condition will tell
            return self.store.version(key)
        return None

    def _must_stay(self, key: str, version: Version | None) -> bool:
        """Whether the fill value is stored too. A delete could land late, or let a request land
        that got no answer."""
        backend = self.store.backend
        is_blind = version is not None and backend.may_delete_late()
        return is_blind or backend.has_stray_write(self.store.prefix + key, version)

    def _put(self, key: str, data: Any, old: Version | None) -> Version | None:
        if must_stay := data is None and self._must_stay(key, old):
            data = s3_append.empty_shard(self)
        new = self.store.put(key, data, old)
        if data is None and not must_stay and self._must_stay(key, None):
            # The next try stores the fill value, with a note that other processes see.
            raise ConflictError(f"{self.store}/{key}: a delete got no answer")
        return new

    def _overwrite(
        self,
        layout: Layout,
        part: ObjectViews,
        table: ItemTable | None,
        state: State,
        reach: Reach,
        began: float,
    ) -> None:
        """For a write that covers the object. Its condition keeps a late request harmless."""
        key, root, options = part.key, str(self.store), self.options(state, reach)
        is_likely_new = self.owner is not None and self.object_bytes < SMALL_OBJECT_BYTES

        @functools.cache
        def encoded(with_fill: bool) -> Any:
            used = self.make_layout(table, True) if with_fill else layout
            return _native.write_bytes(used, part, None, root, options).data

        def attempt() -> None:
            nonlocal is_likely_new
            is_guess, is_likely_new = is_likely_new and encoded(False) is not None, False
            version = None if is_guess else self._version(key)
            if version:
                self._check_unclaimed(part.origin, reach)
            self._check_for(part, state, reach, None if version else began)
            data = encoded(False)
            if data is None and self._must_stay(key, version):
                data = s3_append.empty_shard(self) or encoded(True)
            if version or data is not None:
                self._confirm(key, version, self._put(key, data, version), state, reach)

        until_no_conflict(attempt, f"{root}/{key}")

    def _update(
        self, layout: Layout, part: ObjectViews, table: ItemTable | None, state: State, reach: Reach
    ) -> None:
        """It keeps whatever lies beyond the array's shape, unless its writer holds the claim."""
        store, key = self.store, part.key
        options = self.options(state, reach if reach.is_claimed else KEEP_ALL)
        if not self.settings.single_writer:
            store.check_exclusion(key)
        is_large = s3_append.may_extend(self)
        limit = ranged_reads.object_limit(self)
        blob = store.get(key, ranged_reads.index_span(layout) if is_large else None, None, limit)
        self._check_for(part, state, reach)
        if blob and not blob.is_whole:
            extension = s3_append.plan(self, layout, part, options, blob)
            if extension and not extension.data:
                return
            if extension and store.backend.extend(store.prefix + key, *extension, blob.version):
                self._confirm(key, blob.version, None, state, reach)
                return
            blob = store.get(key, None, blob.version, limit)

        def encode(layout: Layout) -> Result:
            return _native.write_bytes(layout, part, blob and blob.data, str(store), options)

        result, version = encode(layout), blob and blob.version
        # A blind delete could take another writer's chunks with it.
        is_blind = (
            blob and result.outcome == Outcome.DELETED and not store.backend.deletes_conditionally
        )
        if result.data is None and (is_blind or self._must_stay(key, version)):
            result = encode(self.make_layout(table, True))
        self._publish(key, result, blob, state, reach)

    def _publish(
        self, key: str, result: Result, old: Blob | None, state: State, reach: Reach = KEEP_ALL
    ) -> None:
        """Stores a result, if the object still has the version that it was made from."""
        may_delete = old and self.store.backend.deletes_conditionally
        if result.outcome == Outcome.UNCHANGED or (result.data is None and not may_delete):
            return
        new = self._put(key, result.data, old and old.version)
        self._confirm(key, old, new, state, reach)

    def _confirm(
        self, key: str, old: Blob | Version | None, new: Version | None, state: State, reach: Reach
    ) -> None:
        """Follows a put, and raises if the array has gone or is moving, or the claim is lost."""
        if old is not None and self.owner:
            return
        try:
            self._watch.check_since(state.guard, time.monotonic())
            return
        except StaleMetadataError:
            pass
        try:
            now = self.refresh()
        except (MetadataError, NotFoundError, ExistsError):
            if new and old is None and not self._was_resumed(key):
                self._take_back(key, None, new)
            raise
        try:
            if reach.check_claim:
                reach.check_claim()
        except LostClaimError:
            if new and not isinstance(old, Version):  # its rows may have come into view
                self._take_back(key, old and old.data, new)
            raise
        if claims.check_not_moving(now.node, self.settings):
            self.refresh()  # the move may have ended by deleting the array

    def _take_back(self, key: str, data: Any, ours: Version) -> None:
        """Unless somebody has written the object since, if only with the same bytes."""
        now = self.store.version(key)
        if now and (now.identity, now.history) == (ours.identity, ours.history):
            with contextlib.suppress(ConflictError):
                self.store.put(key, data, now)

    def _was_resumed(self, key: str) -> bool:
        """Whether a later run of the same job may have counted this object as done."""
        owner = self.owner
        if owner is None or (now := owner.store.get(owner.key)) is None:
            return False
        ours, theirs = (
            documents.decode(bytes(raw), owner.where).get(UNFINISHED)
            for raw in (owner.raw, now.data)
        )
        if isinstance(ours, dict) and isinstance(theirs, dict):
            return bool(ours.get("job") == theirs.get("job"))
        stored = self.store.version(key)
        is_older = stored is not None and stored.modified < now.version.modified
        return (
            is_older and node_documents.read_bytes(self.node.store, self.node.key) == self.node.raw
        )

    def whole_object(self, key: str) -> list[StoredBytes]:
        blob = self.store.get(key, limit=ranged_reads.object_limit(self))
        return [StoredBytes(blob and blob.data)]

    def rework(self, key: str, operation: Callable[..., Result]) -> tuple[int, Result]:
        layout = self.fresh_layout()
        if not self.settings.single_writer:
            self.store.check_exclusion(key)

        def attempt() -> tuple[int, Result]:
            blob = self.store.get(key, limit=ranged_reads.object_limit(self))
            state, stored = self.refresh(), [StoredBytes(blob and blob.data)]
            result = operation(
                layout, ObjectViews(key), stored, str(self.store), self.options(state)
            )
            self._publish(key, result, blob, state)
            return blob.size if blob else 0, result

        return until_no_conflict(attempt, f"{self.store}/{key}")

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

            def store_whole(result: Result) -> None:
                old = self._version(key)
                if old:
                    self._check_unclaimed(self.grid.origin(position), reach)
                self._check_guard(state, reach)
                if path and result.outcome == Outcome.REWRITTEN:
                    new = store.backend.upload(store.prefix + key, path, buffer_bytes, old)
                    self._confirm(key, old, new, state, reach)
                elif old or result.data is not None:
                    self._confirm(key, old, self._put(key, result.data, old), state, reach)

            def publish() -> None:
                until_no_conflict(functools.partial(store_whole, packer.commit()), f"{store}/{key}")

            return NewShard(packer, publish, stack.pop_all().close)
