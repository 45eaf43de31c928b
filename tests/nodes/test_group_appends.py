"""Group.append, on datasets that we or xarray wrote, beside other appenders and under kills."""

import itertools
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from systems import KILLED, SIGKILL

import pyshard
from pyshard.datasets import appends, rows
from pyshard.engine.base import Engine
from pyshard.nodes import group_shape
from pyshard.stores import Location

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:.*fork")
PACKED = {"dtype": "i2", "scale_factor": 0.25, "add_offset": 280.0, "_FillValue": -32767}


def days(*numbers):
    values = 280 + np.add.outer(numbers, [0.25, np.nan, 1])
    return xr.Dataset(
        {
            "t": xr.Variable(("time", "x"), values, {"units": "K"}, PACKED),
            "wind": (("x", "time"), values.T.astype("f4")),
            "n": ("time", np.array(numbers, "i2")),
        },
        {"time": pd.Timestamp("2020") + pd.to_timedelta(list(numbers), "D"), "x": [1.5, 2.5, 3.5]},
    )


def stored(path, writer, dataset=None):
    dataset = days(0, 1, 2) if dataset is None else dataset
    if writer == "pyshard":
        return pyshard.convert(dataset, path, {"time": 2}, {"time": 4})
    dataset.to_zarr(path, zarr_format=writer, consolidated=True)
    return pyshard.open_group(path, "r+")


def read(path, consolidated=True):
    return xr.open_dataset(path, engine="zarr", consolidated=consolidated).load()


def contents(path):
    return {each: each.read_bytes() for each in path.rglob("*") if each.is_file()}


@pytest.mark.parametrize("writer", ["pyshard", 2, 3])
def test_values_are_encoded_as_the_stored_ones(writer, path):
    group, new = stored(path, writer), days(3, 4).drop_encoding().transpose("x", "time")
    new["t"] += 0.01  # less than the packing's step
    assert group.append(new.chunk(), dim="time") == 5
    assert (
        group.append({name: each.values for name, each in days(5).variables.items()}, "time") == 6
    )
    raw = xr.open_dataset(days(6).to_netcdf(engine="scipy"), decode_cf=False, engine="scipy")
    assert group.append(raw, "time") == 7  # its times count from another day
    assert group.append(days(7).isel(time=[]), "time") == 7
    for consolidated in (True, False):
        xr.testing.assert_identical(read(path, consolidated), days(*range(7)))
    assert group["t"].dtype == "i2" and not list(path.rglob(".pyshard*"))


def test_other_calendars_text_and_flags(path):
    times = xr.date_range("2001-02-27", periods=4, calendar="360_day")
    whole = xr.Dataset(
        {"who": ("time", ["a", "b", "c", "longer"]), "ok": ("time", [True, False, False, True])},
        {"time": times, "lead": ("time", np.array([1, 2, "NaT", 3], "m8[s]"))},
    )
    group = stored(path, "pyshard", whole.isel(time=[0, 1]))
    with pytest.raises(ValueError, match="time: .*360_day"):
        group.append(whole.isel(time=[2]).assign_coords(time=[np.datetime64("2001-03-01")]), "time")
    group.append(whole.isel(time=[2, 3]), "time")
    xr.testing.assert_identical(read(path), whole)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.drop_vars("wind"), "'wind' is missing"),
        (lambda d: d.assign(snow=d.n), "no variable 'snow'"),
        (lambda d: d.isel(x=[0, 1]), "another grid"),
        (lambda d: d.assign_coords(x=d.x + 1), "'x' lacks .* another grid"),
        (lambda d: d.isel(time=0), "expand_dims"),
        (lambda d: d.assign(t=d.t.assign_attrs(units="degC")), "t: its units are 'K'"),
        (lambda d: d.assign(t=d.t + 1e5), "t: its value 100283.25 cannot be stored"),
        (lambda d: d.assign(t=d.t * 0 + 280 - 32767 / 4), "t: its value"),
        (lambda d: d.assign(n=d.n + 0.5), "n: its value 3.5"),
        (lambda d: d.assign(n=d.n * np.nan), "n: its value nan"),
        (lambda d: d.assign(wind=d.wind.astype("f8") * 1e300), "wind: its value"),
        (lambda d: d.assign_coords(time=d.time + np.timedelta64(1, "h")), "time: its value"),
        (lambda d: d.assign_coords(time=days(2).time), "has 2020-01-03.* already"),
        (lambda d: dict(d.variables, n=[1, 2]), "rows"),
    ],
)
def test_what_does_not_fit_is_refused_before_any_write(change, message, path, monkeypatch):
    group = stored(path, 3)
    before = contents(path)
    monkeypatch.setattr(Engine, "write", pytest.fail)
    with pytest.raises(ValueError, match=message):
        group.append(change(days(3)), "time")
    assert contents(path) == before


def test_bounds_count_in_the_units_of_their_times(path):
    def raw(since):
        time = "time", [0], {"units": f"days since {since}", "bounds": "span"}
        return xr.Dataset({"span": (("time", "side"), [[0, 1]])}, {"time": time})

    stored(path, 3, raw("2020-01-01")).append(raw("2020-01-02"), "time")
    assert read(path)["span"].dt.day.values.tolist() == [[1, 2], [2, 3]]


def test_another_packing_is_not_rounded_in_silence(path):
    group, new = stored(path, "pyshard"), days(3)
    new["t"].encoding["scale_factor"] = 0.001
    with pytest.warns(UserWarning, match="another packing"):
        group.append(new, "time")


def test_large_rows_go_in_blocks_and_a_late_refusal_leaves_nothing(path, monkeypatch):
    monkeypatch.setattr(appends, "KEPT_BYTES", 0)
    monkeypatch.setattr(rows, "BLOCK_BYTES", 50)
    group, bad = stored(path, "pyshard"), days(*range(3, 10))
    bad["t"][-1] = 1e9
    with pytest.raises(ValueError, match="cannot be stored"):
        group.append(bad, "time")
    theirs = zarr.open_array(path / "n", mode="r+")
    theirs.resize((10,))
    assert theirs[3:].tolist() == [0] * 7
    with pytest.raises(pyshard.MetadataError, match="resize them to one length"):
        group.append(days(3), "time")
    group["n"].resize((3,))
    group.append(days(*range(3, 10)), "time")
    xr.testing.assert_identical(read(path), days(*range(10)))


def test_groups_below_share_the_dimension(path):
    def tree(*numbers):
        below = days(*numbers)[["n"]].drop_vars("time")
        return xr.DataTree.from_dict({"/": days(*numbers), "/a/b": below})

    group = stored(path, "pyshard", tree(0, 1))
    with pytest.raises(ValueError, match="'a/b/n' is missing"):
        group.append(days(2), "time")
    group.append(tree(2), "time")
    xr.testing.assert_identical(xr.open_datatree(path, engine="zarr"), tree(0, 1, 2))


def test_it_gives_way_to_a_stream_and_needs_a_writable_group(path, monkeypatch):
    monkeypatch.setattr("pyshard.engine.claims.PATIENCE_SECONDS", 0.01)
    group = stored(path, "pyshard")
    with group["t"].stream(), pytest.raises(pyshard.StoreError, match="a stream is open"):
        group.append(days(3), "time")
    with pytest.raises(pyshard.ReadOnlyError):
        pyshard.open_group(path).append(days(3), "time")
    assert group.append(days(3), "time") == 4


@pytest.mark.parametrize("kind", ["folder", "memory"])
def test_appenders_at_once_lose_nothing(kind, path):
    store = stored(path if kind == "folder" else {}, "pyshard").store
    with ThreadPoolExecutor(3) as pool:
        found = pool.map(
            lambda n: pyshard.open_group(store, "r+").append(days(n), "time"), range(3, 9)
        )
        assert sorted(found) == list(range(4, 10))
    result = xr.open_dataset(store, engine="pyshard")
    xr.testing.assert_identical(result.sortby("time"), days(*range(9)))


def is_killed(step, action):
    """Runs it in a process that dies ahead of one of its steps."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, KILLED)
        return status != 0
    steps = itertools.count()

    def deadly(function):
        def call(*arguments, **options):
            if next(steps) == step:
                os.kill(os.getpid(), SIGKILL)
            return function(*arguments, **options)

        return call

    try:
        for name in ("update", "replace", "discard"):
            setattr(Location, name, deadly(getattr(Location, name)))
        Engine.write = deadly(Engine.write)
        action()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.parametrize(
    ("writer", "has_times", "is_overtaken"),
    [(2, True, False), ("pyshard", False, True)],
)
def test_a_killed_append_can_be_repeated(writer, has_times, is_overtaken, tmp_path, monkeypatch):
    if not is_overtaken:  # one array after another, so that every outcome is met
        monkeypatch.setattr(group_shape, "SYNCS_AT_ONCE", 1)

    def some(*numbers):
        return days(*numbers).drop_vars(["wind"] if has_times else ["wind", "time"])

    outcomes = set()
    for step in itertools.count():
        group = stored(path := tmp_path / str(step), writer, some(0, 1, 2))
        if not is_killed(step, lambda group=group: group.append(some(3, 4), "time")):
            break
        seen = read(path)
        assert seen.identical(some(0, 1, 2)) or seen.identical(some(0, 1, 2, 3, 4))
        outcomes.add((seen.sizes["time"], group["n"].shape[0], group["t"].shape[0]))
        if is_overtaken:
            group.append(some(9), "time")
        group.append(some(3, 4), "time")
        expected = some(0, 1, 2, 3, 4, *[9][:is_overtaken])
        xr.testing.assert_identical(read(path).sortby("n"), expected)
        assert has_times or not (path / ".pyshard-append").exists()
    assert outcomes >= {(3, 3, 3), (3, 5, 5), (5, 5, 5)}
    assert is_overtaken or (3, 5, 3) in outcomes


def test_the_same_rows_twice(path):
    """Only a coordinate tells that they are the same."""
    group = stored(path / "a", "pyshard")
    assert [group.append(days(n), "time") for n in (3, 4, 3)] == [4, 5, 5]
    group = stored(path / "b", "pyshard", days(0).drop_vars("time"))
    with warnings.catch_warnings(action="error"):
        assert [group.append(days(3).drop_vars("time"), "time") for _ in range(2)] == [2, 3]
