"""What a write replaces is gone from the file, and no reader gets zeros for it."""

import os
import threading

import numcodecs
import numpy as np
import pytest
import writers
import zarr
from conftest import on_ext4
from peers import assert_peers_read, assert_same, open_tensorstore

import pyshard

ROWS, WIDTH = 32, 2500  # chunks do not end at the edges of blocks
BYTES = {"name": "bytes", "configuration": {"endian": "big"}}
CRC32C, ZSTD = {"name": "crc32c"}, {"name": "zstd", "configuration": {"level": 1}}


def sharding(shape, codecs, index_codecs=(BYTES, CRC32C)):
    settings = {"chunk_shape": shape, "codecs": codecs, "index_codecs": list(index_codecs)}
    return {"name": "sharding_indexed", "configuration": settings}


LAYOUTS = {
    "zstd": sharding([1, WIDTH], [BYTES, ZSTD]),
    "crc32c": sharding([1, WIDTH], [BYTES, CRC32C]),
    "uncompressed": sharding([1, WIDTH], [BYTES]),
    "unchecked index": sharding([1, WIDTH], [BYTES, ZSTD], [BYTES]),
    "nested": sharding([1, WIDTH], [sharding([1, 500], [BYTES, ZSTD])]),
    "nested, uncompressed": sharding([1, WIDTH], [sharding([1, 500], [BYTES])]),
}


def noise(rng, *shape):
    return rng.integers(1, 2**32, (*shape, WIDTH), "u4")


def create(path, rng, layout, fill=0):
    """One shard, as tensorstore writes it."""
    grid = {"name": "regular", "configuration": {"chunk_shape": [ROWS, WIDTH]}}
    metadata = {"shape": [ROWS, WIDTH], "data_type": "uint32", "fill_value": fill}
    metadata |= {"chunk_grid": grid, "codecs": [LAYOUTS[layout]]}
    data = noise(rng, ROWS)
    open_tensorstore(path, metadata)[...] = data
    return pyshard.open_array(path, mode="r+"), data, path / "c/0/0"


def holds(shard, row):
    """Whether the start, the middle or the end of a chunk's values is in the file."""
    stored = shard.read_bytes()
    return any(row[at : at + 4].astype(">u4").tobytes() in stored for at in (0, 1250, WIDTH - 4))


def index_of(shard):
    return np.frombuffer(shard.read_bytes()[-4 - 16 * ROWS : -4], ">u8").reshape(-1, 2).copy()


def with_index(chunks, entries):
    index = entries.astype(">u8").tobytes()
    return chunks + bytes(numcodecs.CRC32C().encode(index))


def overwrite_at_random(array, data, shard, rng, fill, rounds):
    for _ in range(rounds):
        rows = np.sort(rng.choice(8, rng.integers(1, 4), replace=False))
        old = [row for row in data[rows] if (row != fill).any()]
        data[rows] = np.where(rng.random((len(rows), 1)) < 0.3, fill, noise(rng, len(rows)))
        assert all(holds(shard, row) for row in old)
        array[rows] = data[rows]
        assert not any(holds(shard, row) for row in old)
        assert_same(array[:8, 1:], data[:8, 1:])  # through the caches


@pytest.mark.parametrize("layout", ["zstd", "uncompressed"])
def test_old_values_are_gone_on_every_file_system(place, rng, layout):
    array, data, shard = create(place.folder, rng, layout)
    overwrite_at_random(array, data, shard, rng, 0, 8)
    assert_peers_read(place.folder, data)


@on_ext4
@pytest.mark.parametrize("layout", LAYOUTS)
def test_old_values_are_gone_with_every_layout(place, rng, layout):
    array, data, shard = create(place.folder, rng, layout, fill=5)
    overwrite_at_random(array, data, shard, rng, 5, 15)
    is_cheap = array.store.stats.bytes_written < 15 * data.nbytes / 4
    assert is_cheap == (layout != "nested, uncompressed")
    cut_off = data[-1].copy()
    array.resize((ROWS - 1, WIDTH))
    assert not holds(shard, cut_off)
    assert_same(open_tensorstore(place.folder).read().result(), data[:-1])


@pytest.mark.parametrize("place", ["ext4", "xfs", "btrfs"], indirect=True)
@pytest.mark.parametrize("fill", [0, 5])
def test_a_reader_with_an_old_index_finds_real_values_in_uncompressed_chunks(place, rng, fill):
    array, _, shard = create(place.folder, rng, "uncompressed", fill)
    indexes = []
    for value in (1, 2, 3, fill):
        indexes.append(index_of(shard))
        array[4] = value
        for offset, size in (each[4].tolist() for each in indexes):
            assert shard.read_bytes()[offset : offset + size] == value.to_bytes(4) * WIDTH


@on_ext4
@pytest.mark.parametrize("layout", ["zstd", "uncompressed"])
def test_a_file_that_stays_open_keeps_its_chunks_and_loses_its_name(place, rng, layout):
    array, data, shard = create(place.folder, rng, layout)
    before, old = shard.read_bytes(), data[4].copy()
    with open(shard, "rb") as reader:
        array[4] = data[4] = 1
        assert reader.read(len(before)) == before
    assert not holds(shard, old)
    assert_peers_read(place.folder, data)


def overwrite_stamps(path, count):
    array = pyshard.open_array(path, mode="r+")
    for number in range(1, count + 1):
        array[number % 2] = writers.stamped(number)


def read_two_chunks(library, path, last):
    array = zarr.open_array(str(path)) if library == "zarr" else writers.opened(library, path)
    while max(writers.stamps(array[:2])) < last:
        pass


@on_ext4
def test_readers_beside_a_writer_of_uncompressed_chunks_get_whole_values(place):
    writers.create_stamped(place.folder, compressors=None)
    readers = [
        (read_two_chunks, name, place.folder, 60) for name in ("zarr", "tensorstore", "pyshard")
    ]
    writers.run_together((overwrite_stamps, place.folder, 60), *readers)


@on_ext4
@pytest.mark.filterwarnings("ignore:overflow")  # zarr-python's, on an erased index
@pytest.mark.parametrize("layout", ["zstd", "unchecked index"])
def test_a_shard_cut_back_is_an_error_that_repair_does_not_hide(place, rng, layout):
    array, _, shard = create(place.folder, rng, layout)
    sizes = []
    for row, value in ((1, 0), (2, 0), (1, 1), (2, 2), (3, 3)):  # the two in the middle only add
        sizes.append(shard.stat().st_size)
        array[row] = value
    stored = shard.read_bytes()
    for size in sizes:
        shard.write_bytes(stored[:size])
        with pytest.raises(pyshard.CorruptDataError):
            array[3]
        with pytest.raises((ValueError, OverflowError, OSError, ExceptionGroup)):
            zarr.open_array(str(place.folder))[3]
        assert [each.repaired for each in array.repair()] == [False]


@on_ext4
@pytest.mark.parametrize("value", [0, 1])
def test_the_next_write_erases_what_an_earlier_release_left(place, rng, value):
    """Even one that changes nothing, as when a redaction is repeated."""
    array, data, shard = create(place.folder, rng, "zstd")
    entries, old = index_of(shard), data[4].copy()
    entries[4], data[4] = 2**64 - 1, 0
    shard.write_bytes(with_index(shard.read_bytes() + bytes(999), entries))
    array[4] = data[4] = value
    assert not holds(shard, old)
    assert_peers_read(place.folder, data)


@on_ext4
@pytest.mark.parametrize("layout", ["zstd", "uncompressed"])
def test_chunks_that_share_bytes_survive_each_other(place, rng, layout):
    """The shared chunk is as long as the unused one, so the sizes add up as if all were used."""
    array, data, shard = create(place.folder, rng, layout)
    entries, unused = index_of(shard), data[5].copy()
    entries[5], data[5] = entries[4], data[4]
    shard.write_bytes(with_index(shard.read_bytes()[: -4 - entries.nbytes], entries))
    array[4] = data[4] = 1
    assert not holds(shard, unused)
    assert_peers_read(place.folder, data)


@on_ext4
def test_a_large_chunk_leaves_a_hole(place, rng):
    data = rng.integers(1, 256, (3, 1_100_000), "u1")
    array = pyshard.create_array(place.folder, data=data, chunks=(1, 1_100_000), shards=data.shape)
    array[1] = 0
    shard = place.folder / "c/0/0"
    assert not any(data[1, at : at + 16].tobytes() in shard.read_bytes() for at in (0, -17))
    assert shard.stat().st_blocks * 512 < 0.7 * data.nbytes < shard.stat().st_size
    assert_same(array[::2], data[::2])


@on_ext4
def test_a_new_process_goes_on_appending(place, rng):
    array, _, shard = create(place.folder, rng, "zstd")
    inode = shard.stat().st_ino
    for row, value in ((1, 0), (1, 1), (2, 2)):
        array[row] = value
        os.utime(shard)  # so the cached index is not used
        assert shard.stat().st_ino == inode


def test_writes_that_share_many_files_do_not_wait_for_each_other(path):
    """Each call keeps the locks of the files that it has not synced yet."""
    array = pyshard.create_array(path, data=np.ones((48, 2), "u1"), chunks=(1, 2), shards=None)

    def write(column):
        for value in range(2, 6):
            array[:, column] = value

    threads = [threading.Thread(target=write, args=(n,), daemon=True) for n in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(120)
    assert (array[...] == 5).all() and not list(path.rglob("*.__*"))
