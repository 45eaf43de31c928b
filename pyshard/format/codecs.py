"""Single codecs: checking their configurations, and their spellings in the two formats."""

from typing import Any

import numpy as np

from pyshard.errors import UnsupportedError, require
from pyshard.format.documents import Document, field, integer, named
from pyshard.format.model import Codec

NUMCODECS = "numcodecs."
SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")  # in the order of v2's numbers
_BLOSC_COMPRESSORS = ("blosclz", "lz4", "lz4hc", "zlib", "zstd")
_NATIVE = ("zstd", "gzip", "zlib", "lz4", "blosc", "crc32c")
_STANDARD_IN_V3 = ("zstd", "gzip", "blosc", "crc32c")


def is_native(codec: Codec) -> bool:
    return codec.name in _NATIVE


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


def from_v3(name: str, config: Document, item_size: int) -> Codec:
    if name not in _NATIVE and not name.startswith(NUMCODECS):
        raise UnsupportedError(f"unknown codec {name!r:.100}")
    config = {key: value for key, value in config.items() if key != "id"}
    return checked(name.removeprefix(NUMCODECS), config, item_size)


def to_v3(codec: Codec) -> Document:
    standard = codec.name in _STANDARD_IN_V3 or not is_native(codec)
    name = codec.name if standard else NUMCODECS + codec.name
    if codec.name == "gzip" and codec.config["level"] < 0:
        return {"name": name, "configuration": {"level": 6}}
    return {"name": name} | ({} if name == "crc32c" else {"configuration": codec.config})


def spellings(given: Any, zarr_format: int) -> list[Document]:
    """A user's filters or serializer as JSON of the format."""
    if given is None or given == "auto":
        return []
    if isinstance(given, list | tuple):
        return [spelling for each in given for spelling in spellings(each, zarr_format)]
    for method in ("to_dict", "get_config"):
        if hasattr(given, method):
            given = getattr(given, method)()
    if isinstance(given, dict) and "id" in given:
        config = {key: value for key, value in given.items() if key != "id"}
        given = {"name": NUMCODECS + given["id"], "configuration": config}
    name, config = named(given, "a codec")
    if zarr_format == 2:
        return [config | {"id": name.removeprefix(NUMCODECS)}]
    return [{"name": name, "configuration": config}]


def from_user(compressors: Any, dtype: np.dtype, zarr_format: int) -> list[Codec]:
    """Names, JSON of either format, codec objects of zarr-python or numcodecs, or lists of them."""
    if compressors is None:
        return []
    if isinstance(compressors, list | tuple):
        return [codec for each in compressors for codec in from_user(each, dtype, zarr_format)]
    for method in ("to_dict", "get_config"):
        if hasattr(compressors, method):
            compressors = getattr(compressors, method)()
    item_size = 1 if dtype.kind in "TO" else dtype.itemsize
    try:
        if isinstance(compressors, dict) and "id" in compressors:
            return [from_v2(compressors, item_size)]
        name, config = named("zstd" if compressors == "auto" else compressors, "a compressor")
        if name == "zstd" and isinstance(compressors, str):
            config = {"checksum": zarr_format == 3}  # tensorstore refuses the key in v2
        codec = checked(name.removeprefix(NUMCODECS), config, item_size)
    except UnsupportedError as error:
        raise ValueError(str(error)) from None
    if is_native(codec) and (unknown := config.keys() - codec.config.keys()):
        raise ValueError(f"the codec {name!r} has no setting {min(unknown)!r}")
    return [codec]
