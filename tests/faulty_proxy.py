"""A loopback proxy in front of a real server, which lets a test lose, delay or change requests.

A hook gets each Request. It returns a Reply, DROP to end the connection, or None to pass the
request on, which it can also do itself with `request.send()`, at once or much later.
"""

import contextlib
import dataclasses
import http.client
import http.server
import socket
import threading
import time
from urllib.parse import unquote, urlsplit

DROP = object()


@dataclasses.dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = dataclasses.field(default_factory=dict)
    is_chunked: bool = False


def s3_error(status, code, **headers):
    return Reply(status, f"<Error><Code>{code}</Code></Error>".encode(), headers)


@dataclasses.dataclass
class Request:
    upstream: str
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def is_completion(self):
        return self.method == "POST" and "uploadId" in self.target

    def changes(self, ending):
        """Whether it stores or deletes the object whose key ends so."""
        is_plain = self.method in ("PUT", "DELETE") and "uploadId" not in self.target
        return self.path.endswith(ending) and (is_plain or self.is_completion)

    def send(self):
        with contextlib.closing(http.client.HTTPConnection(self.upstream)) as connection:
            connection.request(self.method, self.target, self.body or None, self.headers)
            response = connection.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            return Reply(response.status, response.read(), headers)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _body(self):
        left, pieces = int(self.headers.get("content-length", 0)), []
        while left and (piece := self.rfile.read(min(left, 1 << 16))):
            pieces.append(piece)
            left -= len(piece)
            time.sleep(len(piece) / self.server.bytes_a_second if self.server.bytes_a_second else 0)
        return b"".join(pieces)

    def do_GET(self):
        proxy, headers = self.server, {n.lower(): v for n, v in self.headers.items()}
        request = Request(proxy.upstream, self.command, self.path, headers, self._body())
        proxy.log.append(request)
        reply = (proxy.hook and proxy.hook(request)) or request.send()
        if reply is DROP:
            self.close_connection = True
            return
        proxy.sizes.append(len(request.body) + len(reply.body))
        headers, body = reply.headers.copy(), reply.body
        for name in ("connection", "transfer-encoding"):
            headers.pop(name, None)
        if self.command == "HEAD":
            body = b""
        elif reply.is_chunked:
            headers.pop("content-length", None)
            headers["transfer-encoding"] = "chunked"
            body = b"%x\r\n%s\r\n" % (len(body), body) * bool(body) + b"0\r\n\r\n"
        else:
            headers["content-length"] = len(body)
        self.send_response_only(reply.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET


class Proxy(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, upstream, hook=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.hook = urlsplit(upstream).netloc, hook
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.log, self.sizes, self.bytes_a_second = [], [], 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def slow_down(self, bytes_a_second):
        """Of uploads. With small buffers, the sender notices."""
        self.bytes_a_second = bytes_a_second
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 10)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)

    def once(self, matches, fault):
        """Gives the next matching request to `fault`. Returns a list that then holds it."""
        caught, earlier, lock = [], self.hook, threading.Lock()

        def hook(request):
            if matches(request) and lock.acquire(blocking=False):
                caught.append(request)
                return fault(request)
            return earlier and earlier(request)

        self.hook = hook
        return caught
