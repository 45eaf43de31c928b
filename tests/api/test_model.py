"""Random layouts, codecs and selections, against NumPy and against other implementations."""

import contextlib
import json

import numpy as np
import pytest
import randomness
import zarr
from peers import assert_same, open_tensorstore, read_tensorstore, read_zarr

import pyshard

pytestmark = pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed`")


def create(store, document):
    key = "zarr.json" if document["zarr_format"] == 3 else ".zarray"
    if isinstance(store, pyshard.MemoryStore):
        store.backend.put(key, json.dumps(document).encode(), None)
    else:
        store.mkdir()
        (store / key).write_text(json.dumps(document))
    return pyshard.open_array(store, mode="r+")


def write_and_read_at_random(rng, array, model):
    shape = model.shape
    if rng.random() < 0.25:
        key, numpy_key, result_shape = randomness.outer_key(rng, shape)
        value = randomness.values(rng, result_shape, model.dtype)
        array.oindex[key] = value
        model[numpy_key] = value.reshape(model[numpy_key].shape)
    else:
        key = randomness.key(rng, shape)
        full = model[key].shape
        broadcast = [randomness.pick(rng, [n, n, n, 1]) for n in full][
            rng.integers(len(full) + 1) :
        ]
        value = randomness.values(rng, randomness.pick(rng, [full, full, broadcast]), model.dtype)
        value = randomness.pick(rng, [value, value, value.copy("F"), array.fill_value])
        array[key] = model[key] = value

    key = randomness.key(rng, shape)
    assert isinstance(array[key], np.ndarray) == isinstance(model[key], np.ndarray)
    assert_same(array.vindex[key], model[key])
    key, numpy_key, result_shape = randomness.outer_key(rng, shape)
    assert_same(array.oindex[key], model[numpy_key].reshape(result_shape))
    keys = [randomness.key(rng, shape) for _ in range(3)]
    for each, found in zip(keys, array.read_many(keys), strict=True):
        assert_same(found, model[each])


def zarr_python_supports(document):
    """It checks an inner chunk's shape against the shard's before the transpose."""
    chain = document.get("codecs", [])
    while chain and (sharding := [c for c in chain if c["name"] == "sharding_indexed"]):
        if chain[0]["name"] == "transpose":
            return False
        chain = sharding[0]["configuration"]["codecs"]
    return True


@pytest.mark.parametrize("seed", range(250))
def test_we_agree_with_numpy_and_peers_read_the_result(seed, path):
    rng = np.random.default_rng(seed)
    document = randomness.metadata(rng)
    in_memory = seed % 5 == 0
    array = create(pyshard.MemoryStore() if in_memory else path, document)
    model = np.full(array.shape, array.fill_value, array.dtype)
    for _ in range(4):
        with array.batch() if rng.random() < 0.3 else contextlib.nullcontext():
            for _ in range(3):
                write_and_read_at_random(rng, array, model)
        assert_same(array[...], model)
    assert array.verify() == []
    if not in_memory:
        assert_same(read_tensorstore(path), model)
        if zarr_python_supports(document):
            assert_same(read_zarr(path), model)


@pytest.mark.parametrize("seed", range(1000, 1120))
def test_we_read_and_update_what_peers_wrote(seed, path):
    rng = np.random.default_rng(seed)
    document = randomness.metadata(rng)
    theirs = open_tensorstore(path, document, document["zarr_format"])
    model = randomness.values(rng, theirs.shape, theirs.dtype.numpy_dtype)
    if seed % 2 and zarr_python_supports(document):
        zarr.open_array(str(path), mode="r+")[...] = model
    else:
        theirs.write(model).result()
    array = pyshard.open_array(path, mode="r+")
    assert_same(array[...], model)
    for _ in range(3):
        write_and_read_at_random(rng, array, model)
    assert_same(read_tensorstore(path), model)
