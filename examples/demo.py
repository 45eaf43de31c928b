"""Writes a sharded volume, reads it back, edits it, and prints the throughput."""

import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import pyshard


def timed(action: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return action(), time.perf_counter() - start


def main() -> None:
    rng = np.random.default_rng(0)
    volume = rng.integers(100, 116, (512, 512, 512), "uint8")
    with tempfile.TemporaryDirectory() as folder:
        array = pyshard.create_array(
            folder, volume.shape, volume.dtype, chunks=(32, 32, 32), shards=(512, 512, 512)
        )
        print(f"{array.shape} {array.dtype}, in chunks of {array.chunks} and one shard")

        _, seconds = timed(lambda: array.__setitem__(..., volume))
        stored = array.store.stats.bytes_written
        print(f"write  {volume.nbytes / seconds / 1e6:7.0f} MB/s, {stored / 1e6:.0f} MB stored")

        found, seconds = timed(lambda: array[...])
        if not np.array_equal(found, volume):
            raise SystemExit("what was read differs from what was written")
        print(f"read   {volume.nbytes / seconds / 1e6:7.0f} MB/s, equal to what was written")

        array.store.stats.reset()
        _, seconds = timed(lambda: array.__setitem__(np.s_[:32, :32, :32], volume[-32:, :32, :32]))
        written = array.store.stats.bytes_written
        print(f"edit   {seconds * 1e3:7.1f} ms for one chunk, {written / 1e3:.0f} kB written")


if __name__ == "__main__":
    main()
