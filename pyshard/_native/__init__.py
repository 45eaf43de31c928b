"""libshard in Python's terms. Only this package touches `ffi` and `lib`."""

from pyshard._native.array_grid import Grid, Split
from pyshard._native.calls import (
    Cache,
    Context,
    Counters,
    Options,
    instruction_set,
    this_thread,
    usable_cpus,
    version,
)
from pyshard._native.items import HANDLE, ItemTable
from pyshard._native.layout import (
    MAX_DIMS,
    MAX_INDEX_ENTRIES,
    MAX_NESTING,
    CustomCodec,
    Layout,
    LayoutSpec,
)
from pyshard._native.libraries import providers
from pyshard._native.locks import FileLock, has_orphan, lock_is_held, refresh_name
from pyshard._native.operations import (
    ABSENT,
    Outcome,
    Result,
    compact,
    covers,
    decode_index,
    merge_ranges,
    plan_read,
    read,
    read_cached,
    repair,
    verify,
    write_bytes,
)
from pyshard._native.packer import Packer
from pyshard._native.reduction import (
    METHODS,
    accumulate,
    downsample,
    drop_repeats,
    read_downsampled,
)
from pyshard._native.views import Bytes, Listed, ObjectViews, StoredBytes, View, find_runs

__all__ = [
    "ABSENT",
    "HANDLE",
    "MAX_DIMS",
    "MAX_INDEX_ENTRIES",
    "MAX_NESTING",
    "METHODS",
    "Bytes",
    "Cache",
    "Context",
    "Counters",
    "CustomCodec",
    "FileLock",
    "Grid",
    "ItemTable",
    "Layout",
    "LayoutSpec",
    "Listed",
    "ObjectViews",
    "Options",
    "Outcome",
    "Packer",
    "Result",
    "Split",
    "StoredBytes",
    "View",
    "accumulate",
    "compact",
    "covers",
    "decode_index",
    "downsample",
    "drop_repeats",
    "find_runs",
    "has_orphan",
    "instruction_set",
    "lock_is_held",
    "merge_ranges",
    "plan_read",
    "providers",
    "read",
    "read_cached",
    "read_downsampled",
    "refresh_name",
    "repair",
    "this_thread",
    "usable_cpus",
    "verify",
    "version",
    "write_bytes",
]
