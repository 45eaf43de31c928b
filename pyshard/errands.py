"""Calls that run on a thread while their caller awaits them: how many at once, and how one stops.

An errand is an ordinary read or write. It waits for room in a *lane*, and starts further threads
only where there is room too. Where nothing is awaited, the functions here only do what they are
given.
"""

from __future__ import annotations

import atexit
import functools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from pyshard import threads
from pyshard._native import system, this_thread
from pyshard.threads import Answer

MAX_BYTES = 512 << 20  # that the threads of one lane hold; but one may always run
POLL_SECONDS = 0.02
FLOOR_SECONDS = 0.25  # after which a thread goes on without it
EXIT_SECONDS = 5  # for which stopped errands may delay the exit. To go sooner is like a kill.

T = TypeVar("T")

_lock = threads.process_lock()
_running: set[Errand] = set()
running_writes: set[Errand] = set()


class Stopped(BaseException):
    """Unwinds an errand that nobody awaits any more. Like Ctrl-C, it is no error to handle."""


class _Floor:
    """Lets one thread at a time run Python between its requests. If hundreds wanted the
    interpreter's lock at once, the event loop would get it only a few times a second."""

    def __init__(self) -> None:
        self._lock, self._holder = threading.Lock(), 0

    def take(self) -> None:
        if self._lock.acquire(timeout=FLOOR_SECONDS):
            self._holder = threading.get_ident()

    def leave(self) -> None:
        if self._holder == threading.get_ident():
            self._holder = 0
            self._lock.release()


class Lane:
    """Room for `width` threads, or requests that need none. Errands get it in their order."""

    def __init__(self, width: int, is_crowded: bool) -> None:
        self._width, self._count, self._bytes = width, 0, 0
        self.floor = _Floor() if is_crowded else None
        self._waiting: deque[Errand] = deque()

    def _take(self, size: int) -> bool:
        if self._count >= self._width or (self._count and self._bytes + size > MAX_BYTES):
            return False
        self._count, self._bytes = self._count + 1, self._bytes + size
        return True

    def enter(self, errand: Errand) -> None:
        with _lock:
            if self._waiting or not self._take(errand.size):
                self._waiting.append(errand)
                return
        self._start_errand(errand)

    def reserve(self, size: int) -> bool:
        """Takes room, if there is any now."""
        with _lock:
            return not self._waiting and self._take(size)

    def release(self, size: int) -> None:
        for errand in self._leave(size):
            self._start_errand(errand)

    def _leave(self, size: int) -> list[Errand]:
        """Returns those that get the room."""
        with _lock:
            self._count, self._bytes = self._count - 1, self._bytes - size
            due = []
            while self._waiting and self._take(self._waiting[0].size):
                due.append(self._waiting.popleft())
            return due

    def try_start(self, task: Callable[[], None], size: int) -> bool:
        """Runs it on another thread, if there is room now."""
        return self.reserve(size) and self._start(task, size)

    def _start(self, task: Callable[[], None], size: int) -> bool:
        try:
            threads.run(functools.partial(self._work, task, size))
        except RuntimeError:  # the system has no more threads
            with _lock:
                self._count, self._bytes = self._count - 1, self._bytes - size
            return False
        return True

    def _start_errand(self, errand: Errand) -> None:
        if not self._start(errand.run, errand.size):
            errand.finish(Answer(None, None, RuntimeError("no thread could be started for it")))

    def _work(self, task: Callable[[], None], size: int) -> None:
        while True:
            task()
            if not (due := self._leave(size)):
                return
            for errand in due[1:]:
                self._start_errand(errand)
            task, size = due[0].run, due[0].size


class Errand:
    """`finish` is told the outcome, on any thread. After `stop` it is told, perhaps more than once,
    when the errand can no longer change anything: neither the store nor the caller's buffers."""

    def __init__(
        self,
        function: Callable[[], Any],
        finish: Callable[[Answer], None],
        is_abandoned: Callable[[], bool],
        lane: Lane,  # for its further threads
        size: int,
        is_write: bool,
        target: object,  # where it writes
    ) -> None:
        self._function, self.finish, self._is_abandoned = function, finish, is_abandoned
        self.lane, self.size, self.is_write, self.target = lane, size, is_write, target
        self.floor = None if is_write else lane.floor
        self._is_stopped = False
        self.answers = 0  # that it has waited for, which shows whether it gets on
        # Each thread enters this before it looks at the flag, and `stop` sets that before it looks
        # here. So a thread either is waited for, or stops.
        self.busy: set[int] = set()

    @property
    def is_stopped(self) -> bool:
        return self._is_stopped or self._is_abandoned()

    def stop(self) -> bool:
        """Returns whether it is harmless already."""
        self._is_stopped = True
        return not self.busy

    def check(self) -> None:
        if self.is_stopped:
            raise Stopped

    def run(self) -> None:
        _running.add(self)
        if self.is_write:
            running_writes.add(self)
        answer = self.answer(self._function, None)
        running_writes.discard(self)
        _running.discard(self)
        if not self.is_stopped:
            self.finish(answer)

    def answer(self, function: Callable[[], Any], tag: Any) -> Answer:
        """Does a part of its work on this thread. A write's first thread waits for the others."""
        is_first = function is self._function
        this_thread.errand = self
        try:
            if is_first or not self.is_write:
                self._resume()
            return Answer(tag, function(), None)
        except BaseException as error:
            return Answer(tag, None, error)
        finally:
            this_thread.errand = None
            self._rest()

    def _resume(self) -> None:
        if self.floor and not self._is_stopped:
            self.floor.take()
        self.busy.add(threading.get_ident())
        if self.is_stopped:
            self._rest()
            raise Stopped

    def _rest(self) -> None:
        if self.floor:
            self.floor.leave()
        self.busy.discard(threading.get_ident())
        if self._is_stopped and not self.busy:
            self.finish(Answer(None, None, Stopped()))

    def waiting(self, function: Callable[..., T], *arguments: Any) -> T:
        if threading.get_ident() not in self.busy:  # within another such call
            self.check()
            return function(*arguments)
        self._rest()
        try:
            self.check()
            return function(*arguments)
        finally:
            self._resume()


def current() -> Errand | None:
    return this_thread.errand


def check() -> None:
    """Raises Stopped if this thread's errand is to stop."""
    if errand := this_thread.errand:
        errand.check()


def waiting(function: Callable[..., T], *arguments: Any) -> T:
    """For a call that may take long, and fills none of the user's buffers. A read stops before and
    after it, so whoever cancels need not wait for it. A write goes on: it may be tidying up."""
    errand: Errand | None = this_thread.errand
    if errand is None or errand.is_write:
        return function(*arguments)
    return errand.waiting(function, *arguments)


def step_aside() -> None:
    """Ahead of long work outside the interpreter, which other errands need not wait for."""
    if (errand := this_thread.errand) and errand.floor:
        errand.floor.leave()


def pause(seconds: float) -> None:
    """Sleeps ahead of another try, which a stopped errand does not make."""
    if this_thread.errand is None:
        return time.sleep(seconds)
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        waiting(time.sleep, min(left, POLL_SECONDS))
        check()


def start(
    function: Callable[[], Any], tag: Any, answers: queue.SimpleQueue[Answer], size: int = 0
) -> bool:
    """Like `threads.start`. Within an errand it returns False if the lane has no room."""
    errand: Errand | None = this_thread.errand
    if errand is None:
        threads.start(function, tag, answers)
        return True
    return errand.lane.try_start(lambda: answers.put(errand.answer(function, tag)), size)


def wait(answers: queue.SimpleQueue[Answer]) -> Answer:
    answer = waiting(threads.wait, answers)
    if errand := this_thread.errand:
        errand.answers += 1
    return answer


def outlast_stopped_writes(is_same: Callable[[Any], bool]) -> None:
    """Waits for the stopped writes to a target, which could otherwise land on top of a new one."""
    check()
    for errand in list(running_writes):
        if errand.is_stopped and errand.target is not None and is_same(errand.target):
            while errand.busy:
                pause(0.002)


def _stop_all() -> None:
    """Threads must not be inside libshard while the process takes its libraries apart."""
    errands, deadline = list(_running), time.monotonic() + EXIT_SECONDS
    while not all([each.stop() for each in errands]) and time.monotonic() < deadline:
        time.sleep(0.002)


def _forget_all() -> None:
    this_thread.errand = None
    _running.clear()
    running_writes.clear()


atexit.register(_stop_all)
system.at_fork(after_in_child=_forget_all)
