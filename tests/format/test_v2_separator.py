"""Arrays whose .zarray has no `dimension_separator`."""

import numpy as np
import pytest
from by_hand import put, v2_array
from http_server import serve

import pyshard

DATA = np.arange(1, 9, dtype="u1").reshape(4, 2)
LAYOUT = {"chunks": (1, 2), "compressors": None, "zarr_format": 2}


def store_rows(path, separators):
    """A row whose separator is a space is absent."""
    v2_array(path, DATA[:0], shape=[len(separators), 2], chunks=[1, 2])
    for row, separator in enumerate(separators):
        if separator != " ":
            put(path / f"{row}{separator}0", DATA[row].tobytes())
    return path


def as_dict(path):
    files = (each for each in path.rglob("*") if each.is_file())
    return {each.relative_to(path).as_posix(): each.read_bytes() for each in files}


@pytest.mark.parametrize("in_folder", [True, False])
@pytest.mark.parametrize(("old", "new"), ["./", "/."])
def test_a_replacement_with_the_other_separator_is_noticed(path, in_folder, old, new):
    store_rows(path, old * 4)
    store = path if in_folder else as_dict(path)
    reader, writer = pyshard.open_array(store), pyshard.open_array(store, "r+")
    assert np.array_equal(reader[...], DATA) and np.array_equal(writer[...], DATA)
    keys = {"name": "v2", "separator": new}
    pyshard.create_array(store, data=DATA, chunk_key_encoding=keys, overwrite=True, **LAYOUT)
    with pytest.raises(pyshard.MetadataError, match="replaced"):
        reader[...]
    with pytest.raises(pyshard.MetadataError, match="replaced"):
        writer[0] = 9


@pytest.mark.parametrize("key", [np.s_[2], np.s_[2, 0]])
def test_a_write_never_hides_a_chunk_under_its_other_key(path, key):
    store = as_dict(store_rows(path, "../."))
    before = dict(store)
    with pytest.raises(pyshard.MetadataError, match="both nested keys and keys with dots"):
        pyshard.open_array(store, "r+")[key] = 9
    assert store == before


@pytest.mark.parametrize("in_folder", [True, False])
def test_an_empty_array_is_searched_again(path, in_folder):
    store_rows(path, "    ")
    store = path if in_folder else as_dict(path)
    array = pyshard.open_array(store)
    assert not array[...].any()
    store_rows(path, "////")
    if not in_folder:
        store.update(as_dict(path))
    assert np.array_equal(array[...], DATA)


def test_a_first_read_is_its_own_search(path):
    with serve(store_rows(path, "////")) as server:
        array = pyshard.open_array(server.url, zarr_format=2)
        assert np.array_equal(array[1], DATA[1]) and np.array_equal(array[2], DATA[2])
        chunks = [each for each in map(str, server.log) if ".zarray" not in each]
        assert len(chunks) == 3


def test_an_empty_array_without_a_listing_is_searched_once(path):
    with serve(store_rows(path, " " * 20)) as server:
        assert not pyshard.array(pyshard.open_array(server.url, zarr_format=2))[...].any()
        assert len(server.log) < 10 * 20
