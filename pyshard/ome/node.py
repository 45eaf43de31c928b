"""What images, wells, plates and collections share."""

from __future__ import annotations

import abc
import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, Generic, Self, TypeVar

from pyshard.errors import NotFoundError
from pyshard.format import documents
from pyshard.format.documents import Document
from pyshard.ome import inventory, namespace, ome_xml, survey
from pyshard.ome.tree import Consolidated, Hierarchy
from pyshard.stores import Location

Model = TypeVar("Model")


class OmeNode(abc.ABC, Generic[Model]):
    """A handle on a group. Making one costs no request."""

    _kind: str

    def __init__(self, hierarchy: Hierarchy, path: str = "") -> None:
        self._hierarchy, self._path = hierarchy, path
        self._parsed: tuple[object, Document, Model] | None = None

    @abc.abstractmethod
    def _parse(self, ome: Document) -> Model:
        """Raises ValueError for what is malformed."""

    @abc.abstractmethod
    def _find_images(self) -> survey.Found:
        """Each image by its path from here, and in their place whatever could not list its own."""

    def _groups(self) -> list[str]:
        """The paths of groups below, other than images and those on the way to them."""
        return []

    @property
    def _where(self) -> str:
        return self._hierarchy.where(self._path)

    @contextlib.contextmanager
    def _located(self) -> Iterator[None]:
        with documents.located(f"{self._where}/{self._hierarchy.attributes_key}"):
            yield

    def _load(self) -> tuple[Document, Model]:
        """Parses again only after a change that was made through the same root."""
        stamp = self._hierarchy.stamp(self._path)
        if (parsed := self._parsed) is None or parsed[0] is not stamp:
            found = self._hierarchy.attributes(self._path)
            if found is None:
                raise NotFoundError(
                    f"{self._where}: the {self._kind} is missing: it has no "
                    f"{self._hierarchy.attributes_key}"
                )
            with self._located():
                namespace.check_version(found)
                model = self._parse(namespace.ome_part(found))
            parsed = self._parsed = stamp, found, model
        return parsed[1:]

    @property
    def _model(self) -> Model:
        return self._load()[1]

    @property
    def _ome(self) -> Document:
        return namespace.ome_part(self._load()[0])

    @property
    def _unfinished(self) -> Document | None:
        found = self._load()[0]
        with self._located():
            return namespace.unfinished(found)

    def _change(self, change: Callable[[Document], Document]) -> None:
        def located(old: Document) -> Document:
            with self._located():
                return change(old)

        self._hierarchy.change_attributes(self._path, located)

    def _check_writable(self) -> None:
        self._hierarchy.settings.check_writable(self.store)

    @property
    def store(self) -> Location:
        return self._hierarchy.store.child(self._path)

    @property
    def attrs(self) -> dict[str, Any]:
        """A copy of the group's attributes, as they are stored."""
        return copy.deepcopy(self._load()[0])

    @property
    def version(self) -> str | None:
        """As the files spell it. A group that gives none has that of its first image."""
        return namespace.version_of(self._load()[0]) or self._inherited_version()

    def _inherited_version(self) -> str | None:
        return None

    @functools.cached_property
    def _xml(self) -> ome_xml.OmeXml | None:
        return ome_xml.read(self.store)

    @property
    def ome_xml(self) -> str | None:
        """The text of OME/METADATA.ome.xml, if there is one."""
        return self._xml and self._xml.text

    @property
    def image_names(self) -> tuple[str | None, ...]:
        """The names of the images in `ome_xml`, in its order."""
        return self._xml.image_names if self._xml else ()

    def _through(self, hierarchy: Hierarchy) -> Self:
        return type(self)(hierarchy, self._path)

    def describe(self, *, verify: bool = False) -> list[survey.Row]:
        """One row for each image, with `path`, `shapes`, `dtype` and `error`.

        Consolidated metadata is used if there is any; `verify` asks each node itself instead. A
        well that cannot be read gives one row, with its own path and the error.
        """
        node = self if verify else self._through(Consolidated(self._hierarchy))
        return survey.describe(node._hierarchy, node._find_images())

    def files(self, *, chunks: bool = False) -> list[str]:
        """The files that make this up, labels included, as paths from here."""
        return inventory.files(self, chunks)

    def __repr__(self) -> str:
        return f"<pyshard.ome.{type(self).__name__} {self._where}>"
