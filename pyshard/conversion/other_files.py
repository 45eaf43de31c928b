"""Copies the files that are neither chunks nor documents. They may not fit in memory."""

import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from pyshard.errors import CorruptDataError
from pyshard.format.marks import FILES_RECORD
from pyshard.jobs.snapshots import PART_BYTES, parts_of, source_changed
from pyshard.jobs.tasks import Task, TaskBudget, Tick, Work
from pyshard.nodes.drafts import Workspace
from pyshard.stores import Location


def parts(store: Location, key: str, size: int) -> Iterator[bytes]:
    """Yields a file of a known size. All parts but the last have PART_BYTES."""
    for part in parts_of(store, key, size):
        size -= len(part)
        if size < 0:
            break
        yield from (bytes(part[at : at + PART_BYTES]) for at in range(0, len(part), PART_BYTES))
    if size:
        raise source_changed(f"{store}/{key}")


class _File(NamedTuple):
    source: Location
    target: Location
    key: str
    size: int
    durable: bool = False

    def copy(self, share: TaskBudget, tick: Tick) -> None:
        pieces = parts(self.source, self.key, self.size)
        if self.size <= PART_BYTES:
            self.target.replace(self.key, b"".join(pieces), self.durable)
        else:
            self.target.publish(
                self.key, lambda file: file.writelines(pieces), durable=self.durable
            )

    def is_copied(self) -> bool:
        if self.target.size_of(self.key) != self.size:
            return False
        sides = (parts(store, self.key, self.size) for store in (self.source, self.target))
        return all(a == b for a, b in itertools.zip_longest(*sides))

    def compare(self, share: TaskBudget, tick: Tick) -> None:
        if not self.is_copied():
            raise CorruptDataError(f"{self.target}/{self.key}: it differs from the source")


class SourceFiles(NamedTuple):
    """The other files of a conversion, as a part of its job."""

    source: Location
    sizes: Mapping[str, int]  # by key

    def copying(self, site: Workspace) -> Work:
        if site.is_resumed:
            self._drop_outdated(site.store)
        work = self._work(_File.copy, site)
        if not self.sizes:
            return work
        site.store.replace(FILES_RECORD, json.dumps(list(self.sizes)).encode())
        return work._replace(cleanups=(functools.partial(site.store.discard, FILES_RECORD),))

    def comparing(self, site: Workspace) -> Work:
        return self._work(_File.compare, site)

    def comparers(self, target: Location) -> dict[str, Callable[[], bool]]:
        """Returns a function for each key, which tells whether the target has the same file."""
        return {key: _File(self.source, target, key, n).is_copied for key, n in self.sizes.items()}

    def _work(self, run: Callable[[_File, TaskBudget, Tick], None], site: Workspace) -> Work:
        tasks = [
            Task(run, _File(self.source, site.store, key, size, site.settings.durable), size)
            for key, size in self.sizes.items()
        ]
        largest = min(max(self.sizes.values(), default=0), PART_BYTES)
        return Work(tasks, len(tasks), sum(self.sizes.values()), largest)

    def _drop_outdated(self, target: Location) -> None:
        """Deletes what an earlier run has copied, and the source no longer has."""
        if (blob := target.get(FILES_RECORD)) is None:
            return
        with contextlib.suppress(ValueError, TypeError):  # a power cut has torn it
            for key in map(str, json.loads(bytes(blob.data))):
                if key not in self.sizes and {"", ".", ".."}.isdisjoint(key.split("/")):
                    target.discard(key)
        target.discard(FILES_RECORD)
