"""Fast and safe reading and writing of sharded Zarr arrays.

The names in `__all__` are public, and those that docs/api.md lists for submodules.
"""

import importlib
from typing import TYPE_CHECKING, Any

from pyshard import _native
from pyshard.api import (
    consolidate_metadata,
    create_array,
    create_group,
    open,
    open_array,
    open_group,
)
from pyshard.arrays import Array
from pyshard.errors import (
    CorruptDataError,
    ExistsError,
    LimitError,
    MetadataError,
    NotFoundError,
    PyshardError,
    ReadOnlyError,
    StoreError,
    UnsupportedError,
)
from pyshard.errors import require as _require
from pyshard.groups import Group
from pyshard.shortcuts import (
    array,
    create,
    empty,
    empty_like,
    full,
    full_like,
    group,
    load,
    ones,
    ones_like,
    open_consolidated,
    save,
    zeros,
    zeros_like,
)
from pyshard.stores import MemoryStore, Store
from pyshard.views import LazyView, read_many

if TYPE_CHECKING:
    from pyshard.blockwise import map_blocks
    from pyshard.conversion.api import convert
    from pyshard.downsampling import downsample

__version__ = _native.version()

__all__ = [
    "Array",
    "CorruptDataError",
    "ExistsError",
    "Group",
    "LazyView",
    "LimitError",
    "MemoryStore",
    "MetadataError",
    "NotFoundError",
    "PyshardError",
    "ReadOnlyError",
    "Store",
    "StoreError",
    "UnsupportedError",
    "__version__",
    "array",
    "consolidate_metadata",
    "convert",
    "create",
    "create_array",
    "create_group",
    "downsample",
    "empty",
    "empty_like",
    "full",
    "full_like",
    "group",
    "load",
    "map_blocks",
    "ones",
    "ones_like",
    "open",
    "open_array",
    "open_consolidated",
    "open_group",
    "read_many",
    "save",
    "zeros",
    "zeros_like",
]

_LAZY = {
    "convert": "pyshard.conversion.api",
    "downsample": "pyshard.downsampling",
    "map_blocks": "pyshard.blockwise",
}


def __getattr__(name: str) -> Any:
    """Most programs use neither OME-Zarr nor a bulk job, and need not import them."""
    if name == "ome":
        return importlib.import_module("pyshard.ome")
    if name in ("codecs", "storage"):  # for scripts that say `import pyshard as zarr`
        return _require(f"zarr.{name}", "zarr", f"pyshard.{name}, which is zarr-python's module,")
    if name not in _LAZY:
        raise AttributeError(f"module 'pyshard' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY, "ome"})
