"""Writing a label image that matches its image, level for level."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pyshard.format.documents import Document, field, plain_attributes
from pyshard.hierarchy import finding
from pyshard.ome import arguments, geometry, namespace, new_images, pyramid, pyramid_plan
from pyshard.ome.multiscales import Axis, Placement
from pyshard.stores.location import join

if TYPE_CHECKING:
    from pyshard.ome.image import Image


def _dimensions(axes: Sequence[Axis], given: Sequence[str] | None, ndim: int) -> list[int]:
    """Those of the image that the labels have."""
    names = [axis.name for axis in axes]
    if given is not None:
        dims = [dim for dim, name in enumerate(names) if name in list(given)]
        if [names[dim] for dim in dims] != list(given) or len(dims) != ndim:
            raise ValueError(f"axes must be {ndim} of the image's {names}, in that order")
        return dims
    for dims in (
        list(range(len(axes))),
        [dim for dim, axis in enumerate(axes) if axis.type != "channel"],
        [dim for dim, axis in enumerate(axes) if axis.type == "space"],
    ):
        if len(dims) == ndim:
            return dims
    raise ValueError(f"say in axes which of the image's {names} the {ndim} dimensions are")


def _image_label(
    colors: Mapping[int, Sequence[int]] | None, properties: Mapping[int, Mapping[str, Any]] | None
) -> Document:
    def rgba(color: Sequence[int]) -> list[int]:
        values = [operator.index(value) for value in color]
        if len(values) not in (3, 4) or not all(0 <= value <= 255 for value in values):
            raise ValueError(f"a color is RGB or RGBA, each from 0 to 255, not {color!r}")
        return [*values, 255][:4]

    if not isinstance(colors, Mapping | None) or not isinstance(properties, Mapping | None):
        raise TypeError("colors and properties are mappings with label values as keys")
    document: Document = {"source": {"image": "../../"}}
    if colors:
        document["colors"] = [
            {"label-value": operator.index(value), "rgba": rgba(color)}
            for value, color in colors.items()
        ]
    if properties:
        document["properties"] = [
            plain_attributes(each) | {"label-value": operator.index(value)}
            for value, each in properties.items()
        ]
    return document


def write(
    image: Image,
    name: str,
    data: Any,
    axes: Sequence[str] | None,
    method: str,
    colors: Mapping[int, Sequence[int]] | None,
    properties: Mapping[int, Mapping[str, Any]] | None,
    **options: Any,
) -> str:
    """Returns the path of the label image."""
    namespace.check_can_extend(image)
    pyramid.check_finished(image)
    hierarchy, zarr_format = image._hierarchy, image._hierarchy.zarr_format
    if not isinstance(name, str):
        raise TypeError(f"the name of a label image must be a string, not {name!r}")
    if finding.is_reserved(name) or "/" in name or namespace.member_path(name) != name:
        raise ValueError(f"{name!r} cannot be the name of a label image")
    pixels = new_images.Pixels.of(data)
    if pixels.dtype.kind not in "biu":
        raise TypeError(f"labels must be integers, not {pixels.dtype}")
    if pixels.dtype.kind == "b":
        pixels = pixels._replace(dtype=np.dtype("uint8"))

    dims = _dimensions(image.axes, axes, len(pixels.shape))

    def picked(values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(values[dim] for dim in dims)

    shape = picked(image.levels[0].shape)
    if any(own not in (1, length) for own, length in zip(pixels.shape, shape, strict=True)):
        raise ValueError(f"labels of shape {pixels.shape} do not fit the image's {shape}")
    found = arguments.axes(picked(image.axes), None, len(dims))
    first = Placement(*map(picked, pyramid_plan.first_placement(image, shared=True)))
    existing = pyramid_plan.existing_steps(image)
    if existing is None:
        steps = geometry.plan(pixels.shape, found, first.scale, len(image.levels))
    else:
        steps = list(map(picked, existing))
    label = namespace.own_version(zarr_format) | _image_label(colors, properties)
    design = new_images.Design(name, found, first, steps, method, {"image-label": label})

    def listed(old: Document) -> Document:
        names = field(namespace.ome_part(old), "labels", list, [])
        if name in names:
            return old
        return namespace.with_ome(old, zarr_format, {"labels": [*names, name]})

    image._label_names()  # a broken list must fail before the pixels are written
    group = join(image._path, "labels")
    new_images.store(hierarchy, join(group, name), pixels, design, group, **options)
    hierarchy.change_attributes(group, listed)
    if not image._path:
        hierarchy.renew_copies()
    return join(group, name)
