"""A place in a store, which is all that the rest of pyshard sees of one."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from pyshard import errands
from pyshard._native import system
from pyshard.errors import ConflictError, NotFoundError, StoreError, printable
from pyshard.executor import Ahead, run_all, run_to_the_end
from pyshard.stores import local, new_folders
from pyshard.stores.backend import Backend, Edit, ForbiddenError, Lock, Turns, Wanted, Write
from pyshard.stores.costs import RequestCosts
from pyshard.stores.links import LinkTracker
from pyshard.stores.local import LocalBackend, from_the_root
from pyshard.stores.memory import MemoryBackend
from pyshard.stores.permissions import Inheritance
from pyshard.stores.protocol import Blob, Span, Version
from pyshard.stores.scratch import ScratchFile, named_errors, temporary_folder
from pyshard.stores.stats import Stats

MAX_COPIED_AT_ONCE = 256 << 20  # bytes, since a copy may pass through this process

T = TypeVar("T")
R = TypeVar("R")


def checked_path(path: str) -> str:
    """A path below a store's root, without slashes at its ends. It cannot lead outside."""
    if not isinstance(path, str):
        raise TypeError(f"a path must be a string, not {type(path).__name__}")
    parts = path.split("/")
    if "." in parts or ".." in parts or "\0" in path or "\\" in path:
        raise ValueError(f"invalid path {path!r}: it may hold no '.', '..', backslash or NUL")
    return "/".join(filter(None, parts))


def join(*paths: str) -> str:
    return "/".join(filter(None, paths))


def parents_of(path: str) -> list[str]:
    """Returns the folders between the root and a path, from the top."""
    return [path[:at] for at, letter in enumerate(path) if letter == "/"]


class Location:
    """A place in a backend. Users meet it as `a.store`, of which only `stats` is public.

    As text it is escaped, for messages. `name` is its true path or URL, and `folder` the path at
    which libshard finds its keys as files, if there is one.
    """

    is_immutable = False  # the user's word that nothing here changes

    def __init__(self, backend: Backend, prefix: str = "") -> None:
        self.backend, self.prefix = backend, prefix
        self.name = f"{backend.name}/{prefix}"[:-1]
        self.folder = None if backend.folder is None else f"{backend.folder}/{prefix}"[:-1]

    def __repr__(self) -> str:
        return f"<pyshard store {self}>"

    def __format__(self, spec: str) -> str:
        return format(printable(self.name), spec)

    def __str__(self) -> str:
        return printable(self.name)

    # Where it is

    def child(self, path: str) -> Location:
        if not (path := checked_path(path)):
            return self
        self.backend.check_name(self.prefix + path)
        child = object.__new__(type(self))  # a place in a MemoryStore is one too
        Location.__init__(child, self.backend, f"{self.prefix}{path}/")
        return child

    @property
    def root(self) -> Location:
        """The store that was opened."""
        return Location(self.backend)

    @property
    def place(self) -> str:
        """The same for every spelling of it, and ending with a slash."""
        if system.is_path(self.name):
            return system.real_path(self.name or "/").rstrip("/") + "/"
        return f"{self.backend.identity} {self.name.replace('s3a://', 's3://', 1)}/"

    def lies_in(self, other: Location) -> bool:
        """Whether it is the other place or inside it, however each is spelt."""
        inner, outer = self.place, other.place
        are_paths = system.is_path(inner) and system.is_path(outer)
        return inner.startswith(outer) or (are_paths and system.is_within(inner, outer))

    @property
    def cache_key(self) -> Hashable:
        """Stands for this place in caches, without keeping its store alive."""
        return self.folder or (self.backend.token, self.prefix)

    def fingerprint(self, key: str) -> tuple[Hashable, ...]:
        """Differs between places and, where the store can tell, once `key` is stored anew."""
        stamp = None if self.read_only else self.backend.stamp(self.prefix + key)
        return self.name, self.backend.fingerprint, stamp

    def _outermost_paths(self) -> list[tuple[Backend, str]]:
        """Its real prefix in the whole bucket or file system, and then the one that was given."""
        backend, start = self.backend.outermost()
        given = start + self.prefix
        if not self.has_links or (real := from_the_root(self.place)) == (backend, given):
            return [(backend, given)]
        is_plain = {"", ".", ".."}.isdisjoint(given.split("/")[:-1])
        return [real, (backend, given)] if is_plain else [real]

    def above(self, through_links: bool = False) -> list[Location]:
        """The places that hold this one, also beyond the store that was opened. With
        `through_links`, also those on the path that was given."""
        paths = self._outermost_paths()
        found: dict[tuple[int, str], Location] = {}
        for number, (backend, path) in enumerate(paths if through_links else paths[:1]):
            kind, prefix = _RealLocation if self.has_links and not number else Location, ""
            for part in path.split("/")[:-1]:
                if (key := (id(backend), prefix)) not in found:
                    found[key] = kind(backend, prefix)
                prefix += f"{part}/"
        return list(found.values())

    def path_in(self, holder: Location) -> str:
        """`holder` is this place, or one of those `above` it."""
        if holder is self:
            return ""
        paths = self._outermost_paths()[::-1]
        path = next(
            p
            for root, p in paths
            if root.folder == holder.backend.folder and p.startswith(holder.prefix)
        )
        return path[len(holder.prefix) : -1]

    # What its store is like

    @property
    def stats(self) -> Stats:
        """The requests and bytes of this store so far. `stats.reset()` starts again from 0."""
        return self.backend.stats

    @property
    def read_only(self) -> bool:
        return bool(self.backend.read_only)

    @property
    def can_list(self) -> bool:
        return self.backend.can_list

    @property
    def costs(self) -> RequestCosts:
        """What requests cost here, as measured so far."""
        return self.backend.costs

    @property
    def concurrency(self) -> int:
        """How many requests are worth running at once."""
        return self.backend.costs.concurrency

    @property
    def is_remote(self) -> bool:
        """Whether requests spend their time waiting, so that it pays to overlap them."""
        return self.concurrency > 1

    @property
    def ranges_per_request(self) -> int:
        return self.backend.ranges_per_request

    @property
    def may_remember_versions(self) -> bool:
        """False where a cache that held a version would keep the object's old bytes alive."""
        return self.backend.may_remember_versions

    @property
    def has_free_versions(self) -> bool:
        """Whether `version` costs next to nothing, even compared with getting a small object."""
        return self.backend.has_free_versions

    @property
    def is_bound_to_process(self) -> bool:
        """Whether a copy in another process would be cut off from what is written here."""
        return self.backend.in_process and not self.read_only

    @property
    def takes_other_files(self) -> bool:
        """Whether it has room for more than documents and chunks, such as our own records."""
        return self.backend.takes_other_files

    @property
    def needs_documents_first(self) -> bool:
        """Whether it takes a chunk only within the shape that a stored document gives."""
        return self.backend.needs_documents_first

    @property
    def streams_files(self) -> bool:
        """Whether an object can be stored from a file, without being whole in memory."""
        return self.backend.streams_files

    @property
    def min_kept_bytes(self) -> int | None:
        """The shortest range that `extend` can keep. None if it is known not to work."""
        return self.backend.min_kept_bytes

    @property
    def deletes_conditionally(self) -> bool:
        """Whether a delete is sure to take only the version that it names. It may take requests."""
        return self.backend.deletes_conditionally

    @property
    def has_locks(self) -> bool:
        """Whether it has locks that end with their holder."""
        return self.backend.has_locks

    @property
    def locks_each_write(self) -> bool:
        """Whether each write holds a lock file, which `tree` lists, from before it looks at the
        old object. Otherwise writes have conditions, and a write that changes nothing has none."""
        return self.folder is not None

    @property
    def can_rename(self) -> bool:
        return self.folder is not None

    @property
    def has_links(self) -> bool:
        """Whether it can hold symbolic links."""
        return self.folder is not None

    @property
    def may_tear(self) -> bool:
        """Whether a power cut can leave a new object with only some of its bytes."""
        return self.folder is not None

    @property
    def may_have_credentials(self) -> bool:
        """Whether the storage options that it was opened with may have been meant for it."""
        return self.folder is None

    # Reading

    def get(
        self, key: str, span: Span = None, expect: Version | None = None, limit: int | None = None
    ) -> Blob | None:
        """With `expect`, any other version is a ConflictError, even if the server ignores it."""
        blob = errands.waiting(self.backend.get, self.prefix + key, span, expect, limit)
        if blob and limit is not None:
            self.backend.check_size(self.prefix + key, len(blob.data), limit)
        if expect and (blob is None or blob.version.identity != expect.identity):
            raise ConflictError(f"{self}/{key}: it changed while it was being read")
        if blob and expect and isinstance(span, range) and not blob.is_whole:
            stop = min(span.stop, blob.size)
            if not blob.offset <= span.start or blob.offset + len(blob.data) < stop:
                raise StoreError(f"{self}/{key}: the store gave other bytes than were asked for")
        return blob

    def get_ranges(self, key: str, spans: list[range], expect: Version) -> list[Blob] | None:
        """Gets up to `ranges_per_request` ranges in one request. None if each must be asked for."""
        blobs = errands.waiting(self.backend.get_ranges, self.prefix + key, spans, expect)
        if blobs and blobs[0].version.identity != expect.identity:
            raise ConflictError(f"{self}/{key}: it changed while it was being read")
        return blobs

    def send_ahead(self, wanted: Wanted, done: Callable[[], object]) -> Ahead | None:
        """Sends the first request of a read that is to come, if that takes no thread."""
        return self.backend.send_ahead(Wanted(self.prefix + wanted.key, *wanted[1:]), done)

    def version(self, key: str) -> Version | None:
        return errands.waiting(self.backend.version, self.prefix + key)

    def size_of(self, key: str) -> int | None:
        blob = self.get(key, range(1))
        return blob and blob.size

    def is_known_absent(self, key: str) -> bool:
        """True only if nothing has that name, and finding that out takes no request."""
        return self.backend.is_known_absent(self.prefix + key)

    def forget(self) -> None:
        """Drops what it has remembered, if it `is_immutable`."""

    # Listing

    def copied_folders(self) -> set[str] | None:
        """Its members' folders, if it `is_immutable` and consolidated metadata names them."""
        return None

    def children(self) -> set[str]:
        """Returns the names just below. Those of folders end with a slash."""
        return self.backend.children(self.prefix)

    def keys(self) -> Iterator[str]:
        """Lists all keys, in bounded memory where that is possible. They may repeat."""
        return self.backend.keys(self.prefix)

    def walk(self) -> Iterator[tuple[str, int]]:
        """Lists all keys, with their sizes."""
        return self.backend.walk(self.prefix)

    def versions(self) -> Iterator[tuple[str, Version | None]] | None:
        """Lists all keys, with their versions where the listing tells them. Only the ETag of such
        a version can be compared with what `get` gives. None if the place cannot be listed."""
        if not self.can_list:
            return None
        try:
            listing = self.backend.versions(self.prefix)
            return itertools.chain(list(itertools.islice(listing, 1)), listing)
        except ForbiddenError:  # a bucket may let anyone read, and nobody list
            return None

    def tree(self, enters: Callable[[str], bool] = lambda _: True) -> Iterator[str]:
        """Lists what there is to delete. Where there are folders, it has links as keys and does
        not follow them, has lock and temporary files too, and has each folder after its contents,
        ending with a slash. It may skip the folders that `enters` refuses."""
        return self.backend.tree(self.prefix, enters)

    # Writing

    def check_writable(self) -> None:
        self.backend.check_writable()

    def check_names(self, keys: Iterable[str]) -> None:
        """Raises if the store cannot hold one of these names, or would take it for another."""
        self.backend.check_names(self.prefix + key for key in keys)

    def check_exclusion(self, key: str) -> None:
        """Raises if another writer could undo a write that reads, changes and stores."""
        self.backend.check_exclusion(self.prefix + key)

    def put(self, key: str, data: Any, expect: Version | None) -> Version | None:
        """See `Store.put`."""
        return self.backend.put(self.prefix + key, data, expect)

    def put_file(
        self, key: str, path: str, buffer_bytes: int, expect: Version | None
    ) -> Version | None:
        """Like `put`, of a file that libshard has staged. Only if the store `streams_files`."""
        return self.backend.upload(self.prefix + key, path, buffer_bytes, expect)

    def replace(self, key: str, data: Any, durable: bool = False) -> None:
        """Stores, or with None deletes, whatever was there."""
        self.backend.replace(self.prefix + key, data, durable)

    def publish(
        self, key: str, write: Write, *, durable: bool = False, overwrite: bool = True
    ) -> None:
        """Stores what `write` puts in an empty file, which it may also read and seek in. The key
        changes only once that is whole. Without `overwrite`, one that exists is an ExistsError."""
        self.backend.publish(self.prefix + key, write, durable, overwrite)

    def update(
        self,
        key: str,
        change: Edit,
        limit: int,
        durable: bool,
        repeatable: bool,
        single_writer: bool,
    ) -> None:
        """Replaces an object by a function of it, atomically. `change` may run several times, and
        if it is `repeatable`, even on its own result."""
        self.backend.update(self.prefix + key, change, limit, durable, repeatable, single_writer)

    def can_extend(self) -> bool:
        """Whether `extend` is known to be safe. Finding out may take requests."""
        return self.backend.can_extend()

    def extend(self, key: str, kept: Sequence[range], data: bytes, expect: Version) -> bool:
        """Like `put` of these ranges of the object and then `data`, without moving the former.
        False, with nothing changed, if the service turns out not to allow it."""
        return self.backend.extend(self.prefix + key, kept, data, expect)

    def has_stray_write(self, key: str, version: Version | None) -> bool:
        """Whether a request that got no answer may yet land on the object, so that even a write
        that changes nothing must store something. A version that was just found tells of other
        processes' requests too."""
        return self.backend.has_stray_write(self.prefix + key, version)

    def stray_keys(self) -> list[str]:
        """Returns the keys for which this process has sent such a request."""
        return self.backend.stray_keys(self.prefix)

    def sync(self) -> None:
        """Returns once all that is stored here would survive a power cut."""
        self.backend.sync(self.prefix)

    # Deleting

    def must_stay(self, key: str, version: Version | None) -> bool:
        """Whether an object that holds only the fill value has to be stored all the same. A delete
        could land late, or let a request land that got no answer. `version` is None if the object
        is absent, and ANY if that is not known."""
        is_blind = version is not None and self.backend.may_delete_late()
        return is_blind or self.has_stray_write(key, version)

    def clear(
        self, key: str, expect: Version | None, empty: Callable[[], bytes | None]
    ) -> Version | None:
        """Like `put` of None, but an object that `must_stay` becomes what `empty` returns."""
        if self.must_stay(key, expect):
            return self.put(key, empty(), expect)
        self.put(key, None, expect)
        if self.must_stay(key, None):  # the next try stores it, with a note for other processes
            raise ConflictError(f"{self}/{key}: a delete got no answer")
        return None

    def discard(self, key: str) -> None:
        """Deletes an object if it is there, in such a way that a late request does no harm."""
        self.backend.discard(self.prefix + key)

    def delete(self, keys: Iterable[str]) -> None:
        """Takes what `tree` gave. A folder stays unless it is empty, and an object may stay if it
        has changed since."""
        self.backend.delete([self.prefix + key for key in keys])

    def delete_while(self, keys: Iterable[str], check: Callable[[], None]) -> None:
        """Like `delete`, for a job that may stall. `check` raises once its place is another's."""
        if self.has_locks:  # which, unlike a lease, cannot be taken over
            return self.delete(keys)
        self.backend.delete_while([self.prefix + key for key in keys], check)

    def delete_all(self, spared: Container[str] = ()) -> None:
        """Deletes what is here, whoever stored it. Only for scratch and staging folders."""
        self.delete(key for key in self.tree() if key not in spared)
        self.delete_empty_folder()

    def delete_empty_folder(self) -> None:
        self.backend.delete_empty_folder(self.prefix)

    # Moving

    def copy_files(
        self, target: Location, left: Container[str], turns: Turns, check: Callable[[], None]
    ) -> None:
        """Copies all but the keys in `left`, one turn after another. `check` raises if the target
        is no longer ours."""
        if not (sizes := dict(self.walk())):
            raise NotFoundError(f"{self}: it no longer exists")

        def copy(key: str) -> None:
            check()
            if target.backend is self.backend:
                self.backend.copy(self.prefix + key, target.prefix + key)
            else:
                blob = self.get(key)
                target.replace(key, blob and blob.data)

        for keys in turns([key for key in sizes if key not in left]):
            run_writes(target, copy, keys, max(sizes[key] for key in keys), MAX_COPIED_AT_ONCE)

    def move_files(
        self, target: Location, left: Container[str], turns: Turns, check: Callable[[], None]
    ) -> None:
        """Like `copy_files` within one store, and synced, but the files here may be gone."""
        if self.can_rename:
            self.backend.rename_files(self.prefix, target.prefix, left, turns)
        else:
            self.copy_files(target, left, turns, check)

    def rename(self, target: Location, durable: bool) -> None:
        """Moves the place in one step, if the store `can_rename`. The target must be vacant."""
        self.backend.rename(self.prefix[:-1], target.prefix[:-1], durable)

    def create_folder(self, files: Mapping[str, bytes]) -> bool:
        """Stores a vacant place's files in one step, if the store `can_rename`. False, with nothing
        changed, if that fails."""
        self.check_names(files)
        if is_created := new_folders.create(self.name, files):
            self.stats.add(write_requests=len(files), bytes_written=sum(map(len, files.values())))
        return is_created

    def take_back_folder(self) -> None:
        """Undoes `create_folder`."""
        with named_errors(self.name):
            new_folders.take_back(self.name)

    def touch(self, key: str) -> None:
        """Gives an object a new version, if it exists and the store `can_rename`."""
        self.backend.touch(self.prefix + key)

    def inheritance(self, key: str) -> Inheritance:
        """Returns the permissions that a replacement of this place takes over. `key` is the file
        whose permissions go to the files that replace no other."""
        return Inheritance(self.folder, key)

    # Locks

    def lock(self, key: str, durable: bool = False, single_writer: bool = False) -> Lock | None:
        """Returns one that is not held yet, if the store `has_locks`. With `single_writer`, it is
        taken for granted where the file system has no locks."""
        return self.backend.lock(self.prefix + key, durable, single_writer)

    def is_held(self, key: str) -> bool:
        """Whether a living writer holds the key's lock."""
        return self.backend.is_held(self.prefix + key)

    def is_locked(self, key: str) -> bool:
        """Like `is_held`, but it may also be true after the holder has died."""
        return self.backend.is_locked(self.prefix + key)

    # Folders and links

    @property
    def lacks_folder(self) -> bool:
        """Whether the store has real folders, and this place is none of them."""
        return self.backend.lacks_folder(self.prefix)

    def has(self, key: str) -> bool:
        """Whether a file or a folder has that name, if the store `can_rename`."""
        return os.access(system.for_os(f"{self.folder}/{key}"), os.F_OK)

    def may_have(self, key: str) -> bool:
        """False only if `get` would find nothing, or may not look. It takes no request."""
        return self.folder is None or local.may_exist(f"{self.folder}/{key}")

    @property
    def is_file(self) -> bool:
        """Whether a file has its name, so that nothing can be stored below it."""
        return self.backend.is_file(self.prefix[:-1])

    @property
    def is_closed(self) -> bool:
        """Whether it is a folder that this user may not look into."""
        return self.backend.is_closed(self.prefix)

    @property
    def is_link(self) -> bool:
        """The path that a user gave may be one, and is followed. This is about those below."""
        return bool(self.prefix) and self.backend.is_link(self.prefix[:-1])

    @property
    def is_relative_link(self) -> bool:
        return self.is_link and self.backend.is_relative_link(self.prefix[:-1])

    def has_link_at(self, key: str) -> bool:
        return self.backend.is_link(self.prefix + key)

    def delete_link(self) -> None:
        self.backend.delete([self.prefix[:-1]])

    def real_path(self, key: str = "") -> str | None:
        """Returns where a key is once all links are followed. None in a store without links."""
        return self.backend.real_path(self.prefix + key)

    def links_out(self, keys: Iterable[str] | None = None) -> Iterator[tuple[str, str]]:
        """Yields those of the keys, or of all, that links lead out of this place, each with its
        real path. In a store without links, it lists nothing and leaves `keys` alone."""
        return self.backend.links_out(self.prefix, keys)

    def link_tracker(self) -> LinkTracker:
        return LinkTracker(self.folder)

    # Scratch space

    @property
    def _scratch_parent(self) -> str | None:
        """Here if this is a folder, since the system's is often small, or is memory itself."""
        return None if self.lacks_folder else self.folder

    def scratch_file(self, buffering: int = -1) -> ScratchFile:
        return ScratchFile(self._scratch_parent, buffering)

    @contextlib.contextmanager
    def scratch_folder(self, prefix: str) -> Iterator[Location]:
        """Gives a new folder on this machine, and then deletes it."""
        with temporary_folder(prefix, self._scratch_parent) as path:
            yield Location(LocalBackend(path))


class _RealLocation(Location):
    """A folder whose path has just been found to hold no link."""

    @property
    def place(self) -> str:
        return f"{self.name}/"

    def child(self, path: str) -> Location:
        return Location(self.backend, self.prefix).child(path)


class LocationView(Location):
    """The base of a class that shows the place of another Location, with some methods changed."""

    def __init__(self, store: Location) -> None:
        super().__init__(store.backend, store.prefix)


class MemoryStore(Location):
    """An empty store in this process's memory. Pickling copies its contents."""

    def __init__(self) -> None:
        super().__init__(MemoryBackend())


def run_reads(
    where: Location,
    function: Callable[[T], R],
    items: Iterable[T],
    size: int = 0,
    max_bytes: int = 0,
) -> list[R]:
    """Like `map`, as concurrently as suits the store. After an error, nothing is still running."""
    return run_all(where.concurrency, function, items, size, max_bytes)


def run_writes(
    where: Location,
    function: Callable[[T], R],
    items: Iterable[T],
    size: int = 0,
    max_bytes: int = 0,
) -> list[R]:
    """Like `run_reads`, for calls that change the store."""
    return run_to_the_end(where.concurrency, function, items, size, max_bytes)
