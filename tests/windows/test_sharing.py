"""Files that other programs have open, or lock."""

import os
import threading

import numpy as np
import pytest
import writers
from peers import assert_peers_read, assert_same

import pyshard
from pyshard import _native, ome


def write_until_it_works(path, column, rows):
    """tensorstore gives up at once where an open file cannot be replaced, as under Wine."""
    array = writers.opened("tensorstore", path)
    for row in range(rows):
        while True:
            try:
                array[row % writers.CELLS, column] = 1000 + row
                break
            except ValueError as error:
                assert "Failed to rename" in str(error)


def test_writers_beside_tensorstore_lose_nothing(path):
    _, data = writers.create_stamped(path)
    writers.run_together(
        *[(writers.write_own_column, "pyshard", path, column, 32, {}) for column in (0, 1)],
        *[(write_until_it_works, path, column, 32) for column in (2, 3)],
    )
    assert_peers_read(path, writers.with_columns(data, 32))


def test_tensorstore_waits_for_our_lock(path):
    array, _ = writers.create_stamped(path)
    lock = _native.FileLock(f"{array.store.folder}/c/0/0", _native.Options(_native.Counters()))
    lock.acquire()
    write = writers.opened("tensorstore", path)[0, 0].write(5)
    with pytest.raises(TimeoutError):
        write.result(timeout=0.5)
    lock.release()
    write.result()
    assert array[0, 0] == 5


CHANGES = {
    "write": ("a/c/0/0", lambda root: root["a"].__setitem__((0, 0), 5)),
    "write of the fill value": ("a/c/0/0", lambda root: root["a"].__setitem__(..., 0)),
    "attributes": ("a/zarr.json", lambda root: root["a"].attrs.update(x=1)),
    "replacement": ("a/c/0/0", lambda root: root.create_array("a", data=[1], overwrite=True)),
    "deletion": ("a/c/0/0", lambda root: root.__delitem__("a")),
}


@pytest.mark.parametrize(("key", "change"), CHANGES.values(), ids=CHANGES)
def test_a_change_waits_for_a_program_that_has_the_file_open(path, key, change):
    root = pyshard.create_group(path)
    writers.create_stamped(path / "a")
    before = (path / key).read_bytes()
    with open(path / key, "rb") as file:  # which, like most programs, lets nobody delete it
        threading.Timer(0.3, file.close).start()
        change(root)
        assert file.closed
    assert not (path / key).exists() or (path / key).read_bytes() != before
    assert not list(path.rglob("*.__*"))


def test_a_write_says_so_if_the_file_stays_open(path):
    array, data = writers.create_stamped(path)
    with open(path / "c/0/0", "rb"), pytest.raises(pyshard.StoreError, match="has it open"):
        array[0, 0] = 5
    assert_same(array[...], data)
    assert os.listdir(path / "c/0") == ["0"]


def test_a_read_only_shard_is_refused_at_once(path):
    array, data = writers.create_stamped(path)
    (path / "c/0/0").chmod(0o444)
    with pytest.raises(pyshard.StoreError, match="read-only"):
        array[0, 0] = 5
    assert_same(array[...], data)


@pytest.mark.parametrize(
    ("frame", "chunks", "frames"),
    [((256, 256), (4, 64, 64), 32), ((2, 8, 64, 64), (1, 1, 4, 64, 64), 64), ((), (8192,), 65536)],
)
def test_a_stream_writes_each_byte_once(path, rng, frame, chunks, frames):
    array = pyshard.create_array(path, (0, *frame), "u2", chunks=chunks, compressors=None)
    data = rng.integers(1, 1 << 16, (frames, *frame[-2:]), "u2")
    with array.stream() as out:
        for layer in np.split(data, 8):
            out.write(layer)
            out.flush()
    assert array.store.stats.bytes_written < 1.2 * data.nbytes  # with the documents
    assert_peers_read(path, data.reshape(-1, *frame))


def test_so_does_the_stream_of_an_image(path, rng):
    image = ome.create_image(path, (0, 256, 256), "u2", axes="zyx", levels=2, chunks=(4, 64, 64))
    assert [level.shards[0] for level in image.levels] == [4, 4]


def test_a_listing_waits_for_a_folder_that_is_held(path):
    import _winapi

    group = pyshard.create_group(path)
    group.create_group("a")
    backup_semantics = 0x02000000  # which opens a folder
    held = _winapi.CreateFile(
        str(path), _winapi.GENERIC_READ, 0, 0, _winapi.OPEN_EXISTING, backup_semantics, 0
    )
    with pytest.raises(PermissionError):
        os.listdir(path)
    threading.Timer(0.3, _winapi.CloseHandle, [held]).start()
    assert list(group) == ["a"]
