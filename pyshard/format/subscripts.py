"""What a NumPy key selects."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard.format.boxes import Shape
from pyshard.format.runs import Runs, runs_in
from pyshard.format.selections import Selection, listed, of_points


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


def _coords(array: np.ndarray, dim: int, length: int) -> np.ndarray | Runs:
    """Returns nothing that shares memory with `array`, which is the caller's to change."""
    if (runs := runs_in(array)) and runs.min() >= 0 and runs.max() < length:
        return runs
    low, high = (int(array.min()), int(array.max())) if array.size else (0, -1)
    if low < -length or high >= length:
        raise _out_of_bounds(high if -length <= low < length else low, dim, length)
    coords = array.astype(np.int64)
    if low < 0:
        coords[coords < 0] += length
    return runs_in(coords) or coords


class _Term(NamedTuple):
    """One piece of an index. `dim` is the array's dimension, or None for a new one."""

    dim: int | None
    picks: int | range | np.ndarray | Runs | None  # None is an ellipsis, which only separates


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
                yield _Term(dim, runs_in(coords) or coords)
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
    has_lists = any(type(axis) is not range for axis in axes)
    return Selection(tuple(shape), axes, dims, has_lists, scalar=scalar and not shape)


def _advanced(terms: Sequence[_Term], ndim: int) -> Selection:
    """Arrays and integers broadcast together. Their result takes their place if they are
    neighbours, and otherwise comes first."""
    places = [i for i, term in enumerate(terms) if isinstance(term.picks, int | np.ndarray | Runs)]
    start = places[0] if places[-1] - places[0] + 1 == len(places) else 0
    joint = [terms[i] for i in places]
    before = [term for term in terms[:start] if isinstance(term.picks, range)]
    after = [term for term in terms[start:] if isinstance(term.picks, range)]
    picks = [term.picks for term in joint if isinstance(term.picks, np.ndarray | Runs)]
    if len(picks) == 1 and (isinstance(picks[0], Runs) or picks[0].ndim == 1):
        return _outer(before + joint + after, ndim, False)
    arrays = list(map(np.asarray, picks))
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
        coords[dim] = np.asarray(index)[(..., *[None] * len(after))]
    for i, (term, index) in enumerate(zip(before + after, ranges, strict=True)):
        trailing = len(ranges) - 1 - i + (len(common) if i < len(before) else 0)
        coords[term.dim] = listed(index).reshape(-1, *(1,) * trailing)
    own = [coords[dim] for dim in range(ndim)]
    return of_points(shape, [np.array(each, copy=None, ndmin=len(shape)) for each in own])


def select(key: Any, shape: Shape, outer: bool = False) -> Selection:
    """As NumPy does or, with `outer`, with each array selecting along its own dimension."""
    if key is ... and shape:
        return Selection(shape, list(map(range, shape)), range(len(shape)))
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
    elif any(isinstance(term.picks, np.ndarray | Runs) for term in terms):
        return _advanced(terms, len(shape))
    return _outer(terms, len(shape), scalar=not any(index is ... for index in key))
