"""Runs a job's tasks, on this machine or on a Dask cluster, with a progress bar."""

from __future__ import annotations

import contextlib
import itertools
import operator
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyshard.display.progress import Progress
from pyshard.display.text import format_bytes
from pyshard.errors import PyshardError, StoreError, require
from pyshard.executor import run_to_the_end
from pyshard.format.sizes import parse_size
from pyshard.jobs.sources import Source
from pyshard.jobs.tasks import Step, Task, Work, divide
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
        *other_sources: Location,
    ) -> None:
        self.memory = parse_size(memory, "memory")
        self._threads, self._progress = threads, progress
        stores = source, target, *other_sources
        self._cluster = None if client is None else _Cluster(client, *stores)
        self._requests_at_once = max(each.concurrency for each in stores)

    @property
    def workers(self) -> int:
        """The threads of the cluster, or 0 without one."""
        return self._cluster.threads if self._cluster else 0

    def task_memory(self, source: Source) -> int:
        """Returns the memory to plan a source's tasks for. Each thread of a worker runs one."""
        if self._cluster and source.is_portable:
            return self.memory // self._cluster.threads_per_worker
        return self.memory

    def run(self, label: str, work: Work) -> None:
        """Runs the tasks. Their checks and cleanups are left for `call_all`."""
        if 3 * work.chunk_bytes > max(self.memory, 64 << 20):
            warnings.warn(
                f"a chunk of {format_bytes(work.chunk_bytes)} is handled whole, so this may take "
                f"more than the {format_bytes(self.memory)} of memory that it was allowed",
                stacklevel=3,
            )
        with Progress(label, work.size, self._progress) as bar:
            if self._cluster and work.is_portable:
                self._cluster.run(work, self.memory, self._threads, bar)
            else:
                self.run_here(work, bar.advance)

    def run_here(self, work: Work, advance: Callable[[int], None]) -> None:
        """Runs the tasks on this machine. `advance` gets the bytes that are done, on any thread."""
        tasks = work.task_count if work.is_concurrent else 1
        is_remote = work.is_remote or self._requests_at_once > 1
        workers, share = divide(
            self.memory, self._threads, tasks, work.chunk_bytes, work.tile_bytes, is_remote
        )
        idle = [share._replace(kept={}) for _ in range(workers)]
        ended: list[bool] = []
        failures: list[BaseException] = []

        def run(task: Task) -> None:
            left, own = task.size, idle.pop()

            def tick(size: int) -> None:
                nonlocal left
                if ended or failures:
                    raise InterruptedError
                size = min(size, left)
                left -= size
                advance(size)

            try:
                task.run(task.argument, own, tick)
                tick(left)
            except BaseException as failure:
                failures.append(failure)
                raise failures[0] from failures[0].__cause__  # the others only stop because of it
            finally:
                idle.append(own)

        run_to_the_end(workers, run, work.tasks, ended=ended)

    def call_all(self, steps: Sequence[Step]) -> None:
        """Calls them on this machine, as many at once as suits the stores."""
        if steps:
            run_to_the_end(self._requests_at_once, operator.call, steps)


class _Cluster:
    """Runs tasks on the workers of a `distributed.Client`."""

    def __init__(self, client: Any, *stores: Location) -> None:
        self._client, self._distributed = client, require("distributed", "dask", "client=")
        if not isinstance(client, self._distributed.Client):
            raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}")
        for store in stores:
            if store.is_bound_to_process:
                raise ValueError(f"{store}: Dask's workers cannot reach this process's memory")

    @property
    def threads(self) -> int:
        return int(max(sum(self._client.nthreads().values()), 1))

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
