"""Stores a level's frames on another thread, while the caller delivers the next ones.

The two threads share only counters and queues. So Ctrl-C, wherever it comes, leaves no lock held.
"""

from __future__ import annotations

import contextlib
import queue
import time
from collections.abc import Callable

import numpy as np

from pyshard import threads
from pyshard.engine.stream.levels import Level

WAIT_SECONDS = 0.5  # for more layers to store with one that is complete


class Background:
    """The thread that stores a level. It calls `flushed` after each flush."""

    def __init__(self, level: Level, flushed: Callable[[], None]) -> None:
        self._level, self._layers = level, level.layers
        self._flushed = flushed
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()  # for the thread
        self._progress: queue.SimpleQueue[None] = queue.SimpleQueue()  # from it
        # The first flush is due even without frames, since lower levels may have caught up.
        self._flush_to = self._flushed_to = self._layers.given - 1
        self._is_ending = self.has_ended = False
        self.failure: BaseException | None = None
        threads.start(self._run, None, queue.SimpleQueue())

    def _run(self) -> None:
        try:
            self._store_until_the_end()
        except BaseException as failure:
            self.failure = failure
        finally:
            self.has_ended = True
            self._progress.put(None)

    def _store_until_the_end(self) -> None:
        layers, stored_at = self._layers, time.monotonic()
        while True:
            is_ending, flush_to = self._is_ending, self._flush_to
            is_due = (
                2 * layers.held >= layers.capacity or time.monotonic() > stored_at + WAIT_SECONDS
            )
            if flush_to > self._flushed_to:
                self._level.store(max(flush_to, layers.stored), is_flush=True)
                self._flushed()
                self._flushed_to = flush_to
            elif is_ending:
                return
            elif layers.has_layer and is_due:
                # Half of the ring at a time, so that the caller can fill the other half.
                half = layers.stored + max(layers.capacity // 2, layers.frames.per_layer)
                self._level.store(layers.frames.layer_start(min(layers.given, half)))
            else:
                with contextlib.suppress(queue.Empty):
                    self._news.get(timeout=WAIT_SECONDS / 2)
                continue
            stored_at = time.monotonic()
            self._progress.put(None)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        self._news.put(None)
        while not condition() and not self.has_ended:
            with contextlib.suppress(queue.Empty):
                self._progress.get(timeout=threads.POLL_SECONDS)

    def _check(self) -> None:
        if self.failure:
            raise self.failure

    def write(self, frames: np.ndarray) -> None:
        layers = self._layers
        self._check()
        while len(frames := frames[layers.put(frames) :]):
            self._wait_until(lambda: layers.held < layers.capacity)
            self._check()
        if 2 * layers.held >= layers.capacity and layers.has_layer and self._news.empty():
            self._news.put(None)

    def flush(self) -> None:
        self._flush_to = given = self._layers.given
        self._wait_until(lambda: self._flushed_to >= given)
        self._check()

    def end(self) -> None:
        """Flushes, and waits for the thread. A failure is left in `failure`."""
        self._flush_to = self._layers.given
        self._is_ending = True
        self._wait_until(lambda: False)
