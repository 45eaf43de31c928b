"""A shard's index, for a writer that has only some of the shard's bytes."""

import numpy as np

from pyshard._native._shard import ffi, lib
from pyshard._native.layout import Layout
from pyshard._native.operations import plan_read
from pyshard._native.views import ObjectViews


def encode_index(layout: Layout, entries: np.ndarray) -> bytes:
    given = np.ascontiguousarray(entries, np.uint64).reshape(layout.index_count, 2)
    data = bytearray(layout.index_size)
    lib.shard_index_encode(layout.c, ffi.from_buffer("shard_range[]", given), ffi.from_buffer(data))
    return bytes(data)


def touched_entries(
    layout: Layout, part: ObjectViews, entries: np.ndarray, root: str
) -> np.ndarray:
    """The numbers of the stored chunks that the views touch, in order."""
    step = 1 << 36  # longer than any chunk, so that an offset tells the number
    spread = entries.copy()
    is_stored = entries[:, 0] != np.uint64(lib.SHARD_ABSENT)
    spread[is_stored, 0] = np.flatnonzero(is_stored) * step
    return np.array(
        [span.start // step for span in plan_read(layout, part, spread, root, 0, 1)], int
    )
