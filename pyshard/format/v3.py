"""The zarr.json document."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyshard._native import MAX_NESTING
from pyshard.errors import LimitError, UnfinishedError, UnsupportedError
from pyshard.format import codecs, dtypes, fill
from pyshard.format.documents import Document, field, named
from pyshard.format.grid import KeyEncoding
from pyshard.format.model import ArrayMetadata, Codec, Encoding, StoredCodecs, shape_field

UNFINISHED = "pyshard_unfinished"  # the extension of a placeholder, which no reader understands
_NODE_FIELDS = {"zarr_format", "node_type", "attributes", "consolidated_metadata"}
ARRAY_FIELDS = _NODE_FIELDS | {
    *("shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value", "codecs"),
    *("dimension_names", "storage_transformers"),
}
_NUMCODECS_SERIALIZERS = ("numcodecs.pcodec", "numcodecs.zfpy")


def check_extensions(document: Document) -> None:
    if UNFINISHED in document:
        raise UnfinishedError(
            f"it is unfinished ({UNFINISHED!r}): it is being written, or its writer was killed. "
            "Run the job again with resume or overwrite."
        )
    known = ARRAY_FIELDS if document["node_type"] == "array" else _NODE_FIELDS
    for name in sorted(document.keys() - known):
        value = document[name]
        if not isinstance(value, dict) or value.get("must_understand") is not False:
            raise UnsupportedError(f"unknown extension {name!r:.100}")
    for transformer in field(document, "storage_transformers", list, []):
        name, _ = named(transformer, "a storage transformer")
        raise UnsupportedError(f"unknown storage transformer {name!r:.100}")


def _permutation(config: Document, ndim: int) -> tuple[int, ...]:
    order = field(config, "order", list | tuple | str)
    if order in ("C", "F"):
        return tuple(range(ndim)[:: 1 if order == "C" else -1])
    if not all(type(dim) is int for dim in order) or sorted(order) != list(range(ndim)):
        raise ValueError(f"the transpose order {order!r:.100} is no permutation of the dimensions")
    return tuple(order)


def _is_big_endian(config: Document) -> bool:
    endian = field(config, "endian", str, "little")
    if endian not in ("little", "big"):
        raise ValueError(f"'endian' must be little or big, not {endian!r:.100}")
    return bool(endian == "big")


def _with_shard(outer: Encoding, config: Document, dtype: np.dtype, depth: int) -> Encoding:
    if depth == MAX_NESTING:
        raise LimitError(f"shards nest deeper than the limit of {MAX_NESTING}")
    transposed = shape_field(config, "chunk_shape", 1, len(outer.shape))
    chunks = tuple(transposed[outer.order.index(dim)] for dim in range(len(transposed)))
    if any(shard % chunk for shard, chunk in zip(outer.shape, chunks, strict=True)):
        raise ValueError(f"the chunk shape {chunks} does not divide the shard shape {outer.shape}")
    index_codecs = [named(each, "a codec") for each in field(config, "index_codecs", list | tuple)]
    names = [name for name, _ in index_codecs]
    if names not in (["bytes"], ["bytes", "crc32c"]):
        raise UnsupportedError(f"the index codecs {names!r:.200} are not supported")
    location = field(config, "index_location", str, "end")
    if location not in ("start", "end"):
        raise ValueError(f"'index_location' must be start or end, not {location!r:.100}")
    return outer._replace(
        inner=_encoding(config, Encoding(chunks, outer.order), dtype, depth + 1),
        index_at_start=location == "start",
        index_big_endian=_is_big_endian(index_codecs[0][1]),
        index_checksum="crc32c" in names,
    )


def _encoding(holder: Document, encoding: Encoding, dtype: np.dtype, depth: int) -> Encoding:
    item_size = 1 if dtypes.is_variable(dtype) else dtype.itemsize
    chain = iter([named(each, "a codec") for each in field(holder, "codecs", list | tuple)])
    filters: list[Codec] = []
    for name, config in chain:  # up to and with the one that makes bytes
        if name == "transpose":
            order = _permutation(config, len(encoding.shape))
            if filters:
                filters.append(Codec(name, {"order": order}))
            else:
                encoding = encoding._replace(order=tuple(encoding.order[dim] for dim in order))
        elif name == "sharding_indexed":
            if filters:
                raise UnsupportedError(f"{filters[0].name!r} ahead of sharding is not supported")
            encoding = _with_shard(encoding, config, dtype, depth)
            break
        elif name in ("bytes", "endian", *dtypes.SERIALIZERS):
            if (name in dtypes.SERIALIZERS) != dtypes.is_variable(dtype) or (
                name in dtypes.SERIALIZERS and name != dtypes.serializer_of(dtype)
            ):
                raise ValueError(f"the codec {name!r} cannot store {dtype}")
            if name in dtypes.SERIALIZERS:
                filters.append(codecs.checked(name, {}, 1))
            encoding = encoding._replace(big_endian=_is_big_endian(config))
            break
        else:
            filters.append(codecs.from_v3(name, config, item_size))
            if codecs.is_native(filters[-1]):
                raise ValueError(f"the codec {name!r} must come after the codec 'bytes'")
            if name in _NUMCODECS_SERIALIZERS:
                break
    else:
        raise ValueError("'codecs' has none that turns an array into bytes")
    rest = tuple(codecs.from_v3(name, config, item_size) for name, config in chain)
    return encoding._replace(filters=tuple(filters), codecs=rest)


def _stored_codecs(holder: Document) -> StoredCodecs:
    chain = [{"name": each} if isinstance(each, str) else each for each in holder["codecs"]]
    serializers = ("sharding_indexed", "bytes", "endian", *dtypes.SERIALIZERS)
    at = [each["name"] in serializers + _NUMCODECS_SERIALIZERS for each in chain].index(True)
    if chain[at]["name"] == "sharding_indexed":
        return _stored_codecs(chain[at]["configuration"])
    return StoredCodecs(tuple(chain[:at]), chain[at], tuple(chain[at + 1 :]))


def key_encoding(spelling: Any) -> KeyEncoding:
    name, config = named(spelling, "'chunk_key_encoding'")
    if name not in ("default", "v2"):
        raise UnsupportedError(f"unknown chunk key encoding {name!r:.100}")
    separator = field(config, "separator", str, "/" if name == "default" else ".")
    if separator not in (".", "/"):
        raise ValueError(f"'separator' must be a dot or a slash, not {separator!r:.100}")
    return KeyEncoding(name == "default", separator)


def parse(document: Document) -> ArrayMetadata:
    shape = shape_field(document, "shape", 0)
    dtype = dtypes.from_v3(field(document, "data_type", str | dict))
    grid, config = named(field(document, "chunk_grid", dict), "'chunk_grid'")
    if grid != "regular":
        raise UnsupportedError(f"the chunk grid {grid!r:.100} is not supported, only 'regular' is")
    outer = Encoding(shape_field(config, "chunk_shape", 1, len(shape)), tuple(range(len(shape))))
    names = field(document, "dimension_names", list | tuple, None)
    if names is not None and (
        len(names) != len(shape) or not all(isinstance(name, str | None) for name in names)
    ):
        raise ValueError("'dimension_names' must have a string or null for each dimension")
    return ArrayMetadata(
        3,
        shape,
        dtype,
        fill.from_json(document.get("fill_value"), dtype),
        _encoding(document, outer, dtype, 0),
        key_encoding(field(document, "chunk_key_encoding", str | dict)),
        None if names is None else tuple(names),
        stored_codecs=_stored_codecs(document),
    )


def _extension(name: str, **config: Any) -> Document:
    return {"name": name, "configuration": config}


def build(
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    shards: tuple[int, ...] | None,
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
    chain += map(codecs.to_v3, compressors)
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
        "chunk_grid": _extension("regular", chunk_shape=list(shards or chunks)),
        "chunk_key_encoding": _extension(
            "default" if keys.prefixed else "v2", separator=keys.separator
        ),
        "fill_value": fill.to_json(fill_value, 3),
        "codecs": chain,
    }
