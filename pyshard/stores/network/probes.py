"""Finds out whether a service honours the conditions of writes, since some ignore them silently.

A probe writes a scratch object and deletes it. Its verdict holds for the rest of the process.
"""

import contextlib
import os
import time
from collections.abc import Callable, Hashable

from pyshard._native import system
from pyshard.errors import ConflictError, StoreError
from pyshard.format.marks import PROBE_PREFIX
from pyshard.stores.backend import RefusedError
from pyshard.stores.protocol import Version
from pyshard.threads import GuardedLock

WRONG = Version("wrong", etag=f'"{"0" * 32}"', generation="1")
REFUSAL_SECONDS = 60  # for which a probe that was not allowed is not tried again

Write = Callable[[str, Version | None], Version | None]

_verdicts: dict[Hashable, bool] = {}
_refusals: dict[Hashable, tuple[float, str]] = {}
_locks: dict[Hashable, GuardedLock] = {}
system.at_fork(after_in_child=_locks.clear)


class ProbeRefusedError(StoreError):
    """Its text is the service's status and code."""


def scratch_key(folder: str) -> str:
    return f"{folder}{PROBE_PREFIX}{os.urandom(8).hex()}"


def verdict(question: Hashable, place: Hashable, probe: Callable[[], bool]) -> bool:
    """Raises ProbeRefusedError if the service does not let us find out at that place."""
    if question not in _verdicts:
        with _locks.setdefault(question, GuardedLock()):
            until, cause = _refusals.get((question, place), (0, ""))
            try:
                if question not in _verdicts and until < time.monotonic():
                    # Twice, since whoever deletes the node meanwhile deletes the scratch object.
                    _verdicts[question] = probe() or probe()
            except RefusedError as error:
                if error.status not in (400, 403, 405, 501):
                    raise
                cause = f"{error.status} {error.code}".strip()
                _refusals[question, place] = time.monotonic() + REFUSAL_SECONDS, cause
                if error.status == 501:
                    _verdicts[question] = False
            if question not in _verdicts:
                raise ProbeRefusedError(cause)
    return _verdicts[question]


def _is_refused(write: Write, key: str, expect: Version | None) -> bool:
    try:
        write(key, expect)
    except ConflictError:
        return True
    return False


def honours_conditions(key: str, write: Write, clear: Callable[[], None]) -> bool:
    try:
        clear()
    except RefusedError:  # nothing could be cleared away, so only try what should store nothing
        return _is_refused(write, key, WRONG)
    try:
        first = write(key, None)
        if not (_is_refused(write, key, None) and _is_refused(write, key, WRONG)):
            return False
        return not _is_refused(write, key, first)
    finally:
        with contextlib.suppress(StoreError):
            clear()
