"""What images, wells, plates and collections have in common."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Collection, ItemsView, Iterator, Mapping, ValuesView
from typing import Any, Generic, TypeVar

from pyshard.errors import MissingMemberError
from pyshard.format import documents
from pyshard.format.documents import Document
from pyshard.format.metadata import ngff
from pyshard.nodes.attributes import Attributes
from pyshard.ome.node import Model, OmeNode
from pyshard.ome.reports import descriptions, inventory
from pyshard.ome.reports.descriptions import FoundImages, Row
from pyshard.ome.spec import ome_xml
from pyshard.ome.writing import changes
from pyshard.stores import Location


class OmeAttributes(Attributes):
    """A group's attributes, read through the cache. Each change is stored at once."""

    def __init__(self, node: OmeNode[Any]) -> None:
        self._ome_node = node

    def _current(self) -> Document:
        return self._ome_node.attributes

    def _change(self, change: Callable[[Document], Document]) -> None:
        changes.update(self._ome_node, change)

    def copy(self) -> dict[str, Any]:
        """Returns a plain dict, like `asdict`. Changing that stores nothing."""
        return self.asdict()


class OmeGroup(abc.ABC, Generic[Model]):
    """Get one from `ome.open`, or as a member of another. Making one costs no request."""

    def __init__(self, node: OmeNode[Model]) -> None:
        self._node = node

    @abc.abstractmethod
    def _find_images(self) -> FoundImages:
        """Each image by its path from here, and in their place whatever could not list its own."""

    def _inherited_version(self) -> str | None:
        return None

    def _other_groups(self) -> list[str]:
        """The paths of groups below, other than images and those on the way to them."""
        return []

    @property
    def store(self) -> Location:
        """Where it is stored. `store.stats` counts requests and bytes."""
        return self._node.store

    @property
    def attrs(self) -> OmeAttributes:
        """The group's attributes, as a mapping that stores each change, like `Group.attrs`.

        Values are copies: to change a nested one, assign it again. `asdict()` gives a plain dict.
        """
        return OmeAttributes(self._node)

    @property
    def version(self) -> str | None:
        """The version of OME-Zarr, such as "0.5". A group that gives none has its first image's."""
        return self._node.version or self._inherited_version()

    @functools.cached_property
    def _xml(self) -> ome_xml.OmeXml | None:
        for key in ngff.XML_KEYS:
            if blob := self.store.get(key, limit=ome_xml.MAX_XML_BYTES):
                with documents.located(f"{self._node.where}/{key}"):
                    return ome_xml.parse(bytes(blob.data))
        return None

    @property
    def ome_xml(self) -> str | None:
        """The text of OME/METADATA.ome.xml, or None if there is no such file."""
        return self._xml and self._xml.text

    @property
    def image_names(self) -> tuple[str | None, ...]:
        """The names of the images in `ome_xml`, in its order."""
        return self._xml.image_names if self._xml else ()

    def refresh(self) -> None:
        """Call this to see what others have stored since it was opened.

        It forgets the metadata that was fetched here and below, and refreshes the open levels.
        """
        self.__dict__.pop("_xml", None)
        self._node.cache.refresh(self._node.path)

    def describe(self, *, verify: bool = True) -> list[Row]:
        """Returns one row for each image, with `path`, `shapes`, `dtype` and `error`.

        A well or an image that cannot be read gives a row with the message in `error`, and so does
        an unfinished pyramid. Each node's own document is read. `verify=False` takes the root's
        consolidated metadata instead, which saves the requests but is only as new as that copy.
        """
        node = self._node
        if verify:
            return descriptions.describe(node.cache, self._find_images())
        copied = OmeNode(node.cache.with_copies(), node.kind, node.path)
        return type(self)(copied).describe()

    def files(self, *, chunks: bool = False) -> list[str]:
        """Returns the paths of its metadata files, labels included, relative to it.

        With `chunks=True`, the files of chunks and shards are listed too.
        """
        return inventory.files(self._node, self._find_images(), self._other_groups(), chunks)

    def __repr__(self) -> str:
        return f"<pyshard.ome.{type(self).__name__} {self._node.where}>"


Member = TypeVar("Member", bound=OmeGroup[Any])


class Members(Mapping[str, Member]):
    """`[name]` fetches the member's document, so that a broken one fails there. `values()` and
    `items()` fetch none: their members fail when they are used."""

    def __init__(
        self,
        where: str,
        noun: str,
        names: Callable[[], Collection[str]],
        member: Callable[[str], Member],
    ) -> None:
        self._where, self._noun, self._names, self._member = where, noun, names, member

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._names()

    def __getitem__(self, name: str) -> Member:
        if name not in self:
            raise MissingMemberError(f"{self._where}: it lists no {self._noun} {name!r}")
        member = self._member(name)
        member._node.load()
        return member

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def items(self) -> ItemsView[str, Member]:
        return {name: self._member(name) for name in self}.items()

    def values(self) -> ValuesView[Member]:
        return dict(self.items()).values()

    def __repr__(self) -> str:
        return f"<{self._noun}s of {self._where}>"
