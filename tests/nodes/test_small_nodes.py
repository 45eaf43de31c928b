"""A small member of a group in a folder appears in one step, with no claim of its own."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from systems import KILLED

import pyshard
from pyshard._native import system
from pyshard.engine.claims import Claim, Purpose

DATA = np.arange(1, 7, dtype="i4")


def files(folder):
    found = (each for each in folder.rglob("*") if each.is_file())
    modes = {each.relative_to(folder): (each.stat().st_mode, each.read_bytes()) for each in found}
    return folder.stat().st_mode, modes


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"data": DATA},
        {"data": DATA.reshape(2, 3).T, "order": "F", "attributes": {"é": [1]}},
        {"data": DATA.astype(">f8"), "chunks": (10,), "fill_value": 7, "compressors": None},
        {"data": DATA * 0},
        {"data": DATA * 0, "fill_value": None},
        {"data": np.float32(2)},
        {"data": DATA, "chunks": (2,)},
        {"shape": 3, "dtype": "u1", "attributes": {"n": 1}},
    ],
)
def test_it_is_stored_as_a_job_would_store_it(path, zarr_format, options):
    group = pyshard.create_group(path, zarr_format=zarr_format)
    group.create_array("quick", **options)
    group.create_array("careful", durable=True, **options)
    assert files(path / "quick") == files(path / "careful")
    assert np.array_equal(zarr.open_array(path / "quick")[...], options.get("data", [0] * 3))
    assert len(os.listdir(path)) == 3


def test_arguments_that_only_compare_equal_share_no_document(path):
    group, names = pyshard.create_group(path), ["x"]
    for name, fill in [("plus", 0.0), ("minus", -0.0)]:
        group.create_array(name, 2, "f4", fill_value=fill, dimension_names=names)
    names[0] = "y"
    assert group.create_array(
        "y", 2, "f4", fill_value=0.0, dimension_names=names
    ).dimension_names == ("y",)
    assert [np.signbit(group[name][0]) for name in ("plus", "minus")] == [False, True]


def test_of_several_writers_one_succeeds(path):
    group, barrier = pyshard.create_group(path), threading.Barrier(4)

    def create(name, number):
        barrier.wait()
        try:
            group.create_array(name, data=DATA * number, attributes={"n": number})
        except pyshard.ExistsError:
            return 0
        return number

    with ThreadPoolExecutor(4) as pool:
        for name in "abcdefgh":
            (winner,) = filter(None, pool.map(create, name * 4, [1, 2, 3, 4]))
            assert (group[name][0], group[name].attrs["n"]) == (winner, winner)
    assert len(os.listdir(path)) == 9


def before_the_rename(monkeypatch, action):
    def rename(*names):
        monkeypatch.undo()
        action(names[0])
        system.rename(*names)

    monkeypatch.setattr(system, "rename", rename)


def test_it_is_taken_back_if_a_job_above_has_begun(path, monkeypatch):
    group = pyshard.create_group(path)
    claim = Claim(group.store, group._node.settings, Purpose.JOB)
    before_the_rename(monkeypatch, lambda _: claim.acquire())
    with pytest.raises(pyshard.ExistsError, match="another job"):
        group.create_array("a", data=DATA)
    claim.release()
    assert os.listdir(path) == ["zarr.json"]


@pytest.mark.parametrize("key", ["c/0", "zarr.json"])
def test_a_file_that_a_passing_job_deleted_is_stored_again(path, monkeypatch, key):
    group = pyshard.create_group(path)
    before_the_rename(monkeypatch, lambda staging: os.unlink(f"{staging}/{key}"))
    group.create_array("a", data=DATA)
    assert np.array_equal(zarr.open_array(path / "a")[...], DATA)


def test_what_a_kill_leaves_is_no_member_and_goes_with_the_group(path):
    root = pyshard.create_group(path)
    group = root.create_group("g")
    program = (
        "import os, sys, pyshard; "
        "pyshard._native.system.rename = lambda *_: os.kill(os.getpid(), 9); "
        "pyshard.open_group(sys.argv[1], 'r+').create_array('a', data=[1])"
    )
    ended = subprocess.run([sys.executable, "-c", program, path / "g"], check=False)
    assert (ended.returncode, len(os.listdir(path / "g"))) == (KILLED, 2)
    assert list(group) == []
    with pytest.warns(UserWarning, match="not recognized"):
        assert list(zarr.open_group(path / "g")) == []
    group["a"] = DATA
    del root["g"]
    assert os.listdir(path) == ["zarr.json"]
