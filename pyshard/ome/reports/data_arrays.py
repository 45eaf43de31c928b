"""A level as a lazy xarray.DataArray. Import it only once xarray is known to be there."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from pyshard.ome.pyramid import Pyramid
from pyshard.ome.spec.transforms import Placement
from pyshard.xarray_variables import Variable, lazy_values


def data_array(image: Pyramid, number: int) -> xr.DataArray:
    """Coordinates are those of the voxels' centres, or indices where the file gives no scale."""
    level, shape = image[number], image.level_shape(number)
    names = [axis.name for axis in image.axes]
    placement = image.placements()[number] or Placement.identity(len(shape))
    coordinates: dict[str, Any] = {}
    for axis, length, scale, start in zip(image.axes, shape, *placement, strict=True):
        if axis.type != "channel":
            unit = {"units": axis.unit} if axis.unit else {}
            coordinates[axis.name] = axis.name, np.arange(length) * scale + start, unit
            continue
        labels = [channel.label for channel in image.channels]
        if len(labels) == length and any(labels):
            coordinates[axis.name] = [label or str(n) for n, label in enumerate(labels)]
        else:
            coordinates[axis.name] = np.arange(length)
    encoding = {"preferred_chunks": dict(zip(names, level.chunks, strict=True))}
    values = Variable(names, lazy_values(level))
    result = xr.DataArray(values, coordinates, name=image.node.model.name)
    result.encoding = encoding
    return result
