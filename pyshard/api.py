"""The functions that open and create arrays and groups. docs/api.md describes their options."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack, cast

from pyshard.arrays import Array, as_source
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import ExistsError, NotFoundError
from pyshard.format.types.fill import DEFAULT
from pyshard.groups import Group, open_node
from pyshard.jobs import new_arrays
from pyshard.nodes import consolidated, creation, lookup
from pyshard.options import LayoutKeywords, StoreKeywords, spelled_out
from pyshard.stores import Location, resolve
from pyshard.stores.location import checked_path

STORE_OPTIONS = tuple(StoreKeywords.__annotations__)
_MODES = ("r", "r+", "a", "w", "w-")


class _NotConsolidatedError(NotFoundError, ValueError):
    """zarr-python's callers expect a ValueError."""


def locate(
    store: Any,
    mode: str,
    path: str | None = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
    single_writer: bool = False,
) -> tuple[Location, Settings]:
    """Takes the options that are accepted wherever a store is."""
    settings = Settings.checked(mode, threads, durable, write_strategy, cache, single_writer)
    found = resolve(store, "" if path is None else path, storage_options)
    if settings.writable:
        settings.check_writable(found)
    return found, settings


def _located(arguments: Mapping[str, Any], mode: str) -> tuple[Location, Settings]:
    """Takes all arguments of a public function, by name."""
    return locate(arguments["store"], mode, **{name: arguments[name] for name in STORE_OPTIONS})


def groups_above(found: Location, path: str | None) -> list[Location]:
    """From the store that the user gave down to the parent of `path`."""
    parts = found.prefix.split("/")[:-1]
    root = Location(found.backend)
    below = len(checked_path(path).split("/")) if parts and path and path.strip("/") else 0
    return [root.child("/".join(parts[:n])) for n in range(len(parts) - below, len(parts))]


def _open(kind: str | None, arguments: Mapping[str, Any]) -> Array | Group:
    """Opens or creates, as the mode says. Without a `kind`, the keywords say which to create."""
    given = {**arguments, **arguments.get("keywords", {})}
    mode, zarr_format, data = given["mode"], given["zarr_format"], given.get("data")
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    if data is not None and mode in ("r", "r+"):
        raise ValueError(f"data is for a new array, and mode {mode!r} creates none")
    found, settings = _located(given, "r" if mode == "r" else "r+")
    of_arrays = {"shape", "data", "fill_value", *arguments.get("keywords", ())} - {"attributes"}
    describes_array = any(given.get(n) is not None and given[n] is not DEFAULT for n in of_arrays)

    def create() -> Node:
        parents, overwrite = groups_above(found, given["path"]), mode == "w"
        if kind == "array" or describes_array:
            dtype = float if given.get("dtype") is data is None else given.get("dtype")
            keywords = given | {"dtype": dtype, "data": as_source(data), "overwrite": overwrite}
            return new_arrays.create_array(found, settings, parents, keywords)
        chosen = 3 if zarr_format is None else zarr_format
        attributes = given.get("attributes")
        return creation.create_group(found, settings, attributes, overwrite, chosen, parents)

    if mode in ("r", "r+"):
        node = lookup.load(found, kind, zarr_format)
    elif mode == "a" and data is None:  # or the data would be dropped in silence
        node = creation.found_or_created(found, kind, zarr_format, create)
        if kind not in (None, node.kind):
            raise ExistsError(f"{found}: it is no {kind}: open it with open_{node.kind}")
    else:
        node = create()
    return open_node(node, settings)


@spelled_out(LayoutKeywords)
def open_array(
    store: Any,
    mode: str = "r",
    *,
    zarr_format: int | None = None,
    path: str | None = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
    single_writer: bool = False,
    shape: Any = None,
    data: Any = None,
    fill_value: Any = DEFAULT,
    **keywords: Unpack[LayoutKeywords],
) -> Array:
    """Opens an array. `store` is a path, a URL or a store object, and `path` a place below it.

    Mode "r" only reads, and "r+" writes too. "a" also creates the array if it is not there, "w-"
    always creates it, and "w" replaces what is there. A new array takes `create_array`'s keywords.
    """
    return cast(Array, _open("array", locals()))


def open_group(
    store: Any,
    mode: str = "r",
    *,
    zarr_format: int | None = None,
    path: str | None = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
    single_writer: bool = False,
    attributes: Mapping[str, Any] | None = None,
    use_consolidated: bool | None = None,
) -> Group:
    """Opens a group, like `open_array`. Its members inherit the options.

    `attributes` are those of a new group. With `use_consolidated=True`, the group must have
    consolidated metadata. Members are opened from their own documents in any case.
    """
    if use_consolidated and mode in ("w", "w-"):
        raise ValueError("a new group has no consolidated metadata")
    group = cast(Group, _open("group", locals()))
    if use_consolidated and consolidated.read(group.__pyshard__().node) is None:
        raise _NotConsolidatedError(
            f"{group.store}: it has no consolidated metadata; run consolidate_metadata on it"
        )
    return group


@spelled_out(LayoutKeywords)
def open(
    store: Any,
    mode: str = "r",
    *,
    zarr_format: int | None = None,
    path: str | None = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
    single_writer: bool = False,
    shape: Any = None,
    data: Any = None,
    fill_value: Any = DEFAULT,
    **keywords: Unpack[LayoutKeywords],
) -> Array | Group:
    """Opens whichever is there, like `open_array`. Without a shape, what it creates is a group."""
    return _open(None, locals())


def create_array(
    store: Any,
    shape: Any = None,
    dtype: Any = None,
    *,
    name: str | None = None,
    data: Any = None,
    chunks: Any = "auto",
    shards: Any = "auto",
    filters: Any = "auto",
    serializer: Any = "auto",
    compressors: Any = "auto",
    compressor: Any = "auto",
    fill_value: Any = DEFAULT,
    dimension_names: Sequence[str | None] | None = None,
    attributes: Mapping[str, Any] | None = None,
    index_location: str = "end",
    order: str | None = "C",
    chunk_key_encoding: Any = None,
    zarr_format: int | None = 3,
    overwrite: bool = False,
    path: str | None = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
    single_writer: bool = False,
) -> Array:
    """Creates an array, from `shape` and `dtype` or from `data`, and opens it for writing.

    `chunks` is the unit of compression and `shards` that of storage; `shards=None` stores each
    chunk by itself. `compressors` is a name, the spec's JSON, a list of those, or None.
    `overwrite` replaces an array or group that is there, and deletes no file that is not Zarr's.
    `name` is like `path`, but the groups on the way are created too.
    """
    keywords = dict(locals(), data=as_source(data))
    if name and path:
        raise ValueError("give name or path, not both")
    found, settings = _located(keywords | {"path": name or path}, "r+")
    node = new_arrays.create_array(found, settings, groups_above(found, name), keywords)
    return Array(open_engine(node, settings))


def create_group(
    store: Any,
    *,
    attributes: Mapping[str, Any] | None = None,
    zarr_format: int | None = 3,
    overwrite: bool = False,
    path: str | None = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
    single_writer: bool = False,
) -> Group:
    """Creates a group and opens it for writing."""
    found, settings = _located(locals(), "r+")
    zarr_format = 3 if zarr_format is None else zarr_format
    return Group(
        creation.create_group(found, settings, attributes, overwrite, zarr_format), settings
    )


def consolidate_metadata(
    store: Any,
    *,
    zarr_format: int | None = None,
    path: str | None = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
    single_writer: bool = False,
) -> Group:
    """Copies the metadata of all that is below a group into it, so that HTTP readers can list it.

    Changes that are made through the group renew the copy. After any other, call this again.
    """
    found, settings = _located(locals(), "r+")
    return Group(consolidated.write(lookup.load(found, "group", zarr_format), settings), settings)
