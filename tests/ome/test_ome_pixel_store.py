"""A pixel store that does not hold a level is an error, and never the fill value."""

import shutil

import numpy as np
import pytest
from failures import noise
from http_server import serve

import pyshard
from pyshard import ome

DATA = noise(32, 32)
LAYOUT = {"levels": 2, "chunks": (4, 4), "shards": None}

pytestmark = pytest.mark.parametrize("version", ["0.4", "0.5"])


def without_documents(folder):
    for file in [*folder.rglob("zarr.json"), *folder.rglob(".z*")]:
        file.unlink()


@pytest.fixture(params=["folder", "web server"])
def read(request, tmp_path):
    """Reads a level of the image "metadata", with its pixels in another folder."""
    with serve(tmp_path) as server:
        root = tmp_path if request.param == "folder" else server.url

        def read(pixels, level=0, metadata="metadata"):
            return ome.open(tmp_path / metadata, pixel_store=f"{root}/{pixels}").levels[level][...]

        yield read


def test_a_place_without_the_level_is_refused(tmp_path, read, version):
    ome.create_image(tmp_path / "metadata", DATA.shape, "u1", version=version, **LAYOUT)
    ome.write_image(tmp_path / "pixels/image", DATA, version=version, **LAYOUT)
    shutil.rmtree(tmp_path / "pixels/image/1")
    assert np.array_equal(read("pixels/image"), DATA)
    for place, level in (("pixels", 0), ("pixels/image/0", 0), ("pixels/image", 1)):
        with pytest.raises(pyshard.NotFoundError, match="pixel_store"):
            read(place, level)
    with pytest.raises(pyshard.NotFoundError, match="pixel_store has no chunk"):
        read("metadata", metadata="pixels/image")


def test_another_array_is_refused(tmp_path, read, version):
    ome.create_image(tmp_path / "metadata", DATA.shape, "u1", version=version, **LAYOUT)
    for name, data in {"signed": DATA.view("i1"), "short": DATA[:8]}.items():
        ome.write_image(tmp_path / name, data, version=version, **LAYOUT)
        with pytest.raises(pyshard.MetadataError, match="pixel_store"):
            read(name)


def test_sparse_and_empty_levels_are_read(tmp_path, read, version):
    for name in ("metadata", "pixels"):
        image = ome.create_image(tmp_path / name, DATA.shape, "u1", version=version, **LAYOUT)
    image.levels[0][21, 30] = 7
    assert not read("pixels", 1).any()
    without_documents(tmp_path / "pixels")
    assert np.argwhere(read("pixels")).tolist() == [[21, 30]]
