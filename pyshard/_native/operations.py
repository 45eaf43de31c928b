"""libshard's functions. `root` is how the store is named in errors."""

import contextlib
import enum
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard._native._shard import ffi, lib
from pyshard._native.calls import Options, call, keep_exception, text
from pyshard._native.layout import Layout
from pyshard._native.objects import Job, Objects, Source, borrow
from pyshard.errors import StaleMetadataError

ABSENT = np.uint64(lib.SHARD_ABSENT)

Sources = str | Sequence[Source]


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
    data: Any  # the new bytes of an object that is not a file


def _run(
    function: Any, layout: Layout, jobs: Sequence[Job], sources: Sources, root: str, *rest: Any
) -> None:
    objects = Objects(jobs, sources)
    call(function, layout.c, objects.c, *rest, name=lambda number: f"{root}/{jobs[number].key}")


def take_result(result: Any) -> Result:
    data = ffi.buffer(ffi.gc(result.data, lib.shard_free), result.size) if result.data else None
    return Result(result.outcome, result.size, data)


def read(
    layout: Layout, jobs: Sequence[Job], sources: Sources, root: str, options: Options
) -> None:
    _run(lib.shard_read, layout, jobs, sources, root, len(jobs), options.c)


def write_files(layout: Layout, jobs: Sequence[Job], folder: str, options: Options) -> list[Job]:
    """Returns the jobs that were not done because the options' guard no longer holds."""
    raw = ffi.new("shard_result[]", len(jobs))
    try:
        _run(lib.shard_write, layout, jobs, folder, folder, len(jobs), options.c, raw)
    except StaleMetadataError:
        return [job for job, result in zip(jobs, raw, strict=True) if not result.outcome]
    return []


def write_bytes(layout: Layout, job: Job, old: Any, root: str, options: Options) -> Result:
    """What becomes of an object that is not a file. `old` is its bytes, or None."""
    raw = ffi.new("shard_result *")
    try:
        _run(lib.shard_write, layout, [job], [Source(old)], root, 1, options.c, raw)
    finally:
        result = take_result(raw)  # Ctrl-C may come after the work is done
    return result


def compact(layout: Layout, job: Job, sources: Sources, root: str, options: Options) -> Result:
    raw = ffi.new("shard_result *")
    _run(lib.shard_compact, layout, [job], sources, root, 1, options.c, raw)
    return take_result(raw)


def repair(layout: Layout, job: Job, sources: Sources, root: str, options: Options) -> Result:
    raw = ffi.new("shard_result *")
    _run(lib.shard_repair, layout, [job], sources, root, options.c, raw)
    return take_result(raw)


@ffi.def_extern(onerror=keep_exception)
def on_report(user: Any, entry: int, message: Any) -> None:
    ffi.from_handle(user).append((None if entry < 0 else entry, text(message)))


def verify(
    layout: Layout, job: Job, sources: Sources, root: str, options: Options
) -> list[tuple[int | None, str]]:
    """Each fault's index entry, or None for the whole object, and its cause."""
    faults: list[tuple[int | None, str]] = []
    handle = ffi.new_handle(faults)
    _run(lib.shard_verify, layout, [job], sources, root, options.c, lib.on_report, handle)
    return faults


def covers(layout: Layout, job: Job, root: str, options: Options) -> bool:
    result = ffi.new("bool *")
    _run(lib.shard_write_covers, layout, [job], [Source(None)], root, options.c, result)
    return bool(result[0])


def decode_index(layout: Layout, data: Any, shard_size: int, where: str) -> np.ndarray:
    """The offset and size of each chunk."""
    entries = np.empty((layout.index_count, 2), np.uint64)
    encoded = borrow(data)
    arguments = (encoded, len(encoded), shard_size, ffi.from_buffer("shard_range[]", entries))
    call(lib.shard_index_decode, layout.c, *arguments, name=lambda _: where)
    return entries


def plan_read(
    layout: Layout, job: Job, entries: np.ndarray, root: str, max_gap: int, max_size: int
) -> list[range]:
    """The byte ranges that a job needs."""
    ranges = np.empty((layout.index_count, 2), np.uint64)
    count = ffi.new("size_t *")
    arguments = (max_gap, max_size, ffi.from_buffer("shard_range[]", ranges), count)
    _run(lib.shard_plan_read, layout, [job], [Source(None, entries)], root, *arguments)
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


@contextlib.contextmanager
def locked(path: str, options: Options) -> Iterator[Callable[[bytes | None], None]]:
    """Holds a file's lock. Gives a function that replaces the file or, with None, deletes it."""
    lock = ffi.new("shard_lock **")

    def replace(data: bytes | None) -> None:
        pointer = ffi.NULL if data is None else ffi.from_buffer(data)
        size = len(data or b"")
        call(lib.shard_lock_replace, lock[0], pointer, size, options.c, name=lambda _: path)

    try:
        call(lib.shard_lock_acquire, os.fsencode(path), options.c, lock, name=lambda _: path)
        yield replace
    finally:
        lib.shard_lock_release(lock[0])
