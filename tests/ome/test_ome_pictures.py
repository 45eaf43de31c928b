import base64
import io
import re
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT
from ome_files import write_plate
from ome_peers import peer

import pyshard
from pyshard import ome
from pyshard.ome.reports import notebook


def pictures(node):
    found = re.findall(r'<img src="data:image/png;base64,([^"]*)"', node._repr_html_())
    return [
        np.asarray(peer("PIL.Image").open(io.BytesIO(base64.b64decode(each)))) for each in found
    ]


def test_channels_get_their_colours_and_windows(path):
    data = np.zeros((2, 3, 5, 8, 8), "u2")
    data[0, :, 2] = np.array([150, 1000, 9])[:, None, None]
    channels = [
        {"color": "C80000", "window": {"start": 100, "end": 200}},
        {"color": "1020FF", "window": {"start": 0, "end": 500}},
        {"active": False},
    ]
    picture = ome.write_image(path, data, channels=channels).thumbnail(4)
    assert picture.dtype == np.uint8
    assert np.array_equal(picture, np.broadcast_to([100 + 16, 32, 255], (4, 4, 3)))


@pytest.mark.parametrize("channels", [None, ["DAPI"]])
@pytest.mark.parametrize("dtype", ["u2", "i4", "f2", "f8", "c8", "?"])
def test_without_a_window_the_picture_spans_black_to_white(path, dtype, channels):
    data = np.tile(np.arange(100), (50, 1)).astype(dtype)
    if data.dtype.kind == "f":
        data[0, :3] = np.nan, np.inf, -np.inf
    picture = ome.write_image(path, data, channels=channels, method="stride").thumbnail()
    assert picture.shape == (50, 100, 3)  # never enlarged
    assert picture[-1, 0].max() == 0 and picture[-1, -1].min() == 255


def test_a_photograph_keeps_its_colours(path, rng):
    photo = rng.integers(40, 200, (6, 9, 3), "u1")
    assert np.array_equal(ome.write_image(path, photo, axes="yxc").thumbnail(), photo)


def test_one_plane_of_the_smallest_level_that_suffices_is_read(path):
    shape, chunks = (3, 2, 4, 256, 512), (1, 1, 1, 32, 32)
    data = np.broadcast_to(np.uint8(1), shape)
    image = ome.write_image(path, data, levels=4, factors=(1, 1, 1, 2, 2), chunks=chunks, cache=0)
    for size, level_chunks in ((10, 2), (64, 2), (65, 8), (128, 8), (200, 32)):
        image.store.stats.reset()
        assert image.thumbnail(size).shape == (round(size / 2), size, 3)
        assert image.store.stats.chunks_decoded == 2 * level_chunks
    with pytest.raises(ValueError, match="size"):
        image.thumbnail(0)


def test_labels_are_coloured_by_value(path):
    ids = np.repeat([[0, 1, 2, 70000]], 2, 0)
    picture = ome.write_image(path, ids).write_labels("a", ids, colors={2: (9, 8, 7)}).thumbnail()
    assert picture[0, [0, 2]].tolist() == [[0, 0, 0], [9, 8, 7]]
    assert len({tuple(color) for color in picture[0]}) == 4


def test_a_notebook_shows_the_picture_or_else_the_tables(path, rng, monkeypatch):
    image = ome.write_image(path, rng.integers(0, 999, (30, 40), "u2"), cache=0)
    assert np.array_equal(*pictures(image), image.thumbnail())
    for name, replacement in (("MOST_BYTES", 100), ("PIL.Image", None)):
        with monkeypatch.context() as patch:
            patch.setitem(vars(notebook) if replacement else sys.modules, name, replacement)
            image.store.stats.reset()
            assert "<img" not in image._repr_html_() and not image.store.stats.chunks_decoded
    (path / "0/c/0/0").write_bytes(b"damaged")
    assert not pictures(image) and "uint16" in image._repr_html_()
    with pytest.raises(pyshard.CorruptDataError):
        image.thumbnail()


def test_a_plate_is_a_contact_sheet_of_bounded_cost(path, monkeypatch):
    write_plate(path, 3, 4)
    (path / "R1/1/zarr.json").write_text("{")
    assert len(pictures(ome.open(path))) == 11
    monkeypatch.setattr(notebook, "MOST_WELLS", 2)
    plate = ome.open(path)
    assert len(pictures(plate)) <= 2 and plate.store.stats.read_requests <= 1 + 2 * 6
    monkeypatch.setattr(notebook, "MOST_WELLS", 12)
    monkeypatch.setattr(notebook, "MOST_BYTES", 3 * 32 * 32 * 2)
    assert len(pictures(ome.open(path))) == 3


def test_the_example_does_the_whole_job(tmp_path):
    peer("tifffile")
    command = [sys.executable, ROOT / "examples/annotate_image.py", tmp_path]
    assert "16 nuclei, pixels of 0.325 micrometer" in subprocess.check_output(command, text=True)
    drawn, shown = (
        peer("PIL.Image").open(p) for p in (tmp_path / "cells.png", ROOT / "docs/ome.png")
    )
    assert np.abs(np.asarray(drawn, float) - np.asarray(shown)).mean() < 5
