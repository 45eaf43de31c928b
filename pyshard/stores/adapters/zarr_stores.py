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
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from zarr.abc.store import RangeByteRequest
from zarr.abc.store import Store as ZarrStore
from zarr.core.buffer import BufferPrototype, cpu
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, LoggingStore, WrapperStore, ZipStore

from pyshard.errors import ConflictError, LimitError, PyshardError, StoreError, UnsupportedError
from pyshard.format import boxes, documents
from pyshard.format.grid import ChunkGrid, RectilinearGrid
from pyshard.format.marks import LEFTOVERS
from pyshard.format.metadata import v3
from pyshard.stores.adapters.fsspec_files import split_root
from pyshard.stores.backend import Backend, Lock
from pyshard.stores.memory import MemoryBackend, MemoryLock
from pyshard.stores.network.probes import scratch_key
from pyshard.stores.protocol import ANY, Blob, Span, Version, resolve_span
from pyshard.stores.redaction import lasting_name, public_url, raise_alone, redact

STRIPES = 4096
SMALL_BYTES = 16 << 10  # such an object is read whole
MAX_PROBES = 1 << 20  # chunks to look for, in an array that the store cannot list
USUAL_ABSENCE = {FileNotFoundError, IsADirectoryError, NotADirectoryError}

T = TypeVar("T")

# The number of this process's last write to each key, in any store. Keys that share a stripe retry.
_writes = [0] * STRIPES
_numbers = itertools.count(1)


def layers_of(theirs: Any) -> list[Any]:
    """A store, and then those that it wraps."""
    is_wrapper = isinstance(theirs, WrapperStore)
    return [theirs, *(layers_of(vars(theirs)["_store"]) if is_wrapper else ())]


def redefines_absence(theirs: Any) -> bool:
    """Whether the user has chosen which errors of an FsspecStore mean that a key is missing."""
    inner = layers_of(theirs)[-1]
    return isinstance(inner, FsspecStore) and {*inner.allowed_exceptions} != USUAL_ABSENCE


class _NoListingError(UnsupportedError):
    """A store that can be listed lacks this kind of listing, or has none for this folder."""


def _digest(data: memoryview | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


def _stripe(key: str) -> int:
    return zlib.crc32(key.encode(errors="replace")) % STRIPES


class ZarrMemory(MemoryBackend):
    def __init__(self, theirs: Any) -> None:
        objects = vars(theirs)["_store_dict"]
        super().__init__(objects, f"memory://{id(objects):x}")
        self.fingerprint, self._theirs = lasting_name(theirs), theirs

    def _unwrap(self, value: Any) -> Any:
        return value.as_numpy_array()

    def _wrap(self, data: Any) -> Any:
        return cpu.Buffer.from_bytes(bytes(data))


class ZarrBackend(Backend):
    concurrency = 32

    def __init__(
        self,
        theirs: Any,
        below: Backend | None = None,
        loop: Any = None,
        prototype: BufferPrototype | None = None,
    ) -> None:
        """`below` is ours for the innermost store, if there is one. Calls run on `loop`, or else on
        zarr-python's. `prototype` names the class of the buffers that the store takes and gives."""
        self._prototype = prototype or cpu.buffer_prototype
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
            return ZarrBackend(whole, None, self._loop, self._prototype), parts[1]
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
        found = await self._theirs.get(key, self._prototype, request)
        if found is None:
            return None
        self.stats.add(bytes_read=len(found))
        return memoryview(found.as_numpy_array())

    async def _exists(self, key: str) -> bool:
        try:
            return bool(await self._theirs.exists(key))
        except NotImplementedError:
            return await self._read(key, range(1)) is not None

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
            buffer = self._prototype.buffer.from_bytes(bytes(data))
            self._run(key, lambda: self._theirs.set(key, buffer), is_write=True)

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
            return not self._run(key, lambda: self._exists(key))
        if expect is not ANY and expect.etag != self._stamp(key):
            return False
        return not expect.generation or expect.generation == _digest(self._whole(key))

    def _names(self, prefix: str, listing: Callable[[str], AsyncIterator[str]]) -> list[str]:
        if not self.can_list:
            raise UnsupportedError(f"{self.name}/{prefix}: this store cannot be listed")

        async def gather() -> list[str]:
            ours = LEFTOVERS if self._folder else ()
            try:
                return [name async for name in listing(prefix) if not name.endswith(ours)]
            except NotImplementedError:
                raise _NoListingError(f"{self.name}/{prefix}: the store cannot list it") from None

        return self._run(prefix, gather)

    def _for_each(self, keys: Sequence[str], ask: Callable[[str], Awaitable[T]]) -> Iterator[T]:
        for at in range(0, len(keys), 256):
            some = keys[at : at + 256]
            yield from self._run(some[0], lambda: asyncio.gather(*map(ask, some)))  # noqa: B023

    def keys(self, prefix: str) -> Iterator[str]:
        above = prefix
        while self._is_session and above and not self.get(f"{above}zarr.json", None, None, None):
            above = above[: above.rfind("/", 0, -1) + 1]  # Icechunk lists only below a node
        found: Iterable[str]
        try:
            found = self._names(above, self._theirs.list_prefix)
        except _NoListingError:
            found = self._keys_by_folder("", prefix)
        return (key[len(prefix) :] for key in found if key.startswith(prefix))

    def _keys_by_folder(self, folder: str, wanted: str) -> Iterator[str]:
        """For a store that lists only one folder at a time, as VirtualiZarr's does. It starts at
        the root, because that store calls any folder within an array empty."""
        try:
            names = self._names(folder, self._theirs.list_dir)
        except _NoListingError:
            if not (keys := self._possible_keys(folder)):
                raise
            keys = [key for key in keys if key.startswith(wanted)]
            yield from itertools.compress(keys, self._for_each(keys, self._exists))
            return
        paths = (folder + name.rstrip("/") for name in names)
        near = [path for path in paths if path.startswith(wanted) or wanted.startswith(f"{path}/")]
        for path, is_file in zip(near, self._for_each(near, self._is_file), strict=True):
            yield from [path] if is_file else self._keys_by_folder(f"{path}/", wanted)

    def _possible_keys(self, folder: str) -> list[str]:
        """Those that the array in this folder could have. Empty if there is no array."""
        key = f"{folder}zarr.json"
        raw, where = self._whole(key), f"{self.name}/{key}"
        document = {} if raw is None else documents.decode(bytes(raw), where)
        if document.get("node_type") != "array":
            return []
        with documents.located(where):
            metadata = v3.parse(document)
        grid = ChunkGrid(metadata.shape, metadata.encoding.shape, metadata.keys)
        if metadata.rectilinear:
            grid = RectilinearGrid(metadata.shape, metadata.rectilinear.axes, metadata.keys)
        if grid.object_count > MAX_PROBES:
            raise LimitError(
                f"{self.name}/{folder}: it cannot be listed, and its {grid.object_count} possible "
                f"files exceed the limit of {MAX_PROBES} to look for"
            )
        return [key, *grid.keys(boxes.whole(grid.counts), folder)]

    def walk(self, prefix: str) -> Iterator[tuple[str, int]]:
        keys = list(self.keys(prefix))
        sizes = self._for_each(keys, lambda key: self._theirs.getsize(prefix + key))
        return zip(keys, sizes, strict=True)

    def children(self, prefix: str) -> set[str]:
        names = [name.rstrip("/") for name in self._names(prefix, self._theirs.list_dir)]
        if self._is_session:  # beside a zarr.json there are only folders
            return {name + "/" * (name != "zarr.json") for name in names}
        kinds = self._for_each([prefix + name for name in names], self._is_file)
        return {name + "/" * (not kind) for name, kind in zip(names, kinds, strict=True)}

    async def _is_file(self, key: str) -> bool:
        """In some stores a folder exists too, and a file's listing has the file itself."""
        try:
            if not await self._theirs.exists(key):
                return False
            is_known = True
        except NotImplementedError:  # and reading a folder may be an error, so that comes last
            is_known = False
        try:
            async for child in self._theirs.list_dir(f"{key}/"):
                if await self._exists(f"{key}/{child}"):
                    return False
                break
        except NotImplementedError:  # an array whose chunks it cannot list
            return False
        return is_known or await self._exists(key)
