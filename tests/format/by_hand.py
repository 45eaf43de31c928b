"""Arrays written without any library, and zarrs as a peer."""

import json

import numpy as np
import pytest
import zarr

BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
needs_new_zarr = pytest.mark.skipif(
    not hasattr(zarr.codecs, "ScaleOffset"), reason="this zarr-python has no extensions"
)


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())


def v2_array(folder, data, separator=".", encode=bytes, **fields):
    """Of one chunk. `fields` go into the document, and `separator` does not."""
    plain = {"zarr_format": 2, "shape": data.shape, "chunks": data.shape, "dtype": data.dtype.str}
    plain |= {"fill_value": 0, "order": "C", "compressor": None, "filters": None}
    put(folder / ".zarray", plain | fields)
    if data.size:
        put(folder / separator.join("0" * data.ndim), encode(data.tobytes()))
    return folder


def v3_array(folder, shape, data_type, stored=None, codecs=(BYTES,), fill_value=0, **fields):
    """Of one chunk, whose bytes are `stored`."""
    plain = {"zarr_format": 3, "node_type": "array", "shape": shape, "data_type": data_type}
    plain["chunk_grid"] = {"name": "regular", "configuration": {"chunk_shape": shape}}
    plain |= {"chunk_key_encoding": {"name": "default"}, "codecs": codecs, "fill_value": fill_value}
    put(folder / "zarr.json", plain | fields)
    if stored is not None:
        put(folder.joinpath("c", *"0" * len(shape)), bytes(stored))
    return folder


def document(folder):
    return json.loads(next(folder.glob("[z.][az][ra]r*")).read_text())


def chunk_codecs(folder):
    chain = document(folder)["codecs"]
    return chain[0]["configuration"]["codecs"] if chain[0]["name"] == "sharding_indexed" else chain


def open_zarrs(path):
    zarrista = pytest.importorskip("zarrista")
    return zarrista.Array.open(zarrista.store.FilesystemStore(path))


def read_zarrs(path, dtype):
    array = open_zarrs(path)
    return np.frombuffer(array[...].buffer(), dtype).reshape(array.shape)
