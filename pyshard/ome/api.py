"""The functions that open and create OME-Zarr."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Unpack

from numpy.typing import DTypeLike

from pyshard import api
from pyshard.argument_types import DataLike, StoreLike
from pyshard.errors import NotFoundError
from pyshard.nodes import lookup
from pyshard.ome.cache import DocumentCache
from pyshard.ome.collection import Collection
from pyshard.ome.image import Image
from pyshard.ome.node import COLLECTION, GROUP, IMAGE, PLATE, WELL, Kind, OmeNode
from pyshard.ome.options import (
    RootImageKeywords,
    RootKeywords,
    array_options,
    image_options,
    run_options,
)
from pyshard.ome.plate import Plate, Well
from pyshard.ome.spec.namespace import zarr_format_of
from pyshard.ome.spec.plates import new_plate
from pyshard.ome.writing import images, plates
from pyshard.ome.writing.sources import Pixels
from pyshard.options import OpenKeywords, picked, spelled_out
from pyshard.stores import Location, resolve
from pyshard.stores.immutable import ImmutableStore

# By the attribute that marks each, and in this order, since bioformats2raw marks plates and some
# plain images as its own too.
_KINDS: dict[str, tuple[type[Image | Plate | Well | Collection], Kind[Any]]] = {
    "plate": (Plate, PLATE),
    "well": (Well, WELL),
    "multiscales": (Image, IMAGE),
    "bioformats2raw.layout": (Collection, COLLECTION),
}


def recognize(cache: DocumentCache) -> Image | Plate | Well | Collection | None:
    """Returns what the root is, or None if it is no OME-Zarr."""
    root = OmeNode(cache, GROUP)
    document = cache.node("", "zarr.json") if cache.zarr_format == 3 else None
    if root.raw is None or (document and document.kind == "array"):
        return None
    unfinished = None if root.note() is None else "multiscales"
    key = next((key for key in _KINDS if root.model.get(key) is not None), unfinished)
    if key is None:
        return None
    public, kind = _KINDS[key]
    (node := OmeNode(cache, kind)).load()
    return public(node)


def _pixel_store(given: StoreLike, options: Mapping[str, Any] | None) -> Location:
    found = resolve(given, "", options)
    if found.lacks_folder:
        raise NotFoundError(f"{found}: the pixel store does not exist")
    return found


@spelled_out(OpenKeywords)
def open(
    store: StoreLike,
    mode: Literal["r", "r+"] = "r",
    *,
    pixel_store: StoreLike | None = None,
    pixel_storage_options: Mapping[str, Any] | None = None,
    **keywords: Unpack[OpenKeywords],
) -> Image | Plate | Well | Collection:
    """Opens an image, a plate, a well or a collection, fetching its own document only.

    `store` is as for `pyshard.open_array`. The `mode` "r" only reads, and "r+" writes too.

    With `pixel_store`, chunks are read from the same paths below that store, and a level that is
    not there is an error. It takes `pixel_storage_options`, or `storage_options` if `store` is a
    folder.
    """
    zarr_format = keywords.get("zarr_format")
    if zarr_format not in (None, 2, 3):
        raise ValueError(f"zarr_format must be 2 or 3, not {zarr_format!r}")
    if pixel_store is not None and mode == "r+":
        raise ValueError("pixel_store is for reading: open the store itself to write to it")
    found, settings = api.locate(store, mode, keywords)
    pixels = None
    if pixel_store is not None:
        # Credentials that are meant for one server must not go to another.
        if pixel_storage_options is None and not found.may_have_credentials:
            pixel_storage_options = keywords.get("storage_options")
        pixels = _pixel_store(pixel_store, pixel_storage_options)
        if found.is_immutable:
            pixels = ImmutableStore.opened(pixels, None)
    for each in [zarr_format] if zarr_format else [3, 2]:
        if root := recognize(DocumentCache(found, settings, each, pixels)):
            return root
    kind = lookup.load(found, None, zarr_format).kind
    raise NotFoundError(
        f"{found}: no OME-Zarr found: this Zarr {kind} has none of the attributes "
        f"{', '.join(_KINDS)}; open it with pyshard.open_{kind}"
    )


def _new_image(store: StoreLike, pixels: Pixels, keywords: RootImageKeywords) -> Image:
    version = picked(RootKeywords, keywords)["version"]
    cache = DocumentCache(*api.locate(store, "r+", keywords), zarr_format_of(version))
    images.write(
        cache,
        version,
        pixels,
        keywords.get("attributes"),
        image_options(keywords, keywords.get("name")),
        array_options(keywords),
        run_options(keywords),
    )
    return Image(OmeNode(cache, IMAGE))


@spelled_out(RootImageKeywords)
def write_image(store: StoreLike, data: DataLike, **keywords: Unpack[RootImageKeywords]) -> Image:
    """Writes an image and its lower levels from any array that can be sliced, block by block.

    `store` is as for `pyshard.open_array`. The axes of `data` may be in any order, and every option
    with an item for each axis is in that order. The image is stored in OME's: time, channel, and
    then space.
    """
    return _new_image(store, Pixels.of(data), keywords)


@spelled_out(RootImageKeywords)
def create_image(
    store: StoreLike, shape: Sequence[int], dtype: DTypeLike, **keywords: Unpack[RootImageKeywords]
) -> Image:
    """Creates an image whose levels are empty. Its axes must be in an order that OME allows.

    Fill it with `stream`, or write to `levels[0]` and then call `build_pyramid`.
    """
    return _new_image(store, Pixels.empty(shape, dtype), keywords)


@spelled_out(RootKeywords)
def create_plate(
    store: StoreLike,
    rows: Iterable[str | int],
    columns: Iterable[str | int],
    *,
    wells: Iterable[str] = (),
    acquisitions: Iterable[Mapping[str, Any]] = (),
    overwrite: bool = False,
    **keywords: Unpack[RootKeywords],
) -> Plate:
    """Creates a plate with the named `rows` and `columns`, and empty `wells` such as "A/1".

    Add more wells with `create_well`, and fields with a well's `write_image`. Each of the
    `acquisitions` is a mapping with at least an "id". `overwrite` replaces what is there.
    """
    given = picked(RootKeywords, keywords)
    version = given["version"]
    cache = DocumentCache(*api.locate(store, "r+", keywords), zarr_format_of(version))
    name = images.default_name(cache.store) if given["name"] is None else given["name"]
    attributes = new_plate(version, name, rows, columns, acquisitions, wells)
    plates.create(cache, version, attributes, overwrite)
    return Plate(OmeNode(cache, PLATE))
