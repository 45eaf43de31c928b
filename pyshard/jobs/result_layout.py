"""The document of a new array that is to be like a source, perhaps with another type."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyshard.engine.base import Engine
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document
from pyshard.format.grid import Edges
from pyshard.format.metadata import new_documents, v3
from pyshard.format.model import ArrayMetadata
from pyshard.format.types import dtypes
from pyshard.format.types.values import exact_piece
from pyshard.jobs.sources import Source

_FOR_ANY_TYPE = {"zstd", "gzip", "zlib", "blosc", "crc32c"}


def _fill_value(fill: np.ndarray, dtype: np.dtype) -> Any:
    """Returns the same value, if the type has it. None stands for the default."""
    if not (fill.dtype == dtype or {fill.dtype.kind, dtype.kind} <= set("biufc")):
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


def document_for_view(
    source: Source, chunks: Shape, names: Sequence[str | None] | None, array: Engine
) -> Document:
    fill, like = source.fill(), array.metadata
    return new_documents.array_document(
        shape=source.shape,
        dtype=dtypes.as_argument(source.dtype),
        chunks=chunks,
        shards="auto" if like.shards else None,
        compressors=_compressors(like) if like.zarr_format == 3 else "auto",
        fill_value=None if fill is None else fill[()],
        dimension_names=names,
    )


def document_for(source: Source, model: Engine | None, dtype: np.dtype | None) -> Document:
    """`model` has the source's layout, unless that is another library's array."""
    dtype = source.dtype if dtype is None else dtype
    common: dict[str, Any] = {
        "shape": source.shape,
        "dtype": dtypes.as_argument(dtype),
    }
    if model is None:
        chunks = source.chunks if max(source.chunks, default=1) > 1 else "auto"
        return new_documents.array_document(chunks=chunks, **common)
    like = model.metadata
    if like.dtype == dtype:
        document = new_documents.document_like(model.node.document, like, like.shape)
    else:
        document = new_documents.array_document(
            chunks=like.chunks,
            shards=like.shards,
            compressors=_compressors(like),
            fill_value=_fill_value(like.fill, dtype),
            dimension_names=like.dimension_names,
            zarr_format=like.zarr_format,
            **common,
        )
    if like.zarr_format == 3:  # the grid stays as it is, also a rectilinear one
        axes = like.rectilinear and map(Edges.to_json, like.rectilinear.axes, like.shape)
        document["chunk_grid"] = v3.grid_document(list(axes or like.encoding.shape))
    return document
