"""Changes an array's shape.

Whoever does so holds a claim on the array. An append stores its rows and then publishes the shape.
Growing first clears what comes into view, since a killed append or another tool may have left data
there. Shrinking stores the shape and then clears what is cut off.

Icechunk hides the chunks beyond an array's shape, so there the order is the other way round. Nobody
outside the session sees the steps.
"""

import contextlib
import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from pyshard._native import View
from pyshard.engine import claims, node_documents
from pyshard.engine.base import Engine, State, WriteScope
from pyshard.engine.claims import Claim, Purpose
from pyshard.engine.node_documents import Node
from pyshard.errors import (
    ConflictError,
    MetadataError,
    PyshardError,
    StaleMetadataError,
    StoreError,
)
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.documents import Document
from pyshard.format.grid import Position
from pyshard.format.metadata import new_documents
from pyshard.format.model import MAX_EXTENT
from pyshard.format.selections import view_of
from pyshard.nodes import consolidated

MAX_PROBES = 256  # with more objects to look for, a listing may be quicker
OBJECTS_PER_WRITE = 2048

T = TypeVar("T")


def _from_along(axis: int, start: int, shape: Sequence[int]) -> Box:
    """Returns the part of a shape from `start` on along one axis."""
    return tuple(range(start if dim == axis else 0, stop) for dim, stop in enumerate(shape))


def _beyond(engine: Engine, shape: Shape, reach: Shape, dims: Sequence[int]) -> Iterable[Position]:
    """The objects within `reach` that may hold data past `shape` along any of `dims`."""
    first, counts = engine.grid.position_of(shape), engine.grid.counts_for(reach)
    slabs = [_from_along(dim, first[dim], counts) for dim in dims]
    # Whichever is fewer: the objects that there are, or those that there could be.
    probes = sum(math.prod(map(len, slab)) for slab in slabs)
    if probes > MAX_PROBES:
        stored = list(itertools.islice(engine.stored_positions(), min(probes, sys.maxsize)))
        if len(stored) < probes:
            return [each for each in stored if any(each[d] >= first[d] for d in dims)]
    return sorted({position for slab in slabs for position in itertools.product(*slab)})


def scope_of(claim: Claim, bounds: Shape | None) -> WriteScope:
    return WriteScope(bounds, claim.check, follows_a_stall=claim.follows_a_stall)


def _clear_beyond(
    engine: Engine, claim: Claim, state: State, reach: Shape, store_fill: bool = False
) -> None:
    """Writes the fill value from the array's end out to `reach`, unless `state` is stale."""
    shape, fill = state.metadata.shape, state.metadata.fill
    dims = [dim for dim in range(len(reach)) if reach[dim] > shape[dim]]
    outside = [_from_along(dim, shape[dim], (MAX_EXTENT,) * len(shape)) for dim in dims]
    parts = (
        boxes.overlap(box, state.grid.cell(position))
        for position in _beyond(engine, shape, reach, dims)
        for box in outside
    )
    views = (View(fill, part, [None] * len(shape)) for part in parts if all(part))
    while batch := list(itertools.islice(views, OBJECTS_PER_WRITE)):
        engine.prepare_write(batch, store_fill)(state, WriteScope(None, claim.check))


def _clear_cut_off(engine: Engine, claim: Claim, reach: Shape) -> None:
    while True:
        try:
            return _clear_beyond(engine, claim, engine.state, reach)
        except StaleMetadataError:
            engine.refresh()


def _stored_extent(engine: Engine) -> Shape:
    """How far the objects reach. Without a listing, as far as those at the array's edge do."""
    extent = tuple(length + 1 for length in engine.metadata.shape)
    if engine.store.can_list:
        for position in engine.stored_positions():
            extent = tuple(map(max, extent, (start + 1 for start in engine.grid.origin(position))))
    return tuple(min(length, MAX_EXTENT) for length in extent)


def _publish_shape(
    engine: Engine, claim: Claim, choose: Callable[[State], Shape], durable: bool = False
) -> tuple[Shape, Shape]:
    """Stores a shape that is a function of the array as it is now. Returns the old and the new."""
    before = after = engine.metadata.shape

    def change(node: Node) -> Document:
        nonlocal before, after
        state = engine.adopt(node)
        before, after = state.metadata.shape, choose(state)
        claim.check()  # a takeover from here on changes the document, and so fails this update
        return new_documents.resized(node.document, state.metadata, after)

    settings = engine.settings._replace(durable=durable or engine.settings.durable)
    engine.adopt(node_documents.update(engine.node, change, settings))
    return before, after


def _renew_copies(engine: Engine) -> None:
    consolidated.renew(engine.store, engine.node.zarr_format, engine.settings)


def _claimed(engine: Engine, action: Callable[[Claim], T]) -> T:
    if engine.store.has_locks:
        engine.refresh()  # a lock would bring back the folder of a deleted array
    claim = Claim(engine.store, engine.settings, Purpose.SHAPE)

    def run() -> T:
        claims.check_not_moving(engine.refresh().node, engine.settings)
        return action(claim)

    return claim.run(run)


def _checked(shape: Shape) -> Shape:
    if any(length > MAX_EXTENT for length in shape):
        raise ValueError(f"the shape {shape} exceeds the limit of 2**62 in a dimension")
    return shape


def resize(
    engine: Engine, shape: Shape, only_grow: bool = False, seen: Shape | None = None
) -> None:
    """It refuses to cut off anything beyond the shape that its caller has `seen`."""
    hides_chunks = engine.store.needs_documents_first
    known = engine.metadata.shape if seen is None else seen

    def change(claim: Claim) -> None:
        reach = found = engine.metadata.shape

        def clear(state: State, kept: Shape, out_to: Shape) -> None:
            metadata = state.metadata._replace(shape=tuple(map(min, kept, out_to)))
            _clear_beyond(
                engine, claim, state._replace(metadata=metadata), out_to, claim.follows_a_stall
            )

        def cleared(state: State) -> Shape:
            nonlocal reach
            stored = state.metadata.shape
            reach = tuple(map(max, reach, stored))
            new = tuple(map(max, shape, stored)) if only_grow else shape
            if any(max(a, b) < length for a, b, length in zip(new, known, stored, strict=True)):
                raise MetadataError(
                    f"{engine.store}: another writer has grown it from {known} to {stored}, and "
                    f"resizing it to {new} would cut that off; call refresh() first"
                )
            try:
                if hides_chunks:  # what is cut off, while it can still be reached
                    clear(state, new, stored)
                else:  # what comes into view
                    clear(state, stored, new)
            except StaleMetadataError:
                raise ConflictError(f"{state.node.where}: another writer changed it") from None
            return new

        is_shrink = not only_grow and any(map(operator.lt, shape, found))
        before, after = _publish_shape(engine, claim, cleared, durable=is_shrink)
        try:
            _renew_copies(engine)  # or their readers would take what is cleared for the fill value
        finally:
            if hides_chunks:
                clear(engine.state, before, after)
            elif found == shape and not only_grow:  # it repeats one that may have failed half way
                _clear_cut_off(engine, claim, _stored_extent(engine))
            else:
                _clear_cut_off(engine, claim, reach)

    _checked(shape)
    _claimed(engine, change)


def extended(shape: Shape, added: Shape, axis: int) -> Shape:
    if shape[:axis] + shape[axis + 1 :] != added[:axis] + added[axis + 1 :]:
        raise ValueError(
            f"cannot append shape {added} to shape {shape}: they must agree except along "
            f"axis {axis}"
        )
    return _checked((*shape[:axis], shape[axis] + added[axis], *shape[axis + 1 :]))


def publish_growth(engine: Engine, claim: Claim, before: Shape, grown: Shape) -> None:
    """For the holder of the claim, once the rows are stored."""

    def choose(state: State) -> Shape:
        if state.metadata.shape not in (before, grown):
            claim.check()
            raise StoreError(
                f"{engine.store}: a writer that takes no claim changed its shape to "
                f"{state.metadata.shape}, so the new rows were not added"
            )
        return grown

    _publish_shape(engine, claim, choose)


def store_rows(engine: Engine, claim: Claim, data: np.ndarray, axis: int, start: int) -> None:
    """For the holder of the claim: stores and syncs rows that the shape does not show yet."""
    shape = engine.metadata.shape
    grown = extended((*shape[:axis], start, *shape[axis + 1 :]), data.shape, axis)
    if data.size:
        engine.write([view_of(data, _from_along(axis, start, grown))], scope_of(claim, grown))


def clear_rows(engine: Engine, claim: Claim, grown: Shape) -> None:
    """Removes rows that will not be published. Other libraries would show them after a resize."""
    _clear_beyond(engine, claim, engine.refresh(), grown)


def append(engine: Engine, data: np.ndarray, axis: int) -> Shape:
    """Returns the shape that ends with these rows."""

    def add_rows(claim: Claim) -> Shape:
        before = engine.metadata.shape
        grown = extended(before, data.shape, axis)
        is_shape_first = engine.store.needs_documents_first
        try:
            if is_shape_first:
                publish_growth(engine, claim, before, grown)
            store_rows(engine, claim, data, axis, before[axis])
            if not is_shape_first:
                publish_growth(engine, claim, before, grown)
        except BaseException:
            with contextlib.suppress(PyshardError):
                if is_shape_first:
                    _publish_shape(engine, claim, lambda _: before)
                clear_rows(engine, claim, grown)
            raise
        return grown

    shape = _claimed(engine, add_rows)
    _renew_copies(engine)
    return shape
