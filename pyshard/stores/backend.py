"""A Store with all else that pyshard asks of one."""

import contextlib
import functools
import io
import os
import random
import time
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeVar

from pyshard import errands
from pyshard.errors import ConflictError, ExistsError, LimitError, ReadOnlyError, StoreError
from pyshard.executor import Ahead
from pyshard.stores.costs import RequestCosts
from pyshard.stores.protocol import ANY, Blob, Span, Store, Version
from pyshard.stores.stats import Stats

MAX_CONFLICTS = 200

T = TypeVar("T")

Edit = Callable[[bytes | None], bytes | None]  # from an object to its successor; None is absence
Write = Callable[[BinaryIO], None]  # fills an empty file
Turns = Callable[[list[str]], list[list[str]]]  # divides keys into groups that must go in order


class Wanted(NamedTuple):
    """The arguments of a `get` or, with a list of ranges, of a `get_ranges`."""

    key: str
    span: Span | list[range] = None
    expect: Version | None = None
    limit: int | None = None


class RefusedError(StoreError):
    """A server's final answer to a request."""

    status = 0
    code = ""  # the service's name for the cause


class ForbiddenError(RefusedError):
    """A 403, which some servers also give for a key that does not exist."""


class Lock(Protocol):
    """Where it is not free within `seconds`, these raise BusyError."""

    def acquire(self, seconds: float | None = None) -> None: ...
    def release(self) -> None: ...
    def run(self, action: Callable[[], T], seconds: float | None = None) -> T: ...


def until_no_conflict(attempt: Callable[[], T], where: str, repeatable: bool = True) -> T:
    """Repeats a read-modify-write, with random pauses that grow."""
    for conflicts in range(MAX_CONFLICTS):
        start = time.monotonic()
        try:
            return attempt()
        except ConflictError as conflict:
            if conflict.maybe_applied and not repeatable:
                raise StoreError(
                    f"{where}: the connection failed, and the update may or may not be stored"
                ) from None
        took = time.monotonic() - start
        errands.pause(random.uniform(0, min(took * 2**conflicts, max(4 * took, 0.25))))
    raise StoreError(f"{where}: gave up after {MAX_CONFLICTS} conflicts with other writers")


class Backend(Store):
    """Each method has a default in terms of the protocol's three, which a kind may improve on.
    What is not explained here is explained under the same name in Location."""

    identity = ""  # what else tells it from another of that name
    folder: str | None = None  # where libshard finds the keys as files
    can_list = True
    in_process = False  # what is written stays in this process
    may_remember_versions = True
    has_free_versions = False
    takes_other_files = True
    needs_documents_first = False
    streams_files = False
    min_kept_bytes: int | None = None
    ranges_per_request = 1
    sends_ahead = False

    @functools.cached_property
    def stats(self) -> Stats:
        return Stats()

    @functools.cached_property
    def token(self) -> object:
        """Stands for it in caches, without keeping it alive."""
        return object()

    @functools.cached_property
    def costs(self) -> RequestCosts:
        return RequestCosts(self.concurrency)

    @functools.cached_property
    def fingerprint(self) -> str:
        """With the name, it differs between stores that may hold different data."""
        return os.urandom(8).hex()

    def outermost(self) -> tuple["Backend", str]:
        """Returns the whole bucket or file system that it is a part of, and its prefix there."""
        return self, ""

    # Reading and listing

    def send_ahead(self, wanted: Wanted, done: Callable[[], object]) -> Ahead | None:
        return None

    def get_ranges(self, key: str, spans: Sequence[range], expect: Version) -> list[Blob] | None:
        return None

    def version(self, key: str) -> Version | None:
        blob = self.get(key, range(1), None, None)
        return blob and blob.version

    def stamp(self, key: str) -> Hashable:
        """Returns what changes each time that an object is stored, even with the same bytes."""
        version = self.version(key)
        return version and version.history

    def keys(self, prefix: str) -> Iterator[str]:
        return (key for key, _ in self.walk(prefix))

    def versions(self, prefix: str) -> Iterator[tuple[str, Version | None]]:
        return ((key, None) for key in self.keys(prefix))

    def children(self, prefix: str) -> set[str]:
        return {"".join(key.partition("/")[:2]) for key, _ in self.walk(prefix)}

    def tree(self, prefix: str, enters: Callable[[str], bool]) -> Iterator[str]:
        return self.keys(prefix)

    def check_size(self, key: str, size: int, limit: int | None) -> None:
        if limit is not None and size > limit:
            raise LimitError(f"{self.name}/{key}: {size} bytes exceed the limit of {limit}")

    # Writing

    def refusal(self) -> ReadOnlyError:
        return ReadOnlyError(f"{self.name}: cannot write: {self.read_only}")

    def check_writable(self) -> None:
        if self.read_only:
            raise self.refusal()

    def missing_exclusion(self) -> str | None:
        """Returns why two writers could undo each other here, if so. It may take requests."""
        return None

    def check_exclusion(self, key: str) -> None:
        if cause := self.missing_exclusion():
            raise StoreError(
                f"{self.name}/{key}: {cause}, so this write could undo another's. If nobody else "
                "writes here, pass single_writer=True or set PYSHARD_SINGLE_WRITER=1"
            )

    def replace(self, key: str, data: Any, durable: bool = False) -> None:
        self.put(key, data, ANY)

    def publish(self, key: str, write: Write, durable: bool, overwrite: bool) -> None:
        write(file := io.BytesIO())
        try:
            self.put(key, file.getvalue(), ANY if overwrite else None)
        except ConflictError:
            raise self.exists_error(key) from None

    def exists_error(self, key: str) -> ExistsError:
        return ExistsError(f"{self.name}/{key}: it exists; pass overwrite=True to replace it")

    def upload(
        self, key: str, path: str, buffer_bytes: int, expect: Version | None
    ) -> Version | None:
        """Like `put` of a file, if it `streams_files` and libshard cannot write to it."""
        raise NotImplementedError

    def update(
        self,
        key: str,
        change: Edit,
        limit: int,
        durable: bool,
        repeatable: bool,
        single_writer: bool,
    ) -> None:
        def attempt() -> None:
            blob = self.get(key, None, None, limit)
            old = blob and bytes(blob.data)
            if (new := change(old)) == old:
                return
            try:
                self.put(key, new, blob and blob.version)
            except ConflictError as conflict:
                if not (conflict.maybe_applied and repeatable):
                    raise
                now = self.get(key, None, None, limit)
                if (now and bytes(now.data)) != new:
                    raise

        if not single_writer:
            self.check_exclusion(key)
        until_no_conflict(attempt, f"{self.name}/{key}", repeatable)

    def copy(self, source: str, target: str) -> None:
        """Its condition is older than the source, so it does no harm if the copier stalls."""

        def attempt() -> None:
            old = self.version(target)
            if (blob := self.get(source, None, None, None)) is None:
                raise StoreError(f"{self.name}/{source}: not found when copying")
            self.put(target, blob.data, old)

        until_no_conflict(attempt, f"{self.name}/{target}")

    def can_extend(self) -> bool:
        return False

    def extend(self, key: str, kept: Sequence[range], data: Any, expect: Version) -> bool:
        return False

    def has_stray_write(self, key: str, version: Version | None = None) -> bool:
        return False

    def stray_keys(self, prefix: str) -> list[str]:
        return []

    # Deleting

    def may_delete_late(self) -> bool:
        """Whether a delete that gets no answer could take what is stored after it. It may take
        requests."""
        return False

    def discard(self, key: str) -> None:
        if version := self.version(key):
            self.put(key, None, version)

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            self.put(key, None, ANY)

    def delete_while(self, keys: Sequence[str], check: Callable[[], None]) -> None:
        for key in keys:
            if version := self.version(key):
                check()
                with contextlib.suppress(ConflictError):
                    self.put(key, None, version)

    # Locks

    @property
    def has_locks(self) -> bool:
        return self.lock("") is not None

    def lock(self, key: str, durable: bool = False, single_writer: bool = False) -> Lock | None:
        return None

    def is_held(self, key: str) -> bool:
        return False

    def is_locked(self, key: str) -> bool:
        return self.is_held(key)

    # Files, folders and links. Only a store with a `folder` has any.

    def is_known_absent(self, key: str) -> bool:
        return False

    def is_file(self, key: str) -> bool:
        return False

    def lacks_folder(self, prefix: str) -> bool:
        return False

    def is_closed(self, prefix: str) -> bool:
        return False

    def is_link(self, key: str) -> bool:
        return False

    def is_relative_link(self, key: str) -> bool:
        return False

    def check_name(self, key: str) -> None:
        """Raises if the store cannot hold that name, or takes it for another that it holds."""

    def check_names(self, keys: Iterable[str]) -> None:
        """Likewise, and if it would take two of these for one."""

    def real_path(self, key: str) -> str | None:
        return None

    def links_out(self, prefix: str, keys: Iterable[str] | None) -> Iterator[tuple[str, str]]:
        return iter(())

    def sync(self, prefix: str) -> None:
        return None

    def touch(self, key: str) -> None:
        return None

    def delete_empty_folder(self, prefix: str) -> None:
        return None

    def rename(self, source: str, target: str, durable: bool) -> None:
        raise NotImplementedError

    def rename_files(self, source: str, target: str, left: Container[str], turns: Turns) -> None:
        """Moves what is below one prefix, but for the names in `left`, below another."""
        raise NotImplementedError
