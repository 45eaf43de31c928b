"""Names come from files. They are escaped in what is shown, and nowhere else."""

import os

import numpy as np
import pytest

import pyshard

NAME = "a\x1b[2J\x9b\r"


def test_no_text_has_control_characters(path):
    group = pyshard.create_group(path, attributes={NAME: NAME})
    array = group.create_array(NAME, data=[[1]], dimension_names=[NAME, None])
    texts = [repr(group.members()), repr(array.store), repr(group.attrs), array._repr_html_()]
    texts += [group.tree(), array.info, pyshard.convert(path, path.parent / "b", dry_run=True)]
    (path / NAME / "c/0/0").write_bytes(b"junk")
    for fail in (
        lambda: array[...],
        lambda: pyshard.open_group(path / NAME),
        lambda: group.require_array(NAME, 5),
        lambda: group[NAME * 2],
    ):
        with pytest.raises((pyshard.PyshardError, TypeError)) as failure:
            fail()
        texts.append(str(failure.value))
    texts += map(str, array.verify())
    assert [text for text in texts if not text.replace("\n", "").isprintable()] == []


def test_files_keep_the_name_as_it_is(path):
    group = pyshard.create_group(path)
    array = group.create_array(NAME, data=np.ones((4, 2)), chunks=(1, 2), shards=(2, 2))
    array.append([[2, 2]])
    with array.stream() as out:
        out.write([3, 3])
    array.attrs["x"] = 1
    (path / NAME / "zarr.json").chmod(0o600)
    group.create_array(NAME, data=array, overwrite=True)
    assert (path / NAME / "zarr.json").stat().st_mode & 0o777 == 0o600
    pyshard.downsample(group[NAME], path / f"{NAME}2", 1)
    copied = pyshard.convert(path, path.parent / NAME)
    for each in group[NAME], copied[NAME], copied[f"{NAME}2"]:
        assert each[:, 0].tolist() == [1, 1, 1, 1, 2, 3]
    assert set(os.listdir(path)) == {"zarr.json", NAME, f"{NAME}2"}
    assert set(os.listdir(path.parent)) == {path.name, NAME}
