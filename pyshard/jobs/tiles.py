"""Plans a copy from both chunk grids, so that each chunk of the source is loaded about once.

A task fills a *unit*: whole objects of the target. It does so one *tile* at a time: whole chunks
of the target, which reach each shard in the order of its index. The best tile also holds whole
chunks of the source. If that is too large for the memory, some are loaded again for the next tile.
If that would be many, they are spilled to a file instead (spill.py).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from pyshard.format import boxes, shapes
from pyshard.format.boxes import Shape

TILE_BYTES = 16 << 20  # more gains nothing, unless the source's chunks need it
MOST_LOADS = 1.5  # of the average chunk, beyond which spilling is cheaper
MOST_OPEN_SHARDS = 64


class Grids(NamedTuple):
    shape: Shape
    source: Shape  # the source's chunks
    chunks: Shape  # the target's
    objects: Shape
    order: Sequence[int]  # of a shard's index, slowest first
    is_sharded: bool
    item_bytes: int


class Tiling(NamedTuple):
    unit: Shape
    tile: Shape
    block: Shape | None = None  # whole chunks of the source, to spill one after another

    @property
    def items(self) -> int:
        return max(math.prod(self.tile), math.prod(self.block or ()))


def _common(grids: Grids, cell: Shape) -> Shape:
    """The smallest multiple of `cell` at whose edges no chunk of the source is cut."""
    return tuple(
        min(math.lcm(own, other), max(-(-length // own), 1) * own)
        for own, other, length in zip(cell, grids.source, grids.shape, strict=True)
    )


def _within_array(grids: Grids, unit: Shape) -> Shape:
    needed = boxes.divided_up(grids.shape, grids.chunks)
    return tuple(min(u, max(n, 1) * c) for u, n, c in zip(unit, needed, grids.chunks, strict=True))


def _smallest_tile(grids: Grids, unit: Shape) -> Shape:
    """That loads each chunk once. A shard takes its chunks in order, so where a tile is thicker
    than a chunk, it must span the unit along all faster dimensions."""
    tile, extent = list(_common(grids, grids.chunks)), _within_array(grids, unit)
    is_thick = False
    for dim in grids.order if grids.is_sharded else ():
        if is_thick:
            tile[dim] = extent[dim]
        is_thick |= tile[dim] > grids.chunks[dim]
    return tuple(tile)


def _loads(grids: Grids, tiling: Tiling) -> float:
    """How often the average chunk of the source is loaded, at most."""
    loads = 1.0
    for length, chunk, *cells in zip(grids.shape, grids.source, *tiling[:2], strict=True):
        step = min(cells)
        cuts = sum(
            (length - 1) // each - (length - 1) // math.lcm(each, chunk)
            for each in ({step} if cells[0] % step == 0 else set(cells))
        )
        loads *= 1 + cuts / -(-length // chunk)
    return loads


def _open_shards(grids: Grids, unit: Shape, tile: Shape) -> int:
    """Those that a tile leaves unfinished."""
    extent = _within_array(grids, unit)
    ends_whole = (t % n == 0 or t >= e for t, n, e in zip(tile, grids.objects, extent, strict=True))
    return 1 if all(ends_whole) else math.prod(boxes.divided_up(extent, grids.objects))


def plan(grids: Grids, room: int, may_spill: bool, most_open: int = MOST_OPEN_SHARDS) -> Tiling:
    """`room` is the bytes that a tile may take."""
    most = max(room // grids.item_bytes, 1)
    usual = min(max(TILE_BYTES // grids.item_bytes, 1), most)

    def unit_from(cell: Shape) -> Shape:
        if grids.is_sharded:
            return cell
        # Small objects share a task, since a task has a cost of its own.
        count = min(usual // math.prod(cell), 1024 * math.prod(grids.objects) // math.prod(cell))
        return shapes.grow(cell, grids.shape, count)

    def slab(smallest: Shape, unit: Shape, items: int) -> Shape:
        return boxes.slab(smallest, _within_array(grids, unit), items, grids.order, grids.source)

    if not math.prod(grids.shape):
        return Tiling(grids.objects, grids.chunks)
    wide, narrow = unit_from(_common(grids, grids.objects)), unit_from(grids.objects)
    smallest = _smallest_tile(grids, wide)
    if math.prod(smallest) <= max(most, math.prod(grids.chunks)):
        tile = slab(smallest, wide, usual)
        if not grids.is_sharded or _open_shards(grids, wide, tile) <= most_open:
            return Tiling(wide, tile)
    direct = Tiling(narrow, slab(grids.chunks, narrow, most))
    if not may_spill or _loads(grids, direct) <= MOST_LOADS:
        return direct
    source = tuple(map(min, grids.source, grids.shape))
    block = boxes.slab(source, _within_array(grids, wide), min(most, 4 * usual), range(len(source)))
    return Tiling(
        wide, slab(grids.chunks, grids.objects, most) if grids.is_sharded else direct.tile, block
    )
