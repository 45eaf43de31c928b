"""Rechunking in two passes, for when whole chunks of both grids do not fit in memory together.

The first pass loads each chunk of the source once, and writes its items to a file, sorted by the
tile that needs them. The second reads one tile after another. The file has no name, so it is gone
when the task ends, however that happens.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from pyshard._native import system
from pyshard.executor import run_to_the_end
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.jobs.sources import Buffer, Source
from pyshard.jobs.tasks import Tick
from pyshard.stores import Location

PIECE_BYTES = 1 << 20  # that are copied at a time, where the file has them in another order


class Spill:
    """Holds `box` of the source. `tiles_in` gives the tiles that a part of it touches, each with
    the items that lie ahead of it in the file."""

    def __init__(
        self,
        box: Box,
        block: Shape,
        tiles_in: Callable[[Box], Iterator[tuple[Box, int]]],
        fill: np.ndarray,
        scratch: Location,
        threads: int,
    ) -> None:
        self._threads = threads
        self._box, self._block, self._tiles_in, self._fill = box, block, tiles_in, fill
        self._empty: set[Box] = set()
        self._scratch = scratch.scratch_file(buffering=0)

    def close(self) -> None:
        self._scratch.close()

    def _blocks_in(self, box: Box) -> Iterator[Box]:
        cells = boxes.positions(boxes.cells_of(box, self._block))
        return (boxes.overlap(boxes.cell_box(each, self._block), self._box) for each in cells)

    def _move(self, values: np.ndarray, start: int, is_writing: bool) -> None:
        """Copies to or from the file, where these items lie so many items from its start."""
        if values.flags.c_contiguous:
            self._move_bytes(
                values.reshape(-1).view(np.uint8).data, start * values.itemsize, is_writing
            )
            return
        whole, ones = boxes.whole(values.shape), (1,) * values.ndim
        step = boxes.slab(ones, values.shape, PIECE_BYTES // values.itemsize, range(values.ndim))
        for piece in boxes.cut(whole, step):
            part = values[boxes.key_of(piece)]
            items = part.copy() if is_writing else np.empty_like(part, order="C")
            self._move(items, start + boxes.offset_in(piece, whole), is_writing)
            if not is_writing:
                part[...] = items

    def _move_bytes(self, rest: memoryview, offset: int, is_writing: bool) -> None:
        call = system.write_at if is_writing else system.read_into
        with self._scratch.named_errors():
            while len(rest):
                if not (done := call(self._scratch.file.fileno(), rest, offset)):
                    raise OSError("it was cut short")
                rest, offset = rest[done:], offset + done

    def _move_all(self, parts: list[tuple[np.ndarray, int]], is_writing: bool) -> None:
        def move(share: int) -> None:
            for part in parts[share :: self._threads]:
                self._move(*part, is_writing)

        run_to_the_end(self._threads, move, range(self._threads))

    def load(self, source: Source, buffer: Buffer, tick: Tick) -> None:
        for block in self._blocks_in(self._box):
            if source.is_empty(block):
                self._empty.add(block)
                continue
            values = buffer.shaped(block)
            source.read([(block, values)])
            parts = [
                (values[boxes.key_of(shared, block)], start + boxes.offset_in(shared, tile))
                for tile, start in self._tiles_in(block)
                for shared in [boxes.overlap(block, tile)]
            ]
            self._move_all(parts, is_writing=True)
            tick(source.weight(block) // 2)

    def read(self, tile: Box, out: np.ndarray) -> None:
        ((_, start),), parts = self._tiles_in(tile), []
        for block in self._blocks_in(tile):
            shared = boxes.overlap(block, tile)
            if block in self._empty:
                out[boxes.key_of(shared, tile)] = self._fill
            else:
                parts.append(
                    (out[boxes.key_of(shared, tile)], start + boxes.offset_in(shared, tile))
                )
        self._move_all(parts, is_writing=False)
