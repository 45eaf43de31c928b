"""Temporary files and folders on this machine, and the errors of files in general."""

import contextlib
from collections.abc import Iterator
from typing import IO

from pyshard._native.system import for_os, from_os
from pyshard.errors import PyshardError, StoreError
from pyshard.format.marks import TEMPORARY_SUFFIX


@contextlib.contextmanager
def named_errors(path: str) -> Iterator[None]:
    """Turns an OSError into a StoreError that names the file."""
    try:
        yield
    except PyshardError:
        raise
    except OSError as error:
        failure = StoreError(f"{from_os(str(error.filename or path))}: {error.strerror or error}")
        failure.errno = error.errno
        raise failure from None


@contextlib.contextmanager
def temporary_folder(prefix: str, parent: str | None = None) -> Iterator[str]:
    """Gives the path of a new folder, which goes with all that it holds."""
    import tempfile

    with named_errors(parent or "the temporary folder"):
        folder = tempfile.TemporaryDirectory(prefix=prefix, dir=parent and for_os(parent))
    with folder:
        yield from_os(folder.name)


@contextlib.contextmanager
def staging_path() -> Iterator[str]:
    """Gives a path for a file on its way to another store."""
    with temporary_folder("pyshard-") as folder:
        yield f"{folder}/staged"


class ScratchFile:
    """An open file that has no name, and so cannot outlive its process."""

    def __init__(self, parent: str | None, buffering: int) -> None:
        import tempfile

        self._where = f"a temporary file in {parent or tempfile.gettempdir()}"
        with self.named_errors():
            self.file: IO[bytes] = tempfile.TemporaryFile(  # noqa: SIM115
                buffering=buffering, dir=parent and for_os(parent), suffix=TEMPORARY_SUFFIX
            )

    def named_errors(self) -> contextlib.AbstractContextManager[None]:
        """Wraps each use of `file`."""
        return named_errors(self._where)

    def close(self) -> None:
        with self.named_errors():
            self.file.close()
