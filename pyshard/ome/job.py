"""How a long job runs: the options that go on to `pyshard.downsample`."""

from __future__ import annotations

from typing import Any, NamedTuple

from pyshard.arrays import Array
from pyshard.jobs.downsampling import downsample
from pyshard.jobs.runner import Runner
from pyshard.stores import Location


class Job(NamedTuple):
    memory: int
    progress: bool
    client: Any

    @classmethod
    def checked(cls, store: Location, memory: int | str, progress: bool, client: Any) -> Job:
        """Refuses now what `downsample` would refuse after levels have been deleted."""
        return cls(Runner(store, store, memory, None, progress, client).memory, progress, client)

    def downsample(
        self, source: Array, target: Array, factors: tuple[int, ...], method: str, **more: Any
    ) -> None:
        downsample(source, target, factors, method, **more, **self._asdict())
