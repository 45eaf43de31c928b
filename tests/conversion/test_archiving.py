"""Single-file OME-Zarr."""

import json
import os
import tracemalloc
import zipfile

import numpy as np
import pytest
import zarr
from http_server import serve
from ome_files import files_in
from ome_peers import peer

import pyshard
from pyshard import ome
from pyshard.cli import main
from pyshard.conversion import other_files


@pytest.fixture
def data(rng):
    return rng.integers(0, 999, (2, 40, 50), "u2")


def write(path, data, **options):
    image = ome.write_image(path, data, axes="cyx", levels=2, chunks=(1, 16, 16), **options)
    image.write_labels("ids", data[0] // 100)


@pytest.mark.parametrize("version", ["0.4", "0.5", "0.6"])
def test_the_archive_is_as_the_rfc_specifies(tmp_path, path, data, version):
    write(path, data, version=version)
    (path / "notes ü.txt").write_text("")
    target, version = tmp_path / "a.ozx", max(version, "0.5")
    assert main(["convert", str(path), str(target), "--verify"]) == 0
    assert sorted(os.listdir(tmp_path)) == ["a.ozx", "a.zarr"]
    with zipfile.ZipFile(target) as archive:
        entries, names = archive.infolist(), archive.namelist()
        assert archive.testzip() is None and "notes ü.txt" in names
        assert json.loads(archive.comment)["ome"]["version"] == version
        if (path / "zarr.json").exists():
            assert {name: archive.read(name) for name in names} == files_in(path)
    documents = [name for name in names if name.endswith("zarr.json")]
    assert names[: len(documents)] == sorted(documents, key=lambda name: name.count("/"))
    assert (names[0], entries[0].header_offset) == ("zarr.json", 0)
    assert {(each.compress_type, each.extract_version) for each in entries} == {(0, 45)}
    assert b"PK\6\6" in target.read_bytes()[-300:]
    image = ome.open(target)
    assert image.version == version and image.levels[0].shards
    assert np.array_equal(image.labels["ids"].levels[0], data[0] // 100)
    assert np.array_equal(zarr.open_group(zarr.storage.ZipStore(target), mode="r")["0"], data)
    assert np.array_equal(
        peer("ngff_zarr").from_ngff_zarr(str(target)).images[0].data.compute(), data
    )


def test_options_plates_and_web_servers(tmp_path, path, data):
    well = ome.create_plate(path, "A", "1").create_well("A/1")
    well.write_image("0", data, axes="cyx")
    assert "a.ozx" in pyshard.convert(path, tmp_path / "a.ozx", dry_run=True)
    assert os.listdir(tmp_path) == ["a.zarr"]
    assert pyshard.convert(path, tmp_path / "a.ozx", (1, 8, 8))["A/1/0/0"].chunks == (1, 8, 8)
    with serve(path) as server:
        pyshard.convert(server.url, tmp_path / "new/b.ozx")
    for name in ("a.ozx", "new/b.ozx"):
        assert np.array_equal(ome.open(tmp_path / name).images["A/1/0"].levels[0], data)


def test_refusals_and_failures_leave_what_was_there(tmp_path, path, data, monkeypatch):
    write(path, data)
    pyshard.convert(path, target := tmp_path / "a.ozx")
    before, parts = files_in(tmp_path), other_files.parts

    def failing(store, key, size):
        if key.startswith("labels"):
            raise KeyboardInterrupt
        return parts(store, key, size)

    with pytest.raises(pyshard.ExistsError):
        pyshard.convert(path, target)
    with pytest.raises(pyshard.UnsupportedError, match="OME-Zarr"):
        pyshard.convert(path / "0", target, overwrite=True)
    for source, inside in ((path, path / "b.ozx"), (target, target)):
        with pytest.raises(ValueError, match="source"):
            pyshard.convert(source, inside, overwrite=True)
    monkeypatch.setattr(other_files, "parts", failing)
    for name in ("a.ozx", "b.ozx"):
        with pytest.raises(KeyboardInterrupt):
            pyshard.convert(path, tmp_path / name, overwrite=True)
    assert files_in(tmp_path) == before


def test_a_large_shard_is_streamed(tmp_path, path):
    ome.write_image(
        path,
        np.ones((6000, 8000), "u1"),
        levels=1,
        compressors=None,
        shards=(6000, 8000),
        chunks=(1000, 1000),
    )
    tracemalloc.start()
    try:
        pyshard.convert(path, tmp_path / "a.ozx")
        assert tracemalloc.get_traced_memory()[1] < 36e6 < (tmp_path / "a.ozx").stat().st_size
    finally:
        tracemalloc.stop()


def test_a_tiff_goes_straight_into_an_archive(tmp_path, data):
    peer("tifffile").imwrite(tmp_path / "a.ome.tif", data, metadata={"axes": "CYX"})
    pyshard.convert(tmp_path / "a.ome.tif", tmp_path / "a.ozx")
    assert np.array_equal(np.squeeze(ome.open(tmp_path / "a.ozx").levels[0]), data)
    assert sorted(os.listdir(tmp_path)) == ["a.ome.tif", "a.ozx"]
