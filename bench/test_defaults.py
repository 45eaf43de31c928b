"""What the defaults cost where they are of no use: the cache, and the codec's shuffle."""

import shutil
import time

import camera
import cells
import daily_maps
import numpy as np
import pytest
import workloads
import zarr

import pyshard


@pytest.fixture(scope="module", params=["500 places of maps", "a plane, camera"])
def first_read(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("first") / "a"
    if "maps" in request.param:
        data, key = daily_maps.values(), daily_maps.places(500)
        daily_maps.store(path, data)
    else:
        data, key = camera.frames(64), 5
        pyshard.create_array(path, data=data, chunks=64, shards=data.shape)
    time.sleep(0.2)  # until the files' times are trusted
    yield request.param, path, key, data[key]
    shutil.rmtree(path)


@pytest.mark.parametrize("library", ["pyshard", "cache=0"])
@pytest.mark.turns(5)
def test_first_read(measure, first_read, library):
    """Each round has an empty cache of the default size. All are kept, so memory is new."""
    name, path, key, expected = first_read
    opened = []

    def setup():
        opened.append(pyshard.open_array(path, cache="256MiB" if library == "pyshard" else 0))
        return (key,), {}

    row = f"first read with a cache: {name}"
    found = measure(row, library, lambda key: opened[-1][key], setup=setup, target=0.75)
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("library", ["pyshard", "zarr"])
@pytest.mark.turns(3)
def test_repeated_values(measure, scratch, library):
    path, data = scratch / "a", cells.nonzero_values(2000)
    layout = dict(data=data, chunks=(1 << 17,), shards=(1 << 22,))
    create = pyshard.create_array if library == "pyshard" else zarr.create_array
    found = measure(
        "write and read single-cell floats, default codecs",
        library,
        lambda: create(path, **layout)[...],
        setup=lambda: shutil.rmtree(path, ignore_errors=True),
    )
    assert np.array_equal(found, data)
    if library == "pyshard":
        zarr.create_array(scratch / "peer", **layout)
        ratio = workloads.stored_bytes(path) / workloads.stored_bytes(scratch / "peer")
        measure.note(f"{ratio:.3f} of zarr-python's bytes")
        assert ratio <= 1.15
