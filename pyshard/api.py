"""The functions that open and create arrays and groups. docs/api.md describes their options."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyshard import consolidated, creation, nodes
from pyshard.array import Array
from pyshard.attributes import Attributes
from pyshard.group import Group
from pyshard.nodes import Node, Settings
from pyshard.stored import StoredArray
from pyshard.stores import Store, resolve


def locate(
    store: Any,
    mode: str,
    *,
    path: str = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
) -> tuple[Store, Settings]:
    """Takes the options that are accepted wherever a store is."""
    settings = Settings.checked(mode, threads, durable, write_strategy)
    found = resolve(store, path, storage_options)
    if settings.writable:
        settings.check_writable(found)
    return found, settings


def _load(
    store: Any, mode: str, kind: str | None, zarr_format: int | None, options: Mapping[str, Any]
) -> tuple[Node, Settings]:
    found, settings = locate(store, mode, **options)
    return nodes.load(found, kind, zarr_format), settings


def open_array(
    store: Any, mode: str = "r", *, zarr_format: int | None = None, **options: Any
) -> Array:
    """Opens an array for reading, or with mode "r+" for writing too.

    `store` is a path, a URL or a store object. The options are `path`, `storage_options`,
    `threads`, `durable` and `write_strategy`.
    """
    return Array(StoredArray(*_load(store, mode, "array", zarr_format, options)))


def open_group(
    store: Any, mode: str = "r", *, zarr_format: int | None = None, **options: Any
) -> Group:
    """Opens a group. Takes what `open_array` does; members inherit the options."""
    return Group(*_load(store, mode, "group", zarr_format, options))


def open(
    store: Any, mode: str = "r", *, zarr_format: int | None = None, **options: Any
) -> Array | Group:
    """Opens whichever is there. Takes what `open_array` does."""
    node, settings = _load(store, mode, None, zarr_format, options)
    return Array(StoredArray(node, settings)) if node.kind == "array" else Group(node, settings)


def create_array(
    store: Any,
    shape: Any = None,
    dtype: Any = None,
    *,
    data: Any = None,
    chunks: Any = "auto",
    shards: Any = "auto",
    compressors: Any = "auto",
    fill_value: Any = None,
    dimension_names: Sequence[str | None] | None = None,
    attributes: Mapping[str, Any] | None = None,
    index_location: str = "end",
    order: str = "C",
    chunk_key_encoding: Any = None,
    zarr_format: int = 3,
    overwrite: bool = False,
    **options: Any,
) -> Array:
    """Creates an array, from `shape` and `dtype` or from `data`, and opens it for writing.

    `chunks` is the unit of compression and `shards` that of storage; `shards=None` stores each
    chunk by itself. `compressors` is a name, the spec's JSON, a list of those, or None.
    `overwrite` deletes an array or group that is there, and never any other folder. The other
    options are those of `open_array`.
    """
    return creation.create_array(
        *locate(store, "r+", **options),
        shape=shape,
        dtype=dtype,
        data=data,
        chunks=chunks,
        shards=shards,
        compressors=compressors,
        fill_value=fill_value,
        dimension_names=dimension_names,
        attributes=attributes,
        index_location=index_location,
        order=order,
        chunk_key_encoding=chunk_key_encoding,
        zarr_format=zarr_format,
        overwrite=overwrite,
    )


def create_group(
    store: Any,
    *,
    attributes: Mapping[str, Any] | None = None,
    zarr_format: int = 3,
    overwrite: bool = False,
    **options: Any,
) -> Group:
    """Creates a group and opens it for writing. The other options are those of `open_array`."""
    found, settings = locate(store, "r+", **options)
    return Group(
        creation.create_group(found, settings, attributes, overwrite, zarr_format), settings
    )


def consolidate_metadata(store: Any, *, zarr_format: int | None = None, **options: Any) -> Group:
    """Copies the metadata of all that is below a group into it, so that HTTP readers can list it.

    The copy is not kept up to date: call this again after changing the hierarchy.
    """
    group = Group(*_load(store, "r+", "group", zarr_format, options))
    settings = group._settings
    entries = [
        (path, consolidated.Entry(node.key, node.document, Attributes(node, settings).asdict()))
        for path, node in group._descendants()
    ]
    return Group(consolidated.write(group._node, group.attrs.asdict(), entries, settings), settings)
