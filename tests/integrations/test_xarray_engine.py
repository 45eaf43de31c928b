"""Our xarray engine beside xarray's own."""

import inspect

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from peers import edit_json

import pyshard
from pyshard.xarray_backend import Backend

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


def both(function, *arguments, **options):
    return [
        function(*arguments, engine=engine, consolidated=False, **options)
        for engine in (Backend, "zarr")
    ]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("options", [{}, {"decode_cf": False}])
def test_encodings_are_the_same_and_can_be_saved(tmp_path, path, zarr_format, options):
    variables = {
        "depth": (("y", "x"), [[1.0, np.nan], [3, 4]]),
        "packed": ("x", [1.5, np.nan], {}, {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -9}),
        "name": ("x", np.array(["a", "ü"], object)),
        "when": ("x", np.array(["2020-01-01", "2020-01-03"], "M8[ns]")),
        "scalar": ((), 2),
    }
    layout = {"compressors": numcodecs.GZip(7), "filters": [numcodecs.Shuffle(8)]}
    if zarr_format == 3:
        layout = {"compressors": zarr.codecs.GzipCodec(level=7), "shards": (2, 2), "fill_value": -9}
    encoding = {"depth": layout | {"chunks": (1, 2)}}
    xr.Dataset(variables).to_zarr(path, zarr_format=zarr_format, encoding=encoding)
    ours, theirs = both(xr.open_dataset, path, **options)
    xr.testing.assert_identical(ours, theirs)
    if zarr_format == 3:  # older versions of xarray prefer the chunks
        theirs.depth.encoding["preferred_chunks"] = {"y": 2, "x": 2}
    for name in variables:
        np.testing.assert_equal(ours[name].encoding, theirs[name].encoding)
        assert ours[name].dtype == theirs[name].dtype
    ours[["depth"]].to_zarr(tmp_path / "saved", zarr_format=zarr_format)
    assert zarr.open_array(tmp_path / "saved/depth").compressors[0].level == 7


@pytest.mark.parametrize("group", [None, "", "/", "model", "/model/", "model/run"])
def test_groups_have_the_same_names(path, group):
    leaf = xr.Dataset({"t": ("x", np.ones(3))})
    xr.DataTree.from_dict({"/model/run": leaf, "/other": leaf}).to_zarr(path, consolidated=False)
    ours, theirs = both(xr.open_groups, path, group=group)
    assert sorted(ours) == sorted(theirs)
    xr.testing.assert_identical(*both(xr.open_datatree, path, group=group))


@pytest.mark.parametrize(
    ("dtype", "fill"), [("f4", "-9999"), ("f4", "NaN"), ("f4", "1e20"), ("f4", 1e20), ("i2", "-9")]
)
def test_a_fill_attribute_as_other_tools_write_it(path, dtype, fill):
    pyshard.create_group(path).create_array(
        "depth",
        data=np.array([1, float(fill), 3], dtype),
        dimension_names=["x"],
        attributes={"_FillValue": fill},
    )
    np.testing.assert_equal(xr.open_dataset(path, engine=Backend).depth.values, [1, np.nan, 3])
    pyshard.open(path / "depth", "r+").attrs["_FillValue"] = "none"
    with pytest.raises(pyshard.MetadataError, match="depth: its _FillValue 'none'"):
        xr.open_dataset(path, engine=Backend)


def test_implicit_groups_and_unknown_extensions(path):
    root = pyshard.create_group(path)
    for name in ("a/b/t", "odd", "t"):
        root.create_array(name, data=[1, 2], dimension_names=["x"])
    (path / "a/zarr.json").unlink()
    edit_json(path / "odd/zarr.json", future={"name": "x"})
    with pytest.raises(pyshard.UnsupportedError, match="(?s)odd.*'future'.*drop_variables"):
        xr.open_datatree(path, engine=Backend)
    tree = xr.open_datatree(path, engine=Backend, drop_variables=["odd"])
    assert (list(tree.data_vars), tree["a/b/t"].values.tolist()) == (["t"], [1, 2])


@pytest.mark.parametrize("method", ["open_dataset", "open_groups_as_dict", "open_datatree"])
def test_keywords_are_spelled_out(path, method):
    ours = inspect.signature(getattr(Backend, method)).parameters
    theirs = inspect.signature(getattr(xr.backends.ZarrBackendEntrypoint, method)).parameters
    assert theirs.keys() - ours.keys() <= {"store", "engine"}
    with pytest.raises(TypeError, match=f"{method}.*'grup'"):
        getattr(Backend(), method)(path, grup="a")


def test_dask_follows_a_rectilinear_grid(path):
    values = np.arange(28).reshape(7, 4)
    layout = {"chunks": [[1, 4, 2], [2, 2]], "shards": None, "dimension_names": "yx"}
    pyshard.create_group(path).create_array("t", data=values, **layout)
    t = xr.open_dataset(path, engine=Backend, chunks={}).t
    assert (t.encoding["chunks"], t.chunks) == (((1, 4, 2), 2), ((1, 4, 2), (2, 2)))
    assert t.values.tolist() == values.tolist()
