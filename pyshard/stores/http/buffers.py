"""Memory for the bodies of replies.

The allocator gives large buffers back to the system, which clears them for the next use. That takes
as long as receiving into them, so those of a long read's requests are used again.
"""

import weakref
from collections import deque

import numpy as np

REUSED_BYTES = range(4 << 20, (8 << 20) + 1)
MOST_KEPT = 6

_kept: deque[np.ndarray] = deque(maxlen=MOST_KEPT)


def take(size: int) -> memoryview:
    if size not in REUSED_BYTES:
        return np.empty(size, np.uint8).data
    try:
        whole = _kept.pop()
    except IndexError:
        whole = np.empty(REUSED_BYTES[-1], np.uint8)
    part = whole[:size]  # which every view of the result keeps alive
    weakref.finalize(part, _kept.append, whole).atexit = False
    return part.data


def release() -> None:
    _kept.clear()
