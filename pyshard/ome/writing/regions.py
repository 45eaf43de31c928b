"""Refreshes what depends on some regions of an image's first level."""

from __future__ import annotations

import itertools
from typing import Any

from pyshard.arrays import Array, engine_of
from pyshard.engine.copying.kernels import check_method
from pyshard.errors import UnsupportedError
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.hierarchy import resizing
from pyshard.jobs import refreshing
from pyshard.ome.labels import check_not_averaged, is_labels
from pyshard.ome.node import ImageNode
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.spec.geometry import Step
from pyshard.ome.writing.images import RunOptions
from pyshard.ome.writing.sources import level_transfer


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


def _grow(level: Array, shape: Shape, step: Step) -> list[Box]:
    """Returns the new parts, with the blocks that were cut off at the old edge."""
    old = level.shape
    if old == shape:
        return []
    resizing.resize(engine_of(level), shape, only_grow=True)
    level.refresh()
    starts = [max(n - (ratio > 1), 0) for n, ratio in zip(old, step.placement.scale, strict=True)]
    return [
        tuple(range(starts[dim] * (other == dim), length) for other, length in enumerate(shape))
        for dim in range(len(shape))
        if shape[dim] > old[dim]
    ]


def refresh(node: ImageNode, region: Any, method: str | None, run: RunOptions) -> None:
    node.check_writable()
    runner = run.runner(node.cache)
    image = Pyramid(node.fresh())
    image.check_finished()
    steps, levels = image.steps(), image[:]
    changed, extents, shapes = _boxes(region, levels[0].shape), [levels[0].shape], []
    method = method or image.usual_method()
    if is_labels(image.node):
        check_not_averaged(node, method)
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

    for number, (step, shape) in enumerate(zip(steps, shapes, strict=True)):
        changed = [step.dependents(box) for box in changed if boxes.size_of(box)]
        changed += _grow(levels[number + 1], shape, step)
        changed = list({boxes.overlap(box, boxes.whole(extents[number + 1])) for box in changed})
        fine, coarse = map(engine_of, levels[number : number + 2])
        transfer = level_transfer(fine, coarse, step, extents[number], method, runner)
        refreshing.refresh(transfer, changed, runner)
