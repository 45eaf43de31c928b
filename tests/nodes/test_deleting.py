"""Only what Zarr or OME-Zarr names is ever deleted, and no link is followed."""

import json

import numpy as np
import pytest
import zarr
from failures import files_in, noise, put_files

import pyshard
from pyshard import ome
from pyshard.cli import main


class Unreadable:
    shape, dtype = (64, 64), np.dtype("u1")

    def __getitem__(self, key):
        raise ConnectionError("the drive has gone away")


def source(path):
    return pyshard.create_array(path.with_name("source"), data=noise(4, 4), overwrite=True)


REPLACEMENTS = {
    "array": lambda path: pyshard.create_array(path, data=noise(4, 4), overwrite=True),
    "empty v2": lambda path: pyshard.create_array(path, 4, "u1", zarr_format=2, overwrite=True),
    "group": lambda path: pyshard.create_group(path, overwrite=True),
    "image": lambda path: ome.write_image(path, noise(4, 4), overwrite=True),
    "plate": lambda path: ome.create_plate(path, "A", [1], overwrite=True),
    "convert": lambda path: pyshard.convert(source(path), path, overwrite=True),
    "downsample": lambda path: pyshard.downsample(source(path), path, 2, overwrite=True),
    "command": lambda path: main(["convert", str(source(path).store), str(path), "--overwrite"]),
}


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("replace", REPLACEMENTS.values(), ids=REPLACEMENTS)
def test_replacing_leaves_exactly_the_users_files_and_the_new_node(tmp_path, replace, zarr_format):
    old = pyshard.create_group(tmp_path / "used", zarr_format=zarr_format, attributes={"a": 1})
    old.create_array("deep/x", data=noise(8, 8), chunks=4, attributes={"b": 2})
    mine = [
        "thesis.tex",
        ".git/HEAD",
        "raw/2024",
        "deep/x/notes",
        "deep/x/c/0/README",
        "deep/x/007",
    ]
    mine = put_files(tmp_path / "used", *mine, "other/zarr.json")
    put_files(tmp_path / "used", "OME/METADATA.ome.xml", "deep/x/zarr.json.__tmp")
    replace(tmp_path / "used")
    replace(tmp_path / "clean")
    assert files_in(tmp_path / "used") == mine | files_in(tmp_path / "clean")


@pytest.mark.parametrize("name", ["c", "c/0", "0.0"])
def test_a_file_whose_name_the_new_node_needs_is_refused(path, name):
    pyshard.create_group(path).create_array("x", data=noise(4))
    put_files(path, name)
    before, options = files_in(path), {"zarr_format": 2 if name == "0.0" else 3, "overwrite": True}
    with pytest.raises(pyshard.ExistsError, match=f"{name}: .*Nothing was deleted"):
        pyshard.create_array(path, data=noise(4, 4), **options)
    assert files_in(path) == before


def test_a_file_that_convert_would_copy_over_another_is_refused(path):
    put_files(path.with_name("source") if source(path) else None, "README")
    for _ in range(2):
        pyshard.convert(path.with_name("source"), path, overwrite=True)
    (path / "README").write_text("edited by hand")
    with pytest.raises(pyshard.ExistsError, match="README"):
        pyshard.convert(path.with_name("source"), path, overwrite=True)
    assert (path / "README").read_text() == "edited by hand"


@pytest.mark.parametrize("link", ["x", "x/c", "x/c/0", "x/c/0/0"])
def test_a_link_is_removed_and_not_followed(tmp_path, path, link):
    pyshard.create_group(path).create_array("x", data=noise(4, 4))
    (tmp_path / "archive").mkdir()
    (path / link).rename(tmp_path / "archive/kept")
    (path / link).symlink_to(tmp_path / "archive/kept")
    before = files_in(tmp_path / "archive")
    pyshard.create_group(path, overwrite=True)
    assert files_in(tmp_path / "archive") == before
    assert [each.name for each in path.iterdir()] == ["zarr.json"]


def test_a_member_that_is_a_link_is_not_overwritten(tmp_path, path):
    group, real = pyshard.create_group(path), pyshard.create_array(tmp_path / "real", data=noise(4))
    (path / "x").symlink_to(tmp_path / "real")
    with pytest.raises(pyshard.ExistsError, match="symbolic link"):
        group.create_array("x", data=noise(8), overwrite=True)
    assert np.array_equal(real[...], noise(4))


@pytest.mark.parametrize("mine", [(), ("thesis.tex", "raw/0", "OME/METADATA.ome.xml")])
def test_a_failed_call_removes_only_what_it_made(path, mine):
    put_files(path, *mine)
    with pytest.raises(ConnectionError):
        ome.write_image(path, Unreadable())
    assert files_in(path) == set(mine) and path.exists() == bool(mine)


def test_chunks_go_even_if_their_document_is_invalid(path):
    pyshard.create_array(path, data=noise(4, 4))
    (path / "zarr.json").write_text(json.dumps({"zarr_format": 3, "node_type": "array"}))
    assert not pyshard.create_array(path, (4, 4), "u1", overwrite=True)[...].any()


@pytest.mark.parametrize(
    "url", ["file://{}/#2", "file://{}/?2", "s3://bucket/#2", "gs://bucket/a?b"]
)
def test_no_character_redirects_a_url(path, url):
    pyshard.create_group(path).create_array("#1", data=noise(4))
    with pytest.raises(ValueError, match="write it as %"):
        pyshard.create_array(url.format(path), data=noise(4), overwrite=True)
    assert np.array_equal(pyshard.open_array(f"file://{path}/%231")[...], noise(4))


def test_the_pipeline_takes_a_tilde_as_zarr_python_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    at_home = pyshard.create_array("~/x", data=[1, 1], shards=None)
    with zarr.config.set({"codec_pipeline.path": "pyshard.zarr_pipeline.Pipeline"}):
        zarr.create_array(zarr.storage.LocalStore("~/x"), shape=(2,), dtype="i8")[...] = 2
    assert at_home[...].tolist() == [1, 1] and (tmp_path / "home/x/zarr.json").exists()
    assert pyshard.open_array(tmp_path / "~/x")[...].tolist() == [2, 2]
