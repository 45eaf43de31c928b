"""Whether a source is TIFF, and which files it has."""

from __future__ import annotations

import os
import re
from typing import Any

from pyshard.stores.local import named_errors

_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8")
_ZARR_DOCUMENTS = {"zarr.json", ".zarray", ".zgroup"}


def _natural_key(name: str) -> tuple[list[Any], str]:
    """So that z2 comes before z10."""
    parts = re.split(r"([0-9]+)", os.path.splitext(name)[0].casefold())
    return [int(part) if number % 2 else part for number, part in enumerate(parts)], name


def tiff_files(source: Any) -> list[str]:
    """None, for anything else. Hidden files are the desktop's, such as the ._ files of macOS."""
    if not isinstance(source, str | os.PathLike):
        return []
    path = os.path.expanduser(os.fsdecode(source))
    if not os.path.isdir(path):
        return [path] if path.lower().endswith(_SUFFIXES) and os.path.isfile(path) else []
    if any(os.path.lexists(os.path.join(path, name)) for name in _ZARR_DOCUMENTS):
        return []
    with named_errors(path):
        names = [each.name for each in os.scandir(path) if not each.is_dir()]
    found = [name for name in names if name.lower().endswith(_SUFFIXES) and name[0] != "."]
    return [os.path.join(path, name) for name in sorted(found, key=_natural_key)]
