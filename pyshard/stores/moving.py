"""Moving all that is below one place in a store to another."""

import os

from pyshard.errors import NotFoundError
from pyshard.stores.local import named_errors
from pyshard.stores.requests import map_writes
from pyshard.stores.store import Store


def move(source: Store, target: Store, durable: bool, max_bytes: int) -> None:
    """The target must be vacant. Only in a folder is this atomic: elsewhere, the source stays
    whole until all of it has been copied."""
    if source._folder is not None and target._folder is not None:
        with named_errors(source._folder):
            os.rename(source._folder, target._folder)
            if durable:
                _sync(os.path.dirname(target._folder))
        return
    backend, sizes = source._backend, dict(source._walk())
    if not sizes:
        raise NotFoundError(f"{source}: it no longer exists")
    map_writes(
        source,
        lambda key: backend.copy(source._prefix + key, target._prefix + key, durable),
        sizes,
        max(sizes.values()),
        max_bytes,
    )
    backend.remove(source._prefix)


def _sync(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
