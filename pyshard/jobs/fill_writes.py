"""Writing the fill value changes only the objects that are stored, so the others are left out.

What is left is a plain write, with its locks and its guard. An object that another writer creates
after the listing stays, as if that writer had come later.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from pyshard._native import Listed, View
from pyshard.engine.base import Engine
from pyshard.format import boxes, selections
from pyshard.format.boxes import Box
from pyshard.format.grid import ChunkGrid, Position
from pyshard.jobs import listings
from pyshard.jobs.listings import WORTH_LISTING
from pyshard.jobs.occupancy import Occupancy
from pyshard.jobs.sources import same_items

OBJECTS_PER_WRITE = 2048


def _stores_fill(array: Engine) -> bool:
    return array.settings.store_fill or array.metadata.fill_is_null


def _first(values: np.ndarray) -> np.ndarray:
    return values[(0,) * values.ndim + (...,)]


def is_fill(values: np.ndarray, fill: np.ndarray) -> bool:
    """The values may have only some of the fill value's fields."""
    if values.dtype.names:
        return all(same_items(values[name], fill[name]).all() for name in values.dtype.names)
    return bool(same_items(_first(values), fill) and same_items(values, fill).all())


def _coordinates(axis: range | Listed) -> Sequence[int]:
    """In ascending order."""
    if isinstance(axis, Listed):
        return axis.coords  # type: ignore[return-value]
    return axis if axis.step > 0 else axis[::-1]


def _around(view: View) -> Box:
    return tuple(range(low, high + 1) for low, high in selections.bounds_of(view))


def _touched(grid: ChunkGrid, view: View) -> Iterator[Position]:
    def along(dim: int) -> list[int]:
        coordinates, found, at = _coordinates(view.axes[dim]), [], 0
        while at < len(coordinates):
            found.append(grid.edges[dim].position_of(int(coordinates[at])))
            at = bisect.bisect_left(coordinates, grid.edges[dim].span(found[-1]).stop)
        return found

    if not view.points:
        return boxes.positions(tuple(map(along, range(len(view.axes)))))  # type: ignore[arg-type]
    choices = [
        [(grid.edges[dim].position_of(coord),) for coord in axis.coords.tolist()]
        if isinstance(axis, Listed)
        else itertools.repeat(along(dim))
        for dim, axis in enumerate(view.axes)
    ]
    return itertools.chain.from_iterable(map(itertools.product, *choices))


def _parts(grid: ChunkGrid, view: View, positions: set[Position]) -> Iterator[View]:
    """Cuts a write of one value down to some objects."""

    def within(axis: range | Listed, span: range) -> range | Listed:
        coordinates = boxes.items_in(_coordinates(axis), span)
        if isinstance(coordinates, range):
            return coordinates
        count = len(coordinates)
        return Listed(np.asarray(coordinates), np.arange(count)) if count else range(0)

    value, dims = _first(view.buffer), [None] * len(view.axes)
    for position in listings.among(grid.cells_of(_around(view)), positions):
        if all(axes := list(map(within, view.axes, grid.cell(position)))):
            yield View(value, axes, dims)


def _stored_under(array: Engine, view: View) -> np.ndarray | None:
    """Lists the objects for a write of the fill value to many, of which most are absent."""
    if view.points or _stores_fill(array):
        return None
    cells = array.grid.cells_of(_around(view))
    count = math.prod(map(min, map(len, cells), map(len, map(_coordinates, view.axes))))
    if count <= WORTH_LISTING:
        return None
    if not is_fill(selections.without_repeats(view.buffer), array.metadata.fill):
        return None
    rows = listings.listed_in(array, cells, count)
    return None if rows is None or 2 * len(rows) > count else rows


def _may_be_wide(array: Engine, view: View) -> bool:
    """A quick test for a broadcast value that reaches many objects, which every write takes."""
    if view.buffer.size <= WORTH_LISTING or all(view.buffer.strides):
        return False
    if not array.grid.is_regular:
        return True
    count = 1
    for axis, length in zip(view.axes, array.object_shape):  # noqa: B905
        if type(axis) is not range:
            return True
        count *= abs(axis.stop - axis.start) // length + 2
    return count > WORTH_LISTING


def write(array: Engine, views: Sequence[View]) -> None:
    """Like `array.write`."""
    listed = {
        view: rows
        for view in views
        if _may_be_wide(array, view) and (rows := _stored_under(array, view)) is not None
    }
    if not listed:
        return array.write(views)
    # The objects may have gone with their array. If it has shrunk, the plain write says so.
    state = array.refresh() if array.state.guard else array.state
    grid, whole = state.grid, boxes.whole(state.metadata.shape)
    if array.settings.bounded and not all(boxes.holds(whole, _around(view)) for view in listed):
        return array.write(views)

    def write_to(positions: set[Position], some: Sequence[View]) -> None:
        parts = (_parts(grid, view, positions) if view in listed else [view] for view in some)
        array.write([part for each in parts for part in each])

    # Each object takes all of a batch's writes in one step, and in their order.
    shared = {each for view in views if view not in listed for each in _touched(grid, view)}
    # A request that got no answer could still create an object, unless one is stored in its way.
    shared.update(filter(None, map(grid.position, array.store.stray_keys())))
    write_to(shared, views)
    stored = listings.positions_of(listings.in_order(np.concatenate(list(listed.values()))))
    for batch in listings.in_batches(stored, OBJECTS_PER_WRITE):
        if positions := set(batch) - shared:
            write_to(positions, list(listed))


def changes(array: Engine, values: np.ndarray, box: Box, is_fresh: bool) -> list[View]:
    """Returns the views that store a job's tile. They leave out the absent objects that would get
    only the fill value, since each costs a request. Nothing is stored there yet if `is_fresh`."""
    grid, fill, whole = array.grid, array.metadata.fill, [selections.view_of(values, box)]
    if array.store.folder is not None or _stores_fill(array):
        return whole
    parts = {each: boxes.overlap(grid.cell(each), box) for each in grid.touched(box)}
    blank = {each for each, part in parts.items() if is_fill(values[boxes.key_of(part, box)], fill)}
    if blank and not is_fresh:
        stored = Occupancy(array).objects_in(box)
        blank = set() if stored is None else blank.difference(stored)
    blank.difference_update(map(grid.position, array.store.stray_keys()))
    if not blank:
        return whole
    needed = (part for each, part in parts.items() if each not in blank)
    return [selections.view_of(values[boxes.key_of(part, box)], part) for part in needed]
