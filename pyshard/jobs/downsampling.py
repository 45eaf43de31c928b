"""pyshard.downsample."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

from pyshard.arrays import Array
from pyshard.engine.base import Engine
from pyshard.engine.copying import kernels
from pyshard.engine.copying.budget import DEFAULT_MEMORY
from pyshard.engine.copying.reduction import BLOCK_BYTES, ReducedSource
from pyshard.engine.copying.transfer import Transfer
from pyshard.engine.opening import open_engine
from pyshard.errors import ExistsError, LimitError, NotFoundError
from pyshard.format import boxes, shapes
from pyshard.format.boxes import Box, Shape
from pyshard.format.documents import Document
from pyshard.format.model import ArrayMetadata
from pyshard.format.new_documents import document_like
from pyshard.format.v3 import UNFINISHED
from pyshard.hierarchy import drafts
from pyshard.hierarchy.attributes import Attributes, update_attributes
from pyshard.hierarchy.drafts import Change, Site
from pyshard.hierarchy.transaction import Place, as_only_job
from pyshard.jobs import endpoints
from pyshard.jobs.endpoints import Endpoint, StoreOptions
from pyshard.jobs.refreshing import refresh
from pyshard.jobs.runner import Runner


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


def _check_fit(source: Engine, target: Engine, factors: Shape, may_round_down: bool) -> None:
    """Other tools' pyramids often round down, dropping the edge block. Those can be refreshed."""
    shape = boxes.divided_up(source.metadata.shape, factors)
    rounded_down = tuple(map(operator.floordiv, source.metadata.shape, factors))
    lowest = rounded_down if may_round_down else shape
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


class _ReducedPart(ReducedSource):
    """Of an array that is padded beyond its `extent`. Blocks at that edge leave the padding out."""

    def __init__(
        self, engine: Engine, factors: Shape, method: str, target: ArrayMetadata, extent: Shape
    ) -> None:
        super().__init__(engine, factors, method, target)
        self.shape, self._extent = boxes.divided_up(extent, factors), extent

    def fine_box(self, box: Box) -> Box:
        return boxes.overlap(super().fine_box(box), boxes.whole(self._extent))


def reduction(
    fine: Engine,
    coarse: Engine,
    factors: Shape,
    method: str,
    runner: Runner,
    extent: Shape | None = None,
) -> Transfer:
    """The copy that fills `coarse`. `extent` is the part of `fine` that holds data, if not all."""
    factors = tuple(min(by, max(n, 1)) for by, n in zip(factors, fine.metadata.shape, strict=True))
    if extent is None or extent == fine.metadata.shape:
        source = ReducedSource(fine, factors, method, coarse.metadata)
    else:
        source = _ReducedPart(fine, factors, method, coarse.metadata, extent)
    if source.block_bytes > max(runner.memory // 2, BLOCK_BYTES):
        raise LimitError(
            f"{fine.store}: a block of {factors} items does not fit in {runner.memory} bytes "
            "of memory; allow more, or downsample in two steps"
        )
    return Transfer(source, coarse, runner.task_memory)


def _rebuild(transfer: Transfer, job: str, resume: bool, runner: Runner) -> None:
    """An array that exists stays readable, so an attribute marks it as unfinished."""
    target = transfer.target
    attributes = Attributes(target.node, target.settings, target)
    transfer.is_resumed = resume and attributes.get(UNFINISHED) == {"job": job, "began_empty": True}
    transfer.is_fresh = transfer.is_resumed or next(target.stored_positions(), None) is None
    attributes[UNFINISHED] = mark = {"job": job, "began_empty": transfer.is_fresh}
    runner.run("downsample", transfer.needed_work())

    def unmarked(old: Document) -> Document:
        if old.get(UNFINISHED) != mark:  # only where the store has no locks
            raise ExistsError(f"{target.store}: another job wrote it too; run one of them again")
        return {key: value for key, value in old.items() if key != UNFINISHED}

    update_attributes(target.store, target.node.zarr_format, "array", unmarked, target.settings)
    target.refresh()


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
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    durable: bool | None = None,
    write_strategy: str | None = None,
    cache: int | str | None = None,
    single_writer: bool | None = None,
) -> Array:
    """Makes each item of `target` from a block of `factors` items of `source`, and returns it.

    Both are arrays or stores. A target that does not exist, or a store given with `overwrite`, is
    created with the source's layout. `method` is "mean", "median", "mode", "min", "max" or
    "stride". `region`, slices of the source, refreshes only what an edit there has changed.
    `client` is a `distributed.Client`. The other options are those of `open_array`.
    """
    options = StoreOptions(storage_options, threads, durable, write_strategy, cache, single_writer)
    old, new = Endpoint(source, "r", options), Endpoint(target, "r+", options)
    endpoints.check_apart(old.store, new.store)
    threads = new.settings.threads or old.settings.threads
    runner = Runner(old.store, new.store, memory, threads, progress, client)
    fine = old.engine()
    fine_shape = fine.metadata.shape
    kernels.check_method(method, fine.metadata.dtype)
    factors = shapes.as_shape(factors, "factors", 1, len(fine_shape))
    factors = tuple(min(by, max(n, 1)) for by, n in zip(factors, fine_shape, strict=True))
    shape = boxes.divided_up(fine_shape, factors)
    changed = None if region is None else _changed_box(region, fine_shape, factors, method)
    if changed is not None and overwrite:
        raise ValueError("region refreshes a target, so it cannot be combined with overwrite")

    def job_id() -> str:
        return endpoints.job_id(old.store, [fine.node.raw, f"{factors} {method}".encode()])

    place = None if isinstance(target, Array) else Place(new.store, new.settings)
    is_begun = place is not None and (
        place.mark is not None or (resume and place.has_staged(job_id()))
    )
    if place and (overwrite or is_begun or not place.is_node):
        if changed is not None:
            raise NotFoundError(f"{new.store}: no finished array to refresh; leave out region")
        draft = drafts.array(new.store, document_like(fine.node.document, fine.metadata, shape))
        transfer = reduction(fine, open_engine(draft.node, new.settings), factors, method, runner)

        def fill(site: Site) -> None:
            transfer.target, transfer.is_resumed = site.engine("", draft.node), site.is_resumed
            runner.run("downsample", transfer.needed_work())

        if place.is_node and overwrite:
            endpoints.check_links(old.store, new.store)
        place.put(
            Change(
                {"": draft}, fill, overwrite, job=job_id(), resume=resume, needs_empty_folder=True
            )
        )
        return Array(open_engine(draft.node, new.settings))

    coarse = new.engine()
    _check_fit(fine, coarse, factors, changed is not None)
    transfer = reduction(fine, coarse, factors, method, runner)
    if changed is None:
        as_only_job(new.store, lambda: _rebuild(transfer, job_id(), resume, runner))
    else:
        refresh(transfer, [changed], runner)
    return target if isinstance(target, Array) else Array(coarse)
