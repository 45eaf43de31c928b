"""From the model to libshard's layout.

What libshard lacks runs in Python, as its custom codecs. Where such a codec holds other codecs, it
hands those back to libshard, which then works in memory.
"""

import functools
from collections.abc import Sequence

import numpy as np

from pyshard import _native
from pyshard._native import (
    HANDLE,
    CustomCodec,
    ItemTable,
    Layout,
    LayoutSpec,
    ObjectViews,
    StoredBytes,
)
from pyshard._native.layout import CodecSpec
from pyshard.errors import UnsupportedError
from pyshard.format import boxes
from pyshard.format.codecs import chains, configurations, custom_codecs, filters, serializers
from pyshard.format.codecs.codec_table import SHARDING, record_of
from pyshard.format.codecs.size_limits import Limit, limit_for
from pyshard.format.codecs.steps import Data, Items, Step, as_bytes
from pyshard.format.documents import located
from pyshard.format.model import ArrayMetadata, Codec, Encoding
from pyshard.format.selections import view_of
from pyshard.format.types import small_types


def make_layout(
    metadata: ArrayMetadata,
    where: str,
    table: ItemTable | None = None,
    store_fill: bool | None = None,
) -> Layout:
    """Variable-length items need the `table` that their handles refer to."""
    store_fill = metadata.fill_is_null if store_fill is None else store_fill
    with located(where):
        spec = _spec(metadata.encoding, metadata.fill, store_fill, table, metadata.zarr_format)
    return Layout(spec, where)


def in_memory(encoding: Encoding, fill: np.ndarray, zarr_format: int = 3) -> Step:
    """Encodes and decodes one whole object, of items of a fixed size."""
    spec = _spec(encoding, fill, True, None, zarr_format)
    return _run(Layout(spec, "a codec"), Items(encoding.shape, fill))


def _run(layout: Layout, items: Items) -> Step:
    """Returns a step that has libshard do the work. It uses the calling thread alone, since that
    may be one of libshard's."""
    options, origin = _native.Options(_native.Counters(), threads=1), [0] * len(items.shape)

    def whole(values: np.ndarray) -> ObjectViews:
        return ObjectViews.of("", origin, [view_of(values, boxes.whole(items.shape))])

    def encode(data: Data) -> Data:
        encoded = _native.write_bytes(layout, whole(items.view(data)), None, "", options).data
        assert encoded is not None  # since the layout stores the fill value too
        return encoded

    def decode(data: Data) -> np.ndarray:
        values = np.empty(items.shape, items.dtype)
        _native.read(layout, [whole(values)], [StoredBytes(as_bytes(data))], "", options)
        return values

    return Step(encode, decode)


def _bytes_step(chain: Sequence[Codec], items: Items, limit: Limit) -> Step:
    """Runs codecs on bytes of any length, which a custom codec gives in place of a chunk's."""
    one = Items((), np.zeros((), np.uint8))
    given = [_bytes_codec(codec, items, limit) for codec in chain]

    def step(held: list[Data]) -> Step:
        def keep(data: bytes) -> bytes:
            held.append(data)
            return b"\0"

        stand_in = CustomCodec("bytes", lambda _: held[0], keep, limit.most)
        spec = LayoutSpec(
            (), (), [stand_in, *given], fill=b"\0", store_fill=True, free_size=limit.free
        )
        return _run(Layout(spec, "a codec"), one)

    def decode(data: Data) -> Data:
        held: list[Data] = []
        step(held).decode(data)
        return held[0]

    return Step(lambda data: step([as_bytes(data)]).encode(one.fill), decode)


def _compressors(chain: Sequence[Codec]) -> int:
    return sum(
        record_of(c.name).compresses + _compressors(configurations.held_by(c)) for c in chain
    )


def _bytes_codec(codec: Codec, items: Items, limit: Limit) -> Codec | CustomCodec:
    if configurations.is_native(codec):
        return codec
    return custom_codecs.of_steps(codec.name, [_step(codec, items, limit)], limit.most)


def _step(codec: Codec, items: Items, limit: Limit) -> Step:
    """Returns the step of a v3 codec that gives bytes, or of any codec in v2."""
    record = record_of(codec.name)
    if codec.name == SHARDING:
        return in_memory(codec.config["encoding"], items.fill)
    if record.step_around:
        run = functools.partial(_bytes_step, items=items, limit=limit)
        return record.step_around(codec.config, items, configurations.held_by(codec), run)
    if record.step:
        return record.step(codec.config, items)
    step = configurations.numcodecs_step(codec, items, limit)
    if record.is_native:  # among v2's filters; only libshard's decoder keeps to a limit
        return step._replace(decode=_bytes_step([codec], items, limit).decode)
    return step


def _masking(items: Items, mask: bytes) -> Step:
    def apply(data: Data) -> np.ndarray:
        return as_bytes(items.view(data)).reshape(items.size, -1) & as_bytes(mask)

    return Step(lambda data: data, apply)


def _python_steps(encoding: Encoding, items: Items, limit: Limit, zarr_format: int) -> list[Step]:
    """From a chunk's items to bytes. There are none where libshard can do it all."""
    if zarr_format == 2:  # each codec gets whatever the one before it made
        made = [_step(codec, items, limit) for codec in encoding.filters]
    else:
        ahead = [each for each in encoding.filters if not chains.is_serializer(each)]
        made, items = filters.steps(ahead, items)
        if len(ahead) < len(encoding.filters):
            return [*made, _step(encoding.filters[-1], items, limit)]
    if mask := small_types.used_bits(items.dtype):
        made.insert(0 if zarr_format == 2 else len(made), _masking(items, mask))
    if encoding.big_endian and (made or items.dtype.names):
        made.append(serializers.swapped(items))
    return made


def _index_codec(encoding: Encoding) -> CustomCodec:
    items = Items(encoding.shape, chains.ABSENT)
    if items.size > 2 * _native.MAX_INDEX_ENTRIES:  # which the layout goes on to refuse
        return CustomCodec("index", bytes, bytes, 0)
    step = in_memory(encoding, chains.ABSENT)
    try:
        size = len(step.encode(np.full(items.shape, chains.ABSENT)))
    except ValueError as error:
        raise ValueError(f"the index codecs cannot store an index{error}") from None
    if size < items.nbytes:
        raise UnsupportedError("index codecs that drop bits are not supported")
    return custom_codecs.of_steps("shard index", [step], size)


def _spec(
    encoding: Encoding, fill: np.ndarray, store_fill: bool, table: ItemTable | None, version: int
) -> LayoutSpec:
    items = Items(encoding.stored_shape, fill)
    limit = limit_for(items, _compressors(encoding.filters + encoding.codecs))
    chain: list[CodecSpec] = [_bytes_codec(codec, items, limit) for codec in encoding.codecs]
    made = []
    if table and len(encoding.filters) == 1:  # which is vlen-utf8 or vlen-bytes
        chain.insert(0, table.codec(items.size, limit.most))
    elif not encoding.inner and (made := _python_steps(encoding, items, limit, version)):
        chain.insert(0, custom_codecs.filter_codec(encoding, items, made, table, version, limit))
    return LayoutSpec(
        encoding.shape,
        encoding.order,
        chain,
        inner=encoding.inner and _spec(encoding.inner, fill, store_fill, table, version),
        fill=bytes(HANDLE.itemsize) if table else fill.tobytes(),
        swap_size=serializers.word_size(fill.dtype) if encoding.big_endian and not made else 0,
        store_fill=store_fill,
        free_size=limit.free,
        index_at_start=encoding.index_at_start,
        index_big_endian=encoding.index_big_endian,
        index_without_checksum=not encoding.index_checksum,
        index_codec=encoding.index_encoding and _index_codec(encoding.index_encoding),
    )
