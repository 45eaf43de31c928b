"""Looking after an array's objects, one at a time: usage, verify, repair and compact."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyshard import _native
from pyshard._native import ObjectViews, Outcome
from pyshard.engine import ranged_reading
from pyshard.engine.base import Engine
from pyshard.errors import CorruptDataError, StoreError
from pyshard.format.grid import Position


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


def positions(engine: Engine) -> Sequence[Position]:
    """The objects that may exist: those listed or, without a listing, the whole grid."""
    if engine.store.backend.can_list:
        return list(engine.stored_objects())
    return list(itertools.product(*map(range, engine.grid.counts)))


def usage(engine: Engine, position: Position) -> Usage:
    key, layout = engine.grid.key(position), engine.layout
    blob = engine.store.get(key, ranged_reading.index_span(layout, 1))
    if blob is None or not layout.index_count:
        return Usage(blob.size if blob else 0, 0)
    sizes = ranged_reading.decode_index(layout, blob, f"{engine.store}/{key}")[:, 1]
    live = int(sizes[sizes != _native.ABSENT].sum()) + layout.index_size
    return Usage(blob.size, max(blob.size - live, 0))


def _chunk_of(engine: Engine, position: Position, entry: int | None) -> Position | None:
    encoding = engine.metadata.encoding
    if encoding.inner is None:
        return position
    if entry is None:
        return None
    grid = np.floor_divide(encoding.shape, encoding.inner.shape)
    within = np.zeros_like(grid)
    within[list(encoding.order)] = np.unravel_index(entry, [grid[dim] for dim in encoding.order])
    return tuple((position * grid + within).tolist())


def verify(engine: Engine, position: Position) -> list[Fault]:
    key, layout = engine.grid.key(position), engine.fresh_layout()
    try:
        whole = engine.whole_object(key)
    except (StoreError, CorruptDataError) as error:
        return [Fault(key, None, str(error))]
    options = engine.options(engine.state)
    found = _native.verify(layout, ObjectViews(key), whole, str(engine.store), options)
    return [Fault(key, _chunk_of(engine, position, entry), cause) for entry, cause in found]


def compact(engine: Engine, position: Position) -> int:
    """Returns the bytes freed."""
    if not engine.layout.index_count:
        return 0
    if engine.store.folder is None and not usage(engine, position).dead:
        return 0  # known without fetching the shard
    size, result = engine.rework(engine.grid.key(position), _native.compact)
    return 0 if result.outcome == Outcome.UNCHANGED else max(size - result.size, 0)


def repair(engine: Engine, position: Position) -> list[Repair]:
    key = engine.grid.key(position)
    try:
        usage(engine, position)  # only a shard whose index fails is locked or fetched
        return []
    except CorruptDataError:
        pass
    try:
        size, result = engine.rework(key, _native.repair)
    except CorruptDataError as error:
        cause = str(error).removeprefix(f"{engine.store}/{key}: ")
        return [Repair(key, False, f"left as it is: {cause}")]
    if result.outcome == Outcome.UNCHANGED:
        return []
    message = f"rolled back to its last valid index, from {size} to {result.size} bytes"
    return [Repair(key, True, message)]
