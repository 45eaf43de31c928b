"""The public Plate and Well."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from pyshard.errors import PyshardError
from pyshard.format.documents import Document, field
from pyshard.ome import new_images, new_plates, survey
from pyshard.ome.image import Image
from pyshard.ome.members import Members
from pyshard.ome.namespace import member_path, objects
from pyshard.ome.node import OmeNode
from pyshard.ome.tree import Hierarchy
from pyshard.stores.location import join

Position = tuple[str, str] | tuple[None, None]


class Acquisition(NamedTuple):
    id: int | None
    name: str | None
    description: str | None
    maximumfieldcount: int | None
    starttime: int | None
    endtime: int | None


class PlateModel(NamedTuple):
    document: Document
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    wells: dict[str, Position]


def _names(plate: Document, key: str) -> tuple[str, ...]:
    return tuple(str(field(entry, "name", str | int)) for entry in objects(plate, key, []))


def _parse_plate(plate: Document) -> PlateModel:
    rows, columns = _names(plate, "rows"), _names(plate, "columns")
    known_rows, known_columns = set(rows), set(columns)

    def position(path: str, entry: Document) -> Position:
        """Where the indices contradict the path, the path is where the data is."""
        row, column = ("", *path.split("/"))[-2:]
        if row in known_rows and column in known_columns:
            return row, column
        i, j = entry.get("rowIndex"), entry.get("columnIndex")
        if type(i) is int and type(j) is int and 0 <= i < len(rows) and 0 <= j < len(columns):
            return rows[i], columns[j]
        return None, None

    entries = {member_path(entry.get("path")): entry for entry in objects(plate, "wells")}
    return PlateModel(plate, rows, columns, {p: position(p, e) for p, e in entries.items()})


class Well(OmeNode[dict[str, Any]]):
    """The fields of view of one well."""

    _kind = "well"

    def __init__(self, hierarchy: Hierarchy, path: str = "", plate: Plate | None = None) -> None:
        super().__init__(hierarchy, path)
        self._plate = plate

    def _parse(self, ome: Document) -> dict[str, Any]:
        entries = objects(field(ome, "well", dict), "images")
        return {member_path(entry.get("path")): entry.get("acquisition") for entry in entries}

    @property
    def row(self) -> str | None:
        """None if the well was opened without its plate."""
        return self._plate._model.wells[self._path][0] if self._plate else None

    @property
    def column(self) -> str | None:
        return self._plate._model.wells[self._path][1] if self._plate else None

    @property
    def images(self) -> Mapping[str, Image]:
        """By path, in the well's order."""
        self._load()
        return Members(
            self._where,
            "image",
            lambda: self._model,
            lambda name: Image(self._hierarchy, join(self._path, name)),
        )

    @property
    def acquisitions(self) -> dict[str, int | None]:
        """The id of each image's acquisition."""
        return dict(self._model)

    def _find_images(self) -> survey.Found:
        return list(self.images.items())

    def _inherited_version(self) -> str | None:
        return next((image.version for image in self.images.values()), None)

    def write_image(
        self, name: str, data: Any, *, acquisition: int | None = None, **options: Any
    ) -> Image:
        """Adds a field, which the well lists once it is whole. Takes `write_image`'s options."""
        return self._add(name, acquisition, new_images.Pixels.of(data), options)

    def create_image(
        self, name: str, shape: Any, dtype: Any, *, acquisition: int | None = None, **options: Any
    ) -> Image:
        """Adds an empty field. Takes `create_image`'s options."""
        return self._add(name, acquisition, new_images.Pixels.empty(shape, dtype), options)

    def _add(
        self, name: str, acquisition: int | None, pixels: new_images.Pixels, options: Document
    ) -> Image:
        entry = new_plates.field_entry(self, name, acquisition)
        new_images.write(self._hierarchy, join(self._path, name), pixels, **options)
        new_plates.list_field(self, entry)
        return self.images[name]

    def _repr_html_(self) -> str:
        from pyshard.ome.cards import images_html

        return images_html(self)


class Plate(OmeNode[PlateModel]):
    """A screening plate. It is always the root of its hierarchy."""

    _kind = "plate"

    def _parse(self, ome: Document) -> PlateModel:
        return _parse_plate(field(ome, "plate", dict))

    @property
    def name(self) -> str | None:
        name = self._model.document.get("name")
        return None if name is None else str(name)

    @property
    def rows(self) -> tuple[str, ...]:
        return self._model.rows

    @property
    def columns(self) -> tuple[str, ...]:
        return self._model.columns

    @property
    def field_count(self) -> int | None:
        """The most fields in any well, if the plate says."""
        return self._model.document.get("field_count")

    @property
    def acquisitions(self) -> tuple[Acquisition, ...]:
        document = self._model.document
        with self._located():
            entries = objects(document, "acquisitions", [])
        return tuple(Acquisition._make(map(entry.get, Acquisition._fields)) for entry in entries)

    def _well(self, path: str) -> Well:
        return Well(self._hierarchy, path, self)

    @property
    def wells(self) -> Mapping[str, Well]:
        """By path, such as "A/1", in the plate's order."""
        return Members(self._where, "well", lambda: self._model.wells, self._well)

    @property
    def images(self) -> Mapping[str, Image]:
        """By path, such as "A/1/0". Looking one up asks its well alone; listing asks them all."""
        return Members(
            self._where,
            "image",
            lambda: [path for path, image in self._find_images() if survey.raised(image)],
            lambda path: Image(self._hierarchy, path),
            self._has_image,
            self._read_ahead,
        )

    def _wells_above(self, path: str) -> list[str]:
        above = (path[:at] for at, character in enumerate(path) if character == "/")
        return [well for well in above if well in self._model.wells]

    def _has_image(self, path: str) -> bool:
        wells = self._wells_above(path)
        return any(path[len(well) + 1 :] in self._well(well)._model for well in wells)

    def _read_ahead(self, path: str) -> None:
        try:
            is_plain = member_path(path) == path
        except ValueError:
            return
        if is_plain:
            self._hierarchy.read_ahead(self._wells_above(path), path)

    def _find_images(self) -> survey.Found:
        def below(path: str) -> survey.Found:
            try:
                return [(image._path, image) for image in self._well(path).images.values()]
            except PyshardError as error:
                return [(path, error)]

        for wells in self._hierarchy.batches(self._model.wells):
            for found in self._hierarchy.map(below, wells):
                yield from found

    def _groups(self) -> list[str]:
        wells = self._model.wells
        return ["OME", *wells, *(path.rpartition("/")[0] for path in wells)]

    def _inherited_version(self) -> str | None:
        versions = (survey.attempt(lambda w=well: w.version) for well in self.wells.values())  # type: ignore[misc]
        return next((version for version in versions if isinstance(version, str)), None)

    def create_well(self, path: str) -> Well:
        """Adds the well "ROW/COLUMN" unless it is there, and returns it."""
        new_plates.add_wells(self, [path])
        return self.wells[path]

    def _repr_html_(self) -> str:
        from pyshard.ome.cards import plate_html

        return plate_html(self)
