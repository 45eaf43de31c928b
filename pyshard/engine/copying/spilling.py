"""Rechunking in two passes, for when whole chunks of both grids do not fit in memory together.

The first pass loads each chunk of the source once, and writes its items to a file, sorted by the
tile that needs them. The second reads one tile after another. The file has no name, so it is gone
when the task ends, however that happens.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator

import numpy as np

from pyshard.engine.copying.sources import Buffer, Source
from pyshard.engine.copying.tasks import Tick
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.stores.local import named_errors

PIECE_BYTES = 4 << 20  # that are copied at a time on their way to or from the file


class Spill:
    """Holds `box` of the source. `tiles_in` gives the tiles that a part of it touches, each with
    the items that lie ahead of it in the file."""

    def __init__(
        self,
        box: Box,
        block: Shape,
        tiles_in: Callable[[Box], Iterator[tuple[Box, int]]],
        fill: np.ndarray,
        folder: str | None,
    ) -> None:
        self._box, self._block, self._tiles_in, self._fill = box, block, tiles_in, fill
        self._empty: set[Box] = set()
        self._where = f"a temporary file in {folder or tempfile.gettempdir()}"
        self._passing = Buffer(fill.dtype)
        with named_errors(self._where):
            self._file = tempfile.TemporaryFile(dir=folder, suffix=".__tmp")  # noqa: SIM115

    def close(self) -> None:
        with named_errors(self._where):
            self._file.close()

    def _blocks_in(self, box: Box) -> Iterator[Box]:
        cells = boxes.positions(boxes.cells_of(box, self._block))
        return (boxes.overlap(boxes.cell_box(each, self._block), self._box) for each in cells)

    def _pieces(self, block: Box, tile: Box, start: int) -> Iterator[tuple[Box, np.ndarray]]:
        """What the two share, a little at a time, with the file at its start."""
        shared, size = boxes.overlap(block, tile), self._fill.itemsize
        self._file.seek((start + boxes.offset_in(shared, tile)) * size)
        dims, ones = range(len(tile)), (1,) * len(tile)
        step = boxes.slab(ones, boxes.shape_of(shared), PIECE_BYTES // size, dims)
        return ((piece, self._passing.shaped(piece)) for piece in boxes.cut(shared, step))

    def load(self, source: Source, buffer: Buffer, tick: Tick) -> None:
        for block in self._blocks_in(self._box):
            if source.is_empty(block):
                self._empty.add(block)
                continue
            values = buffer.shaped(block)
            source.read([(block, values)])
            with named_errors(self._where):
                for tile, start in self._tiles_in(block):
                    for piece, items in self._pieces(block, tile, start):
                        items[...] = values[boxes.key_of(piece, block)]
                        self._file.write(items.reshape(-1).view(np.uint8).data)
            tick(source.weight(block) // 2)

    def read(self, tile: Box, out: np.ndarray) -> None:
        ((_, start),) = self._tiles_in(tile)
        for block in self._blocks_in(tile):
            if block in self._empty:
                out[boxes.key_of(boxes.overlap(block, tile), tile)] = self._fill
                continue
            with named_errors(self._where):
                for piece, items in self._pieces(block, tile, start):
                    if self._file.readinto(items.reshape(-1).view(np.uint8).data) != items.nbytes:
                        raise OSError("it was cut short")
                    out[boxes.key_of(piece, tile)] = items
