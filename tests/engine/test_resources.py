"""Memory, descriptors, threads and imports, each in a process of its own."""

import json
import subprocess
import sys

import pytest

PRELUDE = """
import concurrent.futures, json, os, resource, sys, time, numpy, pyshard
path = sys.argv[1]
def status(name):
    return int(dict(line.split(":") for line in open("/proc/self/status"))[name].split()[0])
def peak_mib(action):
    open("/proc/self/clear_refs", "w").write("5")
    before = status("VmRSS")
    action()
    return (status("VmHWM") - before) / 1024
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def measured(path, program):
    return json.loads(subprocess.check_output([sys.executable, "-c", PRELUDE + program, path]))


def test_a_gibibyte_shard_is_streamed(path):
    peaks = measured(
        path,
        """
data = numpy.empty((1024,) * 3, "u1")
data[:] = numpy.random.default_rng(0).integers(256, size=(1024, 1024), dtype="u1")
layout = {"chunks": (32,) * 3, "shards": data.shape, "compressors": None}
array = pyshard.create_array(path, data.shape, "u1", threads=2, **layout)
rewriting = pyshard.open_array(path, "r+", write_strategy="rewrite", threads=2)
print(json.dumps([
    peak_mib(lambda: array.__setitem__(..., data)),
    peak_mib(lambda: array.read(out=data)),
    peak_mib(lambda: rewriting.__setitem__((0, 0, 0), 1)),
    peak_mib(lambda: array.__setitem__(..., 5)),
]))
os.remove(path + "/c/0/0/0")
""",
    )
    assert max(peaks) < 64, peaks


def test_a_long_mixed_run_leaks_nothing(path):
    before, after = measured(
        path,
        """
resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
rng = numpy.random.default_rng(0)
data = rng.integers(256, size=(200, 4096), dtype="u1")
pyshard.create_array(path, data=data, chunks=(1, 512), shards=(1, 4096), compressors="blosc")
open(path + "/c/199/0", "wb").write(b"torn")
def work(row):
    array = pyshard.open_array(path, "r+")
    with array.batch():
        array[row, 5:999] = data[row, 5:999]
    array.attrs["row"] = row
    array[:199, 7], array.vindex[[row, 3], [4, 5]]
    pyshard.create_array(pyshard.MemoryStore(), data=data[:9])[3, 3] = 1
    try:
        array[199]
    except pyshard.CorruptDataError:
        pass
def run(rounds):
    for _ in range(rounds):
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            list(pool.map(work, range(100)))
    time.sleep(0.2)
    return [status("VmRSS") / 1024, len(os.listdir("/proc/self/fd")), status("Threads")]
print(json.dumps([run(3), run(15)]))
""",
    )
    assert after[0] - before[0] < 4
    assert after[1:] == before[1:]


def test_many_callers_share_one_pool(path):
    threads, cpus = measured(
        path,
        """
before = status("Threads")
array = pyshard.create_array(path, data=numpy.arange(1 << 22), chunks=(1 << 14,))
with concurrent.futures.ThreadPoolExecutor(16) as pool:
    list(pool.map(lambda _: array[:].shape, range(32)))
time.sleep(0.2)
print(json.dumps([status("Threads") - before, len(os.sched_getaffinity(0))]))
""",
    )
    assert threads <= cpus - 1


def test_ome_and_the_bulk_jobs_load_on_first_use(path):
    names = measured(path, "print(json.dumps([pyshard.ome.__name__, pyshard.convert.__name__]))")
    assert names == ["pyshard.ome", "convert"]


def test_importing_loads_nothing_optional(path):
    loaded = measured(path, "print(json.dumps(list(sys.modules)))")
    optional = {
        "zstandard",
        "lz4",
        "deflate",
        "obstore",
        "zarr",
        "numcodecs",
        "dask",
        "xarray",
        "asyncio",
    }
    assert not optional.intersection(loaded)
