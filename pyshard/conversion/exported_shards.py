"""An export's shards, each packed anew in a scratch folder, a few at a time.

So an export holds no dead bytes, no values beyond an array's shape, and no chunk that only we read.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping

from pyshard.conversion import storage_choice
from pyshard.engine.base import Engine
from pyshard.engine.factory import open_engine
from pyshard.engine.settings import Settings
from pyshard.jobs.packed_copy import Packing
from pyshard.jobs.running import run_here
from pyshard.jobs.snapshots import Snapshot
from pyshard.jobs.sources import StoredSource
from pyshard.jobs.tasks import Task, Work, joined
from pyshard.jobs.transfer import Transfer
from pyshard.stores import Location
from pyshard.stores.local import named_errors

BATCH_BYTES = 256 << 20  # decoded; but always at least one shard
BATCH_TASKS = 1024


def _batches(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    batch, size = list[Task](), 0
    for task in tasks:
        if batch and (size + task.size > BATCH_BYTES or len(batch) == BATCH_TASKS):
            yield batch
            batch, size = [], 0
        batch.append(task)
        size += task.size
    yield batch


class ExportedShards:
    """`arrays` are the source's, by their paths. All of `scratch` is this object's."""

    def __init__(
        self, arrays: Mapping[str, tuple[Engine, Snapshot]], scratch: Location, memory: int
    ) -> None:
        self._scratch, self._memory = scratch, memory
        self.work = joined([self._work(path, *each) for path, each in arrays.items()])
        engines = [engine for engine, _ in arrays.values()]
        self._threads = engines[0].settings.threads if engines else None
        self._is_remote = any(each.store.backend.link.concurrency > 1 for each in engines)

    def _work(self, path: str, source: Engine, snapshot: Snapshot) -> Work:
        settings = Settings(writable=True, single_writer=True)
        target = open_engine(source.node, settings, chunks_at=self._scratch.child(path))
        kind = Packing if storage_choice.can_repack(source) else Transfer
        return kind(StoredSource(source), target, self._memory).needed_work(snapshot)

    def files(self, advance: Callable[[int], None]) -> Iterator[tuple[str, int]]:
        """The key and size of each, which is in the scratch folder until the next is asked for."""
        for batch in _batches(self.work.tasks):
            work = self.work._replace(tasks=batch, task_count=len(batch))
            run_here(work, self._memory, self._threads, self._is_remote, advance)
            if found := sorted(self._scratch.walk()):
                yield from found
                with named_errors(folder := str(self._scratch)):
                    shutil.rmtree(folder)
