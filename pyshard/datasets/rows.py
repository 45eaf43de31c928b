"""One stored variable, and the values that are given for it, as the items to store."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyshard.datasets.coding import PACKING, TIME, Coding, UnfitError, recoded, same_values
from pyshard.engine import node_documents
from pyshard.engine.base import Engine
from pyshard.errors import printable
from pyshard.format import boxes
from pyshard.format.boxes import Box
from pyshard.format.metadata import xarray_conventions
from pyshard.format.metadata.xarray_conventions import FILL
from pyshard.format.selections import view_of
from pyshard.format.types import dtypes
from pyshard.jobs.new_arrays import can_be_sliced
from pyshard.jobs.sources import item_bytes

BLOCK_BYTES = 32 << 20


class StoredVariable:
    """An array as xarray sees it. It has no `dimensions` unless each has a name."""

    def __init__(self, path: str, engine: Engine) -> None:
        self.path, self.engine = path, engine
        node, metadata = engine.node, engine.metadata
        self.attributes = attributes = dict(node_documents.read_attributes(node))
        listed = xarray_conventions.listed_dimensions(
            node.document, attributes, len(metadata.shape)
        )
        self.dimensions = list(metadata.dimension_names or listed or ())
        if node.zarr_format == 2 and not metadata.fill_is_null:
            attributes[FILL] = metadata.fill.item()
        elif FILL in attributes:
            attributes[FILL] = xarray_conventions.decode_fill(attributes[FILL], metadata.dtype)

    @property
    def coding(self) -> Coding:
        return Coding.of(self.engine.dtype, self.attributes)

    def read(self, box: Box) -> np.ndarray:
        items = np.empty(boxes.shape_of(box), self.engine.dtype)
        if items.size:
            self.engine.read([view_of(items, box)])
        return items


class Rows:
    """Raises ValueError unless `given` has the variable's shape, except along `dim`."""

    def __init__(self, stored: StoredVariable, given: Any, dim: str) -> None:
        self.stored, self._where = stored, printable(stored.engine.store)
        names, shape = stored.dimensions, stored.engine.metadata.shape
        self.axis = names.index(dim) if dim in names else None
        self._coding: Coding | None = None  # a plain array tells none
        xarray = sys.modules.get("xarray")
        if xarray and isinstance(given, xarray.DataArray | xarray.Variable):
            self._values = self._transposed(getattr(given, "variable", given), dim)
            self._coding = Coding.of(self._values.dtype, given.attrs)
            self._check_meaning(given, self._coding)
        else:
            self._values = given if can_be_sliced(given) else np.asanyarray(given)
        self.shape = tuple(self._values.shape)
        others = (
            a == b or n == self.axis
            for n, (a, b) in enumerate(zip(self.shape, shape, strict=False))
        )
        if len(self.shape) != len(shape) or not all(others):
            raise ValueError(
                f"{self._where}: the new values are on another grid: their shape is {self.shape}, "
                f"and the variable's is {shape}, along {tuple(names)}"
            )
        self._kept: list[np.ndarray] | None = None

    def _transposed(self, given: Any, dim: str) -> Any:
        names = self.stored.dimensions
        if sorted(map(str, given.dims)) != sorted(map(str, names)):
            advice = (
                f"; expand_dims({dim!r}) adds one" if dim in set(names) - set(given.dims) else ""
            )
            raise ValueError(
                f"{self._where}: its dimensions are {tuple(names)}, but those of the new values "
                f"are {given.dims}{advice}"
            )
        return given if list(given.dims) == names else given.transpose(*names)

    def _check_meaning(self, given: Any, own: Coding) -> None:
        coding = self.stored.coding
        units = self.stored.attributes.get("units"), given.attrs.get("units")
        if None not in units and units[0] != units[1] and not (coding.is_time and own.is_time):
            raise ValueError(f"{self._where}: its units are {units[0]!r}, not {units[1]!r}")
        packing = Coding.of(coding.dtype, given.encoding | given.attrs)
        old, new = (
            [np.ravel(each.attributes.get(n, 0))[0] for n in PACKING] for each in (coding, packing)
        )
        if coding.is_packed and packing.is_packed and not np.allclose(old, new, rtol=1e-6, atol=0):
            warnings.warn(
                f"{self._where}: the new values had another packing, and are rounded to the stored "
                f"one: {coding}",
                stacklevel=2,
            )

    def _items(self, box: Box) -> np.ndarray:
        values, new = self._values[boxes.key_of(box)], self.stored.coding
        values = np.asanyarray(values.compute() if hasattr(values, "__dask_graph__") else values)
        if np.ma.is_masked(values):
            values = np.ma.filled(values.astype(np.result_type(values.dtype, "f4")), np.nan)
        values, old = np.asarray(values), self._coding
        if old is None:  # integers of the stored type are what reading the array gives
            is_stored = values.dtype.kind in "iu" and dtypes.native(values.dtype) == new.dtype
            old = new if is_stored else Coding(values.dtype)
        if old.is_time and all(old.attributes.get(n) == new.attributes.get(n) for n in TIME):
            old = old.without(*TIME)
        try:
            return recoded(values, old, new, rounds=True)
        except UnfitError as error:
            raise ValueError(f"{self._where}: {printable(error)}") from None

    def _boxes(self) -> Iterator[Box]:
        """Whole chunks along the axis, as far as the start of the rows is at the edge of one."""
        whole, axis, metadata = boxes.whole(self.shape), self.axis or 0, self.stored.engine.metadata
        if not self.shape or not all(self.shape):
            return iter([whole])
        row = math.prod(self.shape) // self.shape[axis] * max(item_bytes(metadata.dtype), 8)
        count, chunk = max(BLOCK_BYTES // row, 1), self.stored.engine.decoded_shape[axis]
        step = (*self.shape[:axis], count // chunk * chunk or count, *self.shape[axis + 1 :])
        return boxes.cut(whole, step)

    @property
    def size(self) -> int:
        """In bytes, once they are encoded."""
        return math.prod(self.shape) * item_bytes(self.stored.engine.dtype)

    def keep(self) -> None:
        """Encodes them now, and not as they are needed."""
        self._kept = list(self)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self._kept) if self._kept else map(self._items, self._boxes())

    def are_stored_at(self, start: int) -> bool:
        for box, items in zip(self._boxes(), self, strict=True):
            if self.axis is not None:
                along = box[self.axis]
                box = boxes.with_axis(
                    box, self.axis, range(start + along.start, start + along.stop)
                )
            if not same_values(items, self.stored.read(box)).all():
                return False
        return True
