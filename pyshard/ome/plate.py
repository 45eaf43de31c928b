"""A screening plate and its wells."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from numpy.typing import DTypeLike

from pyshard.argument_types import DataLike
from pyshard.errors import PyshardError
from pyshard.nodes.streams import Stream
from pyshard.ome.base import Members, OmeGroup
from pyshard.ome.image import Image
from pyshard.ome.node import IMAGE, WELL, OmeNode, raised
from pyshard.ome.options import FieldKeywords, array_options, image_options, run_options
from pyshard.ome.reports import notebook
from pyshard.ome.reports.descriptions import FoundImages
from pyshard.ome.spec import namespace
from pyshard.ome.spec.plates import Acquisition, PlateModel, WellModel, WellPosition
from pyshard.ome.writing import images, plates, streams
from pyshard.ome.writing.sources import Pixels
from pyshard.options import spelled_out
from pyshard.stores.location import join, parents_of


class Well(OmeGroup[WellModel]):
    """The fields of view of one well."""

    def __init__(self, node: OmeNode[WellModel], plate: OmeNode[PlateModel] | None = None) -> None:
        super().__init__(node)
        self._plate = plate

    def _image(self, path: str) -> Image:
        return Image(self._node.child(path, IMAGE))

    def _find_images(self) -> FoundImages:
        return [(path, self._node.child(path, IMAGE)) for path in self._node.model]

    def _inherited_version(self) -> str | None:
        return next((self._image(path).version for path in self._node.model), None)

    @property
    def _position(self) -> WellPosition:
        wells = self._plate.model.wells if self._plate else {}
        return wells.get(self._node.path, (None, None))

    @property
    def row(self) -> str | None:
        """The name of its row, or None if the well was opened without its plate."""
        return self._position[0]

    @property
    def column(self) -> str | None:
        """The name of its column, or None if the well was opened without its plate."""
        return self._position[1]

    @property
    def images(self) -> Mapping[str, Image]:
        """Its fields by name, such as "0", in the well's order."""
        self._node.load()
        return Members(self._node.where, "image", self._node.load, self._image)

    @property
    def acquisitions(self) -> dict[str, int | None]:
        """The id of each field's acquisition, or None, by the field's name."""
        return dict(self._node.model)

    def _add_field(
        self, name: str, acquisition: int | None, pixels: Pixels, keywords: FieldKeywords
    ) -> Image:
        node = self._node
        version = node.version_to_write(self.version)
        entry = plates.new_field(self._plate, name, acquisition)
        change = images.prepare(
            node.cache,
            join(node.path, name),
            version,
            pixels,
            keywords.get("attributes"),
            image_options(keywords, None),
            array_options(keywords),
            run_options(keywords),
        )
        plates.add_field(self._plate, node, version, entry, change)
        return self._image(name)

    @spelled_out(FieldKeywords)
    def write_image(
        self,
        name: str,
        data: DataLike,
        *,
        acquisition: int | None = None,
        **keywords: Unpack[FieldKeywords],
    ) -> Image:
        """Adds a field such as "0", as `ome.write_image` writes an image, and returns it.

        The well lists it once it is whole. `acquisition` is the id of one of the plate's, and is
        required if that has several.
        """
        return self._add_field(name, acquisition, Pixels.of(data), keywords)

    @spelled_out(FieldKeywords)
    def create_image(
        self,
        name: str,
        shape: Sequence[int],
        dtype: DTypeLike,
        *,
        acquisition: int | None = None,
        **keywords: Unpack[FieldKeywords],
    ) -> Image:
        """Adds a field with empty levels and returns it. `acquisition` is as for `write_image`.

        Fill it with `stream`, or write to `levels[0]` and then call `build_pyramid`.
        """
        return self._add_field(name, acquisition, Pixels.empty(shape, dtype), keywords)

    def _repr_html_(self) -> str:
        return notebook.images_html(self._node, list(self._node.model))


class _Fields(Members[Image]):
    """Looking one up asks its well alone; listing asks them all."""

    def __init__(self, plate: OmeNode[PlateModel]) -> None:
        super().__init__(plate.where, "image", self._paths, self._image)
        self._plate = plate

    def __reduce__(self) -> tuple[Any, ...]:
        return _Fields, (self._plate,)

    def _paths(self) -> list[str]:
        return [path for path, image in _find_fields(self._plate) if raised(image)]

    def _image(self, path: str) -> Image:
        return Image(self._plate.child(path, IMAGE))

    def _wells_above(self, path: str) -> list[str]:
        return [well for well in parents_of(path) if well in self._plate.model.wells]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and any(
            name[len(well) + 1 :] in self._plate.child(well, WELL).model
            for well in self._wells_above(name)
        )

    def __getitem__(self, name: str) -> Image:
        with contextlib.suppress(ValueError):
            if namespace.member_path(name) == name:  # in the same round trip as its well
                self._plate.cache.read_ahead(self._wells_above(name), name)
        return super().__getitem__(name)


def _find_fields(plate: OmeNode[PlateModel]) -> FoundImages:
    def below(path: str) -> FoundImages:
        well = plate.child(path, WELL)
        try:
            return [(join(path, name), well.child(name, IMAGE)) for name in well.model]
        except PyshardError as error:
            return [(path, error)]

    for wells in plate.cache.batches(plate.model.wells):
        for found in plate.cache.map(below, wells):
            yield from found


class Plate(OmeGroup[PlateModel]):
    """A screening plate: wells in rows and columns, each with its fields of view."""

    def _well_paths(self) -> dict[str, WellPosition]:
        return self._node.model.wells

    def _well(self, path: str) -> Well:
        return Well(self._node.child(path, WELL), self._node)

    def _find_images(self) -> FoundImages:
        return _find_fields(self._node)

    def _other_groups(self) -> list[str]:
        wells = self._well_paths()
        return ["OME", *wells, *(path.rpartition("/")[0] for path in wells)]

    def _inherited_version(self) -> str | None:
        for path in self._well_paths():
            with contextlib.suppress(PyshardError):
                if version := self._well(path).version:
                    return version
        return None

    @property
    def name(self) -> str | None:
        """The name in its metadata, or None."""
        return self._node.model.name

    @property
    def rows(self) -> tuple[str, ...]:
        """The names of all its rows, such as "A", also of those without a well."""
        return self._node.model.rows

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of all its columns, such as "1", also of those without a well."""
        return self._node.model.columns

    @property
    def field_count(self) -> int | None:
        """The most fields in any well, or None if the plate does not say."""
        return self._node.model.document.get("field_count")

    @property
    def acquisitions(self) -> tuple[Acquisition, ...]:
        """Its rounds of imaging. A new field names one by its `id`."""
        model = self._node.model
        with self._node.located():
            return model.acquisitions()

    @property
    def wells(self) -> Mapping[str, Well]:
        """Its wells by path, such as "A/1", in the plate's order."""
        return Members(self._node.where, "well", self._well_paths, self._well)

    @property
    def images(self) -> Mapping[str, Image]:
        """The fields of all its wells by path, such as "A/1/0"."""
        return _Fields(self._node)

    def create_well(self, path: str) -> Well:
        """Adds the well "ROW/COLUMN" unless it is there, and returns it.

        Several processes may do so at once.
        """
        plates.add_well(self._node, self._node.version_to_write(self.version), path)
        return self.wells[path]

    def stream(
        self,
        start: int | None = None,
        *,
        order: str | Sequence[str] | None = None,
        memory: int | str | None = None,
    ) -> Stream:
        """Fills its images frame by frame, as in `out.write(frame, image="A/1/0")`.

        The images must exist. Each is filled as by `Image.stream`, from its own end or from the
        index `start`, with frames that arrive in this `order`. They share the threads and `memory`.
        """
        return streams.into_plate(
            self._node, _find_fields, streams.StreamOptions(start, order, memory)
        )

    def _repr_html_(self) -> str:
        return notebook.plate_html(self._node)
