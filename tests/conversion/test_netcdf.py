"""convert of xarray's datasets, and of NetCDF and HDF5 files. xarray's own engine is the judge."""

import json
import os
import subprocess
import sys
import tracemalloc
import warnings

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import tensorstore
import xarray as xr

import pyshard
from pyshard import cli
from pyshard.conversion.netcdf import files, sources

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
PACKED = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32767}


def read(path, **options):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):  # as if unconsolidated
        return xr.open_dataset(path, engine="zarr", **options).load()


def assert_same(path, expected):
    xr.testing.assert_identical(read(path), expected)
    xr.testing.assert_identical(xr.open_dataset(path, engine="pyshard"), expected)


def day(number, hours=4, **encoding):
    times = pd.date_range("2020-01-01", periods=hours, freq="h") + pd.Timedelta(days=number)
    values = np.random.default_rng(number).normal(280 + number, 5, (hours, 3, 5))
    values[0, 0, 0] = np.nan
    return xr.Dataset(
        {
            "t": xr.Variable(("time", "lat", "lon"), values, {"units": "K"}, encoding),
            "land": (("lat", "lon"), np.eye(3, 5, dtype=bool)),
        },
        {"time": times, "lat": [10.0, 20, 30], "lon": np.arange(5, dtype="f4"), "height": 2.0},
        {"title": "weather"},
    )


def saved(folder, datasets, **options):
    paths = [folder / f"day_{number}.nc" for number in range(len(datasets))]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.to_netcdf(path, **options)
    return paths


def joined(paths):
    parts = [xr.load_dataset(path) for path in paths]
    return xr.concat(parts, "time", "minimal", "minimal", "equals", join="exact")


def everything():
    dataset = day(0, **PACKED)
    dataset["gaps"] = "time", np.array(["2020-01-01T00:00:01", "NaT", "1999", "2100"], "M8[ns]")
    dataset["lead"] = "time", np.array([1, 2, "NaT", 90], "m8[m]").astype("m8[ns]")
    dataset["model"] = "time", xr.date_range("2000-02-29", periods=4, calendar="360_day").values
    dataset["count"] = xr.Variable("lat", [1, np.nan, 3], None, {"dtype": "i4", "_FillValue": -1})
    dataset["rain"] = xr.Variable("lat", np.float32([1, np.nan, 3]), None, {"missing_value": 1e20})
    dataset["rain"].encoding["_FillValue"] = None
    unsigned = {"dtype": "i1", "_Unsigned": "true", "_FillValue": np.int8(-1)}
    dataset["cloud"] = xr.Variable("lat", [200, np.nan, 3], None, unsigned)
    dataset["code"] = "lat", np.array([b"a", b"bcd", b""])
    dataset["note"] = (), "Grüße"
    dataset["crs"] = (), np.int32(0), {"radius": np.float32(0.1), "range": np.int16([1, 2])}
    dataset.coords["place"] = "lat", ["Zürich", "", "東京"]
    return dataset


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
def test_a_file_reads_as_it_did(kind, tmp_path, path):
    dataset = everything().drop_vars([] if kind == "NETCDF4" else ["gaps", "lead"])  # of 64 bits
    dataset.to_netcdf(tmp_path / "a", format=kind, engine="netcdf4")
    group = pyshard.convert(tmp_path / "a", path, chunks={"time": 2}, verify=True)
    assert_same(path, xr.load_dataset(tmp_path / "a", engine="netcdf4"))
    assert (group["t"].dtype, group["t"].chunks, group["t"].shards) == ("i2", (2, 3, 5), (4, 3, 5))
    spec = {"driver": "zarr3", "kvstore": f"file://{path}/t"}
    assert np.array_equal(tensorstore.open(spec).result().read().result(), group["t"][...])


@pytest.mark.parametrize("how", ["loaded", "lazy", "dask"])
def test_a_dataset_keeps_its_values_and_its_packing(how, tmp_path, path):
    everything().to_netcdf(tmp_path / "a.nc")
    with xr.open_dataset(tmp_path / "a.nc", chunks={"time": 3} if how == "dask" else None) as given:
        group = pyshard.convert(given.load() if how == "loaded" else given, path, verify=True)
        assert_same(path, given.load())
    assert [group[name].dtype for name in ("t", "count", "cloud")] == ["i2", "i4", "i1"]
    assert pyshard.convert(given.chunk(), path, resume=True)["t"].dtype == "i2"


def test_values_come_before_the_encoding_that_a_dataset_asks_for(path):
    dataset = everything()
    dataset["count"][0] = 0.5
    dataset["names"] = "lat", np.array(["a", np.nan, "c"], object)
    dataset["wave"] = "lat", [1j, 2, np.nan]
    dataset["nothing"] = ("none", "lat"), np.empty((0, 3))
    dataset["time"].encoding = {"units": "days since 2020-01-01", "dtype": "i4"}
    with pytest.warns(UserWarning, match="'t' is stored unpacked"):
        pyshard.convert(dataset, path)
    assert_same(path, dataset)


def test_a_scale_of_single_precision_gives_the_same_values(tmp_path, path):
    single = {"scale_factor": np.float32(0.01), "add_offset": np.float32(280)}
    (file,) = saved(tmp_path, [day(0, **PACKED | single)])
    with pytest.warns(UserWarning, match="unpacked, as float32"):
        pyshard.convert(file, path)
    assert_same(path, xr.load_dataset(file))


def test_what_netcdf_c_writes(tmp_path, path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("time", None), file.createDimension("x", 3)
        file.createDimension("letters", 4)
        file.createVariable("time", "f8", "time").units = "days since 0001-01-01"
        file["time"].calendar, file["time"][:] = "noleap", [0.5, 1.5]
        both = file.createVariable("both", ">i2", ("time", "x"), fill_value=-1, endian="big")
        both.missing_value, both[0] = np.int16([-2, -3]), [-2, -3, 7]
        file.createVariable("byte", "i1", "x")[:] = [-1, 0, 1]
        file["byte"]._Unsigned = "true"
        file.createVariable("word", str, "x", fill_value="?")[0] = "één"
        file.createVariable("chars", "S1", ("x", "letters"), fill_value=b"-")[0, :2] = [b"a", b"b"]
        kind = file.createEnumType("u1", "sky", {"clear": 0, "cloudy": 1})
        file.createVariable("cover", kind, "x", fill_value=0)[:] = [0, 1, 1]
        inner = file.createGroup("a").createGroup("b")
        inner.createVariable("v", "f4", ("time", "x"))[:] = np.ones((2, 3))
        inner.why = "nested"
    pyshard.convert(tmp_path / "a.nc", path, verify=True)
    with xr.open_datatree(tmp_path / "a.nc") as tree:
        xr.testing.assert_identical(xr.open_datatree(path, engine="zarr"), tree)
        pyshard.convert(tree, path, overwrite=True)
        xr.testing.assert_identical(xr.open_datatree(path, engine="zarr"), tree)


def test_plain_hdf5(tmp_path, path):
    arrays = {
        "scan/square": np.arange(9, dtype=">u2").reshape(3, 3),
        "scan/flags": np.array([True, False]),
        "table": np.array([(1, 2.5)], [("id", ">i4"), ("mass", "f8")]),
        "names": np.array([b"ab", b"c"]),
        "gain": np.float64(2.5),
    }
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.update(arrays)
        file["text"] = ["é".encode(), b"b"]  # which h5py calls ASCII
        file["gain"].attrs.update(units="seconds since the start", maker=np.bytes_("ACME"))
    group = pyshard.convert(tmp_path / "a.h5", path, verify=True)
    for name, values in arrays.items():
        assert np.array_equal(group[name][...], values), name
    assert group["text"][...].tolist() == ["é", "b"]
    assert group["gain"].attrs == {"units": "seconds since the start", "maker": "ACME"}
    assert xr.open_dataset(path, engine="zarr", group="scan")["square"].shape == (3, 3)
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))
    with pytest.raises(pyshard.UnsupportedError, match=r"a\.h5: the variable 'ragged'"):
        pyshard.convert(tmp_path / "a.h5", path, overwrite=True)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["lost"] = h5py.SoftLink("/nowhere")
    with pytest.raises(pyshard.UnsupportedError, match="'lost' is a link to nothing"):
        pyshard.convert(tmp_path / "a.h5", path, overwrite=True)


def test_attributes_that_json_lacks_become_text(path):
    dataset = xr.Dataset({"v": ("x", [1.0], {"low": np.nan, "raw": b"a\xff", "n": np.int8(1)})})
    with pytest.warns(UserWarning, match="'v': its attributes 'low', 'raw' are stored as text"):
        pyshard.convert(dataset, path)
    json.loads((path / "zarr.json").read_text(), parse_constant=pytest.fail)
    assert read(path)["v"].attrs == {"low": "NaN", "raw": "a\\xff", "n": 1}


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_files_are_joined_in_the_order_of_their_times(engine, tmp_path, path, capsys):
    days = [day(n, 2 + n, **PACKED | {"add_offset": 280 + n / 7}) for n in (2, 0, 1)]
    for each in days:  # xarray counts each file's times from its first
        each["bounds"] = each.time + xr.DataArray(np.array([0, 30], "m8[m]"), dims="side")
        each.time.attrs["bounds"] = "bounds"
        each.time.encoding["units"] = f"minutes since {each.time.values[0]}"
        each["source"] = "time", np.array(["x" * each.time.size] * each.time.size, "S")
    paths = saved(tmp_path, days, engine=engine)
    assert cli.main(["convert", *map(str, paths), str(path), "--chunks", "time=4", "--verify"]) == 0
    assert "packing differs between the files" in capsys.readouterr().err
    assert_same(path, joined([paths[1], paths[2], paths[0]]))


def test_files_without_times_are_joined_by_their_numbers(tmp_path, path):
    days = [xr.Dataset({"v": ("step", [n])}) for n in range(11)]
    saved(tmp_path, days, unlimited_dims="step", engine="scipy")
    with pytest.warns(UserWarning, match="day_0.nc, day_1.nc, day_2.nc, ..., day_10.nc"):
        assert pyshard.convert(tmp_path / "day_*.nc", path)["v"][:].tolist() == list(range(11))


def in_noleap(dataset):
    return dataset.convert_calendar("noleap").assign(land=dataset.land)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.drop_vars("t"), "lacks the variable 't'"),
        (lambda d: d.isel(lat=[0, 1]), "'(t|land|lat)' is on another grid"),
        (lambda d: d.assign_coords(lat=d.lat + 1), "'lat' has other values"),
        (lambda d: d.assign(t=d.t.assign_attrs(units="degC")), "'t' has the units 'degC'"),
        (lambda d: d.transpose("lat", "time", "lon"), "'t' has the dimensions"),
        (lambda d: d.assign_coords(time=d.time - np.timedelta64(21, "h")), "'time' repeats"),
        (lambda d: d.isel(time=[0, 0]), "'time' has a value twice"),
        (in_noleap, "'time' has the calendar 'noleap'"),
    ],
)
def test_files_that_do_not_line_up(change, message, tmp_path, path):
    paths = saved(tmp_path, [day(0), change(day(1))], engine="scipy")
    with pytest.raises(pyshard.MetadataError, match=rf"day_1\.nc.*{message}"):
        pyshard.convert(paths, path)
    assert not path.exists()


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_a_cut_file_and_a_forgotten_target(engine, tmp_path, path):
    paths = saved(tmp_path, [day(0), day(1)], engine=engine)
    whole = paths[1].read_bytes()
    assert cli.main(["convert", *map(str, paths), "--overwrite"]) != 0
    assert paths[1].read_bytes() == whole
    paths[1].write_bytes(whole[:-100])
    with pytest.raises(pyshard.CorruptDataError, match=r"day_1\.nc"):
        pyshard.convert(paths, path)


def test_a_dry_run_writes_nothing(path):
    text = pyshard.convert(day(0), path, {"time": 1}, {"time": 2}, dry_run=True)
    assert "t(time, lat, lon): (4, 3, 5) float64" in text and "shards (2, 3, 5)" in text
    with pytest.raises(ValueError, match="'tim', which is unknown"):
        pyshard.convert(day(0), path, {"tim": 1})
    assert not path.exists()


def test_resuming_reads_only_the_files_that_are_new_or_changed(tmp_path, path, monkeypatch):
    paths = saved(tmp_path, [day(n) for n in range(4)], engine="scipy")
    items, seen = sources.Part.items, []

    def watched(part, box):
        if part.name == "t":
            seen.append(os.path.basename(part.file.path))
            if seen == [each.name for each in paths]:
                (day(1) * 2).assign(land=day(1).land, t=day(1).t + 1).to_netcdf(
                    paths[1], engine="scipy"
                )
        return items(part, box)

    monkeypatch.setattr(sources.Part, "items", watched)
    layout = {"chunks": {"time": 2}, "shards": {"time": 4}}
    with pytest.raises(pyshard.StoreError, match=r"day_1\.nc: it was changed"):
        pyshard.convert(paths, path, **layout)
    with pytest.raises(pyshard.UnsupportedError):
        pyshard.open_group(path)
    seen.clear()
    pyshard.convert(paths, path, resume=True, **layout)
    assert seen == ["day_1.nc"]
    assert_same(path, joined(paths))


def test_memory_and_open_files_are_bounded(tmp_path, path, monkeypatch):
    maps = [
        xr.Dataset({"v": (("n", "y", "x"), np.full((1, 1000, 1000), n, "f4"))}, {"n": [n]})
        for n in range(8)
    ]
    paths, items, counts = saved(tmp_path, maps, engine="h5netcdf"), sources.Part.items, []

    def watched(part, box):
        counts.append(h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE))
        return items(part, box)

    before = h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)
    monkeypatch.setattr(files, "MOST_OPEN", 2)
    monkeypatch.setattr(sources.Part, "items", watched)
    tracemalloc.start()
    try:
        group = pyshard.convert(paths, path, {"n": 1}, memory="12MiB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12 << 20 and max(counts) <= before + 2
    assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) <= before
    assert group["v"][:, 999, 999].tolist() == list(range(8))


def test_other_conversions_do_not_load_xarray(tmp_path):
    program = """import pyshard, sys
group = pyshard.create_group("a")
group.create_array("v", data=[1.0], dimension_names=["x"])
assert pyshard.convert("a", "b").append({"v": [2.0]}, "x") == 2 and "xarray" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
