"""Whole and partial reads, and whole writes, on the local disk."""

import shutil

import keys
import numpy as np
import pytest
import workloads
from libraries import PEERS, PIPELINES, open_with

READ_ALL = {"ramp": 1.4, "em": 1.6, "raw": 2, "blosc": 1.2, "gzip": 1.1}
WRITE_ALL = {"ramp": 1, "em": 1.3, "blosc": 1}
LEVEL = {"transposed": 1, "small-v2": 1}
IN_ZARR = ["pyshard in zarr", "zarr fused", "zarrs"]

every_library = pytest.mark.parametrize("library", ["pyshard", *PEERS])


def read_all(measure, row, name, library, path, target):
    array = open_with(library, path)
    result = measure(row, library, lambda: array.read(keys.ALL), target=target)
    assert np.array_equal(result, workloads.values(name))


def write_all(measure, row, name, library, path, reference, target):
    data = workloads.values(name)

    def new_array():
        shutil.rmtree(path, ignore_errors=True)
        return (open_with(library, workloads.create(name, path, filled=False)),), {}

    measure(row, library, lambda a: a.write(keys.ALL, data), setup=new_array, target=target)
    assert np.array_equal(workloads.open_tensorstore(path).read().result(), data)
    if library.startswith("pyshard"):
        ratio = workloads.stored_bytes(path) / workloads.stored_bytes(reference)
        measure.note(f"{ratio:.3f} of tensorstore's bytes")
        assert ratio <= 1.05


@every_library
@pytest.mark.parametrize(("name", "target"), (READ_ALL | LEVEL).items())
@pytest.mark.turns(5)
def test_read_all(measure, stored, name, target, library):
    read_all(measure, f"read all, {name}", name, library, stored(name), target)


@every_library
@pytest.mark.parametrize(
    ("kind", "target", "rounds"),
    [("chunk", 1.5, 20000), ("100^3 box", 1.3, 800), ("plane", 1, 200)],
)
@pytest.mark.turns(5)
def test_read_part(measure, stored, kind, target, rounds, library):
    array = open_with(library, stored("em"))
    selections = keys.of_kind(kind, workloads.WORKLOADS["em"])
    if library in PIPELINES:  # many times slower; every library is timed for a second or more
        rounds //= 10
    key, result = measure(
        f"read a random {kind}, em",
        library,
        lambda key: (key, array.read(key)),
        setup=lambda: ((next(selections),), {}),
        rounds=rounds,
        target=target,
    )
    assert np.array_equal(result, workloads.values("em")[key])


@pytest.mark.parametrize("library", ["pyshard", "tensorstore", "zarr", "zarr fused"])
@pytest.mark.parametrize("count", [1000, 1000000])
def test_read_points(measure, stored, count, library):
    array = open_with(library, stored("em"))
    points = tuple(np.random.default_rng(1).integers(0, 512, (3, count)))
    row = f"read {count:,} random points, em"
    result = measure(row, library, lambda: array.points(points), target=1, rounds=3)
    assert np.array_equal(result, workloads.values("em")[points])


@every_library
@pytest.mark.parametrize(("name", "target"), (WRITE_ALL | LEVEL).items())
@pytest.mark.turns(5)
def test_write_all(measure, stored, scratch, name, target, library):
    write_all(measure, f"write all, {name}", name, library, scratch / "a", stored(name), target)


@pytest.mark.parametrize("library", IN_ZARR)
@pytest.mark.parametrize("name", WRITE_ALL)
def test_pipeline_read_all(measure, stored, name, library):
    read_all(measure, f"zarr-python pipelines: read all, {name}", name, library, stored(name), 1)


@pytest.mark.parametrize("library", IN_ZARR)
@pytest.mark.parametrize("name", WRITE_ALL)
def test_pipeline_write_all(measure, stored, scratch, name, library):
    row = f"zarr-python pipelines: write all, {name}"
    write_all(measure, row, name, library, scratch / "a", stored(name), 1)
