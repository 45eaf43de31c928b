"""HTTP requests over connections that are kept open, and that a forked child does not share.

The processor time of a request bounds a read of many small chunks, and urllib3 takes several times
as much. The standard library connects and reads bodies. Only the heads are handled here, since its
parser for them takes as long as all the rest.
"""

import atexit
import contextlib
import functools
import http.client
import os
import re
import select
import socket
import ssl
import sys
import time
from base64 import b64encode
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote
from urllib.request import getproxies, proxy_bypass

from pyshard._native import system
from pyshard.errors import PyshardError
from pyshard.stores.network.failures import HopelessError, RequestError, UnsentError
from pyshard.stores.redaction import split_url

IDLE_SECONDS = 15  # S3 closes a connection after about 20
MAX_IDLE = 256  # for each server
MAX_HEAD_LINES, MAX_LINE_BYTES = 256, 64 << 10
UNSENT_BYTES = 128 << 10
_TCP_NOTSENT_LOWAT = 0x201 if sys.platform == "darwin" else 25  # some builds of Python lack it
_USUAL_HEADERS = {"user-agent": "pyshard", "accept-encoding": "identity"}
_STATUS = re.compile(rb"HTTP/1\.(\d) +(\d{3})")
_SAFE_HEAD = re.compile(r"[A-Z]+ [!-~]+ HTTP/1\.1\n(?:[!-9;-~]+: [\t -~\x80-\xff]*\n)*")


class Response(http.client.HTTPResponse):
    """Its `headers` are a plain dict, with names in lower case."""

    headers: Any

    def read_head(self, method: str) -> None:
        """After RFC 9112."""
        headers: dict[str, str] = {}
        self.headers = headers
        version = b""
        for _ in range(MAX_HEAD_LINES):
            if not (line := self.fp.readline(MAX_LINE_BYTES)).endswith(b"\n"):
                raise ConnectionError(0, "it was closed ahead of an answer")
            if not version:
                if not (found := _STATUS.match(line)):
                    raise http.client.BadStatusLine("")
                version, self.status = found[1], int(found[2])
            elif text := line.decode("latin-1").strip():
                name, _, value = text.partition(":")
                name, value = name.lower(), value.strip()
                is_new = headers.setdefault(name, value) == value
                headers[name] += "" if is_new else f", {value}"
            elif self.status >= 200:
                break
            else:  # an interim answer
                version = b""
                headers.clear()
        else:
            raise http.client.LineTooLong("head")
        is_empty = method == "HEAD" or self.status in (204, 304)
        coding = "" if is_empty else headers.get("transfer-encoding", "").lower()
        if coding not in ("", "chunked"):
            raise http.client.UnknownTransferEncoding
        self.chunked, self.chunk_left = bool(coding), None
        length = "0" if is_empty else None if coding else headers.get("content-length")
        if length is not None and not (length.isdecimal() and len(length) < 20):
            raise http.client.HTTPException
        self.length = None if length is None else int(length)
        is_last = version == b"0" or "close" in headers.get("connection", "").lower()
        self.will_close = is_last or (self.length is None and not coding)


class Route(NamedTuple):
    """The way to one server."""

    is_secure: bool
    host: str  # with its port
    proxy: SplitResult | None
    trusted: tuple[Any, ...]  # a file of certificates or whether to check, and OpenSSL's variables


_idle: dict[Route, deque[tuple[http.client.HTTPConnection, float]]] = {}


def _close_idle(before: float = float("inf")) -> None:
    for pool in list(_idle.values()):
        with contextlib.suppress(IndexError):
            while pool[0][1] < before:
                pool.popleft()[0].close()


system.at_fork(after_in_child=_close_idle)  # closing a copy tells the server nothing
atexit.register(_close_idle)


def basic_authorization(url: SplitResult) -> str:
    user = unquote(f"{url.username}:{url.password or ''}").encode()
    return f"Basic {b64encode(user).decode()}"


def route_to(url: SplitResult, verify: Any = None, proxy: str | None = None) -> Route:
    """`verify` is a file of certificate authorities, or False to take any certificate."""
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("it is no http or https address")
    host, proxies = url.netloc.rpartition("@")[2], getproxies()
    host = host if host.isascii() else host.encode("idna").decode()
    proxy = proxy or proxies.get(url.scheme) or proxies.get("all")
    via = None
    if proxy and not proxy_bypass(host):
        via = split_url(proxy if "://" in proxy else f"http://{proxy}")
    trusted = verify, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    return Route(url.scheme == "https", host, via, trusted)


@functools.lru_cache(8)
def _tls(trusted: tuple[Any, ...]) -> ssl.SSLContext:
    verify = trusted[0]
    context = ssl.create_default_context(cafile=None if isinstance(verify, bool) else verify)
    if verify is False:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _proxy_headers(proxy: SplitResult) -> dict[str, str]:
    return {"Proxy-Authorization": basic_authorization(proxy)} if proxy.username else {}


def _connect(route: Route, timeout: float) -> http.client.HTTPConnection:
    _close_idle(time.monotonic() - IDLE_SECONDS)
    host = route.proxy.netloc.rpartition("@")[2] if route.proxy else route.host
    connection: http.client.HTTPConnection
    if route.is_secure:
        connection = http.client.HTTPSConnection(host, timeout=timeout, context=_tls(route.trusted))
        if route.proxy:
            connection.set_tunnel(route.host, headers=_proxy_headers(route.proxy))
    else:
        connection = http.client.HTTPConnection(host, timeout=timeout)
    connection.connect()
    # Megabytes could otherwise wait in the kernel, and their sending would look like silence.
    with contextlib.suppress(OSError):
        connection.sock.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, UNSENT_BYTES)
    return connection


def _take(route: Route, timeout: float) -> http.client.HTTPConnection:
    while True:
        try:
            connection, since = _idle[route].pop()
        except (KeyError, IndexError):
            return _connect(route, timeout)
        events = select.poll()
        events.register(connection.sock, select.POLLIN)
        if time.monotonic() < since + IDLE_SECONDS and not events.poll(0):  # or it has been closed
            if connection.sock.gettimeout() != timeout:
                connection.sock.settimeout(timeout)
            return connection
        connection.close()


def _failure(error: Exception, kind: type[RequestError]) -> RequestError:
    """The library's own texts can quote a header or a URL, and so a secret."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return HopelessError(f"its certificate is not trusted: {error.verify_message}")
    if isinstance(error, ValueError | http.client.InvalidURL):
        return HopelessError("a header or the address has a character that HTTP does not allow")
    if isinstance(error, TimeoutError):
        return kind("timed out")
    return kind(
        f"the connection failed: {getattr(error, 'strerror', None) or type(error).__name__}"
    )


def _head(method: str, target: str, headers: Mapping[str, str | bytes]) -> bytes:
    lines = [f"{method} {target} HTTP/1.1"]
    lines += [
        f"{n}: {v.decode('latin-1') if isinstance(v, bytes) else v}" for n, v in headers.items()
    ]
    text = "\n".join(lines) + "\n"
    if text.count("\n") != len(lines) or not _SAFE_HEAD.fullmatch(text):
        raise ValueError
    return f"{text}\n".replace("\n", "\r\n").encode("latin-1")


@contextlib.contextmanager
def exchange(
    route: Route,
    method: str,
    target: str,
    headers: Mapping[str, str],
    timeout: float,
    body: Iterable[bytes | memoryview] = (),
) -> Iterator[Response]:
    """`timeout` is seconds of silence. A body comes in small pieces, with its Content-Length."""
    connection = response = None
    if route.proxy and not route.is_secure:
        target, headers = f"http://{route.host}{target}", {**headers, **_proxy_headers(route.proxy)}
    try:
        head = _head(method, target, {"host": route.host, **_USUAL_HEADERS, **headers})
        connection = _take(route, timeout)
        connection.sock.sendall(head)
        is_sent = False
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):  # it may have refused already
            for piece in body:
                connection.sock.sendall(piece)
            is_sent = True
        response = Response(connection.sock)
        response.read_head(method)
        yield response
        if response.length is not None and response.length <= 1 << 16:
            response.read()
        pool = _idle.setdefault(route, deque())
        if is_sent and response.isclosed() and not response.will_close and len(pool) < MAX_IDLE:
            pool.append((connection, time.monotonic()))
            connection = None
    except PyshardError:
        raise
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise _failure(error, RequestError if connection else UnsentError) from None
    finally:
        if response:
            response.close()
        if connection:
            connection.close()
