"""Work costs what it touches. These count, and time nothing."""

import re
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from failures import noise

import pyshard
from pyshard import _native


def recording(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (calls.append(given), real(*given))[1])
    return calls


def test_the_ranges_of_a_shard_are_decoded_in_few_calls(monkeypatch):
    data = noise(4096, 5000)
    array = pyshard.create_array(
        pyshard.MemoryStore(), data=data, chunks=(1, 5000), shards=data.shape
    )
    reads = recording(monkeypatch, _native, "read")
    assert np.array_equal(array[::2], data[::2])
    assert sum(len(objects) for _, objects, *_ in reads) > 2000 and len(reads) < 40


def test_each_shard_gets_only_its_own_part_of_the_views(monkeypatch):
    array = pyshard.create_array(pyshard.MemoryStore(), data=noise(4000), chunks=10, shards=20)
    given, read = [], _native.read

    def counted(layout, objects, *rest):
        given.extend(o.views[n].axes[0].count for o in objects for n in range(o.view_count))
        read(layout, objects, *rest)

    monkeypatch.setattr(_native, "read", counted)
    assert np.array_equal(array[np.arange(0, 4000, 2)], noise(4000)[::2])
    assert max(given) == 10
    with array.batch():
        for row in range(0, 4000, 10):
            array[row] = 1
        given.clear()
        assert (array[...][::10] == 1).all()
    assert len(given) < 2 * (400 + 200)


def test_a_read_in_a_batch_looks_only_at_the_writes_near_it(path, monkeypatch, rng):
    array, model = (
        pyshard.create_array(path, (300, 300), "i4", chunks=8),
        np.zeros((300, 300), "i4"),
    )
    reads = recording(monkeypatch, _native.Grid, "read")
    with array.batch():
        for y, x, height, width in rng.integers((0, 0, 1, 1), (300, 300, 6, 6), (1000, 4)):
            key = np.s_[y : y + height, x : x + width]
            array[key] += 1
            model[key] += 1
    assert max(pending for _, _, pending, _ in reads) < 20
    assert np.array_equal(array[...], model)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("in_memory", [False, True])
def test_small_reads_and_writes_do_not_read_large_attributes(path, in_memory):
    store, size = pyshard.MemoryStore() if in_memory else path, 4 << 20
    array = pyshard.create_array(store, (100, 4), "u1", chunks=(1, 4), attributes={"a": "x" * size})
    time.sleep(0.05)  # until the document's times would show a change

    def bytes_read():
        from_files = re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1]
        return int(from_files) + array.store.stats.bytes_read

    before = bytes_read()
    for row in range(100):
        array[row] = array[row] + 1
    assert bytes_read() - before < 3 * size


@pytest.mark.parametrize("direction", [iter, reversed])
def test_iterating_decodes_each_chunk_once(path, direction):
    array = pyshard.create_array(path, data=noise(250, 64), chunks=(64, 32))
    array.store.stats.reset()
    assert np.array_equal(list(direction(array)), list(direction(noise(250, 64))))
    assert array.store.stats.chunks_decoded == 8


def test_iterating_sees_the_arrays_own_writes(path):
    array = pyshard.create_array(path, data=[1, 0, 0, 0])
    for number, value in zip(range(3), array, strict=False):
        array[number + 1] = 2 * value
    assert list(array) == [1, 2, 4, 8]
