"""The pipeline's writes with a store or a codec that only zarr-python has.

zarr-python changes a copy of each object in memory. pyshard reads and stores the object, under its
lock or on condition of its version.
"""

from __future__ import annotations

import asyncio
import dataclasses
import math
from collections.abc import Awaitable, Callable
from typing import Any

from pyshard import errands
from pyshard.engine import awaits
from pyshard.engine.ranged_reads import MAX_VARIABLE_BYTES
from pyshard.engine.settings import single_writer_in_environment
from pyshard.executor import run_to_the_end
from pyshard.format.codecs.size_limits import size_limit
from pyshard.stores import Location
from pyshard.stores.protocol import ANY
from pyshard.stores.resolve import own_store_for, through_zarr

Write = Callable[[list[Any]], Awaitable[None]]


def _covers(item: Any) -> bool:
    """zarr-python also calls a write complete that ends at the array's edge, as it knows that."""
    _, spec, selection, _, is_complete = item
    return bool(is_complete) and all(
        isinstance(each, slice) and len(range(length)[each]) == length
        for each, length in zip(selection, spec.shape, strict=True)
    )


def _needs_exclusion(item: Any) -> bool:
    """Whether the write must be refused on a store that cannot keep other writers out."""
    *_, is_complete = item
    return not is_complete and not single_writer_in_environment()


def _write_all(store: Location, batch: list[Any], write: Write, loop: Any) -> None:
    import zarr
    from zarr.core.buffer import cpu

    for setter, *_ in filter(_needs_exclusion, batch):  # before anything is stored
        store.check_exclusion(setter.path)

    def write_one(item: Any) -> None:
        errands.check()
        setter, spec, *rest = item
        key = setter.path

        def encode(old: bytes | None, spec: Any) -> bytes | None:
            copy = {} if old is None else {"object": cpu.Buffer.from_bytes(old)}
            place = zarr.storage.StorePath(zarr.storage.MemoryStore(copy), "object")  # type: ignore[arg-type]
            job: Any = write([(place, spec, *rest)])
            asyncio.run_coroutine_threadsafe(job, loop).result()
            return copy["object"].to_bytes() if copy else None

        def change(old: bytes | None) -> bytes | None:
            new = encode(old, spec)
            if new is None and store.must_stay(key, ANY):
                config = dataclasses.replace(spec.config, write_empty_chunks=True)
                return encode(old, dataclasses.replace(spec, config=config))
            return new

        if _covers(item):
            store.replace(key, change(None))
        else:
            size = math.prod(spec.shape) * spec.dtype.to_native_dtype().itemsize
            limit = MAX_VARIABLE_BYTES + size_limit(size)
            is_alone = not _needs_exclusion(item)
            store.update(key, change, limit, durable=False, repeatable=True, single_writer=is_alone)

    run_to_the_end(zarr.config.get("async.concurrency") or 10, write_one, batch)


async def write_objects(batch: list[Any], write: Write, cache: dict[str, Any]) -> None:
    """It waits on a thread of ours, since zarr-python's codecs and stores need the loop's own."""
    theirs, loop = batch[0][0].store, asyncio.get_running_loop()
    prototype, known = batch[0][1].prototype, cache.get("_pyshard_store")
    if known is None or known[0] is not theirs or known[1] != (loop, prototype):
        store = own_store_for(theirs, {}) or through_zarr(theirs, loop, prototype)
        known = cache["_pyshard_store"] = theirs, (loop, prototype), store
    # No store is named: a plain write on the loop's thread must not wait for one that needs it.
    await awaits.run(lambda: _write_all(known[2], batch, write, loop), None, is_write=True)
