"""Reading from a store that is not a folder: requests in flight, decoded as they arrive.

An object's data always comes from one version of it. With a reliable version, each request is
conditional on the index's. Without, the index is fetched again afterwards and, unless the object
has long been unchanged, the chunks come from a single request. A shard that keeps changing is
finally fetched whole, which one request does atomically.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pyshard import _native, index_cache
from pyshard._native import Job, Layout, Source
from pyshard.errors import ConflictError
from pyshard.index_cache import ShardIndex
from pyshard.metadata.generic import size_limit
from pyshard.stored import StoredArray
from pyshard.stores import Blob, Version
from pyshard.stores.backend import Span
from pyshard.stores.requests import Answer, Request, Requests

MAX_REQUEST_BYTES = 8 << 20  # longer runs are split, so that decoding overlaps their transfer
MAX_BYTES_IN_FLIGHT = 32 << 20
SMALL_SHARD_BYTES = 2 << 20
RANGED_ATTEMPTS = 3


def index_span(layout: Layout, size: int = 0) -> Span:
    size = max(size, layout.index_size)
    return range(size) if layout.index_at_start else -size


def decode_index(layout: Layout, blob: Blob, where: str) -> np.ndarray:
    data = memoryview(blob.data)
    part = data[: layout.index_size] if layout.index_at_start else data[-layout.index_size :]
    return _native.decode_index(layout, part, blob.size, where)


class _ObjectRead:
    """Each method returns the requests to send next, and adds to `ready` what can be decoded."""

    def __init__(
        self, stored: StoredArray, layout: Layout, job: Job, ready: list[tuple[Job, Source]]
    ) -> None:
        self._stored, self._layout, self._job, self._ready = stored, layout, job, ready
        self._store = stored.store
        self._attempt = 0
        self._guessed = False

    @property
    def _cache_key(self) -> Any:
        encoding = self._stored.metadata.encoding
        index_format = (self._layout.index_size, encoding.index_at_start, encoding.index_big_endian)
        return self._store._backend.token, self._store._prefix, self._job.key, index_format

    def _request(
        self,
        span: Span,
        then: Callable[[Blob], list[Request]] | None,
        expect: Version | None = None,
    ) -> Request:
        stored, limit = self._stored, None
        size = stored.object_bytes + self._layout.index_size
        if span is not None:
            size = len(span) if isinstance(span, range) else min(-span, size)
        elif not stored.is_variable and not stored.metadata.shards:
            limit = size_limit(size)
        return Request(
            lambda: self._store._get(self._job.key, span, expect, limit),
            size,
            (self, self._attempt, then),
        )

    def start(self) -> list[Request]:
        self._attempt += 1
        if not self._layout.index_count or self._attempt > RANGED_ATTEMPTS:
            return [self._request(None, None)]
        if cached := index_cache.find(self._cache_key):
            # Even if only absent chunks are wanted, the index must be shown to be current.
            return self._fetch_chunks(cached, None) or [
                self._request(range(1), lambda _: [], cached.version)
            ]
        return [self._request(index_span(self._layout, self._bytes_with_index()), self._use_index)]

    def _bytes_with_index(self) -> int:
        """How much to ask for at first, in the hope that it is the whole shard."""
        stored, link = self._stored, self._store._backend.link
        if _native.covers(self._layout, self._job, "", stored.options):
            return MAX_REQUEST_BYTES
        if not stored.settings.fetch_small_shards:
            return 0
        if stored.object_bytes <= SMALL_SHARD_BYTES:
            return MAX_REQUEST_BYTES
        # It may still compress to little. Only a right guess allows the next.
        self._guessed, link.may_guess_small = link.may_guess_small, False
        return SMALL_SHARD_BYTES if self._guessed else 0

    def receive(self, answer: Answer, attempt: int, then: Any) -> list[Request]:
        if attempt != self._attempt:
            return []
        if isinstance(answer.error, ConflictError) and attempt <= RANGED_ATTEMPTS:
            index_cache.replace(self._cache_key, None)
            return self.start()
        blob = answer.result()
        if blob and not blob.is_whole:
            return list(then(blob))
        self._attempt += 1  # this answers everything
        if self._guessed and (not blob or blob.size <= SMALL_SHARD_BYTES):
            self._store._backend.link.may_guess_small = True
        if blob and self._layout.index_count:
            self._load_index(blob)
        self._decode(Source(blob and blob.data))
        return []

    def _decode(self, source: Source) -> list[Request]:
        self._ready.append((self._job, source))
        return []

    def _load_index(self, blob: Blob) -> ShardIndex:
        entries = decode_index(self._layout, blob, f"{self._store}/{self._job.key}")
        index = ShardIndex(entries, blob.version)
        if blob.version.reliable and self._store._backend.caches_indexes:
            index_cache.replace(self._cache_key, index)
        return index

    def _plan(self, entries: np.ndarray) -> list[range]:
        gap = self._store._backend.link.max_gap
        return _native.plan_read(
            self._layout, self._job, entries, str(self._store), gap, MAX_REQUEST_BYTES
        )

    def _use_index(self, blob: Blob) -> list[Request]:
        index = self._load_index(blob)
        if blob.version.reliable:
            return self._fetch_chunks(
                index, blob if len(blob.data) > self._layout.index_size else None
            )
        return self._fetch_then_check(index, blob)

    def _fetch_chunks(self, index: ShardIndex, have: Blob | None) -> list[Request]:
        entries = missing = index.entries
        self._decode(Source(None, entries))  # the absent chunks
        if have:
            self._decode(Source(have.data, entries, have.offset))
            starts, ends = entries[:, 0], entries.sum(axis=1)
            inside = (starts >= have.offset) & (ends <= have.offset + len(have.data))
            missing = np.where(inside[:, None], _native.ABSENT, entries)

        def decode(blob: Blob) -> list[Request]:
            return self._decode(Source(blob.data, entries, blob.offset))

        return [self._request(span, decode, index.version) for span in self._plan(missing)]

    def _fetch_then_check(self, index: ShardIndex, first: Blob) -> list[Request]:
        spans = self._plan(index.entries)
        if not spans:
            return self._decode(Source(None, index.entries))
        if not index.version.settled:
            spans = [range(spans[0].start, max(span.stop for span in spans))]
        held: list[Blob] = []

        def hold(blob: Blob) -> list[Request]:
            held.append(blob)
            if len(held) < len(spans):
                return []
            return [self._request(index_span(self._layout), check, index.version)]

        def check(again: Blob) -> list[Request]:
            if not np.array_equal(self._load_index(again).entries, index.entries):
                return self.start()
            for blob in held:
                self._decode(Source(blob.data, index.entries, blob.offset))
            return self._decode(Source(None, index.entries))

        return [self._request(span, hold, first.version) for span in spans]


def read(stored: StoredArray, layout: Layout, jobs: Iterable[Job]) -> None:
    store = stored.store
    ready: list[tuple[Job, Source]] = []
    initial = (each for job in jobs for each in _ObjectRead(stored, layout, job, ready).start())
    requests = Requests(store, initial, MAX_BYTES_IN_FLIGHT)
    began, received = time.monotonic(), 0
    for answers in requests:
        # What is ready from earlier goes first: an answer may replace it with a newer version.
        _decode(stored, layout, ready)
        for answer in answers:
            reader, attempt, then = answer.request.tag
            requests.follow_ups += reader.receive(answer, attempt, then)
            received += len(answer.value.data) if answer.value else 0
        requests.send_more()
        _decode(stored, layout, ready)
    store._backend.link.observe_transfer(received, time.monotonic() - began)


def _decode(stored: StoredArray, layout: Layout, ready: list[tuple[Job, Source]]) -> None:
    if ready:
        jobs, sources = zip(*ready, strict=True)
        ready.clear()
        _native.read(layout, jobs, sources, str(stored.store), stored.options)
