"""A Dask array as a source, whose graph runs once.

Where no two blocks need the same step, each is computed when a tile first needs it. Otherwise, as
with a halo or a reduction, the whole graph runs at the first read. Either way, a block waits in
memory or in a temporary file until all of its items have been read.
"""

from __future__ import annotations

import functools
import itertools
import math
import os
import pickle
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pyshard._native import usable_cpus
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.types.values import exact_piece
from pyshard.jobs.sources import SlicedSource, item_bytes
from pyshard.stores import Location
from pyshard.stores.scratch import ScratchFile
from pyshard.threads import GuardedLock

_BLOCKS_PER_THREAD = 4  # a step's inputs, its result, and our copy of that


def dask_array_in(data: Any) -> Any:
    """The data itself, or what xarray wraps. None for anything else."""
    if (module := sys.modules.get("dask.array")) is None:
        return None
    if hasattr(data, "dims") and hasattr(data, "__dask_graph__") and data.__dask_graph__():
        data = data.data
    return data if isinstance(data, module.Array) else None


class _Shelf:
    """Blocks that wait: in memory as far as there is room, and then in a file that has no name."""

    def __init__(self, room: int, place: Location) -> None:
        self._room, self._place = room, place
        self._blocks: dict[Shape, np.ndarray | int] = {}  # or its offset in the file
        self._scratch: ScratchFile | None = None
        self._lock = GuardedLock()

    def __contains__(self, position: Shape) -> bool:
        return position in self._blocks

    def put(self, position: Shape, block: np.ndarray) -> None:
        with self._lock:
            if (size := block.size * item_bytes(block.dtype)) <= self._room:
                self._room -= size
                # A view would keep alive all that it is a part of.
                self._blocks[position] = block if block.base is None else block.copy()
                return
            scratch = self._scratch = self._scratch or self._place.scratch_file()
            with scratch.named_errors():
                self._blocks[position] = scratch.file.seek(0, os.SEEK_END)
                pickle.dump(block, scratch.file, pickle.HIGHEST_PROTOCOL)

    def get(self, position: Shape) -> np.ndarray:
        if isinstance(block := self._blocks[position], np.ndarray):
            return block
        assert self._scratch
        with self._scratch.named_errors():
            self._scratch.file.seek(block)
            return np.asarray(pickle.load(self._scratch.file))

    def discard(self, position: Shape) -> None:
        if isinstance(block := self._blocks.pop(position, None), np.ndarray):
            self._room += block.size * item_bytes(block.dtype)

    def close(self) -> None:
        self._blocks.clear()
        if self._scratch:
            self._scratch.close()


def _steps_for(graph: dict[Any, Any], keys: Iterable[Any]) -> dict[Any, Any]:
    """The part of a graph that these keys need. What a cluster holds already need not be in it."""
    from dask.core import get_dependencies

    steps, left = {}, list(keys)
    while left:
        if (key := left.pop()) in graph and key not in steps:
            steps[key] = graph[key]
            left += get_dependencies(graph, key)
    return steps


def _shares_steps(graph: dict[Any, Any], keys: Iterable[Any]) -> bool:
    """Whether two of these keys depend on one task. Plain data, such as an open file, is none."""
    from dask.core import istask

    seen: set[Any] = set()
    for key in keys:
        tasks = {name for name, step in _steps_for(graph, [key]).items() if istask(step)}
        if not seen.isdisjoint(tasks):
            return True
        seen |= tasks
    return False


class DaskSource(SlicedSource):
    def open(self, memory: int, scratch: Location) -> None:
        import dask

        data = self._data
        self._edges = [[0, *itertools.accumulate(lengths)] for lengths in data.chunks]
        self._scheduler = dask.base.get_scheduler(collections=[data])
        self._graph = dict(data.__dask_optimize__(data.__dask_graph__(), data.__dask_keys__()))
        self._unread: dict[Shape, int] = {}  # items, of each block that has been read in part
        self._shelf = _Shelf(memory // 4, scratch)
        block_bytes = _BLOCKS_PER_THREAD * math.prod(self.chunks) * item_bytes(self.dtype)
        affordable = max(memory // 3 // max(block_bytes, 1), 1)
        self._threads = min(dask.config.get("num_workers", None) or usable_cpus(), affordable)
        self._has_begun = False

    def _key(self, position: Shape) -> Any:
        return self._data.name, *position

    def _box(self, position: Shape) -> Box:
        return tuple(range(e[at], e[at + 1]) for e, at in zip(self._edges, position, strict=True))

    def _touched(self, box: Box) -> list[Shape]:
        cells = tuple(
            range(bisect_right(edges, axis.start) - 1, bisect_left(edges, axis.stop))
            for edges, axis in zip(self._edges, box, strict=True)
        )
        return [each for each in boxes.positions(cells) if boxes.size_of(self._box(each))]

    def _compute(
        self, positions: list[Shape], dtype: np.dtype, use: Callable[[Shape, np.ndarray], None]
    ) -> None:
        """Runs what these blocks need, and hands each over as soon as it is made."""
        import dask.threaded

        def take(position: Shape, block: Any) -> None:
            shape = boxes.shape_of(self._box(position))
            use(position, exact_piece(block, shape, self.dtype, dtype, self._fill))

        keys = {self._key(position): position for position in positions}
        graph = _steps_for(self._graph, keys)
        client: Any = getattr(self._scheduler, "__self__", None)
        if hasattr(client, "gather"):
            from distributed import as_completed

            futures = client.get(graph, list(keys), sync=False)
            finished = as_completed(futures, loop=client.loop)
            del futures  # the cluster frees each block once it has been fetched
            for future in finished:
                take(keys[future.key], future.result())
            return
        takers: dict[Any, Any] = {
            (f"pyshard-take-{self._data.name}", *position): (functools.partial(take, position), key)
            for key, position in keys.items()
        }
        if self._scheduler is dask.get:
            dask.get(graph | takers, list(takers))
        else:  # other processes could not hand a block over
            dask.threaded.get(graph | takers, list(takers), num_workers=self._threads)

    def _begin(self, dtype: np.dtype) -> None:
        positions = self._touched(boxes.whole(self.shape))
        if _shares_steps(self._graph, map(self._key, positions)):
            self._compute(positions, dtype, self._shelf.put)
        self._has_begun = True

    def _read_box(self, box: Box, out: np.ndarray) -> None:
        def use(position: Shape, block: np.ndarray) -> None:
            held = self._box(position)
            shared = boxes.overlap(held, box)
            out[boxes.key_of(shared, box)] = block[boxes.key_of(shared, held)]
            if left := self._unread.pop(position, block.size) - boxes.size_of(shared):
                self._unread[position] = left
                if position not in self._shelf:
                    self._shelf.put(position, block)
            else:
                self._shelf.discard(position)

        touched = self._touched(box)
        missing = [position for position in touched if position not in self._shelf]
        for position in filter(self._shelf.__contains__, touched):
            use(position, self._shelf.get(position))
        if missing:
            self._compute(missing, out.dtype, use)

    def read(self, parts: list[tuple[Box, np.ndarray]]) -> None:
        for box, out in parts:
            if not self._has_begun:
                self._begin(out.dtype)
            self._read_box(box, out)

    def close(self) -> None:
        self._shelf.close()
