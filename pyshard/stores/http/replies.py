"""From an HTTP reply to an object's bytes and version, after RFC 9110."""

import functools
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from email.utils import mktime_tz, parsedate_tz

from pyshard.errors import LimitError
from pyshard.format.marks import OBJECT_METADATA
from pyshard.stores.http.transfers import MAX_UNDECLARED_BYTES, PHRASES, Response
from pyshard.stores.network import history, strays
from pyshard.stores.network.failures import (
    HopelessError,
    RangeRefusedError,
    RequestError,
    UnknownSizeError,
)
from pyshard.stores.protocol import Blob, Span, Version

SETTLE_SECONDS = 2  # twice the resolution of Last-Modified
STEP_BYTES = 1 << 20
MAX_CODINGS = 2
RANGE_REFUSALS = (400, 416, 501)

_CONTENT_RANGE = re.compile(r"bytes[ =](\d{1,19})-(\d{1,19})/(\d{1,19}|\*)", re.IGNORECASE)
_PART_HEAD = re.compile(
    rb"\s*--[^\r\n]+\r\n(?:[^\r\n]+\r\n)*?"
    rb"content-range: *bytes (\d{1,19})-(\d{1,19})/(\d{1,19})\r\n"
    rb"(?:[^\r\n]+\r\n)*\r\n",
    re.IGNORECASE,
)


def make_version(
    etag: str | None,
    size: int,
    modified: int,
    marks: str | None,
    generation: str | None = None,
    date: int = 0,
) -> Version:
    """`date` is the reply's. Only that can tell how old the object is, since clocks differ."""
    age = max(date - modified, 0) if date > 0 and modified > 0 else None
    settled = age is not None and age > SETTLE_SECONDS
    strong = etag is not None and etag != "" and not etag.startswith("W/")
    # nginx's tag is just the second and the size, so a change within that second can keep it.
    reliable = strong and (settled or etag != f'"{modified:x}-{size:x}"')
    identity = (etag, size) if strong else (etag, size, modified)
    # A service refuses the signature of a writer whose clock is further off than this.
    least_age = max(time.time() - strays.SECONDS - modified, 0) if modified > 0 else 0
    return Version(
        *(identity, etag if strong else None, reliable, settled, generation, modified, size),
        *(history.decode(marks), age, strays.decode(marks, least_age if age is None else age)),
    )


@functools.lru_cache(1024)
def _seconds(date: str | None) -> int:
    try:
        return mktime_tz(parsed) if (parsed := parsedate_tz(date)) else 0
    except (ValueError, OverflowError):
        return 0


def version_of(response: Response, size: int) -> Version:
    header = response.headers.get
    marks = header(f"x-amz-meta-{OBJECT_METADATA}")
    modified, date = _seconds(header("last-modified")), _seconds(header("date"))
    return make_version(header("etag"), size, modified, marks, None, date)


def whole_size(response: Response) -> int | None:
    """Of the object that a 200 or a 206 is of, if it says."""
    if found := _CONTENT_RANGE.fullmatch(response.headers.get("content-range", "")):
        return None if found[3] == "*" else int(found[3])
    return declared_size(response) if response.status == 200 else None


def declared_size(response: Response) -> int | None:
    length = response.headers.get("content-length", "")
    return int(length) if length.isdecimal() else None


def failure_of(response: Response, code: str = "") -> RequestError:
    """A reply's own words are left out, since they can echo the request's credentials."""
    status, after = response.status, response.headers.get("retry-after", "")
    now = _seconds(response.headers.get("date")) or time.time()
    pause = int(after[:9]) if after.isdecimal() else _seconds(after) - now
    cause = f"{status} {PHRASES.get(status, 'Unknown')}" + (f" ({code})" if code else "")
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


def _gathered(pieces: Iterable[bytes], limit: int | None, where: str) -> memoryview:
    data = bytearray()
    try:
        for piece in pieces:
            _check(len(data) + len(piece), MAX_UNDECLARED_BYTES if limit is None else limit, where)
            data += piece
    except MemoryError:
        raise LimitError(f"{where}: its {len(data)} bytes and more do not fit in memory") from None
    return memoryview(data)


def read_body(response: Response, limit: int | None, where: str) -> memoryview:
    """`limit` is at most the request's."""
    size = response.excess or len(response.body)
    _check(size, MAX_UNDECLARED_BYTES if limit is response.length is None else limit, where)
    if response.excess:
        raise LimitError(f"{where}: its {size} bytes do not fit in memory")
    if response.failure:
        raise response.failure
    return response.body


def _codings(response: Response) -> list[str]:
    """S3 keeps "aws-chunked" from some uploads, although it has undone that."""
    names = response.headers.get("content-encoding", "").lower().replace(",", " ").split()
    return [name for name in names if name not in ("identity", "aws-chunked", "utf-8", "none")]


def _inflated(data: memoryview, coding: str) -> Iterator[bytes]:
    """gzip may have several members. Small steps bound what each of them costs."""
    if coding not in ("gzip", "x-gzip", "deflate"):
        raise HopelessError(f"it has the Content-Encoding {coding[:20]!r}, which is not supported")
    at = members = size = 0
    while at < len(data):
        if (members := members + 1) > 16 + size // 1024:
            raise HopelessError(f"its {coding} stream has too many members")
        stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
        while not stream.eof:
            step = data[at : at + (64 << 10)]
            try:
                piece = stream.decompress(step, STEP_BYTES)
            except zlib.error:
                raise HopelessError(f"its Content-Encoding is {coding}, but it is not") from None
            if not (piece or len(step) or stream.eof):
                raise RequestError(f"short body: its {coding} stream is cut off")
            at += len(step) - len(stream.unused_data if stream.eof else stream.unconsumed_tail)
            size += len(piece)
            yield piece


def blob_of(
    response: Response, span: Span, expect: Version | None, limit: int | None, where: str
) -> Blob:
    """Of a 200 or a 206."""
    header, codings = response.headers.get("content-range"), _codings(response)
    if response.status == 200 and (header is None or span is None):
        if len(codings) > MAX_CODINGS:
            raise HopelessError(f"its Content-Encoding has more than {MAX_CODINGS} layers")
        data = read_body(response, limit, where)
        sent = len(data)
        for coding in reversed(codings):
            data = _gathered(_inflated(data, coding), limit, where)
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


def limit_for(spans: Iterable[range]) -> int:
    """Of a reply to several ranges."""
    return sum(len(span) + 1024 for span in spans)


def blobs_of(response: Response, spans: list[range], where: str) -> list[Blob] | None:
    """Of a reply to several ranges. None unless it has exactly those."""
    kind = response.headers.get("content-type", "")
    limit = limit_for(spans)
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
