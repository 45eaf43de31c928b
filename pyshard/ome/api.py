"""The functions that open and create OME-Zarr. docs/ome.md describes their options."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from pyshard import api
from pyshard.errors import NotFoundError
from pyshard.format import documents
from pyshard.hierarchy import finding
from pyshard.ome import arguments, namespace, new_images, new_plates
from pyshard.ome.collection import Collection
from pyshard.ome.image import Image
from pyshard.ome.plate import Plate, Well
from pyshard.ome.tree import Hierarchy
from pyshard.stores import Location, resolve

Root = Image | Plate | Well | Collection

# In this order, since bioformats2raw marks plates, and some plain images, as its own too.
_KINDS: dict[str, type[Root]] = {
    "plate": Plate,
    "well": Well,
    "multiscales": Image,
    "bioformats2raw.layout": Collection,
}
_STORE_OPTIONS = ("path", "storage_options", "threads", "durable", "write_strategy", "cache")


def recognize(hierarchy: Hierarchy) -> Root | None:
    """What the root is, or None if it is no OME-Zarr."""
    if hierarchy.zarr_format == 3 and hierarchy.is_array(""):
        return None
    found = hierarchy.attributes("") or {}
    with documents.located(hierarchy.where(hierarchy.attributes_key)):
        ome = namespace.ome_part(found)
        unfinished = Image if namespace.unfinished(found) is not None else None
    kind = next((kind for key, kind in _KINDS.items() if ome.get(key) is not None), unfinished)
    if kind is None:
        return None
    node = kind(hierarchy)
    node._load()
    return node


def _pixel_store(given: Any, options: Mapping[str, Any] | None) -> Location:
    found = resolve(given, "", options)
    if found.folder is not None and not os.path.isdir(found.folder):
        raise NotFoundError(f"{found}: the pixel store does not exist")
    return found


def open(
    store: Any,
    mode: str = "r",
    *,
    pixel_store: Any = None,
    pixel_storage_options: Mapping[str, Any] | None = None,
    zarr_format: int | None = None,
    **options: Any,
) -> Root:
    """Opens an image, a plate, a well or a collection, fetching its own document only.

    With `pixel_store`, chunks are read from the same paths below that store. The other options
    are those of `pyshard.open_array`.
    """
    if zarr_format not in (None, 2, 3):
        raise ValueError(f"zarr_format must be 2 or 3, not {zarr_format!r}")
    if pixel_store is not None and mode == "r+":
        raise ValueError("pixel_store is for reading: open the store itself to write to it")
    found, settings = api.locate(store, mode, **options)
    pixels = None
    if pixel_store is not None:
        # Credentials that are meant for one server must not go to another.
        if pixel_storage_options is None and found.folder is not None:
            pixel_storage_options = options.get("storage_options")
        pixels = _pixel_store(pixel_store, pixel_storage_options)
    for each in [zarr_format] if zarr_format else [3, 2]:
        if node := recognize(Hierarchy(found, settings, each, pixels)):
            return node
    kind = finding.load(found, None, zarr_format).kind
    raise NotFoundError(
        f"{found}: no OME-Zarr found: this Zarr {kind} has none of the attributes "
        f"{', '.join(_KINDS)}; open it with pyshard.open_{kind}"
    )


def _new_hierarchy(store: Any, version: str, options: dict[str, Any]) -> Hierarchy:
    """Takes the store's options out of `options`."""
    own = {name: options.pop(name) for name in _STORE_OPTIONS if name in options}
    return Hierarchy(*api.locate(store, "r+", **own), arguments.zarr_format(version))


def write_image(store: Any, data: Any, *, version: str = "0.5", **options: Any) -> Image:
    """Writes an image and its lower levels from any array that can be sliced, block by block.

    The image: `axes`, `scale`, `translation`, `units`, `name`, `channels`, `attributes`.
    Its pyramid: `levels` (in all), `factors`, `method`.
    Its arrays: `chunks`, `shards`, `compressors`, `fill_value`.
    The job: `overwrite`, `memory`, `progress`, `client`, and the options of `pyshard.open_array`.
    """
    hierarchy = _new_hierarchy(store, version, options)
    new_images.write(hierarchy, "", new_images.Pixels.of(data), **options)
    return Image(hierarchy)


def create_image(
    store: Any, shape: Any, dtype: Any, *, version: str = "0.5", **options: Any
) -> Image:
    """Creates an image whose levels are empty. Takes the options of `write_image`.

    Write to `levels[0]`, and then call `build_pyramid`.
    """
    hierarchy = _new_hierarchy(store, version, options)
    new_images.write(hierarchy, "", new_images.Pixels.empty(shape, dtype), **options)
    return Image(hierarchy)


def create_plate(
    store: Any,
    rows: Iterable[str | int],
    columns: Iterable[str | int],
    *,
    wells: Iterable[str] = (),
    name: str | None = None,
    acquisitions: Iterable[Mapping[str, Any]] = (),
    version: str = "0.5",
    overwrite: bool = False,
    **options: Any,
) -> Plate:
    """Creates a plate with the named rows and columns, and empty `wells` such as "A/1"."""
    hierarchy = Hierarchy(*api.locate(store, "r+", **options), arguments.zarr_format(version))
    name, wells = new_images.default_name(hierarchy.store) if name is None else name, list(wells)
    document = new_plates.plate_attributes(
        hierarchy.zarr_format, name, rows, columns, acquisitions, wells
    )
    hierarchy.create_group("", document, overwrite)
    plate = Plate(hierarchy)
    new_plates.add_wells(plate, wells)
    return plate
