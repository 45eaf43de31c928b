"""Which cache of decoded chunks a node uses, and the numbers by which libshard's entries know
arrays and versions. No number is used twice, so forgetting one only loses its entries."""

import itertools
from collections.abc import Hashable

from pyshard._native import Cache
from pyshard.format.model import ArrayMetadata
from pyshard.format.sizes import parse_size
from pyshard.stores import Location, Version

PROCESS_CACHE = Cache(256 << 20, b"process")
MAX_NUMBERS = 1 << 15

_counter = itertools.count(1)
_numbers: dict[Hashable, tuple[int, Version | None]] = {}


def cache_of_size(size: int | str) -> Cache | None:
    if size is True:
        raise TypeError("cache must be a size such as '2GiB', or 0 for none, not True")
    capacity = parse_size(size, "cache", may_be_zero=True)
    return Cache(capacity) if capacity else None


def _number(name: Hashable, version: Version | None) -> int:
    """It needs no lock: threads that race get two numbers for one thing, which is harmless."""
    number, known = _numbers.get(name, (0, None))
    if not number or (known and known.identity) != (version and version.identity):
        if len(_numbers) >= MAX_NUMBERS:
            _numbers.clear()
        number = next(_counter)
        _numbers[name] = number, version
    return number


def array_number(store: Location, metadata: ArrayMetadata) -> int:
    """The same each time that an array is opened, as long as its chunks decode in the same way."""
    decoding = repr((metadata.zarr_format, metadata.dtype, metadata.encoding))
    return _number((store.cache_key, decoding), None)


def version_number(store: Location, key: str, version: Version | None) -> int:
    """0 if the version may hide a change. libshard then compares the stored bytes."""
    if not (version and version.reliable and store.may_remember_versions):
        return 0
    return _number((store.cache_key, key), version)


def last_version(store: Location, key: str) -> Version | None:
    """The version of an object that was last given a number."""
    return _numbers.get((store.cache_key, key), (0, None))[1]
