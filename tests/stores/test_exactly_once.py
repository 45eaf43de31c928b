"""Lost replies, requests that land late, and rivals, between pyshard and real servers."""
# ruff: noqa: F811

import numpy as np
import pytest
from buckets import VALUES, bucket, on  # noqa: F401
from faulty_proxy import DROP, Reply, s3_error

import pyshard
from pyshard.stores.network import strays
from pyshard.stores.s3 import bucket as s3_bucket

everywhere = on("seaweedfs", "azurite", "obstore")


def lose_reply(bucket, key, meanwhile=lambda: None):
    def fault(request):
        request.send()
        meanwhile()
        return Reply(500) if bucket.kind == "obstore" else DROP

    return bucket.proxy.once(lambda request: request.changes(key), fault)


def hold_back(bucket, key):
    return bucket.proxy.once(lambda request: request.changes(key), lambda _: DROP)


def as_another_process(bucket):
    strays._deadlines.clear()
    return bucket.open()


def ahead_of(bucket, key, action):
    return bucket.proxy.once(lambda request: request.changes(key), lambda _: action() and None)


@everywhere
@pytest.mark.parametrize("has_rival", [False, True])
def test_an_append_whose_reply_is_lost_happens_once(bucket, has_rival):
    array, rival = bucket.create(), bucket.open()
    lost = lose_reply(bucket, "zarr.json", lambda: has_rival and rival.attrs.update(by="rival"))
    array.append([7, 7])
    assert lost and bucket.in_zarr()[24:].tolist() == [7, 7]
    assert ("by" in bucket.in_zarr().attrs) == has_rival


def add_a_byte(store):
    store.update("key", lambda old: (old or b"") + b"x", 99, False, False, single_writer=True)


@on("seaweedfs", "azurite")
def test_a_rival_who_stores_the_same_bytes_is_not_taken_for_ourselves(bucket):
    add_a_byte(store := bucket.store())
    bucket.proxy.once(lambda r: r.changes("key"), lambda _: add_a_byte(bucket.store()) or DROP)
    add_a_byte(store)
    assert bytes(store.get("key").data) == b"xxx"


def test_an_update_whose_fate_cannot_be_known_says_so(bucket):
    where = {"Bucket": "bucket", "Key": f"{bucket.prefix}/key"}
    lose_reply(bucket, "key", lambda: bucket.client.put_object(**where, Body=b"xy"))
    with pytest.raises(pyshard.StoreError, match="may or may not"):
        add_a_byte(bucket.store())
    assert bytes(bucket.store().get("key").data) == b"xy"


@pytest.mark.parametrize(
    ("bucket", "value"),
    [("seaweedfs", 0), ("seaweedfs", 5), ("azurite", 0), ("azurite", 5), ("obstore", 5)],
    indirect=["bucket"],
)
def test_a_write_whose_reply_is_lost_does_not_undo_the_next(bucket, value):
    array, rival = bucket.create(), bucket.open()
    caught = lose_reply(bucket, "c/0", lambda: rival.__setitem__(0, 9))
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
@pytest.mark.parametrize("is_forgotten", [False, True], ids=["this process", "another"])
def test_a_late_put_undoes_nothing_even_if_the_old_bytes_are_back(bucket, first, key, is_forgotten):
    array = bucket.create(first)
    late = hold_back(bucket, "c/0")
    array[key] = 99
    for values in (5, first):
        (as_another_process(bucket) if is_forgotten else array)[:] = values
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
    refusals = []

    def second_job(_):
        with pytest.raises(pyshard.PyshardError) as refusal:
            bucket.create(second, **layout)
        refusals.append(refusal)

    bucket.proxy.once(lambda r: r.method == "PUT" and r.changes(first_chunk), second_job)
    bucket.create(VALUES, **layout)
    assert refusals and np.array_equal(bucket.in_zarr()[:], VALUES)
    assert not any(".pyshard" in key for key in bucket.files())


def test_the_note_of_a_stray_request_runs_out_by_the_servers_clock():
    text = ".".join(strays.encode({"0" * 10: 900, "1" * 10: 100}))
    assert dict(strays.decode(text, 200)) == {"0" * 10: 700}
    assert not strays.decode(text, 900)


@on("moto", "seaweedfs", "azurite")
def test_clearing_a_shard_takes_nothing_that_comes_later(bucket):
    """Not even the same bytes, which on S3 would get the ETag that the delete waits for."""
    array = bucket.create()
    late = hold_back(bucket, "c/0")
    array[:12] = 0
    assert not bucket.in_zarr()[:12].any()
    try:
        as_another_process(bucket)[:] = wanted = VALUES
    except pyshard.StoreError as error:  # where an upload in parts has no condition
        assert bucket.kind == "moto" and "try again in" in str(error)
        as_another_process(bucket)[:] = wanted = -VALUES
    late[0].send()
    assert np.array_equal(bucket.in_zarr()[:], wanted)


@on("azurite", "moto")
@pytest.mark.parametrize("keys", [["c/0"], ["c/0", "c/1"]])
@pytest.mark.parametrize("has_landed", [False, True])
def test_nothing_is_stored_in_the_way_of_a_delete_with_no_condition(
    bucket, monkeypatch, keys, has_landed
):
    monkeypatch.setattr(s3_bucket, "BULK_KEYS", 2)

    def ignore_conditions(request):
        request.headers.pop("if-match" if request.method == "DELETE" else "", None)
        if "?delete" in request.target and b"probe" in request.body:
            return s3_error(501, "NotImplemented")
        return None

    bucket.proxy.hook = ignore_conditions
    store = bucket.create().store
    late = bucket.proxy.once(
        lambda r: r.method in ("POST", "DELETE") and b"probe" not in r.path.encode() + r.body,
        lambda request: (has_landed and request.send(), DROP)[1],
    )
    store.delete(keys)
    assert late and not bucket.files().keys() & keys
    if has_landed:
        store.put("c/0", b"new", None)
    else:
        with pytest.raises(pyshard.StoreError, match="c/0: .*no answer.*try again in"):
            store.put("c/0", b"new", None)


@on("moto")
def test_a_delete_of_what_was_listed_is_repeated(bucket):
    store = bucket.create().store
    failed = bucket.proxy.once(lambda r: r.changes("c/0"), lambda _: Reply(503))
    store.delete(list(store.tree()))
    assert failed and not bucket.files()


def test_clearing_a_sparse_array_keeps_a_late_put_from_landing(bucket):
    array = bucket.create(np.zeros(12_000, "i2"))
    late = hold_back(bucket, "c/7")
    array[84:96] = 5
    bucket.client.delete_object(Bucket="bucket", Key=f"{bucket.prefix}/c/7")
    array[...] = 0
    assert late[0].send().status in (409, 412)
    assert not array[84:96].any()
