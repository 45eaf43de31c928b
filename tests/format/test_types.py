"""Strings, times, records and numcodecs' codecs."""

import json
import os
import pickle
import subprocess
import sys

import numcodecs
import numpy as np
import pytest
import zarr
from peers import assert_same, edit_json, read_zarr

import pyshard
from pyshard._native import system

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

WORDS = ["", "a", "ünï", "longer text", "", "", "", "", "x", "yz"]
SAMPLES = {
    "string": (str, np.array(WORDS, "T")),
    "bytes": (bytes, np.array([word.encode() + b"\0" * len(word) for word in WORDS], object)),
    "fixed string": (None, np.array(WORDS)),
    "big-endian string": (None, np.array(WORDS, ">U11")),
    "fixed bytes": (None, np.array([word.encode() for word in WORDS])),
    "datetime": (None, np.array([0, "NaT", *range(8)], "M8[10ms]")),
    "timedelta": (None, np.arange(10).astype("m8[h]")),
}


@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {"shards": None}, {"shards": (8,)}])
@pytest.mark.parametrize("name", SAMPLES)
def test_each_type_round_trips_with_zarr_python(path, name, layout):
    dtype, data = SAMPLES[name]
    array = pyshard.create_array(path, dtype=dtype, data=data, chunks=(4,), **layout)
    expected = data.copy()
    with array.batch():
        array[[9, 1]] = expected[[9, 1]] = data[2:4]
        array[5:7] = expected[5:7] = data[1]
        assert array[::-1].tolist() == expected[::-1].tolist()
    assert read_zarr(path).tolist() == expected.tolist()
    zarr.open_array(str(path), mode="r+")[:] = data[::-1]
    array = pickle.loads(pickle.dumps(pyshard.open_array(path, mode="r+")))
    assert array[:].tolist() == data[::-1].tolist()
    assert array.verify() == []
    array.resize(3)
    array.resize(10)
    assert array[3:].tolist() == np.full(7, array.fill_value, array.dtype).tolist()


def test_structured_types_in_v2(path):
    data = np.zeros(9, [("id", ">u2"), ("at", "<f8"), ("name", "S3")])
    data["id"], data["at"], data["name"] = range(9), 0.5, b"ab"
    array = pyshard.create_array(
        path, data=data, chunks=(4,), zarr_format=2, fill_value=(7, 1, b"z")
    )
    array.resize(10)
    assert read_zarr(path).tolist() == [*data.tolist(), (7, 1.0, b"z")]
    assert pyshard.convert(path, path.parent / "v3")[...].tolist() == array[...].tolist()
    with pytest.raises(ValueError, match="zarr_format=2"):
        pyshard.create_array(pyshard.MemoryStore(), (2,), [("pair", "f4", 2)])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "codecs",
    [
        {"filters": [numcodecs.Delta("<i4", "<i2")], "compressors": numcodecs.Zlib()},
        {"filters": [numcodecs.Shuffle(4)], "compressors": numcodecs.LZMA()},
        {"compressors": numcodecs.BZ2()},
    ],
)
def test_v2_filters_and_compressors(path, rng, codecs, order):
    data = rng.integers(0, 999, (20, 30), "i4")
    zarr.create_array(str(path), data=data, chunks=(8, 7), zarr_format=2, order=order, **codecs)
    array = pyshard.open_array(path, mode="r+")
    array[3:18:2, 4:] = data[3:18:2, 4:] = 5
    assert_same(array[...], data)
    assert_same(read_zarr(path), data)


@pytest.mark.parametrize(
    "second",  # not both: zarr-python 3.1 misreads its own delta of a transpose
    [
        {"name": "transpose", "configuration": {"order": [1, 0]}},
        {"name": "numcodecs.delta", "configuration": {"dtype": "int16"}},
    ],
)
def test_numcodecs_inside_shards(path, rng, second):
    data = rng.integers(0, 999, (20, 30), "i4")
    types = {"encode_dtype": "i2", "decode_dtype": "i4"}
    filters = [{"name": "numcodecs.astype", "configuration": types}, second]
    compressors = [{"name": "numcodecs.bz2", "configuration": {}}, {"name": "crc32c"}]
    zarr.create_array(
        str(path),
        data=data,
        chunks=(4, 6),
        shards=(8, 18),
        filters=filters,
        compressors=compressors,
    )
    array = pyshard.open_array(path, mode="r+")
    array[3:9, 4:] = data[3:9, 4:] = 5
    assert_same(array[...], data)
    assert_same(read_zarr(path), data)


def test_what_is_refused_is_named(path):
    pyshard.create_array(path / "2", (4,), "u1", zarr_format=2)
    edit_json(path / "2/.zarray", dtype="|O", filters=[{"id": "pickle"}])
    with pytest.raises(pyshard.UnsupportedError, match="'pickle' is refused"):
        pyshard.open(path / "2")
    pyshard.create_array(path / "3", (4,), "u1")
    edit_json(path / "3/zarr.json", chunk_grid={"name": "hexagonal", "configuration": {}})
    with pytest.raises(pyshard.UnsupportedError, match="unknown chunk grid 'hexagonal'"):
        pyshard.open(path / "3")


NOWHERE = {"endpoint": "http://127.0.0.1:1", "account_name": "dummy", "account_key": "ZHVtbXk="}


def run_without(modules, program, *arguments):
    prelude = f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n"
    command = [sys.executable, "-c", prelude + program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("module", "call", "extra"),
    [
        ("numcodecs", "create_array(pyshard.MemoryStore(), (1,), str)", "codecs"),
        ("ml_dtypes", "create_array(pyshard.MemoryStore(), (1,), 'int4')", "ml-dtypes"),
        ("obstore", f"open('az://bucket/a', storage_options={NOWHERE})", "remote"),
    ],
)
def test_a_missing_extra_says_what_to_install(module, call, extra):
    result = run_without([module], f"import pyshard; pyshard.{call}")
    assert f"'{extra}' extra, or pip install {module}" in result.stderr


ROUND_TRIP = """
import json, numpy, pyshard
for name in ("zstd", "gzip", "lz4"):
    array = pyshard.create_array(pyshard.MemoryStore(), data=numpy.arange(999), compressors=name)
    assert array[:].sum() == 498501
print(json.dumps(pyshard._native.providers()))
"""


def test_compressors_come_from_the_wheels_or_else_the_system():
    result = run_without([], ROUND_TRIP)
    assert all("site-packages" in each for each in json.loads(result.stdout).values())
    result = run_without(["zstandard", "lz4", "deflate"], ROUND_TRIP)
    assert all(each.startswith("lib") for each in json.loads(result.stdout).values())


@pytest.mark.skipif(not system.IS_X86_64_LINUX, reason="only there is it faster")
@pytest.mark.parametrize(("version", "is_used"), [(None, True), (10408, False), (10507, False)])
def test_the_systems_zstd_decodes_if_it_is_recent_and_works(tmp_path, version, is_used):
    program = ROUND_TRIP
    if version:
        source = f"""
            unsigned ZSTD_versionNumber(void) {{ return {version}; }}
            void *ZSTD_createDCtx(void) {{ if ({version} < 10500) __builtin_trap(); return ""; }}
            long ZSTD_freeDCtx(void) {{ return 0; }}
            long ZSTD_decompressDCtx(void) {{ return -1; }}"""
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libzstd.so.1"]
        subprocess.run(command, input=source, text=True, check=True)
        # Not by LD_LIBRARY_PATH, which a conda Python's own search path overrides.
        file = os.fsencode(command[-1])
        program = f"import pyshard; pyshard._native.libraries._SYSTEM_ZSTD = {file}{program}"
    provider = json.loads(run_without([], program).stdout)["zstd"]
    assert ("libzstd.so.1 to decode" in provider) == is_used
    assert "site-packages" in provider


def test_a_library_in_the_global_scope_is_preferred(monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", "libzstd.so.1")
    assert json.loads(run_without([], ROUND_TRIP).stdout)["zstd"].startswith("global scope (1.")


def test_with_no_provider_the_package_is_named(tmp_path, monkeypatch):
    (tmp_path / "libdeflate.so.0").write_text("not a library")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert "pip install deflate" in run_without(["deflate"], ROUND_TRIP).stderr
