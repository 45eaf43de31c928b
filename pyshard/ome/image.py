"""The public Image."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from pyshard.arrays import Array
from pyshard.engine.copying.budget import DEFAULT_MEMORY
from pyshard.format import documents
from pyshard.format.documents import Document, field
from pyshard.ome import multiscales, namespace, new_images, new_labels, pyramid, survey
from pyshard.ome.job import Job
from pyshard.ome.members import LazySequence, Members
from pyshard.ome.multiscales import Axis, Channel, Multiscale, Placement, Vector
from pyshard.ome.node import OmeNode
from pyshard.stores.location import join


class Image(OmeNode[Multiscale]):
    """A multiscale image, or a label image. Of several "multiscales", it is the first."""

    _kind = "image"

    def _parse(self, ome: Document) -> Multiscale:
        if "multiscales" not in ome and namespace.unfinished(ome) is not None:
            raise ValueError(new_images.UNFINISHED)
        return multiscales.parse_first(ome)

    @property
    def name(self) -> str | None:
        name = self._model.document.get("name")
        return None if name is None else str(name)

    @property
    def axes(self) -> tuple[Axis, ...]:
        """Each with `name`, `type` and `unit`."""
        return self._model.axes

    @property
    def channels(self) -> tuple[Channel, ...]:
        """From "omero", each with `label`, `color`, `window` and `active`."""
        ome = self._ome
        with self._located():
            return copy.deepcopy(multiscales.parse_channels(ome))

    def _level_paths(self) -> list[str]:
        return [join(self._path, path) for path in self._model.paths]

    @property
    def levels(self) -> Sequence[Array]:
        """Finest first, each opened on first use."""
        paths, hierarchy = self._level_paths(), self._hierarchy

        def level(number: int) -> Array:
            array = hierarchy.array(paths[number])
            multiscales.check_dimensions(
                array.shape, self._model.ndim, hierarchy.where(paths[number])
            )
            return array

        return LazySequence(len(paths), level)

    def _placements(self) -> list[Placement | None]:
        model = self._model
        with self._located():
            return [model.placement(level) for level in range(len(model.paths))]

    @property
    def scales(self) -> tuple[Vector | None, ...]:
        """Each level's voxel size, or None where the file gives none, as before 0.4."""
        return tuple(each.scale if each else None for each in self._placements())

    @property
    def translations(self) -> tuple[Vector | None, ...]:
        """Where the centre of each level's first voxel is."""
        return tuple(each.translation if each else None for each in self._placements())

    def _label_names(self) -> dict[str, None]:
        hierarchy, path = self._hierarchy, join(self._path, "labels")
        found = hierarchy.attributes(path) or {}
        with documents.located(hierarchy.where(path, hierarchy.attributes_key)):
            names = field(namespace.ome_part(found), "labels", list, [])
            return dict.fromkeys(map(namespace.member_path, names))

    @property
    def labels(self) -> Mapping[str, Image]:
        return Members(
            self._where,
            "label image",
            self._label_names,
            lambda name: Image(self._hierarchy, join(self._path, "labels", name)),
        )

    @property
    def _is_labels(self) -> bool:
        """Real label images often lack "image-label", but they are in a group named so."""
        parents = [*self._path.split("/")[:-1], *self._where.split("/")[-2:-1]]
        return "image-label" in self._ome or "labels" in parents

    @property
    def pyramid_unfinished(self) -> bool:
        """Whether `build_pyramid` is running or was interrupted. It lists one level until done."""
        return self._unfinished is not None

    def _find_images(self) -> survey.Found:
        return [("", self)]

    def write_labels(
        self,
        name: str,
        data: Any,
        *,
        axes: str | Sequence[str] | None = None,
        method: str = "mode",
        colors: Mapping[int, Sequence[int]] | None = None,
        properties: Mapping[int, Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> Image:
        """Adds a label image with this image's levels and coordinates, and returns it.

        `data` holds integers. It has the image's axes, those without the channel, or the spatial
        ones; name any other choice in `axes`. `colors` maps values to RGBA, and `properties` to
        JSON objects. The other options are `write_image`'s for storage and for the job.
        """
        path = new_labels.write(self, name, data, axes, method, colors, properties, **options)
        return Image(self._hierarchy, path)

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

        With `region`, a tuple of slices of the first level, only what depends on it is computed
        again. `resume` finishes an interrupted run. `overwrite` also replaces arrays that are in a
        new level's way without being levels. `client` is a `distributed.Client`.
        """
        self._check_writable()
        job = Job.checked(self.store, memory, progress, client)
        if region is None:
            pyramid.build(self, levels, method, factors, resume, overwrite, job)
        elif levels is not None or factors is not None or resume:
            raise ValueError("region refreshes the levels there are: drop levels, factors, resume")
        else:
            pyramid.refresh(self, region, method, job)

    def _repr_html_(self) -> str:
        from pyshard.ome.cards import image_html

        return image_html(self)
