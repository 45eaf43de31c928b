"""Every call to obstore, with plain values in and out, so that another process can make it."""

import functools
import re
import time
from collections.abc import Callable
from typing import Any

from pyshard.stores.network.history import METADATA_NAME

UNSUPPORTED = "NotSupported"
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
    if isinstance(error, FileNotFoundError):
        status = 404
    elif isinstance(error, exceptions.PreconditionError | exceptions.AlreadyExistsError):
        status = 412
    elif isinstance(error, exceptions.PermissionDeniedError):
        status = 403
    elif isinstance(error, exceptions.NotSupportedError):
        status, code = 501, UNSUPPORTED
    elif not status and _NO_SUCH_RANGE.search(text):
        status = 416
    # A response's body can echo the request's keys and signature.
    text = re.sub(r"(status code: \d{3}[^:]*):.*", r"\1", text, flags=re.DOTALL)
    system = re.search(r'Os \{.*?message: "([^"]*)"', whole, flags=re.DOTALL)
    detail = "timed out" if "TimedOut" in whole else code or (system and system[1])
    is_hopeless = not status and not isinstance(error, exceptions.GenericError | OSError)
    return CallError(f"{text} ({detail})" if detail else text, status, code, is_hopeless)


def _call(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            raise _described(error) from None

    return call


@_call
def get(store: Any, key: str, options: dict[str, Any], limit: int | None) -> tuple[Any, ...]:
    began = time.monotonic()
    response = store.get(key, options=options)
    latency, (start, stop) = time.monotonic() - began, response.range
    facts = response.meta, response.attributes.get(METADATA_NAME), (start, stop), latency
    return *facts, memoryview(response.bytes() if limit is None or stop - start <= limit else b"")


@_call
def put(store: Any, key: str, data: Any, mode: Any, marks: str) -> Any:
    return store.put(key, data, mode=mode, attributes={METADATA_NAME: marks}, use_multipart=False)


@_call
def upload(store: Any, key: str, path: str, part: int, at_once: int, marks: str) -> Any:
    with open(path, "rb") as file:
        attributes = {METADATA_NAME: marks}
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
def walk(store: Any, prefix: str) -> list[tuple[str, int]]:
    return [(meta["path"], meta["size"]) for meta in store.list(prefix).collect()]


@_call
def etags(store: Any, prefix: str) -> list[tuple[str, str | None]]:
    return [(meta["path"], meta["e_tag"]) for page in store.list(prefix) for meta in page]


@_call
def children(store: Any, prefix: str) -> list[str]:
    found = store.list_with_delimiter(prefix)
    return [f"{path}/" for path in found["common_prefixes"]] + [m["path"] for m in found["objects"]]
