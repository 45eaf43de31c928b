"""File systems that refuse every lock."""

import errno
import os

import faults
import numpy as np
import pytest
from peers import assert_peers_read

import pyshard

START = """
import json, os, sys, threading, numpy as np, pyshard
path = sys.argv[1]
def attempt(action):
    try:
        action()
        print("null")
    except pyshard.StoreError as error:
        print(json.dumps([error.errno, str(error)]))
"""


def run(program, path, refusal=errno.ENOSYS, **environment):
    printed = faults.run(START + program, path, FAULT_LOCKS=str(refusal), **environment)
    assert not list(path.rglob("*.__*"))
    return printed


@pytest.mark.parametrize("refusal", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_only_whole_objects_are_written(path, refusal):
    pyshard.create_array(path, data=np.ones(11, "u1"), chunks=(2,), shards=(4,))
    program = """
array = pyshard.open_array(path, "r+", threads=1)
attempt(lambda: array.__setitem__(slice(4, None), 2))
attempt(lambda: array.__setitem__(slice(0, 5), 3))
from pyshard._native import Counters, FileLock, Options
lock = FileLock(path + "/other", Options(Counters()))
attempt(lock.acquire)
attempt(lambda: lock.acquire(0))
"""
    whole, *refused = run(program, path, refusal)
    assert whole is None
    assert [(code, "single_writer" in text) for code, text in refused] == [(errno.ENOLCK, True)] * 3
    assert_peers_read(path, np.array([1] * 4 + [2] * 7, "u1"))


@pytest.mark.parametrize("by_environment", [False, True])
def test_the_threads_of_a_single_writer_take_turns(path, by_environment):
    pyshard.create_array(path, (8, 4), "u1", chunks=(1, 4), shards=(8, 4))
    program = f"""
array = pyshard.open_array(path, "r+", single_writer={not by_environment})
def write(column):
    for row in range(8):
        array[row, column] = 1
threads = [threading.Thread(target=write, args=(n,)) for n in range(4)]
[each.start() for each in threads], [each.join() for each in threads]
array.compact()
"""
    run(program, path, PYSHARD_SINGLE_WRITER=str(int(by_environment)))
    assert_peers_read(path, np.ones((8, 4), "u1"))


def test_processes_that_replace_one_file_never_mix_their_bytes(path):
    options = {"chunks": (1 << 16,), "shards": (1 << 19,), "compressors": None}
    pyshard.create_array(path, data=np.ones(1 << 19, "u1"), **options)
    program = """
array = pyshard.open_array(path, "r+", threads=1)
for value in (2, 3, 4):
    if not os.fork():
        for _ in range(15):
            array[:] = value
            assert len(set(array[::4096].tolist()) - {0}) == 1
        os._exit(0)
print([os.wait()[1] for _ in range(3)])
"""
    assert run(program, path) == [[0, 0, 0]]


def test_the_files_of_a_writer_whose_locks_work_are_left_alone(path):
    pyshard.create_array(path, data=[1, 1])
    for suffix in ("__lock", "__tmp"):
        (path / f"c/0.{suffix}").touch()
    program = "pyshard.open_array(path, 'r+')[:] = 2"
    faults.run(START + program, path, FAULT_LOCKS=str(errno.ENOLCK))
    assert sorted(os.listdir(path / "c")) == ["0", "0.__lock", "0.__tmp"]
    assert_peers_read(path, np.array([2, 2]))


@pytest.mark.parametrize("alone", ["0", "1"])
def test_doctor_names_the_option(tmp_path, alone):
    program = """
import contextlib, io
from pyshard.cli import main
with contextlib.redirect_stdout(io.StringIO()) as printed:
    status = main(["doctor", path, "--json"])
print(json.dumps([status, json.loads(printed.getvalue())]))
"""
    [(status, report)] = run(program, tmp_path, PYSHARD_SINGLE_WRITER=alone)
    assert status == 1 and report["writable"] and "single_writer" in report["locks"]["error"]


def test_two_writers_of_a_large_file_do_not_mix_their_bytes(path):
    program = """
store = pyshard.stores.resolve(path)
def write(file):
    file.write(b"first")
    file.flush()
    if not (child := os.fork()):
        store.publish("key", lambda other: other.write(b"the second writer's"))
        os._exit(0)
    os.waitpid(child, 0)
    print(json.dumps(bytes(store.get("key").data).decode()))
    file.write(b" writer's")
store.publish("key", write)
"""
    assert run(program, path) == ["the second writer's"]
    assert (path / "key").read_text() == "first writer's"
