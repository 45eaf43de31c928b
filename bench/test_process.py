"""Scaling with threads, peak memory and import time."""

import json
import shutil
import statistics
import subprocess
import sys

import pytest
import workloads

import pyshard

PEAK = """
import json, sys, numpy, pyshard
def status(name):
    return int(dict(line.split(":") for line in open("/proc/self/status"))[name].split()[0])
def peak(action):
    open("/proc/self/clear_refs", "w").write("5")
    before = status("VmRSS")
    action()
    return (status("VmHWM") - before) / 1024
array = pyshard.open_array(sys.argv[1], "r+")
data = numpy.ones(array.shape, array.dtype)
print(json.dumps([peak(lambda: array.read(out=data)), peak(lambda: array.__setitem__(..., data))]))
"""
IMPORT = """
import time, numpy
start = time.perf_counter()
import pyshard
print(time.perf_counter() - start)
"""


@pytest.mark.parametrize("library", ["one thread", "pyshard"])
@pytest.mark.parametrize("name", ["em", "ramp"])
@pytest.mark.parametrize("work", ["read", "write"])
@pytest.mark.turns(3)
def test_scaling(measure, stored, scratch, work, name, library):
    row, threads = f"scaling: {work} all, {name}", 2 if library == "pyshard" else 1
    data, path = workloads.values(name), scratch / "a"
    if work == "read":
        found = measure(row, library, pyshard.open_array(stored(name), threads=threads).read)
    else:

        def new_array():
            shutil.rmtree(path, ignore_errors=True)
            workloads.create(name, path, filled=False)
            return (pyshard.open_array(path, "r+", threads=threads),), {}

        measure(row, library, lambda array: array.__setitem__(..., data), setup=new_array)
        found = pyshard.open_array(path)[...]
    assert (found == data).all()


def test_peak_memory(measure, stored, scratch):
    command = [sys.executable, "-c", PEAK, shutil.copytree(stored("em1024"), scratch / "a")]
    row = "peak memory: read and write all, em1024"
    output = measure(row, "pyshard", lambda: subprocess.check_output(command), rounds=1, warmup=0)
    reading, writing = json.loads(output)
    measure.note(f"{reading:.1f} MiB reading and {writing:.1f} MiB writing, beyond the buffer")


def test_import(measure):
    added = []

    def run():
        added.append(float(subprocess.check_output([sys.executable, "-c", IMPORT])))

    measure("start Python and import NumPy and pyshard", "pyshard", run, rounds=15)
    measure.note(f"pyshard adds {statistics.median(added) * 1000:.1f} ms")
