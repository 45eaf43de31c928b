"""The claims of jobs and refreshes. engine/claims.py has the table of who excludes whom."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TypeVar

from pyshard.engine.base import Engine
from pyshard.engine.claims import Claim, Purpose
from pyshard.engine.settings import Settings
from pyshard.errors import PyshardError
from pyshard.nodes import ownership
from pyshard.stores import Location

T = TypeVar("T")


def for_job(store: Location, settings: Settings, action: Callable[[], T]) -> T:
    """Runs a job that replaces, deletes, moves or rebuilds a node. No other job, stream, append,
    resize or refresh runs on the node or its members meanwhile."""
    is_new_folder = store.lacks_folder

    def members() -> list[Location]:
        return [store.child(path) for path in ownership.node_paths(store) if path]

    try:
        return Claim(store, settings, Purpose.JOB).run(action, members)
    finally:
        if is_new_folder:  # which was made for the lock
            with contextlib.suppress(PyshardError):
                store.delete_empty_folder()


def for_refresh(engine: Engine, action: Callable[[bool], T]) -> T:
    """Runs a refresh of part of an array. `action` is told whether refreshes take turns here."""
    claim = Claim(engine.store, engine.settings, Purpose.REFRESH)

    def refresh() -> T:
        result = action(claim.is_exclusive)
        claim.check()
        return result

    return claim.run(refresh)
