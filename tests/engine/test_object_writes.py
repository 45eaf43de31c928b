"""Writes to a store that is not a folder."""

import numpy as np
import pytest
import zarr
from test_absence import Bucket, ahead_of

import pyshard
from pyshard import _native
from pyshard.arrays import engine_of
from pyshard.format.selections import view_of


class BucketWithBlindDeletes(Bucket):
    deletes_conditionally = False


def in_zarr(bucket, path):
    for key, (data, _) in bucket.objects.items():
        (path / key).parent.mkdir(parents=True, exist_ok=True)
        (path / key).write_bytes(data)
    return zarr.open_array(path)


@pytest.mark.parametrize("shards", [None, (4, 4)])
@pytest.mark.parametrize(("dtype", "fill", "value"), [("i2", 7, 1), (str, "none", "one")])
def test_a_partial_write_never_deletes_without_a_condition(path, shards, dtype, fill, value):
    bucket = BucketWithBlindDeletes()
    array = pyshard.create_array(
        bucket, (8, 8), dtype, chunks=(4, 2), shards=shards, fill_value=fill
    )
    array[5, 5] = value
    keys = set(bucket.objects)
    array[5, 5] = fill
    assert set(bucket.objects) == keys
    assert (array[...] == fill).all() and (in_zarr(bucket, path)[...] == fill).all()
    assert array.verify() == []


def test_a_write_to_a_rectilinear_grid_notices_a_shrink_on_its_way():
    array = pyshard.create_array(bucket := Bucket(), (12,), "i2", chunks=[[7, 1, 1, 3]])
    ahead_of(bucket, "c/1", lambda: pyshard.open_array(bucket, "r+").resize(7))
    with pytest.raises(IndexError, match="shrunk"):
        array[7] = 1
    assert "c/1" not in bucket.objects


@pytest.mark.parametrize("in_folder", [True, False])
def test_a_rectilinear_grid_takes_a_packed_shard(path, in_folder):
    store = path if in_folder else Bucket()
    array = pyshard.create_array(store, (12,), "i2", chunks=2, shards=[[2, 6, 4]])
    values = np.arange(1, 7, dtype="i2")
    shard = engine_of(array).new_shard((1,), 1 << 20)
    shard.packer.encode(_native.ObjectViews.of("", [2], [view_of(values, (range(2, 8),))]))
    shard.publish()
    shard.close()
    assert array[...].tolist() == [0, 0, *values, 0, 0, 0, 0]


@pytest.mark.parametrize(
    "compressors",
    [None, "zstd", "gzip", "blosc", "lz4", ["gzip", "crc32c"], "numcodecs.lzma", "numcodecs.crc32"],
)
@pytest.mark.parametrize("chunks", [1, 4096])
def test_noise_stays_within_the_bound_on_encoded_sizes(rng, compressors, chunks):
    noise = rng.integers(1, 256, 4 * chunks, "u1")
    layout = {"chunks": chunks, "shards": 4 * chunks, "compressors": compressors}
    array = pyshard.create_array(bucket := Bucket(), data=noise, **layout)
    assert len(bucket.objects["c/0"][0]) <= engine_of(array).most_encoded_bytes
