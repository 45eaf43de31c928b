"""Names for an array's values. Dask takes two results with the same name for the same."""

import hashlib
import os

from pyshard.engine.base import Engine
from pyshard.errors import PyshardError
from pyshard.format import boxes
from pyshard.stores.location import run_reads

MAX_HASHED_BYTES = 1 << 20
MAX_HASHED_OBJECTS = 64


def fresh_token() -> str:
    return os.urandom(16).hex()


def token_of(engine: Engine) -> str:
    """Anyone may write to an array without changing its document. So the token of a small one
    comes from all its objects, and a large one gets a token that was never used before."""
    store, grid, node = engine.store, engine.grid, engine.node
    size = boxes.size_of(boxes.whole(grid.shape)) * engine.dtype.itemsize
    if size > MAX_HASHED_BYTES or not 0 < grid.object_count <= MAX_HASHED_OBJECTS:
        return fresh_token()
    limit = 4 * MAX_HASHED_BYTES // grid.object_count  # with indexes, and chunks beyond the shape

    def describe(key: str) -> object:
        if (blob := store.get(key, limit=limit)) is None:
            return None
        return hashlib.sha256(blob.data).digest(), blob.version.identity, blob.version.history

    try:
        objects = list(run_reads(store, describe, grid.keys(boxes.whole(grid.counts))))
        facts = store.fingerprint(node.key), node.raw, objects
    except PyshardError:  # a read will report it
        return fresh_token()
    return hashlib.sha256(repr(facts).encode()).hexdigest()
