"""Changes an array's shape.

Whoever does so holds the array's *claim*, a lock, where the store has locks. An append stores its
rows and then publishes the shape. Growing first clears what comes into view, since a killed append
or another tool may have left data there. Shrinking stores the shape and then clears what is cut
off.

An object store has no lock that ends with its holder, and a claim that another writer could take
over would let a late upload land on that writer's rows. There the new shape is itself the claim,
so readers may see the rows blank until they are stored.
"""

import contextlib
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from pyshard._native import View
from pyshard.engine import nodes
from pyshard.engine.base import CLAIM, KEEP_ALL, Engine, Reach, State
from pyshard.engine.nodes import Node
from pyshard.errors import ConflictError, PyshardError, StaleMetadataError, StoreError
from pyshard.format import boxes, new_documents
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document
from pyshard.format.grid import Position
from pyshard.format.model import MAX_EXTENT
from pyshard.format.selections import view_of
from pyshard.hierarchy import claims, consolidated

MAX_PROBES = 256  # with more objects to look for, a listing may be quicker
OBJECTS_PER_WRITE = 2048

T = TypeVar("T")


def _beyond(engine: Engine, shape: Shape, reach: Shape, dims: Sequence[int]) -> Iterable[Position]:
    """The objects within `reach` that may hold data past `shape` along any of `dims`."""
    first, counts = engine.grid.position_of(shape), engine.grid.counts_for(reach)
    slabs = [[range(first[d] * (d == dim), n) for d, n in enumerate(counts)] for dim in dims]
    # Whichever is fewer: the objects that there are, or those that there could be.
    probes = sum(math.prod(map(len, slab)) for slab in slabs)
    if probes > MAX_PROBES:
        stored = list(itertools.islice(engine.stored_positions(), min(probes, sys.maxsize)))
        if len(stored) < probes:
            return [each for each in stored if any(each[d] >= first[d] for d in dims)]
    return sorted({position for slab in slabs for position in itertools.product(*slab)})


def clear_beyond(engine: Engine, state: State, reach: Shape) -> None:
    """Writes the fill value from the array's end out to `reach`, unless `state` is stale."""
    shape, fill = state.metadata.shape, state.metadata.fill
    dims = [dim for dim in range(len(reach)) if reach[dim] > shape[dim]]
    outside = [
        tuple(range(n * (d == dim), MAX_EXTENT) for d, n in enumerate(shape)) for dim in dims
    ]
    parts = (
        boxes.overlap(box, state.grid.cell(position))
        for position in _beyond(engine, shape, reach, dims)
        for box in outside
    )
    views = (View(fill, part, [None] * len(shape)) for part in parts if all(part))
    while batch := list(itertools.islice(views, OBJECTS_PER_WRITE)):
        engine.prepare_write(batch, store_fill=False)(state, KEEP_ALL)


def _clear_cut_off(engine: Engine, reach: Shape) -> None:
    while True:
        try:
            return clear_beyond(engine, engine.state, reach)
        except StaleMetadataError:
            engine.refresh()


def publish_shape(
    engine: Engine, choose: Callable[[State], Shape], repeatable: bool = True
) -> tuple[Shape, Shape]:
    """Stores a shape that is a function of the array as it is now. Returns the old and the new."""
    before = after = engine.metadata.shape

    def change(node: Node) -> Document:
        nonlocal before, after
        state = engine.adopt(node)
        before, after = state.metadata.shape, choose(state)
        return new_documents.resized(node.document, state.metadata, after)

    engine.adopt(nodes.update(engine.node, change, engine.settings, repeatable))
    return before, after


def _claimed(engine: Engine, action: Callable[[], T]) -> T:
    result = claims.briefly(engine, action)
    consolidated.renew(engine.store, engine.node.zarr_format, engine.settings)
    return result


def _checked(shape: Shape) -> Shape:
    if any(length > MAX_EXTENT for length in shape):
        raise ValueError(f"the shape {shape} exceeds the limit of 2**62 in a dimension")
    return shape


def resize(engine: Engine, shape: Shape, only_grow: bool = False) -> None:
    # Such a store hides the chunks beyond the shape, so they are cleared while they are within it.
    hides_chunks = engine.store.backend.documents_first
    reach = (0,) * len(shape)  # the largest shape seen, as a stored change may be repeated

    def clear(state: State, kept: Shape, out_to: Shape) -> None:
        kept = tuple(map(min, kept, out_to))
        clear_beyond(engine, state._replace(metadata=state.metadata._replace(shape=kept)), out_to)

    def cleared(state: State) -> Shape:
        nonlocal reach
        reach = tuple(map(max, reach, state.metadata.shape))
        new = tuple(map(max, shape, state.metadata.shape)) if only_grow else shape
        try:
            if hides_chunks:
                clear(state, new, state.metadata.shape)
            else:
                clear_beyond(engine, state, new)
        except StaleMetadataError:
            raise ConflictError(f"{state.node.where}: another writer changed it") from None
        return new

    def change() -> None:
        before, after = publish_shape(engine, cleared)
        if hides_chunks:
            clear(engine.state, before, after)
        else:
            _clear_cut_off(engine, reach)

    _checked(shape)
    _claimed(engine, change)


def extended(shape: Shape, added: Shape, axis: int) -> Shape:
    if shape[:axis] + shape[axis + 1 :] != added[:axis] + added[axis + 1 :]:
        raise ValueError(
            f"cannot append shape {added} to shape {shape}: they must agree except along "
            f"axis {axis}"
        )
    return _checked((*shape[:axis], shape[axis] + added[axis], *shape[axis + 1 :]))


def publish_growth(engine: Engine, before: Shape, grown: Shape) -> None:
    """For the holder of the claim, once the rows are stored."""

    def choose(state: State) -> Shape:
        if state.metadata.shape not in (before, grown):
            raise StoreError(
                f"{engine.store}: a writer that takes no lock changed its shape to "
                f"{state.metadata.shape}, so the new rows were not added"
            )
        return grown

    publish_shape(engine, choose)


def append(engine: Engine, data: np.ndarray, axis: int) -> Shape:
    """Returns the shape that ends with these rows."""

    def store_rows(before: Shape, grown: Shape, reach: Reach | None) -> None:
        box = tuple(range(before[d] * (d == axis), length) for d, length in enumerate(grown))
        if data.size:
            engine.write([view_of(data, box)], reach)

    def rows_first() -> Shape:
        before = engine.refresh().metadata.shape
        grown = extended(before, data.shape, axis)
        try:
            store_rows(before, grown, Reach(grown, is_claimed=True))
            publish_growth(engine, before, grown)
        except BaseException:
            with contextlib.suppress(PyshardError):  # other libraries would show what is left
                clear_beyond(engine, engine.refresh(), grown)
            raise
        return grown

    def shape_first() -> Shape:
        before, grown = publish_shape(
            engine, lambda now: extended(now.metadata.shape, data.shape, axis), repeatable=False
        )
        try:
            store_rows(before, grown, None)
        except BaseException:
            with contextlib.suppress(PyshardError):  # unless others have built on the room
                publish_shape(
                    engine,
                    lambda s: before if s.metadata.shape == grown else s.metadata.shape,
                    False,
                )
                _clear_cut_off(engine, grown)
            raise
        return grown

    return _claimed(engine, rows_first if engine.store.lock(CLAIM) else shape_first)
