"""The functions that open and create OME-Zarr. docs/ome.md describes their options."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from pyshard import api
from pyshard.errors import NotFoundError
from pyshard.jobs.tasks import DEFAULT_MEMORY
from pyshard.nodes import lookup
from pyshard.ome.cache import DocumentCache
from pyshard.ome.collection import Collection
from pyshard.ome.image import Image
from pyshard.ome.node import COLLECTION, GROUP, IMAGE, PLATE, WELL, Kind, OmeNode
from pyshard.ome.plate import Plate, Well
from pyshard.ome.spec.axes import AxesLike
from pyshard.ome.spec.channels import ChannelsLike
from pyshard.ome.spec.namespace import zarr_format_of
from pyshard.ome.spec.plates import new_plate
from pyshard.ome.spec.transforms import VectorLike
from pyshard.ome.writing import images, plates
from pyshard.ome.writing.images import ArrayOptions, ImageOptions, RunOptions
from pyshard.ome.writing.sources import Pixels
from pyshard.stores import Location, resolve

# By the attribute that marks each, and in this order, since bioformats2raw marks plates and some
# plain images as its own too.
_KINDS: dict[str, tuple[type[Image | Plate | Well | Collection], Kind[Any]]] = {
    "plate": (Plate, PLATE),
    "well": (Well, WELL),
    "multiscales": (Image, IMAGE),
    "bioformats2raw.layout": (Collection, COLLECTION),
}


def recognize(cache: DocumentCache) -> Image | Plate | Well | Collection | None:
    """What the root is, or None if it is no OME-Zarr."""
    root, in_v3 = OmeNode(cache, GROUP), cache.zarr_format == 3 and cache.node("", "zarr.json")
    if root.raw is None or (in_v3 and in_v3.kind == "array"):
        return None
    unfinished = None if root.note() is None else "multiscales"
    key = next((key for key in _KINDS if root.model.get(key) is not None), unfinished)
    if key is None:
        return None
    public, kind = _KINDS[key]
    (node := OmeNode(cache, kind)).load()
    return public(node)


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
    path: str = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
    single_writer: bool = False,
) -> Image | Plate | Well | Collection:
    """Opens an image, a plate, a well or a collection, fetching its own document only.

    Mode "r" only reads, and "r+" writes too. With `pixel_store`, chunks are read from the same
    paths below that store, and a level that is not there is an error. The other options are those
    of `pyshard.open_array`.
    """
    if zarr_format not in (None, 2, 3):
        raise ValueError(f"zarr_format must be 2 or 3, not {zarr_format!r}")
    if pixel_store is not None and mode == "r+":
        raise ValueError("pixel_store is for reading: open the store itself to write to it")
    found, settings = api.locate(
        store, mode, path, storage_options, threads, durable, write_strategy, cache, single_writer
    )
    pixels = None
    if pixel_store is not None:
        # Credentials that are meant for one server must not go to another.
        if pixel_storage_options is None and found.folder is not None:
            pixel_storage_options = storage_options
        pixels = _pixel_store(pixel_store, pixel_storage_options)
    for each in [zarr_format] if zarr_format else [3, 2]:
        if root := recognize(DocumentCache(found, settings, each, pixels)):
            return root
    kind = lookup.load(found, None, zarr_format).kind
    raise NotFoundError(
        f"{found}: no OME-Zarr found: this Zarr {kind} has none of the attributes "
        f"{', '.join(_KINDS)}; open it with pyshard.open_{kind}"
    )


def write_image(
    store: Any,
    data: Any,
    *,
    version: str = "0.5",
    axes: AxesLike | None = None,
    scale: VectorLike | None = None,
    translation: VectorLike | None = None,
    units: str | Mapping[str, str] | None = None,
    levels: int | None = None,
    factors: int | Sequence[int] | None = None,
    method: str = "mean",
    name: str | None = None,
    channels: ChannelsLike | None = None,
    attributes: Mapping[str, Any] | None = None,
    chunks: Any = "auto",
    shards: Any = "auto",
    compressors: Any = "auto",
    fill_value: Any = None,
    overwrite: bool = False,
    memory: int | str = DEFAULT_MEMORY,
    progress: bool = False,
    client: Any = None,
    path: str = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
    single_writer: bool = False,
) -> Image:
    """Writes an image and its lower levels from any array that can be sliced, block by block.

    `axes` names the data's dimensions in any order, such as "czyx". It is not needed for "yx" and
    "tczyx", nor if the data names its own, as a DataArray does. Every option with an item for each
    axis is in the data's order. The image is stored in OME's: time, channel, and then space.

    `scale` is the first level's voxel size in `units`, and `translation` the centre of its first
    voxel. `channels` has a label, or a mapping with "label", "color" and "window", for each.
    There are `levels` levels, by default enough that the last is at most 256 voxels long. Each is
    made from the one above with `factors` and `method`: "mean", "median", "mode", "min", "max" or
    "stride". `version` is "0.4", "0.5" or "0.6". `overwrite` replaces an image and deletes its
    labels. The other options are those of `pyshard.create_array` and `pyshard.downsample`.
    """
    place = api.locate(
        store, "r+", path, storage_options, threads, durable, write_strategy, cache, single_writer
    )
    documents = DocumentCache(*place, zarr_format_of(version))
    images.write(
        documents,
        version,
        Pixels.of(data),
        attributes,
        ImageOptions(axes, scale, translation, units, levels, factors, method, name, channels),
        ArrayOptions(chunks, shards, compressors, fill_value),
        RunOptions(overwrite, memory, progress, client),
    )
    return Image(OmeNode(documents, IMAGE))


def create_image(
    store: Any,
    shape: Sequence[int],
    dtype: DTypeLike,
    *,
    version: str = "0.5",
    axes: AxesLike | None = None,
    scale: VectorLike | None = None,
    translation: VectorLike | None = None,
    units: str | Mapping[str, str] | None = None,
    levels: int | None = None,
    factors: int | Sequence[int] | None = None,
    method: str = "mean",
    name: str | None = None,
    channels: ChannelsLike | None = None,
    attributes: Mapping[str, Any] | None = None,
    chunks: Any = "auto",
    shards: Any = "auto",
    compressors: Any = "auto",
    fill_value: Any = None,
    overwrite: bool = False,
    memory: int | str = DEFAULT_MEMORY,
    progress: bool = False,
    client: Any = None,
    path: str = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
    single_writer: bool = False,
) -> Image:
    """Creates an image whose levels are empty. The options are those of `write_image`.

    Fill it with `stream`, or write to `levels[0]` and then call `build_pyramid`.
    """
    place = api.locate(
        store, "r+", path, storage_options, threads, durable, write_strategy, cache, single_writer
    )
    documents = DocumentCache(*place, zarr_format_of(version))
    images.write(
        documents,
        version,
        Pixels.empty(shape, dtype),
        attributes,
        ImageOptions(axes, scale, translation, units, levels, factors, method, name, channels),
        ArrayOptions(chunks, shards, compressors, fill_value),
        RunOptions(overwrite, memory, progress, client),
    )
    return Image(OmeNode(documents, IMAGE))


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
    path: str = "",
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool = False,
    write_strategy: str = "auto",
    cache: int | str | None = None,
    single_writer: bool = False,
) -> Plate:
    """Creates a plate with the named rows and columns, and empty `wells` such as "A/1".

    Add more wells with `create_well`, and fields with a well's `write_image`. Each of the
    `acquisitions` is a mapping with at least an "id". `version` is "0.4", "0.5" or "0.6". The other
    options are those of `pyshard.create_group`.
    """
    place = api.locate(
        store, "r+", path, storage_options, threads, durable, write_strategy, cache, single_writer
    )
    documents = DocumentCache(*place, zarr_format_of(version))
    name = images.default_name(documents.store) if name is None else name
    attributes = new_plate(version, name, rows, columns, acquisitions, wells)
    plates.create(documents, version, attributes, overwrite)
    return Plate(OmeNode(documents, PLATE))
