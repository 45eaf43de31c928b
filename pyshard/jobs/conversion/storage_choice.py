"""Chooses how a converted array is stored, and whether its chunks can stay as they are."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

from pyshard.engine.base import Engine
from pyshard.engine.copying.budget import parse_size
from pyshard.errors import UnsupportedError
from pyshard.format import boxes, codecs, dtypes, shapes, v3
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document
from pyshard.format.grid import KeyEncoding
from pyshard.format.model import Codec, Encoding

KEEP = "keep"
MOST_CHUNKS = 1 << 18  # in a shard that is given by its size: an index of 4 MiB
_PORTABLE = ("zstd", "gzip", "blosc", "crc32c")  # what every reader of v3 has


def _shape_option(value: Any, what: str, words: tuple[str, ...] = ()) -> Any:
    """None, one of the words, an integer for every dimension, or a shape."""
    if value is None or (isinstance(value, str) and value in words):
        return value
    shape = shapes.as_shape(value, what, 1)
    return shape if hasattr(value, "__iter__") else shape[0]


class Wishes(NamedTuple):
    """The user's options, for every array."""

    chunks: Any
    shards: Any
    shard_bytes: int | None
    chunks_per_shard: Any
    compressors: Any

    @classmethod
    def checked(cls, chunks: Any, shards: Any, chunks_per_shard: Any, compressors: Any) -> Wishes:
        shard_bytes = None
        if chunks_per_shard is not None and not (isinstance(shards, str) and shards == "auto"):
            raise ValueError("give shards or chunks_per_shard, not both")
        if isinstance(shards, str) and shards != "auto":
            shard_bytes, shards = parse_size(shards, "shards"), "auto"
        return cls(
            _shape_option(chunks, "chunks", ("auto",)),
            _shape_option(shards, "shards", ("auto",)),
            shard_bytes,
            _shape_option(chunks_per_shard, "chunks_per_shard"),
            KEEP if compressors is ... else compressors,
        )

    @property
    def given_shapes(self) -> dict[str, Shape]:
        return {
            name: value
            for name in ("chunks", "shards", "chunks_per_shard")
            if isinstance(value := getattr(self, name), tuple)
        }

    def for_member(self, array: Engine, is_level: bool) -> Wishes:
        """A hierarchy's arrays differ, so a shape is fitted to each, or left out.

        Images and their labels have their last axes in common. Tables and coordinates do not.
        """
        ndim, fitted = len(array.metadata.shape), self
        for name, shape in self.given_shapes.items():
            other = "auto" if name == "shards" else None
            padded = ((1,) * ndim + shape)[len(shape) :]
            value: Any = padded if is_level or len(shape) == ndim else other
            fitted = fitted._replace(**{name: value})
        if fitted.chunks is None and isinstance(fitted.shards, int | tuple):
            chunks = array.metadata.chunks  # small levels often have smaller ones
            counts = boxes.divided_up(shapes.as_shape(fitted.shards, "shards", 1, ndim), chunks)
            fitted = fitted._replace(shards=tuple(map(operator.mul, counts, chunks)))
        return fitted


def _shapes(source: Engine, wishes: Wishes) -> tuple[Shape, Shape | None]:
    shape, item_size = source.metadata.shape, source.metadata.dtype.itemsize
    wanted = source.metadata.chunks if wishes.chunks is None else wishes.chunks
    chunks, shards = shapes.choose(shape, item_size, wanted, wishes.shards)
    if shards and wishes.shard_bytes:
        most = min(wishes.shard_bytes // (math.prod(chunks) * item_size), MOST_CHUNKS)
        shards = shapes.grow(chunks, shape, most)
    elif shards and wishes.chunks_per_shard is not None:
        counts = shapes.as_shape(wishes.chunks_per_shard, "chunks_per_shard", 1, len(shape))
        if isinstance(wishes.chunks_per_shard, int):
            needed = boxes.divided_up(shape, chunks)
            counts = tuple(min(a, b or a) for a, b in zip(counts, needed, strict=True))
        shards = tuple(map(operator.mul, counts, chunks))
    return chunks, shards


def _innermost(encoding: Encoding) -> Encoding:
    return _innermost(encoding.inner) if encoding.inner else encoding


def _compressors(source: Engine, wish: Any) -> list[Codec]:
    dtype = source.metadata.dtype
    if not (isinstance(wish, str) and wish == KEEP):
        return codecs.from_user(wish, dtype, 3)
    chunk = _innermost(source.metadata.encoding)
    portable = all(codec.name in _PORTABLE for codec in chunk.codecs)
    # Without those, what compressed the data may have been a filter, or a codec of the shard.
    is_compressed_here = any(codec.name != "crc32c" for codec in chunk.codecs)
    outer = source.metadata.encoding
    is_raw = len(chunk.filters) == source.is_variable and not (outer.inner and outer.codecs)
    if portable and (is_compressed_here or is_raw):
        return list(chunk.codecs)
    return codecs.from_user("auto", dtype, 3)


def _why_decoded(source: Engine, chunks: Shape, shards: Any, chain: list[Codec]) -> str | None:
    outer = source.metadata.encoding
    chunk = outer.inner or outer
    filters = [each.name for each in chunk.filters]
    if source.is_variable and filters[0].endswith(dtypes.serializer_of(source.metadata.dtype)):
        del filters[0]
    if chunks != chunk.shape:
        return "new chunks"
    if filters:
        return f"not every reader has {filters[0]}"
    if chunk.inner or (outer.inner and outer.codecs):
        return "nested or compressed shards"
    if list(map(codecs.to_v3, chain)) != list(map(codecs.to_v3, chunk.codecs)):
        rare = [codec.name for codec in chunk.codecs if codec.name not in _PORTABLE]
        return f"not every reader has {rare[0]}" if rare else "new compressor"
    if source.is_variable and chunk.order != tuple(sorted(chunk.order)):
        return "transposed text"
    return None if shards else "no shards"


def choose(source: Engine, wishes: Wishes) -> tuple[Document, str | None]:
    """The new document, and why the chunks must be decoded, or None if they can be packed."""
    metadata = source.metadata
    if metadata.dtype.names is not None:
        raise UnsupportedError(f"{source.node.where}: Zarr v3 has no structured data types")
    chunks, shards = _shapes(source, wishes)
    chain = _compressors(source, wishes.compressors)
    reason = _why_decoded(source, chunks, shards, chain)
    chunk, fill = _innermost(metadata.encoding), metadata.fill
    if not source.is_variable:
        is_big = reason is None and (chunk.big_endian or fill.dtype.byteorder == ">")
        fill = fill.astype(fill.dtype.newbyteorder(">" if is_big else "="))
    document = v3.build(
        metadata.shape, chunks, shards, fill, chain, "C", KeyEncoding(True, "/"), "end"
    )
    if reason is None and chunk.order != tuple(sorted(chunk.order)):
        transpose = {"name": "transpose", "configuration": {"order": list(chunk.order)}}
        document["codecs"][0]["configuration"]["codecs"].insert(0, transpose)
    return document, reason
