"""Stores the targets' frames on other threads, while the caller delivers the next ones.

The caller shares only counters and queues with the workers. So Ctrl-C, wherever it comes, leaves no
lock held.
"""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Callable

import numpy as np

from pyshard import threads
from pyshard.engine.stream import frame_metadata
from pyshard.engine.stream.budget import Budget
from pyshard.engine.stream.layers import Layers
from pyshard.engine.stream.targets import Need, Target

WAIT_SECONDS = 0.5  # for more layers to store with one that is complete

News = tuple[Target | None, bool]  # a target to look at, and whether a worker is done with it


class _Schedule:
    """Which target is stored next. One worker at a time uses it."""

    def __init__(self) -> None:
        self._waiting: dict[Target, float] = {}  # each until a time, the earliest first
        self._ready: dict[Target, None] = {}
        self._busy: set[Target] = set()

    @property
    def is_empty(self) -> bool:
        return not (self._waiting or self._ready or self._busy)

    def note(self, target: Target | None, is_done: bool) -> None:
        if target is None or (target in self._busy and not is_done):
            return
        self._busy.discard(target)
        target.announced = Need.NONE  # first, so that a frame that comes now is announced
        target.announced = need = target.need
        if need == Need.NOW:
            self._waiting.pop(target, None)
            self._ready[target] = None
        elif need and target not in self._ready:
            self._waiting.setdefault(target, time.monotonic() + WAIT_SECONDS)

    def take(self, is_urgent: bool) -> Target | None:
        first, until = next(iter(self._waiting.items()), (None, 0.0))
        # One that has waited its time goes first, or a busy stream might never show its frames.
        if first and (until <= time.monotonic() or (is_urgent and not self._ready)):
            del self._waiting[first]
        elif first := next(iter(self._ready), None):
            del self._ready[first]
        else:
            return None
        self._busy.add(first)
        return first


class Background:
    """The workers of one stream. They call `flushed` after each flush."""

    def __init__(self, budget: Budget, flushed: Callable[[], None]) -> None:
        self.budget, self._flushed = budget, flushed
        self._targets: dict[Target, None] = {}  # that have been used
        self._news: queue.SimpleQueue[News] = queue.SimpleQueue()  # for the workers
        self._progress: queue.SimpleQueue[None] = queue.SimpleQueue()  # from them
        self._schedule, self._scheduling = _Schedule(), threading.Lock()
        # The caller asks for all to be done that is due, and the workers answer with that number.
        self._asked = self._answered = self._flush_asked = 0
        self._is_half_full = self._is_ending = False
        self._started = 0
        self._ended: list[None] = []
        self.failure: BaseException | None = None

    def start(self) -> None:
        """All at once, since no thread can start while the program exits."""
        for _ in range(self.budget.workers):
            threads.run(self._work)
            self._started += 1

    @property
    def has_ended(self) -> bool:
        return len(self._ended) >= self._started

    # On the workers

    def _work(self) -> None:
        try:
            while target := self._next_target():
                try:
                    target.work()
                except BaseException as failure:  # the others' frames are still stored
                    self.failure, target.has_failed = self.failure or failure, True
                self._news.put((target, True))
                self._tell()
        except BaseException as failure:
            self.failure = self.failure or failure
        finally:
            self._ended.append(None)
            self._tell()

    def _tell(self) -> None:
        if self._progress.empty():
            self._progress.put(None)

    def _next_target(self) -> Target | None:
        """Returns None at the end. One worker waits for news, and the others for their turn."""
        with self._scheduling:
            while True:
                is_ending, asked = self._is_ending, self._asked  # first, since news comes ahead
                while not self._news.empty():
                    self._schedule.note(*self._news.get())
                if target := self._schedule.take(self._is_half_full or asked > self._answered):
                    return target
                if self._schedule.is_empty:
                    self._answer(asked)
                    if is_ending:
                        return None
                if (is_ending, asked) == (self._is_ending, self._asked):  # or its news is taken
                    with contextlib.suppress(queue.Empty):
                        self._schedule.note(*self._news.get(timeout=WAIT_SECONDS / 4))

    def _answer(self, asked: int) -> None:
        if self._answered < self._flush_asked <= asked:
            try:
                self._flushed()
            except BaseException as failure:
                self.failure = self.failure or failure
        self._answered = asked
        self._tell()

    # On the caller's thread

    def _check(self) -> None:
        if self.failure:
            raise self.failure
        if self._is_ending:  # Ctrl-C has cut `end` short
            raise ValueError("the stream is being closed")

    def _announce(self, target: Target) -> None:
        if (need := target.need) > target.announced:
            target.announced = need
            self._news.put((target, False))

    def _ask(self) -> None:
        self._asked += 1
        self._news.put((None, False))

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition() and not self.has_ended:
            with contextlib.suppress(queue.Empty):
                self._progress.get(timeout=threads.POLL_SECONDS)

    def _make_room(self, target: Target, text_bytes: int | None) -> None:
        """Waits for whole layers to be stored. If that is not enough, unfinished ones give way."""

        def lacks_text_room() -> bool:
            return text_bytes is not None and not self.budget.texts.has(text_bytes)

        def has_room() -> bool:
            return target.has_room() and not lacks_text_room()

        while not has_room():
            self._ask()
            self._wait_until(lambda: has_room() or self._answered == self._asked)
            self._check()
            if not has_room():
                self._free_half(target, lacks_text_room())

    def _free_half(self, current: Target, for_texts: bool) -> None:
        """Of the targets that hold anything, the larger half. The workers are idle."""

        def held(layers: Layers) -> int:
            return layers.given - layers.stored if for_texts else layers.held_bytes

        holders = [each for each in self._targets if held(each.layers)]
        holders.sort(key=lambda each: (each is current, -held(each.layers)))
        for each in holders[: (len(holders) + 1) // 2]:
            each.ask_to_free(for_texts)
            self._news.put((each, False))
        if not holders:  # Ctrl-C came between counting room and using it
            (self.budget.texts if for_texts else self.budget.frames).used = 0

    def write(self, target: Target, frames: np.ndarray, text: str | None) -> None:
        self._check()
        self._targets[target] = None
        room = self.budget.frames
        while len(frames):
            if text is not None or not target.has_room():
                self._make_room(target, None if text is None else frame_metadata.size_of(text))
            frames = frames[target.put(frames) if text is None else target.put_one(frames, text) :]
            self._is_half_full = not room.has(room.limit // 2)
            self._announce(target)

    def skip(self, target: Target, count: int) -> None:
        self._check()
        self._targets[target] = None
        target.skip(count)
        self._announce(target)

    def catch_up(self, target: Target) -> None:
        self._targets[target] = None
        target.ask_to_flush()
        self._announce(target)

    def _ask_to_flush(self) -> None:
        for target in self._targets:
            target.ask_to_flush()
            if target.need:
                self._news.put((target, False))
        self._flush_asked = self._asked + 1
        self._ask()

    def flush(self) -> None:
        self._ask_to_flush()
        self._wait_until(lambda: self._answered == self._asked)
        self._check()

    def end(self) -> None:
        """Flushes, and waits for the workers. A failure is left in `failure`."""
        if not self._is_ending:
            self._ask_to_flush()
            self._is_ending = True
        self._news.put((None, False))
        self._wait_until(lambda: False)
