"""What all stores behind a network share: retries, odd servers, and writes that happen once.

Every write is conditional on the version that it replaces, even where the caller does not care
what was there. So a request that is repeated, or that lands late, finds its condition false.
"""

import abc
import contextlib
import random
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from pyshard.errors import ConflictError, StoreError, UnsupportedError
from pyshard.stores import local
from pyshard.stores.backend import Backend, ForbiddenError, until_no_conflict
from pyshard.stores.executor import finish
from pyshard.stores.network import history, probing
from pyshard.stores.network.failures import RangeRefusedError, RequestError, UnknownSizeError
from pyshard.stores.network.options import Tuning
from pyshard.stores.protocol import ANY, Blob, Span, Version, resolve_span
from pyshard.stores.stats import Stats
from pyshard.stores.threads import interruptibly

PART_BYTES = 8 << 20  # S3 takes no part under 5 MiB,
MAX_PARTS = 10_000  # and no more than this many
STRAY_SECONDS = 900  # after which the services refuse a request's signature

T = TypeVar("T")
History = tuple[str, ...]

_strays: dict[str, float] = {}  # when a write to each object last went unanswered


class RemoteBackend(Backend):
    uploads_in_parts = True
    retries_unseen = False  # its client repeats requests without telling us
    serves_suffixes = True
    service = ""  # stores with the same one behave alike

    def __init__(self, tuning: Tuning) -> None:
        self.link, self._tuning = tuning.link, tuning
        self._is_checked = False

    # Each of these four makes one try, and raises RequestError if that fails.

    @abc.abstractmethod
    def fetch(
        self, key: str, span: Span, expect: Version | None, limit: int | None
    ) -> Blob | None: ...

    @abc.abstractmethod
    def head(self, key: str) -> Version | None: ...

    def send(self, key: str, data: Any, expect: Version | None, marks: History) -> Version:
        raise self.refusal()

    def remove(self, key: str, expect: Version) -> None:
        """It is no failure if the object is absent."""
        raise self.refusal()

    def request(self, key: str, once: Callable[[], T], is_write: bool = False) -> T:
        """Tries a bounded number of times, with growing pauses."""
        tries = 0
        while True:
            tries += 1
            self.stats.add(**{"write_requests" if is_write else "read_requests": 1})
            try:
                # A write is waited for: it must not land after what its caller does next.
                return finish(once) if is_write else interruptibly(once)
            except RequestError as failure:
                if failure.status == 412:
                    raise self._conflict(key) from None
                if not failure.is_transient or tries > self._tuning.retries:
                    raise failure.final(f"{self.name}/{key}", tries) from None
                asked = min(failure.pause, self._tuning.timeout)
            time.sleep(max(asked, random.uniform(0.5, 1) * min(0.05 * 2 ** min(tries, 9), 5)))

    def _conflict(self, key: str, maybe_applied: bool = False) -> ConflictError:
        conflict = ConflictError(f"{self.name}/{key}: another writer changed it")
        conflict.maybe_applied = maybe_applied
        return conflict

    def version(self, key: str) -> Version | None:
        return self.request(key, lambda: self.head(key))

    def get(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        """Falls back from a suffix to a range, and from a range to the whole object."""

        def fetch(span: Span, expect: Version | None) -> Blob | None:
            return self.request(key, lambda: self.fetch(key, span, expect, limit))

        if span is not None:
            try:
                return self._get_part(key, span, expect, fetch)
            except (RangeRefusedError, UnknownSizeError):
                pass
            except ConflictError:
                if expect:  # otherwise it changed between two requests of our own
                    raise
        return fetch(None, expect)

    def _get_part(
        self,
        key: str,
        span: range | int,
        expect: Version | None,
        fetch: Callable[[Span, Version | None], Blob | None],
    ) -> Blob | None:
        is_suffix = isinstance(span, int)
        try:
            blob = fetch(span if self.serves_suffixes or not is_suffix else range(1), expect)
        except RangeRefusedError:
            if not (is_suffix and self.serves_suffixes):
                raise
            blob = fetch(range(1), expect)  # for the size; not every server answers a HEAD
            self.serves_suffixes = blob is None or blob.size == 0
        except UnknownSizeError:
            blob = fetch(-1, expect)
        if blob is None:
            return None
        wanted, pieces = resolve_span(span, blob.size), []
        if not wanted or blob.offset <= wanted.start < wanted.stop <= blob.offset + len(blob.data):
            return blob
        at = wanted.start
        if blob.offset == at:  # a server may send less than it was asked for
            pieces, at = [blob.data], at + len(blob.data)
        while at < wanted.stop:
            more = fetch(range(at, wanted.stop), blob.version)
            if more is None or more.is_whole:
                return more
            if more.version.identity != blob.version.identity:
                raise self._conflict(key)
            if more.offset != at or not len(more.data):
                raise RangeRefusedError
            pieces.append(more.data)
            at += len(more.data)
        data = pieces[0] if len(pieces) == 1 else b"".join(pieces)
        return Blob(data, wanted.start, blob.size, blob.version)

    def put(self, key: str, data: Any, expect: Version | None) -> Version | None:
        if data is not None:
            self.check_size(key, len(data), self.max_object_bytes)
        self.check_conditions()
        if expect is ANY:
            return self._over_anything(key, lambda found: self.put(key, data, found))
        if data is not None:
            return self.store_once(key, data, expect)
        if expect is not None:
            self.delete_once(key, expect)
        elif self.version(key):
            raise self._conflict(key)
        return None

    def _over_anything(
        self, key: str, write: Callable[[Version | None], Version | None]
    ) -> Version | None:
        def attempt() -> Version | None:
            found = None
            with contextlib.suppress(ForbiddenError):  # if it exists, the condition will tell
                found = self.version(key)
            return write(found)

        return until_no_conflict(attempt, f"{self.name}/{key}")

    def replace_by_parts(self, key: str, parts: Iterable[bytes], durable: bool) -> None:
        with local.staging_path() as path:
            local.save(path, parts)
            self._over_anything(key, lambda found: self.upload(key, path, 0, found))

    def store_once(self, key: str, data: Any, expect: Version | None) -> Version | None:
        marks = history.following(expect)
        return self.write_once(key, expect, marks, lambda: self.send(key, data, expect, marks))

    def write_once(
        self, key: str, expect: Version | None, marks: History, send: Callable[[], Version]
    ) -> Version | None:
        """`send` stores the object with these marks, on condition that it has that version."""
        if expect and not expect.etag:
            raise UnsupportedError(f"{self.name}/{key}: no ETag, so it cannot be updated safely")
        is_in_doubt, has_failed = self.retries_unseen, False

        def once() -> Version | None:
            nonlocal is_in_doubt, has_failed
            try:
                return send()
            except RequestError as error:
                failure = error
            has_failed |= self.note_failure(key, failure)
            if not (is_in_doubt := is_in_doubt or has_failed):
                raise failure
            try:
                now = self.head(key) if failure.is_transient else self.version(key)
            except (RequestError, StoreError):
                raise self._conflict(key, True) if failure.status == 412 else failure from None
            if now and marks[0] in now.history:
                return now if now.history[0] == marks[0] else None
            if (now and (now.identity, now.history)) == (
                expect and (expect.identity, expect.history)
            ):
                raise failure
            raise self._conflict(key, not history.was_replaced(expect, now))

        try:
            return self.request(key, once, is_write=True)
        except StoreError as error:
            if has_failed and not isinstance(error, ConflictError):
                error.add_note("The write was not confirmed, and may or may not be stored.")
            raise

    def check_version(self, key: str, expect: Version | None) -> None:
        """Within one try of a write, it stands in for a condition that cannot be had."""
        now = self.head(key)
        if (now and now.etag) != (expect and expect.etag):
            raise RequestError("it has changed", 412)

    def delete_once(self, key: str, expect: Version) -> None:
        is_repeated = False

        def once() -> None:
            nonlocal is_repeated
            if is_repeated:  # not every service checks the condition of a delete
                now = self.head(key)
                if history.was_deleted(expect, now):
                    return
                if now and now.etag != expect.etag:
                    raise self._conflict(key, True)
            is_repeated = True
            try:
                self.remove(key, expect)
            except RequestError as failure:
                self.note_failure(key, failure)
                raise

        self.request(key, once, is_write=True)

    def note_failure(self, key: str, failure: RequestError) -> bool:
        """Returns whether the failed write may have been stored, or may yet be."""
        if failure.may_have_landed and failure.status in (0, 502, 504):
            for place in [*_strays] if len(_strays) % 1024 == 1023 else ():
                if _strays.get(place, 0) < time.monotonic() - STRAY_SECONDS:
                    _strays.pop(place, None)
            _strays[f"{self.identity} {self.name}/{key}"] = time.monotonic()
        return failure.may_have_landed

    def warn_of_stray_delete(self, key: str, failure: RequestError) -> None:
        """For a delete that has no condition, or one that many services ignore."""
        if self.note_failure(key, failure) and self.has_stray_write(key):
            warnings.warn(
                f"{self.name}: a delete got no answer; if it is still on its way, it may take what "
                "is written there next",
                RuntimeWarning,
                stacklevel=2,
            )

    def has_stray_write(self, key: str, version: Version | None = None) -> bool:
        since = _strays.get(f"{self.identity} {self.name}/{key}")
        return since is not None and time.monotonic() < since + STRAY_SECONDS

    def check_conditions(self) -> None:
        """Comes before any write."""
        if self.read_only:
            raise self.refusal()
        if self._is_checked:
            return
        if self.honours_conditions("put", RemoteBackend.store_once) is False:
            warnings.warn(
                f"{self.name}: this service ignores the conditions of writes, so writers that meet "
                "in one shard or document can lose each other's updates",
                RuntimeWarning,
                stacklevel=2,
            )
        self._is_checked = True

    def honours_conditions(self, kind: str, store: Callable[..., Version | None]) -> bool | None:
        """Whether it does for `store(self, key, data, expect)`. None if that cannot be tried."""

        def probe() -> bool:
            uncounted = object.__new__(type(self))
            vars(uncounted).update(vars(self), stats=Stats())
            return probing.honours_conditions(
                lambda key, expect: store(uncounted, key, b"probe", expect),
                lambda key: uncounted.request(key, lambda: uncounted.remove(key, ANY), True),
            )

        return probing.verdict((self.service, kind), lambda: finish(probe))
