"""The one executor: keeps many calls running, within a bound on their number and their bytes."""

from __future__ import annotations

import functools
import queue
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from pyshard import threads
from pyshard.threads import Answer

INLINE_BATCH = 256

T = TypeVar("T")
R = TypeVar("R")


class Call(NamedTuple):
    function: Callable[[], Any]
    size: int = 0  # an estimate of the bytes that it holds until its answer is used
    tag: Any = None


class Executor:
    """Yields answers in batches, on the caller's thread; each has its call as its tag. Calls in
    `follow_ups` start ahead of the `initial` ones, which are drawn only as there is room. With a
    `concurrency` of 1, they run on the caller's thread."""

    def __init__(self, concurrency: int, initial: Iterable[Call], max_bytes: int = 0) -> None:
        self.follow_ups: deque[Call] = deque()
        self._initial = iter(initial)
        self._concurrency, self._max_bytes = concurrency, max_bytes
        self._answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self._count = self._bytes = 0

    def start_more(self) -> None:
        inline = self._concurrency == 1  # answers still gather, to be used together
        while self._count < (INLINE_BATCH if inline else self._concurrency):
            if not self.follow_ups and (drawn := next(self._initial, None)):
                self.follow_ups.append(drawn)
            if not self.follow_ups:
                return
            if self._bytes and self._bytes + self.follow_ups[0].size > self._max_bytes:
                return
            call = self.follow_ups.popleft()
            self._count += 1
            self._bytes += call.size
            if inline:
                self._answers.put(threads.answer(call.function, call, Exception))
            else:
                threads.start(call.function, call, self._answers)

    def __iter__(self) -> Iterator[list[Answer]]:
        while True:
            self.start_more()
            if not self._count:
                return
            batch = [threads.wait(self._answers)]
            while not self._answers.empty():
                batch.append(self._answers.get())
            self._count -= len(batch)
            yield batch
            self._bytes -= sum(answer.tag.size for answer in batch)
            batch.clear()

    def stop(self) -> None:
        """Starts nothing more, but lets what is running be answered."""
        self._initial = iter(())
        self.follow_ups.clear()


def run_all(
    concurrency: int, function: Callable[[T], R], items: Iterable[T], size: int, max_bytes: int
) -> list[R]:
    if concurrency == 1:
        return list(map(function, items))
    calls = (Call(functools.partial(function, item), size, n) for n, item in enumerate(items))
    executor = Executor(concurrency, calls, max_bytes)
    values: dict[int, R] = {}
    errors: dict[int, BaseException] = {}
    for batch in executor:
        for call, value, error in batch:
            values[call.tag] = value
            if error:
                errors[call.tag] = error
                executor.stop()
    if errors:
        raise errors[min(errors)]
    return [values[number] for number in range(len(values))]


def run_to_the_end(
    concurrency: int,
    function: Callable[[T], R],
    items: Iterable[T],
    size: int = 0,
    max_bytes: int = 0,
    ended: list[bool] | None = None,
) -> list[R]:
    """A first Ctrl-C waits for the calls that have begun, since one could otherwise land on top
    of what the program writes next. They can watch `ended`, which then gets an item."""
    running: set[object] = set()
    is_over = [] if ended is None else ended

    def counted(item: T) -> R:
        token = object()
        try:
            running.add(token)
            if is_over:
                raise InterruptedError
            return function(item)
        finally:
            running.discard(token)

    if concurrency == 1:
        return list(map(function, items))
    try:
        return run_all(concurrency, counted, items, size, max_bytes)
    finally:
        is_over.append(True)
        while running:
            time.sleep(0.002)


def finish(function: Callable[[], R]) -> R:
    """Runs one call that a first Ctrl-C waits for."""
    if not threads.is_main():
        return function()
    return run_to_the_end(2, lambda _: function(), [None])[0]
