"""Frames as a camera gives them: shot noise on a pattern that moves one pixel a frame."""

import functools

import numpy as np

CODEC = {
    "name": "blosc",
    "configuration": {
        "cname": "zstd",
        "clevel": 1,
        "shuffle": "shuffle",
        "typesize": 2,
        "blocksize": 0,
    },
}


@functools.lru_cache(maxsize=2)
def frames(count, side=1024):
    rng, (y, x) = np.random.default_rng(0), np.ogrid[:side, : side + count]
    light = 20 + 900 * np.maximum(np.sin(y / 37) * np.sin(x / 53) - 0.5, 0)
    result = np.empty((count, side, side), "uint16")
    for number, frame in enumerate(result):
        frame[...] = 100 + rng.poisson(light[:, number : number + side])
    return result
