"""Creating a plate and streaming a time-lapse into its 48 positions, beside acquire-zarr."""

import shutil
import subprocess
import sys

import acquisition
import camera
import numpy as np
import pytest
import workloads

DISTINCT_FRAMES = 8
_peaks = {}


def peak_mebibytes(library, scratch, frames):
    """In a process of its own, which imports only that library."""
    np.save(scratch / "frames.npy", frames)
    command = [
        sys.executable,
        acquisition.__file__,
        library,
        scratch / "alone",
        scratch / "frames.npy",
    ]
    return int(subprocess.check_output(command).split()[-1]) / 1024


@pytest.mark.parametrize("library", acquisition.WRITERS)
@pytest.mark.turns(3)
def test_plate(measure, scratch, library):
    path, frames = scratch / "run", camera.frames(DISTINCT_FRAMES)
    measure(
        "create and stream 48 positions",
        library,
        lambda: acquisition.WRITERS[library](path, frames),
        target=1.5,
        rounds=2,
        setup=lambda: shutil.rmtree(path, ignore_errors=True),
        warmup=0,
    )
    for position in acquisition.POSITIONS[::7]:
        found = workloads.open_tensorstore(path / "plate" / position / "0").read().result()
        expected = [frame for name, frame in acquisition.visits(frames) if name == position]
        assert np.array_equal(found.reshape(-1, *frames.shape[1:]), expected)
    if sys.platform == "linux":
        _peaks[library] = _peaks.get(library) or peak_mebibytes(library, scratch, frames)
        measure.note(f"its process peaks at {_peaks[library]:.0f} MiB")
        assert _peaks.get("pyshard", 0) <= _peaks.get("acquire-zarr", np.inf)
