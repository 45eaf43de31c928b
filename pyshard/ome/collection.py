"""The public Collection: the series of one file, as bioformats2raw lays them out."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from pyshard.errors import LimitError, PyshardError
from pyshard.format import documents
from pyshard.format.documents import Document, field
from pyshard.ome import namespace, survey
from pyshard.ome.image import Image
from pyshard.ome.members import Members
from pyshard.ome.node import OmeNode
from pyshard.stores.location import join

MAX_UNDECLARED_SERIES = 1 << 16  # a server may answer every path


class Collection(OmeNode[None]):
    """A bioformats2raw layout that is no plate."""

    _kind = "collection"

    def _parse(self, ome: Document) -> None:
        return None

    @functools.cached_property
    def _series(self) -> dict[str, None]:
        hierarchy, path = self._hierarchy, join(self._path, "OME")
        found = hierarchy.attributes(path) or {}
        with documents.located(hierarchy.where(path, hierarchy.attributes_key)):
            declared = field(namespace.ome_part(found), "series", list, None)
            if declared is not None:
                return dict.fromkeys(map(namespace.member_path, declared))
        return dict.fromkeys(map(str, range(self._count_numbered())))

    def _count_numbered(self) -> int:
        """Without "series", the layout's rule is that images are numbered from 0 with no gap."""
        hierarchy = self._hierarchy

        def exists(number: int) -> bool:
            return hierarchy.has_group(join(self._path, str(number)))

        count = 0
        while count < MAX_UNDECLARED_SERIES:
            batch = 1 if str(count - 1) in hierarchy.trusted_copies else min(count // 2 + 1, 64)
            found = hierarchy.map(exists, range(count, count + batch))
            if not all(found):
                return count + found.index(False)
            count += batch
        raise LimitError(f"{self._where}: over {MAX_UNDECLARED_SERIES} series, and no list of them")

    @property
    def images(self) -> Mapping[str, Image]:
        """By path, in the declared order."""
        return Members(
            self._where,
            "image",
            lambda: self._series,
            lambda name: Image(self._hierarchy, join(self._path, name)),
        )

    def _find_images(self) -> survey.Found:
        found = survey.attempt(lambda: list(self.images.items()))
        return [("OME", found)] if isinstance(found, PyshardError) else list(found)

    def _groups(self) -> list[str]:
        return [join(self._path, "OME")]

    def _inherited_version(self) -> str | None:
        return next((image.version for image in self.images.values()), None)

    def _repr_html_(self) -> str:
        from pyshard.ome.cards import images_html

        return images_html(self)
