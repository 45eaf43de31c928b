"""A deleted node's name can be used again, whatever the desktop has left in its folders."""

import numpy as np
import pytest

import pyshard
from pyshard import ome

VALUES = np.arange(1, 17).reshape(4, 4)


@pytest.fixture
def group(path):
    group = pyshard.create_group(path)
    group.create_array("a", data=VALUES, chunks=(2, 2), shards=None)
    return group


@pytest.mark.parametrize("name", [".DS_Store", "._0", "Thumbs.db", "desktop.ini"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_the_desktops_files_stay_and_are_not_in_the_way(group, path, name, overwrite):
    left = [path / folder / name for folder in ("a", "a/c", "a/c/1")]
    for file in left:
        file.write_text("theirs")
    del group["a"]
    group.create_array("a", data=-VALUES, chunks=(2, 2), shards=None, overwrite=overwrite)
    assert np.array_equal(group["a"][:], -VALUES)
    del group["a"]
    ome.write_image(path / "a", VALUES.astype("u1"))
    assert all(file.read_text() == "theirs" for file in left)


@pytest.mark.parametrize("name", ["notes.txt", "0", ".zarray"])
def test_other_files_are_in_the_way(group, path, name):
    del group["a"]
    (path / "a/c/1").mkdir(parents=True)
    (path / "a/c/1" / name).write_text("theirs")
    with pytest.raises(pyshard.ExistsError, match=f"c/1/{name}"):
        group.create_array("a", data=VALUES)


def test_so_is_a_folder_that_has_a_new_chunks_name(group, path):
    (path / "a/c/1/.DS_Store").touch()
    del group["a"]
    with pytest.raises(pyshard.ExistsError, match="c/1/"):
        group.create_array("a", data=VALUES[0], chunks=(2,), shards=None)


def test_a_move_takes_a_place_of_empty_folders(group, path):
    (path / "b/c/0").mkdir(parents=True)
    group.move("a", "b")
    assert np.array_equal(group["b"][:], VALUES)
