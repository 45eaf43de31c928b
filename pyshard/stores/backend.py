"""What every kind of store provides."""

import abc
import random
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from pyshard.errors import ConflictError, LimitError, ReadOnlyError, StoreError, UnsupportedError
from pyshard.stores.link import Link
from pyshard.stores.stats import Stats

MAX_CONFLICTS = 200

T = TypeVar("T")

# A range of bytes, the last -n of them, or None for all.
Span = range | int | None
Change = Callable[[bytes | None], bytes | None]


class Version(NamedTuple):
    """One state of an object."""

    identity: Hashable  # differs between two responses only if the object changed
    etag: str | None = None  # to make a request conditional on
    reliable: bool = True  # every change changes the identity
    settled: bool = True  # it was last changed a while ago
    generation: str | None = None  # what GCS makes a write conditional on
    modified: float = 0  # when it was stored, in seconds since 1970, if that is known


ANY = Version("any")


class Blob(NamedTuple):
    """The bytes at `offset` of an object of `size` bytes. They may be more than was asked for."""

    data: Any
    offset: int
    size: int
    version: Version

    @property
    def is_whole(self) -> bool:
        return len(self.data) == self.size


class Lock(Protocol):
    """Where it is not free within `seconds`, these raise BusyError."""

    def acquire(self, seconds: float | None = None) -> None: ...
    def release(self) -> None: ...
    def run(self, action: Callable[[], T], seconds: float | None = None) -> T: ...


def resolve_span(span: Span, size: int) -> range:
    if isinstance(span, range):
        return range(size)[span.start : span.stop]
    return range(size)[span:]


def until_no_conflict(attempt: Callable[[], Any], where: str, repeatable: bool = True) -> Any:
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


class Backend(abc.ABC):
    """Keys are checked before they get here. A prefix is empty or ends with a slash."""

    name: str  # holds no credential
    identity = ""  # what else tells it from another of that name
    folder: str | None = None  # where libshard finds the keys as files
    read_only: str | None = None  # the reason
    can_list = True
    caches_indexes = True
    deletes_conditionally = False
    uploads_in_parts = False
    max_object_bytes = 1 << 62

    def __init__(self, link: Link | None = None) -> None:
        self.stats = Stats()
        self.token = object()  # stands for it in caches, without keeping it alive
        self.link = link or Link(concurrency=1)

    @abc.abstractmethod
    def get(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        """None only if the object does not exist. More than `limit` bytes are refused."""

    def version(self, key: str) -> Version | None:
        blob = self.get(key, range(1), None, None)
        return blob and blob.version

    def put(self, key: str, data: Any, expect: Version | None) -> None:
        """Stores, or with None deletes, if the object has that version or, for None, is absent."""
        raise self.refusal()

    def replace(self, key: str, data: Any, durable: bool = False) -> None:
        """Stores, or with None deletes, whatever was there."""
        self.put(key, data, ANY)

    def replace_by_parts(self, key: str, parts: Iterable[bytes], durable: bool) -> None:
        """Likewise for what may not fit in memory, where the store has room elsewhere."""
        self.replace(key, b"".join(parts), durable)

    def copy(self, source: str, target: str, durable: bool) -> None:
        if (blob := self.get(source, None, None, None)) is None:
            raise StoreError(f"{self.name}/{source}: not found when copying")
        self.replace(target, blob.data, durable)

    def upload(self, key: str, path: str, buffer_bytes: int) -> None:
        """Sends a file, if `uploads_in_parts`. The object appears only when all has arrived."""
        raise NotImplementedError

    def update(self, key: str, change: Change, limit: int, durable: bool, repeatable: bool) -> None:
        """Replaces an object by a function of it, atomically. `change` may run several times."""

        def attempt() -> None:
            blob = self.get(key, None, None, limit)
            old = blob and bytes(blob.data)
            if (new := change(old)) != old:
                is_blind = new is None and not self.deletes_conditionally
                self.put(key, new, ANY if is_blind else blob and blob.version)

        until_no_conflict(attempt, f"{self.name}/{key}", repeatable)

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        """Every key below a prefix, without it, and its size."""
        raise UnsupportedError(f"{self.name}/{prefix}: this store cannot be listed")

    def keys(self, prefix: str) -> Iterator[str]:
        """Those of `walk`, in bounded memory where that is possible. They may repeat."""
        return (key for key, _ in self.walk(prefix))

    def children(self, prefix: str) -> set[str]:
        """The names just below a prefix. Those of folders end with a slash."""
        return {"".join(key.partition("/")[:2]) for key, _ in self.walk(prefix)}

    def tree(self, prefix: str, enters: Callable[[str], bool]) -> Iterator[str]:
        """The keys below a prefix, for deleting. Where there are folders, it has links as keys
        and does not follow them, has lock and temporary files too, and has each folder after its
        contents, ending with a slash. It may skip the folders that `enters` refuses."""
        return self.keys(prefix)

    def delete(self, keys: Sequence[str]) -> None:
        """Takes what `tree` gave. A folder stays unless it is empty."""
        for key in keys:
            self.put(key, None, ANY)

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
