"""pyshard.downsample."""

from __future__ import annotations

import operator
from typing import Any

from pyshard import boxes, nodes
from pyshard.array import Array
from pyshard.boxes import Box, Shape
from pyshard.bulk import endpoints, kernels, unfinished
from pyshard.bulk.budget import DEFAULT_MEMORY
from pyshard.bulk.occupancy import stored_positions
from pyshard.bulk.reduction import BLOCK_BYTES, Reduction
from pyshard.bulk.runner import Runner
from pyshard.bulk.unfinished import MARK, Draft, Target
from pyshard.errors import LimitError, NotFoundError
from pyshard.metadata import shapes
from pyshard.metadata.documents import Document
from pyshard.nodes import Node, Settings
from pyshard.stored import StoredArray


def _changed_box(region: Any, shape: Shape, factors: Shape, method: str) -> Box:
    """The items of the target that depend on a region of the source."""
    region = (region,) if isinstance(region, slice) else region
    if not isinstance(region, tuple | list) or not all(isinstance(s, slice) for s in region):
        raise TypeError(f"region must be a tuple of slices, not {region!r}")
    box = boxes.around(region, shape)
    if not boxes.size_of(box):
        return (range(0),) * len(shape)
    if method == "stride":  # only the first item of a block counts
        return tuple(
            range(-(-axis.start // by), axis[-1] // by + 1)
            for axis, by in zip(box, factors, strict=True)
        )
    return boxes.cells_of(box, factors)


def document_like(source: StoredArray, shape: Shape) -> Document:
    """The source's layout, with shards no larger than the new shape needs."""
    document = source.node.document | {"shape": list(shape)}
    metadata = source.metadata
    if metadata.zarr_format == 2:
        return document
    if metadata.shards:
        needed = boxes.divided_up(shape, metadata.chunks)
        shards = [
            min(shard, max(count, 1) * chunk)
            for shard, count, chunk in zip(metadata.shards, needed, metadata.chunks, strict=True)
        ]
        document["chunk_grid"] = {"name": "regular", "configuration": {"chunk_shape": shards}}
    return document | {"attributes": {}}


def _stored(given: Any, node: Node, settings: Settings) -> StoredArray:
    """An open array's own, where that is current, since parsing costs as much as a small job."""
    own = given._stored if isinstance(given, Array) else None
    if own and (own.node.raw, own.settings) == (node.raw, settings):
        return own
    return StoredArray(node, settings)


def _check_fit(source: StoredArray, target: StoredArray, factors: Shape, refresh: bool) -> None:
    """Other tools' pyramids often round down, dropping the edge block. Those can be refreshed."""
    shape = boxes.divided_up(source.metadata.shape, factors)
    lowest = tuple(map(operator.floordiv, source.metadata.shape, factors)) if refresh else shape
    found = target.metadata.shape
    if len(found) != len(shape) or any(
        n not in ok for n, *ok in zip(found, lowest, shape, strict=True)
    ):
        raise ValueError(
            f"the target {target.store} has the shape {target.metadata.shape}, but these factors "
            f"give {shape}"
        )
    a, b = source.metadata.dtype, target.metadata.dtype
    if a != b and (a.kind in "TO" or a.newbyteorder() != b):
        raise TypeError(f"the target {target.store} holds {b}, but the source {a}")


def _rebuild(job: Reduction, result: Array, name: str, resume: bool, runner: Runner) -> None:
    """An array that exists stays readable, so an attribute marks it as unfinished."""
    mark = result.attrs.get(MARK)
    job.is_resumed = resume and mark == {"job": name, "began_empty": True}
    job.is_fresh = job.is_resumed or next(stored_positions(job.target), None) is None
    result.attrs[MARK] = {"job": name, "began_empty": job.is_fresh}
    job.target = StoredArray(nodes.reload(job.target.node), job.target.settings)
    runner.run("downsample", job.all_work())
    del result.attrs[MARK]


def downsample(
    source: Any,
    target: Any,
    factors: Any,
    method: str = "mean",
    region: Any = None,
    *,
    memory: int | str = DEFAULT_MEMORY,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    client: Any = None,
    **options: Any,
) -> Array:
    """Makes each item of `target` from a block of `factors` items of `source`, and returns it.

    Both are arrays or stores. A target that does not exist, or a store given with `overwrite`, is
    created with the source's layout. `method` is "mean", "median", "mode", "min", "max" or
    "stride". `region`, slices of the source, refreshes only what an edit there has changed.
    `client` is a `distributed.Client`. The other options are those of `open_array`.
    """
    endpoints.check_options(options)
    source_store, read_settings = endpoints.locate(source, "r", options)
    store, settings = endpoints.locate(target, "r+", options)
    unfinished.check_apart(source_store, store)
    threads = settings.threads or read_settings.threads
    runner = Runner(source_store, store, memory, threads, progress, client)
    fine = _stored(source, endpoints.current_node(source, source_store, "array"), read_settings)
    fine_shape = fine.metadata.shape
    kernels.check_method(method, fine.metadata.dtype)
    factors = shapes.as_shape(factors, "factors", 1, len(fine_shape))
    factors = tuple(min(by, max(n, 1)) for by, n in zip(factors, fine_shape, strict=True))
    shape = boxes.divided_up(fine_shape, factors)
    changed = None if region is None else _changed_box(region, fine_shape, factors, method)
    if changed is not None and overwrite:
        raise ValueError("region refreshes a target, so it cannot be combined with overwrite")

    def reduction(coarse: StoredArray) -> Reduction:
        _check_fit(fine, coarse, factors, changed is not None)
        job = Reduction(fine, coarse, factors, method)
        if job.block_bytes > max(runner.memory // 2, BLOCK_BYTES):
            raise LimitError(
                f"{fine.store}: a block of {factors} items does not fit in {runner.memory} bytes "
                "of memory; allow more, or downsample in two steps"
            )
        return job

    def job_name() -> str:
        return unfinished.job_id(source_store, [fine.node.raw, f"{factors} {method}".encode()])

    place = None if isinstance(target, Array) else Target(store, settings)
    if place and (overwrite or place.is_unfinished or not place.is_node):
        if changed is not None:
            raise NotFoundError(f"{store}: no finished array to refresh; leave out region")
        draft = Draft(nodes.draft(store, "array", document_like(fine, shape)), settings)
        job = reduction(draft)
        job.is_resumed = place.begin(source_store, job_name(), resume, overwrite)
        runner.run("downsample", job.all_work())
        place.finish(draft.node)
        return Array(StoredArray(draft.node, settings))

    job = reduction(_stored(target, endpoints.current_node(target, store, "array"), settings))
    result = target if isinstance(target, Array) else Array(job.target)
    if changed is None:
        result._attrs = Array(job.target).attrs  # the mark may be newer than the open array
        _rebuild(job, result, job_name(), resume, runner)
    else:
        job.is_fresh = False
        runner.run(
            "downsample", job.work(boxes.overlap(changed, boxes.whole(job.target.metadata.shape)))
        )
    return result
