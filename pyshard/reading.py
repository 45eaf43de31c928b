"""Fills views from an array's objects."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pyshard import _native, ranged_reading
from pyshard._native import Job, Layout, View
from pyshard.metadata.generic import HANDLE
from pyshard.stored import StoredArray, as_handles, batched, with_buffers


def read(stored: StoredArray, views: Sequence[View], pending: Sequence[View] = ()) -> None:
    """No view may be empty. `pending` are writes to read as if they were stored."""
    if not pending and stored.transfer_box(views):
        return
    table = stored.new_table()
    if table is None:
        _read_jobs(stored, stored.layout, stored.jobs(views, pending))
        return
    handles = with_buffers(views, lambda buffer: np.zeros(buffer.shape, HANDLE))
    _read_jobs(stored, stored.layout_for(table), stored.jobs(handles, as_handles(pending, table)))
    for view, found in zip(views, handles, strict=True):
        view.buffer[...] = table.values(found.buffer)


def read_slices(stored: StoredArray, key: Any) -> np.ndarray | None:
    """A shortcut for a plain slice of each dimension, in a folder; None for any other read.

    A selection and a view would add a fifth to the reading of one small chunk.
    """
    metadata, files = stored.metadata, stored.files
    if files is None or type(key) is not tuple or len(key) != len(metadata.shape):
        return None
    starts, counts = [], []
    for part, length in zip(key, metadata.shape):  # noqa: B905
        if type(part) is not slice:
            return None
        start, stop, step = part.indices(length)
        if step != 1 or stop <= start:
            return None
        starts.append(start)
        counts.append(stop - start)
    out = np.empty(counts, metadata.dtype)
    files.transfer(starts, counts, out.strides, out)
    return out


def _read_jobs(stored: StoredArray, layout: Layout, jobs: Iterable[Job]) -> None:
    folder = stored.store._folder
    if folder is None:
        ranged_reading.read(stored, layout, jobs)
        return
    for batch in batched(jobs):
        _native.read(layout, batch, folder, folder, stored.options)
