"""zarr-python's stores. Those that pyshard has a store of its own for are in resolve.py."""

import asyncio
import contextlib
import os
import warnings
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeVar

from zarr.abc.store import RangeByteRequest
from zarr.abc.store import Store as ZarrStore
from zarr.core.buffer import cpu
from zarr.core.sync import sync
from zarr.storage import WrapperStore

from pyshard.errors import ConflictError, PyshardError, StoreError, UnsupportedError
from pyshard.stores.backend import Backend
from pyshard.stores.memory import MemoryBackend
from pyshard.stores.protocol import ANY, Blob, Span, Version, resolve_span
from pyshard.stores.redaction import lasting_name, redact
from pyshard.stores.threads import GuardedLock

STRIPES = 4096
SMALL_BYTES = 16 << 10  # such an object is read whole

T = TypeVar("T")

# zarr-python's stores have no versions. So this process counts its own writes to each key, in any
# of them, and takes a lock to compare the count and write. Keys that share a stripe only retry.
_writes = [0] * STRIPES
_locks: dict[int, GuardedLock] = {}
os.register_at_fork(after_in_child=_locks.clear)


def _stripe(key: str) -> int:
    return zlib.crc32(key.encode(errors="replace")) % STRIPES


def _buffer(data: Any) -> Any:
    return cpu.Buffer.from_bytes(bytes(data))


class ZarrMemory(MemoryBackend):
    def __init__(self, theirs: Any) -> None:
        objects = vars(theirs)["_store_dict"]
        super().__init__(objects, f"memory://{id(objects):x}")
        self.fingerprint, self._theirs = lasting_name(theirs), theirs

    def _unwrap(self, value: Any) -> Any:
        return value.as_numpy_array()

    def _wrap(self, data: Any) -> Any:
        return _buffer(data)


class ZarrBackend(Backend):
    concurrency = 32

    def __init__(self, theirs: Any) -> None:
        self._theirs = self._inner = theirs
        while isinstance(self._inner, WrapperStore):
            self._inner = vars(self._inner)["_store"]
        self.name = f"{type(theirs).__name__}://{lasting_name(theirs)}"
        self.can_list = theirs.supports_listing
        # An Icechunk session is private until its commit, which refuses to overwrite a rival's.
        self._is_session = type(self._inner).__module__.partition(".")[0] == "icechunk"
        self.documents_first = self._is_session or not theirs.supports_deletes
        self.in_process = self._is_session or hasattr(self._inner, "_store_dict")
        self._is_settled = self._is_session and theirs.read_only
        self._has_warned = self._is_session
        self.fingerprint = ""
        if self._is_settled and theirs is self._inner:
            self.name = f"icechunk://{theirs.session.snapshot_id}"
        if not theirs.supports_writes:
            self.read_only = "this zarr-python store cannot be written"

    def _run(self, key: str, call: Callable[[], Awaitable[T]], is_write: bool = False) -> T:
        async def run() -> T:
            await self._theirs._ensure_open()  # noqa: SLF001 - it has no public spelling
            return await call()

        self.stats.add(**{"write_requests" if is_write else "read_requests": 1})
        try:
            return sync(run())
        except PyshardError:
            raise
        except Exception as error:
            cause = redact(f"{type(error).__name__}: {str(error).partition(chr(10))[0]}")
            raise StoreError(f"{self.name}/{key}: {cause}") from None

    def _is_foreign(self, key: str) -> bool:
        """Icechunk holds only zarr.json and chunks, and refuses to look for anything else."""
        parts = key.split("/")
        while len(parts) > 1 and parts[-1].isdecimal():
            parts.pop()
        return self._is_session and parts[-1] != "c" and key.rpartition("/")[2] != "zarr.json"

    async def _read(self, key: str, wanted: range | None) -> memoryview | None:
        request = None if wanted is None else RangeByteRequest(wanted.start, wanted.stop)
        found = await self._theirs.get(key, cpu.buffer_prototype, request)
        if found is None:
            return None
        self.stats.add(bytes_read=len(found))
        return memoryview(found.as_numpy_array())

    async def _size(self, key: str) -> int:
        """0 if it is not known without reading the object."""
        with contextlib.suppress(Exception):  # reading it whole will tell what is the matter
            if type(self._theirs).getsize is not ZarrStore.getsize:
                return int(await self._theirs.getsize(key))
            if self._inner is not self._theirs:  # and a wrapper may change the keys or the bytes
                size = int(await self._inner.getsize(key))
                last = (
                    await self._read(key, range(size - 1, size + 1)) if size > SMALL_BYTES else None
                )
                return size if last is not None and len(last) == 1 else 0
        return 0

    def get(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        count = str(_writes[_stripe(key)])

        def blob(data: memoryview, offset: int, size: int) -> Blob:
            version = Version(size, count, reliable=False, settled=self._is_settled, size=size)
            return Blob(data, offset, size, version)

        async def read() -> Blob | None:
            size = 0 if span is None else (expect and expect.size) or await self._size(key)
            if size > SMALL_BYTES and (wanted := resolve_span(span, size)):
                data = await self._read(key, wanted)
                if data is not None and len(data) == len(wanted):
                    return blob(data, wanted.start, size)
            data = await self._read(key, None)
            return None if data is None else blob(data, 0, len(data))

        return None if self._is_foreign(key) else self._run(key, read)

    def put(self, key: str, data: Any, expect: Version | None) -> Version | None:
        if self.read_only:
            raise self.refusal()
        if self._is_foreign(key):
            raise UnsupportedError(f"{self.name}/{key}: Icechunk holds only Zarr 3 and its chunks")
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"a {type(self._theirs).__name__} has no conditional writes, so a writer in "
                "another process, or zarr-python itself, can lose updates in a shared shard",
                RuntimeWarning,
                stacklevel=2,
            )
        stripe, theirs = _stripe(key), self._theirs
        with _locks.setdefault(stripe, GuardedLock()):
            if expect is None:
                is_stale = self._run(key, lambda: theirs.exists(key))
            else:
                is_stale = expect is not ANY and expect.etag != str(_writes[stripe])
            if is_stale:
                raise ConflictError(f"{self.name}/{key}: another writer changed it")
            try:
                if data is None:
                    self._run(key, lambda: theirs.delete(key), is_write=True)
                    return None
                self.stats.add(bytes_written=len(data))
                self._run(key, lambda: theirs.set(key, _buffer(data)), is_write=True)
            finally:
                _writes[stripe] += 1
            return Version(len(data), str(_writes[stripe]), reliable=False, settled=False)

    def _names(self, prefix: str, listing: Callable[[str], AsyncIterator[str]]) -> list[str]:
        if not self.can_list:
            raise UnsupportedError(f"{self.name}/{prefix}: this store cannot be listed")

        async def gather() -> list[str]:
            return [name async for name in listing(prefix)]

        return self._run(prefix, gather)

    def _for_each(self, keys: Sequence[str], ask: Callable[[str], Awaitable[T]]) -> Iterator[T]:
        for at in range(0, len(keys), 256):
            some = keys[at : at + 256]
            yield from self._run(some[0], lambda: asyncio.gather(*map(ask, some)))  # noqa: B023

    def keys(self, prefix: str) -> Iterator[str]:
        above = prefix
        while self._is_session and above and not self.get(f"{above}zarr.json", None, None, None):
            above = above[: above.rfind("/", 0, -1) + 1]  # Icechunk lists only below a node
        found = self._names(above, self._theirs.list_prefix)
        return (key[len(prefix) :] for key in found if key.startswith(prefix))

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        keys = list(self.keys(prefix))
        sizes = self._for_each(keys, lambda key: self._theirs.getsize(prefix + key))
        return zip(keys, sizes, strict=True)

    def children(self, prefix: str) -> set[str]:
        names = [name.rstrip("/") for name in self._names(prefix, self._theirs.list_dir)]
        if self._is_session:  # beside a zarr.json there are only folders
            return {name + "/" * (name != "zarr.json") for name in names}

        async def is_file(name: str) -> bool:
            """In some stores a folder exists too, and a file's listing has the file itself."""
            if not await self._theirs.exists(prefix + name):
                return False
            async for child in self._theirs.list_dir(f"{prefix}{name}/"):
                return not await self._theirs.exists(f"{prefix}{name}/{child}")
            return True

        kinds = self._for_each(names, is_file)
        return {name + "/" * (not kind) for name, kind in zip(names, kinds, strict=True)}
