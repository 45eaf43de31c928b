"""Creating plates, and adding wells and fields to them from several processes at once.

Whatever a group lists is stored before it is listed, and every list changes atomically.
"""

from __future__ import annotations

import contextlib

from pyshard.errors import ExistsError, NotFoundError
from pyshard.format.documents import Document
from pyshard.nodes import drafts
from pyshard.nodes.drafts import NewTree
from pyshard.ome.cache import DocumentCache
from pyshard.ome.node import IMAGE, WELL, OmeNode
from pyshard.ome.spec import plates
from pyshard.ome.spec.namespace import ome_part
from pyshard.ome.spec.plates import PlateModel, WellModel
from pyshard.ome.writing import changes
from pyshard.ome.writing.images import NewImage
from pyshard.stores.location import run_writes


def create(cache: DocumentCache, version: str, attributes: Document, overwrite: bool) -> None:
    """The plate and the wells that it lists appear together."""
    wells = plates.parse_plate(ome_part(attributes)).wells
    rows: dict[str, Document] = {path.partition("/")[0]: {} for path in wells}
    groups = {"": attributes} | rows | dict.fromkeys(wells, plates.as_well({}, version))
    tree = {
        path: drafts.group(cache.store.child(path), cache.zarr_format, own)
        for path, own in groups.items()
    }
    changes.put(cache, "", NewTree(tree, overwrite=overwrite))


def add_well(plate: OmeNode[PlateModel], version: str, path: str) -> None:
    entry = plates.well_entry(path, plate.model.rows, plate.model.columns)

    def as_well(old: Document) -> Document:
        if "multiscales" in ome_part(old):
            raise ExistsError("an image is there, where a well should be")
        return plates.as_well(old, version)

    def add(path: str) -> None:
        cache, well = plate.cache, plate.child(path, WELL)
        changes.ensure_group(cache, path.partition("/")[0])
        # A well that begins as one is not synced and replaced. In v2 it is two files, and the
        # second could replace another writer's list of fields.
        if cache.zarr_format == 3 and well.store.version("zarr.json") is None:
            with contextlib.suppress(ExistsError):
                changes.put(cache, path, NewTree({"": drafts.group(well.store, 3, as_well({}))}))
        changes.ensure_group(cache, path)
        changes.update(well, as_well)
        if path not in plate.model.wells:
            changes.update(plate, lambda old: plates.with_well(old, version, entry))

    run_writes(plate.store, add, [path])  # so that Ctrl-C waits for a request that is under way


def new_field(plate: OmeNode[PlateModel] | None, name: str, acquisition: int | None) -> Document:
    """Checks the arguments, and returns the field's entry in its well's list."""
    if plate is None:
        return plates.field_entry(name, acquisition, None)
    model = plate.model
    with plate.located():
        ids = [each.id for each in model.acquisitions()]
    return plates.field_entry(name, acquisition, ids)


def add_field(
    plate: OmeNode[PlateModel] | None,
    well: OmeNode[WellModel],
    version: str,
    entry: Document,
    image: NewImage,
) -> None:
    field = well.child(entry["path"], IMAGE)

    def listing(old: Document) -> Document:
        """No claim lasts until now, so the well may have been replaced since."""
        if field.store.version(field.cache.attributes_key) is None:
            raise NotFoundError(f"the new field {entry['path']!r} has been deleted meanwhile")
        return plates.with_field(old, version, entry)

    well.fresh().load()  # a claim would bring back the folder of a well that is gone
    changes.put(field.cache, field.path, image.change())
    changes.update(well, listing)
    declared = plate and plate.model.document.get("field_count")
    if plate and isinstance(declared, int) and declared < (count := len(well.model)):
        changes.update(plate, lambda old: plates.with_field_count(old, version, count))
