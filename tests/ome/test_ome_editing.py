"""Painting labels, correcting metadata, other orders of axes, and version 0.6."""

import functools
import itertools
import json
import multiprocessing
import operator
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import tensorstore as ts
from ome_files import files_in, read_attributes
from ome_peers import peer

import pyshard
from pyshard import ome
from pyshard.cli import main
from pyshard.engine import node_documents
from pyshard.stores.local import LocalBackend

VERSIONS = pytest.mark.parametrize("version", ["0.4", "0.5", "0.6"])


@pytest.fixture
def data(rng):
    return rng.integers(1, 999, (2, 40, 50), "u2")


@pytest.fixture
def image(path, data, version):
    """A field of a plate, with labels."""
    well = ome.create_plate(path, "A", "1", version=version).create_well("A/1")
    options = {"scale": (1, 2, 2), "translation": (0, 8, 0), "units": "mm", "channels": ["a", "b"]}
    image = well.write_image("0", data, axes="cyx", levels=3, attributes={"note": 1}, **options)
    image.write_labels("ids", data[0] // 100)
    return image


def pixels_in(folder):
    return {k: v for k, v in files_in(folder).items() if k.rpartition("/")[2].isdecimal()}


def stopped(monkeypatch, owner, names, steps, action):
    """Whether the action was stopped ahead of one of these calls, after so many others."""
    counter = itertools.count()

    def counted(function):
        def call(*arguments, **keywords):
            if next(counter) >= steps:
                raise KeyboardInterrupt
            return function(*arguments, **keywords)

        return call

    with monkeypatch.context() as patch:
        for name in names:
            patch.setattr(owner, name, counted(getattr(owner, name)))
        try:
            action()
        except KeyboardInterrupt:
            return True
    return False


@VERSIONS
def test_labels_are_created_empty_and_painted(path, image):
    before = pixels_in(path)
    cells = image.create_labels("cells", "uint32", colors={7: (1, 2, 3)})
    assert pixels_in(path) == before and list(ome.open(path / "A/1/0").labels) == ["ids", "cells"]
    assert [each.shape for each in cells.levels] == [each.shape[1:] for each in image.levels]
    assert cells.translations == tuple(each[1:] for each in image.translations)
    regions = [np.s_[3:12, 5:9], np.s_[10:30, 7:41], np.s_[39, 48:]]
    for value, region in zip((7, 1000, 4_000_000_000), regions, strict=True):
        cells.levels[0][region] = value
    cells.build_pyramid(region=regions)
    for fine, coarse in itertools.pairwise(cells.levels):
        assert np.array_equal(
            coarse, ts.downsample(ts.array(fine[...]), (2, 2), "mode").read().result()
        )
    for options in ({"region": regions}, {}):
        with pytest.raises(ValueError, match="no label"):
            cells.build_pyramid(method="mean", **options)
        assert set(np.unique(cells.levels[1])) <= {0, 7, 1000, 4_000_000_000}
    with pytest.raises(ValueError, match="no label"):
        image.write_labels("mean", cells.levels[0], method="mean")
    assert image.create_labels("each", "u1", axes="cyx").levels[0].shape == (2, 40, 50)


def test_several_regions_commit_each_shard_once():
    store = pyshard.MemoryStore()  # where a commit is one request
    image = ome.create_image(store, (256, 256), "u1", levels=3, chunks=(8, 8), shards=(64, 64))
    regions = [np.s_[y : y + 4, x : x + 4] for y in (0, 40, 80) for x in (0, 40, 200)]
    for region in regions:
        image.levels[0][region] = 9
    image.store.stats.reset()
    image.build_pyramid(region=regions)
    stats = image.store.stats
    assert (stats.write_requests, stats.chunks_encoded) == (2 + 1, 9 + 9)
    assert np.array_equal(image.levels[2], image.levels[0][::4, ::4])
    image.levels[0][:8, 8:16] = 5
    image.build_pyramid(region=[slice(0, 8), slice(8, 16)])
    assert np.array_equal(image.levels[2], image.levels[0][::4, ::4])


@VERSIONS
def test_deleting_labels_never_leaves_an_entry_that_points_at_nothing(path, image, monkeypatch):
    def delete():
        del image.labels["cells"]

    before = files_in(path).keys()
    for steps in itertools.count():
        image.write_labels("cells", np.full((40, 50), 3), overwrite=True)
        was_stopped = stopped(monkeypatch, LocalBackend, ("update", "delete"), steps, delete)
        if "cells" in (labels := ome.open(path / "A/1/0").labels):
            assert all((level[...] == 3).all() for level in labels["cells"].levels)
        if not was_stopped:
            break
    assert steps > 3 and list(labels) == ["ids"] and files_in(path).keys() == before
    with pytest.raises(KeyError):
        delete()
    with pytest.raises(pyshard.ReadOnlyError):
        del labels["ids"]


@VERSIONS
def test_an_update_moves_levels_and_labels_and_keeps_all_else(path, image, data, version):
    group = pyshard.open_group(path / "A/1/0", "r+")
    attributes = group.attrs.asdict()
    own = attributes.get("ome", attributes)
    entry = own["multiscales"][0]
    axes = entry["coordinateSystems"][0]["axes"] if version == "0.6" else entry["axes"]
    level = entry["datasets"][1]
    holders = [own, entry, axes[1], level, level["coordinateTransformations"][0], own["omero"]]
    for holder in (*holders, own["omero"]["channels"][1]):
        holder["unknown"] = "kept"
    group.attrs.put(attributes)
    before = pixels_in(path)
    image.update(scale=(1, 0.5, 0.25), units="um", name="cells", attributes={"stain": "DAPI"})
    image.update(translation={"x": 3}, channels=["DAPI", {"window": {"end": 900}}])
    for each in (image, ome.open(path).images["A/1/0"]):
        assert each.scales == ((1, 0.5, 0.25), (1, 1, 0.5), (1, 2, 1))
        assert each.translations == ((0, 8, 3), (0, 8.25, 3.125), (0, 8.75, 3.375))
        assert [axis.unit for axis in each.axes] == [None, "micrometer", "micrometer"]
        ends = [(channel.label, channel.window["end"]) for channel in each.channels]
        assert ends == [("DAPI", data[0].max()), ("b", 900)]
        assert (each.name, each.attrs["stain"], each.attrs["note"]) == ("cells", "DAPI", 1)
        labels = each.labels["ids"]
        assert labels.axes == each.axes[1:]
        assert labels.scales == tuple(scale[1:] for scale in each.scales)
        assert labels.translations == tuple(at[1:] for at in each.translations)
    stored = json.dumps(read_attributes(path / "A/1/0"))
    assert stored.count('"kept"') == 7 and "unfinished" not in stored
    assert pixels_in(path) == before


def test_an_update_with_shared_transformations_and_coarser_labels(path):
    image = ome.create_image(path, (8, 8), "u1", levels=2, units="um")
    image.create_labels("coarse").update(scale=(2000, 2000), translation=(500, 500), units="nm")
    group = pyshard.open_group(path, "r+")
    own = group.attrs["ome"]
    shared = own["multiscales"][0]["coordinateTransformations"] = [
        {"type": "scale", "scale": [1, 4]}
    ]
    group.attrs["ome"] = own
    image.update(scale=(3, 8))
    assert image.scales == ((3, 8), (6, 16)) and image.translations[1] == (1.5, 4)
    assert image.attrs["ome"]["multiscales"][0]["coordinateTransformations"] == shared
    labels = image.labels["coarse"]
    assert labels.scales[0] == pytest.approx((6, 4)) and labels.axes == image.axes
    assert labels.translations[0] == pytest.approx((1.5, 1))


@pytest.mark.parametrize("version", ["0.5"])
def test_a_bad_update_stores_nothing(path, image):
    before = files_in(path)
    for options in (
        *({"scale": bad} for bad in (2, (1, 1), (1, 0, 1), (1, np.nan, 1), {"z": 1}, "111")),
        *({"units": bad} for bad in (3, {"z": "um"}, {"y": 3}, "\ud800")),
        *({"channels": bad} for bad in (["a"], "ab", ["a", {"color": "red"}], ["a", 3])),
        *({"attributes": bad} for bad in ({"ome": {}}, {"a": np.nan}, {"a": object()}, [])),
        {"translation": (0, np.inf, 0)},
        {"name": 3},
    ):
        with pytest.raises((ValueError, TypeError)):
            image.update(**{"name": "new", "scale": (1, 5, 5)} | options)
    with pytest.raises(pyshard.ReadOnlyError):
        ome.open(path / "A/1/0").update(name="new")
    assert files_in(path) == before
    (path / "A/1/0/labels/ids/zarr.json").write_text("{")
    with pytest.raises(pyshard.MetadataError, match="labels/ids"):
        image.update(scale=(1, 5, 5))
    assert ome.open(path / "A/1/0").scales[0] == (1, 2, 2)


@pytest.mark.parametrize("version", ["0.4", "0.6"])
def test_the_next_update_finishes_one_that_was_stopped(image, monkeypatch):
    for steps in range(3):
        update = functools.partial(image.update, scale=(1, 3 + steps, 3))
        assert stopped(monkeypatch, node_documents, ["update_bytes"], steps, update)
        assert main(["info", str(image.store)]) == (steps > 0)
        image.update(translation={"x": steps})
        assert image.labels["ids"].scales == tuple(each[1:] for each in image.scales)
        assert image.labels["ids"].translations == tuple(at[1:] for at in image.translations)


@pytest.mark.parametrize("version", ["0.5"])
def test_updates_at_once_lose_nothing(path, image):
    def update(number):
        own = ome.open(path / "A/1/0", "r+")
        own.update(scale={"yx"[number % 2]: 2**number}, attributes={f"k{number}": number})
        own.create_labels(f"l{number}")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(update, range(6)))
    image.refresh()
    assert all(image.attrs[f"k{number}"] == number for number in range(6))
    assert len(image.labels) == 7
    assert {each.scales for each in image.labels.values()} == {tuple(s[1:] for s in image.scales)}


@pytest.mark.parametrize("axes", ["yxc", "zcyx", "xyzct", "xyc", "ctyx"])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_axes_in_another_order(path, rng, axes, is_lazy):
    lengths = dict(zip("tczyx", (2, 3, 6, 10, 14), strict=True))
    data = rng.integers(0, 99, [lengths[name] for name in axes], "u1")
    image = ome.write_image(
        path,
        pyshard.create_array(pyshard.MemoryStore(), data=data) if is_lazy else data,
        axes=axes,
        scale=[lengths[name] / 2 for name in axes],
        translation=[lengths[name] for name in axes],
        chunks=[lengths[name] // 2 for name in axes],
        factors=[1 + (name == "x") for name in axes],
        levels=2,
        channels=list("rgb"),
    )
    stored = [name for name in "tczyx" if name in axes]
    expected = data.transpose([axes.index(name) for name in stored])
    assert [axis.name for axis in image.axes] == stored
    assert np.array_equal(image.levels[0], expected)
    assert image.translations[0] == expected.shape == tuple(2 * n for n in image.scales[0])
    assert image.levels[0].chunks == tuple(n // 2 for n in expected.shape)
    assert image.levels[1].shape == (*expected.shape[:-1], 7)
    assert np.array_equal(image.write_labels("ids", data, axes=axes).levels[0], expected)
    with pytest.raises(ValueError, match="order"):
        ome.create_image(path, data.shape, "u1", axes=axes, overwrite=True)


@VERSIONS
def test_to_xarray_is_lazy_and_has_coordinates(image):
    peer("xarray")
    expected = image.levels[1][...]
    image.store.stats.reset()
    array = pickle.loads(pickle.dumps(image.to_xarray(1)))
    assert image.store.stats.chunks_decoded == 0 and not array.variable._in_memory
    assert array.dims == ("c", "y", "x") and array.y.attrs == {"units": "millimeter"}
    assert array.y.values[:2].tolist() == [9, 13]
    assert np.array_equal(array.sel(c="b", y=13, x=slice(0, 10)), expected[1, 1, :3])
    assert np.array_equal(array.isel(y=[5, 2], x=slice(None, None, -3)), expected[:, [5, 2], ::-3])
    assert image.labels["ids"].to_xarray(-1).shape == (10, 13)


@pytest.mark.parametrize("version", ["0.5"])
def test_images_levels_and_labels_reach_spawned_workers(image, data):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(getattr, image, "scales").result() == image.scales
        assert np.array_equal(pool.submit(operator.getitem, image.levels, 0).result(), data)
        labels = pool.submit(operator.getitem, image.labels, "ids").result()
        pool.submit(operator.setitem, labels.levels[0], ..., 4).result()
    assert (image.labels["ids"].levels[0][...] == 4).all()
