"""Changes an array's shape.

Shrinking stores the new shape and then clears what is cut off. Growing first clears what comes
into view, since a crash or another tool may have left data there.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from pyshard import indexing, nodes, writing
from pyshard._native import View
from pyshard.boxes import Shape
from pyshard.errors import ConflictError, PyshardError
from pyshard.metadata.documents import Document
from pyshard.metadata.model import MAX_EXTENT
from pyshard.nodes import Node
from pyshard.stored import Position, StoredArray, as_handles, batched

MAX_PROBES = 256  # with more objects to look for, a listing is quicker


def _beyond(stored: StoredArray, reach: Shape, dims: Sequence[int]) -> Iterable[Position]:
    """The objects within `reach` that may hold data past the array's end along any of `dims`."""
    lengths = stored.object_shape
    first = [end // length for end, length in zip(stored.metadata.shape, lengths, strict=True)]
    grid = [-(-end // length) for end, length in zip(reach, lengths, strict=True)]
    slabs = [[range(first[d] * (d == dim), n) for d, n in enumerate(grid)] for dim in dims]
    if sum(math.prod(map(len, slab)) for slab in slabs) <= MAX_PROBES:
        return sorted({position for slab in slabs for position in itertools.product(*slab)})
    return [each for each in stored.stored_objects() if any(each[d] >= first[d] for d in dims)]


def _clear_beyond(stored: StoredArray, reach: Shape) -> bool:
    """Writes the fill value from the array's end out to `reach`. False if its metadata changed."""
    shape, ndim = stored.metadata.shape, len(reach)
    dims = [dim for dim in range(ndim) if reach[dim] > shape[dim]]
    views = [
        View(
            stored.metadata.fill,
            [range(shape[d] * (d == dim), MAX_EXTENT) for d in range(ndim)],
            [None] * ndim,
        )
        for dim in dims
    ]
    table = stored.new_table()
    views = as_handles(views, table) if table else views
    layout, options = (
        stored.make_layout(table, store_fill=False),
        stored.make_options(bounded=False),
    )
    jobs = (stored.job(position, views) for position in _beyond(stored, reach, dims))
    return not any(
        writing.write_jobs(stored, layout, batch, options, table) for batch in batched(jobs)
    )


def _reshape(
    stored: StoredArray, choose: Callable[[Shape], Shape], clear: bool, repeatable: bool = True
) -> tuple[Shape, StoredArray]:
    """Returns the shape before, and the array after."""
    before = stored.metadata.shape

    def change(node: Node) -> Document:
        nonlocal before
        now = writing.checked_successor(stored, node)
        before = now.metadata.shape
        shape = choose(before)
        if any(length > MAX_EXTENT for length in shape):
            raise ValueError(f"the shape {shape} exceeds the limit of 2**62 in a dimension")
        if clear and not _clear_beyond(now, shape):
            raise ConflictError(f"{node.where}: another writer changed it")
        return node.document | {"shape": list(shape)}

    after = StoredArray(
        nodes.update(stored.node, change, stored.settings, repeatable), stored.settings
    )
    now = after
    while not _clear_beyond(now, before):
        now = writing.refreshed(now)
    return before, after


def resize(stored: StoredArray, shape: Shape) -> StoredArray:
    return _reshape(stored, lambda _: shape, clear=True)[1]


def append(stored: StoredArray, data: np.ndarray, axis: int) -> StoredArray:
    """Reserves room under the metadata's lock, so that concurrent appends do not overlap."""

    def extended(shape: Shape) -> Shape:
        if shape[:axis] + shape[axis + 1 :] != data.shape[:axis] + data.shape[axis + 1 :]:
            raise ValueError(
                f"cannot append shape {data.shape} to shape {shape}: they must agree except along "
                f"axis {axis}"
            )
        return (*shape[:axis], shape[axis] + data.shape[axis], *shape[axis + 1 :])

    before, grown = _reshape(stored, extended, clear=False, repeatable=False)
    shape = grown.metadata.shape
    room = indexing.select((*[slice(None)] * axis, slice(before[axis], None)), shape)
    try:
        return writing.write(grown, [room.view(data)]) if data.size else grown
    except BaseException:
        with contextlib.suppress(
            PyshardError
        ):  # give the room back, unless others have built on it
            _reshape(grown, lambda now: before if now == shape else now, clear=False)
        raise
