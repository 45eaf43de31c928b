"""Wells, plates and collections, as they are stored, and which of them a root is."""

from __future__ import annotations

import contextlib
from typing import Any

from pyshard.errors import LimitError, PyshardError
from pyshard.format import documents
from pyshard.format.documents import Document, field
from pyshard.ome.cache import DocumentCache, parents_of
from pyshard.ome.node import StoredGroup, attempt, raised
from pyshard.ome.pyramid import FoundImages, StoredImage
from pyshard.ome.spec import namespace, notes, plates
from pyshard.ome.spec.plates import Acquisition, PlateModel, WellPosition
from pyshard.stores.location import join

MAX_UNDECLARED_SERIES = 1 << 16  # a server may answer every path


class StoredPlate(StoredGroup[PlateModel]):
    """It is always the root."""

    kind = "plate"

    def _parse(self, ome: Document) -> PlateModel:
        return plates.parse_plate(ome)

    def acquisitions(self) -> tuple[Acquisition, ...]:
        model = self.model
        with self.located():
            return model.acquisitions()

    def well_paths(self) -> dict[str, WellPosition]:
        return self.model.wells

    def well(self, path: str) -> StoredWell:
        return StoredWell(self.cache, path, self)

    def image_paths(self) -> list[str]:
        return [path for path, image in self.find_images() if raised(image)]

    def image(self, path: str) -> StoredImage:
        return StoredImage(self.cache, path)

    def _wells_above(self, path: str) -> list[str]:
        return [well for well in parents_of(path) if well in self.model.wells]

    def has_image(self, path: str) -> bool:
        """Asks its well alone."""
        wells = self._wells_above(path)
        return any(path[len(well) + 1 :] in self.well(well).model for well in wells)

    def read_ahead(self, path: str) -> None:
        """Fetches an image in the same round trip as its well."""
        with contextlib.suppress(ValueError):
            if namespace.member_path(path) == path:
                self.cache.read_ahead(self._wells_above(path), path)

    def find_images(self) -> FoundImages:
        def below(path: str) -> FoundImages:
            try:
                return [(join(path, name), each) for name, each in self.well(path).find_images()]
            except PyshardError as error:
                return [(path, error)]

        for wells in self.cache.batches(self.model.wells):
            for found in self.cache.map(below, wells):
                yield from found

    def other_groups(self) -> list[str]:
        wells = self.model.wells
        return ["OME", *wells, *(path.rpartition("/")[0] for path in wells)]

    def _inherited_version(self) -> str | None:
        for path in self.model.wells:
            with contextlib.suppress(PyshardError):
                if version := self.well(path).version:
                    return version
        return None


class StoredWell(StoredGroup[dict[str, Any]]):
    kind = "well"

    def __init__(
        self, cache: DocumentCache, path: str = "", plate: StoredPlate | None = None
    ) -> None:
        super().__init__(cache, path)
        self.plate = plate

    def _parse(self, ome: Document) -> dict[str, Any]:
        return plates.parse_well(ome)

    @property
    def position(self) -> WellPosition:
        return self.plate.model.wells.get(self.path, (None, None)) if self.plate else (None, None)

    def image_paths(self) -> dict[str, Any]:
        return self.model

    def image(self, path: str) -> StoredImage:
        return StoredImage(self.cache, join(self.path, path))

    def find_images(self) -> FoundImages:
        return [(path, self.image(path)) for path in self.model]

    def _inherited_version(self) -> str | None:
        return next((self.image(path).version for path in self.model), None)


class StoredCollection(StoredGroup[None]):
    """A bioformats2raw layout that is no plate. It is always the root."""

    kind = "collection"
    _series: dict[str, None] | None = None  # found again whenever the root is fetched again

    def _parse(self, ome: Document) -> None:
        self._series = None

    def image_paths(self) -> dict[str, None]:
        self.load()
        if self._series is None:
            cache = self.cache
            found = cache.attributes("OME") or {}
            with documents.located(cache.where("OME", cache.attributes_key)):
                declared = field(namespace.ome_part(found), "series", list, None)
                paths = None if declared is None else list(map(namespace.member_path, declared))
            if paths is None:
                paths = list(map(str, range(self._count_numbered())))
            self._series = dict.fromkeys(paths)
        return self._series

    def _count_numbered(self) -> int:
        """Without "series", the layout's rule is that images are numbered from 0 with no gap."""
        cache, count = self.cache, 0
        while count < MAX_UNDECLARED_SERIES:
            batch = 1 if str(count - 1) in cache.trusted_copies else min(count // 2 + 1, 64)
            found = cache.map(cache.has_group, map(str, range(count, count + batch)))
            if not all(found):
                return count + found.index(False)
            count += batch
        raise LimitError(f"{self.where}: over {MAX_UNDECLARED_SERIES} series, and no list of them")

    def image(self, path: str) -> StoredImage:
        return StoredImage(self.cache, path)

    def find_images(self) -> FoundImages:
        paths = attempt(self.image_paths)
        if isinstance(paths, PyshardError):
            return [("OME", paths)]
        return [(path, self.image(path)) for path in paths]

    def other_groups(self) -> list[str]:
        return ["OME"]

    def _inherited_version(self) -> str | None:
        return next((self.image(path).version for path in self.image_paths()), None)


Container = StoredPlate | StoredWell | StoredCollection
Stored = StoredImage | Container

# In this order, since bioformats2raw marks plates, and some plain images, as its own too.
KINDS: dict[str, type[Stored]] = {
    "plate": StoredPlate,
    "well": StoredWell,
    "multiscales": StoredImage,
    "bioformats2raw.layout": StoredCollection,
}


def recognize(cache: DocumentCache) -> Stored | None:
    """What the root is, or None if it is no OME-Zarr."""
    if cache.zarr_format == 3 and (node := cache.node("", "zarr.json")) and node.kind == "array":
        return None
    found = cache.attributes("") or {}
    with documents.located(cache.where(cache.attributes_key)):
        ome = namespace.ome_part(found)
        unfinished = StoredImage if notes.read(found) is not None else None
    kind = next((kind for key, kind in KINDS.items() if ome.get(key) is not None), unfinished)
    if kind is None:
        return None
    root = kind(cache)
    root.load()
    return root
