"""The independent pieces that a job is cut into."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from pyshard.engine.executor import run_to_the_end
from pyshard.jobs.budget import TaskBudget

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
    checks: tuple[Step, ...] = ()  # they raise if a source has changed since it was listed
    cleanups: tuple[Step, ...] = ()  # they remove what only resuming would need

    def finish(self, at_once: int = 1) -> None:
        """Follows the tasks, and must succeed before their result is published."""
        for steps in (self.checks, self.cleanups):
            run_to_the_end(at_once, operator.call, steps)


def joined(parts: Sequence[Work]) -> Work:
    return Work(
        itertools.chain.from_iterable(part.tasks for part in parts),
        sum(part.task_count for part in parts),
        sum(part.size for part in parts),
        max((part.chunk_bytes for part in parts), default=0),
        max((part.tile_bytes for part in parts), default=0),
        all(part.is_concurrent for part in parts),
        tuple(step for part in parts for step in part.checks),
        tuple(step for part in parts for step in part.cleanups),
    )
