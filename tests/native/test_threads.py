"""Python threads that share pyshard's objects. Without the GIL they run at the same time."""

import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from failures import interruptions

import pyshard


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="it has a GIL anyway")
def test_nothing_turns_the_gil_back_on():
    program = """
import sys, pyshard, pyshard.ome
for codec in ("zstd", "lz4", "gzip", "blosc"):
    assert pyshard.create_array(pyshard.MemoryStore(), data=[1], compressors=codec)[0] == 1
assert not sys._is_gil_enabled()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("local", [True, False])
def test_threads_read_write_append_and_annotate_through_one_handle(path, local):
    store = path if local else pyshard.MemoryStore()
    array = pyshard.create_array(store, (4, 8), "i4", chunks=(2, 4), shards=(8, 8))

    def work(column):
        for step in range(1, 21):
            array[:4, column] = step
            assert array[:4, column].tolist() == [step] * 4
            if step % 5 == 0:
                array.append(np.full((1, 8), 100 * column + step))
                array.attrs[f"{column}.{step}"] = step

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    stored = pyshard.open_array(store)
    expected = [100 * column + step for column in range(8) for step in (5, 10, 15, 20)]
    assert (stored[:4] == 20).all() and sorted(stored[4:, 0]) == expected
    assert len(stored.attrs) == 32


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_leaves_no_lock_that_other_threads_would_wait_for():
    array = pyshard.create_array(pyshard.MemoryStore(), (2,), "i4", chunks=2, shards=2)
    for _ in interruptions(lambda: array.__setitem__(0, array[1])):
        other = threading.Thread(target=array.__setitem__, args=(1, 1), daemon=True)
        other.start()
        other.join(30)
        assert not other.is_alive()
