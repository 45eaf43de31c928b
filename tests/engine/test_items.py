"""Strings and bytes of variable length."""

import struct
import sys

import numpy as np
import pytest
import zarr

import pyshard

STRING = np.dtypes.StringDType()
AWKWARD = [
    "",
    "fill",
    "a\0",
    "\0",
    "é",
    "日本語" * 9,
    "\U0010ffff",
    "x" * 15,
    "y" * 16,
    "z" * 70000,
]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("zarr_format", "shards"), [(2, None), (3, None), (3, (8, 6))])
def test_strings_agree_with_zarr_python(path, rng, zarr_format, shards, order):
    data = np.array(AWKWARD, STRING)[rng.integers(0, len(AWKWARD), (11, 7))]
    layout = {"chunks": (4, 3), "shards": shards, "order": order, "zarr_format": zarr_format}
    array = pyshard.create_array(path, data.shape, str, fill_value="fill", **layout)
    array[...] = data
    array[::-2, 1] = data[::-2, 1] = data[:6, 0].copy()
    array[2] = data[2] = "one for all"
    theirs = zarr.open_array(path, mode="r+")
    assert theirs[...].tolist() == data.tolist()
    if order == "C" or zarr_format == 2:  # zarr-python 3.1 misplaces the strings that it transposes
        theirs[5:, :2] = data[5:, :2] = data[:6, 5:].copy()
    assert array[...].tolist() == data.tolist()
    assert array[[1, 9], [2, 0]].tolist() == data[[1, 9], [2, 0]].tolist()
    assert array[3, 3] == data[3, 3]

    wide = np.full((11, 14), "w" * 300, STRING)
    for out in (wide[:, ::2], wide.reshape(2, 11, 7)[1]):
        assert array.read(out=out).tolist() == data.tolist()


def test_a_chunk_of_only_the_fill_value_is_not_stored(path):
    array = pyshard.create_array(path, 4, str, chunks=2, shards=None, fill_value="é")
    array[...] = ["é", "é", "é", "e"]
    assert [file.name for file in (path / "c").iterdir()] == ["1"]
    array[3] = "é"
    assert not (path / "c/1").exists()


@pytest.mark.parametrize("dtype", [str, bytes])
def test_python_does_nothing_for_each_item(path, dtype):
    texts = [f"item {i}" for i in range(20000)]
    data = np.array(texts, STRING) if dtype is str else np.array([*map(str.encode, texts)], object)
    array = pyshard.create_array(path, data.shape, dtype, chunks=5000, threads=1)
    array[:1] = array[:1]  # which imports what is needed
    events = []

    def trace(frame, event, argument):
        events.append(event)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        array[...] = data
        found = array[...]
    finally:
        sys.settrace(previous)
    assert found.tolist() == data.tolist()
    assert 0 < len(events) < len(data) / 4


def stored_items(*items, count=2):
    return struct.pack("<I", count) + b"".join(struct.pack("<I", len(i)) + i for i in items)


def with_chunk(path, stored):
    array = pyshard.create_array(path, 2, str, chunks=2, shards=None, compressors=None)
    (path / "c").mkdir(exist_ok=True)
    (path / "c/0").write_bytes(stored)
    return array


@pytest.mark.parametrize(
    "stored",
    [
        b"\2\0",
        stored_items(b"a"),
        stored_items(b"a", b"b", count=3),
        stored_items(b"a", b"bcd")[:-1],
        stored_items(b"a") + b"\xff\xff\xff\xff",
    ],
)
def test_a_malformed_chunk_is_named(path, stored):
    with pytest.raises(pyshard.CorruptDataError, match="c/0"):
        with_chunk(path, stored)[0]


def test_utf8_is_judged_as_python_judges_it(path, rng):
    array = with_chunk(path, b"")
    edges = [0x41, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF]
    for lead in (
        0x7F,
        0x80,
        0xC0,
        0xC1,
        0xC2,
        0xDF,
        0xE0,
        0xE1,
        0xED,
        0xEF,
        0xF0,
        0xF4,
        0xF5,
        0xFF,
    ):
        for second in edges:
            for rest in (b"", b"\x80", b"\xbf\x80", b"A"):
                item = b"." * rng.integers(12) + bytes([lead, second]) + rest
                (path / "c/0").write_bytes(stored_items(item, b""))
                try:
                    expected = item.decode()
                except UnicodeDecodeError:
                    with pytest.raises(pyshard.CorruptDataError, match="UTF-8"):
                        array[0]
                else:
                    assert array[0] == expected


def test_what_is_not_bytes_is_refused_before_anything_is_stored(path):
    array = pyshard.create_array(path, 2, bytes, chunks=1, shards=None)
    with pytest.raises(ValueError, match="byte"):
        array[...] = np.array([b"a", "b"], object)
    assert array[...].tolist() == [b"", b""]
