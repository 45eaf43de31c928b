"""A multiscale image, and the mapping of its label images."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import DTypeLike

from pyshard.argument_types import DataLike
from pyshard.arrays import Array, engine_of
from pyshard.engine.stream import frame_metadata
from pyshard.errors import require
from pyshard.format import marks
from pyshard.jobs.job import JobOptions
from pyshard.nodes.streams import Stream
from pyshard.ome.base import Members, OmeGroup
from pyshard.ome.labels import label_names, label_node
from pyshard.ome.node import ImageNode
from pyshard.ome.options import (
    CreateLabelsKeywords,
    WriteLabelsKeywords,
    array_options,
    label_options,
    run_options,
)
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.reports import notebook, thumbnails
from pyshard.ome.reports.descriptions import FoundImages
from pyshard.ome.spec import labels as label_spec
from pyshard.ome.spec.axes import Axis
from pyshard.ome.spec.channels import Channel, ChannelsLike
from pyshard.ome.spec.labels import ColorsLike, PropertiesLike
from pyshard.ome.spec.multiscales import Multiscale
from pyshard.ome.spec.transforms import Vector, VectorLike
from pyshard.ome.writing import labels, pyramids, streams, updates
from pyshard.ome.writing.pyramids import PyramidOptions
from pyshard.ome.writing.sources import Pixels
from pyshard.ome.writing.updates import UpdateOptions
from pyshard.options import RunKeywords, picked, spelled_out

if TYPE_CHECKING:
    import xarray

Region = tuple[slice | int, ...]  # of the first level


class Labels(Members["Image"]):
    """An image's label images, by name. `del labels[name]` deletes one."""

    def __init__(self, image: ImageNode) -> None:
        names = functools.partial(label_names, image)
        super().__init__(image.where, "label image", names, functools.partial(_label_image, image))
        self._node = image

    def __delitem__(self, name: str) -> None:
        labels.delete(self._node, name)


def _label_image(image: ImageNode, name: str) -> Image:
    return Image(label_node(image, name))


class Image(OmeGroup[Multiscale]):
    """A multiscale image, or a label image. Of several "multiscales", it is the first."""

    def _find_images(self) -> FoundImages:
        return [("", self._node)]

    @property
    def name(self) -> str | None:
        """The name in its metadata, or None. `update(name=...)` changes it."""
        return self._node.model.name

    @property
    def axes(self) -> tuple[Axis, ...]:
        """One for each dimension of the levels, with `name`, `type` and `unit`."""
        return Pyramid(self._node).axes

    @property
    def channels(self) -> tuple[Channel, ...]:
        """Each with `label`, `color`, `window` and `active`. Empty if the image describes none."""
        return Pyramid(self._node).channels

    @property
    def levels(self) -> Sequence[Array]:
        """The arrays of its pyramid. `levels[0]` has the full resolution."""
        return Pyramid(self._node)

    @property
    def scales(self) -> tuple[Vector | None, ...]:
        """Each level's voxel size, or None where the file gives none, as before 0.4."""
        return tuple(each.scale if each else None for each in Pyramid(self._node).placements())

    @property
    def translations(self) -> tuple[Vector | None, ...]:
        """Where the centre of each level's first voxel is, or None where the file does not say."""
        placements = Pyramid(self._node).placements()
        return tuple(each.translation if each else None for each in placements)

    @property
    def labels(self) -> Labels:
        """Its label images, by name. `write_labels` adds one, and `del labels[name]` deletes it."""
        return Labels(self._node)

    @property
    def colors(self) -> dict[int, tuple[int, ...]]:
        """A label image's RGBA, by label value. `update(colors=...)` changes them."""
        ome = self._node.ome
        with self._node.located():
            return label_spec.colors(ome)

    @property
    def properties(self) -> dict[int, dict[str, Any]]:
        """A label image's properties, by label value. `update(properties=...)` changes them."""
        ome = self._node.ome
        with self._node.located():
            return copy.deepcopy(label_spec.properties(ome))

    @property
    def pyramid_unfinished(self) -> bool:
        """Whether `build_pyramid` is running or was interrupted.

        Until it is done, use `levels[0]` only. `build_pyramid(resume=True)` finishes it.
        """
        return self._node.is_unfinished

    def thumbnail(self, size: int = 256) -> np.ndarray:
        """Returns one plane as an RGB picture of uint8, with at most `size` pixels a side."""
        return thumbnails.thumbnail(Pyramid(self._node), size)

    def to_xarray(self, level: int = 0) -> xarray.DataArray:
        """Returns a level as a lazy DataArray, with physical coordinates and channel names."""
        require("xarray", "xarray", "to_xarray")
        from pyshard.ome.reports import data_arrays

        return data_arrays.data_array(Pyramid(self._node), level)

    def update(
        self,
        *,
        scale: VectorLike | None = None,
        translation: VectorLike | None = None,
        units: str | Mapping[str, str | None] | None = None,
        channels: ChannelsLike | None = None,
        name: str | None = None,
        attributes: Mapping[str, Any] | None = None,
        colors: ColorsLike | None = None,
        properties: PropertiesLike | None = None,
    ) -> None:
        """Corrects the metadata. Whatever is not given stays as it is, and so do the pixels.

        `scale` is the first level's voxel size in `units`, and `translation` the centre of its
        first voxel, each for every axis or by the names of some. The other levels and the labels
        follow, so these are refused while a job replaces or rebuilds one of those. `channels` and
        `attributes` are as for `ome.write_image`, and are merged in. `name` replaces its name.

        A label image also takes `colors` and `properties`, as for `write_labels`. They are merged
        in, and None for a label value removes what it has.
        """
        options = UpdateOptions(
            scale, translation, units, channels, name, attributes, colors, properties
        )
        updates.update(self._node, options)

    @spelled_out(WriteLabelsKeywords)
    def write_labels(
        self, name: str, data: DataLike, **keywords: Unpack[WriteLabelsKeywords]
    ) -> Image:
        """Adds a label image with this image's levels and coordinates, and returns it.

        `data` holds integers, in the shape of any of the image's levels. It has the image's axes,
        those without the channel, or the spatial ones; name any other choice in `axes`, unless
        `data` names its own dimensions.
        """
        pixels = Pixels.of(data)
        options = label_options(keywords), array_options(keywords), run_options(keywords)
        labels.write(self._node, name, lambda _: pixels, *options)
        return _label_image(self._node, name)

    @spelled_out(CreateLabelsKeywords)
    def create_labels(
        self, name: str, dtype: DTypeLike = "uint32", **keywords: Unpack[CreateLabelsKeywords]
    ) -> Image:
        """Adds an empty label image to paint into, like `write_labels`, and returns it.

        It has the image's axes without the channel, or else those that `axes` names.
        """
        options = label_options(keywords), array_options(keywords), run_options(keywords)
        labels.write(
            self._node, name, lambda image: labels.empty_pixels(image, dtype, options[0]), *options
        )
        return _label_image(self._node, name)

    def stream(
        self,
        start: int | None = None,
        *,
        order: str | Sequence[str] | None = None,
        memory: int | str | None = None,
    ) -> Stream:
        """Fills the image frame by frame, from this index of its first axis or from its end.

        It works like `Array.stream` on the first level, and computes the lower levels on the way.
        Use it in a `with` block, or close it.

        `order` names the axes ahead of a frame's, slowest first, in the order in which frames
        arrive, such as "tzc". It begins with the first axis. `memory`, such as "1GiB", bounds the
        frames that wait to be stored.
        """
        return streams.into_image(self._node, streams.StreamOptions(start, order, memory))

    def frame_metadata(self) -> dict[tuple[int, ...], dict[str, Any]]:
        """Returns what streams were given as `metadata`, by each frame's index in the stored axes.

        It has the frames within the shape of `levels[0]`; `refresh` shows newer ones.
        """
        first = Pyramid(self._node)[0]
        store = self._node.store.child(marks.FRAME_METADATA)
        return frame_metadata.read(store, engine_of(first), first.shape[0])

    @spelled_out(RunKeywords)
    def build_pyramid(
        self,
        levels: int | None = None,
        *,
        method: str | None = None,
        factors: int | Sequence[int] | None = None,
        region: Region | slice | Sequence[Region] | None = None,
        resume: bool = False,
        overwrite: bool = False,
        progress: bool = True,
        **keywords: Unpack[RunKeywords],
    ) -> None:
        """Replaces the lower levels by ones computed from the first, `levels` in all.

        `levels`, `method` and `factors` default to those that the pyramid has. With `region`, a
        tuple of slices of the first level or a list of such tuples, only what depends on it is
        computed again. `resume` finishes an interrupted run. `overwrite` also replaces arrays that
        are in a new level's way without being levels. `progress` draws a bar, on a terminal or in
        a notebook.
        """
        options = PyramidOptions(levels, method, factors)
        run = JobOptions(overwrite=overwrite, progress=progress, **picked(RunKeywords, keywords))
        pyramids.build_or_refresh(self._node, options, region, resume, run)

    def _repr_html_(self) -> str:
        return notebook.image_html(Pyramid(self._node))
