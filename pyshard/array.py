"""The public Array."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pyshard import batching, indexing, maintenance, reading, resizing, writing
from pyshard._native import View
from pyshard.attributes import Attributes
from pyshard.indexing import Selection
from pyshard.metadata.shapes import as_shape
from pyshard.stored import StoredArray
from pyshard.stores import Store


class Array:
    """A Zarr array. Get one from `create_array`, `open_array` or a group."""

    def __init__(self, stored: StoredArray) -> None:
        self._stored = stored
        self._attrs = Attributes(stored.node, stored.settings)
        self._batches: dict[tuple[int, int], batching.Batch] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self._stored.metadata.shape

    @property
    def dtype(self) -> np.dtype:
        return self._stored.metadata.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def chunks(self) -> tuple[int, ...]:
        """The unit of compression."""
        return self._stored.metadata.chunks

    @property
    def shards(self) -> tuple[int, ...] | None:
        """The unit of storage, or None if that is the chunk."""
        return self._stored.metadata.shards

    @property
    def fill_value(self) -> Any:
        """What is read where nothing is stored. None, in v2 only, reads as zeros."""
        metadata = self._stored.metadata
        return None if metadata.fill_is_null else metadata.fill.copy()[()]

    @property
    def dimension_names(self) -> tuple[str | None, ...] | None:
        return self._stored.metadata.dimension_names

    @property
    def zarr_format(self) -> int:
        return self._stored.metadata.zarr_format

    @property
    def attrs(self) -> Attributes:
        return self._attrs

    @property
    def store(self) -> Store:
        return self._stored.store

    @property
    def oindex(self) -> _Indexer:
        """Indexing in which each array selects along its own dimension."""
        return _Indexer(self, outer=True)

    @property
    def vindex(self) -> _Indexer:
        """Indexing by arrays of coordinates that broadcast together, or by a mask."""
        return _Indexer(self, outer=False)

    def read(self, key: Any = ..., out: np.ndarray | None = None) -> Any:
        """`self[key]`, into `out` if that is given. It needs the result's shape and type."""
        if out is None and not self._batches:
            result = reading.read_slices(self._stored, key)
            if result is not None:
                return result
        return self._read(indexing.select(key, self.shape), out)

    __getitem__ = read

    def read_many(self, keys: Iterable[Any]) -> list[Any]:
        """`[self[key] for key in keys]` in one pass, with shared chunks decoded once."""
        selections = [indexing.select(key, self.shape) for key in keys]
        outs = [np.empty(each.shape, self.dtype) for each in selections]
        pairs = list(zip(selections, outs, strict=True))
        self._fill([each.view(out) for each, out in pairs if out.size])
        return [out[()] if each.scalar else out for each, out in pairs]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._write(indexing.select(key, self.shape), value)

    def _read(self, selection: Selection, out: np.ndarray | None = None) -> Any:
        if out is None:
            result = np.empty(selection.shape, self.dtype)
            if result.size:
                self._fill([selection.view(result)])
            return result[()] if selection.scalar else result
        result = _checked_out(out, selection, self.dtype)
        if result.size:
            self._fill([selection.view(result)])
        if result is not out:
            out[...] = result
        return out

    def _fill(self, views: list[View]) -> None:
        batch = self._batch
        reading.read(self._stored, views, batch.overlapping(views) if batch else ())

    def _write(self, selection: Selection, value: Any) -> None:
        stored = self._stored
        stored.settings.check_writable(stored.store)
        value = indexing.fit_value(value, self.dtype, selection.shape)
        if value.size and (batch := self._batch):
            batch.add(selection, value)
        elif value.size:
            self._commit([selection.view(value)])

    def _commit(self, views: list[View]) -> None:
        stored = self._stored
        if (now := writing.write(stored, views)) is not stored:
            self._stored = now

    @property
    def _batch(self) -> batching.Batch | None:
        return self._batches.get(batching.owner()) if self._batches else None

    @contextlib.contextmanager
    def batch(self, *, memory_limit: int = batching.DEFAULT_MEMORY_LIMIT) -> Iterator[Array]:
        """Collects this thread's writes, and stores each shard once when the block ends.

        Reads in the block see the writes. After an exception, none of the block's is stored. A
        write that would hold more than `memory_limit` bytes raises LimitError.
        """
        self._stored.settings.check_writable(self.store)
        owner, outer = batching.owner(), self._batch
        batch = outer or batching.Batch(str(self.store), self.ndim, operator.index(memory_limit))
        self._batches[owner] = batch
        earlier = len(batch.views)
        try:
            yield self
        except BaseException:
            batch.keep_first(earlier)
            raise
        finally:
            if not outer:
                del self._batches[owner]
        if not outer:
            self._commit(batch.views)

    def _writable_now(self, action: str) -> StoredArray:
        self._stored.settings.check_writable(self.store)
        if self._batch:
            raise ValueError(f"cannot {action} inside a batch")
        return self._stored

    def resize(self, shape: Any) -> None:
        """Data that is cut off is gone: growing again shows the fill value."""
        shape = as_shape(shape, "shape", 0)
        if len(shape) != self.ndim:
            raise ValueError(f"shape {shape} must have {self.ndim} dimensions, like the array")
        self._stored = resizing.resize(self._writable_now("resize"), shape)

    def append(self, data: Any, axis: int = 0) -> tuple[int, ...]:
        """Adds to the end of what is stored now, and returns the new shape."""
        data = np.asarray(data, self.dtype)
        axis = normalize_axis_index(axis, self.ndim)
        if data.ndim != self.ndim:
            raise ValueError(f"cannot append shape {data.shape} to shape {self.shape}")
        self._stored = resizing.append(self._writable_now("append"), data, axis)
        return self.shape

    def compact(self) -> int:
        """Rewrites the shards that hold dead bytes, and returns the bytes freed."""
        stored = self._writable_now("compact")
        return sum(maintenance.compact(stored, position) for position in stored.positions())

    def verify(self) -> list[maintenance.Fault]:
        """Decodes every index and chunk, and lists the bad ones."""
        stored = self._stored
        return [fault for each in stored.positions() for fault in maintenance.verify(stored, each)]

    def repair(self) -> list[maintenance.Repair]:
        """Rolls torn shards back to their last valid index. Lists every shard with a bad index."""
        stored = self._writable_now("repair")
        return [done for each in stored.positions() for done in maintenance.repair(stored, each)]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        return True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a stored array cannot be viewed without a copy")
        return np.asarray(self[...], dtype)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_batches": {}}

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        return "pyshard.Array", self.store._backend.identity, str(self.store), self._stored.node.raw

    def __repr__(self) -> str:
        return (
            f"<pyshard.Array {self.store} shape={self.shape} dtype={self.dtype} "
            f"chunks={self.chunks} shards={self.shards}>"
        )

    def _repr_html_(self) -> str:
        from pyshard.notebook import array_html

        return array_html(self)


def _checked_out(out: np.ndarray, selection: Selection, dtype: np.dtype) -> np.ndarray:
    """`out`, or a stand-in to copy from where libshard cannot fill it directly."""
    if not isinstance(out, np.ndarray) or out.dtype != dtype:
        raise TypeError(f"out must be a NumPy array of {dtype}")
    if out.shape != selection.shape:
        raise ValueError(f"out has shape {out.shape}, but the selection has {selection.shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    return np.empty(out.shape, dtype) if selection.points else out


class _Indexer:
    def __init__(self, array: Array, outer: bool) -> None:
        self._array, self._outer = array, outer

    def __getitem__(self, key: Any) -> Any:
        return self._array._read(indexing.select(key, self._array.shape, self._outer))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._array._write(indexing.select(key, self._array.shape, self._outer), value)
