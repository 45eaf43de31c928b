"""Nodes that are checked but not stored yet, and the change that will store them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pyshard.engine import node_documents
from pyshard.engine.base import Engine
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import Node
from pyshard.engine.settings import Settings
from pyshard.errors import MetadataError
from pyshard.format import documents
from pyshard.format.documents import Document
from pyshard.format.metadata import new_documents, portability
from pyshard.nodes import ownership
from pyshard.nodes.ownership import Ownership
from pyshard.stores import Location


class Draft(NamedTuple):
    node: Node
    v2_attributes: bytes | None = None

    @property
    def files(self) -> dict[str, bytes]:
        """In the order to store them in."""
        own = {self.node.key: self.node.raw}
        return own if self.v2_attributes is None else {".zattrs": self.v2_attributes} | own


def of_document(store: Location, kind: str, document: Document) -> Draft:
    key = "zarr.json" if document["zarr_format"] == 3 else f".z{kind}"
    raw = documents.encode(document, where := f"{store}/{key}")
    if b"\\ud" in raw:  # as every surrogate begins
        documents.check_unicode(document, where)
    return Draft(node_documents.parse(store, key, raw))


def _with_attributes(
    store: Location, kind: str, document: Document, attributes: Mapping[str, Any] | None
) -> Draft:
    plain = documents.plain_attributes({} if attributes is None else attributes)
    if document["zarr_format"] == 3:
        return of_document(store, kind, document | {"attributes": plain})
    raw = documents.encode(plain, f"{store}/.zattrs") if plain else None
    return of_document(store, kind, document)._replace(v2_attributes=raw)


def array(
    store: Location,
    document: Document,
    attributes: Mapping[str, Any] | None = None,
    is_checked: bool = False,
) -> Draft:
    """A document that could not be opened is the caller's fault, and so a ValueError. It
    `is_checked` if it has been through here before."""
    try:
        draft = _with_attributes(store, "array", document, attributes)
        if not is_checked:
            open_engine(draft.node, Settings())
            with documents.located(draft.node.where):
                portability.check(draft.node.document)
    except MetadataError as error:
        raise ValueError(str(error)) from None
    return draft


def group(store: Location, zarr_format: int, attributes: Mapping[str, Any] | None = None) -> Draft:
    return _with_attributes(store, "group", new_documents.group_document(zarr_format), attributes)


class Workspace(NamedTuple):
    """Where a new node's files are written."""

    store: Location
    owner: Node  # the placeholder that its writes check
    settings: Settings
    is_resumed: bool = False  # what is there is the earlier work of the same job

    def engine(self, path: str, node: Node) -> Engine:
        moved = node._replace(store=self.store.child(path))
        return open_engine(moved, self.settings, owner=self.owner)


class NewTree(NamedTuple):
    """`tree` has the new node at "", and its members. `fill` writes their chunks, and may give
    a group in `tree` other attributes."""

    tree: Mapping[str, Draft]
    fill: Callable[[Workspace], None] | None = None
    overwrite: bool = False
    keeps: Callable[[str], bool] = lambda _: False  # the old members that stay, by name
    other_files: Mapping[str, Callable[[], bool]] = {}  # that `fill` adds; is the old one the same?
    job: str | None = None  # what must be the same to resume it; None if it cannot be
    resume: bool = False
    needs_empty_folder: bool = False
    keeps_attributes: bool = False  # only the chunks are new, and the old document comes back
    is_sealed: bool = False  # `fill` ends by storing a seal, so that a kill then loses no work
    keeps_names: bool = False  # its members are copies, which have their names already
    objects: Callable[[], dict[str, bytes]] | None = None  # what `fill` stores, if that is little

    @property
    def root(self) -> Draft:
        return self.tree[""]

    @property
    def is_one_document(self) -> bool:
        return self.fill is None and len(self.tree) == 1

    @property
    def member_files(self) -> dict[str, bytes]:
        """The documents of all but the root, by their keys."""
        return {
            f"{path}/{key}": raw
            for path, draft in self.tree.items()
            for key, raw in draft.files.items()
            if path
        }

    @property
    def owned(self) -> Ownership:
        forms = {p: ownership.key_forms(d.node.key, d.node.document) for p, d in self.tree.items()}
        return Ownership(forms)
