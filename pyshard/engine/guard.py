"""Whether an array's document still holds, in a store where asking costs a request."""

import functools
import os
import queue
import time
from collections.abc import Callable, Hashable

from pyshard import errands
from pyshard.engine.node_documents import Node
from pyshard.errors import StaleMetadataError
from pyshard.executor import after_the_first
from pyshard.format.documents import MAX_DOCUMENT_BYTES
from pyshard.stores import Version
from pyshard.threads import Answer, GuardedLock

LONG_DOCUMENT_BYTES = 64 << 10  # of a longer one, only the version is asked for
MAX_REMEMBERED = 1 << 14


def is_same_write(a: Version | None, b: Version | None) -> bool:
    """Whether two versions come from one write. Two writes of equal bytes, which have one ETag,
    are told apart where the store allows."""
    if a is None or b is None:
        return a is b
    if not (a.reliable or a.settled or b.reliable or b.settled):  # such dates may be made up
        return True
    return (a.identity, a.history, a.modified) == (b.identity, b.history, b.modified)


class SharedCheck:
    """Lets the writes of many objects at once share a few requests."""

    def __init__(self) -> None:
        self._passed: tuple[object, float] = None, 0  # a subject, and when a check of it began
        self._turns: dict[int, GuardedLock] = {}  # by process, as a fork may copy a held one

    def run(self, check: Callable[[], object], subject: object, since: float) -> None:
        """Runs the check, unless one of the same subject began after `since`, and passed."""
        with self._turns.setdefault(os.getpid(), GuardedLock()):
            if self._passed[0] is not subject or self._passed[1] <= since:
                began = time.monotonic()
                check()
                self._passed = subject, began


class _Confirmed:
    """A version of the document, and those of the objects that are known to go with it."""

    def __init__(self, raw: bytes, version: Version) -> None:
        self.raw, self.version = raw, version
        self.objects: dict[str, Hashable] = {}


class Watch:
    """Checks a guard against the store, and remembers the version that it last confirmed."""

    def __init__(self) -> None:
        self._confirmed: _Confirmed | None = None
        self._checks = SharedCheck()

    def check_since(self, guard: Node | None, moment: float) -> None:
        """Like `check`, but one that began after this monotonic time will do."""
        if guard is not None:
            self._checks.run(lambda: self.check(guard), guard.raw, moment)

    def _known(self, guard: Node) -> _Confirmed | None:
        known = self._confirmed
        if known and known.raw is guard.raw:
            return known
        if guard.version is not None:
            self._confirmed = known = _Confirmed(guard.raw, guard.version)
            return known
        return None

    def check(self, guard: Node) -> _Confirmed:
        """Raises StaleMetadataError unless the store still has these bytes."""
        store, known = guard.store, self._known(guard)
        is_worth_asking = store.has_free_versions or len(guard.raw) >= LONG_DOCUMENT_BYTES
        may_ask = is_worth_asking and known is not None and known.version.reliable
        if known and may_ask and is_same_write(known.version, store.version(guard.key)):
            return known
        blob = store.get(guard.key, limit=MAX_DOCUMENT_BYTES)
        if blob is None or bytes(blob.data) != guard.raw:
            raise StaleMetadataError(guard.where)
        if not (known and is_same_write(known.version, blob.version)):
            self._confirmed = known = _Confirmed(guard.raw, blob.version)
        return known

    def before_read(self, guard: Node) -> _Confirmed:
        return self._known(guard) or self.check(guard)


class ReadProof:
    """Shows that the objects of a read belong to the array, also those that are absent: its
    document has the same version before and after they are met. Objects that were met under this
    version before need no second proof."""

    def __init__(self, watch: Watch, guard: Node) -> None:
        self._watch, self._guard, self._before = watch, guard, watch.before_read(guard)
        self._unproven: dict[str, Hashable] = {}
        self._awaited: set[str] = set()
        self._early: tuple[dict[str, Hashable], queue.SimpleQueue[Answer]] | None = None

    def expect(self, keys: list[str]) -> None:
        self._awaited = set(keys)

    def meet(self, key: str, version: Version | None) -> None:
        """Notes an object's version. Once all that were expected are met, the document is fetched
        alongside the chunks that are still due."""
        identity = version and version.identity
        if not self._is_proven(key, identity):
            self._unproven[key] = identity
        is_last = self._awaited == {key}
        self._awaited.discard(key)
        if is_last and self._unproven and self._guard.store.is_remote:
            self._early = dict(self._unproven), queue.SimpleQueue()
            prove = functools.partial(self._prove, self._early[0])
            if not errands.start(prove, None, self._early[1]):
                self._early = None

    def _is_proven(self, key: str, identity: Hashable) -> bool:
        return self._before.objects.get(key, ...) == identity

    def _prove(self, objects: dict[str, Hashable]) -> None:
        """Reads that meet the same objects at the same time share one request."""
        before = self._before

        def ask() -> None:
            if not all(map(self._is_proven, objects, objects.values())):
                self.check()
                if len(before.objects) > MAX_REMEMBERED:
                    before.objects = {}
                before.objects |= objects

        if self._guard.store.may_remember_versions:
            after_the_first((before, *objects), ask)
        else:
            self.check()

    def check(self) -> None:
        if self._watch.check(self._guard) is not self._before:
            raise StaleMetadataError(self._guard.where)

    def finish(self) -> None:
        """Raises StaleMetadataError unless all objects so far are proven."""
        early, self._early = self._early, None
        if early and early[0] == self._unproven:
            errands.wait(early[1]).result()
        elif self._unproven:
            self._prove(self._unproven)
        self._unproven = {}
