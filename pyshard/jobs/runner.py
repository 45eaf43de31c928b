"""Runs a job's tasks, on this machine or on a cluster, with a progress bar."""

from __future__ import annotations

import warnings
from typing import Any

from pyshard.display.progress import Progress
from pyshard.display.text import format_bytes
from pyshard.jobs import budget
from pyshard.jobs.cluster import Cluster
from pyshard.jobs.running import run_here
from pyshard.jobs.tasks import Work
from pyshard.stores import Location


class Runner:
    """Made first, so that a bad option is refused before anything is written."""

    def __init__(
        self,
        source: Location,
        target: Location,
        memory: int | str,
        threads: int | None,
        progress: bool,
        client: Any,
    ) -> None:
        self.memory = budget.parse_size(memory, "memory")
        self._threads, self._progress = threads, progress
        self._cluster = None if client is None else Cluster(client, source, target)
        self._requests_at_once = max(each.backend.link.concurrency for each in (source, target))

    @property
    def task_memory(self) -> int:
        """What to plan tasks for. Each thread of a Dask worker runs one."""
        return self.memory // (self._cluster.threads_per_worker if self._cluster else 1)

    def run(self, label: str, work: Work) -> None:
        """Runs the tasks, and then the checks of their sources."""
        if 3 * work.chunk_bytes > max(self.memory, 64 << 20):
            warnings.warn(
                f"a chunk of {format_bytes(work.chunk_bytes)} is handled whole, so this may take "
                f"more than the {format_bytes(self.memory)} of memory that it was allowed",
                stacklevel=3,
            )
        with Progress(label, work.size, self._progress) as bar:
            if self._cluster:
                self._cluster.run(work, self.memory, self._threads, bar)
            else:
                run_here(work, self.memory, self._threads, self._requests_at_once > 1, bar.advance)
        self.finish(work)

    def finish(self, work: Work) -> None:
        work.finish(self._requests_at_once)
