"""A replacement is one transaction."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
import threading

import numpy as np
import pytest
import zarr
from conftest import unavailable
from failures import files_in, kills, noise, put_files, read_or_none
from peers import read_tensorstore

import pyshard

OLD, NEW = noise(8, 8), noise(6, 10, dtype="i4")


def refused_or(read, *versions):
    try:
        found = read()
    except (pyshard.PyshardError, ValueError, TypeError, FileNotFoundError):
        return None
    (number,) = [n for n, each in enumerate(versions) if np.array_equal(found, each)]
    return number


@pytest.mark.filterwarnings("ignore:Both zarr.json")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_after_a_kill_every_reader_gets_the_old_the_new_or_a_refusal(path, zarr_format):
    def create(data):
        pyshard.create_array(path, data=data, chunks=4, zarr_format=zarr_format, overwrite=True)

    def prepare():
        create(OLD)
        put_files(path, "notes")

    seen = set()
    for _ in kills(prepare, lambda: create(NEW)):
        seen.add(refused_or(lambda: pyshard.open_array(path)[...], OLD, NEW))
        refused_or(lambda: pyshard.open_array(path, zarr_format=zarr_format)[...], OLD, NEW)
        refused_or(lambda: zarr.open_array(path, mode="r", zarr_format=zarr_format)[...], OLD, NEW)
        refused_or(lambda: read_tensorstore(path), OLD, NEW)
        pyshard.create_group(path, overwrite=True)
        assert files_in(path) == {"notes", "zarr.json"}
    assert {0, None} <= seen


def test_no_member_opens_half_deleted_or_half_moved(tmp_path, path):
    pyshard.create_group(tmp_path / "source").create_array("x", data=NEW, chunks=2)

    def prepare():
        pyshard.create_group(path, overwrite=True).create_array("x", data=OLD, chunks=2, shards=4)
        put_files(path, "x/notes")

    for _ in kills(prepare, lambda: pyshard.convert(tmp_path / "source", path, overwrite=True)):
        refused_or(lambda: pyshard.open_array(path / "x")[...], OLD, NEW)
        pyshard.convert(tmp_path / "source", path, resume=True, overwrite=True)
        assert files_in(path) == {"zarr.json", "x/zarr.json", "x/c/0/0", "x/notes"}
        assert np.array_equal(read_or_none(path / "x"), NEW)
        (path / "x/notes").unlink()


def test_a_killed_creation_is_refused_until_it_is_overwritten(path):
    def prepare():
        shutil.rmtree(path, ignore_errors=True)

    for _ in kills(prepare, lambda: pyshard.create_array(path, data=NEW, chunks=2, zarr_format=2)):
        refused_or(lambda: pyshard.open_array(path)[...], NEW)
        pyshard.create_group(path, overwrite=True)
        assert files_in(path) == {"zarr.json"}


def test_the_marks_of_the_first_release_are_cleared(path):
    pyshard.create_group(path).create_array("x", data=OLD, chunks=4, shards=None)
    (path / "x/zarr.json").unlink()
    mark = {"pyshard_unfinished": {"must_understand": True, "note": "...", "job": "abc"}}
    (path / "zarr.json").write_text(json.dumps({"zarr_format": 3, "node_type": "group"} | mark))
    put_files(path, ".pyshard-new-0123456789ab/0/c/0/0", "notes")
    with pytest.raises(pyshard.UnsupportedError, match="pyshard_unfinished"):
        pyshard.open(path)
    pyshard.create_group(path, overwrite=True)
    assert files_in(path) == {"zarr.json", "notes"}


@pytest.fixture(params=["folder", "memory"])
def store(request, path):
    return path if request.param == "folder" else pyshard.MemoryStore()


@pytest.mark.parametrize(
    "wrong",
    [
        {"chunks": 0},
        {"compressors": "nope"},
        {"attributes": {"a": np.nan}},
        {"shape": 3},
        {"data": [["x"]], "dtype": "u1"},
    ],
)
def test_bad_arguments_remove_nothing(store, wrong):
    pyshard.create_array(store, data=OLD)
    with pytest.raises(ValueError):
        pyshard.create_array(store, overwrite=True, **{"data": NEW} | wrong)
    assert np.array_equal(read_or_none(store), OLD)


def test_an_array_can_be_replaced_by_a_copy_of_itself(store):
    old = pyshard.create_array(store, data=OLD, chunks=4)
    assert np.array_equal(pyshard.create_array(store, data=old, chunks=2, overwrite=True), OLD)


@pytest.mark.parametrize("layout", [{}, {"shards": None}, {"zarr_format": 2}], ids=str)
@pytest.mark.parametrize("warm", [False, True])
def test_open_readers_and_writers_notice(store, layout, warm):
    array = pyshard.create_array(store, data=np.full(4, 1, "i4"), **layout)
    for _ in range(2 * warm):
        array[...]
    pyshard.create_array(store, data=np.full(4, 2, "f4"), overwrite=True, **layout)
    uses = [array.read, lambda: array.__setitem__(0, 1), lambda: array.append([1])]
    for use in [
        *uses,
        lambda: array.resize(2),
        lambda: pyshard.create_array(pyshard.MemoryStore(), data=array),
    ]:
        with pytest.raises(pyshard.MetadataError, match="replaced"):
            use()
    assert read_or_none(store).tolist() == [2.0] * 4


def test_a_reader_never_gets_fill_values_for_rows_that_are_gone(store):
    array = pyshard.create_array(store, data=noise(8), chunks=2, shards=4)
    pyshard.create_array(store, data=noise(4), chunks=2, shards=4, overwrite=True)
    for _ in range(2):
        with pytest.raises(pyshard.MetadataError, match="shrunk"):
            array[...]
    assert np.array_equal(array[:4], noise(4)) and array.shape == (8,)


@pytest.mark.parametrize("is_used", [False, True])
def test_the_pipeline_notices(path, is_used):
    pyshard.create_array(path, data=np.full(4, 1, "i4"))
    with zarr.config.set({"codec_pipeline.path": "pyshard.zarr_pipeline.Pipeline"}):
        theirs = zarr.open_array(path)
        if is_used:
            theirs[0] = 3
        pyshard.create_array(path, data=np.full(4, 2, "f4"), overwrite=True)
        with pytest.raises(pyshard.MetadataError, match="replaced"):
            theirs[...] = 5
    assert read_or_none(path).tolist() == [2.0] * 4


@pytest.mark.parametrize("has_locks", [True, False])
@pytest.mark.parametrize("is_vacant", [True, False])
def test_two_jobs_never_mix(store, has_locks, is_vacant, monkeypatch):
    if not has_locks:
        store = pyshard.MemoryStore()
        monkeypatch.setattr(store.backend, "lock", lambda *_: None)
    monkeypatch.setattr("pyshard.engine.claims.PATIENCE_SECONDS", 0.01)
    outcomes = {}

    def run(value, data):
        try:
            pyshard.create_array(store, data=data, chunks=2, shards=4, overwrite=True)
            outcomes[value] = "done"
        except pyshard.ExistsError:
            outcomes[value] = "refused"

    class Overtaken:
        shape, dtype = (16,), np.dtype("i8")

        def __getitem__(self, key):
            if key[0].start == 8:
                (rival := threading.Thread(target=run, args=(2, np.full(16, 2)))).start()
                rival.join()
            return np.full(16, 1)[key]

    if not is_vacant:
        pyshard.create_group(store)
    run(1, Overtaken())
    assert outcomes == {1: "done", 2: "refused"}
    assert read_or_none(store).tolist() == [1] * 16


REWRITES = {
    "c/0": lambda array: array.__setitem__(3, 0),
    "zarr.json": lambda array: array.attrs.update(a=1),
}


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="Linux only")
@pytest.mark.parametrize("key", REWRITES)
def test_a_rewrite_keeps_the_mode_the_acl_and_extended_attributes(path, key):
    array = pyshard.create_array(path, data=noise(64), chunks=8)
    # user::rw-, user:1234:r--, group::---, mask::r--, other::---
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
    given = {"user.project": b"atlas", "system.posix_acl_access": acl}
    for name, value in given.items():
        os.setxattr(path / key, name, value)
    inode = (path / key).stat().st_ino
    REWRITES[key](array)
    assert (path / key).stat().st_ino != inode and (path / key).stat().st_mode & 0o777 == 0o640
    assert {name: os.getxattr(path / key, name) for name in given} == given

    os.removexattr(path / key, "system.posix_acl_access")
    os.setxattr((path / key).parent, "system.posix_acl_default", acl)
    array[3], array.attrs["a"] = 1, 2
    assert "system.posix_acl_access" not in os.listxattr(path / key)


def syncs_and_renames(path, code):
    if not shutil.which("strace"):
        unavailable("strace is not installed")
    log = path.with_name("trace")
    program = f"import pyshard, numpy; path = {str(path)!r}; {code}"
    trace = ["strace", "-fy", "-o", log, "-e", "trace=/^(rename.*|f(data)?sync)$"]
    subprocess.run([*trace, sys.executable, "-B", "-c", program], check=True)
    found = re.findall(r'(sync)\(\d+<(.*?)>|(rename)\w*\(.*?"(.*?)"', log.read_text())
    return [f"{a or c} {os.path.relpath(b or d, path)}" for a, b, c, d in found]


def test_a_file_that_replaces_another_is_synced_by_default(path):
    pyshard.create_array(path, data=noise(128), chunks=8, shards=64, index_location="start")
    code = "a = pyshard.open_array(path, 'r+'); a[3] = 0; a[64:] = 1; a.attrs['k'] = 1"
    assert syncs_and_renames(path, code) == [
        *("sync c/0.__tmp", "rename c/0.__tmp", "sync c/1.__tmp", "rename c/1.__tmp"),
        *("sync zarr.json.__tmp", "rename zarr.json.__tmp"),
    ]


def test_durable_syncs_every_folder_that_it_makes(path):
    create = (
        "pyshard.create_array(path + '/x', data=numpy.ones((2, 2)), durable=True, overwrite=True)"
    )
    steps = syncs_and_renames(path, f"{create}; {create}")
    assert {"sync ..", "sync .", "sync x", "sync x/c", "sync x/c/0"} <= set(steps)
    moved = next(
        n for n, step in enumerate(steps) if re.fullmatch(r"rename x/.pyshard-new-\w+/c", step)
    )
    assert steps[moved + 1] == "sync x" and steps[-1] == "sync x"
