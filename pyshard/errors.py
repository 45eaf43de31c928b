"""The errors of data and stores. Misuse raises what NumPy would instead."""

import importlib
from types import ModuleType


def printable(text: object) -> str:
    """Names come from files, and must not be able to steer the terminal."""
    if (plain := str(text)).isprintable():
        return plain
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in plain)


class PyshardError(Exception):
    """The base of every error of the data or the store."""

    def __str__(self) -> str:
        return printable(super().__str__())


class NotFoundError(PyshardError, FileNotFoundError):
    """There is no such array or group. From a group's `[]`, it is also a KeyError."""


class ExistsError(PyshardError, FileExistsError):
    """Something is in the way, or a stream or a job is at work there."""


class MetadataError(PyshardError):
    """A document is malformed, or another writer has replaced or resized the array."""


class CorruptDataError(PyshardError, ValueError):
    """A shard, a chunk or an imported file is truncated, fails its checksum or is malformed."""


class UnsupportedError(PyshardError):
    """The data uses a codec, a type or an extension that pyshard lacks, or a job has not finished
    it. If a package is missing, it is also an ImportError."""


class LimitError(PyshardError):
    """A documented limit was exceeded, or memory ran out."""


class StoreError(PyshardError, OSError):
    """The file system or the server failed or refused. `errno` is set where there is one."""


class ReadOnlyError(StoreError, PermissionError, ValueError):
    """A write to something that was opened for reading, or to a read-only store."""


class MissingMemberError(NotFoundError, KeyError):
    """What a mapping raises for a name that it lacks."""


class MissingPackageError(UnsupportedError, ImportError):
    """An optional package is needed."""


class ConflictError(StoreError):
    """An object changed since it was last seen. It is retried, and users rarely meet it."""

    maybe_applied = False  # an earlier try of the same request may be what changed it


class BusyError(StoreError):
    """A lock was not free in time."""


class UnfinishedError(UnsupportedError, MetadataError):
    """A job is writing the node, or was killed while it did."""


class LinkCycleError(LimitError, UnsupportedError):
    """A symbolic link makes a hierarchy endless."""


class ShrunkError(MetadataError, IndexError):
    """A selection was within the array when it was opened, and no longer is."""


class UnnamedDimensionsError(MetadataError, KeyError):
    """An array lacks the names that xarray needs. Its own engine raises a KeyError."""

    def __str__(self) -> str:
        return printable(Exception.__str__(self))  # without a KeyError's quotes


class StaleMetadataError(PyshardError):
    """The array's metadata changed since it was loaded. It is loaded again."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports an optional dependency."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingPackageError(
            f"{purpose} needs the {module.partition('.')[0]} package: "
            f"install pyshard's '{extra}' extra, or pip install {module.partition('.')[0]}"
        ) from error
