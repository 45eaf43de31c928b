"""zarr-python's functions that are other spellings of `create_array`, `open` and `open_group`.

Without a `store`, what they make is in memory.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, Literal, Unpack

import numpy as np

from pyshard import api
from pyshard.argument_types import DataLike, ShapeLike, StoreLike
from pyshard.arrays import Array, as_source
from pyshard.format.types import dtypes
from pyshard.format.types.fill import DEFAULT
from pyshard.format.types.values import exact_values, numpy_dtype
from pyshard.groups import Group, checked_name
from pyshard.jobs import new_arrays
from pyshard.options import ArrayKeywords, OpenKeywords, picked, spelled_out
from pyshard.stores import MemoryStore

_CODECS = ("filters", "serializer", "compressors")


def _or_memory(store: StoreLike | None) -> StoreLike:
    return MemoryStore() if store is None else store


def _new(keywords: Mapping[str, Any], **own: Any) -> Array:
    given = {**keywords, **own}
    store, overwrite = given.pop("store", None), given.pop("overwrite", False)
    return api.open_array(_or_memory(store), "w" if overwrite else "w-", **given)


@spelled_out(ArrayKeywords)
def create(
    shape: ShapeLike | None = None,
    *,
    data: DataLike | None = None,
    fill_value: object = DEFAULT,
    **keywords: Unpack[ArrayKeywords],
) -> Array:
    """Creates an array with this `shape`, or with the values of `data`.

    It reads as `fill_value` where nothing is stored.
    """
    return _new(keywords, shape=shape, data=data, fill_value=fill_value)


@spelled_out(ArrayKeywords)
def array(
    data: DataLike, *, fill_value: object = DEFAULT, **keywords: Unpack[ArrayKeywords]
) -> Array:
    """Creates an array with the values of `data`.

    If that is a Zarr array, the new one also has its layout and its `fill_value`, unless you give
    others.
    """
    given = _like(data, keywords) if _format_of(data) else dict(keywords)
    if fill_value is not DEFAULT:
        given["fill_value"] = fill_value
    return _new(given, data=data)


@spelled_out(ArrayKeywords)
def empty(
    shape: ShapeLike, *, fill_value: object = DEFAULT, **keywords: Unpack[ArrayKeywords]
) -> Array:
    """Creates an array with nothing stored, which reads as its `fill_value`."""
    return _new(keywords, shape=shape, fill_value=fill_value)


def _zero(keywords: Mapping[str, Any]) -> Any:
    """The default fill value is zero or empty for every type but times."""
    return 0 if dtypes.from_user(keywords.get("dtype")).kind in "Mm" else DEFAULT


@spelled_out(ArrayKeywords)
def zeros(shape: ShapeLike, **keywords: Unpack[ArrayKeywords]) -> Array:
    """Creates an array that reads as 0 wherever nothing has been written."""
    return _new(keywords, shape=shape, fill_value=_zero(keywords))


@spelled_out(ArrayKeywords)
def ones(shape: ShapeLike, **keywords: Unpack[ArrayKeywords]) -> Array:
    """Creates an array that reads as 1 wherever nothing has been written."""
    return _new(keywords, shape=shape, fill_value=1)


@spelled_out(ArrayKeywords)
def full(shape: ShapeLike, fill_value: object, **keywords: Unpack[ArrayKeywords]) -> Array:
    """Creates an array that reads as `fill_value` wherever nothing has been written."""
    return _new(keywords, shape=shape, fill_value=fill_value)


def _format_of(model: Any) -> int | None:
    """Returns the Zarr format of our own array or zarr-python's, and None for anything else."""
    return getattr(getattr(model, "metadata", model), "zarr_format", None)


def _like(model: Any, keywords: Mapping[str, Any], shape: Any = None) -> dict[str, Any]:
    """Returns the keywords, and as much of the model's layout as still fits them."""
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
    chosen = {
        "dtype": given.get("dtype", dtype),
        "zarr_format": given.get("zarr_format", zarr_format),
    }
    return {**like, **keywords, **chosen}


@spelled_out(ArrayKeywords)
def empty_like(
    a: DataLike, *, shape: ShapeLike | None = None, **keywords: Unpack[ArrayKeywords]
) -> Array:
    """Creates an array with the shape, type and chunks of `a`, and with nothing stored.

    A Zarr array also gives its shards, codecs and fill value. `shape` and the options take
    precedence.
    """
    return _new(_like(a, keywords, shape))


@spelled_out(ArrayKeywords)
def zeros_like(
    a: DataLike, *, shape: ShapeLike | None = None, **keywords: Unpack[ArrayKeywords]
) -> Array:
    """Creates an array of zeros with the layout of `a`, and its shape unless you give `shape`."""
    like = _like(a, keywords, shape)
    return _new(like, fill_value=_zero(like))


@spelled_out(ArrayKeywords)
def ones_like(
    a: DataLike, *, shape: ShapeLike | None = None, **keywords: Unpack[ArrayKeywords]
) -> Array:
    """Creates an array of ones with the layout of `a`, and its shape unless you give `shape`."""
    return _new(_like(a, keywords, shape), fill_value=1)


@spelled_out(ArrayKeywords)
def full_like(
    a: DataLike,
    fill_value: object = None,
    *,
    shape: ShapeLike | None = None,
    **keywords: Unpack[ArrayKeywords],
) -> Array:
    """Creates an array of `fill_value` with the layout of `a`, and its shape unless you give
    `shape`. If `a` is a Zarr array, its fill value is the default."""
    like = _like(a, keywords, shape)
    if fill_value is not None:
        like["fill_value"] = fill_value
    if "fill_value" not in like:
        raise TypeError("full_like() needs a fill_value")
    return _new(like)


@spelled_out(OpenKeywords)
def group(
    store: StoreLike | None = None,
    *,
    overwrite: bool = False,
    attributes: Mapping[str, Any] | None = None,
    **keywords: Unpack[OpenKeywords],
) -> Group:
    """Opens a group for writing, or creates it with these `attributes` if it is not there.

    `overwrite` replaces what is there by a new group. Without a `store`, it is in memory.
    """
    return api.open_group(
        _or_memory(store), "w" if overwrite else "a", attributes=attributes, **keywords
    )


@spelled_out(OpenKeywords)
def open_consolidated(
    store: StoreLike, mode: Literal["r", "r+", "a"] = "r", **keywords: Unpack[OpenKeywords]
) -> Group:
    """Opens a group like `open_group`, but only if `consolidate_metadata` has been run on it."""
    if mode not in ("r", "r+", "a"):
        raise ValueError(f"mode must be 'r', 'r+' or 'a', not {mode!r}")
    return api.open_group(store, "r" if mode == "r" else "r+", use_consolidated=True, **keywords)


@spelled_out(OpenKeywords, takes_others=True)
def save(store: StoreLike, *arrays: DataLike, **named: Any) -> None:
    """Stores one array, where nothing is yet, or several as a group that replaces what is there.

    A keyword that is no option names an array, as in `save(path, x=x, y=y)`, and always makes a
    group. The `arrays` without a name are called arr_0, arr_1 and so on.
    """
    options = picked(OpenKeywords, named)
    named = {name: value for name, value in named.items() if name not in options}
    for name, value in named.items():
        if not hasattr(value, "shape") and not isinstance(value, list):
            raise TypeError(f"save() got an unexpected keyword argument {name!r}: it is no array")
    if len(arrays) == 1 and not named:
        api.open_array(store, "w-", data=arrays[0], **options)
        return
    members = {f"arr_{number}": each for number, each in enumerate(arrays)}
    members |= {checked_name(name): each for name, each in named.items()}
    if not members or len(members) != len(arrays) + len(named):
        raise ValueError("save() needs at least one array, and a different name for each")
    found, settings = api.locate(store, "r+", options)
    parents = api.groups_above(found, options["path"])
    sources = {name: as_source(each) for name, each in members.items()}
    new_arrays.create_filled_group(found, settings, parents, sources, options["zarr_format"])


@spelled_out(OpenKeywords)
def load(store: StoreLike, **keywords: Unpack[OpenKeywords]) -> Any:
    """Reads all of an array into a NumPy array, or all of a group into a dict by member's name."""
    return _values(api.open(store, **keywords))


def _values(node: Array | Group) -> Any:
    if isinstance(node, Array):
        return node[...]
    return {name: _values(node[name]) for name in node}
