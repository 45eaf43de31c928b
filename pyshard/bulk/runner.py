"""Runs independent tasks on this machine's threads, unless there is a cluster for them."""

from __future__ import annotations

import threading
import warnings
from typing import Any

from pyshard.bulk import budget
from pyshard.bulk.cluster import Cluster
from pyshard.bulk.tasks import Task, Work
from pyshard.progress import Progress, format_bytes
from pyshard.stores import Store


class _StoppedError(Exception):
    """Another task has failed."""


class Runner:
    """Made first, so that a bad option is refused before anything is written."""

    def __init__(
        self,
        source: Store,
        target: Store,
        memory: int | str,
        threads: int | None,
        progress: bool,
        client: Any,
    ) -> None:
        self.memory = budget.parse_size(memory, "memory")
        self._threads, self._progress = threads, progress
        self._cluster = None if client is None else Cluster(client, source, target)
        self._is_remote = any(each._backend.link.concurrency > 1 for each in (source, target))

    def run(self, label: str, work: Work) -> None:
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
                self._run_here(work, bar)

    def _run_here(self, work: Work, bar: Progress) -> None:
        workers, share = budget.divide(
            self.memory, self._threads, work.task_count, work.chunk_bytes, self._is_remote
        )
        tasks, lock = iter(work.tasks), threading.Lock()
        failures: list[BaseException] = []

        def run_one(task: Task, share: budget.Share) -> None:
            left = task.size

            def tick(size: int) -> None:
                nonlocal left
                if failures:
                    raise _StoppedError
                size = min(size, left)
                left -= size
                with lock:
                    bar.advance(size)

            task.run(task.argument, share, tick)
            tick(left)

        def work_through() -> None:
            own = share._replace(kept={})
            try:
                while True:
                    with lock:
                        task = next(tasks, None)
                    if task is None:
                        return
                    run_one(task, own)
            except BaseException as failure:
                failures.append(failure)

        # Daemons, so that a second Ctrl-C ends the process even if a request hangs.
        helpers = [threading.Thread(target=work_through, daemon=True) for _ in range(workers - 1)]
        try:
            for helper in helpers:
                helper.start()
            work_through()
            _join(helpers)
        except BaseException as interruption:
            failures.append(interruption)
            if not any(isinstance(each, KeyboardInterrupt) for each in failures[:-1]):
                _join(helpers)
        if failures:
            raise failures[0]


def _join(threads: list[threading.Thread]) -> None:
    for thread in threads:
        if thread.ident:
            thread.join()
