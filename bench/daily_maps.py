"""Daily maps of a temperature: float32, smooth with noise."""

import numpy as np
import workloads

SHAPE, CHUNKS = (1460, 91, 180), (73, 46, 45)


def values():
    t, y, x = np.ogrid[: SHAPE[0], : SHAPE[1], : SHAPE[2]]
    noise = np.random.default_rng(0).standard_normal(SHAPE, "float32")
    return noise + (280 + 20 * np.cos(y / 29) * np.sin(x / 29 + t / 58)).astype("float32")


def store(path, data):
    """In Blosc chunks without shards."""
    blosc = workloads.BLOSC | {"configuration": workloads.BLOSC["configuration"] | {"typesize": 4}}
    metadata = {
        "shape": data.shape,
        "data_type": data.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": CHUNKS}},
        "codecs": [workloads.BYTES, blosc],
    }
    workloads.open_tensorstore(path, metadata=metadata).write(data).result()


def places(count):
    rng = np.random.default_rng(0)
    return np.s_[:, rng.integers(0, SHAPE[1], count), rng.integers(0, SHAPE[2], count)]
