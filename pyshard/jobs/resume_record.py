"""Which objects of an interrupted copy a later run may keep.

While a copy runs, the target has a *record*: for each task, a digest of the versions of the
objects that it reads. An object is kept only if its task's digest is still the same, and if it is
whole. Without a record, as in what earlier releases left, nothing is kept.
"""

from __future__ import annotations

import contextlib
import json
import operator
from collections.abc import Callable, Mapping

import numpy as np

from pyshard.engine import upkeep
from pyshard.engine.base import Engine
from pyshard.errors import CorruptDataError
from pyshard.format.boxes import Shape
from pyshard.format.grid import Position
from pyshard.format.marks import SOURCE_RECORD
from pyshard.jobs.occupancy import read_index
from pyshard.jobs.snapshots import Snapshot, StoredObjects, parts_of
from pyshard.jobs.sources import Source
from pyshard.stores import Location
from pyshard.stores.backend import ForbiddenError
from pyshard.stores.location import run_writes

SECTOR_BYTES = 512


def clear(target: Engine, keeps: Callable[[Position], bool] = lambda _: False) -> None:
    """Deletes the objects that an earlier run has made."""
    doomed = [target.grid.key(each) for each in target.stored_positions() if not keeps(each)]
    target.refresh()  # they must not be the work of a job that has taken this one's place
    run_writes(target.store, target.store.discard, doomed)


def _name(unit: Shape) -> str:
    return ",".join(map(str, unit))


def _digests(listed: Mapping[Shape, StoredObjects]) -> dict[str, int]:
    return {_name(unit): objects.digest for unit, objects in listed.items()}


class Record:
    """That of one target array. Without a `recipe`, no run can follow, and nothing is stored."""

    def __init__(self, target: Engine, source: Source, unit: Shape, recipe: str | None) -> None:
        self._target, self._source, self._unit = target, source, unit
        self._recipe = recipe
        # Making a single object again costs little more than recording it would.
        self._is_kept = recipe is not None and target.grid.object_count > 1

    @property
    def _job(self) -> str:
        return json.dumps([self._recipe, self._target.node.document | {"attributes": None}])

    def _load(self) -> tuple[Shape, dict[str, int]] | None:
        """Returns the shape of the earlier run's tasks, and their digests. None if there is no
        record of the same job, or a power cut has torn it."""
        blob = self._target.store.get(SOURCE_RECORD)
        with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
            record = json.loads(bytes(blob.data) if blob else b"")
            unit = tuple(map(int, record["unit"]))
            if record["job"] == self._job and len(unit) == len(self._unit):
                return (unit, dict(record["sources"])) if min(unit, default=1) > 0 else None
        return None

    def drop_outdated(self, snapshot: Snapshot) -> None:
        """Deletes the objects that were made from other versions than these."""
        if (record := self._load()) is None:
            return clear(self._target)
        unit, old = record  # the earlier run may have had other tasks, for other memory
        new, origin = _digests(self._source.by_cell(snapshot, unit)), self._target.grid.origin

        def is_current(position: Position) -> bool:
            name = _name(tuple(map(operator.floordiv, origin(position), unit)))
            return old.get(name) == new.get(name)

        return clear(self._target, is_current)

    def store(self, listed: Mapping[Shape, StoredObjects]) -> None:
        """Must come before the first object that is made from these versions."""
        if self._is_kept:
            target = self._target
            record = {"job": self._job, "unit": self._unit, "sources": _digests(listed)}
            target.refresh()
            target.store.replace(
                SOURCE_RECORD, json.dumps(record).encode(), target.settings.durable
            )

    def follow(self, snapshot: Snapshot) -> None:
        """Brings the target and the record in line with a source that has changed."""
        if self._is_kept:
            self.drop_outdated(snapshot)
            self.store(self._source.by_cell(snapshot, self._unit))

    def delete(self) -> None:
        if self._is_kept:
            self._target.refresh()
            with contextlib.suppress(ForbiddenError):  # some users may store, but not delete
                self._target.store.discard(SOURCE_RECORD)


def _has_blank_sector(store: Location, key: str) -> bool:
    for part in parts_of(store, key):
        data = np.frombuffer(part, np.uint8)
        whole = len(data) - len(data) % SECTOR_BYTES
        sectors, rest = data[:whole].view("u8").reshape(-1, SECTOR_BYTES // 8), data[whole:]
        if not sectors.any(axis=1).all() or (len(rest) and not rest.any()):
            return True
    return False


def is_whole(target: Engine, position: Position) -> bool:
    """Whether an earlier run has made the object. A kill leaves it whole or absent.

    A power cut can leave a file with its name and its index, but with zeros for the sectors that
    had not reached the disk. Not every codec notices those, so a file with any is made again.
    """
    store, key = target.store, target.grid.key(position)
    try:
        found = read_index(target, position) if target.has_index else store.size_of(key)
    except CorruptDataError:
        return False
    if not found or store.is_locked(key):
        return False
    return not store.may_tear or not (
        _has_blank_sector(store, key) or upkeep.verify(target, position)
    )
