"""S3 copies a large shard's old bytes itself."""
# ruff: noqa: F811

import numpy as np
import pytest
import writers
from buckets import bucket, on  # noqa: F401
from faulty_proxy import DROP, s3_error

import pyshard
from pyshard.stores.network.s3 import multipart

MIB = 1 << 20


def large(bucket, rows=96, **layout):
    """One shard, with 64 KiB in each row and chunk."""
    data = np.random.default_rng(0).integers(1, 256, (rows, 1 << 16), "u1")
    layout = {"chunks": (1, 1 << 16), "shards": data.shape, "compressors": None} | layout
    return bucket.create(data, **layout), data


def moved(bucket, action):
    bucket.proxy.sizes.clear()
    action()
    return sum(bucket.proxy.sizes)


def unfinished_uploads(bucket):
    found = bucket.client.list_multipart_uploads(Bucket="bucket").get("Uploads", [])
    return [each for each in found if bucket.prefix in each["Key"]]


def test_a_chunk_costs_itself_and_the_index(bucket):
    array, data = large(bucket)
    array[0] = data[0] = 1
    assert moved(bucket, lambda: array.__setitem__(5, 2)) < 80_000
    assert moved(bucket, lambda: array.__setitem__((6, 7), 3)) < 150_000
    assert moved(bucket, lambda: array.__setitem__(8, 0)) < 10_000
    data[5], data[6, 7], data[8] = 2, 3, 0
    assert np.array_equal(bucket.in_zarr()[...], data)
    assert not unfinished_uploads(bucket)


@pytest.mark.parametrize("transposed", [False, True])
def test_random_writes_agree_with_numpy(bucket, rng, transposed):
    data = rng.integers(1, 1 << 16, (1700, 2000), "u2")
    layout = {"chunks": (128, 256), "shards": (1792, 2048)}
    array = bucket.create(data, **layout)
    if transposed:
        document = bucket.in_zarr().metadata.to_dict()
        swap = {"name": "transpose", "configuration": {"order": [1, 0]}}
        inner = dict(document["codecs"][0]["configuration"], chunk_shape=[256, 128])
        codecs = [swap, {"name": "sharding_indexed", "configuration": inner}]
        raw = pyshard.format.documents.encode(document | {"codecs": codecs}, "")
        bucket.store().replace("zarr.json", raw)
        (array := bucket.open())[...] = data
    for step in range(8):
        top, left = rng.integers(1700), rng.integers(2000)
        key = [
            np.s_[top : top + 300, left : left + 600],
            np.s_[top::411, left::703],
            np.s_[1536:, 1792:],
            (rng.integers(1700, size=5), rng.integers(2000, size=5)),
        ][step % 4]
        data[key] = value = step % 3 and rng.integers(9999, size=data[key].shape)
        assert moved(bucket, lambda: array.__setitem__(key, value)) < 3 * MIB  # noqa: B023
    assert np.array_equal(bucket.open()[...], data)
    assert not array.verify()


def test_dead_bytes_stay_bounded(bucket):
    array, data = large(bucket, 128)
    sizes = []
    for step in range(1, 6):
        array[:48] = data[:48] = step
        sizes.append(bucket.files()["c/0/0"])
    assert 8.1 * MIB < max(sizes) < 16.1 * MIB and sizes != sorted(sizes)
    pyshard.open_array(bucket.store(), "r+", write_strategy="rewrite")[0] = data[0] = 9
    assert bucket.files()["c/0/0"] < 8.1 * MIB
    assert np.array_equal(bucket.in_zarr()[...], data)


def write_rows(url, options, first):
    array = pyshard.open_array(url, "r+", storage_options=options)
    for row in range(first, 12, 4):
        array[row] = row
    assert array.store.stats.bytes_read + array.store.stats.bytes_written < 3 * MIB


def test_four_writers_lose_nothing(bucket):
    array, data = large(bucket)
    writers.run_together(*[(write_rows, bucket.url, bucket.direct, n) for n in range(4)])
    data[:12] = np.arange(12)[:, None]
    assert np.array_equal(array[...], data)
    assert not unfinished_uploads(bucket)


def is_copy(request):
    return "x-amz-copy-source" in request.headers


def is_completion(request):
    return request.is_completion and request.changes("c/0/0")


@pytest.mark.parametrize("fault", ["lost", "error in a 200", "no copies", "shrunk", "failure"])
def test_faults_leave_the_right_data_and_no_upload(bucket, fault):
    array, data = large(bucket)
    if fault == "lost":
        caught = bucket.proxy.once(is_completion, lambda request: request.send() and DROP)
    elif fault == "error in a 200":
        caught = bucket.proxy.once(is_completion, lambda _: s3_error(200, "InternalError"))
    elif fault == "no copies":
        caught = bucket.proxy.once(is_copy, lambda _: s3_error(501, "NotImplemented"))
    elif fault == "shrunk":
        data[2:] = 0
        caught = bucket.proxy.once(is_copy, lambda _: bucket.open().__setitem__(..., data))
    else:
        caught = bucket.proxy.once(is_completion, lambda _: s3_error(404, "NoSuchBucket"))
        with pytest.raises(pyshard.StoreError, match="c/0/0: .*NoSuchBucket"):
            array[1] = 8
    array[0] = 7
    data[0] = 7
    assert caught and np.array_equal(bucket.in_zarr()[...], data)
    assert not unfinished_uploads(bucket)


@on("moto")
def test_a_service_that_ignores_the_completions_condition_gets_whole_shards(bucket):
    bucket.proxy.hook = lambda r: r.is_completion and r.headers.pop("if-match", None) and None
    array, data = large(bucket)
    array[0] = data[0] = 7
    assert not any(map(is_copy, bucket.proxy.log))
    assert np.array_equal(bucket.in_zarr()[...], data)


def test_a_staged_shard_too_large_for_one_copy_moves_in_parts(bucket, monkeypatch):
    monkeypatch.setattr(multipart, "COPY_BYTES", 6 * MIB)
    bucket.create()
    bucket.proxy.hook = lambda request: (
        is_copy(request) and "uploadId" not in request.target and s3_error(400, "InvalidRequest")
    )
    _, data = large(bucket, 176, overwrite=True)
    assert sum(is_copy(r) and "uploadId" in r.target for r in bucket.proxy.log) == 2
    assert np.array_equal(bucket.in_zarr()[...], data)


@on("seaweedfs", "azurite", "moto")
def test_a_shard_that_does_not_fit_in_memory_is_uploaded_in_parts(bucket, path):
    data = np.random.default_rng(0).integers(256, size=10 * MIB, dtype="u1")
    pyshard.create_array(path, data=data, chunks=(MIB // 4,), shards=None, compressors=None)
    pyshard.convert(path, bucket.store(), shards=data.shape, memory=32 * MIB)
    assert max(len(request.body) for request in bucket.proxy.log) == 8 * MIB
    assert np.array_equal(bucket.in_zarr()[...], data)
