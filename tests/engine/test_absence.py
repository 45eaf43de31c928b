"""A read across a replacement gives the old values, the new ones or an error."""

import itertools

import numpy as np
import pytest

import pyshard
from pyshard.stores import ANY, Blob, ConflictError, Version

OLD = np.arange(1, 9, dtype="i4")
LAYOUT = {"chunks": 2, "shards": 4}


class Bucket(pyshard.Store):
    """Equal bytes have equal ETags, and every object says that it was stored long ago."""

    deletes_conditionally = True

    def __init__(self):
        self.objects, self.writes, self.before_get = {}, itertools.count(), lambda key: None

    def get(self, key, span, expect, limit):
        self.before_get(key)
        data, version = self.objects.get(key, (None, None))
        return version and Blob(data, 0, len(data), version)

    def put(self, key, data, expect):
        if expect is not ANY and self.objects.get(key, [None])[0] != (expect and expect.identity):
            raise ConflictError(key)
        self.objects.pop(key, None)
        if data is not None:
            history = (str(next(self.writes)),)
            self.objects[key] = bytes(data), Version(bytes(data), modified=1, history=history)

    def walk(self, prefix):
        found = self.objects.copy().items()
        return [(k[len(prefix) :], len(data)) for k, (data, _) in found if k.startswith(prefix)]


def ahead_of(bucket, wanted, action, times=1):
    left = [True] * times

    def before_get(key):
        if key == wanted and left:
            left.pop()
            bucket.before_get = lambda key: None
            action()
            bucket.before_get = before_get

    bucket.before_get = before_get


def test_a_like_array_is_not_mixed_with_the_old_one():
    array = pyshard.create_array(bucket := Bucket(), data=OLD, **LAYOUT)
    ahead_of(
        bucket, "c/1", lambda: pyshard.create_array(bucket, data=-OLD, overwrite=True, **LAYOUT)
    )
    assert np.array_equal(array[:], -OLD)


def test_a_shard_that_is_absent_for_a_moment_is_not_the_fill_value():
    pyshard.create_array(bucket := Bucket(), data=OLD, **LAYOUT)
    array = pyshard.open_array(bucket)
    del bucket.objects["c/1"]
    ahead_of(
        bucket,
        "zarr.json",
        lambda: pyshard.create_array(bucket, data=-OLD, overwrite=True, **LAYOUT),
    )
    assert np.array_equal(array[4:], -OLD[4:])


def test_a_read_beside_endless_replacements_is_refused():
    array = pyshard.create_array(bucket := Bucket(), data=OLD, **LAYOUT)
    replace = lambda: pyshard.create_array(bucket, data=OLD, overwrite=True, **LAYOUT)  # noqa: E731
    ahead_of(bucket, "c/1", replace, times=999)
    with pytest.raises(pyshard.MetadataError, match="kept being replaced"):
        array[:]


@pytest.mark.parametrize("data", [OLD, OLD * 0])
def test_a_read_ends_beside_endless_changes_of_the_document(data):
    array = pyshard.create_array(bucket := Bucket(), data=data, **LAYOUT)
    other, numbers = pyshard.open_array(bucket, "r+"), itertools.count()
    ahead_of(bucket, "c/1", lambda: other.attrs.update(n=next(numbers)), times=999)
    assert np.array_equal(array[:], data)
