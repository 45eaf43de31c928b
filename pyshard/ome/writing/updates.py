"""Corrects an image's metadata, and makes its labels follow.

The image changes in one atomic step, which also notes where each label image is to lie. The labels
then go there, and the note is removed. So the next update finishes one that was killed, and
updates that overlap leave the labels where the last of them put the image.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyshard.format.documents import Document, field, plain_attributes
from pyshard.ome.labels import label_names, label_node
from pyshard.ome.node import ImageNode
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.spec import channels, multiscales, namespace, notes, transforms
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


def _coordinates(image: Pyramid) -> Coordinates:
    return Coordinates.of(image.axes, image.first_placement())


def _label_targets(node: ImageNode, note: Document, old: Coordinates, new: Coordinates) -> Document:
    """Refuses labels that could not follow."""
    node, targets = node.fresh(), {}
    for name in label_names(node):
        label = Pyramid(label_node(node, name))
        now = Coordinates.from_json(note[name]) if name in note else _coordinates(label)
        target, version = now.following(old, new), label.node.version_to_write()
        attributes, label_axes = label.node.attributes, label.axes
        with label.node.located():
            moved(attributes, version, label_axes, target)
        targets[name] = target.to_json()
    return targets


def _move_label(node: ImageNode, name: str) -> None:
    label = label_node(node, name)
    version, label_axes = label.version_to_write(), Pyramid(label).axes

    def change(old: Document) -> Document:
        note = node.fresh().note(notes.UPDATE) or {}  # only now, so that a later update wins
        if name not in note:
            return old
        return moved(old, version, label_axes, Coordinates.from_json(note[name]))

    changes.update(label, change)


def _finish(node: ImageNode) -> None:
    node = node.fresh()
    if (note := node.note(notes.UPDATE)) is None:
        return
    for name in label_names(node).keys() & note.keys():
        _move_label(node, name)
    changes.update(
        node,
        lambda old: (
            notes.with_note(old, None, notes.UPDATE) if old.get(notes.UPDATE) == note else old
        ),
    )


def align(node: ImageNode, name: str) -> None:
    """Makes a label image that was just listed follow the updates that came while it was written.

    It goes through the image's document, so that it takes its turn among updates under way.
    """

    def change(old: Document) -> Document:
        first, label = multiscales.parse_first(namespace.ome_part(old)), label_node(node, name)
        now = _coordinates(Pyramid(label.fresh()))
        found, note = first.axes or Pyramid(node).axes, notes.read(old, notes.UPDATE) or {}
        dims = [dim for dim, axis in enumerate(found) if axis.name in now]
        placement = first.first_placement(len(found)).picked(dims)
        target = Coordinates.of([found[dim] for dim in dims], placement)
        if name not in note and now == target:
            return old
        return notes.with_note(old, note | {name: target.to_json()}, notes.UPDATE)

    changes.update(node, change)
    _finish(node)


def update(node: ImageNode, options: UpdateOptions) -> None:
    node.check_writable()
    image = Pyramid(node.fresh())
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

    targets: Document = {}

    def change(old: Document) -> Document:
        nonlocal targets
        ome = namespace.ome_part(old)
        first = multiscales.parse_first(ome)
        new = multiscales.with_first(old | added, version, first.document | renamed)
        if options.channels is not None:
            omero = channels.merged(field(ome, "omero", dict, {}), listed, dtype)
            new = namespace.with_ome(new, version, {"omero": omero})
        if not moves:
            return new
        before = Coordinates.of(first.axes or image_axes, first.first_placement(len(names)))
        after = before.replaced(place(before.placement(names)), units)
        targets = _label_targets(node, notes.read(old, notes.UPDATE) or {}, before, after)
        return notes.with_note(
            moved(new, version, image_axes, after), targets or None, notes.UPDATE
        )

    changes.update(node, change)
    _finish(node)
    if moves:  # without locks, a label image can be listed between our look and our change
        for name in label_names(node.fresh()).keys() - targets.keys():
            align(node, name)
