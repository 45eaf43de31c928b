"""Converts a Zarr array or hierarchy."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Sequence

from pyshard import endpoints
from pyshard.arrays import Array
from pyshard.conversion.other_files import SourceFiles
from pyshard.conversion.plan import ConversionPlan
from pyshard.conversion.storage_choice import LayoutOptions
from pyshard.endpoints import Endpoint
from pyshard.engine import node_documents
from pyshard.engine.node_documents import Node
from pyshard.errors import CorruptDataError, ExistsError, printable
from pyshard.groups import Group, open_node
from pyshard.jobs.job import Job, JobOptions
from pyshard.nodes.drafts import Draft, NewTree, Workspace
from pyshard.nodes.transaction import Destination
from pyshard.stores.location import run_reads


def _confirm_finished(job: Job, target: Endpoint) -> None:
    """A kill can come just after the last step. Nothing else says whose the target then is."""

    def check(node: Node) -> None:
        if node_documents.read_bytes(node.store, node.key) != node.raw:
            raise CorruptDataError(f"{node.where}: it differs from what the source converts to")

    try:
        run_reads(target.store, check, [draft.node for draft in job.tree.values()])
        with contextlib.ExitStack() as opened:
            for copy in job.copies.values():
                copy.source.open(job.runner.memory, target.store)
                opened.callback(copy.source.close)
            job.verify(Workspace(target.store, job.tree[""].node, target.settings))
    except CorruptDataError as error:
        raise ExistsError(f"{target.store}: it is not this conversion's result: {error}") from None


def carry_out(
    job: Job,
    change: NewTree,
    old: Endpoint | None,
    new: Endpoint,
    place: Destination,
    options: JobOptions,
    describe: Callable[[], str],
    notes: Sequence[str] = (),
) -> str | None:
    """Runs or resumes a conversion, or for a dry run only returns its plan."""
    is_begun = place.mark is not None or place.has_staged(change.job)
    is_finished = options.resume and not options.overwrite and place.is_node and not is_begun
    if not is_finished:
        place.check(change)
    if options.dry_run:
        return describe()
    for note in notes:
        warnings.warn(printable(note), stacklevel=5)
    if is_finished:
        _confirm_finished(job, new)
    else:
        if old and place.is_node and options.overwrite:
            endpoints.check_links(old.store, new.store)
        place.put(change)
    return None


def convert(
    old: Endpoint, new: Endpoint, layout: LayoutOptions, options: JobOptions
) -> Array | Group | str:
    """Returns the new node, or for a dry run the plan."""
    overwrite, resume = options.overwrite, options.resume
    endpoints.check_apart(old.store, new.store)
    runner = options.runner(old.store, new.store, new.settings.threads or old.settings.threads)
    root, place = old.node(), Destination(new.store, new.settings)
    if not resume:  # before a listing that may take long
        place.check(NewTree({"": Draft(root)}, overwrite=overwrite, needs_empty_folder=True))
    plan = ConversionPlan(root, old.settings, new.store, new.settings, layout)
    files = SourceFiles(old.store, plan.files)
    job = Job(
        "convert",
        runner,
        plan.drafts,
        {path: each.copy for path, each in plan.arrays.items()},
        plan.job_id,
        other_files=files,
        verifies=options.verify,
        last_check=plan.tree.check_unchanged,
    )
    change = job.change(
        overwrite,
        resume,
        other_files=files.comparers(new.store),
        needs_empty_folder=True,
        keeps_names=True,
    )
    text = carry_out(
        job, change, old, new, place, options, lambda: plan.describe(runner), plan.notes
    )
    return text or open_node(plan.drafts[""].node, new.settings)
