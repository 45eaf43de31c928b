"""Deletes the files of an Ownership. It never follows a link, and leaves every other file."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container

from pyshard.engine.node_documents import METADATA_KEYS, documents_last
from pyshard.errors import BusyError, StoreError
from pyshard.format import marks
from pyshard.format.marks import LOCK_SUFFIX
from pyshard.nodes.ownership import Ownership
from pyshard.stores import Location

MAX_PASSES = 5


def listing(root: Location, owned: Ownership) -> list[str]:
    return list(root.tree(lambda folder: owned.has_folder(folder[:-1])))


def _is_guard(key: str) -> bool:
    return key.rpartition("/")[2] in (*METADATA_KEYS, marks.UNFINISHED)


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
    if root.locks_each_write:  # so one pass waits for that writer, and the next finds its file
        _delete_unlocked(root, doomed(), check)
        root.delete(key for key in doomed() if not key.endswith(LOCK_SUFFIX))
        return
    if not keys:
        return
    for _ in range(MAX_PASSES):
        if not (keys := doomed()):
            return
        root.delete_while(keys, check)
    raise StoreError(f"{root}/{keys[0]}: it is still there after it was deleted")


def clear_documents_last(root: Location, owned: Ownership, spared: Container[str] = ()) -> None:
    """For a store that `needs_documents_first`, and so hides the chunks of a deleted document."""
    keys = [key for key in listing(root, owned) if key not in spared and owned.has(root, key)]
    for turn in documents_last(keys):
        root.delete(turn)


def _delete_unlocked(root: Location, keys: list[str], check: Callable[[], None]) -> None:
    for key in keys:
        if key.endswith(LOCK_SUFFIX):
            remove_lock_file(root, key.removesuffix(LOCK_SUFFIX))
    root.delete_while([key for key in keys if not key.endswith(LOCK_SUFFIX)], check)


def remove_lock_file(root: Location, key: str) -> None:
    """Waits for the lock, since taking it and giving it up removes its file. A claim may be held
    for any time, and needs no waiting for: its holder finds its document gone at its next write."""
    if (lock := root.lock(key, single_writer=True)) is None:
        return
    if key.rpartition("/")[2].startswith(marks.PREFIX):
        with contextlib.suppress(BusyError):
            lock.run(lambda: None, 0)
    else:
        lock.run(lambda: None)
