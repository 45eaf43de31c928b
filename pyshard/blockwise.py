"""pyshard.map_blocks."""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from pyshard import endpoints
from pyshard.argument_types import DataLike, DataTypeLike, ShapeLike, StoreLike
from pyshard.arrays import Array
from pyshard.endpoints import Endpoint, StoreOptions
from pyshard.engine.base import Engine, parse_metadata
from pyshard.engine.factory import open_engine
from pyshard.errors import ExistsError
from pyshard.format import marks, shapes
from pyshard.format.boxes import Shape
from pyshard.format.grid import ChunkGrid
from pyshard.format.types import dtypes
from pyshard.jobs import rebuilds
from pyshard.jobs.block_schedule import BlockComparison
from pyshard.jobs.block_source import BlockFunction, BlockSource
from pyshard.jobs.block_transfer import UNKNOWN, BlockTransfer, Seal, parse_seal, versions_of
from pyshard.jobs.job import Copy, Job
from pyshard.jobs.new_arrays import source_of
from pyshard.jobs.result_layout import document_for
from pyshard.jobs.runner import Runner
from pyshard.jobs.selected_source import SelectedSource
from pyshard.jobs.sources import Source, item_bytes
from pyshard.nodes import drafts
from pyshard.nodes.transaction import Destination, staging_name
from pyshard.options import JobKeywords, JobStoreKeywords, picked, spelled_out
from pyshard.stores import Location
from pyshard.views import LazyView

BLOCK_BYTES = 4 << 20  # of a default block: storing one then costs little more than its bytes
LEAST_BLOCKS = 256  # that the default leaves, to share among threads and to resume from

SourceLike = Array | LazyView | DataLike | StoreLike


@spelled_out(JobKeywords)
def map_blocks(
    function: Callable[..., Any],
    source: SourceLike | Sequence[SourceLike],
    target: Array | StoreLike,
    block: int | Sequence[int | None] | None = None,
    halo: ShapeLike = 0,
    dtype: DataTypeLike | None = None,
    skip_empty: bool = False,
    **keywords: Unpack[JobKeywords],
) -> Array:
    """Stores `function` of each block of `source` in `target`, and returns that.

    `source` is an array, a view, a store, or a list of them with one shape. The function gets a
    NumPy block of each, with `halo` more items on each side as far as the array reaches. It returns
    an array of that shape, whose halo is then cut off. Several threads call it at once.

    `target` is a store, where an array is created like the first source, with `dtype`. Or it is an
    open array, which may be a source too, and keeps its old values until all new ones are stored.

    `block` and `halo` have one integer for each axis, or one for all. A block is whole chunks of
    the target by default, and -1 is a whole axis. With `skip_empty`, a block is not computed if no
    source has anything stored in it or its halo, and then holds the target's fill value.

    `resume` keeps the blocks that were finished, unless their source has changed. It does not
    notice a change of the function.
    """
    if not callable(function):
        raise TypeError(f"function must be callable, not {type(function).__name__}")
    given = picked(JobKeywords, keywords)
    resume, overwrite = given["resume"], given["overwrite"]
    options = StoreOptions(**picked(JobStoreKeywords, keywords))
    new, is_open = Endpoint(target, "r+", options), hasattr(target, "shape")
    place = Destination(rebuilds.real_store(new.store) if is_open else new.store, new.settings)
    # First, since a source that is the target does not open until then.
    seal = parse_seal(place.finish_sealed()) if resume else None
    listed: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    inputs = [_Input.of(each, options) for each in listed]
    job = _Mapping.checked(function, inputs, new, block, halo, dtype, bool(skip_empty), given)

    may_continue = resume and not overwrite
    if seal and job.has_made(seal):
        pass  # only its last steps were left
    elif seal and job.may_read_target:  # the function must not be applied to its own result
        job.confirm()
    elif is_open or (may_continue and _has_begun(place, job.rebuild_name)):
        job.rebuild(resume)
    elif may_continue and place.is_node and not (place.mark or _has_begun(place, job.name)):
        job.confirm()
    else:
        job.create(place, overwrite, resume)
    if not isinstance(target, Array):
        return Array(new.engine())
    target.refresh()
    return target


def _has_begun(place: Destination, name: str) -> bool:
    """Whether this job has begun to replace what is there. An empty folder does not count."""
    staging = place.store.child(staging_name(name))
    return place.has_staged(name) and staging.version(marks.UNFINISHED) is not None


class _Input(NamedTuple):
    source: Source
    end: Endpoint | None = None  # if it is one of our arrays, or a view of one
    model: Engine | None = None  # whose layout a new array then takes

    @classmethod
    def of(cls, given: Any, options: StoreOptions) -> _Input:
        is_zarr = isinstance(given, Array | LazyView) or hasattr(given, "store_path")
        if not is_zarr and (hasattr(given, "shape") or type(given) is list):
            return cls(source_of(given))
        source, model, _ = (end := Endpoint(given, "r", options)).source()
        return cls(source, end, model)

    def is_at(self, store: Location) -> bool:
        return self.end is not None and self.end.store.place == store.place

    def description(self, target: Location) -> object:
        """What must be the same for one run to continue another. Its values need not be."""
        source, facts = self.source, list[object]()
        if isinstance(source, SelectedSource):
            facts += source.selection.as_bytes(), source.casts
        if self.is_at(target):  # the job may have replaced it already
            return "the target", source.shape, facts
        if self.end and self.model:
            facts += self.end.store.place, self.model.node.document | {"attributes": None}
        return source.shape, source.dtype, facts


def _checked_block(block: Any, shape: Shape) -> Shape:
    if isinstance(block, int | np.integer):
        block = [block] * len(shape)
    if isinstance(block, list | tuple) and len(block) == len(shape):
        is_whole = (each is None or np.array_equal(each, -1) for each in block)
        block = [max(n, 1) if w else b for b, n, w in zip(block, shape, is_whole, strict=True)]
    lengths = shapes.as_shape(block, "block", 1, len(shape))
    return tuple(min(each, max(n, 1)) for each, n in zip(lengths, shape, strict=True))


class _Mapping(NamedTuple):
    """One call's checked arguments, and the ways to store its result."""

    function: Callable[..., Any]
    inputs: list[_Input]
    new: Endpoint
    block: Shape | None
    halo: Shape
    dtype: np.dtype | None
    skip_empty: bool
    runner: Runner
    name: str  # what must be the same for one run to continue another

    @classmethod
    def checked(
        cls,
        function: Callable[..., Any],
        inputs: list[_Input],
        new: Endpoint,
        block: Any,
        halo: Any,
        dtype: Any,
        skip_empty: bool,
        given: JobKeywords,
    ) -> _Mapping:
        if not inputs:
            raise ValueError("source is an empty list")
        found = [each.source.shape for each in inputs]
        if len(set(found)) > 1:
            raise ValueError(f"the sources must have one shape, not {', '.join(map(str, found))}")
        block = None if block is None else _checked_block(block, found[0])
        halo = shapes.as_shape(halo, "halo", 0, len(found[0]))
        dtype = None if dtype is None else dtypes.from_user(dtype)
        others = [each.end for each in inputs if each.end and not each.is_at(new.store)]
        for old in others:
            endpoints.check_apart(old.store, new.store)
        threads = new.settings.threads or next((old.settings.threads for old in others), None)
        limits = given["memory"], threads, given["progress"], given["client"]
        runner = Runner(new.store, new.store, *limits, *(old.store for old in others))
        facts = [each.description(new.store) for each in inputs], block, halo, dtype, skip_empty
        name = hashlib.sha256(ascii(facts).encode()).hexdigest()
        return cls(function, inputs, new, block, halo, dtype, skip_empty, runner, name)

    @property
    def rebuild_name(self) -> str:
        """Its name if it fills an array that exists, and so has that one's layout."""
        return self.name[::-1]

    @property
    def _is_in_place(self) -> bool:
        return any(each.is_at(self.new.store) for each in self.inputs)

    @property
    def may_read_target(self) -> bool:
        """Another library's array may be made from any of ours."""
        return self._is_in_place or not all(each.end for each in self.inputs)

    def has_made(self, seal: Seal) -> bool:
        """Whether an array that has just been published is what this call would make."""
        if seal.job not in (self.name, self.rebuild_name):
            return False
        if self._is_in_place:
            return True
        return seal.versions == versions_of([e.source.snapshot() for e in self.inputs]) != UNKNOWN

    def _blocks(self, target: Engine) -> ChunkGrid:
        """The default depends on neither memory nor threads, since it may shape the result."""
        metadata, block = target.metadata, self.block
        if block is None and metadata.rectilinear and not metadata.shards:
            return target.grid
        if block is None:
            types = target.dtype, *(each.source.dtype for each in self.inputs)
            most = BLOCK_BYTES // max(map(item_bytes, types))
            most = min(most, math.prod(metadata.shape) // LEAST_BLOCKS)
            if self.skip_empty and not any(self.halo):  # then only stored chunks are computed
                most = 0
            is_small = target.grid.is_regular and math.prod(target.object_shape) <= most
            unit = target.object_shape if is_small else metadata.chunks
            block = shapes.grow(unit, metadata.shape, most // math.prod(unit))
        return ChunkGrid(metadata.shape, _checked_block(block, metadata.shape), metadata.keys)

    def _source_for(self, target: Engine, is_new: bool) -> BlockSource:
        may_round = self.dtype is not None or not is_new
        function = BlockFunction(
            self.function,
            self._blocks(target),
            self.halo,
            self.skip_empty,
            may_round,
            self._is_in_place,
        )
        inputs = [each.source for each in self.inputs]
        return BlockSource(function, inputs, target.metadata, self.runner.workers)

    def _job(self, target: Engine, is_new: bool, name: str) -> Job:
        copies = {"": Copy(self._source_for(target, is_new), sink=BlockTransfer)}
        return Job("map_blocks", self.runner, {}, copies, name, recipe=name)

    def _check_links(self) -> None:
        for each in self.inputs:
            if each.end and not each.is_at(self.new.store):
                endpoints.check_links(each.end.store, self.new.store)

    def create(self, place: Destination, overwrite: bool, resume: bool) -> None:
        source, _, model = self.inputs[0]
        draft = drafts.array(self.new.store, document_for(source, model, self.dtype))
        job = self._job(open_engine(draft.node, self.new.settings), True, self.name)
        if place.is_node and overwrite:
            self._check_links()
        job = job._replace(tree={"": draft})
        place.put(job.change(overwrite, resume, needs_empty_folder=True, is_sealed=True))

    def rebuild(self, resume: bool) -> None:
        target = self.new.engine()
        shape, found = self.inputs[0].source.shape, target.metadata.shape
        if found != shape:
            raise ValueError(f"the target {target.store} has the shape {found}, not {shape}")
        if self.dtype is not None and dtypes.native(self.dtype) != dtypes.native(target.dtype):
            raise TypeError(f"the target {target.store} holds {target.dtype}, not {self.dtype}")
        self._check_links()
        rebuilds.rebuild(
            target, self._job(target, False, self.rebuild_name), resume, is_sealed=True
        )

    def confirm(self) -> None:
        """A kill can come just after the last step. Nothing else says whose the target then is."""
        node, source = self.new.node(), self.inputs[0].source
        found = parse_metadata(node) if node.kind == "array" else None
        is_alike = found and found.shape == source.shape
        if found and self.dtype is not None:
            is_alike = is_alike and dtypes.native(self.dtype) == dtypes.native(found.dtype)
        if not is_alike or self._is_in_place:
            raise ExistsError(
                f"{node.store}: it is finished, and has nothing of this job's to resume; to begin "
                "the job, leave out resume and pass overwrite=True"
            )
        target = self.new.engine()
        blocks = self._source_for(target, False)
        blocks.open(self.runner.memory, target.store)
        with contextlib.closing(blocks):
            work = BlockComparison(blocks, target, self.runner.task_memory(blocks)).needed_work()
            self.runner.run("verify", work)
        self.runner.call_all(work.checks)
