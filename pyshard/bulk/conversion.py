"""pyshard.convert."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

from pyshard import consolidated, nodes
from pyshard.array import Array
from pyshard.bulk import endpoints, files, unfinished
from pyshard.bulk.budget import DEFAULT_MEMORY, Share
from pyshard.bulk.comparison import Comparison
from pyshard.bulk.layout import Wishes
from pyshard.bulk.occupancy import stored_positions
from pyshard.bulk.plan import Plan
from pyshard.bulk.runner import Runner
from pyshard.bulk.tasks import Task, Tick, Work, joined
from pyshard.errors import CorruptDataError, ExistsError
from pyshard.group import Group
from pyshard.nodes import Node, Settings
from pyshard.stored import StoredArray
from pyshard.stores import MemoryStore, Store
from pyshard.stores.requests import map_requests, map_writes


class _OtherFiles(NamedTuple):
    source: Store
    target: Store
    durable: bool

    def copy(self, file: tuple[str, int], share: Share, tick: Tick) -> None:
        files.copy(self.source, self.target, *file, self.durable)

    def check(self, file: tuple[str, int], share: Share, tick: Tick) -> None:
        files.check_copy(self.source, self.target, *file)


def _file_work(plan: Plan, run: Any) -> Work:
    tasks = [Task(run, file, file[1]) for file in plan.files.items()]
    return Work(
        tasks,
        len(tasks),
        sum(plan.files.values()),
        min(max(plan.files.values(), default=0), files.PART_BYTES),
    )


def _root_node(plan: Plan, settings: Settings) -> Node:
    """With consolidated metadata if the source has any, since readers over HTTP may need it."""
    root = plan.nodes[""]
    if not plan.is_consolidated:
        return root
    scratch = root._replace(store=MemoryStore())
    scratch.store._replace(root.key, root.raw, False)
    entries = [
        (path, consolidated.Entry(node.key, node.document, {}))
        for path, node in plan.nodes.items()
        if path
    ]
    return consolidated.write(scratch, {}, entries, settings)._replace(store=root.store)


def _write(plan: Plan, is_resumed: bool, settings: Settings, runner: Runner) -> None:
    """Members get their documents after their chunks, so none is ever readable but incomplete."""
    for each in plan.arrays.values():
        each.transfer.is_resumed = is_resumed
    parts = [each.transfer.work(units=each.units) for each in plan.arrays.values()]
    other = _OtherFiles(plan.source, plan.target, settings.durable)
    runner.run("convert", joined([*parts, _file_work(plan, other.copy)]))
    members = [node for path, node in reversed(plan.nodes.items()) if path]
    map_writes(
        plan.target,
        lambda node: node.store._replace(node.key, node.raw, settings.durable),
        members,
    )


def _check_documents(store: Store, expected: list[Node]) -> None:
    def check(node: Node) -> None:
        if nodes.read_bytes(node.store, node.key) != node.raw:
            raise CorruptDataError(f"{node.where}: it differs from what the source converts to")

    map_requests(store, check, expected)


def _verify(plan: Plan, runner: Runner) -> None:
    _check_documents(plan.target, [node for path, node in plan.nodes.items() if path])
    parts = [_file_work(plan, _OtherFiles(plan.source, plan.target, False).check)]
    for transfer, _, units in plan.arrays.values():
        comparison = Comparison(transfer.source, transfer.target)
        if units is not None:
            units = units | comparison.units_under(
                transfer.target, stored_positions(transfer.target)
            )
        parts.append(comparison.work(units=units))
    runner.run("verify", joined(parts))


def _confirm_finished(plan: Plan, root: Node, runner: Runner) -> None:
    """A kill can come just after the last step. Nothing else says whose the target then is."""
    try:
        _check_documents(plan.target, [root])
        _verify(plan, runner)
    except CorruptDataError as error:
        raise ExistsError(f"{plan.target}: it is not this conversion's result: {error}") from None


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
    **options: Any,
) -> Any:
    """Copies an array or a hierarchy into sharded Zarr v3, and returns the new Array or Group.

    Chunks and compressors stay as they are unless given, and chunks are then packed without being
    decoded. `shards` is a shape, or a decoded size such as "1GB". `verify` compares the result
    with the source. `dry_run` writes nothing, and returns the plan as text. `client` is a
    `distributed.Client`. The other options are those of `open_array`.
    """
    endpoints.check_options(options)
    wishes = Wishes.checked(chunks, shards, chunks_per_shard, compressors)
    source_store, read_settings = endpoints.locate(source, "r", options)
    store, settings = endpoints.locate(target, "r+", options)
    unfinished.check_apart(source_store, store)
    threads = settings.threads or read_settings.threads
    runner = Runner(source_store, store, memory, threads, progress, client)
    source_root = endpoints.current_node(source, source_store)
    place = unfinished.Target(store, settings)
    is_finished = resume and not overwrite and place.is_node and not place.is_unfinished
    if not resume:  # before a listing that may take long
        place.check("", resume, overwrite)

    plan = Plan(source_root, read_settings, store, settings, wishes)
    root, job = _root_node(plan, settings), plan.job_id()
    if not is_finished:
        place.check(job, resume, overwrite)
    if dry_run:
        return str(plan)
    for note in plan.notes:
        warnings.warn(note, stacklevel=2)
    if is_finished:
        _confirm_finished(plan, root, runner)
    else:
        _write(plan, place.begin(source_store, job, resume, overwrite), settings, runner)
        if verify:
            _verify(plan, runner)
        place.finish(root)
    return Array(StoredArray(root, settings)) if root.kind == "array" else Group(root, settings)
