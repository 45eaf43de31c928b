"""Points beside a slice, and an index array that is a few long runs."""

import shutil

import cells
import daily_maps
import numpy as np
import pytest
import workloads
from libraries import open_with

import pyshard

RUNS, RUN = 16, 64_000


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    path, data = tmp_path_factory.mktemp("maps"), daily_maps.values()
    daily_maps.store(path, data)
    yield path, data
    shutil.rmtree(path)


@pytest.fixture(scope="module", params=[1 << 14, 1 << 16])
def sparse_values(request, tmp_path_factory):
    chunk = request.param
    path, data = tmp_path_factory.mktemp("values"), np.resize(cells.nonzero_values(500), 1 << 24)
    sharding = {"chunk_shape": [chunk], "codecs": [workloads.BYTES, workloads.ZSTD]}
    metadata = {
        "shape": data.shape,
        "data_type": "float32",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [256 * chunk]}},
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    }
    workloads.open_tensorstore(path, metadata=metadata).write(data).result()
    yield path, data, chunk
    shutil.rmtree(path)


@pytest.mark.parametrize("library", ["pyshard", "tensorstore"])
@pytest.mark.turns(3)
def test_points_beside_a_slice(measure, maps, library):
    """zarr-python refuses this key, with any pipeline, and zarrista takes no index arrays."""
    (path, data), key = maps, daily_maps.places(500)
    row = "a[:, y, x] for 500 places of maps, newly opened"
    found = measure(row, library, lambda: open_with(library, path).read(key), target=1.3)
    assert np.array_equal(found, data[key])


@pytest.mark.parametrize("library", ["pyshard", "tensorstore", "zarrs", "zarrista"])
@pytest.mark.turns(5)
def test_sorted_index_array(measure, sparse_values, library):
    """The peers get the slices, and need not join what they read."""
    path, data, chunk = sparse_values
    spacing = len(data) // RUNS
    starts = np.arange(RUNS) * spacing + np.random.default_rng(0).integers(0, spacing - RUN, RUNS)
    slices = [slice(start, start + RUN) for start in starts.tolist()]
    index = np.r_[tuple(slices)]
    if library == "pyshard":
        array = pyshard.open_array(path, cache=0)
    elif library == "tensorstore":
        array = workloads.open_tensorstore(path)
    else:
        array = open_with(library, path)

    def read():
        if library == "pyshard":
            return [array[index]]
        if library == "tensorstore":
            return [each.result() for each in [array[part].read() for part in slices]]
        return list(map(array.read, slices))

    row = f"16 runs of 64,000 items as one index array, chunks of {chunk:,}"
    found = measure(row, library, read, target=1, rounds=99)
    assert np.array_equal(np.concatenate(found), data[index])
