"""The xarray engine "pyshard". It follows the conventions that xarray's own Zarr engine writes."""

from __future__ import annotations

import base64
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import AbstractDataStore, BackendArray, BackendEntrypoint
from xarray.backends.store import StoreBackendEntrypoint
from xarray.core import indexing

from pyshard import api
from pyshard.arrays import Array
from pyshard.engine.opening import open_engine
from pyshard.errors import MetadataError
from pyshard.groups import Group
from pyshard.hierarchy import walking
from pyshard.hierarchy.members import Directory

_DIMENSIONS = "_ARRAY_DIMENSIONS"
_DECODING = (
    *("mask_and_scale", "decode_times", "concat_characters", "decode_coords"),
    *("drop_variables", "use_cftime", "decode_timedelta"),
)


def _as_points(key: Any, shape: tuple[int, ...]) -> Any:
    """xarray puts the dimensions of the arrays first and then those of the slices, while NumPy's
    order depends on where the arrays stand. With arrays alone, the two agree."""
    slices = [dim for dim, part in enumerate(key.tuple) if isinstance(part, slice)]
    if not slices:
        return key
    joint = max((part.ndim for part in key.tuple if not isinstance(part, slice)), default=0)
    parts = []
    for dim, part in enumerate(key.tuple):
        lengths = [-1 if dim == each else 1 for each in slices]
        if isinstance(part, slice):
            parts.append(np.arange(*part.indices(shape[dim])).reshape([1] * joint + lengths))
        else:
            parts.append(part.reshape(*part.shape, *lengths))
    return indexing.VectorizedIndexer(tuple(parts))


class _LazyArray(BackendArray):
    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, indexing.VectorizedIndexer):
            support, source = indexing.IndexingSupport.VECTORIZED, self.array.vindex
            key = _as_points(key, self.shape)
        else:
            support, source = indexing.IndexingSupport.OUTER, self.array.oindex
        return indexing.explicit_indexing_adapter(
            key, self.shape, support, lambda each: source[(*each, ...)]
        )


def _visible(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if not name.lower().startswith("_nc")}


def _dimensions(array: Array, attributes: dict[str, Any]) -> Any:
    if array.zarr_format == 3:
        names = array.dimension_names or ()
    elif _DIMENSIONS in attributes:
        names = attributes.pop(_DIMENSIONS)
    else:
        netcdf = array.__pyshard__().node.document.get("_NCZARR_ARRAY", {})
        names = tuple(path.rpartition("/")[2] for path in netcdf.get("dimrefs", ()))
    if len(names) != array.ndim:
        raise MetadataError(
            f"{array.store}: xarray needs a name for each dimension, in dimension_names or in the "
            f"attribute {_DIMENSIONS}"
        )
    return names


def _decode_fill(value: Any, dtype: np.dtype) -> Any:
    """xarray stores a float as the base64 of a double, since JSON has no NaN."""

    def double(text: str) -> float:
        return float(struct.unpack("<d", base64.b64decode(text))[0])

    if dtype.kind == "c" and isinstance(value, list):
        return complex(*map(double, value))
    if dtype.kind == "f" and isinstance(value, str):
        return double(value)
    if dtype.kind == "O" and isinstance(value, str):
        return base64.b64decode(value)
    return value if value is None or dtype.kind not in "biufSU" else np.array(value, dtype)[()]


class _DataStore(AbstractDataStore):
    def __init__(self, group: Group, arrays: dict[str, Array], fill_is_mask: bool | None) -> None:
        self._group, self._arrays = group, arrays
        self._fill_is_mask = group.zarr_format == 2 if fill_is_mask is None else fill_is_mask

    def get_attrs(self) -> dict[str, Any]:
        return _visible(self._group.attrs.asdict())

    def get_variables(self) -> dict[str, xr.Variable]:
        return {name: self._variable(array) for name, array in self._arrays.items()}

    def _variable(self, array: Array) -> xr.Variable:
        attributes = array.attrs.asdict()
        attributes = _visible(attributes) if array.zarr_format == 2 else attributes
        dimensions = _dimensions(array, attributes)
        encoding: dict[str, Any] = {
            "chunks": array.chunks,
            "shards": array.shards,
            "preferred_chunks": dict(zip(dimensions, array.shards or array.chunks, strict=True)),
        }
        if array.dtype.kind == "T":
            encoding["dtype"] = array.dtype
        if self._fill_is_mask and array.fill_value is not None:
            attributes["_FillValue"] = array.fill_value
        elif not self._fill_is_mask and "_FillValue" in attributes:
            attributes["_FillValue"] = _decode_fill(attributes["_FillValue"], array.dtype)
        data = indexing.LazilyIndexedArray(_LazyArray(array))
        return xr.Variable(dimensions, data, attributes, encoding)


def _datasets(store: Any, options: dict[str, Any], recursive: bool) -> dict[str, xr.Dataset]:
    decoding = {name: options.pop(name) for name in _DECODING if name in options}
    dropped = decoding.get("drop_variables") or ()
    dropped = {dropped} if isinstance(dropped, str) else set(dropped)
    fill_is_mask = options.pop("use_zarr_fill_value_as_mask", None)
    options.pop("consolidated", None)  # it is used wherever it is needed
    path = f"{options.pop('path', '')}/{options.pop('group', None) or ''}".strip("/")
    root = api.open_group(store, path=path, **options)
    node, settings, _ = root.__pyshard__()
    if recursive:
        found = walking.raise_first(Directory(node).descendants())
    else:
        found = {"": node} | Directory(node).nodes()
    arrays: dict[str, dict[str, Array]] = {}
    for path, each in found.items():
        parent, _, name = path.rpartition("/")
        if each.kind == "array" and name not in dropped:
            arrays.setdefault(parent, {})[name] = Array(open_engine(each, settings))
    datasets = {}
    for path, each in found.items():
        if each.kind == "group" and (recursive or not path):
            source = _DataStore(Group(each, settings), arrays.get(path, {}), fill_is_mask)
            datasets[f"/{path}"] = StoreBackendEntrypoint().open_dataset(source, **decoding)
    return datasets


class XarrayEngine(BackendEntrypoint):
    """Takes xarray's decoding options, `group`, and the options of `pyshard.open_group`."""

    description = "Open Zarr v2 and v3 groups through pyshard"
    open_dataset_parameters = ("filename_or_obj", *_DECODING)
    supports_groups = True

    def open_dataset(
        self, filename_or_obj: Any, *, drop_variables: Iterable[str] | None = None, **options: Any
    ) -> xr.Dataset:
        return _datasets(filename_or_obj, options | {"drop_variables": drop_variables}, False)["/"]

    def open_groups_as_dict(self, filename_or_obj: Any, **options: Any) -> dict[str, xr.Dataset]:
        return _datasets(filename_or_obj, options, True)

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> xr.DataTree:
        return xr.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **options))
