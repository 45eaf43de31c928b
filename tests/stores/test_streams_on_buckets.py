"""Frames into a real server's bucket."""
# ruff: noqa: F811

import numpy as np
import pytest
from buckets import bucket, on  # noqa: F401
from failures import noise

import pyshard


@on("seaweedfs", "azurite")
def test_a_stream_shows_its_frames_and_keeps_others_from_the_shape(bucket):
    frames = noise(11, 16, 16, dtype="u2")
    array = bucket.create(frames[:0], chunks=(2, 8, 8), shards=(4, 16, 16))
    with array.stream() as stream:
        stream.write(frames[:5])
        stream.flush()
        assert np.array_equal(bucket.in_zarr()[...], frames[:5])
        for change in (lambda a: a.stream(), lambda a: a.append(frames)):
            with pytest.raises(pyshard.StoreError, match="a stream is open"):
                change(bucket.open())
        copy = pyshard.convert(bucket.open(), pyshard.MemoryStore())
        assert not any(".pyshard" in key for key, _ in copy.store.walk())
        stream.write(frames[5:])
    assert np.array_equal(bucket.in_zarr()[...], frames)
    assert set(bucket.files()) == {"zarr.json", "c/0/0/0", "c/1/0/0", "c/2/0/0"}
