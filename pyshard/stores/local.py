"""Files in a folder. libshard reads and writes the chunks; this serves everything else."""

import contextlib
import os
import stat
from collections.abc import Iterator

from pyshard import _native
from pyshard.errors import StoreError
from pyshard.stores.backend import Backend, Blob, Change, Span, Version, resolve_span

LEFTOVERS = (".__lock", ".__tmp")


@contextlib.contextmanager
def _named_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        failure = StoreError(f"{error.filename or path}: {error.strerror or error}")
        failure.errno = error.errno
        raise failure from None


def _entries(path: str) -> list[os.DirEntry[str]]:
    with _named_errors(path):
        try:
            return [entry for entry in os.scandir(path) if not entry.name.endswith(LEFTOVERS)]
        except FileNotFoundError:
            return []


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
        with _named_errors(path):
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

    def update(self, key: str, change: Change, limit: int, durable: bool, repeatable: bool) -> None:
        options = _native.Options(self.stats._native, durable=durable)
        with _native.locked(f"{self.folder}/{key}", options) as replace:
            blob = self.get(key, None, None, limit)
            old = blob and blob.data
            if (new := change(old)) != old:
                replace(new)

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        seen = set()  # symbolic links may form a cycle
        folders = [""]
        while folders:
            folder = folders.pop()
            for entry in _entries(f"{self.folder}/{prefix}{folder}"):
                with _named_errors(entry.path), contextlib.suppress(FileNotFoundError):
                    info = entry.stat(follow_symlinks=entry.is_dir() or entry.is_file())
                    if not entry.is_dir():
                        yield folder + entry.name, info.st_size
                    elif not entry.is_symlink() or info.st_ino not in seen:
                        seen.add(info.st_ino)
                        folders.append(f"{folder}{entry.name}/")

    def children(self, prefix: str) -> set[str]:
        return {each.name + "/" * each.is_dir() for each in _entries(f"{self.folder}/{prefix}")}

    def remove(self, name: str) -> None:
        import shutil

        path = f"{self.folder}/{name}".rstrip("/")
        with _named_errors(path), contextlib.suppress(FileNotFoundError):
            if name.endswith("/") and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)
