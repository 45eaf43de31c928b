"""Copies the files that are neither chunks nor documents. They may not fit in memory."""

import contextlib
import itertools
import json
from collections.abc import Collection, Iterator

from pyshard.engine import marks
from pyshard.jobs.resume_record import delete_if_there
from pyshard.jobs.snapshots import PART_BYTES, parts_of, source_changed
from pyshard.stores import Location

RECORD = f"{marks.PREFIX}files"  # names those that a running job copies


def record(target: Location, keys: Collection[str], is_resumed: bool) -> None:
    """Also deletes what an earlier run has copied, and the source no longer has."""
    if is_resumed and (blob := target.get(RECORD)):
        with contextlib.suppress(ValueError, TypeError):  # a power cut has torn it
            for key in map(str, json.loads(bytes(blob.data))):
                if key not in keys and {"", ".", ".."}.isdisjoint(key.split("/")):
                    delete_if_there(target, key)
        delete_if_there(target, RECORD)
    if keys:
        target.replace(RECORD, json.dumps(list(keys)).encode())


def parts(store: Location, key: str, size: int) -> Iterator[bytes]:
    """All but the last have PART_BYTES."""
    for part in parts_of(store, key, size):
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
