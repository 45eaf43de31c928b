"""Two clients of one network file system, each with its own caches. tests/nfs.sh makes them."""

import tempfile
from pathlib import Path

import filesystems
import numpy as np
import pytest
import writers

import pyshard

pytestmark = pytest.mark.skipif(len(filesystems.MOUNTS) < 2, reason="tests/nfs.sh runs this")


@pytest.fixture
def clients():
    with tempfile.TemporaryDirectory(dir=filesystems.MOUNTS[0], ignore_cleanup_errors=True) as own:
        yield [mount / Path(own).name / "a.zarr" for mount in filesystems.MOUNTS]


def test_writers_on_two_clients_lose_nothing(clients):
    _, data = writers.create_stamped(clients[0])
    writers.run_together(
        *[(writers.write_own_column, "pyshard", clients[n % 2], n, 24, {}) for n in range(4)]
    )
    for path in clients:
        assert np.array_equal(pyshard.open_array(path)[...], writers.with_columns(data, 24))


def test_clients_take_turns_on_files_that_the_other_made(clients):
    pyshard.create_array(clients[0], (8, 4), "u1", chunks=(1, 2), shards=(1, 4))
    arrays = [pyshard.open_array(path, mode="r+") for path in clients]
    for row in range(8):
        assert not arrays[1][row].any()  # so this client remembers that the file is missing
        for column in range(4):
            arrays[column % 2][row, column] = column + 1
        assert arrays[1][row].tolist() == [1, 2, 3, 4]


def append_own(path, number):
    array = pyshard.open_array(path, mode="r+")
    for step in range(6):
        array.append([100 * number + step] * 3)


def test_appends_on_two_clients_lose_nothing(clients):
    pyshard.create_array(clients[0], (0,), "i4", chunks=(8,), fill_value=-1)
    writers.run_together(*[(append_own, clients[n % 2], n) for n in range(4)])
    expected = [[100 * number + step] * 3 for number in range(4) for step in range(6)]
    assert sorted(pyshard.open_array(clients[0])[:].reshape(-1, 3).tolist()) == expected


def test_readers_on_both_clients_see_nothing_torn_or_missing(clients):
    writers.create_stamped(clients[0])
    writers.run_together(
        (writers.write_stamps, clients[0], {}, 1, 40),
        *[(writers.read_stamps, "pyshard", path, {}, 40) for path in clients],
    )
