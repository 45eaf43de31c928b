"""The one executor, as concurrent as suits a store. The stores use it too, so its core is there."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from pyshard.executor import Call, Executor, run_all, run_to_the_end
from pyshard.stores import Location

__all__ = ["Call", "Executor", "run_reads", "run_to_the_end", "run_writes"]

T = TypeVar("T")
R = TypeVar("R")


def run_reads(
    where: Location,
    function: Callable[[T], R],
    items: Iterable[T],
    size: int = 0,
    max_bytes: int = 0,
) -> list[R]:
    """Like `map`, as concurrently as suits the store. After an error, nothing is still running."""
    return run_all(where.backend.link.concurrency, function, items, size, max_bytes)


def run_writes(
    where: Location,
    function: Callable[[T], R],
    items: Iterable[T],
    size: int = 0,
    max_bytes: int = 0,
) -> list[R]:
    """Like `run_reads`, for calls that change the store."""
    return run_to_the_end(where.backend.link.concurrency, function, items, size, max_bytes)
