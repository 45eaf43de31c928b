"""Whether a source is TIFF, which files it has, and whether they stay as they are."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from pyshard._native import system
from pyshard.conversion.file_stamps import stamp
from pyshard.errors import MetadataError
from pyshard.jobs.snapshots import source_changed
from pyshard.stores.scratch import named_errors

COMPANION = ".companion.ome"
_SUFFIXES = (
    *(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".ptif", ".ptiff"),
    *(".svs", ".ndpi", ".scn", ".qptiff", ".lsm", ".stk"),
)
_ZARR_DOCUMENTS = ("zarr.json", ".zarray", ".zgroup")


def natural_key(name: str) -> tuple[list[int | str], str]:
    """So that z2 comes before z10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if number % 2 else part for number, part in enumerate(parts)], name


def _below(folder: str, depth: int) -> list[str]:
    """Hidden files are the desktop's, such as the ._ files of macOS."""
    with named_errors(folder):
        shown = [each for each in os.scandir(folder) if each.name[0] != "."]
        if depth:
            return [p for each in shown if each.is_dir() for p in _below(each.path, depth - 1)]
        return [e.path for e in shown if e.name.lower().endswith(_SUFFIXES) and not e.is_dir()]


def tiff_files(source: object, pattern: str | None = None) -> list[str]:
    """Returns the paths of a TIFF or a folder of them, and an empty list for any other source.
    A folder's files lie as deep as the pattern says."""
    if not isinstance(pattern, str | None):
        raise TypeError(f"pattern must be a string, not {pattern!r}")
    if not isinstance(source, str | os.PathLike):
        return []
    path = system.given_for_os(os.path.expanduser(os.fsdecode(source)))
    if not os.path.isdir(path):
        is_tiff = path.lower().endswith((*_SUFFIXES, COMPANION))
        return [path] if is_tiff and os.path.isfile(path) else []
    if any(os.path.lexists(os.path.join(path, name)) for name in _ZARR_DOCUMENTS):
        return []
    found = _below(path, (pattern or "").count("/"))
    return sorted(found, key=lambda path: natural_key(os.path.splitext(path)[0]))


def beside(path: str, name: str) -> str:
    """Returns the file that the metadata of another names. A download must not make us read, and
    then publish, files from elsewhere."""
    folder = os.path.dirname(path)
    found = os.path.normpath(os.path.join(folder, name.replace("\\", "/")))
    real = os.path.realpath(found)
    homes = os.path.realpath(folder), os.path.dirname(os.path.realpath(path))
    is_inside = real.startswith(tuple(os.path.join(home, "") for home in homes))
    if not is_inside and not (os.path.islink(found) and "/.git/annex/objects/" in real):
        raise MetadataError(f"{path}: its OME-XML names {name!r}, which is outside its folder")
    return found


class FileVersions:
    """The files of an import as they were before it read them."""

    def __init__(self, source: object, pattern: str | None) -> None:
        assert isinstance(source, str | os.PathLike)
        self.source = system.given_for_os(os.path.expanduser(os.fsdecode(source)))
        self.pattern = pattern
        self.paths = tiff_files(source, pattern)
        self.stamps: dict[str, int] = {}  # by absolute path
        self.add(self.paths)

    def add(self, paths: Iterable[str]) -> None:
        for path in map(os.path.abspath, paths):
            if path not in self.stamps:
                self.stamps[path] = stamp(path)

    def check(self) -> None:
        changed = {path for path, old in self.stamps.items() if stamp(path) != old}
        if changed := changed or set(tiff_files(self.source, self.pattern)) ^ set(self.paths):
            raise source_changed(min(changed))
