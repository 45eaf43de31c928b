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

import contextlib
import contextvars
import enum
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from pyshard.engine import leases, node_documents
from pyshard.engine.leases import Holder, Lease
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import BusyError, ExistsError, UnsupportedError
from pyshard.format import marks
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
    """A claim that is in the way, and will end soon."""


class _LongObstacle(_Obstacle):
    """A stream or a job that is in the way. Its message is for the user."""


_held: contextvars.ContextVar[tuple[Claim, ...]] = contextvars.ContextVar("claims", default=())


def _locked_node(store: Location) -> _LongObstacle:
    return _LongObstacle(f"{store}: a stream is open on it, or another job is writing it")


def _give_way_to(store: Location, holders: list[Holder]) -> None:
    """Raises _Obstacle if a lease has any holders."""
    if any(each.purpose in _BRIEF for each in holders):
        raise _Obstacle
    if holders:
        last = holders[-1]
        is_stream = last.purpose == Purpose.STREAM
        what = "a stream is open on it" if is_stream else "another job is writing it"
        raise _LongObstacle(
            f"{store}: {what}; if that was killed, try again in {last.seconds_left:.0f} seconds"
        )


def _look_for_long_claim(store: Location) -> None:
    """Raises _Obstacle for a stream or a job on this very node."""
    if not store.has_locks:
        _give_way_to(store, [each for each in leases.holders(store) if each.purpose not in _BRIEF])
    elif store.is_held(marks.NODE_LOCK):
        raise _locked_node(store)


def _look_for_any_claim(store: Location) -> None:
    if not store.has_locks:
        _give_way_to(store, leases.holders(store) + leases.holders(store, marks.EARLIER_LEASE))
    elif store.is_held(marks.NODE_LOCK):
        raise _locked_node(store)
    elif store.is_held(marks.SHAPE_LOCK):
        raise _Obstacle


def _of_others(stores: Iterable[Location]) -> list[Location]:
    """Leaves out those whose claim the running code is inside of."""
    own = {claim.place for claim in _held.get()}
    return [each for each in stores if each.place not in own] if own else list(stores)


def _look_above(store: Location) -> None:
    run_reads(store, _look_for_long_claim, _of_others(store.above()))


def _patiently(attempt: Callable[[], object], give_way: Callable[[], None] = lambda: None) -> None:
    """Repeats an attempt while it meets brief claims, and for a moment if it meets a long one."""
    deadline, pause = None, 0.001
    while True:
        try:
            attempt()
            return
        except _LongObstacle as obstacle:
            refusal = str(obstacle)
            deadline = deadline or time.monotonic() + PATIENCE_SECONDS
        except _Obstacle:
            deadline = None
        give_way()
        if deadline and time.monotonic() > deadline:
            raise _ClaimedError(refusal)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
        time.sleep(pause)


class Claim:
    """Use `run`, or else `acquire` and, also if that fails, `release`."""

    def __init__(self, store: Location, settings: Settings, purpose: Purpose) -> None:
        self._store, self._settings, self.purpose = store, settings, purpose
        self.place = store.place
        self._locks: list[Lock] = []
        self._lease = None if store.has_locks else Lease(store, purpose)
        self._outer = _held.get()

    @property
    def lease(self) -> Lease | None:
        return self._lease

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
        self._check_possible()
        is_inside_own_job = any(each.place == self.place for each in self._outer)
        if is_inside_own_job and (self._lease or self.purpose == Purpose.JOB):
            self._lease = None  # the job's lease or lock serves
            return
        _patiently(lambda: self._take(is_inside_own_job), self.release)
        if self.purpose not in _BRIEF and (below := _of_others(members())):
            _patiently(lambda: run_reads(self._store, _look_for_any_claim, below))

    def _check_possible(self) -> None:
        store = self._store
        self._settings.check_writable(store)
        if any(c.place.startswith(self.place) and c.purpose != Purpose.JOB for c in self._outer):
            raise BusyError(f"{store}: this thread is in the middle of changing it")
        if self.purpose == Purpose.STREAM and store.needs_documents_first:
            raise UnsupportedError(f"{store}: this kind of store takes no streams")
        if self.purpose in (Purpose.SHAPE, Purpose.STREAM) and not self._settings.single_writer:
            store.check_exclusion("")

    def _take(self, is_inside_own_job: bool) -> None:
        store = self._store
        if store.has_locks and self.purpose != Purpose.JOB:
            _look_above(store)  # also first, since releasing the lock deletes a MemberClaim's mark
        if self._lease:
            _give_way_to(store, self._lease.try_to_take(is_shared=not self.is_exclusive))
            _give_way_to(store, leases.holders(store, marks.EARLIER_LEASE))
        elif self.purpose == Purpose.JOB:
            self._lock(marks.NODE_LOCK, 0, _locked_node(store))
            while store.is_held(marks.SHAPE_LOCK):
                time.sleep(0.002)
        elif self.purpose == Purpose.STREAM:
            self._lock(marks.NODE_LOCK, 0, _locked_node(store))
            self._lock(marks.SHAPE_LOCK, None, _Obstacle())
        elif is_inside_own_job:
            self._lock(marks.SHAPE_LOCK, LONGEST_PAUSE_SECONDS, _Obstacle())
        else:
            _look_for_long_claim(store)  # or a stream's hold on the shape would seem brief
            self._lock(marks.SHAPE_LOCK, LONGEST_PAUSE_SECONDS, _Obstacle())
            _look_for_long_claim(store)
        _look_above(store)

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
    _patiently(lambda: _look_above(store))


def is_job_above(store: Location) -> bool:
    return is_job_on(store.above())


def is_job_on(groups: list[Location]) -> bool:
    try:
        if others := _of_others(groups):
            run_reads(others[0], _look_for_long_claim, others)
    except _Obstacle:
        return True
    return False


def is_shape_claimed(store: Location) -> bool:
    """Whether rows may lie beyond the array's shape. It may be true after their writer has died."""
    if store.has_locks:
        return store.is_locked(marks.SHAPE_LOCK)
    return leases.exists(store)


# A move that copies first marks each document. One that was killed leaves marks and no claim.


def _has_moving_mark(raw: bytes) -> bool:
    return raw.rstrip(marks.TAKEN_OVER).endswith(marks.MOVING)


def is_marked_moving(node: Node) -> bool:
    return _has_moving_mark(node.raw)


def check_may_edit(store: Location, raw: bytes) -> None:
    """Raises if the node is being moved. Call it within an update of its main document, `raw`."""
    if not _has_moving_mark(raw):
        return
    try:
        run_reads(store, _look_for_long_claim, _of_others([store, *store.above()]))
    except _Obstacle:
        raise BusyError(f"{store}: it is being moved") from None


def check_not_moving(node: Node, settings: Settings) -> bool:
    """Raises if the node is being moved, and takes away the mark of a move that has ended. Returns
    whether it had a mark, and so has another document by now."""
    if not is_marked_moving(node):
        return False
    if node_documents.read_bytes(node.store, node.key) == node.raw:
        check_may_edit(node.store, node.raw)
        unmark_moving(node.store, node.key, node.raw, settings)
    return True


@contextlib.contextmanager
def unless_moving(store: Location, main_key: str, settings: Settings) -> Iterator[None]:
    """Wraps a change to a .zattrs or a .zmetadata, which carries no mark. It looks afterwards too,
    since a move may have copied the file just before the change."""
    node = None if store.can_rename else node_documents.read(store, main_key)
    if node:
        check_not_moving(node, settings)
    yield
    if node:
        check_not_moving(node_documents.reload(node), settings)


def unmark_moving(store: Location, key: str, marked: bytes, settings: Settings) -> None:
    def unmarked(raw: bytes | None) -> bytes | None:
        if raw is None or raw.rstrip(marks.TAKEN_OVER) != marked.rstrip(marks.TAKEN_OVER):
            return raw
        before, _, after = raw.rpartition(marks.MOVING)
        return before + after

    node_documents.update_bytes(store, key, unmarked, settings._replace(single_writer=True))
