"""The public Plate."""

from __future__ import annotations

from collections.abc import Mapping

from pyshard.ome.base import OmeNode
from pyshard.ome.image import Image
from pyshard.ome.members import Members
from pyshard.ome.spec.plates import Acquisition
from pyshard.ome.stored.containers import StoredPlate
from pyshard.ome.well import Well
from pyshard.ome.writing import plates


class _Fields(Members[Image]):
    """Looking one up asks its well alone; listing asks them all."""

    def __init__(self, plate: StoredPlate) -> None:
        super().__init__(plate.where, "image", plate.image_paths, plate.image, Image)
        self._plate = plate

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._plate.has_image(name)

    def __getitem__(self, name: str) -> Image:
        if isinstance(name, str):
            self._plate.read_ahead(name)
        return super().__getitem__(name)


class Plate(OmeNode[StoredPlate]):
    """A screening plate."""

    @property
    def name(self) -> str | None:
        return self._stored.model.name

    @property
    def rows(self) -> tuple[str, ...]:
        return self._stored.model.rows

    @property
    def columns(self) -> tuple[str, ...]:
        return self._stored.model.columns

    @property
    def field_count(self) -> int | None:
        """The most fields in any well, if the plate says."""
        return self._stored.model.document.get("field_count")

    @property
    def acquisitions(self) -> tuple[Acquisition, ...]:
        return self._stored.acquisitions()

    @property
    def wells(self) -> Mapping[str, Well]:
        """By path, such as "A/1", in the plate's order."""
        stored = self._stored
        return Members(stored.where, "well", stored.well_paths, stored.well, Well)

    @property
    def images(self) -> Mapping[str, Image]:
        """By path, such as "A/1/0"."""
        return _Fields(self._stored)

    def create_well(self, path: str) -> Well:
        """Adds the well "ROW/COLUMN" unless it is there, and returns it."""
        plates.add_well(self._stored, path)
        return self.wells[path]
