"""Array documents as other tools really write them.

The parsers see only what `normalised` returns. It changes what has one evident meaning, and leaves
the rest for them to refuse by name.
"""

import re
from typing import Any

import numpy as np

from pyshard.format.codecs.codec_table import NUMCODECS, SHARDING, is_numcodecs_filter, record_of
from pyshard.format.documents import Document
from pyshard.format.metadata import first_release

_NUMBER = re.compile(r"-?\d{1,19}(\.\d{0,19})?([eE][-+]?\d{1,2})?")
_NUMERIC_SETTINGS = {
    *("level", "clevel", "acceleration", "blocksize", "typesize", "shuffle", "elementsize"),
    *("preset", "format", "check", "digits", "keepbits", "offset", "scale", "initval"),
}
_NO_CODEC = ("raw", "none", "null", "")
_CODEC_NAMES = {"bzip2": "bz2", "xz": "lzma", "zstandard": "zstd"}
_SHUFFLES = {"none": 0, "noshuffle": 0, "byte": 1, "shuffle": 1, "bit": 2, "bitshuffle": 2}
_TYPE_NAME = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")
_OF_THE_ENCODER = ("nthreads", "numThreads", "nbWorkers", "useZlib")  # N5's, of no use to a reader


def _number(value: Any) -> Any:
    if isinstance(value, str) and (found := _NUMBER.fullmatch(value)):
        return float(value) if found[1] or found[2] else int(value)
    return value


def _lengths(value: Any) -> Any:
    """R writes a vector's shape as a bare number, and others write numbers as text or as 3.0."""
    values = [value] if type(value) in (int, float, str) else value
    if not isinstance(values, list | tuple):
        return value
    if all(type(each) is int for each in values):
        return values
    numbers = map(_number, values)
    return [int(n) if type(n) is float and n.is_integer() and n < 2**53 else n for n in numbers]


def _chunk_lengths(value: Any, shape: Any, units: Any = None) -> Any:
    """Like `_lengths`, and a length of 0 on an empty axis becomes the smallest possible."""
    lengths = _lengths(value)
    if not isinstance(lengths, list) or 0 not in lengths or not isinstance(shape, list):
        return lengths
    if len(lengths) != len(shape):
        return lengths
    if not isinstance(units, list) or len(units) != len(shape):
        units = [1] * len(shape)
    return [u if n == 0 == end else n for n, end, u in zip(lengths, shape, units, strict=True)]


def _settings(config: Document) -> Document:
    result = {k: _number(v) if k in _NUMERIC_SETTINGS else v for k, v in config.items()}
    if isinstance(shuffle := result.get("shuffle"), str) and not shuffle.islower():
        result["shuffle"] = _SHUFFLES.get(shuffle.lower(), shuffle)  # GDAL's names
    return result


def _item_size(dtype: Any) -> int:
    try:
        return np.dtype(dtype).itemsize if isinstance(dtype, str) else 0
    except (TypeError, ValueError, SyntaxError):
        return 0


def _v2_codec(codec: Any, dtype: Any) -> Any:
    """Returns a codec as numcodecs spells it, or None for any spelling of "no codec"."""
    if isinstance(codec, str):
        codec = {"id": codec}
    if not isinstance(codec, dict):
        return None if codec == [] else codec
    name = codec.get("id", codec.get("type"))  # N5's key
    if not codec or (isinstance(name, str) and name.lower() in _NO_CODEC):
        return None
    if not isinstance(name, str):
        return codec
    spare = ("type", *_OF_THE_ENCODER) if codec.get("type", name) == name else _OF_THE_ENCODER
    config = _settings({key: value for key, value in codec.items() if key not in spare})
    if name == "shuffle" and codec.get("elementsize") == "0":  # netCDF's word for the item's size
        if not (size := _item_size(dtype)):
            raise ValueError(f"shuffle's 'elementsize' of \"0\" has no meaning for {dtype!r:.100}")
        config["elementsize"] = size
    return config | {"id": _CODEC_NAMES.get(name, name)}


def _fill_value(value: Any, dtype: Any) -> Any:
    if dtype in ("bool", "|b1", "<b1") and isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower(), value)
    is_real = isinstance(dtype, str) and re.match(r"[<>|]?[iuf]\d|u?int|float", dtype)
    if is_real and isinstance(value, list) and len(value) == 1:  # R has no scalars
        value = value[0]
    return _number(value) if is_real and value != "-0" else value


def _v2(document: Document) -> Document:
    shape = _lengths(document.get("shape"))
    dtype, filters = document.get("dtype"), document.get("filters")
    if isinstance(dtype, str) and _TYPE_NAME.fullmatch(dtype):
        dtype = np.dtype(dtype).str
    filters = [filters] if isinstance(filters, dict) else filters
    if isinstance(filters, list):
        filters = [codec for each in filters if (codec := _v2_codec(each, dtype)) is not None]
    order = document.get("order")
    return document | {
        "shape": shape,
        "chunks": _chunk_lengths(document.get("chunks"), shape),
        "dtype": dtype,
        "fill_value": _fill_value(document.get("fill_value"), dtype),
        "order": order.upper() if order in ("c", "f") else order,
        "filters": None if filters == [] else filters,
        "compressor": _v2_codec(document.get("compressor"), dtype),
    }


def _name(codec: Any) -> Any:
    name = codec.get("name") if isinstance(codec, dict) else codec
    return name if isinstance(name, str) else None


def _config(codec: Any) -> Document:
    config = codec.get("configuration") if isinstance(codec, dict) else None
    return config if isinstance(config, dict) else {}


def _with_config(extension: Any, config: Document) -> Document:
    """Replaces an extension's configuration. Its other fields stay, for the parser to judge."""
    fields = extension if isinstance(extension, dict) else {"name": extension}
    return fields | {"configuration": config}


def _v3_codec(codec: Any) -> Any:
    name, config = _name(codec), _config(codec)
    if name and record_of(name).holds_codecs:
        lengths = {key: _lengths(config[key]) for key in ("chunk_shape",) if key in config}
        changed = config | lengths | {"codecs": v3_chain(config.get("codecs"))}
    elif name and name.startswith(NUMCODECS):
        changed = first_release.completed(name, _settings(config))
    else:
        return codec
    return codec if changed == config else _with_config(codec, changed)


def v3_chain(chain: Any) -> Any:
    """Normalises each codec. A filter just after little-endian bytes is moved ahead of them, where
    it belongs and does the same."""
    if not isinstance(chain, list | tuple):
        return chain
    result = list(map(_v3_codec, chain))
    for at in range(len(result) - 1):
        is_plain = _name(result[at]) == "bytes" and _config(result[at]).get("endian") != "big"
        if is_plain and is_numcodecs_filter(_name(result[at + 1]) or ""):
            result[at], result[at + 1] = result[at + 1], result[at]
    return result


def _v3_grid(grid: Any, shape: Any, chain: Any) -> Any:
    if _name(grid) != "regular":
        return grid
    shards = (each for each in chain if _name(each) == SHARDING)
    inner = _config(next(shards, None)).get("chunk_shape")
    lengths = _chunk_lengths(_config(grid).get("chunk_shape"), shape, inner)
    if isinstance(lengths, list) and any(isinstance(each, list) for each in lengths):
        others = {key: value for key, value in _config(grid).items() if key != "chunk_shape"}
        config = others | {"kind": "inline", "chunk_shapes": lengths}
        return _with_config(grid, config) | {"name": "rectilinear"}
    return _with_config(grid, _config(grid) | {"chunk_shape": lengths})


def _v3(document: Document) -> Document:
    shape, chain = _lengths(document.get("shape")), v3_chain(document.get("codecs"))
    grid = _v3_grid(document.get("chunk_grid"), shape, chain if isinstance(chain, list) else [])
    value = _fill_value(document.get("fill_value"), document.get("data_type"))
    result = document | {"shape": shape, "chunk_grid": grid, "codecs": chain, "fill_value": value}
    if isinstance(names := document.get("dimension_names"), str):
        result["dimension_names"] = [names]
    return result


def normalised(document: Document, zarr_format: int) -> Document:
    return _v3(document) if zarr_format == 3 else _v2(document)
