"""Which objects a part of an array has, at no more cost than looking for each of them."""

from __future__ import annotations

import array as packed
import contextlib
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from collections.abc import Set as AbstractSet

import numpy as np

from pyshard.engine import node_documents, upkeep
from pyshard.engine.base import Engine, next_moment
from pyshard.engine.guard import is_same_write
from pyshard.engine.node_documents import Node
from pyshard.errors import MetadataError, ShrunkError
from pyshard.format import boxes
from pyshard.format.boxes import Box
from pyshard.format.grid import ChunkGrid, Position
from pyshard.stores.backend import ForbiddenError
from pyshard.stores.location import run_reads

WORTH_LISTING = 64  # objects or tasks; fewer are cheaper to try
KEYS_PER_TRY = 2  # that can be listed for the cost of looking for one object
REMOTE_KEYS_PER_TRY = 16
WITNESSES = 4
MOST_FOLDERS = 16  # that are listed one by one, to leave out the others


def _folders(grid: ChunkGrid, cells: Box) -> list[str]:
    """Returns a few folders that hold all these positions, and as few others as can be."""
    depth = len(cells) - 1 if grid.separator == "/" else 0
    while depth and (
        boxes.size_of(cells[:depth]) > MOST_FOLDERS
        or len(cells[depth - 1]) == grid.counts[depth - 1]
    ):
        depth -= 1
    return [f"{key}/" for key in grid.keys(cells[:depth])] if depth else [""]


def listed_in(array: Engine, cells: Box, tries: int | None = None) -> np.ndarray | None:
    """Returns the positions in a box of the grid that have an object: one in each row, in C order.

    None if the store has no listing, or if that would cost more than looking for `tries` objects,
    by default all of the box's.
    """
    store, grid, found = array.store, array.grid, packed.array("q")
    if not store.can_list:
        return None
    tries = boxes.size_of(cells) if tries is None else tries
    most = WORTH_LISTING + tries * (REMOTE_KEYS_PER_TRY if store.is_remote else KEYS_PER_TRY)
    try:
        # Some file systems leave a name out of a listing while another file is renamed over it.
        for _ in range(2 if store.can_rename else 1):
            keys = (
                folder + key
                for folder in _folders(grid, cells)
                for key in store.child(folder).keys()  # noqa: SIM118
            )
            for count, position in enumerate(map(grid.position, keys)):
                if count > most and tries <= upkeep.MAX_PROBES:
                    return None
                if position and all(map(operator.contains, cells, position)):
                    found.extend(position)
    except ForbiddenError:  # a bucket may let anyone read, and nobody list
        return None
    return in_order(np.asarray(found).reshape(-1, len(cells)))


def in_order(rows: np.ndarray) -> np.ndarray:
    """Sorts positions, and drops those that repeat."""
    rows = rows[np.lexsort(rows.T[::-1])]
    return rows[np.diff(rows, axis=0, prepend=-1).any(axis=1)]


def positions_of(rows: np.ndarray) -> Iterator[Position]:
    return map(tuple, map(np.ndarray.tolist, rows))


def among(cells: Box, positions: AbstractSet[Position]) -> list[Position]:
    """Returns those that lie in a box of the grid, in C order."""
    if boxes.size_of(cells) <= len(positions):
        return list(filter(positions.__contains__, boxes.positions(cells)))
    return sorted(each for each in positions if all(map(operator.contains, cells, each)))


def in_batches(positions: Iterable[Position], size: int) -> Iterator[list[Position]]:
    """The last is not full, and may be empty."""
    left = iter(positions)
    while len(batch := list(itertools.islice(left, size))) == size:
        yield batch
    yield batch


class AbsenceProof:
    """Shows that objects which are found absent from now on have not gone with their array.

    Either its document keeps its version, or one of the `witnesses` does: whoever replaces an array
    deletes all its objects. It raises if the array is gone, or is now one that stores otherwise.
    """

    def __init__(self, array: Engine, witnesses: Sequence[Position] = ()) -> None:
        self._array, self._keys = array, list(map(array.grid.key, witnesses))
        self._before = self._now = self._document()
        self._versions = run_reads(array.store, array.store.version, self._keys)

    def _document(self) -> Node:
        array, as_of = self._array, next_moment()
        if array.owner:
            return array.refresh().node
        if array.chunks_at:  # its document is not stored with its objects
            return array.node
        array.adopt(node := node_documents.reload(array.node), as_of)
        return node

    @property
    def was_edited(self) -> bool:
        """Whether `holds` has met a document with other bytes, as after an append."""
        return self._now.raw != self._before.raw

    def holds(self) -> bool:
        store, self._now = self._array.store, self._document()
        if not self.was_edited and is_same_write(self._before.version, self._now.version):
            return True
        pairs = zip(self._versions, run_reads(store, store.version, self._keys), strict=True)
        return any(before and is_same_write(before, now) for before, now in pairs)


@contextlib.contextmanager
def unreplaced(array: Engine, region: Box | None = None) -> Iterator[None]:
    """Wraps several reads, each of which would go on with a like array that has replaced this one.
    A snapshot would notice that too, but it refuses an append, and any other write."""
    if array.state.guard is None:
        yield
        return
    region = boxes.whole(array.metadata.shape) if region is None else region
    proof = AbsenceProof(array, list(itertools.islice(array.grid.touched(region), WITNESSES)))
    yield
    if not proof.holds():
        raise MetadataError(f"{array.node.where}: it was replaced or changed while it was read")
    if not boxes.holds(boxes.whole(now := array.metadata.shape), region):
        raise ShrunkError(f"{array.store}: the array has shrunk to {now}; call refresh()")
