"""Runs a job's tasks, on this machine or on a cluster, with a progress bar."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from pyshard.display.progress import Progress
from pyshard.display.text import format_bytes
from pyshard.engine.base import Engine
from pyshard.executor import run_to_the_end
from pyshard.format import boxes
from pyshard.format.selections import view_of
from pyshard.format.sizes import parse_size
from pyshard.format.types.values import exact_values
from pyshard.jobs.cluster import Cluster
from pyshard.jobs.dask_source import DaskSource, dask_array_in
from pyshard.jobs.sources import (
    SlicedSource,
    Source,
    StoredSource,
    Transposed,
    TransposedSource,
    same_items,
)
from pyshard.jobs.tasks import DEFAULT_MEMORY, Task, Work, divide
from pyshard.jobs.transfer import Transfer
from pyshard.stores import Location


def run_here(
    work: Work, memory: int, threads: int | None, is_remote: bool, advance: Callable[[int], None]
) -> None:
    """`advance` is told the bytes that are done, on any thread."""
    tasks = work.task_count if work.is_concurrent else 1
    workers, share = divide(memory, threads, tasks, work.chunk_bytes, work.tile_bytes, is_remote)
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


def _has_same_fill(source: Engine, target: Engine) -> bool:
    """Whether what the source has not stored needs no storing in the target."""
    if target.metadata.fill_is_null:
        return False
    try:
        with warnings.catch_warnings(action="ignore"):  # the copy itself warns of a bad cast
            fill = exact_values(source.metadata.fill, target.dtype, None)
    except (TypeError, ValueError, OverflowError):
        return False
    return bool(same_items(target.metadata.fill, fill))


def source_of(data: Engine | Transposed | Any, target: Engine, memory: int) -> Source:
    """The one place that asks what kind of data a user has given."""
    if isinstance(data, Transposed):
        return TransposedSource(source_of(data.data, target, memory), data.order)
    if isinstance(data, Engine):
        source = StoredSource(data)
        source.skips_empty = _has_same_fill(data, target)
        return source
    if (lazy := dask_array_in(data)) is not None:
        return DaskSource(lazy, target, memory)
    return SlicedSource(data, target.metadata.fill)


def copy_into(
    target: Engine,
    data: Engine | Transposed | Any,
    memory: int = DEFAULT_MEMORY,
    advance: Callable[[int], None] = lambda _: None,
) -> None:
    """Fills a new array from one of its shape: ours, NumPy's, or any that can be sliced."""
    if isinstance(data, np.ndarray) and not hasattr(data, "mask") and data.dtype == target.dtype:
        values = exact_values(np.asarray(data), target.dtype, None)
        if values.size:  # libshard takes the chunks from where they lie
            target.write([view_of(values, boxes.whole(values.shape))])
        advance(values.nbytes)
        return
    with contextlib.closing(source_of(data, target, memory)) as source:
        is_remote = source.is_remote or target.store.backend.link.concurrency > 1
        work = Transfer(source, target, memory).needed_work()
        run_here(work, memory, target.settings.threads, is_remote, advance)
        work.finish()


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
        self.memory = parse_size(memory, "memory")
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
