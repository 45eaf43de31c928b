"""The threads that pyshard's Python runs on. executor.py hands them their work.

A signal handler may use all of this in the middle of any of it, so nothing here waits for a lock
that its own thread could hold.
"""

import _thread
import collections
import contextlib
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from pyshard._native import system

IDLE_SECONDS = 10
POLL_SECONDS = 0.1

T = TypeVar("T")


class GuardedLock:
    """With a plain lock, Python 3.14 can raise Ctrl-C between taking it and entering the `with`
    block, and then never releases it. It raises none on return from Python code, or ahead of C."""

    def __init__(self, lock: "threading.RLock | None" = None) -> None:
        self._lock = lock or threading.RLock()

    def __enter__(self) -> None:
        try:
            self._lock.acquire()
        except BaseException:
            with contextlib.suppress(RuntimeError):  # it was still waiting
                self._lock.release()
            raise

    @property
    def __exit__(self) -> Callable[..., None]:
        return self._lock.__exit__


def process_lock() -> GuardedLock:
    """For a module's own state. A forked child finds it free."""
    lock = threading.RLock()
    system.at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return GuardedLock(lock)


class _Pool:
    """As many threads as there are tasks. Nothing waits for them at exit, unlike for an
    executor's, so that a request that hangs cannot delay Ctrl-C."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle: collections.deque[None] = collections.deque()  # one for each idle thread

    def _reserve(self) -> bool:
        try:
            self._idle.pop()
        except IndexError:
            return False
        return True

    def run(self, task: Callable[[], None]) -> None:
        if not self._reserve():
            _thread.start_new_thread(self._work, ())
        self._tasks.put(task)  # last, so that Ctrl-C cannot leave a task without a thread

    def _work(self) -> None:
        while True:
            try:
                self._tasks.get(timeout=IDLE_SECONDS)()
            except queue.Empty:
                if self._reserve():
                    return
            else:
                self._idle.append(None)


_pool = _Pool()
system.at_fork(after_in_child=lambda: _Pool.__init__(_pool))


class Answer(NamedTuple):
    tag: Any
    value: Any
    error: BaseException | None

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


def answer(function: Callable[[], Any], tag: Any, caught: type[BaseException]) -> Answer:
    try:
        return Answer(tag, function(), None)
    except caught as error:
        return Answer(tag, None, error)


def run(task: Callable[[], None]) -> None:
    """Runs it on another thread. It must not raise."""
    _pool.run(task)


def start(function: Callable[[], Any], tag: Any, answers: "queue.SimpleQueue[Answer]") -> None:
    """Runs it on another thread, which puts its outcome into `answers`."""
    _pool.run(lambda: answers.put(answer(function, tag, BaseException)))


def wait(answers: "queue.SimpleQueue[T]") -> T:
    """Wakes now and then, since a signal that another thread receives does not end the wait."""
    while True:
        with contextlib.suppress(queue.Empty):
            return answers.get(timeout=POLL_SECONDS)


def is_main() -> bool:
    """False at exit, when no other thread can start."""
    main = threading.main_thread()
    return threading.get_ident() == main.ident and main.is_alive()


def interruptibly(function: Callable[[], T]) -> T:
    """Ctrl-C is noticed only by the main thread, and not while a library blocks it."""
    if not is_main():
        return function()
    answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
    start(function, None, answers)
    return cast(T, wait(answers).result())


_forked_with_obstore: list[bool] = []
system.at_fork(after_in_child=lambda: _forked_with_obstore.append("obstore" in sys.modules))


def has_lost_obstore() -> bool:
    """Whether obstore may have started its threads in a process from which this one was forked."""
    return any(_forked_with_obstore)
