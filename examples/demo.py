"""Writes a sharded volume, changes two chunks of it, and checks what comes back against NumPy."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import pyshard


def timed(action: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return action(), time.perf_counter() - start


def main(folder: Path) -> None:
    volume = np.random.default_rng(0).integers(100, 116, (512, 512, 512), "uint8")
    group = pyshard.create_group(folder)
    array = group.create_array(
        "em/raw", volume.shape, volume.dtype, chunks=(32, 32, 32), shards=volume.shape
    )
    group.create_array("em/depths", data=np.arange(512) * 0.04)
    print(f"{group.tree()}\n")

    _, seconds = timed(lambda: array.__setitem__(..., volume))
    shard_bytes = (folder / "em/raw/c/0/0/0").stat().st_size
    print(
        f"write all    {volume.nbytes / seconds / 1e6:5.0f} MB/s: {array.nchunks} chunks in one "
        f"shard of {shard_bytes / 1e6:.0f} MB"
    )

    for z, remark in ((0, "; the first also waits for the new shard to reach the disk"), (32, "")):
        chunk = np.s_[z : z + 32, :32, :32]
        volume[chunk] //= 2
        array.store.stats.reset()
        _, seconds = timed(partial(array.__setitem__, chunk, volume[chunk]))
        written = array.store.stats.bytes_written
        print(
            f"write a chunk {seconds * 1e3:6.1f} ms: {written / 1e3:.0f} kB written, which is "
            f"{written / shard_bytes:.1%} of the shard{remark}"
        )

    found, seconds = timed(lambda: pyshard.open_array(folder / "em/raw")[...])
    if not np.array_equal(found, volume):
        raise SystemExit("what was read differs from NumPy's values")
    print(
        f"read all     {volume.nbytes / seconds / 1e6:5.0f} MB/s: all {found.size:,} values "
        "equal NumPy's"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch) / "demo.zarr")
