"""The list of an image's label images, and their "image-label" metadata."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from pyshard.format.documents import Document, field, plain_attributes
from pyshard.ome.spec.axes import Axis
from pyshard.ome.spec.namespace import member_path, objects, ome_part, own_version, with_ome

_VALUE = "label-value"

# By label value. None removes what a value has.
ColorsLike = Mapping[int, Sequence[int] | None]
PropertiesLike = Mapping[int, Mapping[str, Any] | None]
Changes = dict[str, dict[int, Document | None]]  # to the lists "colors" and "properties"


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


def _rgba(color: Any) -> list[int]:
    with contextlib.suppress(TypeError):
        values = [operator.index(value) for value in color]
        if len(values) in (3, 4) and all(0 <= value <= 255 for value in values):
            return [*values, 255][:4]
    raise ValueError(f"a color is RGB or RGBA, each an integer from 0 to 255, not {color!r:.100}")


def from_user(colors: ColorsLike | None, properties: PropertiesLike | None) -> Changes:
    if not isinstance(colors, Mapping | None) or not isinstance(properties, Mapping | None):
        raise TypeError("colors and properties are mappings with label values as keys")

    def value_of(key: Any) -> int:
        if not hasattr(key, "__index__"):
            raise TypeError(f"a label value must be an integer, not {key!r:.100}")
        return operator.index(key)

    found: Changes = {}
    if colors:
        pairs = colors.items()
        found["colors"] = {value_of(k): c if c is None else {"rgba": _rgba(c)} for k, c in pairs}
    if properties:
        found["properties"] = {
            value_of(key): each if each is None else plain_attributes(each)
            for key, each in properties.items()
        }
    return found


def _value_in(entry: Document) -> int | None:
    value = entry.get(_VALUE)
    return int(value) if isinstance(value, int | float) and value % 1 == 0 else None


def merged(document: Document, changes: Changes) -> Document:
    """An "image-label" with these changes. The specification allows no empty list."""
    new = dict(document)
    for key, changed in changes.items():
        old = objects(document, key, [])
        listed = set(map(_value_in, old))
        new[key] = []
        for entry in old + [{_VALUE: value} for value in changed if value not in listed]:
            if (value := _value_in(entry)) is None or value not in changed:
                new[key].append(entry)
            elif (change := changed[value]) is not None:
                new[key].append(entry | change | {_VALUE: value})
        if not new[key]:
            del new[key]
    return new


def image_label(
    version: str, colors: ColorsLike | None, properties: PropertiesLike | None
) -> Document:
    own = own_version(version) | {"source": {"image": "../../"}}
    return merged(own, from_user(colors, properties))


def properties(ome: Document) -> dict[int, Document]:
    """Those of each valid value."""
    return {
        value: {key: each for key, each in entry.items() if key != _VALUE}
        for entry in objects(field(ome, "image-label", dict, {}), "properties", [])
        if (value := _value_in(entry)) is not None
    }


def colors(ome: Document) -> dict[int, tuple[int, ...]]:
    """The RGBA of each value that has a valid one."""
    found = {}
    for entry in objects(field(ome, "image-label", dict, {}), "colors", []):
        if (value := _value_in(entry)) is not None:
            with contextlib.suppress(ValueError):
                found[value] = tuple(_rgba(entry.get("rgba")))
    return found
