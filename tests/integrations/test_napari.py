"""Real napari opens our images: its viewer model, with no screen and no Qt."""

import json

import numpy as np
import pytest
from http_server import serve
from ome_files import read_attributes, write_group, write_image
from ome_peers import peer

import pyshard
from pyshard import ome
from pyshard.integrations.mosaics import Mosaic
from pyshard.integrations.napari_reader import get_reader, read

SHAPE, CHUNKS = (2, 1024, 4096, 4096), (1, 16, 128, 128)  # 64 GiB


@pytest.fixture(scope="module")
def new_viewer(tmp_path_factory):
    """The plugin is found as napari finds it, by the entry point of the installed package."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp("napari")))
        components = peer("napari.components")
        peer("npe2").PluginManager.instance().discover()
        yield components.ViewerModel


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """In each channel and in its labels, chunks are stored at four depths."""
    path = tmp_path_factory.mktemp("large") / "large.zarr"
    channels = [
        {"label": "DAPI", "color": "1020FF", "window": {"start": 10, "end": 900}},
        {"label": "GFP", "color": "00FF00", "window": {"start": 0, "end": 70}, "active": False},
    ]
    place = {"scale": (1, 2, 0.5, 0.5), "translation": (0, 0, 8, -3), "units": "um"}
    levels = {"levels": 5, "factors": (1, 1, 2, 2), "chunks": CHUNKS}
    image = ome.create_image(path, SHAPE, "u2", axes="czyx", channels=channels, **place, **levels)
    labels = image.create_labels(
        "cells",
        level=1,
        chunks=CHUNKS[1:],
        colors={7: (255, 0, 0)},
        properties={7: {"area": 5, "kind": "round"}, 9: {"area": 2}},
    )
    for each, value in ((image, 500), (labels, 7)):
        for number, level in enumerate(each.levels):
            for z in (0, 300, 511, 1000):
                level[..., z, : 64 >> number, : 64 >> number] = value
    return path


def decoded(layer):
    return layer.metadata["pyshard"].store.stats.chunks_decoded


def test_a_large_image_costs_the_chunks_that_are_shown(new_viewer, large):
    viewer = new_viewer()
    dapi, gfp, cells = viewer.open(large, plugin="pyshard")
    assert [layer.name for layer in viewer.layers] == ["DAPI", "GFP", "cells"]
    assert (dapi.data.shape, cells.data.shape) == (SHAPE[1:], (1024, 2048, 2048))
    assert len(dapi.data) == len(cells.data) == 5
    assert [layer.visible for layer in viewer.layers] == [True, False, True]
    assert (dapi.contrast_limits, gfp.contrast_limits) == ([10, 900], [0, 70])
    assert np.allclose(dapi.colormap.map(1.0) * 255, (16, 32, 255, 255))
    assert (tuple(dapi.scale), tuple(dapi.translate)) == ((2, 0.5, 0.5), (0, 8, -3))
    assert (tuple(cells.scale), tuple(cells.translate)) == ((2, 1, 1), (0, 8.25, -2.75))
    assert viewer.dims.axis_labels == ("z", "y", "x")
    assert {str(unit) for layer in viewer.layers for unit in layer.units} == {"micrometer"}
    assert np.array_equal(cells.get_color(7), (1, 0, 0, 1)) and cells.get_color(9)[3] == 1
    # Of 120 stored chunks, one for each visible layer at the first depth and at the middle one.
    assert 2 <= (before := decoded(dapi)) <= 4

    viewer.dims.set_point(0, 600)
    assert decoded(dapi) == before + 2
    assert dapi.get_value((600, 9, -2), world=True) == (4, 500)
    status = cells.get_status((600, 9, -2), world=True)["coordinates"]
    assert "area: 5" in status and "kind: round" in status

    dapi.corner_pixels = np.array([[0, 0, 0], [0, 255, 255]])  # as a zoom sets them
    dapi.data_level = 0
    assert before + 3 <= decoded(dapi) <= before + 4
    assert dapi.get_value((600, 8 + 63 / 2, -3), world=True) == (0, 500)


def test_views_are_split_into_channels_without_being_read(new_viewer, large):
    image = ome.open(large, cache=0)
    layers = new_viewer().add_image([level.lazy for level in image.levels], channel_axis=0)
    assert [layer.data.shape for layer in layers] == [SHAPE[1:]] * 2
    assert 2 <= image.store.stats.chunks_decoded <= 24  # it reads each plane several times
    layers[0].reset_contrast_limits("data")
    assert layers[0].contrast_limits == [0, 500]


def test_views_can_be_painted(new_viewer, path):
    array = pyshard.create_array(path, (4, 30, 30), "u2", chunks=(1, 8, 8))
    ours, theirs = (new_viewer().add_labels(each) for each in (array.lazy, array[...]))
    for layer in (ours, theirs):
        layer.paint((1, 12, 12), 3)
        layer.fill((1, 12, 12), 4)
        layer.data_setitem(tuple(np.array([[2, 1], [5, 12], [6, 12]])), 4)
        layer.paint((3, 5, 5), 9)
        layer.undo()
    assert np.array_equal(array[...], theirs.data) and set(np.unique(theirs.data)) == {0, 4}


@pytest.mark.parametrize("version", ["0.4", "0.5", "0.6"])
def test_folders_urls_and_single_files(new_viewer, tmp_path, rng, version):
    data = rng.integers(5, 900, (2, 40, 3)).astype(">u2")
    image = ome.write_image(tmp_path / "a", data, axes="cyx", levels=2, version=version)
    image.write_labels("ids", data[0] // 100)
    with serve(tmp_path) as server:
        paths = [f"{server.url.rstrip('/')}/a/"]
        if version == "0.5":
            pyshard.convert(tmp_path / "a", tmp_path / "a.ozx")
            paths += [tmp_path / "a.ozx", tmp_path / "a"]
        for path in paths:
            first, second, ids = new_viewer().open(path, plugin="pyshard")
            assert (first.name, second.name, ids.name) == ("a [0]", "a [1]", "ids")
            assert second.contrast_limits == [data[1].min(), data[1].max()]
            assert np.array_equal(second.data[0], data[1]) and second.dtype.isnative
            assert np.array_equal(ids.data[0], data[0] // 100)
    ((_, options, kind),) = read(tmp_path / "a/labels/ids")
    assert (kind, options["name"]) == ("labels", "ids")


def test_labels_cover_the_axes_that_they_lack(new_viewer, path):
    units = {"t": "frame", "x": "nm"}  # napari refuses a unit that it does not know
    image = ome.create_image(path, (3, 5, 8, 8), "u1", axes="tzyx", levels=3, units=units)
    image.write_labels("ids", np.arange(1, 4)[:, None, None] * np.ones((8, 8), "u1"), axes="tyx")
    viewer = new_viewer()
    _, ids = viewer.open(path, plugin="pyshard")
    assert viewer.dims.nsteps[:2] == (3, 5)
    for t, z in ((0, 0), (2, 4), (1, 2)):
        viewer.dims.set_point((0, 1), (t, z))
        assert ids.get_value((t, z, 3, 3), world=True)[1] == t + 1


def test_a_plate_is_a_mosaic_of_its_first_fields(new_viewer, path):
    plate = ome.create_plate(path, "AB", "123", wells=["A/2"])
    for well, value, height in (("B/3", 30, 16), ("A/1", 10, 12), ("B/1", 20, 16)):
        for field in (0, 1):
            data = np.full((2, height, 20), value + field, "u2")
            plate.create_well(well).write_image(str(field), data, axes="cyx", levels=2)
    (path / "B/1/0/1/zarr.json").write_text("{")
    with pytest.warns(UserWarning, match="not shown: .*B/1/0/1"):
        layer, _ = new_viewer().open(path, plugin="pyshard")
    expected = np.zeros((32, 60))
    expected[:12, :20], expected[16:, 40:] = 10, 30
    assert np.array_equal(layer.data[0], expected) and layer.contrast_limits == [0, 30]
    assert layer.get_value((20, 50), world=True) == (1, 30)
    (levels, _, _), _ = read(path / "B/3")
    assert np.array_equal(np.asarray(levels[0])[0], [30] * 20 + [31] * 20)


def test_a_mosaic_is_indexed_like_numpy(rng):
    whole, tiles = np.zeros((3, 10, 12), "i2"), {}
    for (row, column), shape in {(0, 1): (3, 5, 4), (1, 0): (2, 3, 4), (1, 2): (3, 5, 1)}.items():
        values = rng.integers(1, 99, shape, "i2" if row else "u1")
        whole[: shape[0], row * 5 :, column * 4 :][:, : shape[1], : shape[2]] = values
        tiles[row, column] = pyshard.create_array(pyshard.MemoryStore(), data=values).lazy

    def part(length):
        if length and rng.random() < 0.2:
            return rng.integers(-length, length)
        return slice(*rng.choice([None, None, *range(-13, 13)], 2), rng.choice([1, 1, 3, -1, -2]))

    for _ in range(300):
        mosaic, expected = Mosaic(tiles), whole
        for _ in range(2):
            key = tuple(map(part, expected.shape))
            key = (..., *key[1:]) if rng.random() < 0.3 else key
            mosaic, expected = mosaic[key], expected[key]
            assert mosaic.shape == expected.shape and np.array_equal(mosaic, expected)


def test_a_collection_shows_its_first_series(path):
    write_group(path, {"bioformats2raw.layout": 3})
    for number in range(2):
        write_image(path / str(number), [(8, 8), (4, 4)], value=number + 1)
    layers = read(path)
    assert [(each["name"], each["visible"]) for _, each, _ in layers] == [
        ("0: image", True),
        ("1: image", False),
    ]
    assert layers[0][1]["metadata"]["pyshard"].store.stats.chunks_decoded == 0
    assert [int(levels[1][0, 0]) for levels, _, _ in layers] == [1, 2]


def test_levels_that_napari_would_misplace(path):
    write_image(path / "padded", [(20, 20), (16, 16), (8, 8)])
    assert [level.shape for level in read(path / "padded")[0][0]] == [(20, 20), (10, 10), (5, 5)]
    grown = ome.create_image(path / "grown", (2, 8, 8), "u1", axes="tyx", levels=2)
    grown.levels[0].resize((4, 8, 8))
    assert read(path / "grown")[0][0].shape == (4, 8, 8)


def test_a_plain_array(new_viewer, path):
    array = pyshard.create_array(path, (9, 40, 3), "?", dimension_names=("z", "y", "x"))
    array[4] = True
    (layer,) = new_viewer().open(path, plugin="pyshard")
    assert (layer.ndim, layer.axis_labels) == (3, ("z", "y", "x"))
    assert layer.get_value((4, 1, 1)) == 1
    pyshard.create_array(path, (100_000, 100_000), "u1", overwrite=True)
    assert read(path)[0][0][-1].shape == (1563, 1563)  # napari reads all of the last level


def test_what_is_not_ours_is_declined(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.png").write_bytes(b"\x89PNG")
    pyshard.create_group(tmp_path / "group")
    pyshard.create_array(tmp_path / "row", (5,), "u1")
    pyshard.create_array(tmp_path / "text", (5, 5), str)
    names = ("empty", "a.png", "group", "row", "text", "missing")
    assert [get_reader(str(tmp_path / name)) for name in names] == [None] * len(names)
    with serve(tmp_path) as server:
        assert get_reader(f"{server.url.rstrip('/')}/a.png") is None
    write_image(tmp_path / "image", [(4, 4)])
    assert get_reader([str(tmp_path / "image")] * 2) is None
    assert get_reader([str(tmp_path / "image")]) is read


def test_what_is_broken_is_explained(path):
    ome.write_image(path, np.ones((4, 4), "u1")).create_labels("ids")
    (path / "labels/ids/0/zarr.json").unlink()
    with pytest.warns(UserWarning, match="not shown: .*labels/ids/0"):
        assert [kind for _, _, kind in read(path)] == ["image"]
    write_group(path, read_attributes(path)["ome"] | {"multiscales": []})
    with pytest.raises(pyshard.MetadataError, match="'multiscales' is empty"):
        get_reader(str(path))(str(path))
    (archive := path.with_suffix(".ozx")).write_bytes(b"cut off")
    with pytest.raises(pyshard.CorruptDataError, match="not a valid zip"):
        get_reader(str(archive))(str(archive))


@pytest.mark.filterwarnings("ignore:(not shown|shown in pixels)")
def test_other_writers_images_of_every_version(new_viewer, corpus):
    cases = {
        case["version"]: case
        for case in json.loads((corpus / "ome.json").read_text())
        if case["kind"] == "image" and case["has_pixels"]
    }
    assert {"0.4", "0.5"} < cases.keys()
    for case in cases.values():
        layer = new_viewer().open(corpus / case["path"], plugin="pyshard")[0]
        assert list(layer.data.shape[-2:]) == case["levels"][0][-2:]
