"""Which objects an array has when a job begins, and in which versions.

A job reads only what its snapshot lists, fails if any of that is absent or has another version, and
takes a second snapshot before it publishes. A version is kept as a *stamp*, a number of 64 bits.
"""

from __future__ import annotations

import hashlib
import itertools
import operator
from array import array
from collections.abc import Callable, Iterator

from pyshard.engine import node_documents, upkeep
from pyshard.engine.base import Engine, parse_metadata
from pyshard.engine.factory import open_engine
from pyshard.engine.settings import Settings
from pyshard.errors import MetadataError, StoreError
from pyshard.executor import Ahead
from pyshard.format import boxes
from pyshard.format.boxes import Box, Shape
from pyshard.format.grid import ChunkGrid, Position
from pyshard.jobs import links
from pyshard.jobs.listings import among
from pyshard.stores import Blob, Location, Version
from pyshard.stores.backend import Wanted
from pyshard.stores.location import LocationView, run_reads
from pyshard.stores.protocol import Span

PROBES_AT_ONCE = 4096
PART_BYTES = 8 << 20
_OF_ETAG = 1  # the lowest bit of a stamp, which says that every reply can be compared with it
_BITS = (1 << 64) - 2


def source_changed(where: object) -> StoreError:
    return StoreError(
        f"{where}: it was changed, moved or deleted while a job was reading it, so the job's "
        "result was not published"
    )


def parts_of(store: Location, key: str, limit: int | None = None) -> Iterator[memoryview]:
    """An object that may not fit in memory, all from one version."""
    at, size, version = 0, 1, None
    while at < size:
        if (blob := store.get(key, range(at, at + PART_BYTES), version, limit)) is None:
            raise source_changed(f"{store}/{key}")
        part, size, version = memoryview(blob.data)[at - blob.offset :], blob.size, blob.version
        if not len(part) and at < size:
            raise StoreError(f"{store}/{key}: the store gave other bytes than were asked for")
        at += len(part)
        yield part


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())


def _etag_stamp(version: Version) -> int | None:
    if version.etag and version.reliable:
        return _digest(version.etag.strip('"')) | _OF_ETAG  # Azure's listings have no quotes
    return None


class Stamps:
    """Makes the stamps of a store's objects. Where a change might keep the version, the stamp is
    made from the object's bytes. `earlier` made those that these will be compared with."""

    def __init__(self, store: Location, earlier: Stamps | None = None) -> None:
        self._store, self._is_first = store, earlier is None
        self._by_content: set[str] = earlier._by_content if earlier else set()  # noqa: SLF001

    def of_version(self, key: str, version: Version) -> int:
        if self._is_first and not (version.reliable or version.settled):
            self._by_content.add(key)
        if key not in self._by_content:
            if stamp := _etag_stamp(version):
                return stamp
            if version.modified:  # unlike a hash, it is the same in every process
                return _digest(repr(version.identity)) & _BITS
            try:
                return hash(version.identity) & _BITS
            except (TypeError, ValueError):  # the version is a buffer with the bytes themselves
                pass
        return self._of_content(key)

    def _of_content(self, key: str) -> int:
        content = hashlib.blake2b(digest_size=8)
        for part in parts_of(self._store, key):
            content.update(part)
        return int.from_bytes(content.digest()) & _BITS

    def of_key(self, key: str) -> int | None:
        """None if the object does not exist."""
        if key in self._by_content:
            return self._of_content(key)
        version = self._store.version(key)
        return None if version is None else self.of_version(key, version)


class StoredObjects:
    """Positions in an array's grid of objects, each with its stamp, in little memory."""

    def __init__(self, ndim: int) -> None:
        self._width, self._numbers = ndim + 1, array("Q")

    def add(self, row: tuple[int, ...]) -> None:
        """A row is a position, and then its stamp."""
        self._numbers.extend(row)

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return zip(*[iter(self._numbers)] * self._width, strict=True)

    def __len__(self) -> int:
        return len(self._numbers) // self._width

    @property
    def digest(self) -> int:
        """It does not depend on their order."""
        return sum(map(hash, self)) & _BITS

    def by_cell(self, grid: ChunkGrid, cell: Shape) -> dict[Shape, StoredObjects]:
        """Returns the objects that each cell of another grid over the array touches."""
        found: dict[Shape, StoredObjects] = {}
        is_nested = grid.is_regular and not any(map(operator.mod, cell, grid.object_shape))
        per_cell = boxes.divided_up(cell, grid.object_shape)
        for row in self:
            cells: Iterator[Shape] | list[Shape]
            if is_nested:
                cells = [tuple(map(operator.floordiv, row, per_cell))]
            else:
                cells = boxes.positions(boxes.cells_of(grid.box(row[:-1]), cell))
            for each in cells:
                if each not in found:
                    found[each] = StoredObjects(len(cell))
                found[each].add(row)
        return found


class Snapshot:
    """`objects` are those within the array's shape, or those that a `region` of it touches.
    `other_keys` are the files that are no objects."""

    def __init__(
        self, engine: Engine, earlier: Snapshot | None = None, region: Box | None = None
    ) -> None:
        self._engine, self._region = engine, region
        self.grid: ChunkGrid = earlier.grid if earlier else engine.grid
        self._cells = boxes.whole(self.grid.counts)
        if region is not None:
            self._cells = self.grid.cells_of(region) if all(region) else region
        self.stamps: Stamps = Stamps(engine.store, earlier.stamps if earlier else None)
        self.objects = StoredObjects(len(engine.object_shape))
        self.other_keys: set[str] = set()
        self.count_beyond_shape = 0
        self._take(self._listing())
        self.stored_shape = self._check_document()  # last, since objects go with their document
        if earlier is None and not engine.metadata.codec_names and not engine.metadata.shards:
            keys = (self.grid.key(row[:-1]) for row in self.objects)
            links.check_raw_chunks(engine.store, engine.node.key, keys)

    def _listing(self) -> Iterator[tuple[str, Version | None]]:
        """Where the store has no listing, or for a small region, each key that an object might
        have stands in."""
        store = self._engine.store
        is_small = self._region is not None and boxes.size_of(self._cells) <= PROBES_AT_ONCE
        is_small &= 2 * boxes.size_of(self._cells) < self.grid.object_count
        if not is_small and (listing := store.versions()) is not None:
            return listing
        possible = upkeep.possible_positions(store, self._cells)
        return ((self.grid.key(each), None) for each in possible)

    def _take(self, listing: Iterator[tuple[str, Version | None]]) -> None:
        grid, counts, stamps = self.grid, self.grid.counts, self.stamps
        while batch := list(itertools.islice(listing, PROBES_AT_ONCE)):
            unknown = {}
            for key, version in batch:
                if (position := grid.position(key)) is None:
                    self.other_keys.add(key)
                elif not all(map(operator.lt, position, counts)):
                    self.count_beyond_shape += 1
                elif self._region and not all(map(operator.contains, self._cells, position)):
                    pass
                elif version is None:
                    unknown[key] = position
                else:
                    self.objects.add((*position, stamps.of_version(key, version)))
            found = run_reads(self._engine.store, stamps.of_key, unknown)
            for position, stamp in zip(unknown.values(), found, strict=True):
                if stamp is not None:
                    self.objects.add((*position, stamp))
            absent = [key for key, stamp in zip(unknown, found, strict=True) if stamp is None]
            self._engine.check_absent(absent)

    def _check_document(self) -> Shape:
        """Returns the shape that it has now, which is larger if the handle has missed an append.
        That does not concern a region."""
        engine = self._engine
        if engine.owner or engine.chunks_at:  # its document is not stored with its objects
            return self.grid.shape
        node = node_documents.reload(engine.node)
        upkeep.check_finished(node)
        now = engine.metadata if node.raw == engine.node.raw else parse_metadata(node)
        has_shrunk = any(map(operator.lt, now.shape, self.grid.shape))
        if has_shrunk or not now.stores_like(engine.metadata):
            raise MetadataError(f"{node.where}: the array has shrunk or been replaced meanwhile")
        return now.shape if self._region is None else self.grid.shape

    def again(self) -> Snapshot:
        """Takes a later one, which can be compared with this."""
        return Snapshot(self._engine, self, self._region)

    @property
    def digest(self) -> int:
        return hash((self.stored_shape, self.objects.digest)) & _BITS

    def check_same(self, later: Snapshot) -> None:
        if later.digest == self.digest:
            return
        store, rows = self._engine.store, set(self.objects) ^ set(later.objects)
        raise source_changed(f"{store}/{self.grid.key(min(rows)[:-1])}" if rows else store)


class ListedStore(LocationView):
    """An array's place as one task sees it: with only the objects that were listed for it."""

    def __init__(self, store: Location, grid: ChunkGrid, objects: StoredObjects) -> None:
        super().__init__(store)
        self._grid = grid
        self._keys = {row[:-1]: grid.key(row[:-1]) for row in objects}
        self._stamps = {self._keys[row[:-1]]: row[-1] for row in objects}

    def get(
        self, key: str, span: Span = None, expect: Version | None = None, limit: int | None = None
    ) -> Blob | None:
        if (stamp := self._stamps.get(key)) is None:
            return None
        blob = super().get(key, span, expect, limit)
        if blob is None or (stamp & _OF_ETAG and _etag_stamp(blob.version) not in (None, stamp)):
            raise source_changed(f"{self}/{key}")
        return blob

    def send_ahead(self, wanted: Wanted, done: Callable[[], object]) -> Ahead | None:
        return super().send_ahead(wanted, done) if wanted.key in self._stamps else None

    def positions_in(self, box: Box) -> list[Position]:
        return among(self._grid.cells_of(box), self._keys.keys()) if all(box) else []

    def check_files(self, box: Box) -> None:
        """Raises if a listed file is absent. libshard opens files itself, and passes over those."""
        for position in self.positions_in(box):
            if self.is_known_absent(key := self._keys[position]):
                raise source_changed(f"{self}/{key}")

    def engine(self, like: Engine, settings: Settings, shape: Shape) -> Engine:
        """Returns one that reads only these objects, and checks them instead of the document."""
        document = like.node.document | {"shape": list(shape)}
        if not like.metadata.keys_are_announced:
            document["dimension_separator"] = self._grid.separator
        return open_engine(like.node._replace(document=document), settings, chunks_at=self)
