"""The codec pipeline, whose public name is in pyshard/zarr_pipeline.py.

zarr-python imports this module whenever pyshard is installed, so at import it needs little of it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pyshard.engine import awaits
from pyshard.errors import require
from pyshard.format import selections, subscripts
from pyshard.format.selections import Selection
from pyshard.integrations import foreign_writes
from pyshard.integrations.zarr_bridge import (
    DeclinedError,
    Objects,
    describe,
    exceeds_users_limit,
    recall,
)

_Default: Any = require("zarr.core.codec_pipeline", "zarr", "the pipeline").BatchedCodecPipeline


def _has_store(batch: list[Any]) -> bool:
    """The chunks within one shard have none."""
    return bool(batch) and hasattr(batch[0][0], "store")


class Pipeline(_Default):
    """Does whole reads and writes through libshard, and leaves the rest to the default pipeline."""

    async def read(self, batch_info: Iterable[Any], out: Any, drop_axes: Any = ()) -> Any:
        from pyshard.stores.adapters.zarr_stores import redefines_absence

        batch = list(batch_info)
        # A write need not know what is absent, since the condition of its put will tell.
        is_theirs = _has_store(batch) and redefines_absence(batch[0][0].store)
        objects = None if is_theirs else await self._objects(batch, out)
        if objects is None:
            return await super().read(batch, out, drop_axes)
        read = functools.partial(_read, objects, batch, out.as_numpy_array(), drop_axes)
        await awaits.read(objects.engine, read)
        if not getattr(batch[0][1].config, "read_missing_chunks", True):  # so it will be asked
            return await awaits.read(objects.engine, lambda: list(_Presence(objects)))
        return _Presence(objects)

    async def write(self, batch_info: Iterable[Any], value: Any, drop_axes: Any = ()) -> None:
        batch = list(batch_info)
        default = functools.partial(super().write, value=value, drop_axes=drop_axes)
        if not _has_store(batch) or batch[0][0].store.read_only:  # which zarr-python refuses
            await default(batch)
        elif objects := await self._objects(batch, value):
            write = functools.partial(_write, objects, batch, value.as_numpy_array(), drop_axes)
            await awaits.write(objects.engine, write)
        else:
            await foreign_writes.write_objects(batch, default, self.__dict__)

    async def _objects(self, batch: list[Any], buffer: Any) -> Objects | None:
        if not _has_store(batch) or hasattr(buffer.as_ndarray_like(), "mask"):
            return None
        try:
            objects = recall(batch, self.__dict__) or await awaits.run(
                functools.partial(describe, tuple(self), batch, self.__dict__), None
            )
        except DeclinedError:
            return None
        return None if exceeds_users_limit(objects.engine) else objects

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name[0] != "_"}


class _Presence(Sequence[dict[str, str]]):
    """Whether each object exists. zarr-python seldom asks, so it is looked up only then."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def __len__(self) -> int:
        return len(self._objects.positions)

    def __getitem__(self, number: Any) -> Any:
        engine, positions = self._objects
        found = engine.store.version(engine.grid.key(positions[number]))
        return {"status": "present" if found else "missing"}


def _select(key: Any, shape: tuple[int, ...]) -> Selection:
    """zarr-python spells an outer selection as an open mesh, which need not become points."""
    if isinstance(key, tuple) and all(
        isinstance(each, np.ndarray) and each.ndim == len(shape) and each.size == each.shape[dim]
        for dim, each in enumerate(key)
    ):
        return subscripts.select(tuple(each.ravel() for each in key), shape, outer=True)
    return subscripts.select(key, shape)


def _in_array(key: Any, objects: Objects, position: tuple[int, ...]) -> Selection:
    """A selection of one object, in the array's coordinates."""
    engine = objects.engine
    selection = _select(key, engine.object_shape)
    selection.axes = [
        range(axis.start + origin, axis.stop + origin, axis.step)
        if isinstance(axis, range)
        else axis + origin
        for axis, origin in zip(selection.axes, engine.grid.origin(position), strict=True)
    ]
    return selection


def _part_of(array: np.ndarray, key: Any) -> np.ndarray:
    return array[(*key, ...) if isinstance(key, tuple) else key]  # type: ignore[no-any-return]


def _read(objects: Objects, batch: list[Any], out: np.ndarray, drop_axes: Any) -> None:
    views, copies = [], []
    for (_, _, chunk_key, out_key, _), position in zip(batch, objects.positions, strict=True):
        selection = _in_array(chunk_key, objects, position)
        keys = out_key if isinstance(out_key, tuple) else (out_key,)
        direct = out.dtype == objects.engine.dtype and not drop_axes and not selection.points
        if direct and all(isinstance(key, slice) for key in keys):
            target = _part_of(out, out_key)
        else:
            target = np.empty(selection.shape, objects.engine.dtype)
            copies.append((out_key, target.squeeze(drop_axes)))
        if target.shape != selection.shape or not target.flags.writeable:
            raise ValueError(f"cannot read shape {selection.shape} into the output buffer")
        views.append(selection.view(target))
    objects.engine.read(views, cached=True)
    for out_key, target in copies:
        out[out_key] = target if target.ndim else target[()]


def _write(objects: Objects, batch: list[Any], value: np.ndarray, drop_axes: Any) -> None:
    views = []
    for (_, _, chunk_key, out_key, _), position in zip(batch, objects.positions, strict=True):
        selection = _in_array(chunk_key, objects, position)
        part = np.expand_dims(_part_of(value, out_key), drop_axes) if value.ndim else value
        views.append(
            selection.view(selections.fit_value(part, objects.engine.dtype, selection.shape))
        )
    objects.engine.write(views)
