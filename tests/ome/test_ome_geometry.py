"""Levels that other writers padded, rounded down or shifted, and levels that have grown."""

import json

import numpy as np
import pytest
import tensorstore as ts
from ome_files import files_in, multiscales, write_group

import pyshard
from pyshard import ome
from pyshard.cli import main


def reduced(values, factors, method="mean"):
    return ts.downsample(ts.array(values), factors, method).read().result()


def foreign_image(path, data, shapes, scales, axes="yx", translations=None):
    document = multiscales([str(n) for n in range(len(scales))], axes)
    document["multiscales"][0]["axes"] = [{"name": name} for name in axes]
    for number, dataset in enumerate(document["multiscales"][0]["datasets"]):
        steps = dataset["coordinateTransformations"] = [{"type": "scale", "scale": scales[number]}]
        if translations:
            steps.append({"type": "translation", "translation": translations[number]})
    write_group(path, document)
    pyshard.create_array(path / "0", data=data, chunks=(8,) * data.ndim)
    for number, shape in enumerate(shapes, 1):
        pyshard.create_array(path / str(number), shape, data.dtype, chunks=(8,) * data.ndim)
    return ome.open(path, "r+")


@pytest.fixture
def data(rng):
    return rng.integers(1, 200, (22, 37), "u1")


def test_padding_is_neither_written_nor_averaged_in(path, data):
    image = foreign_image(path, data, [(16, 24), (8, 16)], [[1, 1], [2, 2], [4, 4]])
    assert main(["pyramid", str(path), "--region", ":,:"]) == 0
    labels = image.write_labels("ids", data)
    for each, method in ((image, "mean"), (labels, "mode")):
        expected = data
        for level, shape in zip(each.levels[1:], [(16, 24), (8, 16)], strict=True):
            expected = reduced(expected, (2, 2), method)
            padding = [(0, n - own) for n, own in zip(shape, expected.shape, strict=True)]
            assert np.array_equal(level, np.pad(expected, padding))


@pytest.mark.parametrize(
    ("shape", "scale", "translation"),
    [
        ((11, 18), [2, 37 / 18], [0, 0]),  # resampled
        ((11, 19), [2, 2], [0.5, 6.5]),  # shifted
        ((6, 10), [2, 2], [0, 0]),  # grown, or with wrong scales
    ],
)
def test_what_a_refresh_would_get_wrong_is_refused(path, data, shape, scale, translation):
    image = foreign_image(path, data, [shape], [[1, 1], scale], "yx", [[0, 0], translation])
    before = files_in(path)
    with pytest.raises(pyshard.UnsupportedError, match="build the pyramid again"):
        image.build_pyramid(region=np.s_[:, :])
    assert files_in(path) == before
    image.build_pyramid()
    assert np.array_equal(image.levels[1], reduced(data, (2, 2)))


@pytest.mark.parametrize("axes", ["tyx", "cyx"])
def test_time_and_channels_are_never_mixed(path, rng, axes):
    data = rng.integers(1, 200, (4, 8, 8), "u1")
    image = foreign_image(path, data, [(2, 4, 4)], [[1, 1, 1], [2, 2, 2]], axes)
    with pytest.raises(pyshard.UnsupportedError):
        image.build_pyramid(region=np.s_[:])
    image.build_pyramid()
    assert np.array_equal(image.levels[1], reduced(data, (1, 2, 2)))


@pytest.mark.parametrize(("axes", "factors"), [("tyx", (1, 2, 2)), ("zyx", (2, 2, 2))])
@pytest.mark.parametrize("region", [np.s_[3:], np.s_[11], None])
def test_lower_levels_grow_with_the_first(path, rng, axes, factors, region):
    data = rng.integers(1, 200, (12, 9, 8), "u1")
    image = ome.write_image(path, data[:3], axes=axes, levels=3)
    pyshard.open_array(path / "0", "r+").append(data[3:])
    image.build_pyramid(region=region)
    for level in image.levels[1:]:
        data = reduced(data, factors)
        assert np.array_equal(level, data)


def test_scales_that_say_nothing_give_way_to_shapes(path, data):
    image = foreign_image(path, data, [(11, 18)], [[1, 1], [1, 1]])
    image.build_pyramid(region=np.s_[:, :])
    assert np.array_equal(image.levels[1], reduced(data, (2, 2))[:, :18])


def test_labels_match_levels_at_any_ratio(path, data):
    scales = [[1, 1], [2, 37 / 18], [4.4, 37 / 9]]
    image = foreign_image(path, data, [(11, 18), (5, 9)], scales)
    written, painted = image.write_labels("a", data), image.create_labels("b", "u1")
    for region in (np.s_[:7], np.s_[7:, :20], np.s_[7:, 20:]):
        painted.levels[0][region] = data[region]
        painted.build_pyramid(region=region)
    for labels in (written, painted):
        assert [level.shape for level in labels.levels] == [level.shape for level in image.levels]
        assert labels.scales == image.scales
    columns = np.floor(np.arange(18) * 37 / 18 + 0.5).astype(int)
    assert np.array_equal(written.levels[1], data[::2, columns])
    assert all(map(np.array_equal, written.levels, painted.levels))


def test_labels_follow_when_rounded_levels_are_rebuilt(path, data):
    image = foreign_image(path, data, [(11, 18)], [[1, 1], [2, 2]])
    assert image.write_labels("ids", data).levels[1].shape == (11, 18)
    image.build_pyramid()
    assert image.labels["ids"].levels[1].shape == image.levels[1].shape == (11, 19)


def test_a_refresh_sees_that_another_process_rebuilt_the_pyramid(path, data):
    image = ome.write_image(path, data, levels=2)
    assert image.levels[1].shape == (11, 19)
    ome.open(path, "r+").build_pyramid(3, factors=3)
    image.levels[0][:9] = data[:9] = 7
    image.build_pyramid(region=np.s_[:9])
    assert np.array_equal(image.levels[2], reduced(reduced(data, (3, 3)), (3, 3)))


@pytest.mark.parametrize(
    "axes",
    [
        [{"name": name} for name in "cyx"],
        [
            {"name": n, "type": kind}
            for n, kind in zip("abc", ("Channel", "SPACE", "Space"), strict=True)
        ],
        [{"name": "Channel"}, {"name": "v", "unit": "um"}, {"name": "X"}],
    ],
)
def test_axes_get_their_evident_types(tmp_path, axes):
    document = multiscales(["0"], "cyx", version="0.4")
    document["multiscales"][0]["axes"] = axes
    write_group(tmp_path / "a", document, "0.4")
    pyshard.create_array(tmp_path / "a/0", data=np.ones((2, 8, 8), "u1"), zarr_format=2)
    pyshard.convert(tmp_path / "a", tmp_path / "b")
    for name in "ab":
        image = ome.open(tmp_path / name, "r+")
        assert [axis.type for axis in image.axes] == ["channel", "space", "space"]
        image.build_pyramid(2)
        assert image.levels[1].shape == (2, 4, 4)


@pytest.mark.filterwarnings("ignore:.*gives no scales")
@pytest.mark.parametrize("axes", ["yx", "zyx", "tczyx"])
def test_an_old_image_has_as_many_axes_as_dimensions(tmp_path, axes):
    entry = {"version": "0.1", "datasets": [{"path": "0"}]}
    write_group(tmp_path / "a", {"multiscales": [entry]}, "0.4")
    pyshard.create_array(tmp_path / "a/0", (2,) * len(axes), "u1", zarr_format=2)
    pyshard.convert(tmp_path / "a", tmp_path / "b")
    for name in "ab":
        assert "".join(axis.name for axis in ome.open(tmp_path / name).axes) == axes
    assert ome.open(tmp_path / "b").version == "0.5"


def test_units_are_written_as_the_specification_spells_them(path):
    spellings = {
        "micrometer": [
            "um",
            "\N{MICRO SIGN}m",
            "\N{GREEK SMALL LETTER MU}m",
            "Microns",
            "micrometre",
        ],
        "nanometer": ["nm", "nanometers"],
        "millimeter": ["mm"],
        "megameter": ["Mm"],
        "angstrom": ["\N{ANGSTROM SIGN}"],
        "pixel": ["pixel"],
    }
    for unit, others in spellings.items():
        for given in others:
            axes = [{"name": "t", "unit": "ms"}, "y", "x"]
            ome.create_image(path, (1, 2, 2), "u1", axes=axes, units=given, overwrite=True)
            stored = json.loads((path / "zarr.json").read_text())["attributes"]["ome"]
            units = [axis["unit"] for axis in stored["multiscales"][0]["axes"]]
            assert units == ["millisecond", unit, unit]
