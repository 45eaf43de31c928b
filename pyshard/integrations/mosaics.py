"""Several arrays side by side as one, which like a view reads only when it is converted."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pyshard.format import boxes
from pyshard.views import LazyView, read_many

Cell = tuple[int, int]  # a row and a column


class Mosaic:
    """Its cells lie along the last two axes, and each is as large as the largest tile. What no tile
    covers is 0. Keys are integers, slices and `...`."""

    def __init__(self, tiles: Mapping[Cell, LazyView]) -> None:
        shapes = [tile.shape for tile in tiles.values()]
        *others, height, width = map(max, zip(*shapes, strict=True))
        rows, columns = (max(each) + 1 for each in zip(*tiles, strict=True))
        self.dtype = np.result_type(*{tile.dtype for tile in tiles.values()})
        self._tiles = [
            ((*[0] * len(others), row * height, column * width), tile.astype(self.dtype))
            for (row, column), tile in tiles.items()
        ]
        # Along each of the whole mosaic's axes. An integer has taken its axis away.
        self._chosen: list[range | int] = [*boxes.whole((*others, rows * height, columns * width))]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self._chosen if isinstance(axis, range))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, key: Any) -> Mosaic | np.ndarray:
        parts = list(key) if isinstance(key, tuple) else [key]
        if not all(part is ... or isinstance(part, slice | int | np.integer) for part in parts):
            return np.asarray(self)[key]  # such as napari's mask of the finite values
        boxes.around(key, self.shape)  # it refuses a key that does not fit
        at = parts.index(...) if ... in parts else len(parts)
        parts[at : at + 1] = [slice(None)] * (self.ndim - len(parts) + (at < len(parts)))
        own, left = copy.copy(self), iter(parts)
        chosen = [axis[next(left)] if isinstance(axis, range) else axis for axis in self._chosen]
        own._chosen = chosen  # noqa: SLF001
        return own

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        chosen = [a if isinstance(a, range) else range(a, a + 1) for a in self._chosen]
        result = np.zeros(tuple(map(len, chosen)), self.dtype)
        views, places = [], []
        for corner, tile in self._tiles:
            within, place = zip(*map(_shared, chosen, corner, tile.shape), strict=True)
            if result[place].size:
                views.append(tile[within])
                places.append(result[place])
        read_many(views, places)
        return np.asarray(result.reshape(self.shape), dtype)


def _shared(chosen: range, start: int, length: int) -> tuple[slice, slice]:
    """The chosen items that a tile has along one axis: in the tile, and among the chosen."""
    place = boxes.places_in(chosen, range(start, start + length))
    part = chosen[place]
    end = part.stop - start
    return slice(part.start - start, end if end >= 0 else None, part.step), place
