"""zarr-python's names for what an Array has."""

from __future__ import annotations

import copy
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from pyshard._native import ABSENT
from pyshard.display import reports
from pyshard.engine.copying.occupancy import read_index
from pyshard.engine.executor import run_reads
from pyshard.engine.nodes import METADATA_KEYS
from pyshard.format import boxes
from pyshard.format.grid import ChunkGrid
from pyshard.spellings import fields as named_fields
from pyshard.spellings.blocks import Blocks
from pyshard.spellings.node import NodeSpellings
from pyshard.spellings.stored_codec import StoredCodec

if TYPE_CHECKING:
    from pyshard.engine.base import Engine


class ArraySpellings(NodeSpellings):
    if TYPE_CHECKING:
        _engine: Engine

        @property
        def shape(self) -> tuple[int, ...]: ...
        @property
        def oindex(self) -> Any: ...
        @property
        def vindex(self) -> Any: ...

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
        """A chunk's codecs after the serializer."""
        stored = self._engine.metadata.stored_codecs.compressors
        return tuple(map(StoredCodec, copy.deepcopy(stored)))

    @property
    def order(self) -> str:
        """That of a version 2 document. In version 3, a transposition is among the filters."""
        return str(self._engine.node.document.get("order") or "C")

    def _chunk_grid(self) -> ChunkGrid:
        """The chunks in shards are all alike, also where the shards are not."""
        metadata = self._engine.metadata
        if metadata.shards is None:
            return self._engine.grid
        return ChunkGrid(self.shape, metadata.chunks, metadata.keys)

    @property
    def read_chunk_sizes(self) -> tuple[tuple[int, ...], ...]:
        """For each axis, the length of each chunk within the array, as Dask lists them."""
        return _lengths(self._chunk_grid(), self.shape)

    @property
    def write_chunk_sizes(self) -> tuple[tuple[int, ...], ...]:
        """Likewise for the shards, if there are any."""
        return _lengths(self._engine.grid, self.shape)

    @property
    def cdata_shape(self) -> tuple[int, ...]:
        """The number of chunks along each axis."""
        return self._chunk_grid().counts_for(self.shape) or (1,)

    @property
    def nchunks(self) -> int:
        return math.prod(self.cdata_shape)

    @property
    def nchunks_initialized(self) -> int:
        """The chunks that are stored. It lists the store, and reads each shard's index."""
        engine = self._engine
        positions = list(filter(engine.grid.contains, engine.stored_objects()))
        if engine.metadata.shards is None:
            return len(positions)
        return sum(run_reads(engine.store, lambda each: _chunks_in(engine, each), positions))

    def nbytes_stored(self) -> int:
        """Of its chunks and its documents, with the dead bytes in shards."""
        documents = sum(self.store.size_of(key) or 0 for key in METADATA_KEYS)
        return documents + sum(self._engine.stored_objects().values())

    @property
    def info(self) -> reports.Report:
        """What the metadata says, as text."""
        metadata = self._engine.metadata._replace(shape=self.shape)
        return reports.array_report(metadata, str(self.store), self.read_only)

    def info_complete(self) -> reports.Report:
        """Also what is stored."""
        metadata = self._engine.metadata._replace(shape=self.shape)
        stored = self.nbytes_stored(), self.nchunks_initialized
        return reports.array_report(metadata, str(self.store), self.read_only, stored)

    @property
    def blocks(self) -> Blocks:
        """Indexing by the numbers of chunks."""
        return Blocks(self, self._chunk_grid)

    def _get(self, indexer: Any, key: Any, fields: Any) -> Any:
        if fields is None:
            return indexer[key]
        return named_fields.read(indexer, key, fields, self._engine.dtype)

    def _set(self, indexer: Any, key: Any, value: Any, fields: Any) -> None:
        indexer[key] = value if fields is None else named_fields.FieldValues(fields, value)

    def get_basic_selection(self, selection: Any = ..., *, fields: Any = None) -> Any:
        return self._get(self, selection, fields)

    def set_basic_selection(self, selection: Any, value: Any, *, fields: Any = None) -> None:
        self._set(self, selection, value, fields)

    def get_orthogonal_selection(self, selection: Any, *, fields: Any = None) -> Any:
        return self._get(self.oindex, selection, fields)

    def set_orthogonal_selection(self, selection: Any, value: Any, *, fields: Any = None) -> None:
        self._set(self.oindex, selection, value, fields)

    def get_coordinate_selection(self, selection: Any, *, fields: Any = None) -> Any:
        return self._get(self.vindex, selection, fields)

    def set_coordinate_selection(self, selection: Any, value: Any, *, fields: Any = None) -> None:
        self._set(self.vindex, selection, value, fields)

    def get_mask_selection(self, mask: Any, *, fields: Any = None) -> Any:
        return self._get(self.vindex, mask, fields)

    def set_mask_selection(self, mask: Any, value: Any, *, fields: Any = None) -> None:
        self._set(self.vindex, mask, value, fields)

    def get_block_selection(self, selection: Any, *, fields: Any = None) -> Any:
        return self._get(self.blocks, selection, fields)

    def set_block_selection(self, selection: Any, value: Any, *, fields: Any = None) -> None:
        self._set(self.blocks, selection, value, fields)


def _lengths(grid: ChunkGrid, shape: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    def along(dim: int, count: int) -> tuple[int, ...]:
        cells = (grid.cell(tuple(n * (d == dim) for d in range(len(shape)))) for n in range(count))
        return tuple(min(cell[dim].stop, shape[dim]) - cell[dim].start for cell in cells)

    return tuple(along(dim, count) for dim, count in enumerate(grid.counts_for(shape)))


def _chunks_in(engine: Engine, position: tuple[int, ...]) -> int:
    """All of a shard's, where its index cannot be read by itself."""
    if not engine.layout.index_count or not engine.grid.is_regular:
        lengths = tuple(map(len, engine.grid.box(position)))
        return math.prod(boxes.divided_up(lengths, engine.metadata.chunks))
    index = read_index(engine, position)
    return 0 if index is None else int(np.count_nonzero(index.entries[..., 1] != ABSENT))
