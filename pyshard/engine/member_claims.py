"""The claim of a stream on an array inside a group that it has claimed, such as a plate.

The group's claim keeps appends, streams and jobs away. But a plain write looks only at the array
itself, to learn whether it must keep the rows beyond the shape. So the array gets a mark, which
takes no descriptor and needs no renewal: the file of the shape's lock without a holder, or a lease
that lasts as long as the group's.
"""

from __future__ import annotations

import contextlib

from pyshard.engine.claims import Claim, Purpose
from pyshard.engine.settings import Settings
from pyshard.errors import PyshardError, StoreError
from pyshard.format import marks
from pyshard.stores import Location
from pyshard.stores.backend import Lock

_LOCK_FILE = marks.SHAPE_LOCK + marks.LOCK_SUFFIX


class MemberClaim(Claim):
    """Use `mark`, and then `release` ahead of the group's."""

    def __init__(self, store: Location, settings: Settings, group: Claim) -> None:
        super().__init__(store, settings, Purpose.STREAM)
        self._member, self._group = store, group
        self._lock_in_memory: Lock | None = None

    @property
    def follows_a_stall(self) -> bool:
        return self._group.follows_a_stall

    def mark(self) -> None:
        store = self._member
        if lease := self._group.lease:
            lease.extend_to(store)
        elif not store.locks_each_write:
            self._lock_in_memory = store.lock(marks.SHAPE_LOCK)
            assert self._lock_in_memory
            self._lock_in_memory.acquire(None)
        elif not store.is_locked(marks.SHAPE_LOCK):
            store.replace(_LOCK_FILE, b"")

    def check(self) -> None:
        self._group.check()
        if self._member.has_locks and not self._member.is_locked(marks.SHAPE_LOCK):
            raise StoreError(f"{self._member}: another writer has removed this stream's mark")

    def release(self) -> None:
        store = self._member
        with contextlib.suppress(PyshardError):  # a mark that stays does no harm
            if lease := self._group.lease:
                lease.withdraw_from(store)
            elif self._lock_in_memory:
                self._lock_in_memory.release()
            elif store.locks_each_write:
                store.delete([_LOCK_FILE])
