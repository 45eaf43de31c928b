"""The examples, built with CMake outside the checkout, against an installed libshard."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import zarr
from peers import assert_peers_read

import pyshard

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    work = tmp_path_factory.mktemp("examples")
    subprocess.run(["make", "-s", "-j2", "install", f"PREFIX={work}/prefix"], cwd=ROOT, check=True)
    shutil.copytree(ROOT / "examples", work / "source")
    strict = "-DCMAKE_C_FLAGS=-O2 -std=c11 -pedantic -Wall -Wextra -Werror"
    configure = [
        "cmake",
        "-S",
        "source",
        "-B",
        "build",
        f"-DCMAKE_PREFIX_PATH={work}/prefix",
        strict,
    ]
    subprocess.run(configure, cwd=work, check=True)
    subprocess.run(["cmake", "--build", "build"], cwd=work, check=True)
    return work / "build"


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, env={}, **options)


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [((), ()), ((0, 3), (1, 1)), ((9_000_001,), (70_000,)), ((2, 3, 2100, 2100), (1, 2, 512, 512))],
)
def test_cat_array_prints_the_values(examples, path, shape, chunks):
    values = np.arange(np.prod(shape, dtype=int)).astype("u2").reshape(shape)
    pyshard.create_array(path, shape=shape, dtype=">u2", chunks=chunks, compressors=None)[...] = (
        values
    )
    result = run(examples / "cat_array", path)
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout == values.tobytes()


def test_cat_array_names_the_cause(examples, path):
    pyshard.create_array(path, shape=3, dtype=str)
    for where, cause in [(path, b"data type string"), (path / "none", b"No such file")]:
        result = run(examples / "cat_array", where)
        assert (result.returncode, result.stdout) == (1, b"") and cause in result.stderr


@pytest.mark.parametrize(("count", "extra"), [(0, b""), (150, b""), (3, b"half")])
def test_peers_read_what_stream_frames_wrote(examples, path, rng, count, extra):
    frames = rng.integers(0, 999, (count, 130, 50), "u2")
    result = run(examples / "stream_frames", path, 130, 50, input=frames.tobytes() + extra)
    assert result.returncode == bool(extra) and (b"within a frame" in result.stderr) == bool(extra)
    assert run(examples / "stream_frames", path, 1, 1, input=b"ab").returncode == 1
    assert_peers_read(path, frames)
    assert zarr.open_array(path).shards


def test_a_killed_stream_leaves_whole_frames(examples, place, rng):
    frames = rng.integers(1, 999, (400, 140, 140), "u2")
    for attempt in range(4):
        path = place.folder / str(attempt)
        command = [examples / "stream_frames", path, "140", "140"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as child:
            sent = int(rng.integers(70, 400))
            for frame in frames[:sent]:
                os.write(child.stdin.fileno(), frame.tobytes())
            time.sleep(rng.random() * 0.004)
            child.kill()
        kept = zarr.open_array(path, mode="r")[...]
        assert sent - 3 * 16 <= len(kept) <= sent and np.array_equal(kept, frames[: len(kept)])
        pyshard.open_array(path, mode="r+").append(frames[:1])
        assert np.array_equal(zarr.open_array(path)[...], [*kept, frames[0]])
