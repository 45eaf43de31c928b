"""Indexing by the numbers of chunks."""

import operator
from typing import Any

from pyshard.format import boxes


class Blocks:
    """What `Array.blocks` is. It takes integers and slices, and keeps every dimension."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def _items(self, key: Any) -> tuple[slice, ...]:
        chunks = self._array.chunks
        counts = boxes.divided_up(self._array.shape, chunks)
        parts = list(key) if isinstance(key, tuple) else [key]
        at = next((n for n, part in enumerate(parts) if part is ...), len(parts))
        del parts[at : at + 1]
        if len(parts) > len(counts):
            raise IndexError(f"too many indices for an array of {len(counts)} dimensions")
        parts[at:at] = [slice(None)] * (len(counts) - len(parts))
        spans = map(_span, parts, counts)
        return tuple(slice(s.start * n, s.stop * n) for s, n in zip(spans, chunks, strict=True))

    def __getitem__(self, key: Any) -> Any:
        return self._array[self._items(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._array[self._items(key)] = value


def _span(part: Any, count: int) -> range:
    if isinstance(part, slice) and part.step in (None, 1):
        return range(count)[part]
    try:
        number = operator.index(part)
    except TypeError:
        raise IndexError(f"blocks takes integers and slices with no step, not {part!r}") from None
    if not -count <= number < count:
        raise IndexError(f"block {number} is out of bounds for an axis of {count} blocks")
    return range(number % count, number % count + 1)
