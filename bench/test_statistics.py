"""The mean over time of four years of daily maps, in zstd chunks of 10 maps."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import libraries
import numpy as np
import pytest
import workloads
import zarr

import pyshard
from pyshard._native import usable_cpus

SHAPE, DEPTH = (1460, 181, 360), 10
ROW = "mean over time, maps"


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    """Temperatures that are smooth, with noise. Gives their folder and their mean."""
    day, y, x = (axis.astype("f4") for axis in np.ogrid[: SHAPE[0], : SHAPE[1], : SHAPE[2]])
    values = np.random.default_rng(0).standard_normal(SHAPE, "f4")
    values += 270 + 30 * np.sin(y / 58) + 5 * np.cos(x / 29)
    values += 8 * np.sin(day / 58)
    folder = tmp_path_factory.mktemp("maps")
    metadata = {
        "shape": SHAPE,
        "data_type": "float32",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [DEPTH, *SHAPE[1:]]}},
        "codecs": [workloads.BYTES, workloads.ZSTD],
    }
    workloads.open_tensorstore(folder, metadata=metadata).write(values).result()
    mean = values.mean(0, "f8")
    del values
    yield folder, mean
    shutil.rmtree(folder)


def with_dask(folder, pipeline, depth):
    zarr.config.set({"codec_pipeline.path": libraries.PIPELINES[pipeline]})
    lazy = da.from_zarr(zarr.open_array(str(folder)), chunks=(depth, -1, -1))
    return lambda: lazy.mean(0).compute()


def by_hand(folder, library):
    """No library's own feature: a pool of threads that each read a chunk and sum it in NumPy."""
    read = libraries.open_with(library, folder).read

    def mean():
        with ThreadPoolExecutor(usable_cpus()) as pool:
            sums = pool.map(
                lambda at: read(np.s_[at : at + DEPTH]).sum(0), range(0, SHAPE[0], DEPTH)
            )
            return sum(sums) / SHAPE[0]

    return mean


def reads_alone(folder):
    """The floor: our decoding on all cores, into memory that is used again, with no sum."""
    array, count = pyshard.open_array(folder, cache=0), usable_cpus()

    def read(first):
        out = np.empty((DEPTH, *SHAPE[1:]), "f4")
        for at in range(first * DEPTH, SHAPE[0], count * DEPTH):
            array.read(np.s_[at : at + DEPTH], out=out)

    def run():
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(read, range(count)))

    return run


MEANS = {
    "pyshard": lambda folder: lambda: pyshard.open_array(folder, cache=0).mean(0),
    "Dask, zarrs": lambda folder: with_dask(folder, "zarrs", DEPTH),
    "Dask, zarrs, 4 chunks": lambda folder: with_dask(folder, "zarrs", 4 * DEPTH),
    "Dask, zarrs, 12 chunks": lambda folder: with_dask(folder, "zarrs", 12 * DEPTH),
    "Dask, zarr fused": lambda folder: with_dask(folder, "zarr fused", DEPTH),
    "(our reads alone)": reads_alone,
    "(tensorstore by hand)": lambda folder: by_hand(folder, "tensorstore"),
    "(zarrista by hand)": lambda folder: by_hand(folder, "zarrista"),
}


@pytest.mark.parametrize("library", MEANS)
@pytest.mark.turns(3)
def test_mean_over_time(measure, maps, library):
    folder, expected = maps
    found = measure(ROW, library, MEANS[library](folder), target=2.5, rounds=3)
    if MEANS[library] is not reads_alone:
        np.testing.assert_allclose(found, expected, rtol=1e-5)
