"""Stores each block of a BlockSource as soon as it is computed, so that a later run can keep it.

A block that is whole objects of the target is stored there. Any other would have to be merged into
shards that its neighbours write too, again and again. So those wait in a scratch array with one
object for each block, from which the target is then made like any copy.

After its values, each block gets a *receipt*, with a checksum of the function's arguments and one
of the values. A later run keeps the block if it would pass the same arguments and, where a power
cut can tear files, if the values still read the same. That holds for any kind of source.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import deflate
import numpy as np

from pyshard.engine.base import Engine
from pyshard.engine.factory import open_engine
from pyshard.errors import CorruptDataError
from pyshard.format import boxes, marks
from pyshard.format.boxes import Box
from pyshard.format.grid import ChunkGrid, KeyEncoding, Position
from pyshard.format.metadata import new_documents, v3
from pyshard.format.model import Encoding
from pyshard.format.selections import view_of
from pyshard.format.types import dtypes
from pyshard.jobs import resume_record
from pyshard.jobs.block_schedule import BlockSchedule
from pyshard.jobs.block_source import BlockSource
from pyshard.jobs.packed_copy import Packing
from pyshard.jobs.snapshots import Snapshot
from pyshard.jobs.stored_source import StoredSource
from pyshard.jobs.tasks import Step, Work
from pyshard.jobs.transfer import Transfer
from pyshard.nodes import drafts
from pyshard.stores import Location
from pyshard.stores.backend import ForbiddenError
from pyshard.stores.location import run_reads, run_writes

UNKNOWN = "unknown"  # in place of the versions of a source that has none
_QUICK = {"name": "zstd", "configuration": {"level": -1, "checksum": False}}


def _digest(facts: object) -> str:
    return hashlib.blake2b(repr(facts).encode(), digest_size=8).hexdigest()


def versions_of(snapshots: Sequence[Snapshot | None]) -> str:
    return _digest([each.digest for each in snapshots if each]) if all(snapshots) else UNKNOWN


def _checksum(arrays: Iterable[np.ndarray]) -> str:
    """They are contiguous. libdeflate's CRC costs less than copying them did."""

    def raw(values: np.ndarray) -> bytes | memoryview:
        if values.dtype.kind in "TO":
            return repr(values.tolist()).encode()
        return values.reshape(-1).view(np.uint8).data

    return "".join(f"{deflate.crc32(raw(each)):08x}" for each in arrays)


class Receipt(NamedTuple):
    versions: str  # of the sources, if that they are the same proves that the arguments are
    arguments: str
    values: str


class Seal(NamedTuple):
    """It takes the receipts' place once the target has all its objects."""

    job: str
    versions: str  # of the sources
    objects: str  # a digest of the target's
    run: str


def parse_seal(raw: bytes | None) -> Seal | None:
    words = (raw or b"").decode(errors="replace").split()
    return Seal(*words) if len(words) == len(Seal._fields) else None


def _read(store: Location, key: str) -> bytes | None:
    blob = store.get(key)
    return blob and bytes(blob.data)


def _is_lossless(encoding: Encoding | None) -> bool:
    """Filters need not be, and then a block that is read back would not match its receipt."""
    return encoding is None or (not encoding.filters and _is_lossless(encoding.inner))


def _fits(source: BlockSource, cell: Sequence[int]) -> bool:
    """Whether every block is whole cells of a regular grid."""
    sides = zip(source.chunks, cell, source.shape, strict=True)
    return all(n % step == 0 or n >= end for n, step, end in sides)


class BlockTransfer(BlockSchedule):
    """Its `target` is where blocks are stored, which is `final` or else the scratch array."""

    def __init__(self, source: BlockSource, target: Engine, memory: int, is_resumed: bool) -> None:
        self.final, self.is_resumed, self._receipts = target, is_resumed, source.scratch
        self._names = ChunkGrid(
            source.grid.counts, (1,) * len(source.shape), KeyEncoding(True, ".")
        )
        self._copier: type[Transfer] | None = None
        self._versions = UNKNOWN
        is_aligned = target.grid.is_regular and _fits(source, target.object_shape)
        # Blocks that differ in shape are the target's own chunks.
        if source.grid.is_regular and not (is_aligned and _is_lossless(target.encoding)):
            target, self._copier = _scratch_array(source, target)
        super().__init__(source, target, memory)

    def needed_work(self, _: Snapshot | None, recipe: str | None) -> Work:
        """`recipe` is the job's name. Without one, no run can follow."""
        inputs = self.source.inputs
        snapshots = [each.snapshot() for each in inputs]
        versions, wanted = versions_of(snapshots), self.occupied(snapshots)
        if all(each.is_remote for each in inputs):  # a task is sure to read only these versions
            self._versions = versions
        seal = _read(self.final.store, marks.SEAL) if self.is_resumed else None
        is_whole = self._is_whole(parse_seal(seal), versions)
        if seal is not None or not self.is_resumed:  # the blocks may be half deleted
            self._delete_scratch()
        if is_whole:
            wanted = set()
        elif self.is_resumed:
            self.final.store.discard(marks.SEAL)
            self._drop_all_but(wanted)
        work = self.work(wanted, snapshots)
        if self._copier and not is_whole:
            work = work._replace(sequels=(functools.partial(self._copy, self._copier, recipe),))
        if recipe is None:
            return work
        return work._replace(
            cleanups=(functools.partial(self._seal, recipe, versions, work.checks),)
        )

    def _is_whole(self, seal: Seal | None, versions: str) -> bool:
        final = self.final
        if seal is None or versions == UNKNOWN or seal.versions != versions:
            return False
        objects, is_whole = final.stored_objects(), functools.partial(resume_record.is_whole, final)
        return seal.objects == _digest(objects) and all(run_reads(final.store, is_whole, objects))

    def _drop_all_but(self, wanted: set[Position] | None) -> None:
        """Deletes the blocks whose source has become empty."""
        if wanted is None:
            return
        found = {self._names.position(key): key for key in self._receipts.children()}
        doomed = [key for at, key in found.items() if at is not None and at not in wanted]
        run_writes(self._receipts, self._receipts.discard, doomed)
        grid, origin = self.source.grid, self.target.grid.origin
        resume_record.clear(self.target, lambda each: grid.position_of(origin(each)) in wanted)

    def _copy(self, copier: type[Transfer], recipe: str | None) -> Work:
        source, snapshot = StoredSource(self.target), Snapshot(self.target)
        if self.final.metadata.fill_is_null:  # only skipped blocks may then be left out
            source.skips_empty = self.source.function.skip_empty
        if 8 * len(snapshot.objects) < self.target.grid.object_count:
            # Tasks that fit both grids are wide, and would be mostly empty.
            source.chunks = self.final.decoded_shape
        return copier(source, self.final, self.memory, self.is_resumed).needed_work(
            snapshot, recipe
        )

    def _seal(self, job: str, versions: str, checks: Sequence[Step]) -> None:
        final = self.final
        seal = Seal(job, versions, _digest(final.stored_objects()), os.urandom(8).hex())
        final.refresh()
        final.store.replace(marks.SEAL, " ".join(seal).encode(), final.settings.durable)
        self._delete_scratch()
        if self.source.function.is_in_place:  # a write during these slow steps would be undone
            final.store.sync()
            for check in checks:
                check()

    def _delete_scratch(self) -> None:
        scratch = self._receipts
        with contextlib.suppress(ForbiddenError):  # some users may store, but not delete
            scratch.delete_while(list(scratch.tree()), self._check_owner)
        scratch.delete_empty_folder()

    def _check_owner(self) -> None:
        self.final.refresh()

    # In a task

    def _key(self, box: Box) -> str:
        return self._names.key(self.source.grid.position_of(tuple(axis.start for axis in box)))

    def unfinished(self, blocks: list[Box]) -> list[Box]:
        self._earlier: dict[Box, Receipt | None] = {}
        if self.is_resumed:
            self.for_each(self._find_earlier, blocks)
        if self._versions == UNKNOWN:
            return blocks
        kept = {b for b, each in self._earlier.items() if each and each.versions == self._versions}
        return [box for box in blocks if box not in kept]

    def _find_earlier(self, box: Box, values: np.ndarray) -> None:
        """Notes a block's receipt, or None for one that its values do not bear out."""
        if (raw := _read(self._receipts, self._key(box))) is None:
            return
        self._earlier[box], words = None, raw.decode(errors="replace").split()
        if len(words) != len(Receipt._fields):
            return
        receipt = Receipt(*words)
        if self.target.store.may_tear:
            try:
                self.target.read([view_of(values, box)])
            except CorruptDataError:
                return
            if _checksum([values]) != receipt.values:
                return
        self._earlier[box] = receipt

    def process(self, box: Box, values: np.ndarray) -> None:
        arguments, key = self.source.arguments(box), self._key(box)
        checksum = _checksum(arguments)  # first, since the function may change them
        if box in self._earlier:
            if (earlier := self._earlier[box]) and earlier.arguments == checksum:
                return
            self._receipts.discard(key)  # it must never stand for the new values
        self.source.compute(box, arguments, values)
        del arguments
        self.target.write([view_of(values, box)])
        receipt = Receipt(self._versions, checksum, _checksum([values]))
        self._receipts.replace(key, " ".join(receipt).encode(), self.target.settings.durable)


def _scratch_array(source: BlockSource, target: Engine) -> tuple[Engine, type[Transfer]]:
    """Returns an array with an object for each block, and the sink that copies it to the target.
    Where blocks are whole chunks, they are encoded as the target needs them, and only once."""
    metadata, store, encoding = target.metadata, source.scratch.child("values"), target.encoding
    is_plain = target.has_index and encoding.order == tuple(sorted(encoding.order))
    copier: type[Transfer] = Transfer
    if is_plain and _is_lossless(encoding) and _fits(source, metadata.chunks):
        shards = boxes.shape_of(boxes.aligned(boxes.whole(source.chunks), metadata.chunks))
        document = target.node.document | {"chunk_grid": v3.grid_document(shards), "attributes": {}}
        copier = Packing
    else:
        is_sharded = metadata.zarr_format == 3
        document = new_documents.array_document(
            shape=metadata.shape,
            dtype=bytes if metadata.dtype == dtypes.BYTES else metadata.dtype,
            chunks="auto" if is_sharded else source.chunks,
            shards=source.chunks if is_sharded else None,
            compressors=_QUICK,
            fill_value=metadata.fill[()],
            zarr_format=metadata.zarr_format,
        )
    node = drafts.of_document(store, "array", document).node
    if target.store.takes_other_files:
        return open_engine(node, target.settings, owner=target.owner), copier
    return open_engine(node, target.settings, chunks_at=store), copier
