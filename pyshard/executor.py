"""The one executor: keeps many calls running, within a bound on their number and their bytes."""

from __future__ import annotations

import functools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

from pyshard import errands, threads
from pyshard._native import system
from pyshard.threads import Answer

INLINE_BATCH = 256
PATIENCE_SECONDS = 2  # with another thread's request, after which we make our own

T = TypeVar("T")
R = TypeVar("R")


class Ahead(Protocol):
    """The first request of a call, sent ahead of it. No thread waits for its reply."""

    @property
    def is_enough(self) -> bool:
        """Whether the reply that has come should spare the call any further wait."""

    def lend(self, function: Callable[[], R]) -> R:
        """Runs the call, which finds the reply at hand when it makes that request."""

    def cancel(self) -> None: ...


# Takes what is to be called when the request has ended. Returns None if it has sent nothing.
SendAhead = Callable[[Callable[[], object]], Ahead | None]

_ARRIVED = object()


class Call(NamedTuple):
    function: Callable[[], Any]
    size: int = 0  # an estimate of the bytes that it holds until its answer is used
    tag: Any = None
    send_ahead: SendAhead | None = None


class Executor:
    """Yields answers in batches, on the caller's thread; each has its call as its tag. Calls in
    `follow_ups` start ahead of the `initial` ones, which are drawn only as there is room. With a
    `concurrency` of 1, they run on the caller's thread, as in an errand that gets no other."""

    def __init__(self, concurrency: int, initial: Iterable[Call], max_bytes: int = 0) -> None:
        self.follow_ups: deque[Call] = deque()
        self._initial = iter(initial)
        self._concurrency, self._max_bytes = concurrency, max_bytes
        self._answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self._count = self._bytes = 0
        self._lane = errand.lane if (errand := errands.current()) else None
        self._sent: dict[int, Ahead] = {}  # by the id of its call
        self._rooms: list[
            int
        ] = []  # in the lane, for all of those but one, which has this thread's

    def _has_calls(self, count: int) -> bool:
        if len(self.follow_ups) < count and (drawn := next(self._initial, None)):
            self.follow_ups.append(drawn)
        return len(self.follow_ups) >= count

    def start_more(self) -> None:
        inline = self._concurrency == 1  # answers still gather, to be used together
        while self._count < (INLINE_BATCH if inline else self._concurrency):
            if not self._has_calls(1):
                return
            call = self.follow_ups[0]
            if self._bytes and self._bytes + call.size > self._max_bytes:
                return
            is_started = not inline and self._start(call)
            if self._count and not (is_started or inline):
                return
            self.follow_ups.popleft()
            self._count += 1
            self._bytes += call.size
            if not is_started:
                self._answers.put(threads.answer(call.function, call, Exception))

    def _start(self, call: Call) -> bool:
        # An errand's own thread has no Ctrl-C to watch for, and makes a lone call sooner itself.
        if self._lane and not self._count and not self._has_calls(2):
            return False
        return self._send_ahead(call) or errands.start(
            call.function, call, self._answers, call.size
        )

    def _send_ahead(self, call: Call) -> bool:
        if not call.send_ahead:
            return False
        if self._lane and self._sent:
            if not self._lane.reserve(call.size):
                return False
            self._rooms.append(call.size)
        arrive = functools.partial(self._answers.put, Answer(call, _ARRIVED, None))
        if sent := call.send_ahead(arrive):
            self._sent[id(call)] = sent
        else:
            self._free_rooms()
        return sent is not None

    def _free_rooms(self) -> None:
        while self._lane and self._rooms and len(self._rooms) >= len(self._sent):
            self._lane.release(self._rooms.pop())

    def _settled(self, answer: Answer) -> Answer | None:
        """Runs a call whose reply has arrived, unless it has more to wait for."""
        if answer.value is not _ARRIVED:
            return answer
        call = answer.tag
        sent = self._sent.pop(id(call))
        self._free_rooms()
        function = functools.partial(sent.lend, call.function)
        if sent.is_enough:
            return threads.answer(function, call, Exception)
        self.follow_ups.appendleft(Call(function, call.size, call.tag))
        self._bytes -= call.size
        return None

    def __iter__(self) -> Iterator[list[Answer]]:
        try:
            while True:
                self.start_more()
                if not self._count:
                    return
                batch = [errands.wait(self._answers)]
                while not self._answers.empty():
                    batch.append(self._answers.get())
                self._count -= len(batch)
                batch[:] = filter(None, map(self._settled, batch))
                yield batch
                self._bytes -= sum(answer.tag.size for answer in batch)
                batch.clear()
        finally:
            while self._sent:
                self._sent.popitem()[1].cancel()
            self._free_rooms()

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


_turns: dict[Hashable, tuple[int, threading.Lock]] = {}  # each with the thread that has it
system.at_fork(after_in_child=_turns.clear)


def after_the_first(key: Hashable, function: Callable[[], R], alone: bool = False) -> R:
    """For a function that fills a cache. If another thread is running one for the same key, this
    waits for that first, but not for long. With `alone`, it waits until no other is running."""
    mine = threading.get_ident(), threading.Lock()
    mine[1].acquire()
    try:
        while (first := _turns.setdefault(key, mine))[0] != mine[0]:  # a signal handler's is equal
            seconds = errands.POLL_SECONDS if alone else PATIENCE_SECONDS
            if not errands.waiting(_has_ended, first[1], seconds) and not alone:
                _turns.pop(key, None)
            if not alone:
                break
            errands.check()
        return function()
    finally:
        if _turns.get(key) is mine:
            _turns.pop(key, None)
        mine[1].release()


def _has_ended(turn: threading.Lock, seconds: float) -> bool:
    if has_ended := turn.acquire(timeout=seconds):
        turn.release()
    return has_ended
