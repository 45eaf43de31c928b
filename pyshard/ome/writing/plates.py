"""Creating plates, and adding wells and fields to them from several processes at once.

Whatever a group lists is stored before it is listed, and every list changes under a lock.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyshard.engine.executor import run_writes
from pyshard.errors import ExistsError
from pyshard.format.documents import Document
from pyshard.hierarchy import drafts
from pyshard.hierarchy.drafts import Change
from pyshard.ome.cache import DocumentCache
from pyshard.ome.pyramid import StoredImage
from pyshard.ome.spec import plates
from pyshard.ome.spec.namespace import ome_part
from pyshard.ome.stored.containers import StoredPlate, StoredWell
from pyshard.ome.writing import images
from pyshard.ome.writing.images import ArrayOptions, ImageOptions, RunOptions
from pyshard.ome.writing.sources import Pixels


def create(cache: DocumentCache, version: str, attributes: Document, overwrite: bool) -> None:
    """The plate and the wells that it lists appear together."""
    wells = plates.parse_plate(ome_part(attributes)).wells
    rows: dict[str, Document] = {path.partition("/")[0]: {} for path in wells}
    groups = {"": attributes} | rows | dict.fromkeys(wells, plates.as_well({}, version))
    tree = {
        path: drafts.group(cache.store.child(path), cache.zarr_format, own)
        for path, own in groups.items()
    }
    cache.put("", Change(tree, overwrite=overwrite))


def add_well(plate: StoredPlate, path: str) -> None:
    version, cache = plate.version_to_write(), plate.cache
    entry = plates.well_entry(path, plate.model.rows, plate.model.columns)

    def as_well(old: Document) -> Document:
        if "multiscales" in ome_part(old):
            raise ExistsError("an image is there, where a well should be")
        return plates.as_well(old, version)

    def add(path: str) -> None:
        cache.ensure_group(path.partition("/")[0])
        cache.ensure_group(path)
        plate.well(path).change(as_well)
        if path not in plate.model.wells:
            plate.change(lambda old: plates.with_well(old, version, entry))

    run_writes(cache.store, add, [path])  # so that Ctrl-C waits for a request that is under way


def add_field(
    well: StoredWell,
    name: str,
    acquisition: int | None,
    pixels: Pixels,
    attributes: Mapping[str, Any] | None,
    image: ImageOptions,
    arrays: ArrayOptions,
    run: RunOptions,
) -> StoredImage:
    version, plate = well.version_to_write(), well.plate
    ids = [each.id for each in plate.acquisitions()] if plate else None
    entry = plates.field_entry(name, acquisition, ids)
    field = well.image(name)
    images.write(well.cache, field.path, version, pixels, attributes, image, arrays, run)
    well.change(lambda old: plates.with_field(old, version, entry))
    declared = plate and plate.model.document.get("field_count")
    if plate and isinstance(declared, int) and declared < (count := len(well.model)):
        plate.change(lambda old: plates.with_field_count(old, version, count))
    return field
