"""What convert does to xarray's datasets: shapes by dimension name, codecs and missing data."""

import json
import warnings

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from peers import assert_peers_read, edit_json
from zarr.codecs import BloscCodec, GzipCodec, ZstdCodec

import pyshard
from pyshard.cli import main
from pyshard.xarray_backend import Backend

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

RAIN = np.arange(6 * 8 * 10, dtype="f4").reshape(6, 8, 10)


@pytest.fixture(params=[2, 3])
def weather(request, tmp_path):
    variables = {"rain": (("time", "lat", "lon"), RAIN), "land": (("lon", "lat"), RAIN[0].T)}
    dataset = xr.Dataset(variables | {"one": 1.5}, {"time": np.arange(6)})
    encoding = {"rain": {"chunks": (1, 8, 5)}, "land": {"chunks": (2, 4)}}
    dataset.to_zarr(tmp_path / "old", zarr_format=request.param, encoding=encoding)
    return tmp_path / "old"


@pytest.mark.parametrize(
    ("options", "rain", "land", "time"),
    [
        ({"chunks": {"time": -1, "lat": 2}}, [(6, 2, 5), (6, 8, 10)], [(2, 2), (10, 8)], [6, 6]),
        ({"shards": {"time": 4}}, [(1, 8, 5), (4, 8, 5)], [(2, 4), (10, 8)], [6, 6]),
        (
            {"chunks": {"time": 4, "lat": 3}, "shards": {"time": -1, "lat": 6, "lon": 3}},
            [(4, 3, 5), (8, 6, 5)],
            [(2, 3), (4, 6)],
            [4, 8],
        ),
        (
            {"chunks_per_shard": {"time": 2, "lon": -1}},
            [(1, 8, 5), (2, 8, 10)],
            [(2, 4), (10, 4)],
            [6, 12],
        ),
        (
            {"chunks": (-1, 3, 2), "shards": (-1, -1, 4)},
            [(6, 3, 2), (6, 9, 4)],
            [(2, 4), (10, 8)],
            [6, 6],
        ),
        ({"shards": -1}, [(1, 8, 5), (6, 8, 10)], [(2, 4), (10, 8)], [6, 6]),
    ],
)
def test_shapes_apply_to_every_variable(weather, path, options, rain, land, time):
    new = pyshard.convert(weather, path, **options)
    assert [new["rain"].chunks, new["rain"].shards] == rain
    assert [new["land"].chunks, new["land"].shards] == land
    assert [*new["time"].chunks, *new["time"].shards] == time
    xr.testing.assert_identical(xr.open_zarr(path), xr.open_zarr(weather))
    assert_peers_read(path / "rain", RAIN)


def test_bad_shapes_by_name_write_nothing(weather, path):
    for source, options, kind, cause in [
        (weather, {"chunks": {"tiem": 2}}, ValueError, "'tiem'.*'lat', 'lon', 'time'"),
        (weather / "land", {"shards": {"time": 2}}, ValueError, "'time'.*'lat', 'lon'"),
        (weather, {"chunks": {"time": 0}}, ValueError, "along 'time'"),
        (weather, {"chunks": {"time": -2}}, ValueError, "along 'time'"),
        (weather, {"chunks": {"time": 1.5}}, TypeError, "names to integers"),
        (weather, {"chunks": {"time": 4}, "shards": {"time": 6}}, ValueError, "multiple"),
    ]:
        with pytest.raises(kind, match=cause):
            pyshard.convert(source, path, **options)
    assert not path.exists()


def test_the_command_takes_names_and_whole_axes(weather, path):
    command = ["convert", str(weather), str(path), "--overwrite", "--chunks"]
    assert main([*command, "time=-1,lat=2, lon=2", "--shards", "lat=4"]) == 0
    rain = pyshard.open(path / "rain")
    assert (rain.chunks, rain.shards) == ((6, 2, 2), (6, 4, 2))
    assert main([*command, "-1,4,-1"]) == 0
    assert pyshard.open(path / "rain").chunks == (6, 4, 10)
    with pytest.raises(SystemExit):
        main([*command, "time=1,time=2"])


def chunk_codecs(folder):
    sharding = json.loads((folder / "zarr.json").read_text())["codecs"][0]["configuration"]
    return {each["name"]: each.get("configuration", {}) for each in sharding["codecs"][1:]}


def notes_of(*arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as seen:
        pyshard.convert(*arguments, **options)
    return " ".join(str(each.message) for each in seen)


def wrapped(name, **configuration):
    return {"name": f"numcodecs.{name}", "configuration": configuration}


@pytest.mark.parametrize(
    ("layout", "kept", "dropped"),
    [
        ({"compressors": ZstdCodec(level=15)}, ("zstd", 15), None),
        ({"compressors": BloscCodec(clevel=8), "shards": RAIN.shape}, ("blosc", 8), None),
        (
            {"compressors": [wrapped("shuffle", elementsize=4), ZstdCodec(level=15)]},
            ("zstd", 15),
            "shuffle",
        ),
        (
            {"filters": [wrapped("delta", dtype="f4")], "compressors": GzipCodec(level=7)},
            ("gzip", 7),
            "delta",
        ),
        (
            {"filters": [numcodecs.Zstd(9)], "compressors": numcodecs.CRC32(), "zarr_format": 2},
            ("zstd", 9),
            "crc32",
        ),
    ],
)
@pytest.mark.parametrize("chunks", [None, (2, 4, 5)])
def test_levels_stay_and_what_is_dropped_is_named(tmp_path, path, layout, kept, dropped, chunks):
    zarr.create_array(tmp_path / "old", data=RAIN, chunks=(3, 4, 5), **layout)
    notes = notes_of(tmp_path / "old", path, chunks)
    assert f"without {dropped}," in notes if dropped else not notes
    ((name, config),) = chunk_codecs(path).items()
    assert (name, config.get("level", config.get("clevel"))) == kept
    assert_peers_read(path, RAIN)


def test_a_compressor_that_the_user_replaces_needs_no_warning(tmp_path):
    old = tmp_path / "old"
    zarr.create_array(old, data=RAIN, compressors=numcodecs.BZ2(), zarr_format=2)
    assert "without bz2" in notes_of(old, tmp_path / "a")
    assert not notes_of(old, tmp_path / "b", compressors="gzip")


@pytest.mark.parametrize(
    ("dtype", "fill", "attributes", "stored", "note"),
    [
        ("f4", np.nan, {"missing_value": np.nan}, np.nan, "missing_value nan"),
        ("f4", None, {"missing_value": np.nan}, np.nan, "becomes its _FillValue"),
        ("f4", None, {"missing_value": np.inf}, np.inf, "becomes its _FillValue"),
        ("f8", -9.0, {"missing_value": [np.nan, -9.0]}, -9, "missing_value nan"),
        ("f4", 1e20, {"missing_value": 1e20}, 1e20, None),
        ("f4", None, {"_FillValue": -999}, -999, None),
        ("f4", None, {"_FillValue": np.nan}, np.nan, None),
        ("f4", -1.0, {"_FillValue": -999.0}, -1, "gives way"),
        ("i2", -9, {"missing_value": -9, "scale_factor": 0.5}, -9, None),
        ("i2", None, {"_FillValue": -9.0}, -9, None),
    ],
)
@pytest.mark.filterwarnings("ignore:.*multiple fill values")
def test_xarray_reads_appends_to_and_saves_missing_data(
    tmp_path, path, dtype, fill, attributes, stored, note
):
    old = tmp_path / "old"
    zarr.create_group(old, zarr_format=2).create_array(
        "t", data=np.array([[2, stored]], dtype), fill_value=fill
    )
    attributes = attributes | {"_ARRAY_DIMENSIONS": ["time", "x"]}
    (old / "t/.zattrs").write_text(json.dumps(attributes))
    before = xr.open_zarr(old, consolidated=False).load()
    assert np.isnan(before.t.values).tolist() == [[False, True]]
    notes = notes_of(old, path)
    assert note in notes if note else not notes
    assert_peers_read(path / "t", np.array([[2, stored]], dtype))
    for engine in ("zarr", Backend):
        xr.testing.assert_identical(
            xr.open_dataset(path, engine=engine, consolidated=False), before
        )
    before.drop_encoding().to_zarr(path, append_dim="time", consolidated=False)
    xr.open_zarr(path, consolidated=False).to_zarr(tmp_path / "saved")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "saved"), xr.concat([before] * 2, "time"))


def test_a_mask_that_json_cannot_hold_is_refused(tmp_path, path):
    old = tmp_path / "old"
    zarr.create_group(old, zarr_format=2).create_array(
        "t", data=np.array([2, np.inf, -9], "f4"), fill_value=-9
    )
    attributes = {"missing_value": np.inf, "_ARRAY_DIMENSIONS": ["x"]}
    (old / "t/.zattrs").write_text(json.dumps(attributes))
    with pytest.raises(ValueError, match=r"old/t: its missing_value inf .* no longer be masked"):
        pyshard.convert(old, path)
    assert not path.exists()


def test_netcdfs_dimension_names_come_along(tmp_path, path):
    root = pyshard.create_group(tmp_path / "old", zarr_format=2)
    root.create_array("t", data=RAIN[0], fill_value=3)
    edit_json(tmp_path / "old/t/.zarray", _NCZARR_ARRAY={"dimrefs": ["/lat", "/lon"]})
    with pytest.warns(UserWarning, match="_NCZARR_ARRAY"):
        assert pyshard.convert(root, path, {"lat": 2})["t"].chunks == (2, 10)
    t = xr.open_zarr(path, consolidated=False).t
    assert (t.dims, int(t.isnull().sum())) == (("lat", "lon"), 1)


@pytest.mark.parametrize(
    ("options", "chunks", "shards"),
    [
        ({"chunks": {"t": -1, "y": 16, "x": 16}}, (100, 16, 16), (100, 512, 1008)),
        ({"chunks": {"t": 1}, "shards": None}, (1, 256, 256), None),
        ({"chunks": {"t": 1}, "shards": {"t": -1, "x": 300}}, (1, 256, 150), (100, 256, 300)),
        ({"chunks": (7, 10, 10), "shards": {"t": -1, "y": 20}}, (7, 10, 10), (105, 20, 10)),
    ],
)
def test_new_arrays_take_shapes_by_name_too(path, options, chunks, shards):
    options |= {"shape": (100, 500, 1000), "dtype": "f4", "dimension_names": "tyx"}
    pyshard.create_array(path, **options)
    theirs = zarr.open_array(path)
    assert (theirs.chunks, theirs.shards) == (chunks, shards)
    with pytest.raises(ValueError, match="unknown: none has a name"):
        pyshard.create_array(path, **options | {"dimension_names": None}, overwrite=True)


def test_records_in_a_group_are_walked_and_converted(tmp_path, path):
    records = np.array([(1, 2.5), (3, 4.5)], [("count", "<i4"), ("score", "<f8")])
    zarr.create_group(tmp_path / "old", zarr_format=2).create_array("ranks", data=records)
    members = dict(pyshard.convert(tmp_path / "old", path).items())
    assert members["ranks"]["score"].tolist() == [2.5, 4.5]
