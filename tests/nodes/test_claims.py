"""Claims across a hierarchy, and leases that run out. tests/pairs has every pair on one array."""

import json
import os
import threading
import time

import numpy as np
import pytest
from failures import files_in, noise, read_or_none

import pyshard
from pyshard.engine import claims, leases
from pyshard.format import marks
from pyshard.stores import resolve


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(claims, "PATIENCE_SECONDS", 0.01)


@pytest.fixture
def bucket(monkeypatch):
    store = pyshard.MemoryStore()
    monkeypatch.setattr(store.backend, "lock", lambda *_: None)
    return store


@pytest.fixture(params=["folder", "memory", "bucket"])
def store(request, path, bucket):
    return {"folder": resolve(path), "memory": pyshard.MemoryStore(), "bucket": bucket}[
        request.param
    ]


def refusal_in_a_thread(action):
    errors = []

    def run():
        try:
            action()
        except pyshard.PyshardError as error:
            errors.append(error)

    (thread := threading.Thread(target=run)).start()
    thread.join()
    return errors and errors[0]


def test_a_stream_keeps_jobs_from_the_groups_above_it(store):
    root = pyshard.create_group(store)
    array = root.create_array("day/run/a", (0, 4), "u1")
    with array.stream() as stream:
        stream.write(noise(2, 4))
        for job in (
            lambda: root.__delitem__("day"),
            lambda: root.move("day", "night"),
            lambda: root.create_group("day/run", overwrite=True),
            lambda: pyshard.create_array(store, data=[1], overwrite=True),
        ):
            with pytest.raises(pyshard.ExistsError, match="day/run/a: a stream is open"):
                job()
        root.create_array("day/run/b", data=[1])
    assert np.array_equal(root["day/run/a"][...], noise(2, 4))
    assert sorted(root) == ["day"]


def test_a_job_on_a_group_keeps_claims_and_new_members_from_all_below(store, path):
    root = pyshard.create_group(store)
    root.create_array("day/a", data=[1, 2])
    place = path / "day/a" if store.folder else store.child("day/a")
    member, refusals = pyshard.open_array(place, "r+"), []

    class Source:
        shape, dtype = (2,), np.dtype("u1")

        def __getitem__(self, key):
            for other in (
                lambda: member.append([3]),
                lambda: member.resize(1),
                member.stream,
                lambda: root.create_group("day/b"),
                lambda: root.create_array("day/c", data=[1]),
            ):
                refusals.append(refusal_in_a_thread(other))
            assert sorted(root["day"]) == ["a"]
            return np.ones(2, "u1")[key]

    root.create_array("day", data=Source(), overwrite=True)
    assert len(refusals) == 5
    assert all("another job is writing it" in str(each) for each in refusals)
    assert {key for key, _ in store.walk()} == {"zarr.json", "day/zarr.json", "day/c/0"}


def test_a_resize_cuts_off_no_rows_that_its_handle_has_not_seen(store):
    array = pyshard.create_array(store, data=[1, 1])
    pyshard.open_array(store, "r+").append([2, 2, 2])
    for length in (1, 3):
        with pytest.raises(pyshard.MetadataError, match="refresh"):
            array.resize(length)
    assert read_or_none(store).tolist() == [1, 1, 2, 2, 2]
    array.refresh()
    array.resize(3)
    assert read_or_none(store).tolist() == [1, 1, 2]


def test_a_group_that_was_moved_or_deleted_takes_no_members(store):
    root = pyshard.create_group(store)
    moved, deleted = root.create_group("today"), root.create_group("other")
    root.move("today", "monday")
    del root["other"]
    for group in (moved, deleted):
        for create in (
            lambda g=group: g.create_array("x/scan", data=[1]),
            lambda g=group: g.create_array("scan", 1, "u1"),
        ):
            with pytest.raises(pyshard.NotFoundError, match="no longer exists"):
                create()
    assert {key for key, _ in store.walk()} == {"zarr.json", "monday/zarr.json"}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_nothing_is_acknowledged_and_left_behind_by_a_move(bucket, zarr_format, monkeypatch):
    root = pyshard.create_group(bucket, zarr_format=zarr_format)
    array, refusals = root.create_array("old/a", data=[1, 2], attributes={"n": 1}), []
    group, copy = root["old"], bucket.backend.copy

    def copy_beside_writers(*arguments):
        monkeypatch.setattr(bucket.backend, "copy", copy)
        for write in (
            lambda: array.__setitem__(0, 9),
            lambda: root["old/a"].__setitem__(..., 9),
            lambda: array.attrs.update(n=9),
            lambda: group.attrs.update(n=9),
            lambda: group.create_group("late"),
        ):
            refusals.append(refusal_in_a_thread(write))
        copy(*arguments)

    monkeypatch.setattr(bucket.backend, "copy", copy_beside_writers)
    root.move("old", "new")
    assert len(refusals) == 5 and all(refusals)
    assert (root["new/a"][:].tolist(), root["new/a"].attrs["n"]) == ([1, 2], 1)
    assert all(key.startswith(("new/", "zarr.json", ".zgroup")) for key, _ in bucket.walk())


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_no_document_is_mended_or_consolidated_during_a_move(bucket, zarr_format, monkeypatch):
    """Either would be left behind, and would take away the mark that stops other writers."""
    root = pyshard.create_group(bucket, zarr_format=zarr_format)
    root.create_array("old/a", data=[[1, 2]])
    group, copy, refusals = root["old"], bucket.backend.copy, []
    changes = [lambda: pyshard.consolidate_metadata(group.store)]
    if zarr_format == 2:
        document = json.loads(bytes(bucket.get("old/a/.zarray").data))
        del document["dimension_separator"]
        bucket.replace("old/a/.zarray", json.dumps(document).encode())
        bucket.replace("old/a/0/0", bucket.get("old/a/0.0").data)
        bucket.replace("old/a/0.0", None)
        changes.append(group["a"].repair)

    def copy_beside_writers(*arguments):
        monkeypatch.setattr(bucket.backend, "copy", copy)
        refusals.extend(map(refusal_in_a_thread, changes))
        copy(*arguments)

    monkeypatch.setattr(bucket.backend, "copy", copy_beside_writers)
    root.move("old", "new")
    assert ["being moved" in str(each) for each in refusals] == [True] * len(changes)
    assert root["new/a"][...].tolist() == [[1, 2]]


def test_consolidated_copies_keep_the_mark_of_a_takeover(bucket):
    array = pyshard.create_group(bucket).create_array("a", data=[1])
    bucket.replace("zarr.json", bytes(bucket.get("zarr.json").data) + marks.TAKEN_OVER)
    for change in (lambda: pyshard.consolidate_metadata(bucket), lambda: array.attrs.update(n=1)):
        change()
        assert bytes(bucket.get("zarr.json").data).endswith(marks.TAKEN_OVER)


def test_a_lease_is_renewed_for_as_long_as_it_is_held(bucket, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.06)
    with pyshard.create_array(bucket, (0, 4), "u1").stream():
        first = bucket.version(marks.LEASE)
        while bucket.version(marks.LEASE) == first:
            time.sleep(0.005)
    assert bucket.version(marks.LEASE) is None


def test_a_stream_that_stalled_spoils_nothing(bucket, monkeypatch):
    array = pyshard.create_array(bucket, data=noise(1, 4), chunks=(1, 4), shards=(8, 4))
    stream = array.stream()
    with monkeypatch.context() as later:
        later.setattr(leases.Holder, "has_ended", True)
        pyshard.open_array(bucket, "r+").append(np.full((1, 4), 7))
    stream.write(np.full((3, 4), 5))
    with pytest.raises(pyshard.StoreError, match="stream stalled"):
        stream.close()
    assert read_or_none(bucket).tolist() == [*noise(1, 4).tolist(), [7] * 4]


@pytest.mark.parametrize("left", [30, -1])
def test_the_lease_of_an_earlier_release_holds_until_it_runs_out(bucket, left):
    array = pyshard.create_array(bucket, data=[1])
    lease = {"until": time.time() + left, "process": 1, "space": "elsewhere", "token": "ab"}
    bucket.replace(".pyshard-stream", json.dumps(lease).encode())
    if left > 0:
        with pytest.raises(pyshard.StoreError, match="a stream is open.*in 30 seconds"):
            array.append([2])
    else:
        assert array.append([2]) == (2,)
        assert not any("pyshard" in key for key, _ in bucket.walk())


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_overwrite_keeps_permissions(path, zarr_format):
    def modes():
        return {(each.is_dir(), each.stat().st_mode & 0o777) for each in path.rglob("*")}

    options = {"chunks": 2, "shards": None, "zarr_format": zarr_format, "attributes": {"a": 1}}
    pyshard.create_array(path, data=noise(4, 4), **options)
    for each in path.rglob("*"):
        each.chmod(0o750 if each.is_dir() else 0o640)
    before = modes()

    class Source:
        shape, dtype = (8, 8), np.dtype("u1")

        def __getitem__(self, key):
            (staging,) = path.glob(".pyshard-new-*")
            assert not staging.stat().st_mode & 0o007
            return noise(8, 8)[key]

    pyshard.create_array(path, data=Source(), overwrite=True, **options)
    assert modes() == before and len(files_in(path)) > 16


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_deleting_reaches_below_implicit_groups(store, zarr_format):
    root = pyshard.create_group(store, zarr_format=zarr_format)
    for name in ("deleted", "replaced"):
        root.create_array(f"{name}/2024/names", data=[1, 2])
        store.child(f"{name}/2024").delete(["zarr.json", ".zgroup", ".zattrs"])
        store.replace(f"{name}/2024/notes.txt", b"mine")
    del root["deleted"]
    root.create_group("replaced", overwrite=True)
    assert [name for name, _ in root.members(None)] == ["replaced"]
    left = {key for key, _ in store.walk() if "2024" in key}
    assert left == {"deleted/2024/notes.txt", "replaced/2024/notes.txt"}


def test_links_that_multiply_end_a_walk(tmp_path, monkeypatch):
    monkeypatch.setattr("pyshard.stores.links.MOST_REVISITS", 100)
    for number in range(25):
        pyshard.create_group(tmp_path / str(number))
        for name in "ab" * (number < 24):
            os.symlink(f"../{number + 1}", tmp_path / str(number) / name)
    group = pyshard.open_group(tmp_path / "0")
    for walk in (group.tree, lambda: group.members(None), lambda: list(group.store.walk())):
        with pytest.raises(pyshard.LimitError, match="symbolic links lead to the same folders"):
            walk()
