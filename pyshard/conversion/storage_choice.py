"""Chooses how a converted array is stored, and whether its chunks can stay as they are."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pyshard.engine.base import Engine
from pyshard.errors import UnsupportedError
from pyshard.format import boxes, shapes
from pyshard.format.boxes import Shape
from pyshard.format.codecs import configurations, new_codecs
from pyshard.format.documents import Document
from pyshard.format.grid import KeyEncoding
from pyshard.format.metadata import portability, v3
from pyshard.format.model import Codec, Encoding
from pyshard.format.shapes import WHOLE, Names
from pyshard.format.sizes import parse_size
from pyshard.format.types import dtypes, small_types

KEEP = "keep"
MOST_CHUNKS = 1 << 18  # in a shard that is given by its size: an index of 4 MiB
_PORTABLE = ("zstd", "gzip", "blosc", "crc32c")  # what every reader of v3 has
_DEFAULTS = {"chunks": None, "shards": "auto", "chunks_per_shard": None}


def _shape_option(value: Any, what: str, words: tuple[str, ...] = ()) -> Any:
    """None, one of the words, an integer for every dimension, a shape, or lengths by name."""
    if value is None or (isinstance(value, str) and value in words):
        return value
    if isinstance(value, Mapping):
        return shapes.checked(value, what)
    shape = shapes.as_shape(value, what, WHOLE)
    if 0 in shape:
        raise ValueError(f"{what} {shape} must be at least 1, or -1, in each dimension")
    return shape if hasattr(value, "__iter__") else shape[0]


class LayoutOptions(NamedTuple):
    """The user's options, for every array."""

    chunks: Any
    shards: Any
    shard_bytes: int | None
    chunks_per_shard: Any
    compressors: Any

    @classmethod
    def checked(
        cls, chunks: Any, shards: Any, chunks_per_shard: Any, compressors: Any
    ) -> LayoutOptions:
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

    def given(self, kind: type) -> dict[str, Any]:
        """The options that are shapes (`tuple`), or lengths by name (`dict`)."""
        return {
            name: value
            for name in ("chunks", "shards", "chunks_per_shard")
            if isinstance(value := getattr(self, name), kind)
        }

    def for_member(self, array: Engine, is_level: bool) -> LayoutOptions:
        """A hierarchy's arrays differ, so a shape is fitted to each, or left out.

        Images and their labels have their last axes in common. Tables and coordinates do not.
        """
        ndim, fitted = len(array.metadata.shape), self
        for name, shape in self.given(tuple).items():
            padded = ((1,) * ndim + shape)[len(shape) :]
            value: Any = padded if is_level or len(shape) == ndim else _DEFAULTS[name]
            fitted = fitted._replace(**{name: value})
        if fitted.chunks is None and isinstance(fitted.shards, int | tuple):
            shards = shapes.as_shape(fitted.shards, "shards", WHOLE, ndim)
            chunks = array.metadata.chunks  # small levels often have smaller ones
            fitted = fitted._replace(shards=tuple(map(_rounded_up, shards, chunks)))
        return fitted

    def by_axis(self, array: Engine, names: Names) -> LayoutOptions:
        """With lengths by name made shapes. An option that names none of the axes is left out."""
        shape, chunks, fitted = array.metadata.shape, array.metadata.chunks, self
        for option, lengths in self.given(dict).items():  # chunks come first
            value: Any
            if lengths.keys().isdisjoint(names):
                value = _DEFAULTS[option]
            elif option == "shards":
                value = self._shards_by_axis(
                    chosen_shapes(array, fitted._replace(shards=None))[0], names
                )
            else:
                others = chunks if option == "chunks" else (1,) * len(shape)
                value = shapes.by_axis(lengths, names, others)
            fitted = fitted._replace(**{option: value})
        return fitted

    def _shards_by_axis(self, chunks: Shape, names: Names) -> Shape:
        """Variables differ in the chunks that they keep, so there a length is rounded up."""
        shards = shapes.by_axis(self.shards, names, chunks)
        if not isinstance(self.chunks, dict | None):
            return shards
        return tuple(
            shard if name in (self.chunks or ()) else _rounded_up(shard, chunk)
            for shard, chunk, name in zip(shards, chunks, names, strict=True)
        )


def _rounded_up(shard: int, chunk: int) -> int:
    return shard if shard == WHOLE else -(-shard // chunk) * chunk


def chosen_shapes(source: Engine, layout: LayoutOptions) -> tuple[Shape, Shape | None]:
    shape, item_size = source.metadata.shape, source.metadata.dtype.itemsize
    wanted = source.metadata.chunks if layout.chunks is None else layout.chunks
    chunks, shards = shapes.choose(shape, item_size, wanted, layout.shards)
    if shards and layout.shard_bytes:
        most = min(layout.shard_bytes // (math.prod(chunks) * item_size), MOST_CHUNKS)
        shards = shapes.grow(chunks, shape, most)
    elif shards and layout.chunks_per_shard is not None:
        needed = boxes.divided_up(shape, chunks)
        counts = shapes.as_shape(layout.chunks_per_shard, "chunks_per_shard", WHOLE, len(shape))
        counts = tuple(max(n, 1) if c == WHOLE else c for c, n in zip(counts, needed, strict=True))
        if isinstance(layout.chunks_per_shard, int):
            counts = tuple(min(a, b or a) for a, b in zip(counts, needed, strict=True))
        shards = tuple(map(operator.mul, counts, chunks))
    return chunks, shards


def _innermost(encoding: Encoding) -> Encoding:
    return _innermost(encoding.inner) if encoding.inner else encoding


def _all_codecs(encoding: Encoding) -> list[Codec]:
    """Of a chunk and of the shards around it, but not what only lays out the items."""
    own = [
        codec
        for codec in encoding.filters + encoding.codecs
        if not codec.name.endswith(("transpose", *dtypes.SERIALIZERS))
    ]
    return (_all_codecs(encoding.inner) if encoding.inner else []) + own


def _compressors(source: Engine, wanted: Any, chunk_items: int) -> tuple[list[Codec], list[str]]:
    """The new chain, and notes on what it lacks without the user's having asked."""
    metadata = source.metadata
    old = _all_codecs(metadata.encoding)
    dropped = [codec for codec in old if codec.name not in _PORTABLE]
    instead = ""
    if isinstance(wanted, str) and wanted == KEEP:
        chain = list(_innermost(metadata.encoding).codecs)
        chain = [codec for codec in chain if codec.name in _PORTABLE]
        if all(codec.name == "crc32c" for codec in chain):
            # What compressed the data may have been a filter, or a codec of the shard.
            others = [c for c in old if c.name in _PORTABLE and c.name != "crc32c"]
            if dropped and not others:
                others = new_codecs.compressors("auto", metadata.dtype, 3, chunk_items)
                instead = f"; it is compressed with {others[0].name} instead"
            chain = others + [codec for codec in chain if codec not in others]
    else:
        chain = new_codecs.compressors(wanted, metadata.dtype, 3, chunk_items)
        # A v2 document's last codec is its compressor, even where it is run like a filter.
        replaced = old[-1:] if source.node.document.get("compressor") else []
        replaced += _innermost(metadata.encoding).codecs + metadata.encoding.codecs
        dropped = [codec for codec in dropped if codec not in replaced]
    if not dropped:
        return chain, []
    names = " and ".join(codec.name.removeprefix(configurations.NUMCODECS) for codec in dropped)
    return chain, [
        f"it is stored without {names}, which not every reader has{instead}. Its values stay "
        "the same, but it may take more space"
    ]


def _has_byte_order(dtype: np.dtype) -> bool:
    """One that NumPy's type can carry, and that every reader then follows."""
    return dtype.names is None and not small_types.is_small(dtype)


def _why_decoded(source: Engine, chunks: Shape, shards: Any, chain: list[Codec]) -> str | None:
    outer = source.metadata.encoding
    chunk = outer.inner or outer
    filters = [each.name for each in chunk.filters]
    if source.is_variable and filters[0].endswith(dtypes.serializer_of(source.metadata.dtype)):
        del filters[0]
    if chunks != chunk.shape or not source.grid.is_regular:
        return "new chunks"
    if not _has_byte_order(source.dtype) and (chunk.big_endian or not source.dtype.isnative):
        return "big-endian items"
    if filters:
        return f"not every reader has {filters[0]}"
    if chunk.inner or (outer.inner and outer.codecs):
        return "nested or compressed shards"
    if list(map(configurations.to_v3, chain)) != list(map(configurations.to_v3, chunk.codecs)):
        rare = [codec.name for codec in chunk.codecs if codec.name not in _PORTABLE]
        return f"not every reader has {rare[0]}" if rare else "new compressor"
    if source.is_variable and chunk.order != tuple(sorted(chunk.order)):
        return "transposed text"
    if not _can_be_judged(source):
        return "a compressor after another codec"
    return None if shards else "no shards"


def _can_be_judged(source: Engine) -> bool:
    """Whether libshard tells from a chunk's bytes that other readers can decode it."""
    names = [codec.name for codec in _innermost(source.metadata.encoding).codecs]
    return all(name == "crc32c" for name in names[1:])


def has_lossless_codecs(source: Engine) -> bool:
    """Whether encoding its values again is sure to keep them, in a form that every reader has."""
    return all(codec.name in _PORTABLE for codec in _all_codecs(source.metadata.encoding))


def can_repack(source: Engine) -> bool:
    """Whether its chunks can be packed into shards of its own layout."""
    outer = source.metadata.encoding
    is_plain = outer.inner is not None and not outer.inner.inner and source.has_index
    return is_plain and outer.order == tuple(sorted(outer.order)) and _can_be_judged(source)


class Choice(NamedTuple):
    document: Document
    why_decoded: str | None  # None if the chunks can be packed
    notes: list[str]


def choose(source: Engine, layout: LayoutOptions) -> Choice:
    metadata = source.metadata
    if any(metadata.dtype[name].shape for name in metadata.dtype.names or ()):
        raise UnsupportedError(f"{source.node.where}: Zarr v3 has no fields with a shape")
    chunks, shards = chosen_shapes(source, layout)
    chain, notes = _compressors(source, layout.compressors, math.prod(chunks))
    reason = _why_decoded(source, chunks, shards, chain)
    chunk, fill = _innermost(metadata.encoding), metadata.fill
    if not source.is_variable:
        is_big = reason is None and (chunk.big_endian or fill.dtype.byteorder == ">")
        fill = fill.astype(fill.dtype.newbyteorder(">") if is_big else dtypes.native(fill.dtype))
    document = v3.build(
        metadata.shape, chunks, shards, fill, chain, "C", KeyEncoding(True, "/"), "end"
    )
    if reason is None and chunk.order != tuple(sorted(chunk.order)):
        transpose = {"name": "transpose", "configuration": {"order": list(chunk.order)}}
        document["codecs"][0]["configuration"]["codecs"].insert(0, transpose)
    portability.check(document)
    return Choice(document, reason, notes)
