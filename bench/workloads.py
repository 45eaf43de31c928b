"""The benchmark arrays. tensorstore writes them, with a checksummed index at the end."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorstore as ts

ZSTD = {"name": "zstd", "configuration": {"level": 0, "checksum": False}}
GZIP = {"name": "gzip", "configuration": {"level": 1}}
BLOSC = {
    "name": "blosc",
    "configuration": {
        "cname": "lz4",
        "clevel": 5,
        "shuffle": "shuffle",
        "typesize": 2,
        "blocksize": 0,
    },
}
BYTES = {"name": "bytes", "configuration": {"endian": "little"}}


class Workload(NamedTuple):
    shape: tuple
    dtype: str
    shard: int | None  # None is an unsharded v2 array
    chunk: int
    codec: dict | None
    content: str
    transposed: bool = False


WORKLOADS = {
    "ramp": Workload((512,) * 3, "uint16", 256, 64, ZSTD, "ramp"),
    "raw": Workload((512,) * 3, "uint16", 256, 64, None, "ramp"),
    "blosc": Workload((512,) * 3, "uint16", 256, 64, BLOSC, "noise"),
    "gzip": Workload((256, 512, 512), "uint16", 256, 64, GZIP, "noise"),
    "em": Workload((512,) * 3, "uint8", 512, 32, ZSTD, "noise"),
    "em1024": Workload((1024,) * 3, "uint8", 1024, 32, ZSTD, "noise"),
    "many": Workload((512,) * 3, "uint8", 64, 32, ZSTD, "noise"),
    "transposed": Workload((512,) * 3, "uint8", 512, 32, ZSTD, "noise", transposed=True),
    "small-v2": Workload((256,) * 3, "uint8", None, 16, ZSTD, "noise"),
}


def noise(shape, dtype, seed=0):
    """Blocks of 16^3 from 60 to 159, plus 0 to 15 for each voxel."""
    rng = np.random.default_rng(seed)
    blocks = rng.integers(60, 160, [-(-length // 16) for length in shape], dtype)
    result = rng.integers(0, 16, shape, dtype)
    for z, plane in enumerate(blocks):
        result[16 * z : 16 * z + 16] += plane.repeat(16, 0).repeat(16, 1)[: shape[1], : shape[2]]
    return result


@functools.lru_cache(maxsize=3)
def _values(shape, dtype, content):
    if content == "noise":
        return noise(shape, dtype)
    z, y, x = np.ogrid[: shape[0], : shape[1], : shape[2]]
    return x.astype(dtype) + (y * y // 32).astype(dtype) + (z**3).astype(dtype)


def values(name):
    workload = WORKLOADS[name]
    return _values(workload.shape, workload.dtype, workload.content)


def metadata(name):
    each = WORKLOADS[name]
    if each.shard is None:
        return {
            "shape": each.shape,
            "dtype": np.dtype(each.dtype).str,
            "chunks": [each.chunk] * 3,
            "compressor": {"id": "zstd", "level": 1},
            "fill_value": 0,
        }
    transpose = [{"name": "transpose", "configuration": {"order": [2, 1, 0]}}] * each.transposed
    sharding = {
        "chunk_shape": [each.chunk] * 3,
        "codecs": [*transpose, BYTES, *([each.codec] if each.codec else [])],
        "index_codecs": [BYTES, {"name": "crc32c"}],
        "index_location": "end",
    }
    return {
        "shape": each.shape,
        "data_type": each.dtype,
        "fill_value": 0,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [each.shard] * 3}},
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    }


def open_tensorstore(path, sync=False, context=None, recheck_cached_data=None, **create):
    v2 = "chunks" in create.get("metadata", ()) or (Path(path) / ".zarray").exists()
    spec = {
        "driver": "zarr" if v2 else "zarr3",
        "kvstore": {"driver": "file", "path": str(path)},
        "context": {"file_io_sync": sync} | (context or {}),
    }
    if recheck_cached_data:
        spec["recheck_cached_data"] = recheck_cached_data
    return ts.open(spec | create, create=bool(create), open=not create).result()


def create(name, path, filled=True):
    array = open_tensorstore(path, metadata=metadata(name))
    if filled:
        array.write(values(name)).result()
    return path


def stored_bytes(path):
    return sum(file.stat().st_size for file in Path(path).rglob("*") if file.is_file())
