"""Objects in a mapping of this process."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, TypeVar

from pyshard._native import system
from pyshard.errors import BusyError, ConflictError, ReadOnlyError
from pyshard.stores.backend import Backend
from pyshard.stores.protocol import ANY, Blob, Span, Version, resolve_span
from pyshard.threads import process_lock

T = TypeVar("T")

_lock = process_lock()
_holders: dict[str, "MemoryLock"] = {}  # by place
system.at_fork(after_in_child=_holders.clear)


_INTERPRETER = os.urandom(8)  # a process on another machine may have the same id


def _process() -> tuple[bytes, int]:
    return _INTERPRETER, os.getpid()


class MemoryLock:
    """It holds between the threads of this process."""

    def __init__(self, place: str) -> None:
        self._place, self.thread = place, threading.get_ident()

    @property
    def is_held(self) -> bool:
        return self._place in _holders

    def acquire(self, seconds: float | None = None) -> None:
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        while (holder := _holders.setdefault(self._place, self)) is not self:
            if holder.thread == self.thread or time.monotonic() > deadline:
                raise BusyError(f"{self._place.strip()}: another writer holds its lock")
            time.sleep(0.001)

    def release(self) -> None:
        if _holders.get(self._place) is self:
            del _holders[self._place]

    def run(self, action: Callable[[], T], seconds: float | None = None) -> T:
        try:
            self.acquire(seconds)
            return action()
        finally:  # with no call, at which Ctrl-C could be raised
            if self._place in _holders and _holders[self._place] is self:
                del _holders[self._place]


class MemoryBackend(Backend):
    """A version is the bytes themselves, which Python compares by identity first."""

    deletes_conditionally = in_process = has_free_versions = True
    fingerprint = ""
    may_remember_versions = False  # a version would keep old bytes alive

    def __init__(self, objects: MutableMapping[str, Any] | None = None, name: str = "") -> None:
        self._objects = {} if objects is None else objects
        self.name = name or f"memory://{os.urandom(8).hex()}"
        self._process, self._is_unpickled = _process(), False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _is_unpickled=True)

    def _check_original(self) -> None:
        """A worker that writes to its copy means to write to the original."""
        worker = getattr(sys.modules.get("distributed.worker"), "thread_state", None)
        is_dask_task = self._is_unpickled and hasattr(worker, "execution_state")
        if is_dask_task or self._process != _process():
            raise ReadOnlyError(
                f"{self.name}: cannot write: this is a worker's or another process's copy of a "
                "store in memory, and the original would not change. Use a folder, or threads"
            )

    def _unwrap(self, value: Any) -> Any:
        return value

    def _wrap(self, data: Any) -> Any:
        return bytes(data)

    def _version(self, value: Any) -> Version:
        """A dict gives back the very object that was stored, which tells equal writes apart."""
        history = (str(id(value)),) if isinstance(self._objects, dict) else ()
        return Version((value,), history=history)

    def get(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        value = self._objects.get(key)
        data = memoryview(b"" if value is None else self._unwrap(value))
        wanted = resolve_span(span, len(data))
        self.stats.add(read_requests=1, bytes_read=len(wanted))
        if value is None:
            return None
        self.check_size(key, len(wanted), limit)
        return Blob(data[wanted.start : wanted.stop], wanted.start, len(data), self._version(value))

    def version(self, key: str) -> Version | None:
        value = self._objects.get(key)
        return None if value is None else self._version(value)

    def put(self, key: str, data: Any, expect: Version | None) -> Version | None:
        self._check_original()
        value = None if data is None else self._wrap(data)
        self.stats.add(write_requests=1, bytes_written=0 if data is None else len(data))
        with _lock:
            found = (self._objects.get(key),)
            if expect is not ANY and found != (expect.identity if expect else (None,)):
                raise ConflictError(f"{self.name}/{key}: another writer changed it")
            if value is not None:
                self._objects[key] = value
            elif found[0] is not None:
                del self._objects[key]
        return None if value is None else self._version(value)

    def lock(self, key: str, durable: bool = False, single_writer: bool = False) -> MemoryLock:
        return MemoryLock(f"{self.name}/{key}")

    def is_held(self, key: str) -> bool:
        return MemoryLock(f"{self.name}/{key}").is_held

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        with _lock:
            items = list(self._objects.items())
        return ((key[len(prefix) :], len(value)) for key, value in items if key.startswith(prefix))
