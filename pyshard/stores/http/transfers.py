"""One HTTP request on one of libcurl's easy handles: its options, its reply and its failures."""

from __future__ import annotations

import contextlib
import http
import os
import re
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from pyshard import errands
from pyshard._native import system
from pyshard.stores.http import buffers
from pyshard.stores.network.failures import HopelessError, RequestError, UnsentError

IDLE_SECONDS = 15  # S3 closes a connection after about 20
MAX_HEAD_LINES = 256  # libcurl bounds their bytes
MAX_ERROR_BYTES = 64 << 10  # of the body of any reply but a success
MAX_UNDECLARED_BYTES = 8 << 30  # of a body with no length, which might never end
RECEIVE_BYTES = 512 << 10
UNSENT_BYTES = 128 << 10
PHRASES = {status.value: status.phrase for status in http.HTTPStatus}

_TCP_NOTSENT_LOWAT = 0x201 if sys.platform == "darwin" else 25  # some builds of Python lack it
_SUPPRESS_CONNECT_HEADERS = 265  # libcurl's option, for which pycurl has no name
_REVOKE_BEST_EFFORT = 8  # likewise. Windows would refuse an authority that lists no revocations.
_USUAL_HEADERS = {"user-agent": "pyshard", "accept-encoding": "identity"}
_UNWANTED_HEADERS = [b"Accept:", b"Expect:"]  # which libcurl would add
_SAFE_HEAD = re.compile(r"[!-~]+(?:\n[!-9<-~]+: [\t -~\x80-\xff]*)*")
_UNSAFE = "a header or the address has a character that HTTP does not allow"
_BLANK = (b"\r\n", b"\n")
_NOTHING = memoryview(b"")


class UntrustedError(HopelessError):
    """No authority vouches for the server, so nothing was sent."""


class Trust(NamedTuple):
    """Where the certificate authorities are."""

    file: str | None
    folder: str | None


class Route(NamedTuple):
    """The way to one server."""

    is_secure: bool
    host: str  # with its port
    proxy: str  # its host and port, if there is one
    proxy_login: str
    trust: Trust | None  # None takes any certificate

    def __repr__(self) -> str:
        return f"<route to {self.host}>"


class Request(NamedTuple):
    route: Route
    method: str
    target: str
    headers: Mapping[str, str | bytes]
    timeout: float  # seconds of silence
    limit: int | None = MAX_ERROR_BYTES  # of the reply's body
    body: Iterable[bytes | memoryview] = ()  # in small pieces, with a Content-Length in `headers`

    @property
    def url(self) -> str:
        return f"{'https' if self.route.is_secure else 'http'}://{self.route.host}{self.target}"

    def __repr__(self) -> str:
        return f"<{self.method} to {self.route.host}>"


class Response:
    """A reply whose head is complete. `replies.read_body` gives its body."""

    body = _NOTHING
    excess = 0  # the size at which the body was given up, if it was too large
    failure: RequestError | None = None  # why else the body is incomplete
    latency = 0.0  # seconds until its first byte

    def __init__(self, lines: list[bytes], method: str) -> None:
        self.status = int(lines[0].split()[1][:3])
        self.headers: dict[str, str] = {}  # with names in lower case
        headers = self.headers
        for line in lines[1:]:
            name, _, value = line.decode("latin-1").partition(":")
            name, value = name.lower(), value.strip()
            if headers.setdefault(name, value) != value:
                headers[name] += f", {value}"
        length = None if "transfer-encoding" in headers else headers.get("content-length")
        if method == "HEAD" or self.status in (204, 304):
            length = "0"
        if len(lines) > MAX_HEAD_LINES or not (length is None or length.isdecimal()):
            raise ValueError
        self.length = None if length is None else int(length)


class Transfer:
    """A request on its way. `done` is called once, on any thread, and must not block."""

    response: Response | None = None
    error: Exception | None = None
    is_over = is_cancelled = False

    def __init__(self, request: Request, done: Callable[[], object]) -> None:
        self.request, self.done, self._errand = request, done, errands.current()
        route, self.url = request.route, request.url
        lines = [
            f"{name}: {value.decode('latin-1') if isinstance(value, bytes) else value}"
            for name, value in {"host": route.host, **_USUAL_HEADERS, **request.headers}.items()
        ]
        text = "\n".join([self.url, *lines])
        if text.count("\n") != len(lines) or not _SAFE_HEAD.fullmatch(text):
            raise HopelessError(_UNSAFE)
        self.lines = [_spelled(line) for line in lines] + _UNWANTED_HEADERS

    @property
    def is_unwanted(self) -> bool:
        errand = self._errand
        return self.is_cancelled or bool(errand and not errand.is_write and errand.is_stopped)


def _spelled(line: str) -> bytes:
    """libcurl leaves out a header with no value, unless it ends in a semicolon."""
    name, _, value = line.partition(":")
    return (line if value.strip() else f"{name};").encode("latin-1")


class Handle:
    """Makes one transfer after another. Its callbacks must not raise: pycurl would print that."""

    def __init__(self, sockets: dict[int, int]) -> None:
        """It notes the inode of each socket that it opens in `sockets`."""
        import pycurl

        self._curl, self._sockets = pycurl, sockets
        self.easy = easy = pycurl.Curl()
        self.route: Route | None = None
        self._lines: list[bytes] = []
        self._clear()
        easy.setopt(pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS)
        easy.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
        easy.setopt(pycurl.NETRC, pycurl.NETRC_IGNORED)
        easy.setopt(pycurl.NOPROXY, "")  # the route has decided
        easy.setopt(_SUPPRESS_CONNECT_HEADERS, 1)  # a proxy's reply must not pass for the server's
        easy.setopt(pycurl.SSL_OPTIONS, _REVOKE_BEST_EFFORT)
        easy.setopt(pycurl.NOSIGNAL, True)
        easy.setopt(pycurl.PATH_AS_IS, True)
        easy.setopt(pycurl.MAXAGE_CONN, IDLE_SECONDS)
        easy.setopt(pycurl.BUFFERSIZE, RECEIVE_BYTES)
        easy.setopt(pycurl.SOCKOPTFUNCTION, self._on_socket)
        easy.setopt(pycurl.PREREQFUNCTION, self._on_connection)
        easy.setopt(pycurl.READFUNCTION, self._give)
        easy.setopt(pycurl.HEADERFUNCTION, self._lines.append)
        easy.setopt(pycurl.WRITEFUNCTION, self._take, use_memoryview=True)

    def _clear(self) -> None:
        self._lines.clear()
        self._response: Response | None = None
        self._error: Exception | None = None
        self._pieces: Iterator[bytes | memoryview] = iter(())
        self._piece = self._buffer = _NOTHING
        self._growing = bytearray()  # takes a body with no length
        self._room = self._sends = self._given = self._taken = 0

    def begin(self, transfer: Transfer, route: Route) -> None:
        curl, setopt, request = self._curl, self.easy.setopt, transfer.request
        self.transfer, self._heard = transfer, (time.monotonic(), 0)
        if route != self.route:
            self._follow(route)
        setopt(curl.URL, transfer.url)
        setopt(curl.HTTPHEADER, transfer.lines)
        setopt(curl.HTTPGET, True)  # which undoes the next two
        if request.method == "HEAD":
            setopt(curl.NOBODY, True)
        elif request.method in ("PUT", "POST"):
            setopt(curl.UPLOAD, True)
            setopt(curl.INFILESIZE_LARGE, int(request.headers["content-length"]))
            self._pieces = iter(request.body)
        setopt(curl.CUSTOMREQUEST, request.method)

    def _follow(self, route: Route) -> None:
        curl, setopt, self.route = self._curl, self.easy.setopt, None
        setopt(curl.PROXY, route.proxy and f"http://{route.proxy}")
        login = f"Proxy-Authorization: {route.proxy_login}" if route.proxy_login else None
        setopt(curl.PROXYHEADER, login and [login])
        setopt(curl.SSL_VERIFYPEER, 1 if route.trust else 0)
        setopt(curl.SSL_VERIFYHOST, 2 if route.trust else 0)
        file, folder = route.trust or (None, None)
        setopt(curl.CAINFO, file and os.fsencode(file))
        if system.TAKES_FOLDERS_OF_AUTHORITIES:
            setopt(curl.CAPATH, folder and os.fsencode(folder))
        self.route = route

    def _on_socket(self, descriptor: int, _purpose: int) -> int:
        if not system.SOCKETS_ARE_FILES:
            return self._curl.SOCKOPT_OK
        # Megabytes could otherwise wait in the kernel, and their sending would look like silence.
        with contextlib.suppress(OSError):
            self._sockets[descriptor] = os.fstat(descriptor).st_ino
            os.set_inheritable(descriptor, False)
            borrowed = socket.socket(fileno=descriptor)
            try:
                borrowed.setblocking(False)
                borrowed.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, UNSENT_BYTES)
            finally:
                borrowed.detach()
        return self._curl.SOCKOPT_OK

    def _on_connection(self, *_addresses: object) -> int:
        """When a kept connection dies, libcurl sends the request again on another. That is refused
        here, since only the caller can tell whether the first has landed, or may yet land."""
        self._sends += 1
        return self._curl.PREREQFUNC_OK if self._sends == 1 else self._curl.PREREQFUNC_ABORT

    def _give(self, size: int) -> bytes | int:
        try:
            piece = self._piece or memoryview(next(self._pieces, b"")).cast("B")
        except Exception as error:
            self._error = error
            return self._curl.READFUNC_ABORT
        self._piece = piece[size:]
        self._given += 1
        return bytes(piece[:size])

    def _take(self, piece: memoryview) -> int | None:
        start = self._taken
        stop = self._taken = start + len(piece)
        if stop > self._room:
            return None if self._take_slowly(piece, start, stop) else 0
        self._buffer[start:stop] = piece
        return None

    def _take_slowly(self, piece: memoryview, start: int, stop: int) -> bool:
        """For the first piece, and for all of a body with no length. False gives it up."""
        if (response := self._head()) is None:
            return False
        limit = self.transfer.request.limit if response.status < 300 else MAX_ERROR_BYTES
        size = stop if response.length is None else response.length
        if limit is None:
            limit = MAX_UNDECLARED_BYTES if response.length is None else size
        with contextlib.suppress(MemoryError, ValueError):
            if size <= limit:
                if response.length is None:
                    self._growing += piece
                else:
                    self._buffer, self._room = buffers.take(size), size
                    self._buffer[start:stop] = piece
                return True
        response.excess = size
        return False

    def _head(self) -> Response | None:
        lines, start = self._lines, 0
        if self._response is None:
            try:
                for stop, line in enumerate(lines):
                    if line in _BLANK:
                        response = Response(lines[start:stop], self.transfer.request.method)
                        if response.status >= 200:  # or it is an interim answer
                            self._response = response
                            break
                        start = stop + 1
            except (ValueError, IndexError):
                self._error = RequestError("the connection failed: its answer is not valid HTTP")
        return self._response

    def is_silent(self, now: float) -> bool:
        progress = self._sends + self._given + self._taken + len(self._lines)
        if progress != self._heard[1]:
            self._heard = now, progress
        return now - self._heard[0] > self.transfer.request.timeout

    def end(self, code: int, words: str = "") -> Transfer:
        """Gives the transfer its outcome, from libcurl's."""
        transfer, response = self.transfer, self._head()
        if self._error or response is None:
            transfer.response, transfer.error = None, self._error or self._failure(code, words)
        else:
            transfer.response, transfer.error = response, None
            response.latency = self.easy.getinfo(self._curl.STARTTRANSFER_TIME)
            if code or response.length not in (None, self._taken):
                response.failure = self._failure(code, words)
            else:
                response.body = self._buffer if self._room else memoryview(self._growing)
        del self.transfer
        self._clear()
        return transfer

    def _failure(self, code: int, words: str) -> RequestError:
        """libcurl's own words can quote a URL or a proxy, and so a secret."""
        curl, kind = self._curl, RequestError if self._sends else UnsentError
        if code == curl.E_OPERATION_TIMEDOUT:
            return kind("timed out")
        if self._sends > 1 or (self._sends and code in (curl.E_OK, curl.E_GOT_NOTHING)):
            return kind("the connection failed: it was closed ahead of an answer")
        if code == curl.E_PEER_FAILED_VERIFICATION:  # these words are about the certificate
            return UntrustedError(f"its certificate is not trusted: {words}")
        if code == curl.E_SSL_CACERT_BADFILE:
            return UntrustedError("the file of certificate authorities cannot be read")
        if code == curl.E_URL_MALFORMAT:
            return HopelessError(_UNSAFE)
        if not self._sends and (status := self.easy.getinfo(curl.HTTP_CONNECTCODE)) >= 300:
            # It gets no status, which would pass for the server's.
            kind = UnsentError if RequestError("", status).is_transient else HopelessError
            return kind(f"the proxy answered {status} {PHRASES.get(status, 'Unknown')}")
        cause = curl.easy_strerror(code)
        if code in (curl.E_COULDNT_CONNECT, curl.E_SEND_ERROR, curl.E_RECV_ERROR):
            number = self.easy.getinfo(curl.OS_ERRNO)
            cause = system.socket_error_text(number) if number else cause
        is_proxys = not self._sends and self.transfer.request.route.proxy
        return kind(f"the connection {'through the proxy ' if is_proxys else ''}failed: {cause}")
