"""From a user's arguments to the documents of new arrays and groups."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard.format import boxes, shapes
from pyshard.format.boxes import Shape
from pyshard.format.codecs import chains, configurations, new_codecs
from pyshard.format.codecs.codec_table import SHARDING, record_of
from pyshard.format.codecs.new_codecs import is_auto
from pyshard.format.documents import Document
from pyshard.format.grid import Edges, KeyEncoding
from pyshard.format.metadata import portability, quirks, v2, v3
from pyshard.format.model import ArrayMetadata
from pyshard.format.types import dtypes, fill

_LAYOUT_FIELDS = ("filters", "compressor", "codecs", "chunk_grid")


def _check_choice(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


class _Codecs(NamedTuple):
    """The three arguments that choose codecs, as the user gave them."""

    filters: Any
    serializer: Any
    compressors: Any


def _v2_document(
    shape: Shape, filled: np.ndarray, chunks: Any, given: _Codecs, order: str, separator: str
) -> Document:
    chunks, _ = shapes.choose_any(shape, filled.dtype.itemsize, chunks, None)
    if given.serializer is not None or any(isinstance(each, list) for each in chunks):
        raise ValueError("a serializer, and chunks that differ in shape, need zarr_format=3")
    ahead, stored = new_codecs.chain(given.filters, filled.dtype, 2)
    chain = new_codecs.compressors(given.compressors, stored, 2, math.prod(chunks))
    return v2.build(
        shape, chunks, filled, chain, order, separator, list(map(configurations.to_v2, ahead))
    )


def _v3_document(
    shape: Shape,
    filled: np.ndarray,
    chunks: Any,
    shards: Any,
    given: _Codecs,
    order: str,
    keys: KeyEncoding,
    index_location: str,
) -> Document:
    dtype = dtypes.native(filled.dtype)
    ahead, stored = new_codecs.chain(given.filters, dtype, 3)
    if len(ahead) == 1 and given.serializer is None and ahead[0].name in dtypes.SERIALIZERS:
        ahead = []  # as it is given for v2
    to_bytes = new_codecs.chain(given.serializer, stored, 3)[0]
    is_one = len(to_bytes) <= 1 and all(map(chains.is_serializer, to_bytes))
    if not is_one or any(map(chains.is_serializer, ahead)):
        raise ValueError("the serializer, and no filter, is the one codec that makes bytes")
    name, wish = to_bytes[0].name if to_bytes else "bytes", given.compressors
    if name == SHARDING and is_auto(shards):
        shards = None
    if name != "bytes" and is_auto(wish):  # there are no items left to shuffle
        wish = None if record_of(name).holds_codecs else "zstd"
    chunks, shards = shapes.choose_any(shape, dtype.itemsize, chunks, shards)
    largest = math.prod(Edges.parse(each, 0).longest for each in chunks)
    chain = new_codecs.compressors(wish, stored, 3, largest)
    if dtype.names or any(not configurations.is_native(codec) for codec in ahead + chain):
        filled = filled.astype(dtype)  # readers disagree on these with big-endian bytes
    parts = (
        list(map(configurations.to_v3, ahead)),
        configurations.to_v3(to_bytes[0]) if to_bytes else None,
    )
    return v3.build(shape, chunks, shards, filled, chain, order, keys, index_location, *parts)


def array_document(
    *,
    shape: Any,
    dtype: Any,
    chunks: Any = "auto",
    shards: Any = "auto",
    filters: Any = "auto",
    serializer: Any = "auto",
    compressors: Any = "auto",
    compressor: Any = "auto",
    fill_value: Any = None,
    dimension_names: Sequence[str | None] | None = None,
    index_location: str = "end",
    order: str = "C",
    chunk_key_encoding: Any = None,
    zarr_format: int = 3,
) -> Document:
    _check_choice("zarr_format", zarr_format, 3, 2)
    _check_choice("index_location", index_location, "end", "start")
    _check_choice("order", order, "C", "F")
    shape, spelling = shapes.as_shape(shape, "shape", 0), dtype
    dtype = dtypes.from_user(spelling)
    filled = fill.from_user(fill_value, dtype)
    if not is_auto(compressor):
        if not is_auto(compressors):
            raise ValueError("give compressors or compressor, not both")
        compressors = compressor
    encoding = chunk_key_encoding or ("default" if zarr_format == 3 else "v2")
    encoding = encoding.to_dict() if hasattr(encoding, "to_dict") else encoding
    if isinstance(encoding, Mapping) and "separator" in encoding:  # zarr-python's short form
        config = {key: value for key, value in encoding.items() if key != "name"}
        encoding = {"name": encoding.get("name"), "configuration": config}
    keys = v3.key_encoding(encoding)
    filters, serializer = (None if is_auto(each) else each for each in (filters, serializer))
    given = _Codecs(filters, serializer, compressors)

    if zarr_format == 2:
        if not (shards is None or isinstance(shards, str)) or dimension_names or keys.prefixed:
            raise ValueError("shards, dimension_names and 'default' keys need zarr_format=3")
        return _v2_document(shape, filled, chunks, given, order, keys.separator)
    document = _v3_document(shape, filled, chunks, shards, given, order, keys, index_location)
    if isinstance(spelling, str) and dtypes.RAW_BITS.fullmatch(spelling):
        document |= {"data_type": spelling, "fill_value": list(filled.tobytes())}
    if dimension_names is not None:
        document["dimension_names"] = list(dimension_names)
    return document


def group_document(zarr_format: int) -> Document:
    _check_choice("zarr_format", zarr_format, 3, 2)
    return {"zarr_format": zarr_format} | ({"node_type": "group"} if zarr_format == 3 else {})


def resized(document: Document, metadata: ArrayMetadata, shape: Shape) -> Document:
    """Returns the document with the new shape, and a grid that still holds for it."""
    key = "chunks" if metadata.zarr_format == 2 else "chunk_grid"
    if grid := metadata.rectilinear:
        lengths = v3.grid_document(list(map(Edges.to_json, grid.axes, shape)))
    else:
        lengths = quirks.normalised(document, metadata.zarr_format)[key]
    return document | {"shape": list(shape), key: lengths}


def _with_default_codecs(metadata: ArrayMetadata) -> Document:
    return array_document(
        shape=metadata.shape,
        dtype=metadata.dtype,
        chunks=metadata.chunks,
        shards=metadata.shards,
        fill_value=None if metadata.fill_is_null else metadata.fill[()],
        zarr_format=metadata.zarr_format,
    )


def document_like(source: Document, metadata: ArrayMetadata, shape: Shape) -> Document:
    """The source's layout on a regular grid, with shards no larger than the new shape needs.

    Codecs that a new array may not have give way to the default.
    """
    document = quirks.normalised(source, metadata.zarr_format) | {"shape": list(shape)}
    if metadata.zarr_format == 2:
        document["order"] = document["order"] or "C"
        document["dimension_separator"] = metadata.keys.separator
    else:
        lengths = list(metadata.encoding.shape)
        if metadata.shards:
            needed = boxes.divided_up(shape, metadata.chunks)
            lengths = [
                min(shard, max(count, 1) * chunk)
                for shard, count, chunk in zip(lengths, needed, metadata.chunks, strict=True)
            ]
        document |= {"chunk_grid": v3.grid_document(lengths), "attributes": {}}
    try:
        portability.check(document)
    except ValueError:
        usual = _with_default_codecs(metadata._replace(shape=shape))
        document |= {key: usual[key] for key in _LAYOUT_FIELDS if key in usual}
    return document
