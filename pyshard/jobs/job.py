"""The one way to fill the arrays of a new node. Jobs differ only in their sources and sinks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from pyshard.engine.base import Engine
from pyshard.format import boxes
from pyshard.format.selections import view_of
from pyshard.jobs import fill_writes
from pyshard.jobs.comparison import Comparison
from pyshard.jobs.runner import Runner
from pyshard.jobs.snapshots import Snapshot
from pyshard.jobs.sources import Source
from pyshard.jobs.tasks import DEFAULT_MEMORY, Step, Task, TaskBudget, Tick, Work, joined
from pyshard.jobs.transfer import Transfer
from pyshard.nodes.drafts import Draft, NewTree, Workspace
from pyshard.stores import Location
from pyshard.stores.location import run_writes


class JobOptions(NamedTuple):
    """The user's options that say how the work is done. They do not shape the result."""

    overwrite: bool = False
    memory: int | str = DEFAULT_MEMORY
    progress: bool = False
    client: object = None  # a `distributed.Client`, which the Runner checks
    resume: bool = False
    verify: bool = False
    dry_run: bool = False

    def runner(self, source: Location, target: Location, threads: int | None) -> Runner:
        return Runner(source, target, self.memory, threads, self.progress, self.client)


class Copy(NamedTuple):
    """What fills one array."""

    source: Source
    snapshot: Snapshot | None = None  # without one, it is taken when the job begins to write
    sink: Callable[..., Any] = Transfer  # a class with the same arguments and `needed_work`

    def work(
        self, target: Engine, runner: Runner, is_resumed: bool = False, recipe: str | None = None
    ) -> Work:
        """A later run with the same `recipe` may keep what this one stores."""
        values = self.source.values
        if values is not None and values.dtype == target.dtype:
            return _one_write(values, target)
        sink = self.sink(self.source, target, runner.task_memory(self.source), is_resumed)
        return sink.needed_work(self.snapshot, recipe)


def _one_write(values: np.ndarray, target: Engine) -> Work:
    """libshard takes the chunks from where they lie, on threads of its own, with no tiles."""

    def write(_: None, share: TaskBudget, tick: Tick) -> None:
        if values.size:
            fill_writes.write(target, [view_of(values, boxes.whole(values.shape))])

    task = Task(write, None, values.nbytes)
    return Work([task], 1, task.size, is_concurrent=False, is_portable=False)


class Follower(NamedTuple):
    """What fills an array from another of the same job, as a level from the one above."""

    after: str  # the other array's path
    source_from: Callable[[Engine], Source]


class OtherFiles(Protocol):
    """What a job stores beside its arrays."""

    def copying(self, site: Workspace) -> Work: ...
    def comparing(self, site: Workspace) -> Work: ...


class Job(NamedTuple):
    """`tree` has the new node at "", and its members. `copies` and `followers` have its arrays by
    the same paths. All copies run together, and then the followers, in their order.

    The transaction that runs `change` holds the claim, and marks the node as unfinished meanwhile.
    It publishes the node only if every source is still as it was listed.
    """

    label: str  # of the progress bar
    runner: Runner
    tree: Mapping[str, Draft]
    copies: Mapping[str, Copy]
    name: str | None = None  # what must be the same for one run to continue another, if one can
    recipe: str = ""  # if it differs, a resumed run is not refused, but keeps nothing
    followers: Mapping[str, Follower] = {}
    other_files: OtherFiles | None = None
    verifies: bool = False  # the copies and the other files are compared with their sources
    last_check: Step | None = None  # it raises if the node must not be published

    def change(self, overwrite: bool, resume: bool = False, **more: Any) -> NewTree:
        """`more` has other fields of NewTree."""
        fill = self._fill if self.copies or self.other_files or self.last_check else None
        return NewTree(self.tree, fill, overwrite, job=self.name, resume=resume, **more)

    def _engine(self, site: Workspace, path: str) -> Engine:
        return site.engine(path, self.tree[path].node)

    def _plan(self, site: Workspace, path: str, copy: Copy) -> Work:
        target = self._engine(site, path)
        if path and site.is_resumed:  # it must not open while its shards are made again
            target.store.discard(target.node.key)
        is_resumable = self.name is not None and site.store.takes_other_files
        recipe = self.recipe if is_resumable else None
        return copy.work(target, self.runner, site.is_resumed, recipe)

    def _run_copies(self, site: Workspace) -> Work:
        with contextlib.ExitStack() as opened:
            for copy in self.copies.values():
                copy.source.open(self.runner.memory, site.store)
                opened.callback(copy.source.close)
            parts = run_writes(
                site.store, lambda p: self._plan(site, p, self.copies[p]), self.copies
            )
            if self.other_files:
                parts.append(self.other_files.copying(site))
            self.runner.run(self.label, work := joined(parts))
            for sequel in work.sequels:
                self.runner.run("pack", more := sequel())
                self.runner.call_all(more.checks)
                self.runner.call_all(more.cleanups)
            if self.verifies:
                self.verify(site)
        return work

    def _fill(self, site: Workspace) -> None:
        work = self._run_copies(site)
        self.runner.call_all(work.checks)
        cleanups = work.cleanups
        for path, follower in self.followers.items():
            source = follower.source_from(self._engine(site, follower.after))
            self.runner.run("downsample", work := self._plan(site, path, Copy(source)))
            self.runner.call_all(work.checks)
            cleanups += work.cleanups
        if self.last_check:
            self.last_check()
        self.runner.call_all(cleanups)

    def verify(self, site: Workspace) -> None:
        """Decodes both sides, and compares them."""
        parts = [self.other_files.comparing(site)] if self.other_files else []
        for path, (source, snapshot, _) in self.copies.items():
            target, memory = self._engine(site, path), self.runner.task_memory(source)
            parts.append(Comparison(source, target, memory).needed_work(snapshot))
        self.runner.run("verify", joined(parts))
