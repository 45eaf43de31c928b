"""Endless seeded selections. Every library gets the same ones."""

import numpy as np

ALL = (slice(None),) * 3


def boxes(shape, size, aligned=False):
    rng = np.random.default_rng(1)
    size = np.broadcast_to(size, 3)
    step = size if aligned else 1
    while True:
        start = rng.integers(0, (shape - size) // step + 1) * step
        yield tuple(map(slice, start.tolist(), (start + size).tolist()))


def of_kind(kind, workload):
    shape, chunk = workload.shape, workload.chunk
    return {
        "chunk": lambda: boxes(shape, chunk, aligned=True),
        "100^3 box": lambda: boxes(shape, 100),
        "40^3 box": lambda: boxes(shape, 40),
        "plane": lambda: boxes(shape, (1, *shape[1:])),
        "column": lambda: boxes(shape, (shape[0], chunk, chunk), aligned=True),
    }[kind]()
