"""From a user's filters, serializer and compressors to codecs with every setting written out."""

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from pyshard.errors import UnsupportedError
from pyshard.format.codecs import chains, configurations, filters
from pyshard.format.codecs.codec_table import (
    NUMCODECS,
    SHARDING,
    Role,
    is_numcodecs_filter,
    is_registered,
    record_of,
)
from pyshard.format.codecs.steps import Items
from pyshard.format.documents import Document, field, named, plain_attributes
from pyshard.format.model import Codec
from pyshard.format.types import dtypes, small_types

MAX_BLOSC_BYTES = 2**31 - 33
_FOR_NUMBERS: list[str | Document] = [
    {"name": "blosc", "configuration": {"cname": "zstd", "clevel": 1, "shuffle": "shuffle"}},
    "crc32c",
]


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def default(dtype: np.dtype, zarr_format: int, chunk_items: int) -> str | list[str | Document]:
    """Shuffled bytes compress better and faster, if an item has several and they are a number."""
    is_number = small_types.kind(dtype) in "iufc" and dtype.itemsize > 1
    fits = chunk_items * dtype.itemsize <= MAX_BLOSC_BYTES
    return _FOR_NUMBERS if zarr_format == 3 and is_number and fits else "zstd"


def flattened(given: Any) -> Iterator[Any]:
    if isinstance(given, list | tuple):
        for each in given:
            yield from flattened(each)
    elif given is not None:
        yield given


def _spelling(given: Any, dtype: np.dtype) -> Any:
    """The JSON of a codec object of zarr-python or numcodecs."""
    if hasattr(given, "to_dict"):
        if hasattr(given, "evolve_from_array_spec") and given.to_dict().get("name") == "blosc":
            from zarr.dtype import RawBytes  # it fits the settings that were left open to the type

            spec = SimpleNamespace(dtype=RawBytes(length=dtypes.item_size(dtype)))
            given = given.evolve_from_array_spec(spec)
        return given.to_dict()
    return given.get_config() if hasattr(given, "get_config") else given


def _from_numcodecs(name: str, config: Document, dtype: np.dtype, zarr_format: int) -> Codec:
    if key := record_of(NUMCODECS + name).type_setting:
        if dtypes.is_variable(dtype):
            raise ValueError(f"the codec {name!r} cannot filter items of variable length")
        config = config | {key: config.get(key) or dtype.str}
    if zarr_format == 3:  # where the serializer alone has a byte order
        for key in config.keys() & configurations.TYPE_SETTINGS:
            if config[key] is not None:
                config = config | {key: dtypes.native(np.dtype(config[key])).str}
    codec = configurations.checked(name, config, dtypes.item_size(dtype))
    if configurations.is_native(codec):
        return codec
    settings = configurations.instantiate(codec).get_config()
    del settings["id"]
    return Codec(codec.name, plain_attributes(settings))


def _from_registry(name: str, config: Document, dtype: np.dtype) -> Codec:
    if name in ("bytes", "endian"):
        return Codec("bytes", config | {"endian": config.get("endian") or "little"})
    record = record_of(name)
    config = {**record.json_defaults, **config}
    if record.holds_codecs:
        inner = chain(field(config, "codecs", list | tuple), dtype, 3)[0]
        config = config | {"codecs": list(map(configurations.to_v3, inner))}
    if name == SHARDING:
        index = chain(config["index_codecs"], chains.ABSENT.dtype, 3)[0]
        config["index_codecs"] = list(map(configurations.to_v3, index))
    if (setting := record.output_type_setting) and setting in config:
        config[setting] = dtypes.to_v3(dtypes.native(dtypes.from_user(config[setting])))
    return Codec(name, plain_attributes(config))


def _defaults(name: str, is_bare: bool, zarr_format: int) -> Mapping[str, object]:
    record = record_of(name.removeprefix(NUMCODECS))
    if name.startswith(NUMCODECS):
        return record.numcodecs_defaults
    if not is_bare:
        return record.json_defaults
    return record.v3_name_defaults if zarr_format == 3 else {}


def _codec(given: Any, dtype: np.dtype, zarr_format: int) -> Codec:
    """A missing setting gets the value that the library of its spelling would give it: numcodecs
    for an id or a name with its prefix, zarr-python for other JSON, and pyshard for a bare name."""
    given, size = _spelling(given, dtype), dtypes.item_size(dtype)
    has_id = isinstance(given, dict) and "id" in given
    if has_id:
        name, config = NUMCODECS + field(given, "id", str), given
    else:
        name, config = named(given, "a codec")
    config = {key: value for key, value in config.items() if key != "id"}
    if is_registered(name) and not record_of(name).is_native:
        if zarr_format == 3:
            return _from_registry(name, config, dtype)
        if record_of(NUMCODECS + name).role is Role.NONE:  # numcodecs has none of that name
            raise ValueError(f"the codec {name!r} needs zarr_format=3")
    short = name.removeprefix(NUMCODECS)
    if zarr_format == 3 and short in dtypes.SERIALIZERS:
        return Codec(short, {})
    if (unit := record_of(NUMCODECS + short).unit_setting) and not has_id:
        config[unit] = size if config.get(unit) is None else config[unit]
    defaults = _defaults(name, isinstance(given, str), zarr_format)
    return _from_numcodecs(short, {**defaults, **config}, dtype, zarr_format)


def chain(given: Any, dtype: np.dtype, zarr_format: int) -> tuple[list[Codec], np.dtype]:
    """Takes names, JSON of either format, codec objects of zarr-python or numcodecs, or lists of
    them. Also returns the type of the items after the last filter."""
    made = []
    try:
        for each in flattened(given):
            made.append(codec := _codec(each, dtype, zarr_format))
            if setting := record_of(codec.name).output_type_setting:
                dtype = dtypes.from_v3(field(codec.config, setting, str | dict))
            elif is_numcodecs_filter(codec.name):
                dtype = filters.steps([codec], Items((1,), np.zeros((), dtype)))[1].dtype
    except UnsupportedError as error:
        raise ValueError(str(error)) from None
    return made, dtype


def compressors(given: Any, dtype: np.dtype, zarr_format: int, chunk_items: int) -> list[Codec]:
    """Like `chain`, and "auto" is the default for chunks of so many items."""
    usual = default(dtype, zarr_format, chunk_items)
    listed = [usual if is_auto(each) else each for each in flattened(given)]
    return chain(listed, dtype, zarr_format)[0]
