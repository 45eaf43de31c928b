"""Shares a job's memory among its threads."""

from typing import Any, NamedTuple

from pyshard._native import usable_cpus
from pyshard.format.sizes import parse_size as parse_size

DEFAULT_MEMORY = 1 << 30
_THREAD_BYTES = 4 << 20  # a compressor's state, and runs of small chunks
_CHUNKS_PER_THREAD = 5  # being read, decoded, encoded, and parked until it is their turn


class TaskBudget(NamedTuple):
    """What one running task may use."""

    buffer_bytes: int
    threads: int | None  # of libshard; None is its default
    kept: dict[Any, Any]  # from one task of a worker to its next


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
