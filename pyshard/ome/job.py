"""How a long job runs: the options that go on to `pyshard.downsample`."""

from __future__ import annotations

from typing import Any, NamedTuple

from pyshard.array import Array
from pyshard.bulk.downsampling import downsample
from pyshard.bulk.runner import Runner
from pyshard.stores import Store


class Job(NamedTuple):
    memory: int
    progress: bool
    client: Any

    @classmethod
    def checked(cls, store: Store, memory: int | str, progress: bool, client: Any) -> Job:
        """Refuses now what `downsample` would refuse after levels have been deleted."""
        return cls(Runner(store, store, memory, None, progress, client).memory, progress, client)

    def downsample(
        self, source: Array, target: Array, factors: tuple[int, ...], method: str, **more: Any
    ) -> None:
        downsample(source, target, factors, method, **more, **self._asdict())
