"""Copies the files that are neither chunks nor documents. They may not fit in memory."""

from collections.abc import Iterator

from pyshard.errors import CorruptDataError, NotFoundError
from pyshard.stores import Blob, Store

PART_BYTES = 8 << 20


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
    if size <= PART_BYTES:
        target._replace(key, b"".join(parts), durable)
    else:
        target._backend.replace_by_parts(target._prefix + key, parts, durable)


def check_copy(source: Store, target: Store, key: str, size: int) -> None:
    pairs = zip(_parts(source, key, size), _parts(target, key, size), strict=True)
    if target._size_of(key) != size or any(a != b for a, b in pairs):
        raise CorruptDataError(f"{target}/{key}: it differs from the source")
