"""Selections of an array's items: how they compose, and how they become views for libshard."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyshard._native import Listed, View
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.runs import Runs, runs_in

Axis = range | np.ndarray | Runs


class Selection:
    """Which items of an array a key selects, and where each lies in the result.

    Each of `axes` is a range, a list of coordinates or runs of them, along one dimension of the
    result. With `points`, they are instead arrays of the result's dimensions, which broadcast to
    its shape.
    """

    __slots__ = ("axes", "dims", "has_lists", "points", "scalar", "shape")

    def __init__(
        self,
        shape: Shape,
        axes: Sequence[Axis],
        dims: Sequence[int | None],
        has_lists: bool = False,
        points: bool = False,
        scalar: bool = False,
    ) -> None:
        self.shape = shape  # of the result
        self.axes: Sequence[Any] = axes  # one for each dimension of the array
        self.dims = dims  # each axis's dimension in the result
        self.has_lists, self.points = has_lists, points  # either means that not all are ranges
        self.scalar = scalar

    def view(self, buffer: np.ndarray) -> View:
        """`buffer` has the result's shape. For reading points it must be contiguous."""
        if not self.has_lists:
            return View(buffer, self.axes, self.dims)
        if self.points:
            return self._view_of_points(buffer)
        return View(buffer, list(map(_for_view, self.axes)), self.dims)

    def views(self, buffer: np.ndarray) -> list[View]:
        """Like `view`, with one for each run, so that no coordinate of theirs is listed."""
        if not self.has_lists or Runs not in map(type, self.axes):
            return [self.view(buffer)]
        choices = [
            list(axis.parts()) if isinstance(axis, Runs) else [(_for_view(axis), slice(None))]
            for axis in self.axes
        ]
        views, key = [], [slice(None)] * buffer.ndim
        for parts in itertools.product(*choices):
            for dim, (_, places) in zip(self.dims, parts, strict=True):
                if dim is not None:
                    key[dim] = places
            views.append(View(buffer[tuple(key)], [axis for axis, _ in parts], self.dims))
        return views

    def _view_of_points(self, buffer: np.ndarray) -> View:
        """Lists the points of only those dimensions that need it, as y and x do in a[:, y, x]."""
        shape = self.shape
        if not buffer.size:
            return View(buffer, [range(0)] * len(self.axes), [None] * len(self.axes))
        along = {dim: self.axis_along(dim) for dim, length in enumerate(shape) if length != 1}
        dim_of = {axis: dim for dim, axis in along.items() if axis is not None}
        if len(dim_of) == len(along):  # each array has a dimension of its own, as with np.ix_
            flat = [each.ravel() for each in self.axes]
            axes = [_as_range(each) or _for_view(each) for each in flat]
            return View(buffer, axes, list(map(dim_of.get, range(len(axes)))))

        ranges = {dim: _as_range(self.axes[axis].ravel()) for axis, dim in dim_of.items()}
        if len(dim_of) == len(self.axes):  # no other axis is left to hold the points
            ranges = {}
        joint = [dim for dim in along if not ranges.get(dim)]
        first, end = joint[0], joint[-1] + 1  # these dimensions become one
        spread = (1,) * first + shape[first:end] + (1,) * (len(shape) - end)
        places = np.arange(math.prod(spread))
        axes, dims = [], []
        for axis, coords in enumerate(self.axes):
            dim = dim_of.get(axis, first)
            if not first <= dim < end and (beside := ranges[dim]):
                axes.append(beside)
                dims.append(dim if dim < first else dim - end + first + 1)
            else:
                axes.append(Listed(np.broadcast_to(coords, spread).ravel(), places))
                dims.append(first)
        return View(buffer.reshape(*shape[:first], len(places), *shape[end:]), axes, dims, True)

    def followed_by(self, inner: Selection) -> Selection:
        """Returns what `inner` selects from this one's result, as a selection of the array."""
        if inner.has_lists and not self.axes and math.prod(inner.shape) > 1:
            raise IndexError("an index array cannot repeat an array that has no dimensions")
        if self.points or inner.points or (inner.has_lists and self._is_repeated_by(inner)):
            return self._points_after(inner)
        axes, dims = [], []
        for axis, dim in zip(self.axes, self.dims):  # noqa: B905
            picks = axis if dim is None else _picked(axis, inner.axes[dim])
            axes.append(runs_in(picks) or picks if isinstance(picks, np.ndarray) else picks)
            dims.append(None if dim is None else inner.dims[dim])
        has_lists = (self.has_lists or inner.has_lists) and any(type(a) is not range for a in axes)
        return Selection(inner.shape, axes, dims, has_lists, scalar=inner.scalar)

    def _is_repeated_by(self, inner: Selection) -> bool:
        """Whether it gives a list for a dimension that `None` has made."""
        return any(
            type(axis) is not range and dim not in self.dims for dim, axis in enumerate(inner.axes)
        )

    def _coordinates(self, axis: int) -> np.ndarray:
        picks, dim = self.axes[axis], self.dims[axis]
        if self.points:
            return np.asarray(picks)
        return listed(picks).reshape([-1 if each == dim else 1 for each in range(len(self.shape))])

    def _points_after(self, inner: Selection) -> Selection:
        axes, ones = [], (1,) * len(inner.shape)
        for axis, dim in zip(self.axes, self.dims, strict=True):
            if self.points:  # one that is broadcast along a dimension stays so
                lengths = enumerate(axis.shape)
                found = axis[tuple(0 if n == 1 else inner._coordinates(d) for d, n in lengths)]
            else:
                found = axis[0] if dim is None else _picked(axis, inner._coordinates(dim))
            axes.append(np.reshape(found, np.shape(found) or ones))
        return of_points(inner.shape, axes, inner.scalar)

    def axis_along(self, dim: int) -> int | None:
        """Returns the array's axis that runs along a dimension of the result, if one alone does."""
        if not self.points:
            return self.dims.index(dim) if dim in self.dims else None
        varying = [n for n, each in enumerate(self.axes) if each.shape[dim] != 1]
        is_alone = len(varying) == 1 and self.axes[varying[0]].size == self.shape[dim]
        return varying[0] if is_alone else None

    def chunks_of(self, chunks: Shape, shape: Shape) -> Shape:
        """Returns how many of its items share one of the array's chunks, along each dimension."""
        lengths = []
        for dim, length in enumerate(self.shape):
            if (axis := self.axis_along(dim)) is None:
                lengths.append(1)
            elif length == shape[axis]:
                lengths.append(chunks[axis])
            else:
                step = abs(getattr(self.axes[axis], "step", 1))
                lengths.append(max(min(-(-chunks[axis] // step), length), 1))
        return tuple(lengths)

    def as_bytes(self) -> bytes:
        """Returns what is the same, in every process, only for selections that are alike."""
        axes = [axis if isinstance(axis, range) else listed(axis) for axis in self.axes]
        lists = [axis for axis in axes if not isinstance(axis, range)]
        outline = self.shape, list(self.dims), [getattr(axis, "shape", axis) for axis in axes]
        return b"".join([repr(outline).encode(), *(each.tobytes() for each in lists)])

    def bounds(self) -> Box:
        """Returns the smallest box of the array that holds it."""
        if not math.prod(self.shape):
            return (range(0),) * len(self.axes)
        ends = (
            (min(each[0], each[-1]), max(each[0], each[-1]))
            if isinstance(each, range)
            else (int(each.min()), int(each.max()))
            for each in self.axes
        )
        return tuple(range(low, high + 1) for low, high in ends)

    def part_showing(self, box: Box) -> Box | None:
        """Returns a box of the result around its items that lie in a box of the array, or None if
        it has none. Without index arrays, the box holds no other items."""
        part = list(map(range, self.shape))
        for axis, dim, span in zip(self.axes, self.dims, box, strict=True):
            if isinstance(axis, range):
                places = [range(len(axis))[boxes.places_in(axis, span)]]
            else:
                coords = listed(axis)
                inside = np.atleast_1d((coords >= span.start) & (coords < span.stop)).nonzero()
                places = [range(at.min(), at.max() + 1) if len(at) else range(0) for at in inside]
            if not all(places):
                return None
            if self.points:
                for each, length in enumerate(axis.shape):
                    if length != 1:
                        (part[each],) = boxes.overlap((part[each],), (places[each],))
            elif dim is not None:
                part[dim] = places[0]
        return tuple(part) if all(part) else None

    @property
    def is_box(self) -> bool:
        """Whether it has every item within its bounds, once."""
        return not self.has_lists and all(len(a) == 1 or abs(a.step) == 1 for a in self.axes)

    def as_box(self, buffer: np.ndarray) -> tuple[Box, np.ndarray]:
        """For one without lists: its ranges, ascending, and the buffer with an axis for each."""
        added = [dim for dim in range(buffer.ndim) if dim not in self.dims]
        kept = buffer.transpose([dim for dim in self.dims if dim is not None] + added)
        turns = [slice(None, None, 1 if axis.step > 0 else -1) for axis in self.axes]
        key = [None if dim is None else turn for dim, turn in zip(self.dims, turns, strict=True)]
        box = (
            axis[turn] if len(axis) > 1 else range(axis[0], axis[0] + 1)
            for axis, turn in zip(self.axes, turns, strict=True)
        )
        return tuple(box), kept[(*key, *[0] * len(added), ...)]

    def inverse(self) -> Selection:
        """For a box: the array, up to the box's far corner, as a selection of the result. What
        lies ahead of the box is out of bounds."""
        shape = tuple(axis.stop for axis in self.bounds())
        dims = [self.axis_along(dim) for dim in range(len(self.shape))]
        axes = [range(1)] * len(dims)
        for dim, own in enumerate(dims):
            if own is not None:
                first, length = self.axes[own][0], shape[own]
                is_reversed = self.axes[own].step < 0
                axes[dim] = range(first, -1, -1) if is_reversed else range(-first, length - first)
        return Selection(shape, axes, dims)


def of_points(shape: Shape, axes: Sequence[np.ndarray], scalar: bool = False) -> Selection:
    return Selection(shape, axes, [None] * len(axes), bool(axes), bool(axes), scalar)


def listed(axis: Axis) -> np.ndarray:
    if not isinstance(axis, range):
        return np.asarray(axis)
    if len(axis) <= 1:  # its step may be too large for NumPy
        return np.array(axis, np.int64)
    return axis.start + axis.step * np.arange(len(axis))


def _as_range(coords: np.ndarray) -> range | None:
    """Returns None unless they are evenly spaced."""
    start, step = int(coords[0]), int(coords[1] - coords[0]) if len(coords) > 1 else 1
    if not step or (np.diff(coords) != step).any():
        return None
    return range(start, start + step * len(coords), step)


def _for_view(axis: Axis) -> range | Listed:
    if isinstance(axis, range):
        return axis
    coords = listed(axis)
    if (coords[1:] >= coords[:-1]).all():
        return Listed(np.ascontiguousarray(coords), np.arange(len(coords)))
    positions = np.argsort(coords, kind="stable")  # so that the last repeat wins
    return Listed(coords[positions], positions)


def _picked(axis: Axis, places: Axis) -> Axis:
    if isinstance(axis, range):
        start, step = axis.start, axis.step if len(axis) > 1 else 1
        if isinstance(places, range):
            return range(
                start + step * places.start, start + step * places.stop, step * places.step
            )
        return places + start if step == 1 else start + step * listed(places)
    if isinstance(places, range):
        if len(places) == 1:  # an integer leaves no dimension for a list
            only = int(axis[places[0]])
            return range(only, only + 1)
        if places == range(len(axis)):
            return axis
    return axis[listed(places)]


def of_box(box: Box) -> Selection:
    return Selection(boxes.shape_of(box), box, range(len(box)))


def transposition(shape: Shape, order: Sequence[int]) -> Selection:
    dims = [list(order).index(axis) for axis in range(len(shape))]
    return Selection(tuple(shape[axis] for axis in order), boxes.whole(shape), dims)


def without_repeats(array: np.ndarray) -> np.ndarray:
    """Undoes broadcasting, so that a copy of the result stays small."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def fit_value(value: Any, dtype: np.dtype, shape: Shape) -> np.ndarray:
    """Casts and broadcasts as NumPy's assignment does, without expanding anything."""
    if type(value) is np.ndarray and value.dtype == dtype and value.shape == shape:
        return value
    if isinstance(value, np.ndarray):
        array = np.asarray(without_repeats(value), dtype)
        array = np.broadcast_to(array, value.shape)
    else:
        array = np.asarray(value, dtype)
    given = array.shape
    while array.ndim > len(shape) and len(array) == 1:
        array = array[0, ...]
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(
            f"could not broadcast input array from shape {given} into shape {shape}"
        ) from None


def bounds_of(view: View) -> list[tuple[int, int]]:
    """The lowest and highest coordinate along each axis."""
    return [
        (int(axis.coords.min()), int(axis.coords.max()))
        if isinstance(axis, Listed)
        else (min(axis[0], axis[-1]), max(axis[0], axis[-1]))
        for axis in view.axes
    ]


def view_of(buffer: np.ndarray, box: Box) -> View:
    """Returns a view of a box of the array, whose items are in a buffer of the box's shape."""
    return View(buffer, box, range(len(box)))
