"""The one way in which an object changes in a store that is not a folder.

A write takes the object's version, then checks the array's document, and then stores on condition
of that version. So whoever replaces the array afterwards either makes the condition false, or
finds the object and deletes it. A new object escapes both, and so does a write that lands after a
move has copied the object. So the writer checks the document once more, and reports an error if the
array has gone or is moving. It then takes a new object back.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence

import numpy as np

from pyshard import _native, errands
from pyshard._native import ABSENT, Bytes, ObjectViews, View
from pyshard._native.operations import encode_index
from pyshard.engine import claims, node_documents, ranged_reads
from pyshard.engine.base import KEEP_ALL, State, WriteScope
from pyshard.engine.guard import Watch
from pyshard.engine.leases import LostClaimError
from pyshard.engine.regular import RegularEngine, as_handles
from pyshard.errors import (
    ConflictError,
    ExistsError,
    MetadataError,
    NotFoundError,
    StaleMetadataError,
)
from pyshard.format import documents, marks
from pyshard.format.boxes import Shape
from pyshard.stores import Blob, Version
from pyshard.stores.backend import ForbiddenError
from pyshard.stores.protocol import Span


class ObjectWrite:
    """One try, in three steps. After a ConflictError, the next try needs a new one.

    1. `look` or `fetch`. Without either, the object is taken to be absent.
    2. `check`, or else `refresh`.
    3. `put`, `put_file` or `extend`.
    """

    def __init__(
        self,
        engine: RegularEngine,
        watch: Watch,
        key: str,
        state: State,
        scope: WriteScope = KEEP_ALL,
    ) -> None:
        errands.check()
        self._engine, self._store, self._watch = engine, engine.store, watch
        self._key, self.state, self.scope = key, state, scope
        self._old: Version | None = None
        self._old_bytes: Bytes | None = None  # if the new ones are made from them

    def look(self, origin: Sequence[int]) -> Version | None:
        """Takes the version, for a write that replaces all of the object.

        That drops what it holds beyond the array's shape, so StaleMetadataError is raised if an
        append has claimed those rows. One that is over has published its shape, as `check` finds.
        """
        with contextlib.suppress(ForbiddenError):  # if it exists, the put's condition will tell
            self._old = self._store.version(self._key)
        scope = self.scope
        if self._old is None or scope.is_claimed or self._engine.owner or not scope.bounds:
            return self._old
        if self._reaches_beyond(origin, scope.bounds) and claims.is_shape_claimed(self._store):
            raise StaleMetadataError(f"{self._store}: an append has claimed rows")
        return self._old

    def fetch(self, span: Span = None) -> Blob | None:
        """Takes the version and bytes, for a write that keeps some. All come from one version."""
        if self._old is None and not self._engine.settings.single_writer:
            self._store.check_exclusion(self._key)
        blob = self._store.get(self._key, span, self._old, ranged_reads.object_limit(self._engine))
        if blob:
            self._old, self._old_bytes = blob.version, blob.data if blob.is_whole else None
        return blob

    def check(self, origin: Sequence[int], since: float | None = None) -> None:
        """Raises StaleMetadataError if the document has changed in a way that concerns the object.
        Other changes must pass, or a busy appender could keep the write waiting for ever.

        A check of the document that began after the monotonic time `since` will do.
        """
        if self.scope.check_claim:
            self.scope.check_claim()
        try:
            self._watch.check_since(self.state.guard, since or time.monotonic())
        except StaleMetadataError:
            if self.scope.bounds is None:  # as when clearing beyond a shape that must still hold
                raise
            now = self._engine.refresh()
            # In a rectilinear grid, `origin` and the bounds are shifted, and the shape is not.
            true_origin = now.grid.origin(now.grid.position(self._key) or ())
            if (
                claims.is_marked_moving(now.node)
                or self._reaches_beyond(origin, self.scope.bounds)
                or self._reaches_beyond(true_origin, now.metadata.shape)
            ):
                raise
        errands.check()  # the last chance to stop before the object changes

    def refresh(self) -> None:
        """Takes the document as it is now, for a write that does not depend on the shape."""
        self.state = self._engine.refresh()

    def _reaches_beyond(self, origin: Sequence[int], shape: Shape) -> bool:
        return any(origin[dim] + n > shape[dim] for dim, n in enumerate(self._engine.object_shape))

    def put(self, data: Bytes | None) -> None:
        """None stands for an object of only the fill value, which is deleted where that is safe."""
        store, key, old = self._store, self._key, self._old
        if old is None:
            with contextlib.suppress(ForbiddenError):  # which some servers say of any absent key
                self._engine.check_absent([key])
        if data is not None:
            self._confirm(store.put(key, data, old))
        elif self._old_bytes is not None and not store.deletes_conditionally:
            # A delete could take another writer's chunks with it.
            self._confirm(store.put(key, self._blank(), old))
        elif old or store.must_stay(key, None):
            self._confirm(store.clear(key, old, self._blank))

    def put_file(self, path: str, buffer_bytes: int) -> None:
        self._confirm(self._store.put_file(self._key, path, buffer_bytes, self._old))

    def extend(self, kept: Sequence[range], data: bytes) -> bool:
        """Stores these ranges of the old object and then `data`. False if the store cannot."""
        assert self._old
        is_done = self._store.extend(self._key, kept, data, self._old)
        if is_done:
            self._confirm(None)
        return is_done

    def _blank(self) -> bytes:
        """Returns an object of only the fill value: a bare index if possible, or else one chunk."""
        engine = self._engine
        if engine.has_index and not engine.encoding.index_encoding:
            return encode_index(engine.layout, np.full((engine.layout.index_count, 2), ABSENT))
        ndim, table = len(engine.object_shape), engine.new_table()
        views = [View(engine.metadata.fill, [range(1)] * ndim, [None] * ndim)]
        part = ObjectViews.of(self._key, [0] * ndim, as_handles(views, table) if table else views)
        layout, options = engine.make_layout(table, store_fill=True), engine.options(self.state)
        return bytes(_native.write_bytes(layout, part, None, self._store.name, options).data or b"")

    def _confirm(self, new: Version | None) -> None:
        """Follows a put, and raises if the array has gone or is moving, or the claim is lost."""
        engine = self._engine
        if self._old and engine.owner:
            return
        with contextlib.suppress(StaleMetadataError):
            self._watch.check_since(self.state.guard, time.monotonic())
            return
        try:
            now = engine.refresh()
        except (MetadataError, NotFoundError, ExistsError):
            if new and self._old is None and not self._was_resumed():
                self._take_back(new)
            raise
        try:
            if self.scope.check_claim:
                self.scope.check_claim()
        except LostClaimError:
            if new and (self._old is None or self._old_bytes is not None):
                self._take_back(new)  # since its rows may have come into view
            raise
        if claims.check_not_moving(now.node, engine.settings):
            engine.refresh()  # the move may have ended by deleting the array

    def _take_back(self, ours: Version) -> None:
        """Undoes the put, unless somebody has written since, if only with the same bytes."""
        now = self._store.version(self._key)
        if now and (now.identity, now.history) == (ours.identity, ours.history):
            with contextlib.suppress(ConflictError):
                self._store.put(self._key, self._old_bytes, now)

    def _was_resumed(self) -> bool:
        """Whether a later run of the same job may have counted this object as done."""
        owner, node = self._engine.owner, self._engine.node
        if owner is None or (now := owner.store.get(owner.key)) is None:
            return False
        ours = documents.decode(owner.raw, owner.where).get(marks.UNFINISHED)
        theirs = documents.decode(bytes(now.data), owner.where).get(marks.UNFINISHED)
        if isinstance(ours, dict) and isinstance(theirs, dict):
            return bool(ours.get("job") == theirs.get("job"))
        # That run has published the array. It saw the object only if that was stored before.
        stored = self._store.version(self._key)
        if stored is None or stored.modified >= now.version.modified:
            return False
        return node_documents.read_bytes(node.store, node.key) == node.raw
