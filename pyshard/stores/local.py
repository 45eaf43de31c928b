"""Files in a folder. libshard reads and writes the chunks; this serves everything else."""

import contextlib
import errno
import functools
import itertools
import os
import re
import stat
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from pyshard._native import (
    Context,
    FileLock,
    Options,
    has_orphan,
    lock_is_held,
    refresh_name,
    system,
)
from pyshard._native.system import for_os
from pyshard.errors import ConflictError
from pyshard.executor import run_to_the_end
from pyshard.format.marks import LEFTOVERS, LOCK_SUFFIX, TEMPORARY_SUFFIX
from pyshard.stores.backend import Backend, Edit, Turns, Write
from pyshard.stores.links import Visits
from pyshard.stores.permissions import Permissions
from pyshard.stores.protocol import ANY, Blob, Span, Version, resolve_span
from pyshard.stores.scratch import named_errors

MAX_STALE_TRIES = 100
SYNCS_AT_ONCE = 16
_OTHER_TEMPORARY = re.compile(r"\.__(new|[0-9a-f]{16})$")
_NOTHING_TO_DELETE = (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR, errno.EBUSY)


def _open_for_reading(path: str) -> int:
    try:
        return system.open_to_read(path)
    except FileNotFoundError:
        if not has_orphan(path):
            raise
    return _open_for_reading(path + TEMPORARY_SUFFIX)


def may_exist(path: str) -> bool:
    """Twice as quick as failing to open it. On NFS, only opening it can tell."""
    return (
        refresh_name(path, False)
        or system.has_name(path)
        or os.access(for_os(path + TEMPORARY_SUFFIX), os.F_OK)
    )


def _sync_file(path: str) -> None:
    with named_errors(path):
        try:
            system.sync_path(path)
        except FileNotFoundError:
            if not has_orphan(path):
                raise
            system.sync_path(path + TEMPORARY_SUFFIX)


def _sync_folder(path: str) -> None:
    with named_errors(path):
        system.sync_path(path, is_folder=True)


def _create_temporary(path: str, mode: int) -> BinaryIO:
    """Creates the file that will replace `path`, under the name that libshard would give it."""

    def exclusively(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_EXCL, mode)

    may_pass_for_orphan = refresh_name(path, False) and not os.path.lexists(for_os(path))
    name = f"{path}.__new" if may_pass_for_orphan else path
    while True:
        try:
            return open(for_os(name + TEMPORARY_SUFFIX), "w+b", opener=exclusively)
        except FileExistsError:  # without locks, it may be another writer's
            name = f"{path}.__{os.urandom(8).hex()}"


def _entries(path: str) -> Iterator[os.DirEntry[str]]:
    with named_errors(path), contextlib.suppress(FileNotFoundError):
        yield from system.entries(path)


def _is_orphan(path: str) -> bool:
    """Only KEY.__tmp can be one, and never KEY.__new.__tmp or KEY.__<hex>.__tmp."""
    original = path.removesuffix(TEMPORARY_SUFFIX)
    return original != path and not _OTHER_TEMPORARY.search(original) and has_orphan(original)


def _lasting_entries(path: str) -> Iterator[os.DirEntry[str]]:
    """With orphans, which stand for the files that they were to replace."""
    for entry in _entries(path):
        if not entry.name.endswith(LEFTOVERS) or _is_orphan(entry.path):
            yield entry


def _files(root: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    folders: list[tuple[str, frozenset[tuple[int, int]]]] = [("", frozenset())]
    visits = Visits(root)
    while folders:
        folder, above = folders.pop()
        with named_errors(root + folder), contextlib.suppress(FileNotFoundError):
            info = os.stat(for_os(root + folder))
            if (identity := (info.st_dev, info.st_ino)) in above:  # a cycle of symbolic links
                continue
            visits.add(identity)
            above |= {identity}
            for entry in _lasting_entries(root + folder):
                if entry.is_dir():
                    folders.append((f"{folder}{entry.name}/", above))
                else:
                    yield folder + entry.name.removesuffix(TEMPORARY_SUFFIX), entry


class LocalBackend(Backend):
    fingerprint = ""
    deletes_conditionally = has_locks = streams_files = True

    def __init__(self, path: str) -> None:
        if "\0" in path:
            raise ValueError(f"invalid path {path!r}")
        self.name = self.folder = system.absolute(path).rstrip("/")

    def get(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        path = f"{self.folder}/{key}"
        for tries in range(MAX_STALE_TRIES + 1):
            may_hide = refresh_name(path, tries > 0)
            try:
                if (blob := self._get(key, path, span, limit)) or tries or not may_hide:
                    break
            except OSError as error:
                # On NFS, it is stale if another client has just replaced it.
                if error.errno != errno.ESTALE or tries == MAX_STALE_TRIES:
                    with named_errors(path):
                        raise
        return blob

    def _get(self, key: str, path: str, span: Span, limit: int | None) -> Blob | None:
        try:
            descriptor = _open_for_reading(path)
        except (FileNotFoundError, NotADirectoryError):
            if system.is_link(path):
                raise OSError("it is a symbolic link to nowhere") from None
            return None
        try:
            info = os.fstat(descriptor)
            if not stat.S_ISREG(info.st_mode):
                raise OSError("not a regular file")
            wanted = resolve_span(span, info.st_size)
            self.check_size(key, len(wanted), limit)
            data = system.read_at(descriptor, len(wanted), wanted.start)
            while len(data) < len(wanted) and (
                more := system.read_at(
                    descriptor, len(wanted) - len(data), wanted.start + len(data)
                )
            ):
                data += more
        finally:
            os.close(descriptor)
        if len(data) != len(wanted):
            raise OSError("truncated while it was being read")
        self.stats.add(read_requests=1, bytes_read=len(data))
        identity = (info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns)
        return Blob(data, wanted.start, info.st_size, Version(identity))

    def outermost(self) -> tuple[Backend, str]:
        return from_the_root(f"{self.name}/")

    def check_name(self, key: str) -> None:
        system.check_name(f"{self.folder}/{key}")

    def check_names(self, keys: Iterable[str]) -> None:
        system.check_names(f"{self.folder}/{key}" for key in keys)

    def lock(self, key: str, durable: bool = False, single_writer: bool = False) -> FileLock:
        self.check_name(key)
        context = Context(single_writer=True) if single_writer else None
        options = Options(self.stats.counters, durable=durable, context=context)
        return FileLock(f"{self.folder}/{key}", options)

    def is_locked(self, key: str) -> bool:
        return os.path.lexists(for_os(f"{self.folder}/{key}{LOCK_SUFFIX}"))

    def is_held(self, key: str) -> bool:
        return lock_is_held(f"{self.folder}/{key}")

    def stamp(self, key: str) -> Hashable:
        version = self.version(key)
        return version and version.identity

    def put(self, key: str, data: Any, expect: Version | None) -> None:
        lock = self.lock(key)

        def apply() -> None:
            if expect is not ANY and self.version(key) != expect:
                raise ConflictError(f"{self.name}/{key}: another writer changed it")
            lock.replace(data)

        lock.run(apply)

    def replace(self, key: str, data: Any, durable: bool = False) -> None:
        lock = self.lock(key, durable, single_writer=True)
        lock.run(lambda: lock.replace(data))

    def publish(self, key: str, write: Write, durable: bool, overwrite: bool) -> None:
        path = f"{self.folder}/{key}"

        def check_vacant() -> None:
            if not overwrite and self.version(key):
                raise self.exists_error(key)

        def locked() -> None:
            check_vacant()
            old = Permissions.of(path)
            file = _create_temporary(path, 0o600 if old else 0o666)
            try:
                with file:
                    if old:
                        old.give_to(file.name)
                    write(file)
                    if durable or old:
                        file.flush()
                        system.sync(file.fileno())
                check_vacant()  # again, for a file system without locks
            except BaseException:
                with contextlib.suppress(OSError):
                    system.delete(file.name)
                raise
            # If this fails, the file stays: on NFS, the old one may have been moved aside.
            system.rename(file.name, path)
            if durable:
                _sync_folder(os.path.dirname(path))

        with named_errors(path):
            self.lock(key, durable, single_writer=True).run(locked)

    def discard(self, key: str) -> None:
        if self.version(key):
            self.replace(key, None)

    def update(
        self,
        key: str,
        change: Edit,
        limit: int,
        durable: bool,
        repeatable: bool,
        single_writer: bool,
    ) -> None:
        lock = self.lock(key, durable, single_writer)

        def apply() -> None:
            blob = self.get(key, None, None, limit)
            old = blob and blob.data
            if (new := change(old)) != old:
                lock.replace(new)

        lock.run(apply)

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        for key, entry in _files(f"{self.folder}/{prefix}"):
            with named_errors(entry.path), contextlib.suppress(FileNotFoundError):
                yield key, entry.stat(follow_symlinks=entry.is_file()).st_size

    def keys(self, prefix: str) -> Iterator[str]:
        return (key for key, _ in _files(f"{self.folder}/{prefix}"))

    def versions(self, prefix: str) -> Iterator[tuple[str, Version | None]]:
        with named_errors(f"{self.folder}/{prefix}"):
            for key, entry in _files(f"{self.folder}/{prefix}"):
                try:
                    info = entry.stat()
                except FileNotFoundError:  # it has just gone, or is a link to nowhere
                    yield key, None
                else:  # a program can set the first time back, but not the second
                    yield key, Version((info.st_size, info.st_mtime_ns, info.st_ctime_ns))

    def children(self, prefix: str) -> set[str]:
        entries = _lasting_entries(f"{self.folder}/{prefix}")
        return {each.name.removesuffix(TEMPORARY_SUFFIX) + "/" * each.is_dir() for each in entries}

    def tree(self, prefix: str, enters: Callable[[str], bool]) -> Iterator[str]:
        def below(folder: str) -> Iterator[str]:
            for entry in _entries(f"{self.folder}/{prefix}{folder}"):
                if not system.is_plain_folder(entry):
                    yield folder + entry.name
                    continue
                if enters(name := f"{folder}{entry.name}/"):
                    yield from below(name)
                yield name

        return below("")

    def delete(self, keys: Sequence[str]) -> None:
        with named_errors(self.name):
            for key in keys:
                path = f"{self.folder}/{key}"
                try:
                    if path.endswith("/"):
                        os.rmdir(for_os(path))
                    else:
                        system.delete(path)
                except OSError as error:
                    if error.errno not in _NOTHING_TO_DELETE:
                        raise

    def delete_empty_folder(self, prefix: str) -> None:
        self.delete([prefix])

    def is_known_absent(self, key: str) -> bool:
        path = f"{self.folder}/{key}"
        try:
            os.lstat(for_os(path))
        except OSError as error:  # any other is left for the read to report
            return isinstance(error, FileNotFoundError) and not has_orphan(path)
        return False

    def lacks_folder(self, prefix: str) -> bool:
        return not os.path.isdir(for_os(f"{self.folder}/{prefix}"))

    def is_file(self, key: str) -> bool:
        return os.path.isfile(for_os(f"{self.folder}/{key}"))

    def is_closed(self, prefix: str) -> bool:
        return not os.access(for_os(f"{self.folder}/{prefix}"), os.R_OK | os.X_OK)

    def is_link(self, key: str) -> bool:
        return system.is_link(f"{self.folder}/{key}")

    def is_relative_link(self, key: str) -> bool:
        with named_errors(path := f"{self.folder}/{key}"):
            return not os.path.isabs(os.readlink(for_os(path)))

    def real_path(self, key: str) -> str:
        return system.real_path(f"{self.folder}/{key}")

    def links_out(self, prefix: str, keys: Iterable[str] | None) -> Iterator[tuple[str, str]]:
        inside = self.real_path(prefix).rstrip("/") + "/"
        real_folder = functools.lru_cache(64)(self.real_path)
        for key in self.keys(prefix) if keys is None else keys:
            folder, _, name = (prefix + key).rpartition("/")
            if self.is_link(prefix + key):
                real = self.real_path(prefix + key)
            else:
                real = f"{real_folder(folder)}/{name}"
            if not real.startswith(inside):
                yield key, real

    def sync(self, prefix: str) -> None:
        """Many files at once, so that they share the disk's flushes."""
        root = f"{self.folder}/{prefix}"[:-1]
        folders = [os.path.dirname(root) or "/"]

        def files() -> Iterator[str]:
            for folder, _, names in os.walk(for_os(root)):
                folders.append(folder)
                yield from (f"{folder}/{name}" for name in names if not name.endswith(LEFTOVERS))

        run_to_the_end(SYNCS_AT_ONCE, _sync_file, files())
        run_to_the_end(SYNCS_AT_ONCE, _sync_folder, folders)

    def touch(self, key: str) -> None:
        with contextlib.suppress(OSError):
            system.touch(f"{self.folder}/{key}")

    def rename(self, source: str, target: str, durable: bool) -> None:
        old, new = f"{self.folder}/{source}", f"{self.folder}/{target}"
        with named_errors(old):
            system.rename(old, new)  # it fails unless the target is vacant
        if durable:
            _sync_folder(os.path.dirname(new))
            _sync_folder(os.path.dirname(old))

    def rename_files(self, source: str, target: str, left: Container[str], turns: Turns) -> None:
        """A folder moves as a whole, unless one of that name has stayed for other files' sake."""
        with named_errors(folder := f"{self.folder}/{source}"):
            names = [each.name for each in system.entries(folder) if each.name not in left]
            for name in itertools.chain.from_iterable(turns(names)):
                old, new = folder + name, f"{self.folder}/{target}{name}"
                if (
                    os.path.isdir(for_os(old))
                    and os.path.isdir(for_os(new))
                    and not system.is_link(new)
                ):
                    self.rename_files(f"{source}{name}/", f"{target}{name}/", (), turns)
                else:
                    system.rename(old, new)
        _sync_folder(f"{self.folder}/{target}")


_root_backend = functools.cache(LocalBackend)


def from_the_root(path: str) -> tuple[Backend, str]:
    """Returns the whole file system, drive or share that a path is on, and the path in that."""
    root, rest = system.split_root(path)
    return _root_backend(f"{root}/"), rest
