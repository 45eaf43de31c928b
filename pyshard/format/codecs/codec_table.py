"""One record for each codec. Other modules ask a codec's record, and do not test its name.

The exceptions give a chain its structure, and so are named where one is parsed or built: sharding,
transpose, n5_default, and the codecs that turn items into plain bytes.

A name is the one in the model: that of the v3 registry, or `numcodecs.<id>`. The codecs that
libshard has go by their id alone.
"""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pyshard.errors import UnsupportedError
from pyshard.format.codecs import arithmetic, cast_value, conditional, item_order, serializers
from pyshard.format.codecs import size_limits as bounded
from pyshard.format.codecs.steps import Items, RunCodecs, Step
from pyshard.format.documents import Document, field, integer
from pyshard.format.model import Codec

NUMCODECS = "numcodecs."
SHARDING = "sharding_indexed"
SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")  # in the order of v2's numbers
_BLOSC_COMPRESSORS = ("blosclz", "lz4", "lz4hc", "zlib", "zstd")


class Role(enum.Enum):
    """A codec's place in a v3 chain."""

    FILTER = enum.auto()  # from an array to an array
    SERIALIZER = enum.auto()  # from an array to bytes
    COMPRESSOR = enum.auto()  # from bytes to bytes, as a checksum is too
    NONE = enum.auto()  # zarr-python has it only in v2


class CodecRecord(NamedTuple):
    role: Role
    settings: tuple[str, ...] | None = None  # all that it may have; None if numcodecs checks them
    complete: Callable[[Document, int], Document] | None = None  # checks them, given an item's size

    # How it runs. With none of these, it is numcodecs' or a part of libshard's layout.
    is_native: bool = False
    step: Callable[[Document, Items], Step] | None = None
    step_around: Callable[[Document, Items, Sequence[Codec], RunCodecs], Step] | None = None
    decode: bounded.Decode | None = None  # in place of numcodecs', within a limit
    refusal: str | None = None  # why it never runs

    # What it does to a chunk.
    compresses: bool = False
    added_bytes: int | None = None  # where its output is always so much longer than its input
    is_elementwise: bool = False  # an item's stored form depends on that item alone
    is_lossless: bool = False  # of numcodecs': any bytes come back as they were
    needs_items: bool = False  # of numcodecs': it takes no compressed bytes
    takes_bits: bool = False  # of numcodecs': it takes booleans, and packs them into bytes
    is_cumulative: bool = False  # of numcodecs': each item is decoded from the one before it
    counts_items: bool = False  # of numcodecs': its output begins with their number
    is_for_objects: bool = False
    fits_an_index: bool = False  # it keeps every bit, in a fixed size

    # How it is spelled.
    has_prefix_in_v3: bool = False  # of libshard's: the registry lacks it
    type_setting: str | None = None  # the one that names the type of its input
    output_type_setting: str | None = None  # of the registry's: likewise for its output
    unit_setting: str | None = None  # the one that its input's size must be a multiple of
    keeps_type_in_v3: bool = False  # zarr-python cannot read it there if its output has another
    to_v2: Callable[[Document], Document] = dict  # from the model's settings to the stored ones
    to_v3: Callable[[Document], Document | None] = dict  # None leaves the configuration out

    # What a new array gets for a setting that was left out, by how the codec was given.
    numcodecs_defaults: Mapping[str, object] = {}  # with an id, or with numcodecs' prefix
    json_defaults: Mapping[str, object] = {}  # as other JSON; or in any way, unless it is native
    v3_name_defaults: Mapping[str, object] = {}  # by its bare name, for Zarr v3

    @property
    def holds_codecs(self) -> bool:
        return "codecs" in (self.settings or ())

    def most_encoded(self, size: int) -> int:
        """Returns the most bytes that it can make of so many."""
        if self.added_bytes is not None:
            return size + self.added_bytes
        return size + size // 8 + 64 if self.is_native else bounded.most_from_any_codec(size)


def _zstd(config: Document, item_size: int) -> Document:
    level = integer(config, "level", 0, -131072, 22)
    return {"level": level, "checksum": bool(field(config, "checksum", int, 0))}


def _zstd_in_v2(config: Document) -> Document:
    """tensorstore refuses the key "checksum" there, even if it is false."""
    return dict(config) if config["checksum"] else {"level": config["level"]}


def _deflate(config: Document, item_size: int) -> Document:
    return {"level": integer(config, "level", 5, -1, 9)}


def _gzip_in_v3(config: Document) -> Document:
    """The registry has no level -1, which stands for zlib's default."""
    return {"level": 6} if config["level"] < 0 else config


def _lz4(config: Document, item_size: int) -> Document:
    return {"acceleration": integer(config, "acceleration", 1, -(2**31), 2**31 - 1)}


def _blosc(config: Document, item_size: int) -> Document:
    cname = field(config, "cname", str, "lz4")
    if cname not in _BLOSC_COMPRESSORS:
        raise UnsupportedError(f"Blosc's compressor {cname!r:.100} is not supported")
    shuffle = config.get("shuffle")
    if shuffle not in SHUFFLES:
        number = integer(config, "shuffle", 1, -1, 2)
        shuffle = SHUFFLES[number if number >= 0 else 2 if item_size == 1 else 1]
    return {
        "cname": cname,
        "clevel": integer(config, "clevel", 5, 0, 9),
        "shuffle": shuffle,
        "typesize": integer(config, "typesize", 0, 0, 2**31 - 1) or item_size,
        "blocksize": integer(config, "blocksize", 0, 0, 2**31 - 1),
    }


def _blosc_in_v2(config: Document) -> Document:
    stored = config | {"shuffle": SHUFFLES.index(config["shuffle"])}
    del stored["typesize"]
    return stored


def _native(complete: Callable[[Document, int], Document], *settings: str) -> CodecRecord:
    return CodecRecord(Role.COMPRESSOR, settings, complete, is_native=True, compresses=True)


def _filter(step: Callable[[Document, Items], Step], *settings: str) -> CodecRecord:
    return CodecRecord(Role.FILTER, settings, step=step)


_BYTES = CodecRecord(Role.SERIALIZER, ("endian",))
_DEFLATE = _native(_deflate, "level")._replace(numcodecs_defaults={"level": 1})
_REGISTERED = {
    "zstd": _native(_zstd, "level", "checksum")._replace(
        to_v2=_zstd_in_v2, v3_name_defaults={"checksum": True}
    ),
    "gzip": _DEFLATE._replace(to_v3=_gzip_in_v3),
    "zlib": _DEFLATE._replace(has_prefix_in_v3=True, json_defaults={"level": 1}),
    "lz4": _native(_lz4, "acceleration")._replace(has_prefix_in_v3=True),
    "blosc": _native(_blosc, "cname", "clevel", "shuffle", "typesize", "blocksize")._replace(
        to_v2=_blosc_in_v2, json_defaults={"cname": "zstd", "shuffle": -1}
    ),
    "crc32c": CodecRecord(
        Role.COMPRESSOR,
        ("location",),
        lambda config, item_size: {},
        is_native=True,
        added_bytes=4,
        fits_an_index=True,
        to_v3=lambda config: None,
    ),
    "conditional": CodecRecord(
        Role.COMPRESSOR,
        ("codecs", "header_bits"),
        conditional.completed,
        step_around=conditional.step,
    ),
    "transpose": _filter(item_order.transpose, "order")._replace(fits_an_index=True),
    "reshape": _filter(item_order.reshape, "shape")._replace(fits_an_index=True),
    "scale_offset": _filter(arithmetic.scale_offset, "offset", "scale")._replace(
        is_elementwise=True
    ),
    "bitround": _filter(arithmetic.bitround, "keepbits")._replace(is_elementwise=True),
    "cast_value": _filter(
        cast_value.cast_value, "data_type", "rounding", "out_of_range", "scalar_map"
    )._replace(
        is_elementwise=True,
        output_type_setting="data_type",
        json_defaults={"rounding": "nearest-even"},
    ),
    "bytes": _BYTES._replace(fits_an_index=True),
    "endian": _BYTES,  # its name in a draft of v3
    "vlen-utf8": CodecRecord(Role.SERIALIZER, ()),
    "vlen-bytes": CodecRecord(Role.SERIALIZER, ()),
    "packbits": CodecRecord(
        Role.SERIALIZER,
        ("padding_encoding", "first_bit", "last_bit"),
        step=serializers.packbits,
        fits_an_index=True,
    ),
    "zfp": CodecRecord(
        Role.SERIALIZER,
        ("mode", "precision", "tolerance", "rate", "minbits", "maxbits", "maxprec", "minexp"),
        step=serializers.zfp,
    ),
    "n5_default": CodecRecord(Role.SERIALIZER, ("codecs",), step_around=serializers.n5_block),
    SHARDING: CodecRecord(
        Role.SERIALIZER,
        ("chunk_shape", "codecs", "index_codecs", "index_location"),
        json_defaults={"index_codecs": ["bytes", "crc32c"], "index_location": "end"},
    ),
}

_TYPED_FILTER = CodecRecord(Role.FILTER, needs_items=True)
_CAST = _TYPED_FILTER._replace(decode=bounded.cast, type_setting="dtype", is_elementwise=True)
_CHECKSUM = CodecRecord(Role.COMPRESSOR, added_bytes=4, is_lossless=True, fits_an_index=True)
_COMPRESSOR = CodecRecord(Role.COMPRESSOR, compresses=True, is_lossless=True)
_NUMBERS_TO_BYTES = CodecRecord(Role.SERIALIZER, compresses=True, needs_items=True)
_VARIABLE = CodecRecord(Role.SERIALIZER, counts_items=True)
_OF_NUMCODECS = {
    "astype": _CAST._replace(type_setting="decode_dtype"),
    "fixedscaleoffset": _CAST,
    "quantize": _CAST._replace(keeps_type_in_v3=True),
    "delta": _CAST._replace(is_elementwise=False, is_cumulative=True, fits_an_index=True),
    "bitround": _TYPED_FILTER._replace(is_elementwise=True),
    "packbits": _TYPED_FILTER._replace(decode=bounded.packbits, compresses=True, takes_bits=True),
    "categorize": CodecRecord(Role.NONE, decode=bounded.cast, needs_items=True),
    "pcodec": _NUMBERS_TO_BYTES._replace(decode=bounded.pcodec),
    "zfpy": _NUMBERS_TO_BYTES._replace(decode=bounded.zfpy),
    **dict.fromkeys(("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"), _CHECKSUM),
    "shuffle": _CHECKSUM._replace(added_bytes=0, unit_setting="elementsize"),
    "bz2": _COMPRESSOR._replace(decode=bounded.bz2),
    "lzma": _COMPRESSOR._replace(decode=bounded.lzma),
    "base64": CodecRecord(Role.NONE, is_lossless=True),
    "vlen-utf8": _VARIABLE,
    "vlen-bytes": _VARIABLE,
    "vlen-array": _VARIABLE._replace(is_for_objects=True),
    "pickle": CodecRecord(Role.NONE, refusal="decoding it runs code"),
    "json2": CodecRecord(Role.NONE, decode=bounded.json2, compresses=True, is_for_objects=True),
    "msgpack2": CodecRecord(
        Role.NONE, decode=bounded.msgpack2, compresses=True, is_for_objects=True
    ),
}
_RECORDS = _REGISTERED | {NUMCODECS + name: each for name, each in _OF_NUMCODECS.items()}
_UNKNOWN = CodecRecord(Role.NONE)  # such as one that another package adds to numcodecs


def record_of(name: str) -> CodecRecord:
    return _RECORDS.get(name, _UNKNOWN)


def is_registered(name: str) -> bool:
    """Whether we know the name without numcodecs' prefix."""
    return name in _REGISTERED


def is_numcodecs_filter(name: str) -> bool:
    return name.startswith(NUMCODECS) and record_of(name).role is Role.FILTER
