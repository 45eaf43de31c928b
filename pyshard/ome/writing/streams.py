"""Streams into an image or the images of a plate, which fill the lower levels on their way."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pyshard._native import METHODS
from pyshard.arrays import engine_of
from pyshard.engine.base import Engine
from pyshard.engine.claims import Claim, Purpose
from pyshard.engine.kernels import check_method
from pyshard.engine.stream.frames import leading_axes
from pyshard.engine.stream.levels import Lower
from pyshard.errors import PyshardError, UnsupportedError
from pyshard.format import boxes, marks
from pyshard.format.boxes import Shape
from pyshard.nodes import ownership
from pyshard.nodes.streams import Plan, Stream
from pyshard.ome.cache import DocumentCache
from pyshard.ome.node import ImageNode, OmeNode, attempt
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.spec.plates import PlateModel
from pyshard.ome.writing import changes
from pyshard.stores import Location
from pyshard.stores.location import join

Listing = Callable[[OmeNode[PlateModel]], Iterable[tuple[str, ImageNode | PyshardError]]]


class StreamOptions(NamedTuple):
    """The user's options for a stream. They are not checked yet."""

    start: int | None
    order: str | Sequence[str] | None
    memory: int | str | None


def into_image(node: ImageNode, options: StreamOptions) -> Stream:
    """The image's turn keeps its levels as they were planned for, until the stream has them."""
    turn, stream = changes.turn_on(node), None
    try:
        turn.acquire()  # not `run`, since the stream's claims outlast it
        plan = _plan(Pyramid(node.fresh()), options.order)
        stream = Stream(node.store, {None: plan}, options.start, options.memory)
        turn.check()
    except BaseException:
        if stream:
            stream.close()
        raise
    finally:
        turn.release()
    return stream


def into_plate(node: OmeNode[PlateModel], images_of: Listing, options: StreamOptions) -> Stream:
    """One claim covers all images. One that takes no stream is refused when it gets a frame."""
    store, claim = node.store, changes.turn_on(node, Purpose.STREAM)

    def members() -> list[Location]:
        return [store.child(path) for path in ownership.node_paths(store) if path]

    def plan_for(image: ImageNode | PyshardError) -> Plan | Exception:
        if isinstance(image, PyshardError):
            return image
        try:
            plan = _plan(Pyramid(image), options.order)
            is_ours = image.model.own_method in METHODS
            return plan._replace(catches_up=is_ours and _may_be_behind(plan, claim))
        except (PyshardError, ValueError, TypeError) as error:
            return error

    try:
        claim.acquire(members)
        plate = node.fresh()
        images = dict(images_of(plate))
        _fetch_documents(plate.cache, [e for e in images.values() if isinstance(e, OmeNode)])
        plans: dict[str | None, Plan | Exception] = {p: plan_for(e) for p, e in images.items()}
        return Stream(store, plans, options.start, options.memory, claim)
    except BaseException:
        claim.release()
        raise


def _fetch_documents(cache: DocumentCache, images: list[ImageNode]) -> None:
    """Those of the images, and then of all their levels, in as few round trips as can be."""
    models = cache.map(lambda image: attempt(image.load), images)
    levels = [
        join(image.path, path)
        for image, model in zip(images, models, strict=True)
        if not isinstance(model, PyshardError)
        for path in model.paths
    ]
    cache.map(lambda path: attempt(lambda: cache.array_bytes(path)), levels)


def _may_be_behind(plan: Plan, claim: Claim) -> bool:
    """Whether a killed stream may have left the lower levels so."""

    def is_short(fine: Engine, lower: Lower) -> bool:
        return lower.engine.metadata.shape[0] * lower.factors[0] < fine.metadata.shape[0]

    store = plan.engine.store
    was_killed = store.is_locked(marks.SHAPE_LOCK) if store.has_locks else claim.follows_a_stall
    return bool(plan.lower) and (was_killed or any(map(is_short, plan.engines, plan.lower)))


def _checked_order(image: Pyramid, order: str | Sequence[str] | None) -> Shape | None:
    if order is None:
        return None
    names = [axis.name for axis in image.axes]
    names = names[: leading_axes(len(names))]
    given = [order] if order in names else list(order)
    if len(given) != len(names) or set(given) != set(names) or given[0] != names[0]:
        raise ValueError(
            f"{image.node.where}: order must name each of the axes {names} once, beginning with "
            f"{names[0]!r}, not {order!r}"
        )
    return tuple(map(names.index, given))


def _plan(image: Pyramid, order: str | Sequence[str] | None) -> Plan:
    image.check_finished()
    levels = image[:]
    method, lower = image.usual_method(), []
    check_method(method, levels[0].dtype)
    for step, (fine, coarse) in zip(image.steps(), itertools.pairwise(levels), strict=True):
        factors = step.factors
        if (
            not factors
            or coarse.shape[1:] != boxes.divided_up(fine.shape, factors)[1:]
            or max(factors[:-3], default=1) > 1
            or coarse.dtype.newbyteorder("=") != fine.dtype.newbyteorder("=")
        ):
            raise UnsupportedError(
                f"{coarse.store}: a stream cannot compute it from the level above; call "
                "build_pyramid first, or stream into levels[0] alone"
            )
        lower.append(Lower(engine_of(coarse), factors, method))

    def shown() -> None:
        for level in levels:
            level.refresh()

    metadata_at = image.node.store.child(marks.FRAME_METADATA)
    return Plan(engine_of(levels[0]), shown, lower, _checked_order(image, order), metadata_at)
