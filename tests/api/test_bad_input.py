"""Malformed, odd and oversized files."""

import contextlib
import gc
import json
import os
import re
import struct
import subprocess
import sys

import numcodecs
import numpy as np
import pytest
import randomness
from peers import assert_same, edit_json

import pyshard

DATA = np.arange(1, 4097, dtype="u2").reshape(64, 64)


def with_checksum(data):
    return bytes(numcodecs.CRC32C(location="end").encode(data))


@pytest.fixture
def shard(path):
    pyshard.create_array(path, data=DATA, chunks=(32, 32), shards=(64, 64))
    return path / "c/0/0"


def test_a_missing_array_is_named(path):
    with pytest.raises(pyshard.NotFoundError, match="a.zarr: no Zarr array found"):
        pyshard.open_array(path)


@pytest.mark.parametrize("text", [b"", b"{", b"[]", b"\xff\xfe\xfd", b'{"zarr_format": 3}'])
def test_malformed_json(path, shard, text):
    (path / "zarr.json").write_bytes(text)
    with pytest.raises(pyshard.MetadataError, match="a.zarr/zarr.json: "):
        pyshard.open_array(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_and_crlf_are_accepted(path, shard, encoding):
    text = (path / "zarr.json").read_text().replace("\n", "\r\n")
    (path / "zarr.json").write_bytes(text.encode(encoding))
    array = pyshard.open_array(path, mode="r+")
    array[0, 0] = 1
    assert_same(array[...], DATA)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"codecs": [{"name": "bytes"}, {"name": "brotli"}]}, "unknown codec 'brotli'"),
        ({"codecs": ["bytes", randomness.codec("blosc", cname="snappy")]}, "'snappy'"),
        ({"data_type": "posit16"}, "unknown data type 'posit16'"),
        ({"future": {"name": "x"}}, "unknown extension 'future'"),
        ({"storage_transformers": [{"name": "shift"}]}, "transformer 'shift'"),
        ({"chunk_key_encoding": {"name": "hashed"}}, "encoding 'hashed'"),
        ({"zarr_format": 4}, "'zarr_format' is 4"),
    ],
)
def test_what_is_unknown_is_named(path, shard, change, cause):
    edit_json(path / "zarr.json", **change)
    with pytest.raises(pyshard.UnsupportedError, match=f"zarr.json: .*{cause}"):
        pyshard.open_array(path)


@pytest.mark.parametrize(
    ("zarr_format", "change", "expected"),
    [
        (2, {"dtype": "<i4", "fill_value": "0"}, 0),
        (2, {"dtype": "|b1", "fill_value": 0}, False),
        (2, {"dtype": "|S3", "fill_value": ""}, b""),
        (2, {"dtype": "<f4", "fill_value": None}, 0),
        (2, {"dtype": "|O", "fill_value": 0, "filters": [{"id": "vlen-utf8"}]}, "0"),
        (2, {"dtype": "<u1", "filters": [], "unknown": 1, "chunks": [99]}, 0),
        (2, {"compressor": {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": -1}}, 0),
        (2, {"compressor": {"id": "zstd", "level": 1, "checksum": True}}, 0),
        (3, {"data_type": "float32", "fill_value": "0x3f800000"}, 1),
        (3, {"dimension_names": None, "consolidated_metadata": None}, 0),
        (3, {"codecs": [randomness.codec("transpose", order="F"), {"name": "bytes"}]}, 0),
        (3, {"chunk_key_encoding": {"name": "default"}, "x": {"must_understand": False}}, 0),
    ],
)
def test_what_real_files_do(path, zarr_format, change, expected):
    pyshard.create_array(path, (2,), "u1", zarr_format=zarr_format)
    edit_json(path / ("zarr.json" if zarr_format == 3 else ".zarray"), **change)
    assert pyshard.open_array(path)[:].tolist() == [expected] * 2


def _mutate(rng, value):
    junk = [
        None,
        True,
        -1,
        0,
        2**70,
        1.5,
        float("nan"),
        "",
        "F",
        "é" * 9,
        [],
        [[]],
        [0],
        {},
        {"a": 1},
    ]
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return randomness.pick(rng, junk)
    key = randomness.pick(rng, list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = _mutate(rng, value[key])
    return value


def test_mutated_metadata_works_or_gives_our_error(rng):
    refused = 0
    for _ in range(3000):
        document = json.loads(json.dumps(randomness.metadata(rng)))
        key = "zarr.json" if document["zarr_format"] == 3 else ".zarray"
        store = pyshard.MemoryStore()
        store.backend.put(key, json.dumps(_mutate(rng, document)).encode(), None)
        try:
            array = pyshard.open(store, mode="r+")
        except pyshard.PyshardError as error:
            assert key in str(error)
            refused += 1
        else:
            corner = (slice(2),) * array.ndim
            array[corner] = 1
            assert (array[corner] == 1).all()
    assert 1000 < refused < 2900


@pytest.mark.parametrize("keep", [0, 10, -1, -100])
def test_a_truncated_shard(path, shard, keep):
    shard.write_bytes(shard.read_bytes()[:keep])
    before, array = shard.read_bytes(), pyshard.open_array(path, mode="r+")
    for use in (lambda: array[0, 0], lambda: array.__setitem__(0, 1)):
        with pytest.raises(pyshard.CorruptDataError, match="c/0/0: .*truncated"):
            use()
    assert shard.read_bytes() == before


@pytest.mark.parametrize(
    "entry", [(2**64 - 2, 5), (5, 2**64 - 2), (0, 10**6), (2**64 - 1, 0), (0, 0), (10**6, 1)]
)
def test_a_bad_index_entry_is_named(path, shard, entry):
    data = shard.read_bytes()
    index = bytearray(data[-68:-4])
    struct.pack_into("<QQ", index, 32, *entry)
    shard.write_bytes(data[:-68] + with_checksum(index))
    with pytest.raises(pyshard.CorruptDataError, match=r"c/0/0: index entry 2, chunk \(1, 0\)"):
        pyshard.open_array(path)[0, 0]


def test_a_corrupt_chunk_fails_alone(path, shard):
    data = bytearray(shard.read_bytes())
    data[100] ^= 1
    shard.write_bytes(data)
    array = pyshard.open_array(path)
    with pytest.raises(pyshard.CorruptDataError, match="c/0/0: index entry 0.*crc32c"):
        array[0, 0]
    assert_same(array[32:], DATA[32:])


@pytest.mark.parametrize("size", [0, 50, 101, 10**7])
@pytest.mark.parametrize("name", [None, "zstd", "gzip", "zlib", "lz4", "blosc", "bz2"])
def test_a_chunk_of_the_wrong_size(path, name, size):
    array = pyshard.create_array(path, (100,), "u1", compressors=name, zarr_format=2)
    raw = bytes(size)
    (path / "0").write_bytes(
        numcodecs.get_codec({"id": name}).encode(raw) if name and size else raw
    )
    with pytest.raises(pyshard.CorruptDataError, match="a.zarr/0: .*(wrong size|truncated)"):
        array[0]


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda at: os.symlink("nowhere", at)])
@pytest.mark.parametrize("key", ["c/0/0", "zarr.json"])
def test_a_special_file_is_an_error_and_not_the_fill_value(path, shard, make, key):
    (path / key).unlink()
    make(path / key)
    with pytest.raises(pyshard.PyshardError, match=f"{key}: .*(regular|link)"):
        pyshard.open_array(path)[0, 0]


def test_damaged_files_never_crash_or_misread_with_checksums_on(tmp_path, rng):
    for number in range(150):
        checked = number % 2
        codec = "zstd" if checked else randomness.compressor(rng, "u2")
        path = tmp_path / str(number)
        array = pyshard.create_array(path, data=DATA // 50, chunks=(32, 32), compressors=codec)
        data = np.fromfile(path / "c/0/0", "u1")
        data[rng.integers(len(data), size=2)] = rng.integers(256, size=2)
        data.tofile(path / "c/0/0")
        with contextlib.suppress(pyshard.CorruptDataError, pyshard.UnsupportedError):
            assert (array[...] == DATA // 50).all() or not checked


def _nested(depth):
    chain = [{"name": "bytes"}]
    for _ in range(depth):
        options = {"chunk_shape": [1, 1], "codecs": chain, "index_codecs": ["bytes"]}
        chain = [randomness.codec("sharding_indexed", **options)]
    return chain


def _grid(*shape):
    return randomness.codec("regular", chunk_shape=shape)


UNDER_A_CAP = """
import resource, sys, pyshard
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20),) * 2)
try:
    pyshard.open(sys.argv[1])[0, 0]
except pyshard.PyshardError as error:
    print(type(error).__name__, error)
"""


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"shape": [1] * 33}, "LimitError.*33 dimensions"),
        ({"shape": [2**63, 1]}, r"LimitError.*2\*\*62"),
        ({"chunk_grid": _grid(2**40, 2**40), "codecs": ["bytes"]}, "LimitError.*a chunk exceeds"),
        ({"chunk_grid": _grid(2**30, 2**30)}, "LimitError.*index exceeds"),
        ({"chunk_grid": _grid(2**17, 2**17)}, "CorruptDataError.*cannot hold an index"),
        ({"codecs": _nested(9)}, "LimitError.*shards nest deeper"),
        ({"codecs": ["bytes", *["gzip"] * 17]}, "LimitError.*17 codecs"),
        ({"attributes": json.loads('{"a":' * 200 + "1" + "}" * 200)}, "LimitError.*JSON nests"),
        (lambda path: (path / "zarr.json").write_text("[" * 10**6), "LimitError.*JSON nests"),
        (lambda path: os.truncate(path / "zarr.json", 1 << 40), "LimitError.*exceed the limit"),
        (lambda path: os.truncate(path / "c/0/0", 1 << 40), "CorruptDataError.*checksum"),
    ],
)
def test_limits_hold_under_a_memory_cap(path, shard, change, expected):
    change(path) if callable(change) else edit_json(path / "zarr.json", **change)
    result = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, path], capture_output=True, text=True
    )
    assert re.match(expected, result.stdout), result


def test_a_cycle_of_groups_is_refused(path):
    pyshard.create_group(path)
    (path / "self").symlink_to(".")
    with pytest.raises(pyshard.LimitError, match="groups nest deeper"):
        pyshard.consolidate_metadata(path)


def test_collecting_a_kept_error_does_not_crash():
    array = pyshard.create_array(pyshard.MemoryStore(), data=DATA)
    array.store.backend.put("c/0/0", bytes(5000), pyshard.stores.ANY)
    with pytest.raises(pyshard.CorruptDataError) as failure:
        array[0, 0]
    failure.value.cycle = failure.value
    del failure
    assert gc.collect() > 0


@pytest.mark.parametrize(("zarr_format", "key"), [(2, "63.41"), (3, "c/63/41")])
def test_one_bad_file_among_thousands_is_named(path, zarr_format, key):
    array = pyshard.create_array(
        path, (140, 150), "u1", chunks=(2, 3), shards=None, zarr_format=zarr_format
    )
    array[126, 124] = 1
    (path / key).write_bytes(b"junk")
    with pytest.raises(pyshard.CorruptDataError, match=f"a.zarr/{key}: "):
        array[5:, 7:]
    with pytest.raises(pyshard.CorruptDataError, match=f"a.zarr/{key}: "):
        array[3:127, 7:] = 0
