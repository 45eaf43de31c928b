"""Renewing consolidated metadata encodes only what has changed, and misses nobody's change."""

import json
import random

import pytest
import zarr

import pyshard
from pyshard.nodes import consolidated, copies

pytestmark = [
    pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning"),
    pytest.mark.parametrize("zarr_format", [2, 3]),
]


def new_group(store, zarr_format):
    pyshard.create_group(store, zarr_format=zarr_format, attributes={"braces": {}, "text": "{}"})
    return pyshard.consolidate_metadata(store)


def stored(group):
    return bytes(group.store.get(copies.key_of(group.zarr_format)).data)


def test_the_work_of_a_change_does_not_grow_with_the_group(zarr_format, monkeypatch):
    group, sizes = new_group(pyshard.MemoryStore(), zarr_format), []
    loads, dumps = json.loads, json.dumps
    monkeypatch.setattr(json, "loads", lambda raw: sizes.append(len(raw)) or loads(raw))
    monkeypatch.setattr(json, "dumps", lambda x, **k: sizes.append(len(s := dumps(x, **k))) or s)
    work = []
    for number in range(40):
        sizes.clear()
        group.create_array(f"a{number:02}", data=[1]).append([2])
        work.append(sum(sizes))
    assert 0 < work[-1] <= work[2]


@pytest.mark.parametrize("seed", range(3))
def test_renewed_copies_equal_new_ones(zarr_format, seed):
    group, rng = new_group(pyshard.MemoryStore(), zarr_format), random.Random(seed)
    for step in range(40):
        folders = rng.choices(["a", "a b", "a.", "ab"], k=rng.randrange(3))
        name, existing = "/".join([*folders, "x"]), list(dict(group.members(None)))
        if (kind := rng.randrange(5)) < 2 or not existing:
            group[name] = [step]
        elif kind == 2:
            del group[rng.choice(existing)]
        elif kind == 3:
            group.move(rng.choice(existing), f"moved{step}")
        else:
            group[rng.choice(existing)].attrs["n"] = step
        renewed = stored(group)
        pyshard.consolidate_metadata(group.store)
        assert renewed == stored(group)


def test_another_librarys_change_is_kept(path, zarr_format):
    group = new_group(path, zarr_format)
    group["a"] = [1]
    zarr.open_group(path, use_consolidated=False).create_group("theirs")
    zarr.consolidate_metadata(path)
    group["b"] = [2]
    assert sorted(zarr.open_group(path, use_consolidated=True)) == ["a", "b", "theirs"]


def test_a_renewal_that_failed_is_not_taken_for_stored(zarr_format, monkeypatch):
    group = new_group(pyshard.MemoryStore(), zarr_format)
    array, put = group.create_array("a", 1, "u1"), group.store.backend.put

    def refuse_the_root(key, *arguments):
        if "/" not in key:
            raise pyshard.StoreError("refused")
        return put(key, *arguments)

    with monkeypatch.context() as patch, pytest.raises(pyshard.StoreError, match="refused"):
        patch.setattr(group.store.backend, "put", refuse_the_root)
        array.attrs["n"] = 1
    array.attrs["n"] = 1
    assert consolidated.read(pyshard.open_group(group.store)._node.stored)["a"].attributes == {
        "n": 1
    }


def test_many_members_are_renewed_by_one_write(path, zarr_format):
    group = new_group(path, zarr_format)
    arrays = [group.create_array(name, 1, "u1") for name in "abc"]
    for name in "abc":
        zarr.open_array(path / name).resize(5)
    versions = []
    encode = copies.Copies.encode
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(copies.Copies, "encode", lambda self: versions.append(1) or encode(self))
        stores = [group.store, *(each.store for each in arrays)]
        consolidated.renew_all(stores, zarr_format, group._node.settings)
    theirs = zarr.open_group(path, use_consolidated=True)
    assert ([theirs[name].shape for name in "abc"], len(versions)) == ([(5,)] * 3, 1)
