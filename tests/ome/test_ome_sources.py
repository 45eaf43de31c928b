"""What an image is written from: tensors, masks and arrays that name their dimensions."""

import numpy as np
import pytest
import tensorstore as ts
import zarr
from failures import noise
from ome_peers import peer

import pyshard
from pyshard import MemoryStore, ome

DATA = noise(2, 5, 3, 6, 8)
NAMES = ("t", "z", "c", "y", "x")


class Tensor:
    """Like PyTorch's, whose type NumPy does not know."""

    dtype = "torch.uint8"

    def __init__(self, values):
        self._values, self.shape = values, values.shape

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self._values, dtype)

    def __getitem__(self, key):
        return Tensor(self._values[key])


def writers():
    well = ome.create_plate(MemoryStore(), "A", "1").create_well("A/1")
    image = ome.create_image(MemoryStore(), (2, 3, 5, 6, 8), "u1")
    return [
        lambda data, **options: ome.write_image(MemoryStore(), data, **options),
        lambda data, **options: well.write_image("0", data, overwrite=True, **options),
        lambda data, **options: image.write_labels("ids", data, overwrite=True, **options),
    ]


def named(library, data, names):
    if library == "xarray":
        return peer("xarray").DataArray(data, dims=names)
    if library == "pyshard":
        return pyshard.create_array(MemoryStore(), data=data, dimension_names=names)
    if library == "zarr":
        return zarr.create_array({}, data=data, dimension_names=names)
    if library == "zarr v2":
        attributes = {"_ARRAY_DIMENSIONS": list(names)}
        return zarr.create_array({}, data=data, zarr_format=2, attributes=attributes)
    return ts.array(data)[ts.d[:].label[names]]


@pytest.mark.parametrize("axes", ["tczyx", "tzcyx"])
def test_tensors(axes):
    expected = DATA.swapaxes(1, 2)
    for write in writers():
        image = write(Tensor(DATA if axes == "tzcyx" else expected), axes=axes)
        assert image.levels[0].dtype == "u1" and np.array_equal(image.levels[0], expected)


@pytest.mark.parametrize("library", ["xarray", "pyshard", "zarr", "zarr v2", "tensorstore"])
def test_named_dimensions_are_kept(library):
    for write in writers():
        image = write(named(library, DATA, NAMES))
        assert [axis.name for axis in image.axes] == list("tczyx")
        assert np.array_equal(image.levels[0], DATA.swapaxes(1, 2))


def test_other_spellings_and_names_that_are_none():
    names = ("Time", "Z", "channel", "Y", "X")
    for write in writers():
        image = write(named("xarray", DATA, names))
        assert [axis.type for axis in image.axes] == ["time", "channel", *["space"] * 3]
        assert np.array_equal(image.levels[0], DATA.swapaxes(1, 2))
        unnamed = peer("xarray").DataArray(DATA.swapaxes(1, 2))
        assert np.array_equal(write(unnamed).levels[0], unnamed)


@pytest.mark.parametrize("names", [("t", "depth", "band", "y", "x"), ("t", None, None, "y", "x")])
def test_names_that_cannot_be_placed_need_axes(names):
    data = named("pyshard", DATA, names)
    for write in writers():
        with pytest.raises(ValueError, match="say in axes"):
            write(data)
        assert np.array_equal(write(data, axes="tzcyx").levels[0], DATA.swapaxes(1, 2))
        with pytest.raises(ValueError, match="contradict"):
            write(data, axes="tzcxy")


def test_masked_pixels_become_the_fill_value_or_are_refused():
    masked = np.ma.masked_array(DATA, DATA > 200, fill_value=255)
    for write in writers():
        with pytest.raises(ValueError, match="mask"):
            write(masked, axes="tzcyx")
        image = write(masked, axes="tzcyx", fill_value=255)
        assert np.array_equal(image.levels[0], masked.filled().swapaxes(1, 2))
