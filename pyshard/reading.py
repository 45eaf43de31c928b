"""Fills views from an array's objects."""

from collections.abc import Iterable, Sequence

import numpy as np

from pyshard import _native, ranged_reading
from pyshard._native import Job, Layout, View
from pyshard.indexing import Selection
from pyshard.metadata.generic import HANDLE
from pyshard.stored import StoredArray, as_handles, batched, with_buffers


def read(stored: StoredArray, views: Sequence[View], pending: Sequence[View] = ()) -> None:
    """No view may be empty. `pending` are writes to read as if they were stored."""
    table = stored.new_table()
    if table is None:
        _read_jobs(stored, stored.layout, stored.jobs(views, pending))
        return
    handles = with_buffers(views, lambda buffer: np.zeros(buffer.shape, HANDLE))
    _read_jobs(stored, stored.layout_for(table), stored.jobs(handles, as_handles(pending, table)))
    for view, found in zip(views, handles, strict=True):
        view.buffer[...] = table.values(found.buffer)


def read_from_one_file(stored: StoredArray, selection: Selection, out: np.ndarray) -> bool:
    """A shortcut for a box of numbers within one file, where Python would be a third of the time.

    `out` is contiguous and not empty. Returns False, having done nothing, for any other read.
    """
    folder = stored.store._folder
    if folder is None or out.dtype.kind not in "biufc":
        return False
    position, origin, axes, strides = [], [], [], out.strides
    for axis, dim, length in zip(selection.axes, selection.dims, stored.object_shape):  # noqa: B905
        if type(axis) is not range or axis.step != 1:
            return False
        at = axis.start // length
        if axis.stop > (at + 1) * length:
            return False
        position.append(at)
        origin.append(at * length)
        axes.append((axis.start, len(axis), 0 if dim is None else strides[dim]))
    path = f"{folder}/{stored.metadata.keys.key(tuple(position))}"
    _native.read_box(stored.layout, path, origin, axes, out, stored.options)
    return True


def _read_jobs(stored: StoredArray, layout: Layout, jobs: Iterable[Job]) -> None:
    folder = stored.store._folder
    if folder is None:
        ranged_reading.read(stored, layout, jobs)
        return
    for batch in batched(jobs):
        _native.read(layout, batch, folder, folder, stored.options)
