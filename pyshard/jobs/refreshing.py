"""Computes parts of a derived array again, after its source was edited there.

Two refreshes may overlap, and the slower must not store what it computed from older data. Where
the store has locks, they take turns. Elsewhere each computes its values again after it has stored
them, and repeats that until they stay the same. Whoever stores last has then seen the newest data.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyshard.engine.copying.budget import TaskBudget
from pyshard.engine.copying.sources import item_bytes, same_items
from pyshard.engine.copying.tasks import Task, Tick, Work
from pyshard.engine.copying.transfer import Transfer
from pyshard.errors import StoreError
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.selections import view_of
from pyshard.jobs.runner import Runner

REFRESH_LOCK = ".pyshard-refresh"
MOST_ROUNDS = 32


class _Patching(NamedTuple):
    """A task stores all its boxes in one write, as far as memory allows."""

    transfer: Transfer
    is_locked: bool

    def work(self, changed: Sequence[Box]) -> Work:
        transfer, source = self.transfer, self.transfer.source
        units: dict[Shape, dict[Box, None]] = {}
        for box in changed:
            for position in boxes.positions(boxes.cells_of(box, transfer.unit)):
                part = boxes.overlap(box, boxes.cell_box(position, transfer.unit))
                units.setdefault(position, {})[part] = None
        tasks = [Task(self.run, list(p), sum(map(source.weight, p))) for p in units.values()]
        size = sum(task.size for task in tasks)
        return transfer.work(changed[0])._replace(tasks=tasks, task_count=len(tasks), size=size)

    def run(self, parts: list[Box], share: TaskBudget, tick: Tick) -> None:
        own = copy.copy(self.transfer)
        own.prepare(share)
        copies = own.source.copies + (not self.is_locked)
        room = max(share.buffer_bytes // copies // item_bytes(own.target), own.tiling.items)
        for batch in _batches(parts, own.tiling.tile, room):
            self._store(own, batch)
            tick(sum(map(own.source.weight, batch)))

    def _store(self, own: Transfer, batch: list[Box]) -> None:
        def computed() -> list[np.ndarray]:
            values = [np.empty(boxes.shape_of(box), own.target.dtype) for box in batch]
            own.source = self.transfer.source.for_task(own.share)  # it remembers what was empty
            own.source.read(list(zip(batch, values, strict=True)))
            return values

        values = computed()
        for _ in range(MOST_ROUNDS):
            own.target.write(list(map(view_of, values, batch)))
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


def refresh(transfer: Transfer, changed: Iterable[Box], runner: Runner) -> None:
    """`changed` are boxes of the target. What lies beyond it or beyond the source is left out."""
    target, transfer.is_fresh = transfer.target, False
    both = boxes.overlap(boxes.whole(transfer.shape), boxes.whole(transfer.source.shape))
    wanted = [box for each in changed if boxes.size_of(box := boxes.overlap(each, both))]
    if not wanted:
        return
    if (lock := target.store.lock(REFRESH_LOCK)) is None:
        runner.run("downsample", _Patching(transfer, is_locked=False).work(wanted))
        return
    # A single box may cover whole shards, which a plain copy replaces without reading them.
    work = transfer.work(wanted[0]) if len(wanted) == 1 else _Patching(transfer, True).work(wanted)
    lock.run(lambda: runner.run("downsample", work))
