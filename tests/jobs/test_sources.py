"""A source needs only a shape, a type, chunks and `read` to be of use to every job."""

import collections
import threading

import numpy as np
import pytest
import tensorstore as ts
from distributed import Client, LocalCluster
from peers import assert_peers_read

import pyshard
from pyshard import ome
from pyshard.format import boxes
from pyshard.jobs.sources import Source

DATA = np.arange(4 * 32 * 32, dtype="u2").reshape(4, 32, 32)
LAYOUT = {"chunks": (1, 16, 16), "shards": (1, 32, 32)}


class Planes(Source):
    shape, dtype, chunks = DATA.shape, DATA.dtype, (1, 32, 32)

    def __init__(self):
        self.reads, self.events = collections.Counter(), []
        self._lock = threading.Lock()  # so it cannot be pickled

    def read(self, parts):
        for box, out in parts:
            out[...] = DATA[boxes.key_of(box)]
            with self._lock:
                self.reads.update(box[0])

    def open(self, memory, scratch):
        self.events.append("open")

    def close(self):
        self.events.append("close")


def test_a_new_kind_of_source_fills_an_array(path):
    pyshard.create_array(path, data=(source := Planes()), **LAYOUT)
    assert_peers_read(path, DATA)
    assert source.reads == dict.fromkeys(range(4), 1) and source.events == ["open", "close"]


def test_a_source_is_closed_when_it_fails(path):
    source = Planes()
    source.read = lambda parts: 1 / 0
    with pytest.raises(ZeroDivisionError):
        pyshard.create_array(path, data=source, **LAYOUT)
    assert source.events == ["open", "close"] and not path.exists()


def test_only_the_lower_levels_go_to_a_cluster(path):
    local = {"processes": False, "n_workers": 1, "host": "127.0.0.1", "protocol": "tcp://"}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    local |= {"dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**local) as cluster, Client(cluster, set_as_default=False) as client:
        options = {"axes": "zyx", "levels": 2, "factors": 2, "client": client} | LAYOUT
        ome.write_image(path, source := Planes(), **options)
    assert source.reads == dict.fromkeys(range(4), 1)
    assert_peers_read(path / "0", DATA)
    assert_peers_read(path / "1", ts.downsample(ts.array(DATA), [2] * 3, "mean").read().result())
