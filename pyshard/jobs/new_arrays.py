"""New arrays and the user's data for them, all checked before anything is stored or deleted."""

from __future__ import annotations

import contextlib
import copy
import functools
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from pyshard.engine.base import Engine, parse_metadata
from pyshard.engine.factory import open_engine
from pyshard.engine.files import FileEngine
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.engine.shared_layouts import is_native
from pyshard.format import selections, shapes
from pyshard.format.documents import Document
from pyshard.format.metadata import new_documents, xarray_conventions
from pyshard.format.types import dtypes
from pyshard.format.types import fill as fill_values
from pyshard.format.types.values import exact_values, is_sliceable, numpy_dtype
from pyshard.jobs.dask_source import DaskSource, dask_array_in
from pyshard.jobs.job import Copy, Job, JobOptions
from pyshard.jobs.sources import NumpySource, SlicedSource, Source
from pyshard.jobs.stored_source import StoredSource
from pyshard.nodes import drafts, transaction
from pyshard.nodes.creation import ensure_parents
from pyshard.nodes.drafts import Draft
from pyshard.stores import Location

SMALL_BYTES = 1 << 20  # of an array that is encoded in memory
MOST_KEPT_DOCUMENTS = 64

_checked_documents: dict[Hashable, Document] = {}  # by the arguments that they were made from
_DEFAULTS = {"shape": None, "dtype": None} | dict(new_documents.array_document.__kwdefaults__ or {})


def can_be_sliced(data: Any) -> bool:
    """Whether it can be read a piece at a time. pandas objects look so, but index by label."""
    if not is_sliceable(data) or hasattr(data, "iloc") or not len(data.shape):
        return False
    with contextlib.suppress(TypeError, ValueError):  # only converting it will tell its type
        dtype = numpy_dtype(data)
        return dtype.kind == "T" or not dtype.hasobject
    return False


def _as_array(data: Any) -> np.ndarray:
    return exact_values(data, None, None)


def source_of(data: Any, convert: Callable[[Any], np.ndarray] = _as_array) -> Source:
    """The one place that asks what kind of data a user has given. One of our arrays comes as its
    Engine. `convert` is for what has no shape and type of its own, such as a list."""
    if isinstance(data, np.ndarray):
        return NumpySource(data)
    if isinstance(data, Source):
        return data
    if isinstance(data, Engine):
        source = StoredSource(data)
        source.is_portable = False  # nothing says that a cluster can reach it
        return source
    if not can_be_sliced(data):
        return NumpySource(convert(data))
    lazy = dask_array_in(data)
    return SlicedSource(data) if lazy is None else DaskSource(lazy)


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


def _holds_bytes(source: Source) -> bool:
    """Whether it holds Python's bytes, whose type in NumPy is that of any object."""
    values = source.values
    if values is None or values.dtype.kind != "O" or not values.size:
        return False
    return all(isinstance(item, bytes) for item in values.flat)


def _is_ready(source: Source, layout: Mapping[str, Any]) -> bool:
    """Whether it is numbers in memory that gave the array its shape and type. Then the document
    need not be parsed for it, which a small array would notice."""
    is_numbers = source.values is not None and source.dtype.kind in "biufc"
    return is_numbers and layout["shape"] is source.shape and layout["dtype"] is source.dtype


def _spelling(value: object) -> Hashable:
    """Equal only for values that mean the same. TypeError for all but the plainest."""
    if type(value) in (int, str, bool, type(None)) or value is fill_values.DEFAULT:
        return type(value), value
    if type(value) is float:
        return struct.pack("d", value)
    if type(value) is tuple or type(value) is list:
        return type(value), *map(_spelling, value)
    if type(value) is dict:
        return dict, *map(_spelling, value.items())
    if isinstance(value, np.dtype) and value.kind in "biufc" and not value.metadata:
        return np.dtype, value.str
    raise TypeError


def _draft(
    store: Location,
    layout: Mapping[str, Any],
    has_null_fill: bool,
    attributes: Mapping[str, Any] | None,
) -> Draft:
    """A program that creates many arrays mostly repeats its arguments, whose document is kept."""
    key = None
    with contextlib.suppress(TypeError, RecursionError):
        given = [(name, each) for name, each in layout.items() if each is not _DEFAULTS[name]]
        key = has_null_fill, *((name, _spelling(each)) for name, each in given)
    if key and (document := _checked_documents.get(key)):
        return drafts.array(store, document, attributes, is_checked=True)
    document = new_documents.array_document(**layout)
    if has_null_fill:
        document["fill_value"] = None
    draft = drafts.array(store, document, attributes)
    if key and is_native(parse_metadata(draft.node).encoding):
        if len(_checked_documents) >= MOST_KEPT_DOCUMENTS:
            _checked_documents.clear()
        _checked_documents[key] = copy.deepcopy(document)  # it may hold the caller's own lists
    return draft


def _prepared(store: Location, keywords: Mapping[str, Any]) -> tuple[Draft, Source | None]:
    """Returns a new array, and what to copy into it, if anything."""
    layout, data, attributes = _layout(keywords), keywords.get("data"), keywords.get("attributes")

    def in_given_type(data: Any) -> np.ndarray:
        dtype = dtypes.from_user(layout["dtype"])
        return exact_values(data, dtype, fill_values.from_user(layout["fill_value"], dtype))

    source = None
    if data is not None:
        source = source_of(data, _as_array if layout["dtype"] is None else in_given_type)
        if layout["shape"] is None:
            layout["shape"] = source.shape
        if layout["dtype"] is None:
            layout["dtype"] = bytes if _holds_bytes(source) else source.dtype
    if layout["shape"] is None or layout["dtype"] is None:
        raise TypeError("a new array needs shape and dtype, or data")
    layout = _with_plain_shapes(layout, attributes)
    # With a fill value of 0, xarray would take the zeros of a v2 array for missing values.
    has_null_fill = layout["zarr_format"] == 2 and keywords.get("fill_value", 0) is None
    draft = _draft(store, layout, has_null_fill, attributes)
    if source is None or _is_ready(source, layout):
        return draft, source
    metadata = parse_metadata(draft.node)
    if source.shape == metadata.shape:
        return draft, source.for_target(metadata)
    broadcast = selections.fit_value(source.load(metadata), metadata.dtype, metadata.shape)
    return draft, NumpySource(broadcast)


def _one_small_object(
    node: Node, source: Source, settings: Settings
) -> Callable[[], dict[str, bytes]] | None:
    """Returns what encodes the new array, if that is one small object of values in memory."""
    values = source.values
    if values is None or not 0 < values.nbytes <= SMALL_BYTES or not node.store.can_rename:
        return None
    engine = open_engine(node, settings)
    if not isinstance(engine, FileEngine) or engine.is_variable or values.dtype != engine.dtype:
        return None
    if engine.grid.object_count != 1 or engine.object_bytes > SMALL_BYTES:
        return None
    return functools.partial(engine.encode_only_object, values)


def _put(
    tree: Mapping[str, Draft],
    sources: Mapping[str, Source | None],
    settings: Settings,
    parents: Sequence[Location],
    overwrite: bool,
) -> Node:
    root = tree[""].node
    copies = {path: Copy(source) for path, source in sources.items() if source}
    job = Job("write", JobOptions().runner(root.store, root.store, settings.threads), tree, copies)
    ensure_parents(root.store, parents, settings, root.zarr_format)
    objects = _one_small_object(root, source, settings) if (source := sources.get("")) else None
    return transaction.put(settings, job.change(overwrite, objects=objects))


def create_array(
    store: Location, settings: Settings, parents: Sequence[Location], keywords: Mapping[str, Any]
) -> Node:
    """`keywords` has those of `pyshard.create_array`. Its `data` may be an Engine."""
    draft, source = _prepared(store, keywords)
    return _put({"": draft}, {"": source}, settings, parents, keywords.get("overwrite", False))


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
    return _put(tree, sources, settings, parents, overwrite=True)
