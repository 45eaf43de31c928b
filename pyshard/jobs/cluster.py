"""Runs tasks on a Dask cluster."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterator
from typing import Any

from pyshard.display.progress import Progress
from pyshard.errors import PyshardError, StoreError, require
from pyshard.jobs.tasks import Task, Work, divide
from pyshard.stores import Location


class Cluster:
    def __init__(self, client: Any, *stores: Location) -> None:
        self._client, self._distributed = client, require("distributed", "dask", "client=")
        if not isinstance(client, self._distributed.Client):
            raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}")
        for store in stores:
            if store.backend.in_process and not store.backend.read_only:
                raise ValueError(f"{store}: Dask's workers cannot reach this process's memory")

    @property
    def threads_per_worker(self) -> int:
        return int(max(self._client.nthreads().values(), default=1))

    def run(self, work: Work, memory: int, threads: int | None, bar: Progress) -> None:
        """`memory` bounds each worker. A dead worker's tasks are run again by the scheduler."""
        client = self._client
        slots = list(client.nthreads().values())
        limits = (memory, threads, work.chunk_bytes)
        tasks: Iterator[Task] = iter(work.tasks)
        sizes: dict[Any, int] = {}
        finished = self._distributed.as_completed(loop=client.loop)

        def submit(count: int) -> None:
            for task in itertools.islice(tasks, count):
                future = client.submit(run_bulk_task, _Opaque(task), *limits, pure=False)
                sizes[future] = task.size
                finished.add(future)

        try:
            submit(max(4 * sum(slots), 256))
            for future in finished:
                self._check(future)
                bar.advance(sizes.pop(future))
                submit(1)
        except BaseException:
            self._abandon(list(sizes))
            raise

    def _abandon(self, futures: list[Any]) -> None:
        """Dask cannot stop a running task, and none may outlive the job: another may follow."""
        keys = {future.key for future in futures}
        with contextlib.suppress(Exception):  # the cluster may be what failed
            self._client.cancel(futures)
            while any(self._client.run(_holds_any, keys, on_error="ignore").values()):
                time.sleep(0.05)

    def _check(self, future: Any) -> None:
        try:
            future.result()
        except PyshardError:
            raise
        except Exception as error:
            if future.cancelled() or isinstance(error, self._distributed.KilledWorker):
                raise StoreError(f"the Dask cluster gave up on a task: {error}") from None
            raise


def _holds_any(keys: set[str], dask_worker: Any) -> bool:
    return any(key in dask_worker.state.tasks for key in keys)


class _Opaque:
    """Keeps Dask from taking a tuple that starts with a function for a call."""

    def __init__(self, task: Task) -> None:
        self.task = task


def run_bulk_task(held: _Opaque, memory: int, threads: int | None, chunk_bytes: int) -> None:
    """On a Dask worker, which runs one of these on each of its threads."""
    slots = require("distributed", "dask", "client=").get_worker().state.nthreads
    _, share = divide(memory // slots, threads or 1, 1, chunk_bytes, 0, False)
    held.task.run(held.task.argument, share, lambda _: None)
