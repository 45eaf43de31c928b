"""Writers of different fields of one shard in a bucket."""
# ruff: noqa: F811

import numpy as np
import pytest
from buckets import bucket  # noqa: F401


@pytest.mark.parametrize("rows", [2, 96])  # the larger shard is appended to
def test_a_field_that_is_stored_just_ahead_of_ours_is_kept(bucket, rows):
    data = np.random.default_rng(0).integers(1, 256, (rows, 1 << 16), "u1").view("u2,u2")
    array = bucket.create(data, chunks=(1, 1 << 14), shards=data.shape, compressors=None)
    rival = bucket.open()

    def rival_writes(_):
        rival["f1", 1] = data["f1"][1] = 2

    bucket.proxy.once(lambda request: request.changes("c/0/0"), rival_writes)
    with array.batch():
        array["f0", 1] = data["f0"][1] = 1
    assert data[1, 0].tolist() == (1, 2)
    assert bucket.open()[...].tobytes() == data.tobytes()
