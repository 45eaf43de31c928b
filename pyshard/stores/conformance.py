"""Checks that a store keeps the promises of `pyshard.Store`.

    conformance.check(MyStore())

To see each check as a test of its own, pass each of CHECKS an empty store of its own instead.
"""

import os
from collections.abc import Callable
from typing import Any

from pyshard.errors import ConflictError, LimitError, ReadOnlyError
from pyshard.executor import run_to_the_end
from pyshard.stores.backend import until_no_conflict
from pyshard.stores.location import Location
from pyshard.stores.protocol import ANY, Span, resolve_span
from pyshard.stores.resolve import resolve

__all__ = ["CHECKS", "SAMPLES", "check"]

# What a read-only store must hold to be checked. The others are given it.
SAMPLES = {
    "a/c/0": bytes(range(251)) * 100,
    "a/c/1": b"x",
    "a/empty": b"",
    "ab/c": b"beside a",
    "odd/a b+c%20#?&=ü": b"odd",
}


def _expect(is_true: Any, promise: str) -> None:
    if not is_true:
        raise AssertionError(promise)


def _raises(kind: type[Exception], action: Callable[[], Any], promise: str) -> None:
    try:
        action()
    except kind:
        return
    raise AssertionError(promise)


def _read(place: Location, key: str) -> bytes | None:
    blob = place.get(key)
    return None if blob is None else bytes(blob.data)


def _with_samples(store: Any) -> Location:
    place = resolve(store)
    for key, data in () if place.read_only else SAMPLES.items():
        place.put(key, data, ANY)
    return place


def reads_whole_objects(store: Any) -> None:
    place = _with_samples(store)
    for key, data in SAMPLES.items():
        _expect(_read(place, key) == data, f"get must give the bytes of {key!r}")
    _raises(LimitError, lambda: place.get("a/c/0", limit=10), "a limit must hold")


def reads_ranges(store: Any) -> None:
    place = _with_samples(store)
    spans: list[Span] = [range(1), range(7, 300), range(25_000, 99_999), -1, -100, -99_999]
    for key in ("a/c/0", "a/c/1", "a/empty"):
        for span in spans:
            data, blob = SAMPLES[key], place.get(key, span)
            wanted, what = resolve_span(span, len(data)), f"get({key!r}, {span})"
            _expect(blob and blob.size == len(data), f"{what} must give the object's size")
            assert blob
            held = range(blob.offset, blob.offset + len(blob.data))
            _expect(bytes(blob.data) == data[held.start : held.stop], f"{what} gave wrong bytes")
            is_within = not wanted or (wanted[0] in held and wanted[-1] in held)
            _expect(is_within, f"{what} must give at least the bytes that were asked for")


def finds_nothing_where_nothing_is(store: Any) -> None:
    place = _with_samples(store)
    for span in (None, range(1), -1):
        _expect(place.get("a/c/2", span) is None, "get must give None for an absent key")
    _expect(place.version("a/c/2") is None, "an absent key must have no version")


def keeps_a_version_while_nothing_changes(store: Any) -> None:
    place = _with_samples(store)
    blobs = [place.get("a/c/0", span) for span in (range(5), -5, range(9, 20))]
    found = [blob and blob.version.identity for blob in blobs]
    _expect(found[0] == found[1] == found[2], "the versions of an unchanged object must agree")


def lists(store: Any) -> None:
    place = _with_samples(store)
    if not place.can_list:
        return
    sizes = {key: len(data) for key, data in SAMPLES.items()}
    _expect(dict(place.walk()) == sizes, "walk must give every key and its size")
    below = {key[2:]: size for key, size in sizes.items() if key.startswith("a/")}
    _expect(dict(place.child("a").walk()) == below, "walk must give keys without the prefix")
    _expect(place.child("a").children() == {"c/", "empty"}, "children must mark the folders")
    _expect(not list(place.child("none").walk()), "walk must give nothing for an unused prefix")


def writes_on_condition(store: Any) -> None:
    place = resolve(store)
    if place.read_only:
        _raises(ReadOnlyError, lambda: place.put("key", b"1", ANY), "put must be refused")
        return
    place.put("key", b"1", None)
    _raises(ConflictError, lambda: place.put("key", b"2", None), "put must not create twice")
    first = place.version("key")
    place.put("key", memoryview(b"3"), first)
    _raises(ConflictError, lambda: place.put("key", b"4", first), "a stale put must be refused")
    _expect(_read(place, "key") == b"3", "a refused put must change nothing")
    second = place.version("key")
    if first and second and second.reliable:
        _expect(first.identity != second.identity, "a reliable version must show every change")
    if place.deletes_conditionally:
        _raises(ConflictError, lambda: place.put("key", None, first), "a stale delete must fail")
    place.put("key", None, second)
    _expect(_read(place, "key") is None, "put of None must delete")
    _raises(ConflictError, lambda: place.put("key", b"5", second), "a deleted version is stale")
    place.put("key", None, ANY)


def keeps_a_copy_of_what_it_is_given(store: Any) -> None:
    if not (place := resolve(store)).read_only:
        place.put("key", buffer := bytearray(b"kept"), ANY)
        buffer[:] = b"lost"
        _expect(_read(place, "key") == b"kept", "put must not keep the caller's buffer")


def loses_no_update_among_threads(store: Any) -> None:
    if (place := resolve(store)).read_only:
        return

    def add(letter: bytes) -> None:
        blob = place.get("key")
        place.put("key", (bytes(blob.data) if blob else b"") + letter, blob and blob.version)

    letters = [bytes([code]) for code in b"abcdefghijkl"]
    run_to_the_end(4, lambda each: until_no_conflict(lambda: add(each), str(place)), letters)
    _expect(sorted(_read(place, "key") or b"") == list(b"abcdefghijkl"), "put must be atomic")


CHECKS = (
    *(reads_whole_objects, reads_ranges, finds_nothing_where_nothing_is),
    *(keeps_a_version_while_nothing_changes, lists, writes_on_condition),
    *(keeps_a_copy_of_what_it_is_given, loses_no_update_among_threads),
)


def check(store: Any) -> None:
    """Raises AssertionError for the first promise that is broken. It writes below a new prefix, and
    deletes that again. A read-only store must hold SAMPLES, and nothing else."""
    root = resolve(store)
    for each in CHECKS:
        if root.read_only:
            each(root)
            continue
        place = root.child(f"conformance-{os.urandom(6).hex()}")
        try:
            each(place)
        finally:
            place.delete([*SAMPLES, "key"])
