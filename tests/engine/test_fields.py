"""Writes of fields merge with the other fields inside each shard's own update."""

import os

import numpy as np
import pytest
import zarr

import pyshard

RECORD = np.dtype([("x", "i4"), ("flag", "u1"), ("inner", [("a", "f8"), ("b", "S3")]), ("y", "i2")])
SHAPE = (9, 14)
LAYOUTS = {
    "sharded": {"chunks": (2, 3), "shards": (4, 6)},
    "plain": {"chunks": (4, 5), "shards": None, "compressors": None},
    "transposed": {"chunks": (4, 4), "shards": (8, 16), "order": "F"},
    "rectilinear": {"chunks": [[2, 3, 4], [5, 5, 4]]},
    "v2": {"chunks": (3, 4), "zarr_format": 2},
}
KEYS = [
    ...,
    np.s_[2, 3],
    np.s_[1:8:2, ::-3],
    np.s_[:4, :6],
    np.s_[[7, 0, 3], 2:],
    np.s_[[8, 0, 4, 1], [13, 2, 2, 7]],
]
NAMES = ["x", "flag", "inner", ["y", "x"], ["flag", "inner"], ["y", "inner", "flag", "x"]]


def random_values(rng, dtype, shape):
    if dtype.names is None:
        return rng.integers(0, 100, shape).astype(dtype)
    values = np.zeros(shape, [(name, dtype[name]) for name in dtype.names])
    for name in dtype.names:
        values[name] = random_values(rng, dtype[name].base, shape + dtype[name].shape)
    return values


@pytest.mark.parametrize("is_local", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_fields_and_whole_records_agree_with_numpy(path, rng, layout, is_local):
    model = np.full(SHAPE, random_values(rng, RECORD, ()))
    store = path if is_local else pyshard.MemoryStore()
    array = pyshard.create_array(store, SHAPE, RECORD, fill_value=model[0, 0], **LAYOUTS[layout])

    def write():
        key, names = KEYS[rng.integers(len(KEYS))], NAMES[rng.integers(len(NAMES))]
        shape = model[key].shape if rng.random() < 0.7 else ()
        if rng.random() < 0.2:
            array[key] = model[key] = random_values(rng, RECORD, shape)
        else:
            model[names][key] = values = random_values(rng, RECORD[names], shape)
            array[(names, *np.index_exp[key])] = values
        assert array[...].tobytes() == model.tobytes()

    for _ in range(6):
        write()
        with array.batch():
            for _ in range(4):
                write()
        assert pyshard.open_array(store)[...].tobytes() == model.tobytes()


def test_fields_with_a_shape_and_another_byte_order(path):
    model = np.zeros(5, [("v", ">i2", (3,)), ("w", ">f4")])
    array = pyshard.create_array(path, data=model, chunks=(2,), zarr_format=2)
    for name, values in [("w", 1.5), ("v", [1, 2, 3]), ("v", np.arange(5)[:, None])]:
        array[name] = model[name] = values
        assert array[...].tobytes() == model.tobytes()
    array["v", 1] = model["v"][1] = [7, 8, 9]
    assert array[...].tobytes() == model.tobytes()


def test_an_array_without_dimensions(path):
    array = pyshard.create_array(path, (), "i4,i2", zarr_format=2)
    array["f0"], array["f1"] = 1, 2
    assert zarr.open_array(path)[...].tolist() == (1, 2)


@pytest.mark.parametrize("is_local", [True, False])
def test_a_batch_keeps_the_field_that_another_writer_stores_meanwhile(path, is_local):
    store = path if is_local else pyshard.MemoryStore()
    array = pyshard.create_array(store, (4,), "i4,i2")
    with array.batch():
        array["f0"] = 1
        pyshard.open_array(store, "r+")["f1"] = 2
        assert array[...].tolist() == [(1, 2)] * 4
    assert pyshard.open_array(store)[...].tolist() == [(1, 2)] * 4


def test_a_field_costs_only_the_chunks_that_it_touches(path, rng):
    data = random_values(rng, np.dtype("i4,i2"), (64,))
    array = pyshard.create_array(path, data=data, chunks=(4,), shards=(32,))
    counters = array.store.stats.counters
    before = counters["chunks_decoded"], counters["chunks_encoded"]
    array["f1", 4:10] = 0
    assert (counters["chunks_decoded"], counters["chunks_encoded"]) == (
        before[0] + 2,
        before[1] + 2,
    )
    assert sorted(os.listdir(path)) == ["c", "zarr.json"]


def test_the_fill_value_in_one_field_removes_only_what_holds_nothing_else(path):
    array = pyshard.create_array(path, (4,), "i4,i2", chunks=(2,), shards=None)
    array["f0"] = 0
    assert os.listdir(path) == ["zarr.json"]
    array[...] = [(1, 0), (1, 0), (1, 2), (1, 2)]
    array["f0"] = 0
    assert os.listdir(path / "c") == ["1"]
    assert array[...].tolist() == [(0, 0), (0, 0), (0, 2), (0, 2)]


@pytest.mark.parametrize(
    ("names", "value", "error"),
    [
        ("z", 1, IndexError),
        ([], 1, IndexError),
        ("f0", [1, 2], ValueError),
        (["f0", "f0"], 1, ValueError),
    ],
)
def test_a_bad_write_of_fields_stores_nothing(path, names, value, error):
    array = pyshard.create_array(path, (4,), "i4,i2")
    with pytest.raises(error):
        array.set_basic_selection(..., value, fields=names)
    assert os.listdir(path) == ["zarr.json"]
