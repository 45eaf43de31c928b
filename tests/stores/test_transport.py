"""What pyshard promises of a request, and libcurl would not keep by itself."""

import contextlib
import select
import shutil
import socket
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import pytest
import real_servers
from faulty_proxy import DROP, Proxy, Reply, _Handler
from http_server import serve

import pyshard
from pyshard import threads
from pyshard.stores import resolve
from pyshard.stores.http import buffers, connections, multi
from pyshard.stores.http.transfers import Request
from pyshard.stores.network.failures import RequestError

DATA = np.arange(1, 301, dtype="i4")
KEYS = {"access_key_id": "dummy", "secret_access_key": "dummy-secret"}


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site") / "a"
    pyshard.create_array(folder, data=DATA, chunks=(1,), shards=None)
    return folder


@pytest.fixture(scope="module")
def tls(root, tmp_path_factory):
    """An address, and a folder with its authority in "ca.pem" and "hashed", and an "other.pem"."""
    folder, openssl = tmp_path_factory.mktemp("tls"), real_servers.program("openssl")

    def certify(name, *more):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", f"{name}.key"]
        command = ["req", "-x509", "-nodes", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem"]
        subprocess.run([openssl, *command, *more], cwd=folder, check=True, capture_output=True)

    for name in ("ca", "other"):
        certify(name, "-addext", "keyUsage=keyCertSign")
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    certify("server", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    for name in ("hashed", "empty"):
        (folder / name).mkdir()
    shutil.copy(folder / "ca.pem", folder / "hashed")
    subprocess.run([openssl, "rehash", folder / "hashed"], check=True)
    more = f" ssl; ssl_certificate {folder}/server.pem; ssl_certificate_key {folder}/server.key"
    more += "; location = /connection { return 200 $connection; }"
    with real_servers.nginx(folder, root, f"{more} keepalive_requests 1000000") as url:
        yield url.replace("http:", "https:"), folder


def run_program(program, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def send(url, method="GET", body=b"", timeout=5):
    headers = {"content-length": str(len(body))} if method in ("PUT", "POST") else {}
    pieces = (body[at : at + (64 << 10)] for at in range(0, len(body), 64 << 10))
    route = connections.route_to(urlsplit(url))
    return connections.exchange(Request(route, method, "/key", headers, timeout, None, pieces))


@contextlib.contextmanager
def scripted(script):
    """A server that gives its one connection to `script`, once a request has begun."""

    def answer():
        with listener.accept()[0] as connection, contextlib.suppress(ConnectionError):
            connection.recv(999)
            script(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        pool.submit(answer)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


# Once


@pytest.mark.parametrize(
    ("method", "body"),
    [("PUT", b""), ("PUT", b"abc"), ("POST", b""), ("DELETE", b""), ("GET", b"")],
)
def test_a_request_is_not_sent_again_when_a_kept_connection_dies(method, body):
    with Proxy("", lambda _: Reply(200)) as server:
        send(server.url)
        server.once(lambda _: True, lambda _: DROP)
        with pytest.raises(RequestError) as failure:
            send(server.url, method, body)
        assert failure.value.may_land_later and len(server.log) == 2
        assert send(server.url, method, body).status == 200
        assert (server.log[-1].method, server.log[-1].body) == (method, body)


def test_a_request_that_found_no_server_cannot_have_landed():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(RequestError, match="refused|timed out") as failure:
            send(f"http://127.0.0.1:{deaf.getsockname()[1]}", "PUT", b"abc", 0.5)
    assert failure.value.is_transient and not failure.value.may_have_landed


def test_a_refusal_is_heard_in_the_middle_of_an_upload():
    refusal = b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n"
    with scripted(lambda connection: connection.sendall(refusal)) as url:
        assert send(url, "PUT", bytes(16 << 20)).status == 403


def test_a_body_that_cannot_be_read_raises_its_own_error():
    def pieces():
        yield b"a"
        raise pyshard.StoreError("the disk")

    with scripted(lambda connection: connection.recv(9)) as url:
        route = connections.route_to(urlsplit(url))
        request = Request(route, "PUT", "/", {"content-length": "2"}, 5, body=pieces())
        with pytest.raises(pyshard.StoreError, match="the disk"):
            connections.exchange(request)


# Silence


def test_a_slow_reply_may_take_longer_than_the_timeout():
    def trickle(connection):
        for piece in [b"HTTP/1.1 200 OK\r\n", b"Content-Length: 8\r\n\r\n", *[b"x"] * 8]:
            connection.sendall(piece)
            time.sleep(0.1)

    with scripted(trickle) as url:
        assert bytes(send(url, timeout=0.6).body) == b"x" * 8


@pytest.mark.parametrize("size", [0, 32 << 20], ids=["a reply", "an upload"])
def test_silence_ends_a_request(size):
    ended = threading.Event()
    with scripted(lambda _: ended.wait(60)) as url:
        with pytest.raises(RequestError, match="timed out") as failure:
            send(url, "PUT", bytes(size), 0.2)
        ended.set()
    assert failure.value.may_land_later


# Certificates


@pytest.mark.parametrize(
    ("verify", "file", "folder", "is_trusted"),
    [
        ("ca.pem", "other.pem", "empty", True),
        ("hashed", "other.pem", "empty", True),
        (False, "other.pem", "empty", True),
        ("other.pem", "ca.pem", "hashed", False),
        ("empty", "ca.pem", "hashed", False),
        (None, "ca.pem", "empty", True),
        (None, "other.pem", "hashed", True),
        (None, "absent", "hashed", True),
        (None, "other.pem", "empty", False),
        (None, "absent", "absent", False),
    ],
)
def test_whose_certificates_are_trusted(tls, monkeypatch, verify, file, folder, is_trusted):
    url, place = tls
    monkeypatch.setenv("SSL_CERT_FILE", str(place / file))
    monkeypatch.setenv("SSL_CERT_DIR", str(place / folder))
    options = {"verify": verify and place / verify}
    if is_trusted:
        assert np.array_equal(pyshard.open_array(url, storage_options=options)[:9], DATA[:9])
    else:
        with pytest.raises(pyshard.StoreError, match="certificate"):
            pyshard.open_array(url, storage_options=options)


def test_a_certificate_must_be_for_the_host(tls):
    url, options = tls[0].replace("127.0.0.1", "localhost"), {"verify": tls[1] / "ca.pem"}
    with pytest.raises(pyshard.StoreError, match="not trusted.*localhost"):
        pyshard.open_array(url, storage_options=options)


# Proxies and secrets


class Tunnel(_Handler):
    def do_CONNECT(self):
        self.server.log.append(dict(self.headers))
        if self.headers["proxy-authorization"] != "Basic bWU6c2VzYW1l":
            return self.send_error(407 if self.headers["proxy-authorization"] else 404)
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.send_response(200)
            self.end_headers()
            other = {far: self.connection, self.connection: far}
            while (ready := select.select(list(other), [], [], 1)[0]) and (
                data := ready[0].recv(1 << 16)
            ):
                other[ready[0]].sendall(data)


def test_https_through_a_proxy(tls, monkeypatch):
    options = {"verify": tls[1] / "ca.pem", "headers": {"x-key": "abracadabra"}}
    with Proxy("") as proxy:
        proxy.RequestHandlerClass, proxy.daemon_threads = Tunnel, True
        monkeypatch.setenv("https_proxy", proxy.url.replace("//", "//me:hunter2@"))
        url = f"{tls[0]}/?token=mellon"
        with pytest.raises(pyshard.StoreError, match="proxy answered 407") as failure:
            pyshard.open_array(url, storage_options=options)
        shown = "".join(traceback.format_exception(failure.value))
        assert not any(secret in shown for secret in ("hunter2", "mellon", "abracadabra"))

        monkeypatch.setenv("https_proxy", proxy.url)
        with pytest.raises(pyshard.StoreError, match="proxy answered 404"):  # which is no absence
            resolve(tls[0], "", options).get("c/0")

        monkeypatch.setenv("https_proxy", proxy.url.replace("//", "//me:sesame@"))
        with pytest.raises(pyshard.StoreError, match="not trusted"):
            resolve(tls[0]).get("c/0")
        assert pyshard.open_array(tls[0], storage_options=options)[7] == DATA[7]
        assert "abracadabra" not in str(proxy.log) and len(proxy.log) > 1

        proxy.log.clear()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert pyshard.open_array(tls[0], storage_options=options)[7] == DATA[7]
        assert not proxy.log


def test_a_proxy_that_is_down_is_named_without_its_password(root, monkeypatch):
    with socket.socket() as deaf, serve(root) as server:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(pyshard.StoreError, match="proxy|timed out") as failure:
            pyshard.open_array(server.url, storage_options={"retries": 0, "timeout": 1})
        assert "hunter2" not in str(failure.value) and not server.log


def test_only_the_users_headers_are_sent(root, tmp_path, monkeypatch):
    (tmp_path / ".netrc").write_text("default login me password word\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    with serve(root) as server:
        pyshard.open_array(server.url, storage_options={"headers": {"x-empty": ""}})
    assert server.log[0].headers.keys() == {"host", "user-agent", "accept-encoding", "x-empty"}


@pytest.mark.parametrize("headers", [{"a": "b\r"}, {"a": "b\0c"}, {"a b": "c"}, {"a": "\u0100"}])
def test_a_header_that_http_does_not_allow_is_refused(root, headers):
    with serve(root) as server, pytest.raises(pyshard.StoreError, match="does not allow"):
        pyshard.open_array(server.url, storage_options={"headers": headers})
    assert not server.log


# Processes and threads

FORKS = """
import os, sys, threading, pyshard
array = pyshard.open_array(sys.argv[1], storage_options={"verify": sys.argv[2], "retries": 0})
connection = lambda: bytes(array.store.get("connection").data)

def fork():
    if not (child := os.fork()):
        assert connection() != first and array[:9].sum() == 45
        sys.exit()  # which takes the interpreter apart
    assert os.waitpid(child, 0)[1] == 0

first, _ = connection(), array[0]  # so that no fork comes in the middle of an import
fork()
assert connection() == first

def read_on():
    while not ended.is_set():
        assert array[:20].sum() == 210

ended, reader = threading.Event(), threading.Thread(target=read_on)
reader.start()
for _ in range(5):
    fork()
ended.set()
"""


def test_a_child_leaves_its_parents_connections_and_requests_alone(tls):
    run_program(FORKS, tls[0], tls[1] / "ca.pem")


EXITS = """
import atexit, sys, threading
atexit.register(lambda: print(array[1]))
import pyshard
array = pyshard.open_array(sys.argv[1], storage_options={"verify": sys.argv[2]})
threading.Thread(target=pyshard.open_array, args=[sys.argv[3]], daemon=True).start()
print(array[:].sum())
"""


def test_a_program_exits_while_a_request_hangs(tls):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert run_program(EXITS, tls[0], tls[1] / "ca.pem", url).split() == ["45150", "2"]


FEW_FILES = """
import os, resource, sys, pyshard
from concurrent.futures import ThreadPoolExecutor
assert "pycurl" not in sys.modules
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
read = lambda url: pyshard.open_array(url, storage_options={"retries": 0})[:150].sum()
print(*ThreadPoolExecutor(4).map(read, sys.argv[1:]))
files = [open(os.devnull) for _ in range(128)]
"""


def test_many_servers_within_256_open_files(root):
    with contextlib.ExitStack() as stack:
        urls = [stack.enter_context(serve(root, delay=0.03)).url for _ in range(4)]
        assert run_program(FEW_FILES, *urls).split() == ["11325"] * 4


def test_idle_connections_are_closed(monkeypatch):
    def answer(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        connection.settimeout(10)
        last.append(connection.recv(9))

    monkeypatch.setattr(multi, "IDLE_SECONDS", 0.05)
    last = []
    for _ in range(2):
        with scripted(answer) as url:
            assert send(url).status == 200
    assert last == [b"", b""]


def test_a_finalizer_on_the_transports_thread_can_make_a_request():
    def pieces():
        yield bytes(send(server.url).body)

    with Proxy("", lambda request: Reply(200, request.body or b"abc")) as server:
        route = connections.route_to(urlsplit(server.url))
        request = Request(route, "PUT", "/", {"content-length": "3"}, 5, body=pieces())
        assert bytes(connections.exchange(request).body) == b"abc"


@pytest.mark.parametrize("is_bucket", [False, True])
def test_a_read_takes_no_thread_for_each_request(root, monkeypatch, is_bucket):
    with serve(root.parent) as server:
        options = KEYS | {"endpoint": server.url} if is_bucket else {}
        store = resolve("s3://a" if is_bucket else f"{server.url}/a", "", options)
        array, started, start = pyshard.open_array(store), [], threads.start
        monkeypatch.setattr(threads, "start", lambda *given: started.append(start(*given)))
        server.log.clear()
        assert np.array_equal(array[:], DATA)
    assert len(started) <= 1 and len(server.log) == len(DATA) + 1  # with a look at the document


def test_a_buffer_is_used_again_only_when_no_view_of_it_is_left():
    buffers.release()
    size = buffers.REUSED_BYTES[0]
    held = np.frombuffer(buffers.take(size)[:9], "u1")[1:]
    assert not np.shares_memory(held, np.frombuffer(second := buffers.take(size), "u1"))
    address = held.ctypes.data - 1
    del held
    assert np.frombuffer(buffers.take(size), "u1").ctypes.data == address and len(second) == size
