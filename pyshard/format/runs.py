"""Index arrays that are a few long runs of consecutive coordinates, and are read as slices."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from pyshard._native import find_runs

SHORTEST_MEAN = 512  # a run costs about as much as so many listed coordinates


class Runs:
    """Stands for a one-dimensional array of coordinates. The runs may be in any order, and overlap.

    Run i has the places from `edges[i]` to `edges[i + 1]`. Its first coordinate is `starts[i]`.
    """

    __slots__ = ("edges", "starts")

    def __init__(self, starts: np.ndarray, edges: np.ndarray) -> None:
        self.starts, self.edges = starts, edges

    def __len__(self) -> int:
        return int(self.edges[-1])

    def __getitem__(self, places: int | np.ndarray) -> np.ndarray:
        run = np.searchsorted(self.edges, places, "right") - 1
        return self.starts[run] + (places - self.edges[run])  # type: ignore[no-any-return]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        coords = np.repeat(self.starts - self.edges[:-1], np.diff(self.edges))
        coords += np.arange(len(self))
        return np.asarray(coords, dtype)

    def __add__(self, shift: int) -> Runs:
        return Runs(self.starts + shift, self.edges)

    @property
    def nbytes(self) -> int:
        """Those of the array that it stands for."""
        return len(self) * self.starts.itemsize

    def min(self) -> int:
        return int(self.starts.min())

    def max(self) -> int:
        return max(coords[-1] for coords, _ in self.parts())

    def parts(self) -> Iterator[tuple[range, slice]]:
        """Yields each run's coordinates and places."""
        edges = self.edges.tolist()
        for start, first, end in zip(self.starts.tolist(), edges, edges[1:], strict=False):
            yield range(start, start + end - first), slice(first, end)


def runs_in(coords: np.ndarray) -> Runs | None:
    """Returns None unless they are long enough to be worth it."""
    if coords.ndim != 1 or len(coords) < SHORTEST_MEAN or not np.can_cast(coords.dtype, np.int64):
        return None
    coords = np.require(coords, np.int64, ["C", "A"])
    places = find_runs(coords, len(coords) // SHORTEST_MEAN)
    return Runs(coords[places], np.append(places, len(coords))) if len(places) else None
