"""The xarray engine "pyshard". It follows the conventions that xarray's own Zarr engine writes."""

import contextlib
import copy
import warnings
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, Unpack, cast

import numpy as np
import xarray as xr
from xarray.backends import AbstractDataStore, BackendEntrypoint
from xarray.backends.store import StoreBackendEntrypoint

from pyshard import api
from pyshard.argument_types import StoreLike
from pyshard.arrays import Array, engine_of
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import MetadataError, PyshardError, UnnamedDimensionsError
from pyshard.format.metadata import xarray_conventions
from pyshard.format.metadata.xarray_conventions import DIMENSIONS, FILL
from pyshard.groups import Group, open_node
from pyshard.nodes import copied_nodes, lookup, members
from pyshard.options import OpenKeywords, OpenKeywordsButCache, Option, picked, spelled_out
from pyshard.stores.location import checked_path, join, run_reads
from pyshard.xarray_variables import lazy_values, with_fresh_names

_AS_IN_XARRAY = "As for xarray.open_dataset."


class DecodingKeywords(TypedDict, total=False):
    """Those that xarray gives every engine. Most may also be a mapping by variable."""

    mask_and_scale: Annotated[bool | Mapping[str, bool], Option(True, _AS_IN_XARRAY)]
    decode_times: Annotated[Any, Option(True, _AS_IN_XARRAY)]
    concat_characters: Annotated[bool | Mapping[str, bool], Option(True, _AS_IN_XARRAY)]
    decode_coords: Annotated[bool | str, Option(True, _AS_IN_XARRAY)]
    drop_variables: Annotated[str | Iterable[str] | None, Option(None, _AS_IN_XARRAY)]
    use_cftime: Annotated[bool | Mapping[str, bool] | None, Option(None, _AS_IN_XARRAY)]
    decode_timedelta: Annotated[Any, Option(None, _AS_IN_XARRAY)]


class EngineKeywords(OpenKeywordsButCache, DecodingKeywords, total=False):
    """Those of xarray's own Zarr engine, and those of `pyshard.open_group`."""

    chunk_cache: Annotated[
        int | str | None,
        Option(None, "What `open_group` calls `cache`, a name that xarray keeps for itself."),
    ]
    group: Annotated[str | None, Option(None, "The path of the group to open, below `path`.")]
    mode: Annotated[Literal["r", "r+"], Option("r", "Changes nothing: this engine only reads.")]
    consolidated: Annotated[
        bool | None,
        Option(
            None,
            """True takes the variables from consolidated metadata, which must be there. By default
            only an immutable group does so, and with False none.""",
        ),
    ]
    cache_members: Annotated[bool, Option(True, "Changes nothing: members are opened once.")]
    use_zarr_fill_value_as_mask: Annotated[
        bool | None,
        Option(None, "Whether Zarr's fill value marks missing values; by default only in v2."),
    ]


def _visible(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if not name.lower().startswith("_nc")}


def _dimensions(array: Array, attributes: dict[str, Any]) -> Any:
    names: Any = array.dimension_names or ()
    if array.zarr_format == 2:
        document = array._node.stored.document
        names = xarray_conventions.listed_dimensions(document, attributes, array.ndim) or ()
        attributes.pop(DIMENSIONS, None)
    if len(names) != array.ndim:
        raise UnnamedDimensionsError(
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


_CODEC_FIELDS = ("codecs", "data_type", "chunk_grid", "compressor", "filters", "dtype")


def _codecs(array: Array) -> dict[str, Any]:
    """As zarr-python's objects, for `to_zarr`. That could not use any that zarr-python lacks."""
    node = array._node.stored
    names = ["compressors", "filters"]
    if array.zarr_format == 3:
        names.append("serializer")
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
        self,
        group: Group | None,
        arrays: dict[str, Array],
        fill_is_mask: bool | None,
        are_copies: bool,
    ) -> None:
        self._group, self._arrays, self._fill_is_mask = group, arrays, fill_is_mask
        self._are_copies = are_copies
        self._known_codecs: dict[str, dict[str, Any]] = {}

    def _codecs(self, array: Array) -> dict[str, Any]:
        """Most variables have the same, and zarr-python is slow to make them."""
        key = repr(list(map(array._node.stored.document.get, _CODEC_FIELDS)))
        if key not in self._known_codecs:
            self._known_codecs[key] = _codecs(array)
        return self._known_codecs[key]

    def get_attrs(self) -> dict[str, Any]:
        return _visible(self._group.attrs.asdict()) if self._group else {}

    def get_variables(self) -> dict[str, xr.Variable]:
        return {name: self._variable(name, array) for name, array in self._arrays.items()}

    def _variable(self, name: str, array: Array) -> xr.Variable:
        attributes, is_v2 = array.attrs.asdict(), array.zarr_format == 2
        attributes = _visible(attributes) if is_v2 else attributes
        dimensions = _dimensions(array, attributes)
        stored = _stored_lengths(array)
        encoding: dict[str, Any] = self._codecs(array) | {
            "chunks": array.chunks if array.shards else stored,
            "shards": array.shards and stored,
            "preferred_chunks": dict(zip(dimensions, stored, strict=True)),
        }
        if array.dtype.kind == "T":
            encoding["dtype"] = array.dtype
        fill_is_mask = is_v2 if self._fill_is_mask is None else self._fill_is_mask
        if fill_is_mask:
            if array.fill_value is not None:
                attributes[FILL] = array.fill_value
            elif isinstance(attributes.get(FILL), str):
                attributes[FILL] = _decode_fill(array, attributes[FILL])
        else:
            if not is_v2:
                encoding["fill_value"] = array.fill_value
            if FILL in attributes:
                attributes[FILL] = _decode_fill(array, attributes[FILL])
        values = lazy_values(array, self._are_copies, is_index=list(dimensions) == [name])
        return xr.Variable(dimensions, values, attributes, encoding)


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
    if root.zarr_format == 3 or not root.store.can_list:
        return {}

    def others_in(parent: str) -> list[str]:
        names = lookup.folder_names(root.store.child(parent).children())
        return [path for name in names if (path := join(parent, name)) not in found]

    def fault_of(path: str) -> PyshardError | None:
        try:
            lookup.find(root.store.child(path), None, 3)
        except PyshardError as error:
            return error
        return None

    groups = [p for p, each in found.items() if isinstance(each, Node) and each.kind == "group"]
    listed = run_reads(root.store, others_in, ["", *groups] if max_depth is None else [""])
    paths = [path for each in listed for path in each]
    faults = zip(paths, run_reads(root.store, fault_of, paths), strict=True)
    return {path: fault for path, fault in faults if fault}


class _Tree(NamedTuple):
    root: Group
    below: dict[str, Node | PyshardError]
    are_copies: bool  # from consolidated metadata


def _datasets(
    tree: _Tree, max_depth: int | None, fill_is_mask: bool | None, decoding: DecodingKeywords
) -> dict[str, xr.Dataset]:
    """Returns one for each group, by its path below the root."""
    dropped = decoding["drop_variables"] or ()
    dropped = {dropped} if isinstance(dropped, str) else set(dropped)
    decoding["drop_variables"] = dropped  # it may have been an iterator
    settings = tree.root._node.settings
    found = {
        path: each
        for path, each in tree.below.items()
        if path.rpartition("/")[2] not in dropped or getattr(each, "kind", None) == "group"
    }
    groups: dict[str, Group | None] = {"": tree.root}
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
                _DataStore(group, arrays.get(path, {}), fill_is_mask, tree.are_copies), **decoding
            )
        )
        for path, group in groups.items()
    }


def _tree(store: StoreLike | Group, given: EngineKeywords, max_depth: int | None) -> _Tree:
    options = picked(OpenKeywords, {**given, "cache": given["chunk_cache"]})
    inherited = None
    if isinstance(store, Group):
        options["zarr_format"] = options["zarr_format"] or store.zarr_format
        options["immutable"] |= store.store.is_immutable
        inherited = store._node.settings._replace(writable=False)
        store = store.store
    path, zarr_format = checked_path(given["group"] or ""), options["zarr_format"]
    if not given["consolidated"]:
        options["path"] = join(options["path"] or "", path)
    place, settings = api.locate(store, "r", options, use_copies=given["consolidated"] is None)
    if inherited:
        settings = inherited.overridden(options["threads"], None, None, options["cache"])
    if given["consolidated"]:
        node, below = copied_nodes.load(place, path, zarr_format, max_depth)
    else:
        node = lookup.load(place, "group", zarr_format, with_attributes=True)
        below = members.MemberIndex(node).below(max_depth, with_attributes=True)
        below |= _unfinished_in_v2(node, below, max_depth)
    are_copies = bool(given["consolidated"]) and not place.is_immutable
    return _Tree(cast(Group, open_node(node, settings)), below, are_copies)


def _open(
    store: StoreLike | Group, keywords: EngineKeywords, max_depth: int | None
) -> dict[str, xr.Dataset]:
    given = picked(EngineKeywords, keywords)
    if not getattr(store, "supports_consolidated_metadata", True):  # as Icechunk's store says
        given["consolidated"] = False
    if given["mode"] not in ("r", "r+"):
        raise ValueError(f"this engine only reads: mode must be 'r', not {given['mode']!r}")
    tree, fill_is_mask = _tree(store, given, max_depth), given["use_zarr_fill_value_as_mask"]
    return _datasets(tree, max_depth, fill_is_mask, picked(DecodingKeywords, keywords))


class XarrayEngine(BackendEntrypoint):
    """What `xarray.open_dataset(store, engine="pyshard")` and `open_datatree` call. Values are read
    lazily. The store is a Group, or anything that `pyshard.open_group` takes."""

    description = "Open Zarr v2 and v3 groups through pyshard"
    open_dataset_parameters = ("filename_or_obj", *DecodingKeywords.__annotations__)
    supports_groups = True

    @spelled_out(EngineKeywords)
    def open_dataset(self, filename_or_obj: Any, **keywords: Unpack[EngineKeywords]) -> xr.Dataset:
        """Opens a group's arrays as the variables of a Dataset."""
        return _open(filename_or_obj, keywords, 1)[""]

    @spelled_out(EngineKeywords)
    def open_groups_as_dict(
        self, filename_or_obj: Any, **keywords: Unpack[EngineKeywords]
    ) -> dict[str, xr.Dataset]:
        """Opens a group and all below it as Datasets by path, which is relative to any `group`."""
        datasets = _open(filename_or_obj, keywords, None)
        if keywords.get("group"):
            return {path or ".": each for path, each in datasets.items()}
        return {f"/{path}": each for path, each in datasets.items()}

    @spelled_out(EngineKeywords)
    def open_datatree(
        self, filename_or_obj: Any, **keywords: Unpack[EngineKeywords]
    ) -> xr.DataTree:
        """Opens a group and all below it as a DataTree."""
        datasets = _open(filename_or_obj, keywords, None)
        return xr.DataTree.from_dict({f"/{path}": each for path, each in datasets.items()})
