"""HTTP requests over connections that are kept open, and that a forked child does not share.

This is the standard library's client with a pool. urllib3 takes three times its processor time for
each request, and that time bounds a read of many small chunks.
"""

import atexit
import contextlib
import functools
import http.client
import os
import select
import socket
import ssl
import sys
import time
from base64 import b64encode
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from pyshard.errors import PyshardError
from pyshard.stores.network.failures import HopelessError, RequestError

IDLE_SECONDS = 15  # S3 closes a connection after about 20
MAX_IDLE = 128  # for each server
UNSENT_BYTES = 128 << 10
_TCP_NOTSENT_LOWAT = 0x201 if sys.platform == "darwin" else 25  # some builds of Python lack it


class Route(NamedTuple):
    """The way to one server."""

    is_secure: bool
    host: str  # with its port
    proxy: SplitResult | None
    trusted: tuple[str | None, ...]  # a file of certificates, and OpenSSL's variables


_idle: dict[Route, deque[tuple[http.client.HTTPConnection, float]]] = {}


def _close_idle(before: float = float("inf")) -> None:
    for pool in list(_idle.values()):
        with contextlib.suppress(IndexError):
            while pool[0][1] < before:
                pool.popleft()[0].close()


os.register_at_fork(after_in_child=_close_idle)  # closing a copy tells the server nothing
atexit.register(_close_idle)


def basic_authorization(url: SplitResult) -> str:
    user = unquote(f"{url.username}:{url.password or ''}").encode()
    return f"Basic {b64encode(user).decode()}"


def route_to(url: SplitResult, certificates: str | None = None) -> Route:
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("it is no http or https address")
    host, proxies = url.netloc.rpartition("@")[2], getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    via = None
    if proxy and not proxy_bypass(host):
        via = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    trusted = certificates, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    return Route(url.scheme == "https", host, via, trusted)


@functools.lru_cache(8)
def _tls(trusted: tuple[str | None, ...]) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=trusted[0])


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


def _failure(error: Exception) -> RequestError:
    """The library's own texts can quote a header or a URL, and so a secret."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return HopelessError(f"its certificate is not trusted: {error.verify_message}")
    if isinstance(error, ValueError | http.client.InvalidURL):
        return HopelessError("a header or the address has a character that HTTP does not allow")
    if isinstance(error, TimeoutError):
        return RequestError("timed out")
    return RequestError(
        f"the connection failed: {getattr(error, 'strerror', None) or type(error).__name__}"
    )


@contextlib.contextmanager
def exchange(
    route: Route,
    method: str,
    target: str,
    headers: Mapping[str, str],
    timeout: float,
    body: Iterable[bytes | memoryview] = (),
) -> Iterator[http.client.HTTPResponse]:
    """`timeout` is seconds of silence. A body comes in small pieces, with its Content-Length."""
    connection = response = None
    if route.proxy and not route.is_secure:
        target, headers = f"http://{route.host}{target}", {**headers, **_proxy_headers(route.proxy)}
    try:
        connection = _take(route, timeout)
        connection.putrequest(method, target, skip_host=True)
        for name, value in {"host": route.host, "user-agent": "pyshard", **headers}.items():
            connection.putheader(name, value)
        connection.endheaders()
        is_sent = False
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):  # it may have refused already
            for piece in body:
                connection.sock.sendall(piece)
            is_sent = True
        response = connection.getresponse()
        yield response
        if response.length is not None and response.length <= 1 << 16:
            response.read()
        pool = _idle.setdefault(route, deque())
        if is_sent and response.isclosed() and connection.sock and len(pool) < MAX_IDLE:
            pool.append((connection, time.monotonic()))
            connection = None
    except PyshardError:
        raise
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise _failure(error) from None
    finally:
        if response:
            response.close()
        if connection:
            connection.close()
