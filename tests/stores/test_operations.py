"""What the rest of pyshard asks of a Location, beyond the protocol."""

import os

import pytest
from buckets import bucket_of
from failures import files_in

import pyshard
from pyshard.stores import local, resolve


@pytest.fixture(params=["folder", "memory", "bucket"])
def store(request, tmp_path):
    if request.param == "bucket":
        return request.getfixturevalue("s3")
    return resolve(tmp_path) if request.param == "folder" else pyshard.MemoryStore()


@pytest.fixture
def s3():
    with bucket_of("seaweedfs") as made:
        yield made.store()


def read(store, key):
    blob = store.get(key)
    return blob and bytes(blob.data)


def test_a_file_is_published_only_once_it_is_whole(store):
    def write(file):
        file.write(b"?ew")
        file.seek(0)
        file.write(b"n")
        assert (file.read(), read(store, "a/key")) == (b"ew", b"old")

    def fail(file):
        file.write(b"half")
        raise KeyError

    store.publish("a/key", lambda file: file.write(b"old"), overwrite=False)
    with pytest.raises(pyshard.ExistsError, match="a/key: it exists"):
        store.publish("a/key", lambda file: file.write(b"other"), overwrite=False)
    with pytest.raises(KeyError):
        store.publish("a/key", fail)
    store.publish("a/key", write, durable=True)
    assert read(store, "a/key") == b"new"
    assert [key for key in store.tree() if not key.endswith("/")] == ["a/key"]


def test_a_published_file_keeps_its_permissions_from_its_first_byte(tmp_path):
    (tmp_path / "key").write_bytes(b"old")
    (tmp_path / "key").chmod(0o640)
    modes = []
    resolve(tmp_path).publish("key", lambda file: modes.append(os.fstat(file.fileno()).st_mode))
    assert [mode & 0o777 for mode in (*modes, (tmp_path / "key").stat().st_mode)] == [0o640] * 2


def test_a_first_file_on_nfs_does_not_pass_for_an_orphan(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "refresh_name", lambda *_: True)
    (tmp_path / ".nfs0001").touch()
    store = resolve(tmp_path)

    def write(file):
        file.write(b"half")
        file.flush()
        assert (read(store, "key"), store.children()) == (None, {".nfs0001"})

    store.publish("key", write)
    assert files_in(tmp_path) == {".nfs0001", "key"}


def test_only_links_that_lead_out_are_reported(tmp_path):
    for key in ("a/plain", "a/sub/plain", "ab/far"):
        resolve(tmp_path).replace(key, b"")
    (tmp_path / "a/near").symlink_to("plain")
    (tmp_path / "a/file").symlink_to("../ab/far")
    (tmp_path / "a/folder").symlink_to("../ab")
    far = os.path.realpath(tmp_path / "ab/far")
    assert dict(resolve(tmp_path / "a").links_out()) == {"file": far, "folder/far": far}


def test_a_store_is_escaped_however_it_is_shown(tmp_path):
    store = resolve(tmp_path / "a\x1b")
    assert str(store) == f"{store}" == f"{tmp_path}/a\\x1b"
    assert store.name == store.folder == f"{tmp_path}/a\x1b"
