"""Stores views in an array's objects.

Once it has an object's lock or version, a writer checks that the metadata is what it loaded. One
that missed an append would otherwise drop the new data at the edge of what it takes for the array.
"""

from collections.abc import Callable, Iterable, Sequence

from pyshard import _native, indexing, nodes
from pyshard._native import Job, Layout, Options, Outcome, Result, View
from pyshard.errors import MetadataError, StaleMetadataError
from pyshard.metadata.generic import ItemTable
from pyshard.stored import StoredArray, as_handles, batched
from pyshard.stores import ANY, Version
from pyshard.stores.backend import until_no_conflict
from pyshard.stores.requests import map_writes

MAX_BYTES_IN_FLIGHT = 512 << 20  # of decoded objects; but always at least one


def write(stored: StoredArray, views: Sequence[View]) -> StoredArray:
    """No view may be empty. Returns the array as it is now, if its metadata has changed."""
    try:
        if stored.transfer_box(views, write=True):
            return stored
    except StaleMetadataError:  # jobs keep track of what is done, should it change again
        stored = refreshed(stored, views)
    table = stored.new_table()
    if table:
        views = as_handles(views, table)
    layout = stored.layout_for(table)
    for batch in batched(stored.jobs(views)):
        while batch := write_jobs(stored, layout, batch, stored.options, table):
            stored = refreshed(stored, views)
    return stored


def checked_successor(stored: StoredArray, node: nodes.Node) -> StoredArray:
    now = StoredArray(node, stored.settings) if node.kind == "array" else None
    if now is None or not now.metadata.stores_like(stored.metadata):
        raise MetadataError(f"{node.where}: the array has been replaced since it was opened")
    return now


def refreshed(stored: StoredArray, views: Sequence[View] = ()) -> StoredArray:
    now = checked_successor(stored, nodes.reload(stored.node))
    shape = now.metadata.shape
    for view in views:
        if any(top >= n for (_, top), n in zip(indexing.bounds_of(view), shape, strict=True)):
            raise IndexError(
                f"{stored.store}: out of bounds, since the array has shrunk to {shape}"
            )
    return now


def write_jobs(
    stored: StoredArray,
    layout: Layout,
    jobs: Sequence[Job],
    options: Options,
    table: ItemTable | None,
) -> list[Job]:
    """Returns the jobs that were not done because the metadata has changed."""
    folder = stored.store._folder
    if folder is None:
        return _upload_all(stored, layout, jobs, options, table)
    return _native.write_files(layout, jobs, folder, options)


def _upload_all(
    stored: StoredArray,
    layout: Layout,
    jobs: Iterable[Job],
    options: Options,
    table: ItemTable | None,
) -> list[Job]:
    def upload(job: Job) -> Job | None:
        try:
            until_no_conflict(
                lambda: _upload(stored, layout, job, options, table), f"{stored.store}/{job.key}"
            )
        except StaleMetadataError:
            return job
        return None

    try:
        stored.check_current()
    except StaleMetadataError:
        return list(jobs)
    stale = map_writes(stored.store, upload, jobs, stored.object_bytes, MAX_BYTES_IN_FLIGHT)
    return [job for job in stale if job]


def _upload(
    stored: StoredArray, layout: Layout, job: Job, options: Options, table: ItemTable | None
) -> None:
    store, backend = stored.store, stored.store._backend
    ends = map(sum, zip(job.origin, stored.object_shape, strict=True))
    at_edge = any(end > length for end, length in zip(ends, stored.metadata.shape, strict=True))
    version: Version | None = ANY
    old = None
    if not _native.covers(layout, job, str(store), options):
        blob = store._get(job.key)
        old, version = (blob.data, blob.version) if blob else (None, None)
    elif at_edge:
        version = backend.version(store._prefix + job.key)
    if at_edge:
        stored.check_current()

    def encode(layout: Layout) -> Result:
        return _native.write_bytes(layout, job, old, str(store), options)

    publish(
        stored, job.key, encode(layout), version, lambda: encode(stored.make_layout(table, True))
    )


def publish(
    stored: StoredArray,
    key: str,
    result: Result,
    version: Version | None,
    with_fill: Callable[[], Result] | None = None,
) -> None:
    """Stores a result, if the object still has the version that it was made from."""
    backend = stored.store._backend
    if result.outcome == Outcome.DELETED and version is None:
        return
    if (
        result.outcome == Outcome.DELETED
        and version is not ANY
        and not backend.deletes_conditionally
    ):
        if with_fill is None:
            return
        result = with_fill()  # a blind delete could take another writer's chunks with it
    if result.outcome != Outcome.UNCHANGED:
        backend.put(stored.store._prefix + key, result.data, version)
