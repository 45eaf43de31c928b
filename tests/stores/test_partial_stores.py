"""Stores that zarr-python takes although they lack some of its interface, and its dicts."""

import numpy as np
import pytest
import xarray as xr
import zarr

import pyshard

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

VALUES = np.arange(1, 49, dtype="f4").reshape(6, 8)


class WithoutExists(zarr.storage.WrapperStore):
    async def exists(self, key):
        raise NotImplementedError


class OneFolderAtATime(WithoutExists):
    def list_prefix(self, prefix):
        raise NotImplementedError


class Virtual(OneFolderAtATime):
    """As VirtualiZarr 2.8's store behaves, for the array "t"."""

    async def get(self, key, prototype, byte_range=None):
        if key in ("t", "inner"):
            raise ValueError("it is no chunk")
        return await super().get(key, prototype, byte_range)

    async def list_dir(self, prefix):
        if prefix.strip("/") == "t":
            raise NotImplementedError
        if not prefix.startswith("t/"):
            async for name in super().list_dir(prefix):
                yield name


def write_dataset(store):
    group = zarr.open_group(store, mode="w")
    names = {"dimension_names": ("y", "x")}
    group.create_array("t", shape=(6, 8), chunks=(2, 4), dtype="f4", **names)[:4] = VALUES[:4]
    group.create_group("inner").create_array("u", data=VALUES, chunks=(3, 8), **names)
    return group


@pytest.mark.parametrize("kind", [WithoutExists, OneFolderAtATime, Virtual])
def test_it_is_listed_and_converted(tmp_path, kind):
    theirs = write_dataset(tmp_path / "a")
    store = kind(zarr.storage.LocalStore(tmp_path / "a", read_only=True))
    group, plain = pyshard.open_group(store), pyshard.open_group(tmp_path / "a")
    assert list(group) == ["inner", "t"]
    assert dict(group.store.walk()) == dict(plain.store.walk())
    assert sorted(group.store.child("t/c/1").keys()) == ["0", "1"]
    assert xr.open_datatree(store, engine="pyshard").groups == ("/", "/inner")
    pyshard.convert(store, tmp_path / "b", verify=True)
    for name in "t", "inner/u":
        assert np.array_equal(zarr.open_array(tmp_path / "b" / name)[:], theirs[name][:])


def test_consolidated_is_ignored_for_a_store_that_cannot_have_it(path):
    """As xarray's own engine does, for instance with Icechunk."""

    class Unconsolidated(zarr.storage.WrapperStore):
        supports_consolidated_metadata = False

    write_dataset(path)
    store = Unconsolidated(zarr.storage.LocalStore(path, read_only=True))
    assert list(xr.open_dataset(store, engine="pyshard", consolidated=True)) == ["t"]


def test_too_many_chunks_to_look_for_are_refused():
    memory = zarr.storage.MemoryStore()
    zarr.open_group(memory).create_array("t", shape=(1 << 40,), chunks=(1,), dtype="u1")
    with pytest.raises(pyshard.LimitError, match="t/: it cannot be listed"):
        pyshard.open_array(Virtual(memory), path="t").nbytes_stored()


@pytest.mark.filterwarnings("ignore:.*which not every reader has")
def test_a_netcdf_file_through_virtualizarr(tmp_path):
    parsers = pytest.importorskip("virtualizarr.parsers")
    from obspec_utils.registry import ObjectStoreRegistry
    from obstore.store import LocalStore

    dataset, file = xr.Dataset({"t": (("y", "x"), VALUES), "s": 3.5}), tmp_path / "a.nc"
    dataset.to_netcdf(file, encoding={"t": {"chunksizes": (2, 4), "zlib": True}})
    store = parsers.HDFParser()(file.as_uri(), ObjectStoreRegistry({"file://": LocalStore()}))
    assert xr.open_dataset(store, engine="pyshard").identical(dataset)
    pyshard.convert(store, tmp_path / "b")
    assert xr.open_zarr(tmp_path / "b", consolidated=False).identical(dataset)


def test_a_dict_that_zarr_python_filled_stays_readable_for_it():
    theirs = write_dataset(objects := {})
    ours = pyshard.open_group(objects, "r+")
    assert np.array_equal(ours["inner/u"][:], VALUES)
    ours["t"][5, 5] = 7
    ours.create_array("new", data=VALUES)
    assert theirs["t"][5, 5] == 7 and np.array_equal(theirs["new"][:], VALUES)


def test_a_dict_of_something_else_is_named():
    with pytest.raises(pyshard.StoreError, match="the dict holds a str"):
        pyshard.open_group({"zarr.json": "{}"})
