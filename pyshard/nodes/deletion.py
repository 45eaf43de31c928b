"""Deletes the files of an Ownership. It never follows a link, and leaves every other file."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from pyshard.engine import marks
from pyshard.engine.node_documents import METADATA_KEYS
from pyshard.errors import BusyError, StoreError
from pyshard.format.metadata.v3 import UNFINISHED
from pyshard.nodes.ownership import Ownership
from pyshard.stores import Location
from pyshard.stores.local import LOCK_SUFFIX

MAX_PASSES = 5


def listing(root: Location, owned: Ownership) -> list[str]:
    return list(root.tree(lambda folder: owned.has_folder(folder[:-1])))


def _is_guard(key: str) -> bool:
    return key.rpartition("/")[2] in (*METADATA_KEYS, UNFINISHED)


def clear(
    root: Location, owned: Ownership, spared: tuple[str, ...], check: Callable[[], None]
) -> None:
    """Deletes all but the keys that start with one of `spared`. The documents go first: then no
    member opens without its chunks, and no writer begins another write. `check` raises if another
    job has taken the place over, whose files a listing may then hold."""

    def doomed() -> list[str]:
        return [k for k in listing(root, owned) if not k.startswith(spared) and owned.has(root, k)]

    keys = doomed()
    root.delete_while(filter(_is_guard, keys), check)
    _delete_unlocked(root, [key for key in keys if not _is_guard(key)], check)
    # A writer who had begun may have stored its file since.
    if root.folder is not None:
        _delete_unlocked(root, doomed(), check)
        root.delete(key for key in doomed() if not key.endswith(LOCK_SUFFIX))
        return
    for _ in range(MAX_PASSES):
        if not (keys := keys and doomed()):
            return
        root.delete_while(keys, check)
    raise StoreError(f"{root}/{keys[0]}: it is still there after it was deleted")


def _delete_unlocked(root: Location, keys: list[str], check: Callable[[], None]) -> None:
    for key in keys:
        if key.endswith(LOCK_SUFFIX):
            _outwait(root, key.removesuffix(LOCK_SUFFIX))
    root.delete_while([key for key in keys if not key.endswith(LOCK_SUFFIX)], check)


def _outwait(root: Location, key: str) -> None:
    """Taking a lock and giving it up removes its file. An append or a job may hold its own for
    any time, and needs no waiting for: it finds its document gone at its next write."""
    is_long = key.rpartition("/")[2].startswith(marks.PREFIX)
    if lock := root.lock(key, single_writer=True):
        with contextlib.suppress(*[BusyError] * is_long):
            lock.run(lambda: None, 0 if is_long else None)
