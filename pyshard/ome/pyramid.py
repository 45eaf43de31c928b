"""An image or a label image, as it is stored."""

from __future__ import annotations

import copy
from collections.abc import Iterable

from pyshard._native import METHODS
from pyshard.arrays import Array
from pyshard.errors import MetadataError, PyshardError, UnfinishedError
from pyshard.format import documents
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document
from pyshard.ome.node import StoredGroup, attempt
from pyshard.ome.spec import axes, channels, geometry, labels, multiscales, notes
from pyshard.ome.spec.axes import Axis
from pyshard.ome.spec.channels import Channel
from pyshard.ome.spec.multiscales import Multiscale
from pyshard.ome.spec.transforms import Placement
from pyshard.stores.location import join

# Each image by its path, and in their place whatever could not list its own.
FoundImages = Iterable[tuple[str, "StoredImage | PyshardError"]]


class StoredImage(StoredGroup[Multiscale]):
    """Of several "multiscales", it is the first."""

    kind = "image"

    def _parse(self, ome: Document) -> Multiscale:
        if "multiscales" not in ome and notes.read(ome) is not None:  # as older versions marked it
            raise UnfinishedError(
                "the image is unfinished: it is being written, or its writer was killed"
            )
        return multiscales.parse_first(ome)

    def find_images(self) -> FoundImages:
        return [("", self)]

    @property
    def axes(self) -> tuple[Axis, ...]:
        if (named := self.model.axes) is not None:
            return named
        first = attempt(lambda: self.level(0))
        return axes.implied(5 if isinstance(first, PyshardError) else first.ndim)

    @property
    def channels(self) -> tuple[Channel, ...]:
        ome = self.ome
        with self.located():
            return copy.deepcopy(channels.parse(ome))

    def level(self, number: int) -> Array:
        model = self.model
        array = self.cache.array(join(self.path, model.paths[number]))
        multiscales.check_dimensions(array.shape, model.ndim, str(array.store))
        return array

    def level_shape(self, number: int) -> Shape:
        """For work that needs an axis for each dimension, which 0.6 does not promise."""
        level = self.level(number)
        multiscales.check_dimensions(level.shape, len(self.axes), str(level.store))
        return level.shape

    def level_shapes(self) -> list[Shape]:
        return self.cache.map(self.level_shape, range(len(self.model.paths)))

    def placements(self) -> list[Placement | None]:
        model, ndim = self.model, len(self.axes)
        with self.located():
            return model.placements(ndim)

    def first_placement(self) -> Placement:
        model, ndim = self.model, len(self.axes)
        with self.located():
            return model.first_placement(ndim)

    def steps(self) -> list[geometry.Step]:
        """How each lower level lies on the one above."""
        arguments = self.axes, self.level_shapes(), self.placements()
        with self.located():
            return geometry.steps_between(*arguments)

    def reload(self) -> None:
        """What a job changes must not follow from old knowledge of the image and its levels."""
        self.cache.reload(self.path)
        self.cache.map(self.cache.reload_array, [join(self.path, p) for p in self.model.paths])

    def check_finished(self) -> None:
        if self.note is not None:
            raise MetadataError(
                f"{self.where}: its pyramid is unfinished; finish it with "
                "build_pyramid(resume=True) or pyshard pyramid --resume"
            )

    @property
    def labels_path(self) -> str:
        return join(self.path, "labels")

    def label_names(self) -> dict[str, None]:
        found = self.cache.attributes(self.labels_path) or {}
        with documents.located(self.cache.where(self.labels_path, self.cache.attributes_key)):
            return labels.names(found)

    def label(self, name: str) -> StoredImage:
        return StoredImage(self.cache, join(self.labels_path, name))

    def labels(self) -> list[StoredImage]:
        return list(map(self.label, self.label_names()))

    @property
    def is_labels(self) -> bool:
        return "image-label" in self.ome or "labels" in self.path.split("/")[:-1]

    @property
    def seems_labels(self) -> bool:
        """Real label images often lack "image-label", but they are in a folder named so."""
        return self.is_labels or self.where.split("/")[-2:-1] == ["labels"]

    def usual_method(self) -> str:
        own = self.model.own_method
        if own in METHODS and not (own == "mean" and self.is_labels):
            return str(own)
        return "mode" if self.seems_labels else "mean"
