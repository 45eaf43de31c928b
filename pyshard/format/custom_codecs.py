"""The slower path: numcodecs' codecs and variable-length items, as custom codecs for libshard.

Selections, sharding, locking and small writes then work for them as for everything else.
"""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyshard._native import CustomCodec
from pyshard.format import codecs
from pyshard.format.model import Encoding
from pyshard.format.steps import Items, Step, as_bytes

HANDLE = np.dtype(np.int64)
MAX_VARIABLE_CHUNK_BYTES, size_limit = codecs.MAX_VARIABLE_CHUNK_BYTES, codecs.size_limit


class ItemTable:
    """The variable-length items of one read or write. libshard moves their handles instead.

    The fill value is always handle 0, so that chunks of it are recognised.
    """

    def __init__(self, fill: np.ndarray) -> None:
        self._items = [fill.item()]
        self._lock = threading.Lock()

    def handles(self, values: np.ndarray) -> np.ndarray:
        items = values.ravel().tolist()
        with self._lock:
            start = len(self._items)
            self._items += items
        fill = self._items[0]
        handles = [0 if item == fill else start + i for i, item in enumerate(items)]
        return np.array(handles, HANDLE).reshape(values.shape)

    def values(self, handles: np.ndarray) -> np.ndarray:
        items = map(self._items.__getitem__, handles.ravel().tolist())
        return np.fromiter(items, object, handles.size).reshape(handles.shape)


def of_steps(name: str, steps: Sequence[Step], limit: int) -> CustomCodec:
    def encode(data: Any) -> np.ndarray:
        for step in steps:
            data = step.encode(data)
        return as_bytes(data)

    def decode(data: Any) -> np.ndarray:
        for step in reversed(steps):
            data = step.decode(data)
        return as_bytes(data)

    return CustomCodec(name, encode, decode, limit)


def filter_codec(
    encoding: Encoding,
    items: Items,
    steps: Sequence[Step],
    table: ItemTable | None,
    zarr_format: int,
) -> CustomCodec:
    """From a chunk's items, in its stored order, through `steps` to bytes, and back."""
    is_fortran = zarr_format == 2 and encoding.order != tuple(sorted(encoding.order))

    def to_items(raw: bytes) -> np.ndarray:
        if table:
            data = table.values(np.frombuffer(raw, HANDLE).reshape(items.shape))
        else:
            data = items.view(raw).copy()  # some codecs work in place
        return data.T if is_fortran else data

    first = Step(to_items, table.handles if table else lambda data: data)
    name = ", ".join(each.name for each in encoding.filters) or "bytes"
    return of_steps(name, [first, *steps], codecs.limit_for(items))
