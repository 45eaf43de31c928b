"""A codec pipeline that gives zarr-python pyshard's reads, small writes and locking:

    zarr.config.set({"codec_pipeline.path": "pyshard.zarr_pipeline.Pipeline"})

zarr-python imports this module whenever pyshard is installed, so at import it needs little of it.
"""

from __future__ import annotations

import asyncio
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pyshard import indexing, reading, writing
from pyshard.errors import PyshardError, require
from pyshard.zarr_bridge import KeyedObjects, describe

_Default: Any = require("zarr.core.codec_pipeline", "zarr", "the pipeline").BatchedCodecPipeline

__all__ = ["Pipeline"]

_warned: set[str] = set()


class Pipeline(_Default):
    """Does whole reads and writes through libshard, and leaves the rest to the default pipeline."""

    async def read(self, batch_info: Iterable[Any], out: Any, drop_axes: Any = ()) -> Any:
        batch = list(batch_info)
        objects = self._objects(batch, writing=False)
        if objects is None:
            return await super().read(batch, out, drop_axes)
        await asyncio.to_thread(_read, objects, batch, out.as_numpy_array(), drop_axes)
        return _Presence(objects)

    async def write(self, batch_info: Iterable[Any], value: Any, drop_axes: Any = ()) -> None:
        batch = list(batch_info)
        objects = self._objects(batch, writing=True)
        if objects is None:
            await super().write(batch, value, drop_axes)
        else:
            await asyncio.to_thread(_write, objects, batch, value.as_numpy_array(), drop_axes)

    def _objects(self, batch: list[Any], writing: bool) -> KeyedObjects | None:
        if not batch or not hasattr(batch[0][0], "store"):  # or the chunks within one shard
            return None
        if writing and batch[0][0].store.read_only:  # for zarr-python to refuse in its own way
            return None
        try:
            return describe(tuple(self), batch, self.__dict__)
        except PyshardError as error:
            reason = str(error).rpartition(": ")[2]  # without the place, to warn once in all
            if writing and reason not in _warned:
                _warned.add(reason)
                warnings.warn(
                    f"pyshard leaves these writes to zarr-python, which takes no lock, so "
                    f"concurrent writes to one shard or chunk can be lost: {reason}",
                    stacklevel=2,
                )
            return None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name[0] != "_"}


class _Presence(Sequence[dict[str, str]]):
    """Whether each object exists. zarr-python seldom asks, so it is looked up only then."""

    def __init__(self, objects: KeyedObjects) -> None:
        self._objects = objects

    def __len__(self) -> int:
        return len(self._objects.keys)

    def __getitem__(self, number: Any) -> Any:
        store = self._objects.store
        found = store._backend.version(store._prefix + self._objects.keys[number])
        return {"status": "present" if found else "missing"}


def _select(key: Any, shape: tuple[int, ...]) -> indexing.Selection:
    """zarr-python spells an outer selection as an open mesh, which need not become points."""
    if isinstance(key, tuple) and all(
        isinstance(each, np.ndarray) and each.ndim == len(shape) and each.size == each.shape[dim]
        for dim, each in enumerate(key)
    ):
        return indexing.select(tuple(each.ravel() for each in key), shape, outer=True)
    return indexing.select(key, shape)


def _part_of(array: np.ndarray, key: Any) -> np.ndarray:
    return array[(*key, ...) if isinstance(key, tuple) else key]  # type: ignore[no-any-return]


def _read(objects: KeyedObjects, batch: list[Any], out: np.ndarray, drop_axes: Any) -> None:
    views, copies = [], []
    for _, spec, chunk_key, out_key, _ in batch:
        selection = _select(chunk_key, spec.shape)
        keys = out_key if isinstance(out_key, tuple) else (out_key,)
        direct = out.dtype == objects.metadata.dtype and not drop_axes and not selection.points
        if direct and all(isinstance(key, slice) for key in keys):
            target = _part_of(out, out_key)
        else:
            target = np.empty(selection.shape, objects.metadata.dtype)
            copies.append((out_key, target.squeeze(drop_axes)))
        if target.shape != selection.shape or not target.flags.writeable:
            raise ValueError(f"cannot read shape {selection.shape} into the output buffer")
        views.append(selection.view(target))
    reading.read(objects, views)
    for out_key, target in copies:
        out[out_key] = target if target.ndim else target[()]


def _write(objects: KeyedObjects, batch: list[Any], value: np.ndarray, drop_axes: Any) -> None:
    views = []
    for _, spec, chunk_key, out_key, _ in batch:
        selection = _select(chunk_key, spec.shape)
        part = np.expand_dims(_part_of(value, out_key), drop_axes) if value.ndim else value
        views.append(
            selection.view(indexing.fit_value(part, objects.metadata.dtype, selection.shape))
        )
    writing.write(objects, views)
