"""The public Array."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pyshard._native import View
from pyshard.argument_types import DataLike, OutputLike, ShapeLike
from pyshard.display import text
from pyshard.engine import awaits, batches, dask_tokens, node_documents, passes, upkeep
from pyshard.engine.base import Engine
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import METADATA_KEYS
from pyshard.format import boxes, documents, selections, subscripts
from pyshard.format.blocks import Blocks
from pyshard.format.codecs.stored_codec import StoredCodec
from pyshard.format.grid import ChunkGrid
from pyshard.format.metadata import new_documents
from pyshard.format.selections import Selection
from pyshard.format.shapes import as_shape
from pyshard.format.types.values import Casts, cast_in_turn, exact_values, writable_values
from pyshard.jobs import assignment, fill_writes
from pyshard.jobs.new_arrays import source_of
from pyshard.jobs.occupancy import count_stored_chunks, stored_chunks
from pyshard.jobs.selected_source import SelectedSource
from pyshard.jobs.sources import Source
from pyshard.nodes import array_shape, document_repair
from pyshard.nodes.attributes import Attributes
from pyshard.nodes.streams import Plan, Stream
from pyshard.public_node import OpenNode, PublicNode
from pyshard.reductions import Reducible
from pyshard.views import ArrayAccess, LazyView, Read, ViewedItems, read_items

ITERATION_BYTES = 256 << 20

Fields = str | Sequence[str]  # of a structured type


class Array(PublicNode, Reducible):
    """A Zarr array. Get one from `create_array`, `open_array` or a group.

    Index it as in NumPy: `a[key]` reads into a new NumPy array, and `a[key] = values` writes. Only
    the chunks that the key touches are read or written. For arithmetic and comparisons, read the
    values first.
    """

    def __init__(self, engine: Engine) -> None:
        attrs = Attributes(engine.node, engine.settings, engine)
        super().__init__(engine.store, engine.settings, attrs)
        self._engine, self._shape = engine, engine.metadata.shape
        self._batches = batches.Batches()
        self._changes = 0  # through this object
        self._opening = dask_tokens.fresh_token()  # Dask names what holds an array by its pickle

    @property
    def _node(self) -> OpenNode:
        engine = self._engine_with_own_shape()
        return OpenNode(engine.node, engine.settings, engine if self._batch() is None else None)

    def _engine_with_own_shape(self) -> Engine:
        """An engine follows the stored shape whenever it meets a newer document. Whatever is given
        this array must see `shape` instead, so it gets an engine that has not met that yet."""
        engine, shape = self._engine, self._shape
        node, metadata = engine.state[:2]
        if metadata.shape == shape:
            return engine
        raw = documents.encode(new_documents.resized(node.document, metadata, shape), node.where)
        earlier = node_documents.parse(node.store, node.key, raw)
        return open_engine(earlier, engine.settings, chunks_at=engine.chunks_at)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape when it was opened, or after its own last `resize`, `append` or stream. Call
        `refresh` to see what others have done to it since."""
        return self._shape

    @property
    def dtype(self) -> np.dtype:
        """The type of its items, with the stored byte order in v2 and the machine's in v3."""
        return self._engine.dtype

    @property
    def chunks(self) -> tuple[int, ...]:
        """The shape of a chunk, which is the least that a read decodes."""
        return self._engine.metadata.chunks

    @property
    def shards(self) -> tuple[int, ...] | None:
        """The shape of a shard, which is one file, or None if each chunk is a file of its own."""
        return self._engine.metadata.shards

    @property
    def fill_value(self) -> Any:
        """What is read where nothing is stored. None, in v2 only, reads as zeros."""
        metadata = self._engine.metadata
        return None if metadata.fill_is_null else metadata.fill.copy()[()]

    @property
    def dimension_names(self) -> tuple[str | None, ...] | None:
        """A name or None for each dimension. None if the metadata has none, as always in v2."""
        return self._engine.metadata.dimension_names

    @property
    def zarr_format(self) -> int:
        """The version of Zarr that it is stored in: 2 or 3."""
        return self._engine.metadata.zarr_format

    @property
    def filters(self) -> tuple[StoredCodec, ...]:
        """A chunk's codecs ahead of the serializer, as JSON."""
        return tuple(map(StoredCodec, copy.deepcopy(self._engine.metadata.stored_codecs.filters)))

    @property
    def serializer(self) -> StoredCodec | None:
        """The codec that turns a chunk into bytes. Version 2 has none."""
        stored = self._engine.metadata.stored_codecs.serializer
        return None if stored is None else StoredCodec(copy.deepcopy(stored))

    @property
    def compressors(self) -> tuple[StoredCodec, ...]:
        """A chunk's codecs after the serializer, as JSON. `create_array` takes them as they are."""
        stored = self._engine.metadata.stored_codecs.compressors
        return tuple(map(StoredCodec, copy.deepcopy(stored)))

    @property
    def order(self) -> str:
        """The order of a chunk's items in Zarr v2, "C" or "F". In v3 it is always "C", and a
        transposition is among the `filters`."""
        return str(self._engine.node.document.get("order") or "C")

    def _chunk_grid(self) -> ChunkGrid:
        """The chunks in shards are all alike, also where the shards are not."""
        metadata = self._engine.metadata
        if metadata.shards is None:
            return self._engine.grid
        return ChunkGrid(self.shape, metadata.chunks, metadata.keys)

    @property
    def read_chunk_sizes(self) -> tuple[tuple[int, ...], ...]:
        """For each axis, the length of each chunk within the array, as Dask lists them. More than
        2**22 lengths are a LimitError."""
        return self._chunk_grid().lengths_within(self.shape)

    @property
    def write_chunk_sizes(self) -> tuple[tuple[int, ...], ...]:
        """Like `read_chunk_sizes`, for the shards if there are any. Give it to Dask as `chunks`, so
        that no two tasks write to one file."""
        return self._engine.grid.lengths_within(self.shape)

    @property
    def cdata_shape(self) -> tuple[int, ...]:
        """The number of chunks along each axis."""
        return self._chunk_grid().counts_for(self.shape) or (1,)

    @property
    def nchunks(self) -> int:
        """The number of chunks, stored or not."""
        return math.prod(self.cdata_shape)

    @property
    def nchunks_initialized(self) -> int:
        """The chunks that are stored. It lists the store, and reads each shard's index."""
        return count_stored_chunks(self._engine_with_own_shape())

    def stored_chunks(
        self, region: slice | Sequence[slice] | None = None
    ) -> Iterator[tuple[slice, ...]]:
        """Yields the key of each stored chunk that touches `region`, by default of all of them.

        Everything else reads as the fill value. It lists the store and reads indexes, and decodes
        nothing.
        """
        within = boxes.picked(... if region is None else region, self.shape)
        found = stored_chunks(engine_of(self), within, self.shape)
        return (tuple(slice(axis.start, axis.stop) for axis in box) for box in found)

    def nbytes_stored(self) -> int:
        """The size of its files, metadata included. It lists the store."""
        metadata = sum(self.store.size_of(key) or 0 for key in METADATA_KEYS)
        return metadata + sum(self._engine.stored_objects().values())

    @property
    def info(self) -> text.Report:
        """What the metadata says, as text."""
        metadata = self._engine.metadata._replace(shape=self.shape)
        return text.array_report(metadata, str(self.store), self.read_only)

    def info_complete(self) -> text.Report:
        """Like `info`, with the bytes and chunks that are stored. It reads each shard's index."""
        metadata = self._engine.metadata._replace(shape=self.shape)
        stored = self.nbytes_stored(), self.nchunks_initialized
        return text.array_report(metadata, str(self.store), self.read_only, stored)

    @property
    def oindex(self) -> Indexer:
        """Indexing in which each array selects along its own dimension: `a.oindex[[0, 2], [1, 3]]`
        reads or writes four items."""
        return Indexer(self._select_outer, self._read, self._write)

    @property
    def vindex(self) -> Indexer:
        """Indexing by a mask, or by arrays of coordinates that broadcast together:
        `a.vindex[[0, 2], [1, 3]]` reads or writes two items."""
        return Indexer(self._select, self._read, self._write)

    @property
    def blocks(self) -> Blocks:
        """Indexing by the numbers of chunks: `a.blocks[0, 1:3]` reads or writes two whole ones."""
        return Blocks(self, self._chunk_grid)

    @property
    def lazy(self) -> LazyView:
        """A view of all of it. `a.lazy[key]` selects items without reading them."""
        access = self._access()
        return LazyView(ViewedItems(access, access.whole))

    def _source(self) -> tuple[Source, OpenNode]:
        node = self._node
        return source_of(node.engine or self), node

    def _access(self) -> ArrayAccess:
        shape = self._shape
        facts = shape, self._engine.dtype, Selection(shape, boxes.whole(shape), range(len(shape)))
        return ArrayAccess(self, *facts, self._read, self._prepare_read, self._write)

    def _select(self, key: Any) -> Selection:
        return subscripts.select(key, self._shape)

    def _select_outer(self, key: Any) -> Selection:
        return subscripts.select(key, self._shape, outer=True)

    def read(self, key: Any = ..., out: OutputLike | None = None) -> Any:
        """Returns `a[key]`. With `out`, it fills and returns that instead: a NumPy array or a CPU
        tensor, with the result's shape and type."""
        if self._engine.dtype.names and out is None:
            key, fields = _split_fields(key)
            if fields is not None:
                return self._get(self, key, fields)
        return self._read(subscripts.select(key, self._shape), out)

    __getitem__ = read

    def read_async(self, key: Any = ..., out: OutputLike | None = None) -> Coroutine[Any, Any, Any]:
        """Like `read`, to be awaited. Once cancelled, it makes no further request, and it leaves
        `out` alone after the await has ended."""
        alone = batches.carried(self.read, key, out)
        if out is None and not self._batches:
            return passes.read(self._engine, self._shape, key, alone)
        return awaits.read(self._engine, alone)

    def write_async(self, key: Any, value: Any) -> Coroutine[Any, Any, None]:
        """Like `a[key] = value`, to be awaited. `value` must not change meanwhile. If it is
        cancelled, each shard is old or new, and stays so once the await has ended."""
        return awaits.write(self._engine, batches.carried(self.__setitem__, key, value))

    def read_many(self, keys: Iterable[Any], out: OutputLike | None = None) -> Any:
        """Returns `[a[key] for key in keys]`, in one pass, with shared chunks decoded once.

        With `out`, it fills `out[i]` with the i-th selection instead, and returns `out`.
        """
        access = self._access()
        return read_items([ViewedItems(access, self._select(key)) for key in keys], out)

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._engine.dtype.names:
            key, fields = _split_fields(key)
            if fields is not None:
                value = _FieldValues(fields, value)
        self._write(subscripts.select(key, self._shape), value)

    def _read(self, selection: Selection, out: OutputLike | None = None) -> Any:
        dtype, shape = self._engine.dtype, selection.shape
        given = None if out is None else writable_values(out, dtype, shape)
        result = np.empty(shape, dtype) if given is None or selection.points else given
        if result.size:
            self._prepare_read(selection.views(result))()
        if given is None:
            return result[()] if selection.scalar else result
        if result is not given:
            given[...] = result
        return out

    def _prepare_read(self, views: list[View]) -> Read:
        batch = self._batches.current() if self._batches else None  # `_batch`, without the call
        pending = batch.overlapping(views) if batch else ()
        return functools.partial(self._engine.read, views, pending, True)

    def _write(self, selection: Selection, value: Any, casts: Casts = ()) -> None:
        """`casts` come ahead of that to the array's own type."""
        self._settings.check_writable(self._store)
        if not isinstance(value, np.ndarray) and assignment.needs_pieces(value):
            if (batch := self._batch()) is None:
                return self._write_pieces(selection, value, casts)
            batch.total_with(math.prod(value.shape) * self.dtype.itemsize)  # before it is loaded
        value = cast_in_turn(value, casts)
        if type(value) is _FieldValues:
            value = value.as_records(self._engine.metadata.fill, selection.shape)
        else:
            value = selections.fit_value(self._exact(value), self.dtype, selection.shape)
        self._changes += 1
        if value.size and (batch := self._batch()) is not None:
            batch.add(selection, value)
        elif value.size:
            self._commit(selection.views(value))

    def _write_pieces(self, selection: Selection, data: Any, casts: Casts) -> None:
        source = source_of(as_source(data.lazy if isinstance(data, Array) else data))
        if casts:
            source = SelectedSource(source, selections.of_box(boxes.whole(source.shape)), casts)
        self._changes += 1
        assignment.assign(self._engine, selection, source)

    def _exact(self, value: Any) -> np.ndarray:
        metadata = self._engine.metadata
        return exact_values(value, metadata.dtype, metadata.fill)

    def _commit(self, views: list[View]) -> None:
        fill_writes.write(self._engine, views)

    def _batch(self) -> batches.Batch | None:
        return self._batches.current() if self._batches else None

    def batch(
        self, *, memory_limit: int = batches.DEFAULT_MEMORY_LIMIT
    ) -> batches.BatchBlock[Array]:
        """Collects this thread's writes, and stores each shard once when the block ends.

        Reads in the block see the writes. After an exception, none of the block's is stored. A
        write that would hold more than `memory_limit` bytes raises LimitError. `async with` stores
        them without blocking the event loop.
        """
        limit = operator.index(memory_limit)
        return batches.BatchBlock(self, self._engine, self._batches, limit, self._commit)

    def _writable_now(self, action: str) -> Engine:
        self._settings.check_writable(self._store)
        if self._batch() is not None:
            raise ValueError(f"cannot {action} inside a batch")
        self._changes += 1
        return self._engine

    def resize(self, shape: ShapeLike) -> None:
        """Gives the array this shape. What is cut off is gone, and what is added reads as the fill
        value. It refuses to cut off what others have added since: call `refresh` first."""
        shape = as_shape(shape, "shape", 0)
        if len(shape) != self.ndim:
            raise ValueError(f"shape {shape} must have {self.ndim} dimensions, like the array")
        array_shape.resize(self._writable_now("resize"), shape, seen=self._shape)
        self._shape = shape

    def append(self, data: DataLike, axis: int = 0) -> tuple[int, ...]:
        """Adds `data` along `axis`, after all that is stored now, also what others have appended.

        Returns the shape that ends with these rows. Several processes may append at once.
        """
        rows = self._exact(data)
        axis = normalize_axis_index(axis, self.ndim)
        if rows.ndim != self.ndim:
            raise ValueError(f"cannot append shape {rows.shape} to shape {self.shape}")
        self._shape = shape = array_shape.append(self._writable_now("append"), rows, axis)
        return shape

    def stream(self, start: int | None = None) -> Stream:
        """Fills the array frame by frame, from the index `start` of its first axis or from its end,
        and grows that axis as needed. Use it in a `with` block, or close it."""
        engine = self._writable_now("stream")

        def follow() -> None:
            self._shape = engine.metadata.shape
            self._changes += 1

        return Stream(engine.store, {None: Plan(engine, follow)}, start)

    def refresh(self) -> None:
        """Takes the shape and the attributes as they are now, also if the array was replaced."""
        if self._batch() is not None:
            raise ValueError("cannot refresh inside a batch")
        old = self._engine
        self._store.forget()
        engine = open_engine(node_documents.reload(old.node), old.settings, chunks_at=old.chunks_at)
        self._engine, self._shape = engine, engine.metadata.shape
        self._attrs = Attributes(engine.node, engine.settings, engine)
        self._changes += 1

    def compact(self) -> int:
        """Rewrites the shards in which writes have left old chunks. Returns the bytes freed."""
        engine = self._writable_now("compact")
        return sum(upkeep.compact(engine, each) for each in upkeep.positions(engine))

    def verify(self) -> list[upkeep.Fault]:
        """Decodes every index and chunk, and checks for metadata that misleads other readers.

        Returns the faults, each with `key`, `chunk` and `message`. An empty list means all is well.
        """
        engine = self._engine
        positions = upkeep.positions(engine)
        faults = [fault for each in positions for fault in upkeep.verify(engine, each)]
        return upkeep.verify_document(engine) + faults

    def repair(self) -> list[upkeep.Repair]:
        """Rolls torn shards back to their last whole state, and mends misleading metadata.

        Returns what it found, each with `key`, `message` and `repaired`, which is False for what it
        had to leave.
        """
        engine = self._writable_now("repair")
        positions = upkeep.positions(engine)
        done = [each for position in positions for each in upkeep.repair(engine, position)]
        return document_repair.repair_document(engine) + done

    def _get(self, indexer: Any, key: Any, fields: Fields | None) -> Any:
        if fields is None:
            return indexer[key]
        names = _checked_fields(fields, self.dtype)
        return _only_fields(indexer[key], names)

    def _set(self, indexer: Any, key: Any, value: Any, fields: Fields | None) -> None:
        indexer[key] = value if fields is None else _FieldValues(fields, value)

    def get_basic_selection(self, selection: Any = ..., *, fields: Fields | None = None) -> Any:
        """`a[selection]`. `fields` names one field of a record to read, or lists several."""
        return self._get(self, selection, fields)

    def set_basic_selection(
        self, selection: Any, value: Any, *, fields: Fields | None = None
    ) -> None:
        """`a[selection] = value`. With `fields`, only those of each record change."""
        self._set(self, selection, value, fields)

    def get_orthogonal_selection(self, selection: Any, *, fields: Fields | None = None) -> Any:
        """`a.oindex[selection]`. `fields` names one field of a record to read, or lists several."""
        return self._get(self.oindex, selection, fields)

    def set_orthogonal_selection(
        self, selection: Any, value: Any, *, fields: Fields | None = None
    ) -> None:
        """`a.oindex[selection] = value`. With `fields`, only those of each record change."""
        self._set(self.oindex, selection, value, fields)

    def get_coordinate_selection(self, selection: Any, *, fields: Fields | None = None) -> Any:
        """`a.vindex[selection]`. `fields` names one field of a record to read, or lists several."""
        return self._get(self.vindex, selection, fields)

    def set_coordinate_selection(
        self, selection: Any, value: Any, *, fields: Fields | None = None
    ) -> None:
        """`a.vindex[selection] = value`. With `fields`, only those of each record change."""
        self._set(self.vindex, selection, value, fields)

    def get_mask_selection(self, mask: Any, *, fields: Fields | None = None) -> Any:
        """`a.vindex[mask]`. `fields` names one field of a record to read, or lists several."""
        return self._get(self.vindex, mask, fields)

    def set_mask_selection(self, mask: Any, value: Any, *, fields: Fields | None = None) -> None:
        """`a.vindex[mask] = value`. With `fields`, only those of each record change."""
        self._set(self.vindex, mask, value, fields)

    def get_block_selection(self, selection: Any, *, fields: Fields | None = None) -> Any:
        """`a.blocks[selection]`. `fields` names one field of a record to read, or lists several."""
        return self._get(self.blocks, selection, fields)

    def set_block_selection(
        self, selection: Any, value: Any, *, fields: Fields | None = None
    ) -> None:
        """`a.blocks[selection] = value`. With `fields`, only those of each record change."""
        self._set(self.blocks, selection, value, fields)

    def __iter__(self) -> Iterator[Any]:
        return self._rows(range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        return self._rows(range(len(self))[::-1])

    def _rows(self, indices: range) -> Iterator[Any]:
        """Reads a chunk's worth at a time, and again after a write through this object."""
        most = ITERATION_BYTES // max(self.nbytes // max(len(indices), 1), 1)
        depth = max(min(self._engine.decoded_shape[0], most), 1)
        held, changes = range(0), self._changes
        for number in indices:
            if number not in held or changes != self._changes:
                start = number - number % depth
                block, changes = self[start : start + depth], self._changes
                held = range(start, start + len(block))
            if number not in held:
                raise IndexError(f"index {number} is out of bounds, since the array has shrunk")
            row = block[number - held.start]
            yield row.copy() if self.ndim > 1 and depth > 1 else row

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        """Two Arrays are equal if they are the same object. Comparing one with a value is refused,
        like `<`, since the single False that Python would give passes for a mask."""
        if self._is_value(other):
            raise TypeError(
                "an Array is not compared item by item: read it first, as in a[...] == 2"
            )
        return NotImplemented

    __hash__ = object.__hash__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a stored array cannot be viewed without a copy")
        return np.asarray(self[...], dtype)

    def __copy__(self) -> Array:
        return Array(self._engine_with_own_shape())

    def __dask_tokenize__(self) -> str:
        engine = self._node.engine
        return dask_tokens.token_of(engine) if engine else dask_tokens.fresh_token()

    def __repr__(self) -> str:
        return (
            f"<pyshard.Array {self.store} shape={self.shape} dtype={self.dtype} "
            f"chunks={self.chunks} shards={self.shards}>"
        )

    def _repr_html_(self) -> str:
        from pyshard.display import html  # only notebooks need it, and it is slow to import

        return html.array_card(str(self.store), self._engine.metadata._replace(shape=self._shape))


def engine_of(array: Array) -> Engine:
    """Returns the engine for a job. It would not see what a batch holds, so that is refused."""
    if (engine := array._node.engine) is None:
        raise ValueError("cannot run a bulk job on an array inside its batch")
    return engine


def as_source(data: Any) -> Any:
    """Returns what a copy should read: our own arrays and views are read faster through their
    engines, unless the caller is inside a batch."""
    if isinstance(data, Array):
        return data._node.engine or data
    if isinstance(data, LazyView):
        return data._node.stored_source() or data
    return data


def _is_field_name(part: Any) -> bool:
    if isinstance(part, list):
        return bool(part) and all(isinstance(each, str) for each in part)
    return isinstance(part, str)


def _split_fields(key: Any) -> tuple[Any, Fields | None]:
    """Takes the fields' names out of a key such as "x", ("x", 2) or ["x", "y"]."""
    parts = key if isinstance(key, tuple) else (key,)
    names = [part for part in parts if _is_field_name(part)]
    if not names:
        return key, None
    rest = tuple(part for part in parts if not _is_field_name(part))
    return rest or ..., names[0] if len(names) == 1 else np.hstack(names).tolist()


def _checked_fields(fields: Fields, dtype: np.dtype) -> str | list[str]:
    if not len(fields):
        raise IndexError("no field is named")
    for name in [fields] if isinstance(fields, str) else fields:
        if name not in (dtype.names or ()):
            raise IndexError(f"the data type {dtype} has no field {name!r}")
    return fields if isinstance(fields, str) else list(fields)


def _only_fields(records: Any, names: str | list[str]) -> Any:
    """Returns a copy of some fields, without room for the others."""
    chosen = records[names]
    if isinstance(names, str):
        return chosen.copy() if isinstance(chosen, np.ndarray) else chosen
    return chosen.astype([(name, records.dtype[name]) for name in names])


class _FieldValues(NamedTuple):
    """What is assigned to some fields. libshard merges it with the others as it updates a shard."""

    fields: Fields
    value: Any

    def as_records(self, fill: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Casts and broadcasts. The result has the item size of `fill`, and only these fields."""
        dtype = fill.dtype
        names = _checked_fields(self.fields, dtype)
        given = dtype[names] if isinstance(names, str) else np.dtype([(n, dtype[n]) for n in names])
        own_fill = _only_fields(fill.reshape(1), names)[0, ...]
        values = exact_values(self.value, given.base, own_fill)
        values = selections.fit_value(values, given.base, shape + given.shape)
        # An axis that is only broadcast, with a stride of 0, needs no room in the records.
        once = (slice(None) if stride else slice(1) for stride in values.strides[: len(shape)])
        distinct = values[(*once, ...)]
        records = np.zeros(distinct.shape[: len(shape)], dtype)
        records[names] = distinct
        return np.broadcast_to(records[[names] if isinstance(names, str) else names], shape)


class Indexer:
    """What `oindex` and `vindex` are."""

    def __init__(
        self,
        select: Callable[[Any], Selection],
        read: Callable[[Selection], Any],
        write: Callable[[Selection, Any], None],
    ) -> None:
        self._select, self._read, self._write = select, read, write

    def __getitem__(self, key: Any) -> Any:
        return self._read(self._select(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._write(self._select(key), value)
