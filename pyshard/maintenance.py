"""Looking after an array's objects, one at a time: usage, verify, repair and compact."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pyshard import _native, ranged_reading, writing
from pyshard._native import Outcome, Result, Source
from pyshard.errors import CorruptDataError, StaleMetadataError, StoreError
from pyshard.stored import Position, StoredArray
from pyshard.stores.backend import until_no_conflict


class Usage(NamedTuple):
    stored: int
    dead: int


class Fault(NamedTuple):
    """Something that `verify` found. `chunk` is its place in the array's grid of chunks, or None
    if a shard is unreadable as a whole."""

    key: str
    chunk: tuple[int, ...] | None
    message: str

    def __str__(self) -> str:
        return f"{self.key}: {self.message}"


class Repair(NamedTuple):
    """What `repair` did to a shard with an invalid index, or why it left it alone."""

    key: str
    repaired: bool
    message: str

    def __str__(self) -> str:
        return f"{self.key}: {self.message}"


def usage(stored: StoredArray, position: Position) -> Usage:
    key, layout = stored.job(position).key, stored.layout
    blob = stored.store._get(key, ranged_reading.index_span(layout, 1))
    if blob is None or not layout.index_count:
        return Usage(blob.size if blob else 0, 0)
    sizes = ranged_reading.decode_index(layout, blob, f"{stored.store}/{key}")[:, 1]
    live = int(sizes[sizes != _native.ABSENT].sum()) + layout.index_size
    return Usage(blob.size, max(blob.size - live, 0))


def _chunk_of(stored: StoredArray, position: Position, entry: int | None) -> Position | None:
    encoding = stored.metadata.encoding
    if encoding.inner is None:
        return position
    if entry is None:
        return None
    grid = np.floor_divide(encoding.shape, encoding.inner.shape)
    within = np.zeros_like(grid)
    within[list(encoding.order)] = np.unravel_index(entry, [grid[dim] for dim in encoding.order])
    return tuple((position * grid + within).tolist())


def verify(stored: StoredArray, position: Position) -> list[Fault]:
    job, layout = stored.job(position), stored.layout_for(stored.new_table())
    try:
        source = stored.whole_source(job.key)
    except (StoreError, CorruptDataError) as error:
        return [Fault(job.key, None, str(error))]
    found = _native.verify(layout, job, source, str(stored.store), stored.options)
    return [Fault(job.key, _chunk_of(stored, position, entry), cause) for entry, cause in found]


def _rework(
    stored: StoredArray, position: Position, operation: Callable[..., Result]
) -> tuple[int, Result]:
    """Applies one of libshard's operations to an object. Returns its old size and the result."""
    store, job = stored.store, stored.job(position)
    layout = stored.layout_for(stored.new_table())

    def attempt() -> tuple[int, Result]:
        blob = store._get(job.key)
        result = operation(layout, job, [Source(blob and blob.data)], str(store), stored.options)
        writing.publish(stored, job.key, result, blob and blob.version)
        return blob.size if blob else 0, result

    if store._folder is None:
        return until_no_conflict(attempt, f"{store}/{job.key}")  # type: ignore[no-any-return]
    path = f"{store._folder}/{job.key}"
    while True:
        size = os.path.getsize(path) if os.path.exists(path) else 0
        try:
            return size, operation(layout, job, store._folder, str(store), stored.options)
        except StaleMetadataError:
            stored = writing.refreshed(stored)


def compact(stored: StoredArray, position: Position) -> int:
    """Returns the bytes freed."""
    if not stored.layout.index_count:
        return 0
    if stored.store._folder is None and not usage(stored, position).dead:
        return 0  # known without fetching the shard
    size, result = _rework(stored, position, _native.compact)
    return 0 if result.outcome == Outcome.UNCHANGED else max(size - result.size, 0)


def repair(stored: StoredArray, position: Position) -> list[Repair]:
    key = stored.job(position).key
    try:
        usage(stored, position)  # only a shard whose index fails is locked or fetched
        return []
    except CorruptDataError:
        pass
    try:
        size, result = _rework(stored, position, _native.repair)
    except CorruptDataError as error:
        cause = str(error).removeprefix(f"{stored.store}/{key}: ")
        return [Repair(key, False, f"left as it is: {cause}")]
    if result.outcome == Outcome.UNCHANGED:
        return []
    message = f"rolled back to its last valid index, from {size} to {result.size} bytes"
    return [Repair(key, True, message)]
