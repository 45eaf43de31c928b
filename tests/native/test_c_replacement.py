"""Reads and streams beside a process that replaces the array, or keeps changing its document."""

import contextlib
import errno
import itertools
import os
import shutil

import numpy as np
import pytest
import tensorstore
import writers
import zarr
from c_arrays import CArray, CError, CStream, lib

import pyshard
from pyshard import _native
from pyshard.errors import StaleMetadataError
from pyshard.format.selections import view_of

SHAPE = (48, 512)


def like_array(path, value, shards):
    data = np.full(SHAPE, value, "u2")
    return pyshard.create_array(path, data=data, chunks=(1, 512), shards=shards, overwrite=True)


def guarded_reader(path):
    """One try of libshard's read, always with the same context."""
    engine, file = pyshard.open_array(path)._node.engine, path / "zarr.json"
    grid = _native.Grid(engine.layout, str(path), "c/", "/")
    context = _native.Context(str(file), file.read_bytes())
    options = _native.Options(_native.Counters(), context=context)

    def read():
        values = np.empty(SHAPE, "u2")
        grid.read([view_of(values, tuple(map(range, SHAPE)))], 0, options)
        return values

    return read


def repeat(stop, started, action, *arguments):
    for number in itertools.count():
        action(number, *arguments)
        started.set()
        if stop.is_set():
            return


@contextlib.contextmanager
def beside(action, *arguments):
    """Another process calls `action(number, *arguments)` in a loop."""
    stop, started = writers.context().Event(), writers.context().Event()
    process = writers.context().Process(target=repeat, args=(stop, started, action, *arguments))
    process.start()
    try:
        assert started.wait(60)
        yield
        stop.set()
        process.join(60)
        assert process.exitcode == 0
    finally:
        process.kill()


def overwrite(number, path, shards):
    like_array(path, 1 + number % 1000, shards)


@pytest.mark.parametrize("shards", [(4, 512), None])
@pytest.mark.parametrize("entry", ["engine", "array"])
def test_a_read_across_replacements_is_of_one_array(path, shards, entry):
    like_array(path, 1, shards)
    read, seen = guarded_reader(path) if entry == "engine" else CArray.open(path).read, set()
    with beside(overwrite, path, shards):
        while len(seen) < 20:
            try:
                values = read()
            except StaleMetadataError:
                continue
            except CError as error:
                assert error.status == lib.SHARD_STALE, error
                continue
            assert values.min() == values.max() != 0
            seen.add(values[0, 0])


@pytest.mark.parametrize("shards", [(4, 512), None])
def test_a_document_with_the_same_bytes_is_stale_once(path, shards):
    like_array(path, 1, shards)
    os.utime(path / "zarr.json", ns=(1, 1))  # so that its times count at once
    read = guarded_reader(path)
    assert (read() == 1).all()
    like_array(path, 2, shards)
    with pytest.raises(StaleMetadataError):
        read()
    assert (read() == 2).all()


def change_attributes(number, path):
    file = path / "zarr.json"
    (path / "new").write_text(file.read_text().rstrip() + " " * (number % 7))
    (path / "new").rename(file)


def append_row(_, path):
    pyshard.open_array(path, "r+").append(np.ones((1, 2048), "u2"))


def stream_rows(_, path):
    with CStream(CArray.open(path)) as stream:
        for _ in range(20):
            stream.write(np.ones(2048))
            stream.flush()


@pytest.mark.parametrize(
    ("action", "shards", "value"),
    [
        (append_row, None, 1),
        (stream_rows, (256, 256), 1),  # each layer rewrites every shard
        (change_attributes, None, 1),
        (change_attributes, None, 0),  # nothing is stored
    ],
)
def test_a_long_read_ends_while_the_document_keeps_changing(path, action, shards, value):
    data = np.full((64, 2048), value, "u2")
    pyshard.create_array(path, data=data, chunks=(1, 128 if value else 16), shards=shards)
    array = CArray.open(path)
    with beside(action, path):
        for _ in range(5):
            assert np.array_equal(array.read(None, data.shape), data)


def delete_with_tensorstore(path):
    tensorstore.KvStore.open(f"file://{path}/").result().delete_range(
        tensorstore.KvStore.KeyRange()
    ).result()


@pytest.mark.parametrize(
    "remove",
    [shutil.rmtree, delete_with_tensorstore, lambda path: path.rename(path.parent / "old")],
)
def test_a_stream_leaves_a_like_array_in_its_place_alone(path, remove):
    old = CArray.create(path, (4,), (2,), (8,))
    with pytest.raises(CError, match="replaced"), CStream(old, 0) as stream:
        stream.write([1, 1])
        stream.flush()
        remove(path)
        new = CArray.create(path, (4,), (2,), (8,))
        new.write(None, [7] * 4)
        successor = CStream(new)
        stream.write([1, 1])
    with successor, pytest.raises(CError) as caught:  # its claim has outlived the old stream's
        CStream(new)
    assert caught.value.errno == errno.EBUSY
    assert zarr.open_array(path)[...].tolist() == [7] * 4


def test_a_stream_does_not_overwrite_rows_that_another_library_appended(path):
    with pytest.raises(CError, match="resized"), CStream(CArray.create(path, (0,), (2,))) as stream:
        zarr.open_array(path).append(np.array([7, 7]))
        stream.write([1, 1])
    assert zarr.open_array(path)[...].tolist() == [7, 7]
