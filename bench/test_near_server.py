"""Reads from nginx on loopback, with no added delay and no cache of chunks."""

import os

import keys
import numpy as np
import pytest
import real_servers
import workloads
from test_slow_link import reader


@pytest.mark.turns(3)
@pytest.mark.parametrize("library", ["pyshard", "tensorstore", "zarr"])
@pytest.mark.parametrize(
    ("row", "name", "size", "rounds", "target"),
    [
        ("all of raw", "raw", 512, 5, 1.8),
        ("a random 100^3 box, em", "em", 100, 60, 1.6),
        ("a 512x512x1 side, em", "em", (512, 512, 1), 20, 2),
    ],
)
def test_read(measure, stored, tmp_path, row, name, size, rounds, target, library):
    for file in stored(name).rglob("*"):  # published long ago, so that nginx's ETag can be trusted
        os.utime(file, (10**9, 10**9))
    selections = keys.boxes(np.array(workloads.WORKLOADS[name].shape), size)
    with real_servers.nginx(tmp_path, stored(name)) as url:
        read = reader(library, url)
        key, result = measure(
            f"near server: read {row}",
            library,
            lambda key: (key, read(key)),
            setup=lambda: ((next(selections),), {}),
            rounds=rounds,
            target=target,
        )
    assert np.array_equal(result, workloads.values(name)[key])
