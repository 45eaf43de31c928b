"""Every way to write stores values as they were given, or refuses them."""

import copy
import json
import pickle

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from tensors import Tensor

import pyshard

IDS = np.array([[1, 2, 3], [2, 2, 4]], "u4")
MASKED = np.ma.masked_equal([1.0, -9.0, 3.0], -9)


def _assign(indexer):
    def write(values, **layout):
        array = pyshard.create(len(values), **layout)
        indexer(array)[:] = values
        return array

    return write


def _in_a_batch(values, **layout):
    with (array := pyshard.create(len(values), **layout)).batch():
        array[:] = values
    return array


def _append(values, **layout):
    (array := pyshard.create(0, **layout)).append(values)
    return array


def _stream(values, **layout):
    with (array := pyshard.create(0, chunks=2, **layout)).stream() as out:
        out.write(values)
    return array


each_way = pytest.mark.parametrize(
    "write",
    [
        _assign(lambda array: array),
        _assign(lambda array: array.oindex),
        _assign(lambda array: array.vindex),
        _assign(lambda array: array.blocks),
        _in_a_batch,
        _append,
        _stream,
        pyshard.array,
    ],
)


@each_way
def test_masked_items_become_nan_or_are_refused(write):
    np.testing.assert_equal(write(MASKED, dtype="f4", fill_value=np.nan)[:], [1, np.nan, 3])
    with pytest.raises(ValueError, match="masked items"):
        write(MASKED, dtype="f8")


@each_way
def test_strings_are_whole_or_refused(write):
    assert write([b"\1\0", b"\0"], dtype=bytes)[:].tolist() == [b"\1\0", b"\0"]
    assert write(["a\0", ""], dtype=str)[:].tolist() == ["a\0", ""]
    missing = np.array(["x", None], np.dtypes.StringDType(na_object=None))
    for values, dtype in (missing, str), ([b"x", None], bytes), (np.array(["abc"]), "U2"):
        with pytest.raises(ValueError, match="no string|cannot hold|does not fit"):
            write(values, dtype=dtype)


@each_way
def test_a_tensor_is_values(write):
    assert write(Tensor([1, 2, 3]), dtype="i2")[:].tolist() == [1, 2, 3]


def test_values_without_a_type(tmp_path):
    group = pyshard.create_group(tmp_path / "g")
    group["raw"] = [b"\1\0", b"\2"]
    pyshard.save(tmp_path / "s", raw=[b"\1\0", b"\2"])
    for stored in group["raw"], pyshard.open(tmp_path / "s/raw"), pyshard.array(group["raw"]):
        assert stored[:].tolist() == [b"\1\0", b"\2"]
    for values in MASKED, ["a", np.nan], da.from_array(MASKED, asarray=False):
        with pytest.raises(ValueError, match="masked|no string"):
            group["raw"] = values
    assert group["raw"][0] == b"\1\0"


def test_a_lazy_source_that_declares_the_wrong_type(path):
    halves = da.arange(4, chunks=2).map_blocks(lambda block: block / 2, dtype="i8")
    with pytest.raises(ValueError, match="declares the type int64"):
        pyshard.create_array(path, data=halves)
    assert pyshard.array(halves, dtype="f8")[:].tolist() == [0, 0.5, 1, 1.5]


def test_fields_are_checked_too():
    array = pyshard.array(np.array([(5, "ab")] * 3, [("x", "f8"), ("name", "U2")]))
    for name, values in ("x", MASKED), ("name", "abc"), (["name", "x"], ("abc", 1)):
        with pytest.raises(ValueError, match="masked|does not fit"):
            array[name] = values
    array[["name", "x"]] = ("c", 1)
    assert array[:].tolist() == [(1, "c")] * 3


def test_tensors_select_what_their_values_do():
    array = pyshard.array(IDS)
    for key in [1, 0], IDS == 2, 1, [[1], [0]]:
        assert np.array_equal(array[Tensor(key)], IDS[key])
    assert pyshard.array([7])[Tensor([False])].tolist() == []
    assert array.oindex[Tensor([1, 0]), Tensor([True, False, True])].tolist() == [[2, 4], [1, 3]]


@pytest.mark.parametrize(
    "key", [True, False, np.True_, np.array(True), (0, True), np.ma.masked_equal([0, 1], 1)]
)
def test_a_bare_bool_or_a_masked_index_is_refused(key):
    array = pyshard.array(IDS)
    for indexer in array, array.oindex, array.vindex, array.blocks:
        with pytest.raises(IndexError):
            indexer[key] = 0
    assert np.array_equal(array[...], IDS)


def test_a_comparison_never_gives_one_answer_for_all_items():
    array, names = pyshard.array(IDS), pyshard.array(["a"])
    for compare in lambda: array != 2, lambda: array == [1, 2, 3], lambda: names == "a":
        with pytest.raises(TypeError, match="read it first"):
            compare()
    assert np.array_equal(array == np.uint32(2), IDS == 2) and (array == IDS).all()
    assert array in [None, "auto", names, array] and {array: 1}[array] == 1


@pytest.mark.parametrize("given", [{}, {"fill_value": None}])
def test_a_v2_fill_value_is_stored_as_zarr_python_stores_it(tmp_path, given):
    options = {"shape": 3, "dtype": "i4", "zarr_format": 2, **given}
    zarr.create_array(tmp_path / "theirs", **options)
    pyshard.create_array(tmp_path / "created", **options)
    pyshard.create(store=tmp_path / "short", **options)
    pyshard.empty_like(pyshard.open(tmp_path / "theirs"), store=tmp_path / "like")
    stored = {json.loads(each.read_text())["fill_value"] for each in tmp_path.glob("*/.zarray")}
    assert stored == {None if given else 0}


def test_only_refresh_shows_another_writers_rows(path):
    array = pyshard.create_array(path, data=[1, 2, 3, 4], chunks=2, shards=None)
    pyshard.open_array(path, "r+").append([5, 6, 7, 8])
    array[0] = array[0]
    for same in array, copy.copy(array), pickle.loads(pickle.dumps(array)), pyshard.array(array):
        assert (same.shape, same[:].tolist()) == ((4,), [1, 2, 3, 4])
        assert same.nchunks_initialized == same.nchunks == 2
    with pytest.raises(pyshard.MetadataError, match="refresh"):
        array.resize(5)
    copy.copy(array)[:] = 9
    array.refresh()
    assert array[:].tolist() == [9, 9, 9, 9, 5, 6, 7, 8]


@pytest.mark.parametrize("size", [4, 1 << 18])
def test_dask_tells_the_values_before_and_after_a_write_apart(path, size):
    group = pyshard.create_group(path)
    array = group.create_array("t", data=np.ones(size), dimension_names=["x"])
    lazy = xr.open_dataset(path, engine="pyshard", cache=False)
    ways = [
        lambda: da.from_array(array),
        lambda: xr.open_dataset(path, engine="pyshard", chunks={}).t.data,
        lambda: xr.open_datatree(path, engine="pyshard", chunks={}).t.data,
        lambda: lazy.chunk().t.data,
    ]
    before = [way().persist() for way in ways]
    pyshard.open(path / "t", "r+")[:] = 3
    assert [(way() - old).mean().compute() for way, old in zip(ways, before, strict=True)] == [
        2
    ] * 4


def test_a_workers_copy_of_an_array_in_memory_takes_no_writes():
    import distributed

    array = pyshard.zeros(4)
    store = da.store(da.ones(4), array, lock=False, compute=False)
    with pytest.raises(pyshard.ReadOnlyError, match="original would not change"):
        store.compute(scheduler="processes", num_workers=1)
    options = {"processes": False, "n_workers": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.Client(protocol="tcp://", **options), pytest.raises(pyshard.ReadOnlyError):
        store.compute()
    pickle.loads(pickle.dumps(array))[:] = 1
    assert not array[:].any()
