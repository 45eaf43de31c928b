"""A stream of frames into an array: its data first, and then the shape that shows it."""

from __future__ import annotations

import atexit
import math
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

from pyshard.engine import claims
from pyshard.engine.base import Engine, WriteScope
from pyshard.engine.claims import Claim, Purpose
from pyshard.engine.stream.background import Background
from pyshard.engine.stream.layers import Growth
from pyshard.engine.stream.levels import Level, Lower
from pyshard.format.types.values import exact_values
from pyshard.nodes import array_shape, consolidated


class Stream:
    """Takes frames, and stores them in the background. Get one from `Array.stream` or
    `Image.stream`. One thread at a time may use it."""

    def __init__(
        self, engine: Engine, start: int | None, lower: Sequence[Lower], shown: Callable[[], None]
    ) -> None:
        """`shown` is called on the user's thread, after each flush."""
        self._engines, self._shown = [engine, *(each.engine for each in lower)], shown
        self._background: Background | None = None
        self._process, self._has_raised = os.getpid(), False
        engine.settings.check_writable(engine.store)
        self._claims = {
            each: Claim(each.store, each.settings, Purpose.STREAM) for each in self._engines
        }
        try:
            for each, claim in self._claims.items():
                each.refresh()  # a lock would bring back the folder of a deleted array
                claim.acquire()
                claims.check_not_moving(each.refresh().node, each.settings)
            level = Level(
                engine, _checked_start(start, engine.metadata.shape), lower, self._growth(), 2
            )
            self._frame = level.layers.frames.shape
            atexit.register(self.close)
            self._background = Background(level, self._renew_copies)
        except BaseException:
            self._release()
            raise

    def _growth(self) -> Growth:
        def scope(engine: Engine, shape: tuple[int, ...]) -> WriteScope:
            return array_shape.scope_of(self._claims[engine], shape)._replace(prefer_appending=True)

        def publish(engine: Engine, before: int, after: int) -> None:
            rest = engine.metadata.shape[1:]
            array_shape.publish_growth(
                engine, self._claims[engine], (before, *rest), (after, *rest)
            )

        return Growth(scope, publish)

    def _renew_copies(self) -> None:
        for engine in self._engines:
            consolidated.renew(engine.store, engine.node.zarr_format, engine.settings)

    def _release(self) -> None:
        atexit.unregister(self.close)
        for claim in self._claims.values():
            claim.release()

    def _use(self, action: Callable[[Background], None]) -> None:
        if self._background is None or os.getpid() != self._process:
            raise ValueError(
                f"{self._engines[0].store}: the stream is closed, or another process's"
            )
        try:
            action(self._background)
        except BaseException as error:
            self._has_raised |= error is self._background.failure
            raise

    def write(self, frames: Any) -> None:
        """Copies one frame or several. It waits only while the buffers are full."""
        engine, frame = self._engines[0], self._frame
        given = exact_values(frames, engine.dtype, engine.metadata.fill)
        if given.ndim < len(frame) or given.shape[given.ndim - len(frame) :] != frame:
            raise ValueError(
                f"{engine.store}: a frame has the shape {frame}, and {given.shape} is neither one "
                "nor several of them"
            )
        self._use(lambda background: background.write(given.reshape(-1, *frame)))

    def flush(self) -> None:
        """Stores every frame that was given, and shows it to other readers."""
        self._use(Background.flush)
        self._shown()

    def close(self) -> None:
        """Flushes, and lets others change the array's shape again."""
        if (background := self._background) is None or os.getpid() != self._process:
            return
        try:
            background.end()
        except KeyboardInterrupt:  # the frames are worth a moment; a second Ctrl-C gives them up
            background.end()
            raise
        finally:
            if background.has_ended:
                self._background = None
                self._release()
        if not background.failure:
            self._shown()
        elif not self._has_raised:
            raise background.failure

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _checked_start(start: int | None, shape: tuple[int, ...]) -> int:
    if not shape or not math.prod(shape[1:]):
        raise ValueError(f"a stream needs a first axis to grow, and frames with items: {shape}")
    index = shape[0] if start is None else operator.index(start)
    if not -shape[0] <= index <= shape[0]:
        raise IndexError(f"start {index} would leave a gap: the first axis has {shape[0]} items")
    return index + shape[0] if index < 0 else index
