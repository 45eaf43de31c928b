"""Fills views from an array's objects."""

from collections.abc import Iterable, Sequence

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


def _read_jobs(stored: StoredArray, layout: Layout, jobs: Iterable[Job]) -> None:
    folder = stored.store._folder
    if folder is None:
        ranged_reading.read(stored, layout, jobs)
        return
    for batch in batched(jobs):
        _native.read(layout, batch, folder, folder, stored.options)
