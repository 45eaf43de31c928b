"""What an array's document says, whichever format it is in."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pyshard._native import MAX_DIMS
from pyshard.errors import LimitError
from pyshard.format.documents import Document, field
from pyshard.format.grid import Edges, KeyEncoding

MAX_EXTENT = 1 << 62
_MOST_REMEMBERED, _MOST_REMEMBERED_BYTES = 256, 4096


class Codec(NamedTuple):
    """One of libshard's codecs, a registered one that runs in Python, or `numcodecs.<id>`."""

    name: str
    config: Document


class Encoding(NamedTuple):
    """How a chunk or, with `inner`, a shard is stored. Shapes are in the array's dimensions."""

    shape: tuple[int, ...]
    order: tuple[int, ...]  # slowest first, of a chunk's items or a shard's index entries
    codecs: tuple[Codec, ...] = ()  # bytes to bytes
    filters: tuple[Codec, ...] = ()  # array to array or to bytes, all in Python
    big_endian: bool = False  # items must be swapped
    inner: Encoding | None = None
    index_at_start: bool = False
    index_big_endian: bool = False
    index_checksum: bool = True
    index_encoding: Encoding | None = None  # with other codecs than bytes and crc32c

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[dim] for dim in self.order)


class Rectilinear(NamedTuple):
    """A grid whose objects differ in shape. The array's `encoding` is that of the largest."""

    axes: tuple[Edges, ...]
    codecs: list[str | Document]  # as in the document, to be parsed for each shape

    def samples(self) -> set[tuple[int, ...]]:
        """Returns a few shapes of objects, among which every length of every axis occurs."""
        lengths = [sorted({run.length for run in axis.runs}) for axis in self.axes]
        count = max(map(len, lengths))
        return {tuple(each[at % len(each)] for each in lengths) for at in range(count)}

    def agrees_with(self, other: Rectilinear) -> bool:
        is_alike = self.codecs == other.codecs and len(self.axes) == len(other.axes)
        return is_alike and all(map(Edges.agrees_with, self.axes, other.axes))


class StoredCodecs(NamedTuple):
    """A chunk's codecs as the document spells them, in zarr-python's three parts. In a sharded
    array they are those inside the shard. v2 has no serializer, and at most one compressor."""

    filters: tuple[Document, ...] = ()
    serializer: Document | None = None
    compressors: tuple[Document, ...] = ()


class ArrayMetadata(NamedTuple):
    zarr_format: int
    shape: tuple[int, ...]
    dtype: np.dtype
    fill: np.ndarray  # zero-dimensional
    encoding: Encoding
    keys: KeyEncoding
    dimension_names: tuple[str | None, ...] | None = None
    fill_is_null: bool = False  # v2: other tools may read anything where no chunk is stored
    stored_codecs: StoredCodecs = StoredCodecs()
    rectilinear: Rectilinear | None = None
    keys_are_announced: bool = True  # False in v2 without a separator, where `keys` is a guess

    @property
    def chunks(self) -> tuple[int, ...]:
        return (self.encoding.inner or self.encoding).shape

    @property
    def shards(self) -> tuple[int, ...] | None:
        return self.encoding.shape if self.encoding.inner else None

    @property
    def codec_names(self) -> list[str]:
        """The names of its filters and compressors, in the order of encoding."""
        names: list[str] = []
        encoding: Encoding | None = self.encoding
        while encoding:
            names[:0] = [codec.name for codec in encoding.filters + encoding.codecs]
            encoding = encoding.inner
        return names

    def stores_like(self, other: ArrayMetadata) -> bool:
        """Whether objects written for one are right for the other."""
        if self.rectilinear and other.rectilinear:
            is_alike = self.rectilinear.agrees_with(other.rectilinear)
        else:
            is_alike = (self.encoding, self.rectilinear) == (other.encoding, other.rectilinear)
        has_same_keys = self.keys == other.keys or not (
            self.keys_are_announced and other.keys_are_announced
        )
        fills = [m.fill.item() if m.dtype.kind in "TO" else m.fill.tobytes() for m in (self, other)]
        has_same_items = self.dtype == other.dtype and fills[0] == fills[1]
        return is_alike and has_same_keys and has_same_items


def remembered(parse: Callable[[Document], ArrayMetadata]) -> Callable[[Document], ArrayMetadata]:
    """Caches a parser's results.

    An array is often opened again, and a plate's thousands of arrays are mostly alike.
    """
    known: dict[bytes, ArrayMetadata] = {}

    @functools.wraps(parse)
    def parse_once(document: Document) -> ArrayMetadata:
        key = pickle.dumps(document | {"attributes": None})
        if (metadata := known.get(key)) is None:
            metadata = parse(document)
            if len(known) >= _MOST_REMEMBERED:
                known.clear()
            if len(key) + metadata.fill.nbytes < _MOST_REMEMBERED_BYTES:
                known[key] = metadata
        return metadata

    return parse_once


def shape_field(
    document: Mapping[str, Any], name: str, lowest: int, ndim: int | None = None
) -> tuple[int, ...]:
    values = field(document, name, list | tuple)
    if len(values) > MAX_DIMS:
        raise LimitError(f"{len(values)} dimensions exceed the limit of {MAX_DIMS}")
    if not all(type(value) is int and value >= lowest for value in values):
        raise ValueError(f"{name!r} must hold integers from {lowest} up, not {values!r:.200}")
    if any(value > MAX_EXTENT for value in values):
        raise LimitError(f"{name!r} exceeds the limit of 2**62 in a dimension")
    if ndim is not None and len(values) != ndim:
        raise ValueError(f"{name!r} has {len(values)} dimensions, and the array has {ndim}")
    return tuple(values)
