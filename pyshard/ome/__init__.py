"""OME-Zarr images, plates and collections. Only `__all__` is public; docs/ome.md is the manual."""

from pyshard.ome.api import create_image, create_plate, open, write_image
from pyshard.ome.collection import Collection
from pyshard.ome.image import Image
from pyshard.ome.plate import Plate, Well

__all__ = [
    "Collection",
    "Image",
    "Plate",
    "Well",
    "create_image",
    "create_plate",
    "open",
    "write_image",
]
