"""A writer died after NFS had moved the old file aside, and before the new one had its name."""

import numpy as np
import pytest
from peers import assert_peers_read, assert_same

import pyshard

DATA = np.arange(1, 257, dtype="i4").reshape(64, 4)
LAYOUTS = [{"chunks": (1, 2), "shards": (1, 4)}, {"chunks": (1, 4), "shards": None}]


def leave_orphan(file, cut=0, on_nfs=True):
    stored = file.read_bytes()
    file.unlink()
    file.with_name(f"{file.name}.__tmp").write_bytes(stored[: len(stored) - cut])
    file.with_name(f"{file.name}.__lock").touch()
    if on_nfs:
        file.with_name(".nfs00000000000000120000001").write_bytes(stored)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("key", [np.s_[9, 0], np.s_[:, 0], np.s_[9]])
@pytest.mark.parametrize("value", [0, 999])
def test_an_orphan_is_read_and_then_adopted(path, layout, key, value):
    array, data = pyshard.create_array(path, data=DATA, threads=1, **layout), DATA.copy()
    leave_orphan(path / "c/9/0")
    assert_same(array[...], data)
    array[key] = data[key] = value
    assert_peers_read(path, data)
    assert not list(path.rglob("*.__*"))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("state", [{"cut": 1}, {"on_nfs": False}])
def test_a_first_write_that_died_is_not_adopted(path, layout, state):
    array = pyshard.create_array(path, data=DATA, **layout)
    leave_orphan(path / "c/9/0", **state)
    array[9, 0] = 7
    assert array[9].tolist() == [7, 0, 0, 0]
    assert not list(path.rglob("*.__*"))


@pytest.mark.parametrize(("cut", "kept"), [(0, {"a": '"}'}), (3, {})])
def test_only_a_whole_document_is_adopted(path, cut, kept):
    array = pyshard.create_array(path, data=DATA, zarr_format=2, attributes={"a": '"}'})
    leave_orphan(path / ".zattrs", cut)
    array.attrs["b"] = 1
    assert dict(pyshard.open_array(path).attrs) == kept | {"b": 1}
