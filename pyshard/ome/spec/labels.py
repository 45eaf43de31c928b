"""The list of an image's label images, and their "image-label" metadata."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from pyshard.format.documents import Document, field, plain_attributes
from pyshard.ome.spec.axes import Axis
from pyshard.ome.spec.namespace import member_path, objects, ome_part, own_version, with_ome


def names(attributes: Document) -> dict[str, None]:
    """From those of the group "labels"."""
    return dict.fromkeys(map(member_path, field(ome_part(attributes), "labels", list, [])))


def with_name(attributes: Document, version: str, name: str) -> Document:
    if name in names(attributes):
        return attributes
    listed = field(ome_part(attributes), "labels", list, [])
    return with_ome(attributes, version, {"labels": [*listed, name]})


def without_name(attributes: Document, version: str, name: str) -> Document:
    listed = field(ome_part(attributes), "labels", list, [])
    kept = [each for each in listed if member_path(each) != name]
    return with_ome(attributes, version, {"labels": kept})


def dimensions(axes: Sequence[Axis], given: Sequence[str] | None, ndim: int | None) -> list[int]:
    """For each dimension of a user's labels, the image's. By default, all but the channels'."""
    known = [axis.name for axis in axes]
    if given is not None:
        dims = [known.index(name) for name in given if name in known]
        if len(set(dims)) != len(list(given)) or ndim not in (None, len(dims)):
            raise ValueError(f"axes must name each dimension as one of the image's {known}")
        return dims
    for dims in (
        [dim for dim, axis in enumerate(axes) if axis.type != "channel"],
        list(range(len(axes))),
        [dim for dim, axis in enumerate(axes) if axis.type == "space"],
    ):
        if ndim in (None, len(dims)):
            return dims
    raise ValueError(f"say in axes which of the image's {known} the {ndim} dimensions are")


def _rgba(color: Sequence[int]) -> list[int]:
    values = [operator.index(value) for value in color]
    if len(values) not in (3, 4) or not all(0 <= value <= 255 for value in values):
        raise ValueError(f"a color is RGB or RGBA, each from 0 to 255, not {color!r}")
    return [*values, 255][:4]


def image_label(
    version: str,
    colors: Mapping[int, Sequence[int]] | None,
    properties: Mapping[int, Mapping[str, Any]] | None,
) -> Document:
    if not isinstance(colors, Mapping | None) or not isinstance(properties, Mapping | None):
        raise TypeError("colors and properties are mappings with label values as keys")
    document = own_version(version) | {"source": {"image": "../../"}}
    if colors:
        document["colors"] = [
            {"label-value": operator.index(value), "rgba": _rgba(color)}
            for value, color in colors.items()
        ]
    if properties:
        document["properties"] = [
            plain_attributes(each) | {"label-value": operator.index(value)}
            for value, each in properties.items()
        ]
    return document


def colors(ome: Document) -> dict[int, list[int]]:
    """The RGBA of each value that has a valid one."""
    found = {}
    for entry in objects(field(ome, "image-label", dict, {}), "colors", []):
        try:
            found[operator.index(entry["label-value"])] = _rgba(entry["rgba"])
        except (KeyError, TypeError, ValueError):
            continue
    return found
