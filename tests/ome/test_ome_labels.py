"""Labels at a lower level than the image's first, and updates of their colours and properties."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import writers
from ome_files import files_in, read_attributes, write_group, write_image
from ome_workers import describe_labels

import pyshard
from pyshard import ome

VERSIONS = pytest.mark.parametrize("version", ["0.4", "0.5", "0.6"])


def new_image(store, **options):
    place = {"scale": (1, 2, 0.5, 0.5), "translation": (0, 0, 10, 0), "units": "um"}
    return ome.create_image(store, (2, 9, 50, 61), "u2", axes="czyx", levels=4, **place | options)


def shapes(image):
    return [level.shape for level in image.levels]


def assert_lies_on(labels, image, level):
    """It has as many levels as the image, and the image's from `level` on."""
    shared = len(image.levels) - level
    assert len(labels.levels) == len(image.levels) and labels.axes == image.axes[1:]
    assert shapes(labels)[:shared] == [shape[1:] for shape in shapes(image)[level:]]
    for name in ("scales", "translations"):
        own, expected = getattr(labels, name), np.array(getattr(image, name))
        assert np.allclose(own[:shared], expected[level:, 1:])


@VERSIONS
@pytest.mark.parametrize("level", [1, 3])
def test_data_of_a_lower_levels_shape(path, rng, version, level):
    image = new_image(path, version=version)
    ids = rng.integers(0, 3, image.levels[level].shape[1:], "u4")
    labels = image.write_labels("ids", ids, method="max")
    assert_lies_on(ome.open(path).labels["ids"], image, level)
    assert np.array_equal(labels.levels[0], ids)
    assert labels.levels[3].shape == {1: (3, 4, 4), 3: (1, 1, 1)}[level]
    assert labels.levels[3][0, 0, 0] == 2
    # The levels that the image lacks go on in the same way.
    scales, centres = np.array(labels.scales), np.array(labels.translations)
    assert np.allclose(centres - scales / 2, centres[0] - scales[0] / 2)
    assert np.array_equal(scales[3], scales[2] * 2)


def test_they_follow_updates_refreshes_and_rebuilds(path):
    image = new_image(path)
    labels = image.create_labels("ids", "u2", level=-3)
    assert_lies_on(labels, image, 1)
    labels.levels[0][:4, :8, :8] = 5
    labels.build_pyramid(region=np.s_[:4, :8, :8])
    assert labels.levels[3][0, 0, 0] == 5
    image.update(scale={"x": 0.625}, translation={"z": -4}, units="nm")
    assert_lies_on(labels, image, 1)
    before = files_in(path / "labels")
    image.build_pyramid()
    assert files_in(path / "labels") == before
    for levels in (5, 2):
        image.build_pyramid(levels)
        assert_lies_on(labels, image, 1)
        assert labels.levels[1][0, 0, 0] == 5
    place = labels.scales[0], labels.translations[0]
    image.build_pyramid(3, factors=(1, 1, 3, 3))
    assert len(labels.levels) == 3 and (labels.scales[0], labels.translations[0]) == place


def test_they_follow_an_update_that_comes_while_they_are_written(path):
    image = new_image(path)

    class Interrupted:
        shape, dtype = image.levels[2].shape[1:], np.dtype("u1")

        def __getitem__(self, key):
            with ThreadPoolExecutor(1) as other:
                other.submit(ome.open(path, "r+").update, scale={"y": 7}).result()
            return np.ones(self.shape, self.dtype)[key]

    image.write_labels("ids", Interrupted())
    image.refresh()
    assert image.scales[0][2] == 7
    assert_lies_on(image.labels["ids"], image, 2)


def test_on_another_writers_levels_that_are_no_whole_factors_apart(path):
    write_image(path, [(90, 90), (60, 60), (40, 40)])
    attributes = read_attributes(path)["ome"]
    for number, level in enumerate(attributes["multiscales"][0]["datasets"]):
        level["coordinateTransformations"][0]["scale"] = [1.5**number] * 2
    write_group(path, attributes)
    labels = ome.open(path, "r+").write_labels("ids", np.full((60, 60), 3))
    assert shapes(labels) == [(60, 60), (40, 40), (20, 20)]
    assert [scale[0] for scale in labels.scales] == [1.5, 2.25, 4.5]
    assert (labels.levels[2][...] == 3).all()


def test_levels_that_do_not_fit(path):
    image = new_image(path)
    before = files_in(path)
    with pytest.raises(ValueError, match=r"\(9, 25, 30\) do not fit.* or \(9, 25, 31\) or"):
        image.write_labels("ids", np.ones((9, 25, 30), "u1"))
    with pytest.raises(ValueError, match="do not fit"):
        image.write_labels("ids", np.ones((9, 25, 31), "u1"), level=0)
    for level in (4, -5, 1.0, "1"):
        with pytest.raises((ValueError, TypeError), match="level"):
            image.create_labels("ids", level=level)
    assert files_in(path) == before


@VERSIONS
def test_colours_and_properties_are_merged(path, version):
    labels = new_image(path, version=version).create_labels(
        "ids", colors={1: (1, 2, 3), 2: (4, 5, 6)}, properties={1: {"area": 5, "kind": "a"}}
    )
    labels.update(
        colors={np.uint32(3): np.array([7, 8, 9, 10]), 2: None, 9: None},
        properties={1: {"area": np.float32(6)}, 3: {"area": 1}},
    )
    for each in (labels, ome.open(path).labels["ids"], ome.open(path / "labels/ids")):
        assert each.colors == {1: (1, 2, 3, 255), 3: (7, 8, 9, 10)}
        assert each.properties == {1: {"area": 6, "kind": "a"}, 3: {"area": 1}}
    labels.update(colors=dict.fromkeys(labels.colors), properties={1: None, 3: None})
    attributes = read_attributes(path / "labels/ids")
    assert attributes.get("ome", attributes)["image-label"].keys() <= {"source", "version"}


def test_another_writers_entries_are_kept(path):
    write_image(path / "labels/ids", [(8, 8)])
    labels = ome.open(path / "labels/ids", "r+")
    labels.update(properties={1: {"a": 1}})  # it had no "image-label"
    assert labels.properties == {1: {"a": 1}}
    attributes = read_attributes(path / "labels/ids")["ome"]
    odd = [{"label-value": 1.0, "name": "kept"}, {"label-value": [2]}]
    write_group(path / "labels/ids", attributes | {"image-label": {"colors": odd, "own": 1}})
    labels.update(colors={1: (0, 0, 9)})
    assert labels.attrs["ome"]["image-label"] == {
        "colors": [{"label-value": 1, "name": "kept", "rgba": [0, 0, 9, 255]}, odd[1]],
        "own": 1,
    }


def test_bad_colours_and_properties_change_nothing(path):
    image = new_image(path)
    labels = image.create_labels("ids")
    before = files_in(path)
    for options in (
        {"colors": [(1, 2, 3)]},
        {"colors": {1: "red"}},
        {"colors": {1: (0.5, 0, 0)}},
        {"colors": {1: (256, 0, 0)}},
        {"colors": {"1": (0, 0, 0)}},
        {"properties": {1: 5}},
        {"properties": {1: {"a": object()}}},
    ):
        with pytest.raises((ValueError, TypeError)):
            labels.update(name="other", **options)
    with pytest.raises(ValueError, match="only a label image"):
        image.update(colors={1: (1, 2, 3)})
    with pytest.raises(pyshard.ReadOnlyError):
        ome.open(path).labels["ids"].update(colors={1: (1, 2, 3)})
    assert files_in(path) == before


def test_updates_from_several_processes_are_all_kept(path):
    image = new_image(path)
    image.create_labels("ids", level=1)
    writers.run_together(*[(describe_labels, path, worker) for worker in range(3)])
    image.refresh()
    labels = image.labels["ids"]
    assert labels.colors.keys() == set(range(1, 16))
    assert labels.properties == {n: {"0": n, "1": n, "2": n} for n in range(5)}
    assert_lies_on(labels, image, 1)
