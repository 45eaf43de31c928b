"""Looking after an array's objects, one at a time: usage, verify, repair and compact."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyshard import _native
from pyshard._native import ObjectViews, Outcome
from pyshard.engine import node_documents, ranged_reads, v2_separator
from pyshard.engine.base import Engine
from pyshard.engine.node_documents import Node
from pyshard.errors import CorruptDataError, LimitError, StoreError, UnfinishedError
from pyshard.format import boxes, marks
from pyshard.format.boxes import Box
from pyshard.format.documents import Document
from pyshard.format.grid import Position
from pyshard.format.metadata import portability
from pyshard.stores import Location

MAX_PROBES = 1 << 20  # chunks or shards of one array to look for in a store without a listing

_UNFINISHED_REBUILD = (
    f"it is unfinished (its attribute {marks.REBUILD_ATTRIBUTE!r}): a downsample into it "
    "was interrupted, and some of its values are missing or old. Run that downsample again"
)


class Usage(NamedTuple):
    stored: int
    dead: int


class Fault(NamedTuple):
    """Something that `verify` found. `chunk` is its place in the array's grid of chunks, or None
    if a shard is unreadable as a whole, or the fault is in the array's document."""

    key: str
    chunk: tuple[int, ...] | None
    message: str

    def __str__(self) -> str:
        return f"{self.key}: {self.message}"


class Repair(NamedTuple):
    """What `repair` did to a shard or to the document, or why it left it alone."""

    key: str
    repaired: bool
    message: str

    def __str__(self) -> str:
        return f"{self.key}: {self.message}"


def positions(engine: Engine) -> Sequence[Position]:
    """The objects that may exist: those listed or, without a listing, the whole grid."""
    if engine.store.can_list:
        found = list(engine.stored_objects())
    else:
        found = list(possible_positions(engine.store, boxes.whole(engine.grid.counts)))
    if engine.state.guard:
        engine.refresh()  # the objects may have gone with their array
    return found


def possible_positions(store: Location, cells: Box) -> Iterator[Position]:
    """A box of the grid, for a store in which each object must be looked for."""
    if (count := boxes.size_of(cells)) > MAX_PROBES:
        raise LimitError(
            f"{store}: it cannot be listed, and its {count} possible files exceed the limit of "
            f"{MAX_PROBES} to look for"
        )
    return boxes.positions(cells) if count else iter(())


def is_marked_unfinished(attributes: Mapping[str, object]) -> bool:
    """An array that is computed again in place has an attribute meanwhile."""
    mark = attributes.get(marks.REBUILD_ATTRIBUTE)
    return isinstance(mark, dict) and "job" in mark


def check_finished(node: Node) -> None:
    if is_marked_unfinished(node_documents.read_attributes(node)):
        raise UnfinishedError(f"{node.store}: {_UNFINISHED_REBUILD}")


def _separators(engine: Engine) -> set[str]:
    """Returns the separators in the keys of a v2 array whose document names none."""
    if engine.metadata.keys_are_announced:
        return set()
    if engine.store.can_list:
        return set(v2_separator.separators_in(engine.store.keys(), len(engine.object_shape)))
    return {engine.grid.separator}


def verify_document(engine: Engine) -> list[Fault]:
    """Finds where other readers would see something else in the array than pyshard does, or would
    take it for finished."""
    messages = portability.differences(engine.node.document, engine.metadata)
    if is_marked_unfinished(node_documents.read_attributes(engine.node)):
        messages.append(_UNFINISHED_REBUILD)
    if "/" in (separators := _separators(engine)):
        found = "only some of its keys are nested" if "." in separators else "its keys are nested"
        messages.append(
            f"it has no 'dimension_separator', and {found}, so other readers take those chunks "
            "for the fill value"
        )
    return [Fault(engine.node.key, None, message) for message in messages]


def mended_document(engine: Engine) -> Document | None:
    """Returns a document without the faults of `verify_document`, if the chunks allow one."""
    document = engine.node.document
    if is_marked_unfinished(node_documents.read_attributes(engine.node)):
        return None
    if portability.differences(document, engine.metadata):
        return portability.mended(document, engine.metadata)
    return document | {"dimension_separator": "/"} if _separators(engine) == {"/"} else None


def usage(engine: Engine, position: Position) -> Usage:
    key, layout = engine.grid.key(position), engine.layout_at(position)
    blob = engine.store.get(
        key, ranged_reads.index_span(layout, 1), None, ranged_reads.object_limit(engine)
    )
    if blob is None:
        engine.check_absent([key])
        return Usage(0, 0)
    if not layout.index_count:
        return Usage(blob.size, 0)
    sizes = ranged_reads.decode_index(layout, blob, f"{engine.store}/{key}")[:, 1]
    live = int(sizes[sizes != _native.ABSENT].sum()) + layout.index_size
    return Usage(blob.size, max(blob.size - live, 0))


def _chunk_of(engine: Engine, position: Position, entry: int | None) -> Position | None:
    encoding = engine.encoding
    if encoding.inner is None:
        return position
    if entry is None:
        return None
    grid = np.floor_divide(boxes.shape_of(engine.grid.cell(position)), encoding.inner.shape)
    within = np.zeros_like(grid)
    within[list(encoding.order)] = np.unravel_index(entry, [grid[dim] for dim in encoding.order])
    first = np.floor_divide(engine.grid.origin(position), encoding.inner.shape)
    return tuple((first + within).tolist())


def verify(engine: Engine, position: Position) -> list[Fault]:
    key, layout = engine.grid.key(position), engine.layout_at(position)
    try:
        whole = engine.whole_object(position)
    except (StoreError, CorruptDataError) as error:
        return [Fault(key, None, str(error))]
    options = engine.options(engine.state)
    found = _native.verify(layout, ObjectViews(key), whole, engine.store.name, options)
    return [Fault(key, _chunk_of(engine, position, entry), cause) for entry, cause in found]


def compact(engine: Engine, position: Position) -> int:
    """Returns the bytes freed."""
    if not engine.layout_at(position).index_count:
        return 0
    if not engine.writes_in_place and not usage(engine, position).dead:
        return 0  # known without fetching the shard
    size, result = engine.rework(position, _native.compact)
    return 0 if result.outcome == Outcome.UNCHANGED else max(size - result.size, 0)


def repair(engine: Engine, position: Position) -> list[Repair]:
    key = engine.grid.key(position)
    try:
        usage(engine, position)  # only a shard whose index fails is locked or fetched
        return []
    except CorruptDataError:
        pass
    try:
        size, result = engine.rework(position, _native.repair)
    except CorruptDataError as error:
        cause = str(error).removeprefix(f"{engine.store}/{key}: ")
        return [Repair(key, False, f"left as it is: {cause}")]
    if result.outcome == Outcome.UNCHANGED:
        return []
    message = f"rolled back to its last valid index, from {size} to {result.size} bytes"
    return [Repair(key, True, message)]
