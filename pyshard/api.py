"""The functions that open and create arrays and groups."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from typing import Any, Unpack, cast, get_args

from pyshard.argument_types import DataTypeLike, Mode, ShapeLike, StoreLike
from pyshard.arrays import Array
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import ExistsError, LimitError, MetadataError
from pyshard.format.types.fill import DEFAULT
from pyshard.groups import Group, open_node, store_new_array, type_or_float
from pyshard.nodes import consolidated, copies, creation, lookup
from pyshard.options import (
    CreateArrayKeywords,
    NewArrayKeywords,
    OpenArrayKeywords,
    OpenKeywords,
    StoreKeywords,
    picked,
    spelled_out,
)
from pyshard.stores import Location, resolve
from pyshard.stores.backend import ForbiddenError
from pyshard.stores.immutable import ImmutableStore
from pyshard.stores.location import checked_path

_MODES = get_args(Mode)
_ONLY_OF_ARRAYS = {"shape", *NewArrayKeywords.__annotations__} - {"attributes"}


def _copied_documents(zarr_format: Any, store: Location) -> dict[str, Any] | None:
    """What a group's consolidated metadata says that its members' keys hold, if it can be used."""
    entries = None
    with contextlib.suppress(ForbiddenError, LimitError, MetadataError):
        group = lookup.find(store, "group", zarr_format)
        entries = consolidated.read(group) if group and group.kind == "group" else None
    found: dict[str, Any] = {}
    for path, (key, document, attributes) in (entries or {}).items():
        own: dict[str, Any] = {}
        if key != "zarr.json":
            own = {".zarray": None, ".zgroup": None, ".zattrs": attributes}
        own[key] = copies.without_copies(document)
        found |= {f"{path}/{name}": each for name, each in own.items()}
    return found


def locate(
    store: StoreLike, mode: str, keywords: StoreKeywords, use_copies: bool = True
) -> tuple[Location, Settings]:
    """Turns a user's store and its options into our records. The mode is "r" or "r+"."""
    given = picked(StoreKeywords, keywords)
    settings = Settings.checked(
        mode,
        given["threads"],
        given["durable"],
        given["write_strategy"],
        given["cache"],
        given["single_writer"],
    )
    if given["immutable"] and settings.writable:
        raise ValueError("immutable=True is only for reading, with mode 'r'")
    path = "" if given["path"] is None else given["path"]
    found = resolve(store, path, given["storage_options"])
    if settings.writable:
        settings.check_writable(found)
    if given["immutable"]:
        load_copies = functools.partial(_copied_documents, keywords.get("zarr_format"))
        found = ImmutableStore.opened(found, load_copies if use_copies else None)
    return found, settings


def groups_above(found: Location, path: str | None) -> list[Location]:
    """Returns the places from the store that the user gave down to the parent of `path`."""
    if not found.prefix or not path or not (path := checked_path(path)):
        return []
    parts = found.prefix.split("/")[:-1]
    given = len(parts) - len(path.split("/"))  # the parts that lead to the user's store
    return [found.root.child("/".join(parts[:count])) for count in range(given, len(parts))]


def _describes_array(keywords: Mapping[str, object]) -> bool:
    values = (keywords.get(name) for name in _ONLY_OF_ARRAYS)
    return any(value is not None and value is not DEFAULT for value in values)


def _open(
    kind: str | None,
    store: StoreLike,
    mode: Mode,
    keywords: OpenArrayKeywords,
    use_copies: bool = True,
) -> tuple[Node, Settings]:
    """Opens or creates, as the mode says. Without a `kind`, the keywords say which to create."""
    zarr_format, has_data = keywords.get("zarr_format"), keywords.get("data") is not None
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    if has_data and mode in ("r", "r+"):
        raise ValueError(f"data is for a new array, and mode {mode!r} creates none")
    found, settings = locate(store, "r" if mode == "r" else "r+", keywords, use_copies)
    if mode in ("r", "r+"):
        return lookup.load(found, kind, zarr_format, with_attributes=kind != "array"), settings

    def create() -> Node:
        parents, overwrite = groups_above(found, keywords.get("path")), mode == "w"
        new_format = 3 if zarr_format is None else zarr_format
        if kind == "array" or _describes_array(keywords):
            shape, dtype = keywords.get("shape"), type_or_float(keywords)
            return store_new_array(
                found, settings, parents, keywords, shape, dtype, new_format, overwrite
            )
        attributes = keywords.get("attributes")
        return creation.create_group(found, settings, attributes, overwrite, new_format, parents)

    if mode != "a" or has_data:  # an array that is there would drop the data in silence
        return create(), settings
    node = creation.found_or_created(found, kind, zarr_format, create)
    if kind not in (None, node.kind):
        raise ExistsError(f"{found}: it is no {kind}: open it with open_{node.kind}")
    return node, settings


@spelled_out(OpenArrayKeywords)
def open_array(store: StoreLike, mode: Mode = "r", **keywords: Unpack[OpenArrayKeywords]) -> Array:
    """Opens an array.

    `store` is a path, a URL (http, https, s3, gs or az), a `MemoryStore`, a `Store` of your own, or
    a store of zarr-python, obstore or fsspec.

    The `mode` "r" only reads, and "r+" writes too. "a" also creates the array if it is not there,
    "w-" always creates it, and "w" replaces what is there. A new array needs `shape` or `data`.
    """
    return Array(open_engine(*_open("array", store, mode, keywords)))


@spelled_out(OpenKeywords)
def open_group(
    store: StoreLike,
    mode: Mode = "r",
    *,
    attributes: Mapping[str, Any] | None = None,
    use_consolidated: bool | None = None,
    **keywords: Unpack[OpenKeywords],
) -> Group:
    """Opens a group. `store` and `mode` are as for `open_array`, and members inherit the options.

    `attributes` are those of a new group. With `use_consolidated=True`, the group must have
    consolidated metadata. Members are opened from their own documents, unless the group is
    `immutable` and `use_consolidated` is not False.
    """
    if use_consolidated and mode in ("w", "w-"):
        raise ValueError("a new group has no consolidated metadata")
    use_copies = use_consolidated is not False
    node, settings = _open("group", store, mode, {**keywords, "attributes": attributes}, use_copies)
    if use_consolidated and consolidated.read(node) is None:
        raise consolidated.NotConsolidatedError.of(node.store)
    return cast(Group, open_node(node, settings))


@spelled_out(OpenArrayKeywords)
def open(
    store: StoreLike, mode: Mode = "r", **keywords: Unpack[OpenArrayKeywords]
) -> Array | Group:
    """Opens an array or a group, whichever is there. `store` and `mode` are as for `open_array`.

    What it creates is a group, unless an option such as `shape` or `data` describes an array.
    """
    return open_node(*_open(None, store, mode, keywords))


@spelled_out(CreateArrayKeywords)
def create_array(
    store: StoreLike,
    shape: ShapeLike | None = None,
    dtype: DataTypeLike | None = None,
    *,
    name: str | None = None,
    zarr_format: int | None = 3,
    overwrite: bool = False,
    **keywords: Unpack[CreateArrayKeywords],
) -> Array:
    """Creates an array, from `shape` and `dtype` or from `data`, and opens it for writing.

    `store` is as for `open_array`. `name` is like `path`, but the groups on the way are created
    too. `zarr_format` is 3, or 2, which has no shards. `overwrite` replaces an array or group that
    is there once the new one is whole, and deletes no file that is not Zarr's.
    """
    if name and keywords.get("path"):
        raise ValueError("give name or path, not both")
    if name:
        keywords["path"] = name
    found, settings = locate(store, "r+", keywords)
    parents = groups_above(found, name)
    node = store_new_array(found, settings, parents, keywords, shape, dtype, zarr_format, overwrite)
    return Array(open_engine(node, settings))


@spelled_out(StoreKeywords)
def create_group(
    store: StoreLike,
    *,
    attributes: Mapping[str, Any] | None = None,
    zarr_format: int | None = 3,
    overwrite: bool = False,
    **keywords: Unpack[StoreKeywords],
) -> Group:
    """Creates a group with these `attributes`, and opens it for writing.

    `store` is as for `open_array`. Its members get its `zarr_format`, 3 or 2. `overwrite` replaces
    an array or group that is there, and deletes no file that is not Zarr's.
    """
    found, settings = locate(store, "r+", keywords)
    zarr_format = 3 if zarr_format is None else zarr_format
    node = creation.create_group(found, settings, attributes, overwrite, zarr_format)
    return Group(node, settings)


@spelled_out(OpenKeywords)
def consolidate_metadata(store: StoreLike, **keywords: Unpack[OpenKeywords]) -> Group:
    """Copies the metadata of all that is below a group into it, and returns the group.

    Readers can then list the group over HTTP. pyshard renews the copy with each change that it
    makes. After another library has changed a member, call this again.
    """
    found, settings = locate(store, "r+", keywords)
    node = lookup.load(found, "group", keywords.get("zarr_format"))
    return Group(consolidated.write(node, settings), settings)
