"""Single codecs: checking their configurations, and their spellings in the two formats."""

import numpy as np

from pyshard.errors import LimitError, UnsupportedError, require
from pyshard.format.codecs.codec_table import NUMCODECS, Role, is_registered, record_of
from pyshard.format.codecs.size_limits import Limit, check_size
from pyshard.format.codecs.steps import Data, Items, Numcodec, Step, as_bytes
from pyshard.format.documents import Document, check_settings, field, named
from pyshard.format.model import Codec
from pyshard.format.types.dtypes import MAX_ITEM_BYTES

TYPE_SETTINGS = ("dtype", "astype", "encode_dtype", "decode_dtype")  # of numcodecs' filters


def is_native(codec: Codec) -> bool:
    return record_of(codec.name).is_native


def check_known_settings(name: str, config: Document) -> None:
    if (known := record_of(name).settings) is not None:
        check_settings(f"the codec {name!r}", config, *known)


def _completed(name: str, config: Document, item_size: int) -> Codec:
    check_known_settings(name, config)
    complete = record_of(name).complete
    return Codec(name, complete(config, item_size) if complete else config)


def checked(name: str, config: Document, item_size: int) -> Codec:
    """Returns the codec of a v2 id, with every setting of a native one present."""
    # libshard's checksum is always at the end.
    if record_of(name).is_native and config.get("location") in (None, "end"):
        return _completed(name, config, item_size)
    codec = Codec(NUMCODECS + name, config)
    instantiate(codec)
    return codec


def held_by(codec: Codec) -> list[Codec]:
    """Returns the codecs from bytes to bytes that this one runs itself."""
    listed = codec.config.get("codecs", ()) if record_of(codec.name).holds_codecs else ()
    return [from_v3(*named(each, "a codec"), 1) for each in listed]


def instantiate(codec: Codec) -> Numcodec:
    """The numcodecs object for a codec."""
    name = codec.name.removeprefix(NUMCODECS)
    if cause := record_of(NUMCODECS + name).refusal:
        raise UnsupportedError(f"the codec {name!r} is refused, because {cause}")
    numcodecs = require("numcodecs", "codecs", f"the codec {name!r:.100}, unless it is unknown,")
    try:
        instance = numcodecs.get_codec(to_v2(codec))
    except numcodecs.errors.UnknownCodecError:
        raise UnsupportedError(f"unknown codec {name!r:.100}") from None
    except Exception as error:
        raise ValueError(f"bad configuration of the codec {name!r}: {error}") from None
    for dtype in (getattr(instance, key, None) for key in TYPE_SETTINGS):
        if isinstance(dtype, np.dtype) and dtype.itemsize > MAX_ITEM_BYTES:
            raise LimitError(f"an item of {name!r} exceeds the limit of {MAX_ITEM_BYTES} bytes")
    return instance


def numcodecs_step(codec: Codec, items: Items, limit: Limit) -> Step:
    """Returns a step that runs numcodecs' codec. `items` are the chunk's, ahead of any codec."""
    instance, record = instantiate(codec), record_of(codec.name)
    may_wrap = (
        record.is_cumulative and instance.dtype.kind in "iu" and instance.astype != instance.dtype
    )

    def encode(data: Data) -> Data:
        result = instance.encode(data)
        # Differences that wrap around in a narrower type would spoil every item after them.
        if may_wrap and bytes(as_bytes(instance.decode(result))) != bytes(as_bytes(data)):
            raise ValueError(f"a difference between items does not fit {instance.astype}")
        if record.compresses:  # or it could not be read again
            check_size(as_bytes(data).size, limit.for_stored(as_bytes(result).size))
        return result

    def decode(data: Data) -> Data:
        if record.counts_items and int.from_bytes(as_bytes(data)[:4], "little") != items.size:
            raise ValueError(f"wrong size: it does not hold {items.size} items")
        if record.decode is None:
            return instance.decode(data)
        return record.decode(instance, data, limit.for_stored(as_bytes(data).size))

    return Step(encode, decode)


def from_v2(spelling: object, item_size: int) -> Codec:
    if not isinstance(spelling, dict):
        raise ValueError(f"a codec must be an object with an id, not {spelling!r:.100}")
    config = {key: value for key, value in spelling.items() if key != "id"}
    return checked(field(spelling, "id", str), config, item_size)


def to_v2(codec: Codec) -> Document:
    return record_of(codec.name).to_v2(codec.config) | {"id": codec.name.removeprefix(NUMCODECS)}


def from_v3(name: str, config: Document, item_size: int) -> Codec:
    """Parses one of numcodecs' codecs, or a registered one from bytes to bytes."""
    record = record_of(name)
    if record.is_native or name.startswith(NUMCODECS):
        config = {key: value for key, value in config.items() if key != "id"}
        return checked(name.removeprefix(NUMCODECS), config, item_size)
    if not is_registered(name) or record.role is not Role.COMPRESSOR:
        raise UnsupportedError(f"unknown codec {name!r:.100}")
    codec = _completed(name, config, item_size)
    if record.holds_codecs:
        held = (from_v3(*named(each, "a codec"), item_size) for each in codec.config["codecs"])
        codec.config["codecs"] = list(map(to_v3, held))
    return codec


def to_v3(codec: Codec) -> Document:
    record = record_of(codec.name)
    name = NUMCODECS + codec.name if record.has_prefix_in_v3 else codec.name
    config = record.to_v3(codec.config)
    return {"name": name} if config is None else {"name": name, "configuration": config}
