"""Pyramids against tensorstore's downsampling, and conversion against every peer's copy."""

import functools
import itertools
import json
import shutil
import subprocess
import sys

import libraries
import numpy as np
import pytest
import tensorstore as ts
import workloads

import pyshard

LEVELS = 4  # below the full one, down to a single chunk


def remover(path):
    return lambda: shutil.rmtree(path, ignore_errors=True)


def labels(shape):
    """Cells of about 24 voxels, with wavy borders and random 32-bit ids."""
    rng = np.random.default_rng(0)
    ids = rng.integers(1, 2**32, (32, 32, 32), "uint32")
    y, x = np.ogrid[: shape[1], : shape[2]]
    result = np.empty(shape, "uint32")
    for z in range(shape[0]):
        warped = (z + 9 * np.sin(x / 17), y + 9 * np.sin(z / 13), x + 9 * np.sin(y / 11))
        result[z] = ids[tuple((each // 24).astype(int) % 32 for each in warped)]
    return result


def level_metadata(dtype, length):
    """That of `em`, with one shard for the level."""
    grid = {"name": "regular", "configuration": {"chunk_shape": [length] * 3}}
    changes = {"shape": [length] * 3, "data_type": dtype, "chunk_grid": grid}
    return workloads.metadata("em") | changes


@pytest.fixture(scope="module")
def volumes(stored, tmp_path_factory):
    path = tmp_path_factory.mktemp("labels")
    array = workloads.open_tensorstore(path, metadata=level_metadata("uint32", 512))
    array.write(labels((512,) * 3)).result()
    yield {"mean": stored("em"), "mode": path}
    shutil.rmtree(path)


def pyramid_by_tensorstore(source, root, method):
    fine = workloads.open_tensorstore(source)
    for level in range(1, LEVELS + 1):
        metadata = level_metadata(fine.dtype.name, 512 >> level)
        coarse = workloads.open_tensorstore(root / str(level), metadata=metadata)
        coarse.write(ts.downsample(fine, [2, 2, 2], method)).result()
        fine = coarse


def pyramid_by_pyshard(source, root, method):
    for level in range(1, LEVELS + 1):
        source = pyshard.downsample(source, root / str(level), 2, method, progress=False)


@pytest.mark.parametrize(("method", "name"), [("mean", "em"), ("mode", "uint32 labels")])
@pytest.mark.parametrize("library", ["tensorstore", "pyshard"])
@pytest.mark.turns(5)
def test_pyramid(measure, volumes, scratch, library, method, name):
    build = pyramid_by_pyshard if library == "pyshard" else pyramid_by_tensorstore
    root, expected = scratch / "levels", scratch / "expected"
    run = functools.partial(build, volumes[method], root, method)
    measure(f"{method} pyramid, {name}", library, run, target=2, rounds=5, setup=remover(root))
    if library == "pyshard":
        pyramid_by_tensorstore(volumes[method], expected, method)
        assert workloads.stored_bytes(root) <= 1.05 * workloads.stored_bytes(expected)
        for level in map(str, range(1, LEVELS + 1)):
            pair = (workloads.open_tensorstore(each / level) for each in (root, expected))
            assert np.array_equal(*(each.read().result() for each in pair))


def create_v2(path, values):
    compressor = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1}
    metadata = {"shape": values.shape, "chunks": [64] * 3, "dtype": "<u2", "fill_value": 0}
    array = workloads.open_tensorstore(path, metadata=metadata | {"compressor": compressor})
    array.write(values).result()
    return path


@pytest.fixture(scope="module")
def unsharded(tmp_path_factory):
    """The values and chunks of `blosc`, in Zarr v2."""
    path = create_v2(tmp_path_factory.mktemp("v2"), workloads.values("blosc"))
    yield path
    shutil.rmtree(path)


def copy_by_peer(library, source, target, like):
    """Shard by shard, as bounded memory demands. tensorstore does that by itself."""
    made = workloads.open_tensorstore(target, metadata=workloads.metadata(like))
    if library == "tensorstore":
        made.write(workloads.open_tensorstore(source)).result()
        return
    old, new = (libraries.open_with(library, path) for path in (source, target))
    for key in itertools.product([slice(0, 256), slice(256, 512)], repeat=3):
        new.write(key, old.read(key))


@pytest.mark.parametrize("library", [*libraries.PEERS, "pyshard", "(cp -r)"])
@pytest.mark.parametrize(
    ("row", "like", "target"),
    [("pack v2 Blosc into shards", "blosc", 2), ("recompress v2 Blosc to zstd shards", "ramp", 1)],
)
@pytest.mark.turns(3)
def test_convert(measure, unsharded, scratch, library, row, like, target):
    result = scratch / "result"
    if library == "pyshard":
        options = {"compressors": workloads.ZSTD} if like == "ramp" else {}
        run = functools.partial(pyshard.convert, shards=256, progress=False, **options)
    elif library == "(cp -r)":
        run = lambda *paths: subprocess.run(["cp", "-r", *paths], check=True)  # noqa: E731
    else:
        run = functools.partial(copy_by_peer, library, like=like)
    measure(
        row, library, lambda: run(unsharded, result), target=target, rounds=5, setup=remover(result)
    )
    found = workloads.open_tensorstore(result).read().result()
    assert np.array_equal(found, workloads.values("blosc"))
    if library == "pyshard":
        copy_by_peer("tensorstore", unsharded, scratch / "peer", like)
        assert workloads.stored_bytes(result) <= 1.05 * workloads.stored_bytes(scratch / "peer")


PEAK = """
import sys, pyshard
source, target = sys.argv[1:]
pyshard.{job}
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


@pytest.fixture(scope="module")
def tenfold(unsharded, tmp_path_factory):
    """An array that links to the chunks of the v2 one ten times over."""
    path = tmp_path_factory.mktemp("tenfold")
    document = json.loads((unsharded / ".zarray").read_text())
    (path / ".zarray").write_text(json.dumps(document | {"shape": [5120, 512, 512]}))
    for z, y, x in np.ndindex(80, 8, 8):
        (path / f"{z}.{y}.{x}").hardlink_to(unsharded / f"{z % 8}.{y}.{x}")
    yield path
    shutil.rmtree(path)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    ("name", "job"),
    [
        ("pack", "convert(source, target, shards=256)"),
        ("pack into one shard", "convert(source, target, shards='4GB')"),
        ("recompress", "convert(source, target, 32, 256, 'blosc')"),
        ("downsample", "downsample(source, target, 2)"),
    ],
)
def test_peak_memory(measure, unsharded, tenfold, scratch, name, job):
    def peak(source):
        command = [sys.executable, "-c", PEAK.format(job=job), source, scratch / source.name]
        return int(subprocess.check_output(command)) / 1024

    small = peak(unsharded)
    row = f"peak memory, {name}"
    large = measure(row, "(2.5 GiB)", lambda: peak(tenfold), rounds=1, warmup=0)
    measure.note(f"peak {large:.0f} MiB; for a tenth of the data, {small:.0f} MiB")
    assert large <= 1.15 * small
