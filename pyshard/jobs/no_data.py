"""Downsampling that leaves out the items that mark "no data"."""

import math

import numpy as np

from pyshard.format.boxes import Shape
from pyshard.jobs.long_blocks import Reduce

COPIES = 6  # of the items, with the masks


def mend(
    items: np.ndarray, result: np.ndarray, factors: Shape, mark: np.ndarray, reduce: Reduce
) -> None:
    """Reduces again each block that has the mark, from its other items. With none it is marked."""

    def is_marked(values: np.ndarray) -> np.ndarray:
        return np.asarray(values != values if mark != mark else values == mark)

    missing = is_marked(items)
    is_empty = np.zeros(result.shape, bool)
    if missing.any():
        padding = [(0, -length % by) for length, by in zip(items.shape, factors, strict=True)]
        split = [n for pair in zip(result.shape, factors, strict=True) for n in pair]
        order = [*range(0, len(split), 2), *range(1, len(split), 2)]
        is_mixed = np.pad(missing, padding).reshape(split).any(tuple(order[items.ndim :]))
        padded = np.pad(items, padding, constant_values=mark)
        blocks = padded.reshape(split).transpose(order)[is_mixed].reshape(-1, math.prod(factors))
        counts = (has_data := ~is_marked(blocks)).sum(1, "u4")
        mended = np.full(len(blocks), mark)
        for count in filter(None, np.unique(counts).tolist()):
            rows = counts == count
            reduced = np.empty((int(rows.sum()), 1), items.dtype)
            reduce(blocks[has_data & rows[:, None]].reshape(-1, count), reduced, (1, count))
            mended[rows] = reduced[:, 0]
        result[is_mixed], is_empty[is_mixed] = mended, counts == 0
    # A mean of real values may equal the mark. It lies between them, so the next number is near.
    if mark == mark and (is_clash := is_marked(result) & ~is_empty).any():
        result[is_clash] = np.nextafter(mark, np.inf) if mark.dtype.kind == "f" else mark + 1
