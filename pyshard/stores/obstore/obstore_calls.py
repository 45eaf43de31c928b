"""Every call to obstore, with plain values in and out, so that another process can make it."""

import functools
import mmap
import queue
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from pyshard import threads
from pyshard.format.marks import OBJECT_METADATA

UNSUPPORTED, UNSENT = "NotSupported", "NotConnected"
PAGE_KEYS = 1000
# Azure also answers 409 for a blob that is archived or immutable, and 412 for one that is leased.
_LOST_RACES = ("", "BlobAlreadyExists", "ConditionalRequestConflict", "OperationAborted")
_NO_SUCH_RANGE = re.compile("Requested |Invalid range|CONTENT_RANGE|non-partial response")


class CallError(Exception):
    """Holds the cause, the status or 0, the service's code, and whether no retry can help."""


def _described(error: Exception) -> CallError:
    """obstore has types for a few failures. All others are a GenericError, whose status is only in
    its text, so this is the one place where pyshard reads an error's text."""
    from obstore import exceptions

    whole = str(error)
    text = whole.partition("\n\nDebug source")[0]
    status = int(found[1]) if (found := re.search(r"status code: (\d{3})", text)) else 0
    code = found[1] if (found := re.search(r"<Code>(\w+)</Code>", text)) else ""
    is_locked = code.startswith("Lease") or (status == 409 and code not in _LOST_RACES)
    if isinstance(error, FileNotFoundError):
        status = 404
    elif is_locked:
        status = 409
    elif isinstance(error, exceptions.PreconditionError | exceptions.AlreadyExistsError):
        status = 412
    elif isinstance(error, exceptions.PermissionDeniedError):
        status = 403
    elif isinstance(error, exceptions.NotSupportedError | NotImplementedError):
        status, code = 501, UNSUPPORTED
    elif not status and _NO_SUCH_RANGE.search(text):
        status = 416
    # A response's body can echo the request's keys and signature.
    text = re.sub(r"(status code: \d{3}[^:]*):.*", r"\1", text, flags=re.DOTALL)
    system = re.search(r'Os \{.*?message: "([^"]*)"', whole, flags=re.DOTALL)
    detail = "timed out" if "TimedOut" in whole else code or (system and system[1])
    is_hopeless = not status and not isinstance(error, exceptions.GenericError | OSError)
    if "Content-Length Header missing" in text:
        text += ", as for an object that is stored with Content-Encoding: gzip; store it without"
        is_hopeless = True
    if not status and re.search(r"kind: Connect\b", whole):
        code = UNSENT
    return CallError(
        f"{text} ({detail})" if detail else text, status, code, is_hopeless or is_locked
    )


def _call(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except CallError:
            raise
        except Exception as error:
            raise _described(error) from None

    return call


@_call
def get(store: Any, key: str, options: dict[str, Any], limit: int | None) -> tuple[Any, ...]:
    began = time.monotonic()
    response = store.get(key, options=options)
    latency, (start, stop) = time.monotonic() - began, response.range
    facts = response.meta, response.attributes.get(OBJECT_METADATA), (start, stop), latency
    if limit is not None and stop - start > limit:
        return *facts, memoryview(b"")
    # One piece, which is longer only if the body goes on beyond what was announced.
    return *facts, memoryview(next(iter(response.stream(stop - start + 1)), b""))


def mapped(path: str) -> memoryview:
    """A file's bytes, which take no memory that the system cannot drop."""
    with open(path, "rb") as file:
        is_empty = not file.read(1)
        return memoryview(b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


@_call
def put(store: Any, key: str, data: Any, mode: Any, marks: str) -> Any:
    """`data` is a buffer, or the path of a file."""
    data = mapped(data) if isinstance(data, str) else data
    return store.put(key, data, mode=mode, attributes={OBJECT_METADATA: marks}, use_multipart=False)


@_call
def upload(store: Any, key: str, path: str, part: int, at_once: int, marks: str) -> Any:
    with open(path, "rb") as file:
        attributes = {OBJECT_METADATA: marks}
        return store.put(key, file, attributes=attributes, chunk_size=part, max_concurrency=at_once)


@_call
def copy(store: Any, source: str, target: str) -> bool:
    store.copy(source, target)
    return True


@_call
def delete(store: Any, keys: list[str]) -> bool:
    store.delete(keys)
    return True


@_call
def _within(seconds: float, begin: Callable[[], Awaitable[Any]]) -> Any:
    """obstore follows a listing's tokens for ever, and only its asynchronous calls can be ended."""
    import asyncio

    async def run() -> Any:
        try:
            return await asyncio.wait_for(begin(), seconds)
        except TimeoutError:
            raise CallError(f"its listing did not end in {seconds} seconds", 0, "", True) from None

    answers: queue.SimpleQueue[threads.Answer] = queue.SimpleQueue()
    threads.start(lambda: asyncio.run(run()), None, answers)  # this thread may have a loop already
    return threads.wait(answers).result()


Listed = tuple[str, int, str | None]  # an object's path, size and ETag


def _listed(meta: Any) -> Listed:
    return meta["path"], meta["size"], meta["e_tag"]


def listing(store: Any, prefix: str, seconds: float, most: int) -> Iterator[Listed]:
    """Each page may take `seconds`."""
    pages = store.list(prefix, chunk_size=PAGE_KEYS)
    seen: set[str] = set()  # the last name of each page
    while page := _within(seconds, lambda: anext(pages, None)):
        if page[-1]["path"] in seen:
            raise CallError("its listing goes round in a circle", 0, "", True)
        if len(seen) * PAGE_KEYS > most:
            raise CallError(f"its listing exceeds the limit of {most} names", 0, "", True)
        seen.add(page[-1]["path"])
        yield from map(_listed, page)


def _is_local(store: Any) -> bool:
    """Its listings end, and its asynchronous calls would hang after a fork."""
    return type(store).__name__ == "MemoryStore"


@_call
def walk(store: Any, prefix: str, seconds: float, most: int) -> list[Listed]:
    if _is_local(store):
        return list(map(_listed, store.list(prefix).collect()))
    return list(listing(store, prefix, seconds, most))


@_call
def children(store: Any, prefix: str, seconds: float) -> list[str]:
    if _is_local(store):
        found = store.list_with_delimiter(prefix)
    else:
        found = _within(seconds, lambda: store.list_with_delimiter_async(prefix))
    return [f"{path}/" for path in found["common_prefixes"]] + [m["path"] for m in found["objects"]]
