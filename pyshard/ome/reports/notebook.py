"""What a notebook shows. Pictures are left out where they cannot be read, or would cost much."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

from pyshard.display import html, ome_html
from pyshard.errors import PyshardError
from pyshard.ome.node import IMAGE, WELL, OmeNode, attempt
from pyshard.ome.pyramid import Pyramid
from pyshard.ome.reports import facts, thumbnails
from pyshard.ome.reports.thumbnails import Plane
from pyshard.ome.spec.plates import PlateModel

IMAGE_PIXELS = 256
SHEET_PIXELS = 768  # the width of a plate's contact sheet
MOST_WELLS = 384  # that get a picture
MOST_BYTES = 128 << 20  # to decode, for an image or for a whole plate


def _png(image: Pyramid, plane: Plane) -> bytes | None:
    with contextlib.suppress(PyshardError):
        return html.png(thumbnails.render(image, plane))
    return None


def _image_picture(image: Pyramid) -> bytes | None:
    with contextlib.suppress(PyshardError):
        html.require_pillow()
        plane = thumbnails.choose_plane(image, IMAGE_PIXELS)
        return _png(image, plane) if plane.decoded_bytes <= MOST_BYTES else None
    return None


def _spread(paths: list[str], count: int) -> list[str]:
    """At most so many, from all over the plate."""
    return paths if count >= len(paths) else [paths[n * len(paths) // count] for n in range(count)]


def _well_pictures(plate: OmeNode[PlateModel], size: int) -> dict[str, bytes]:
    """Of the first field of each well."""

    def choose(path: str) -> tuple[Pyramid, Plane] | None:
        with contextlib.suppress(PyshardError):
            well = plate.child(path, WELL)
            for name in itertools.islice(well.model, 1):
                image = Pyramid(well.child(name, IMAGE))
                return image, thumbnails.choose_plane(image, size)
        return None

    if isinstance(attempt(html.require_pillow), PyshardError):
        return {}
    paths = _spread([path for path, (row, _) in plate.model.wells.items() if row], MOST_WELLS)
    found = zip(paths, plate.cache.map(choose, paths), strict=True)
    chosen = {path: each for path, each in found if each and each[1].decoded_bytes <= MOST_BYTES}
    largest = max((plane.decoded_bytes for _, plane in chosen.values()), default=1)
    paths = _spread(list(chosen), MOST_BYTES // largest)
    drawn = zip(paths, plate.cache.map(lambda path: _png(*chosen[path]), paths), strict=True)
    return {path: png for path, png in drawn if png}


def image_html(image: Pyramid) -> str:
    node = image.node
    found = {"version": node.version, "pyramid_unfinished": node.is_unfinished}
    return ome_html.image_card(node.where, facts.of_image(image) | found, _image_picture(image))


def plate_html(plate: OmeNode[PlateModel]) -> str:
    found = facts.of_plate(plate)
    found |= {"version": plate.version, "field_count": plate.model.document.get("field_count")}
    size = min(max(SHEET_PIXELS // max(len(found["columns"]), 1), 16), 96)
    wells = _well_pictures(plate, size) if ome_html.has_grid(found) else {}
    return ome_html.plate_card(plate.where, found, wells)


def images_html(group: OmeNode[Any], paths: list[str]) -> str:
    """Of a well or a collection."""
    return ome_html.images_card(group.kind.name, group.where, paths)
