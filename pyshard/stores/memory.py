"""Objects in a mapping of this process."""

import os
import threading
from collections.abc import Iterator, MutableMapping
from typing import Any

from pyshard.errors import ConflictError
from pyshard.stores.backend import ANY, Backend, Blob, Span, Version, resolve_span

_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class MemoryBackend(Backend):
    """A version is the bytes themselves, which Python compares by identity first."""

    deletes_conditionally = True
    caches_indexes = False  # a version would keep old bytes alive

    def __init__(self, objects: MutableMapping[str, Any] | None = None, name: str = "") -> None:
        super().__init__()
        self._objects = {} if objects is None else objects
        self.name = name or f"memory://{os.urandom(8).hex()}"

    def _unwrap(self, value: Any) -> Any:
        return value

    def _wrap(self, data: Any) -> Any:
        return bytes(data)

    def get(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        value = self._objects.get(key)
        data = memoryview(b"" if value is None else self._unwrap(value))
        wanted = resolve_span(span, len(data))
        self.stats._add(read_requests=1, bytes_read=len(wanted))
        if value is None:
            return None
        self.check_size(key, len(wanted), limit)
        return Blob(data[wanted.start : wanted.stop], wanted.start, len(data), Version((value,)))

    def put(self, key: str, data: Any, expect: Version | None) -> None:
        value = None if data is None else self._wrap(data)
        self.stats._add(write_requests=1, bytes_written=0 if data is None else len(data))
        with _lock:
            found = (self._objects.get(key),)
            if expect is not ANY and found != (expect.identity if expect else (None,)):
                raise ConflictError(f"{self.name}/{key}: another writer changed it")
            if value is None:
                self._objects.pop(key, None)
            else:
                self._objects[key] = value

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        with _lock:
            items = list(self._objects.items())
        return ((key[len(prefix) :], len(value)) for key, value in items if key.startswith(prefix))
