"""libshard's functions. `root` is how the store is named in errors."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard._native._shard import ffi, lib
from pyshard._native.calls import Options, call, keep_exception, text
from pyshard._native.layout import Layout
from pyshard._native.views import Bytes, Objects, ObjectViews, StoredBytes, borrow

ABSENT = np.uint64(lib.SHARD_ABSENT)

Stored = str | Sequence[StoredBytes]


class Outcome(enum.IntEnum):
    NOT_DONE = lib.SHARD_NOT_DONE
    UNCHANGED = lib.SHARD_UNCHANGED
    DELETED = lib.SHARD_DELETED
    REWRITTEN = lib.SHARD_REWRITTEN
    APPENDED = lib.SHARD_APPENDED
    CLONED = lib.SHARD_CLONED


class Result(NamedTuple):
    outcome: int
    size: int
    data: Bytes | None  # the new bytes of an object that is not a file


def _run(
    function: Any,
    layout: Layout,
    objects: Sequence[ObjectViews],
    stored: Stored,
    root: str,
    *rest: Any,
) -> None:
    given = Objects(objects, stored)
    call(function, layout.c, given.c, *rest, name=lambda number: f"{root}/{objects[number].key}")


def take_result(result: Any) -> Result:
    data = ffi.buffer(ffi.gc(result.data, lib.shard_free), result.size) if result.data else None
    return Result(result.outcome, result.size, data)


def read(
    layout: Layout, objects: Sequence[ObjectViews], stored: Stored, root: str, options: Options
) -> None:
    versions = ffi.NULL if isinstance(stored, str) else [each.version for each in stored]
    _run(lib.shard_read_versions, layout, objects, stored, root, versions, len(objects), options.c)


def read_cached(
    layout: Layout, part: ObjectViews, stored: StoredBytes, root: str, options: Options
) -> np.ndarray:
    """Reads what the cache has of a version. Says so for each index entry, or for the object."""
    served = np.zeros(max(layout.index_count, 1), bool)
    arguments = (stored.version, options.c, ffi.from_buffer("bool[]", served))
    _run(lib.shard_read_cached, layout, [part], [stored], root, *arguments)
    return served


def write_bytes(
    layout: Layout, part: ObjectViews, old: Bytes | None, root: str, options: Options
) -> Result:
    """What becomes of an object that is not a file. `old` is its bytes, or None."""
    raw = ffi.new("shard_result *")
    try:
        _run(lib.shard_write, layout, [part], [StoredBytes(old)], root, 1, options.c, raw)
    finally:
        result = take_result(raw)  # Ctrl-C may come after the work is done
    return result


def compact(
    layout: Layout, part: ObjectViews, stored: Stored, root: str, options: Options
) -> Result:
    raw = ffi.new("shard_result *")
    _run(lib.shard_compact, layout, [part], stored, root, 1, options.c, raw)
    return take_result(raw)


def repair(
    layout: Layout, part: ObjectViews, stored: Stored, root: str, options: Options
) -> Result:
    raw = ffi.new("shard_result *")
    _run(lib.shard_repair, layout, [part], stored, root, options.c, raw)
    return take_result(raw)


@ffi.def_extern(onerror=keep_exception)
def on_report(user: Any, entry: int, message: Any) -> None:
    ffi.from_handle(user).append((None if entry < 0 else entry, text(message)))


def verify(
    layout: Layout, part: ObjectViews, stored: Stored, root: str, options: Options
) -> list[tuple[int | None, str]]:
    """Each fault's index entry, or None for the whole object, and its cause."""
    faults: list[tuple[int | None, str]] = []
    handle = ffi.new_handle(faults)
    _run(lib.shard_verify, layout, [part], stored, root, options.c, lib.on_report, handle)
    return faults


def covers(layout: Layout, part: ObjectViews, root: str, options: Options) -> bool:
    result = ffi.new("bool *")
    _run(lib.shard_write_covers, layout, [part], [StoredBytes(None)], root, options.c, result)
    return bool(result[0])


def decode_index(layout: Layout, data: Bytes, shard_size: int, where: str) -> np.ndarray:
    """The offset and size of each chunk."""
    entries = np.empty((layout.index_count, 2), np.uint64)
    encoded = borrow(data)
    arguments = (encoded, len(encoded), shard_size, ffi.from_buffer("shard_range[]", entries))
    call(lib.shard_index_decode, layout.c, *arguments, name=lambda _: where)
    return entries


def plan_read(
    layout: Layout, part: ObjectViews, entries: np.ndarray, root: str, max_gap: int, max_size: int
) -> list[range]:
    """The byte ranges that reading it needs."""
    ranges = np.empty((layout.index_count, 2), np.uint64)
    count = ffi.new("size_t *")
    arguments = (max_gap, max_size, ffi.from_buffer("shard_range[]", ranges), count)
    _run(lib.shard_plan_read, layout, [part], [StoredBytes(None, entries)], root, *arguments)
    return _spans(ranges[: count[0]])


def merge_ranges(entries: np.ndarray, max_gap: int) -> list[range]:
    """Sorted byte ranges that hold these offsets and sizes."""
    ranges = entries.astype(np.uint64, order="C")
    count = lib.shard_ranges_merge(
        ffi.from_buffer("shard_range[]", ranges), len(ranges), max_gap, 0
    )
    return _spans(ranges[:count])


def _spans(ranges: np.ndarray) -> list[range]:
    return [range(offset, offset + size) for offset, size in ranges.tolist()]


def encode_index(layout: Layout, entries: np.ndarray) -> bytes:
    given = np.ascontiguousarray(entries, np.uint64).reshape(layout.index_count, 2)
    data = bytearray(layout.index_size)
    lib.shard_index_encode(layout.c, ffi.from_buffer("shard_range[]", given), ffi.from_buffer(data))
    return bytes(data)


def touched_entries(
    layout: Layout, part: ObjectViews, entries: np.ndarray, root: str
) -> np.ndarray:
    """The numbers of the stored chunks that the views touch, in order."""
    step = 1 << 36  # longer than any chunk, so that an offset tells the number
    spread = entries.copy()
    is_stored = entries[:, 0] != np.uint64(lib.SHARD_ABSENT)
    spread[is_stored, 0] = np.flatnonzero(is_stored) * step
    return np.array(
        [span.start // step for span in plan_read(layout, part, spread, root, 0, 1)], int
    )
