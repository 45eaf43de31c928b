"""From a user's arguments to the documents of new arrays and groups."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyshard.format import boxes, codecs, dtypes, fill, shapes, v2, v3
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document
from pyshard.format.model import ArrayMetadata


def _check_choice(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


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
    shape, dtype = shapes.as_shape(shape, "shape", 0), dtypes.from_user(dtype)
    filled = fill.from_user(fill_value, dtype)
    if compressor != "auto":
        if compressors != "auto":
            raise ValueError("give compressors or compressor, not both")
        compressors = compressor
    ahead = codecs.spellings(filters, zarr_format)
    to_bytes = codecs.spellings(serializer, zarr_format)
    if len(to_bytes) > zarr_format - 2:
        raise ValueError("an array has one serializer with zarr_format=3, and none with 2")
    chain = codecs.from_user(compressors, dtype, zarr_format)
    encoding = chunk_key_encoding or ("default" if zarr_format == 3 else "v2")
    if isinstance(encoding, Mapping) and "separator" in encoding:  # zarr-python's short form
        encoding = {"name": encoding.get("name"), "configuration": dict(encoding)}
    keys = v3.key_encoding(encoding)

    if zarr_format == 2:
        if not (shards is None or isinstance(shards, str)) or dimension_names or keys.prefixed:
            raise ValueError("shards, dimension_names and 'default' keys need zarr_format=3")
        chunks, _ = shapes.choose(shape, dtype.itemsize, chunks, None)
        return v2.build(shape, chunks, filled, chain, order, keys.separator, ahead)
    chunks, shards = shapes.choose(shape, dtype.itemsize, chunks, shards)
    document = v3.build(
        shape, chunks, shards, filled, chain, order, keys, index_location, ahead, *to_bytes
    )
    if dimension_names is not None:
        document["dimension_names"] = list(dimension_names)
    return document


def group_document(zarr_format: int) -> Document:
    _check_choice("zarr_format", zarr_format, 3, 2)
    return {"zarr_format": zarr_format} | ({"node_type": "group"} if zarr_format == 3 else {})


def document_like(source: Document, metadata: ArrayMetadata, shape: Shape) -> Document:
    """The source's layout, with shards no larger than the new shape needs."""
    document = source | {"shape": list(shape)}
    if metadata.zarr_format == 2:
        return document
    if metadata.shards:
        needed = boxes.divided_up(shape, metadata.chunks)
        shards = [
            min(shard, max(count, 1) * chunk)
            for shard, count, chunk in zip(metadata.shards, needed, metadata.chunks, strict=True)
        ]
        document["chunk_grid"] = {"name": "regular", "configuration": {"chunk_shape": shards}}
    return document | {"attributes": {}}
