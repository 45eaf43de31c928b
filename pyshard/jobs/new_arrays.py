"""New arrays, with every argument checked before anything is stored or deleted."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyshard.engine.base import Engine, parse_metadata
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.format import selections, shapes
from pyshard.format.metadata import new_documents, xarray_conventions
from pyshard.format.types import dtypes
from pyshard.format.types import fill as fill_values
from pyshard.format.types.values import exact_values, numpy_dtype
from pyshard.jobs import sources
from pyshard.jobs.runner import copy_into
from pyshard.nodes import drafts, transaction
from pyshard.nodes.creation import ensure_groups
from pyshard.nodes.drafts import Change, Draft, Site
from pyshard.stores import Location

_DEFAULTS = {"shape": None, "dtype": None} | dict(new_documents.array_document.__kwdefaults__ or {})


def _lazy_or_loaded(data: Any, layout: Mapping[str, Any]) -> tuple[Any, tuple[int, ...], np.dtype]:
    """With its shape and type. What has none of its own is converted to the new array's at once."""
    if isinstance(data, Engine):
        return data, data.metadata.shape, data.dtype
    if isinstance(data, np.ndarray):
        return data if hasattr(data, "mask") else np.asarray(data), data.shape, data.dtype
    if sources.is_array_like(data) and len(data.shape):
        with contextlib.suppress(TypeError, ValueError):  # only converting it will tell
            if (dtype := numpy_dtype(data)).kind == "T" or not dtype.hasobject:
                return data, tuple(map(int, data.shape)), dtype
    if layout["dtype"] is None:
        data = exact_values(data, None, None)
    else:
        dtype = dtypes.from_user(layout["dtype"])
        data = exact_values(data, dtype, fill_values.from_user(layout["fill_value"], dtype))
    return data, data.shape, data.dtype


def _with_plain_shapes(
    layout: dict[str, Any], attributes: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Takes chunks and shards by dimension name, and zarr-python's mapping for shards."""
    chunks, shards = layout["chunks"], layout["shards"]
    if isinstance(shards, Mapping) and isinstance(shards.get("shape"), Sequence):
        if unknown := shards.keys() - {"shape", "index_location"}:
            raise ValueError(f"shards has no setting {unknown.pop()!r}")
        location = shards.get("index_location") or layout["index_location"]
        layout = layout | {"shards": shards["shape"], "index_location": location}
        shards = shards["shape"]
    if not isinstance(chunks, Mapping) and not isinstance(shards, Mapping):
        return layout
    shape = shapes.as_shape(layout["shape"], "shape", 0)
    listed = xarray_conventions.listed_dimensions({}, dict(attributes or {}), len(shape))
    names = list(layout["dimension_names"] or listed or ())
    item_size = dtypes.from_user(layout["dtype"]).itemsize
    chunks, shards = shapes.for_new_array(shape, item_size, names, chunks, shards)
    return layout | {"chunks": chunks, "shards": shards}


def _layout(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `array_document`, from those of a public function. As in zarr-python, None
    stands for some of the defaults."""
    layout = {name: keywords.get(name, default) for name, default in _DEFAULTS.items()}
    layout |= {name: _DEFAULTS[name] for name in ("order", "zarr_format") if layout[name] is None}
    if isinstance(layout["chunks"], bool | None):
        layout["chunks"] = -1 if layout["chunks"] is False else "auto"
    if (separator := keywords.get("dimension_separator")) is not None:
        if layout["chunk_key_encoding"] is not None:
            raise ValueError("give chunk_key_encoding or dimension_separator, not both")
        name = "v2" if layout["zarr_format"] == 2 else "default"
        layout["chunk_key_encoding"] = {"name": name, "separator": separator}
    return layout


def _is_bytes(data: Any) -> bool:
    """Whether it holds Python's bytes, whose type in NumPy is that of any object."""
    is_objects = type(data) is np.ndarray and data.dtype.kind == "O" and data.size > 0
    return is_objects and all(isinstance(item, bytes) for item in data.flat)


def _needs_checks(data: Any, dtype: np.dtype) -> bool:
    """A cast between numbers cannot fail, so it is left to the copy, which needs less memory."""
    is_numbers = type(data) is np.ndarray and data.dtype.kind in "biufc" and dtype.kind in "biufc"
    return isinstance(data, np.ndarray) and not is_numbers


def _prepared(store: Location, keywords: Mapping[str, Any]) -> tuple[Draft, Any]:
    """A new array, and what to copy into it, if anything."""
    layout, data, attributes = _layout(keywords), keywords.get("data"), keywords.get("attributes")
    if data is not None:
        data, shape, dtype = _lazy_or_loaded(data, layout)
        given = {"shape": shape, "dtype": bytes if _is_bytes(data) else dtype}
        layout |= {name: value for name, value in given.items() if layout[name] is None}
    if layout["shape"] is None or layout["dtype"] is None:
        raise TypeError("a new array needs shape and dtype, or data")
    layout = _with_plain_shapes(layout, attributes)
    document = new_documents.array_document(**layout)
    if layout["zarr_format"] == 2 and keywords.get("fill_value", fill_values.DEFAULT) is None:
        document["fill_value"] = None  # or xarray would take the zeros for missing values
    draft = drafts.array(store, document, attributes)
    metadata = parse_metadata(draft.node)
    if data is not None and (shape != metadata.shape or _needs_checks(data, metadata.dtype)):
        exact = exact_values(_loaded(data), metadata.dtype, metadata.fill)
        data = selections.fit_value(exact, metadata.dtype, metadata.shape)
    return draft, data


def create_array(
    store: Location, settings: Settings, parents: Sequence[Location], keywords: Mapping[str, Any]
) -> Node:
    """`keywords` has those of `pyshard.create_array`. Its `data` may be an Engine."""
    draft, data = _prepared(store, keywords)

    def fill(site: Site) -> None:
        copy_into(site.engine("", draft.node), data)

    ensure_groups(parents, settings, draft.node.zarr_format)
    change = Change({"": draft}, None if data is None else fill, keywords.get("overwrite", False))
    return transaction.put(settings, change)


def create_filled_group(
    store: Location,
    settings: Settings,
    parents: Sequence[Location],
    values: Mapping[str, Any],
    zarr_format: int | None,
) -> Node:
    """A group with an array for each path. It replaces what is there, in one transaction."""
    zarr_format = 3 if zarr_format is None else zarr_format
    groups = {"", *(path[:at] for path in values for at, c in enumerate(path) if c == "/")}
    if both := groups & values.keys():
        raise ValueError(f"{min(both)!r} cannot be both an array and a group")
    tree = {path: drafts.group(store.child(path), zarr_format) for path in sorted(groups)}
    sources = {}
    for path, data in values.items():
        keywords = {"data": data, "zarr_format": zarr_format}
        tree[path], sources[path] = _prepared(store.child(path), keywords)

    def fill(site: Site) -> None:
        for path, data in sources.items():
            copy_into(site.engine(path, tree[path].node), data)

    ensure_groups(parents, settings, zarr_format)
    return transaction.put(settings, Change(tree, fill, overwrite=True))


def _loaded(data: Engine | Any) -> Any:
    if not isinstance(data, Engine):
        return data
    values = np.empty(data.metadata.shape, data.dtype)
    if values.size:
        data.read([selections.select(..., values.shape).view(values)])
    return values
