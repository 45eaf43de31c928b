"""The public Collection: the series of one file, as bioformats2raw lays them out."""

from collections.abc import Mapping

from pyshard.ome.base import OmeNode
from pyshard.ome.image import Image
from pyshard.ome.members import Members
from pyshard.ome.stored.containers import StoredCollection


class Collection(OmeNode[StoredCollection]):
    """A bioformats2raw layout that is no plate."""

    @property
    def images(self) -> Mapping[str, Image]:
        """By path, in the declared order."""
        stored = self._stored
        return Members(stored.where, "image", stored.image_paths, stored.image, Image)
