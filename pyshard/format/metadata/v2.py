"""The .zarray document."""

from collections.abc import Sequence

import numpy as np

from pyshard.errors import UnsupportedError
from pyshard.format.codecs import configurations
from pyshard.format.codecs.codec_table import NUMCODECS
from pyshard.format.codecs.filters import check_count
from pyshard.format.documents import Document, field
from pyshard.format.grid import KeyEncoding
from pyshard.format.metadata import quirks
from pyshard.format.model import (
    ArrayMetadata,
    Codec,
    Encoding,
    StoredCodecs,
    remembered,
    shape_field,
)
from pyshard.format.types import dtypes, fill


@remembered
def parse(document: Document) -> ArrayMetadata:
    document = quirks.normalised(document, 2)
    shape = shape_field(document, "shape", 0)
    chunks = shape_field(document, "chunks", 1, len(shape))
    variable = document.get("dtype") == "|O"
    dtype = dtypes.BYTES if variable else dtypes.from_v2(field(document, "dtype", str | list))
    spellings = field(document, "filters", list, [])
    if document.get("compressor") is not None:
        spellings = [*spellings, document["compressor"]]
    chain = [configurations.from_v2(each, 1 if variable else dtype.itemsize) for each in spellings]
    if variable:
        serializer = chain[0].name.removeprefix(NUMCODECS) if chain else "no codec"
        if serializer not in dtypes.SERIALIZERS:
            raise UnsupportedError(f"objects stored by {serializer!r} are not supported")
        dtype = dtypes.SERIALIZERS[serializer]

    order = field(document, "order", str, "C")
    separator = field(document, "dimension_separator", str, ".")
    if order not in ("C", "F") or separator not in (".", "/"):
        raise ValueError("'order' must be C or F, and 'dimension_separator' a dot or a slash")
    # Any of numcodecs' codecs may want an array, so all up to the last of them are filters.
    split = max(
        (i + 1 for i, codec in enumerate(chain) if not configurations.is_native(codec)), default=0
    )
    check_count(split)
    encoding = Encoding(
        chunks,
        tuple(range(len(shape))[:: 1 if order == "C" else -1]),
        codecs=tuple(chain[split:]),
        filters=tuple(chain[:split]),
    )
    value = document.get("fill_value")
    keys = KeyEncoding(False, separator)
    count = len(field(document, "filters", list, []))
    return ArrayMetadata(
        2,
        shape,
        dtype,
        fill.from_json(value, dtype),
        encoding,
        keys,
        fill_is_null=value is None,
        stored_codecs=StoredCodecs(tuple(spellings[:count]), None, tuple(spellings[count:])),
        keys_are_announced=len(shape) < 2 or document.get("dimension_separator") is not None,
    )


def build(
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    fill_value: np.ndarray,
    compressors: list[Codec],
    order: str,
    separator: str,
    filters: Sequence[Document] = (),
) -> Document:
    dtype = fill_value.dtype
    chain = [configurations.to_v2(codec) for codec in compressors]
    serializer = [{"id": dtypes.serializer_of(dtype)}] if dtypes.is_variable(dtype) else []
    if [*filters, *chain][:1] == serializer:
        serializer = []
    return {
        "zarr_format": 2,
        "shape": list(shape),
        "chunks": list(chunks),
        "dtype": dtypes.to_v2(dtype),
        "fill_value": fill.to_json(fill_value, 2),
        "order": order,
        "filters": [*serializer, *filters, *chain[:-1]] or None,
        "compressor": chain[-1] if chain else None,
        "dimension_separator": separator,
    }
