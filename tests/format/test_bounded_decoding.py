"""A small chunk cannot ask for much memory or time, whichever codec decodes it and wherever."""

import bz2
import json
import lzma
import subprocess
import sys
import zlib

import msgpack
import numcodecs
import numpy as np
import pytest
import zstandard
from by_hand import BYTES, put, v2_array, v3_array

import pyshard

MIB = 1 << 20
FOUR = np.arange(4, dtype="u1")
SHUFFLE = {"id": "shuffle", "elementsize": 1}

UNDER_A_CAP = """
import pathlib, resource, sys, numcodecs, pyshard
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for folder in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        print(folder.name, pyshard.open(folder, threads=1)[0])
    except pyshard.PyshardError as error:
        print(folder.name, str(error).rpartition(folder.name)[2])
"""


def test_bombs_are_refused_under_a_cap(tmp_path):
    def v2(name, stored, *filters):
        v2_array(tmp_path / name, FOUR, encode=lambda _: stored, filters=[*filters, SHUFFLE])

    def v3(name, stored, data_type, *chain):
        v3_array(tmp_path / name, [1], data_type, stored, chain, "" if data_type == "string" else 0)

    zstd, bzip = zstandard.compress(bytes(16 * MIB)) * 60, bz2.compress(bytes(4 * MIB)) * 240
    v2("zstd", zstd, {"id": "zstd"})
    v2("gzip", zlib.compress(bytes(4 * MIB), wbits=31) * 200, {"id": "gzip"})
    v2("zlib", zlib.compress(bytes(4 * MIB)), {"id": "zlib"})
    v2("lz4", (2000 * MIB).to_bytes(4, "little") + bytes(9), {"id": "lz4"})
    v2("blosc", numcodecs.Blosc().encode(bytes(4 * MIB)), {"id": "blosc"})
    v2("bz2", bzip, {"id": "bz2"})
    v2("lzma", lzma.compress(bytes(4 * MIB), preset=0) * 240, {"id": "lzma"})
    v2("json", json.dumps([0, "<f8", [10**5, 10**5]]).encode(), {"id": "json2"})
    v2("json-text", json.dumps(["a", "U", [10**5, 10**5]]).encode(), {"id": "json2"})
    v2("msgpack", msgpack.packb([0, "<f8", [10**5, 10**5]]), {"id": "msgpack2"})
    v2("cast", bytes(9999), {"id": "astype", "encode_dtype": "u1", "decode_dtype": "S999999"})
    v2("bits", bytes(MIB), *[{"id": "packbits"}] * 9)
    v2("many", bytes(4), *[SHUFFLE] * 99)
    if "zfpy" in numcodecs.registry.codec_registry:
        stream = bytearray(numcodecs.ZFPY().encode(np.zeros(4, "f4")))
        stream[8] = 0xFF
        v2("zfpy", bytes(stream), {"id": "zfpy"})
    wide = {"encode_dtype": "S999999999", "decode_dtype": "u1"}
    v3("wide", b"", "uint8", {"name": "numcodecs.astype", "configuration": wide}, BYTES)

    header = np.array([1, 960 * MIB], "<u4").tobytes()
    string = zstandard.compress(header) + zstd
    v3("string", string, "string", "vlen-utf8", "zstd")
    v3("string-bz2", bz2.compress(header) + bzip, "string", "vlen-utf8", "numcodecs.bz2")
    padded = string + b"\x50\x2a\x4d\x18" + (20 * MIB).to_bytes(4, "little") + bytes(20 * MIB)
    v3("string-twice", zstandard.compress(padded), "string", "vlen-utf8", "zstd", "zstd")
    shard = {"chunk_shape": [1], "codecs": ["vlen-utf8"], "index_codecs": [BYTES]}
    v3("string-shard", zstd, "string", {"name": "sharding_indexed", "configuration": shard}, "zstd")

    command = [sys.executable, "-c", UNDER_A_CAP, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    lines = done.stdout.splitlines()
    assert len(lines) == len(list(tmp_path.iterdir())), done.stderr
    assert [each for each in lines if "limit" not in each and "more than" not in each] == []


@pytest.mark.parametrize("compressors", ["zstd", "numcodecs.bz2", ["lz4", "zstd"]])
def test_strings_that_could_not_be_read_are_not_stored(path, rng, monkeypatch, compressors):
    monkeypatch.setenv("PYSHARD_STRING_CHUNK_MIB", "0")
    array = pyshard.create_array(path, (1,), bytes, compressors=compressors)
    array[0] = kept = rng.bytes(500 if isinstance(compressors, list) else 50_000)
    with pytest.raises((pyshard.LimitError, ValueError), match="limit"):
        array[0] = bytes(50_000)
    assert array[0] == kept
    monkeypatch.delenv("PYSHARD_STRING_CHUNK_MIB")
    array[0] = bytes(50_000)
    assert array[0] == bytes(50_000)


def test_pcodec_is_bounded(path):
    pytest.importorskip("pcodec")
    codec = numcodecs.get_codec({"id": "pcodec"})
    values = np.arange(4, dtype="i8")
    v2_array(path, values, encode=lambda _: codec.encode(values), compressor=codec.get_config())
    assert pyshard.open(path)[:].tolist() == [0, 1, 2, 3]
    put(path / "0", codec.encode(np.zeros(MIB, "f4")))
    with pytest.raises(pyshard.CorruptDataError, match="limit"):
        pyshard.open(path)[0]


def test_the_chunk_lengths_of_a_huge_array_are_not_listed():
    array = pyshard.zeros((2**40, 5), chunks=(1, 2), shards=(4, 4))
    for name in "read_chunk_sizes", "write_chunk_sizes":
        with pytest.raises(pyshard.LimitError, match="limit of 4194304"):
            getattr(array, name)
    array.resize((5, 5))
    assert array.write_chunk_sizes == ((4, 1), (4, 1))
