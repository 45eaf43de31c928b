"""A loopback HTTP server for a folder, with injected delay and faults, and a log of requests.

Tests run it on a thread with `serve`. Benchmarks use `serve_in_process`, to keep it off their GIL.
"""

import asyncio
import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import threading
import time
import urllib.request
from email.utils import formatdate
from urllib.parse import unquote, urlsplit


@dataclasses.dataclass
class Request:
    method: str
    path: str
    query: str
    headers: dict
    status: int = 0
    size: int = 0


@dataclasses.dataclass
class Server:
    root: str
    delay: float = 0  # seconds for each request
    bandwidth: float = 0  # bytes a second, shared by all requests
    etags: str | None = "strong"  # or "weak", or "unchecked", which ignores If-Match
    last_modified: bool = True
    clock_error: float = 0  # seconds
    ranges: str | None = "all"  # or "no-suffix", which answers a suffix with 416
    # Called with each Request. It may return a status, "reset", "short" or "stall".
    hook: object = None
    log: list = dataclasses.field(default_factory=list)
    url: str = ""
    _link_free: float = 0

    def _answer(self, request):
        try:
            with open(os.path.join(self.root, request.path), "rb") as file:
                return self._answer_from(file, request.headers)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return 404, {}, b""

    def _answer_from(self, file, asked):
        info = os.fstat(file.fileno())
        size, headers = info.st_size, {}
        if self.last_modified:
            headers["Last-Modified"] = formatdate(info.st_mtime, usegmt=True)
        if self.etags:
            strong = f'"{info.st_ino:x}.{info.st_mtime_ns:x}.{size:x}"'
            etag = headers["ETag"] = f'W/"{size}"' if self.etags == "weak" else strong
            if self.etags != "unchecked" and asked.get("if-match", strong) != strong:
                return 412, {}, b""
            if asked.get("if-none-match") == etag:
                return 304, headers, b""
        if not self.ranges or "range" not in asked:
            return 200, headers, file.read()
        first, _, last = asked["range"].removeprefix("bytes=").partition("-")
        start = int(first) if first else max(size - int(last), 0)
        stop = min(int(last) + 1, size) if first and last else size
        if start >= stop or (not first and self.ranges == "no-suffix"):
            return 416, {}, b""
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        file.seek(start)
        return 206, headers, file.read(stop - start)

    async def _respond(self, request, writer):
        """Returns whether the connection stays open."""
        loop = asyncio.get_running_loop()
        ready, fault = loop.time() + self.delay, None
        if request.path == ".totals":
            totals = [len(self.log), sum(each.size for each in self.log)]
            status, headers, body, ready = 200, {}, json.dumps(totals).encode(), 0
        else:
            self.log.append(request)
            fault = self.hook and self.hook(request)
            status, headers, body = (
                (fault, {}, b"") if isinstance(fault, int) else self._answer(request)
            )
        if fault == "stall":
            await asyncio.sleep(5)
        if fault in ("reset", "stall"):
            return False
        headers["Content-Length"] = len(body)
        headers["Date"] = formatdate(time.time() + self.clock_error, usegmt=True)
        body = b"" if request.method == "HEAD" else body
        request.status, request.size = status, len(body)
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        head = f"HTTP/1.1 {status} X\r\n{head}\r\n".encode()
        body = body[: len(body) // 2] if fault == "short" else body
        for at in range(0, len(body) or 1, 256 << 10):
            piece = body[at : at + (256 << 10)]
            if self.bandwidth and ready:
                ready = self._link_free = max(ready, self._link_free) + len(piece) / self.bandwidth
            if ready > loop.time():
                await asyncio.sleep(ready - loop.time())
            writer.write(piece if at else head + piece)
            await writer.drain()
        return fault != "short"

    async def _connection(self, reader, writer):
        quiet = (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError)
        with contextlib.suppress(*quiet), contextlib.closing(writer):
            while True:
                line, *fields = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
                method, target, _ = line.split(" ")
                headers = {n.lower(): v.strip() for n, _, v in (f.partition(":") for f in fields)}
                parts = urlsplit(target)
                request = Request(method, unquote(parts.path).lstrip("/"), parts.query, headers)
                if not await self._respond(request, writer):
                    return

    async def _run(self, started):
        listener = await asyncio.start_server(self._connection, "127.0.0.1", 0, backlog=1024)
        self.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        stopped, loop = asyncio.Event(), asyncio.get_running_loop()
        self._stop = lambda: loop.call_soon_threadsafe(stopped.set)
        started()
        await stopped.wait()
        listener.close()


@contextlib.contextmanager
def serve(root, **behaviour):
    server, started = Server(str(root), **behaviour), threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(server._run(started.set)), daemon=True)
    thread.start()
    assert started.wait(30)
    try:
        yield server
    finally:
        server._stop()
        thread.join()


@dataclasses.dataclass
class ServerProcess:
    url: str

    def totals(self):
        """The requests and body bytes served so far."""
        with urllib.request.urlopen(f"{self.url}/.totals") as response:
            return tuple(json.load(response))


@contextlib.contextmanager
def serve_in_process(root, **behaviour):
    command = [sys.executable, __file__, json.dumps({"root": str(root), **behaviour})]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield ServerProcess(process.stdout.readline().strip())
        finally:
            process.kill()


if __name__ == "__main__":
    _server = Server(**json.loads(sys.argv[1]))
    asyncio.run(_server._run(lambda: print(_server.url, flush=True)))
