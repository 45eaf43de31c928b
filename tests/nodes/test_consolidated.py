"""Consolidated metadata stays right while members change through their group."""

import json
import threading

import numpy as np
import pytest
import writers
import xarray as xr
import zarr
from group_workers import change_own_member
from http_server import serve
from peers import edit_json

import pyshard
from pyshard.nodes import consolidated, deletion

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


@pytest.fixture(params=[2, 3])
def zarr_format(request):
    return request.param


@pytest.fixture
def root(path, zarr_format):
    """zarr-python wrote it, and consolidated it and the group "sub"."""
    theirs = zarr.create_group(path, zarr_format=zarr_format)
    for name in ("a", "sub/b", "sub/deep/c", "sub2/d"):
        theirs.create_array(name, data=np.arange(4), chunks=(2,))
    zarr.consolidate_metadata(path, "sub")
    zarr.consolidate_metadata(path)
    return pyshard.open_group(path, "r+")


def seen(path, use_consolidated):
    group = zarr.open_group(path, mode="r", use_consolidated=use_consolidated)
    return {
        name: (dict(each.attrs), each[...].tolist() if isinstance(each, zarr.Array) else None)
        for name, each in [("", group), *group.members(max_depth=None)]
    }


def assert_fresh(path):
    """Nested groups' copies would stand in for their members, so those are read one by one."""
    documents = [*path.rglob("zarr.json"), *path.rglob(".z[ag]r*")]
    actual = {}
    for folder in (file.parent for file in documents):
        node = zarr.open(folder, mode="r")
        is_array = isinstance(node, zarr.Array)
        node = node if is_array else zarr.open_group(folder, mode="r", use_consolidated=False)
        name = "/".join(folder.relative_to(path).parts)
        actual[name] = dict(node.attrs), node[...].tolist() if is_array else None
    assert seen(path, True) == actual


CHANGES = {
    "attribute": lambda g: g["sub/deep/c"].attrs.update(units="mm"),
    "attribute of a group": lambda g: g["sub"].attrs.update(n=1),
    "attribute of the root": lambda g: g.attrs.update(n=1),
    "attribute step by step": lambda g: dict(g["sub"].items())["b"].attrs.put({"n": 1}),
    "append": lambda g: g["sub/b"].append([7, 8, 9]),
    "shrink": lambda g: g["sub/b"].resize(1),
    "new array": lambda g: g.create_array("sub/new/er/x", data=[1.5], attributes={"n": 1}),
    "new group": lambda g: g["sub"].create_group("new", attributes={"n": 1}),
    "array for array": lambda g: g.create_array("sub/b", data=[[1.5]], overwrite=True),
    "array for group": lambda g: g.create_array("sub/deep", data=[3], overwrite=True),
    "group for array": lambda g: g.create_group("sub/b", overwrite=True),
    "delete": lambda g: g.__delitem__("sub/deep"),
    "move": lambda g: g.move("sub/deep", "sub2/new/deep"),
    "move a consolidated group's array": lambda g: g["sub"].move("b", "deep/b"),
    "require": lambda g: g.require_group("sub/new").require_array("x", 2),
    "downsample": lambda g: pyshard.downsample(g["a"], g["sub/b"], 1, overwrite=True),
}


@pytest.mark.parametrize("change", CHANGES)
def test_every_change_is_seen(path, root, change):
    before = seen(path, True)
    CHANGES[change](root)
    assert seen(path, True) != before or change == "downsample"
    assert_fresh(path)
    assert_fresh(path / "sub")


def test_xarray_sees_a_new_time_step(path, zarr_format):
    dataset = xr.Dataset({"rain": ("time", [1.0, 2.0])}, {"time": [0, 1]})
    dataset.to_zarr(path, zarr_format=zarr_format, consolidated=True)
    group = pyshard.open_group(path, "r+")
    group["rain"].append([3])
    group["time"].append([2])
    group["rain"].attrs["units"] = "mm"
    rain = xr.open_zarr(path, consolidated=True).rain
    assert (rain.values.tolist(), rain.time.size, rain.units) == ([1, 2, 3], 3, "mm")


def test_copies_above_the_opened_group_follow_and_no_new_ones_appear(path, root):
    pyshard.open_group(path, "r+", path="sub")["b"].resize(9)
    assert (len(seen(path, True)["sub/b"][1]), len(seen(path / "sub", True)["b"][1])) == (9, 9)
    root["sub2/d"].resize(9)
    with pytest.raises((ValueError, OSError), match="onsolidated|zmetadata"):
        seen(path / "sub2", True)


def test_groups_that_another_tool_made_since_get_entries(path, root):
    theirs = zarr.open_group(path, use_consolidated=False)
    theirs.create_group("late", attributes={"n": 1}).create_array("x", data=np.arange(2))
    root["late/x"].append([5])
    assert_fresh(path)


def test_implicit_groups(path, root, zarr_format):
    for name in ("zarr.json", ".zgroup", ".zattrs"):
        (path / "sub2" / name).unlink(missing_ok=True)
    pyshard.consolidate_metadata(path)["sub2/d"].append([4])
    assert seen(path, True)["sub2/d"] == ({}, [0, 1, 2, 3, 4])
    with serve(path) as server:
        assert "sub2/d" in dict(pyshard.open(server.url).members(max_depth=None))


def test_an_unknown_extension_is_copied(path):
    root = pyshard.create_group(path)
    root.create_array("odd", 2, "u1")
    edit_json(path / "odd/zarr.json", future={"name": "x"})
    pyshard.consolidate_metadata(path).create_group("new")
    copies = json.loads((path / "zarr.json").read_text())["consolidated_metadata"]["metadata"]
    assert (sorted(copies), copies["odd"]["future"]) == (["new", "odd"], {"name": "x"})


def test_no_entry_outlives_its_chunks(path, root, monkeypatch):
    def killed(*arguments):
        clear(*arguments)
        raise KeyboardInterrupt

    clear = deletion.clear
    monkeypatch.setattr(deletion, "clear", killed)
    with pytest.raises(KeyboardInterrupt):
        root.create_array("a", data=[9], overwrite=True)
    assert "a" not in seen(path, True)


def test_processes_lose_no_entry(path, root):
    writers.run_together(*[(change_own_member, path, number) for number in range(3)])
    assert seen(path, True)["sub/own2"][1] == list(range(6))
    assert_fresh(path)
    assert_fresh(path / "sub")


def copies(group):
    return consolidated.read(pyshard.open_group(group.store)._node.stored)


def test_threads_lose_no_entry_without_locks(zarr_format):
    root = pyshard.create_group(pyshard.MemoryStore(), zarr_format=zarr_format)
    root.create_array("a", 2, "u1")
    root.create_group("sub")
    pyshard.consolidate_metadata(root.store)
    threads = [threading.Thread(target=change_own_member, args=(root.store, n)) for n in range(4)]
    [each.start() for each in threads]
    [each.join() for each in threads]
    renewed = copies(root)
    assert renewed["sub/own3"].document["shape"] == [6]
    assert renewed["a"].attributes == {f"by {n}": 5 for n in range(4)}


@pytest.mark.parametrize("is_first", [True, False])
def test_a_change_that_stores_no_copy_is_not_overtaken(zarr_format, monkeypatch, is_first):
    """The rival finds no copies yet, or finds that its value is the one they still have."""
    root = pyshard.create_group(pyshard.MemoryStore(), zarr_format=zarr_format)
    array = root.create_array("a", 2, "u1")
    backend, put = root.store.backend, root.store.backend.put

    def after_a_rival(key, *arguments):
        if "/" not in key:
            monkeypatch.undo()
            root["a"].attrs["n"] = 3
        put(key, *arguments)

    if not is_first:
        array.attrs["n"] = 3
        pyshard.consolidate_metadata(root.store)
    monkeypatch.setattr(backend, "put", after_a_rival)
    pyshard.consolidate_metadata(root.store) if is_first else array.attrs.update(n=5)
    assert copies(root)["a"].attributes == {"n": 3}
