"""zarr-python's functions that are other spellings of `create_array`, `open` and `open_group`.

Without a `store`, what they make is in memory.
"""

import contextlib
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from pyshard import api
from pyshard.arrays import Array, as_source
from pyshard.format.types import dtypes
from pyshard.format.types.fill import DEFAULT
from pyshard.format.types.values import exact_values, numpy_dtype
from pyshard.groups import Group, checked_name
from pyshard.jobs import new_arrays
from pyshard.options import ArrayKeywords, StoreKeywords, spelled_out
from pyshard.stores import MemoryStore

_CODECS = ("filters", "serializer", "compressors")


def _new(keywords: Mapping[str, Any], **own: Any) -> Array:
    given = {"store": None, "zarr_format": None, "overwrite": False, **keywords, **own}
    store, mode = given.pop("store"), "w" if given.pop("overwrite") else "w-"
    return api.open_array(MemoryStore() if store is None else store, mode, **given)


@spelled_out(ArrayKeywords)
def create(
    shape: Any = None,
    *,
    data: Any = None,
    fill_value: Any = DEFAULT,
    **keywords: Unpack[ArrayKeywords],
) -> Array:
    """Like `create_array`, with float64 as the default type."""
    return _new(keywords, shape=shape, data=data, fill_value=fill_value)


@spelled_out(ArrayKeywords)
def array(data: Any, *, fill_value: Any = DEFAULT, **keywords: Unpack[ArrayKeywords]) -> Array:
    """An array with these values. If they are a Zarr array, it also has that one's layout."""
    given = _like(data, keywords) if _format_of(data) else dict(keywords)
    return _new(given | ({} if fill_value is DEFAULT else {"fill_value": fill_value}), data=data)


@spelled_out(ArrayKeywords)
def empty(shape: Any, *, fill_value: Any = DEFAULT, **keywords: Unpack[ArrayKeywords]) -> Array:
    """An array with nothing stored, which reads as its fill value."""
    return _new(keywords, shape=shape, fill_value=fill_value)


def _zero(keywords: Mapping[str, Any]) -> Any:
    """The default fill value is zero or empty for every type but times."""
    return 0 if dtypes.from_user(keywords.get("dtype")).kind in "Mm" else DEFAULT


@spelled_out(ArrayKeywords)
def zeros(shape: Any, **keywords: Unpack[ArrayKeywords]) -> Array:
    """An array whose fill value is 0."""
    return _new(keywords, shape=shape, fill_value=_zero(keywords))


@spelled_out(ArrayKeywords)
def ones(shape: Any, **keywords: Unpack[ArrayKeywords]) -> Array:
    """An array whose fill value is 1."""
    return _new(keywords, shape=shape, fill_value=1)


@spelled_out(ArrayKeywords)
def full(shape: Any, fill_value: Any, **keywords: Unpack[ArrayKeywords]) -> Array:
    """An array with this fill value."""
    return _new(keywords, shape=shape, fill_value=fill_value)


def _format_of(model: Any) -> int | None:
    """Of our own array or zarr-python's."""
    return getattr(getattr(model, "metadata", model), "zarr_format", None)


def _like(model: Any, keywords: Mapping[str, Any], shape: Any = None) -> dict[str, Any]:
    """The keywords, and as much of the model's layout as still fits them."""
    if not hasattr(model, "shape") or not hasattr(model, "dtype"):
        model = exact_values(model, None, None)
    dtype = bytes if _format_of(model) and model.dtype == dtypes.BYTES else numpy_dtype(model)
    given = {name: value for name, value in keywords.items() if value is not None}
    like: dict[str, Any] = {"shape": model.shape if shape is None else shape, "dtype": dtype}
    zarr_format = _format_of(model)
    is_same_format = zarr_format and given.get("zarr_format", zarr_format) == zarr_format
    has_same_axes = np.size(like["shape"]) == len(model.shape)
    with contextlib.suppress(NotImplementedError):  # zarr-python's, for a rectilinear grid
        chunks = getattr(model, "chunksize", None) or getattr(model, "chunks", None)
        if has_same_axes and isinstance(chunks, tuple) and "chunks" not in keywords:
            like["chunks"] = chunks if all(type(n) is int and n for n in chunks) else "auto"
            like["shards"] = model.shards if is_same_format else "auto"
    if zarr_format and dtypes.from_user(given.get("dtype", dtype)) == model.dtype:
        like["fill_value"] = model.fill_value
        if is_same_format and has_same_axes and "compressor" not in keywords:
            like |= {name: getattr(model, name) for name in _CODECS} | {"order": model.order}
    return (
        like
        | {**keywords}
        | {
            "dtype": given.get("dtype", dtype),
            "zarr_format": given.get("zarr_format", zarr_format),
        }
    )


@spelled_out(ArrayKeywords)
def empty_like(a: Any, *, shape: Any = None, **keywords: Unpack[ArrayKeywords]) -> Array:
    """With the shape, type and chunks of `a`. A Zarr array also gives its shards, codecs and fill
    value. Keywords take precedence."""
    return _new(_like(a, keywords, shape))


@spelled_out(ArrayKeywords)
def zeros_like(a: Any, *, shape: Any = None, **keywords: Unpack[ArrayKeywords]) -> Array:
    """`empty_like`, with 0 as the fill value."""
    like = _like(a, keywords, shape)
    return _new(like, fill_value=_zero(like))


@spelled_out(ArrayKeywords)
def ones_like(a: Any, *, shape: Any = None, **keywords: Unpack[ArrayKeywords]) -> Array:
    """`empty_like`, with 1 as the fill value."""
    return _new(_like(a, keywords, shape), fill_value=1)


@spelled_out(ArrayKeywords)
def full_like(
    a: Any, fill_value: Any = None, *, shape: Any = None, **keywords: Unpack[ArrayKeywords]
) -> Array:
    """`empty_like`, with this fill value."""
    like = _like(a, keywords, shape)
    if fill_value is None and "fill_value" not in like:
        raise TypeError("full_like() needs a fill_value")
    return _new(like) if fill_value is None else _new(like, fill_value=fill_value)


@spelled_out(StoreKeywords)
def group(
    store: Any = None,
    *,
    overwrite: bool = False,
    attributes: Mapping[str, Any] | None = None,
    zarr_format: int | None = None,
    **keywords: Unpack[StoreKeywords],
) -> Group:
    """Opens a group for writing, and creates it if it is not there."""
    store, mode = MemoryStore() if store is None else store, "w" if overwrite else "a"
    return api.open_group(store, mode, attributes=attributes, zarr_format=zarr_format, **keywords)


@spelled_out(StoreKeywords)
def open_consolidated(
    store: Any,
    mode: str = "r",
    *,
    zarr_format: int | None = None,
    **keywords: Unpack[StoreKeywords],
) -> Group:
    """Opens a group, which must have consolidated metadata."""
    if mode not in ("r", "r+", "a"):
        raise ValueError(f"mode must be 'r', 'r+' or 'a', not {mode!r}")
    mode = "r" if mode == "r" else "r+"
    return api.open_group(store, mode, zarr_format=zarr_format, use_consolidated=True, **keywords)


def save(
    store: Any,
    *arrays: Any,
    zarr_format: int | None = None,
    path: str | None = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
    single_writer: bool = False,
    **named: Any,
) -> None:
    """Stores one array, where nothing is yet. Several, or any with a name, become a group that
    replaces what is there. Those without a name are called arr_0, arr_1 and so on."""
    options = {name: each for name, each in locals().items() if name in api.STORE_OPTIONS}
    for name, value in named.items():
        if not hasattr(value, "shape") and not isinstance(value, list):
            raise TypeError(f"save() got an unexpected keyword argument {name!r}: it is no array")
    if len(arrays) == 1 and not named:
        api.open_array(store, "w-", data=arrays[0], zarr_format=zarr_format, **options)
        return
    members = {f"arr_{number}": each for number, each in enumerate(arrays)}
    members |= {checked_name(name): each for name, each in named.items()}
    if not members or len(members) != len(arrays) + len(named):
        raise ValueError("save() needs at least one array, and a different name for each")
    found, settings = api.locate(store, "r+", **options)
    sources = {name: as_source(each) for name, each in members.items()}
    new_arrays.create_filled_group(
        found, settings, api.groups_above(found, path), sources, zarr_format
    )


@spelled_out(StoreKeywords)
def load(store: Any, *, zarr_format: int | None = None, **keywords: Unpack[StoreKeywords]) -> Any:
    """All values of an array. A group gives a dict of those of its members."""
    return _values(api.open(store, zarr_format=zarr_format, **keywords))


def _values(node: Array | Group) -> Any:
    if isinstance(node, Array):
        return node[...]
    return {name: _values(node[name]) for name in node}
