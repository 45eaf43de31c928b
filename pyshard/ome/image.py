"""The public Image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyshard.arrays import Array
from pyshard.engine.copying.budget import DEFAULT_MEMORY
from pyshard.errors import require
from pyshard.hierarchy.streams import Stream
from pyshard.ome.base import OmeNode
from pyshard.ome.members import Levels, Members
from pyshard.ome.pyramid import StoredImage
from pyshard.ome.reports import thumbnails
from pyshard.ome.spec.axes import Axis
from pyshard.ome.spec.channels import Channel
from pyshard.ome.spec.transforms import Vector
from pyshard.ome.writing import labels, pyramids, streams, updates
from pyshard.ome.writing.images import ArrayOptions, RunOptions
from pyshard.ome.writing.labels import LabelOptions
from pyshard.ome.writing.pyramids import PyramidOptions
from pyshard.ome.writing.sources import Pixels
from pyshard.ome.writing.updates import UpdateOptions


class Labels(Members["Image"]):
    """An image's label images, by name. `del labels[name]` deletes one."""

    def __init__(self, image: StoredImage) -> None:
        super().__init__(image.where, "label image", image.label_names, image.label, Image)
        self._image = image

    def __delitem__(self, name: str) -> None:
        labels.delete(self._image, name)


class Image(OmeNode[StoredImage]):
    """A multiscale image, or a label image. Of several "multiscales", it is the first."""

    @property
    def name(self) -> str | None:
        return self._stored.model.name

    @property
    def axes(self) -> tuple[Axis, ...]:
        """Each with `name`, `type` and `unit`."""
        return self._stored.axes

    @property
    def channels(self) -> tuple[Channel, ...]:
        """From "omero", each with `label`, `color`, `window` and `active`."""
        return self._stored.channels

    @property
    def levels(self) -> Sequence[Array]:
        """Finest first, each opened on first use."""
        return Levels(self._stored)

    @property
    def scales(self) -> tuple[Vector | None, ...]:
        """Each level's voxel size, or None where the file gives none, as before 0.4."""
        return tuple(each.scale if each else None for each in self._stored.placements())

    @property
    def translations(self) -> tuple[Vector | None, ...]:
        """Where the centre of each level's first voxel is."""
        return tuple(each.translation if each else None for each in self._stored.placements())

    @property
    def labels(self) -> Labels:
        return Labels(self._stored)

    @property
    def pyramid_unfinished(self) -> bool:
        """Whether `build_pyramid` is running or was interrupted. It lists one level until done."""
        return self._stored.note is not None

    def thumbnail(self, size: int = 256) -> np.ndarray:
        """A picture of one plane, as RGB bytes. Its longer side is `size`, or the image's own."""
        return thumbnails.thumbnail(self._stored, size)

    def to_xarray(self, level: int = 0) -> Any:
        """A level as a lazy `xarray.DataArray`, with physical coordinates and channel names."""
        require("xarray", "xarray", "to_xarray")
        from pyshard.ome.reports import data_arrays

        return data_arrays.data_array(self._stored, self.levels[level], level)

    def update(
        self,
        *,
        scale: Sequence[float] | Mapping[str, float] | None = None,
        translation: Sequence[float] | Mapping[str, float] | None = None,
        units: str | Mapping[str, str | None] | None = None,
        channels: Sequence[Any] | None = None,
        name: str | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """Corrects the metadata. Whatever is not given stays as it is, and so do the pixels.

        `scale` and `translation` are the first level's. The other levels and the labels follow.
        """
        options = UpdateOptions(scale, translation, units, channels, name, attributes)
        updates.update(self._stored, options)

    def write_labels(
        self,
        name: str,
        data: Any,
        *,
        axes: str | Sequence[str] | None = None,
        method: str = "mode",
        colors: Mapping[int, Sequence[int]] | None = None,
        properties: Mapping[int, Mapping[str, Any]] | None = None,
        attributes: Mapping[str, Any] | None = None,
        chunks: Any = "auto",
        shards: Any = "auto",
        compressors: Any = "auto",
        fill_value: Any = None,
        overwrite: bool = False,
        memory: int | str = DEFAULT_MEMORY,
        progress: bool = False,
        client: Any = None,
    ) -> Image:
        """Adds a label image with this image's levels and coordinates, and returns it.

        `data` holds integers. It has the image's axes, those without the channel, or the spatial
        ones; name any other choice in `axes`. `colors` maps values to RGBA, and `properties` to
        JSON objects. The other options are `write_image`'s.
        """
        label = labels.write(
            self._stored,
            name,
            Pixels.of(data),
            LabelOptions(axes, method, colors, properties, attributes),
            ArrayOptions(chunks, shards, compressors, fill_value),
            RunOptions(overwrite, memory, progress, client),
        )
        return Image(label)

    def create_labels(
        self,
        name: str,
        dtype: Any = "uint32",
        *,
        axes: str | Sequence[str] | None = None,
        method: str = "mode",
        colors: Mapping[int, Sequence[int]] | None = None,
        properties: Mapping[int, Mapping[str, Any]] | None = None,
        attributes: Mapping[str, Any] | None = None,
        chunks: Any = "auto",
        shards: Any = "auto",
        compressors: Any = "auto",
        fill_value: Any = None,
        overwrite: bool = False,
    ) -> Image:
        """Adds an empty label image to paint into, like `write_labels`, and returns it.

        It has the image's axes without the channel, or else those that `axes` names.
        """
        label = labels.write(
            self._stored,
            name,
            labels.empty_pixels(self._stored, dtype, axes),
            LabelOptions(axes, method, colors, properties, attributes),
            ArrayOptions(chunks, shards, compressors, fill_value),
            RunOptions(overwrite, DEFAULT_MEMORY, False, None),
        )
        return Image(label)

    def stream(self, start: int | None = None) -> Stream:
        """As `Array.stream` of the first level. The lower levels are filled on the way."""
        return streams.start(self._stored, start)

    def build_pyramid(
        self,
        levels: int | None = None,
        *,
        method: str | None = None,
        factors: int | Sequence[int] | None = None,
        region: Any = None,
        resume: bool = False,
        overwrite: bool = False,
        memory: int | str = DEFAULT_MEMORY,
        progress: bool = True,
        client: Any = None,
    ) -> None:
        """Replaces the lower levels by ones computed from the first, `levels` in all.

        With `region`, a tuple of slices of the first level or a list of such tuples, only what
        depends on it is computed again. `resume` finishes an interrupted run. `overwrite` also
        replaces arrays that are in a new level's way without being levels. `client` is a
        `distributed.Client`.
        """
        options = PyramidOptions(levels, method, factors)
        run = RunOptions(overwrite, memory, progress, client)
        pyramids.build_or_refresh(self._stored, options, region, resume, run)
