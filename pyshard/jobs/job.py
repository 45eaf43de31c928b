"""The one way to run sources into the arrays of a new node."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pyshard.jobs import resume_record
from pyshard.jobs.comparison import Comparison
from pyshard.jobs.runner import Runner
from pyshard.jobs.snapshots import Snapshot
from pyshard.jobs.tasks import Work, joined
from pyshard.jobs.transfer import Transfer
from pyshard.nodes.drafts import Change, Draft, Site
from pyshard.stores.location import run_writes


class JobOptions(NamedTuple):
    """The user's options that do not shape the result."""

    verify: bool
    dry_run: bool
    memory: int | str
    resume: bool
    overwrite: bool
    progress: bool
    client: Any


class Copy(NamedTuple):
    """What fills one array. Without a snapshot, one is taken when the job begins to write."""

    transfer: Transfer
    snapshot: Snapshot | None = None


def _no_work(site: Site) -> Work:
    return Work((), 0, 0)


class Job(NamedTuple):
    """`tree` has the node at "", and its members, and `copies` has its arrays by the same paths.

    The transaction that runs `change` holds the claim, and marks the node as unfinished meanwhile.
    It publishes the node only if every source is still as it was listed.
    """

    label: str
    runner: Runner
    tree: Mapping[str, Draft]
    copies: Mapping[str, Copy]
    name: str  # what must be the same for one run to continue another
    verifies: bool = False
    other_work: Callable[[Site], Work] = _no_work
    other_comparisons: Callable[[Site], Work] = _no_work
    last_check: Callable[[], None] = lambda: None  # it raises if the node must not be published
    recipe: str = ""  # if it differs, a resumed run is not refused, but keeps nothing

    def change(self, overwrite: bool, resume: bool, **more: Any) -> Change:
        return Change(self.tree, self._fill, overwrite, job=self.name, resume=resume, **more)

    def _fill(self, site: Site) -> None:
        def plan(path: str) -> Work:
            (transfer, snapshot), node = self.copies[path], self.tree[path].node
            target = site.engine(path, node)
            if path and site.is_resumed:  # it must not open while its shards are made again
                resume_record.delete_if_there(target.store, node.key)
            recipe = None if site.store.backend.documents_first else self.recipe  # no room for it
            return transfer.into(target, site.is_resumed, recipe).needed_work(snapshot)

        work = joined([*run_writes(site.store, plan, self.copies), self.other_work(site)])
        self.runner.run(self.label, work._replace(checks=(), cleanups=()))
        if self.verifies:
            self.verify(site)
        self.runner.finish(work._replace(checks=(*work.checks, self.last_check)))

    def verify(self, site: Site) -> None:
        """Decodes both sides, and compares them."""
        parts, memory = [self.other_comparisons(site)], self.runner.task_memory
        for path, (transfer, snapshot) in self.copies.items():
            assert snapshot
            target = site.engine(path, self.tree[path].node)
            parts.append(Comparison(transfer.source, target, memory).needed_work(snapshot))
        self.runner.run("verify", joined(parts))
