"""A small write to a large shard in a bucket, without moving the shard.

libshard writes into an *excerpt*: a shard with only those old chunks that the write needs. The new
shard has no dead bytes. It begins with the long runs of chunks that stay, which the service copies.
The runs that are too short for that, the new chunks and an index of the whole follow from here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pyshard import _native
from pyshard._native import ABSENT, Layout, LayoutSpec, ObjectViews, Options, Outcome
from pyshard._native.operations import encode_index, touched_entries
from pyshard.engine import ranged_reads
from pyshard.engine.regular import RegularEngine
from pyshard.errors import CorruptDataError
from pyshard.stores import Blob
from pyshard.stores.location import run_reads

LARGE_CHUNK_BYTES = 16 << 10  # of a smaller one, asking whether it is needed saves nothing


class Extension(NamedTuple):
    """The new shard is these ranges of the old one and then `data`. No data means no change."""

    kept: list[range]
    data: bytes


def may_extend(engine: RegularEngine) -> bool:
    """Whether `plan` is worth trying, judged without a request.

    An index at the start rules it out, since that would need a part of 5 MiB of its own.
    """
    least, layout = engine.store.min_kept_bytes, engine.layout
    if least is None or not layout.index_count or layout.index_at_start or engine.settings.rewrite:
        return False
    if engine.encoding.index_encoding:  # encode_index could not report its codecs' failure
        return False
    return engine.is_variable or engine.object_bytes >= least


def _covered(engine: RegularEngine, part: ObjectViews, options: Options) -> Callable[[int], bool]:
    """Returns a test for an index entry: whether the write replaces all of its chunk."""
    encoding, chunks = engine.encoding, engine.encoding.inner
    assert chunks
    spec = LayoutSpec(chunks.shape, chunks.order, [], fill=b"\0")
    layout = Layout(spec, engine.node.where)
    counts = [encoding.shape[dim] // chunks.shape[dim] for dim in encoding.order]

    def is_covered(entry: int) -> bool:
        cell = dict(zip(encoding.order, np.unravel_index(entry, counts), strict=True))
        origin = [part.origin[dim] + int(cell[dim]) * n for dim, n in enumerate(chunks.shape)]
        chunk = part._replace(origin=ObjectViews.of(part.key, origin).origin)
        return _native.covers(layout, chunk, engine.store.name, options)

    return is_covered


def _fetch(engine: RegularEngine, key: str, tail: Blob, ranges: np.ndarray) -> list[memoryview]:
    """The bytes at each offset and size, from the version that `tail` is of."""
    if not len(ranges):
        return []
    store, limit = engine.store, ranged_reads.object_limit(engine)
    spans = _native.merge_ranges(ranges, min(store.costs.max_gap, LARGE_CHUNK_BYTES))

    def get(span: range) -> Blob:
        blob = store.get(key, span, tail.version, limit)
        assert blob  # with a version to expect, absence is a ConflictError
        return blob

    blobs = run_reads(store, get, spans)
    numbers = np.searchsorted([span.start for span in spans], ranges[:, 0], "right") - 1
    pieces = [
        memoryview(blobs[number].data)[offset - blobs[number].offset :][:size]
        for number, (offset, size) in zip(numbers, ranges.tolist(), strict=True)
    ]
    if list(map(len, pieces)) != ranges[:, 1].tolist():
        raise CorruptDataError(f"{store}/{key}: it is shorter than its index says")
    return pieces


def _excerpt(layout: Layout, numbers: list[int], chunks: list[memoryview]) -> bytes | None:
    if not numbers:
        return None
    index = np.full((layout.index_count, 2), ABSENT)
    sizes = np.array([*map(len, chunks)], np.uint64)
    index[numbers] = np.column_stack([np.cumsum(sizes) - sizes, sizes])
    return b"".join([*chunks, encode_index(layout, index)])


def _moved(offsets: np.ndarray, runs: list[range]) -> np.ndarray:
    """Where offsets within the runs lie once these are joined in the order given."""
    starts, sizes = np.array([(run.start, len(run)) for run in runs], np.uint64).T
    order = np.argsort(starts)
    holders = order[np.searchsorted(starts[order], offsets, "right") - 1]
    return np.asarray(offsets - starts[holders] + (np.cumsum(sizes) - sizes)[holders])


def plan(
    engine: RegularEngine, layout: Layout, part: ObjectViews, options: Options, tail: Blob
) -> Extension | None:
    """Returns None if the shard had better be written whole. `tail` holds its index."""
    store, root = engine.store, engine.store.name
    least, where = store.min_kept_bytes or tail.size, f"{store}/{part.key}"
    if tail.size <= least:
        return None
    entries = ranged_reads.decode_index(layout, tail, where)
    touched = touched_entries(layout, part, entries, root)
    merged = entries.copy()
    merged[touched] = ABSENT
    stays = merged[:, 0] != ABSENT
    runs = _native.merge_ranges(merged[stays], 0) if stays.any() else []
    kept = [run for run in runs if len(run) >= least]
    short = [run for run in runs if len(run) < least]
    live = int(entries[entries[:, 0] != ABSENT, 1].sum())
    if 2 * sum(map(len, kept)) <= live or not entries[:, 1].all() or not store.can_extend():
        return None

    is_covered = _covered(engine, part, options)
    needed = [n for n in touched.tolist() if entries[n, 1] < LARGE_CHUNK_BYTES or not is_covered(n)]
    wanted = [*entries[needed].tolist(), *((run.start, len(run)) for run in short)]
    pieces = _fetch(engine, part.key, tail, np.array(wanted, np.uint64))
    old = _excerpt(layout, needed, pieces[: len(needed)])
    result = _native.write_bytes(layout, part, old, root, options)
    new = old if result.outcome == Outcome.UNCHANGED else result.data
    end, chunks = sum(map(len, runs)), memoryview(b"")
    is_same = new is None and not len(touched) and end + layout.index_size == tail.size
    if is_same and not store.has_stray_write(part.key, tail.version):
        return Extension(kept, b"")

    merged[stays, 0] = _moved(merged[stays, 0], kept + short)
    if new is not None:
        chunks = memoryview(new)[: -layout.index_size]
        added = _native.decode_index(layout, memoryview(new)[len(chunks) :], len(new), where)
        is_added = added[:, 0] != ABSENT
        merged[is_added] = added[is_added] + np.array([end, 0], np.uint64)
    return Extension(kept, b"".join([*pieces[len(needed) :], chunks, encode_index(layout, merged)]))
