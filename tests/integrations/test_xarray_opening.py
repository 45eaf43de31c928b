"""What opening a dataset fetches, and what the engine makes of consolidated metadata."""

import pickle
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr
from http_server import serve

import pyshard

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

MAPS = np.arange(8.0).reshape(4, 2)
DATASET = xr.Dataset(
    {f"v{n}": (("time", "x"), MAPS + n, {"units": "K"}) for n in range(6)},
    {"time": np.arange(4).astype("M8[D]").astype("M8[ns]"), "x": [0, 5]},
    {"title": "maps"},
)


@pytest.fixture(params=[2, 3])
def archive(path, request):
    DATASET.to_zarr(path, zarr_format=request.param, consolidated=True)
    return path


def opened(store, **options):
    return xr.open_dataset(store, engine="pyshard", consolidated=True, **options)


def test_only_the_coordinates_are_asked_for(archive):
    with serve(archive) as server:
        dataset = opened(server.url)
        assert len(server.log) == 4 + 2 * 2  # the root's keys, and a document and a chunk each
        assert pickle.loads(pickle.dumps(dataset)).identical(DATASET)
        assert opened(server.url, chunks={}).identical(DATASET)


def test_a_half_appended_dataset_is_read_as_it_was(archive):
    zarr.open_array(archive / "v0").append(np.ones((1, 2)))
    zarr.open_array(archive / "time").append([9])
    with serve(archive) as server:
        for store in (archive, server.url):
            assert opened(store).identical(DATASET)


@pytest.mark.parametrize("name", ["v0", "x"])
@pytest.mark.parametrize("change", ["replaced", "deleted", "shrunk"])
def test_a_copy_that_is_out_of_date_gives_no_wrong_values(archive, name, change):
    old = zarr.open_array(archive / name)
    if change == "shrunk":
        old.resize((1,) * old.ndim)
    else:
        values, zarr_format = old[...], old.metadata.zarr_format
        shutil.rmtree(archive / name)
    if change == "replaced":
        other = values.view("u8") + 1
        zarr.create_array(archive / name, data=other, zarr_format=zarr_format)
    with serve(archive) as server, pytest.raises(pyshard.PyshardError, match="out of"):
        opened(server.url).load()


def test_an_absent_chunk_of_a_coordinate_is_proven(path):
    dataset = xr.Dataset(coords={"x": [0, 0, 1, 2]})
    dataset.to_zarr(path, consolidated=True, encoding={"x": {"chunks": (2,)}})
    with serve(path) as server:
        assert opened(server.url).identical(dataset)
        assert server.log[-1].path == "x/zarr.json"


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_groups_come_from_the_roots_copies(path, zarr_format):
    tree = xr.DataTree.from_dict({"/a/b": DATASET, "/c": DATASET[["v1"]]})
    tree.to_zarr(path, zarr_format=zarr_format, consolidated=True)
    with serve(path) as server:
        assert opened(server.url, group="a/b").identical(DATASET)
        assert xr.open_datatree(server.url, engine="pyshard", consolidated=True).identical(tree)
    with pytest.raises(pyshard.NotFoundError):
        opened(path, group="missing")


def test_consolidated_metadata_must_be_there(path):
    DATASET.to_zarr(path, consolidated=False)
    with pytest.raises(ValueError, match="no consolidated metadata"):
        opened(path)


@pytest.mark.parametrize("consolidated", [None, True, False])
def test_our_own_group_and_a_cache_of_its_own(archive, consolidated):
    group = pyshard.open_group(archive, "r+")
    for size, decoded in [("1MiB", 1), (0, 2)]:
        options = {"consolidated": consolidated, "chunk_cache": size, "cache": False}
        dataset = xr.open_dataset(group, engine="pyshard", **options)
        group.store.stats.reset()
        assert [float(dataset.v1[day, 0]) for day in (0, 1)] == [1, 3]
        assert group.store.stats.chunks_decoded == decoded


def test_v2_attributes_come_with_their_members(path):
    DATASET.to_zarr(path, zarr_format=2, consolidated=True)
    with serve(path) as server:
        group = pyshard.open_group(server.url)
        members, one = dict(group.members()), group["v1"]
        server.log.clear()
        assert [each.attrs["units"] for each in (members["v0"], one)] == ["K", "K"]
        assert (group.attrs["title"], server.log) == ("maps", [])
        zarr.open_array(path / "v1").attrs["units"] = "C"
        one.refresh()
        assert one.attrs["units"] == "C"
