"""What a notebook shows. Pictures are left out where they cannot be read, or would cost much."""

from __future__ import annotations

import contextlib
import itertools

from pyshard.display import ome_html, pictures
from pyshard.errors import PyshardError
from pyshard.ome.node import attempt
from pyshard.ome.pyramid import StoredImage
from pyshard.ome.reports import facts, thumbnails
from pyshard.ome.reports.thumbnails import Plane
from pyshard.ome.spec.namespace import version_of
from pyshard.ome.stored.containers import Stored, StoredPlate

IMAGE_PIXELS = 256
SHEET_PIXELS = 768  # the width of a plate's contact sheet
MOST_WELLS = 384  # that get a picture
MOST_BYTES = 128 << 20  # to decode, for an image or for a whole plate


def _png(image: StoredImage, plane: Plane) -> bytes | None:
    with contextlib.suppress(PyshardError):
        return pictures.png(thumbnails.render(image, plane))
    return None


def _image_picture(image: StoredImage) -> bytes | None:
    with contextlib.suppress(PyshardError):
        pictures.require_pillow()
        plane = thumbnails.choose_plane(image, IMAGE_PIXELS)
        return _png(image, plane) if plane.decoded_bytes <= MOST_BYTES else None
    return None


def _spread(paths: list[str], count: int) -> list[str]:
    """At most so many, from all over the plate."""
    return paths if count >= len(paths) else [paths[n * len(paths) // count] for n in range(count)]


def _well_pictures(plate: StoredPlate, size: int) -> dict[str, bytes]:
    """Of the first field of each well."""

    def choose(path: str) -> tuple[StoredImage, Plane] | None:
        with contextlib.suppress(PyshardError):
            well = plate.well(path)
            for image in map(well.image, itertools.islice(well.model, 1)):
                return image, thumbnails.choose_plane(image, size)
        return None

    if isinstance(attempt(pictures.require_pillow), PyshardError):
        return {}
    paths = _spread([path for path, (row, _) in plate.model.wells.items() if row], MOST_WELLS)
    found = zip(paths, plate.cache.map(choose, paths), strict=True)
    chosen = {path: each for path, each in found if each and each[1].decoded_bytes <= MOST_BYTES}
    largest = max((plane.decoded_bytes for _, plane in chosen.values()), default=1)
    paths = _spread(list(chosen), MOST_BYTES // largest)
    drawn = zip(paths, plate.cache.map(lambda path: _png(*chosen[path]), paths), strict=True)
    return {path: png for path, png in drawn if png}


def html_of(group: Stored) -> str:
    if isinstance(group, StoredImage):
        found = facts.of_image(group)
        found |= {"version": group.version, "pyramid_unfinished": group.note is not None}
        return ome_html.image_card(group.where, found, _image_picture(group))
    if isinstance(group, StoredPlate):
        found = facts.of_plate(group) | {"version": version_of(group.attributes)}
        found["field_count"] = group.model.document.get("field_count")
        size = min(max(SHEET_PIXELS // max(len(found["columns"]), 1), 16), 96)
        wells = _well_pictures(group, size) if ome_html.has_grid(found) else {}
        return ome_html.plate_card(group.where, found, wells)
    return ome_html.images_card(group.kind, group.where, list(group.image_paths()))
