"""A reader in another language: zarrita.js, which `npm ci` in tests/js installs."""

import shutil
import subprocess

import numpy as np
import pytest
from conftest import ROOT, on_ext4, unavailable

import pyshard


@on_ext4
@pytest.mark.parametrize("compressors", ["zstd", "blosc", "gzip", None])
def test_zarrita_reads_shards_that_were_appended_to(place, rng, compressors):
    if not shutil.which("node") or not (ROOT / "tests/js/node_modules").exists():
        unavailable("zarrita.js is not installed: run npm ci in tests/js")
    data = rng.integers(9999, size=(500, 700), dtype="u2")
    array = pyshard.create_array(
        place.folder, data=data, chunks=(64, 64), shards=(512, 512), compressors=compressors
    )
    for step in range(3):
        array[60 * step : 60 * step + 70, :64] = data[60 * step : 60 * step + 70, :64] = step
    read = subprocess.check_output(["node", ROOT / "tests/js/read.mjs", place.folder])
    assert np.array_equal(np.frombuffer(read, "u2").reshape(data.shape), data)
    assert array.compact() > 0  # so they were appended
