"""Appends, compaction, batches, resizing, verify and repair, in one process."""

import os
import threading

import filesystems
import numpy as np
import pytest
import zarr
from conftest import on_ext4
from peers import assert_peers_read, assert_same, edit_json, open_tensorstore

import pyshard

CHUNK = 64 * 64


def noisy(store, rng, side=1024, **options):
    """One shard of chunks that do not compress."""
    data = rng.integers(1, 256, (side, side), "u1")
    options = {"chunks": (64, 64), "shards": data.shape} | options
    return pyshard.create_array(store, data=data, **options), data


@pytest.mark.parametrize("side", [512, 4096])
def test_a_write_costs_its_chunks_and_one_index(place, rng, side):
    array, data = noisy(place.folder, rng, side, write_strategy=place.strategy)
    shard = place.folder / "c/0/0"
    array[0, 0] = data[0, 0] = 1
    inode = shard.stat().st_ino
    array.store.stats.reset()
    array[64:128, 60:70] = data[64:128, 60:70] = 7

    stats, index = array.store.stats, 16 * (side // 64) ** 2
    assert (stats.chunks_decoded, stats.chunks_encoded) == (2, 2)
    assert (shard.stat().st_ino == inode) == (place.publisher == "direct")
    if place.publisher == "copy":
        assert stats.bytes_written == shard.stat().st_size
    else:
        erased = 2 * CHUNK + 2 * 4096
        assert stats.bytes_written <= 2 * CHUNK + index + 4096 + 100 + erased
        assert stats.bytes_read <= 2 * CHUNK + index + 100
    assert os.listdir(shard.parent) == ["0"]
    assert_peers_read(place.folder, data)


@on_ext4
@pytest.mark.parametrize("compressors", [None, "gzip", "blosc", ["zstd", "crc32c"]])
def test_peers_and_we_take_turns_on_one_shard(place, rng, compressors):
    array, data = noisy(place.folder, rng, compressors=compressors)
    writers = [array, open_tensorstore(place.folder), array, zarr.open_array(str(place.folder))]
    for turn in range(12):
        y, x = rng.integers(900, size=2)
        writers[turn % 4][y : y + 70, x : x + 70] = data[y : y + 70, x : x + 70] = turn
        assert_same(array[...], data)
    assert_peers_read(place.folder, data)


@on_ext4
@pytest.mark.parametrize("side", [512, 2048])
def test_dead_bytes_stay_bounded_and_compact_removes_all(place, tmp_path, rng, side):
    array, data = noisy(place.folder, rng, side, compressors="crc32c")
    shard = place.folder / "c/0/0"
    live, sizes = shard.stat().st_size, []
    while len(sizes) < 400 or sizes[-1] == live:
        y, x = rng.integers(side, size=2)
        array[y, x] = data[y, x] = rng.integers(256)
        sizes.append(shard.stat().st_size)
    assert 1.9 * live < max(sizes) <= max(2 * live, live + 2**20)
    assert array.compact() == sizes[-1] - live
    options = {"chunks": (64, 64), "shards": data.shape, "compressors": "crc32c"}
    pyshard.create_array(tmp_path, data=data, **options)
    assert shard.read_bytes() == (tmp_path / "c/0/0").read_bytes()
    assert array.compact() == 0


@on_ext4
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_linked_copy_of_a_shard_never_changes(place, rng, link):
    array, data = noisy(place.folder, rng)
    shard, snapshot = place.folder / "c/0/0", place.folder.parent / "snapshot"
    shard.chmod(0o640)
    shard.rename(snapshot)
    link(snapshot, shard)
    before = snapshot.read_bytes()
    array[0, 0] = data[0, 0] = 0
    assert snapshot.read_bytes() == before
    assert shard.stat().st_mode & 0o777 == 0o640
    assert_same(array[...], data)


def test_ext4_that_would_buffer_a_direct_write_is_not_appended_to(rng):
    try:
        with filesystems.mounted("ext4", 64, "loop,data=journal") as folder:
            array, _ = noisy(folder / "a", rng)
            inode = (folder / "a/c/0/0").stat().st_ino
            array[0, 0] = 0
            assert (folder / "a/c/0/0").stat().st_ino != inode
    except filesystems.UnavailableError as reason:
        pytest.skip(str(reason))


def test_the_mtime_rises_with_every_write(place, rng):
    array, _ = noisy(place.folder, rng, write_strategy=place.strategy)
    shard = place.folder / "c/0/0"
    os.utime(shard, ns=(0, shard.stat().st_mtime_ns + 10**12))
    for value in range(3):
        before = shard.stat().st_mtime_ns
        array[0, 0] = value
        assert shard.stat().st_mtime_ns > before


def test_a_read_only_file_is_left_alone(place, rng):
    array, data = noisy(place.folder, rng, write_strategy=place.strategy)
    (place.folder / "c/0/0").chmod(0o444)
    for key, value in ((0, 1), (..., 1), (..., 0)):
        with pytest.raises(pyshard.StoreError, match="c/0/0: .*read-only"):
            array[key] = value
    assert_same(array[...], data)


def test_a_batch_commits_once_and_merges_with_what_is_stored_then(path, rng):
    array, data = noisy(path, rng)
    other = pyshard.open_array(path, mode="r+")
    value = np.zeros(5, "u1")
    with array.batch():
        for row in range(100):
            value[:] = row
            array[row, :5] = data[row, :5] = value
        assert_same(array[...], data)
        assert other[99, 0] != 99 or other[98, 0] != 98
        other[0, 6] = data[0, 6] = 0
        array.store.stats.reset()
    assert array.store.stats.chunks_encoded == 2
    assert_peers_read(path, data)


def test_a_failed_batch_stores_nothing(path, rng):
    array, data = noisy(path, rng)
    with pytest.raises(KeyError), array.batch():
        array[0] = 0
        raise KeyError
    with pytest.raises(pyshard.LimitError, match="memory_limit"), array.batch(memory_limit=10**5):
        array[...] = 0  # a broadcast value is not expanded
        array[:50] = data[50:100]
        array[50:100] = data[:50]
    assert_same(array[...], data)

    with array.batch():
        array[1] = data[1] = 1
        with pytest.raises(ValueError, match="inside a batch"), array.batch():
            array[2] = 2
            array.resize((5, 5))
    assert_same(array[...], data)


def test_a_batch_does_not_swallow_the_writes_of_other_threads(path):
    array = pyshard.create_array(path, (2,), "u1")
    with pytest.raises(KeyError), array.batch():
        thread = threading.Thread(target=array.__setitem__, args=(1, 5))
        thread.start()
        thread.join()
        raise KeyError
    assert array[:].tolist() == [0, 5]


@pytest.mark.parametrize("layout", [{"shards": (8, 6)}, {"shards": None}, {"zarr_format": 2}])
@pytest.mark.parametrize("local", [True, False])
def test_resize_and_append_agree_with_a_model(path, rng, layout, local):
    store = path if local else pyshard.MemoryStore()
    array = pyshard.create_array(store, (0, 9), "i2", chunks=(4, 3), fill_value=-1, **layout)
    model = np.zeros((0, 9), "i2")
    for _ in range(30):
        axis = int(rng.integers(2))
        more = rng.integers(9, size=np.where(np.arange(2) == axis, rng.integers(9), model.shape))
        model = np.concatenate([model, more.astype("i2")], axis)
        assert array.append(more, axis) == model.shape
        shape = tuple(rng.integers(0, 70, 2).tolist())
        array.resize(shape)
        kept = model[: shape[0], : shape[1]]
        model = np.full(shape, -1, "i2")
        model[: kept.shape[0], : kept.shape[1]] = kept
        assert_same(array[...], model)
    if local:
        assert_peers_read(path, model)
    with pytest.raises(ValueError, match="cannot append"):
        array.append(np.zeros((1, 99)))
    array.resize((0, 0))
    assert array._engine.stored_objects() == {}


def test_data_that_another_tool_cut_off_does_not_come_back(path):
    pyshard.create_array(path, data=np.arange(1, 21), chunks=(4,), shards=(8,))
    edit_json(path / "zarr.json", shape=[3])
    array = pyshard.open_array(path, mode="r+")
    array.resize(20)
    assert array[:].tolist() == [1, 2, 3] + [0] * 17


@pytest.mark.parametrize("local", [True, False])
def test_a_writer_with_old_metadata_loses_nothing(path, local):
    array = pyshard.create_array(
        path if local else pyshard.MemoryStore(), data=[1, 2], chunks=(4,), shards=(8,)
    )
    stale = [pyshard.open_array(array.store, mode="r+") for _ in range(3)]
    array.append([3, 4])
    stale[0][:] = 9
    assert array[:].tolist() == [9, 9, 3, 4]
    array.resize(1)
    with pytest.raises(IndexError, match="has shrunk"):
        stale[1][1] = 5
    pyshard.create_array(array.store, (2,), "f4", overwrite=True)
    with pytest.raises(pyshard.MetadataError, match="has been replaced"):
        stale[2][0] = 5


def test_a_failed_append_gives_its_room_back(path):
    array = pyshard.create_array(path, data=[1, 2], chunks=(2,), shards=(2,))
    (path / "c/2.__lock").mkdir()
    with pytest.raises(pyshard.StoreError, match="c/2: cannot create its lock"):
        array.append([3, 4, 5])
    assert pyshard.open_array(path)[:].tolist() == [1, 2]


@pytest.mark.parametrize("batched", [False, True])
def test_a_covering_write_heals_a_torn_edge_shard(path, rng, batched):
    array, data = noisy(path, rng, 200, shards=(256, 256))
    (path / "c/0/0").write_bytes(b"torn")
    array.store.stats.reset()
    with array.batch():
        for rows in (np.s_[:128], np.s_[128:]) if batched else (np.s_[:],):
            array[rows] = data[rows]
    assert array.store.stats.bytes_read == 0
    assert_peers_read(path, data)


def test_verify_lists_each_bad_chunk_and_shard(path, rng):
    array, _ = noisy(path, rng, 256, shards=(128, 128))
    damaged = bytearray((path / "c/1/0").read_bytes())
    damaged[CHUNK + 500] ^= 1
    damaged[3 * CHUNK + 500] ^= 1
    (path / "c/1/0").write_bytes(damaged)
    os.truncate(path / "c/0/1", 1000)
    (path / "c/0/notes.txt").write_text("a stray")
    found = [(fault.key, fault.chunk) for fault in array.verify()]
    assert found == [("c/0/1", None), ("c/1/0", (2, 1)), ("c/1/0", (3, 1))]

    [left] = array.repair()
    assert (left.key, left.repaired) == ("c/0/1", False)
    assert (path / "c/1/0").read_bytes() == damaged
    assert (path / "c/0/1").stat().st_size == 1000


@on_ext4
@pytest.mark.parametrize("appends", [0, 3])
@pytest.mark.parametrize("tail", ["cut", "zeros", "long"])
def test_repair_rolls_a_torn_tail_back(place, rng, appends, tail):
    array, data = noisy(place.folder, rng)
    shard = place.folder / "c/0/0"
    for value in range(appends):
        array[5, 5] = data[5, 5] = value
    good = shard.read_bytes()
    array[:64, :64] = 9
    junk = {
        "cut": shard.read_bytes()[len(good) : -7],
        "zeros": bytes(9000),
        "long": rng.bytes(9 << 20),
    }
    shard.write_bytes(good + junk[tail])
    with pytest.raises(pyshard.CorruptDataError):
        array[0, 0]
    [done] = array.repair()
    assert done.repaired and str(len(good)) in done.message
    assert shard.read_bytes() == good
    assert array.repair() == []
    assert_peers_read(place.folder, data)
