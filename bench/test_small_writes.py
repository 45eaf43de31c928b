"""Small writes, as means over a run that is long enough for pyshard to pay for compaction."""

import itertools
import os
import shutil

import keys
import numpy as np
import pytest
import wkw
import workloads
from libraries import PEERS, open_with

import pyshard


def patches(name, kind):
    """Selections, with new values that compress like the old ones."""
    workload = workloads.WORKLOADS[name]
    selections = keys.of_kind(kind, workload)
    shape = [each.stop - each.start for each in next(selections)]
    pool = [workloads.noise(shape, workload.dtype, seed) for seed in range(1, 17)]
    return zip(selections, itertools.cycle(pool))


def copy_of(source, scratch):
    shutil.copytree(source, scratch / "a")
    os.sync()
    return scratch / "a"


def overwrite(measure, row, name, kind, library, path, rounds, target, durable=False):
    array = open_with(library, path, durable=durable, small_writes=True)
    work, done = patches(name, kind), []

    def next_patch():
        done.append(next(work))
        return done[-1], {}

    measure(row, library, array.write, setup=next_patch, rounds=rounds, mean=True, target=target)
    expected = workloads.values(name).copy()
    for key, value in done:
        expected[key] = value
    assert np.array_equal(workloads.open_tensorstore(path).read().result(), expected)


@pytest.mark.parametrize("library", ["pyshard", *PEERS])
@pytest.mark.parametrize(
    ("name", "kind", "target", "ours", "theirs"),
    [
        ("em", "chunk", 70, 3500, 8),
        ("em1024", "chunk", 250, 3500, 2),
        ("blosc", "chunk", 7, 1500, 30),
        ("em", "40^3 box", 35, 1000, 8),
    ],
)
@pytest.mark.turns(3)
def test_overwrite(measure, stored, scratch, name, kind, target, ours, theirs, library):
    path, rounds = copy_of(stored(name), scratch), ours if library == "pyshard" else theirs
    overwrite(
        measure, f"overwrite a random {kind}, {name}", name, kind, library, path, rounds, target
    )


@pytest.mark.parametrize("library", ["pyshard", *PEERS])
@pytest.mark.turns(5)
def test_first_chunks_of_an_empty_shard(measure, scratch, library):
    path = workloads.create("em", scratch / "a", filled=False)
    array = open_with(library, path, small_writes=True)
    work = list(itertools.islice(patches("em", "chunk"), 100))
    queue = iter(work)
    os.sync()
    measure(
        "first 100 random chunks of an empty shard, em",
        library,
        array.write,
        setup=lambda: (next(queue), {}),
        rounds=100,
        warmup=0,
        mean=True,
        target=2,
    )
    expected = np.zeros_like(workloads.values("em"))
    for key, value in work:
        expected[key] = value
    assert np.array_equal(workloads.open_tensorstore(path).read().result(), expected)


@pytest.mark.parametrize("library", ["pyshard in zarr", "zarr", "zarr fused", "zarrs"])
def test_overwrite_through_zarr(measure, stored, scratch, library):
    row = "zarr-python pipelines: overwrite a chunk, em"
    rounds = 3500 if library.startswith("pyshard") else 8
    overwrite(measure, row, "em", "chunk", library, copy_of(stored("em"), scratch), rounds, 50)


@pytest.mark.parametrize(("library", "rounds"), [("pyshard", 2500), ("tensorstore", 8)])
def test_durable(measure, stored, scratch, library, rounds):
    row, path = "overwrite a random chunk with fsync, em", copy_of(stored("em"), scratch)
    overwrite(measure, row, "em", "chunk", library, path, rounds, None, durable=True)


@pytest.mark.parametrize("library", ["pyshard", *PEERS])
@pytest.mark.parametrize(
    ("name", "kind", "rounds"), [("em", "chunk", 12), ("small-v2", "40^3 box", 40)]
)
def test_rewrite(measure, stored, scratch, name, kind, rounds, library):
    """Where we cannot append, we sync the old data that a new file carries along. No peer does."""
    path, work = copy_of(stored(name), scratch), patches(name, kind)
    if library == "pyshard":
        write = pyshard.open_array(path, "r+", write_strategy="rewrite").__setitem__
    else:
        write = open_with(library, path).write
    row = f"overwrite a random {kind} by rewriting, {name}"
    measure(row, library, write, setup=lambda: (next(work), {}), rounds=rounds, mean=True)


@pytest.mark.parametrize("library", ["pyshard", "WKW, raw"])
def test_batch(measure, stored, scratch, library):
    row, data = "overwrite 1,000 chunks in a batch, em", workloads.values("em").copy()
    work = list(itertools.islice(patches("em", "chunk"), 1000))
    if library == "pyshard":
        array = pyshard.open_array(copy_of(stored("em"), scratch), mode="r+")

        def run():
            with array.batch():
                for key, value in work:
                    array[key] = value

        measure(row, library, run, rounds=12, mean=True)
        result = array[...]
    else:  # transposed, so that WKW gets the Fortran order that it stores
        header = wkw.Header(np.uint8, block_len=32, file_len=16)
        with wkw.Dataset.create(str(scratch / "wkw"), header) as dataset:
            dataset.write((0, 0, 0), data.T)

            def run():
                for key, value in work:
                    dataset.write([each.start for each in key[::-1]], value.T)

            measure(row, library, run, rounds=12, mean=True)
            result = dataset.read((0, 0, 0), data.shape)[0].T
    for key, value in work:
        data[key] = value
    assert np.array_equal(result, data)
