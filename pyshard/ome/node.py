"""What the stored forms of images, wells, plates and collections share."""

from __future__ import annotations

import abc
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

from pyshard.errors import NotFoundError, PyshardError
from pyshard.format import documents, ngff
from pyshard.format.documents import Document
from pyshard.ome.cache import DocumentCache
from pyshard.ome.spec import namespace, notes, ome_xml
from pyshard.stores import Location

Model = TypeVar("Model")
T = TypeVar("T")


def attempt(function: Callable[[], T]) -> T | PyshardError:
    try:
        return function()
    except PyshardError as error:
        return error


def raised(answer: T | PyshardError) -> T:
    if isinstance(answer, PyshardError):
        raise answer
    return answer


class StoredGroup(abc.ABC, Generic[Model]):
    """A handle on a group. Making one costs no request."""

    kind: str

    def __init__(self, cache: DocumentCache, path: str = "") -> None:
        self.cache, self.path = cache, path
        self._parsed: tuple[object, Document, Model] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parsed": None}

    @abc.abstractmethod
    def _parse(self, ome: Document) -> Model:
        """Raises ValueError for what is malformed."""

    @property
    def store(self) -> Location:
        return self.cache.store.child(self.path)

    @property
    def where(self) -> str:
        return self.cache.where(self.path)

    def located(self) -> AbstractContextManager[None]:
        """Makes what a parser raises name this group's document."""
        return documents.located(f"{self.where}/{self.cache.attributes_key}")

    def load(self) -> tuple[Document, Model]:
        """Parses again only when the cache has another document."""
        cache = self.cache
        stamp = cache.stamp(self.path)
        if (parsed := self._parsed) is None or parsed[0] is not stamp:
            found = cache.attributes(self.path)
            if found is None:
                cache.node(self.path, "zarr.json")  # in v2 too, a placeholder would say why
                raise NotFoundError(
                    f"{self.where}: the {self.kind} is missing: it has no {cache.attributes_key}"
                )
            with self.located():
                namespace.check_version(found)
                model = self._parse(namespace.ome_part(found))
            parsed = self._parsed = stamp, found, model
        return parsed[1:]

    @property
    def attributes(self) -> Document:
        return self.load()[0]

    @property
    def model(self) -> Model:
        return self.load()[1]

    @property
    def ome(self) -> Document:
        return namespace.ome_part(self.attributes)

    @property
    def note(self) -> Document | None:
        """Of a job that is running, or was interrupted."""
        found = self.attributes
        with self.located():
            return notes.read(found)

    @property
    def version(self) -> str | None:
        return namespace.version_of(self.attributes) or self._inherited_version()

    def _inherited_version(self) -> str | None:
        return None

    def check_writable(self) -> None:
        self.cache.settings.check_writable(self.store)

    def version_to_write(self) -> str:
        """Refuses a group that cannot be added to."""
        self.check_writable()
        version = self.version
        with documents.located(self.where):
            return namespace.version_to_write(version, self.cache.zarr_format)

    def change(self, change: Callable[[Document], Document]) -> None:
        """`change` gets the attributes that are stored now, and may run again."""

        def located(old: Document) -> Document:
            with self.located():
                return change(old)

        self.cache.change_attributes(self.path, located)

    def other_groups(self) -> list[str]:
        """The paths of groups below, other than images and those on the way to them."""
        return []

    def read_xml(self) -> ome_xml.OmeXml | None:
        for key in ngff.XML_KEYS:
            if blob := self.store.get(key, limit=ome_xml.MAX_XML_BYTES):
                with documents.located(f"{self.where}/{key}"):
                    return ome_xml.parse(bytes(blob.data))
        return None
