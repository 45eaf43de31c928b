"""From an HTTP reply to an object's bytes and version, after RFC 9110."""

import functools
import http
import re
import time
import zlib
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import numpy as np

from pyshard.errors import LimitError
from pyshard.stores.network import history
from pyshard.stores.network.connections import Response
from pyshard.stores.network.failures import (
    HopelessError,
    RangeRefusedError,
    RequestError,
    UnknownSizeError,
)
from pyshard.stores.protocol import Blob, Span, Version

SETTLE_SECONDS = 2  # twice the resolution of Last-Modified
MAX_UNDECLARED_BYTES = 8 << 30  # of a body with no length, which might never end
STEP_BYTES = 1 << 20
RANGE_REFUSALS = (400, 416, 501)

_CONTENT_RANGE = re.compile(r"bytes[ =](\d{1,19})-(\d{1,19})/(\d{1,19}|\*)", re.IGNORECASE)
_PART_HEAD = re.compile(
    rb"\s*--[^\r\n]+\r\n(?:[^\r\n]+\r\n)*?"
    rb"content-range: *bytes (\d{1,19})-(\d{1,19})/(\d{1,19})\r\n"
    rb"(?:[^\r\n]+\r\n)*\r\n",
    re.IGNORECASE,
)
_PHRASES = {status.value: status.phrase for status in http.HTTPStatus}


def make_version(
    etag: str | None, size: int, modified: int, marks: str | None, generation: str | None = None
) -> Version:
    settled = 0 < modified < time.time() - SETTLE_SECONDS
    strong = etag is not None and etag != "" and not etag.startswith("W/")
    # nginx's tag is just the second and the size, so a change within that second can keep it.
    reliable = strong and (settled or etag != f'"{modified:x}-{size:x}"')
    identity = (etag, size) if strong else (etag, size, modified)
    tag = etag if strong else None
    return Version(
        identity, tag, reliable, settled, generation, modified, size, history.decode(marks)
    )


@functools.lru_cache(1024)
def _seconds(date: str | None) -> int:
    try:
        return mktime_tz(parsed) if (parsed := parsedate_tz(date)) else 0
    except (ValueError, OverflowError):
        return 0


def version_of(response: Response, size: int) -> Version:
    header = response.headers.get
    marks = header(f"x-amz-meta-{history.METADATA_NAME}")
    return make_version(header("etag"), size, _seconds(header("last-modified")), marks)


def declared_size(response: Response) -> int | None:
    length = response.headers.get("content-length", "")
    return int(length) if length.isdecimal() else None


def failure_of(response: Response, code: str = "") -> RequestError:
    """A reply's own words are left out, since they can echo the request's credentials."""
    status, after = response.status, response.headers.get("retry-after", "")
    pause = int(after) if after.isdecimal() else _seconds(after) - time.time()
    cause = f"{status} {_PHRASES.get(status, 'Unknown')}" + (f" ({code})" if code else "")
    return RequestError(cause, status, code, max(pause, 0))


def conditions(span: Span, expect: Version | None) -> dict[str, str]:
    headers = {"if-match": expect.etag} if expect and expect.etag else {}
    if span is not None:
        wanted = span if isinstance(span, int) else f"{span.start}-{span.stop - 1}"
        headers["range"] = f"bytes={wanted}"
    return headers


def _check(size: int, limit: int | None, where: str) -> None:
    if limit is not None and size > limit:
        raise LimitError(f"{where}: {size} bytes exceed the limit of {limit}")


def read_body(response: Response, limit: int | None, where: str) -> memoryview:
    if (size := response.length) is None:
        data = bytearray()
        while piece := response.read(STEP_BYTES):
            data += piece
            _check(len(data), MAX_UNDECLARED_BYTES if limit is None else limit, where)
        return memoryview(data)
    _check(size, limit, where)
    try:
        buffer, at = np.empty(size, np.uint8).data, 0
    except (MemoryError, ValueError):
        raise LimitError(f"{where}: its {size} bytes do not fit in memory") from None
    while at < size:
        if not (count := response.readinto(buffer[at:])):
            raise RequestError(f"short body: {at} of {size} bytes")
        at += count
    return buffer


def _codings(response: Response) -> list[str]:
    """S3 keeps "aws-chunked" from some uploads, although it has undone that."""
    names = response.headers.get("content-encoding", "").lower().replace(",", " ").split()
    return [name for name in names if name not in ("identity", "aws-chunked", "utf-8", "none")]


def _decoded(data: Any, coding: str, limit: int | None, where: str) -> memoryview:
    if coding not in ("gzip", "x-gzip", "deflate"):
        raise HopelessError(f"it has the Content-Encoding {coding[:20]!r}, which is not supported")
    limit, result = MAX_UNDECLARED_BYTES if limit is None else limit, bytearray()
    while len(data):  # gzip may have several members
        stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
        try:
            result += stream.decompress(data, limit + 1 - len(result))
        except zlib.error:
            raise HopelessError(f"its Content-Encoding is {coding}, but it is not that") from None
        _check(len(result), limit, where)
        if not stream.eof:
            raise RequestError(f"short body: its {coding} stream is cut off")
        data = stream.unused_data
    return memoryview(result)


def blob_of(
    response: Response, span: Span, expect: Version | None, limit: int | None, where: str
) -> Blob:
    """Of a 200 or a 206."""
    header, codings = response.headers.get("content-range"), _codings(response)
    if response.status == 200 and (header is None or span is None):
        data = read_body(response, limit, where)
        sent = len(data)
        for coding in reversed(codings):
            data = _decoded(data, coding, limit, where)
        return Blob(data, 0, len(data), version_of(response, sent))
    if not (found := _CONTENT_RANGE.fullmatch(header or "")) or codings:
        if span is None:
            raise HopelessError("it sent a part when asked for the whole")
        raise RangeRefusedError  # a range of encoded bytes is of no use
    start, stop = int(found[1]), int(found[2]) + 1
    if found[3] != "*":
        size = int(found[3])
    elif isinstance(span, int):
        size = stop
    elif span is not None and expect and expect.size is not None:
        size = max(expect.size, stop)
    elif span is not None:
        raise UnknownSizeError
    if span is None and (found[3] == "*" or stop - start != size):
        raise HopelessError("it sent a part when asked for the whole")
    if not start < stop <= size or response.length not in (None, stop - start):
        raise RequestError("its Content-Range and its length disagree")
    _check(stop - start, limit, where)
    if len(data := read_body(response, stop - start, where)) != stop - start:
        raise RequestError(f"short body: {len(data)} of {stop - start} bytes")
    return Blob(data, start, size, version_of(response, size))


def blobs_of(response: Response, spans: list[range], where: str) -> list[Blob] | None:
    """Of a reply to several ranges. None unless it has exactly those."""
    kind = response.headers.get("content-type", "")
    limit = sum(len(span) + 1024 for span in spans)
    if response.status != 206 or not kind.startswith("multipart/byteranges") or _codings(response):
        return None
    if response.length is None or response.length > limit:
        return None
    body, at, blobs, version = read_body(response, limit, where), 0, [], None
    for span in spans:
        head = _PART_HEAD.match(body, at, at + 1024)
        if not head or (int(head[1]), int(head[2]) + 1) != (span.start, span.stop):
            return None
        version = version or version_of(response, int(head[3]))
        at = head.end() + len(span)
        blobs.append(Blob(body[head.end() : at], span.start, int(head[3]), version))
    return blobs if at <= len(body) else None
