"""zarr-python's stores and codecs, as pyshard's."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard.engine.base import Engine, parse_metadata
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings, single_writer_in_environment
from pyshard.errors import MetadataError, PyshardError, UnsupportedError
from pyshard.executor import after_the_first
from pyshard.format.codecs.size_limits import size_limit
from pyshard.format.documents import Document
from pyshard.format.grid import KeyEncoding, Position
from pyshard.format.model import ArrayMetadata
from pyshard.format.types.dtypes import is_variable, to_v3
from pyshard.jobs.sources import same_items
from pyshard.nodes import lookup
from pyshard.stores import Location
from pyshard.stores.resolve import own_store_for


class DeclinedError(UnsupportedError):
    """zarr-python must do this batch itself."""


class Objects(NamedTuple):
    """The array that a batch belongs to, and the position of each of its objects."""

    engine: Engine
    positions: list[Position]


def _store(theirs: Any) -> Location:
    if (own := own_store_for(theirs, {})) is None:
        raise DeclinedError(f"it does not know the store {type(theirs).__name__}, or its settings")
    return own


def _check_classes(codecs: Sequence[Any]) -> None:
    for codec in codecs:
        if not type(codec).__module__.startswith(("zarr.", "numcodecs.")):
            raise DeclinedError(f"it does not know the codec {type(codec).__name__}")
        if getattr(codec, "subchunk_write_order", None) == "colexicographic":
            raise DeclinedError("it stores a shard's chunks only in the order of the index")
        _check_classes([*getattr(codec, "codecs", ()), *getattr(codec, "index_codecs", ())])


def _document(codecs: Sequence[Any], spec: Any, keys: KeyEncoding) -> Document:
    """The metadata of an array that is one object large."""
    version = 2 if type(codecs[0]).__name__ == "V2Codec" else 3
    fill = spec.fill_value
    if fill is not None:
        fill = spec.dtype.to_json_scalar(fill, zarr_format=version)
    common = {"zarr_format": version, "shape": spec.shape, "fill_value": fill}
    if version == 2:
        filters, compressor = codecs[0].filters or (), codecs[0].compressor
        return common | {
            "chunks": spec.shape,
            "dtype": spec.dtype.to_json(zarr_format=2)["name"],
            "dimension_separator": keys.separator,
            "order": spec.config.order,
            "filters": [each.get_config() for each in filters],
            "compressor": compressor and compressor.get_config(),
        }
    _check_classes(codecs)
    dtype = spec.dtype.to_native_dtype()  # their own spelling of some types comes with a warning
    return common | {
        "node_type": "array",
        "data_type": spec.dtype.to_json(zarr_format=3) if dtype.kind in "biufc" else to_v3(dtype),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": spec.shape}},
        "chunk_key_encoding": {
            "name": "default" if keys.prefixed else "v2",
            "configuration": {"separator": keys.separator},
        },
        "codecs": [codec.to_dict() for codec in codecs],
    }


def _array_and_keys(path: str, ndim: int) -> tuple[str, KeyEncoding]:
    """zarr-python gives only an object's whole path, which is its array's and then its key."""
    if not ndim:
        folder, _, key = path.rpartition("/")
        return folder, KeyEncoding(key == "c", ".")
    for separator in "/.":
        numbers = re.escape(separator).join([r"\d+"] * ndim)
        for start in (f"c{separator}", ""):
            if found := re.fullmatch(f"(?s)(?:(.*)/)?{re.escape(start)}{numbers}", path):
                return found[1] or "", KeyEncoding(bool(start), separator)
    raise DeclinedError("it does not know the chunk key encoding")


def _outline(metadata: ArrayMetadata) -> tuple[Any, ...]:
    shapes = metadata.chunks, metadata.shards
    return (metadata.dtype.kind, metadata.dtype.itemsize), shapes, metadata.codec_names


def _open(theirs: Any, path: str, codecs: Sequence[Any], spec: Any) -> tuple[str, Engine]:
    folder, keys = _array_and_keys(path, len(spec.shape))
    root = _store(theirs)
    # zarr-python keeps the shape, so nothing counts as out of bounds, and no write drops any row.
    settings = Settings(
        writable=True,
        store_fill=spec.config.write_empty_chunks,
        bounded=False,
        single_writer=single_writer_in_environment(),
    )
    try:
        document = json.loads(json.dumps(_document(codecs, spec, keys)))
        key = "zarr.json" if document["zarr_format"] == 3 else ".zarray"
        told = Node(root.child(folder), key, b"", document)
        engine = open_engine(told, settings, chunks_at=told.store)
    except (TypeError, ValueError, PyshardError) as error:
        raise DeclinedError(str(error)) from None
    if spec.fill_value is None:
        absent = np.asarray(spec.dtype.default_scalar(), engine.dtype)  # such as NaT
        if not same_items(absent, engine.metadata.fill):
            raise DeclinedError("it reads other values where no chunk is stored")
    # With the stored document, reads and writes notice when the array is replaced.
    for place in dict.fromkeys([folder, f"{folder}/c".lstrip("/") if keys.prefixed else folder]):
        stored = lookup.find(root.child(place), "array", told.zarr_format)
        if stored and stored.kind == "array":
            if (metadata := parse_metadata(stored)).rectilinear:
                raise DeclinedError("the chunks differ in shape")
            if _outline(metadata) != _outline(engine.metadata):
                raise MetadataError(
                    f"{stored.where}: the array has been replaced since it was opened"
                )
            return place, open_engine(stored, settings)
    return folder, engine


def exceeds_users_limit(engine: Engine) -> bool:
    """Whether we might decompress more of one chunk than zarr-python's configuration allows. Such
    arrays are left to zarr-python, as is a setting that it will refuse."""
    import zarr

    limit = zarr.config.get("codec_pipeline.max_decompressed_nbytes", None)
    if limit is None:
        return False
    chunk, dtype = engine.metadata.encoding, engine.dtype
    while chunk.inner and not chunk.filters and not chunk.codecs:
        chunk = chunk.inner
    if type(limit) is not int or chunk.inner or is_variable(dtype):
        return True
    return size_limit(math.prod(chunk.shape) * dtype.itemsize) > limit


def _version(batch: list[Any]) -> tuple[Any, ...]:
    """What must be the same for two batches to share an engine."""
    theirs, spec, is_alone = batch[0][0].store, batch[0][1], single_writer_in_environment()
    return id(theirs), spec.shape, spec.dtype, repr(spec.fill_value), spec.config, is_alone


def _located(batch: list[Any], folder: str, engine: Engine) -> Objects | None:
    start = f"{folder}/".lstrip("/")
    keys = (each[0].path.removeprefix(start) for each in batch if each[0].path.startswith(start))
    positions = [found for found in map(engine.grid.position, keys) if found is not None]
    return Objects(engine, positions) if len(positions) == len(batch) else None


def recall(batch: list[Any], cache: dict[str, Any]) -> Objects | None:
    """Like `describe` for an array that it has met before. This takes no request."""
    from zarr.core.buffer import cpu

    spec = batch[0][1]
    if any(each[1].shape != spec.shape for each in batch):
        raise DeclinedError("the chunks differ in shape")
    if spec.prototype != cpu.buffer_prototype:
        raise DeclinedError("the buffers are not NumPy's")
    known = cache.get("_pyshard")
    return _located(batch, *known[1]) if known and known[0] == _version(batch) else None


def describe(codecs: Sequence[Any], batch: list[Any], cache: dict[str, Any]) -> Objects:
    """Batches that arrive together open the array once."""

    def find() -> Objects:
        if objects := recall(batch, cache):
            return objects
        theirs, path, spec = batch[0][0].store, batch[0][0].path, batch[0][1]
        opened = _open(theirs, path, codecs, spec)
        cache["_pyshard"] = _version(batch), opened, theirs
        if objects := _located(batch, *opened):
            return objects
        raise DeclinedError("it does not know the chunk key encoding")

    return after_the_first(id(cache), find)
