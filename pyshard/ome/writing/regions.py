"""Refreshes what depends on some regions of an image's first level."""

from __future__ import annotations

import itertools
import os
from typing import Any

from pyshard.arrays import Array, engine_of
from pyshard.engine.claims import Purpose
from pyshard.engine.kernels import check_method
from pyshard.errors import UnsupportedError
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.documents import Document, field
from pyshard.format.model import shape_field
from pyshard.jobs import refreshes
from pyshard.jobs.job import JobOptions
from pyshard.jobs.runner import Runner
from pyshard.nodes import array_shape
from pyshard.nodes.job_claims import for_refresh
from pyshard.ome.labels import check_not_averaged, is_labels
from pyshard.ome.node import ImageNode
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.spec import notes
from pyshard.ome.spec.geometry import Step
from pyshard.ome.writing import changes
from pyshard.ome.writing.sources import level_source


def _boxes(region: Any, shape: Shape) -> list[Box]:
    """A list of slices and integers is one region, and a list of regions is several."""
    is_several = isinstance(region, list) and (
        not region or any(isinstance(part, tuple | list) for part in region)
    )
    return [boxes.around(each, shape) for each in (region if is_several else [region])]


def _refusal(image: Pyramid, cause: str) -> UnsupportedError:
    return UnsupportedError(
        f"{image.node.where}: {cause}, so no region of its levels can be refreshed; build the "
        "pyramid again, without a region"
    )


def _grown_shape(image: Pyramid, step: Step, extent: Shape, shape: Shape) -> Shape:
    """What a level needs now that the one above holds `extent`. It may be rounded down."""
    grown = []
    for axis, ratio, above, length, covered in zip(
        image.axes, step.placement.scale, extent, shape, step.covered(extent), strict=True
    ):
        is_regular = step.factors is not None or ratio == 1
        if not is_regular or length >= above // round(ratio):
            grown.append(length)
        elif axis.type != "space" or image.node.model.own_method:
            grown.append(covered)
        else:  # it has grown or the scales are wrong, and nothing tells which
            raise _refusal(image, f"along {axis.name}, a level is shorter than its scale implies")
    return tuple(grown)


def _check_padding(image: Pyramid, step: Step, above: Shape, level: Array) -> None:
    """Writers pad a level to whole chunks. Any other excess means that the scales are wrong."""
    for axis, length, chunk, covered in zip(
        image.axes, level.shape, level.chunks, step.covered(above), strict=True
    ):
        if axis.type == "space" and length > covered and length % chunk:
            raise _refusal(image, f"along {axis.name}, a level is longer than its scale implies")


def _grow(level: Array, old: Shape, shape: Shape, step: Step) -> list[Box]:
    """Returns the parts beyond `old`, with the blocks that were cut off at its edge."""
    if level.shape != shape:
        array_shape.resize(engine_of(level), shape, only_grow=True)
        level.refresh()
    starts = [max(n - (ratio > 1), 0) for n, ratio in zip(old, step.placement.scale, strict=True)]
    return [
        tuple(range(starts[dim] * (other == dim), length) for other, length in enumerate(shape))
        for dim in range(len(shape))
        if shape[dim] > old[dim]
    ]


class _Growth:
    """Lower levels that have grown show the fill value until they are computed. So the image has a
    note meanwhile, with the shapes that were complete, and any later refresh goes on from those."""

    def __init__(self, image: Pyramid, shapes: list[Shape]) -> None:
        self._node, self._run = image.node, os.urandom(8).hex()
        self.complete = [level.shape for level in image[1:]]
        self._is_needed = bool(shapes) and (self.complete != shapes or image.node.is_unfinished)
        if self._is_needed:  # the claim is refused during a stream, before anything is noted
            for_refresh(engine_of(image[1]), lambda _: changes.update(self._node, self._noted))

    def _noted(self, old: Document) -> Document:
        paths = self._node.model.paths[1:]
        earlier = field(notes.read(old, notes.GROWTH) or {}, "shapes", dict, {})
        self.complete = [
            tuple(map(min, shape, shape_field(earlier, path, 0, len(shape))))
            if path in earlier
            else shape
            for path, shape in zip(paths, self.complete, strict=True)
        ]
        shapes = dict(zip(paths, map(list, self.complete), strict=True))
        return notes.with_note(old, {"shapes": shapes, "run": self._run}, notes.GROWTH)

    def _finished(self, old: Document) -> Document:
        """A refresh that began later has taken the note over, and removes it when it is done."""
        is_ours = (notes.read(old, notes.GROWTH) or {}).get("run") == self._run
        return notes.with_note(old, None, notes.GROWTH) if is_ours else old

    def finish(self) -> None:
        if self._is_needed:
            changes.update(self._node, self._finished)


def refresh(node: ImageNode, region: Any, method: str | None, run: JobOptions) -> None:
    turn = changes.turn_on(node, Purpose.REFRESH)
    runner = changes.runner(node.cache, run)
    turn.run(lambda: _refresh(Pyramid(node.fresh()), region, method, runner))


def _refresh(image: Pyramid, region: Any, method: str | None, runner: Runner) -> None:
    if image.node.note() is not None:  # that of a refresh is no obstacle
        image.check_finished()
    steps, levels = image.steps(), image[:]
    changed, extents, shapes = _boxes(region, levels[0].shape), [levels[0].shape], []
    method = method or image.usual_method()
    if is_labels(image.node):
        check_not_averaged(image.node, method)
    check_method(method, levels[0].dtype)
    if len({level.dtype.newbyteorder("=") for level in levels}) > 1:
        raise _refusal(image, "its levels differ in type")
    if not is_labels(image.node) and not all(step.factors for step in steps):
        raise _refusal(image, "its levels are shifted, or not whole factors of space apart")
    for step, (above, level) in zip(steps, itertools.pairwise(levels), strict=True):
        if step.factors and not image.node.model.own_method:
            _check_padding(image, step, above.shape, level)
        shapes.append(_grown_shape(image, step, extents[-1], level.shape))
        extents.append(tuple(map(min, step.covered(extents[-1]), shapes[-1])))

    growth = _Growth(image, shapes)
    for number, (step, shape) in enumerate(zip(steps, shapes, strict=True)):
        changed = [step.dependents(box) for box in changed if boxes.size_of(box)]
        changed += _grow(levels[number + 1], growth.complete[number], shape, step)
        changed = list({boxes.overlap(box, boxes.whole(extents[number + 1])) for box in changed})
        fine, coarse = map(engine_of, levels[number : number + 2])
        source = level_source(
            fine,
            coarse.metadata,
            step,
            extents[number],
            method,
            runner.memory,
            image.node.model.skips_fill,
        )
        refreshes.refresh(source, coarse, changed, runner)
    growth.finish()
