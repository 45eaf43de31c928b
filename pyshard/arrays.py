"""The public Array."""

from __future__ import annotations

import copy
import datetime
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from pyshard import fields as named_fields
from pyshard._native import ABSENT, View
from pyshard.display import html, text
from pyshard.engine import batches, dask_tokens, node_documents, upkeep
from pyshard.engine.base import Engine
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import METADATA_KEYS, Node
from pyshard.engine.settings import Settings
from pyshard.format import boxes, documents, selections
from pyshard.format.blocks import Blocks
from pyshard.format.codecs.stored_codec import StoredCodec
from pyshard.format.grid import ChunkGrid
from pyshard.format.metadata import new_documents
from pyshard.format.selections import Selection
from pyshard.format.shapes import as_shape
from pyshard.format.types.values import exact_values
from pyshard.jobs.occupancy import read_index
from pyshard.nodes import array_shape, document_repair
from pyshard.nodes.attributes import Attributes
from pyshard.nodes.streams import Stream
from pyshard.public_node import PublicNode
from pyshard.stores import Location
from pyshard.stores.location import run_reads

ITERATION_BYTES = 256 << 20


class Opened(NamedTuple):
    """What an Array or a Group gives the rest of pyshard, through `__pyshard__`."""

    node: Node
    settings: Settings
    engine: Engine | None = None  # an array's, unless the caller is inside its batch


def engine_of(array: Array) -> Engine:
    if (engine := array.__pyshard__().engine) is None:
        raise ValueError("cannot run a bulk job on an array inside its batch")
    return engine


def as_source(data: Any) -> Any:
    """For a copy, which reads our own arrays faster through their engines."""
    return (isinstance(data, Array) and data.__pyshard__().engine) or data


class Array(PublicNode):
    """A Zarr array. Get one from `create_array`, `open_array` or a group.

    Index it as in NumPy: `a[key]` reads into a new NumPy array, and `a[key] = values` writes. Only
    the chunks that the key touches are read or written. For arithmetic and comparisons, read the
    values first.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine, self._shape = engine, engine.metadata.shape
        self._attrs = Attributes(engine.node, engine.settings, engine)
        self._batches = batches.Batches()
        self._changes = 0  # through this object
        self._opening = dask_tokens.fresh_token()  # Dask names what holds an array by its pickle

    def __pyshard__(self) -> Opened:
        engine = self._engine_with_own_shape()
        return Opened(engine.node, engine.settings, engine if self._batch() is None else None)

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
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of items."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """What `a[...]` would take in memory, without the text of strings of any length. See also
        `nbytes_stored`."""
        return self.size * self.dtype.itemsize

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
    def attrs(self) -> Attributes:
        """Its attributes, as a mapping of JSON values. Each change is stored at once."""
        return self._attrs

    @property
    def store(self) -> Location:
        """Where it is. `str` gives the path or URL, and `store.stats` counts requests and bytes."""
        return self._engine.store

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
        engine = self._engine_with_own_shape()
        positions = list(filter(engine.grid.contains, engine.stored_objects()))
        if engine.metadata.shards is None:
            return len(positions)
        return sum(run_reads(engine.store, lambda each: _chunks_in(engine, each), positions))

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

    def _select(self, key: Any) -> Selection:
        return selections.select(key, self._shape)

    def _select_outer(self, key: Any) -> Selection:
        return selections.select(key, self._shape, outer=True)

    def read(self, key: Any = ..., out: np.ndarray | None = None) -> Any:
        """`self[key]`, into `out` if that is given. It needs the result's shape and type."""
        if self._engine.dtype.names and out is None and (named := named_fields.split(key))[1]:
            return self._get(self, *named)
        return self._read(selections.select(key, self._shape), out)

    __getitem__ = read

    def read_many(self, keys: Iterable[Any], out: np.ndarray | None = None) -> Any:
        """`[self[key] for key in keys]` in one pass, with shared chunks decoded once.

        With `out`, it fills `out[i]` with the i-th selection instead, and returns `out`.
        """
        chosen = [selections.select(key, self._shape) for key in keys]
        if out is None:
            pairs = [(each, np.empty(each.shape, self.dtype)) for each in chosen]
        elif not isinstance(out, np.ndarray) or out.dtype != self.dtype:
            raise TypeError(f"out must be a NumPy array of {self.dtype}")
        elif out.shape[:1] != (len(chosen),):
            raise ValueError(f"out has shape {out.shape}, but there are {len(chosen)} keys")
        else:
            pairs = [(s, _checked_out(out[i, ...], s, self.dtype)) for i, s in enumerate(chosen)]
        self._fill([each.view(part) for each, part in pairs if part.size])
        if out is None:
            return [part[()] if each.scalar else part for each, part in pairs]
        for i, (each, part) in enumerate(pairs):
            if each.points:
                out[i, ...] = part
        return out

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._engine.dtype.names and (named := named_fields.split(key))[1]:
            return self._set(self, named[0], value, named[1])
        self._write(selections.select(key, self._shape), value)

    def _read(self, selection: Selection, out: np.ndarray | None = None) -> Any:
        dtype = self._engine.dtype
        result = (
            np.empty(selection.shape, dtype) if out is None else _checked_out(out, selection, dtype)
        )
        if result.size:
            self._fill([selection.view(result)])
        if out is None:
            return result[()] if selection.scalar else result
        if result is not out:
            out[...] = result
        return out

    def _fill(self, views: list[View]) -> None:
        batch = self._batches.current() if self._batches else None
        self._engine.read(views, batch.overlapping(views) if batch else (), cached=True)

    def _write(self, selection: Selection, value: Any) -> None:
        self._engine.settings.check_writable(self.store)
        if type(value) is named_fields.FieldValues:
            value = value.as_records(self._engine.metadata.fill, selection.shape)
        else:
            value = selections.fit_value(self._exact(value), self.dtype, selection.shape)
        self._changes += 1
        if value.size and (batch := self._batch()) is not None:
            batch.add(selection, value)
        elif value.size:
            self._commit([selection.view(value)])

    def _exact(self, value: Any) -> np.ndarray:
        metadata = self._engine.metadata
        return exact_values(value, metadata.dtype, metadata.fill)

    def _commit(self, views: list[View]) -> None:
        self._engine.write(views)

    def _batch(self) -> batches.Batch | None:
        return self._batches.current() if self._batches else None

    def batch(
        self, *, memory_limit: int = batches.DEFAULT_MEMORY_LIMIT
    ) -> AbstractContextManager[Array]:
        """Collects this thread's writes, and stores each shard once when the block ends.

        Reads in the block see the writes. After an exception, none of the block's is stored. A
        write that would hold more than `memory_limit` bytes raises LimitError.
        """
        limit = operator.index(memory_limit)
        return batches.BatchBlock(self, self._engine, self._batches, limit, self._commit)

    def _writable_now(self, action: str) -> Engine:
        self._engine.settings.check_writable(self.store)
        if self._batch() is not None:
            raise ValueError(f"cannot {action} inside a batch")
        self._changes += 1
        return self._engine

    def resize(self, shape: Any) -> None:
        """Gives the array this shape. What is cut off is gone, and what is added reads as the fill
        value. It refuses to cut off what others have added since: call `refresh` first."""
        shape = as_shape(shape, "shape", 0)
        if len(shape) != self.ndim:
            raise ValueError(f"shape {shape} must have {self.ndim} dimensions, like the array")
        array_shape.resize(self._writable_now("resize"), shape, seen=self._shape)
        self._shape = shape

    def append(self, data: Any, axis: int = 0) -> tuple[int, ...]:
        """Adds to the end of what is stored now. Returns the shape that ends with these rows."""
        data = self._exact(data)
        axis = normalize_axis_index(axis, self.ndim)
        if data.ndim != self.ndim:
            raise ValueError(f"cannot append shape {data.shape} to shape {self.shape}")
        self._shape = shape = array_shape.append(self._writable_now("append"), data, axis)
        return shape

    def stream(self, start: int | None = None) -> Stream:
        """Fills the array frame by frame, from this index of its first axis or from its end, and
        grows that axis as needed. Use it in a `with` block, or close it."""
        engine = self._writable_now("stream")

        def follow() -> None:
            self._shape = engine.metadata.shape
            self._changes += 1

        return Stream(engine, start, (), follow)

    def refresh(self) -> None:
        """Takes the shape and the attributes as they are now, also if the array was replaced."""
        if self._batch() is not None:
            raise ValueError("cannot refresh inside a batch")
        old = self._engine
        engine = open_engine(node_documents.reload(old.node), old.settings, chunks_at=old.chunks_at)
        self._engine, self._shape = engine, engine.metadata.shape
        self._attrs = Attributes(engine.node, engine.settings, engine)
        self._changes += 1

    def compact(self) -> int:
        """Rewrites the shards that hold dead bytes, and returns the bytes freed."""
        engine = self._writable_now("compact")
        return sum(upkeep.compact(engine, each) for each in upkeep.positions(engine))

    def verify(self) -> list[upkeep.Fault]:
        """Decodes every index and chunk, and lists the bad ones, and misleading metadata."""
        engine = self._engine
        positions = upkeep.positions(engine)
        faults = [fault for each in positions for fault in upkeep.verify(engine, each)]
        return upkeep.verify_document(engine) + faults

    def repair(self) -> list[upkeep.Repair]:
        """Rolls torn shards back and mends misleading metadata. Also lists what it had to leave."""
        engine = self._writable_now("repair")
        positions = upkeep.positions(engine)
        done = [each for position in positions for each in upkeep.repair(engine, position)]
        return document_repair.repair_document(engine) + done

    def _get(self, indexer: Any, key: Any, fields: Any) -> Any:
        if fields is None:
            return indexer[key]
        return named_fields.read(indexer, key, fields, self._engine.dtype)

    def _set(self, indexer: Any, key: Any, value: Any, fields: Any) -> None:
        indexer[key] = value if fields is None else named_fields.FieldValues(fields, value)

    def get_basic_selection(self, selection: Any = ..., *, fields: Any = None) -> Any:
        """`a[selection]`. `fields` names one field of a record to read, or lists several."""
        return self._get(self, selection, fields)

    def set_basic_selection(self, selection: Any, value: Any, *, fields: Any = None) -> None:
        """`a[selection] = value`. With `fields`, only those of each record change."""
        self._set(self, selection, value, fields)

    def get_orthogonal_selection(self, selection: Any, *, fields: Any = None) -> Any:
        """`a.oindex[selection]`. `fields` names one field of a record to read, or lists several."""
        return self._get(self.oindex, selection, fields)

    def set_orthogonal_selection(self, selection: Any, value: Any, *, fields: Any = None) -> None:
        """`a.oindex[selection] = value`. With `fields`, only those of each record change."""
        self._set(self.oindex, selection, value, fields)

    def get_coordinate_selection(self, selection: Any, *, fields: Any = None) -> Any:
        """`a.vindex[selection]`. `fields` names one field of a record to read, or lists several."""
        return self._get(self.vindex, selection, fields)

    def set_coordinate_selection(self, selection: Any, value: Any, *, fields: Any = None) -> None:
        """`a.vindex[selection] = value`. With `fields`, only those of each record change."""
        self._set(self.vindex, selection, value, fields)

    def get_mask_selection(self, mask: Any, *, fields: Any = None) -> Any:
        """`a.vindex[mask]`. `fields` names one field of a record to read, or lists several."""
        return self._get(self.vindex, mask, fields)

    def set_mask_selection(self, mask: Any, value: Any, *, fields: Any = None) -> None:
        """`a.vindex[mask] = value`. With `fields`, only those of each record change."""
        self._set(self.vindex, mask, value, fields)

    def get_block_selection(self, selection: Any, *, fields: Any = None) -> Any:
        """`a.blocks[selection]`. `fields` names one field of a record to read, or lists several."""
        return self._get(self.blocks, selection, fields)

    def set_block_selection(self, selection: Any, value: Any, *, fields: Any = None) -> None:
        """`a.blocks[selection] = value`. With `fields`, only those of each record change."""
        self._set(self.blocks, selection, value, fields)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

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
        values: tuple[type, ...] = (numbers.Number, list, datetime.date, datetime.timedelta)
        values += (str, bytes, tuple) if self.dtype.kind in "USTOVMm" else ()
        if isinstance(other, values) and not isinstance(other, np.generic):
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
        engine = self.__pyshard__().engine
        return dask_tokens.token_of(engine) if engine else dask_tokens.fresh_token()

    def __repr__(self) -> str:
        return (
            f"<pyshard.Array {self.store} shape={self.shape} dtype={self.dtype} "
            f"chunks={self.chunks} shards={self.shards}>"
        )

    def _repr_html_(self) -> str:
        return html.array_card(str(self.store), self._engine.metadata._replace(shape=self._shape))


def _checked_out(out: np.ndarray, selection: Selection, dtype: np.dtype) -> np.ndarray:
    """`out`, or a stand-in to copy from where libshard cannot fill it directly."""
    if not isinstance(out, np.ndarray) or out.dtype != dtype:
        raise TypeError(f"out must be a NumPy array of {dtype}")
    if out.shape != selection.shape:
        raise ValueError(f"out has shape {out.shape}, but the selection has {selection.shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    return np.empty(out.shape, dtype) if selection.points else out


def _chunks_in(engine: Engine, position: tuple[int, ...]) -> int:
    """All of a shard's, where its index cannot be read by itself."""
    if not engine.layout.index_count or not engine.grid.is_regular:
        lengths = tuple(map(len, engine.grid.box(position)))
        return math.prod(boxes.divided_up(lengths, engine.metadata.chunks))
    index = read_index(engine, position)
    return 0 if index is None else int(np.count_nonzero(index.entries[..., 1] != ABSENT))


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
