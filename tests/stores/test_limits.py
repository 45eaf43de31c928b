"""A small shard cannot ask for endless work, whatever a server or a zip file makes of it."""

import bz2
import contextlib
import gzip
import http.server
import itertools
import json
import struct
import subprocess
import sys
import threading
import zipfile
import zlib

import numpy as np
import pytest
from faulty_proxy import Proxy, Reply
from http_server import serve

import pyshard
from pyshard.stores import resolve, zip_file
from pyshard.stores.s3 import bucket as s3_bucket

MIB = 1 << 20
KEYS = {"access_key_id": "dummy", "secret_access_key": "dummy-secret"}

CAPPED = """
import json, resource, sys
import fsspec, obstore.store, pyshard
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
place, options, jobs = json.loads(sys.argv[1])
for job in jobs:
    try:
        eval(job)
    except pyshard.PyshardError as error:
        assert "fit in memory" not in str(error), job
    else:
        sys.exit(f"not refused: {job}")
with open("/proc/self/status") as status:
    print(next(line.split()[1] for line in status if line.startswith("VmHWM")))
"""

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads its peak memory in /proc")


def assert_refused_cheaply(place, options, *jobs):
    command = [sys.executable, "-c", CAPPED, json.dumps([str(place), options, jobs])]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert not done.returncode, done.stderr
    assert int(done.stdout) < 600 << 10


@pytest.fixture
def folder(path):
    pyshard.create_array(path, data=np.arange(1, 257, dtype="i4"), chunks=(2,), shards=(8,))
    return path


@contextlib.contextmanager
def hostile(folder, status, headers, pieces):
    """Serves the array's document, and these for anything else."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            is_document, raw = self.path.endswith("zarr.json"), (folder / "zarr.json").read_bytes()
            self.send_response(200 if is_document else status)
            for name, value in ({"content-length": len(raw)} if is_document else headers).items():
                self.send_header(name, value)
            self.send_header("etag", '"1"')
            self.send_header("last-modified", self.date_time_string())
            self.end_headers()
            with contextlib.suppress(OSError):
                for piece in () if self.command == "HEAD" else [raw] if is_document else pieces():
                    self.wfile.write(piece)

        do_HEAD = do_GET

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def endless():
    return itertools.repeat(bytes(MIB))


def gzip_bomb():
    return itertools.repeat(gzip.compress(bytes(16 * MIB)), 256)


@on_linux
@pytest.mark.parametrize(
    ("status", "headers", "pieces"),
    [
        (200, {}, endless),
        (200, {"content-length": 1 << 40}, endless),
        (200, {"content-encoding": "gzip"}, gzip_bomb),
        (206, {"content-length": 1 << 40, "content-range": "bytes 0-67/68"}, endless),
    ],
    ids=["endless", "huge", "gzip", "longer than its range"],
)
def test_a_reply_far_larger_than_its_shard(folder, status, headers, pieces):
    with hostile(folder, status, headers, pieces) as url:
        bucket = "pyshard.open_array('s3://bucket/a', storage_options=options)"
        theirs = "obstore.store.HTTPStore(place, client_options={'allow_http': True})"
        assert_refused_cheaply(
            url,
            KEYS | {"endpoint": url, "retries": 0},
            "pyshard.open_array(place, storage_options={'retries': 0})[:]",
            f"{bucket}[0]",
            f"pyshard.open_array({theirs})[0]",
            "pyshard.open_array(fsspec.get_mapper(place))[0]",
            "pyshard.open_array(place + '/a.zip', storage_options={'retries': 0})",
        )


@pytest.mark.parametrize("status", [403, 404])
def test_an_endless_error_is_still_that_error(folder, status):
    with hostile(folder, status, {}, endless) as url:
        array = pyshard.open_array("s3://bucket/a", storage_options=KEYS | {"endpoint": url})
        with pytest.raises(pyshard.StoreError, match=f"c/0: {status}"):
            array[0]


def test_gzip_with_countless_members(folder):
    with (
        hostile(
            folder, 200, {"content-encoding": "gzip"}, lambda: [gzip.compress(b"") * 40_000]
        ) as url,
        pytest.raises(pyshard.StoreError, match="too many members"),
    ):
        pyshard.open_array(url)[0]


def test_the_dead_bytes_of_other_writers_are_within_the_limit(folder, tmp_path):
    shard = (folder / "c/0").read_bytes()
    (folder / "c/0").write_bytes(shard + bytes(20 * MIB) + shard[-68:])
    with serve(folder, ranges=None) as server:
        assert pyshard.open_array(server.url)[:9].tolist() == list(range(1, 10))


def zip_with(folder, file, method, packed, size):
    """Its first shard is these packed bytes, and is said to have that size."""
    with zipfile.ZipFile(file, "w") as made:
        made.write(folder / "zarr.json", "zarr.json")
        made.writestr("c/0", packed)
    raw = bytearray(file.read_bytes())
    struct.pack_into("<H", raw, raw.rindex(b"PK\1\2") + 10, method)
    struct.pack_into("<I", raw, raw.rindex(b"PK\1\2") + 24, size)
    file.write_bytes(raw)


@on_linux
def test_zip_entries_far_larger_than_their_shards(folder, tmp_path):
    packer = zlib.compressobj(wbits=-15)
    deflated = (packer.compress(bytes(16 * MIB)) + packer.flush(zlib.Z_FULL_FLUSH)) * 200
    zip_with(folder, tmp_path / "honest.zip", zipfile.ZIP_DEFLATED, deflated, 3200 * MIB)
    zip_with(folder, tmp_path / "lying.zip", zipfile.ZIP_DEFLATED, deflated, 2 * MIB)
    zip_with(folder, tmp_path / "bz2.zip", zipfile.ZIP_BZIP2, bz2.compress(bytes(8 * MIB)), 100)
    names = ("honest", "lying", "bz2")
    assert_refused_cheaply(
        tmp_path,
        {},
        *(f"pyshard.open_array(place + '/{name}.zip')[0]" for name in names),
        "pyshard.open_array(fsspec.get_mapper(f'zip://::{place}/lying.zip'))[0]",
    )


def test_a_zips_directory_has_a_limit(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(zip_file, "MAX_DIRECTORY_BYTES", 4000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as made:
        for number in range(100):
            made.writestr(str(number), b"")
    with pytest.raises(pyshard.LimitError, match="a.zip: its directory .* limit of 4000"):
        pyshard.open(tmp_path / "a.zip")


def page(token, names):
    facts = "<Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
    contents = "".join(f"<Contents><Key>{name}</Key>{facts}</Contents>" for name in names)
    rest = f"<IsTruncated>true</IsTruncated><NextContinuationToken>t{token}</NextContinuationToken>"
    return Reply(200, f"<ListBucketResult>{contents}{rest}</ListBucketResult>".encode())


LISTINGS = {
    "tokens that cycle": lambda n: page(n % 3, []),
    "empty pages": lambda n: page(n, []),
    "the same page": lambda n: page(n, [f"a/{at}" for at in range(500)]),
    "new names": lambda n: page(n, [f"a/{n}-{at}" for at in range(500)]),
    "a huge page": lambda n: page(n, ["a/" + "x" * 9 * MIB]),
}


@pytest.mark.parametrize("kind", LISTINGS)
def test_a_listing_that_does_not_end(monkeypatch, kind):
    monkeypatch.setattr(s3_bucket, "MAX_LISTED", 5000)
    monkeypatch.setattr(s3_bucket, "MAX_EMPTY_PAGES", 50)
    pages = itertools.count()
    with Proxy("", lambda _: LISTINGS[kind](next(pages))) as proxy:
        store = resolve("s3://bucket/a", "", KEYS | {"endpoint": proxy.url})
        with pytest.raises(pyshard.PyshardError, match="s3://bucket.*(circle|limit)"):
            store.children()
        assert len(proxy.log) <= 51


@pytest.mark.parametrize("kind", ["tokens that cycle", "the same page"])
def test_a_listing_through_obstore_that_does_not_end(kind):
    pages = itertools.count()
    with Proxy("", lambda _: LISTINGS[kind](next(pages))) as proxy:
        options = {"endpoint": proxy.url, "timeout": 0.2, "retries": 0, "disable_tagging": True}
        store = resolve("s3://bucket/a", "", KEYS | options)
        for listing in (store.children, store.keys, store.walk):
            with pytest.raises(pyshard.StoreError, match="did not end|circle|timed out"):
                list(listing())
