"""`pyshard.Store`: what every kind of store provides."""

import abc
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from pyshard.errors import ReadOnlyError, UnsupportedError

# A range of bytes, the last -n of them, or None for all.
Span = range | int | None


class Version(NamedTuple):
    """One state of an object."""

    identity: Hashable  # differs between two responses only if the object changed
    etag: str | None = None  # to make a request conditional on
    reliable: bool = True  # every change changes the identity
    settled: bool = True  # it was last changed a while ago
    generation: str | None = None  # what GCS makes a write conditional on
    modified: float = 0  # when it was stored, in seconds since 1970, if that is known
    size: int | None = None  # of the object, where a reply may leave it out
    history: tuple[str, ...] = ()  # its latest writes; see history.py
    age: float | None = None  # seconds from `modified` to the reply, by the server's own clock
    strays: tuple[tuple[str, float], ...] = ()  # requests that may yet land; see strays.py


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


def resolve_span(span: Span, size: int) -> range:
    """The bytes that a span means in an object of this size."""
    if isinstance(span, range):
        return range(size)[span.start : span.stop]
    return range(size)[span:]


class Store(abc.ABC):
    """Objects of bytes under keys such as "a/c/0/1".

    A store of your own implements `get`, and also `put` and `walk` if it can be written and listed.
    `pyshard.stores.conformance.check` tests it.

    Keys are checked before they get here, and any thread may call any method.
    """

    name = "store"  # for messages, so it holds no credential
    read_only: str | None = None  # why it cannot be written
    concurrency = 1  # the calls that are worth running at once
    deletes_conditionally = False  # whether `put` checks and deletes in one atomic step

    @abc.abstractmethod
    def get(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        """Reads at least `span`, all from one version. None only if the object does not exist.

        `expect` and `limit` only save work, and may be ignored: a store may raise ConflictError if
        the version is another, and LimitError rather than read more than `limit` bytes.
        """

    def put(
        self, key: str, data: bytes | memoryview | None, expect: Version | None
    ) -> Version | None:
        """Stores a buffer atomically, or with None deletes. Returns the new version, if known.

        Raises ConflictError unless the object has the version `expect` or, for None, is absent.
        With ANY there is no condition.
        """
        raise ReadOnlyError(f"{self.name}: cannot write: {self.read_only or 'it has no put'}")

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        """Every key below a prefix, without it, and its size. A prefix is "" or ends with "/"."""
        raise UnsupportedError(f"{self.name}/{prefix}: this store cannot be listed")
