"""C and Python processes that share an array."""

import numpy as np
import pytest
import writers
from c_arrays import CArray, CError, CStream

import pyshard
from pyshard import ome


def test_each_refuses_to_change_the_shape_during_the_others_stream(path):
    twin = pyshard.create_array(path, shape=(0, 2), dtype="u2", chunks=(4, 2), shards=(8, 2))
    with CStream(CArray.open(path)) as stream:
        stream.write([1, 2])
        for change in (twin.stream, lambda: twin.append([[9, 9]]), lambda: twin.resize((5, 2))):
            with pytest.raises(pyshard.PyshardError, match="a stream is open"):
                change()
        twin.attrs["note"] = "kept"
    with twin.stream() as stream:
        stream.write([3, 4])
        with pytest.raises(CError, match="a stream is open"):
            CStream(CArray.open(path))
    array = CArray.open(path)
    assert (array.read().tolist(), array.attrs) == ([[1, 2], [3, 4]], {"note": "kept"})


def test_a_plates_stream_keeps_c_from_the_shape_and_its_rows_from_c(path):
    plate = ome.create_plate(path, "A", "1", wells=["A/1"])
    layout = {"axes": "tcyx", "chunks": (1, 1, 1, 1), "shards": (4, 1, 1, 1)}
    for name in "01":
        plate.wells["A/1"].create_image(name, (1, 2, 1, 1), "u2", **layout)
    with plate.stream(memory=1) as stream:
        stream.write([[5]], image="A/1/0")
        stream.write([[6]], image="A/1/1")  # which waits until the first is stored, but not shown
        array = CArray.open(path / "A/1/0/0")
        with pytest.raises(CError, match="a stream is open"):
            CStream(array)
        array.write([0, 0, 0, 0], np.full((1, 2, 1, 1), 9, "u2"))
    assert CArray.open(path / "A/1/0/0").read().ravel().tolist() == [9, 9, 5, 0]


ROWS = 120


def stream_rows(language, path):
    opened = (
        CStream(CArray.open(path))
        if language == "c"
        else pyshard.open_array(path, mode="r+").stream()
    )
    with opened as stream:
        for row in range(2, ROWS):
            stream.write([row, row])
            stream.flush()


def cover_first_rows(language, path):
    """At first, this write covers all that the shape shows of the shard."""
    array = CArray.open(path) if language == "c" else pyshard.open_array(path, mode="r+")
    for _ in range(ROWS):
        if language == "c":
            array.write(None, [[0, 0], [1, 1]])
        else:
            array[:2] = [[0, 0], [1, 1]]


def read_along(path):
    array = CArray.open(path)
    while len(seen := array.read()) < ROWS:
        assert seen[:, 0].tolist() == list(range(len(seen)))
        assert array.attrs == {}  # which also refreshes the shape


@pytest.mark.parametrize(("streamer", "writer"), [("c", "python"), ("python", "c")])
def test_a_writer_and_a_reader_beside_a_stream(place, streamer, writer):
    path, expected = place.folder, np.repeat(np.arange(ROWS, dtype="u2"), 2).reshape(-1, 2)
    pyshard.create_array(path, data=expected[:2], chunks=(4, 2), shards=(64, 2))
    writers.run_together(
        (stream_rows, streamer, path), (cover_first_rows, writer, path), (read_along, path)
    )
    assert np.array_equal(pyshard.open_array(path)[...], expected)


def test_c_keeps_rows_that_an_append_has_stored_but_not_published(path):
    array = CArray.create(path, (4,), (4,), (8,))
    array.write(None, [1, 2, 3, 4])
    grown = (path / "zarr.json").read_text()
    (path / "zarr.json").write_text(grown.replace('"shape": [4]', '"shape": [2]'))
    (path / ".pyshard-rows.__lock").touch()
    CArray.open(path).write(None, [7, 8])
    (path / "zarr.json").write_text(grown)
    assert pyshard.open_array(path)[...].tolist() == [7, 8, 3, 4]
