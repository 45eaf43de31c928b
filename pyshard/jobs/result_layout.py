"""The document of a new array that is to be like a source, perhaps with another type."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

import numpy as np

from pyshard.engine.base import Engine
from pyshard.format.documents import Document
from pyshard.format.grid import Edges
from pyshard.format.metadata import new_documents, v3
from pyshard.format.model import ArrayMetadata
from pyshard.format.types import dtypes
from pyshard.format.types.values import exact_piece
from pyshard.jobs.selected_source import SelectedSource
from pyshard.jobs.sources import Source

_FOR_ANY_TYPE = {"zstd", "gzip", "zlib", "blosc", "crc32c"}


def _fill_value(fill: np.ndarray | None, dtype: np.dtype) -> Any:
    """Returns the same value, if the type has it. None stands for the default."""
    if fill is None or not (fill.dtype == dtype or {fill.dtype.kind, dtype.kind} <= set("biufc")):
        return None
    with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
        return exact_piece(fill, (), dtype, dtype, None)[()]
    return None


def _compressors(metadata: ArrayMetadata) -> Any:
    """Returns the same ones, if they suit any type. Blosc then gets the new size of an item."""
    if not _FOR_ANY_TYPE.issuperset(metadata.codec_names):
        return "auto"
    chain = [dict(each) for each in metadata.stored_codecs.compressors]
    for codec in chain:
        if config := codec.get("configuration"):
            codec["configuration"] = {k: v for k, v in config.items() if k != "typesize"}
    return chain or None


def _layout(source: Source, engine: Engine | None) -> dict[str, Any]:
    if engine is None:
        is_told = max(source.chunks, default=1) > 1
        return {"chunks": source.chunks if is_told else "auto"}
    metadata = engine.metadata
    names, chunks, shards = metadata.dimension_names, metadata.chunks, metadata.shards
    if isinstance(source, SelectedSource):
        axes = map(source.selection.axis_along, range(len(source.shape)))
        names = names and tuple(None if axis is None else names[axis] for axis in axes)
        chunks = source.chunks
        shards = shards and "auto"  # type: ignore[assignment]
    return {
        "chunks": chunks,
        "shards": shards,
        "compressors": _compressors(metadata),
        "dimension_names": names,
        "zarr_format": metadata.zarr_format,
    }


def document_for(source: Source, engine: Engine | None, dtype: np.dtype | None) -> Document:
    """`engine` is that of our array which the source is, or is a view of."""
    dtype, own = source.dtype if dtype is None else dtype, engine and engine.metadata
    if isinstance(source, SelectedSource):
        own = None
    if engine and own and own.dtype == dtype:
        document = new_documents.document_like(engine.node.document, own, own.shape)
    else:
        document = new_documents.array_document(
            shape=source.shape,
            dtype=bytes if dtype == dtypes.BYTES else dtype,
            fill_value=_fill_value(source.fill(), dtype),
            **_layout(source, engine),
        )
    if own and own.zarr_format == 3:
        axes = own.rectilinear and map(Edges.to_json, own.rectilinear.axes, own.shape)
        document["chunk_grid"] = v3.grid_document(list(axes or own.encoding.shape))
    return document
