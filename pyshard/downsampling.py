"""pyshard.downsample."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack

from pyshard import endpoints
from pyshard.argument_types import ShapeLike, StoreLike
from pyshard.arrays import Array
from pyshard.endpoints import Endpoint, StoreOptions
from pyshard.engine import kernels
from pyshard.engine.base import Engine, parse_metadata
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import Node
from pyshard.errors import NotFoundError
from pyshard.format import boxes, shapes
from pyshard.format.boxes import Box, Shape
from pyshard.format.metadata.new_documents import document_like
from pyshard.format.model import ArrayMetadata
from pyshard.jobs import rebuilds
from pyshard.jobs.job import Copy, Job
from pyshard.jobs.reduced_source import ReducedSource
from pyshard.jobs.refreshes import refresh
from pyshard.jobs.runner import Runner
from pyshard.jobs.sources import Source
from pyshard.nodes import drafts, lookup
from pyshard.nodes.transaction import Destination, staging_name
from pyshard.options import JobKeywords, JobStoreKeywords, picked, spelled_out
from pyshard.views import LazyView

REBUILD = "rebuild"  # one name for all, so that any can finish what another has left


@spelled_out(JobKeywords)
def downsample(
    source: Array | LazyView | StoreLike,
    target: Array | StoreLike,
    factors: ShapeLike,
    method: str = "mean",
    region: slice | Sequence[slice] | None = None,
    **keywords: Unpack[JobKeywords],
) -> Array:
    """Makes each item of `target` from a block of `factors` items of `source`, and returns it.

    Both are open arrays, or stores as for `open_array`. `factors` has one integer for each axis,
    or one for all. `method` is "mean", "median", "mode", "min", "max" or "stride".

    A target that does not exist, or a store given with `overwrite`, is created with the source's
    layout. One that exists keeps its layout and attributes, and its old values until all new ones
    are stored. The job fails, and changes nothing, if the source changes meanwhile.

    `region`, slices of the source, refreshes only what an edit there has changed, in place.
    """
    given = picked(JobKeywords, keywords)
    resume, overwrite = given["resume"], given["overwrite"]
    options = StoreOptions(**picked(JobStoreKeywords, keywords))
    old, new = Endpoint(source, "r", options), Endpoint(target, "r+", options)
    job = _Downsampling.checked(old, new, factors, method, given)

    if region is not None:
        changed = _changed_box(region, job.fine.metadata.shape, job.factors, method)
        if overwrite:
            raise ValueError("region refreshes a target, so it cannot be combined with overwrite")
        if not isinstance(target, Array):
            job.check_refreshable(Destination(new.store, new.settings), resume)
        coarse = job.refresh(changed)
        return target if isinstance(target, Array) else Array(coarse)
    if isinstance(target, Array):
        job.rebuild(None, resume)
        target.refresh()
        return target
    place = Destination(new.store, new.settings)
    staged = _staged_document(place) if resume and not overwrite else None
    if staged is None and (overwrite or not job.is_finished(place, resume)):
        return Array(job.create(place, overwrite, resume))
    job.rebuild(staged, resume)
    return Array(new.engine())


class _Downsampling(NamedTuple):
    """One call's checked arguments, and the three ways to store its result."""

    old: Endpoint
    new: Endpoint
    fine: Engine  # the array, or one that could hold the view
    source: Source
    factors: Shape
    method: str
    runner: Runner
    shape: Shape  # of the result
    name: str  # what must be the same for one run to continue another

    @classmethod
    def checked(
        cls, old: Endpoint, new: Endpoint, factors: ShapeLike, method: str, given: JobKeywords
    ) -> _Downsampling:
        endpoints.check_apart(old.store, new.store)
        threads = new.settings.threads or old.settings.threads
        memory, progress, client = given["memory"], given["progress"], given["client"]
        runner = Runner(old.store, new.store, memory, threads, progress, client)
        source, fine, identity = old.source()
        shape = fine.metadata.shape
        kernels.check_method(method, fine.metadata.dtype)
        factors = shapes.as_shape(factors, "factors", 1, len(shape))
        factors = tuple(min(by, max(n, 1)) for by, n in zip(factors, shape, strict=True))
        name = endpoints.job_id(old.store, [identity, f"{factors} {method}".encode()])
        reduced = boxes.divided_up(shape, factors)
        return cls(old, new, fine, source, factors, method, runner, reduced, name)

    def is_finished(self, place: Destination, resume: bool) -> bool:
        """Whether the target is a node, and none that a job has begun to create or replace."""
        is_begun = place.mark is not None or (resume and place.has_staged(self.name))
        return place.is_node and not is_begun

    def check_refreshable(self, place: Destination, resume: bool) -> None:
        if not self.is_finished(place, resume):
            raise NotFoundError(f"{place.store}: no finished array to refresh; leave out region")

    def _reduced(self, coarse: ArrayMetadata) -> ReducedSource:
        return ReducedSource(self.source, self.factors, self.method, coarse, self.runner.memory)

    def _check_fit(self, coarse: Engine, may_round_down: bool) -> None:
        """Other tools' pyramids often round down, dropping the edge. Those can be refreshed."""
        found, shape = coarse.metadata.shape, self.shape
        rounded_down = tuple(map(operator.floordiv, self.fine.metadata.shape, self.factors))
        lowest = rounded_down if may_round_down else shape
        if len(found) != len(shape) or any(
            length not in allowed for length, *allowed in zip(found, lowest, shape, strict=True)
        ):
            raise ValueError(
                f"the target {coarse.store} has the shape {found}, but these factors give {shape}"
            )
        a, b = self.fine.metadata.dtype, coarse.metadata.dtype
        if a != b and (a.kind in "TO" or a.newbyteorder() != b):
            raise TypeError(f"the target {coarse.store} holds {b}, but the source {a}")

    def create(self, place: Destination, overwrite: bool, resume: bool) -> Engine:
        """Makes a new array with the source's layout."""
        fine, new = self.fine, self.new
        document = document_like(fine.node.document, fine.metadata, self.shape)
        draft = drafts.array(new.store, document)
        reduced = self._reduced(parse_metadata(draft.node))
        if place.is_node and overwrite:
            endpoints.check_links(self.old.store, new.store)
        copies = {"": Copy(reduced, reduced.snapshot())}
        job = Job("downsample", self.runner, {"": draft}, copies, self.name)
        place.put(job.change(overwrite, resume, needs_empty_folder=True))
        return open_engine(draft.node, new.settings)

    def refresh(self, changed: Box) -> Engine:
        """Computes a part of an existing array again, in place."""
        coarse = self.new.engine()
        self._check_fit(coarse, may_round_down=True)
        refresh(self._reduced(coarse.metadata), coarse, [changed], self.runner)
        return coarse

    def rebuild(self, staged: Node | None, resume: bool) -> None:
        """Computes all of an existing array again. The new shards are staged, so that the array
        stays as it was until they are whole. `staged` is from `_staged_document`."""
        new = self.new
        if staged:
            coarse = open_engine(staged._replace(store=new.store), new.settings)
        else:
            coarse = new.engine()
        self._check_fit(coarse, may_round_down=False)
        endpoints.check_links(self.old.store, new.store)
        reduced = self._reduced(coarse.metadata)
        copies = {"": Copy(reduced, reduced.snapshot())}
        job = Job("downsample", self.runner, {}, copies, REBUILD, self.name)
        rebuilds.rebuild(coarse, job, resume, staged)


def _changed_box(region: Any, shape: Shape, factors: Shape, method: str) -> Box:
    """Returns the items of the target that depend on a region of the source."""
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


def _staged_document(place: Destination) -> Node | None:
    """Returns the document of a rebuild that was killed while it moved its files in."""
    if place.mark is None or not place.has_staged(REBUILD):
        return None
    return lookup.find(place.store.child(staging_name(REBUILD)), "array")
