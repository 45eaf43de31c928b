"""Imports a TIFF, corrects its scale, paints labels, draws the result and exports one .ozx file.

Run it with a folder to keep the results in. It needs the extras "tiff" and "notebook".
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import pyshard
from pyshard import ome

SIZE, RADIUS = 1024, 44


def record(path: Path) -> np.ndarray:
    """Stands in for a microscope whose pixel size is set wrongly. Returns the nuclei's centres."""
    rng = np.random.default_rng(1)
    centres = np.mgrid[128:SIZE:256, 128:SIZE:256].reshape(2, -1).T + rng.integers(-50, 50, (16, 2))
    y, x = np.ogrid[:SIZE, :SIZE]
    distance = np.min([np.hypot(y - row, x - column) for row, column in centres], axis=0)
    light = [900 / (1 + (distance / RADIUS) ** 12), 500 * np.exp(-(((distance - 70) / 16) ** 2))]
    metadata = {"axes": "CYX", "PhysicalSizeX": 1.0, "PhysicalSizeY": 1.0}
    tifffile.imwrite(path, rng.poisson(np.add(light, 20)).astype("uint16"), metadata=metadata)
    return centres


def main(folder: Path) -> None:
    centres = record(folder / "cells.ome.tif")
    pyshard.convert(folder / "cells.ome.tif", folder / "cells.ome.zarr", overwrite=True)

    image = ome.open(folder / "cells.ome.zarr", "r+")
    channels = [{"label": "DAPI", "color": "4060FF"}, {"label": "GFP", "color": "00FF60"}]
    image.update(scale={"y": 0.325, "x": 0.325}, units="um", channels=channels)

    nuclei = image.create_labels("nuclei", "uint32")
    regions = [np.s_[y - 56 : y + 56, x - 56 : x + 56] for y, x in centres]
    for number, region in enumerate(regions, 1):
        stain = image.levels[0][0, *region]
        nuclei.levels[0][region] = number * (stain > 450)
    nuclei.build_pyramid(region=regions)

    picture = np.hstack([image.thumbnail(256), nuclei.thumbnail(256)])
    Image.fromarray(picture).save(folder / "cells.png")

    pyshard.convert(folder / "cells.ome.zarr", folder / "cells.ozx", overwrite=True)
    received = ome.open(folder / "cells.ozx")
    count = len(np.unique(received.labels["nuclei"].levels[-1])) - 1
    print(f"cells.ozx: {count} nuclei, pixels of {received.scales[0][-1]} {received.axes[-1].unit}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        place = Path(sys.argv[1] if len(sys.argv) > 1 else temporary)
        place.mkdir(parents=True, exist_ok=True)
        main(place)
