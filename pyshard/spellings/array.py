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

    @property
    def cdata_shape(self) -> tuple[int, ...]:
        """The number of chunks along each axis."""
        return boxes.divided_up(self.shape, self._engine.metadata.chunks) or (1,)

    @property
    def nchunks(self) -> int:
        return math.prod(self.cdata_shape)

    @property
    def nchunks_initialized(self) -> int:
        """The chunks that are stored. It lists the store, and reads each shard's index."""
        engine = self._engine
        positions = list(filter(engine.grid.contains, engine.stored_objects()))
        if not engine.layout.index_count:
            return len(positions) * (engine.object_bytes // _chunk_bytes(engine))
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
        return Blocks(self)

    def _get(self, indexer: Any, key: Any, fields: Any) -> Any:
        if fields is None:
            return indexer[key]
        return named_fields.read(indexer, key, fields, self._engine.dtype)

    def _set(self, indexer: Any, key: Any, value: Any, fields: Any) -> None:
        if fields is None:
            indexer[key] = value
            return
        self._engine.settings.check_writable(self.store)
        self._engine.refresh()  # so that the lock does not bring back a deleted array's folder
        named_fields.write(indexer, key, fields, value, self._engine.dtype, self.store)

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


def _chunk_bytes(engine: Engine) -> int:
    return math.prod(engine.metadata.chunks) * engine.dtype.itemsize


def _chunks_in(engine: Engine, position: tuple[int, ...]) -> int:
    index = read_index(engine, position)
    return 0 if index is None else int(np.count_nonzero(index.entries[..., 1] != ABSENT))
