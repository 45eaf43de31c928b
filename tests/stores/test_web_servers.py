"""nginx, also with TLS, and changed by a proxy into the other servers that there are."""

import gzip
import os
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import real_servers
from buckets import in_worker
from dask.base import tokenize
from faulty_proxy import Proxy, Reply

import pyshard

DATA = np.random.default_rng(0).integers(1, 256, (512, 512), "u1")
KEY = np.s_[30:400, 70]
ODD = "a b+c%41#?&ü"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    layout = {"data": DATA, "chunks": (64, 64), "compressors": None}
    for name in ("end", "start"):
        pyshard.create_array(folder / name, shards=DATA.shape, index_location=name, **layout)
    pyshard.create_array(folder / "v2", zarr_format=2, **layout)
    pyshard.create_array(folder / ODD, **layout)
    for file in folder.rglob("*"):
        os.utime(file, (10**9, 10**9))
    return folder


@pytest.fixture(scope="module")
def nginx(root, tmp_path_factory):
    with real_servers.nginx(tmp_path_factory.mktemp("nginx"), root) as url:
        yield url


@pytest.fixture
def proxy(nginx):
    with Proxy(nginx) as running:
        yield running


def gzipped(request):
    """As a file that was uploaded so, whose ranges are of the compressed bytes."""
    wanted = request.headers.pop("range", None)
    reply = request.send()
    if reply.status == 200:
        reply.body, reply.headers["content-encoding"] = gzip.compress(reply.body, 1), "gzip"
        if wanted:
            reply.headers["content-range"] = f"bytes 0-9/{len(reply.body)}"
            reply.status, reply.body = 206, reply.body[:10]
    return reply


def chunked(request):
    (reply := request.send()).is_chunked = True
    return reply


def unknown_size(request):
    reply = chunked(request)
    if "content-range" in reply.headers:
        reply.headers["content-range"] = re.sub(r"/\d+", "/*", reply.headers["content-range"])
    return reply


def no_head_or_suffix(request):
    if request.method == "HEAD":
        return Reply(405)
    return Reply(416) if "=-" in request.headers.get("range", "") else None


def short_ranges(request):
    if found := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", "")):
        request.headers["range"] = f"bytes={found[1]}-{min(int(found[2]), int(found[1]) + 2999)}"


def one_range_only(request):
    if "," in request.headers.get("range", ""):
        del request.headers["range"]


def redirecting(request):
    if not request.target.startswith("/moved"):
        return Reply(302, b"see there", {"location": f"/moved{request.target}"})
    request.target = request.target.removeprefix("/moved")


@pytest.mark.parametrize("name", ["end", "start", "v2"])
@pytest.mark.parametrize(
    "hook",
    [gzipped, chunked, unknown_size, no_head_or_suffix, short_ranges, one_range_only, redirecting],
)
def test_servers_as_they_are(proxy, hook, name):
    proxy.hook = hook
    array = pyshard.open_array(f"{proxy.url}/{name}")
    for _ in range(2):
        assert np.array_equal(array[KEY], DATA[KEY])
    assert array.store.version("0.0" if name == "v2" else "c/0/0")
    assert array.store.version("absent") is None


def test_nginx_gives_many_ranges_in_one_reply(proxy):
    array = pyshard.open_array(f"{proxy.url}/end")
    array[0, 0]
    array.store.stats.reset()
    assert np.array_equal(array[:, 200], DATA[:, 200])
    assert array.store.stats.requests == 1 and array.store.stats.bytes_read <= 8 * 4096


@pytest.mark.parametrize(
    "damage", [lambda body: body[:-3000], lambda body: body.replace(b"s 4", b"s 5")]
)
def test_a_damaged_reply_to_many_ranges_is_not_used(proxy, damage):
    def hook(request):
        reply = request.send()
        reply.body = damage(reply.body) if "," in request.headers.get("range", "") else reply.body
        return reply

    proxy.hook = hook
    assert np.array_equal(pyshard.open_array(f"{proxy.url}/end")[KEY], DATA[KEY])


def test_odd_characters_in_a_key(proxy):
    assert np.array_equal(pyshard.open_array(proxy.url, path=ODD)[KEY], DATA[KEY])
    assert pyshard.open_array(f"{proxy.url}/a b+c%2541%23%3F&ü").shape == DATA.shape
    assert not any("+" in request.target for request in proxy.log)


def test_a_403_hides_absent_documents_but_is_never_the_fill_value(proxy):
    proxy.hook = lambda request: Reply(403) if request.send().status == 404 else None
    array = pyshard.open_array(f"{proxy.url}/v2")
    assert array[0, 0] == DATA[0, 0] and dict(array.attrs) == {}
    with pytest.raises(pyshard.StoreError, match="zarr.json: 403"):
        pyshard.open(f"{proxy.url}/absent")
    proxy.hook = lambda request: request.path.endswith(("0.1", ".zattrs")) and Reply(403)
    for read in (lambda a: a[0, 64], lambda a: dict(a.attrs)):
        with pytest.raises(pyshard.StoreError, match="403"):
            read(pyshard.open_array(f"{proxy.url}/v2"))


def test_a_redirect_takes_no_credentials_elsewhere_and_ends(nginx, proxy):
    with Proxy(nginx, lambda r: Reply(307, b"", {"location": proxy.url + r.target})) as first:
        url = first.url.replace("//", "//user:secret@") + "/end"
        assert (
            pyshard.open_array(url, storage_options={"headers": {"X-Key": "k"}})[0, 0] == DATA[0, 0]
        )
        assert {"authorization", "x-key"} <= first.log[0].headers.keys()
        assert not any({"authorization", "x-key"} & request.headers.keys() for request in proxy.log)
    for location, cause in (("/again", "more than 10"), ("file:///a", "no http")):
        proxy.hook = lambda _, location=location: Reply(301, b"", {"location": location})
        with pytest.raises(pyshard.StoreError, match=cause):
            pyshard.open_array(proxy.url)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(200, gzip.compress(b"{}")[:-4], {"content-encoding": "gzip"}), "cut off"),
        (Reply(200, gzip.compress(bytes(16 << 20), 1), {"content-encoding": "gzip"}), "limit"),
        (Reply(200, b"x", {"content-encoding": "br"}), "'br'"),
        (Reply(206, b"x", {"content-range": "bytes 0-0/4096"}), "a part"),
        (Reply(204), "204"),
    ],
)
def test_a_senseless_reply_is_an_error(proxy, reply, cause):
    array = pyshard.open_array(f"{proxy.url}/v2", storage_options={"retries": 0})
    proxy.hook = lambda _: reply
    with pytest.raises(pyshard.PyshardError, match=f"0.0: .*{cause}"):
        array[0, 0]


def test_retry_after_is_obeyed(proxy):
    times = []
    proxy.hook = lambda _: times.append(time.monotonic())
    proxy.once(lambda _: True, lambda _: Reply(429, b"", {"retry-after": "1"}))
    began = time.monotonic()
    pyshard.open_array(f"{proxy.url}/end")
    assert times[0] >= began + 1


def test_the_environments_proxy_is_used(nginx, proxy, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:word@"))
    assert pyshard.open_array(f"{nginx}/end")[0, 0] == DATA[0, 0]
    assert proxy.log[0].target == f"{nginx}/end/zarr.json"
    assert proxy.log[0].headers["proxy-authorization"] == "Basic bWU6d29yZA=="


def test_dask_tokens_tell_queries_and_headers_apart(nginx):
    def token(query, **headers):
        return tokenize(
            pyshard.open_array(f"{nginx}/end{query}", storage_options={"headers": headers})
        )

    assert token("?v=1") == token("?v=1")
    assert len({token(""), token("?v=1"), token("?v=2"), token("", v="1")}) == 4


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_https_trusts_only_its_authorities_and_survives_a_fork(root, tmp_path, monkeypatch):
    def certify(name, *more):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", f"{name}.key"]
        command = ["req", "-x509", "-nodes", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem"]
        subprocess.run([real_servers.program("openssl"), *command, *more], cwd=tmp_path, check=True)

    certify("ca", "-addext", "keyUsage=keyCertSign")
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    certify("server", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    tls = f" ssl; ssl_certificate {tmp_path}/server.pem; ssl_certificate_key {tmp_path}/server.key"
    with real_servers.nginx(tmp_path, root, tls) as plain:
        url = plain.replace("http:", "https:")
        with pytest.raises(pyshard.StoreError, match="certificate is not trusted"):
            pyshard.open_array(f"{url}/end")
        options = {"endpoint": url, "anonymous": True, "verify": str(tmp_path / "ca.pem")}
        assert pyshard.open_array("s3://end", storage_options=options)[0, 0] == DATA[0, 0]
        for place, more in ((f"{url}/end", {}), ("s3://end", options)):
            lax = pyshard.open_array(place, storage_options=more | {"verify": False})
            assert lax[0, 0] == DATA[0, 0]
            with pytest.raises(pyshard.StoreError, match="certificate is not trusted"):
                pyshard.open_array(place, storage_options=more | {"verify": True})
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        array = pyshard.open_array(f"{url}/end")
        assert np.array_equal(array[KEY], DATA[KEY])
        assert np.array_equal(in_worker("fork", array.read), DATA)
        assert np.array_equal(array[...], DATA)


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (b"HTTP/1.1 103 Hints\r\nContent-Length: 9\r\n\r\nHTTP/1.0 200\n\nabc", b"abc"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\ncontent-length: 2\r\n\r\nabc", b"ab"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\ncontent-length: 3\r\n\r\nabc", "failed"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\nabc", "failed"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n", "failed"),
        (b"HTTP/1.1 200 OK\r\nContent-Le", "closed"),
        (b"HTTP/1.1 200 OK\r\n" + b"a: b\r\n" * 999, "failed"),
        (b"SSH-2.0\r\n\r\n", "failed"),
    ],
)
def test_odd_and_broken_framing(answer, outcome):
    def serve():
        with listener.accept()[0] as connection:
            connection.recv(9999)
            connection.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        pool.submit(serve)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        store = pyshard.stores.resolve(url, "", {"retries": 0})
        if isinstance(outcome, bytes):
            assert bytes(store.get("key").data) == outcome
        else:
            with pytest.raises(pyshard.StoreError, match=outcome):
                store.get("key")


def test_a_header_cannot_smuggle_another(proxy):
    with pytest.raises(pyshard.StoreError, match="does not allow") as failure:
        pyshard.open_array(proxy.url, storage_options={"headers": {"a": "secret\nb: c"}})
    assert not proxy.log and "secret" not in str(failure.value)
