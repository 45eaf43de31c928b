"""Runs a copy's tasks on this machine."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pyshard.engine.base import Engine
from pyshard.engine.copying import budget
from pyshard.engine.copying.sources import SlicedSource, Source, StoredSource, same_items
from pyshard.engine.copying.tasks import Task, Work
from pyshard.engine.copying.transfer import Transfer
from pyshard.engine.executor import run_to_the_end
from pyshard.format import boxes
from pyshard.format.selections import view_of


def run_here(
    work: Work, memory: int, threads: int | None, is_remote: bool, advance: Callable[[int], None]
) -> None:
    """`advance` is told the bytes that are done, on any thread."""
    tasks = work.task_count if work.is_concurrent else 1
    workers, share = budget.divide(
        memory, threads, tasks, work.chunk_bytes, work.tile_bytes, is_remote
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


def source_of(data: Engine | Any, target: Engine) -> Source:
    if not isinstance(data, Engine):
        return SlicedSource(data)
    source, ours, theirs = StoredSource(data), target.metadata, data.metadata
    source.skips_empty = (
        ours.dtype == theirs.dtype
        and bool(same_items(ours.fill, theirs.fill))
        and not ours.fill_is_null
    )
    return source


def copy_into(
    target: Engine,
    data: Engine | Any,
    memory: int = budget.DEFAULT_MEMORY,
    advance: Callable[[int], None] = lambda _: None,
) -> None:
    """Fills a new array from one of its shape: ours, NumPy's, or any that can be sliced."""
    if isinstance(data, np.ndarray) and data.dtype == target.dtype:
        if data.size:  # libshard takes the chunks from where they lie
            target.write([view_of(data, boxes.whole(data.shape))])
        advance(data.nbytes)
        return
    source = source_of(data, target)
    is_remote = source.is_remote or target.store.backend.link.concurrency > 1
    work = Transfer(source, target, memory).needed_work()
    run_here(work, memory, target.settings.threads, is_remote, advance)
