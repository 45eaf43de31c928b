"""Copies the files that are neither chunks nor documents. They may not fit in memory."""

import itertools
from collections.abc import Iterator

from pyshard.engine.copying.snapshots import PART_BYTES, parts_of, source_changed
from pyshard.stores import Location


def parts(store: Location, key: str, size: int) -> Iterator[bytes]:
    """All but the last have PART_BYTES."""
    for part in parts_of(store, key):
        size -= len(part)
        if size < 0:
            break
        yield from (bytes(part[at : at + PART_BYTES]) for at in range(0, len(part), PART_BYTES))
    if size:
        raise source_changed(f"{store}/{key}")


def copy(source: Location, target: Location, key: str, size: int, durable: bool) -> None:
    pieces = parts(source, key, size)
    if size <= PART_BYTES:
        target.replace(key, b"".join(pieces), durable)
    else:
        target.backend.replace_by_parts(target.prefix + key, pieces, durable)


def is_copy(source: Location, target: Location, key: str, size: int) -> bool:
    pairs = itertools.zip_longest(parts(source, key, size), parts(target, key, size))
    return target.size_of(key) == size and all(a == b for a, b in pairs)
