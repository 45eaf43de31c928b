"""A small RGB picture of one plane of an image."""

from __future__ import annotations

import contextlib
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from pyshard.arrays import Array, engine_of
from pyshard.errors import UnsupportedError
from pyshard.format.documents import Document
from pyshard.ome.labels import seems_labels
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.spec import channels, labels
from pyshard.ome.spec.channels import Channel

MOST_SAMPLES = 4  # along each side of a pixel of the picture; a larger plane is read with a step
CHANNELS_AT_ONCE = 8  # they may share chunks
_UNNAMED = Channel(None, None, None, True)


class Plane(NamedTuple):
    """What a picture is made from. Choosing it reads no pixels."""

    level: Array
    key: list[Any]  # with the numbers of the channels that are shown, if there is such an axis
    dims: list[int]  # of the channels if any, the rows and the columns
    shown: list[tuple[int, Channel]]
    size: tuple[int, int]  # of the picture

    @property
    def decoded_bytes(self) -> int:
        """What reading it decodes, at most."""
        chunks = engine_of(self.level).decoded_shape
        count = math.prod(-(-self.level.shape[dim] // chunks[dim]) for dim in self.dims[-2:])
        if len(self.dims) == 3:
            count *= len({number // chunks[self.dims[0]] for number, _ in self.shown})
        return count * math.prod(chunks) * self.level.dtype.itemsize


def _picture_dims(image: Pyramid) -> list[int]:
    axes = image.axes
    dims = [dim for dim, axis in enumerate(axes) if axis.type not in ("time", "channel")]
    named = {axes[dim].name.lower(): dim for dim in dims}
    if "y" in named and "x" in named:
        return [named["y"], named["x"]]
    if len(dims) < 2:
        raise UnsupportedError(
            f"{image.node.where}: it has no two axes of space to make a picture of"
        )
    return dims[-2:]


def _default_index(ome: Document, axis_type: str | None, length: int) -> int:
    """The first time point and the middle of a stack, unless "omero" names others."""
    index: Any = length // 2 if axis_type == "space" else 0
    with contextlib.suppress(KeyError, TypeError):
        named = ome["omero"]["rdefs"][{"space": "defaultZ", "time": "defaultT"}[axis_type or ""]]
        index = named if type(named) is int and 0 <= named < length else index
    return int(index)


def choose_plane(image: Pyramid, size: int) -> Plane:
    """From the smallest level that has `size` pixels along the longer side, or else the first."""
    if (size := operator.index(size)) < 1:
        raise ValueError(f"size must be at least 1, not {size}")
    dims = _picture_dims(image)
    for number in reversed(range(len(image))):
        shape = image.level_shape(number)
        if (longer := max(shape[dim] for dim in dims)) >= size:
            break
    level, full = image[number], image.level_shape(0)
    if not math.prod(shape) or not math.prod(full) or level.dtype.kind not in "biufc":
        raise UnsupportedError(f"{image.node.where}: it has no numbers to make a picture of")
    zoom = min(size, longer) / max(full[dim] for dim in dims)
    height, width = (min(max(round(full[dim] * zoom), 1), shape[dim]) for dim in dims)
    key: list[Any] = [
        _default_index(image.node.ome, axis.type, n_full) * n // n_full
        for axis, n, n_full in zip(image.axes, shape, full, strict=True)
    ]
    for dim, length in zip(dims, (height, width), strict=True):
        key[dim] = slice(None, None, max(shape[dim] // (MOST_SAMPLES * length), 1))
    own = [dim for dim, axis in enumerate(image.axes) if axis.type == "channel"][:1]
    known, count = image.channels, shape[own[0]] if own and not seems_labels(image.node) else 1
    listed = [(n, known[n] if n < len(known) else _UNNAMED) for n in range(min(count, 1 << 16))]
    shown = [pair for pair in listed if pair[1].active] or listed
    for dim in own:
        key[dim] = [number for number, _ in shown]
    return Plane(level, key, own + dims, shown, (height, width))


def _read(plane: Plane, first: int) -> np.ndarray:
    key = list(plane.key)
    if len(plane.dims) == 3:
        key[plane.dims[0]] = key[plane.dims[0]][first : first + CHANNELS_AT_ONCE]
    values = plane.level.oindex[tuple(key)].transpose(np.argsort(np.argsort(plane.dims)))
    return values.reshape(-1, *values.shape[-2:])  # type: ignore[no-any-return]


def _shrunk(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The mean of the values under each pixel."""
    for axis, length in enumerate(size):
        edges = np.arange(length + 1) * values.shape[axis] // length
        counts = np.expand_dims(np.diff(edges), 1 - axis)
        values = np.add.reduceat(values, edges[:-1], axis) / counts
    return values


def _declared_window(channel: Channel, top: float, dtype: np.dtype) -> tuple[float, float] | None:
    """Writers with no better idea give the type's range, which can leave a picture blank."""
    if (declared := channels.declared_range(channel)) is None:
        return None
    is_default = declared == channels.default_window(dtype) and dtype.itemsize > 1
    is_blank = top > 1 if dtype.kind in "fc" else top < declared[1] / 8
    return None if is_default and is_blank else declared


def _window(
    values: np.ndarray, channel: Channel, dtype: np.dtype, is_rgb: bool
) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    if declared := _declared_window(channel, finite.max(initial=0), dtype):
        return declared
    if is_rgb:
        return 0, 255
    if not finite.size:
        return 0, 1
    for low, high in (np.percentile(finite, (0.1, 99.9)), (finite.min(), finite.max())):
        if low < high:
            return low, high
    return min(low, 0), max(high, 0) or 1


def _intensities(image: Pyramid, plane: Plane) -> np.ndarray:
    dtype, count = plane.level.dtype, channels.count_of(image.axes, plane.level.shape)
    picture, inverted = np.zeros((*plane.size, 3)), channels.inverted(image.node.ome)
    for first in range(0, len(plane.shown), CHANNELS_AT_ONCE):
        for read, (number, channel) in zip(_read(plane, first), plane.shown[first:], strict=False):
            values = (np.abs(read) if dtype.kind == "c" else read).astype(float)
            start, end = _window(values, channel, dtype, dtype == np.uint8 and count == 3)
            with np.errstate(all="ignore"):
                brightness = np.nan_to_num((values - start) / (end - start)).clip(0, 1)
            if number in inverted:
                brightness = 1 - brightness
            color = channels.hex_color(channel.color) or channels.default_color(number, count)
            picture += _shrunk(brightness, plane.size)[..., None] * list(bytes.fromhex(color))
    return picture.round().clip(0, 255).astype(np.uint8)


def _label_colors(image: Pyramid, plane: Plane) -> np.ndarray:
    """Each value has its own colour, or one made from the value. 0 is black."""
    read, ome = _read(plane, 0)[0], image.node.ome
    pairs = zip(read.shape, plane.size, strict=True)
    nearest = np.ix_(*((2 * np.arange(n) + 1) * length // (2 * n) for length, n in pairs))
    values, indices = np.unique(read[nearest], return_inverse=True)
    mixed = values.astype(np.uint64)[:, None] * np.array([2654435761, 2246822519, 3266489917], "u8")
    palette = (64 + (mixed >> 16) % 192).astype(np.uint8) * (values != 0)[:, None]
    with image.node.located():
        declared = labels.colors(ome)
    for at, value in enumerate(values.tolist()):
        if value in declared:
            palette[at] = declared[value][:3] if declared[value][3] else 0
    return palette[indices.reshape(plane.size)]  # type: ignore[no-any-return]


def render(image: Pyramid, plane: Plane) -> np.ndarray:
    is_labels = seems_labels(image.node) and plane.level.dtype.kind in "biu"
    return _label_colors(image, plane) if is_labels else _intensities(image, plane)


def thumbnail(image: Pyramid, size: int) -> np.ndarray:
    return render(image, choose_plane(image, size))
