"""Keeps many requests in flight, within a bound on their number and on their bytes."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

from pyshard.stores.store import Store

IDLE_SECONDS = 10
POLL_SECONDS = 0.1

T = TypeVar("T")
R = TypeVar("R")


class _Threads:
    """As many as there are tasks. They are daemons, unlike an executor's, so that a request that
    hangs cannot delay Ctrl-C."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def run(self, task: Callable[[], None]) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="pyshard-request", daemon=True).start()
        self._tasks.put(task)  # last, so that Ctrl-C cannot leave a task without a thread

    def _work(self) -> None:
        while True:
            try:
                self._tasks.get(timeout=IDLE_SECONDS)()
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return
            else:
                self._idle.release()


_threads = _Threads()
os.register_at_fork(after_in_child=lambda: _Threads.__init__(_threads))


class Request(NamedTuple):
    send: Callable[[], Any]
    size: int = 0  # an estimate of the bytes that it holds until its answer is used
    tag: Any = None


class Answer(NamedTuple):
    request: Request
    value: Any
    error: Exception | None

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


def _send(request: Request, answers: queue.SimpleQueue[Answer]) -> None:
    try:
        answers.put(Answer(request, request.send(), None))
    except Exception as error:
        answers.put(Answer(request, None, error))
    except BaseException as error:  # Ctrl-C, or a panic in a library
        answers.put(Answer(request, None, RuntimeError(type(error).__name__)))
        raise


def _wait(answers: queue.SimpleQueue[Answer]) -> Answer:
    """Wakes now and then, since a signal that another thread receives does not end the wait."""
    while True:
        with contextlib.suppress(queue.Empty):
            return answers.get(timeout=POLL_SECONDS)


def interruptibly(send: Callable[[], T]) -> T:
    """Ctrl-C is noticed only by the main thread, and not while a library blocks it."""
    main = threading.main_thread()
    if threading.current_thread() is not main or not main.is_alive():  # none can start at exit
        return send()
    answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
    _threads.run(lambda: _send(Request(send), answers))
    return cast(T, _wait(answers).result())


class Requests:
    """Yields answers in batches, on the caller's thread. Those in `follow_ups` are sent ahead of
    the `initial` ones, which are drawn only as there is room."""

    def __init__(self, store: Store, initial: Iterable[Request], max_bytes: int) -> None:
        self.follow_ups: deque[Request] = deque()
        self._initial = iter(initial)
        self._concurrency = store._backend.link.concurrency
        self._max_bytes = max_bytes
        self._answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
        self._count = self._bytes = 0

    def send_more(self) -> None:
        inline = self._concurrency == 1  # answers still gather, to be decoded together
        while self._count < (256 if inline else self._concurrency):
            if not self.follow_ups and (drawn := next(self._initial, None)):
                self.follow_ups.append(drawn)
            if not self.follow_ups:
                return
            if self._bytes and self._bytes + self.follow_ups[0].size > self._max_bytes:
                return
            request = self.follow_ups.popleft()
            self._count += 1
            self._bytes += request.size
            if inline:
                _send(request, self._answers)
            else:
                _threads.run(functools.partial(_send, request, self._answers))

    def __iter__(self) -> Iterator[list[Answer]]:
        while True:
            self.send_more()
            if not self._count:
                return
            batch = [_wait(self._answers)]
            while not self._answers.empty():
                batch.append(self._answers.get())
            self._count -= len(batch)
            yield batch
            self._bytes -= sum(answer.request.size for answer in batch)
            batch.clear()

    def stop(self) -> None:
        """Sends nothing more, but lets what is in flight be answered."""
        self._initial = iter(())
        self.follow_ups.clear()


def map_requests(
    store: Store, function: Callable[[T], R], items: Iterable[T], size: int = 0, max_bytes: int = 0
) -> list[R]:
    """Like `map`, as concurrently as suits the store. Nothing is still running when it fails."""
    initial = (
        Request(lambda item=item: function(item), size, number)  # type: ignore[misc]
        for number, item in enumerate(items)
    )
    if store._backend.link.concurrency == 1:
        return [request.send() for request in initial]
    requests = Requests(store, initial, max_bytes)
    answers = []
    for batch in requests:
        answers += batch
        if any(answer.error for answer in batch):
            requests.stop()
    return [answer.result() for answer in sorted(answers, key=lambda each: each.request.tag)]


def map_writes(
    store: Store, function: Callable[[T], R], items: Iterable[T], size: int = 0, max_bytes: int = 0
) -> list[R]:
    """Like `map_requests`, but a first Ctrl-C waits for the calls that have begun. Otherwise one
    could land on top of what the program writes next."""
    if store._backend.link.concurrency == 1:
        return list(map(function, items))
    changed, running, ended = threading.Condition(), 0, False

    def counted(item: T) -> R:
        nonlocal running
        with changed:
            if ended:
                raise InterruptedError
            running += 1
        try:
            return function(item)
        finally:
            with changed:
                running -= 1
                changed.notify()

    try:
        return map_requests(store, counted, items, size, max_bytes)
    finally:
        with changed:
            ended = True
            while running:
                changed.wait(POLL_SECONDS)
