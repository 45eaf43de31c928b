"""One new shard of a target, in any store."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from pyshard._native import Outcome, Packer
from pyshard.boxes import Shape
from pyshard.stored import StoredArray
from pyshard.stores.local import staging_path


def has_leftovers(target: StoredArray, key: str) -> bool:
    """Whether a writer died with the object's lock. The next one to take it tidies up."""
    folder = target.store._folder
    return folder is not None and os.path.lexists(f"{folder}/{key}.__lock")


@contextlib.contextmanager
def new_shard(target: StoredArray, position: Shape, buffer_bytes: int) -> Iterator[Packer]:
    """The shard is replaced when the block ends, unless by an exception."""
    store, key = target.store, target.metadata.keys.key(position)
    where = f"{store}/{key}"
    with contextlib.ExitStack() as stack:
        path = None if store._folder is None else f"{store._folder}/{key}"
        # A buffer that doubles as it grows, and the request's copy of it.
        is_spooled = store._backend.uploads_in_parts and 4 * target.object_bytes > buffer_bytes
        if is_spooled:
            path = stack.enter_context(staging_path())
            where += f" (staged at {path})"
        packer = Packer(target.layout, path, target.options, where)
        stack.callback(packer.close)
        yield packer
        result = packer.commit()
        if store._folder is not None:
            return
        target.check_current()
        if is_spooled and path and result.outcome == Outcome.REWRITTEN:
            store._backend.upload(store._prefix + key, path, buffer_bytes)
        else:
            store._replace(key, result.data)
