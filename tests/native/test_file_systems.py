"""Layers and block sizes that the usual places lack."""

import os

import filesystems
import numpy as np
import pytest
import writers
from peers import assert_peers_read

import pyshard


def write_twice(path, data):
    """Returns the bytes that the second write cost, and whether it kept the file."""
    array = pyshard.open_array(path, mode="r+")
    for row in (1, 2):
        inode, written = os.stat(path / "c/0/0").st_ino, array.store.stats.bytes_written
        array[row] = data[row] = writers.stamped(row)
    assert_peers_read(path, data)
    return array.store.stats.bytes_written - written, os.stat(path / "c/0/0").st_ino == inode


@pytest.mark.parametrize(
    ("upper", "is_cheap", "is_direct"),
    [("ext4", True, True), ("xfs", True, False), ("tmpfs", False, False)],
)
def test_an_array_in_a_container_image_is_changed_only_above_it(upper, is_cheap, is_direct):
    with filesystems.or_skip(), filesystems.place("ext4") as image, filesystems.place(upper) as top:
        _, data = writers.create_stamped(image.folder / "a.zarr")
        original = data.copy()
        with filesystems.overlay(image.folder, top.folder) as merged:
            reader = pyshard.open_array(merged / "a.zarr")
            assert np.array_equal(reader[...], data)
            written, kept = write_twice(merged / "a.zarr", data)
            assert (written < data.nbytes / 4, kept) == (is_cheap, is_direct)
            assert np.array_equal(reader[...], data)
        assert_peers_read(image.folder / "a.zarr", original)


@pytest.mark.parametrize(
    ("kind", "block", "settings"),
    [("ext4", 1024, ["-b", "1024"]), ("xfs", 65536, ["-b", "size=65536"])],
)
def test_appends_fit_the_blocks(kind, block, settings):
    with filesystems.or_skip(), filesystems.mounted(kind, settings=settings) as folder:
        _, data = writers.create_stamped(folder / "a.zarr")
        _, kept = write_twice(folder / "a.zarr", data)
        size = (folder / "a.zarr/c/0/0").stat().st_size
        assert kept and size % max(block, os.sysconf("SC_PAGESIZE")) == 0
        writers.kill_repeatedly(filesystems.Place(folder / "b.zarr", "direct"), 5)
