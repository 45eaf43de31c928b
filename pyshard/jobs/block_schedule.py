"""Cuts a blockwise job into tasks.

A task loads many neighbouring blocks at once, so that their halos cost little, and its threads then
compute one block after another from that. On this machine the tasks run in turn, each with all the
threads and all the room. On a cluster, each thread of a worker runs one.
"""

from __future__ import annotations

import abc
import copy
import functools
import itertools
import math
import operator
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np

from pyshard._native import usable_cpus
from pyshard.display.text import format_bytes
from pyshard.engine.base import Engine
from pyshard.errors import ExistsError
from pyshard.executor import run_to_the_end
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.grid import Position
from pyshard.format.selections import view_of
from pyshard.jobs.block_source import BlockSource, name_of
from pyshard.jobs.snapshots import Snapshot, StoredObjects
from pyshard.jobs.sources import Buffer, Source, item_bytes, same_items
from pyshard.jobs.stored_source import StoredSource, decoded_bytes, on_threads
from pyshard.jobs.tasks import Task, TaskBudget, Tick, Work, tile_room

MOST_BLOCKS = 4096  # of a task
MOST_BLOCKS_ON_CLUSTER = 64  # where a task cannot be stopped, and shows no progress
BLOCKS_PER_THREAD = 32  # so that threads seldom wait for a task's last block
TASKS_PER_WORKER = 4
REMOTE_THREADS = 8

Tile = list[Box]  # some blocks of one cell of the grid of tiles
Listed = list[StoredObjects | None]  # for each input


def _stored_boxes(source: Source, snapshot: Snapshot | None) -> Iterable[Box] | None:
    """Returns where a source holds anything. None if it cannot tell."""
    whole = boxes.whole(source.shape)
    if stored := source.stored_parts(whole):
        return stored.boxes
    if snapshot is None:
        return None
    listed = source.for_task(TaskBudget(0, None, {}), snapshot.objects)
    cells = source.by_cell(snapshot, source.chunks)
    parts = (boxes.overlap(boxes.cell_box(each, source.chunks), whole) for each in cells)
    return itertools.filterfalse(listed.is_empty, parts)


def _objects_in(
    cells: Iterable[Shape], by_cell: dict[Shape, StoredObjects], snapshot: Snapshot
) -> StoredObjects:
    objects = StoredObjects(len(snapshot.grid.shape))
    for row in {row for each in cells for row in by_cell.get(each, ())}:
        objects.add(row)
    return objects


def _check_same(snapshot: Snapshot) -> None:
    snapshot.check_same(snapshot.again())


def _around(blocks: Sequence[Box]) -> Box:
    return tuple(
        range(min(axis.start for axis in axes), max(axis.stop for axis in axes))
        for axes in zip(*blocks, strict=True)
    )


class BlockSchedule(abc.ABC):
    """The base of the sinks of a BlockSource, which say in `process` what becomes of a block."""

    threads: int  # of one task

    def __init__(self, source: BlockSource, target: Engine, memory: int) -> None:
        self.source, self.target, self.memory = source, target, memory
        first = boxes.whole(tuple(map(min, source.chunks, source.shape)))
        widest = (len(a) + 2 * halo for a, halo in zip(first, source.function.halo, strict=True))
        # The function's arguments and its result, and our copy of that.
        self._block_bytes = math.prod(map(min, widest, source.shape)) * (
            sum(item_bytes(each.dtype) for each in source.inputs) + 2 * item_bytes(source.dtype)
        )

    def unfinished(self, blocks: list[Box]) -> list[Box]:
        """Returns those that must be loaded. It runs ahead of `process`, in the same task."""
        return blocks

    @abc.abstractmethod
    def process(self, box: Box, values: np.ndarray) -> None:
        """One block, with room for its values. It runs on any thread, on a task's own copy."""

    # Planning

    def occupied(self, snapshots: Sequence[Snapshot | None]) -> set[Position] | None:
        """Returns the blocks to compute. None stands for all."""
        source, found = self.source, set[Position]()
        if not source.grid.object_count:
            return found
        if not source.function.skip_empty:
            return None
        for each, snapshot in zip(source.inputs, snapshots, strict=True):
            if (stored := _stored_boxes(each, snapshot)) is None:
                return None
            for box in stored:
                found.update(source.grid.touched(source.with_halo(box)))
        return found

    def _waste(self, dim: int, length: int) -> float:
        """Returns what a tile of this length decodes beyond itself, as a share of it."""
        source, halo = self.source, self.source.function.halo[dim]
        chunks = (each.chunks[dim] for each in source.inputs)
        beyond = (
            2 * halo + n - math.gcd(n, length) if length % n else -(-halo // n) * 2 * n
            for n in chunks
        )
        return max(beyond) / length

    def _tile(self, most_blocks: int) -> Shape:
        """Returns a tile's blocks along each axis. It grows where most would be decoded twice."""
        source, counts = self.source, self.source.grid.counts
        tile, enough = [1] * len(counts), BLOCKS_PER_THREAD * usable_cpus()

        def fits(dim: int) -> bool:
            larger = [min(n * (1 + (at == dim)), counts[at]) for at, n in enumerate(tile)]
            sides = zip(larger, source.chunks, source.function.halo, source.shape, strict=True)
            items = math.prod(min(n * block + 2 * halo, end) for n, block, halo, end in sides)
            has_room = items * source.input_bytes <= tile_room(self.memory)
            return larger != tile and has_room and math.prod(larger) <= most_blocks

        while growing := list(filter(fits, range(len(tile)))):
            waste, _, dim = max(
                (self._waste(d, tile[d] * source.chunks[d]), -tile[d], d) for d in growing
            )
            if waste < 0.05 and math.prod(tile) >= enough:
                break
            tile[dim] = min(2 * tile[dim], counts[dim])
        return tuple(tile)

    def _tiles(self, tile: Shape, wanted: Collection[Position] | None) -> Iterator[Tile]:
        grid, groups = self.source.grid, dict[Shape, list[Position]]()
        if wanted is None:
            cells = boxes.cut(boxes.whole(grid.counts), tile)
            return (list(map(grid.box, boxes.positions(each))) for each in cells)
        for position in sorted(wanted):
            groups.setdefault(tuple(map(operator.floordiv, position, tile)), []).append(position)
        return (list(map(grid.box, each)) for each in groups.values())

    def _regions(self, tile: Tile) -> dict[Box, Tile]:
        """Returns what to load: a box around all the blocks, unless they lie far apart."""
        wide = list(map(self.source.with_halo, tile))
        if tile and boxes.size_of(whole := _around(wide)) <= sum(map(boxes.size_of, wide)):
            return {whole: tile}
        regions: dict[Box, Tile] = {}
        for region, box in zip(wide, tile, strict=True):  # a long halo gives several the same
            regions.setdefault(region, []).append(box)
        return regions

    def _batches(self, tiles: Iterable[Tile], most_blocks: int) -> Iterator[list[Tile]]:
        """Tiles that have few blocks share a task, so that no thread is idle."""
        batch, size, count = list[Tile](), 0, 0
        for tile in tiles:
            added = sum(map(boxes.size_of, self._regions(tile))) * self.source.input_bytes
            if batch and (size + added > tile_room(self.memory) or count + len(tile) > most_blocks):
                yield batch
                batch, size, count = [], 0, 0
            batch.append(tile)
            size, count = size + added, count + len(tile)
        if batch:
            yield batch

    def work(
        self, wanted: Collection[Position] | None, snapshots: Sequence[Snapshot | None]
    ) -> Work:
        """Returns the tasks for these blocks, and the checks that the inputs have not changed."""
        source, grid = self.source, self.source.grid
        count, most = grid.object_count if wanted is None else len(wanted), MOST_BLOCKS
        if source.workers:
            most = min(-(-count // (TASKS_PER_WORKER * source.workers)), MOST_BLOCKS_ON_CLUSTER)
        if count and self._block_bytes > max(self.memory, 64 << 20):
            warnings.warn(
                f"a block takes {format_bytes(self._block_bytes)} with its halo and its result, "
                f"which is more than the {format_bytes(self.memory)} of memory that it was allowed",
                stacklevel=2,
            )
        tile = self._tile(most)
        cell = tuple(map(operator.mul, tile, source.chunks))
        pairs = zip(source.inputs, snapshots, strict=True)
        by_cell = [each.by_cell(s, cell) if s and count else {} for each, s in pairs]

        def task(batch: list[Tile]) -> Task:
            regions = (boxes.cells_of(source.with_halo(_around(each)), cell) for each in batch)
            cells = {position for each in regions for position in boxes.positions(each)}
            listed = [
                None if snapshot is None else _objects_in(cells, found, snapshot)
                for snapshot, found in zip(snapshots, by_cell, strict=True)
            ]
            size = sum(source.weight(box) for each in batch for box in each)
            return Task(self.run, (batch, listed), size)

        blocks = [boxes.whole(source.shape)] if wanted is None else map(grid.box, wanted)
        batches = self._batches(self._tiles(tile, wanted), min(most, max(math.prod(tile), 64)))
        return Work(
            map(task, batches),
            count,
            sum(map(source.weight, blocks)),
            max(source.chunk_bytes, decoded_bytes(self.target)),
            is_concurrent=False,
            is_portable=source.is_portable,
            checks=tuple(functools.partial(_check_same, each) for each in snapshots if each),
        )

    # Running

    def run(self, part: tuple[list[Tile], Listed], share: TaskBudget, tick: Tick) -> None:
        (batch, listed), own, source = part, copy.copy(self), self.source
        usual = max(usable_cpus(), REMOTE_THREADS if self.target.store.is_remote else 1)
        blocks = [box for tile in batch for box in tile]
        affordable = share.buffer_bytes // self._block_bytes
        own.threads = max(min(share.threads or usual, affordable, len(blocks)), 1)
        own.target = on_threads(self.target, (share.threads or usual) // own.threads)
        left = set(own.unfinished(blocks))
        tick(sum(source.weight(box) for box in blocks if box not in left))
        regions: dict[Box, Tile] = {}
        for tile in batch:
            for region, within in self._regions([box for box in tile if box in left]).items():
                regions.setdefault(region, []).extend(within)
        inputs = [each.for_task(share, at) for each, at in zip(source.inputs, listed, strict=True)]
        own.source = source.loaded(inputs, regions)

        def process(box: Box, values: np.ndarray) -> None:
            own.process(box, values)
            tick(source.weight(box))

        own.for_each(process, [box for box in blocks if box in left])

    def for_each(self, function: Callable[[Box, np.ndarray], None], blocks: list[Box]) -> None:
        """After a failure, the calls that have begun come to their end, and no other begins."""
        left, ended, failed = iter(blocks), list[bool](), list[bool]()

        def take_turns(_: int) -> None:
            buffer = Buffer(self.source.dtype)
            try:
                while not (ended or failed) and (box := next(left, None)) is not None:
                    function(box, buffer.shaped(box))
            except BaseException:
                failed.append(True)
                raise

        run_to_the_end(self.threads, take_turns, range(self.threads), ended=ended)


class BlockComparison(BlockSchedule):
    """The sink that stores nothing, and raises at the first difference from a finished array."""

    def needed_work(self) -> Work:
        source, snapshots = self.source, [each.snapshot() for each in self.source.inputs]
        work = self.work(wanted := self.occupied(snapshots), snapshots)
        if wanted is not None and source.grid.object_count:
            stored = StoredSource(self.target)
            for box in _stored_boxes(stored, stored.snapshot()) or ():
                for position in set(source.grid.touched(box)) - wanted:
                    self._compare(
                        boxes.overlap(box, source.grid.box(position)), self.target.metadata.fill
                    )
        return work

    def process(self, box: Box, values: np.ndarray) -> None:
        self.source.read([(box, values)])
        self._compare(box, values)

    def _compare(self, box: Box, values: np.ndarray) -> None:
        found = np.empty(boxes.shape_of(box), self.target.dtype)
        self.target.read([view_of(found, box)])
        if not same_items(found, values).all():
            raise ExistsError(
                f"{self.target.store}: it is finished, and not this job's result, from which it "
                f"differs in {name_of(box)}; pass overwrite=True to replace it"
            )
