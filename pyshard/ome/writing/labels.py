"""Adding a label image that matches its image level for level, and deleting one.

The list in the group "labels" names a label image only while it is whole.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyshard.errors import MissingMemberError
from pyshard.format.new_codecs import is_auto
from pyshard.hierarchy import finding
from pyshard.ome.pyramid import StoredImage
from pyshard.ome.spec import axes, geometry, labels, namespace
from pyshard.ome.writing import images, updates
from pyshard.ome.writing.images import ArrayOptions, Design, RunOptions
from pyshard.ome.writing.sources import Pixels


class LabelOptions(NamedTuple):
    """A user's, unchecked."""

    axes: Sequence[str] | None
    method: str
    colors: Mapping[int, Sequence[int]] | None
    properties: Mapping[int, Mapping[str, Any]] | None
    attributes: Mapping[str, Any] | None


def without_mean(method: str) -> str:
    if method != "mean":
        return method
    warnings.warn("the mean of label values is no label, so 'mode' is used", stacklevel=4)
    return "mode"


def _check_name(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"the name of a label image must be a string, not {name!r}")
    if finding.is_reserved(name) or "/" in name or namespace.member_path(name) != name:
        raise ValueError(f"{name!r} cannot be the name of a label image")


def _of_integers(pixels: Pixels) -> Pixels:
    if pixels.dtype.kind not in "biu":
        raise TypeError(f"labels must be integers, not {pixels.dtype}")
    return pixels._replace(dtype=np.dtype("uint8")) if pixels.dtype.kind == "b" else pixels


def empty_pixels(image: StoredImage, dtype: Any, names: Sequence[str] | None) -> Pixels:
    image.reload()
    shape = image.level_shape(0)
    return Pixels.empty([shape[dim] for dim in labels.dimensions(image.axes, names, None)], dtype)


def _design(
    image: StoredImage, name: str, pixels: Pixels, dims: list[int], options: LabelOptions
) -> Design:
    """The image's own shapes and coordinates, along the labels' axes."""
    version, full = image.version_to_write(), image.level_shapes()
    first = tuple(full[0][dim] for dim in dims)
    if any(own not in (1, length) for own, length in zip(pixels.shape, first, strict=True)):
        raise ValueError(f"labels of shape {pixels.shape} do not fit the image's {first}")
    found = axes.from_user([image.axes[dim] for dim in dims], None, len(dims))
    if axes.stored_order(found) != tuple(range(len(dims))):
        raise ValueError(f"{image.where}: its axes are not in the order that labels must have")
    is_flat = [own != length for own, length in zip(pixels.shape, first, strict=True)]
    shapes = [
        tuple(1 if flat else shape[dim] for dim, flat in zip(dims, is_flat, strict=True))
        for shape in full
    ]
    placed, placements = image.placements(), [image.first_placement()]
    for own, step in zip(placed[1:], image.steps(), strict=True):
        is_told = own is not None and own.scale != placements[-1].scale
        placements.append(own if own and is_told else step.placement.then(placements[-1]))
    placements = [each.picked(dims) for each in placements]
    steps = geometry.steps_between(found, shapes, placements)
    ome = {"image-label": labels.image_label(version, options.colors, options.properties)}
    return Design(
        version, name, found, shapes, placements, steps, options.method, ome, options.attributes
    )


def write(
    image: StoredImage,
    name: str,
    pixels: Pixels,
    options: LabelOptions,
    arrays: ArrayOptions,
    run: RunOptions,
) -> StoredImage:
    image.check_writable()
    image.reload()
    image.check_finished()
    _check_name(name)
    options = options._replace(method=without_mean(options.method))
    dims = labels.dimensions(image.axes, options.axes, len(pixels.shape))
    order = sorted(range(len(dims)), key=dims.__getitem__)
    pixels, dims = _of_integers(pixels).transposed(order), sorted(dims)
    cache, label = image.cache, image.label(name)
    design = _design(image, name, pixels, dims, options)
    if is_auto(arrays.compressors):  # a shuffle breaks up the long runs that labels have
        arrays = arrays._replace(compressors="zstd")
    change = images.change_for(cache, label.path, pixels, design, arrays.transposed(order), run)
    image.label_names()  # a broken list must fail before the pixels are written

    cache.ensure_group(image.labels_path)
    cache.put(label.path, change)
    cache.change_attributes(
        image.labels_path, lambda old: labels.with_name(old, design.version, name)
    )
    updates.align(image, name)
    return label


def delete(image: StoredImage, name: str) -> None:
    image.check_writable()
    cache = image.cache
    cache.reload(image.labels_path)
    if not isinstance(name, str) or name not in image.label_names():
        raise MissingMemberError(f"{image.where}: it lists no label image {name!r}")
    path, version = image.label(name).path, "0.4" if cache.zarr_format == 2 else "0.5"
    cache.check_no_link_to(path)
    # The list exists, so it stays where it is, whatever the version.
    cache.change_attributes(image.labels_path, lambda old: labels.without_name(old, version, name))
    cache.delete(path)
