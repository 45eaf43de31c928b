"""A stream of frames into arrays: their data first, and then the shapes that show it."""

from __future__ import annotations

import atexit
import math
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from numpy.typing import ArrayLike

from pyshard import threads
from pyshard.engine import claims
from pyshard.engine.base import Engine, WriteScope
from pyshard.engine.claims import Claim, Purpose
from pyshard.engine.member_claims import MemberClaim
from pyshard.engine.stream import frame_metadata
from pyshard.engine.stream.background import Background
from pyshard.engine.stream.budget import Budget
from pyshard.engine.stream.frames import Frames, leading_axes
from pyshard.engine.stream.layers import Growth, Layers
from pyshard.engine.stream.levels import Lower
from pyshard.engine.stream.overflow import Overflow
from pyshard.engine.stream.targets import Target
from pyshard.errors import MissingMemberError
from pyshard.format.boxes import Shape
from pyshard.format.model import MAX_EXTENT
from pyshard.format.sizes import parse_size
from pyshard.format.types.values import exact_values
from pyshard.nodes import array_shape, consolidated
from pyshard.stores import Location
from pyshard.stores.location import run_writes


class Plan(NamedTuple):
    """An array or an image that a stream may fill."""

    engine: Engine
    shown: Callable[[], None]  # is called on the user's thread, after a flush of its frames
    lower: Sequence[Lower] = ()
    order: Shape | None = None  # the axes ahead of a frame's, as they arrive
    metadata_at: Location | None = None
    catches_up: bool = True  # its lower levels, even if it gets no frame

    @property
    def engines(self) -> list[Engine]:
        return [self.engine, *(each.engine for each in self.lower)]

    def frames_of(self, engine: Engine) -> Frames:
        return Frames(engine, self.order or tuple(range(leading_axes(len(engine.object_shape)))))


class _Arrays:
    """The claims on a stream's arrays, and the changes to their shapes."""

    def __init__(self, store: Location, group: Claim | None) -> None:
        self._store, self._group = store, group
        self._claims: dict[Engine, Claim] = {}
        self._changed: dict[Engine, None] = {}  # since their consolidated copies were renewed

    def _is_covered(self, engine: Engine) -> bool:
        """A link may lead out of the group."""
        return self._group is not None and engine.store.place.startswith(self._group.place)

    def include(self, engine: Engine) -> None:
        """From now on, only this stream changes its shape."""
        self._changed[engine] = None  # a killed stream may have left its copies behind
        if not self._is_covered(engine):
            self._claim_of(engine)

    def _claim_of(self, engine: Engine) -> Claim:
        if claim := self._claims.get(engine):
            return claim
        self._changed[engine] = None
        if self._group and self._is_covered(engine):
            member = self._claims[engine] = MemberClaim(engine.store, engine.settings, self._group)
            member.mark()
            return member
        engine.refresh()  # a lock would bring back the folder of a deleted array
        claim = self._claims[engine] = Claim(engine.store, engine.settings, Purpose.STREAM)
        claim.acquire()
        claims.check_not_moving(engine.refresh().node, engine.settings)
        return claim

    def scope(self, engine: Engine, shape: Shape) -> WriteScope:
        return array_shape.scope_of(self._claim_of(engine), shape)._replace(prefer_appending=True)

    def publish(self, engine: Engine, before: int, after: int) -> None:
        rest = engine.metadata.shape[1:]
        array_shape.publish_growth(engine, self._claim_of(engine), (before, *rest), (after, *rest))
        self._changed[engine] = None

    def renew_copies(self) -> None:
        changed, self._changed = list(self._changed), {}
        if changed:
            stores, first = [engine.store for engine in changed], changed[0]
            consolidated.renew_all(stores, first.node.zarr_format, first.settings)

    def release(self) -> None:
        held = list(self._claims.values())
        try:
            if self._group and threads.is_main():
                run_writes(self._store, lambda claim: claim.release(), held)
            else:
                for claim in held:
                    claim.release()
        finally:
            if self._group:
                self._group.release()


class Stream:
    """Takes frames, and stores them in the background. Get one from `Array.stream`,
    `Image.stream` or `Plate.stream`. One thread at a time may use it."""

    def __init__(
        self,
        store: Location,
        plans: Mapping[str | None, Plan | Exception],
        start: int | None,
        memory: int | str | None = None,
        group: Claim | None = None,
    ) -> None:
        """`plans` are by the names that `write` takes. An exception is raised if its name is used.
        The stream takes over the claim on their `group`, if they have one."""
        self._store, self._start, self._plans = store, start, dict(plans)
        self._arrays = _Arrays(store, group)
        self._overflow = Overflow(store)
        self._targets: dict[str | None, Target] = {}
        self._unshown: dict[str | None, Plan] = {}
        self._background: Background | None = None
        self._process, self._has_raised = os.getpid(), False
        try:
            size = None if memory is None else parse_size(memory, "memory")
            usable = self._claim_usable()
            budget = Budget(
                [
                    [(each, plan.frames_of(each)) for each in plan.engines]
                    for plan in usable.values()
                ],
                size,
                self._overflow,
            )
            atexit.register(self.close)
            self._background = Background(budget, self._arrays.renew_copies)
            self._background.start()
            for name, plan in usable.items():
                if plan.catches_up:
                    self._background.catch_up(self._target(name))
        except BaseException:
            if self._background:
                self._background.end()
            self._release()
            raise

    def _claim_usable(self) -> dict[str | None, Plan]:
        """Raises if no plan is."""
        usable = {}
        for name, plan in self._plans.items():
            if isinstance(plan, Plan):
                plan.engine.settings.check_writable(plan.engine.store)
                for engine in plan.engines:
                    self._arrays.include(engine)
                try:
                    _checked_start(self._start, plan.engine)
                    usable[name] = plan
                except (ValueError, IndexError) as error:
                    self._plans[name] = error
        if not usable:
            errors = (each for each in self._plans.values() if isinstance(each, Exception))
            raise next(errors, ValueError(f"{self._store}: it has no image yet; create them first"))
        return usable

    def _target(self, name: str | None) -> Target:
        budget = self._running().budget
        if (plan := self._plans.get(name)) is None:
            if None in self._plans:
                raise ValueError(f"{self._store}: only a plate's stream takes image={name!r}")
            if name is None:
                example = next(iter(self._plans))
                raise ValueError(f"{self._store}: name the frame's image, as in image={example!r}")
            raise MissingMemberError(f"{self._store}: it lists no image {name!r}")
        if isinstance(plan, Exception):
            raise plan
        self._unshown[name] = plan
        if (target := self._targets.get(name)) is None:
            frames = plan.frames_of(plan.engine)
            start = _checked_start(self._start, plan.engine) * frames.per_index
            growth = Growth(self._arrays.scope, self._arrays.publish)
            layers = Layers(plan.engine, frames, start, growth, budget)
            target = self._targets[name] = Target(layers, plan.lower, plan.metadata_at, budget)
        return target

    def _release(self) -> None:
        atexit.unregister(self.close)
        self._overflow.close()
        self._arrays.release()
        self._targets.clear()  # with their buffers

    def _running(self) -> Background:
        if self._background is None or os.getpid() != self._process:
            raise ValueError(f"{self._store}: the stream is closed, or another process's")
        return self._background

    def _use(self, action: Callable[[Background], None]) -> None:
        background = self._running()
        try:
            action(background)
        except BaseException as error:
            self._has_raised |= error is background.failure
            raise

    def _show(self) -> None:
        for plan in self._unshown.values():
            plan.shown()
        self._unshown.clear()

    def write(
        self,
        frames: ArrayLike,
        *,
        image: str | None = None,
        metadata: Mapping[str, object] | None = None,
    ) -> None:
        """Copies one frame or several. It waits only while the buffers are full.

        A plate's stream needs the `image`, such as "A/1/0". `metadata` is a JSON object that an
        image stores for each of these frames, and `Image.frame_metadata` returns.
        """
        target, text = self._target(image), None
        engine, frame = target.layers.engine, target.layers.frames.shape
        given = exact_values(frames, engine.dtype, engine.metadata.fill)
        if given.ndim < len(frame) or given.shape[given.ndim - len(frame) :] != frame:
            raise ValueError(
                f"{engine.store}: a frame has the shape {frame}, and {given.shape} is neither one "
                "nor several of them"
            )
        if metadata is not None:
            if target.metadata is None:
                raise ValueError(
                    f"{engine.store}: an array has no place for metadata; an image has"
                )
            text = frame_metadata.to_text(metadata)
            target.metadata.check_place()
        self._use(lambda background: background.write(target, given.reshape(-1, *frame), text))

    def skip(self, count: int = 1, *, image: str | None = None) -> None:
        """Passes over `count` frames, such as dropped ones, which then read as the fill value.

        A plate's stream needs the `image`, such as "A/1/0".
        """
        target, count = self._target(image), operator.index(count)
        layers = target.layers
        if count < 0 or (layers.given + count) * layers.frames.nbytes > MAX_EXTENT:
            raise ValueError(f"{layers.engine.store}: cannot skip {count} frames")
        self._use(lambda background: background.skip(target, count))

    def flush(self) -> None:
        """Stores every frame that was given, and shows it to other readers."""
        self._use(Background.flush)
        self._show()

    def close(self) -> None:
        """Flushes, and lets others change the arrays' shapes again."""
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
            self._show()
        elif not self._has_raised:
            raise background.failure

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _checked_start(start: int | None, engine: Engine) -> int:
    shape = engine.metadata.shape
    if not shape or not math.prod(shape[1:]):
        raise ValueError(
            f"{engine.store}: a stream needs a first axis to grow, and frames with items: {shape}"
        )
    index = shape[0] if start is None else operator.index(start)
    if not -shape[0] <= index <= shape[0]:
        raise IndexError(
            f"{engine.store}: start {index} would leave a gap: the first axis has {shape[0]} items"
        )
    return index + shape[0] if index < 0 else index
