"""Indexing by the numbers of chunks."""

from collections.abc import Callable
from typing import Any

from pyshard.format.grid import ChunkGrid
from pyshard.format.subscripts import as_index


class Blocks:
    """What `Array.blocks` is. It takes integers and slices, and keeps every dimension."""

    def __init__(self, array: Any, chunk_grid: Callable[[], ChunkGrid]) -> None:
        self._array, self._chunk_grid = array, chunk_grid

    def _items(self, key: Any) -> tuple[slice, ...]:
        grid = self._chunk_grid()
        counts = grid.counts_for(self._array.shape)
        parts = list(key) if isinstance(key, tuple) else [key]
        at = next((n for n, part in enumerate(parts) if part is ...), len(parts))
        del parts[at : at + 1]
        if len(parts) > len(counts):
            raise IndexError(f"too many indices for an array of {len(counts)} dimensions")
        parts[at:at] = [slice(None)] * (len(counts) - len(parts))
        spans = list(map(_span, parts, counts))
        starts = grid.origin(tuple(span.start for span in spans))
        return tuple(map(slice, starts, grid.origin(tuple(span.stop for span in spans))))

    def __getitem__(self, key: Any) -> Any:
        return self._array[self._items(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._array[self._items(key)] = value


def _span(part: Any, count: int) -> range:
    if isinstance(part, slice) and part.step in (None, 1):
        return range(count)[part]
    if type(number := as_index(part)) is not int:
        raise IndexError(f"blocks takes integers and slices with no step, not {part!r}")
    if not -count <= number < count:
        raise IndexError(f"block {number} is out of bounds for an axis of {count} blocks")
    return range(number % count, number % count + 1)
