"""System calls that fail, at every step of every publisher."""

import errno
import itertools
import os
import subprocess
import sys

import faults
import filesystems
import numpy as np
import pytest
import writers
from conftest import on_ext4
from peers import assert_peers_read, assert_same

import pyshard

# For each fault and each step: makes the array anew, writes with that step failing, and reports.
SWEEP = """
import json, os, sys, tempfile, numpy, pyshard
path, strategy, scenario, *faults = sys.argv[1:]
old = numpy.random.default_rng(0).integers(1, 256, (16, 16384), "u1")
layout = {"chunks": (1, 16384), "shards": old.shape}
if scenario == "new files":  # a folder's first is made under its lock, and the others without
    layout = {"chunks": (1, 4096), "shards": None}
if scenario == "uncompressed":
    layout["compressors"] = None
part = numpy.s_[3:5, 9:]
key = {"partial": part, "uncompressed": part, "new files": numpy.s_[:2]}.get(scenario, ...)
value, rounds = 0 if scenario == "delete" else 7, 0
for fault in faults:
    for at in range(1, 999):
        array = pyshard.create_array(path, old.shape, "u1", overwrite=True, **layout)
        if scenario != "new files":
            array[...] = old
            array[0, 0] = old[0, 0]
        before = array[...]
        after = before.copy()
        after[key] = value
        array = pyshard.open_array(
            path, "r+", threads=1, durable=scenario != "new files", write_strategy=strategy
        )
        rounds += 1
        with tempfile.TemporaryFile("w+") as log:
            os.environ.update(FAULT=fault, FAULT_AT=str(at), FAULT_ROUND=str(rounds))
            os.environ["FAULT_LOG"], error = str(log.fileno()), None
            try:
                if fault != "kill":
                    array[key] = value
                elif not (child := os.fork()):
                    array[key] = value
                    os._exit(0)
                elif status := os.waitpid(child, 0)[1]:
                    error = f"status {status}"
            except pyshard.StoreError as failure:
                error = str(failure)
            del os.environ["FAULT_LOG"]
            log.seek(0)
            calls = log.read().split()
        now = array[...]
        state = "new" if (now == after).all() else "old" if (now == before).all() else "torn"
        is_new, is_old = ((now == each).reshape(-1, 4096).all(1) for each in (after, before))
        if scenario == "new files" and (is_new | is_old).all():
            state = "new" if state == "new" else "old"
        leftovers = [n for _, _, names in os.walk(path) for n in names if n.endswith("__tmp")]
        if scenario in ("partial", "uncompressed"):
            if error and state == "new":
                array[9, 0] = 1  # the next writer finishes the erasure
            if state == "new" and old[3, 99:199].tobytes() in open(f"{path}/c/0/0", "rb").read():
                leftovers.append("old values")
        print(json.dumps([fault, at, calls, error, state, leftovers]))
        if len(calls) < at:
            break
"""


def sweep(place, scenario, *kinds):
    return faults.run(SWEEP, place.folder, place.strategy, scenario, *kinds)


@pytest.mark.parametrize(
    ("place", "scenario"),
    [(name, "partial") for name in filesystems.PUBLISHERS]
    + [("ext4", "uncompressed")]
    + [("rewrite", scenario) for scenario in ("whole", "delete", "new files")],
    indirect=["place"],
)
def test_a_shard_is_old_or_new_whichever_step_fails(place, scenario):
    runs = sweep(place, scenario, "short", errno.ENOSPC, errno.EINTR, errno.EIO)
    for fault, at, calls, error, state, leftovers in runs:
        step = f"{fault} at {calls[:at][-1]}, step {at}: {error}"
        assert state == "new" if error is None else state in ("old", "new"), step
        assert error is None or "a.zarr/c/" in error, step
        if error and calls[at - 1] in ("pwrite64", "rename", "lock"):
            assert state == "old", step
        assert not leftovers, step
    assert {"old", "new"} == {state for *_, state, _ in runs}


@pytest.mark.parametrize("place", ["rewrite"], indirect=True)
def test_new_files_are_whole_or_absent_after_a_kill_at_any_step(place):
    *killed, (_, _, calls, error, state, _) = sweep(place, "new files", "kill")
    assert (error, state) == (None, "new")
    assert len(killed) == len(calls) and "linkat" in calls
    assert all(error == "status 9" and state != "torn" for *_, error, state, _ in killed)


@pytest.mark.parametrize("place", ["rewrite"], indirect=True)
def test_new_files_are_linked_through_proc_on_old_kernels(place):
    runs = sweep(place, "new files", errno.ENOENT)
    _, at, calls, error, state, _ = next(run for run in runs[:-1] if run[2][run[1] - 1] == "linkat")
    assert (calls[at], error, state) == ("linkat", None, "new")
    assert calls.count("rename") == runs[-1][2].count("rename")  # no file took the slow way


def test_durable_writes_sync_the_data_before_the_name(place):
    calls = sweep(place, "partial", "short")[-1][2]
    names = ("fsync", "rename", "fallocate", "pwrite")
    steps = [name for name, _ in itertools.groupby(c for c in calls if c.startswith(names))]
    expected = {
        "direct": ["fsync", "pwrite64", "fsync"],
        "clone": ["fallocate64", "fsync", "rename"],
        "copy": ["fsync", "rename"],
    }
    assert steps == ["pwrite64", *expected[place.publisher], "fsync(directory)"]
    assert "fsync" not in sweep(place, "new files", "short")[-1][2]


@pytest.mark.parametrize("scenario", ["partial", "uncompressed"])
@on_ext4
def test_the_next_writer_erases_what_a_killed_one_left(place, scenario):
    runs = sweep(place, scenario, "kill")
    assert {state for *_, state, _ in runs} == {"old", "new"}
    assert not any("old values" in leftovers for *_, leftovers in runs)


@pytest.mark.parametrize("place", ["rewrite"], indirect=True)
def test_a_folder_that_cannot_be_synced_is_no_error(place):
    runs = sweep(place, "whole", errno.EINVAL)
    errors = {calls[at - 1]: error for _, at, calls, error, *_ in runs[:-1]}
    assert errors["fsync(directory)"] is None and "cannot sync it" in errors["fsync"]


MANY_FILES = """
import json, os, sys, tempfile, numpy, pyshard
def calls_of(array):
    with tempfile.TemporaryFile("w+") as log:
        os.environ.update(FAULT="short", FAULT_AT="0", FAULT_ROUND="1", FAULT_LOG=str(log.fileno()))
        array[...] = 2
        del os.environ["FAULT_LOG"]
        log.seek(0)
        print(json.dumps(log.read().split()))
options = {"shape": (2, 4, 9), "dtype": "u1", "chunks": (1, 1, 9), "shards": None, "threads": 1}
calls_of(array := pyshard.create_array(sys.argv[1] + "/plain", **options))
calls_of(array)
calls_of(pyshard.create_array(sys.argv[1] + "/durable", durable=True, **options))
"""


def test_the_files_of_one_write_wait_for_the_disk_together(tmp_path):
    new, replaced, durable = faults.run(MANY_FILES, tmp_path)
    assert "fsync" not in new
    for calls, folders in ((replaced, 0), (durable, 12)):
        assert [calls.count(name) for name in ("fsync", "rename")] == [8, 8]
        assert calls.count("fsync(directory)") == folders
        steps = [call for call in calls if call in ("pwrite64", "fsync", "rename")]
        assert len(list(itertools.groupby(steps))) < 2 * 8  # a slow machine ends a batch early


def test_a_full_disk_leaves_the_old_data():
    try:
        with filesystems.mounted("ext4", 16) as folder:
            array, data = writers.create_stamped(folder / "a")
            (folder / "a/c/0/0.__lock").touch()
            with pytest.raises(OSError), open(folder / "filler", "wb", buffering=0) as filler:
                while True:
                    os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, 4096)
            for key in (np.s_[:3], ...):
                with pytest.raises(pyshard.StoreError, match="c/0/0: .*No space") as failure:
                    array[key] = writers.stamped(1)
                assert failure.value.errno == errno.ENOSPC
            assert_peers_read(folder / "a", data)
    except filesystems.UnavailableError as reason:
        pytest.skip(str(reason))


def test_a_file_size_limit_cannot_tear_an_append(place):
    array, data = writers.create_stamped(place.folder)
    program = (
        "import resource, sys, numpy, pyshard\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)\n"
        "array = pyshard.open_array(sys.argv[1], 'r+')\n"
        "array[1] = array[1][::-1]"
    )
    limit = (place.folder / "c/0/0").stat().st_size + 8192
    result = subprocess.run(
        [sys.executable, "-c", program, place.folder, str(limit)], capture_output=True
    )
    if result.returncode == 0:
        data[1] = data[1][::-1].copy()
    else:
        assert b"c/0/0: cannot write it: File too large" in result.stderr
    assert_same(array[...], data)
