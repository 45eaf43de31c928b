"""Runs independent tasks on this machine's threads, or on a Dask cluster."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pyshard.bulk import budget
from pyshard.bulk.budget import Share
from pyshard.errors import PyshardError, StoreError, require
from pyshard.progress import Progress, format_bytes
from pyshard.stores import Store
from pyshard.stores.memory import MemoryBackend

Tick = Callable[[int], None]  # counts bytes that are done, and raises if the job has stopped


class Task(NamedTuple):
    """`run` takes the argument, a Share and a Tick. It can be pickled, and repeated."""

    run: Callable[[Any, Share, Tick], None]
    argument: Any
    size: int


class Work(NamedTuple):
    """Tasks, which are made only as they are needed, and what is known of them beforehand."""

    tasks: Iterable[Task]
    task_count: int
    size: int
    chunk_bytes: int = 0


def joined(parts: Sequence[Work]) -> Work:
    return Work(
        itertools.chain.from_iterable(part.tasks for part in parts),
        sum(part.task_count for part in parts),
        sum(part.size for part in parts),
        max((part.chunk_bytes for part in parts), default=0),
    )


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
        self._threads, self._progress, self._client = threads, progress, client
        self._is_remote = any(each._backend.link.concurrency > 1 for each in (source, target))
        if client is None:
            return
        self._distributed = require("distributed", "dask", "client=")
        if not isinstance(client, self._distributed.Client):
            raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}")
        for store in (source, target):
            if isinstance(store._backend, MemoryBackend):
                raise ValueError(f"{store}: Dask's workers cannot reach this process's memory")

    def run(self, label: str, work: Work) -> None:
        if 3 * work.chunk_bytes > max(self.memory, 64 << 20):
            warnings.warn(
                f"a chunk of {format_bytes(work.chunk_bytes)} is handled whole, so this may take "
                f"more than the {format_bytes(self.memory)} of memory that it was allowed",
                stacklevel=3,
            )
        with Progress(label, work.size, self._progress) as bar:
            (self._run_here if self._client is None else self._run_on_dask)(work, bar)

    def _run_here(self, work: Work, bar: Progress) -> None:
        workers, share = budget.divide(
            self.memory, self._threads, work.task_count, work.chunk_bytes, self._is_remote
        )
        tasks, lock = iter(work.tasks), threading.Lock()
        failures: list[BaseException] = []

        def run_one(task: Task) -> None:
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
            try:
                while True:
                    with lock:
                        task = next(tasks, None)
                    if task is None:
                        return
                    run_one(task)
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

    def _run_on_dask(self, work: Work, bar: Progress) -> None:
        """`memory` bounds each worker. A dead worker's tasks are run again by the scheduler."""
        client = self._client
        slots = list(client.nthreads().values())
        limits = (self.memory, self._threads, work.chunk_bytes)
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


def _join(threads: list[threading.Thread]) -> None:
    for thread in threads:
        if thread.ident:
            thread.join()


def _holds_any(keys: set[str], dask_worker: Any) -> bool:
    return any(key in dask_worker.state.tasks for key in keys)


class _Opaque:
    """Keeps Dask from taking a tuple that starts with a function for a call."""

    def __init__(self, task: Task) -> None:
        self.task = task


def run_bulk_task(held: _Opaque, memory: int, threads: int | None, chunk_bytes: int) -> None:
    """On a Dask worker, which runs one of these on each of its threads."""
    slots = require("distributed", "dask", "client=").get_worker().state.nthreads
    _, share = budget.divide(memory // slots, threads or 1, 1, chunk_bytes, False)
    held.task.run(held.task.argument, share, lambda _: None)
