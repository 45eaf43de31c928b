"""Moves a staged node's files to their place."""

import os
from collections.abc import Callable

from pyshard.engine.node_documents import METADATA_KEYS
from pyshard.errors import NotFoundError
from pyshard.stores import Location
from pyshard.stores.local import named_errors, sync_folder
from pyshard.stores.location import run_writes

MAX_BYTES_IN_FLIGHT = 256 << 20  # where a copy passes through this process


def move(
    source: Location, target: Location, left: set[str], durable: bool, check: Callable[[], None]
) -> None:
    """All but the keys in `left`. Each document follows the chunks that it describes. `check`
    raises if the target is no longer ours. Outside a folder, the source stays whole."""
    if source.folder is not None and target.folder is not None:
        _rename_all(source.folder, target.folder, left, durable)
        return
    backend, sizes = source.backend, dict(source.walk())
    if not sizes:
        raise NotFoundError(f"{source}: it no longer exists")

    def copy(key: str) -> None:
        check()
        backend.copy(source.prefix + key, target.prefix + key, durable)

    for keys in by_turn([key for key in sizes if key not in left]):
        run_writes(source, copy, keys, max(map(sizes.__getitem__, keys)), MAX_BYTES_IN_FLIGHT)


def by_turn(keys: list[str]) -> list[list[str]]:
    """Other files first, and then documents, those of members ahead of their group's."""
    turns: dict[tuple[int, int, bool], list[str]] = {}
    for key in keys:
        name = key.rpartition("/")[2]
        turn = (1, -key.count("/"), name != ".zattrs") if name in METADATA_KEYS else (0, 0, False)
        turns.setdefault(turn, []).append(key)
    return [turns[turn] for turn in sorted(turns)]


def _rename_all(source: str, target: str, left: set[str], durable: bool) -> None:
    """A folder moves as a whole, unless one of that name has stayed for other files' sake."""
    with named_errors(source):
        for names in by_turn([name for name in os.listdir(source) if name not in left]):
            for name in names:
                old, new = f"{source}/{name}", f"{target}/{name}"
                if os.path.isdir(old) and os.path.isdir(new) and not os.path.islink(new):
                    _rename_all(old, new, set(), durable)
                else:
                    os.rename(old, new)
    if durable:
        sync_folder(target)
