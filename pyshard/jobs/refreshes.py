"""Computes parts of a derived array again, after its source was edited there.

Two refreshes may overlap, and the slower must not store what it computed from older data. Where
the store has locks, they take turns. Elsewhere each computes its values again after it has stored
them, and repeats that until they stay the same. Whoever stores last has then seen the newest data.

A refresh of a part leaves no mark when it is killed. Like a plain write, it leaves each value old
or new, and the old ones were out of date since the edit, which nothing marks either. A refresh of
all of an array is a rebuild in place, whose old values may mean nothing, so it marks the array.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyshard.engine import upkeep
from pyshard.engine.base import Engine
from pyshard.errors import StoreError
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.marks import REBUILD_ATTRIBUTE
from pyshard.jobs.fill_writes import changes
from pyshard.jobs.listings import WORTH_LISTING, among
from pyshard.jobs.occupancy import Occupancy
from pyshard.jobs.runner import Runner
from pyshard.jobs.sources import Source, item_bytes, same_items
from pyshard.jobs.stored_source import listed_cells
from pyshard.jobs.tasks import Task, TaskBudget, Tick, Work
from pyshard.jobs.transfer import Transfer
from pyshard.nodes import job_claims
from pyshard.nodes.attributes import Attributes

MOST_ROUNDS = 32
KEYS_PER_TASK = 16  # listing more than these would cost more than trying each task


class _Patching(NamedTuple):
    """A task stores all its boxes in one write, as far as memory allows."""

    transfer: Transfer
    is_locked: bool

    def work(self, changed: Sequence[Box], occupied: set[Shape] | None) -> Work:
        transfer, source = self.transfer, self.transfer.source
        units: dict[Shape, dict[Box, None]] = {}
        for box in changed:
            cells = boxes.cells_of(box, transfer.unit)
            for position in boxes.positions(cells) if occupied is None else among(cells, occupied):
                part = boxes.overlap(box, boxes.cell_box(position, transfer.unit))
                units.setdefault(position, {})[part] = None
        tasks = [Task(self.run, list(p), sum(map(source.weight, p))) for p in units.values()]
        size = sum(task.size for task in tasks)
        return transfer.work(changed[0])._replace(tasks=tasks, task_count=len(tasks), size=size)

    def run(self, parts: list[Box], share: TaskBudget, tick: Tick) -> None:
        own = copy.copy(self.transfer)
        own.prepare(share)
        copies = own.source.copies + (0 if self.is_locked else 1)  # for the values that it compares
        room = max(share.buffer_bytes // copies // item_bytes(own.target.dtype), own.tiling.items)
        stored = Occupancy(own.target)

        def is_needed(box: Box) -> bool:
            return not (own.is_known_empty(box) and stored.is_empty(box))

        for batch in _batches(filter(is_needed, parts), own.tiling.tile, room):
            self._store(own, list(filter(is_needed, batch)))
            tick(sum(map(own.source.weight, batch)))

    def _store(self, own: Transfer, batch: list[Box]) -> None:
        def computed() -> list[np.ndarray]:
            values = [np.empty(boxes.shape_of(box), own.target.dtype) for box in batch]
            own.source = self.transfer.source.for_task(own.share)  # it remembers what was empty
            own.source.read(list(zip(batch, values, strict=True)))
            return values

        values = computed()
        for _ in range(MOST_ROUNDS):
            pairs = zip(values, batch, strict=True)
            needed = [(v, box) for v, box in pairs if not own.stays_empty(box, v)]
            if views := [v for each in needed for v in changes(own.target, *each, is_fresh=False)]:
                own.target.write(views)
            if self.is_locked:
                return
            stored, values = values, computed()
            if all(same.all() for same in map(same_items, stored, values)):
                return
        raise StoreError(
            f"{own.target.store}: its source kept changing during the refresh; repeat it when the "
            "other writers are done"
        )


def _batches(parts: Iterable[Box], tile: Shape, room: int) -> Iterator[list[Box]]:
    batch, size = list[Box](), 0
    for part in parts:
        for box in [part] if boxes.size_of(part) <= room else boxes.cut_on_grid(part, tile):
            if batch and size + boxes.size_of(box) > room:
                yield batch
                batch, size = [], 0
            batch.append(box)
            size += boxes.size_of(box)
    yield batch


def occupied_units(
    source: Source, target: Engine, unit: Shape, changed: Sequence[Box]
) -> set[Shape] | None:
    """The tasks in which either array has anything stored, if listings tell that cheaply."""
    count = sum(boxes.size_of(boxes.cells_of(box, unit)) for box in changed)
    if count < (WORTH_LISTING if target.store.folder else WORTH_LISTING // 8):
        return None
    most = min(count * KEYS_PER_TASK, sys.maxsize - 1)
    if (read := source.stored_cells(unit, most)) is None:
        return None
    written = listed_cells(target, unit, most)
    return None if written is None else read | written


def refresh(source: Source, target: Engine, changed: Iterable[Box], runner: Runner) -> None:
    """`changed` are boxes of the target. What lies beyond it or beyond the source is left out."""
    transfer = Transfer(source, target, runner.task_memory(source))
    transfer.is_fresh = False
    clipped = (boxes.overlap(box, transfer.shared_box) for box in changed)
    wanted = list(filter(boxes.size_of, clipped))

    def compute(is_locked: bool) -> None:
        occupied = occupied_units(source, target, transfer.unit, wanted)
        if is_locked and len(wanted) == 1:  # it may cover whole shards, which need not be read
            runner.run("downsample", transfer.work(wanted[0], occupied))
        else:
            runner.run("downsample", _Patching(transfer, is_locked).work(wanted, occupied))

    def compute_marked(is_locked: bool) -> None:
        attributes = Attributes(target.node, target.settings, target)
        if (
            target.grid.object_count > 1
            or boxes.size_of(transfer.shared_box) > transfer.tiling.items
        ):
            attributes[REBUILD_ATTRIBUTE] = {
                "job": "refresh"
            }  # it takes more than one atomic write
        compute(is_locked)
        if upkeep.is_marked_unfinished(attributes):
            del attributes[REBUILD_ATTRIBUTE]

    if wanted:
        is_rebuild = transfer.shared_box in wanted and not target.chunks_at
        job_claims.for_refresh(target, compute_marked if is_rebuild else compute)
