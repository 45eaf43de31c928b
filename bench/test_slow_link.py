"""Reads over loopback HTTP with 20 ms a request and 100 MB/s in all, of an array used once."""

import keys
import numpy as np
import pytest
import tensorstore as ts
import workloads
import zarr
from http_server import serve_in_process
from libraries import PIPELINES
from obstore.store import HTTPStore

import pyshard

ROUNDS = 15


@pytest.fixture(scope="module")
def server(stored):
    with serve_in_process(stored("em"), delay=0.02, bandwidth=100e6) as running:
        yield running


def reader(library, url):
    if library == "pyshard":
        return pyshard.open_array(url, cache=0).__getitem__
    if library == "tensorstore":  # with its cache, which holds the index and is revalidated
        context = {"cache_pool": {"total_bytes_limit": 1 << 20}}
        store = ts.open({"driver": "zarr3", "kvstore": url + "/", "context": context}).result()
        return lambda key: store[key].read().result()
    zarr.config.set({"codec_pipeline.path": PIPELINES[library]})
    store = HTTPStore(url, client_options={"allow_http": True})
    return zarr.open_array(zarr.storage.ObjectStore(store, read_only=True), mode="r").__getitem__


@pytest.mark.parametrize("library", ["pyshard", "tensorstore", "zarr"])
@pytest.mark.parametrize(
    ("kind", "target"), [("chunk", 1.6), ("column", 1.5), ("100^3 box", 1.2), ("plane", 1.15)]
)
def test_read(measure, server, kind, target, library):
    read, selections = reader(library, server.url), keys.of_kind(kind, workloads.WORKLOADS["em"])
    read(next(selections))
    before = server.totals()
    key, result = measure(
        f"slow link: read a random {kind}, em",
        library,
        lambda key: (key, read(key)),
        setup=lambda: ((next(selections),), {}),
        rounds=ROUNDS,
        warmup=0,
        target=target,
    )
    requests, size = np.subtract(server.totals(), before) / ROUNDS
    measure.note(f"{requests:.1f} requests, {size / 1e6:.2f} MB")
    assert np.array_equal(result, workloads.values("em")[key])
