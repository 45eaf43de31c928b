"""A small write to a large shard in a bucket, without moving the shard.

libshard writes into an *excerpt*: a shard with only those old chunks that the write needs. Its new
chunks, and an index of the whole, then follow the old shard's chunks, which the service copies.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pyshard import _native
from pyshard._native import ABSENT, Layout, LayoutSpec, ObjectViews, Options, Outcome
from pyshard._native.indexes import encode_index, touched_entries
from pyshard.engine import ranged_reading
from pyshard.engine.base import Engine
from pyshard.engine.executor import run_reads
from pyshard.errors import CorruptDataError
from pyshard.stores import Blob

FREE_DEAD_BYTES = 1 << 20  # or as many as the live ones, as in a file
LARGE_CHUNK_BYTES = 16 << 10  # of a smaller one, asking whether it is needed saves nothing


class Extension(NamedTuple):
    """The new shard is the old one's first `kept` bytes and then `data`."""

    kept: int
    data: bytes


def may_extend(engine: Engine) -> bool:
    """Judged without a request. An index at the start would need a part of 5 MiB of its own."""
    least, layout = engine.store.backend.min_kept_bytes, engine.layout
    if least is None or not layout.index_count or layout.index_at_start or engine.settings.rewrite:
        return False
    if engine.metadata.encoding.index_encoding:  # encode_index could not report its codecs' failure
        return False
    return engine.is_variable or engine.object_bytes >= least


def _stored_bytes(entries: np.ndarray) -> int:
    return int(entries[entries[:, 0] != ABSENT, 1].sum())


def _covered(engine: Engine, part: ObjectViews, options: Options) -> Callable[[int], bool]:
    """Tells of an index entry whether the write replaces all of its chunk."""
    encoding, chunks = engine.metadata.encoding, engine.metadata.encoding.inner
    assert chunks
    spec = LayoutSpec(chunks.shape, chunks.order, [], fill=b"\0")
    layout = Layout(spec, engine.node.where)
    counts = [encoding.shape[dim] // chunks.shape[dim] for dim in encoding.order]

    def is_covered(entry: int) -> bool:
        cell = dict(zip(encoding.order, np.unravel_index(entry, counts), strict=True))
        origin = [part.origin[dim] + int(cell[dim]) * n for dim, n in enumerate(chunks.shape)]
        chunk = part._replace(origin=ObjectViews.of(part.key, origin).origin)
        return _native.covers(layout, chunk, str(engine.store), options)

    return is_covered


def _excerpt(
    engine: Engine, key: str, tail: Blob, entries: np.ndarray, needed: list[int]
) -> bytes | None:
    if not needed:
        return None
    store, ranges = engine.store, entries[needed]
    spans = _native.merge_ranges(ranges, min(store.backend.link.max_gap, LARGE_CHUNK_BYTES))
    blobs: list[Any] = run_reads(store, lambda span: store.get(key, span, tail.version), spans)
    numbers = np.searchsorted([span.start for span in spans], ranges[:, 0], "right") - 1
    pieces = [
        memoryview(blobs[number].data)[offset - blobs[number].offset :][:size]
        for number, (offset, size) in zip(numbers, ranges.tolist(), strict=True)
    ]
    if list(map(len, pieces)) != ranges[:, 1].tolist():
        raise CorruptDataError(f"{store}/{key}: it is shorter than its index says")
    index = np.full_like(entries, ABSENT)
    index[needed] = np.column_stack([np.cumsum(ranges[:, 1]) - ranges[:, 1], ranges[:, 1]])
    return b"".join([*pieces, encode_index(engine.layout, index)])


def plan(
    engine: Engine, layout: Layout, part: ObjectViews, options: Options, tail: Blob
) -> Extension | None:
    """`tail` has the shard's index. None if the shard had better be written whole."""
    backend, root = engine.store.backend, str(engine.store)
    kept, where = tail.size - layout.index_size, f"{root}/{part.key}"
    if kept < (backend.min_kept_bytes or tail.size):
        return None
    entries = ranged_reading.decode_index(layout, tail, where)
    touched = touched_entries(layout, part, entries, root)
    replaced = _stored_bytes(entries[touched])
    untouched = _stored_bytes(entries) - replaced
    if untouched <= replaced or not backend.can_extend():
        return None

    is_covered = _covered(engine, part, options)
    needed = [n for n in touched.tolist() if entries[n, 1] < LARGE_CHUNK_BYTES or not is_covered(n)]
    old = _excerpt(engine, part.key, tail, entries, needed)
    result = _native.write_bytes(layout, part, old, root, options)
    new = old if result.outcome == Outcome.UNCHANGED else result.data
    merged, chunks = entries.copy(), memoryview(b"")
    merged[touched] = ABSENT
    if new is not None:
        chunks = memoryview(new)[: -layout.index_size]
        added = _native.decode_index(layout, memoryview(new)[len(chunks) :], len(new), where)
        is_added = added[:, 0] != ABSENT
        merged[is_added] = added[is_added] + np.array([kept, 0], np.uint64)
    if np.array_equal(merged, entries) and not backend.has_stray_write(
        engine.store.prefix + part.key
    ):
        return Extension(kept, b"")

    live = untouched + len(chunks) + layout.index_size
    if kept + len(chunks) + layout.index_size > live + max(live, FREE_DEAD_BYTES):
        return None
    return Extension(kept, b"".join([chunks, encode_index(layout, merged)]))
