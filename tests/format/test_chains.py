"""A new array is refused before it exists, or zarr-python reads from it what we do."""

import warnings

import numcodecs
import numpy as np
import pytest
import zarr
from by_hand import BYTES, chunk_codecs, document, needs_new_zarr, v3_array
from peers import assert_peers_read, assert_same, read_zarr
from randomness import codec, pick

import pyshard
from pyshard.cli import main
from pyshard.format.metadata import new_documents

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

IS_NEW = hasattr(zarr.codecs, "ScaleOffset")
NUMBERS = ["u1", "i1", "<u2", ">i2", "<i4", ">u4", "<i8", "<u8", "<f2", "<f4", ">f4", "<f8"]
TYPES = [*NUMBERS * 2, "?", "<c8", ">c16", "<M8[s]", ">m8[ms]", "<U3", "S3", str]
TYPES += ["V6", [("a", ">i2"), ("b", "<f8")], [("a", "u1"), ("b", "<U2")]] * IS_NEW
LOSSY = ("astype", "fixedscaleoffset", "quantize", "bitround", "delta", "cast_value", "scale_off")


def random_codec(rng, dtype, family):
    """Often with settings left out, and sometimes with wrong ones."""
    own = np.dtype(dtype).str if rng.random() < 0.8 and dtype is not str else pick(rng, NUMBERS)
    other = pick(rng, NUMBERS)
    filters = [
        ("delta", {"dtype": own}, {"astype": other}),
        ("astype", {"encode_dtype": other}, {"decode_dtype": own}),
        ("fixedscaleoffset", {"offset": 1, "scale": 2}, {"dtype": own, "astype": other}),
        ("quantize", {"digits": 2}, {"dtype": own, "astype": "<f4"}),
        ("bitround", {"keepbits": pick(rng, [8, 40])}, {}),
        ("packbits", {}, {}),
    ]
    compressors = [
        ("shuffle", {}, {"elementsize": pick(rng, [0, 1, 2, 3, 4, 8])}),
        ("shuffle", {}, {}),
        ("blosc", {}, {"cname": "zstd", "shuffle": pick(rng, [-1, 0, 1, 2])}),
        ("crc32", {}, {"location": "end"}),
        *((name, {}, {"level": 2}) for name in ("zstd", "gzip", "zlib", "bz2")),
        *((name, {}, {}) for name in ("lz4", "adler32", "fletcher32", "jenkins_lookup3")),
        *((name, {}, {}) for name in ("crc32c", "base64", "json2")),
    ]
    if family == "filter" and IS_NEW and rng.random() < 0.3:
        cast = codec("cast_value", data_type=np.dtype(other).name, out_of_range="clamp")
        return pick(rng, [cast, codec("scale_offset", offset=pick(rng, [0, 1]), scale=2)])
    is_filter = (family == "filter") == (rng.random() < 0.9)
    name, config, optional = pick(rng, filters if is_filter else compressors)
    config = config | {key: value for key, value in optional.items() if rng.random() < 0.4}
    spellings = [config | {"id": name}, codec(f"numcodecs.{name}", **config)]
    return pick(rng, spellings + [name] * (not config and name != "packbits"))


def random_array(rng):
    dtype, zarr_format = pick(rng, TYPES), pick(rng, [2, 3, 3])
    options = {"shape": (7, 10), "dtype": dtype, "zarr_format": zarr_format}
    options |= {"chunks": pick(rng, [(3, 5), (4, 4)]), "order": pick(rng, "CCF")}
    for name, counts in (("filter", [0, 0, 1, 1, 2]), ("compressor", [0, 1, 1, 2, 3])):
        options[f"{name}s"] = [random_codec(rng, dtype, name) for _ in range(pick(rng, counts))]
    if zarr_format == 3:
        options["shards"] = pick(rng, ["auto", None])
        if rng.random() < 0.2:
            options["serializer"] = codec("bytes", endian="big")
    if dtype in NUMBERS:
        options["fill_value"] = pick(rng, [0, 3])
    return options


@pytest.mark.parametrize("seed", range(8))
def test_an_array_is_refused_or_reads_the_same_in_zarr_python(tmp_path, seed):
    rng, made = np.random.default_rng(seed), 0
    for number in range(60):
        options, path = random_array(rng), tmp_path / str(number)
        try:
            array = pyshard.create_array(path, **options)
        except ValueError:
            assert not path.exists(), options
            continue
        data = np.sort(rng.integers(1, 50, 50)).reshape(5, 10)
        data = (data.astype("U2") if array.dtype.kind in "SVUT" else data).astype(
            array.dtype if array.dtype.kind != "V" else "S6"
        )
        if array.dtype.kind == "V":
            data = data.view("V6") if not array.dtype.names else np.ones((5, 10), array.dtype)
        try:
            with warnings.catch_warnings(action="ignore"):
                array[1:6] = data
        except ValueError as error:
            assert "does not fit" in str(error), options  # of differences, in a narrower type
            continue
        made += 1
        ours = pyshard.open_array(path)[...]
        try:
            np.testing.assert_array_equal(read_zarr(path), ours)
        except Exception as error:
            error.add_note(str(options))
            raise
        if not any(name in str(options) for name in LOSSY):
            np.testing.assert_array_equal(ours[1:6], data, err_msg=str(options))
        assert array.verify() == []
    assert made >= 15


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("shuffle", codec("numcodecs.shuffle", elementsize=2)),
        (codec("numcodecs.shuffle"), codec("numcodecs.shuffle", elementsize=2)),
        ({"id": "shuffle"}, codec("numcodecs.shuffle", elementsize=4)),
        ({"id": "gzip"}, codec("gzip", level=1)),
        (codec("gzip"), codec("gzip", level=5)),
        (codec("numcodecs.zlib"), codec("numcodecs.zlib", level=1)),
        ("bz2", codec("numcodecs.bz2", level=1)),
    ],
)
def test_missing_settings_are_those_of_the_library_and_are_written_out(path, given, written):
    data = np.arange(24, dtype="u2")
    pyshard.create_array(path, data=data, compressors=given)
    assert chunk_codecs(path) == [BYTES, written]
    assert_same(read_zarr(path), data)


@pytest.mark.parametrize("dtype", ["u1", "f8"])
@pytest.mark.parametrize("given", [zarr.codecs.BloscCodec(), codec("blosc")])
def test_blosc_gets_the_settings_that_zarr_python_gives_it(tmp_path, given, dtype):
    pyshard.create_array(tmp_path / "a", (8,), dtype, compressors=given)
    zarr.create_array(tmp_path / "b", shape=(8,), dtype=dtype, compressors=zarr.codecs.BloscCodec())
    assert chunk_codecs(tmp_path / "a")[1] == chunk_codecs(tmp_path / "b")[1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"filters": numcodecs.Delta("f8")}, "set up for float64, and would get int32"),
        ({"compressors": ["zstd", "shuffle"]}, "would get any number of bytes"),
        ({"compressors": numcodecs.Shuffle(3)}, "would get 32 bytes"),
        ({"compressors": ["zstd", numcodecs.Delta("i4")]}, "needs items"),
        ({"compressors": "base64"}, "only with zarr_format=2"),
        ({"compressors": {"id": "bz2", "level": 99}}, "bz2.*compresslevel"),
        ({"compressors": "json2", "zarr_format": 2}, "for Python objects"),
        ({"filters": "zstd"}, "must come after"),
        ({"filters": numcodecs.BitRound(3)}, "bitround"),
        ({"serializer": "zstd"}, "the one codec that makes bytes"),
        ({"filters": "scale_offset", "zarr_format": 2}, "needs zarr_format=3"),
        ({"filters": codec("cast_value", data_type="uint8"), "fill_value": -1}, "fill value -1"),
        ({"filters": codec("reshape", shape=[3, -1])}, "cannot make"),
    ],
)
def test_a_bad_chain_is_refused_before_anything_is_deleted(path, options, cause):
    pyshard.create_array(path, data=np.arange(3))
    with pytest.raises(ValueError, match=cause):
        pyshard.create_array(path, (8,), "i4", overwrite=True, **options)
    assert pyshard.open_array(path)[...].tolist() == [0, 1, 2]


def test_a_difference_that_does_not_fit_is_not_stored(path):
    array = pyshard.create_array(path, data=np.arange(4), filters=numcodecs.Delta("i8", "i1"))
    with pytest.raises(ValueError, match="does not fit int8"):
        array[1] = 1000
    assert array[...].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("dtype", "options", "names"),
    [
        *((dtype, {}, ["blosc", "crc32c"]) for dtype in ("u2", ">i4", "f2", "f8", "c8")),
        *((dtype, {}, ["zstd"]) for dtype in ("u1", "?", "M8[s]", "U2", str)),
        ("f4", {"filters": codec("cast_value", data_type="uint8")}, ["zstd"]),
        ("u2", {"chunks": (2**30,)}, ["zstd"]),
        ("u2", {"chunks": (2**30 - 17,)}, ["blosc", "crc32c"]),
    ],
)
def test_the_default_compressors(dtype, options, names):
    made = new_documents.array_document(shape=(2**31,), dtype=dtype, shards=None, **options)
    assert [each["name"] for each in made["codecs"][-len(names) :]] == names
    assert made["codecs"][-len(names) - 1]["name"] in ("bytes", "vlen-utf8")


def test_peers_read_the_default_and_v2_keeps_its_own(tmp_path, rng):
    data = rng.integers(0, 4000, (300, 500), "u2")
    pyshard.create_array(tmp_path / "3", data=data)
    blosc = codec("blosc", cname="zstd", clevel=1, shuffle="shuffle", typesize=2, blocksize=0)
    assert chunk_codecs(tmp_path / "3") == [BYTES, blosc, {"name": "crc32c"}]
    assert_peers_read(tmp_path / "3", data)
    pyshard.create_array(tmp_path / "2", data=data, zarr_format=2)
    assert document(tmp_path / "2")["compressor"] == {"id": "zstd", "level": 0}


DATA = np.arange(1000, 1016, dtype="<u2")


@pytest.mark.parametrize(
    ("stored", "instance", "fault"),
    [
        (codec("numcodecs.shuffle"), numcodecs.Shuffle(4), "no 'elementsize'"),
        (codec("numcodecs.delta", dtype="<u2"), numcodecs.Delta("<u2"), "among its compressors"),
    ],
)
def test_what_the_first_release_stored_keeps_its_values_and_is_mended(
    tmp_path, stored, instance, fault
):
    group = pyshard.create_group(tmp_path / "g")
    path = v3_array(
        tmp_path / "g/a", [16], "uint16", instance.encode(DATA).tobytes(), [BYTES, stored]
    )
    array, other = pyshard.open_array(path, "r+"), group["a"]
    assert_same(array[...], DATA)
    assert [(f.key, fault in f.message) for f in array.verify()] == [("zarr.json", True)]
    half = pyshard.downsample(array, tmp_path / "half", (2,), method="stride")
    assert_same(read_zarr(tmp_path / "half"), half[...])
    assert main(["verify", str(tmp_path / "g")]) == 1
    assert main(["repair", str(tmp_path / "g")]) == 0
    assert_same(read_zarr(path), DATA)
    other[0] = 7  # a handle from before goes on
    assert read_zarr(path).tolist() == [7, *DATA[1:]]
    assert (other.verify(), other.repair()) == ([], [])


def test_what_metadata_cannot_mend_is_left(path):
    stored = numcodecs.Base64().encode(DATA)
    v3_array(path, [16], "uint16", stored, [BYTES, codec("numcodecs.base64")])
    array, before = pyshard.open_array(path, "r+"), document(path)
    assert [(each.repaired, "base64" in each.message) for each in array.repair()] == [(False, True)]
    assert document(path) == before
    assert_same(pyshard.convert(array, path.parent / "b")[...], DATA)
    assert_same(read_zarr(path.parent / "b"), DATA)


@needs_new_zarr
def test_zarr_pythons_own_codec_objects(path):
    data = np.arange(64.0).reshape(8, 8) / 4
    filters = [zarr.codecs.ScaleOffset(scale=4), zarr.codecs.CastValue(data_type="uint8")]
    serializer = zarr.codecs.ShardingCodec(chunk_shape=(2, 2))
    array = pyshard.create_array(path, data=data, filters=filters, serializer=serializer)
    assert (array.chunks, array.shards) == ((2, 2), (8, 8))
    assert_same(read_zarr(path), data)
