"""Lazy sources that declare the type in which they are stored, and yield unpacked values."""

import dask.array as da
import numpy as np
import pytest

import pyshard
from pyshard import ome

KELVIN = np.linspace(249.1, 250.9, 24).reshape(4, 6)


class Packed:
    """It can only be sliced, and NumPy would read it row by row."""

    shape, ndim, dtype = KELVIN.shape, 2, np.dtype("i2")

    def __len__(self):
        return len(KELVIN)

    def __getitem__(self, key):
        return KELVIN[key]


@pytest.fixture(params=["sliced", "dask", "netCDF4"])
def packed(request, tmp_path):
    if request.param != "netCDF4":
        yield Packed() if request.param == "sliced" else da.from_array(Packed(), chunks=2)
        return
    with pytest.importorskip("netCDF4").Dataset(tmp_path / "a.nc", "w") as file:
        axes = [file.createDimension(*each) for each in zip("yx", KELVIN.shape, strict=True)]
        variable = file.createVariable("t", "i2", axes)
        variable.scale_factor, variable.add_offset = 0.001, 250.0
        variable[:] = KELVIN
        yield variable


def test_they_are_never_cut_to_the_declared_type(packed, tmp_path):
    array = pyshard.create_array({}, KELVIN.shape, "i2")
    for store in (
        lambda: pyshard.create_array(tmp_path / "a", data=packed),
        lambda: pyshard.create_array(tmp_path / "a", (2, *KELVIN.shape), data=packed),
        lambda: ome.write_image(tmp_path / "a", packed),
        lambda: array.__setitem__(..., packed),
        lambda: array.__setitem__(None, [packed]),
        lambda: array.append(packed),
    ):
        with pytest.raises(ValueError, match="declares the type int16 but gave float64"):
            store()
    assert array.shape == KELVIN.shape and not array[:].any() and not (tmp_path / "a").exists()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_they_are_stored_as_the_floats_that_were_asked_for(packed, dtype):
    assigned = pyshard.create_array({}, KELVIN.shape, dtype)
    assigned[...] = packed
    for array in assigned, pyshard.create_array({}, data=packed, dtype=dtype):
        assert np.allclose(array[:], KELVIN, rtol=0, atol=0.001)
