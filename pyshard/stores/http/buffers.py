"""Memory for the bodies of replies.

The allocator gives large buffers back to the system, which clears them for the next use. That takes
as long as receiving into them, so they are kept and used again, until the client is idle.
"""

import weakref
from collections import deque

import numpy as np

REUSED_BYTES = range(256 << 10, (8 << 20) + 1)
MAX_KEPT_BYTES = 48 << 20

_kept: dict[int, deque[np.ndarray]] = {1 << bits: deque() for bits in range(18, 24)}  # by size


def take(size: int) -> memoryview:
    if size not in REUSED_BYTES:
        return np.empty(size, np.uint8).data
    rounded = 1 << (size - 1).bit_length()
    try:
        whole = _kept[rounded].pop()
    except IndexError:
        whole = np.empty(rounded, np.uint8)
    part = whole[:size]  # which every view of the result keeps alive
    weakref.finalize(part, _keep, whole).atexit = False
    return part.data


def _keep(whole: np.ndarray) -> None:
    if sum(size * len(kept) for size, kept in _kept.items()) + len(whole) > MAX_KEPT_BYTES:
        release()  # since those of other sizes may never be wanted again
    _kept[len(whole)].append(whole)


def release() -> None:
    for kept in _kept.values():
        kept.clear()
