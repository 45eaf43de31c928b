"""The one copy loads each chunk of its source about once, whatever the two grids are."""

import collections
import itertools
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import zarr
from failures import files_in, noise
from peers import assert_peers_read, open_tensorstore

import pyshard
from pyshard import ome


@pytest.mark.filterwarnings("ignore:a chunk of")
@pytest.mark.parametrize("seed", range(40))
def test_any_two_grids_in_any_memory(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 40, seed % 4 + 1) // (2 if seed % 4 == 3 else 1) + 1
    data = noise(*shape, dtype="i2")
    data[: shape[0] // 2 * (seed % 2)] = 0
    old, new = (
        np.where(rng.random(len(shape)) < 0.3, shape, rng.integers(1, 12, len(shape))) for _ in "ab"
    )
    source = pyshard.create_array(
        tmp_path / "a", data=data, chunks=old, shards=None if seed % 3 else "auto"
    )
    source.store.stats.reset()
    source[...]
    stored, shards, files = (
        source.store.stats.chunks_decoded,
        new * rng.integers(1, 4, len(shape)),
        [],
    )
    for memory, most in ((1 << 30, 1), (int(rng.integers(300, 9000)), 2)):
        source.store.stats.reset()
        options = dict(compressors="gzip", memory=memory, verify=False, overwrite=True)
        target = pyshard.convert(
            source, tmp_path / "b", new, shards if seed % 5 else None, **options
        )
        assert source.store.stats.chunks_decoded <= most * stored
        assert np.array_equal(target[...], data)
        files.append(
            {name: (tmp_path / "b" / name).read_bytes() for name in files_in(tmp_path / "b")}
        )
    assert files[0] == files[1]
    pyshard.convert(
        source,
        tmp_path / "b",
        new,
        shards if seed % 5 else None,
        "gzip",
        memory=memory,
        resume=True,
    )


class Counted:
    """Maps, each of which is loaded whole."""

    def __init__(self, data, fail_at=None):
        self.shape, self.dtype, self.chunks = data.shape, data.dtype, (1, *data.shape[1:])
        self.loads, self._data, self._fail_at = collections.Counter(), data, fail_at

    def __getitem__(self, key):
        self.loads.update(range(self.shape[0])[key[0]])
        if self._fail_at in self.loads:
            raise ConnectionError
        return self._data[key]


SERIES = dict(chunks=(48, 8, 8), shards=(48, 32, 32))


@pytest.mark.parametrize("memory", ["1GiB", "200KiB"])
def test_an_image_loads_each_plane_once(path, memory):
    stack = Counted(data := noise(48, 64, 64))
    ome.write_image(path, stack, axes="zyx", levels=2, memory=memory, **SERIES)
    assert set(stack.loads.values()) == {1}
    assert_peers_read(path / "0", data)


def test_nothing_spilled_is_left_after_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(ConnectionError):
        stack = Counted(noise(48, 64, 64), fail_at=40)
        ome.write_image(tmp_path / "a", stack, axes="zyx", memory="200KiB", **SERIES)
    assert list(tmp_path.iterdir()) == []


def test_a_spilled_job_resumes_with_the_shards_that_are_missing(tmp_path, monkeypatch):
    data = noise(48, 64, 64)
    source = pyshard.create_array(tmp_path / "a", data=data, chunks=(1, 64, 64), shards=None)
    commits, commit = itertools.count(), pyshard._native.Packer.commit
    monkeypatch.setattr(
        pyshard._native.Packer, "commit", lambda p: 1 / 0 if next(commits) == 2 else commit(p)
    )
    with pytest.raises(ZeroDivisionError):
        pyshard.convert(source, tmp_path / "b", memory="100KiB", **SERIES)
    target = pyshard.convert(source, tmp_path / "b", memory="100KiB", resume=True, **SERIES)
    assert target.store.stats.chunks_encoded == 2 * 16
    assert_peers_read(tmp_path / "b", data)


@pytest.mark.parametrize("kind", ["dask", "zarr", "tensorstore", "memmap", "pyshard"])
def test_lazy_data_of_other_libraries_is_stored(tmp_path, kind):
    data = noise(20, 30, dtype="i4")
    pyshard.create_array(tmp_path / "a", data=data, chunks=(1, 30), shards=None, fill_value=7)
    np.save(tmp_path / "a.npy", data)
    lazy = {
        "dask": lambda: da.from_array(data, (7, 9)),
        "zarr": lambda: zarr.open_array(tmp_path / "a"),
        "tensorstore": lambda: open_tensorstore(tmp_path / "a"),
        "memmap": lambda: np.load(tmp_path / "a.npy", mmap_mode="r"),
        "pyshard": lambda: pyshard.open_array(tmp_path / "a"),
    }[kind]()
    for dtype in ("i4", "f8"):
        pyshard.create_array(
            tmp_path / dtype, data=lazy, dtype=dtype, chunks=(20, 4), shards=(20, 8)
        )
        assert_peers_read(tmp_path / dtype, data.astype(dtype))


def test_a_sparse_array_with_another_fill_value_keeps_its_values(tmp_path):
    source = pyshard.create_array(tmp_path / "a", (4096, 4096), "u1", fill_value=7)
    assert (pyshard.create_array(tmp_path / "b", data=source)[::999, ::999] == 7).all()


PEAK = """
import sys, numpy, pyshard
class Lazy:
    shape, dtype = (600, 1024, 1024), numpy.dtype("u1")
    def __getitem__(self, key):
        return numpy.broadcast_to(numpy.uint8(1), self.shape)[key].copy()
{}
print(int(next(l for l in open("/proc/self/status") if "VmHWM" in l).split()[1]) >> 10)
"""
MAPS = "pyshard.create_array(sys.argv[1], data=Lazy(), chunks=(1, 1024, 1024), shards=None)"
RECHUNK = """
pyshard.convert(sys.argv[1], sys.argv[1] + "2", (600, 32, 32), (600, 256, 256), memory="96MiB")
""".strip()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_stays_bounded(path):
    peaks = [
        int(subprocess.check_output([sys.executable, "-c", PEAK.format(job), path]))
        for job in (MAPS, RECHUNK)
    ]
    assert peaks[0] < 150 and peaks[1] < 1.15 * 96
