"""Converts a Zarr array or hierarchy."""

from __future__ import annotations

import functools
import warnings
from typing import Any, NamedTuple

from pyshard import endpoints
from pyshard.conversion import other_files
from pyshard.conversion.plan import ConversionPlan
from pyshard.conversion.storage_choice import LayoutOptions
from pyshard.endpoints import Endpoint
from pyshard.engine import node_documents
from pyshard.engine.node_documents import Node
from pyshard.errors import CorruptDataError, ExistsError, printable
from pyshard.groups import open_node
from pyshard.jobs.job import Copy, Job, JobOptions
from pyshard.jobs.resume_record import delete_if_there
from pyshard.jobs.runner import Runner
from pyshard.jobs.snapshots import PART_BYTES
from pyshard.jobs.tasks import Task, TaskBudget, Tick, Work
from pyshard.nodes.drafts import Change, Draft, Site
from pyshard.nodes.transaction import Place
from pyshard.stores import Location
from pyshard.stores.location import run_reads


class _OtherFiles(NamedTuple):
    source: Location
    target: Location
    durable: bool = False

    def copy(self, file: tuple[str, int], share: TaskBudget, tick: Tick) -> None:
        other_files.copy(self.source, self.target, *file, self.durable)

    def check(self, file: tuple[str, int], share: TaskBudget, tick: Tick) -> None:
        if not other_files.is_copy(self.source, self.target, *file):
            raise CorruptDataError(f"{self.target}/{file[0]}: it differs from the source")


def _file_work(plan: ConversionPlan, run: Any) -> Work:
    tasks = [Task(run, file, file[1]) for file in plan.files.items()]
    largest = min(max(plan.files.values(), default=0), PART_BYTES)
    return Work(tasks, len(tasks), sum(plan.files.values()), largest)


def _job(plan: ConversionPlan, runner: Runner, verifies: bool) -> Job:
    def copy_files(site: Site) -> Work:
        other_files.record(site.store, plan.files, site.is_resumed)
        work = _file_work(plan, _OtherFiles(plan.source, site.store, site.settings.durable).copy)
        forget = functools.partial(delete_if_there, site.store, other_files.RECORD)
        return work._replace(cleanups=(forget,) if plan.files else ())

    def compare_files(site: Site) -> Work:
        return _file_work(plan, _OtherFiles(plan.source, site.store).check)

    return Job(
        "convert",
        runner,
        plan.drafts,
        {path: Copy(each.transfer, each.snapshot) for path, each in plan.arrays.items()},
        plan.job_id,
        verifies,
        copy_files,
        compare_files,
        plan.tree.check_unchanged,
    )


def _confirm_finished(job: Job, target: Endpoint) -> None:
    """A kill can come just after the last step. Nothing else says whose the target then is."""

    def check(node: Node) -> None:
        if node_documents.read_bytes(node.store, node.key) != node.raw:
            raise CorruptDataError(f"{node.where}: it differs from what the source converts to")

    try:
        run_reads(target.store, check, [draft.node for draft in job.tree.values()])
        job.verify(Site(target.store, job.tree[""].node, target.settings))
    except CorruptDataError as error:
        raise ExistsError(f"{target.store}: it is not this conversion's result: {error}") from None


def convert(old: Endpoint, new: Endpoint, layout: LayoutOptions, job_options: JobOptions) -> Any:
    verify, dry_run, memory, resume, overwrite, progress, client = job_options
    endpoints.check_apart(old.store, new.store)
    threads = new.settings.threads or old.settings.threads
    runner = Runner(old.store, new.store, memory, threads, progress, client)
    root, place = old.node(), Place(new.store, new.settings)
    if not resume:  # before a listing that may take long
        place.check(Change({"": Draft(root)}, overwrite=overwrite, needs_empty_folder=True))
    plan = ConversionPlan(root, old.settings, new.store, new.settings, layout, runner.task_memory)
    job = _job(plan, runner, verify)
    is_copy = functools.partial(other_files.is_copy, old.store, new.store)
    files = {key: functools.partial(is_copy, key, size) for key, size in plan.files.items()}
    change = job.change(overwrite, resume, other_files=files, needs_empty_folder=True)
    is_begun = place.mark is not None or place.has_staged(change.job)
    is_finished = resume and not overwrite and place.is_node and not is_begun
    if not is_finished:
        place.check(change)
    if dry_run:
        return str(plan)
    for note in plan.notes:
        warnings.warn(printable(note), stacklevel=4)
    if is_finished:
        _confirm_finished(job, new)
    else:
        if place.is_node and overwrite:
            endpoints.check_links(old.store, new.store)
        place.put(change)
    return open_node(plan.drafts[""].node, new.settings)
