"""A small write into a large shard, on SeaweedFS on loopback."""

import numpy as np
import pytest
import real_servers
import tensorstore as ts
from faulty_proxy import Proxy

import pyshard

SHAPE, CHUNK = (256, 512, 512), 32
MOST_BYTES = 3 << 20  # through the client for one write, on average


def writer(library, options):
    if library == "pyshard":
        return pyshard.open_array(
            f"s3://bucket/{library}", "r+", storage_options=options
        ).__setitem__
    kvstore = {"driver": "s3", "bucket": "bucket", "path": f"{library}/", "aws_region": "us-east-1"}
    kvstore |= {"endpoint": options["endpoint"], "aws_credentials": {"type": "environment"}}
    array = ts.open({"driver": "zarr3", "kvstore": kvstore}).result()
    return lambda key, value: array[key].write(value).result()


@pytest.mark.parametrize("library", ["pyshard", "tensorstore"])
def test_one_chunk(measure, monkeypatch, library):
    pytest.importorskip("boto3")
    options, rng = real_servers.shared("seaweedfs")[1], np.random.default_rng(0)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", options["access_key_id"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", options["secret_access_key"])
    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
    data = rng.integers(1, 256, SHAPE, "u1")
    layout = {"chunks": (CHUNK,) * 3, "shards": SHAPE, "compressors": None}
    url = f"s3://bucket/{library}"
    array = pyshard.create_array(url, data=data, storage_options=options, **layout)

    def draw():
        corner = rng.integers(0, np.array(SHAPE) // CHUNK) * CHUNK
        key = tuple(slice(at, at + CHUNK) for at in corner.tolist())
        data[key] = rng.integers(1, 256, (CHUNK,) * 3, "u1")
        return key, data[key]

    row, write = "S3: write a chunk into a 64 MiB shard", writer(library, options)
    measure(row, library, write, setup=lambda: (draw(), {}), rounds=3)
    # Ours vary with the chunk's place. The proxy that counts them is too slow to be timed.
    count = 8 if library == "pyshard" else 1
    with Proxy(options["endpoint"]) as proxy:
        write = writer(library, options | {"endpoint": proxy.url})
        for _ in range(count):
            write(*draw())
    moved = sum(proxy.sizes) / count
    verdict = f" (target {MOST_BYTES >> 20} MiB {'met' if moved < MOST_BYTES else 'MISSED'})"
    measure.note(f"{moved / 2**20:.2f} MiB through the client" + verdict * (library == "pyshard"))
    assert np.array_equal(array[...], data)
