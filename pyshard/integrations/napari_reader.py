"""napari's reader: it turns OME-Zarr and Zarr arrays into layers, and reads no pixels.

napari slices a level in several steps, and converts only the last result. So its data must be
views: an Array would read all that the first step selects.
"""

from __future__ import annotations

import functools
import itertools
import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pyshard import api, ome
from pyshard.arrays import Array
from pyshard.errors import NotFoundError, PyshardError, UnsupportedError
from pyshard.format import boxes
from pyshard.integrations.mosaics import Cell, Mosaic
from pyshard.ome.labels import seems_labels
from pyshard.ome.node import attempt
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.spec import channels, units
from pyshard.ome.spec.channels import Channel
from pyshard.ome.spec.coordinates import Coordinates, Ruler
from pyshard.ome.spec.transforms import Placement
from pyshard.views import LazyView

T = TypeVar("T")
Layer = tuple[Any, dict[str, Any], str]  # its data, the options of napari's add_image, its type
Opened = Array | ome.Image | ome.Plate | ome.Well | ome.Collection

MOST_LAYERS = 64  # of one image; more channels are a spectrum, and get a slider
MOST_SERIES = 64
LARGEST_PLANE = 1 << 28  # pixels of the last level, all of which napari reads
THINNED_PLANE = 1 << 22
OTHER_LABELS = (0.6, 0.6, 0.6, 1.0)  # napari has one colour for all values that are not listed


def get_reader(path: Any) -> Callable[[Any], list[Layer]] | None:
    """Returns None for what is not ours. What is ours but broken is for `read` to explain."""
    try:
        found = _open(path)
    except PyshardError as error:
        return None if isinstance(error, NotFoundError) else read
    except (ValueError, TypeError):
        return None
    is_no_image = isinstance(found, Array) and (found.ndim < 2 or found.dtype.kind not in "biuf")
    return None if is_no_image else read


def read(path: Any) -> list[Layer]:
    found = _open(path)
    if isinstance(found, Array):
        return [_array_layer(found)]
    if isinstance(found, ome.Image):
        return _image_with_labels(found, found.name)
    if isinstance(found, ome.Collection):
        return _series(found)
    if isinstance(found, ome.Plate):
        return _mosaic(found, found.name, _first_fields(found))
    fields = list(found.images.values())
    if len(fields) == 1:
        return _image_with_labels(fields[0], None)
    return _mosaic(found, None, dict(zip(_square(len(fields)), fields, strict=False)))


def _open(path: Any) -> Opened:
    if isinstance(path, list | tuple):
        (path,) = path  # a stack of several is not ours
    path = os.fspath(path)
    try:
        return ome.open(path)
    except NotFoundError:
        return api.open_array(path)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def _unless_broken(found: Iterable[T | PyshardError]) -> list[T]:
    """One broken member should not hide all the others."""
    whole = []
    for each in found:
        if isinstance(each, PyshardError):
            _warn(f"not shown: {each}")
        else:
            whole.append(each)
    return whole


# Levels


def _view(array: Array) -> LazyView:
    """In a type that napari can draw."""
    if array.ndim < 2 or array.dtype.kind not in "biuf" or not array.size:
        raise UnsupportedError(
            f"{array.store}: napari cannot show the shape {array.shape} of type {array.dtype}"
        )
    return array.lazy.astype("u1" if array.dtype.kind == "b" else array.dtype.newbyteorder("="))


def _levels(image: Pyramid) -> list[LazyView]:
    """napari places levels by their shapes alone. So padding is cut off, and a level is left out
    if it has not grown with the one above."""
    if image.node.is_unfinished:
        return [_view(image[0])]
    first, *lower = image[:]
    views, steps = [_view(first)], attempt(image.steps)
    for number, level in enumerate(lower):
        extent = level.shape
        if not isinstance(steps, PyshardError) and (factors := steps[number].factors):
            above = views[-1].shape
            if any(own < n // by for own, n, by in zip(level.shape, above, factors, strict=True)):
                break
            extent = boxes.divided_up(above, factors)
        if not level.size or level.ndim != first.ndim:
            break
        views.append(_view(level)[tuple(map(slice, extent))])
    return views


def _data(levels: Sequence[Any], **options: Any) -> tuple[Any, dict[str, Any]]:
    """napari takes only levels that shrink. One that would not fit in memory gets thinned ones."""
    kept = [levels[0], *(low for high, low in itertools.pairwise(levels) if low.size < high.size)]
    if math.prod(kept[-1].shape[-2:]) > LARGEST_PLANE:
        while math.prod(kept[-1].shape[-2:]) > THINNED_PLANE:
            kept.append(kept[-1][..., ::2, ::2])
    return kept if len(kept) > 1 else kept[0], options | {"multiscale": len(kept) > 1}


def _array_layer(array: Array) -> Layer:
    data, options = _data([_view(array)], rgb=False, metadata={"pyshard": array})
    if (names := array.dimension_names) and all(names):
        options["axis_labels"] = names
    return data, options, "image"


# Images


class _Picture(NamedTuple):
    """An image, or a mosaic of several. Making one fetches all the documents that it needs."""

    levels: list[Any]
    rulers: list[tuple[str, Ruler]]  # for each axis
    channel_dim: int | None
    channels: tuple[Channel, ...]

    @classmethod
    def of(cls, image: ome.Image) -> _Picture:
        pyramid = Pyramid(image._node)
        axes, levels = pyramid.axes, _levels(pyramid)
        pyramid.level_shape(0)  # it must have an axis for each dimension
        try:
            placement = pyramid.first_placement()
        except UnsupportedError as error:
            _warn(f"shown in pixels: {error}")
            placement, axes = (
                Placement.identity(len(axes)),
                tuple(a._replace(unit=None) for a in axes),
            )
        rulers = [
            (axis.name, Ruler(scale or 1.0, at, _known_unit(axis.unit)))
            for axis, scale, at in zip(axes, *placement, strict=True)
        ]
        dim = channels.dimension_of(axes)
        if dim is not None and (len(axes) < 3 or levels[0].shape[dim] > MOST_LAYERS):
            dim = None
        if dim is not None:
            levels = [each for each in levels if each.shape[dim] == levels[0].shape[dim]]
        return cls(levels, rulers, dim, pyramid.channels)

    def split(self) -> list[_Picture]:
        """One for each channel, without that axis."""
        if (dim := self.channel_dim) is None:
            return [self._replace(channels=self.channels if len(self.channels) == 1 else ())]
        return [
            _Picture(
                [level[(slice(None),) * dim + (number,)] for level in self.levels],
                self.rulers[:dim] + self.rulers[dim + 1 :],
                None,
                self.channels[number : number + 1],
            )
            for number in range(self.levels[0].shape[dim])
        ]

    def layer(self, kind: str, source: Opened, options: dict[str, Any]) -> Layer:
        names, rulers = zip(*self.rulers, strict=True)
        scale, translate, known = zip(*rulers, strict=True)
        place = {"axis_labels": names, "scale": scale, "translate": translate, "units": known}
        return *_data(self.levels, metadata={"pyshard": source}, **place, **options), kind


def _known_unit(unit: str | None) -> str | None:
    """napari refuses a layer with a unit that it does not know."""
    unit = units.spelled(unit)
    return unit if unit in units.METERS or unit in units.SECONDS else None


def _numbered(name: str | None, number: int, count: int) -> str | None:
    return name if count == 1 else f"{name or 'channel'} [{number}]"


def _image_layers(picture: _Picture, source: Opened, name: str | None) -> list[Layer]:
    layers, parts = [], picture.split()
    for number, part in enumerate(parts):
        (channel,) = part.channels or [Channel(None, None, None, True)]
        color = channels.hex_color(channel.color) or channels.default_color(number, len(parts))
        options: dict[str, Any] = {
            "name": channel.label or _numbered(name, number, len(parts)),
            "colormap": "gray" if color.upper() == "FFFFFF" else f"#{color}",
            "visible": channel.active,
            "blending": "additive" if len(parts) > 1 else None,
            "rgb": False,
        }
        if (limits := channels.declared_range(channel)) is not None:
            options["contrast_limits"] = sorted(limits)
        layers.append(part.layer("image", source, options))
    return layers


def _image_with_labels(image: ome.Image, name: str | None) -> list[Layer]:
    if seems_labels(image._node):
        return _label_layers(image, name, None)
    picture = _Picture.of(image)
    (names,) = _unless_broken([attempt(image.labels.items)]) or [{}.items()]
    under = picture.split()[0]
    found = [attempt(functools.partial(_label_layers, each, own, under)) for own, each in names]
    return [*_image_layers(picture, image, name), *itertools.chain(*_unless_broken(found))]


# Labels


def _laid_over(labels: _Picture, image: _Picture) -> _Picture:
    """napari matches axes by their place from the end, so labels get those that they lack. Along
    an axis where they are flat, they cover the whole image."""
    own, names = Coordinates(labels.rulers), [name for name, _ in image.rulers]
    if [name for name in names if name in own] != [name for name, _ in labels.rulers]:
        return labels
    first = names.index(labels.rulers[0][0])
    key = tuple(slice(None) if name in own else None for name in names[first:])
    levels, rulers = [level[key] for level in labels.levels], []
    for (name, outer), full, length in zip(
        image.rulers[first:], image.levels[0].shape[first:], levels[0].shape, strict=True
    ):
        ruler = own.get(name, outer)
        if length == 1 and ruler == outer:
            centre = outer.translation + outer.scale * (full - 1) / 2
            ruler = Ruler(outer.scale * full, centre, outer.unit)
        rulers.append((name, ruler._replace(unit=ruler.unit or outer.unit)))
    return labels._replace(levels=levels, rulers=rulers)


def _colormap(colors: Mapping[int, Sequence[int]], dtype: np.dtype) -> dict[Any, Any]:
    limits = np.iinfo(dtype)
    own = {n: np.divide(rgba, 255) for n, rgba in colors.items() if limits.min <= n <= limits.max}
    return {None: OTHER_LABELS, 0: (0.0, 0.0, 0.0, 0.0)} | own


def _features(properties: Mapping[int, Mapping[str, Any]]) -> dict[str, Any]:
    """A table with a row for each value, which napari looks for in the column "index"."""
    table = {"index": np.array(list(properties))}
    for key in dict.fromkeys(itertools.chain(*properties.values())):
        column = [each.get(key) for each in properties.values()]
        is_plain = set(map(type, column)) in ({int}, {float}, {int, float}, {bool})
        table["index_" if key == "index" else key] = (
            np.array(column) if is_plain else np.fromiter(column, object)
        )
    return table


def _label_layers(labels: ome.Image, name: str | None, under: _Picture | None) -> list[Layer]:
    layers, parts, colors = [], _Picture.of(labels).split(), labels.colors
    for number, part in enumerate(parts):
        options: dict[str, Any] = {"name": _numbered(name, number, len(parts))}
        part = _laid_over(part, under) if under else part
        if (dtype := part.levels[0].dtype).kind == "f":  # other writers keep probabilities here
            layers.append(part.layer("image", labels, options | {"rgb": False, "opacity": 0.5}))
            continue
        if colors:
            options["colormap"] = _colormap(colors, dtype)
        if properties := labels.properties:
            options["features"] = _features(properties)
        layers.append(part.layer("labels", labels, options))
    return layers


# Several images


def _series(collection: ome.Collection) -> list[Layer]:
    """They would cover one another, so only the first is visible. napari reads no hidden layer."""
    images = list(collection.images.items())
    if len(images) > MOST_SERIES:
        _warn(f"{collection.store}: only the first {MOST_SERIES} of {len(images)} series are shown")

    def layers_of(member: tuple[str, ome.Image]) -> list[Layer]:
        path, image = member
        layers = _image_with_labels(image, image.name)
        for _, options, _ in layers if len(images) > 1 else ():
            options["name"] = f"{path}: {options['name'] or 'image'}"
        return layers

    found = _each(collection, layers_of, images[:MOST_SERIES])
    first, *others = _some(collection, _unless_broken(found))
    hidden = itertools.chain(*others)
    return first + [(data, options | {"visible": False}, kind) for data, options, kind in hidden]


def _each(group: Any, function: Callable[[Any], T], items: Iterable[Any]) -> list[T | PyshardError]:
    """With their requests in flight together."""
    return group._node.cache.map(lambda item: attempt(lambda: function(item)), items)


def _some(group: Opened, found: list[T]) -> list[T]:
    if not found:
        raise NotFoundError(f"{group.store}: it holds no image that can be shown")
    return found


def _square(count: int) -> list[Cell]:
    side = math.ceil(math.sqrt(count))
    return [divmod(number, side) for number in range(count)]


def _first_fields(plate: ome.Plate) -> dict[Cell, ome.Image]:
    wells = list(plate.wells.values())
    if all(well.row in plate.rows and well.column in plate.columns for well in wells):
        cells = [(plate.rows.index(w.row), plate.columns.index(w.column)) for w in wells]
    else:
        cells = _square(len(wells))

    def first_of(number: int) -> list[tuple[Cell, ome.Image]]:
        return [(cells[number], image) for image in list(wells[number].images.values())[:1]]

    return dict(itertools.chain(*_unless_broken(_each(plate, first_of, range(len(wells))))))


def _with_common_windows(pictures: Sequence[_Picture]) -> tuple[Channel, ...]:
    """The first one's channels, with windows that span those of all."""
    found = []
    for number, channel in enumerate(pictures[0].channels):
        own = (each for picture in pictures for each in picture.channels[number : number + 1])
        ends = [end for each in own for end in channels.declared_range(each) or ()]
        found.append(
            channel._replace(window={"start": min(ends), "end": max(ends)} if ends else None)
        )
    return tuple(found)


def _mosaic(group: Opened, name: str | None, images: Mapping[Cell, ome.Image]) -> list[Layer]:
    found = _each(group, lambda cell: (cell, _Picture.of(images[cell])), images)
    pictures = dict(_some(group, _unless_broken(found)))
    first = next(iter(pictures.values()))
    for cell, picture in list(pictures.items()):
        if [axis for axis, _ in picture.rulers] != [axis for axis, _ in first.rulers]:
            _warn(f"not shown: {images[cell].store}: its axes are not those of the first image")
            del pictures[cell]
    levels = [
        Mosaic({cell: picture.levels[number] for cell, picture in pictures.items()})
        for number in range(min(len(picture.levels) for picture in pictures.values()))
    ]
    whole = first._replace(levels=levels, channels=_with_common_windows(list(pictures.values())))
    return _image_layers(whole, group, name)
