"""A v3 document's list of codecs, as the model's Encoding."""

import math
from collections.abc import Sequence

import numpy as np

from pyshard._native import MAX_NESTING
from pyshard.errors import LimitError, UnsupportedError
from pyshard.format import boxes
from pyshard.format.boxes import Shape
from pyshard.format.codecs import configurations, filters, item_order, size_limits
from pyshard.format.codecs.codec_table import NUMCODECS, SHARDING, Role, is_registered, record_of
from pyshard.format.codecs.steps import Items
from pyshard.format.documents import Document, field, named
from pyshard.format.model import Codec, Encoding, StoredCodecs, shape_field
from pyshard.format.types import dtypes

ABSENT = np.array(2**64 - 1, np.uint64)  # the fill value of an index
MOST_ENTRY_BYTES = 32  # of an index, with its share of the checksum


def is_serializer(codec: Codec) -> bool:
    return record_of(codec.name).role is Role.SERIALIZER


def _listed(holder: Document, key: str = "codecs") -> list[Codec]:
    chain = [Codec(*named(each, "a codec")) for each in field(holder, key, list | tuple)]
    for codec in chain:
        if not configurations.is_native(codec):  # whose spellings `codecs.from_v3` knows
            configurations.check_known_settings(*codec)
    return chain


def _plain(shape: Shape) -> Encoding:
    return Encoding(shape, tuple(range(len(shape))))


def _is_big_endian(config: Document) -> bool:
    endian = field(config, "endian", str, "little")
    if endian not in ("little", "big"):
        raise ValueError(f"'endian' must be little or big, not {endian!r:.100}")
    return bool(endian == "big")


def _with_index(shard: Encoding, chunks: Shape, config: Document) -> Encoding:
    location = field(config, "index_location", str, "end")
    if location not in ("start", "end"):
        raise ValueError(f"'index_location' must be start or end, not {location!r:.100}")
    shard = shard._replace(index_at_start=location == "start")
    chain = _listed(config, "index_codecs")
    names = [name for name, _ in chain]
    if names == ["bytes"] or (names == ["bytes", "crc32c"] and not chain[1].config):
        return shard._replace(
            index_big_endian=_is_big_endian(chain[0][1]), index_checksum="crc32c" in names
        )
    if not names or not all(record_of(name).fits_an_index for name in names):
        raise UnsupportedError(f"the index codecs {names!r:.200} are not supported")
    counts = boxes.divided_up(shard.shape, chunks)
    index = _encoding(chain, _plain((*(counts[dim] for dim in shard.order), 2)), ABSENT, 0)
    return shard._replace(index_encoding=index, index_checksum=False)


def _shard(shard: Encoding, config: Document, fill: np.ndarray, depth: int) -> Encoding:
    """The shard's own filters are elementwise, and are applied to each chunk instead."""
    if depth == MAX_NESTING:
        raise LimitError(f"shards nest deeper than the limit of {MAX_NESTING}")
    transposed = shape_field(config, "chunk_shape", 1, len(shard.shape))
    chunks = tuple(transposed[shard.order.index(dim)] for dim in range(len(transposed)))
    if any(length % chunk for length, chunk in zip(shard.shape, chunks, strict=True)):
        raise ValueError(f"the chunk shape {chunks} does not divide the shard shape {shard.shape}")
    chunk = Encoding(chunks, shard.order, filters=shard.filters)
    inner = _encoding(_listed(config), chunk, fill, depth + 1)
    return _with_index(shard._replace(filters=(), inner=inner), chunks, config)


def _n5(config: Document, items: Items) -> Codec:
    block = _encoding(_listed(config), _plain(items.shape), items.fill, MAX_NESTING)
    is_right = block.order == tuple(range(len(items.shape)))[::-1] and not block.filters
    is_right &= items.dtype.kind in "iuf" and (block.big_endian or items.dtype.itemsize == 1)
    if not is_right:
        raise ValueError("the codec 'n5_default' needs numbers, fully transposed and big-endian")
    return Codec("n5_default", {"codecs": list(map(configurations.to_v3, block.codecs))})


def _serialized(
    encoding: Encoding, name: str, config: Document, fill: np.ndarray, depth: int
) -> tuple[Encoding, np.dtype]:
    """Returns the encoding with the codec that makes bytes, and the type that this codec gets."""
    ahead = encoding.filters
    items = filters.steps(ahead, Items(encoding.stored_shape, fill))[1]
    is_variable = dtypes.is_variable(items.dtype)
    if name == SHARDING:
        if not ahead or (filters.is_elementwise(ahead) and filters.keeps_absent(ahead, fill)):
            return _shard(encoding, config, fill, depth), items.dtype
        if is_variable:
            raise UnsupportedError(
                f"{ahead[0].name!r} ahead of shards of {fill.dtype} is not supported"
            )
        # The filters need all of the shard, which is therefore decoded like one chunk.
        last = Codec(name, {"encoding": _shard(_plain(items.shape), config, items.fill, depth)})
    elif (name in dtypes.SERIALIZERS) != is_variable or (
        is_variable and name != dtypes.serializer_of(items.dtype)
    ):
        raise ValueError(f"the codec {name!r} cannot store {items.dtype}")
    elif name in ("bytes", "endian"):
        is_swapped = _is_big_endian(config) and items.dtype.itemsize > 1
        return encoding._replace(big_endian=is_swapped), items.dtype
    elif name == "n5_default":
        last = _n5(config, items)
    elif build := record_of(name).step:
        build(config, items)  # which checks it
        last = Codec(name, config)
    else:
        last = configurations.checked(name.removeprefix(NUMCODECS), config, 1)
    return encoding._replace(filters=(*ahead, last)), items.dtype


def _encoding(chain: list[Codec], encoding: Encoding, fill: np.ndarray, depth: int) -> Encoding:
    rest = iter(chain)
    for name, config in rest:
        role = record_of(name).role
        if role is Role.SERIALIZER:
            encoding, dtype = _serialized(encoding, name, config, fill, depth)
            size = dtypes.item_size(dtype)
            return encoding._replace(
                codecs=tuple(configurations.from_v3(*each, size) for each in rest)
            )
        if name == "transpose" and filters.is_elementwise(encoding.filters):  # libshard does it
            order = item_order.permutation(config, len(encoding.shape))
            encoding = encoding._replace(order=tuple(encoding.order[dim] for dim in order))
            continue
        codec = (
            Codec(name, config) if record_of(name).step else configurations.from_v3(name, config, 1)
        )
        if is_registered(codec.name) and role is not Role.FILTER:
            raise ValueError(f"the codec {name!r} must come after the codec 'bytes'")
        encoding = encoding._replace(filters=(*encoding.filters, codec))
        filters.check_count(len(encoding.filters))
    raise ValueError("'codecs' has none that turns an array into bytes")


def parse(chain: object, shape: Shape, fill: np.ndarray) -> Encoding:
    """Returns the encoding of an object of this shape."""
    return _encoding(_listed({"codecs": chain}), _plain(shape), fill, 0)


def most_encoded(encoding: Encoding, item_size: int) -> int:
    """Returns the most bytes that the codecs can make of a chunk, or of a shard's live parts."""
    size = math.prod(encoding.shape) * item_size
    if inner := encoding.inner:
        count = math.prod(encoding.shape) // math.prod(inner.shape)
        size = count * (most_encoded(inner, item_size) + MOST_ENTRY_BYTES)
    of_whole_chain = size_limits.most_from_any_codec(size)
    for codec in encoding.filters + encoding.codecs:
        size = record_of(codec.name).most_encoded(size)
    return min(size, of_whole_chain)


def as_stored(given: Sequence[str | Document], encoding: Encoding) -> StoredCodecs:
    """Splits a chain into zarr-python's three parts. `encoding` is what `parse` made of it."""
    chain: list[Document] = [{"name": each} if isinstance(each, str) else each for each in given]
    at = [record_of(each["name"]).role is Role.SERIALIZER for each in chain].index(True)
    if encoding.inner is None:
        return StoredCodecs(tuple(chain[:at]), chain[at], tuple(chain[at + 1 :]))
    inner = as_stored(chain[at]["configuration"]["codecs"], encoding.inner)
    ahead = [each for each in chain[:at] if each["name"] != "transpose"]
    return inner._replace(filters=(*ahead, *inner.filters))
