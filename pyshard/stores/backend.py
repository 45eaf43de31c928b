"""A Store with all else that pyshard asks of one."""

import contextlib
import functools
import io
import os
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, Protocol, TypeVar

from pyshard.errors import ConflictError, ExistsError, LimitError, ReadOnlyError, StoreError
from pyshard.stores.link import Link
from pyshard.stores.protocol import ANY, Blob, Store, Version
from pyshard.stores.stats import Stats

MAX_CONFLICTS = 200

T = TypeVar("T")

Change = Callable[[bytes | None], bytes | None]
Write = Callable[[BinaryIO], None]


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
        time.sleep(random.uniform(0, min(took * 2**conflicts, max(4 * took, 0.25))))
    raise StoreError(f"{where}: gave up after {MAX_CONFLICTS} conflicts with other writers")


class Backend(Store):
    """Each method has a default in terms of the protocol's three, which a kind may improve on."""

    identity = ""  # what else tells it from another of that name
    folder: str | None = None  # where libshard finds the keys as files
    can_list = True
    caches_indexes = True
    in_process = False  # what is written stays in this process
    documents_first = False  # it takes only an array's chunks, and those after its zarr.json
    uploads_in_parts = streams_files = False
    has_links = may_tear = False
    may_have_credentials = True
    min_kept_bytes: int | None = None  # the shortest range that `extend` can keep
    ranges_per_request = 1
    max_object_bytes = 1 << 62

    @functools.cached_property
    def stats(self) -> Stats:
        return Stats()

    @functools.cached_property
    def token(self) -> object:
        """Stands for it in caches, without keeping it alive."""
        return object()

    @functools.cached_property
    def link(self) -> Link:
        return Link(self.concurrency)

    @functools.cached_property
    def fingerprint(self) -> str:
        """With the name, it differs between stores that may hold different data."""
        return os.urandom(8).hex()

    def outermost(self) -> tuple["Backend", str]:
        """The whole bucket or file system that it is a part of, and its prefix there."""
        return self, ""

    def missing_exclusion(self) -> str | None:
        """Why two writers could undo each other here, if they could. It may take requests."""
        return None

    def check_exclusion(self, key: str) -> None:
        """Ahead of a write that reads, changes and stores, unless its writer is the only one."""
        if cause := self.missing_exclusion():
            raise StoreError(
                f"{self.name}/{key}: {cause}, so this write could undo another's. If nobody else "
                "writes here, pass single_writer=True or set PYSHARD_SINGLE_WRITER=1"
            )

    def get_ranges(self, key: str, spans: Sequence[range], expect: Version) -> list[Blob] | None:
        """Up to `ranges_per_request` ranges in one request. None if each must be asked for."""
        return None

    def version(self, key: str) -> Version | None:
        blob = self.get(key, range(1), None, None)
        return blob and blob.version

    def can_extend(self) -> bool:
        """Whether `extend` is known to be safe. Finding out may take requests."""
        return False

    def extend(self, key: str, kept: Sequence[range], data: Any, expect: Version) -> bool:
        """Like `put` of these ranges of the object and then `data`, without moving the former.
        False, with nothing changed, if the service turns out not to allow it."""
        return False

    def has_stray_write(self, key: str, version: Version | None = None) -> bool:
        """Whether a request that got no answer may yet land on the object. If so, each write must
        store something. The version, if it was just found, tells of other processes' requests."""
        return False

    def may_delete_late(self) -> bool:
        """Whether a delete that gets no answer could take what is stored after it, so that an empty
        shard is the safer way to clear one. It may take requests."""
        return False

    def replace(self, key: str, data: Any, durable: bool = False) -> None:
        """Stores, or with None deletes, whatever was there."""
        self.put(key, data, ANY)

    def replace_by_parts(self, key: str, parts: Iterable[bytes], durable: bool) -> None:
        self.publish(key, lambda file: file.writelines(parts), durable, True)

    def publish(self, key: str, write: Write, durable: bool, overwrite: bool) -> None:
        write(file := io.BytesIO())
        if not overwrite and self.version(key):
            raise self.exists_error(key)
        self.replace(key, file.getvalue(), durable)

    def exists_error(self, key: str) -> ExistsError:
        return ExistsError(f"{self.name}/{key}: it exists; pass overwrite=True to replace it")

    def discard(self, key: str) -> None:
        if version := self.version(key):
            self.put(key, None, version)

    def is_known_absent(self, key: str) -> bool:
        return False

    def lacks_folder(self, prefix: str) -> bool:
        return False

    def scratch_parent(self, prefix: str) -> str | None:
        """Returns the folder for temporary files near a place, or None for the system's."""
        return None

    def real_path(self, key: str) -> str | None:
        return None

    def links_out(self, prefix: str, keys: Iterable[str] | None) -> Iterator[tuple[str, str]]:
        return iter(())

    def copy(self, source: str, target: str, durable: bool) -> None:
        """Its condition is older than the source, so it does no harm if the copier stalls."""

        def attempt() -> None:
            old = self.version(target)
            if (blob := self.get(source, None, None, None)) is None:
                raise StoreError(f"{self.name}/{source}: not found when copying")
            self.put(target, blob.data, old)

        until_no_conflict(attempt, f"{self.name}/{target}")

    def upload(
        self, key: str, path: str, buffer_bytes: int, expect: Version | None
    ) -> Version | None:
        """Like `put` of a file, if `uploads_in_parts`."""
        raise NotImplementedError

    def update(self, key: str, change: Change, limit: int, durable: bool, repeatable: bool) -> None:
        """Replaces an object by a function of it, atomically. `change` may run several times."""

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

        until_no_conflict(attempt, f"{self.name}/{key}", repeatable)

    def keys(self, prefix: str) -> Iterator[str]:
        """Those of `walk`, in bounded memory where that is possible. They may repeat."""
        return (key for key, _ in self.walk(prefix))

    def versions(self, prefix: str) -> Iterator[tuple[str, Version | None]]:
        """Those of `keys`, each with its version if the listing tells it. Only its ETag can be
        compared with the version that `get` gives."""
        return ((key, None) for key in self.keys(prefix))

    def children(self, prefix: str) -> set[str]:
        """The names just below a prefix. Those of folders end with a slash."""
        return {"".join(key.partition("/")[:2]) for key, _ in self.walk(prefix)}

    def tree(self, prefix: str, enters: Callable[[str], bool]) -> Iterator[str]:
        """The keys below a prefix, for deleting. Where there are folders, it has links as keys
        and does not follow them, has lock and temporary files too, and has each folder after its
        contents, ending with a slash. It may skip the folders that `enters` refuses."""
        return self.keys(prefix)

    def delete(self, keys: Sequence[str]) -> None:
        """Takes what `tree` gave. A folder stays unless it is empty, and an object may stay if it
        has changed since."""
        for key in keys:
            self.put(key, None, ANY)

    def delete_while(self, keys: Sequence[str], check: Callable[[], None]) -> None:
        """Like `delete`, for a job that may stall. `check` raises once its place is another's."""
        for key in keys:
            if version := self.version(key):
                check()
                with contextlib.suppress(ConflictError):
                    self.put(key, None, version)

    def is_link(self, key: str) -> bool:
        return False

    def lock(self, key: str, durable: bool = False) -> Lock | None:
        """One that is not held yet. None if the store has no lock that ends with its holder."""
        return None

    def is_locked(self, key: str) -> bool:
        """It may also be true after the holder has died."""
        return False

    def refusal(self) -> ReadOnlyError:
        return ReadOnlyError(f"{self.name}: cannot write: {self.read_only}")

    def check_size(self, key: str, size: int, limit: int | None) -> None:
        if limit is not None and size > limit:
            raise LimitError(f"{self.name}/{key}: {size} bytes exceed the limit of {limit}")
