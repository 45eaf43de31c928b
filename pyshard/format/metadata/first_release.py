"""The chains of codecs that only pyshard's first release stored, and that other readers get wrong.

In Zarr v3 it left out shuffle's `elementsize` and shuffled by numcodecs' default, where zarr-python
takes the item's size. It also allowed any of numcodecs' codecs among the compressors. New arrays
have none of this. `verify` reports it, and `repair` mends it where a document can.
"""

from collections.abc import Iterator

from pyshard.format.codecs.codec_table import (
    NUMCODECS,
    SHARDING,
    Role,
    is_numcodecs_filter,
    record_of,
)
from pyshard.format.documents import Document, named

SHUFFLE_SIZE = 4


def completed(name: str, config: Document) -> Document:
    """Returns a v3 codec's configuration with the size that its chunks were shuffled by."""
    setting = record_of(name).unit_setting
    if setting and config.get(setting) is None:
        return config | {setting: SHUFFLE_SIZE}
    return config


def faults(chain: list[Document], item_size: int) -> Iterator[str]:
    """Says where a stored v3 chain means something else to other readers, or nothing."""
    has_bytes = False
    for name, config in (named(each, "a codec") for each in chain):
        record = record_of(name)
        if name == SHARDING:
            yield from faults(config["codecs"], item_size)
        elif completed(name, config) != config:
            if item_size != SHUFFLE_SIZE:
                yield (
                    "its shuffle has no 'elementsize', so zarr-python reads other values: it takes "
                    f"{item_size} bytes, where pyshard takes {SHUFFLE_SIZE}"
                )
        elif has_bytes and is_numcodecs_filter(name):
            yield f"the filter {name!r} is among its compressors, so other readers refuse it"
        elif has_bytes and name.startswith(NUMCODECS):
            is_native = record_of(name.removeprefix(NUMCODECS)).is_native
            if record.role is not Role.COMPRESSOR and not is_native:
                yield f"zarr-python does not have its codec {name!r} in v3"
        has_bytes |= record.role is Role.SERIALIZER
