"""Corrects an image's metadata, and makes its labels follow.

Moving an image takes its turn, and those of its label images. The image then changes in one atomic
step, which also notes where each label image is to lie. The labels go there, and the note is
removed. So the next update finishes one that was killed.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyshard.format.documents import Document, field, plain_attributes
from pyshard.ome.labels import label_names, label_node, label_nodes, seems_labels
from pyshard.ome.node import ImageNode
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.spec import channels, labels, multiscales, namespace, notes, transforms
from pyshard.ome.spec.axes import units_from_user
from pyshard.ome.spec.coordinates import Coordinates, moved
from pyshard.ome.writing import changes


class UpdateOptions(NamedTuple):
    """The user's options, which are not checked yet. What is None stays as it is."""

    scale: Any
    translation: Any
    units: Any
    channels: Sequence[Any] | None
    name: str | None
    attributes: Mapping[str, Any] | None
    colors: labels.ColorsLike | None
    properties: labels.PropertiesLike | None


def _coordinates(image: Pyramid, level: int = 0) -> Coordinates:
    placement = image.inferred_placements()[level] if level else image.first_placement()
    return Coordinates.of(image.axes, placement)


def _label_targets(image: ImageNode, old: Coordinates, new: Coordinates) -> Document:
    """Refuses labels that could not follow."""
    targets = {}
    for name in label_names(image):
        label = Pyramid(label_node(image, name))
        target, version = _coordinates(label).following(old, new), label.node.version_to_write()
        attributes, label_axes = label.node.attributes, label.axes
        with label.node.located():
            moved(attributes, version, label_axes, target)
        targets[name] = target.to_json()
    return targets


def _move(label: ImageNode, target: Coordinates) -> None:
    version, label_axes = label.version_to_write(), Pyramid(label).axes
    changes.update(label, lambda old: moved(old, version, label_axes, target))


def finish(image: ImageNode) -> None:
    """Moves the labels to where the image's note says. The caller has the image's turn."""
    if (note := image.note(notes.UPDATE)) is None:
        return
    for name in label_names(image).keys() & note.keys():
        with image.located():
            target = Coordinates.from_json(note[name])
        _move(label_node(image, name), target)
    changes.update(image, lambda old: notes.with_note(old, None, notes.UPDATE))


def align(image: ImageNode, name: str, level: int) -> None:
    """Puts new labels where that level of their image is now. The caller has the image's turn."""
    label = label_node(image, name)
    own, now = _coordinates(Pyramid(label)), _coordinates(Pyramid(image), level)
    if own != (target := Coordinates({axis: now.get(axis, own[axis]) for axis in own})):
        _move(label, target)


def update(node: ImageNode, options: UpdateOptions) -> None:
    node.check_writable()
    image = node.fresh()
    given = options.scale, options.translation, options.units
    if all(each is None for each in given) and image.note(notes.UPDATE) is None:
        return _change(Pyramid(image), options)

    def move() -> None:
        with contextlib.ExitStack() as turns:
            for label in label_nodes(node.fresh()):
                turns.callback((turn := changes.turn_on(label)).release)
                turn.acquire()
            image = node.fresh()
            finish(image)
            _change(Pyramid(image), options)
            finish(image)

    changes.turn_on(node).run(move)


def _change(image: Pyramid, options: UpdateOptions) -> None:
    version, image_axes = image.node.version_to_write(), image.axes
    names = [axis.name for axis in image_axes]
    place = functools.partial(
        transforms.placement_from_user, options.scale, options.translation, names
    )
    place(transforms.Placement.identity(len(names)))  # a bad value is the caller's fault
    units = units_from_user(options.units, image_axes)
    moves = options.scale is not None or options.translation is not None or bool(units)
    if not isinstance(options.name, str | None):
        raise TypeError(f"name must be a string, not {options.name!r}")
    renamed = {} if options.name is None else plain_attributes({"name": options.name})
    plain_attributes(units)
    reserved = ("omero", "image-label", "bioformats2raw.layout", *notes.KEYS)
    added = namespace.user_attributes(options.attributes, *reserved)
    if options.channels is not None:
        count = channels.count_of(image_axes, image.level_shape(0))
        listed, dtype = channels.from_user(options.channels, count), image[0].dtype
    values = labels.from_user(options.colors, options.properties)
    if values and not seems_labels(image.node):
        raise ValueError(
            f"{image.node.where}: only a label image has colors and properties; update one of its "
            "`labels`, or its `channels`"
        )

    def change(old: Document) -> Document:
        ome = namespace.ome_part(old)
        first = multiscales.parse_first(ome)
        new = multiscales.with_first(old | added, version, first.document | renamed)
        if options.channels is not None:
            omero = channels.merged(field(ome, "omero", dict, {}), listed, dtype)
            new = namespace.with_ome(new, version, {"omero": omero})
        if values:
            own = field(ome, "image-label", dict, labels.image_label(version, None, None))
            new = namespace.with_ome(new, version, {"image-label": labels.merged(own, values)})
        if not moves:
            return new
        before = Coordinates.of(first.axes or image_axes, first.first_placement(len(names)))
        after = before.replaced(place(before.placement(names)), units)
        targets = _label_targets(image.node, before, after)
        return notes.with_note(
            moved(new, version, image_axes, after), targets or None, notes.UPDATE
        )

    changes.update(image.node, change)
