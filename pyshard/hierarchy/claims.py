"""Who may change an array's shape.

Where the store has locks, that is the holder of the lock on CLAIM. A stream holds it until it is
closed, so it holds a second one too, which tells other writers not to wait.

An object store has no locks. There a stream keeps a *lease*: a small object that it renews, and
that another writer may take over once it has run out, or once its process is known to have ended.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Callable
from typing import TypeVar

from pyshard.engine import nodes
from pyshard.engine.base import CLAIM, Engine
from pyshard.engine.settings import Settings
from pyshard.errors import BusyError, PyshardError, StoreError
from pyshard.stores import Location

STREAM = ".pyshard-stream"
LEASE_SECONDS = 60
PROBE_SECONDS = 0.2  # for which another writer may hold the stream's lock, just to try it

T = TypeVar("T")


def _refusal(store: Location, remark: str = "") -> BusyError:
    return BusyError(
        f"{store}: a stream is open on it, so nothing else may change its shape{remark}"
    )


def _process_space() -> str:
    """The same for processes that can see each other's ids."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return f"{file.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def _check_run_out(store: Location, raw: bytes | None) -> None:
    try:
        lease = json.loads(raw or b"")
        left = float(lease["until"]) - time.time()
        if lease["space"] and lease["space"] == _process_space() and lease["process"] > 0:
            os.kill(lease["process"], 0)
    except PermissionError:  # it is alive, and another user's
        pass
    except (ValueError, TypeError, KeyError, OverflowError, ProcessLookupError):
        return
    if left > 0:
        raise _refusal(store, f"; if it was killed, try again in {left:.0f} seconds")


def briefly(engine: Engine, action: Callable[[], T]) -> T:
    """Runs an append or a resize, with the claim if the store has locks."""
    store = engine.store
    if (claim := store.lock(CLAIM, engine.settings.durable)) is None:
        _check_run_out(store, nodes.read_bytes(store, STREAM))
        return action()
    engine.refresh()  # so as not to bring back the folder of a deleted array
    if store.is_locked(STREAM) and (stream := store.lock(STREAM)):
        try:
            stream.run(lambda: None, PROBE_SECONDS)
        except BusyError:
            raise _refusal(store) from None
    return claim.run(action)


class StreamClaim:
    """It must be released, also if `acquire` fails."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._store = engine, engine.store
        durable = engine.settings.durable
        self._locks = [lock for key in (STREAM, CLAIM) if (lock := self._store.lock(key, durable))]
        self._token, self._renewed_at = os.urandom(8).hex(), 0.0

    def acquire(self) -> None:
        self._engine.refresh()
        if not self._locks:
            return self._renew(is_first=True)
        try:
            self._locks[0].acquire(PROBE_SECONDS)
        except BusyError:
            raise _refusal(self._store) from None
        self._locks[1].acquire()

    def keep_up(self) -> None:
        if not self._locks and time.time() > self._renewed_at + LEASE_SECONDS / 6:
            self._renew(is_first=False)

    def _is_ours(self, raw: bytes | None) -> bool:
        return self._token.encode() in (raw or b"")

    def _renew(self, is_first: bool) -> None:
        now = time.time()
        lease = {"until": now + LEASE_SECONDS, "process": os.getpid(), "space": _process_space()}

        def change(old: bytes | None) -> bytes:
            if not self._is_ours(old):
                if not is_first:
                    raise StoreError(f"{self._store}: another writer has taken the stream's place")
                _check_run_out(self._store, old)
            return json.dumps(lease | {"token": self._token}).encode()

        nodes.update_bytes(self._store, STREAM, change, self._engine.settings)
        self._renewed_at = now

    def release(self) -> None:
        for lock in reversed(self._locks):
            lock.release()
        if self._renewed_at:
            with contextlib.suppress(PyshardError):  # it will run out
                nodes.update_bytes(
                    self._store,
                    STREAM,
                    lambda old: None if self._is_ours(old) else old,
                    self._engine.settings,
                )
            self._renewed_at = 0.0


def for_job(store: Location, settings: Settings, action: Callable[[], T]) -> T:
    """Runs a job that replaces, deletes, moves or rebuilds a node, as its only one."""
    if (lock := store.lock(".pyshard-job", settings.durable)) is None:
        return action()
    return lock.run(action, 1)


def for_refresh(engine: Engine, action: Callable[[bool], T]) -> T:
    """Runs a refresh of part of an array. `action` is told whether refreshes take turns here."""
    if (lock := engine.store.lock(".pyshard-refresh")) is None:
        return action(False)
    return lock.run(lambda: action(True))
