"""The zarr.json document."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyshard.errors import UnfinishedError, UnsupportedError
from pyshard.format.boxes import Shape
from pyshard.format.codecs import chains, configurations
from pyshard.format.codecs.codec_table import SHARDING
from pyshard.format.documents import Document, check_settings, field, may_be_ignored, named
from pyshard.format.grid import Edges, KeyEncoding
from pyshard.format.marks import UNFINISHED
from pyshard.format.metadata import quirks
from pyshard.format.model import ArrayMetadata, Codec, Rectilinear, remembered, shape_field
from pyshard.format.types import dtypes, fill

_NODE_FIELDS = {"zarr_format", "node_type", "attributes", "consolidated_metadata"}
ARRAY_FIELDS = _NODE_FIELDS | {
    *("shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value", "codecs"),
    *("dimension_names", "storage_transformers"),
}


def check_extensions(document: Document) -> None:
    if UNFINISHED in document:
        raise UnfinishedError(
            f"it is unfinished ({UNFINISHED!r}): it is being written, or its writer was killed. "
            "Run the job again with resume or overwrite."
        )
    known = ARRAY_FIELDS if document["node_type"] == "array" else _NODE_FIELDS
    if known.issuperset(document) and "storage_transformers" not in document:
        return
    for name in sorted(document.keys() - known):
        if not may_be_ignored(document[name]):
            raise UnsupportedError(f"unknown extension {name!r:.100}")
    for transformer in field(document, "storage_transformers", list, []):
        name, _ = named(transformer, "a storage transformer")
        raise UnsupportedError(f"unknown storage transformer {name!r:.100}")


def key_encoding(spelling: object) -> KeyEncoding:
    name, config = named(spelling, "'chunk_key_encoding'")
    if name not in ("default", "v2"):
        raise UnsupportedError(f"unknown chunk key encoding {name!r:.100}")
    check_settings("'chunk_key_encoding'", config, "separator")
    separator = field(config, "separator", str, "/" if name == "default" else ".")
    if separator not in (".", "/"):
        raise ValueError(f"'separator' must be a dot or a slash, not {separator!r:.100}")
    return KeyEncoding(name == "default", separator)


def _rectilinear(config: Document, document: Document, shape: Shape) -> Rectilinear:
    if (kind := field(config, "kind", str)) != "inline":
        raise UnsupportedError(f"unknown kind of rectilinear grid {kind!r:.100}")
    check_settings("'chunk_grid'", config, "kind", "chunk_shapes")
    given = field(config, "chunk_shapes", list | tuple)
    if len(given) != len(shape):
        raise ValueError(f"'chunk_shapes' has {len(given)} dimensions, and the array {len(shape)}")
    return Rectilinear(tuple(map(Edges.parse, given, shape)), document["codecs"])


def _grid(document: Document, shape: Shape) -> tuple[Shape, Rectilinear | None]:
    """Returns the shape of an object or, with a rectilinear grid, of the largest."""
    name, config = named(field(document, "chunk_grid", dict), "'chunk_grid'")
    if name == "regular":
        check_settings("'chunk_grid'", config, "chunk_shape")
        return shape_field(config, "chunk_shape", 1, len(shape)), None
    if name != "rectilinear":
        raise UnsupportedError(f"unknown chunk grid {name!r:.100}")
    grid = _rectilinear(config, document, shape)
    is_regular = all(axis.is_endless for axis in grid.axes)
    return tuple(axis.longest for axis in grid.axes), None if is_regular else grid


def _fill(document: Document, dtype: np.dtype) -> np.ndarray:
    """Parses the fill value. A record in base64 has the byte order of the codec "bytes"."""
    value = document.get("fill_value")
    if dtype.names and isinstance(value, str):
        chain = [named(each, "a codec") for each in field(document, "codecs", list | tuple)]
        while shards := [config for name, config in chain if name == SHARDING]:
            chain = [named(each, "a codec") for each in field(shards[0], "codecs", list | tuple)]
        if any(config.get("endian") == "big" for _, config in chain):
            return fill.from_json(value, dtype.newbyteorder(">")).astype(dtype)
    return fill.from_json(value, dtype)


@remembered
def parse(document: Document) -> ArrayMetadata:
    document = quirks.normalised(document, 3)
    shape = shape_field(document, "shape", 0)
    dtype = dtypes.from_v3(field(document, "data_type", str | dict))
    object_shape, rectilinear = _grid(document, shape)
    names = field(document, "dimension_names", list | tuple, None)
    if names is not None and (
        len(names) != len(shape) or not all(isinstance(name, str | None) for name in names)
    ):
        raise ValueError("'dimension_names' must have a string or null for each dimension")
    value = _fill(document, dtype)
    encoding = chains.parse(document["codecs"], object_shape, value)
    if rectilinear and encoding.inner:
        for axis, chunk in zip(rectilinear.axes, encoding.inner.shape, strict=True):
            if odd := [run.length for run in axis.runs if run.length % chunk]:
                raise ValueError(f"the chunk length {chunk} does not divide a shard's {odd[0]}")
    return ArrayMetadata(
        3,
        shape,
        dtype,
        value,
        encoding,
        key_encoding(field(document, "chunk_key_encoding", str | dict)),
        None if names is None else tuple(names),
        stored_codecs=chains.as_stored(document["codecs"], encoding),
        rectilinear=rectilinear,
    )


def grid_document(lengths: Sequence[Any]) -> Document:
    """Returns a `chunk_grid`, which is rectilinear if an axis has a list of lengths."""
    if any(isinstance(each, list) for each in lengths):
        return _extension("rectilinear", kind="inline", chunk_shapes=list(lengths))
    return _extension("regular", chunk_shape=list(lengths))


def _extension(name: str, **config: object) -> Document:
    return {"name": name, "configuration": config}


def build(
    shape: tuple[int, ...],
    chunks: Sequence[Any],
    shards: Sequence[Any] | None,
    fill_value: np.ndarray,
    compressors: list[Codec],
    order: str,
    keys: KeyEncoding,
    index_location: str,
    filters: Sequence[Document] = (),
    serializer: Document | None = None,
) -> Document:
    dtype = fill_value.dtype
    if serializer:
        chain = [serializer]
    elif dtypes.is_variable(dtype):
        chain = [_extension(dtypes.serializer_of(dtype))]
    else:
        chain = [_extension("bytes", endian="big" if dtype.byteorder == ">" else "little")]
    chain[:0] = filters
    if order == "F" and len(shape) > 1:
        chain.insert(0, _extension("transpose", order=list(range(len(shape)))[::-1]))
    chain = quirks.v3_chain(chain + list(map(configurations.to_v3, compressors)))
    if shards is not None:
        sharding = _extension(
            "sharding_indexed",
            chunk_shape=list(chunks),
            codecs=chain,
            index_codecs=[_extension("bytes", endian="little"), {"name": "crc32c"}],
            index_location=index_location,
        )
        chain = [sharding]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": dtypes.to_v3(dtype),
        "chunk_grid": grid_document(shards or chunks),
        "chunk_key_encoding": _extension(
            "default" if keys.prefixed else "v2", separator=keys.separator
        ),
        "fill_value": fill.to_json(fill_value, 3),
        "codecs": chain,
    }
