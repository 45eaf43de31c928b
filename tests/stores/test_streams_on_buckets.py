"""Frames into a real server's bucket."""
# ruff: noqa: F811

import numpy as np
import pytest
from buckets import bucket, on  # noqa: F401
from failures import noise

import pyshard
from pyshard import ome
from pyshard.engine import claims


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


@on("seaweedfs", "azurite")
def test_a_plates_stream_covers_its_images(bucket, monkeypatch):
    monkeypatch.setattr(claims, "PATIENCE_SECONDS", 0.01)
    frames, layout = noise(3, 8, 8, dtype="u2"), {"axes": "tyx", "levels": 2, "chunks": (1, 8, 8)}
    plate = ome.create_plate(bucket.store(), "A", "1", wells=["A/1"])
    for name in "01":
        plate.wells["A/1"].create_image(name, (0, 8, 8), "u2", **layout)
    with plate.stream() as stream:
        stream.write(frames[0], image="A/1/0", metadata={"n": 0})
        stream.flush()
        for image in ome.open(bucket.store(), "r+").images.values():
            with pytest.raises(pyshard.StoreError, match="a stream is open"):
                image.levels[0].append(frames)
        stream.write(frames[1:], image="A/1/0")
        stream.write(frames[:2], image="A/1/1", metadata={"n": 1})
    first, second = ome.open(bucket.store()).images.values()
    assert np.array_equal(first.levels[0], frames) and first.levels[1].shape == (3, 4, 4)
    assert first.frame_metadata() == {(0,): {"n": 0}}
    assert second.frame_metadata() == {(0,): {"n": 1}, (1,): {"n": 1}}
    assert not any(".pyshard" in key for key in bucket.files())
