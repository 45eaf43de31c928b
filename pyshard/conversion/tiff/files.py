"""Whether a source is TIFF, which files it has, and whether they stay as they are."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from typing import Any

from pyshard._native import system
from pyshard.jobs.snapshots import source_changed
from pyshard.stores.scratch import named_errors

_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8")
_ZARR_DOCUMENTS = {"zarr.json", ".zarray", ".zgroup"}


def _natural_key(name: str) -> tuple[list[Any], str]:
    """So that z2 comes before z10."""
    parts = re.split(r"([0-9]+)", os.path.splitext(name)[0].casefold())
    return [int(part) if number % 2 else part for number, part in enumerate(parts)], name


def tiff_files(source: Any) -> list[str]:
    """Returns the paths of a TIFF or a folder of them, and an empty list for any other source.
    Hidden files are the desktop's, such as the ._ files of macOS."""
    if not isinstance(source, str | os.PathLike):
        return []
    path = system.given_for_os(os.path.expanduser(os.fsdecode(source)))
    if not os.path.isdir(path):
        return [path] if path.lower().endswith(_SUFFIXES) and os.path.isfile(path) else []
    if any(os.path.lexists(os.path.join(path, name)) for name in _ZARR_DOCUMENTS):
        return []
    with named_errors(path):
        names = [each.name for each in os.scandir(path) if not each.is_dir()]
    found = [name for name in names if name.lower().endswith(_SUFFIXES) and name[0] != "."]
    return [os.path.join(path, name) for name in sorted(found, key=_natural_key)]


class FileVersions:
    """The files of an import as they were before it read them."""

    def __init__(self, source: Any, paths: list[str]) -> None:
        self._source, self.paths = source, paths
        self._versions: dict[str, tuple[int, ...] | None] = {}
        self.add(paths)

    def add(self, paths: Iterable[str]) -> None:
        self._versions |= {path: _version(path) for path in paths if path not in self._versions}

    def check(self) -> None:
        changed = {path for path, old in self._versions.items() if _version(path) != old}
        if changed := changed or set(tiff_files(self._source)) ^ set(self.paths):
            raise source_changed(min(changed))


def _version(path: str) -> tuple[int, ...] | None:
    with named_errors(path), contextlib.suppress(FileNotFoundError):
        info = os.stat(path)
        return info.st_size, info.st_mtime_ns, info.st_ctime_ns
    return None
