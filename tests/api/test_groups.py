"""Groups, attributes and consolidated metadata."""

import pickle

import numpy as np
import pytest
import zarr
from http_server import serve
from peers import edit_json

import pyshard
from pyshard.cli import main

both_formats = pytest.mark.parametrize("zarr_format", [2, 3])


def tree(store, zarr_format):
    root = pyshard.create_group(store, zarr_format=zarr_format, attributes={"title": "ünï"})
    root.create_array("a/b/deep", data=np.arange(6), attributes={"n": np.int64(2)})
    root.create_array("top", shape=(2,), dtype="u1")
    root.create_group("empty")
    return root


@both_formats
@pytest.mark.parametrize("local", [True, False])
def test_a_group_is_a_mapping(path, zarr_format, local):
    root = tree(path if local else pyshard.MemoryStore(), zarr_format)
    assert (list(root), len(root)) == (["a", "empty", "top"], 3)
    assert [type(each) for each in root.values()] == [pyshard.Group, pyshard.Group, pyshard.Array]
    assert root["a"]["b/deep"][-1] == 5
    assert "a/b" in root and "nothing" not in root and root.get("nothing") is None
    assert pyshard.open(root.store, path="a/b/deep").attrs["n"] == 2
    assert list(pickle.loads(pickle.dumps(root["a"]))) == ["b"]
    with pytest.raises(KeyError, match="nothing"):
        root["nothing"]
    with pytest.raises(pyshard.ExistsError, match="it is an array"):
        root.create_group("top/inside")


@both_formats
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_zarr_python_reads_our_hierarchy_and_its_consolidated_metadata(path, zarr_format):
    tree(path, zarr_format)
    pyshard.consolidate_metadata(path)
    for consolidated in (False, True):
        theirs = zarr.open_group(str(path), mode="r", use_consolidated=consolidated)
        members = dict(theirs.members(max_depth=None))
        assert set(members) == {"a", "a/b", "a/b/deep", "empty", "top"}
        assert (theirs.attrs["title"], members["a/b/deep"].attrs["n"]) == ("ünï", 2)


@both_formats
def test_attributes_merge_with_what_others_stored(path, zarr_format):
    first = pyshard.create_array(path, (4,), "u1", zarr_format=zarr_format, attributes={"old": 0})
    second = pyshard.open_array(path, mode="r+")
    first.attrs["a"] = {"list": [1]}
    second.attrs.update(b=2)
    first.resize(8)
    del second.attrs["old"]
    second.attrs["a"]["list"].append(2)  # a copy, so that nothing seems stored that is not
    theirs = zarr.open_array(str(path))
    assert dict(theirs.attrs) == dict(second.attrs) == {"a": {"list": [1]}, "b": 2}
    assert theirs.shape == (8,)


@pytest.mark.parametrize("name", ["..", "../outside", "a/../../outside", "a\\b", "a\0", "."])
def test_names_cannot_lead_outside(tmp_path, path, name):
    pyshard.create_group(tmp_path / "outside")
    root = pyshard.create_group(path)
    for use in (root.__getitem__, root.create_group, lambda n: pyshard.open(path, path=n)):
        with pytest.raises(ValueError, match="invalid path"):
            use(name)
    root.create_group((tmp_path / "absolute").as_posix().removeprefix(tmp_path.drive))
    assert not (tmp_path / "absolute").exists()


def test_strays_are_no_members_and_a_broken_member_hides_no_other(path):
    root = tree(path, 3)
    (path / "notes").mkdir()
    (path / ".DS_Store").write_text("")
    (path / "empty/zarr.json").write_text("{")
    assert list(root) == ["a", "empty", "top"]
    with pytest.raises(pyshard.MetadataError, match="empty/zarr.json"):
        root["empty"]


def test_opening_the_wrong_kind_says_which_it_is(path):
    tree(path, 3)
    with pytest.raises(pyshard.NotFoundError, match="open_group"):
        pyshard.open_array(path)
    with pytest.raises(pyshard.NotFoundError, match="open_array"):
        pyshard.open_group(path / "top")


@both_formats
def test_walks_find_members_below_implicit_groups(tmp_path, path, zarr_format, capsys):
    root = tree(path, zarr_format)
    for folder in ("a", "a/b"):
        (path / folder / ("zarr.json" if zarr_format == 3 else ".zgroup")).unlink()
    pyshard.create_array(path / ".snapshot/hidden", 2, "u1", zarr_format=zarr_format)
    pyshard.create_array(path / "other/format", 2, "u1", zarr_format=5 - zarr_format)
    (path / "a/loop").symlink_to("..")
    (path / "outside").symlink_to(tmp_path.parent)
    (path / "/".join("n" * 40)).mkdir(parents=True)
    assert [name for name, _ in root.members(max_depth=None)] == ["a/b/deep", "empty", "top"]
    assert str(root.tree()).splitlines() == [
        "/",
        "├── a",
        "│   └── b",
        "│       └── deep (6,) int64",
        "├── empty",
        "└── top (2,) uint8",
    ]
    assert main(["verify", str(path)]) == 0
    (path / "a/b/deep" / ("c/0" if zarr_format == 3 else "0")).write_bytes(b"cut")
    assert main(["verify", str(path)]) == 1
    assert "a/b/deep" in capsys.readouterr().out


@pytest.mark.parametrize(
    "change", [{"future": {"name": "x"}}, {"data_type": "x"}, {"codecs": ["x"]}]
)
def test_an_unknown_extension_does_not_stop_a_walk(path, change):
    root = tree(path, 3)
    edit_json(path / "top/zarr.json", **change)
    for walk in (root.items, root.members, root.groups):
        with pytest.warns(UserWarning, match="'top' is left out.*unknown"):
            assert list(dict(walk())) == ["a", "empty"]
    assert "top" in root and "top" in list(root) and "unknown" in root.tree()
    with pytest.raises(pyshard.UnsupportedError, match="top/zarr.json: unknown"):
        root["top"]


@both_formats
def test_refresh_over_http(path, zarr_format):
    tree(path, zarr_format)
    writer = pyshard.consolidate_metadata(path)
    with serve(path) as server:
        root = pyshard.open_group(server.url)
        inner = root["a"]
        assert (list(inner), dict(inner.attrs), len(root), len(root.attrs)) == (["b"], {}, 3, 1)
        writer.create_group("a/late")
        writer["a"].attrs["n"] = writer.attrs["n"] = 1
        del writer["top"]
        inner.refresh()
        root.refresh()
        assert (list(inner), dict(inner.attrs)) == (["b", "late"], {"n": 1})
        assert (list(root), root.attrs["n"]) == (["a", "empty"], 1)
