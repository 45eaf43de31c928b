"""What we do not understand is refused, and never read as the fill value."""

import json

import numpy as np
import pytest
import xarray as xr
from by_hand import document, put, v2_array
from http_server import serve
from peers import edit_json

import pyshard

DATA = np.arange(1, 9, dtype="u1").reshape(4, 2)


def _objects(value):
    if isinstance(value, dict):
        yield value
    for each in value.values() if isinstance(value, dict) else value:
        if isinstance(each, dict | list):
            yield from _objects(each)


@pytest.mark.parametrize(
    "layout",
    [
        {"dtype": "u2", "order": "F"},
        {"dtype": "M8[s]", "chunks": [[1, 3], 2], "shards": None, "compressors": ["gzip", "lz4"]},
        {"dtype": "U2,i2"},
        {
            "dtype": str,
            "compressors": {"name": "conditional", "configuration": {"codecs": ["zstd"]}},
        },
        {"dtype": "f4", "filters": {"name": "bitround", "configuration": {"keepbits": 3}}},
        {"dtype": "u2", "zarr_format": 2, "filters": ["delta", "zlib"], "compressors": "blosc"},
    ],
)
def test_an_unknown_setting_is_refused_wherever_it_is(path, layout):
    pyshard.create_array(path, (4, 2), **layout)
    stored = document(path)
    file = path / (".zarray" if stored["zarr_format"] == 2 else "zarr.json")
    parts = [value for key, value in stored.items() if key not in ("attributes", "fill_value")]
    places = list(_objects(parts))
    assert len(places) >= 3
    for place in places:
        place["suffix"] = ".bin"
        put(file, stored)
        with pytest.raises(pyshard.MetadataError, match="'suffix'"):
            pyshard.open_array(path)
        del place["suffix"]


def test_settings_that_may_be_ignored_are(path):
    zstd = {"id": "zstd", "level": 1, "nbWorkers": 0}
    assert pyshard.open_array(v2_array(path / "2", DATA[:0], compressor=zstd)).shape == (0, 2)
    pyshard.create_array(path / "3", data=DATA)
    config = {"hint": {"must_understand": False}}
    edit_json(path / "3/zarr.json", chunk_key_encoding={"name": "default", "configuration": config})
    assert np.array_equal(pyshard.open_array(path / "3")[...], DATA)


@pytest.fixture(params=["folder", "memory", "web"])
def published(request, path):
    """Gives the folder as a store of each kind."""
    with serve(path.parent) as server:

        def store():
            files = (each for each in path.rglob("*") if each.is_file())
            objects = {each.relative_to(path).as_posix(): each.read_bytes() for each in files}
            return {"folder": path, "memory": objects, "web": f"{server.url}/a.zarr"}[request.param]

        yield store


@pytest.mark.parametrize("separators", ["../.", "///.", "/...", " . /", " / ."])
def test_keys_of_both_forms_are_refused_on_every_store(path, published, separators):
    v2_array(path, DATA[:0], shape=[4, 2], chunks=[1, 2])
    for row, separator in enumerate(separators):
        if separator != " ":
            put(path / f"{row}{separator}0", DATA[row].tobytes())
    for use in (
        lambda array: array[...],
        lambda array: list(array),
        lambda array: pyshard.array(array),
        lambda array: pyshard.convert(array, pyshard.MemoryStore()),
        lambda array: pyshard.downsample(array, pyshard.MemoryStore(), 2),
    ):
        with pytest.raises(pyshard.PyshardError, match="both nested keys and keys with dots"):
            use(pyshard.open_array(published(), zarr_format=2))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarray_drops_no_variable(path, zarr_format):
    xr.Dataset({"sun": ("x", [1])}).to_zarr(path, zarr_format=zarr_format, consolidated=False)
    mark = {"pyshard_unfinished": {"must_understand": True}}
    put(
        path / "rain/zarr.json",
        json.dumps({"zarr_format": 3, "node_type": "group"} | mark).encode(),
    )
    for open_it in xr.open_dataset, xr.open_datatree:
        with pytest.raises(pyshard.PyshardError, match="rain.*unfinished"):
            open_it(path, engine="pyshard")
        assert list(open_it(path, engine="pyshard", drop_variables="rain").data_vars) == ["sun"]
