"""Finds out whether a service honours the conditions of writes, since some ignore them silently.

A probe writes a scratch object and deletes it. Its verdict holds for the rest of the process.
"""

import contextlib
import os
from collections.abc import Callable, Hashable

from pyshard.errors import ConflictError, StoreError
from pyshard.stores.backend import RefusedError
from pyshard.stores.protocol import Version
from pyshard.stores.threads import GuardedLock

WRONG = Version("wrong", etag=f'"{"0" * 32}"', generation="1")

Write = Callable[[str, Version | None], Version | None]

_verdicts: dict[Hashable, bool | None] = {}
_locks: dict[Hashable, GuardedLock] = {}
os.register_at_fork(after_in_child=_locks.clear)


def verdict(question: Hashable, probe: Callable[[], bool]) -> bool | None:
    """None if the service does not let us find out."""
    if question not in _verdicts:
        with _locks.setdefault(question, GuardedLock()):
            try:
                if question not in _verdicts:
                    # Twice, since whoever deletes the node meanwhile deletes the scratch object.
                    _verdicts[question] = probe() or probe()
            except StoreError as error:
                if isinstance(error, RefusedError) and error.status in (400, 403, 405, 501):
                    _verdicts[question] = None
    return _verdicts.get(question)


def _is_refused(write: Write, key: str, expect: Version | None) -> bool:
    try:
        write(key, expect)
    except ConflictError:
        return True
    return False


def honours_conditions(write: Write, delete: Callable[[str], None]) -> bool:
    key = f".pyshard-probe-{os.urandom(8).hex()}"
    try:
        delete(key)
    except RefusedError:  # nothing could be cleared away, so only try what should store nothing
        return _is_refused(write, key, WRONG)
    try:
        first = write(key, None)
        if not (_is_refused(write, key, None) and _is_refused(write, key, WRONG)):
            return False
        return not _is_refused(write, key, first)
    finally:
        with contextlib.suppress(StoreError):
            delete(key)
