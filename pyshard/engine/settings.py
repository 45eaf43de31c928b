"""How a node was opened."""

from __future__ import annotations

import operator
import os
from typing import NamedTuple

from pyshard._native import Cache
from pyshard.engine.chunk_cache import PROCESS_CACHE, cache_of_size
from pyshard.errors import ReadOnlyError
from pyshard.stores import Location


def single_writer_in_environment() -> bool:
    return os.environ.get("PYSHARD_SINGLE_WRITER") == "1"


class Settings(NamedTuple):
    """A group's members inherit these."""

    writable: bool = False
    threads: int | None = None
    durable: bool = False
    rewrite: bool = False
    fetch_small_shards: bool = False  # whole on first use, which saves a round trip
    root: Location | None = None  # the group that was opened, whose consolidated copies we renew
    store_fill: bool | None = None  # also chunks of only the fill value; None: if that is null
    bounded: bool = True  # False where another library keeps the shape, and ours may be behind
    cache: Cache | None = PROCESS_CACHE  # of decoded chunks
    single_writer: bool = False  # nobody else writes here, so no lock or condition is needed

    @classmethod
    def checked(
        cls,
        mode: str,
        threads: int | None,
        durable: bool,
        write_strategy: str,
        cache: int | str | None = None,
        single_writer: bool = False,
    ) -> Settings:
        if mode not in ("r", "r+"):
            raise ValueError(f"mode must be 'r' or 'r+', not {mode!r}")
        is_alone = single_writer or single_writer_in_environment()
        return cls(mode == "r+").overridden(
            threads, bool(durable), write_strategy or "", cache, is_alone
        )

    def overridden(
        self,
        threads: int | None,
        durable: bool | None,
        write_strategy: str | None,
        cache: int | str | None = None,
        single_writer: bool | None = None,
    ) -> Settings:
        """Returns these settings with those of a user's options that are not None."""
        if write_strategy not in (None, "auto", "rewrite"):
            raise ValueError(f"write_strategy must be 'auto' or 'rewrite', not {write_strategy!r}")
        if threads is not None and (threads := min(operator.index(threads), 1 << 16)) < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        return self._replace(
            threads=threads or self.threads,
            durable=self.durable if durable is None else bool(durable),
            rewrite=self.rewrite if write_strategy is None else write_strategy == "rewrite",
            cache=self.cache if cache is None else cache_of_size(cache),
            single_writer=self.single_writer or bool(single_writer),
        )

    def check_writable(self, location: Location) -> None:
        location.check_writable()
        if not self.writable:
            raise ReadOnlyError(f"{location}: it was opened read-only; open it with mode='r+'")
