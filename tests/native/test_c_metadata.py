"""libshard and pyshard each parse metadata. Here they are held to the same answers."""

import copy
import hashlib
import json
import os
import random

import numpy as np
import pytest
import zarr
from c_arrays import CArray, CError, CStream, lib

import pyshard

BEYOND_C = {
    "vlen-utf8",
    "structured",
    "filters",
    "bz2",
    "delta",
    "shuffle",
    "adler32",
    "fletcher32",
}


def described(array):
    if isinstance(array, CArray):
        return array.shape, array.chunks, array.shards, array.dtype, array.fill
    dtype = array.dtype.newbyteorder("=")
    fill = np.array(
        array.fill_value if array.fill_value is not None else np.zeros((), dtype), dtype
    )
    return array.shape, array.chunks, array.shards, dtype, fill.tobytes()


def test_the_corpus_is_read_rightly_or_refused_with_a_cause(corpus):
    read = 0
    for entry in json.loads((corpus / "manifest.json").read_text()):
        path = corpus / entry["path"]
        try:
            array = CArray.open(path, lib.SHARD_READ_ONLY)
        except CError as error:
            features = {name.removeprefix("numcodecs.") for name in entry["features"]}
            assert entry["tier"] != "core" and BEYOND_C & features, error
            assert error.status == lib.SHARD_UNSUPPORTED and entry["path"] in str(error)
            continue
        twin = pyshard.open_array(path)
        assert described(array) == described(twin), path
        assert json.dumps(array.attrs) == json.dumps(dict(twin.attrs)), path
        assert hashlib.sha256(array.read().tobytes()).hexdigest() == entry["sha256"], path
        read += 1
    assert read > 436


def test_extensions_are_read_as_python_does_or_refused(corpus):
    for entry in json.loads((corpus / "extensions/manifest.json").read_text()):
        path = next(
            p for p in (corpus / "extensions" / entry["path"], corpus / entry["path"]) if p.exists()
        )
        try:
            values = CArray.open(path, lib.SHARD_READ_ONLY).read()
        except CError as error:
            assert error.status == lib.SHARD_UNSUPPORTED, error
        else:
            assert values.tobytes() == pyshard.open_array(path)[...].astype(values.dtype).tobytes()


def write_v2(path, dtype, fill):
    path.mkdir(exist_ok=True)
    fields = f'"zarr_format": 2, "shape": [2], "chunks": [2], "dtype": "{dtype}"'
    (path / ".zarray").write_text(f'{{{fields}, "fill_value": {fill}}}')


FILLS = r"""
    null true false 0 -0 -0.0 1 -1 1.0 1.5 0.1 127 128 -128 -129 255 256 65504 65519.9 65520 1e20
    100000000000000000000 9969209968386869046778552952102584320 1e400 2.98e-8 2.99e-8 6.1e-5 2049
    2051 9223372036854775807 9223372036854775808 -9223372036854775808 -9223372036854775809
    18446744073709551615 18446744073709551616 9007199254740993 NaN -Infinity "NaN" "Infinity"
    "-Infinity" "NaT" "0" "-12" "0x7fc00001" "0x01" "0x" "" "YWJj" "YQ==" "YWJjZGVm" "\u00e9\u0000z"
    "\ud83d\ude00" [1,2] [1e20,"NaN"] [100000000000000000000,-1] "-0" [1] [1,2,3] [300] {}
    "true" "False"
"""
TYPES = "|b1 |i1 |u1 >i2 <i8 >u8 <f2 >f4 <f8 <c8 >c16 >M8[10us] <m8 |S4 |V3 >U3"


@pytest.mark.parametrize("dtype", TYPES.split())
def test_fill_values_agree(path, dtype):
    for fill in FILLS.split():
        write_v2(path, dtype, fill)
        try:
            twin = pyshard.open_array(path)
            expected = twin[...].astype(twin.dtype.newbyteorder("=")).tobytes()
        except pyshard.PyshardError:
            expected = None
        try:
            found = CArray.open(path).read().tobytes()
        except CError as error:
            assert "fill_value" in str(error)
            assert expected is None, fill
        else:
            assert found == expected, fill


def places_in(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places_in(value[key])


ODD = [None, True, -1, 0, 1, 2, 3, 2.0, 2**31, 2**63, 2**70, "", "2", "F", "big", "start", ".", "/"]
ODD += [
    [],
    {},
    [0, 1],
    [1, 0],
    [2, 3],
    [[2, 3]],
    "bytes",
    "crc32c",
    "gzip",
    "v2",
    "int32",
    ">i4",
    "<f2",
]
ODD += ["c", "f", "3.0", "2e0", "Raw", "zstandard", {"type": "zlib"}, {"id": "NULL"}, [None], [0]]


@pytest.mark.parametrize(
    "options",
    [
        {"shards": (4, 6), "order": "F", "compressors": ["blosc", "crc32c"]},
        {"compressors": "zstd", "dimension_names": ["y", "x"]},
        {"zarr_format": 2, "compressors": ["zlib", "blosc"]},
    ],
)
def test_changed_documents_get_the_same_answer(path, options):
    pyshard.create_array(path, shape=(5, 7), dtype="i2", chunks=(2, 3), **options)[1:] = np.arange(
        28
    ).reshape(4, 7)
    file = path / (".zarray" if "zarr_format" in options else "zarr.json")
    original, chance, agreed = json.loads(file.read_text()), random.Random(0), 0
    for _ in range(600):
        document = copy.deepcopy(original)
        holder, key = chance.choice(list(places_in(document)))
        if chance.random() < 0.2:
            del holder[key]
        else:
            holder[key] = chance.choice(ODD)
        file.write_text(json.dumps(document))
        answers, is_beyond_c = [], False
        for opener in (CArray.open, pyshard.open_array):
            try:
                array = opener(path)
                count = [min(length, 9) for length in array.shape]
                values = (
                    array.read(None, count)
                    if opener == CArray.open
                    else array[tuple(map(slice, count))]
                )
                answers.append((described(array), np.asarray(values).tolist()))
            except (CError, pyshard.PyshardError) as error:
                answers.append(None)
                is_beyond_c |= getattr(error, "status", None) == lib.SHARD_UNSUPPORTED
        if answers[1] and is_beyond_c:  # Python knows more codecs and extensions
            continue
        # C has no use for these, so it does not check them.
        if not {"dimension_names", "attributes"} & {
            k for k in original if original[k] != document.get(k)
        }:
            assert repr(answers[0]) == repr(answers[1]), document
            agreed += answers[0] is not None
    assert agreed > 30


V2_SPELLINGS = [
    {"order": "c", "compressor": {}, "filters": {}},
    {"order": "f", "compressor": [], "filters": [None, {}, "none"]},
    {"compressor": {"id": "zstandard", "level": "3"}},
    {"compressor": {"type": "gzip"}, "filters": {"id": "RAW"}},
    {"compressor": {"id": "blosc", "type": "blosc", "nthreads": 1}},
    {"compressor": "", "filters": {"id": "zlib"}},
    {"compressor": {"id": "blosc", "shuffle": "Bit", "clevel": "1"}},
    {"compressor": {"id": "blosc", "shuffle": "NOSHUFFLE"}},
    {"shape": ["0", "3.0"], "chunks": [0, 3.0], "zarr_format": "2", "dtype": "uint16"},
    {"shape": 0, "chunks": "0", "fill_value": ["7"]},
    {"dtype": "bool", "fill_value": "TRUE"},
    {"dtype": "<U3", "fill_value": float("nan")},
]
BYTES = {"name": "bytes", "configuration": {"endian": "little"}}


def named(name, **settings):
    return {"name": name, "configuration": settings}


def sharding(**changes):
    settings = {"chunk_shape": [2, 3], "codecs": [BYTES], "index_codecs": [BYTES, "crc32c"]}
    return named("sharding_indexed", **settings | changes)


V3_SPELLINGS = [
    {"chunk_grid": named("regular", chunk_shape=[0, "3"]), "dimension_names": ["y", "x"]},
    {
        "chunk_grid": named("regular", chunk_shape=[0, 3]),
        "codecs": [sharding(chunk_shape=["2", 3.0])],
    },
    {"codecs": ["bytes", named("numcodecs.zlib", id="zlib", level="1")], "fill_value": ["7"]},
    {"data_type": "complex_float32", "fill_value": [1, 2]},
    {"chunk_key_encoding": named("default", note={"must_understand": False})},
    {"data_type": "r16", "fill_value": [1, 2]},
]


def write_document(path, zarr_format, changes):
    document = {"zarr_format": zarr_format, "shape": [0, 3], "fill_value": 0}
    if zarr_format == 2:
        document |= {"chunks": [2, 3], "dtype": "<u2"}
    else:
        document |= {"node_type": "array", "data_type": "uint16", "codecs": [BYTES]}
        document |= {"chunk_grid": named("regular", chunk_shape=[2, 3]), "chunk_key_encoding": "v2"}
    path.mkdir()
    (path / (".zarray" if zarr_format == 2 else "zarr.json")).write_text(
        json.dumps(document | changes)
    )


@pytest.mark.parametrize(
    ("zarr_format", "changes"), [*((2, c) for c in V2_SPELLINGS), *((3, c) for c in V3_SPELLINGS)]
)
def test_c_streams_into_each_spelling_that_python_reads(path, zarr_format, changes):
    write_document(path, zarr_format, changes)
    array = CArray.open(path)
    assert described(array) == described(pyshard.open_array(path))
    values = np.arange(15).astype("u2").astype(array.dtype).reshape(-1, *array.shape[1:])
    with CStream(array) as stream:
        stream.write(values)
    assert pyshard.open_array(path)[...].tolist() == values.tolist()
    assert CArray.open(path).read().tolist() == values.tolist()


UNKNOWN_IN_V3 = [
    {"chunk_key_encoding": named("default", odd=1)},
    {"chunk_grid": named("regular", chunk_shape=[2, 3], odd=None)},
    {"codecs": [named("bytes", odd=1)]},
    {"codecs": [BYTES | {"odd": 1}]},
    {"data_type": named("uint16", odd=1)},
    {"codecs": [named("transpose", order=[0, 1], odd=1), BYTES]},
    {"codecs": [sharding(odd=1)]},
    {"codecs": [sharding(codecs=[BYTES, named("zstd", odd=1)])]},
    {"codecs": [sharding(index_codecs=[named("bytes", odd=1)])]},
    {"codecs": [sharding(index_codecs=[BYTES, named("crc32c", odd=1)])]},
    *({"codecs": [BYTES, named(name, odd=1)]} for name in ("gzip", "blosc", "numcodecs.lz4")),
]


@pytest.mark.parametrize(
    ("zarr_format", "changes"),
    [(2, {"compressor": {"id": "zlib", "odd": 1}}), *((3, each) for each in UNKNOWN_IN_V3)],
)
def test_an_unknown_setting_is_refused(path, zarr_format, changes):
    write_document(path, zarr_format, changes)
    with pytest.raises(CError, match='unknown setting "odd"') as caught:
        CArray.open(path)
    assert caught.value.status == lib.SHARD_UNSUPPORTED


@pytest.mark.parametrize(("first", "later"), [("0.0", "1/0"), ("0/0", "1.0"), (None, "1/0")])
def test_keys_of_the_other_spelling_that_appear_later_are_refused(path, first, later):
    write_document(path, 2, {"shape": [4, 3]})

    def store(key):
        (path / key).parent.mkdir(exist_ok=True)
        (path / key).write_bytes(b"\1" * 12)

    if first:
        store(first)
    array = CArray.open(path)
    store(later)
    for attempt in (array.read, lambda: array.write((2, 0), [[5]])):
        with pytest.raises(CError, match=f"{later}: .*dimension_separator"):
            attempt()


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        (lambda text: "", "CORRUPT", "empty"),
        (lambda text: text[:-5], "CORRUPT", "malformed JSON"),
        (lambda text: text + "{}", "CORRUPT", "malformed JSON"),
        (lambda text: text + "\0", "CORRUPT", "malformed JSON"),
        (lambda text: "/**/" + text, "CORRUPT", "malformed JSON"),
        (lambda text: "[1]", "CORRUPT", "not an object"),
        (lambda text: "[" * 100_000, "LIMIT", "nests deeper"),
        (lambda text: "[" + "{}," * 500_000 + "0]", "LIMIT", "more values"),
        (lambda text: text[:-1] + ', "shape\\u0000": [1]}', "CORRUPT", "NUL"),
        (lambda text: text[:-1] + ', "new": {}}', "UNSUPPORTED", "extension 'new'"),
        (lambda text: text[:-1] + ', "pyshard_unfinished": {}}', "CORRUPT", "unfinished job"),
        (lambda text: '{"zarr_format": 3, "node_type": "group"}', "INVALID", "a group"),
    ],
)
def test_a_bad_document_is_refused_even_beside_a_good_one(path, change, status, cause):
    pyshard.create_array(path, shape=4, dtype="u1")
    write_v2(path, "|u1", 0)
    (path / "zarr.json").write_text(change((path / "zarr.json").read_text().strip()))
    with pytest.raises(CError, match=f"a.zarr/zarr.json: .*{cause}") as caught:
        CArray.open(path)
    assert caught.value.status == getattr(lib, f"SHARD_{status}")


def test_nested_keys_are_found_without_a_separator_in_the_document(path):
    values, keys = np.arange(4, dtype="u1").reshape(2, 2), {"name": "v2", "separator": "/"}
    zarr.create_array(path, data=values, chunks=(1, 1), zarr_format=2, chunk_key_encoding=keys)
    document = json.loads((path / ".zarray").read_text())
    del document["dimension_separator"]
    (path / ".zarray").write_text(json.dumps(document))
    assert np.array_equal(CArray.open(path).read(), values)
    (path / "1/1").rename(path / "1.1")
    with pytest.raises(CError, match="only some of its keys are nested"):
        CArray.open(path)


def test_what_is_no_document_is_refused(path):
    path.mkdir()
    os.mkfifo(path / "zarr.json")
    with pytest.raises(CError, match="not a regular file"):
        CArray.open(path)
    (path / "zarr.json").unlink()
    (path / "zarr.json").touch()
    os.truncate(path / "zarr.json", 1 << 40)
    with pytest.raises(CError, match="exceeds the limit"):
        CArray.open(path)
    zarr.create_group(path / "group", zarr_format=2)
    with pytest.raises(CError, match="a group"):
        CArray.open(path / "group")
    with pytest.raises(CError, match="not URLs"):
        CArray.open("s3://bucket/a.zarr")
