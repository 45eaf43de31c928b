"""libshard in Python's terms. Only this package touches `ffi` and `lib`."""

from pyshard._native.calls import Counters, Options, version
from pyshard._native.downsampling import METHODS, downsample, read_downsampled
from pyshard._native.files import FileGrid
from pyshard._native.layout import MAX_DIMS, MAX_NESTING, CustomCodec, Layout, LayoutSpec
from pyshard._native.libraries import providers
from pyshard._native.objects import Job, Listed, Source, View
from pyshard._native.operations import (
    ABSENT,
    Outcome,
    Result,
    compact,
    covers,
    decode_index,
    locked,
    merge_ranges,
    plan_read,
    read,
    repair,
    verify,
    write_bytes,
    write_files,
)
from pyshard._native.packing import Packer

__all__ = [
    "ABSENT",
    "MAX_DIMS",
    "MAX_NESTING",
    "METHODS",
    "Counters",
    "CustomCodec",
    "FileGrid",
    "Job",
    "Layout",
    "LayoutSpec",
    "Listed",
    "Options",
    "Outcome",
    "Packer",
    "Result",
    "Source",
    "View",
    "compact",
    "covers",
    "decode_index",
    "downsample",
    "locked",
    "merge_ranges",
    "plan_read",
    "providers",
    "read",
    "read_downsampled",
    "repair",
    "verify",
    "version",
    "write_bytes",
    "write_files",
]
