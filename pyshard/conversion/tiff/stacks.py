"""A series of a TIFF file, or a folder of planes, as a lazy array with OME's order of axes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pyshard.conversion.tiff import pages
from pyshard.errors import CorruptDataError, UnsupportedError
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.threads import GuardedLock

ORDER = "tczyx"
_KNOWN = {"T": "t", "C": "c", "S": "c", "E": "c", "Z": "z", "Y": "y", "X": "x"}


class Pages(NamedTuple):
    """Pixels as a file has them: a grid of pages, and then the five axes of each page."""

    shape: Shape
    letters: str  # tifffile's, one for each axis
    chunks: Shape
    dtype: np.dtype
    read: Callable[[Box, np.ndarray], None]


def of_series(series: Any, path: str) -> Pages:
    pages.check_whole(series, path)
    page = series.keyframe
    count = series.size // page.size
    axes = [(n, letter) for n, letter in zip(series.shape, series.axes, strict=True) if n > 1]
    within = [n for n in page.shaped if n > 1]
    split = len(axes) - len(within)
    grid, own = axes[:split], iter(letter for _, letter in axes[split:])
    if [n for n, _ in axes[max(split, 0) :]] != within:  # its metadata reshapes the pages
        grid, own = (
            [(count, "Q")],
            iter(a for a, n in zip("SZYXS", page.shaped, strict=True) if n > 1),
        )
    sample, depth, y, x, last = (next(own) if n > 1 else "Q" for n in page.shaped)
    if not {"Y", "X"} <= {letter for _, letter in grid} | {sample, depth, y, x, last}:
        y, x = "YX"  # unless the file says otherwise, as for an array that was saved as XYZ
    counts = tuple(n for n, _ in grid)

    def read(box: Box, out: np.ndarray) -> None:
        outer = box[: len(grid)]
        for position in boxes.positions(outer):
            number = int(np.ravel_multi_index(position, counts)) if grid else 0
            at = tuple(p - axis.start for p, axis in zip(position, outer, strict=True))
            pages.read(series, number, box[len(grid) :], out[at])

    letters = "".join(letter for _, letter in grid) + f"{sample}{depth}{y}{x}{last}"
    chunks = (1,) * len(grid) + pages.segment_shape(series)
    return Pages(counts + page.shaped, letters, chunks, np.dtype(series.dtype), read)


@contextlib.contextmanager
def _only_series(path: str) -> Iterator[Pages]:
    with pages.open_file(path) as file, pages.naming(path):
        if len(file.series) != 1:
            raise UnsupportedError(
                f"{path}: it has {len(file.series)} series; convert it by itself"
            )
        pages.check_declared_size(file.series, pages.files_of(file))
        yield of_series(file.series[0], path)


def of_files(paths: list[str]) -> Pages:
    """Looks at every file first, and keeps none open."""

    def checked(path: str, found: Pages) -> Pages:
        if (found.shape, found.dtype) != (first.shape, first.dtype):
            ours, theirs = (
                f"{tuple(n for n in p.shape if n > 1)} {p.dtype}" for p in (found, first)
            )
            raise CorruptDataError(f"{path}: it holds {ours}, but {paths[0]} holds {theirs}")
        return found

    def read(box: Box, out: np.ndarray) -> None:
        for path, part in zip(paths[box[0].start : box[0].stop], out, strict=True):
            with _only_series(path) as found:
                checked(path, found).read(box[1:], part)

    with _only_series(paths[0]) as first:
        for path in paths[1:]:
            with _only_series(path) as found:
                checked(path, found)
    # Opening a file costs as much as a small plane, so one is read whole.
    plane = first.shape[-5:] if math.prod(first.shape[-5:]) <= 1 << 24 else first.chunks[-5:]
    chunks = (1, *first.chunks[:-5], *plane)
    return Pages((len(paths), *first.shape), f"Q{first.letters}", chunks, first.dtype, read)


def _names_of(found: Pages, where: str) -> list[str | None]:
    """OME's name for each axis, or None for one of length 1. The axes that a file leaves unnamed
    are z, then t and then c, as far as those are free."""
    sized = zip(found.letters, found.shape, strict=True)
    names = [_KNOWN.get(letter, "?") if n > 1 or letter in "YX" else None for letter, n in sized]
    unnamed = names.count("?")
    free = [name for name in "ztc" if name not in names][:unnamed]
    if len(free) < unnamed or any(names.count(name) > 1 for name in "tzyx"):
        letters = "".join(letter for letter, name in zip(found.letters, names, strict=True) if name)
        raise UnsupportedError(f"{where}: its axes {letters} do not fit OME-Zarr's {ORDER}")
    guesses = iter(sorted(free, key=ORDER.index))
    return [next(guesses) if name == "?" else name for name in names]


class Stack:
    """Takes a slice of each axis. Channels and their samples become one axis."""

    def __init__(self, found: Pages, where: str) -> None:
        self._pages, self.dtype = found, found.dtype
        self._lock = GuardedLock()  # an open TIFF has one position
        names = _names_of(found, where)
        self.axes = "".join(name for name in ORDER if name in names)
        self._dims = [[d for d, name in enumerate(names) if name == axis] for axis in self.axes]
        self._order = [d for dims in self._dims for d in dims]
        self._order += [dim for dim, name in enumerate(names) if name is None]
        self.shape = tuple(math.prod(found.shape[d] for d in dims) for dims in self._dims)
        self.chunks = tuple(
            found.chunks[first] * math.prod(found.shape[d] for d in rest)
            for first, *rest in self._dims
        )

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        box, shape, trim = list(boxes.whole(self._pages.shape)), [], []
        for part, length, (first, *rest) in zip(key, self.shape, self._dims, strict=True):
            wanted, each = range(length)[part], math.prod(self._pages.shape[d] for d in rest)
            box[first] = range(wanted.start // each, -(-wanted.stop // each))
            shape.append(len(box[first]) * each)
            trim.append(slice(wanted.start % each, wanted.start % each + len(wanted)))
        out = np.empty(boxes.shape_of(tuple(box)), self.dtype)
        with self._lock:
            self._pages.read(tuple(box), out)
        return out.transpose(self._order).reshape(shape)[tuple(trim)]
