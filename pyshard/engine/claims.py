"""Who excludes whom.

A write holds the lock of one shard or document, or stores it on a condition. Work that spans
several files first takes a *claim* on its node:

    wanted \\ held        append, resize    refresh           stream, job
    append, resize       waits             waits             is refused
    refresh              waits             waits, or shares  is refused
    stream, job          waits             waits             is refused

A job replaces, deletes, moves, fills or rebuilds a node. Its claim covers the node's members too.
Plain writes and changes of attributes need no claim, and are refused only while their node moves.

The order is the same here and in libshard: the node's lock, the shape's lock, a look at the claims
above, a look at those below, and then the locks of shards and documents, one at a time. Each side
takes its own claim before it looks at the other's, so of two that collide, one sees the other.
Where there are no locks, one lease stands for the first two.
"""

from __future__ import annotations

import contextvars
import enum
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from pyshard.engine import leases, marks, node_documents
from pyshard.engine.leases import Holder, Lease
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import BusyError, ExistsError, UnsupportedError
from pyshard.stores import Location
from pyshard.stores.backend import Lock
from pyshard.stores.location import run_reads

PATIENCE_SECONDS = 1.0  # with a stream or a job: long enough for one to create something small
LONGEST_PAUSE_SECONDS = 0.1

T = TypeVar("T")


class Purpose(enum.StrEnum):
    SHAPE = "append or resize"
    REFRESH = "refresh"
    STREAM = "stream"
    JOB = "job"


_BRIEF = (Purpose.SHAPE, Purpose.REFRESH)


class _ClaimedError(ExistsError, BusyError):
    """A stream or a job is in the way."""


class _Obstacle(Exception):
    """A claim that is in the way. Without a `refusal`, it will end soon."""

    def __init__(self, refusal: str = "") -> None:
        self.refusal = refusal


_held: contextvars.ContextVar[tuple[Claim, ...]] = contextvars.ContextVar("claims", default=())


def _obstacle(store: Location, holders: Iterable[Holder] = ()) -> _Obstacle:
    """For a stream or a job, or for these holders of a lease."""
    what, remark = "a stream is open on it, or another job is writing it", ""
    for each in holders:
        if each.purpose in _BRIEF:
            return _Obstacle()
        what = "a stream is open on it" if each.purpose == "stream" else "another job is writing it"
        remark = f"; if that was killed, try again in {each.seconds_left:.0f} seconds"
    return _Obstacle(f"{store}: {what}{remark}")


def _own_claim(store: Location) -> Claim | None:
    """One that the running code is inside of."""
    return next((each for each in _held.get() if each.place == store.place), None)


def _look_at(store: Location, minds_brief: bool, keys: Iterable[str] = (marks.LEASE,)) -> None:
    """Raises _Obstacle for a claim on this very node."""
    if not store.has_locks:
        found = [each for key in keys for each in leases.holders(store, key)]
        if found := [each for each in found if minds_brief or each.purpose not in _BRIEF]:
            raise _obstacle(store, found)
    elif store.is_held(marks.NODE_LOCK):
        raise _obstacle(store)
    elif minds_brief and store.is_held(marks.SHAPE_LOCK):
        raise _Obstacle()


def _look_for_jobs(store: Location, places: Iterable[Location]) -> None:
    others = [each for each in places if not _own_claim(each)]
    run_reads(store, lambda each: _look_at(each, minds_brief=False), others)


def _patiently(attempt: Callable[[], object], give_way: Callable[[], None] = lambda: None) -> None:
    deadline, pause = None, 0.001
    while True:
        try:
            attempt()
            return
        except _Obstacle as obstacle:
            refusal = obstacle.refusal
        give_way()
        deadline = (deadline or time.monotonic() + PATIENCE_SECONDS) if refusal else None
        if deadline and time.monotonic() > deadline:
            raise _ClaimedError(refusal)
        time.sleep(pause := min(2 * pause, LONGEST_PAUSE_SECONDS))


class Claim:
    """Use `run`, or else `acquire` and, also if that fails, `release`."""

    def __init__(self, store: Location, settings: Settings, purpose: Purpose) -> None:
        self._store, self._settings, self.purpose = store, settings, purpose
        self.place = store.place
        self._locks: list[Lock] = []
        self._lease = None if store.has_locks else Lease(store, purpose)
        self._outer = _held.get()

    @property
    def is_exclusive(self) -> bool:
        """Refreshes share a lease."""
        return self._lease is None or self.purpose != Purpose.REFRESH

    @property
    def follows_a_stall(self) -> bool:
        """Whether the lease was taken from a holder whose requests may still land."""
        return self._lease is not None and self._lease.was_taken_over

    def acquire(self, members: Callable[[], Iterable[Location]] = tuple) -> None:
        """`members` gives the places of the nodes below."""
        store, own = self._store, next((c for c in self._outer if c.place == self.place), None)
        self._settings.check_writable(store)
        if any(c.place.startswith(self.place) and c.purpose != Purpose.JOB for c in self._outer):
            raise BusyError(f"{store}: this thread is in the middle of changing it")
        if self.purpose == Purpose.STREAM and store.backend.documents_first:
            raise UnsupportedError(f"{store}: this kind of store takes no streams")
        if self.purpose in (Purpose.SHAPE, Purpose.STREAM) and not self._settings.single_writer:
            store.check_exclusion("")
        if own and (self._lease or self.purpose == Purpose.JOB):
            self._lease = None
            return
        _patiently(lambda: self._take(is_own=own is not None), self.release)
        if self.purpose == Purpose.JOB and (below := [m for m in members() if not _own_claim(m)]):
            keys = marks.LEASE, marks.EARLIER_LEASE
            _patiently(lambda: run_reads(store, lambda each: _look_at(each, True, keys), below))

    def _take(self, is_own: bool) -> None:
        store = self._store
        if self._lease:
            if others := self._lease.try_to_take(is_shared=not self.is_exclusive):
                raise _obstacle(store, others)
            _look_at(store, False, [marks.EARLIER_LEASE])
        elif self.purpose in _BRIEF:
            if not is_own:
                _look_at(store, minds_brief=False)
            self._lock(marks.SHAPE_LOCK, LONGEST_PAUSE_SECONDS, _Obstacle())
            if not is_own:
                _look_at(store, minds_brief=False)
        else:
            self._lock(marks.NODE_LOCK, 0, _obstacle(store))
            if self.purpose == Purpose.STREAM:
                self._lock(marks.SHAPE_LOCK, None, _Obstacle())
            while self.purpose == Purpose.JOB and store.is_held(marks.SHAPE_LOCK):
                time.sleep(0.002)
        _look_for_jobs(store, store.above())

    def _lock(self, key: str, seconds: float | None, obstacle: _Obstacle) -> None:
        # A job stores whole objects, so it goes ahead where the file system has no locks.
        is_alone = self._settings.single_writer or self.purpose == Purpose.JOB
        lock = self._store.lock(key, self._settings.durable, is_alone)
        assert lock
        self._locks.append(lock)
        try:
            lock.acquire(seconds)
        except BusyError:
            raise obstacle from None

    def check(self) -> None:
        """Raises if this claim, or one that it was taken inside of, has been taken over."""
        if self._lease:
            self._lease.check()
        if self._outer:
            self._outer[-1].check()

    def release(self) -> None:
        for lock in reversed(self._locks):
            lock.release()
        self._locks.clear()
        if self._lease:
            self._lease.release()

    def run(self, action: Callable[[], T], members: Callable[[], Iterable[Location]] = tuple) -> T:
        """Claims that `action` takes on the same thread do not collide with this one."""

        def inside() -> T:
            _held.set((*self._outer, self))  # first, since a signal handler may write at any time
            try:
                self.acquire(members)
                return action()
            finally:
                try:
                    self.release()
                finally:  # Ctrl-C can cut one of them short
                    self.release()

        return contextvars.copy_context().run(inside)


def check_held() -> None:
    """Raises if a claim that the running code is inside of has been taken over."""
    if held := _held.get():
        held[-1].check()


def check_no_job_above(store: Location) -> None:
    _patiently(lambda: _look_for_jobs(store, store.above()))


def is_job_above(store: Location) -> bool:
    try:
        _look_for_jobs(store, store.above())
    except _Obstacle:
        return True
    return False


def is_shape_claimed(store: Location) -> bool:
    """Whether rows may lie beyond the array's shape. It may be true after their writer has died."""
    if store.has_locks:
        return store.is_locked(marks.SHAPE_LOCK)
    return leases.exists(store)


def is_marked_moving(node: Node) -> bool:
    return node.raw.rstrip(marks.TAKEN_OVER).endswith(marks.MOVING)


def check_no_move(store: Location) -> None:
    """For a node whose document is marked. A move that was killed has left no living claim."""
    try:
        _look_for_jobs(store, [store, *store.above()])
    except _Obstacle:
        raise BusyError(f"{store}: it is being moved") from None


def check_not_moving(node: Node, settings: Settings) -> bool:
    """A move that copies marks each document first. Returns whether the node has changed, since
    it had the mark of a move that has ended."""
    if not is_marked_moving(node):
        return False
    if node_documents.read_bytes(node.store, node.key) == node.raw:
        check_no_move(node.store)
        unmark_moving(node.store, node.key, node.raw, settings)
    return True


def unmark_moving(store: Location, key: str, marked: bytes, settings: Settings) -> None:
    def unmarked(raw: bytes | None) -> bytes | None:
        if raw is None or raw.rstrip(marks.TAKEN_OVER) != marked.rstrip(marks.TAKEN_OVER):
            return raw
        before, _, after = raw.rpartition(marks.MOVING)
        return before + after

    node_documents.update_bytes(store, key, unmarked, settings._replace(single_writer=True))
