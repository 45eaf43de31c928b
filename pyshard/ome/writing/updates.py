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
from pyshard.ome.pyramid import StoredImage
from pyshard.ome.spec import channels, multiscales, namespace, notes, transforms
from pyshard.ome.spec.axes import units_from_user
from pyshard.ome.spec.coordinates import Coordinates, moved


class UpdateOptions(NamedTuple):
    """A user's, unchecked. What is None stays as it is."""

    scale: Any
    translation: Any
    units: Any
    channels: Sequence[Any] | None
    name: str | None
    attributes: Mapping[str, Any] | None


def _coordinates(image: StoredImage) -> Coordinates:
    return Coordinates.of(image.axes, image.first_placement())


def _label_targets(
    image: StoredImage, note: Document, old: Coordinates, new: Coordinates
) -> Document:
    """Refuses labels that could not follow."""
    image.cache.reload(image.labels_path)
    targets = {}
    for name in image.label_names():
        label = image.label(name)
        image.cache.reload(label.path)
        now = Coordinates.from_json(note[name]) if name in note else _coordinates(label)
        target, version, attributes = (
            now.following(old, new),
            label.version_to_write(),
            label.attributes,
        )
        with label.located():
            moved(attributes, version, label.axes, target)
        targets[name] = target.to_json()
    return targets


def _move_label(image: StoredImage, name: str) -> None:
    label = image.label(name)
    version, label_axes = label.version_to_write(), label.axes

    def change(old: Document) -> Document:
        image.cache.reload(image.path)  # only now, so that an update that began later wins
        note = notes.read(image.attributes, notes.UPDATE) or {}
        if name not in note:
            return old
        return moved(old, version, label_axes, Coordinates.from_json(note[name]))

    label.change(change)


def _finish(image: StoredImage) -> None:
    attributes = image.attributes
    with image.located():
        note = notes.read(attributes, notes.UPDATE)
    if note is None:
        return
    image.cache.reload(image.labels_path)
    for name in image.label_names().keys() & note.keys():
        _move_label(image, name)
    image.change(
        lambda old: (
            notes.with_note(old, None, notes.UPDATE) if old.get(notes.UPDATE) == note else old
        )
    )


def align(image: StoredImage, name: str) -> None:
    """Makes a label image that was just listed follow the updates that came while it was written.

    It goes through the image's document, so that it takes its turn among updates under way.
    """
    label = image.label(name)
    own = [axis.name for axis in label.axes]

    def change(old: Document) -> Document:
        first = multiscales.parse_first(namespace.ome_part(old))
        found, note = first.axes or image.axes, notes.read(old, notes.UPDATE) or {}
        dims = [dim for dim, axis in enumerate(found) if axis.name in own]
        placement = first.first_placement(len(found)).picked(dims)
        target = Coordinates.of([found[dim] for dim in dims], placement)
        image.cache.reload(label.path)
        if name not in note and _coordinates(label) == target:
            return old
        return notes.with_note(old, note | {name: target.to_json()}, notes.UPDATE)

    image.change(change)
    _finish(image)


def update(image: StoredImage, options: UpdateOptions) -> None:
    image.check_writable()
    image.reload()
    version, image_axes = image.version_to_write(), image.axes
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
    reserved = ("omero", "image-label", "bioformats2raw.layout", notes.JOB, notes.UPDATE)
    added = namespace.user_attributes(options.attributes, *reserved)
    if options.channels is not None:
        count = channels.count_of(image_axes, image.level_shape(0))
        listed, dtype = channels.from_user(options.channels, count), image.level(0).dtype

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
        targets = _label_targets(image, notes.read(old, notes.UPDATE) or {}, before, after)
        return notes.with_note(
            moved(new, version, image_axes, after), targets or None, notes.UPDATE
        )

    image.change(change)
    _finish(image)
    if moves:  # without locks, a label image can be listed between our look and our change
        image.cache.reload(image.labels_path)
        for name in image.label_names().keys() - targets.keys():
            align(image, name)
