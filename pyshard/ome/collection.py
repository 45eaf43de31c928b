"""The series of one file, as bioformats2raw lays them out."""

from collections.abc import Mapping

from pyshard.errors import LimitError, PyshardError
from pyshard.format.documents import Document, field
from pyshard.ome.base import Members, OmeGroup
from pyshard.ome.image import Image
from pyshard.ome.node import GROUP, IMAGE, attempt
from pyshard.ome.reports import notebook
from pyshard.ome.reports.descriptions import FoundImages
from pyshard.ome.spec import namespace

MAX_UNDECLARED_SERIES = 1 << 16  # a server may answer every path


class Collection(OmeGroup[Document]):
    """Several images in bioformats2raw's layout, such as the series of one file."""

    _series: tuple[Document, dict[str, None]] | None = None  # and the root that they were found for

    @property
    def images(self) -> Mapping[str, Image]:
        """The images by path, in their declared order, or else "0", "1" and so on."""
        return Members(self._node.where, "image", self._image_paths, self._image)

    def _image(self, path: str) -> Image:
        return Image(self._node.child(path, IMAGE))

    def _image_paths(self) -> dict[str, None]:
        root = self._node.model
        if (known := self._series) is None or known[0] is not root:
            group = self._node.child("OME", GROUP)
            ome = {} if group.raw is None else group.model
            with group.located():
                declared = field(ome, "series", list, None)
                paths = None if declared is None else list(map(namespace.member_path, declared))
            if paths is None:
                paths = list(map(str, range(self._count_numbered())))
            known = self._series = root, dict.fromkeys(paths)
        return known[1]

    def _count_numbered(self) -> int:
        """Without "series", the layout's rule is that images are numbered from 0 with no gap."""
        node, count = self._node, 0

        def exists(number: int) -> bool:
            return node.child(str(number), IMAGE).raw is not None

        while count < MAX_UNDECLARED_SERIES:
            batch = 1 if node.cache.has_copy(str(count - 1)) else min(count // 2 + 1, 64)
            found = node.cache.map(exists, range(count, count + batch))
            if not all(found):
                return count + found.index(False)
            count += batch
        raise LimitError(f"{node.where}: over {MAX_UNDECLARED_SERIES} series, and no list of them")

    def _find_images(self) -> FoundImages:
        paths = attempt(self._image_paths)
        if isinstance(paths, PyshardError):
            return [("OME", paths)]
        return [(path, self._node.child(path, IMAGE)) for path in paths]

    def _other_groups(self) -> list[str]:
        return ["OME"]

    def _inherited_version(self) -> str | None:
        return next((self._image(path).version for path in self._image_paths()), None)

    def _repr_html_(self) -> str:
        return notebook.images_html(self._node, list(self._image_paths()))
