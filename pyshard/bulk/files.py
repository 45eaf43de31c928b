"""Listing and storing at a size where a whole listing, or a whole object, may not fit in memory."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from pyshard import _native
from pyshard.errors import CorruptDataError, NotFoundError, PyshardError, StoreError
from pyshard.stores import ANY, Blob, Store
from pyshard.stores.local import LEFTOVERS, _named_errors
from pyshard.stores.remote import RemoteBackend

PART_BYTES = 8 << 20  # S3 takes no part under 5 MiB,
MAX_PARTS = 10_000  # and no more than this many


def keys_below(store: Store) -> Iterator[str]:
    backend = store._backend
    if store._folder is not None:
        return _files_below(store._folder, "", frozenset())
    if isinstance(backend, RemoteBackend):
        return _objects_below(backend, store._prefix)
    return (key for key, _ in store._walk())


def _files_below(root: str, folder: str, above: frozenset[tuple[int, int]]) -> Iterator[str]:
    path = f"{root}/{folder}"
    with _named_errors(path):
        try:
            info = os.stat(path)
        except FileNotFoundError:
            return
        if (identity := (info.st_dev, info.st_ino)) in above:  # a cycle of symbolic links
            return
        below = []
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.is_dir():
                    below.append(entry.name)
                elif not entry.name.endswith(LEFTOVERS):
                    yield folder + entry.name
    for name in below:
        yield from _files_below(root, f"{folder}{name}/", above | {identity})


def _objects_below(backend: RemoteBackend, prefix: str) -> Iterator[str]:
    backend._check_process()
    backend.stats._add(read_requests=1)
    try:
        for page in backend._obstore.list(backend._store, prefix, chunk_size=1000):
            yield from (meta["path"].removeprefix(prefix) for meta in page)
    except PyshardError:
        raise
    except Exception:  # the plain listing retries, and words the error; repeats do no harm
        yield from (key for key, _ in backend.walk(prefix))


def put(store: Store, key: str, data: Any, durable: bool) -> None:
    """Replaces an object, or with None deletes it, whatever was there."""
    if store._folder is None:
        store._backend.put(store._prefix + key, data, ANY)
        return
    options = _native.Options(store.stats._native, durable=durable)
    with _native.locked(f"{store._folder}/{key}", options) as replace:
        replace(data)


def uploads_in_parts(store: Store) -> bool:
    return isinstance(store._backend, RemoteBackend)


def upload(store: Store, key: str, path: str, buffer_bytes: int) -> None:
    """Sends a file in parts. The object appears only when all have arrived."""
    backend, key = store._backend, store._prefix + key
    assert isinstance(backend, RemoteBackend)
    size = os.path.getsize(path)
    part = max(PART_BYTES, -(-size // MAX_PARTS))
    at_once = min(max(buffer_bytes // part - 1, 1), 8)

    def send() -> Any:
        backend.stats._add(bytes_written=size)
        with open(path, "rb") as file:
            return backend._obstore.put(
                backend._store, key, file, chunk_size=part, max_concurrency=at_once
            )

    if backend._request(key, send, "write_requests") is None:
        raise StoreError(f"{backend.name}/{key}: not found when writing")


@contextlib.contextmanager
def staging_path() -> Iterator[str]:
    import tempfile

    with _named_errors("the temporary folder"):
        folder = tempfile.TemporaryDirectory(prefix="pyshard-")
    with folder:
        yield f"{folder.name}/staged"


def _parts(store: Store, key: str, size: int) -> Iterator[bytes]:
    first: Blob | None = None
    for start in range(0, size, PART_BYTES):
        span = range(start, min(start + PART_BYTES, size))
        blob = store._get(key, span, first.version if first else None)
        if blob is None or blob.size != size:
            raise NotFoundError(f"{store}/{key}: it was deleted or changed meanwhile")
        first = blob._replace(data=b"")
        yield bytes(memoryview(blob.data)[start - blob.offset :][: len(span)])


def copy(source: Store, target: Store, key: str, size: int, durable: bool) -> None:
    parts = _parts(source, key, size)
    if size <= PART_BYTES or (target._folder is None and not uploads_in_parts(target)):
        put(target, key, b"".join(parts), durable)
        return

    def save(path: str) -> None:
        with _named_errors(path), open(path, "wb") as file:
            file.writelines(parts)
            if durable:
                file.flush()
                os.fsync(file.fileno())

    if target._folder is None:
        with staging_path() as path:
            save(path)
            upload(target, key, path, 0)
        return
    path = f"{target._folder}/{key}"
    with _native.locked(path, _native.Options(target.stats._native, durable=durable)):
        save(f"{path}.__tmp")  # which the lock's next holder removes
        with _named_errors(path):
            os.replace(f"{path}.__tmp", path)


def size_of(store: Store, key: str) -> int | None:
    blob = store._get(key, range(1))
    return blob and blob.size


def check_copy(source: Store, target: Store, key: str, size: int) -> None:
    pairs = zip(_parts(source, key, size), _parts(target, key, size), strict=True)
    if size_of(target, key) != size or any(a != b for a, b in pairs):
        raise CorruptDataError(f"{target}/{key}: it differs from the source")
