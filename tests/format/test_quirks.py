"""Metadata as other tools really write it."""

import gzip
import pickle
import zlib

import numcodecs
import numpy as np
import pytest
from by_hand import document, put, v2_array, v3_array
from http_server import serve
from peers import assert_same, read_zarr

import pyshard

DATA = np.arange(2, 50, 2, dtype="<u2").reshape(4, 6)
ZLIB = {"id": "zlib", "level": "1"}


@pytest.mark.parametrize(
    ("fields", "encode"),
    [
        ({"shape": ["4", "6"], "chunks": [4.0, 6.0], "zarr_format": "2"}, bytes),
        ({"compressor": {"id": "raw"}, "filters": []}, bytes),
        ({"compressor": {"type": "raw"}, "filters": [None]}, bytes),
        ({"compressor": {}, "filters": {}, "order": "c", "dtype": "uint16"}, bytes),
        ({"fill_value": [0], "compressor": "zlib"}, zlib.compress),
        ({"fill_value": "0.0", "compressor": {"id": "gzip", "level": 5}}, zlib.compress),
        ({"compressor": ZLIB}, gzip.compress),
        ({"compressor": {"id": "bzip2", "level": "9"}}, numcodecs.BZ2().encode),
        ({"compressor": {"id": "blosc", "shuffle": "BIT"}}, numcodecs.Blosc().encode),
        (
            {"filters": [{"id": "shuffle", "elementsize": "0"}], "compressor": ZLIB},
            lambda raw: zlib.compress(numcodecs.Shuffle(2).encode(raw)),
        ),
        ({"filters": {"id": "shuffle", "elementsize": 0}}, bytes),  # numcodecs then does nothing
    ],
)
def test_an_evident_meaning_is_read_and_written(path, fields, encode):
    array = pyshard.open_array(v2_array(path, DATA, encode=encode, **fields), "r+")
    assert_same(array[...], DATA)
    array.append(DATA)
    assert_same(pyshard.open_array(path)[...], np.vstack([DATA, DATA]))


def test_a_shape_as_a_bare_number(tmp_path):
    row = DATA[0]
    assert_same(pyshard.open_array(v2_array(tmp_path / "2", row, shape=6, chunks=6))[...], row)
    v3_array(tmp_path / "3", [6], "uint16", row.tobytes(), dimension_names="x")
    put(tmp_path / "3/zarr.json", document(tmp_path / "3") | {"shape": 6})
    array = pyshard.open_array(tmp_path / "3")
    assert (array[...].tolist(), array.dimension_names) == (row.tolist(), ("x",))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_chunk_length_of_zero_on_an_empty_axis_can_be_appended_to(path, zarr_format):
    v2_array(path, DATA[:0]) if zarr_format == 2 else v3_array(path, [0, 6], "uint16")
    array = pyshard.open_array(path, "r+")
    assert array[...].shape == (0, 6)
    array.append(DATA)
    assert_same(pyshard.open_array(path)[...], DATA)
    assert_same(read_zarr(path), DATA)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"chunks": [0, 6]}, "'chunks' must hold integers from 1 up"),
        ({"shape": [4.5, 6]}, "'shape' must hold integers"),
        ({"chunks": 4}, "'chunks' has 1 dimensions"),
        ({"fill_value": "NaN"}, "'fill_value' 'NaN' does not fit uint16"),
    ],
)
def test_an_ambiguous_meaning_is_named(path, fields, cause):
    with pytest.raises(pyshard.MetadataError, match=cause):
        pyshard.open_array(v2_array(path, DATA, **fields))


@pytest.fixture(params="./")
def unannounced(request, path):
    """The values of an array whose first chunks are absent."""
    keys = {"name": "v2", "separator": request.param}
    data = DATA * (np.arange(4) > 1)[:, None].astype("u2")
    pyshard.create_array(path, data=data, chunks=(2, 2), zarr_format=2, chunk_key_encoding=keys)
    stored = document(path)
    del stored["dimension_separator"]
    put(path / ".zarray", stored)
    return data


def test_unannounced_keys_in_a_folder(path, unannounced):
    array = pickle.loads(pickle.dumps(pyshard.open_array(path, "r+")))
    assert array[0, 0] == 0
    assert_same(array[...], unannounced)
    assert_same(pyshard.convert(path, path.parent / "b")[...], unannounced)
    was_nested = (path / "1").is_dir()
    pyshard.open_array(path, "r+")[0, 0] = unannounced[0, 0] = 9
    assert (path / "0/0").exists() == was_nested
    assert ["nested" in each.message for each in array.verify()] == [True] * was_nested
    assert [each.repaired for each in array.repair()] == [True] * was_nested
    assert_same(read_zarr(path), unannounced)
    assert_same(array[...], unannounced)


def test_unannounced_keys_without_a_listing(path, unannounced):
    with serve(path.parent) as server:
        array = pyshard.open_array(f"{server.url}/a.zarr", zarr_format=2)
        assert len(server.log) == 1
        assert_same(array[:2], unannounced[:2])
        assert_same(array[...], unannounced)
        assert_same(pyshard.convert(f"{server.url}/a.zarr", path.parent / "b")[...], unannounced)


def test_keys_of_both_forms_are_named(path):
    v2_array(path, DATA[:2], "/", shape=[6, 6])
    put(path / "1.0", DATA[2:].tobytes())
    array = pyshard.open_array(path, "r+")
    with pytest.raises(pyshard.MetadataError, match="both nested keys and keys with dots"):
        array[:2]
    with pytest.raises(pyshard.MetadataError, match="dimension_separator"):
        array.repair()
