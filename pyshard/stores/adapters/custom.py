"""A store of the user's own. Only the protocol's names are used, so it is free to have others."""

from collections.abc import Iterator
from typing import Any

from pyshard.stores.backend import Backend
from pyshard.stores.protocol import Blob, Span, Store, Version
from pyshard.stores.redaction import lasting_name


class CustomBackend(Backend):
    def __init__(self, store: Store) -> None:
        self._store, self.name, self.read_only = store, store.name, store.read_only
        self.concurrency, self.deletes_conditionally = (
            store.concurrency,
            store.deletes_conditionally,
        )
        self.costs.is_slow = True  # for all we know
        self.identity = self.fingerprint = lasting_name(store)
        self.can_list = type(store).walk is not Store.walk
        if type(store).put is Store.put:
            self.read_only = store.read_only or "it has no put"

    def get(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        blob = self._store.get(key, span, expect, limit)
        self.stats.add(read_requests=1, bytes_read=len(blob.data) if blob else 0)
        return blob

    def put(self, key: str, data: Any, expect: Version | None) -> Version | None:
        self.stats.add(write_requests=1, bytes_written=0 if data is None else len(data))
        return self._store.put(key, None if data is None else memoryview(data), expect)

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        self.stats.add(read_requests=1)
        return iter(self._store.walk(prefix))
