"""Fast and safe reading and writing of sharded Zarr arrays. Only `__all__` is public."""

from pyshard import _native
from pyshard.api import (
    consolidate_metadata,
    create_array,
    create_group,
    open,
    open_array,
    open_group,
)
from pyshard.array import Array
from pyshard.bulk import convert, downsample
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
from pyshard.group import Group
from pyshard.stores import MemoryStore

__version__ = _native.version()

__all__ = [
    "Array",
    "CorruptDataError",
    "ExistsError",
    "Group",
    "LimitError",
    "MemoryStore",
    "MetadataError",
    "NotFoundError",
    "PyshardError",
    "ReadOnlyError",
    "StoreError",
    "UnsupportedError",
    "__version__",
    "consolidate_metadata",
    "convert",
    "create_array",
    "create_group",
    "downsample",
    "open",
    "open_array",
    "open_group",
]
