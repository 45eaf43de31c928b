"""One group of an OME-Zarr hierarchy: its place, its attributes, and what they mean."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, NamedTuple, TypeVar

from pyshard.errors import NotFoundError, PyshardError, UnfinishedError
from pyshard.format import documents, marks
from pyshard.format.documents import Document
from pyshard.ome.cache import DocumentCache
from pyshard.ome.spec import labels, multiscales, namespace, notes, plates
from pyshard.ome.spec.multiscales import Multiscale
from pyshard.stores import Location
from pyshard.stores.location import join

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


class Kind(NamedTuple, Generic[Model]):
    name: str
    parse: Callable[[Document], Model]  # takes OME's part of the attributes; may raise ValueError


def _parse_image(ome: Document) -> Multiscale:
    if "multiscales" not in ome and notes.read(ome, marks.EARLIER_IMAGE_NOTE) is not None:
        raise UnfinishedError(
            "the image is unfinished: it is being written, or its writer was killed"
        )
    return multiscales.parse_first(ome)


IMAGE = Kind("image", _parse_image)
LABELS = Kind("list of labels", labels.names)
WELL = Kind("well", plates.parse_well)
PLATE = Kind("plate", plates.parse_plate)
GROUP: Kind[Document] = Kind("group", dict)
COLLECTION: Kind[Document] = Kind("collection", dict)


class OmeNode(Generic[Model]):
    """Making one costs no request. It parses again only when the cache has another document."""

    def __init__(self, cache: DocumentCache, kind: Kind[Model], path: str = "") -> None:
        self.cache, self.kind, self.path = cache, kind, path
        self._attributes: tuple[bytes | None, Document] | None = None
        self._model: tuple[Document, Model] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return OmeNode, (self.cache, self.kind, self.path)

    def child(self, path: str, kind: Kind[T]) -> OmeNode[T]:
        return OmeNode(self.cache, kind, join(self.path, path))

    def fresh(self) -> OmeNode[Model]:
        """The same group, with everything in it fetched anew. Writers plan from this."""
        return OmeNode(self.cache.fresh(), self.kind, self.path)

    @property
    def store(self) -> Location:
        return self.cache.store.child(self.path)

    @property
    def where(self) -> str:
        return self.cache.where(self.path)

    def located(self) -> AbstractContextManager[None]:
        """Makes what a parser raises name this group's document."""
        return documents.located(f"{self.where}/{self.cache.attributes_key}")

    @property
    def raw(self) -> bytes | None:
        """The document that holds its attributes, if there is one."""
        return self.cache.read(join(self.path, self.cache.attributes_key))

    @property
    def attributes(self) -> Document:
        cache, raw = self.cache, self.raw
        if (known := self._attributes) is None or known[0] is not raw:
            if (found := cache.attributes(self.path)) is None:
                cache.node(self.path, "zarr.json")  # in v2 too, a placeholder would say why
                raise NotFoundError(
                    f"{self.where}: the {self.kind.name} is missing: it has no "
                    f"{cache.attributes_key}"
                )
            known = self._attributes = raw, found
        return known[1]

    def load(self) -> Model:
        """What the attributes mean. Raises if the group is missing or malformed."""
        attributes = self.attributes
        if (known := self._model) is None or known[0] is not attributes:
            with self.located():
                namespace.check_version(attributes)
                known = self._model = attributes, self.kind.parse(namespace.ome_part(attributes))
        return known[1]

    @property
    def model(self) -> Model:
        return self.load()

    @property
    def ome(self) -> Document:
        """OME's part of the attributes."""
        self.load()
        return namespace.ome_part(self.attributes)

    def note(self, key: str = notes.JOB) -> Document | None:
        """That of a job which is running, or was interrupted."""
        attributes = self.attributes
        with self.located():
            return notes.read(attributes, key)

    @property
    def is_unfinished(self) -> bool:
        """Whether lower levels are being computed, or that was interrupted."""
        return self.note() is not None or self.note(notes.GROWTH) is not None

    @property
    def version(self) -> str | None:
        """The one that its own attributes give."""
        self.load()
        return namespace.version_of(self.attributes)

    def check_writable(self) -> None:
        self.cache.settings.check_writable(self.store)

    def version_to_write(self, inherited: str | None = None) -> str:
        """Refuses a group that cannot be added to."""
        self.check_writable()
        version = self.version or inherited
        with documents.located(self.where):
            return namespace.version_to_write(version, self.cache.zarr_format)


ImageNode = OmeNode[Multiscale]
