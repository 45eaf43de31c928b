"""Single codecs: checking their configurations, and their spellings in the two formats."""

from typing import Any

from pyshard.errors import UnsupportedError, require
from pyshard.format.documents import Document, field, integer, named
from pyshard.format.model import Codec
from pyshard.format.steps import Items, Step, as_bytes, check_settings

NUMCODECS = "numcodecs."
SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")  # in the order of v2's numbers
_BLOSC_COMPRESSORS = ("blosclz", "lz4", "lz4hc", "zlib", "zstd")
NATIVE = ("zstd", "gzip", "zlib", "lz4", "blosc", "crc32c")
STANDARD_IN_V3 = ("zstd", "gzip", "blosc", "crc32c")
MAX_VARIABLE_CHUNK_BYTES = 2 << 30


def _prefixed(*names: str) -> frozenset[str]:
    return frozenset(NUMCODECS + name for name in names)


# What zarr-python takes numcodecs' codecs for in v3, where it has no others of them.
NUMCODECS_FILTERS = _prefixed(
    "astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize"
)
NUMCODECS_SERIALIZERS = _prefixed("pcodec", "zfpy")
NUMCODECS_CHECKSUMS = _prefixed("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3")
NUMCODECS_COMPRESSORS = NUMCODECS_CHECKSUMS | _prefixed("bz2", "lzma", "shuffle")


def is_native(codec: Codec) -> bool:
    return codec.name in NATIVE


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


def checked(name: str, config: Document, item_size: int) -> Codec:
    """A codec by its v2 id, with every setting of a native one present."""
    if name == "zstd":
        level = integer(config, "level", 0, -131072, 22)
        return Codec(name, {"level": level, "checksum": bool(field(config, "checksum", int, 0))})
    if name in ("gzip", "zlib"):
        return Codec(name, {"level": integer(config, "level", 5, -1, 9)})
    if name == "lz4":
        return Codec(
            name, {"acceleration": integer(config, "acceleration", 1, -(2**31), 2**31 - 1)}
        )
    if name == "blosc":
        return Codec(name, _blosc(config, item_size))
    if name == "crc32c" and config.get("location") in (None, "end"):
        return Codec(name, {})
    codec = Codec(NUMCODECS + name, config)
    instantiate(codec)
    return codec


def instantiate(codec: Codec) -> Any:
    """The numcodecs object for a codec."""
    name = codec.name.removeprefix(NUMCODECS)
    if name == "pickle":
        raise UnsupportedError("the codec 'pickle' is refused, because decoding it runs code")
    numcodecs = require("numcodecs", "codecs", f"the codec {name!r:.100}, unless it is unknown,")
    try:
        return numcodecs.get_codec(to_v2(codec))
    except numcodecs.errors.UnknownCodecError:
        raise UnsupportedError(f"unknown codec {name!r:.100}") from None
    except Exception as error:
        raise ValueError(f"bad configuration of the codec {name!r}: {error}") from None


def size_limit(chunk_bytes: int) -> int:
    """What a codec that we know nothing of may make of so many bytes."""
    return min(16 * chunk_bytes + (1 << 20), 1 << 47)


def limit_for(items: Items) -> int:
    return MAX_VARIABLE_CHUNK_BYTES if items.dtype.kind in "TO" else size_limit(items.nbytes)


def _decode(instance: Any, data: Any, limit: int) -> Any:
    """numcodecs would inflate bz2 and LZMA to any size."""
    if instance.codec_id not in ("bz2", "lzma"):
        return instance.decode(data)
    import bz2
    import lzma

    result, rest = b"", bytes(as_bytes(data))
    while rest:
        stream: Any = bz2.BZ2Decompressor()
        if instance.codec_id == "lzma":
            raw = instance.format == lzma.FORMAT_RAW
            stream = lzma.LZMADecompressor(instance.format, None, instance.filters if raw else None)
        result += stream.decompress(rest, limit + 1 - len(result))
        if len(result) > limit or not stream.eof:
            raise ValueError(f"truncated, or it decodes to more than {limit} bytes")
        rest = stream.unused_data
    return result


def numcodecs_step(instance: Any, items: Items) -> Step:
    """`items` are those of the chunk that it is a part of encoding."""
    limit = limit_for(items)

    def encode(data: Any) -> Any:
        result = instance.encode(data)
        # Differences that wrap around in a narrower type would spoil every item after them.
        is_narrowed = instance.codec_id == "delta" and instance.astype != instance.dtype
        if is_narrowed and instance.dtype.kind in "iu":  # noqa: SIM102
            if bytes(as_bytes(instance.decode(result))) != bytes(as_bytes(data)):
                raise ValueError(f"a difference between items does not fit {instance.astype}")
        return result

    def decode(data: Any) -> Any:
        if instance.codec_id.startswith("vlen-") and (
            int.from_bytes(as_bytes(data)[:4], "little") != items.size
        ):
            raise ValueError(f"wrong size: it does not hold {items.size} items")
        return _decode(instance, data, limit)

    return Step(encode, decode)


def from_v2(spelling: Any, item_size: int) -> Codec:
    if not isinstance(spelling, dict):
        raise ValueError(f"a codec must be an object with an id, not {spelling!r:.100}")
    config = {key: value for key, value in spelling.items() if key != "id"}
    return checked(field(spelling, "id", str), config, item_size)


def to_v2(codec: Codec) -> Document:
    config = dict(codec.config)
    if codec.name == "blosc":
        config["shuffle"] = SHUFFLES.index(config["shuffle"])
        del config["typesize"]
    if codec.name == "zstd" and not config["checksum"]:
        del config["checksum"]
    return config | {"id": codec.name.removeprefix(NUMCODECS)}


def _conditional(config: Document, item_size: int) -> Codec:
    check_settings("conditional", config, "codecs", "header_bits")
    given = [named(each, "a codec") for each in field(config, "codecs", list | tuple)]
    bits = integer(config, "header_bits", -(-len(given) // 8) * 8, len(given), 1 << 16)
    if bits % 8:
        raise ValueError(f"'header_bits' must be a multiple of 8, not {bits}")
    chain = [to_v3(from_v3(*each, item_size)) for each in given]
    return Codec("conditional", {"codecs": chain, "header_bits": bits})


def from_v3(name: str, config: Document, item_size: int) -> Codec:
    """One of libshard's codecs, one of numcodecs, or "conditional"."""
    if name == "conditional":
        return _conditional(config, item_size)
    if name not in NATIVE and not name.startswith(NUMCODECS):
        raise UnsupportedError(f"unknown codec {name!r:.100}")
    config = {key: value for key, value in config.items() if key != "id"}
    return checked(name.removeprefix(NUMCODECS), config, item_size)


def to_v3(codec: Codec) -> Document:
    standard = codec.name in STANDARD_IN_V3 or not is_native(codec)
    name = codec.name if standard else NUMCODECS + codec.name
    if codec.name == "gzip" and codec.config["level"] < 0:
        return {"name": name, "configuration": {"level": 6}}
    return {"name": name} | ({} if name == "crc32c" else {"configuration": codec.config})
