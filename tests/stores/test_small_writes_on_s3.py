"""S3 copies a large shard's old bytes itself."""
# ruff: noqa: F811

import numpy as np
import pytest
import tensorstore
import writers
from buckets import bucket, on  # noqa: F401
from faulty_proxy import DROP, s3_error

import pyshard
from pyshard.stores.s3 import multipart

MIB = 1 << 20


def large(bucket, rows=112, **layout):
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
    assert moved(bucket, lambda: array.__setitem__(1, 2)) < 80_000
    assert moved(bucket, lambda: array.__setitem__((2, 7), 3)) < 150_000
    assert moved(bucket, lambda: array.__setitem__(3, 0)) < 10_000
    assert moved(bucket, lambda: array.__setitem__(3, 0)) < 10_000
    data[1], data[2, 7], data[3] = 2, 3, 0
    assert np.array_equal(bucket.in_zarr()[...], data)
    assert not unfinished_uploads(bucket)


@pytest.mark.parametrize("transposed", [False, True])
def test_random_writes_agree_with_numpy(bucket, rng, transposed):
    data = (
        rng.integers(1, 1 << 16, (1700, 2000), "u8")
        << 48
        >> rng.integers(48, size=2000, dtype="u8")
    )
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
        array[key] = value
    assert np.array_equal(bucket.open()[...], data)
    assert any(map(is_copy, bucket.proxy.log)) and not array.verify() and not array.compact()


def stored_shard(bucket):
    return bytes(bucket.store().get("c/0/0").data)


def test_a_shard_has_no_dead_bytes_and_peers_read_it(bucket):
    array, data = large(bucket, 256)
    rng = np.random.default_rng(1)
    for rows in ([128], [3], [250], [100, 200], [128], [0, 255]):
        old = data[rows].copy()
        data[rows] = rng.integers(1, 256, old.shape, "u1")
        assert moved(bucket, lambda: array.__setitem__(rows, data[rows])) < 11 * MIB  # noqa: B023
        shard = stored_shard(bucket)
        assert len(shard) == data.nbytes + 256 * 16 + 4
        assert not any(row.tobytes()[:64] in shard for row in old)
    assert np.array_equal(bucket.in_zarr()[...], data)
    theirs = tensorstore.KvStore.open("memory://").result()
    for key in bucket.files():
        theirs[key] = bytes(bucket.store().get(key).data)
    found = tensorstore.open({"driver": "zarr3"}, kvstore=theirs).result()
    assert np.array_equal(found.read().result(), data)


@pytest.mark.parametrize("value", [0, 9])
def test_the_dead_bytes_of_earlier_releases_go(bucket, value):
    array, data = large(bucket)
    array[0] = data[0] = 0
    shard = stored_shard(bucket)
    bucket.store().replace("c/0/0", shard + b"secret" + shard[-112 * 16 - 4 :])
    assert moved(bucket, lambda: array.__setitem__(0, value)) < 80_000
    data[0] = value
    assert len(stored_shard(bucket)) == len(shard) + (1 << 16) * bool(value)
    assert np.array_equal(bucket.in_zarr()[...], data)


def test_a_shard_that_changes_and_changes_back_during_the_copy_is_not_mixed(bucket):
    array, data = large(bucket)

    def meanwhile(request):
        bucket.open()[...] = ~data
        reply = request.send()
        bucket.open()[...] = data
        return reply

    assert bucket.proxy.once(is_copy, meanwhile) == []
    array[0] = 7
    data[0] = 7
    assert np.array_equal(bucket.in_zarr()[...], data)


def write_rows(url, options, first):
    array = pyshard.open_array(url, "r+", storage_options=options)
    for row in range(first, 12, 4):
        array[row] = row
    stats = array.store.stats
    assert stats.bytes_read + stats.bytes_written < 3 * 3 * MIB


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
@pytest.mark.parametrize("most", [None, 9 * MIB])
def test_a_shard_that_does_not_fit_in_memory_is_uploaded_on_condition(bucket, path, most):
    """In parts if that has a condition, or if it is too large for one put."""
    data = np.random.default_rng(0).integers(256, size=10 * MIB, dtype="u1")
    pyshard.create_array(path, data=data, chunks=(MIB // 4,), shards=None, compressors=None)
    pyshard.convert(path, bucket.store(max_object_bytes=most), shards=data.shape, memory=32 * MIB)
    largest = max(bucket.proxy.log, key=lambda request: len(request.body))
    assert len(largest.body) == 8 * MIB or (not most and largest.headers["if-none-match"] == "*")
    assert len(largest.body) == 8 * MIB or bucket.kind != "seaweedfs"
    assert np.array_equal(bucket.in_zarr()[...], data)
