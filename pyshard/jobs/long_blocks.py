"""Downsampling where the chunks that share blocks are too many to read together.

Each is still decoded once. They are read a few layers at a time, along one axis, and the layers of
each row of blocks go into running totals, or are gathered. Where neither fits, they pass through a
temporary file. The results have the same bits as if libshard had reduced each block whole.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from pyshard.engine import kernels
from pyshard.format import boxes, shapes
from pyshard.format.boxes import Box, Shape
from pyshard.format.types import small_types
from pyshard.jobs.sources import Buffer, Source, item_bytes
from pyshard.jobs.spill import Spill
from pyshard.jobs.tiles import MOST_LOADS
from pyshard.stores import Location

SMALL_BYTES = 32 << 20  # are quicker to read and reduce at once
TOTAL_BYTES = 32  # for each result, with what rounding it takes
FEWEST_SUMS = 1024  # in a row of blocks; with fewer, NumPy's calls cost more than their work
MOST_SUMMED = 1 << 30  # items, whose halves of 32 bits must add up within 63

Reduce = Callable[[np.ndarray, np.ndarray, Shape], None]  # a source, a target and factors


class _Row(Protocol):
    """One row of blocks, which is made from its shape. `result` is 1 long along the axis."""

    def add(self, layers: np.ndarray) -> None: ...
    def finish(self, result: np.ndarray) -> None: ...


def _with(shape: Shape, axis: int, length: int) -> Shape:
    return *shape[:axis], length, *shape[axis + 1 :]


def _along(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return *[slice(None)] * axis, slice(start, stop)


class _Gathered:
    def __init__(self, shape: Shape, dtype: np.dtype, factors: Shape, axis: int, reduce: Reduce):
        self._factors, self._axis, self._reduce = factors, axis, reduce
        self._items, self._count = np.empty(shape, dtype), 0

    def add(self, layers: np.ndarray) -> None:
        start, self._count = self._count, self._count + layers.shape[self._axis]
        self._items[_along(self._axis, start, self._count)] = layers

    def finish(self, result: np.ndarray) -> None:
        self._reduce(self._items, result, self._factors)


class _Extremes:
    """The minimum of minimums, or the maximum of maximums."""

    def __init__(self, shape: Shape, dtype: np.dtype, factors: Shape, axis: int, reduce: Reduce):
        self._factors, self._axis, self._reduce = factors, axis, reduce
        self._pair = np.empty(_with(boxes.divided_up(shape, factors), axis, 2), dtype)
        self._best: np.ndarray | None = None

    def add(self, layers: np.ndarray) -> None:
        earlier, latest = np.split(self._pair, 2, self._axis)
        is_fill = not any(layers.strides)
        self._reduce(layers[_along(self._axis, 0, 1)] if is_fill else layers, latest, self._factors)
        if self._best is None:
            self._best = latest.copy()
        else:
            earlier[...] = self._best
            self._reduce(self._pair, self._best, _with((1,) * layers.ndim, self._axis, 2))

    def finish(self, result: np.ndarray) -> None:
        result[...] = self._best


class _Sums:
    """Floats are added in their own type, in C order. Integers are added exactly."""

    def __init__(self, shape: Shape, dtype: np.dtype, factors: Shape, axis: int, reduce: Reduce):
        self._shape, self._factors, self._axis = shape, factors, axis
        self._is_float = dtype.kind in "fc"
        total = np.promote_types(dtype, "f4") if self._is_float else np.dtype("i8")
        self._is_wide = not self._is_float and dtype.itemsize == 8  # its halves are added apart
        self._sums = np.zeros((1 + self._is_wide, *boxes.divided_up(shape, factors)), total)

    def add(self, layers: np.ndarray) -> None:
        if not any(layers.strides) and not any(layers[(slice(1),) * layers.ndim].tobytes()):
            return  # a fill value of zero
        if layers.dtype.kind in "Mm":
            layers = layers.view(layers.dtype.byteorder + "i8")
        steps = _with(self._factors, self._axis, layers.shape[self._axis])
        with np.errstate(all="ignore"):
            for offset in itertools.product(*map(range, map(min, steps, layers.shape))):
                items = layers[tuple(map(slice, offset, layers.shape, steps))]
                sums = self._sums[(slice(None), *map(slice, items.shape))]
                if self._is_wide:
                    sums[0] += (items & 0xFFFFFFFF).astype("i8")
                    sums[1] += (items >> 32).astype("i8")
                else:
                    np.add(sums[0], items, out=sums[0])

    def finish(self, result: np.ndarray) -> None:
        pairs = zip(self._shape, self._factors, strict=True)
        lengths = np.ix_(*(np.minimum(n - np.arange(0, n, by), by) for n, by in pairs))
        counts, low = np.asarray(math.prod(lengths), "i8"), self._sums[0]
        if self._is_float:
            with np.errstate(all="ignore"):
                for part in (low.real, low.imag) if low.dtype.kind == "c" else (low,):
                    part /= counts.astype(part.dtype)
                result[...] = low
            return
        high, carried = np.divmod(self._sums[1], counts) if self._is_wide else (0, 0)
        means, rest = np.divmod((carried << 32) + low, counts)
        means += high << 32
        result[...] = means + (2 * rest + (means & 1) > counts)  # halves go to the even side


class LongBlocks(NamedTuple):
    """For one task. Boxes are those of the source, and start with a block."""

    source: Source
    factors: Shape
    method: str
    kernel: Reduce
    room: int  # the bytes that it may hold, or else one chunk's
    wanted_bytes: int  # at once, where it has the choice
    of_empty: np.ndarray | None  # the result where nothing is stored, if that is known
    scratch: Location

    def free_cut(self, box: Box) -> list[Box]:
        """Returns two parts that share no block and no stored chunk, if a few tries find such."""
        for quarters, dim in itertools.product((2, 1, 3), range(len(box))):
            starts = box[dim][:: self.factors[dim]]
            if (at := starts[len(starts) * quarters // 4]) > starts[0] and (
                self.source.chunk_around(dim, at).start == at
                or self.source.is_empty(boxes.with_axis(box, dim, range(at, at + 1)))
            ):
                return boxes.split(box, dim, at)
        return []

    @property
    def _item_bytes(self) -> int:
        dtype = self.source.dtype
        return item_bytes(dtype) * kernels.working_copies(self.method, dtype)

    def _totals(self, axis: int, results: int) -> Callable[..., _Row] | None:
        """Returns those that give the very result of a whole block, if there are any."""
        dtype = self.source.dtype
        if self.method not in ("mean", "min", "max") or small_types.is_small(dtype):
            return None
        # The order of floats tells how their sum rounds, and which of two zeros wins.
        if dtype.kind in "fc" and math.prod(self.factors[:axis]) > 1:
            return None
        if self.method != "mean":
            return _Extremes
        return _Sums if results >= FEWEST_SUMS and math.prod(self.factors) < MOST_SUMMED else None

    def reduce(self, box: Box, result: np.ndarray) -> None:
        shape, size = boxes.shape_of(box), boxes.size_of(box) * self._item_bytes
        chunks = tuple(map(min, self.source.chunks, shape))
        axis = max(range(len(box)), key=lambda dim: shape[dim] / chunks[dim])
        layer, results = size // shape[axis], result.size // result.shape[axis]
        room = max(self.room, math.prod(chunks) * self._item_bytes)
        totals = self._totals(axis, results) if self.factors[axis] > chunks[axis] else None
        if totals and chunks[axis] * layer <= room and results * TOTAL_BYTES <= 2 * room:
            spare = room - results * TOTAL_BYTES
            self._in_layers(box, result, axis, min(spare, self.wanted_bytes) // layer, totals)
        elif size <= room:
            self._in_tiles(box, result, shape, self._read)
        elif (spare := room - self.factors[axis] * layer) >= chunks[axis] * layer:
            self._in_layers(box, result, axis, min(spare, self.wanted_bytes) // layer, _Gathered)
        else:
            self._across_chunks(box, result, room // self._item_bytes)

    def _read(self, box: Box, out: np.ndarray) -> None:
        self.source.read([(box, out)])

    def _slabs(self, box: Box, axis: int, depth: int) -> Iterator[tuple[range, np.ndarray]]:
        """Reads whole chunks: one layer of them, or as many as `depth` layers of items hold."""
        source, buffer, left = self.source, Buffer(self.source.dtype), box[axis]
        while left:
            stop = source.chunk_around(axis, left[depth]).start if depth < len(left) else left.stop
            stop = min(max(stop, source.chunk_around(axis, left.start).stop), left.stop)
            slab, left = boxes.with_axis(box, axis, range(left.start, stop)), range(stop, left.stop)
            if (fill := source.fill()) is not None and source.is_empty(slab):
                items = np.broadcast_to(fill, boxes.shape_of(slab))
            else:
                self._read(slab, items := buffer.shaped(slab))
            yield slab[axis], items

    def _in_layers(
        self, box: Box, result: np.ndarray, axis: int, depth: int, new_row: Callable[..., _Row]
    ) -> None:
        factor, row = self.factors[axis], None
        for held, items in self._slabs(box, axis, max(depth, 0)):
            for start in range(held.start - held.start % factor, held.stop, factor):
                stop = min(start + factor, box[axis].stop)
                shape = _with(items.shape, axis, stop - start)
                row = row or new_row(shape, items.dtype, self.factors, axis, self.kernel)
                row.add(items[_along(axis, max(start - held.start, 0), stop - held.start)])
                if stop <= held.stop:
                    number = (start - box[axis].start) // factor
                    row.finish(result[_along(axis, number, number + 1)])
                    row = None

    def _in_tiles(
        self, box: Box, result: np.ndarray, step: Shape, read: Callable[[Box, np.ndarray], None]
    ) -> None:
        buffer, cells = Buffer(self.source.dtype), boxes.cells_of(box, self.factors)
        for tile in boxes.cut(box, step):
            part = result[boxes.key_of(boxes.cells_of(tile, self.factors), cells)]
            if self.of_empty is not None and self.source.is_empty(tile):
                part[...] = self.of_empty
            else:
                read(tile, items := buffer.shaped(tile))
                self.kernel(items, part, self.factors)

    def _across_chunks(self, box: Box, result: np.ndarray, most_items: int) -> None:
        """Takes tiles of whole blocks, which cut chunks apart. As in a copy with new chunks, those
        are spilled unless few of them would be decoded again."""
        source, shape = self.source, boxes.shape_of(box)
        step = shapes.grow(self.factors, shape, most_items // math.prod(self.factors))
        tiles, chunks = boxes.divided_up(shape, step), boxes.divided_up(shape, source.chunks)
        loads = math.prod(1 + (count - 1) / n for count, n in zip(tiles, chunks, strict=True))
        if loads <= MOST_LOADS or source.dtype.kind in "TO" or (fill := source.fill()) is None:
            self._in_tiles(box, result, step, self._read)
            return

        def tiles_in(part: Box) -> Iterator[tuple[Box, int]]:
            covering = boxes.aligned(part, step, [axis.start for axis in box])
            for each in boxes.cut(covering, step):
                yield (tile := boxes.overlap(each, box)), boxes.offset_in(tile, box)

        block = boxes.slab(source.chunks, shape, most_items, range(len(box)))
        spill = Spill(box, block, tiles_in, fill, self.scratch, 1)
        with contextlib.closing(spill):
            spill.load(source, Buffer(source.dtype), lambda _: None)
            self._in_tiles(box, result, step, spill.read)
