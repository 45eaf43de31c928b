"""zarr-python's stores and codecs, as pyshard's."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from pyshard._native import Job, Layout, Options, View
from pyshard.errors import UnsupportedError
from pyshard.metadata.documents import Document
from pyshard.metadata.dtypes import to_v3
from pyshard.metadata.generic import ItemTable
from pyshard.nodes import Node, Settings
from pyshard.stored import StoredArray
from pyshard.stores import Store, resolve
from pyshard.stores.memory import MemoryBackend


class KeyedObjects(StoredArray):
    """Objects that are named by key, one for each view, with no array around them.

    Without the array's shape nothing counts as out of bounds, so no write can drop data that was
    appended meanwhile, and there is no metadata to check.
    """

    keys: Sequence[str] = ()
    files = None
    is_guarded = False

    def __init__(self, node: Node, store_fill: bool) -> None:
        self._store_fill = store_fill
        super().__init__(node, Settings(writable=True))

    def with_keys(self, keys: Sequence[str]) -> KeyedObjects:
        other = object.__new__(KeyedObjects)
        other.__dict__ = self.__dict__ | {"keys": keys, "options": self.options}
        return other

    def make_layout(self, table: ItemTable | None, store_fill: bool | None = None) -> Layout:
        return super().make_layout(table, store_fill or self._store_fill)

    @functools.cached_property
    def options(self) -> Options:
        return self.make_options(bounded=False)

    def jobs(self, views: Sequence[View], pending: Sequence[View] = ()) -> Iterator[Job]:
        origin = (0,) * len(self.object_shape)
        return (Job(key, origin, (view,)) for key, view in zip(self.keys, views, strict=True))


class _ZarrMemory(MemoryBackend):
    def _unwrap(self, value: Any) -> Any:
        return value.as_numpy_array()

    def _wrap(self, data: Any) -> Any:
        from zarr.core.buffer import cpu

        return cpu.Buffer.from_bytes(bytes(data))


def _store(theirs: Any) -> Store:
    """Only the exact classes, since a subclass may do more than store bytes."""
    from zarr import storage

    if type(theirs) is storage.LocalStore:
        return resolve(theirs.root)
    if type(theirs) is storage.MemoryStore:
        return Store(_ZarrMemory(theirs._store_dict))
    if type(theirs) is storage.ObjectStore:
        return resolve(theirs.store)
    raise UnsupportedError(f"it does not know the store {type(theirs).__name__}")


def _check_classes(codecs: Sequence[Any]) -> None:
    for codec in codecs:
        if not type(codec).__module__.startswith(("zarr.", "numcodecs.")):
            raise UnsupportedError(f"it does not know the codec {type(codec).__name__}")
        _check_classes([*getattr(codec, "codecs", ()), *getattr(codec, "index_codecs", ())])


def _document(codecs: Sequence[Any], spec: Any) -> Document:
    """The metadata of an array that is one object large."""
    version = 2 if type(codecs[0]).__name__ == "V2Codec" else 3
    fill = spec.fill_value
    if fill is not None:
        fill = spec.dtype.to_json_scalar(fill, zarr_format=version)
    common = {"zarr_format": version, "shape": spec.shape, "fill_value": fill}
    if version == 2:
        filters, compressor = codecs[0].filters or (), codecs[0].compressor
        return common | {
            "chunks": spec.shape,
            "dtype": spec.dtype.to_json(zarr_format=2)["name"],
            "order": spec.config.order,
            "filters": [each.get_config() for each in filters],
            "compressor": compressor and compressor.get_config(),
        }
    _check_classes(codecs)
    dtype = spec.dtype.to_native_dtype()  # their own spelling of some types comes with a warning
    return common | {
        "node_type": "array",
        "data_type": spec.dtype.to_json(zarr_format=3) if dtype.kind in "biufc" else to_v3(dtype),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": spec.shape}},
        "chunk_key_encoding": "default",
        "codecs": [codec.to_dict() for codec in codecs],
    }


def describe(codecs: Sequence[Any], batch: list[Any], cache: dict[str, Any]) -> KeyedObjects:
    """Raises a PyshardError, with the reason, for a batch that zarr-python has to do itself."""
    from zarr.core.buffer import cpu

    theirs, spec = batch[0][0].store, batch[0][1]
    if any(each[1].shape != spec.shape for each in batch):
        raise UnsupportedError("the chunks differ in shape")
    if spec.prototype != cpu.buffer_prototype:
        raise UnsupportedError("the buffers are not NumPy's")
    version = (id(theirs), spec.shape, spec.dtype, repr(spec.fill_value), spec.config)
    known = cache.get("_pyshard")
    if known is None or known[0] != version:
        try:
            document = json.loads(json.dumps(_document(codecs, spec)))
        except (TypeError, ValueError) as error:
            raise UnsupportedError(str(error)) from None
        key = "zarr.json" if document["zarr_format"] == 3 else ".zarray"
        node = Node(_store(theirs), key, b"", document)
        known = cache["_pyshard"] = (
            version,
            KeyedObjects(node, spec.config.write_empty_chunks),
            theirs,
        )
    return known[1].with_keys([each[0].path for each in batch])  # type: ignore[no-any-return]
