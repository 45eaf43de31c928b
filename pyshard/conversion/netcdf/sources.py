"""A variable as a job's source. It may lie in several files, each with a coding of its own."""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from pyshard.conversion.file_stamps import FilesSnapshot
from pyshard.conversion.netcdf.files import DatasetFile
from pyshard.datasets.coding import Coding, UnfitError, recoded
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.jobs.dask_source import DaskSource, dask_array_in
from pyshard.jobs.snapshots import Snapshot, StoredObjects
from pyshard.jobs.sources import Source, declared_chunks, item_bytes
from pyshard.stores import Location

_RUN_BYTES = 1 << 20  # of a variable without chunks, what is worth reading from a file at once


class Part(NamedTuple):
    """A variable of one file, or of a Dataset."""

    name: str
    variable: xr.Variable
    coding: Coding  # of the items that `variable` gives
    file: DatasetFile | None = None

    @property
    def where(self) -> str:
        return f"{self.file.path + ': ' if self.file else ''}the variable {self.name!r}"

    def items(self, box: Box) -> np.ndarray:
        with self.file.reading() if self.file else contextlib.nullcontext():
            return np.asarray(self.variable[boxes.key_of(box)].values)


def _recoded(items: np.ndarray, old: Coding, new: Coding, where: str) -> np.ndarray:
    try:
        return recoded(np.asarray(items), old, new)
    except UnfitError as error:
        raise UnfitError(f"{where}: {error}") from None


class _JoinedSource(Source):
    is_concurrent = False  # HDF5 runs one call at a time

    def __init__(self, parts: Sequence[Part], axis: int | None, coding: Coding) -> None:
        self._parts, self._axis, self._coding = parts, axis, coding
        first = parts[0].variable
        self.shape, self.dtype, self.chunks = first.shape, coding.dtype, declared_chunks(first)
        if parts[0].file and not first.encoding.get("chunksizes") and first.size:
            most = _RUN_BYTES // item_bytes(first.dtype)
            self.chunks = boxes.slab((1,) * first.ndim, first.shape, most, range(first.ndim))
        lengths = (1 if axis is None else each.variable.shape[axis] for each in parts)
        self._edges = [0, *itertools.accumulate(lengths)]
        if axis is not None:
            self.shape = (*self.shape[:axis], self._edges[-1], *self.shape[axis + 1 :])
        widest = max(item_bytes(each.variable.dtype) for each in parts)
        self.copies = 2 + 2 * -(-widest // item_bytes(self.dtype))

    def _touched(self, box: Box) -> range:
        if self._axis is None:
            return range(1)
        along, edges = box[self._axis], self._edges
        return range(bisect.bisect(edges, along.start) - 1, bisect.bisect_left(edges, along.stop))

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        axis = self._axis
        for box, out in parts:
            for number in self._touched(box):
                part, shared, own = self._parts[number], box, box
                if axis is not None:
                    start, stop = self._edges[number : number + 2]
                    along = range(max(start, box[axis].start), min(stop, box[axis].stop))
                    shared = boxes.with_axis(box, axis, along)
                    own = boxes.with_axis(box, axis, range(along.start - start, along.stop - start))
                items = _recoded(part.items(own), part.coding, self._coding, part.where)
                out[boxes.key_of(shared, box)] = items

    def by_cell(self, snapshot: Snapshot, cell: Shape) -> dict[Shape, StoredObjects]:
        """A cell's one stamp stands for its files, and for where they lie in the array."""
        assert isinstance(snapshot, FilesSnapshot)
        stamps = [snapshot.by_path[part.file.path] for part in self._parts if part.file]
        whole, found = boxes.whole(self.shape), {}
        for position in boxes.positions(boxes.cells_of(whole, cell)):
            touched = self._touched(boxes.overlap(boxes.cell_box(position, cell), whole))
            stamp = hash(tuple((self._edges[number], stamps[number]) for number in touched))
            found[position] = StoredObjects(len(cell))
            found[position].add((*position, abs(stamp)))
        return found


def source_of(parts: Sequence[Part], axis: int | None, coding: Coding) -> Source:
    """Gives the items of `coding`. The parts follow each other along `axis`."""
    lazy = dask_array_in(parts[0].variable)
    if lazy is None:
        return _JoinedSource(parts, axis, coding)
    encode = functools.partial(_recoded, old=parts[0].coding, new=coding, where=parts[0].where)
    return DaskSource(lazy.map_blocks(encode, meta=np.empty((0,) * lazy.ndim, coding.dtype)))


def pieces(source: Source, memory: int, scratch: Location) -> Iterator[np.ndarray]:
    """Yields all of a source, in bounded memory."""
    if not all(shape := source.shape):
        return
    most = min(memory // 3 // source.copies, 16 << 20) // item_bytes(source.dtype)
    step = boxes.slab(tuple(map(min, source.chunks, shape)), shape, most, range(len(shape)))
    source.open(memory, scratch)
    with contextlib.closing(source):
        for box in boxes.cut(boxes.whole(shape), step):
            source.read([(box, items := np.empty(boxes.shape_of(box), source.dtype))])
            yield items
