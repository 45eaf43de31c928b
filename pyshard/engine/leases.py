"""A claim in a store without locks: a small object that its holders renew.

A holder may stall, so a lease runs out. Whoever removes a holder first stores the node's document
again with other bytes, which makes a conditional put of that holder's fail. Before any other
write, a holder checks that the lease is still its own.
"""

from __future__ import annotations

import contextlib
import json
import os
import queue
import time
from collections.abc import Callable
from typing import NamedTuple

from pyshard import threads
from pyshard._native import system
from pyshard.engine import node_documents
from pyshard.engine.guard import SharedCheck
from pyshard.engine.settings import Settings
from pyshard.errors import ConflictError, PyshardError, StoreError
from pyshard.format import marks
from pyshard.format.documents import Document
from pyshard.stores import Location, Version
from pyshard.stores.backend import ForbiddenError, RefusedError, until_no_conflict

LEASE_SECONDS = 60
MAX_LEASE_BYTES = 1 << 20

_held_here: set[str] = set()  # the tokens of this process
system.at_fork(after_in_child=_held_here.clear)


class LostClaimError(StoreError):
    """A lease ran out, and another writer took it over."""


class Holder(NamedTuple):
    purpose: str
    token: str
    process: int
    space: str  # the same for processes that can see each other's ids
    until: float  # by the clock of whoever stored the lease last
    seconds_left: float  # when the lease was stored, or read
    is_inherited: bool = False  # it lasts as long as this token's lease on a group above

    @property
    def has_ended(self) -> bool:
        if self.seconds_left <= 0:
            return True
        if not self.space or self.space != _process_space() or self.process <= 0:
            return False
        if self.process == os.getpid():
            return self.token not in _held_here
        try:
            os.kill(self.process, 0)
        except (ProcessLookupError, OverflowError):
            return True
        except PermissionError:  # it is alive, and another user's
            pass
        return False


def _process_space() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return f"{file.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def _holder(stored: Document, age: float | None) -> Holder:
    """Clocks differ, so the time left follows from the lease's age on the server, if it tells."""
    left = float(stored["until"]) - time.time()
    if age is not None and "seconds_left" in stored:
        left = float(stored["seconds_left"]) - age
    return Holder(
        purpose=str(stored.get("purpose", "stream")),
        token=str(stored["token"]),
        process=int(stored["process"]),
        space=str(stored["space"]),
        until=time.time() + left,
        seconds_left=min(left, LEASE_SECONDS),
        is_inherited=bool(stored.get("is_inherited")),
    )


def _read(store: Location, key: str) -> tuple[list[Holder], Version | None]:
    """An earlier release's lease is a single holder, with no purpose and no `seconds_left`."""
    try:
        blob = store.get(key, limit=MAX_LEASE_BYTES)
    except ForbiddenError:  # as for any absent key, in a bucket that may not be listed
        blob = None
    if blob is None:
        return [], None
    holders = []
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):  # it is malformed
        stored = json.loads(bytes(blob.data))
        for each in stored.get("holders", [stored]):
            holders.append(_holder(each, blob.version.age))
    return [_as_above(store, h) if h.is_inherited else h for h in holders], blob.version


def _as_above(store: Location, holder: Holder) -> Holder:
    for group in reversed(store.above()):
        for each in holders(group):  # which makes sure that one who has run out stays out
            if each.token == holder.token:
                return each._replace(is_inherited=True)
    return holder._replace(seconds_left=0)


def _store(store: Location, key: str, holders: list[Holder], old: Version | None) -> None:
    if not holders:
        try:
            store.put(key, None, old)
            return
        except RefusedError:  # some may put objects, and not delete them
            pass
    store.put(key, json.dumps({"holders": [each._asdict() for each in holders]}).encode(), old)


def _shut_out(store: Location) -> None:
    """Changes the node's document, so that a former holder's conditional put of it fails."""
    for key in node_documents.NODE_KEYS:
        with contextlib.suppress(ForbiddenError):
            node_documents.update_bytes(
                store,
                key,
                lambda old: old and old + marks.TAKEN_OVER,
                Settings(writable=True, single_writer=True),
            )


def _update(
    store: Location, key: str, change: Callable[[list[Holder]], list[Holder]], keeps: str = ""
) -> list[Holder]:
    """Replaces the living holders by a function of them. The token `keeps` counts as living."""

    def attempt() -> list[Holder]:
        found, version = _read(store, key)
        living = [each for each in found if each.token == keeps or not each.has_ended]
        if len(living) < len(found):
            _shut_out(store)
        if (new := change(living)) != found:
            _store(store, key, new, version)
        return new

    return until_no_conflict(attempt, f"{store}/{key}")


def holders(store: Location, key: str = marks.LEASE) -> list[Holder]:
    """Returns the living ones, and removes the others."""
    return _update(store, key, lambda living: living)


def exists(store: Location) -> bool:
    return _read(store, marks.LEASE)[1] is not None


class Lease:
    def __init__(self, store: Location, purpose: str) -> None:
        self._store, self._purpose = store, purpose
        self.was_taken_over = False
        self._token = ""  # while it may be in the store
        self._stop: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._checks, self._renewing = SharedCheck(), threads.GuardedLock()

    def _own(self, token: str) -> Holder:
        who = token, os.getpid(), _process_space()
        return Holder(self._purpose, *who, time.time() + LEASE_SECONDS, LEASE_SECONDS)

    def try_to_take(self, is_shared: bool) -> list[Holder]:
        """Returns those in the way, if any. A shared lease admits others of the same purpose."""
        token = self._token = os.urandom(8).hex()
        _held_here.add(token)

        def join(living: list[Holder]) -> list[Holder]:
            if any(each.token == token for each in living):  # only the reply was lost
                return living
            admits = all(is_shared and each.purpose == self._purpose for each in living)
            return [*living, self._own(token)] if admits else living

        found = [self._own(token)]
        try:
            _store(self._store, marks.LEASE, found, None)
        except ConflictError:
            earlier, _ = _read(self._store, marks.LEASE)
            self.was_taken_over |= any(each.has_ended for each in earlier)
            found = _update(self._store, marks.LEASE, join)
        if all(each.token != token for each in found):
            self._token = ""
            _held_here.discard(token)
            return found
        stop = self._stop = queue.SimpleQueue()
        threads.start(lambda: self._keep_up(token, stop), None, queue.SimpleQueue())
        return []

    def extend_to(self, member: Location) -> None:
        """Gives a node below a lease that needs no renewal."""
        own = self._own(self._token)._replace(is_inherited=True)

        def join(living: list[Holder]) -> list[Holder]:
            self.check()
            return [*(each for each in living if each.token != own.token), own]

        try:
            _store(member, marks.LEASE, [own], None)
        except ConflictError:
            _update(member, marks.LEASE, join)

    def withdraw_from(self, member: Location) -> None:
        _update(member, marks.LEASE, lambda living: [h for h in living if h.token != self._token])

    def _keep_up(self, token: str, stop: queue.SimpleQueue[None]) -> None:
        def renewed(living: list[Holder]) -> list[Holder]:
            return [self._own(token) if each.token == token else each for each in living]

        while token in _held_here:
            with contextlib.suppress(queue.Empty):
                return stop.get(timeout=LEASE_SECONDS / 6)
            with self._renewing, contextlib.suppress(PyshardError):  # `check` will tell
                _update(self._store, marks.LEASE, renewed, token)

    def check(self) -> None:
        """Raises unless the lease was still ours at some time during the call."""

        def look() -> None:
            found, _ = _read(self._store, marks.LEASE)
            if all(each.token != self._token for each in found):
                raise LostClaimError(
                    f"{self._store}: this {self._purpose} stalled, and another writer has taken "
                    "its place"
                )

        self._checks.run(look, self._token, time.monotonic())

    def release(self) -> None:
        if (token := self._token) not in _held_here:  # also in a forked child
            return
        self._stop.put(None)

        def without(living: list[Holder]) -> list[Holder]:
            return [each for each in living if each.token != token]

        with self._renewing, contextlib.suppress(PyshardError):  # it will run out
            _update(self._store, marks.LEASE, without, token)
        _held_here.discard(token)
