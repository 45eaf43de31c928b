"""What all stores behind a network share: retries, odd servers, and writes that happen once.

Every write is conditional on the version that it replaces, even where the caller does not care
what was there. So a request that is repeated, or that lands late, finds its condition false.
strays.py keeps it so.
"""

import abc
import contextlib
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pyshard import errands
from pyshard.errors import ConflictError, StoreError, UnsupportedError
from pyshard.executor import finish, run_to_the_end
from pyshard.format.marks import PREFIX, PROBE_PREFIX
from pyshard.stores.backend import Backend, ForbiddenError, RefusedError, Write, until_no_conflict
from pyshard.stores.network import history, probes, strays
from pyshard.stores.network.failures import RangeRefusedError, RequestError, UnknownSizeError
from pyshard.stores.network.options import Tuning
from pyshard.stores.protocol import ANY, Blob, Span, Version, resolve_span
from pyshard.stores.scratch import named_errors, staging_path
from pyshard.threads import interruptibly

PART_BYTES = 8 << 20  # S3 takes no part under 5 MiB,
MAX_PARTS = 10_000  # and no more than this many
DELETES_PER_CHECK = 4000
MAX_LISTED = 100_000_000  # names in one listing

T = TypeVar("T")
History = tuple[str, ...]


class RemoteBackend(Backend):
    streams_files = True
    max_object_bytes = 1 << 62
    retries_unseen = False  # its client repeats requests without telling us
    serves_suffixes = True
    service = ""  # stores with the same one behave alike
    probe_folder = ""  # where the user is likely to be allowed a scratch object

    def __init__(self, tuning: Tuning) -> None:
        self.costs, self._tuning = tuning.costs, tuning

    def sibling(self) -> "RemoteBackend":
        """Another of its class for the same place and connections, with counters of its own."""
        raise self.refusal()

    def become_outermost_of(self, part: "RemoteBackend", prefix: str) -> None:
        self.stats, self.costs, self.read_only = part.stats, part.costs, part.read_only
        self.probe_folder = prefix

    # Each of these four makes one try, and raises RequestError if that fails.

    @abc.abstractmethod
    def fetch(
        self, key: str, span: Span, expect: Version | None, limit: int | None
    ) -> Blob | None: ...

    @abc.abstractmethod
    def head(self, key: str) -> Version | None: ...

    def send(self, key: str, data: Any, expect: Version | None, marks: str) -> Version:
        """With ANY, it has no condition."""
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
                if is_write:
                    return finish(once)
                if self.sends_ahead:  # its client blocks no thread, and so no Ctrl-C
                    return errands.waiting(once)
                return errands.waiting(interruptibly, once)
            except RequestError as failure:
                if failure.status == 412:
                    raise self._conflict(key) from None
                if not failure.is_transient or tries > self._tuning.retries:
                    raise failure.final(f"{self.name}/{key}", tries) from None
                asked = min(failure.pause, self._tuning.timeout)
            errands.pause(max(asked, random.uniform(0.5, 1) * min(0.05 * 2 ** min(tries, 9), 5)))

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

    def can_ask_for(self, span: Span) -> bool:
        return self.serves_suffixes or not isinstance(span, int)

    def _get_part(
        self,
        key: str,
        span: range | int,
        expect: Version | None,
        fetch: Callable[[Span, Version | None], Blob | None],
    ) -> Blob | None:
        is_suffix = isinstance(span, int)
        try:
            blob = fetch(span if self.can_ask_for(span) else range(1), expect)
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
        self.check_writable()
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

    def publish(self, key: str, write: Write, durable: bool, overwrite: bool) -> None:
        def upload(found: Version | None) -> Version | None:
            if found and not overwrite:
                raise self.exists_error(key)
            return self.upload(key, path, 0, found)

        with staging_path() as path:
            with named_errors(path), open(path, "w+b") as file:
                write(file)
            self._over_anything(key, upload)

    def store_once(self, key: str, data: Any, expect: Version | None) -> Version | None:
        is_conditional = True
        with contextlib.suppress(StoreError):  # unless the condition is known to be of no use
            is_conditional = self._checks_puts()
        return self._store(key, data, expect, is_conditional)

    def _store(
        self, key: str, data: Any, expect: Version | None, is_conditional: bool = True
    ) -> Version | None:
        def send(marks: str) -> Version:
            if not is_conditional:
                self.check_version(key, expect)
            return self.send(key, data, expect if is_conditional else ANY, marks)

        return self.write_once(key, expect, history.following(expect), send)

    def metadata_for(self, key: str, expect: Version | None, marks: History) -> str:
        return ".".join([*marks, *strays.encode(self.strays_of(key, expect))])

    def write_once(
        self, key: str, expect: Version | None, marks: History, send: Callable[[str], Version]
    ) -> Version | None:
        """`send` stores the object with some metadata, on condition that it has that version."""
        if expect and not expect.etag:
            raise UnsupportedError(f"{self.name}/{key}: no ETag, so it cannot be updated safely")
        self.check_no_stray_delete(key)
        is_in_doubt, has_failed = self.retries_unseen, False

        def once() -> Version | None:
            nonlocal is_in_doubt, has_failed
            try:
                return send(self.metadata_for(key, expect, marks))
            except RequestError as error:
                failure = error
            has_failed |= failure.may_have_landed
            if not (is_in_doubt := is_in_doubt or has_failed):
                raise failure
            now = None
            try:
                now = self.head(key) if failure.is_transient else self.version(key)
            except (RequestError, StoreError):
                raise self._conflict(key, True) if failure.status == 412 else failure from None
            finally:
                if failure.may_land_later and not (now and marks[0] in now.history):
                    strays.note(self._place(key), strays.state_of(expect and expect.etag))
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
            # Google and R2 take one write a second to an object. If others got their turns, we
            # have lost a race. A probe must hear that from the service itself.
            is_throttled = isinstance(error, RefusedError) and error.status == 429
            if is_throttled and not is_in_doubt and PROBE_PREFIX not in key:
                self.request(key, lambda: self.check_version(key, expect))
            if has_failed and not isinstance(error, ConflictError):
                error.add_note("The write was not confirmed, and may or may not be stored.")
            raise

    def check_version(self, key: str, expect: Version | None) -> None:
        """Within one try of a write. The marks also show a change that was taken back."""
        now = self.head(key)
        marks = {each.history[0] for each in (now, expect) if each and each.history}
        if (now and now.etag) != (expect and expect.etag) or len(marks) > 1:
            raise RequestError("it has changed", 412)

    def delete_once(self, key: str, expect: Version) -> None:
        """With ANY, whatever is there."""
        is_repeated, unanswered = False, 0

        def once() -> None:
            nonlocal is_repeated, unanswered
            if is_repeated:  # not every service checks the condition of a delete
                now = self.head(key)
                if history.was_deleted(expect, now):
                    unanswered -= 1
                    return
                if now and expect.etag not in (None, now.etag):
                    raise self._conflict(key, True)
            is_repeated = True
            try:
                self.remove(key, expect)
            except RequestError as failure:
                unanswered += failure.may_land_later
                raise

        try:
            self.request(key, once, is_write=True)
        finally:
            if unanswered > 0:
                self._note_stray_delete(key, expect.etag if self.deletes_conditionally else None)

    def delete_while(self, keys: Sequence[str], check: Callable[[], None]) -> None:
        for at in range(0, len(keys), DELETES_PER_CHECK):
            check()
            self.delete(keys[at : at + DELETES_PER_CHECK])

    def _place(self, key: str) -> str:
        return f"{self.identity} {self.name}/{key}"

    def _note_stray_delete(self, key: str, etag: str | None) -> None:
        strays.note(self._place(key), strays.state_of(etag) if etag else strays.ANY_STATE)

    def note_stray_deletes(self, etags: Mapping[str, str | None]) -> None:
        """After a bulk delete on those conditions got no answer. It has reached what is gone."""

        def note(key: str) -> None:
            with contextlib.suppress(RequestError):
                if self.head(key) is None:
                    return
            self._note_stray_delete(key, etags[key])

        run_to_the_end(self.costs.concurrency, note, etags)

    def strays_of(self, key: str, version: Version | None) -> dict[str, float]:
        """The states of the object that requests may be waiting for, and for how many seconds."""
        found = dict(version.strays if version else ()) | strays.noted(self._place(key))
        found.pop(strays.ANY_STATE, None)
        return found

    def has_stray_write(self, key: str, version: Version | None = None) -> bool:
        return bool(self.strays_of(key, version))

    def stray_keys(self, prefix: str) -> list[str]:
        return strays.noted_below(self._place(prefix))

    def may_delete_late(self) -> bool:
        return not (self.in_process or self.deletes_conditionally)

    def check_no_stray_delete(self, key: str) -> None:
        """Our own leases and scratch objects hold no data, and their users expect to lose them."""
        seconds = strays.noted(self._place(key)).get(strays.ANY_STATE)
        if seconds and not key.rpartition("/")[2].startswith(PREFIX):
            raise self.stray_refusal(key, seconds)

    def stray_refusal(self, key: str, seconds: float) -> StoreError:
        return StoreError(
            f"{self.name}/{key}: an earlier request for it got no answer, and could still undo "
            f"this write; try again in {seconds:.0f} seconds"
        )

    def missing_exclusion(self) -> str | None:
        try:
            if self.read_only or self._checks_puts():
                return None
        except probes.ProbeRefusedError as error:
            return f"this service refuses the object that would try its conditions ({error})"
        return "this service ignores or refuses the conditions of writes"

    def check_exclusion(self, key: str) -> None:
        if self.missing_exclusion():  # the user may be allowed to write only further down
            with contextlib.suppress(probes.ProbeRefusedError):
                self._checks_puts(key[: key.rfind("/") + 1])
        super().check_exclusion(key)

    def _checks_puts(self, folder: str | None = None) -> bool:
        return self.probed("put", RemoteBackend._try_puts, folder)

    def _try_puts(self, key: str) -> bool:
        return probes.honours_conditions(
            key, lambda key, expect: self._store(key, b"probe", expect), lambda: self.clear(key)
        )

    def clear(self, key: str) -> None:
        """Deletes a scratch object."""
        self.request(key, lambda: self.remove(key, ANY), is_write=True)

    def probed(
        self, kind: str, trial: Callable[[Any, str], bool], folder: str | None = None
    ) -> bool:
        """What `trial` finds out, given a sibling and a scratch key. See probes.verdict."""
        place = self.probe_folder if folder is None else folder

        def probe() -> bool:
            return finish(lambda: trial(self.sibling(), probes.scratch_key(place)))

        return probes.verdict((self.service, kind), self._place(place), probe)
