"""Refreshing a pyramid after a 64^3 edit of em1024, against building it again."""

import shutil

import numpy as np
import pytest
import tensorstore as ts
import workloads
from ome_files import multiscales, write_group

from pyshard import ome

ROW = "refresh after a 64^3 edit, em1024"
LEVELS = 4


@pytest.fixture(scope="module")
def image(stored, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pyramid")
    write_group(folder, multiscales(["0"], "zyx"))
    shutil.copytree(stored("em1024"), folder / "0")
    image = ome.open(folder, "r+")
    image.build_pyramid(LEVELS)
    yield image
    shutil.rmtree(folder)


@pytest.mark.parametrize("library", ["rebuilding", "pyshard"])
@pytest.mark.turns(5)
def test_refresh(measure, image, library):
    """A mean over edits at any offset, so that partial chunks and compaction are paid for."""
    if library == "rebuilding":
        measure(ROW, library, lambda: image.build_pyramid(LEVELS), target=100, rounds=3)
        return
    rng, corners = np.random.default_rng(0), []

    def edit():
        corners.append(rng.integers(0, 1024 - 64, 3))
        region = tuple(slice(start, start + 64) for start in corners[-1])
        image.levels[0][region] = workloads.noise((64,) * 3, "uint8", len(corners))
        return (), {"region": region}

    measure(ROW, "pyshard", image.build_pyramid, target=100, rounds=200, setup=edit, mean=True)
    for corner in corners[::20]:
        box = [(start // 8 * 8, start // 8 * 8 + 72) for start in corner]
        expected = image.levels[0][tuple(slice(*ends) for ends in box)]
        for level in image.levels[1:]:
            box = [(start // 2, stop // 2) for start, stop in box]
            expected = ts.downsample(ts.array(expected), (2, 2, 2), "mean").read().result()
            assert np.array_equal(level[tuple(slice(*ends) for ends in box)], expected)
