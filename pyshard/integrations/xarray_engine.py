"""The xarray engine "pyshard". It follows the conventions that xarray's own Zarr engine writes."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import AbstractDataStore, BackendEntrypoint
from xarray.backends.store import StoreBackendEntrypoint

from pyshard import api
from pyshard.arrays import Array, engine_of
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import MetadataError, PyshardError
from pyshard.format.metadata import xarray_conventions
from pyshard.format.metadata.xarray_conventions import DIMENSIONS, FILL
from pyshard.groups import Group, open_node
from pyshard.nodes import lookup, members
from pyshard.stores.location import join
from pyshard.xarray_variables import lazy_values, with_fresh_names

_DECODING = (
    *("mask_and_scale", "decode_times", "concat_characters", "decode_coords"),
    *("drop_variables", "use_cftime", "decode_timedelta"),
)
_STORE_OPTIONS = (
    "zarr_format",
    "storage_options",
    "threads",
    "durable",
    "write_strategy",
    "cache",
    "single_writer",
)


def _visible(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if not name.lower().startswith("_nc")}


def _dimensions(array: Array, attributes: dict[str, Any]) -> Any:
    names: Any = array.dimension_names or ()
    if array.zarr_format == 2:
        document = array.__pyshard__().node.document
        names = xarray_conventions.listed_dimensions(document, attributes, array.ndim) or ()
        attributes.pop(DIMENSIONS, None)
    if len(names) != array.ndim:
        raise MetadataError(
            f"{array.store}: xarray needs a name for each dimension, in dimension_names or in the "
            f"attribute {DIMENSIONS}"
        )
    return names


def _decode_fill(array: Array, stored: Any) -> Any:
    value, dtype = xarray_conventions.decode_fill(stored, array.dtype), array.dtype
    if value is None or dtype.kind not in "biufSU":
        return value
    try:
        if dtype.kind in "biu":
            return bool(value) if dtype.kind == "b" else int(value)
        # As xarray does. A number such as 1e20 equals no float32 until it is rounded to one.
        is_exact = dtype.kind == "f" and str(stored).endswith("=")
        return value if is_exact else np.array(value, dtype)[()]
    except (TypeError, ValueError, OverflowError):
        raise MetadataError(f"{array.store}: its {FILL} {stored!r:.100} is no {dtype}") from None


def _codecs(array: Array) -> dict[str, Any]:
    """As zarr-python's objects, for `to_zarr`. That could not use any that zarr-python lacks."""
    node = array.__pyshard__().node
    names = ["compressors", "filters", *["serializer"] * (array.zarr_format == 3)]
    with contextlib.suppress(ImportError, KeyError, TypeError, ValueError):
        import zarr

        with warnings.catch_warnings(action="ignore"):
            nowhere = zarr.storage.StorePath(zarr.storage.MemoryStore())
            theirs = zarr.Array.from_dict(nowhere, copy.deepcopy(node.document))
        return {name: getattr(theirs, name) for name in names}
    return {}


def _stored_lengths(array: Array) -> tuple[Any, ...]:
    """Of its shards or else its chunks: one for each axis, or all of them where they differ."""
    if engine_of(array).grid.is_regular:
        return array.shards or array.chunks
    return tuple(
        sizes[0] if len(set(sizes[:-1])) <= 1 and sizes[-1] <= sizes[0] else sizes
        for sizes in (each or (1,) for each in array.write_chunk_sizes)
    )


class _DataStore(AbstractDataStore):
    def __init__(
        self, group: Group | None, arrays: dict[str, Array], fill_is_mask: bool | None
    ) -> None:
        self._group, self._arrays, self._fill_is_mask = group, arrays, fill_is_mask

    def get_attrs(self) -> dict[str, Any]:
        return _visible(self._group.attrs.asdict()) if self._group else {}

    def get_variables(self) -> dict[str, xr.Variable]:
        return {name: self._variable(array) for name, array in self._arrays.items()}

    def _variable(self, array: Array) -> xr.Variable:
        attributes, is_v2 = array.attrs.asdict(), array.zarr_format == 2
        attributes = _visible(attributes) if is_v2 else attributes
        dimensions = _dimensions(array, attributes)
        stored = _stored_lengths(array)
        encoding: dict[str, Any] = _codecs(array) | {
            "chunks": array.chunks if array.shards else stored,
            "shards": array.shards and stored,
            "preferred_chunks": dict(zip(dimensions, stored, strict=True)),
        }
        if array.dtype.kind == "T":
            encoding["dtype"] = array.dtype
        if is_v2 if self._fill_is_mask is None else self._fill_is_mask:
            if array.fill_value is not None:
                attributes[FILL] = array.fill_value
            elif isinstance(attributes.get(FILL), str):
                attributes[FILL] = _decode_fill(array, attributes[FILL])
        else:
            if not is_v2:
                encoding["fill_value"] = array.fill_value
            if FILL in attributes:
                attributes[FILL] = _decode_fill(array, attributes[FILL])
        return xr.Variable(dimensions, lazy_values(array), attributes, encoding)


def _opened(path: str, member: Node | PyshardError, settings: Settings) -> Array | Group:
    """A dataset without one of its variables would pass for whole, so any failure is raised."""
    try:
        if isinstance(member, PyshardError):
            raise member
        return open_node(member, settings)
    except PyshardError as error:
        name = path.rpartition("/")[2]
        error.add_note(f"To open the dataset without it, pass drop_variables=[{name!r}].")
        raise


def _unfinished_in_v2(
    root: Node, found: Mapping[str, Node | PyshardError], max_depth: int | None
) -> dict[str, PyshardError]:
    """Such a member has only a placeholder, which is a zarr.json, so a walk passes over it."""
    unfinished: dict[str, PyshardError] = {}
    if root.zarr_format == 3 or not root.store.backend.can_list:
        return unfinished
    groups = [p for p, each in found.items() if isinstance(each, Node) and each.kind == "group"]
    for parent in ["", *groups] if max_depth is None else [""]:
        for name in lookup.folder_names(root.store.child(parent).children()):
            if (path := join(parent, name)) not in found:
                try:
                    lookup.find(root.store.child(path), None, 3)
                except PyshardError as error:
                    unfinished[path] = error
    return unfinished


def _datasets(
    root: Group, max_depth: int | None, fill_is_mask: bool | None, decoding: dict[str, Any]
) -> dict[str, xr.Dataset]:
    """By path below the root."""
    dropped = decoding["drop_variables"] or ()
    dropped = {dropped} if isinstance(dropped, str) else set(dropped)
    decoding["drop_variables"] = dropped  # it may have been an iterator
    node, settings, _ = root.__pyshard__()
    below = members.Directory(node).below(max_depth)
    found = {
        path: each
        for path, each in (below | _unfinished_in_v2(node, below, max_depth)).items()
        if path.rpartition("/")[2] not in dropped or getattr(each, "kind", None) == "group"
    }
    groups: dict[str, Group | None] = {"": root}
    arrays: dict[str, dict[str, Array]] = {}
    for path, member in found.items():
        each = _opened(path, member, settings)
        parent, _, name = path.rpartition("/")
        if isinstance(each, Array):
            groups.setdefault(parent, None)  # it may be implicit
            arrays.setdefault(parent, {})[name] = each
        elif max_depth is None:
            groups[path] = each
    return {
        path: with_fresh_names(
            StoreBackendEntrypoint().open_dataset(
                _DataStore(group, arrays.get(path, {}), fill_is_mask), **decoding
            )
        )
        for path, group in groups.items()
    }


def _open(arguments: dict[str, Any], max_depth: int | None) -> dict[str, xr.Dataset]:
    """Takes the arguments of any of the engine's methods, by name."""
    options = {name: arguments[name] for name in _STORE_OPTIONS}
    path = f"{arguments['path']}/{arguments['group'] or ''}".strip("/")
    if arguments["mode"] not in ("r", "r+"):
        raise ValueError(f"this engine only reads: mode must be 'r', not {arguments['mode']!r}")
    root = api.open_group(arguments["filename_or_obj"], path=path, **options)
    decoding = {name: arguments[name] for name in _DECODING}
    return _datasets(root, max_depth, arguments["use_zarr_fill_value_as_mask"], decoding)


class XarrayEngine(BackendEntrypoint):
    """Takes the options of xarray's own Zarr engine, and those of `pyshard.open_group`.

    `consolidated` and `cache_members` change nothing: consolidated metadata is used where a store
    cannot be listed, and members are opened once.
    """

    description = "Open Zarr v2 and v3 groups through pyshard"
    open_dataset_parameters = ("filename_or_obj", *_DECODING)
    supports_groups = True

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        mask_and_scale: Any = True,
        decode_times: Any = True,
        concat_characters: Any = True,
        decode_coords: Any = True,
        drop_variables: str | Iterable[str] | None = None,
        use_cftime: Any = None,
        decode_timedelta: Any = None,
        group: str | None = None,
        mode: str = "r",
        consolidated: bool | None = None,
        cache_members: bool = True,
        use_zarr_fill_value_as_mask: bool | None = None,
        zarr_format: int | None = None,
        path: str = "",
        storage_options: Mapping[str, Any] | None = None,
        threads: int | None = None,
        durable: bool = False,
        write_strategy: str = "auto",
        cache: int | str | None = None,
        single_writer: bool = False,
    ) -> xr.Dataset:
        return _open(locals(), 1)[""]

    def open_groups_as_dict(
        self,
        filename_or_obj: Any,
        *,
        mask_and_scale: Any = True,
        decode_times: Any = True,
        concat_characters: Any = True,
        decode_coords: Any = True,
        drop_variables: str | Iterable[str] | None = None,
        use_cftime: Any = None,
        decode_timedelta: Any = None,
        group: str | None = None,
        mode: str = "r",
        consolidated: bool | None = None,
        cache_members: bool = True,
        use_zarr_fill_value_as_mask: bool | None = None,
        zarr_format: int | None = None,
        path: str = "",
        storage_options: Mapping[str, Any] | None = None,
        threads: int | None = None,
        durable: bool = False,
        write_strategy: str = "auto",
        cache: int | str | None = None,
        single_writer: bool = False,
    ) -> dict[str, xr.Dataset]:
        """As in xarray's own engine, names are relative if `group` is given."""
        datasets = _open(locals(), None).items()
        return {(name or "." if group else f"/{name}"): each for name, each in datasets}

    def open_datatree(
        self,
        filename_or_obj: Any,
        *,
        mask_and_scale: Any = True,
        decode_times: Any = True,
        concat_characters: Any = True,
        decode_coords: Any = True,
        drop_variables: str | Iterable[str] | None = None,
        use_cftime: Any = None,
        decode_timedelta: Any = None,
        group: str | None = None,
        mode: str = "r",
        consolidated: bool | None = None,
        cache_members: bool = True,
        use_zarr_fill_value_as_mask: bool | None = None,
        zarr_format: int | None = None,
        path: str = "",
        storage_options: Mapping[str, Any] | None = None,
        threads: int | None = None,
        durable: bool = False,
        write_strategy: str = "auto",
        cache: int | str | None = None,
        single_writer: bool = False,
    ) -> xr.DataTree:
        datasets = _open(locals(), None).items()
        return xr.DataTree.from_dict({f"/{name}": each for name, each in datasets})
