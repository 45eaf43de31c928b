"""Zip files, on disk and over HTTP."""

import pickle
import zipfile

import pytest
import writers
from http_server import serve
from peers import assert_same

import pyshard


def zipped(folder, file, method=zipfile.ZIP_STORED, top=""):
    with zipfile.ZipFile(file.with_suffix(".part"), "w", method) as archive:
        for each in sorted(folder.rglob("*")):
            archive.write(each, f"{top}{each.relative_to(folder)}")
    return file.with_suffix(".part").replace(file)


@pytest.fixture
def data(path):
    pyshard.create_group(path)
    return writers.create_stamped(path / "a")[1]


@pytest.mark.parametrize("top", ["", "a.zarr/"])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_hierarchy_in_a_zip_file(tmp_path, path, data, method, top):
    file = zipped(path, tmp_path / "x.ozx", method, top)
    root = pickle.loads(pickle.dumps(pyshard.open(file)))
    assert list(root) == ["a"]
    assert_same(root["a"][3:9:2, 5:], data[3:9:2, 5:])
    assert_same(pyshard.open(file / f"{top}a")[...], data)
    with pytest.raises(pyshard.ReadOnlyError, match="zip files are read-only"):
        pyshard.open(file, mode="r+")


def test_stored_entries_are_read_by_range(tmp_path, path, data):
    file = zipped(path, tmp_path / "x.zip")
    with serve(tmp_path) as server:
        for location in (file, f"{server.url}/x.zip"):
            array = pyshard.open(location)["a"]
            array[0]
            array.store.stats.reset()
            assert_same(array[5], data[5])
            assert array.store.stats.requests == 1
            assert array.store.stats.bytes_read < data[5].nbytes + 100


def test_a_replaced_zip_file_gives_the_new_data(tmp_path, path, data):
    array = pyshard.open(zipped(path, tmp_path / "x.zip"))["a"]
    array[0]
    pyshard.open(path / "a", mode="r+")[:3] = 1
    zipped(path, tmp_path / "x.zip")
    assert (array[1] == 1).all()


def test_bad_zip_files(tmp_path, path, data):
    with pytest.raises(pyshard.NotFoundError, match="x.zip"):
        pyshard.open(tmp_path / "x.zip")
    file = zipped(path, tmp_path / "x.zip")
    whole = file.read_bytes()
    for damaged in (b"", b"text", whole[:-30], whole[500_000:], whole.replace(b"PK\3\4", b"XXXX")):
        file.write_bytes(damaged)
        with pytest.raises(pyshard.CorruptDataError, match="x.zip"):
            pyshard.open(file)["a"][...]
