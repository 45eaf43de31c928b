"""pyshard.convert."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyshard.conversion import from_zarr, ozx
from pyshard.conversion.storage_choice import LayoutOptions
from pyshard.conversion.tiff.files import FileVersions, tiff_files
from pyshard.endpoints import Endpoint, StoreOptions
from pyshard.jobs.job import JobOptions
from pyshard.jobs.tasks import DEFAULT_MEMORY


def convert(
    source: Any,
    target: Any,
    chunks: Any = None,
    shards: Any = "auto",
    compressors: Any = ...,
    *,
    chunks_per_shard: Any = None,
    verify: bool = False,
    dry_run: bool = False,
    memory: int | str = DEFAULT_MEMORY,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    client: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool | None = None,
    write_strategy: str | None = None,
    cache: int | str | None = None,
    single_writer: bool | None = None,
) -> Any:
    """Copies an array or a hierarchy into sharded Zarr v3, and returns the new Array or Group.

    Chunks and compressors stay as they are unless given, and chunks are then packed without being
    decoded. `shards` is a shape, or a decoded size such as "1GB". `verify` compares the result
    with the source. `dry_run` writes nothing, and returns the plan as text. `client` is a
    `distributed.Client`. The other options are those of `open_array`. The job fails, and publishes
    nothing, if the source changes meanwhile.

    A TIFF file, or a folder of them, becomes OME-Zarr with a pyramid, as `ome.open` returns it.
    A target whose name ends with ".ozx" becomes OME-Zarr in a single file.
    """
    layout = LayoutOptions.checked(chunks, shards, chunks_per_shard, compressors)
    options = StoreOptions(storage_options, threads, durable, write_strategy, cache, single_writer)
    job_options = JobOptions(verify, dry_run, memory, resume, overwrite, progress, client)
    paths = tiff_files(source)
    old = None if paths else Endpoint(source, "r", options)

    def convert_into(target: Any) -> Any:
        new = Endpoint(target, "r+", options)
        if old:
            return from_zarr.convert(old, new, layout, job_options)
        from pyshard.conversion.tiff import images  # it loads all of OME-Zarr

        return images.convert(FileVersions(source, paths), new, layout, job_options)

    if ozx.is_archive(target):
        return ozx.convert(old, target, options, layout, job_options, convert_into)
    return convert_into(target)
