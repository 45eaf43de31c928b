"""The pipeline's writes with a store or a codec that only zarr-python has.

zarr-python changes a copy of each object in memory. pyshard reads and stores the object, under its
lock or on condition of its version.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import dataclasses
import math
from collections.abc import Awaitable, Callable
from typing import Any

from pyshard import threads
from pyshard.engine.ranged_reads import MAX_VARIABLE_BYTES
from pyshard.engine.settings import single_writer_in_environment
from pyshard.executor import run_to_the_end
from pyshard.format.codecs.size_limits import size_limit
from pyshard.stores import Location
from pyshard.stores.resolve import own_store_for, through_zarr

Write = Callable[[list[Any]], Awaitable[None]]


def _covers(item: Any) -> bool:
    """zarr-python also calls a write complete that ends at the array's edge, as it knows that."""
    _, spec, selection, _, is_complete = item
    return bool(is_complete) and all(
        isinstance(each, slice) and len(range(length)[each]) == length
        for each, length in zip(selection, spec.shape, strict=True)
    )


def _write_all(store: Location, batch: list[Any], write: Write, loop: Any) -> None:
    import zarr
    from zarr.core.buffer import cpu

    backend = store.backend
    for setter, *_, is_complete in batch:
        if not (is_complete or single_writer_in_environment()):
            backend.check_exclusion(store.prefix + setter.path)

    def write_one(item: Any) -> None:
        setter, spec, *rest = item
        key = store.prefix + setter.path

        def encode(old: bytes | None, spec: Any) -> bytes | None:
            copy = {} if old is None else {"object": cpu.Buffer.from_bytes(old)}
            place = zarr.storage.StorePath(zarr.storage.MemoryStore(copy), "object")  # type: ignore[arg-type]
            job: Any = write([(place, spec, *rest)])
            asyncio.run_coroutine_threadsafe(job, loop).result()
            return copy["object"].to_bytes() if copy else None

        def change(old: bytes | None) -> bytes | None:
            new = encode(old, spec)
            if new is None and (backend.may_delete_late() or backend.has_stray_write(key)):
                config = dataclasses.replace(spec.config, write_empty_chunks=True)
                return encode(old, dataclasses.replace(spec, config=config))
            return new

        if _covers(item):
            backend.replace(key, change(None))
        else:
            size = math.prod(spec.shape) * spec.dtype.to_native_dtype().itemsize
            backend.update(key, change, MAX_VARIABLE_BYTES + size_limit(size), False, True)

    run_to_the_end(zarr.config.get("async.concurrency") or 10, write_one, batch)


async def write_objects(batch: list[Any], write: Write, cache: dict[str, Any]) -> None:
    """It waits on a thread of ours, since zarr-python's codecs and stores need the loop's own."""
    theirs, loop = batch[0][0].store, asyncio.get_running_loop()
    known = cache.get("_pyshard_store")
    if known is None or known[0] is not theirs or known[1] is not loop:
        store = own_store_for(theirs, {}) or through_zarr(theirs, loop)
        known = cache["_pyshard_store"] = theirs, loop, store
    done: concurrent.futures.Future[None] = concurrent.futures.Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            _write_all(known[2], batch, write, loop)
        except BaseException as error:
            done.set_exception(error)
        else:
            done.set_result(None)

    threads.run(run)
    await asyncio.wrap_future(done)
