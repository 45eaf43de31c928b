"""New arrays and groups: from a user's arguments to checked documents."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyshard import indexing, nodes
from pyshard.array import Array
from pyshard.errors import ExistsError, MetadataError
from pyshard.metadata import codecs, documents, dtypes, fill, shapes, v2, v3
from pyshard.metadata.documents import Document
from pyshard.nodes import Node, Settings
from pyshard.stored import StoredArray
from pyshard.stores import Store


def _check_choice(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def array_document(
    *,
    shape: Any,
    dtype: Any,
    chunks: Any = "auto",
    shards: Any = "auto",
    compressors: Any = "auto",
    fill_value: Any = None,
    dimension_names: Sequence[str | None] | None = None,
    index_location: str = "end",
    order: str = "C",
    chunk_key_encoding: Any = None,
    zarr_format: int = 3,
) -> Document:
    _check_choice("zarr_format", zarr_format, 3, 2)
    _check_choice("index_location", index_location, "end", "start")
    _check_choice("order", order, "C", "F")
    shape, dtype = shapes.as_shape(shape, "shape", 0), dtypes.from_user(dtype)
    filled = fill.from_user(fill_value, dtype)
    chain = codecs.from_user(compressors, dtype, zarr_format)
    encoding = chunk_key_encoding or ("default" if zarr_format == 3 else "v2")
    if isinstance(encoding, Mapping) and "separator" in encoding:  # zarr-python's short form
        encoding = {"name": encoding.get("name"), "configuration": dict(encoding)}
    keys = v3.key_encoding(encoding)

    if zarr_format == 2:
        if not (shards is None or isinstance(shards, str)) or dimension_names or keys.prefixed:
            raise ValueError("shards, dimension_names and 'default' keys need zarr_format=3")
        chunks, _ = shapes.choose(shape, dtype.itemsize, chunks, None)
        return v2.build(shape, chunks, filled, chain, order, keys.separator)
    chunks, shards = shapes.choose(shape, dtype.itemsize, chunks, shards)
    document = v3.build(shape, chunks, shards, filled, chain, order, keys, index_location)
    if dimension_names is not None:
        document["dimension_names"] = list(dimension_names)
    return document


def _draft(
    store: Store, kind: str, document: Document, attributes: Mapping[str, Any] | None
) -> tuple[Node, Document]:
    """The node, and the attributes that need a document of their own."""
    plain = documents.plain_attributes({} if attributes is None else attributes)
    if document["zarr_format"] == 3:
        return nodes.draft(store, kind, document | {"attributes": plain}), {}
    return nodes.draft(store, kind, document), plain


def create_array(
    store: Store,
    settings: Settings,
    *,
    shape: Any = None,
    dtype: Any = None,
    data: Any = None,
    attributes: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    parents: Sequence[Store] = (),
    **layout: Any,
) -> Array:
    """Checks every argument before anything is deleted or stored."""
    if data is not None:
        data = data if isinstance(data, np.ndarray) else np.asarray(data)
        shape = data.shape if shape is None else shape
        dtype = data.dtype if dtype is None else dtype
    if shape is None or dtype is None:
        raise TypeError("create_array needs shape and dtype, or data")
    document = array_document(shape=shape, dtype=dtype, **layout)
    try:
        node, v2_attributes = _draft(store, "array", document, attributes)
        array = Array(StoredArray(node, settings))
    except MetadataError as error:
        raise ValueError(str(error)) from None
    if data is not None:
        data = indexing.fit_value(data, array.dtype, array.shape)
    ensure_groups(parents, settings, node.zarr_format)
    nodes.create(node, v2_attributes, overwrite, settings)
    if data is not None:
        array[...] = data
    return array


def draft_group(
    store: Store, attributes: Mapping[str, Any] | None, zarr_format: int
) -> tuple[Node, Document]:
    _check_choice("zarr_format", zarr_format, 3, 2)
    document = {"zarr_format": zarr_format} | ({"node_type": "group"} if zarr_format == 3 else {})
    return _draft(store, "group", document, attributes)


def create_group(
    store: Store,
    settings: Settings,
    attributes: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    zarr_format: int = 3,
    parents: Sequence[Store] = (),
) -> Node:
    node, v2_attributes = draft_group(store, attributes, zarr_format)
    ensure_groups(parents, settings, zarr_format)
    nodes.create(node, v2_attributes, overwrite, settings)
    return node


def ensure_group(store: Store, settings: Settings, zarr_format: int) -> Node:
    """The group that is there, or a new one. Safe when several processes race."""
    node = nodes.find(store, "group", zarr_format)
    if node is None:
        try:
            return create_group(store, settings, zarr_format=zarr_format)
        except ExistsError:
            node = nodes.load(store)
    if node.kind != "group":
        raise ExistsError(f"{store}: it is an array, which cannot have members")
    return node


def ensure_groups(stores: Sequence[Store], settings: Settings, zarr_format: int) -> None:
    for store in stores:
        ensure_group(store, settings, zarr_format)
