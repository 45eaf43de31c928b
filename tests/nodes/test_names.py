"""Zarr v3 forbids names of periods only, and those that start with two underscores."""

import numpy as np
import pytest
import zarr

import pyshard

DATA = np.arange(3)
WAYS = {
    "array": lambda g, name: g.create_array(name, data=DATA),
    "array below": lambda g, name: g.create_array(f"new/{name}/x", data=DATA),
    "array in a new group": lambda g, name: g.create_array(f"new/{name}", 3, "u1"),
    "group": lambda g, name: g.create_group(name),
    "required": lambda g, name: g.require_group(name),
    "assigned": lambda g, name: g.__setitem__(name, DATA),
    "moved": lambda g, name: g.move("a", f"new/{name}"),
    "by name": lambda g, name: pyshard.create_array(g.store, data=DATA, name=name),
    "by path": lambda g, name: pyshard.open_group(g.store, "a", path=name),
    "by folder": lambda g, name: pyshard.create_group(f"{g.store}/{name}"),
    "saved": lambda g, name: pyshard.save(f"{g.store}/new", **{name: DATA}),
    "converted": lambda g, name: pyshard.convert(g["a"], f"{g.store}/{name}"),
}


@pytest.mark.parametrize("name", ["...", "__x"])
@pytest.mark.parametrize("way", WAYS)
def test_nothing_is_stored_under_such_a_name(path, way, name):
    group = pyshard.create_group(path)
    group["a"] = DATA
    before = sorted(path.rglob("*"))
    with pytest.raises(ValueError, match="may not start with '__' or consist only of periods"):
        WAYS[way](group, name)
    assert sorted(path.rglob("*")) == before


@pytest.mark.parametrize("name", ["...", "__x"])
def test_v2_and_the_folder_of_a_root_may_have_one(tmp_path, name):
    pyshard.create_group(tmp_path / name)
    group = pyshard.create_group(tmp_path / "v2", zarr_format=2)
    group[name] = DATA
    assert list(group) == [name]
    assert list(pyshard.convert(group, tmp_path / "v3")) == [name]  # as for an unnamed DataArray


@pytest.mark.parametrize("name", ["...", "__x"])
@pytest.mark.parametrize("is_folder", [True, False])
def test_those_that_are_stored_stay_usable(path, name, is_folder):
    store = path if is_folder else zarr.storage.MemoryStore()
    zarr.create_group(store).create_group(f"sub/{name}").create_array("a", data=DATA)
    group = pyshard.open_group(store, "r+")
    assert list(group["sub"]) == [name]
    group[f"sub/{name}/b"] = DATA
    group.move("sub", "other")
    group.move(f"other/{name}", "fine")
    assert [each[...].tolist() for each in group["fine"].values()] == [[0, 1, 2]] * 2
