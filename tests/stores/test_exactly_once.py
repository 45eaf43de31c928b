"""Lost replies, requests that land late, and rivals, between pyshard and real servers."""
# ruff: noqa: F811

import warnings

import numpy as np
import pytest
from buckets import VALUES, bucket, on  # noqa: F401
from faulty_proxy import DROP, Reply

import pyshard

everywhere = on("seaweedfs", "azurite", "obstore")


def lose_reply(bucket, key, meanwhile=lambda: None):
    def fault(request):
        request.send()
        meanwhile()
        return Reply(500) if bucket.kind == "obstore" else DROP

    return bucket.proxy.once(lambda request: request.changes(key), fault)


def hold_back(bucket, key):
    return bucket.proxy.once(lambda request: request.changes(key), lambda _: DROP)


def ahead_of(bucket, key, action):
    return bucket.proxy.once(lambda request: request.changes(key), lambda _: action() and None)


@everywhere
@pytest.mark.parametrize("has_rival", [False, True])
def test_an_append_whose_reply_is_lost_happens_once(bucket, has_rival):
    array, rival = bucket.create(), bucket.open()
    assert lose_reply(bucket, "zarr.json", lambda: has_rival and rival.append([8, 8])) == []
    array.append([7, 7])
    assert bucket.in_zarr()[24:].tolist() == [7, 7] + [8, 8] * has_rival


@on("seaweedfs", "azurite")
def test_a_rival_who_stores_the_same_shape_is_not_taken_for_ourselves(bucket):
    array, rival = bucket.create(), bucket.open()
    bucket.proxy.once(lambda r: r.changes("zarr.json"), lambda _: rival.append([8]) and DROP)
    array.append([7])
    assert bucket.in_zarr()[24:].tolist() == [8, 7]


def test_an_append_whose_fate_cannot_be_known_says_so(bucket):
    array = bucket.create()
    lose_reply(bucket, "zarr.json", lambda: bucket.in_zarr().attrs.update(by="zarr"))
    with pytest.raises(pyshard.StoreError, match="may or may not"):
        array.append([7])
    assert bucket.open().shape == (25,)


@pytest.mark.filterwarnings("ignore:.*a delete got no answer")
@pytest.mark.parametrize(
    ("bucket", "value"),
    [("seaweedfs", 0), ("seaweedfs", 5), ("azurite", 0), ("azurite", 5), ("obstore", 5)],
    indirect=["bucket"],
)
def test_a_write_whose_reply_is_lost_does_not_undo_the_next(bucket, value):
    array, rival = bucket.create(), bucket.open()
    caught = lose_reply(bucket, "c/0", lambda: rival.__setitem__(0, 9))
    if bucket.kind == "azurite" and not value:  # it deletes by a POST to the container
        caught = bucket.proxy.once(
            lambda r: r.method == "POST", lambda r: (r.send(), rival.__setitem__(0, 9), DROP)[2]
        )
    array[:12] = value
    assert caught and bucket.in_zarr()[:2].tolist() == [9, value]


@everywhere
def test_creating_and_shrinking_survive_a_lost_reply(bucket):
    lose_reply(bucket, "zarr.json")
    array = bucket.create(None, shape=(24,), dtype="i2")
    array[:] = VALUES
    lose_reply(bucket, "zarr.json", lambda: bucket.in_zarr().attrs.update(by="zarr"))
    array.resize((5,))
    (theirs := bucket.in_zarr()).resize((24,))
    assert theirs[:].tolist() == [1, 2, 3, 4, 5] + [0] * 19


@on("seaweedfs", "azurite")
@pytest.mark.parametrize("first", [VALUES, VALUES * 0])
@pytest.mark.parametrize("key", [np.s_[:12], np.s_[1]])
def test_a_late_put_undoes_nothing_even_if_the_old_bytes_are_back(bucket, first, key):
    array = bucket.create(first)
    late = hold_back(bucket, "c/0")
    array[key] = 99
    array[:] = first
    assert late[0].send().status in (409, 412)
    assert np.array_equal(bucket.in_zarr()[:], first)


def test_a_late_change_of_metadata_undoes_nothing(bucket):
    array = bucket.create()
    late = hold_back(bucket, "zarr.json")
    array.resize((3,))
    array.resize((24,))
    late[0].send()
    assert bucket.in_zarr().shape == (24,)


@on("moto")
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_late_delete_takes_nothing_new(bucket, overwrite):
    array = bucket.create()
    late = bucket.proxy.once(lambda r: r.method == "DELETE" and r.changes("c/0"), lambda _: DROP)
    if overwrite:
        bucket.create(-VALUES, overwrite=True)
    else:
        array[:] = 0
        array[:] = -VALUES
    late[0].send()
    assert np.array_equal(bucket.in_zarr()[:], -VALUES)


@on("seaweedfs", "azurite")
@pytest.mark.parametrize("first", [VALUES, VALUES * 0])
@pytest.mark.parametrize("key", [np.s_[:12], np.s_[1]])
def test_a_writer_notices_that_its_array_was_replaced(bucket, first, key):
    array = bucket.create(first)
    other = {"shape": (24,), "dtype": "f8", "chunks": (2,), "shards": (4,), "overwrite": True}
    ahead_of(bucket, "c/0", lambda: bucket.create(None, **other).shape)
    with pytest.raises(pyshard.MetadataError, match="replaced"):
        array[key] = 99
    assert list(bucket.files()) == ["zarr.json"]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("replaces", [False, True])
def test_two_jobs_into_one_target_never_mix(bucket, zarr_format, replaces):
    layout = {"chunks": (12,), "shards": None, "zarr_format": zarr_format, "overwrite": True}
    second = np.where(VALUES > 12, -VALUES, 0)  # it stores no first chunk
    if replaces:
        bucket.create(VALUES * 2, **layout)
    first_chunk = f"{bucket.prefix}/{'c/' * (zarr_format == 3)}0"
    bucket.proxy.once(
        lambda request: request.method == "PUT" and request.changes(first_chunk),
        lambda _: bucket.create(second, **layout).shape and None,
    )
    with pytest.raises(pyshard.PyshardError):
        bucket.create(VALUES, **layout)
    assert np.array_equal(bucket.in_zarr()[:], second)
    assert not any(".pyshard" in key for key in bucket.files())


@on("azurite")
def test_an_unanswered_delete_with_no_condition_gets_a_warning(bucket):
    array = bucket.create()
    bucket.proxy.once(lambda request: request.method == "POST", lambda _: DROP)
    with pytest.warns(RuntimeWarning, match="a delete got no answer"):
        array[:12] = 0
    assert sorted(bucket.files()) == ["c/1", "zarr.json"]


@on("moto")
@pytest.mark.parametrize("ignored", [None, "if-match", "if-none-match"])
def test_a_service_that_ignores_a_condition_gets_a_warning(bucket, ignored):
    bucket.proxy.hook = lambda request: request.headers.pop(ignored, None) and None
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always", RuntimeWarning)
        bucket.create()
    assert sum("ignores the conditions" in str(each.message) for each in told) == bool(ignored)
    assert sorted(bucket.files()) == ["c/0", "c/1", "zarr.json"]
