"""What the public functions accept. Other libraries' objects are described by a few of their
members, so that none of those libraries is imported."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from pyshard.stores import Location, Store


class ZarrStore(Protocol):
    """A store of zarr-python's, such as `LocalStore`, or an Icechunk session's."""

    def list_dir(self, prefix: str) -> Any: ...


class ZarrStorePath(Protocol):
    """zarr-python's `StorePath`."""

    @property
    def store(self) -> ZarrStore: ...


class ZarrNode(Protocol):
    """An array or a group that zarr-python has opened."""

    @property
    def store_path(self) -> ZarrStorePath: ...


class ObstoreStore(Protocol):
    """A store of obstore's, such as `S3Store`."""

    def list_with_delimiter(self) -> Any: ...


class FsspecFileSystem(Protocol):
    """An fsspec filesystem. Give the place in it as `path`."""

    def cat_file(self, path: str) -> Any: ...


class FsspecMapper(Protocol):
    """What `fsspec.get_mapper` returns."""

    @property
    def fs(self) -> FsspecFileSystem: ...


# A path or a URL, a MemoryStore or a node's `store`, a Store of your own, or another library's.
StoreLike: TypeAlias = (
    str
    | bytes
    | os.PathLike[str]
    | Location
    | Store
    | dict[str, Any]
    | ZarrStore
    | ZarrStorePath
    | ZarrNode
    | ObstoreStore
    | FsspecFileSystem
    | FsspecMapper
)

Mode: TypeAlias = Literal["r", "r+", "a", "w", "w-"]
WriteStrategy: TypeAlias = Literal["auto", "rewrite"]


class SliceableArray(Protocol):
    """An array that is read a piece at a time, such as pyshard's, Dask's, h5py's or xarray's."""

    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...
    def __getitem__(self, key: Any, /) -> Any: ...


class ConvertibleArray(Protocol):
    """Anything else that NumPy can convert, such as a pandas table or a NumPy scalar."""

    def __array__(self) -> Any: ...


DataLike: TypeAlias = (
    np.ndarray | SliceableArray | ConvertibleArray | Sequence[Any] | complex | str | bytes
)


class Tensor(Protocol):
    """An array of another library that shares its memory, such as PyTorch's on the CPU."""

    def __dlpack__(self) -> Any: ...


OutputLike: TypeAlias = np.ndarray | Tensor


class ZarrDataType(Protocol):
    """One of the classes in `zarr.dtype`."""

    def to_native_dtype(self) -> Any: ...


# NumPy's spellings, `str` or `bytes` for items of any length, or a Zarr v3 name or its JSON.
DataTypeLike: TypeAlias = np.dtype | type | str | list[Any] | dict[str, Any] | ZarrDataType

ShapeLike: TypeAlias = int | Sequence[int]

# One length for all axes, one for each axis, or lengths by dimension name. An axis may have -1 or
# None for all of it, or a list of lengths if they differ.
Lengths: TypeAlias = int | Sequence[int | Sequence[int] | None] | Mapping[str, int]
ChunksLike: TypeAlias = Lengths | Literal["auto"] | None
# Also zarr-python's {"shape": ..., "index_location": ...}.
ShardsLike: TypeAlias = Lengths | Mapping[str, Any] | Literal["auto"] | None


class ZarrExtension(Protocol):
    """A codec or a chunk key encoding of zarr-python's."""

    def to_dict(self) -> Any: ...


class NumcodecsCodec(Protocol):
    """A codec of numcodecs'."""

    def get_config(self) -> Any: ...


# A name such as "zstd", the specification's JSON, or an object.
CodecLike: TypeAlias = str | Mapping[str, Any] | ZarrExtension | NumcodecsCodec
CodecsLike: TypeAlias = CodecLike | Sequence[CodecLike] | None


class DaskClient(Protocol):
    """A `distributed.Client`."""

    def scheduler_info(self) -> Any: ...
