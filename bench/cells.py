"""Single-cell data as it is usually stored: the logarithms of counts that are scaled by cell."""

import numpy as np


def nonzero_values(cells, genes=20_000):
    """The `data` of a sparse matrix with a row for each cell."""
    rng = np.random.default_rng(0)
    means = rng.lognormal(-3, 1.8, genes)
    rows = (rng.poisson(means * depth) for depth in rng.lognormal(0, 0.4, cells))
    return np.concatenate([np.log1p(row[row > 0] / row.sum() * 1e4) for row in rows], dtype="f4")
