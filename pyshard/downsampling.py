"""pyshard.downsample."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

from pyshard import endpoints
from pyshard.arrays import Array
from pyshard.endpoints import Endpoint, StoreOptions
from pyshard.engine import kernels, node_documents, upkeep
from pyshard.engine.base import Engine, parse_metadata
from pyshard.engine.factory import open_engine
from pyshard.engine.node_documents import Node
from pyshard.errors import MetadataError, NotFoundError, UnsupportedError
from pyshard.format import boxes, documents, shapes
from pyshard.format.boxes import Box, Shape
from pyshard.format.metadata.new_documents import document_like
from pyshard.format.metadata.v3 import UNFINISHED
from pyshard.jobs.job import Copy, Job
from pyshard.jobs.reduced_source import reduction
from pyshard.jobs.refreshes import refresh
from pyshard.jobs.runner import Runner
from pyshard.jobs.tasks import DEFAULT_MEMORY
from pyshard.jobs.transfer import Transfer
from pyshard.nodes import drafts, lookup
from pyshard.nodes.attributes import Attributes
from pyshard.nodes.drafts import Draft
from pyshard.nodes.transaction import Place, staging_name
from pyshard.stores.resolve import from_path

REBUILD = "rebuild"  # one name for all, so that any can finish what another has left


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


def _draft_like(coarse: Engine, node: Node) -> Draft:
    """The array's document as it is. Keys keep the separator that open handles have found."""
    if not coarse.metadata.keys_are_announced:
        document = node.document | {"dimension_separator": coarse.grid.separator}
        node = node_documents.parse(node.store, node.key, documents.encode(document, node.where))
    return Draft(node._replace(store=coarse.store))


def _rebuild(
    coarse: Engine, node: Node, transfer: Transfer, recipe: str, resume: bool, runner: Runner
) -> None:
    """Stages all new shards, so that the array stays as it was until they are whole. `node` is its
    document, which is in the staging folder if an earlier run was killed after that."""
    if coarse.chunks_at:
        raise UnsupportedError(f"{node.store}: its chunks are in another store; open it there")
    tree = {"": _draft_like(coarse, node)}

    def take_latest() -> None:
        now = parse_metadata(latest := node_documents.reload(node))
        if now.shape != transfer.shape or not now.stores_like(coarse.metadata):
            raise MetadataError(f"{node.where}: it was resized or replaced meanwhile")
        tree[""] = _draft_like(coarse, latest)

    copies = {"": Copy(transfer, transfer.source.snapshot())}
    job = Job("downsample", runner, tree, copies, REBUILD, last_check=take_latest, recipe=recipe)
    Place(coarse.store, coarse.settings).put(job.change(True, resume, keeps_attributes=True))
    if upkeep.is_marked_unfinished(attributes := Attributes(tree[""].node, coarse.settings)):
        del attributes[UNFINISHED]


def _staged_document(place: Place) -> Node | None:
    """That of a rebuild which was killed while it moved its files in."""
    if place.mark is None or not place.has_staged(REBUILD):
        return None
    return lookup.find(place.store.child(staging_name(REBUILD)), "array")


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
    Without it, a target that exists keeps its layout and attributes, and its old values until all
    new ones are stored. The job fails, and changes nothing, if the source changes meanwhile.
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

    name = endpoints.job_id(old.store, [fine.node.raw, f"{factors} {method}".encode()])
    place = None if isinstance(target, Array) else Place(new.store, new.settings)
    staged = _staged_document(place) if place and resume and not overwrite else None
    is_begun = place is not None and (place.mark is not None or (resume and place.has_staged(name)))
    if place and not staged and (overwrite or is_begun or not place.is_node):
        if changed is not None:
            raise NotFoundError(f"{new.store}: no finished array to refresh; leave out region")
        draft = drafts.array(new.store, document_like(fine.node.document, fine.metadata, shape))
        transfer = reduction(fine, open_engine(draft.node, new.settings), factors, method, runner)
        if place.is_node and overwrite:
            endpoints.check_links(old.store, new.store)
        copies = {"": Copy(transfer, transfer.source.snapshot())}
        job = Job("downsample", runner, {"": draft}, copies, name)
        place.put(job.change(overwrite, resume, needs_empty_folder=True))
        return Array(open_engine(draft.node, new.settings))

    if staged and changed is None:
        coarse = open_engine(staged._replace(store=new.store), new.settings)
    else:
        coarse = new.engine()
    _check_fit(fine, coarse, factors, changed is not None)
    if changed is not None:
        refresh(reduction(fine, coarse, factors, method, runner), [changed], runner)
        return target if isinstance(target, Array) else Array(coarse)
    if (
        coarse.store.is_link and not coarse.chunks_at
    ):  # a transaction does not replace what a link leads to
        real = from_path(coarse.store.place)
        coarse = open_engine(coarse.node._replace(store=real), new.settings)
    endpoints.check_links(old.store, new.store)
    transfer = reduction(fine, coarse, factors, method, runner)
    _rebuild(coarse, staged or coarse.node, transfer, name, resume, runner)
    if not isinstance(target, Array):
        return Array(new.engine())
    target.refresh()
    return target
