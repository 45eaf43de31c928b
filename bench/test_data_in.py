"""Frames from a camera, beside acquire-zarr, and rechunking them, beside the array libraries."""

import shutil
import subprocess
import sys

import acquire_zarr as acquire
import camera
import libraries
import numpy as np
import pytest
import workloads

import pyshard
from pyshard import ome

COUNT, SIDE, CHUNK, SHARD = 192, 1024, 64, (128, 1024, 1024)
STREAMS = {"compressed": 2, "raw": 1.3, "with two lower levels": 2.5}


def remover(path):
    return lambda: shutil.rmtree(path, ignore_errors=True)


def stream_by_acquire(path, kind):
    first = COUNT if "levels" in kind else 0  # with levels, it crashes on an axis that has no end
    dimensions = [
        acquire.Dimension(
            name=name,
            kind=acquire.DimensionType.SPACE,
            array_size_px=length,
            chunk_size_px=CHUNK,
            shard_size_chunks=shard // CHUNK,
        )
        for name, length, shard in zip("zyx", (first, SIDE, SIDE), SHARD, strict=True)
    ]
    array = acquire.ArraySettings(dimensions=dimensions, data_type=np.uint16)
    if kind != "raw":
        array.compression = acquire.CompressionSettings(
            compressor=acquire.Compressor.BLOSC1,
            codec=acquire.CompressionCodec.BLOSC_ZSTD,
            level=1,
            shuffle=1,
        )
    if "levels" in kind:
        array.downsampling_method, array.max_levels = acquire.DownsamplingMethod.MEAN, 2
    stream = acquire.ZarrStream(acquire.StreamSettings(store_path=str(path), arrays=[array]))
    for frame in camera.frames(COUNT):
        stream.append(frame)
    stream.close()


def stream_by_pyshard(path, kind):
    layout = dict(chunks=CHUNK, shards=SHARD, compressors=None if kind == "raw" else camera.CODEC)
    if "levels" in kind:
        target = ome.create_image(path, (0, SIDE, SIDE), "uint16", axes="zyx", levels=3, **layout)
    else:
        target = pyshard.create_array(path, (0, SIDE, SIDE), "uint16", **layout)
    with target.stream() as stream:
        for frame in camera.frames(COUNT):
            stream.write(frame)


@pytest.mark.parametrize("library", ["acquire-zarr", "pyshard"])
@pytest.mark.parametrize("kind", STREAMS)
@pytest.mark.turns(3)
def test_stream(measure, scratch, library, kind):
    stream = stream_by_pyshard if library == "pyshard" else stream_by_acquire
    path, frames = scratch / "stream", camera.frames(COUNT)
    row = f"stream camera frames, {kind}"
    measure(
        row,
        library,
        lambda: stream(path, kind),
        target=STREAMS[kind],
        rounds=3,
        setup=remover(path),
    )
    if "levels" in kind:
        assert workloads.open_tensorstore(path / "2").shape == (COUNT // 4, SIDE // 4, SIDE // 4)
        assert not (path / "3").exists()
        path /= "0"
    assert np.array_equal(workloads.open_tensorstore(path).read().result(), frames)


SERIES = dict(chunks=(COUNT, 32, 32), shards=(COUNT, 256, 256), compressors=camera.CODEC)
MEMORY = 96 << 20


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    path = tmp_path_factory.mktemp("maps")
    layout = dict(chunks=(1, SIDE, SIDE), shards=None, compressors=camera.CODEC)
    pyshard.create_array(path, data=camera.frames(COUNT), **layout)
    yield path
    shutil.rmtree(path)


def rechunk_by_peer(library, source, target):
    """It holds the whole array, and so decodes each chunk once."""
    pyshard.create_array(target, (COUNT, SIDE, SIDE), "uint16", **SERIES)
    old, new = (libraries.open_with(library, path) for path in (source, target))
    everything = (slice(None),) * 3
    new.write(everything, old.read(everything))


GROWTH = """
import sys, pyshard
def peak():
    return int(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
convert, before = pyshard.convert, peak()
convert(*sys.argv[1:], memory={memory}, **{options})
print(before, peak())
"""


@pytest.mark.parametrize("library", [*libraries.PEERS, "pyshard"])
@pytest.mark.turns(3)
def test_rechunk(measure, maps, scratch, library):
    def run():
        if library == "pyshard":
            pyshard.convert(maps, scratch / "series", memory=MEMORY, progress=False, **SERIES)
        else:
            rechunk_by_peer(library, maps, scratch / "series")

    row = "rechunk frames to time series, in a quarter of the memory"
    measure(row, library, run, target=1, rounds=3, setup=remover(scratch / "series"))
    found = workloads.open_tensorstore(scratch / "series").read().result()
    assert np.array_equal(found, camera.frames(COUNT))
    if library == "pyshard" and sys.platform == "linux":
        program = GROWTH.format(memory=MEMORY, options=SERIES)
        output = subprocess.check_output([sys.executable, "-c", program, maps, scratch / "again"])
        before, peak = (int(each) / 1024 for each in output.split())
        measure.note(f"the process peaks at {peak:.0f} MiB, and began with {before:.0f}")
        assert peak <= 1.15 * MEMORY / 2**20
