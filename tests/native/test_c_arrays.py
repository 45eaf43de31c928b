"""Creating, writing and streaming through shard.h, beside pyshard and other libraries."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from c_arrays import CArray, CError, CStream, call, ffi, lib
from peers import assert_peers_read

import pyshard

CODECS = [
    {"id": lib.SHARD_CODEC_ZSTD, "level": 3, "checksum": True},
    {"id": lib.SHARD_CODEC_GZIP, "level": -1},
    {"id": lib.SHARD_CODEC_BLOSC, "level": 1, "compressor": 4, "shuffle": 2},
    {"id": lib.SHARD_CODEC_CRC32C},
]
FILLS = [np.True_, np.int8(-128), np.int64(-(2**63)), np.uint64(2**64 - 1), np.float16(6e-8)]
FILLS += [np.float16(-1.1), np.float32(0.1), np.float32(1e20), np.float64(-0.0), np.float64("nan")]
FILLS += [np.float64("-inf"), np.complex64(complex(1.5, np.nan)), np.complex128(1e-300 - 2j)]


@pytest.mark.parametrize(("number", "fill"), list(enumerate(FILLS)))
def test_peers_read_what_c_creates(path, number, fill):
    names, attributes = (
        ['a "b"\\\n\u00e9', None],
        {"unit": "\u00b5m", "list": [1e-05, -0.5, 0, None]},
    )
    array = CArray.create(
        path,
        (5, 7),
        (2, 3),
        (4, 6) if number % 3 else None,
        fill.dtype.name,
        fill=fill,
        codecs=[CODECS[number % 4]],
        names=names,
        attributes=json.dumps(attributes, ensure_ascii=False),
    )
    expected = np.full((5, 7), fill)
    expected[1:4, 2:] = np.arange(15).reshape(3, 5)
    array.write((1, 2), expected[1:4, 2:])
    assert array.read().tobytes() == expected.tobytes()
    assert_peers_read(path, expected)
    peer = zarr.open_array(path)
    assert (peer.metadata.dimension_names, dict(peer.attrs)) == (tuple(names), attributes)


@pytest.mark.parametrize(
    "bad",
    [
        {"dtype": "uint12"},
        {"chunks": (0,)},
        {"shape": (-1,)},
        {"shards": (3,)},
        {"names": ["\udcff"]},
        {"codecs": [{"id": lib.SHARD_CODEC_CUSTOM}]},
        {"codecs": [{"id": lib.SHARD_CODEC_ZSTD, "level": 99}]},
        *({"attributes": text} for text in ("[]", '{}, "shape": [1]', "{'a': 1}", '{"a": "\n"}')),
        *(
            {"attributes": f'{{"a": {text}}}'}
            for text in ("NaN", "1.", "-01", "1e", "[1,]", "TRUE")
        ),
    ],
)
def test_a_bad_spec_leaves_nothing(path, bad):
    with pytest.raises(CError) as caught:
        CArray.create(path, **{"shape": (4,), "chunks": (2,)} | bad)
    assert caught.value.status == lib.SHARD_INVALID and not path.exists()


@pytest.mark.parametrize("name", ["notes.txt", ".zarray", ".zgroup", "zarr.json"])
def test_creating_replaces_nothing(path, name):
    path.mkdir()
    (path / name).write_text("mine")
    with pytest.raises(CError, match=f"'{name}' exists") as caught:
        CArray.create(path, (4,), (2,))
    assert caught.value.errno == errno.EEXIST
    assert {file.name: file.read_text() for file in path.iterdir()} == {name: "mine"}


def test_one_of_many_creators_wins(path):
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(CArray.create, path, (n,), (2,)) for n in range(8)]
    (winner,) = (each.result() for each in tries if not each.exception())
    assert winner.shape == pyshard.open_array(path).shape


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2, "dtype": ">i4", "order": "F"},
        {
            "dtype": "f4",
            "shards": (4, 6),
            "chunk_key_encoding": {"name": "default", "separator": "."},
        },
        {"dtype": "u1", "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    ],
)
def test_boxes_and_frames_go_into_the_arrays_of_others(path, rng, options):
    zarr.create_array(path, shape=(9, 11), chunks=(2, 3), fill_value=3, **options)
    array, model = CArray.open(path), np.full((9, 11), 3, options["dtype"])
    for _ in range(40):
        start, stop = np.sort(rng.integers(0, (10, 12), (2, 2)), axis=0)
        box = tuple(map(slice, start, stop))
        assert np.array_equal(array.read(start, stop - start), model[box])
        model[box] = rng.integers(0, 100, stop - start)
        array.write(start, model[box])
    with CStream(array) as stream:
        stream.write(model)
    assert np.array_equal(zarr.open_array(path)[...], np.concatenate([model, model]))


def test_misuse_is_refused(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    array = CArray.create(path.name, (4,), (2,))
    monkeypatch.chdir("/")
    for start, count in [(-1, 1), (3, 2), (2**63 - 1, 2)]:
        with pytest.raises(CError, match="out of bounds"):
            array.write([start], np.ones(count))
    assert lib.shard_array_read(array.handle, ffi.NULL, [4], bytes(7), 7, ffi.NULL, ffi.NULL)
    reader = CArray.open(path, lib.SHARD_READ_ONLY)
    for attempt in (lambda: reader.write([0], [1]), lambda: CStream(reader)):
        with pytest.raises(CError, match="reading only"):
            attempt()
    with pytest.raises(CError, match="cannot start at 5"):
        CStream(array, 5)
    assert os.listdir(path) == ["zarr.json"]
    array.write([0], [1, 2])
    (path / "c/0").write_bytes(b"x")
    with pytest.raises(CError, match="a.zarr/c/0: wrong size"):
        array.read()


def test_a_handle_follows_appends_and_notices_a_replacement(path):
    twin = pyshard.create_array(path, shape=(2,), dtype="u2", chunks=(4,), shards=(8,))
    array = CArray.open(path)
    twin.append([5, 6])
    array.write([0], [1, 2])  # it covers the shard, as far as the old shape goes
    assert array.read().tolist() == [1, 2, 5, 6]
    twin.append([7])
    assert array.read([4], [1]).tolist() == [7]
    pyshard.create_array(path, shape=(5,), dtype="f4", overwrite=True)[:] = 9
    for attempt in (array.read, lambda: array.write([0], [1]), lambda: CStream(array)):
        with pytest.raises(CError, match="replaced"):
            attempt()
    shutil.rmtree(path)
    for attempt in (lambda: array.write([0], [1]), lambda: CStream(array)):
        with pytest.raises(CError, match="deleted"):
            attempt()
    assert not path.exists()


def test_a_stream_encodes_each_chunk_once_and_changes_only_the_shape(path, rng):
    array = CArray.create(path, (0, 2, 5, 8, 8), (1, 1, 2, 4, 8), (2, 2, 4, 8, 8))
    file = path / "zarr.json"
    odd = '{"shape": [1], "big": 123456789012345678901234567890, "x": NaN, "\\u0000": 1.10}'
    before = "\ufeff" + file.read_text().replace('"attributes": {}', f'"attributes": {odd}')
    file.write_text(before)
    values, stats = rng.integers(1, 999, (3, 2, 5, 8, 8), "u2"), ffi.new("shard_stats *")
    with CStream(array, stats=stats) as stream:
        for frame in values.reshape(-1, 8, 8):
            stream.write(frame)
    assert (stats.chunks_encoded, stats.chunks_decoded) == (3 * 2 * 3 * 2, 0)
    assert file.read_text() == before.replace("[0, 2, 5", "[3, 2, 5")
    assert np.array_equal(pyshard.open_array(path)[...], values)
    assert sorted(os.listdir(path)) == ["c", "zarr.json"]


def test_missing_frames_read_as_fill_whatever_was_abandoned_there(path):
    array = CArray.create(path, (2, 4, 1, 1), (1, 1, 1, 1))
    array.write(None, np.full(array.shape, 9))
    file = path / "zarr.json"
    file.write_text(file.read_text().replace("[2, 4, 1, 1]", "[1, 4, 1, 1]"))
    with CStream(array) as stream:
        stream.write([1])
    assert array.read().ravel().tolist() == [9, 9, 9, 9, 1, 0, 0, 0]
    with CStream(array, 0) as stream:
        stream.write([2, 3, 4, 5])
    assert array.read().ravel().tolist() == [2, 3, 4, 5, 1, 0, 0, 0]


def test_a_failure_in_the_background_is_reported_and_publishes_nothing(path):
    array = CArray.create(path, (0,), (2,))
    (path / "c/1").mkdir(parents=True)
    with pytest.raises(CError, match="a.zarr/c/1"), CStream(array) as stream:
        stream.write([1, 2, 3, 4])
    assert pyshard.open_array(path)[...].tolist() == [1, 2]
    assert sorted(os.listdir(path)) == ["c", "zarr.json"]


def test_a_stream_stops_when_its_array_starts_anew(path):
    array = CArray.create(path, (0,), (2,))
    empty = (path / "zarr.json").read_text()
    with pytest.raises(CError, match="resized or replaced"), CStream(array) as stream:
        stream.write([1, 2])
        stream.flush()
        (path / "zarr.json").write_text(empty)
        stream.write([3, 4])
    assert pyshard.open_array(path).shape == (0,)


@pytest.mark.parametrize(("capacity", "decoded"), [(None, 1), (1 << 20, 1), (0, 8)])
def test_neighbouring_reads_share_a_decoded_chunk_until_it_changes(path, rng, capacity, decoded):
    values = rng.integers(1, 99, (8, 4096), "u2")
    twin = pyshard.create_array(path, data=values, chunks=values.shape, compressors="zstd")
    array = CArray.open(path)
    if capacity is not None:
        call(lib.shard_array_set_cache, array.handle, capacity)
    for row in range(8):
        assert np.array_equal(array.read((row, 0), (1, 4096))[0], values[row])
    assert array.stats.chunks_decoded == decoded
    twin[0] = 100
    assert array.read((0, 0), (1, 1)) == 100


def test_repeated_values_are_left_unshuffled_as_in_python(tmp_path, rng):
    data = rng.choice(rng.normal(size=200), 50_000).astype("f4")
    blosc = {"id": lib.SHARD_CODEC_BLOSC, "level": 1, "compressor": 4, "shuffle": 1}
    codecs, layout = [blosc, {"id": lib.SHARD_CODEC_CRC32C}], (data.shape, data.shape)
    CArray.create(tmp_path / "c", *layout, dtype="float32", codecs=codecs).write([0], data)
    pyshard.create_array(tmp_path / "python", data=data, chunks=data.shape, shards=None)
    frame = (tmp_path / "c/c/0").read_bytes()
    assert frame == (tmp_path / "python/c/0").read_bytes() and not frame[2] & 1
    assert_peers_read(tmp_path / "c", data)
