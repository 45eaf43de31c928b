"""Adding a label image whose levels match those of its image, and deleting one.

The list in the group "labels" names a label image only while it is whole.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard.errors import MissingMemberError
from pyshard.format.boxes import Shape
from pyshard.format.codecs.new_codecs import is_auto
from pyshard.jobs.job import JobOptions
from pyshard.nodes import lookup
from pyshard.nodes.drafts import NewTree
from pyshard.ome.labels import check_not_averaged, label_list, label_names, label_node
from pyshard.ome.node import ImageNode
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.spec import axes, geometry, labels, namespace
from pyshard.ome.writing import changes, images, updates
from pyshard.ome.writing.images import ArrayOptions, Design
from pyshard.ome.writing.sources import Pixels


class LabelOptions(NamedTuple):
    """The user's options for a label image. They are not checked yet."""

    axes: Sequence[str] | None
    level: int | None
    method: str
    colors: Mapping[int, Sequence[int]] | None
    properties: Mapping[int, Mapping[str, Any]] | None
    attributes: Mapping[str, Any] | None


def _check_name(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"the name of a label image must be a string, not {name!r}")
    if lookup.is_reserved(name) or "/" in name or namespace.member_path(name) != name:
        raise ValueError(f"{name!r} cannot be the name of a label image")


def _of_integers(pixels: Pixels) -> Pixels:
    if pixels.dtype.kind not in "biu":
        raise TypeError(f"labels must be integers, not {pixels.dtype}")
    return pixels._replace(dtype=np.dtype("uint8")) if pixels.dtype.kind == "b" else pixels


def _checked_level(image: Pyramid, level: Any) -> int:
    if not hasattr(level, "__index__"):
        raise TypeError(f"level must be an integer, not {level!r}")
    if not -len(image) <= operator.index(level) < len(image):
        raise ValueError(f"level {level} is out of range: the image has {len(image)}")
    return operator.index(level) % len(image)


def empty_pixels(image: Pyramid, dtype: Any, options: LabelOptions) -> Pixels:
    shape = image.level_shape(0 if options.level is None else _checked_level(image, options.level))
    dims = labels.dimensions(image.axes, options.axes, None)
    return Pixels.empty([shape[dim] for dim in dims], dtype)


def _first_level(image: Pyramid, shape: Shape, dims: list[int], given: int | None) -> int:
    """The image's level that labels of this shape lie on. They may be flat along any axis."""
    levels = range(len(image)) if given is None else [_checked_level(image, given)]
    known = image.level_shapes()
    shapes = {level: tuple(known[level][dim] for dim in dims) for level in levels}
    for level, lengths in shapes.items():
        if all(own in (1, length) for own, length in zip(shape, lengths, strict=True)):
            return level
    listed = " or ".join(map(str, shapes.values()))
    raise ValueError(f"labels of shape {shape} do not fit the image's {listed}")


def _design(
    image: Pyramid, name: str, pixels: Pixels, dims: list[int], level: int, options: LabelOptions
) -> Design:
    """The image's own shapes and coordinates from `level` on, along the labels' axes."""
    version, full = image.node.version_to_write(), image.level_shapes()[level:]
    first = tuple(full[0][dim] for dim in dims)
    found = axes.from_user([image.axes[dim] for dim in dims], None, len(dims))
    if axes.stored_order(found) != tuple(range(len(dims))):
        raise ValueError(f"{image.node.where}: its axes are not in the order that labels must have")
    is_flat = [own != length for own, length in zip(pixels.shape, first, strict=True)]
    shapes = [
        tuple(1 if flat else shape[dim] for dim, flat in zip(dims, is_flat, strict=True))
        for shape in full
    ]
    placements = [each.picked(dims) for each in image.inferred_placements()[level:]]
    if (
        level
    ):  # the specification asks for as many levels as the image has, so the last step repeats
        last = image.steps()[-1]
        ratios = last.factors or [2 if ratio > 1 else 1 for ratio in last.placement.scale]
        factors = [tuple(ratios[dim] for dim in dims)] * level
        shapes += geometry.shapes(shapes[-1], factors)[1:]
        placements += geometry.placements(placements[-1], factors, options.method)[1:]
    steps = geometry.steps_between(found, shapes, placements)
    ome = {"image-label": labels.image_label(version, options.colors, options.properties)}
    return Design(
        version, name, found, shapes, placements, steps, options.method, ome, options.attributes
    )


def _prepare(
    image: Pyramid,
    name: str,
    pixels: Pixels,
    options: LabelOptions,
    arrays: ArrayOptions,
    run: JobOptions,
) -> tuple[NewTree, int]:
    """Checks the arguments, and stores nothing. Also returns the image's level that they lie on."""
    image.check_finished()
    label_names(image.node)  # a broken list must fail before the pixels are written
    names = pixels.names
    told = axes.among(names, image.axes) if names and options.axes is None else options.axes
    dims = labels.dimensions(image.axes, told, len(pixels.shape))
    if names:
        axes.check_order([image.axes[dim].name for dim in dims], names)
    order = sorted(range(len(dims)), key=dims.__getitem__)
    pixels, dims = _of_integers(pixels).transposed(order), sorted(dims)
    level = _first_level(image, pixels.shape, dims, options.level)
    design, label = _design(image, name, pixels, dims, level, options), label_node(image.node, name)
    if is_auto(arrays.compressors):  # a shuffle breaks up the long runs that labels have
        arrays = arrays._replace(compressors="zstd")
    new = images.from_design(label.cache, label.path, pixels, design, arrays.transposed(order), run)
    return new.change(), level


def write(
    node: ImageNode,
    name: str,
    pixels_for: Callable[[Pyramid], Pixels],
    options: LabelOptions,
    arrays: ArrayOptions,
    run: JobOptions,
) -> None:
    node.check_writable()
    _check_name(name)
    label, listed = label_node(node, name), label_list(node)
    check_not_averaged(label, options.method)

    def prepare(image: Pyramid) -> tuple[NewTree, int]:
        return _prepare(image, name, pixels_for(image), options, arrays, run)

    def add_to_list(level: int) -> None:
        image = node.fresh()
        version = image.version_to_write()
        updates.finish(image)
        updates.align(image, name, level)  # with the updates that came while it was written
        changes.update(listed, lambda old: labels.with_name(old, version, name))

    def add() -> None:
        if name in label_names(node.fresh()):
            # The new one is visible at once, so it waits for updates. Later ones are refused.
            changes.turn_on(node).run(lambda: updates.finish(node.fresh()))
        change, level = prepare(Pyramid(node.fresh()))
        changes.put(node.cache, label.path, change)
        changes.turn_on(node).run(lambda: add_to_list(level))

    prepare(Pyramid(node.fresh()))  # bad arguments must leave nothing behind
    changes.ensure_group(node.cache, listed.path)
    changes.as_job(label, add)


def delete(node: ImageNode, name: str) -> None:
    node.check_writable()
    if not isinstance(name, str) or name not in label_names(node.fresh()):
        raise MissingMemberError(f"{node.where}: it lists no label image {name!r}")
    cache, label = node.cache, label_node(node, name)
    version = "0.4" if cache.zarr_format == 2 else "0.5"
    changes.check_no_link_to(cache, label.path)

    def remove() -> None:
        # The list exists, so it stays where it is, whatever the version.
        changes.update(label_list(node), lambda old: labels.without_name(old, version, name))
        changes.delete(cache, label.path)

    if label.store.is_link:  # only the link goes, so what it leads to is not claimed
        remove()
    else:
        changes.as_job(label, remove)
