"""The pixels of a new image, and how one level is computed from another."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard.arrays import as_source
from pyshard.engine.base import Engine
from pyshard.format import shapes, subscripts
from pyshard.format.boxes import Box, Shape
from pyshard.format.model import ArrayMetadata
from pyshard.format.types import dtypes
from pyshard.jobs.new_arrays import source_of
from pyshard.jobs.reduced_source import ReducedSource
from pyshard.jobs.selected_source import transposed
from pyshard.jobs.sources import Source
from pyshard.ome.spec.axes import DimensionNames
from pyshard.ome.spec.geometry import Step

XARRAY_NAMES = "_ARRAY_DIMENSIONS"
_NO_NAME = re.compile(r"((phony_)?dim_\d+)?")  # what libraries put in the place of one


def _dimension_names(data: Any, ndim: int) -> DimensionNames | None:
    """As xarray, pyshard, netCDF4, zarr-python, tensorstore and h5py tell them, or as xarray has
    stored them in v2. None if no dimension has a name."""
    attributes, dims = getattr(data, "attrs", None), getattr(data, "dims", None)
    for told in (
        dims,
        getattr(data, "dimension_names", None),
        getattr(data, "dimensions", None),
        getattr(getattr(data, "metadata", None), "dimension_names", None),
        getattr(getattr(data, "domain", None), "labels", None),
        [getattr(dim, "label", None) for dim in dims] if isinstance(dims, Iterable) else None,
        attributes.get(XARRAY_NAMES) if isinstance(attributes, Mapping) else None,
    ):
        if isinstance(told, tuple | list) and len(told) == ndim:
            names = tuple(
                name if isinstance(name, str) and not _NO_NAME.fullmatch(name) else None
                for name in told
            )
            if any(names):
                return names
    return None


class Pixels(NamedTuple):
    """What a new image's first level is made from."""

    shape: Shape
    dtype: np.dtype
    source: Source | None  # None for an empty image
    names: DimensionNames | None = None

    @classmethod
    def of(cls, data: Any) -> Pixels:
        source = source_of(as_source(data))
        empty = cls.empty(source.shape, source.dtype)
        return empty._replace(source=source, names=_dimension_names(data, len(source.shape)))

    @classmethod
    def empty(cls, shape: Any, dtype: Any) -> Pixels:
        if np.dtype(dtype).kind not in "biufc":
            raise TypeError(f"an image holds numbers, not {np.dtype(dtype)}")
        return cls(shapes.as_shape(shape, "shape", 0), dtypes.from_user(dtype), None)

    def transposed(self, order: Sequence[int]) -> Pixels:
        """Nothing is read or copied yet."""
        if list(order) == sorted(order):
            return self
        if self.source is None:
            raise ValueError(
                "the axes of an empty image must be in the order in which they are stored: time, "
                "channel, and then space"
            )
        source = transposed(self.source, order)
        return Pixels(source.shape, self.dtype, source)


class _NearestSource(Source):
    """Each item is the nearest one of the level above. It suits labels, at any ratio."""

    copies = 2
    is_portable = True

    def __init__(self, fine: Engine, step: Step, extent: Shape) -> None:
        self._fine, self._placement, self._extent = fine, step.placement, extent
        self.shape, self.dtype = step.covered(extent), fine.dtype
        pairs = zip(fine.decoded_shape, step.placement.scale, strict=True)
        self.chunks = tuple(math.ceil(length / ratio) for length, ratio in pairs)
        self.is_remote = fine.store.is_remote

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        for box, out in parts:
            nearest = tuple(
                np.floor(np.array(axis) * ratio + offset + 0.5).clip(0, n - 1).astype(np.intp)
                for axis, ratio, offset, n in zip(box, *self._placement, self._extent, strict=True)
            )
            values = np.empty(out.shape, self.dtype)
            self._fine.read([subscripts.select(nearest, self._extent, outer=True).view(values)])
            out[...] = values


def level_source(
    fine: Engine,
    coarse: ArrayMetadata,
    step: Step,
    extent: Shape,
    method: str,
    memory: int,
    skips_fill: bool = False,
) -> Source:
    """Returns a level as it is computed from `fine`, of which `extent` is not padding."""
    if step.factors:
        return ReducedSource(fine, step.factors, method, coarse, memory, extent, skips_fill)
    return _NearestSource(fine, step, extent)
