"""A blockwise job with a halo, against Dask over each of zarr-python's pipelines."""

import shutil

import dask.array
import libraries
import numpy as np
import pytest
import workloads
import zarr

import pyshard

BLOCK, HALO = 128, 8


def cheap(block):
    """Each item less the one a halo before it, so that a wrong halo shows."""
    result = block.copy()
    result[HALO:] -= block[:-HALO]
    return result


def by_dask(pipeline, source, target):
    zarr.config.set({"codec_pipeline.path": libraries.PIPELINES[pipeline]})
    blocks = dask.array.from_zarr(zarr.open_array(str(source), mode="r"), chunks=BLOCK)
    result = blocks.map_overlap(cheap, depth=HALO, boundary="none", dtype=blocks.dtype)
    dask.array.store(result, zarr.open_array(str(target), mode="r+"), lock=False)


def by_pyshard(source, target):
    array = pyshard.open_array(target, mode="r+")
    pyshard.map_blocks(cheap, source, array, BLOCK, HALO, progress=False)


@pytest.mark.parametrize("library", ["zarrs", "zarr fused", "pyshard"])
@pytest.mark.turns(5)
def test_blocks_with_a_halo(measure, stored, scratch, library):
    source, target = stored("em"), scratch / "result"
    grid = {"name": "regular", "configuration": {"chunk_shape": [BLOCK] * 3}}

    def create():
        shutil.rmtree(target, ignore_errors=True)
        workloads.open_tensorstore(target, metadata=workloads.metadata("em") | {"chunk_grid": grid})

    def run():
        by_pyshard(source, target) if library == "pyshard" else by_dask(library, source, target)

    name = library if library == "pyshard" else f"Dask, {library}"
    measure("blocks of 128^3 with a halo of 8, em", name, run, target=2, rounds=3, setup=create)
    found = workloads.open_tensorstore(target).read().result()
    assert np.array_equal(found, cheap(workloads.values("em")))
