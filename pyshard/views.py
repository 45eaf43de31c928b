"""Lazy views of an array, and reading many at once."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pyshard._native import View
from pyshard.argument_types import DataTypeLike, OutputLike
from pyshard.engine import awaits, batches
from pyshard.errors import MetadataError, ShrunkError
from pyshard.executor import run_all
from pyshard.format import boxes, selections, subscripts
from pyshard.format.boxes import Shape
from pyshard.format.selections import Selection
from pyshard.format.types import dtypes
from pyshard.format.types.values import Casts, cast_in_turn, writable_values
from pyshard.jobs.new_arrays import source_of
from pyshard.jobs.selected_source import SelectedSource
from pyshard.jobs.sources import Source
from pyshard.public_node import OpenNode
from pyshard.reductions import Reducible

MOST_ARRAYS_AT_ONCE = 64

Read = Callable[[], None]


class ArrayAccess(NamedTuple):
    """What an Array gives its views. `shape` and `dtype` are as they were at that time."""

    array: Any
    shape: Shape
    dtype: np.dtype
    whole: Selection
    read: Callable[[Selection, OutputLike | None], Any]
    prepare_read: Callable[[list[View]], Read]  # which any thread may then run
    write: Callable[[Selection, Any, Casts], None]


class ViewedItems(NamedTuple):
    """The `_node` of a LazyView: all that the rest of pyshard may use of its insides."""

    access: ArrayAccess
    selection: Selection
    casts: Casts = ()

    @property
    def dtype(self) -> np.dtype:
        return self.casts[-1] if self.casts else self.access.dtype

    def check_within(self, shape: Shape, dtype: np.dtype) -> None:
        """Raises unless the array still has these items, now that it has this shape and type."""
        store = self.access.array.store
        if len(shape) != len(self.access.shape) or dtype != self.access.dtype:
            raise MetadataError(f"{store}: the array has been replaced since the view was made")
        if not boxes.holds(boxes.whole(shape), self.selection.bounds()):
            raise ShrunkError(f"{store}: out of bounds, since the array has shrunk to {shape}")

    def stored_source(self) -> Source | None:
        """Returns what reads them through the array's engine. None inside the array's batch."""
        engine = self.access.array._node.engine
        return engine and SelectedSource(source_of(engine), self.selection, self.casts)

    def as_bytes(self) -> bytes:
        """Returns what tells it from other views of the same array."""
        return repr(self.casts).encode() + self.selection.as_bytes()


class LazyView(Reducible):
    """Some items of an array, not yet read. Get one from `a.lazy`.

    Indexing, `transpose` and `astype` give another view, and read nothing. `result()` reads the
    values as they are then, and `view[key] = values` writes to the array.
    """

    def __init__(self, items: ViewedItems) -> None:
        self._items = items

    @property
    def _node(self) -> ViewedItems:
        """The array may have been resized or replaced, and have taken note of that."""
        access = self._items.access
        if access.array.shape != access.shape or access.array.dtype is not access.dtype:
            self._items.check_within(access.array.shape, access.array.dtype)
        return self._items

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its values. It stays as it is when the array grows."""
        return self._items.selection.shape

    @property
    def dtype(self) -> np.dtype:
        """The type of its values: that of the last `astype`, or else the array's."""
        return self._items.dtype

    @property
    def chunks(self) -> tuple[int, ...]:
        """How many of its items one of the array's chunks holds along each axis, at most."""
        access, selection, _ = self._node
        return selection.chunks_of(access.array.chunks, access.shape)

    @property
    def dimension_names(self) -> tuple[str | None, ...] | None:
        """The array's names for the axes that are left, or None if it has none."""
        access, selection, _ = self._node
        if (names := access.array.dimension_names) is None:
            return None
        axes = map(selection.axis_along, range(self.ndim))
        return tuple(None if axis is None else names[axis] for axis in axes)

    def _source(self) -> tuple[Source, OpenNode]:
        items = self._node
        return items.stored_source() or source_of(self), items.access.array._node

    def _narrowed(self, inner: Selection) -> LazyView:
        access, selection, casts = self._items
        selection = inner if selection is access.whole else selection.followed_by(inner)
        return LazyView(ViewedItems(access, selection, casts))

    def __getitem__(self, key: Any) -> LazyView:
        return self._narrowed(subscripts.select(key, self._items.selection.shape))

    def __setitem__(self, key: Any, value: Any) -> None:
        access, selection, casts = self[key]._node
        access.write(selection, value, casts[::-1])

    def __iter__(self) -> Iterator[LazyView]:
        return map(self.__getitem__, range(len(self)))

    def transpose(self, axes: Sequence[int] | int | None = None, *more: int) -> LazyView:
        """Returns a view with the axes in this order, by default reversed."""
        if axes is None:
            axes = range(self.ndim)[::-1]
        order = normalize_axis_tuple((axes, *more) if more else axes, self.ndim, "axes")  # type: ignore
        if len(order) != self.ndim:
            raise ValueError(f"axes {order} do not match a view of {self.ndim} dimensions")
        return self._narrowed(selections.transposition(self.shape, order))

    @property
    def T(self) -> LazyView:
        """A view with the axes reversed."""
        return self.transpose()

    def astype(self, dtype: DataTypeLike, *, copy: bool = True) -> LazyView:
        """Returns a view whose values are cast as NumPy's `astype` casts them. What is written to
        it is cast to this type, and then to the array's. `copy` has no effect."""
        access, selection, casts = self._items
        if (wanted := dtypes.from_user(dtype)) == self.dtype:
            return self
        cast_in_turn(np.empty(0, self.dtype), (wanted,))  # NumPy may have no such cast
        return LazyView(ViewedItems(access, selection, (*casts, wanted)))

    def result(self, out: OutputLike | None = None) -> Any:
        """Reads the values into a new NumPy array, or into `out`, which it then returns. That is a
        NumPy array or a CPU tensor, with the view's shape and type."""
        access, selection, casts = self._node
        if not casts:
            return access.read(selection, out)
        return read_items([self._items], None if out is None else [out])[0]

    def result_async(self, out: OutputLike | None = None) -> Coroutine[Any, Any, Any]:
        """Like `result`, to be awaited. It is cancelled like `Array.read_async`."""
        engine = self._items.access.array._engine  # noqa: SLF001 - `_node` has none inside a batch
        return awaits.read(engine, batches.carried(self.result, out))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a stored array cannot be viewed without a copy")
        return np.asarray(self.result(np.empty(self.shape, self.dtype)), dtype)

    def __eq__(self, other: object) -> Any:
        """With a value, it reads and compares each item, as napari expects when it paints."""
        return self.result() == other if self._is_value(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return self.result() != other if self._is_value(other) else NotImplemented

    __hash__ = object.__hash__

    def _item(self) -> Any:
        if self.size != 1:
            raise ValueError(f"a view of {self.size} items is no single value: call result()")
        return np.asarray(self).item()

    def __bool__(self) -> bool:
        return bool(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def __float__(self) -> float:
        return float(self._item())

    def __dask_tokenize__(self) -> str:
        token = self._items.access.array.__dask_tokenize__()
        return hashlib.sha256(token.encode() + self._items.as_bytes()).hexdigest()

    def __repr__(self) -> str:
        store = self._items.access.array.store
        return f"<pyshard.LazyView of {store} shape={self.shape} dtype={self.dtype}>"


def _items_of(given: Any) -> ViewedItems:
    if isinstance(view := getattr(given, "lazy", given), LazyView):
        return view._node
    raise TypeError(f"read_many takes views such as a.lazy[key], not {type(given).__name__}")


def _outputs(out: OutputLike | Sequence[OutputLike], items: list[ViewedItems]) -> list[np.ndarray]:
    if not isinstance(out, list | tuple):
        rows = writable_values(out)
        out = [rows[number, ...] for number in range(len(rows))] if rows.ndim else []
    if len(out) != len(items):
        raise ValueError(f"out has {len(out)} rows, but there are {len(items)} selections")
    pairs = zip(out, items, strict=True)
    return [writable_values(row, each.dtype, each.selection.shape) for row, each in pairs]


def _run_together(reads: list[tuple[Any, Read]]) -> None:
    """Each remote array waits on a thread of its own. The others share one, since libshard already
    spreads a read over the processors."""
    groups = [[read] for array, read in reads if array.store.is_remote]
    if near := [read for array, read in reads if not array.store.is_remote]:
        groups.append(near)
    at_once = max(min(len(groups), MOST_ARRAYS_AT_ONCE), 1)
    run_all(at_once, lambda group: [read() for read in group], groups, 0, 0)


def read_items(items: list[ViewedItems], out: OutputLike | Sequence[OutputLike] | None) -> Any:
    if out is None:
        results = [np.empty(each.selection.shape, each.dtype) for each in items]
    else:
        results = _outputs(out, items)
    wanted: dict[Any, tuple[ArrayAccess, list[View]]] = {}
    copies = []
    for (access, selection, casts), result in zip(items, results, strict=True):
        buffer = result
        if casts or (selection.points and not result.flags.c_contiguous):
            buffer = np.empty(result.shape, access.dtype)
            copies.append((buffer, casts, result))
        if result.size:
            wanted.setdefault(access.array, (access, []))[1].extend(selection.views(buffer))
    _run_together([(array, each.prepare_read(parts)) for array, (each, parts) in wanted.items()])
    for buffer, casts, result in copies:
        result[...] = cast_in_turn(buffer, casts)
    if out is not None:
        return out
    pairs = zip(items, results, strict=True)
    return [result[()] if each.selection.scalar else result for each, result in pairs]


def read_many(views: Iterable[Any], out: OutputLike | Sequence[OutputLike] | None = None) -> Any:
    """Returns a list with the values of each view. The views may be of any arrays and stores.

    The requests of all of them are in flight together, and each array is read in one pass. With
    `out`, it fills `out[i]` from the i-th view instead, and returns `out`. That is a NumPy array or
    a CPU tensor with a row for each view, or a list of such.
    """
    return read_items(list(map(_items_of, views)), out)
