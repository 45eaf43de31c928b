"""Reading from a store that is not a folder: requests in flight, decoded as they arrive.

An object's data always comes from one version of it. With a reliable version, each request is
conditional on the index's. Without, the index is fetched again afterwards and, unless the object
has long been unchanged, the chunks come from a single request. A shard that keeps changing is
finally fetched whole, which one request does atomically.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pyshard import _native, errands
from pyshard._native import Layout, ObjectViews, Options, StoredBytes
from pyshard.engine import chunk_cache, index_cache
from pyshard.engine.base import Engine
from pyshard.engine.index_cache import ShardIndex
from pyshard.errors import ConflictError, LimitError
from pyshard.executor import Call, Executor, after_the_first
from pyshard.stores import Blob, Version
from pyshard.stores.backend import Wanted
from pyshard.stores.protocol import Span
from pyshard.threads import Answer

MAX_REQUEST_BYTES = 8 << 20  # longer runs are split, so that decoding overlaps their transfer
GROUP_BYTES = 2 << 20  # of the ranges that share a request
MAX_BYTES_IN_FLIGHT = 32 << 20
SMALL_SHARD_BYTES = 2 << 20
LONG_DECODING_BYTES = 128 << 10  # stored ones, which take longer than the Python around them
RANGED_ATTEMPTS = 3
DECODINGS = 32  # of one shard's small ranges. Each looks at all wanted chunks, so they gather.

SPARE_BYTES = 64 << 20  # of a shard, for the dead bytes and the padding of other writers
USUAL_SPARE_BYTES = 1 << 20  # libshard has left at most these, or as many as the live ones
MAX_VARIABLE_BYTES = 4 << 30  # of an object whose items vary in length


def object_limit(engine: Engine, spare: int = SPARE_BYTES) -> int:
    """Returns the `limit` for any get of an object, since a range may be answered with it all."""
    if engine.is_variable:
        return MAX_VARIABLE_BYTES
    spare = spare if engine.encoding.inner else USUAL_SPARE_BYTES
    return min(2 * engine.most_encoded_bytes + spare, 1 << 62)


def index_span(layout: Layout, size: int = 0) -> Span:
    size = max(size, layout.index_size)
    return range(size) if layout.index_at_start else -size


def decode_index(layout: Layout, blob: Blob, where: str) -> np.ndarray:
    data = memoryview(blob.data)
    part = data[: layout.index_size] if layout.index_at_start else data[-layout.index_size :]
    return _native.decode_index(layout, part, blob.size, where)


class Reading(NamedTuple):
    """What the objects of one read share."""

    engine: Engine
    layout: Layout
    options: Options
    meet: Callable[[str, Version | None], None]  # is told the version of each object that is used
    ready: list[tuple[ObjectViews, StoredBytes]]  # to be decoded


Next = Callable[[Blob], list[Call]]  # takes a part of an object, and returns further requests


def _no_more(blob: Blob) -> list[Call]:
    return []


class _Refused(NamedTuple):
    """Ranges that must be asked for one by one after all."""

    spans: list[range]
    expect: Version


def _groups(spans: list[range], most: int) -> Iterator[list[range]]:
    group: list[range] = []
    size = 0
    for span in spans:
        if group and (len(group) == most or size + len(span) > GROUP_BYTES):
            yield group
            group, size = [], 0
        group.append(span)
        size += len(span)
    if group:
        yield group


class _ObjectRead:
    """Each method returns the requests to send next, and adds to `ready` what can be decoded."""

    def __init__(self, reading: Reading, part: ObjectViews) -> None:
        self._engine, self._layout, self._options, self._meet, self._ready = reading
        self._part, self._store = part, reading.engine.store
        self._attempt = 0
        self._guessed = False
        # Many objects are in flight, so the few that need the full limit get it in a second try.
        is_variable = self._engine.is_variable
        self._limit = SPARE_BYTES if is_variable else object_limit(self._engine, USUAL_SPARE_BYTES)
        self._is_oversized = False

    @property
    def _cache_key(self) -> Hashable:
        encoding = self._engine.encoding
        index_format = (self._layout.index_size, encoding.index_at_start, encoding.index_big_endian)
        return self._store.cache_key, self._part.key, index_format

    def _request(
        self,
        span: Span,
        then: Next,
        expect: Version | None = None,
    ) -> Call:
        limit, size = self._limit, self._engine.object_bytes + self._layout.index_size
        if isinstance(span, range):
            size, limit = len(span), max(limit, min(len(span), MAX_REQUEST_BYTES))
        elif span is not None:
            size = min(-span, size)
        if self._is_oversized:
            size = limit
        key = self._part.key
        get = functools.partial(self._store.get, key, span, expect, limit)
        return self._call(get, Wanted(key, span, expect, limit), size, then)

    def _call(self, function: Callable[[], object], wanted: Wanted, size: int, then: Next) -> Call:
        store = self._store
        ahead = functools.partial(store.send_ahead, wanted) if store.backend.sends_ahead else None
        return Call(function, size, (self, self._attempt, then), ahead)

    def _requests(self, spans: list[range], then: Next, expect: Version) -> list[Call]:
        """Several ranges share a request where the server allows that."""
        store, key = self._store, self._part.key

        def together(group: list[range]) -> Call:
            return self._call(
                lambda: store.get_ranges(key, group, expect) or _Refused(group, expect),
                Wanted(key, group, expect),
                sum(map(len, group)),
                then,
            )

        return [
            together(group) if len(group) > 1 else self._request(group[0], then, expect)
            for group in _groups(spans, store.ranges_per_request)
        ]

    def start(self) -> list[Call]:
        self._attempt += 1
        if not self._layout.index_count and self._may_skip_fetching:
            version = chunk_cache.last_version(self._store, self._part.key)
            if version and self._read_cached(None, version).all():
                return self._confirm(version)
        if not self._layout.index_count or self._attempt > RANGED_ATTEMPTS:
            return [self._request(None, _no_more)]
        if cached := index_cache.find(self._cache_key):
            return self._use_cached(cached)
        is_covered = _native.covers(self._layout, self._part, "", self._options)
        first_bytes = min(
            MAX_REQUEST_BYTES if is_covered else self._bytes_with_index(), self._limit
        )
        request = self._request(index_span(self._layout, first_bytes), self._use_index)
        costs = self._store.costs
        may_share = costs.is_slow and costs.may_share_indexes and self._attempt == 1
        return [self._shared(request) if may_share and not is_covered else request]

    def _shared(self, request: Call) -> Call:
        """While another read is fetching this index, waits for that. Its answer may be older than
        this read, so it is used like any cached one."""

        def fetch() -> ShardIndex | Blob | None:
            if cached := index_cache.find(self._cache_key):
                return cached
            blob: Blob | None = request.function()
            if blob:
                self._load_index(blob)
            return blob

        return Call(lambda: after_the_first(self._cache_key, fetch), request.size, request.tag)

    def _use_cached(self, index: ShardIndex) -> list[Call]:
        # Even if only absent chunks are wanted, the index must be shown to be current.
        return self._fetch_chunks(index, None) or self._confirm(index.version)

    def _confirm(self, version: Version) -> list[Call]:
        """Shows that what came from the caches is current."""
        return [] if self._store.is_immutable else [self._request(range(1), _no_more, version)]

    @property
    def _may_skip_fetching(self) -> bool:
        """Whether the cache may serve chunks. Not after a conflict, since bytes of the earlier
        version may still wait in `ready`."""
        return self._options.has_cache and self._attempt == 1

    def _numbered(self, source: StoredBytes, version: Version | None) -> StoredBytes:
        if not self._options.has_cache:
            return source
        number = chunk_cache.version_number(self._store, self._part.key, version)
        return source._replace(version=number)

    def _read_cached(self, entries: np.ndarray | None, version: Version) -> np.ndarray:
        source, root = self._numbered(StoredBytes(None, entries), version), self._store.name
        return _native.read_cached(self._layout, self._part, source, root, self._options)

    def _bytes_with_index(self) -> int:
        """How much to ask for at first, in the hope that it is the whole shard."""
        engine, costs = self._engine, self._store.costs
        if not engine.settings.fetch_small_shards:
            return 0
        if engine.object_bytes <= SMALL_SHARD_BYTES:
            return MAX_REQUEST_BYTES
        # It may still compress to little. Only a right guess allows the next.
        self._guessed, costs.may_guess_small = costs.may_guess_small, False
        return SMALL_SHARD_BYTES if self._guessed else 0

    def receive(self, answer: Answer, attempt: int, then: Next) -> list[Call]:
        if attempt != self._attempt:
            return []
        if isinstance(answer.error, ConflictError) and attempt <= RANGED_ATTEMPTS:
            index_cache.replace(self._cache_key, None)
            return self.start()
        if isinstance(answer.error, LimitError) and self._limit < object_limit(self._engine):
            self._is_oversized, self._limit = True, object_limit(self._engine)
            return self.start()
        blob = answer.result()
        if isinstance(blob, ShardIndex):
            self._store.costs.may_guess_small |= self._guessed  # the guess was not tried
            return self._use_cached(blob)
        if isinstance(blob, _Refused):
            return [self._request(span, then, blob.expect) for span in blob.spans]
        if isinstance(blob, list):
            self._meet(self._part.key, blob[0].version)
            return [call for each in blob for call in then(each)]
        self._meet(self._part.key, blob and blob.version)
        if blob and not blob.is_whole:
            return list(then(blob))
        self._attempt += 1  # this answers everything
        if self._guessed and (not blob or blob.size <= SMALL_SHARD_BYTES):
            self._store.costs.may_guess_small = True
        if blob and self._layout.index_count:
            self._load_index(blob)
        self._decode(StoredBytes(blob and blob.data), blob and blob.version)
        return []

    def _decode(self, source: StoredBytes, version: Version | None = None) -> list[Call]:
        self._ready.append((self._part, self._numbered(source, version)))
        return []

    def _load_index(self, blob: Blob) -> ShardIndex:
        entries = decode_index(self._layout, blob, f"{self._store}/{self._part.key}")
        sizes = entries[:, 1]
        index = ShardIndex(entries, blob.version, sizes.min() > 0 and sizes.max() < _native.ABSENT)
        may_keep = blob.version.reliable and self._store.may_remember_versions
        self._store.costs.may_share_indexes = may_keep
        if may_keep:
            index_cache.replace(self._cache_key, index)
        return index

    def _plan(self, entries: np.ndarray) -> list[range]:
        gap = self._store.costs.gap_for(self._store.ranges_per_request)
        return _native.plan_read(
            self._layout, self._part, entries, self._store.name, gap, MAX_REQUEST_BYTES
        )

    def _use_index(self, blob: Blob) -> list[Call]:
        index = self._load_index(blob)
        if blob.version.reliable:
            return self._fetch_chunks(
                index, blob if len(blob.data) > self._layout.index_size else None
            )
        return self._fetch_then_check(index, blob)

    def _fetch_chunks(self, index: ShardIndex, have: Blob | None) -> list[Call]:
        entries = missing = index.entries
        if not index.is_full:
            self._decode(StoredBytes(None, entries))  # the absent chunks
        if have:
            self._decode(StoredBytes(have.data, entries, have.offset), have.version)
            starts, ends = entries[:, 0], entries.sum(axis=1)
            inside = (starts >= have.offset) & (ends <= have.offset + len(have.data))
            missing = np.where(inside[:, None], _native.ABSENT, entries)
        if self._may_skip_fetching:
            served = self._read_cached(missing, index.version)
            missing = (
                np.where(served[:, None], _native.ABSENT, missing) if served.any() else missing
            )

        spans = self._plan(missing)
        held: list[Blob] = []
        left, held_bytes = len(spans), 0

        def decode(blob: Blob) -> list[Call]:
            nonlocal left, held_bytes
            held.append(blob)
            left, held_bytes = left - 1, held_bytes + len(blob.data)
            if not left or held_bytes >= MAX_REQUEST_BYTES or len(held) > len(spans) // DECODINGS:
                self._decode_parts(held, entries)
                held.clear()
                held_bytes = 0
            return []

        return self._requests(spans, decode, index.version)

    def _decode_parts(self, blobs: list[Blob], entries: np.ndarray) -> None:
        for blob in sorted(blobs, key=lambda each: each.offset):  # libshard then takes them as one
            self._decode(StoredBytes(blob.data, entries, blob.offset), blob.version)

    def _fetch_then_check(self, index: ShardIndex, first: Blob) -> list[Call]:
        spans = self._plan(index.entries)
        if not spans:
            return self._decode(StoredBytes(None, index.entries))
        if not index.version.settled:
            spans = [range(spans[0].start, max(span.stop for span in spans))]
        held: list[Blob] = []

        def hold(blob: Blob) -> list[Call]:
            held.append(blob)
            if len(held) < len(spans):
                return []
            return [self._request(index_span(self._layout), check, index.version)]

        def check(again: Blob) -> list[Call]:
            if not np.array_equal(self._load_index(again).entries, index.entries):
                return self.start()
            self._decode_parts(held, index.entries)
            return self._decode(StoredBytes(None, index.entries))

        return self._requests(spans, hold, first.version)


def read(reading: Reading, objects: Iterable[ObjectViews]) -> None:
    store = reading.engine.store
    initial = (each for part in objects for each in _ObjectRead(reading, part).start())
    executor = Executor(store.concurrency, initial, MAX_BYTES_IN_FLIGHT)
    began, received = time.monotonic(), 0
    for answers in executor:
        # What is ready from earlier goes first: an answer may replace it with a newer version.
        _decode(reading)
        for answer in answers:
            reader, attempt, then = answer.tag.tag
            executor.follow_ups += reader.receive(answer, attempt, then)
            if isinstance(answer.value, Blob):
                received += len(answer.value.data)
        executor.start_more()
        _decode(reading)
    _decode(reading)  # if it took no request
    store.costs.observe_transfer(received, time.monotonic() - began)


def _decode(reading: Reading) -> None:
    if reading.ready:
        objects, stored = zip(*reading.ready, strict=True)
        reading.ready.clear()
        sizes = (len(each.data) for each in stored if each.data is not None)
        if errands.current() and sum(sizes) > LONG_DECODING_BYTES:
            errands.step_aside()
        _native.read(reading.layout, objects, stored, reading.engine.store.name, reading.options)
