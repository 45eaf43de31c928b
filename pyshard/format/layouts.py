"""From the model to libshard's layout."""

import math
from typing import Any

from pyshard._native import HANDLE, ItemTable, Layout, LayoutSpec
from pyshard.format import codecs, custom_codecs, dtypes
from pyshard.format.model import ArrayMetadata, Encoding


def make_layout(
    metadata: ArrayMetadata,
    where: str,
    table: ItemTable | None = None,
    store_fill: bool | None = None,
) -> Layout:
    """Variable-length items need the `table` that their handles refer to."""
    dtype = metadata.dtype

    def spec(encoding: Encoding) -> LayoutSpec:
        limit = custom_codecs.size_limit(math.prod(encoding.shape) * dtype.itemsize)
        if table:
            limit = custom_codecs.MAX_VARIABLE_CHUNK_BYTES
        chain: list[Any] = [
            codec if codecs.is_native(codec) else custom_codecs.bytes_codec(codec, limit)
            for codec in encoding.codecs
        ]
        if table and len(encoding.filters) == 1:  # which is vlen-utf8 or vlen-bytes
            chain.insert(0, table.codec(math.prod(encoding.shape), limit))
        elif encoding.filters:
            chain.insert(
                0, custom_codecs.filter_codec(encoding, dtype, table, metadata.zarr_format)
            )
        swapped = encoding.big_endian and not encoding.filters
        return LayoutSpec(
            encoding.shape,
            encoding.order,
            chain,
            inner=spec(encoding.inner) if encoding.inner else None,
            fill=bytes(HANDLE.itemsize) if table else metadata.fill.tobytes(),
            swap_size=dtypes.word_size(dtype) if swapped else 0,
            store_fill=metadata.fill_is_null if store_fill is None else store_fill,
            index_at_start=encoding.index_at_start,
            index_big_endian=encoding.index_big_endian,
            index_without_checksum=not encoding.index_checksum,
        )

    return Layout(spec(metadata.encoding), where)
