"""The registered types and codecs, against other implementations and the registry's own rules."""

import hashlib
import json
import zlib
from pathlib import Path

import ml_dtypes
import numcodecs
import numpy as np
import pytest
import zarr
from by_hand import BYTES, document, needs_new_zarr, open_zarrs, put, read_zarrs, v3_array
from http_server import serve
from peers import assert_same, open_tensorstore, read_tensorstore, read_zarr
from randomness import codec

import pyshard
from pyshard.cli import main
from pyshard.format.codecs import cast_value
from pyshard.format.codecs.steps import Items
from pyshard.format.types import small_types

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

BIG = codec("bytes", endian="big")
GRID = np.arange(96).reshape(8, 12)
ROUNDINGS = ["nearest-even", "nearest-away", "towards-zero", "towards-positive", "towards-negative"]


def test_the_corpus_is_read_written_and_converted(corpus, tmp_path):
    entries = json.loads((corpus / "extensions/manifest.json").read_text())
    assert len(entries) == 36
    for number, entry in enumerate(entries):
        source, path = corpus / "extensions" / entry["path"], tmp_path / str(number)
        for file in filter(Path.is_file, source.rglob("*")):
            put(path / file.relative_to(source), file.read_bytes())
        array = pyshard.open_array(path, "r+")
        values = array[...]
        hashed = values if entry["hashed_as"] == "bytes" else values.astype("f8")
        assert hashlib.sha256(hashed.tobytes()).hexdigest() == entry["sha256"], entry["path"]
        array[3:9] = values[3:9] = values[11:17].copy()
        array.append(values[:5])
        expected = np.concatenate([values, values[:5]])
        assert_same(pyshard.open_array(path)[...], expected)
        assert_same(pyshard.convert(path, tmp_path / f"{number}b", verify=True)[...], expected)
        small = pyshard.downsample(path, tmp_path / f"{number}c", (2, 2), method="stride")
        assert_same(small[...], expected[::2, ::2])
        assert array.verify() == []
        assert main(["info", str(path), "--json"]) == 0
        if entry["path"].startswith("tensorstore"):
            assert_same(read_tensorstore(path).astype("f8"), expected.astype("f8"))


@pytest.mark.parametrize("name", sorted(small_types.NAMES))
@pytest.mark.parametrize("serializer", [BYTES, BIG, codec("packbits")], ids=["<", ">", "packbits"])
def test_zarrs_reads_every_small_type(path, name, serializer):
    array = pyshard.create_array(path, (7,), name, fill_value=1, serializer=serializer)
    part = small_types.component(array.dtype)
    count = 5 * array.dtype.itemsize // part.itemsize
    data = np.resize([1, 0, 0, 1] if "int" in name else [1, 2, 0.5, 4], count).astype(part)
    array[:5] = data.view(array.dtype)
    values = pyshard.open_array(path)[...]
    assert values[:5].tobytes() == data.tobytes()
    assert float(values[6:].view(part)[0]) == 1
    assert document(path)["data_type"] == name
    is_registered = "float8" not in name or serializer["name"] != "packbits"
    if is_registered and not name.endswith("e4m3fn"):
        assert read_zarrs(path, array.dtype).tobytes() == values.tobytes()


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    ("name", "value"), [("int4", -3), ("bfloat16", np.nan), ("float8_e5m2", -6)]
)
def test_tensorstore_reads_small_types_and_their_fill_values(path, name, value, zarr_format):
    array = pyshard.create_array(
        path, (4,), name, chunks=(2,), fill_value=value, zarr_format=zarr_format
    )
    array[:2] = [-2, 1]
    assert_same(read_tensorstore(path).astype("f4"), np.array([-2, 1, value, value], "f4"))
    half = pyshard.downsample(path, path.parent / "b", (2,), method="min")
    assert float(half[0]) == -2


@pytest.mark.parametrize(
    ("name", "value"), [("int4", 8), ("float4_e2m1fn", np.nan), ("float8_e4m3fn", 1e3)]
)
def test_a_fill_value_that_a_small_type_lacks(path, name, value):
    with pytest.raises(ValueError, match="does not fit"):
        pyshard.create_array(path, (4,), name, fill_value=value)


def test_unused_bits_are_ignored(path):
    v3_array(path, [3], "float4_e2m1fn", [0xF1, 0x81, 0x09])
    assert pyshard.open_array(path)[...].astype("f4").tolist() == [0.5, 0.5, -0.5]


@needs_new_zarr
def test_nested_records(path):
    dtype = np.dtype([("at", [("x", "<f4"), ("y", ">f4")]), ("t", "<M8[s]"), ("s", "<U2")])
    array = pyshard.create_array(path, (3,), dtype, fill_value=((np.inf, 2), 5, "a"))
    array[0] = ((3, 4), 6, "bc")
    assert document(path)["fill_value"] == {"at": {"x": "Infinity", "y": 2}, "t": 5, "s": "a"}
    expected = np.array([((3, 4), 6, "bc"), *[((np.inf, 2), 5, "a")] * 2], array.dtype)
    assert_same(array[...], expected)
    assert_same(read_zarr(path), expected)


def test_big_endian_records_under_the_earlier_name(path):
    stored = np.array([(1, 2.5, 1j), (3, 4.5, 2)], [("a", ">i2"), ("b", ">f8"), ("c", ">c8")])
    kind = codec("structured", fields=[["a", "int16"], ["b", "float64"], ["c", "complex64"]])
    v3_array(path, [2], kind, stored.tobytes(), [BIG], "AAc" + "A" * 21)
    array = pyshard.open_array(path, "r+")
    array.resize(3)
    array[0] = stored[0] = (5, 6, 7j)
    assert (path / "c/0").read_bytes() == stored.tobytes()
    assert array[...].tolist() == [*stored.tolist(), (7, 0, 0)]
    assert pyshard.convert(path, path.parent / "b")[...].tolist() == array[...].tolist()


def test_raw_bits(path):
    array = pyshard.create_array(path, (2,), "r24", fill_value=b"abc")
    array[0] = b"xyz"
    assert (document(path)["data_type"], document(path)["fill_value"]) == ("r24", [97, 98, 99])
    assert read_zarrs(path, "V3").tobytes() == b"xyzabc"


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("rule", [None, "clamp", "wrap"])
def test_casts_agree_with_zarr_pythons_library(rng, rounding, rule):
    theirs = pytest.importorskip("cast_value_rs").cast_array
    floats = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 127.5, 255.4, 0.1, -1e-50, 2**24 + 1, 1e-42]
    integers = [0, -1, 127, 128, -129, 65536, 2**24 + 1, 2**53 + 1, -(2**62) - 2**38, 2**63 - 1]
    sources = [np.array([*floats, np.nan, np.inf]), np.array(integers), rng.normal(0, 999, 20)]
    for target in ["int8", "uint8", "int32", "float32", "float64"][: 3 if rule == "wrap" else 5]:
        config = {"data_type": target, "rounding": rounding, "out_of_range": rule}
        for value in (np.array([each]) for source in sources for each in source):
            step = cast_value.cast_value(config, Items((1,), np.zeros((), value.dtype)))
            try:
                options = {"rounding_mode": rounding, "out_of_range_mode": rule}
                expected = theirs(value, target_dtype=target, **options)
            except ValueError:
                with pytest.raises(ValueError, match="does not fit"):
                    step.encode(value)
            else:
                assert step.encode(value).tobytes() == expected.tobytes(), (value, target)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float6_e3m2fn", "float8_e8m0fnu"])
def test_casts_to_small_floats_choose_the_right_neighbour(rng, name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    with np.errstate(invalid="ignore"):
        every = np.arange(1 << small_types.bits(dtype)).astype(f"u{dtype.itemsize}").view(dtype)
        every = np.unique(every.astype("f8")[np.isfinite(every.astype("f8"))])
    values = np.interp(rng.uniform(0, len(every) - 1, 500), np.arange(len(every)), every)
    above = np.searchsorted(every, values)
    for rounding, expected in (("positive", every[above]), ("negative", every[above - 1])):
        config = {"data_type": name, "rounding": f"towards-{rounding}"}
        step = cast_value.cast_value(config, Items((500,), np.ones(())))
        assert step.encode(values).astype("f8").tolist() == expected.tolist()


def test_floats_packed_into_integers(path):
    mapping = {"encode": [["NaN", 0]], "decode": [[0, "NaN"]]}
    filters = [
        codec("scale_offset", offset=-1, scale=8),
        codec("cast_value", data_type="uint16", scalar_map=mapping),
    ]
    options = {"shards": None, "compressors": None, "fill_value": np.nan}
    array = pyshard.create_array(path, (4,), "f4", filters=filters, **options)
    array[1:] = [-0.5, 0, 124]
    with pytest.raises(ValueError, match="c/0: .*does not fit uint16"):
        array[1] = -5
    assert np.frombuffer((path / "c/0").read_bytes(), "<u2").tolist() == [0, 4, 8, 1000]
    assert_same(array[...], np.array([np.nan, -0.5, 0, 124], "f4"))


@pytest.mark.parametrize(
    ("dtype", "bad"), [("i1", 70), ("u8", 2**63 + 9), ("int4", -7), ("f2", 6e4)]
)
def test_scale_offset_never_wraps_around(path, dtype, bad):
    filters = codec("scale_offset", offset=1, scale=2)
    array = pyshard.create_array(path, (2,), dtype, filters=filters, fill_value=1, shards=None)
    array[0] = 4
    with pytest.raises(ValueError, match="out of range"):
        array[1] = bad
    assert array[...].tolist() == [4, 1]


@pytest.mark.parametrize("dtype", ["u1", "u8", "i2", "f2", "f4", "f8"])
def test_bitround_stores_what_zarrs_does(tmp_path, rng, dtype):
    data = rng.uniform(0 if dtype[0] == "u" else -255, 256, 500).astype(dtype)
    for name in "ab":
        pyshard.create_array(tmp_path / name, (500,), dtype, filters=codec("bitround", keepbits=3))
    pyshard.open_array(tmp_path / "a", "r+")[...] = data
    open_zarrs(tmp_path / "b")[...] = data
    assert_same(pyshard.open_array(tmp_path / "a")[...], read_zarrs(tmp_path / "b", dtype))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("?", {"serializer": codec("packbits", padding_encoding="first_byte")}),
        ("i2", {"serializer": codec("packbits", last_bit=6, padding_encoding="last_byte")}),
        (
            "u2",
            {
                "filters": [
                    codec("reshape", shape=[[0], 2, -1]),
                    codec("transpose", order=[2, 0, 1]),
                ]
            },
        ),
        (
            "i4",
            {
                "filters": codec("reshape", shape=[[0, 1]]),
                "serializer": codec("sharding_indexed", chunk_shape=[5], codecs=[BYTES]),
            },
        ),
    ],
)
def test_zarrs_reads_what_is_packed_or_reshaped(path, dtype, options):
    data = ((GRID % 30 - 9) * 2).astype(dtype)
    array = pyshard.create_array(path, data=data, chunks=(5, 6), **options)
    assert_same(array[...], data)
    assert_same(read_zarrs(path, dtype), data)


def test_packbits_shifts_the_bits_back_and_extends_the_sign(path):
    options = {"shards": None, "compressors": None}
    serializer = codec("packbits", first_bit=1, last_bit=4)
    array = pyshard.create_array(
        path, data=[6, -2, 3], dtype="i2", serializer=serializer, **options
    )
    assert (path / "c/0").read_bytes() == bytes([0b1111_0011, 0b0001])
    assert array[...].tolist() == [6, -2, 2]


@needs_new_zarr
@pytest.mark.parametrize(
    "ahead",
    [
        codec("numcodecs.delta", dtype="int32"),
        codec("numcodecs.fixedscaleoffset", offset=5, scale=1, dtype="int32", astype="int16"),
        codec("numcodecs.astype", encode_dtype="int16", decode_dtype="int32"),
        codec("scale_offset", offset=5),
    ],
    ids=lambda each: each["name"],
)
def test_filters_ahead_of_shards(path, ahead):
    shards = codec("sharding_indexed", chunk_shape=[2, 2], codecs=[BYTES], index_codecs=[BYTES])
    v3_array(path, [8, 12], "int32", codecs=[ahead, shards])
    data = GRID.astype("i4")
    data[:2, :2], data[2:4, :2] = 0, 5  # absent chunks, on either side of the filter
    zarr.open_array(path)[...] = data
    array = pyshard.open_array(path, "r+")
    assert_same(array[...], data)
    array[4:, :4] = data[4:, :4] = np.repeat([[0, 5]], 2, axis=1)
    assert_same(read_zarr(path), data)


@pytest.mark.parametrize("location", ["start", "end"])
@pytest.mark.parametrize(
    "index",
    [
        [codec("transpose", order=[2, 1, 0]), BIG, codec("crc32c")],
        [BYTES, codec("crc32c"), codec("crc32c")],
    ],
)
def test_other_codecs_on_the_index(path, index, location):
    shards = codec("sharding_indexed", chunk_shape=[2, 4], codecs=[BYTES], index_codecs=index)
    shards["configuration"]["index_location"] = location
    data = GRID.astype("u2")
    v3_array(path, [8, 12], "uint16", codecs=[shards])
    open_tensorstore(path).write(data).result()
    array = pyshard.open_array(path, "r+")
    array[:2, :5] = data[:2, :5] = 0
    assert_same(read_tensorstore(path), data)
    with serve(path.parent) as server:
        assert_same(pyshard.open_array(f"{server.url}/a.zarr")[3:5], data[3:5])
    raw = bytearray((path / "c/0/0").read_bytes())
    raw[20 if location == "start" else -20] ^= 1
    (path / "c/0/0").write_bytes(raw)
    with pytest.raises(pyshard.CorruptDataError, match="c/0/0: shard index.*checksum"):
        array[...]


def test_a_conditional_codec_follows_each_chunks_header(path):
    listed = [codec("numcodecs.shuffle", elementsize=2), codec("numcodecs.zlib", level=1)]
    data = np.arange(300, 308, dtype="u2")
    v3_array(path, [8], "uint16", codecs=[BYTES, codec("conditional", codecs=listed)])
    array, shuffled = pyshard.open_array(path, "r+"), numcodecs.Shuffle(2).encode(data).tobytes()
    array[...] = data
    assert (raw := (path / "c/0").read_bytes())[0] == 3 and zlib.decompress(raw[1:]) == shuffled
    for stored in (b"\0" + data.tobytes(), b"\1" + shuffled, b"\2" + zlib.compress(data)):
        (path / "c/0").write_bytes(stored)
        assert_same(array[...], data)
    (path / "c/0").write_bytes(b"\4" + data.tobytes())
    with pytest.raises(pyshard.CorruptDataError, match="codecs that are not listed"):
        array[...]


def test_n5_blocks(path):
    import tensorstore as ts

    metadata = {"dimensions": [8, 12], "blockSize": [5, 7], "dataType": "uint16"}
    metadata["compression"] = {"type": "gzip"}
    spec = {"driver": "n5", "kvstore": f"file://{path}", "metadata": metadata}
    theirs, data = ts.open(spec, create=True).result(), GRID.astype("u2")
    theirs.write(data).result()
    (path / "1/1").write_bytes(  # cut to the array's edge, as Java writes it
        bytes([0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0, 5])
        + numcodecs.GZip().encode(data[5:, 7:].T.astype(">u2").tobytes())
    )
    inner = [codec("transpose", order=[1, 0]), BIG, codec("gzip", level=1)]
    fields = {"chunk_grid": codec("regular", chunk_shape=[5, 7])}
    fields["chunk_key_encoding"] = codec("v2", separator="/")
    v3_array(path, [8, 12], "uint16", codecs=[codec("n5_default", codecs=inner)], **fields)
    array = pyshard.open_array(path, "r+")
    assert_same(array[...], data)
    array[4:6] = data[4:6] = 9
    assert_same(theirs.read().result(), data)


@pytest.mark.parametrize(
    ("dtype", "settings", "error"),
    [
        ("f4", {"mode": "reversible"}, 0),
        ("u1", {"mode": "reversible"}, 0),
        ("i2", {"mode": "fixed_precision", "precision": 32}, 0),
        ("f8", {"mode": "fixed_accuracy", "tolerance": 0.05}, 0.05),
        ("f8", {"mode": "fixed_rate", "rate": 16}, 0.05),
    ],
)
def test_zfp(path, dtype, settings, error):
    zfpy, data = pytest.importorskip("zfpy"), (GRID * 1.1).astype(dtype)
    options = {"serializer": codec("zfp", **settings), "compressors": None, "shards": None}
    array = pyshard.create_array(path, data=data, **options)
    np.testing.assert_allclose(array[...], data, rtol=0, atol=error)
    if data.dtype.kind == "f":
        settings = {key: value for key, value in settings.items() if key != "mode"}
        expected = zfpy.compress_numpy(data, write_header=False, **settings)
        assert (path / "c/0/0").read_bytes() == expected


@pytest.mark.parametrize(
    ("chain", "cause"),
    [
        ([codec("packbits", last_bit=8)], "'last_bit' must be"),
        ([codec("scale_offset", scale=0), BYTES], "'scale' must not be 0"),
        ([codec("scale_offset", shift=1), BYTES], "no setting 'shift'"),
        ([codec("cast_value", data_type="bool"), BYTES], "needs real numbers"),
        ([codec("reshape", shape=[[1], [0]]), BYTES], "cannot make"),
        ([codec("zfp", mode="expert")], "mode 'expert' is not supported"),
    ],
)
def test_a_bad_configuration_is_named(path, chain, cause):
    with pytest.raises(pyshard.PyshardError, match=f"zarr.json: .*{cause}"):
        pyshard.open_array(v3_array(path, [2, 2], "uint8", codecs=chain))


def test_an_unknown_extension_does_not_stop_a_walk(path, capsys):
    pyshard.create_group(path).create_array("known", data=GRID)
    v3_array(path / "codec", [2], "uint8", codecs=[BYTES, codec("brotli")])
    v3_array(path / "grid", [2], "uint8", chunk_grid=codec("hexagonal"))
    v3_array(path / "type", [2], "posit8")
    with pytest.warns(UserWarning, match="brotli|hexagonal|posit8"):
        assert list(dict(pyshard.open_group(path).items())) == ["known"]
    assert main(["verify", str(path)]) == 1
    said = capsys.readouterr()
    assert all(name in said.err for name in ("brotli", "hexagonal", "posit8"))
    assert "files checked: 1" in said.out
