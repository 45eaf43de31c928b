"""Each library behind one face: `read(key)` and `write(key, value)`, with no cache of chunks."""

from typing import NamedTuple

import numpy as np
import workloads
import zarr
import zarrista

import pyshard

PIPELINES = {
    "zarr": "zarr.core.codec_pipeline.BatchedCodecPipeline",
    "zarr fused": "zarr.core.codec_pipeline.FusedCodecPipeline",
    "zarrs": "zarrs.ZarrsCodecPipeline",
    "pyshard in zarr": "pyshard.zarr_pipeline.Pipeline",
}
PEERS = ["tensorstore", "zarr", "zarr fused", "zarrs", "zarrista"]


class Opened(NamedTuple):
    read: object
    write: object
    points: object = None


def _pipeline(name, path):
    """The setting stays, since zarr-python looks it up again for the chunks within a shard."""
    zarr.config.set({"codec_pipeline.path": PIPELINES[name]})
    array = zarr.open_array(str(path), mode="r+")
    return Opened(array.__getitem__, array.__setitem__, array.vindex.__getitem__)


def _zarrista(path, partial):
    array = zarrista.Array.open(zarrista.store.FilesystemStore(str(path)))

    def write(key, value):
        array.store_array_subset(key, value, experimental_partial_encoding=partial)

    return Opened(lambda key: np.asarray(array[key]), write)


def open_with(library, path, *, durable=False, small_writes=False):
    if library == "pyshard":
        array = pyshard.open_array(path, mode="r+", durable=durable, cache=0)
        return Opened(array.__getitem__, array.__setitem__, array.vindex.__getitem__)
    if library == "tensorstore":
        store = workloads.open_tensorstore(path, sync=durable)
        return Opened(
            lambda key: store[key].read().result(),
            lambda key, value: store[key].write(value).result(),
            lambda key: store.vindex[key].read().result(),
        )
    return _zarrista(path, small_writes) if library == "zarrista" else _pipeline(library, path)
