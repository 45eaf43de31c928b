import json
import shutil

import numpy as np
from http_server import serve
from ome_files import write_group, write_image, write_plate

from pyshard import ome
from pyshard.cli import main


def info(capsys, *arguments):
    status = main(["info", *map(str, arguments)])
    return status, capsys.readouterr().out


def test_a_plate_is_a_grid_with_odd_and_broken_wells_flagged(path, capsys):
    write_plate(path, 2, 3)
    document = json.loads((path / "zarr.json").read_text())
    del document["attributes"]["ome"]["plate"]["wells"][-1]
    (path / "zarr.json").write_text(json.dumps(document))
    shutil.rmtree(path / "R1/3/f0")  # the plate's first image is the odd one
    write_image(path / "R1/3/f0", [(40, 32), (20, 16)])
    assert info(capsys, path)[0] == 0
    shutil.rmtree(path / "R0/2")
    with serve(path) as server:
        status, text = info(capsys, server.url)
        paths = [request.path for request in server.log]
    assert len(paths) == len(set(paths))
    lines = [line.split() for line in text.splitlines()]
    assert lines[2:5] == [["1", "2", "3"], ["R0", ".", "!", "2"], ["R1", "2", "2", "2*"]]
    assert "R1/3/f0 differs: uint16, levels 40x32 20x16" in text
    assert "7 images: uint16, levels 32x32 16x16" in text
    assert status == 1 and "error: R0/2" in text
    found = json.loads(info(capsys, path, "--json")[1])["ome"]
    assert [image["path"] for image in found["images"] if image["differs"]] == ["R1/3/f0"]
    assert "chunks 8x8" not in text and "chunks 8x8" in info(capsys, path, "--tree")[1]


def test_an_image_shows_levels_axes_and_channels(path, capsys):
    data = np.ones((2, 9, 8), "u1")
    options = {"scale": (1, 0.5, 0.5), "units": "micrometer", "channels": ["DAPI", "\x1b[2J"]}
    ome.write_image(path, data, axes="cyx", levels=2, **options).write_labels("cells", data[0])
    with serve(path) as server:
        for store in (path, server.url):
            status, text = info(capsys, store)
            assert status == 0 and "\x1b" not in text
            for part in (
                "0.5 image",
                "y (space, micrometer)",
                "DAPI",
                "labels: cells",
                "stored in",
            ):
                assert part in text
            assert "1 2x5x4 uint8 1, 1, 1 0, 0.25, 0.25" in " ".join(text.split())


def test_broken_ome_metadata_still_shows_the_tree(path, capsys):
    write_image(path, [(8, 8)])
    write_group(path, {"multiscales": []})
    status, text = info(capsys, path)
    assert status == 1 and "'multiscales' is empty" in text and "8x8 uint16" in text


def test_every_corpus_entry(corpus, capsys):
    for entry in json.loads((corpus / "ome.json").read_text()):
        found = json.loads(info(capsys, corpus / entry["path"], "--json")[1])["ome"]
        assert (found["version"], found["errors"]) == (entry["version"], [])
        assert "x".join(map(str, entry["levels"][0])) in info(capsys, corpus / entry["path"])[1]
