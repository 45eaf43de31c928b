"""The independent pieces that a job is cut into."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard._native import usable_cpus
from pyshard.format.sizes import parse_size as parse_size

DEFAULT_MEMORY = 1 << 30
_THREAD_BYTES = 4 << 20  # a compressor's state, and runs of small chunks
_CHUNKS_PER_THREAD = 5  # being read, decoded, encoded, and parked until it is their turn


class TaskBudget(NamedTuple):
    """What one running task may use."""

    buffer_bytes: int
    threads: int | None  # of libshard; None is its default
    kept: dict[np.dtype, Any]  # buffers, from one task of a worker to its next


def tile_room(memory: int) -> int:
    """The most that the tiles of all running tasks may take."""
    return memory // 3


def divide(
    memory: int, threads: int | None, tasks: int, chunk_bytes: int, tile_bytes: int, is_remote: bool
) -> tuple[int, TaskBudget]:
    """How many tasks run at once, and the share of each.

    A third of the memory goes to the tasks' buffers and a third to libshard's threads. The rest is
    for the interpreter, cached indexes and what the allocator holds back.
    """
    third = memory // 3
    affordable = max(third // (_THREAD_BYTES + _CHUNKS_PER_THREAD * chunk_bytes), 1)
    wanted = threads or usable_cpus()
    # Tasks that wait for a network leave the processors to others.
    at_once = max(wanted, 8) if is_remote and not threads else wanted
    workers = max(min(at_once, affordable, tasks, tile_room(memory) // max(tile_bytes, 1)), 1)
    if threads is None and affordable >= wanted:
        return workers, TaskBudget(third // workers, None, {})  # libshard adds only idle processors
    return workers, TaskBudget(third // workers, max(min(wanted, affordable) // workers, 1), {})


Tick = Callable[[int], None]  # counts bytes that are done, and raises if the job has stopped
Step = Callable[[], None]


class Task(NamedTuple):
    """`run` takes the argument, a TaskBudget and a Tick. It can be pickled, and repeated."""

    run: Callable[[Any, TaskBudget, Tick], None]
    argument: Any
    size: int


class Work(NamedTuple):
    """Tasks, which are made only as they are needed, and what is known of them beforehand."""

    tasks: Iterable[Task]
    task_count: int
    size: int
    chunk_bytes: int = 0  # the most that one of libshard's threads works on at a time
    tile_bytes: int = 0  # the most that one task holds
    is_concurrent: bool = True  # or the tasks must all run on the caller's thread
    is_portable: bool = True  # or they must all run on the caller's machine
    is_remote: bool = False  # they mostly wait for their source
    checks: tuple[Step, ...] = ()  # they raise if a source has changed since it was listed
    cleanups: tuple[Step, ...] = ()  # they remove what only resuming would need
    sequels: tuple[Callable[[], Work], ...] = ()  # more work, which rests on what these store


def joined(parts: Sequence[Work]) -> Work:
    if len(parts) == 1:
        return parts[0]
    return Work(
        itertools.chain.from_iterable(part.tasks for part in parts),
        sum(part.task_count for part in parts),
        sum(part.size for part in parts),
        max((part.chunk_bytes for part in parts), default=0),
        max((part.tile_bytes for part in parts), default=0),
        all(part.is_concurrent for part in parts),
        all(part.is_portable for part in parts),
        any(part.is_remote for part in parts),
        tuple(step for part in parts for step in part.checks),
        tuple(step for part in parts for step in part.cleanups),
        tuple(step for part in parts for step in part.sequels),
    )
