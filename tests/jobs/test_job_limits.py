"""Jobs cost what is stored, and small input cannot ask for endless work."""

import os
import subprocess
import sys

import http_server
import numpy as np
import pytest
import tifffile
from failures import files_in

import pyshard
from pyshard import ome

CAPPED = """
import resource, sys, pyshard
from pyshard import ome
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
source, *jobs = sys.argv[1:]
for job in jobs:
    try:
        eval(job)
        print("done")
    except pyshard.LimitError:
        print("refused")
"""


def capped(folder, source, *jobs):
    """How each job ends, within 1 GiB and 30 seconds of processor time for all of them."""
    command = [sys.executable, "-W", "ignore", "-c", CAPPED, str(source), *jobs]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).split()


def test_a_huge_shape_that_cannot_be_listed(tmp_path):
    ome.create_image(tmp_path / "a", (1 << 20, 1 << 20), "u1", levels=1, chunks=1, shards=1)
    jobs = [
        "pyshard.open(source + '/0').verify()",
        "pyshard.convert(source, 'b')",
        "pyshard.convert(source, 'b.ozx')",
        "pyshard.downsample(source + '/0', 'c', 2)",
        "pyshard.create_array('d', data=pyshard.open(source + '/0'))",
    ]
    with http_server.serve(tmp_path) as server:
        assert capped(tmp_path, f"{server.url}/a", *jobs) == ["refused"] * len(jobs)
    assert os.listdir(tmp_path) == ["a"]


def test_a_huge_sparse_array_with_small_shards(tmp_path):
    image = ome.create_image(tmp_path / "a", (1 << 30, 1 << 30), "u1", levels=1, chunks=2, shards=4)
    image.levels[0][5, 1 << 29] = 7
    jobs = [
        "pyshard.create_array('b', data=pyshard.open(source))",
        "pyshard.create_array('c', data=pyshard.open(source), dtype='f4')",
        "pyshard.convert(source, 'd', verify=True)",
        "pyshard.downsample(source, 'e', 1)",
        "pyshard.downsample(source, 'e', 1, region=(slice(1, None),))",
        "pyshard.convert('a', 'f.ozx', verify=True)",
    ]
    assert capped(tmp_path, tmp_path / "a/0", *jobs) == ["done"] * len(jobs)
    for name in ("b", "c", "d", "e", "f.ozx/0"):
        assert pyshard.open(tmp_path / name)[5, 1 << 29] == 7


@pytest.mark.parametrize("kind", ["plane", "tile", "planes"])
def test_a_tiff_that_declares_far_more_than_it_holds(tmp_path, kind):
    options = {"compression": "zlib", "tile": (16, 16) if kind == "tile" else None}
    options |= {"ome": True} if kind == "planes" else {"metadata": None}
    tifffile.imwrite(tmp_path / "a.tif", np.ones((16, 16), "u1"), **options)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        tags = file.pages[0].tags
        names = {"plane": ["ImageWidth", "ImageLength"], "tile": ["TileWidth", "TileLength"]}
        for name in names.get(kind, ()):
            tags[name].overwrite(2_000_000_000, dtype=4)
        if kind == "planes":
            xml = tags["ImageDescription"].value
            tags["ImageDescription"].overwrite(xml.replace('SizeT="1"', 'SizeT="2000000000"'))
    assert capped(tmp_path, tmp_path / "a.tif", "pyshard.convert(source, 'b')") == ["refused"]


@pytest.mark.parametrize("shards", [16, None])
@pytest.mark.parametrize(
    "regions", [[np.s_[:, :]], [np.s_[3:70, 1:90]], [np.s_[:9, :], np.s_[99:, :]]]
)
def test_a_refresh_writes_nothing_where_nothing_is_stored(path, shards, regions):
    image = ome.create_image(path, (512, 512), "u1", levels=2, chunks=8, shards=shards)
    fine, coarse = image.levels
    fine[4:6, 4:6], coarse[4, 20] = 8, 9
    image.build_pyramid(region=regions)
    assert coarse[...].sum() == coarse[2, 2] == 8
    assert files_in(path / "1") == {"zarr.json", "c/0/0"}
    assert shards is None or os.listdir(path / "1/c") == ["0"]
