"""The functions that open and create arrays and groups. docs/api.md describes their options."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyshard.arrays import Array, as_source
from pyshard.engine.opening import open_engine
from pyshard.engine.settings import Settings
from pyshard.groups import Group, open_node
from pyshard.hierarchy import consolidated, creation, finding
from pyshard.stores import Location, resolve


def locate(
    store: Any,
    mode: str,
    path: str = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
) -> tuple[Location, Settings]:
    """Takes the options that are accepted wherever a store is."""
    settings = Settings.checked(mode, threads, durable, write_strategy, cache)
    found = resolve(store, path, storage_options)
    if settings.writable:
        settings.check_writable(found)
    return found, settings


def open_array(
    store: Any,
    mode: str = "r",
    *,
    zarr_format: int | None = None,
    path: str = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
) -> Array:
    """Opens an array for reading, or with mode "r+" for writing too.

    `store` is a path, a URL or a store object, and `path` a place below it.
    """
    found, settings = locate(
        store, mode, path, storage_options, threads, durable, write_strategy, cache
    )
    return Array(open_engine(finding.load(found, "array", zarr_format), settings))


def open_group(
    store: Any,
    mode: str = "r",
    *,
    zarr_format: int | None = None,
    path: str = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
) -> Group:
    """Opens a group, like `open_array`. Its members inherit the options."""
    found, settings = locate(
        store, mode, path, storage_options, threads, durable, write_strategy, cache
    )
    return Group(finding.load(found, "group", zarr_format), settings)


def open(
    store: Any,
    mode: str = "r",
    *,
    zarr_format: int | None = None,
    path: str = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
) -> Array | Group:
    """Opens whichever is there, like `open_array`."""
    found, settings = locate(
        store, mode, path, storage_options, threads, durable, write_strategy, cache
    )
    return open_node(finding.load(found, None, zarr_format), settings)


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
    path: str = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
) -> Array:
    """Creates an array, from `shape` and `dtype` or from `data`, and opens it for writing.

    `chunks` is the unit of compression and `shards` that of storage; `shards=None` stores each
    chunk by itself. `compressors` is a name, the spec's JSON, a list of those, or None.
    `overwrite` replaces an array or group that is there, and deletes no file that is not Zarr's.
    """
    found, settings = locate(
        store, "r+", path, storage_options, threads, durable, write_strategy, cache
    )
    layout = dict(
        shape=shape,
        dtype=dtype,
        chunks=chunks,
        shards=shards,
        compressors=compressors,
        fill_value=fill_value,
        dimension_names=dimension_names,
        index_location=index_location,
        order=order,
        chunk_key_encoding=chunk_key_encoding,
        zarr_format=zarr_format,
    )
    node = creation.create_array(
        found, settings, (), as_source(data), attributes, overwrite, layout
    )
    return Array(open_engine(node, settings))


def create_group(
    store: Any,
    *,
    attributes: Mapping[str, Any] | None = None,
    zarr_format: int = 3,
    overwrite: bool = False,
    path: str = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
) -> Group:
    """Creates a group and opens it for writing."""
    found, settings = locate(
        store, "r+", path, storage_options, threads, durable, write_strategy, cache
    )
    return Group(
        creation.create_group(found, settings, attributes, overwrite, zarr_format), settings
    )


def consolidate_metadata(
    store: Any,
    *,
    zarr_format: int | None = None,
    path: str = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
) -> Group:
    """Copies the metadata of all that is below a group into it, so that HTTP readers can list it.

    Changes that are made through the group renew the copy. After any other, call this again.
    """
    found, settings = locate(
        store, "r+", path, storage_options, threads, durable, write_strategy, cache
    )
    return Group(consolidated.write(finding.load(found, "group", zarr_format), settings), settings)
