"""An append claims its rows, stores them, and then publishes the shape."""

import shutil
import threading

import numpy as np
import pytest
from failures import at_each_operation, files_in, in_process, kills, noise, read_or_none
from peers import assert_peers_read

import pyshard
from pyshard.nodes import array_shape

LAYOUTS = pytest.mark.parametrize("layout", [{"shards": (8, 4)}, {"shards": None}], ids=str)


@pytest.fixture(params=["folder", "memory"])
def store(request, path):
    return path if request.param == "folder" else pyshard.MemoryStore()


@LAYOUTS
def test_a_killed_append_shows_no_rows_and_growing_clears_them(path, layout):
    def prepare():
        shutil.rmtree(path, ignore_errors=True)
        pyshard.create_array(path, data=noise(3, 4), chunks=(2, 4), **layout)

    for _ in kills(prepare, lambda: pyshard.open_array(path, "r+").append(noise(9, 4))):
        assert_peers_read(path, noise(3, 4))
        pyshard.open_array(path, "r+").resize((12, 4))
        assert_peers_read(path, np.concatenate([noise(3, 4), np.zeros((9, 4), "u1")]))
        assert not any("__" in name for name in files_in(path))


def test_a_reader_sees_only_rows_that_were_written(store):
    array = pyshard.create_array(store, data=noise(3), chunks=2, shards=4)
    seen, is_looking = set(), []

    def look():
        if not is_looking:
            is_looking.append(True)
            seen.add(tuple(read_or_none(store).tolist()))
            is_looking.clear()

    with at_each_operation(look, look, looks=False):
        array.append(noise(9))
    assert seen == {(*noise(3),), (*noise(3), *noise(9))}


@LAYOUTS
@pytest.mark.parametrize("value", [0, 7])
def test_a_write_that_covers_the_last_shard_keeps_claimed_rows(store, layout, value, monkeypatch):
    array = pyshard.create_array(store, data=noise(3, 4), chunks=(2, 4), **layout)
    other, publish = pyshard.open_array(store, "r+"), array_shape.publish_growth

    def publish_after_a_write(*arguments):
        other[...] = value
        other.attrs["kept"] = True
        publish(*arguments)

    monkeypatch.setattr(array_shape, "publish_growth", publish_after_a_write)
    array.append(noise(2, 4))
    assert np.array_equal(
        read_or_none(store), np.concatenate([np.full((3, 4), value), noise(2, 4)])
    )
    assert pyshard.open_array(store).attrs["kept"]


def test_each_appender_gets_the_end_of_its_own_rows(store):
    array, ends = pyshard.create_array(store, (0,), "i4", chunks=2, shards=8), {}

    def work(worker):
        for value in range(100 * worker, 100 * worker + 20):
            ends[value] = array.append([value] * 3)[0]

    threads = [threading.Thread(target=work, args=(worker,)) for worker in (1, 2, 3)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    rows = read_or_none(store)
    assert len(rows) == 180 and all(
        rows[end - 3 : end].tolist() == [v] * 3 for v, end in ends.items()
    )


def test_processes_append_while_a_reader_watches(path):
    pyshard.create_array(path, data=[1] * 4, chunks=2, shards=4)

    def work(value):
        for _ in range(30):
            pyshard.open_array(path, "r+").append([value] * 3)

    workers = [in_process(lambda value=value: work(value)) for value in (2, 3)]
    while any(each.is_alive() for each in workers):
        assert read_or_none(path).all()
    assert [each.exitcode for each in workers] == [0, 0]
    assert np.bincount(read_or_none(path)).tolist() == [0, 4, 90, 90]
