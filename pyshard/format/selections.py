"""NumPy's indexing, as views for libshard."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard._native import Listed, View
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape


class Selection:
    """Which items of an array a key selects, and where each lies in the result.

    Each of `axes` is a range or a list of coordinates, along one dimension of the result. With
    `points`, they are instead arrays of the result's dimensions, which broadcast to its shape.
    """

    __slots__ = ("axes", "dims", "has_lists", "points", "scalar", "shape")

    def __init__(
        self,
        shape: Shape,
        axes: Sequence[range | np.ndarray],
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
        if not self.points:
            axes = [each if isinstance(each, range) else _sorted(each) for each in self.axes]
            return View(buffer, axes, self.dims)
        places, constant = np.arange(buffer.size), buffer.size > 1 and not any(buffer.strides)
        lists = [Listed(np.broadcast_to(each, self.shape).ravel(), places) for each in self.axes]
        buffer = np.broadcast_to(buffer.flat[:1], buffer.size) if constant else buffer.ravel()
        return View(buffer, lists, [0] * len(lists), True)

    def followed_by(self, inner: Selection) -> Selection:
        """Returns what `inner` selects from this one's result, as a selection of the array."""
        if inner.has_lists and not self.axes and math.prod(inner.shape) > 1:
            raise IndexError("an index array cannot repeat an array that has no dimensions")
        if self.points or inner.points or (inner.has_lists and self._is_repeated_by(inner)):
            return self._points_after(inner)
        axes, dims = [], []
        for axis, dim in zip(self.axes, self.dims):  # noqa: B905
            axes.append(axis if dim is None else _picked(axis, inner.axes[dim]))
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
        if isinstance(picks, range):
            picks = _picked(picks, np.arange(len(picks)))
        return np.reshape(picks, [-1 if each == dim else 1 for each in range(len(self.shape))])

    def _points_after(self, inner: Selection) -> Selection:
        axes, ones = [], (1,) * len(inner.shape)
        for axis, dim in zip(self.axes, self.dims, strict=True):
            if self.points:  # one that is broadcast along a dimension stays so
                lengths = enumerate(axis.shape)
                found = axis[tuple(0 if n == 1 else inner._coordinates(d) for d, n in lengths)]
            else:
                found = axis[0] if dim is None else _picked(axis, inner._coordinates(dim))
            axes.append(np.reshape(found, np.shape(found) or ones))
        return _points(inner.shape, axes, inner.scalar)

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
        lists = [axis for axis in self.axes if not isinstance(axis, range)]
        outline = self.shape, list(self.dims), [getattr(axis, "shape", axis) for axis in self.axes]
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
                places = [places_within(axis, span)]
            else:
                inside = np.atleast_1d((axis >= span.start) & (axis < span.stop)).nonzero()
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


def _points(shape: Shape, axes: Sequence[np.ndarray], scalar: bool = False) -> Selection:
    return Selection(shape, axes, [None] * len(axes), bool(axes), bool(axes), scalar)


def _sorted(coords: np.ndarray) -> Listed:
    positions = np.argsort(coords, kind="stable")  # so that the last repeat wins
    return Listed(coords[positions], positions)


def _picked(axis: range | np.ndarray, places: range | np.ndarray) -> range | np.ndarray:
    if isinstance(axis, range):
        start, step = axis.start, axis.step if len(axis) > 1 else 1
        if isinstance(places, range):
            return range(
                start + step * places.start, start + step * places.stop, step * places.step
            )
        return start + step * places
    if isinstance(places, range):
        if len(places) == 1:  # an integer leaves no dimension for a list
            return range(axis[places[0]], axis[places[0]] + 1)
        places = np.array(places, np.int64)
    return axis[places]


def places_within(axis: range, span: range) -> range:
    """Returns where in a range those of its coordinates are that lie within a span."""
    near, far = (span.start, span.stop) if axis.step > 0 else (span.stop - 1, span.start - 1)
    first, end = (-((axis.start - edge) // axis.step) for edge in (near, far))
    return range(max(first, 0), min(end, len(axis)))


def of_box(box: Box) -> Selection:
    return Selection(boxes.shape_of(box), box, range(len(box)))


def transposition(shape: Shape, order: Sequence[int]) -> Selection:
    dims = [list(order).index(axis) for axis in range(len(shape))]
    return Selection(tuple(shape[axis] for axis in order), boxes.whole(shape), dims)


def _out_of_bounds(index: int, dim: int, length: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {dim} with size {length}")


def as_index(index: Any) -> Any:
    """An integer, an array of integers or booleans, or what stands for itself."""
    if index is None or index is ... or type(index) in (slice, int):
        return index
    if isinstance(index, np.integer):
        return int(index)
    if hasattr(index, "__index__") and not isinstance(index, bool | np.bool_ | np.ndarray):
        # A tensor has that method whatever its shape and type, and only sometimes is an integer.
        with contextlib.suppress(TypeError, ValueError):
            number = operator.index(index)
            if not hasattr(index, "__array__") or np.asarray(index).dtype.kind != "b":
                return number
    if type(index) is not np.ndarray and isinstance(index, np.ndarray) and np.ma.is_masked(index):
        raise IndexError("an index has masked items: say what they select, with .filled(value)")
    array = np.asarray(index)
    if array.size == 0 and not isinstance(index, np.ndarray):
        return array.astype(np.int64)
    if array.dtype.kind not in "biu":
        raise IndexError(
            "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or "
            "boolean arrays are valid indices"
        )
    return int(array) if array.ndim == 0 and array.dtype.kind != "b" else array


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, np.ndarray) and entry.dtype.kind == "b"


def _coords(array: np.ndarray, dim: int, length: int) -> np.ndarray:
    for extreme in (int(array.min()), int(array.max())) if array.size else ():
        if not -length <= extreme < length:
            raise _out_of_bounds(extreme, dim, length)
    coords = array.astype(np.int64)
    coords[coords < 0] += length
    return coords


class _Term(NamedTuple):
    """One piece of an index. `dim` is the array's dimension, or None for a new one."""

    dim: int | None
    picks: int | range | np.ndarray | None  # None is an ellipsis, which only separates


def _terms(key: tuple[Any, ...], shape: Shape) -> Iterator[_Term]:
    entries = [as_index(index) for index in key]
    if shape and any(_is_mask(entry) and not entry.ndim for entry in entries):
        raise IndexError(
            "a single True or False is no index: it would select all of the array or none of it. "
            "For a mask, compare the values, as in a[...] == 2"
        )
    used = sum(e.ndim if _is_mask(e) else e is not None and e is not ... for e in entries)
    ellipses = sum(entry is ... for entry in entries)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > len(shape):
        raise IndexError(
            f"too many indices for array: array is {len(shape)}-dimensional, "
            f"but {used} were indexed"
        )
    dim = 0
    for entry in entries if ellipses else [*entries, ...]:
        if entry is None:
            yield _Term(None, range(1))
        elif entry is ...:
            yield _Term(None, None)
            for length in shape[dim : dim + len(shape) - used]:
                yield _Term(dim, range(length))
                dim += 1
        elif _is_mask(entry):
            if entry.shape != shape[dim : dim + entry.ndim]:
                raise IndexError(
                    f"boolean index of shape {entry.shape} did not match the array's shape {shape} "
                    f"from axis {dim}"
                )
            if entry.ndim == 0:
                yield _Term(None, np.zeros(int(entry), np.int64))
            for coords in entry.nonzero() if entry.ndim else ():
                yield _Term(dim, coords)
                dim += 1
        else:
            length = shape[dim]
            if type(entry) is slice:
                yield _Term(dim, range(length)[entry])
            elif type(entry) is not int:
                yield _Term(dim, _coords(entry, dim, length))
            elif -length <= entry < length:
                yield _Term(dim, entry % length)
            else:
                raise _out_of_bounds(entry, dim, length)
            dim += 1


def _outer(terms: Sequence[_Term], ndim: int, scalar: bool) -> Selection:
    """The result has a dimension for each range and array, in the order of the terms."""
    axes: list[Any] = [None] * ndim
    dims: list[int | None] = [None] * ndim
    shape: list[int] = []
    for dim, index in terms:
        if index is None:
            continue
        if dim is not None and isinstance(index, int):
            axes[dim] = range(index, index + 1)
            continue
        assert not isinstance(index, int)
        if dim is not None:
            dims[dim] = len(shape)
            axes[dim] = index
        shape.append(len(index))
    has_lists = any(isinstance(axis, np.ndarray) for axis in axes)
    return Selection(tuple(shape), axes, dims, has_lists, scalar=scalar and not shape)


def _advanced(terms: Sequence[_Term], ndim: int) -> Selection:
    """Arrays and integers broadcast together. Their result takes their place if they are
    neighbours, and otherwise comes first."""
    places = [i for i, term in enumerate(terms) if isinstance(term.picks, int | np.ndarray)]
    start = places[0] if places[-1] - places[0] + 1 == len(places) else 0
    joint = [terms[i] for i in places]
    before = [term for term in terms[:start] if isinstance(term.picks, range)]
    after = [term for term in terms[start:] if isinstance(term.picks, range)]
    arrays = [term.picks for term in joint if isinstance(term.picks, np.ndarray)]
    if len(arrays) == 1 and arrays[0].ndim == 1:
        return _outer(before + joint + after, ndim, False)
    try:
        common = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        shapes = " ".join(str(array.shape) for array in arrays)
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}"
        ) from None

    ranges: list[Any] = [term.picks for term in before + after]
    lengths = list(map(len, ranges))
    shape = (*lengths[: len(before)], *common, *lengths[len(before) :])
    coords: dict[int | None, np.ndarray] = {}
    for dim, index in joint:
        coords[dim] = np.reshape(index, np.shape(index) + (1,) * len(after))  # type: ignore
    for i, (term, index) in enumerate(zip(before + after, ranges, strict=True)):
        trailing = len(ranges) - 1 - i + (len(common) if i < len(before) else 0)
        coords[term.dim] = np.fromiter(index, np.int64, lengths[i]).reshape(-1, *(1,) * trailing)
    own = [coords[dim] for dim in range(ndim)]
    return _points(shape, [np.array(each, copy=None, ndmin=len(shape)) for each in own])


def select(key: Any, shape: Shape, outer: bool = False) -> Selection:
    """As NumPy does or, with `outer`, with each array selecting along its own dimension."""
    if not isinstance(key, tuple):
        key = (key,)
    if shape and len(key) == len(shape):  # a slice of each dimension is the common case
        box, lengths = [], []
        for part, length in zip(key, shape):  # noqa: B905
            if type(part) is not slice:
                break
            box.append(axis := range(length)[part])
            lengths.append(len(axis))
        else:
            return Selection(tuple(lengths), box, range(len(box)))
    terms = list(_terms(key, shape))
    if outer:
        if any(isinstance(e, np.ndarray) and e.ndim != 1 for e in map(as_index, key)):
            raise IndexError("oindex takes only one-dimensional arrays")
    elif any(isinstance(term.picks, np.ndarray) for term in terms):
        return _advanced(terms, len(shape))
    return _outer(terms, len(shape), scalar=not any(index is ... for index in key))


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
