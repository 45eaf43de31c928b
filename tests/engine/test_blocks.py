"""Reads of a Blosc chunk decode only the blocks that they need. zarr-python writes the frames."""

import struct

import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec, TransposeCodec

import pyshard

SHAPE = (5, 500, 512)  # over 2 MiB, so that the cache takes it block by block
FRAMES = {
    "zstd": {"cname": "zstd", "clevel": 1, "shuffle": "shuffle"},
    "lz4 in streams": {"cname": "lz4", "clevel": 1, "shuffle": "shuffle"},
    "bits": {"cname": "zstd", "clevel": 1, "shuffle": "bitshuffle", "blocksize": 40_000},
    "tiny blocks": {"cname": "zstd", "clevel": 1, "shuffle": "noshuffle", "blocksize": 1001},
    "raw": {"cname": "lz4", "clevel": 0, "shuffle": "shuffle"},
}


@pytest.fixture
def data(rng):
    return rng.integers(0, 300, SHAPE, "u2")


def write(path, data, frame="zstd", after=(), **options):
    codecs = [BloscCodec(**FRAMES[frame]), *after]
    zarr.create_array(path, data=data, chunks=SHAPE, compressors=codecs, **options)


def random_key(rng):
    def axis(length):
        low, high = sorted(rng.integers(0, length, 2).tolist())
        step = int(rng.choice([1, 1, 3, 200]))
        return [low, slice(low, high + 1, step), slice(high, None, -step)][rng.integers(3)]

    key, kind = [axis(length) for length in SHAPE], int(rng.integers(4))
    for dim in range(3) if kind == 0 else [rng.integers(3)] * (kind == 1):
        key[dim] = rng.integers(0, SHAPE[dim], 4)
    return tuple(key)


@pytest.mark.parametrize("cache", [0, "8MiB"])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("frame", FRAMES)
def test_any_selection_is_right(path, data, rng, frame, order, cache):
    write(path, data, frame, filters=[TransposeCodec(order=order)])
    for _ in range(8):
        array = pyshard.open_array(path, cache=cache, threads=3)
        for _ in range(3):
            keys = [random_key(rng) for _ in range(rng.integers(1, 3))]
            for key, found in zip(keys, array.read_many(keys), strict=True):
                np.testing.assert_array_equal(found, data[key])
    np.testing.assert_array_equal(array[...], data)


def damage_last_block(file):
    frame = bytearray(file.read_bytes())
    size, block_size = struct.unpack_from("<II", frame, 4)
    (start,) = struct.unpack_from("<I", frame, 16 + 4 * ((size - 1) // block_size))
    frame[start + 4] ^= 0xFF  # zstd's magic number
    file.write_bytes(frame)


@pytest.mark.parametrize("cache", [0, None])
def test_a_block_that_is_not_needed_is_not_decoded(path, data, cache):
    write(path, data)
    damage_last_block(path / "c/0/0/0")
    array = pyshard.open_array(path, cache=cache)
    np.testing.assert_array_equal(array[:, 100:200, 7:90], data[:, 100:200, 7:90])
    for key in (np.s_[-1, -1], np.s_[-1, -1], ...):
        with pytest.raises(pyshard.CorruptDataError, match="c/0/0/0"):
            array[key]
    assert len(array.verify()) == 1


@pytest.mark.parametrize("cache", [0, None])
def test_a_checksum_still_covers_all_blocks(path, data, cache):
    write(path, data, after=[Crc32cCodec()])
    array = pyshard.open_array(path, cache=cache)
    assert array[0, 0, 0] == data[0, 0, 0]
    damage_last_block(path / "c/0/0/0")
    with pytest.raises(pyshard.CorruptDataError, match="crc32c"):
        array[0, 0, 0]


def test_the_cache_keeps_the_blocks_that_were_decoded(path, data):
    write(path, data)
    array = pyshard.open_array(path)
    for key, count in ((0, 1), (np.s_[0, 5], 1), (3, 2), (np.s_[::3, 9], 2), (np.s_[:, 9], 3)):
        np.testing.assert_array_equal(array[key], data[key])
        assert array.store.stats.chunks_decoded == count
