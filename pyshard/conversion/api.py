"""pyshard.convert."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType
from typing import Any, Unpack, cast

from pyshard.argument_types import ChunksLike, CodecsLike, Lengths, StoreLike
from pyshard.arrays import Array
from pyshard.conversion import from_view, from_zarr, ozx
from pyshard.conversion.netcdf.files import dataset_files
from pyshard.conversion.storage_choice import LayoutOptions
from pyshard.conversion.tiff.files import FileVersions, tiff_files
from pyshard.datasets.given import is_dataset
from pyshard.endpoints import Endpoint, StoreOptions
from pyshard.errors import require
from pyshard.groups import Group
from pyshard.jobs.job import JobOptions
from pyshard.options import JobKeywords, JobStoreKeywords, picked, spelled_out
from pyshard.views import LazyView


@spelled_out(JobKeywords)
def convert(
    source: Array
    | LazyView
    | Group
    | StoreLike
    | Mapping[Any, Any]
    | Sequence[str | os.PathLike[str]],
    target: Array | Group | StoreLike,
    chunks: ChunksLike = None,
    shards: Lengths | str | None = "auto",
    compressors: CodecsLike | EllipsisType = ...,
    *,
    chunks_per_shard: Lengths | None = None,
    pattern: str | None = None,
    method: str | None = None,
    verify: bool = False,
    dry_run: bool = False,
    **keywords: Unpack[JobKeywords],
) -> Any:
    """Copies an array or a hierarchy into sharded Zarr v3, and returns the new Array or Group.

    `source` and `target` are open, or are stores as for `open_array`. `chunks` and `compressors`
    are as for `create_array`, and stay as they are unless given; chunks are then packed without
    being encoded again. `shards` is a shape, or a decoded size such as "1GB". `chunks_per_shard`
    gives their shape in chunks instead.

    `verify` compares the result with the source. `dry_run` writes nothing, and returns the plan as
    text. The job fails, and publishes nothing, if the source changes meanwhile.

    A lazy view becomes an array without attributes.
    An xarray Dataset or DataTree, a NetCDF or HDF5 file, or a list of NetCDF files to join along
    their record dimension, becomes a group that xarray reads.
    A TIFF file, or a folder of them, becomes OME-Zarr with a pyramid, as `ome.open` returns it.
    `pattern` spells out a folder's layout, as in "cells_z{z}_ch{c}.tif". `method` is the pyramid's,
    as for `downsample`.
    A target whose name ends with ".ozx" becomes OME-Zarr in a single file.
    """
    layout = LayoutOptions.checked(chunks, shards, chunks_per_shard, compressors)
    options = StoreOptions(**picked(JobStoreKeywords, keywords))
    given = picked(JobKeywords, keywords)
    job_options = JobOptions(
        verify=verify,
        dry_run=dry_run,
        memory=given["memory"],
        resume=given["resume"],
        overwrite=given["overwrite"],
        progress=given["progress"],
        client=given["client"],
    )
    run: Callable[[Endpoint, LayoutOptions, JobOptions], Any]
    is_tiff = bool(tiff_files(source, pattern))
    if not is_tiff and (pattern, method) != (None, None):
        raise ValueError(
            "pattern and method are for TIFF, and no such file was found in the source"
        )
    if isinstance(source, LazyView):
        if ozx.is_archive(target):
            raise ValueError("an .ozx file holds OME-Zarr: give the view to ome.write_image")
        old = None
        run = functools.partial(from_view.convert, Endpoint(source, "r", options))
    elif is_tiff:
        from pyshard.conversion.tiff import images  # it loads all of OME-Zarr

        old = None
        run = functools.partial(images.convert, FileVersions(source, pattern), method)
    elif is_dataset(source) or (paths := dataset_files(source)):
        if ozx.is_archive(target):
            raise ValueError("an .ozx file holds OME-Zarr, and a dataset is none")
        require("xarray", "netcdf", "converting NetCDF or HDF5")
        from pyshard.conversion.netcdf import plan

        old = None
        run = functools.partial(plan.convert, source if is_dataset(source) else paths)
    else:
        old = Endpoint(cast("Array | Group | StoreLike", source), "r", options)
        run = functools.partial(from_zarr.convert, old)
    if not ozx.is_archive(target):
        return run(Endpoint(target, "r+", options), layout, job_options)

    def convert_into(folder: str) -> Any:
        return run(Endpoint(folder, "r+", options), layout, job_options)

    return ozx.convert(old, target, options, layout, job_options, convert_into)
