"""The shard indexes of stores that are not local. Unless the store is immutable, every use is
checked against the version."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from pyshard.stores import Version
from pyshard.threads import process_lock

MAX_BYTES = 32 << 20
_ENTRY_BYTES = 1024


class ShardIndex(NamedTuple):
    entries: np.ndarray
    version: Version
    is_full: bool  # no chunk is absent


_lock = process_lock()
_indexes: OrderedDict[Hashable, ShardIndex] = OrderedDict()
_bytes = 0


def find(key: Hashable) -> ShardIndex | None:
    with _lock:
        if key in _indexes:
            _indexes.move_to_end(key)
        return _indexes.get(key)


def replace(key: Hashable, index: ShardIndex | None) -> None:
    global _bytes
    with _lock:
        if old := _indexes.pop(key, None):
            _bytes -= old.entries.nbytes + _ENTRY_BYTES
        if index:
            _indexes[key] = index
            _bytes += index.entries.nbytes + _ENTRY_BYTES
        while _bytes > MAX_BYTES:
            _bytes -= _indexes.popitem(last=False)[1].entries.nbytes + _ENTRY_BYTES
