"""Checks that a pixel store holds a level, whose missing chunks would read as the fill value."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from pyshard.engine import node_documents
from pyshard.engine.base import parse_metadata
from pyshard.engine.node_documents import Node
from pyshard.errors import MetadataError, NotFoundError
from pyshard.format.grid import ChunkGrid, KeyEncoding, Position, RectilinearGrid
from pyshard.format.model import ArrayMetadata
from pyshard.stores import Location
from pyshard.stores.backend import ForbiddenError
from pyshard.stores.location import run_reads

MOST_PROBES = 4096  # chunks or shards to look for in a store that cannot be listed
PROBES_AT_ONCE = 64


def _spread(counts: tuple[int, ...]) -> Iterator[Position]:
    """All positions of a grid, or as many as may be probed, from all over it."""
    total = math.prod(counts)
    for probe in range(probes := min(total, MOST_PROBES)):
        number, position = probe * total // probes, []
        for count in reversed(counts):
            number, index = divmod(number, count)
            position.append(index)
        yield tuple(reversed(position))


def _grids(metadata: ArrayMetadata) -> list[ChunkGrid]:
    """One for each way in which the keys may be spelled."""
    if metadata.rectilinear:
        return [RectilinearGrid(metadata.shape, metadata.rectilinear.axes, metadata.keys)]
    spellings = [KeyEncoding(False, separator) for separator in "./"]
    return [
        ChunkGrid(metadata.shape, metadata.encoding.shape, keys)
        for keys in ([metadata.keys] if metadata.keys_are_announced else spellings)
    ]


def _has_chunk(store: Location, metadata: ArrayMetadata) -> bool:
    grids = _grids(metadata)

    def exists(key: str) -> bool:
        with contextlib.suppress(ForbiddenError):  # as a bucket says that may not be listed
            return store.size_of(key) is not None
        return False

    if any(exists(grid.key((0,) * len(metadata.shape))) for grid in grids):
        return True
    if store.can_list:
        with contextlib.suppress(ForbiddenError):
            return any(g.position(key) is not None for key in store.keys() for g in grids)  # noqa: SIM118
    keys = [grid.key(position) for position in _spread(grids[0].counts) for grid in grids]
    batches = (keys[at : at + PROBES_AT_ONCE] for at in range(0, len(keys), PROBES_AT_ONCE))
    return any(any(run_reads(store, exists, batch)) for batch in batches)


def check(level: Node, chunks_at: Location) -> None:
    """Refuses a place with another array in it, or with no sign of this one."""
    metadata, raw = parse_metadata(level), None
    with contextlib.suppress(ForbiddenError):
        raw = node_documents.read_bytes(chunks_at, level.key)
    if raw is not None:
        theirs = node_documents.parse(chunks_at, level.key, raw)
        other = parse_metadata(theirs) if theirs.kind == "array" else None
        if other is None or other.shape != metadata.shape or not other.stores_like(metadata):
            raise MetadataError(
                f"{theirs.where}: it differs from {level.where} in kind, shape, type or layout, "
                "so pixel_store does not hold this level"
            )
    if 0 in metadata.shape or _has_chunk(chunks_at, metadata):
        return
    if raw is None:
        raise NotFoundError(
            f"{chunks_at}: pixel_store has neither a chunk of this level nor its {level.key}. "
            f"Correct pixel_store or, if the level is meant to be empty, copy {level.where} there"
        )
    if _has_chunk(level.store, metadata):
        raise NotFoundError(
            f"{chunks_at}: pixel_store has no chunk of this level, but {level.store} has"
        )
