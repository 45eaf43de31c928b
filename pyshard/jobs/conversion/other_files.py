"""Copies the files that are neither chunks nor documents. They may not fit in memory."""

from collections.abc import Iterator

from pyshard.errors import NotFoundError
from pyshard.stores import Blob, Location

PART_BYTES = 8 << 20


def parts(store: Location, key: str, size: int) -> Iterator[bytes]:
    first: Blob | None = None
    for start in range(0, size, PART_BYTES):
        span = range(start, min(start + PART_BYTES, size))
        blob = store.get(key, span, first.version if first else None)
        if blob is None or blob.size != size:
            raise NotFoundError(f"{store}/{key}: it was deleted or changed meanwhile")
        first = blob._replace(data=b"")
        yield bytes(memoryview(blob.data)[start - blob.offset :][: len(span)])


def copy(source: Location, target: Location, key: str, size: int, durable: bool) -> None:
    pieces = parts(source, key, size)
    if size <= PART_BYTES:
        target.replace(key, b"".join(pieces), durable)
    else:
        target.backend.replace_by_parts(target.prefix + key, pieces, durable)


def is_copy(source: Location, target: Location, key: str, size: int) -> bool:
    pairs = zip(parts(source, key, size), parts(target, key, size), strict=True)
    return target.size_of(key) == size and all(a == b for a, b in pairs)
