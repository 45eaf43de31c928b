"""Files in a folder. libshard reads and writes the chunks; this serves everything else."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pyshard import _native
from pyshard.errors import StoreError
from pyshard.stores.backend import Backend, Blob, Change, Span, Version, resolve_span

LEFTOVERS = (".__lock", ".__tmp")


@contextlib.contextmanager
def named_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        failure = StoreError(f"{error.filename or path}: {error.strerror or error}")
        failure.errno = error.errno
        raise failure from None


@contextlib.contextmanager
def staging_path() -> Iterator[str]:
    """A place for a file on its way to another store."""
    import tempfile

    with named_errors("the temporary folder"):
        folder = tempfile.TemporaryDirectory(prefix="pyshard-")
    with folder:
        yield f"{folder.name}/staged"


def save(path: str, parts: Iterable[bytes], durable: bool = False) -> None:
    with named_errors(path), open(path, "wb") as file:
        file.writelines(parts)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def _entries(path: str) -> Iterator[os.DirEntry[str]]:
    with named_errors(path), contextlib.suppress(FileNotFoundError), os.scandir(path) as entries:
        yield from (entry for entry in entries if not entry.name.endswith(LEFTOVERS))


def _files(root: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    folders: list[tuple[str, frozenset[tuple[int, int]]]] = [("", frozenset())]
    while folders:
        folder, above = folders.pop()
        with named_errors(root + folder), contextlib.suppress(FileNotFoundError):
            info = os.stat(root + folder)
            if (identity := (info.st_dev, info.st_ino)) in above:  # a cycle of symbolic links
                continue
            above |= {identity}
            for entry in _entries(root + folder):
                if entry.is_dir():
                    folders.append((f"{folder}{entry.name}/", above))
                else:
                    yield folder + entry.name, entry


class LocalBackend(Backend):
    def __init__(self, path: str) -> None:
        super().__init__()
        if "\0" in path:
            raise ValueError(f"invalid path {path!r}")
        # Not abspath, which would resolve ".." wrongly after a symbolic link.
        path = os.path.join(os.getcwd(), path) if not os.path.isabs(path) else path
        self.name = self.folder = path.rstrip("/")

    def get(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        path = f"{self.folder}/{key}"
        with named_errors(path):
            try:
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a FIFO must not block
            except (FileNotFoundError, NotADirectoryError):
                if os.path.islink(path):
                    raise OSError("it is a symbolic link to nowhere") from None
                return None
            try:
                info = os.fstat(descriptor)
                if not stat.S_ISREG(info.st_mode):
                    raise OSError("not a regular file")
                wanted = resolve_span(span, info.st_size)
                self.check_size(key, len(wanted), limit)
                with open(descriptor, "rb", closefd=False) as file:
                    file.seek(wanted.start)
                    data = file.read(len(wanted))
            finally:
                os.close(descriptor)
            if len(data) != len(wanted):
                raise OSError("truncated while it was being read")
        self.stats._add(read_requests=1, bytes_read=len(data))
        identity = (info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns)
        return Blob(data, wanted.start, info.st_size, Version(identity))

    def _locked(
        self, key: str, durable: bool
    ) -> contextlib.AbstractContextManager[Callable[[bytes | None], None]]:
        options = _native.Options(self.stats._native, durable=durable)
        return _native.locked(f"{self.folder}/{key}", options)

    def replace(self, key: str, data: Any, durable: bool = False) -> None:
        with self._locked(key, durable) as replace:
            replace(data)

    def replace_by_parts(self, key: str, parts: Iterable[bytes], durable: bool) -> None:
        path = f"{self.folder}/{key}"
        with self._locked(key, durable):
            save(f"{path}.__tmp", parts, durable)  # which the lock's next holder removes
            with named_errors(path):
                os.replace(f"{path}.__tmp", path)

    def update(self, key: str, change: Change, limit: int, durable: bool, repeatable: bool) -> None:
        with self._locked(key, durable) as replace:
            blob = self.get(key, None, None, limit)
            old = blob and blob.data
            if (new := change(old)) != old:
                replace(new)

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        for key, entry in _files(f"{self.folder}/{prefix}"):
            with named_errors(entry.path), contextlib.suppress(FileNotFoundError):
                yield key, entry.stat(follow_symlinks=entry.is_file()).st_size

    def keys(self, prefix: str) -> Iterator[str]:
        return (key for key, _ in _files(f"{self.folder}/{prefix}"))

    def children(self, prefix: str) -> set[str]:
        return {each.name + "/" * each.is_dir() for each in _entries(f"{self.folder}/{prefix}")}

    def remove(self, name: str) -> None:
        import shutil

        path = f"{self.folder}/{name}".rstrip("/")
        with named_errors(path), contextlib.suppress(FileNotFoundError):
            if name.endswith("/") and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)
