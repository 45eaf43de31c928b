"""Other implementations, as readers and writers."""

import json
from pathlib import Path

import numpy as np
import tensorstore as ts
import zarr


def open_tensorstore(path, metadata=None, zarr_format=None):
    zarr_format = zarr_format or (2 if (Path(path) / ".zarray").exists() else 3)
    spec = {
        "driver": "zarr" if zarr_format == 2 else "zarr3",
        "kvstore": {"driver": "file", "path": str(path)},
        "context": {"file_io_sync": False},
    }
    if metadata:
        return ts.open(spec | {"metadata": metadata}, create=True).result()
    return ts.open(spec).result()


def read_tensorstore(path):
    return open_tensorstore(path).read().result()


def read_zarr(path):
    return zarr.open_array(str(path), mode="r")[...]


def assert_same(actual, expected):
    """Equal bit for bit, so that NaNs and the sign of zero count."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert actual.dtype.newbyteorder("=") == expected.dtype.newbyteorder("=")
    if actual.astype(expected.dtype).tobytes() != expected.tobytes():
        np.testing.assert_array_equal(actual, expected)
        raise AssertionError("equal values, but different bits")


def assert_peers_read(path, expected):
    assert_same(read_zarr(path), expected)
    assert_same(read_tensorstore(path), expected)


def edit_json(file, **changes):
    Path(file).write_text(json.dumps(json.loads(Path(file).read_text()) | changes))
