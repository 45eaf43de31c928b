"""Reading over HTTP, from servers that are slow, odd or broken."""

import contextlib
import functools
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import obstore.store
import pytest
import randomness
import writers
import zarr
from http_server import serve
from peers import assert_same, open_tensorstore

import pyshard
from pyshard.engine import ranged_reads
from pyshard.stores.costs import RequestCosts

QUICK = {"retries": 2, "timeout": 0.5}
SERVERS = {
    "usual": {},
    "ignores If-Match": {"etags": "unchecked"},
    "weak tags": {"etags": "weak"},
    "no validator": {"etags": None, "last_modified": False},
    "no suffix": {"ranges": "no-suffix"},
    "no ranges": {"ranges": None},
}
every_server = pytest.mark.parametrize("behaviour", SERVERS.values(), ids=SERVERS)


@pytest.fixture
def data(path, rng):
    """One shard of 16 x 16 chunks of 4 KiB, of which the last row is absent."""
    values = rng.integers(1, 256, (1024, 1024), "u1")
    values[-64:] = 0
    pyshard.create_array(path, data=values, chunks=(64, 64), shards=values.shape, compressors=None)
    return values


@pytest.fixture
def server(path, data):
    with serve(path) as running:
        yield running


def cost(server, read, opens=False):
    """Of the shard. Its document is checked beside each new version, once at most."""
    server.log.clear()
    read()
    shard = [request for request in server.log if request.path != "zarr.json"]
    assert len(server.log) - len(shard) <= 1 + opens
    return len(shard), sum(request.size for request in shard)


def test_requests_and_bytes(server, data):
    array = pyshard.open_array(server.url, storage_options={"max_gap": 0})
    assert len(server.log) == 1
    assert cost(server, lambda: array[:64, :64]) == (2, 4100 + 4096)
    assert cost(server, lambda: array[64:128, :64]) == (1, 4096)
    assert "if-match" in server.log[0].headers
    assert cost(server, lambda: array[:128]) == (1, 32 * 4096)
    assert cost(server, lambda: array[:256, :64]) == (4, 4 * 4096)
    assert cost(server, lambda: array[-1, -1]) == (1, 1)  # absent, but still revalidated
    array.store.stats.reset()
    assert cost(server, lambda: array[:64]) == (
        array.store.stats.requests,
        array.store.stats.bytes_read,
    )

    wide = pyshard.open_array(server.url, storage_options={"max_gap": 15 * 4096})
    assert cost(server, lambda: wide[:256, :64]) == (2, 4100 + 49 * 4096)
    whole = cost(server, lambda: pyshard.open_array(server.url)[...], opens=True)
    assert whole == (1, 240 * 4096 + 4100)


def test_the_gap_follows_the_cost_of_a_request():
    near, far, narrow = RequestCosts(64), RequestCosts(64), RequestCosts(4)
    for costs, latency in ((near, 0.001), (far, 0.1), (narrow, 0.1)):
        costs.observe_latency(latency)
    assert near.max_gap < far.max_gap < narrow.max_gap
    before = far.max_gap
    far.observe_transfer(10**9, 1.1)
    assert far.max_gap > 2 * before


@pytest.mark.parametrize("location", ["start", "end"])
def test_a_large_shard_comes_in_bounded_parts_with_no_index_request(
    path, rng, monkeypatch, location
):
    monkeypatch.setattr(ranged_reads, "MAX_REQUEST_BYTES", 100_000)
    data = rng.integers(256, size=(1024, 1024), dtype="u1")
    pyshard.create_array(path, data=data, chunks=(64, 64), index_location=location)
    with serve(path) as server:
        assert_same(pyshard.open_array(server.url)[...], data)
    sizes = [request.size for request in server.log[1:]]
    assert sizes[0] == max(sizes) == 100_000
    assert sum(sizes) < (path / "c/0/0").stat().st_size + 5000


@every_server
@pytest.mark.parametrize("seed", range(8))
def test_random_layouts_and_selections(path, behaviour, seed):
    rng = np.random.default_rng(seed + 100)
    document = randomness.metadata(rng)
    theirs = open_tensorstore(path, document, document["zarr_format"])
    model = randomness.values(rng, theirs.shape, theirs.dtype.numpy_dtype)
    theirs.write(model).result()
    with serve(path, **behaviour) as server:
        array = pyshard.open_array(server.url, storage_options={"max_gap": seed % 2 * 999})
        for _ in range(8):
            key = randomness.key(rng, model.shape)
            assert_same(array[key], model[key])


@every_server
@pytest.mark.parametrize("moment", range(6))
@pytest.mark.parametrize("same_index", [True, False])
def test_a_shard_replaced_at_any_moment_is_never_mixed(path, data, behaviour, moment, same_index):
    new = data[:, ::-1].copy()
    if not same_index:
        new[:64, :64], new[-1, -1] = 0, 1
    key, writer = np.s_[:256, 60:70], pyshard.open_array(path, mode="r+")
    with serve(path, **behaviour) as server:
        array = pyshard.open_array(server.url, storage_options={"max_gap": 0})
        if moment % 2:
            assert_same(array[key], data[key])
        server.log.clear()
        server.hook = lambda _: (
            (len(server.log) == moment + 1 and writer.__setitem__(..., new)) or None
        )
        found = array[key]
        assert np.array_equal(found, data[key]) or np.array_equal(found, new[key])
        server.hook = None
        writer[...] = new
        assert_same(array[key], new[key])
        writer[...] = 0
        assert not array[key].any()


def test_a_shard_that_keeps_changing_is_still_read(path):
    writer, _ = writers.create_stamped(path)
    with serve(path) as server:
        array = pyshard.open_array(server.url)
        server.hook = lambda _: writer.__setitem__(..., writers.stamped(len(server.log)))
        assert len(set(writers.stamps(array[::9]))) == 1


@pytest.mark.parametrize("fault", [500, 503, 429, "reset", "short", "stall"])
def test_passing_faults_are_retried_and_lasting_ones_reported(server, data, fault):
    array = pyshard.open_array(server.url, storage_options=QUICK)
    server.log.clear()
    server.hook = lambda _: fault if len(server.log) in (1, 3) else None
    assert_same(array[5], data[5])
    server.hook = lambda _: fault
    server.log.clear()
    with pytest.raises(pyshard.StoreError, match="c/0/0: .*tried 3 times"):
        array[5]
    assert len(server.log) == 3


@pytest.mark.parametrize("status", [401, 403])
def test_only_not_found_is_the_fill_value_and_credentials_stay_secret(server, status):
    url = server.url.replace("//", "//user:hunter2@") + "/?token=sesame"
    array = pyshard.open_array(url, storage_options={"headers": {"x-api-key": "abracadabra"}})
    assert server.log[0].query == "token=sesame"
    assert server.log[0].headers["authorization"] == "Basic dXNlcjpodW50ZXIy"
    server.hook = lambda request: 404 if request.path.startswith("c/") else None
    assert array[0, 0] == 0
    server.hook = lambda request: status if request.path.startswith("c/") else None
    with pytest.raises(pyshard.StoreError, match=f"c/0/0: .*{status}") as failure:
        array[0, 0]
    shown = "".join(traceback.format_exception(failure.value)) + repr((array, array.store))
    assert not any(secret in shown for secret in ("hunter2", "sesame", "abracadabra"))


@pytest.mark.parametrize("size", [0, 100, 500_000])
def test_a_truncated_remote_shard(path, server, size):
    os.truncate(path / "c/0/0", size)
    with pytest.raises(pyshard.CorruptDataError, match="c/0/0: .*truncated"):
        pyshard.open_array(server.url)[0, 0]


@contextlib.contextmanager
def pythons_own_server(path):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_every_way_to_name_a_remote_store(path, server, data):
    with pythons_own_server(path) as rangeless:
        for url in (server.url, rangeless):
            for store, options in (
                (url, {}),
                (obstore.store.HTTPStore(url, client_options={"allow_http": True}), {}),
                (fsspec.filesystem("http"), {"path": url}),
                (fsspec.get_mapper(url), {}),
            ):
                array = pickle.loads(pickle.dumps(pyshard.open_array(store, **options)))
                assert_same(array[100:300, 5], data[100:300, 5])
                with pytest.raises(pyshard.ReadOnlyError):
                    pyshard.open_array(store, mode="r+", **options)


def test_fsspec_does_not_hide_a_refusal(server):
    array = pyshard.open_array(fsspec.get_mapper(server.url))
    server.hook = lambda _: 403
    with pytest.raises(pyshard.StoreError, match="403"):
        array[0, 0]
    server.hook = lambda request: 404 if request.path.startswith("c/") else None
    assert array[0, 0] == 0


def test_stores_of_other_libraries_that_live_in_this_process(tmp_path):
    for store in (
        obstore.store.MemoryStore(),
        obstore.store.LocalStore(tmp_path / "o", mkdir=True),
        fsspec.filesystem("memory"),
        fsspec.get_mapper(str(tmp_path / "f")),
    ):
        root = pyshard.create_group(store, path="x/y", overwrite=True)
        root.create_array("a", data=np.arange(9), chunks=(2,))[3] = 0
        assert dict(pyshard.open(store, path="x/y").items())["a"][2:5].tolist() == [2, 0, 4]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("consolidate", [pyshard.consolidate_metadata, zarr.consolidate_metadata])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_consolidated_groups_are_listed_and_stale_entries_are_harmless(
    path, zarr_format, consolidate
):
    root = pyshard.create_group(path, zarr_format=zarr_format)
    for name in ("a/x", "a/gone", "b"):
        root.create_array(name, data=np.arange(3))
    with serve(path) as server:
        with pytest.raises(pyshard.UnsupportedError, match="consolidate_metadata"):
            list(pyshard.open_group(server.url))
        consolidate(str(path))
        root["a/x"].append([7])
        for file in (path / "a/gone").glob("*z*"):
            file.unlink()
        remote = pyshard.open_group(server.url)
        assert list(remote) == ["a", "b"]
        assert {name: a[:].tolist() for name, a in remote["a"].items()} == {"x": [0, 1, 2, 7]}


INTERRUPTED = """
import sys, pyshard
try:
    pyshard.open_array(sys.argv[1])[...]
except KeyboardInterrupt:
    sys.exit(42)
"""


@pytest.mark.parametrize("hanging", ["zarr.json", "c/"])
@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_ends_a_request_that_hangs(path, data, hanging):
    arrived, ended = threading.Event(), threading.Event()

    def hang(request):
        if request.path.startswith(hanging):
            arrived.set()
            ended.wait(60)

    with (
        serve(path, hook=hang) as server,
        subprocess.Popen([sys.executable, "-c", INTERRUPTED, server.url]) as process,
    ):
        try:
            assert arrived.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.wait(15) == 42
        finally:
            process.kill()
            ended.set()


def test_metadata_can_be_read_at_exit(path, data):
    program = (
        "import atexit, sys, obstore, pyshard; "
        "atexit.register(lambda: print(pyshard.open_array(sys.argv[1]).shape))"
    )
    with serve(path) as server:
        output = subprocess.check_output([sys.executable, "-c", program, server.url], text=True)
    assert output.strip() == str(data.shape)
