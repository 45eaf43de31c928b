"""What `describe()` reads through, where the root has consolidated metadata."""

from __future__ import annotations

from pyshard.format.documents import Document
from pyshard.hierarchy import consolidated
from pyshard.ome.cache import DocumentCache
from pyshard.stores.location import join


class ConsolidatedView(DocumentCache):
    """Answers from consolidated copies, unless it knows a node's own document."""

    def __init__(self, cache: DocumentCache) -> None:
        copies = cache.copies()
        vars(self).update(vars(cache))  # shares what has been fetched
        self.trusted_copies = copies

    def stamp(self, path: str) -> object:
        return self  # a view lasts for one call

    def _copy(self, path: str, key: str, kind: str) -> consolidated.Entry | None:
        entry = None if join(path, key) in self._raw else self.trusted_copies.get(path)
        if entry and (entry.key == f".z{kind}" or entry.document.get("node_type") == kind):
            return entry
        return None

    def content(self, path: str, key: str) -> bytes | None:
        return None if path in self.trusted_copies else super().content(path, key)

    def attributes(self, path: str) -> Document | None:
        entry = self._copy(path, self.attributes_key, "group")
        return entry.attributes if entry else super().attributes(path)

    def array_document(self, path: str) -> Document:
        entry = self._copy(path, self.array_key, "array")
        return entry.document if entry else super().array_document(path)
