"""zarr-python's stores. Those that pyshard has a store of its own for are in resolve.py.

They have no versions and no conditions. So a write takes a lock, checks that the object is still as
it was read, and then calls the store. The lock is the file's own if the store leads to a folder,
and otherwise holds only in this process.
"""

import asyncio
import contextlib
import functools
import hashlib
import itertools
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeVar

from zarr.abc.store import RangeByteRequest
from zarr.abc.store import Store as ZarrStore
from zarr.core.buffer import cpu
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, LoggingStore, WrapperStore, ZipStore

from pyshard.errors import ConflictError, PyshardError, StoreError, UnsupportedError
from pyshard.format.marks import LEFTOVERS
from pyshard.stores.adapters.fsspec_files import split_root
from pyshard.stores.backend import Backend, Lock
from pyshard.stores.memory import MemoryBackend, MemoryLock
from pyshard.stores.network.probes import scratch_key
from pyshard.stores.protocol import ANY, Blob, Span, Version, resolve_span
from pyshard.stores.redaction import lasting_name, public_url, raise_alone, redact

STRIPES = 4096
SMALL_BYTES = 16 << 10  # such an object is read whole

T = TypeVar("T")

# The number of this process's last write to each key, in any store. Keys that share a stripe retry.
_writes = [0] * STRIPES
_numbers = itertools.count(1)


def layers_of(theirs: Any) -> list[Any]:
    """A store, and then those that it wraps."""
    is_wrapper = isinstance(theirs, WrapperStore)
    return [theirs, *(layers_of(vars(theirs)["_store"]) if is_wrapper else ())]


def _digest(data: memoryview | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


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

    def __init__(self, theirs: Any, below: Backend | None = None, loop: Any = None) -> None:
        """`below` is ours for the innermost store, if there is one. Calls run on `loop`, or else on
        zarr-python's."""
        self._theirs, self._inner, self._loop = theirs, layers_of(theirs)[-1], loop
        self._folder = below if below and below.folder is not None else None
        self.name = f"{type(theirs).__name__}://{lasting_name(theirs)}"
        self.can_list = theirs.supports_listing
        # An Icechunk session is private until its commit, which refuses to overwrite a rival's.
        self._is_session = type(self._inner).__module__.partition(".")[0] == "icechunk"
        # Without deletes, a placeholder or a record could never be taken away again.
        self.takes_other_files = theirs.supports_deletes and not self._is_session
        self.needs_documents_first = not self.takes_other_files
        self.in_process = self._is_session or hasattr(self._inner, "_store_dict")
        self.in_process |= bool(below and below.in_process)
        self._is_settled = self._is_session and theirs.read_only
        self.fingerprint = ""
        # Claims know a place by its name, which must be the one that `outermost` leads to.
        if self._folder:
            self.name, self.fingerprint = self._folder.name, self.name
        elif type(theirs) is FsspecStore:
            self.identity = self.fingerprint = lasting_name(theirs.fs)
            self.name = public_url(theirs.fs.unstrip_protocol(theirs.path)).rstrip("/")
        if self._is_settled and theirs is self._inner:
            self.name = f"icechunk://{theirs.session.snapshot_id}"
        if not theirs.supports_writes:
            self.read_only = "this zarr-python store cannot be written"

    def missing_exclusion(self) -> str | None:
        if self.in_process or isinstance(self._inner, ZipStore) or self._files:
            return None
        return f"this {type(self._theirs).__name__} has no locks and no conditional writes"

    @property
    def _files(self) -> Backend | None:
        """The folder, if its locks keep this store's writers apart."""
        return self._folder if self._sight is not None else None

    @functools.cached_property
    def _sight(self) -> bool | None:
        """Whether the folder's files hold the very bytes that the store gives. None if they do not
        even decide what it gives, as with a cache or with keys that are renamed."""
        folder = self._folder
        if folder is None or self.read_only:
            return None
        plain = (WrapperStore.get, LoggingStore.get, LocalStore.get)
        if all(type(layer).get in plain for layer in layers_of(self._theirs)):
            return True
        key = scratch_key("")
        try:
            self._set(key, b"first")
            if (file := folder.get(key, None, None, None)) is None:
                return None
            self._set(key, b"second")
            self._whole(key)
            folder.replace(key, file.data)
            return bool(file.data == b"first") if self._whole(key) == b"first" else None
        except StoreError:
            return None
        finally:
            with contextlib.suppress(StoreError):
                self._set(key, None)

    def outermost(self) -> tuple[Backend, str]:
        if self._folder and self._sight:
            return self._folder.outermost()
        theirs = self._theirs
        if type(theirs) is FsspecStore and (parts := split_root(theirs.fs, theirs.path))[1]:
            whole = FsspecStore(theirs.fs, theirs.read_only, parts[0], theirs.allowed_exceptions)
            return ZarrBackend(whole, None, self._loop), parts[1]
        return self, ""

    def lock(self, key: str, durable: bool = False, single_writer: bool = False) -> Lock | None:
        if self._files:
            return self._files.lock(key, durable)
        if not self.takes_other_files:  # and so no lease
            return MemoryLock(f"{self.identity} {self.name}/{key}")
        return None

    def is_held(self, key: str) -> bool:
        if self._folder and self._folder.is_held(key):
            return True
        return MemoryLock(f"{self.identity} {self.name}/{key}").is_held

    def _run(self, key: str, call: Callable[[], Awaitable[T]], is_write: bool = False) -> T:
        async def run() -> T:
            await self._theirs._ensure_open()  # noqa: SLF001 - it has no public spelling
            return await call()

        self.stats.add(**{"write_requests" if is_write else "read_requests": 1})
        try:
            return sync(run(), self._loop)
        except PyshardError:
            raise
        except Exception as error:
            cause = redact(f"{type(error).__name__}: {str(error).partition(chr(10))[0]}")
            raise_alone(StoreError(f"{self.name}/{key}: {cause}"))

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

    def _whole(self, key: str) -> memoryview | None:
        return self._run(key, lambda: self._read(key, None))

    def _set(self, key: str, data: Any) -> None:
        if data is None:
            self._run(key, lambda: self._theirs.delete(key), is_write=True)
        else:
            self.stats.add(bytes_written=len(data))
            self._run(key, lambda: self._theirs.set(key, _buffer(data)), is_write=True)

    def _stamp(self, key: str) -> str:
        """It changes with this process's writes and, in a folder, with nearly all of others'."""
        file = None
        if self._folder and not self.read_only:
            with contextlib.suppress(StoreError):  # such as a folder, which the store calls absent
                file = self._folder.version(key)
        return f"{_writes[_stripe(key)]} {file and file.identity}"

    def _version(self, stamp: str, size: int, whole: memoryview | None) -> Version:
        """A file's date is coarse, so whoever has its bytes compares those as well."""
        digest = _digest(whole) if self._folder and not self.read_only else None
        return Version(size, stamp, False, self._is_settled, digest, size=size)

    def get(self, key: str, span: Span, expect: Version | None, limit: int | None) -> Blob | None:
        stamp = self._stamp(key)

        def blob(data: memoryview, offset: int, size: int) -> Blob:
            whole = data if len(data) == size else None
            return Blob(data, offset, size, self._version(stamp, size, whole))

        async def read() -> Blob | None:
            size = 0 if span is None else (expect and expect.size) or await self._size(key)
            self.check_size(key, len(resolve_span(span, size)), limit)
            if size > SMALL_BYTES and (wanted := resolve_span(span, size)):
                data = await self._read(key, wanted)
                if data is not None and len(data) == len(wanted):
                    return blob(data, wanted.start, size)
            data = await self._read(key, None)
            return None if data is None else blob(data, 0, len(data))

        return None if self._is_foreign(key) else self._run(key, read)

    def put(self, key: str, data: Any, expect: Version | None) -> Version | None:
        self.check_writable()
        if self._is_foreign(key):
            raise UnsupportedError(f"{self.name}/{key}: Icechunk holds only Zarr 3 and its chunks")

        def write() -> Version | None:
            if not self._has(key, expect):
                raise ConflictError(f"{self.name}/{key}: another writer changed it")
            try:
                self._set(key, data)
            finally:
                _writes[_stripe(key)] = next(_numbers)
            if data is None:
                return None
            return self._version(self._stamp(key), len(data), memoryview(data))

        lock = self._files and self._files.lock(key)
        return (lock or MemoryLock(f"zarr-python/{key}")).run(write)

    def _has(self, key: str, expect: Version | None) -> bool:
        if expect is None:
            return not self._run(key, lambda: self._theirs.exists(key))
        if expect is not ANY and expect.etag != self._stamp(key):
            return False
        return not expect.generation or expect.generation == _digest(self._whole(key))

    def _names(self, prefix: str, listing: Callable[[str], AsyncIterator[str]]) -> list[str]:
        if not self.can_list:
            raise UnsupportedError(f"{self.name}/{prefix}: this store cannot be listed")

        async def gather() -> list[str]:
            ours = LEFTOVERS if self._folder else ()
            return [name async for name in listing(prefix) if not name.endswith(ours)]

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
