"""Which files are a node's: those that Zarr or OME-Zarr names, and our own temporary ones.

Nothing else is ever deleted. An Ownership is worked out from the documents before they go, and is
kept in the placeholder meanwhile, so that a retry after a kill knows as much.
"""

from __future__ import annotations

import contextlib
import errno
import re
from collections.abc import Callable, Iterable, Mapping

from pyshard._native import MAX_DIMS
from pyshard.engine import node_documents
from pyshard.engine.node_documents import METADATA_KEYS
from pyshard.errors import MetadataError, PyshardError, StoreError
from pyshard.format import marks
from pyshard.format.documents import Document
from pyshard.format.grid import ChunkGrid, KeyEncoding
from pyshard.format.metadata import ngff, v3
from pyshard.nodes import lookup, walks
from pyshard.stores import Location
from pyshard.stores.location import join, parents_of

ANY_ZARR = "*"  # every document and chunk below, at any depth
ANY_CHUNK = "#"  # the keys of an array whose document does not tell their form
LINK = "->"  # the path is a symbolic link, and only the link is the node's

_NUMBER = re.compile(r"0|[1-9][0-9]*")
_CHUNK = re.compile(r"c([./]0)*|0([./]0)*")


def form_of(key: str) -> str:
    """The key with each number made 0."""
    return _NUMBER.sub("0", key)


def key_forms(key: str, document: Document) -> set[str]:
    """Of the files that a node has beside its documents. The document need not be valid."""
    if key == ".zgroup" or document.get("node_type") == "group":
        return set(ngff.XML_KEYS)
    shape, separator = document.get("shape"), document.get("dimension_separator")
    if not isinstance(shape, list) or len(shape) > MAX_DIMS:
        return {ANY_CHUNK}
    if key == ".zarray":
        encodings = [KeyEncoding(False, each) for each in "./" if separator in (each, None)]
    else:
        try:
            encodings = [v3.key_encoding(document.get("chunk_key_encoding"))]
        except (ValueError, PyshardError):
            return {ANY_CHUNK}
    ones, zeros = (1,) * len(shape), (0,) * len(shape)
    return {ChunkGrid(ones, ones, each).key(zeros) for each in encodings}


class Ownership:
    """The path of each node below a root, and the forms of its keys."""

    def __init__(self, forms: Mapping[str, Iterable[str]]) -> None:
        self.forms = {path: set(each) for path, each in forms.items()}
        self._above = {parent for path in self.forms for parent in parents_of(path)}

    def __or__(self, other: Ownership) -> Ownership:
        forms = dict(self.forms)
        for path, theirs in other.forms.items():
            forms[path] = forms.get(path, set()) | theirs
        return Ownership(forms)

    def by_top_folders(self) -> Ownership:
        """Returns a shorter one, with all of Zarr's files in the folders of the root's members."""
        tops = {path.partition("/")[0]: {ANY_ZARR} for path in self.forms}
        return Ownership(tops | {"": self.forms[""]})

    def to_json(self) -> Document:
        return {path: sorted(forms) for path, forms in sorted(self.forms.items())}

    @classmethod
    def of_mark(cls, mark: Document) -> Ownership:
        """An earlier release's mark names nothing, and is in a folder that its job began empty."""
        named = mark.get("owns", {"": [ANY_ZARR]})
        if not isinstance(named, dict) or not all(
            isinstance(forms, list) and all(isinstance(form, str) for form in forms)
            for forms in named.values()
        ):
            raise MetadataError("the mark of an unfinished job is malformed")
        return cls({"": []} | named)

    def _owners(self, key: str) -> Iterable[tuple[set[str], str]]:
        """Each node that the key is below, and the rest of the key."""
        at = len(key)
        while at > 0:
            at = key.rfind("/", 0, at)
            if (forms := self.forms.get(key[: max(at, 0)])) is not None:
                yield forms, key[at + 1 :]

    def has_file(self, key: str) -> bool:
        if key.endswith(marks.LEFTOVERS):  # also KEY.__new.__tmp and KEY.__<hex>.__tmp
            key = re.sub(r"(\.__\w+)+$", "", key)
        if LINK in self.forms.get(key, ()):
            return True
        for forms, rest in self._owners(key):
            if rest in METADATA_KEYS or rest.startswith(marks.PREFIX):
                return True
            form = form_of(rest)
            if form in forms or (ANY_CHUNK in forms and _CHUNK.fullmatch(form)):
                return True
            if ANY_ZARR in forms and not any(part[0] == "." for part in rest.split("/")[:-1]):
                name = form.rpartition("/")[2]
                if name in METADATA_KEYS or _CHUNK.fullmatch(name) or form.endswith(ngff.XML_KEYS):
                    return True
        return False

    def has_folder(self, path: str) -> bool:
        """Whether it may hold files of the node's."""
        if path in self.forms or path in self._above:
            return True
        for forms, rest in self._owners(path):
            start = f"{form_of(rest)}/"
            if rest.startswith(marks.STAGING_PREFIX) or any(
                form.startswith(start) for form in forms
            ):
                return True
            if ANY_CHUNK in forms and _CHUNK.fullmatch(start[:-1]):
                return True
            if ANY_ZARR in forms and not any(part[0] == "." for part in rest.split("/")):
                return True
        return False

    def is_chunk_folder(self, path: str) -> bool:
        return any(
            form.startswith(f"{form_of(rest)}/") and _CHUNK.fullmatch(form)
            for forms, rest in self._owners(path)
            for form in forms
        )

    def has(self, store: Location, key: str) -> bool:
        """Takes what `Location.tree` gives."""
        if key.endswith("/"):
            return self.has_folder(key[:-1])
        return self.has_file(key) or (self.is_chunk_folder(key) and store.has_link_at(key))


def mark_in(documents: Mapping[str, Document]) -> Document | None:
    mark = documents.get("zarr.json", {}).get(marks.UNFINISHED)
    return mark if isinstance(mark, dict) else None


def _walk(
    root: Location, keeps: Callable[[str], bool], implicit: set[str]
) -> dict[str, dict[str, set[str]] | PyshardError]:
    """What each node at and below `root` owns. Like `Group.members`, it looks below implicit
    groups, for nodes of the same format. Their paths are added to `implicit`."""
    named: set[str] = set()  # by OME-Zarr, whose writers often leave out the groups on the way
    is_v3: set[bool] = set()  # of the root's documents

    def visit(path: str, store: Location) -> tuple[dict[str, set[str]] | None, list[str]]:
        found = lookup.zarr_documents(store)
        formats = {key == "zarr.json" for key in found}
        if not path:
            is_v3.update(formats)
        if not found and path not in named:
            if not path or not walks.may_be_implicit(path, store):
                return None, []
            implicit.add(path)
            return None, lookup.folder_names(store.children())
        if path.rpartition("/")[0] in implicit and path not in named and not formats & is_v3:
            return None, []
        if path and store.is_link:
            return {path: {LINK}}, []
        if (mark := mark_in(found)) is not None:
            return {join(path, p): forms for p, forms in Ownership.of_mark(mark).forms.items()}, []
        forms = {form for key, document in found.items() for form in key_forms(key, document)}
        if found and forms.isdisjoint(ngff.XML_KEYS):
            return {path: forms}, []
        for member in _named_by_ome(store, found):
            parts = join(path, member).split("/")
            named.update("/".join(parts[: depth + 1]) for depth in range(len(parts)))
        names = lookup.folder_names(store.children())
        return {path: forms}, [name for name in names if path or not keeps(name)]

    found = walks.without_endless(walks.walk(root, visit), implicit)
    # A folder of the user's own may be closed to us.
    return {p: each for p, each in found.items() if not _is_closed(each, p, root)}


def _is_closed(found: object, path: str, root: Location) -> bool:
    is_refusal = isinstance(found, StoreError) and found.errno == errno.EACCES
    return is_refusal and bool(path) and root.child(path).is_closed


def survey(root: Location, keeps: Callable[[str], bool] = lambda _: False) -> Ownership:
    """Of the node at `root`, without the members whose names it `keeps`."""
    parts = walks.raise_first(_walk(root, keeps, set())).values()
    return Ownership({path: forms for part in parts for path, forms in part.items()})


def node_paths(root: Location) -> list[str]:
    """Of the nodes at and below `root`, malformed ones too, but not those behind links. Also
    of the folders without a document, where a job may be about to create a node."""
    vacant: set[str] = set()
    found = _walk(root, lambda _: False, vacant)
    for each in found.values():
        if isinstance(each, StoreError):
            raise each
    paths = [p for p, each in found.items() if isinstance(each, dict) and each.get(p) != {LINK}]
    return paths + sorted(vacant)


def _named_by_ome(store: Location, found: Mapping[str, Document]) -> list[str]:
    attributes = found.get("zarr.json", {}).get("attributes")
    if "zarr.json" not in found:
        with contextlib.suppress(MetadataError):
            attributes = node_documents.read_document(store, ".zattrs")
    return (isinstance(attributes, dict) and ngff.named_members(attributes)) or []
