"""Whether a document still holds, in a store where asking costs a request."""

import os
import time
from collections.abc import Hashable

from pyshard.engine.nodes import Node
from pyshard.errors import StaleMetadataError
from pyshard.format.documents import MAX_DOCUMENT_BYTES
from pyshard.stores import ANY, Version
from pyshard.stores.threads import GuardedLock

LONG_DOCUMENT_BYTES = 64 << 10  # of a longer one, only the version is asked for
CLOCK_ERROR_SECONDS = 300  # that the server's clock may be behind ours
FRESH_SECONDS = 2
MAX_REMEMBERED = 1 << 14


class Watch:
    def __init__(self) -> None:
        self._confirmed: tuple[bytes, Version] | None = None
        self._confirmed_at = time.time()
        self._met: dict[str, Hashable] = {}  # the version of each object that is the array's
        self._held: tuple[bytes, float] = b"", 0  # a document, and when a check of it began
        self._turns: dict[int, GuardedLock] = {}  # by process, as a fork may copy a held one

    def check_since(self, guard: Node | None, moment: float) -> None:
        """Like `check`, but one that began after this monotonic time will do. So the writes of
        many objects at once share a few requests."""
        if guard is None or guard.store.backend.link.concurrency == 1:
            return self.check(guard)
        with self._turns.setdefault(os.getpid(), GuardedLock()):
            if self._held[0] is not guard.raw or self._held[1] <= moment:
                began = time.monotonic()
                self.check(guard)
                self._held = guard.raw, began

    def check(self, guard: Node | None) -> None:
        """Raises StaleMetadataError unless the store still has these bytes."""
        if guard is None:
            return
        began = time.time()
        if not self._has_same_version(guard):
            blob = guard.store.get(guard.key, limit=MAX_DOCUMENT_BYTES)
            if blob is None or bytes(blob.data) != guard.raw:
                raise StaleMetadataError(guard.where)
            self._confirmed = guard.raw, blob.version
        self._confirmed_at = began

    def _has_same_version(self, guard: Node) -> bool:
        """In memory, a version is the bytes themselves, and asking for it costs nothing."""
        in_memory = not guard.store.backend.caches_indexes
        raw, version = self._confirmed or (None, ANY)
        if raw is not guard.raw and in_memory:
            raw, version = guard.raw, Version((guard.raw,))
        is_worth_asking = in_memory or len(guard.raw) >= LONG_DOCUMENT_BYTES
        if raw is not guard.raw or not version.reliable or not is_worth_asking:
            return False
        if (now := guard.store.version(guard.key)) is None or now.identity != version.identity:
            return False
        self._confirmed = raw, now
        return True

    def is_doubtful(self, guard: Node, key: str, version: Version | None) -> bool:
        """Whether an object that a read has met may belong to an array that replaced this one.

        It does not if it was met before, or was stored long before the document last held. On a
        web server, a document that has only just been fetched is trusted too, since otherwise
        every first read would take one more request.
        """
        backend = guard.store.backend
        if not backend.caches_indexes:
            return True
        if key in self._met:
            return self._met[key] != (version and version.identity)
        if version and 0 < version.modified < self._confirmed_at - CLOCK_ERROR_SECONDS:
            return False
        return not backend.read_only or time.time() > self._confirmed_at + FRESH_SECONDS

    def remember(self, guard: Node, met: dict[str, Version | None]) -> None:
        if len(self._met) > MAX_REMEMBERED:
            self._met = {}
        if guard.store.backend.caches_indexes:
            self._met.update({key: version and version.identity for key, version in met.items()})
