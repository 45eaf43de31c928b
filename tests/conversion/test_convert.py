"""pyshard.convert and its command: arrays, hierarchies and refusals."""

import json
import shutil

import http_server
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from peers import assert_peers_read, assert_same, edit_json, open_tensorstore, read_zarr

import pyshard
from pyshard.cli import main
from pyshard.jobs.runner import Runner


def files_of(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


@pytest.fixture
def data(rng):
    values = rng.integers(1, 999, (21, 30, 17)).astype("u2")
    values[:12, :20] = 0
    return values


def v2_array(path, data, **options):
    options = {"chunks": (4, 5, 6), "compressors": numcodecs.Blosc(), "fill_value": 0} | options
    array = zarr.create_array(path, shape=data.shape, dtype=data.dtype, zarr_format=2, **options)
    array[...] = data
    return path


EDGE_CHUNKS = 6 * 3 + 6 * 6  # of `data`, which are decoded to see that they hide no values


def assert_packed(source, target, earlier=0):
    assert target.store.stats.chunks_encoded == target.store.stats.chunks_decoded == 0
    assert source.store.stats.chunks_decoded - earlier <= EDGE_CHUNKS


@pytest.mark.parametrize("memory", [1, "1GB"])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("<u2", {}),
        (">i4", {"order": "F", "compressors": numcodecs.Zstd(3), "fill_value": 7}),
        (">f8", {"compressors": None, "fill_value": np.nan}),
        ("<c8", {"compressors": numcodecs.GZip(1), "fill_value": None}),
        ("bool", {"chunk_key_encoding": {"name": "v2", "separator": "/"}}),
    ],
)
def test_v2_chunks_are_packed_as_they_are(tmp_path, data, dtype, options, memory):
    data = data.astype(dtype)
    source = pyshard.open(v2_array(tmp_path / "a", data, **options))
    before = files_of(tmp_path / "a")
    target = pyshard.convert(source, tmp_path / "b", shards=(8, 20, 12), memory=memory)
    assert_packed(source, target)
    assert (target.zarr_format, target.chunks, target.shards) == (3, (4, 5, 6), (8, 20, 12))
    assert_peers_read(tmp_path / "b", data)
    assert files_of(tmp_path / "a") == before
    packed = b"".join(files_of(tmp_path / "b").values())
    assert all(chunk in packed for key, chunk in before.items() if key[0] != ".")


@pytest.mark.parametrize(
    "options",
    [
        {"compressors": numcodecs.Zlib()},
        {"compressors": numcodecs.LZ4()},
        {"compressors": numcodecs.BZ2()},
        {"filters": [numcodecs.Delta("u2")], "order": "F"},
    ],
)
def test_codecs_that_v3_readers_lack_are_replaced(tmp_path, data, options):
    source = v2_array(tmp_path / "a", data, **options)
    assert "recompress (not every reader has" in pyshard.convert(
        source, tmp_path / "b", dry_run=True
    )
    with pytest.warns(UserWarning, match="stored without"):
        pyshard.convert(source, tmp_path / "b", verify=True)
    assert_peers_read(tmp_path / "b", data)


@pytest.mark.parametrize("memory", [3000, "1GB"])
@pytest.mark.parametrize("shards", [(4, 5, 6), (12, 15, 12), "auto"])
@pytest.mark.parametrize("kind", ["folder", "memory", "http"])
def test_resharding_gives_the_bytes_of_a_plain_write(tmp_path, data, kind, shards, memory):
    layout = {"chunks": (4, 5, 6), "compressors": "blosc", "dimension_names": ["z", None, "x"]}
    store = pyshard.MemoryStore() if kind == "memory" else tmp_path / "a"
    source = pyshard.create_array(
        store, data=data, shards=(8, 20, 18), index_location="start", **layout
    )
    with http_server.serve(tmp_path) as server:
        source = pyshard.open(f"{server.url}/a" if kind == "http" else store)
        before = source.store.stats.chunks_decoded
        target = pyshard.convert(source, tmp_path / "b", shards=shards, memory=memory)
    assert_packed(source, target, before)
    pyshard.create_array(tmp_path / "c", data=data, shards=shards, **layout)
    assert json.loads((tmp_path / "b/zarr.json").read_text()) == json.loads(
        (tmp_path / "c/zarr.json").read_text()
    )
    assert files_of(tmp_path / "b/c") == files_of(tmp_path / "c/c")


def sharding(chunks, codecs=("bytes",)):
    return {"name": "sharding_indexed", "configuration": {"chunk_shape": chunks, "codecs": codecs}}


TRANSPOSE = {"name": "transpose", "configuration": {"order": [2, 0, 1]}}


@pytest.mark.parametrize(
    ("codecs", "how"),
    [
        ([TRANSPOSE, "bytes", "crc32c"], "pack"),
        ([TRANSPOSE, sharding([3, 4, 5], [TRANSPOSE, "bytes", "zstd"])], "pack"),
        ([sharding([8, 10, 6], [sharding([4, 5, 3])])], "recompress"),
    ],
)
def test_unusual_v3_layouts(tmp_path, data, codecs, how):
    grid = {"name": "regular", "configuration": {"chunk_shape": [8, 20, 12]}}
    metadata = {"shape": data.shape, "data_type": "uint16", "chunk_grid": grid, "codecs": codecs}
    open_tensorstore(tmp_path / "a", metadata).write(data).result()
    assert f"/: {how}" in pyshard.convert(tmp_path / "a", tmp_path / "b", dry_run=True)
    pyshard.convert(tmp_path / "a", tmp_path / "b")
    assert_peers_read(tmp_path / "b", data)


@pytest.mark.parametrize("memory", [2000, "1GB"])
@pytest.mark.parametrize(
    "options",
    [
        {"chunks": (7, 2, 9), "shards": (14, 30, 9)},
        {"chunks": "auto", "compressors": "gzip"},
        {"compressors": None, "shards": None},
    ],
)
def test_new_chunks_or_compressor(tmp_path, data, options, memory):
    source = v2_array(tmp_path / "a", data.astype(">u2"), order="F")
    target = pyshard.convert(source, tmp_path / "b", memory=memory, verify=True, **options)
    assert_peers_read(tmp_path / "b", data)
    like = {"chunks": (4, 5, 6), "compressors": numcodecs.Blosc()} | options
    plain = pyshard.create_array(tmp_path / "c", data=data, **like)
    assert (target.chunks, target.shards) == (plain.chunks, plain.shards)
    assert files_of(tmp_path / "b/c") == files_of(tmp_path / "c/c")


@pytest.mark.parametrize("options", [{}, {"chunks": 3}])
@pytest.mark.parametrize("order", ["C", "F"])
def test_text(tmp_path, options, order):
    words = np.array([[f"ü{i}" * j for j in range(7)] for i in range(5)], np.dtypes.StringDType())
    pyshard.create_array(tmp_path / "a", data=words, chunks=2, zarr_format=2, order=order)
    pyshard.convert(tmp_path / "a", tmp_path / "b", verify=True, **options)
    assert read_zarr(tmp_path / "b").tolist() == words.tolist()


@pytest.mark.parametrize("shape", [(), (0, 4), (1,)])
def test_degenerate_shapes(tmp_path, shape):
    pyshard.create_array(tmp_path / "a", data=np.full(shape, 3), zarr_format=2)
    pyshard.convert(tmp_path / "a", tmp_path / "b", verify=True)
    assert_peers_read(tmp_path / "b", np.full(shape, 3))


@pytest.mark.parametrize(
    ("options", "shards"),
    [
        ({"shards": "1GB"}, (512, 1024, 1024)),
        ({"shards": "1GiB"}, (1024, 1024, 1024)),
        ({"shards": "1B"}, (64, 64, 64)),
        ({"shards": 128}, (128, 128, 128)),
        ({"chunks_per_shard": (1, 2, 3)}, (64, 128, 192)),
        ({"chunks_per_shard": 4}, (256, 256, 256)),
    ],
)
def test_shard_sizes_of_a_huge_sparse_array(tmp_path, options, shards):
    source = pyshard.create_array(tmp_path / "a", (10**7,) * 3, "u1", chunks=64, zarr_format=2)
    source[-1, 5_000_000, 0] = 1
    target = pyshard.convert(source, tmp_path / "b", verify=True, **options)
    assert (target.shards, target[-1, 5_000_000, 0]) == (shards, 1)
    assert len(files_of(tmp_path / "b")) == 2


@pytest.fixture
def tree(tmp_path, data):
    root = pyshard.create_group(tmp_path / "a", zarr_format=2, attributes={"labels": ["x"]})
    root.create_array("deep/er/volume", data=data, chunks=(4, 5, 6), attributes={"unit": "nm"})
    root.create_array("line", data=np.arange(50), chunks=7)
    (tmp_path / "a/deep/.zgroup").unlink()
    (tmp_path / "a/notes").mkdir()
    (tmp_path / "a/notes/large.bin").write_bytes(bytes(range(251)) * 40_000)
    (tmp_path / "a/line/README").write_bytes(b"")
    return tmp_path / "a"


def test_a_hierarchy_keeps_everything(tmp_path, tree, data):
    target = pyshard.convert(tree, tmp_path / "b", shards=(10, 10, 10), verify=True)
    assert target.attrs.asdict() == {"labels": ["x"]}
    assert target["deep/er/volume"].shards == (12, 10, 12)
    group = zarr.open_group(tmp_path / "b", mode="r")
    assert group["deep"]["er"]["volume"].attrs.asdict() == {"unit": "nm"}
    assert_peers_read(tmp_path / "b/deep/er/volume", data)
    assert_peers_read(tmp_path / "b/line", np.arange(50))
    for key in ("notes/large.bin", "line/README"):
        assert (tmp_path / "b" / key).read_bytes() == (tree / key).read_bytes()
    assert not [key for key in files_of(tmp_path / "b") if "/.z" in f"/{key}"]


def test_from_a_zip_into_memory(tmp_path, tree, data):
    archive = shutil.make_archive(str(tmp_path / "z"), "zip", tree)
    target = pyshard.convert(archive, pyshard.MemoryStore(), verify=True)
    assert_same(target["deep/er/volume"][...], data)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_xarray_reads_the_same_dataset(tmp_path):
    counts = np.array([[1, np.nan, 3], [4, 5, np.nan]])
    dataset = xr.Dataset(
        {"packed": (("time", "x"), counts), "real": (("time", "x"), counts), "one": 1.5},
        {"time": np.array(["2020-01-01", "2020-01-02"], "M8[ns]"), "x": [0, 1, 2]},
        {"title": "t"},
    )
    encoding = {"packed": {"dtype": "i2", "_FillValue": -9}, "real": {"_FillValue": -1e9}}
    dataset.to_zarr(tmp_path / "a", zarr_format=2, encoding=encoding, consolidated=True)
    assert pyshard.convert(tmp_path / "a", tmp_path / "b")["real"].dimension_names == ("time", "x")
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "b", consolidated=True), dataset)
    with http_server.serve(tmp_path) as server, pytest.warns(UserWarning, match="cannot be listed"):
        pyshard.convert(f"{server.url}/a", tmp_path / "c")
    assert files_of(tmp_path / "c") == files_of(tmp_path / "b")


def test_what_changes_is_said(tmp_path, data):
    source = v2_array(tmp_path / "a", data)
    (source / ".zattrs").write_text('{"range": [NaN, -Infinity, 1.5]}')
    edit_json(source / ".zarray", shape=[16, 30, 17], colour="red")
    with pytest.warns(UserWarning) as notes:
        target = pyshard.convert(source, tmp_path / "b")
    text = " ".join(str(note.message) for note in notes)
    assert all(word in text for word in ("NaN", "'colour'", "beyond its shape"))
    assert target.attrs["range"] == ["NaN", "-Infinity", 1.5]
    assert_peers_read(tmp_path / "b", data[:16])


def test_every_obstacle_is_named_before_any_work(tmp_path, tree):
    root = pyshard.open(tree, "r+")
    root.create_array("records", shape=3, dtype=[("a", "u1", 2)])
    root.create_array("odd", shape=3, dtype="u1")
    edit_json(tree / "odd/.zarray", compressor={"id": "unheard-of"})
    (tree / "deep/er/.zattrs").write_text("{")
    (tree / "dangling").symlink_to("nowhere")
    (tree / "notes/loop").symlink_to("..")
    (tree / "line/c").write_text("in the way")
    with pytest.raises(pyshard.PyshardError, match="6 problems") as caught:
        pyshard.convert(tree, tmp_path / "b")
    for name in ("records/.zarray", "unheard-of", "er/.zattrs", "dangling", "loop", "line/c"):
        assert name in str(caught.value)
    assert not (tmp_path / "b").exists()


def test_a_group_that_cannot_be_listed_is_refused(tmp_path, tree):
    (tree / ".zattrs").unlink()
    with http_server.serve(tmp_path) as server, pytest.raises(pyshard.UnsupportedError):
        pyshard.convert(f"{server.url}/a", tmp_path / "b")


@pytest.mark.parametrize("length", [0, 10, -1])
def test_a_truncated_chunk_is_named_and_the_job_can_go_on(tmp_path, data, length):
    source = v2_array(tmp_path / "a", data)
    good = (source / "4.4.1").read_bytes()
    (source / "4.4.1").write_bytes(good[:length])
    options = {"shards": (8, 10, 12), "threads": 1}
    with pytest.raises(pyshard.CorruptDataError, match=r"a/4\.4\.1: truncated"):
        pyshard.convert(source, tmp_path / "b", **options)
    for open_it in (pyshard.open, lambda path: zarr.open(path, mode="r"), open_tensorstore):
        with pytest.raises((pyshard.PyshardError, TypeError, ValueError)):
            open_it(tmp_path / "b")
    (source / "4.4.1").write_bytes(good)
    with pytest.raises(pyshard.ExistsError, match="unfinished"):
        pyshard.convert(source, tmp_path / "b", **options)
    with pytest.raises(pyshard.ExistsError, match="other options"):
        pyshard.convert(source, tmp_path / "b", resume=True)
    (tmp_path / "b/c/1/0/0").write_bytes(b"")  # as a power cut can leave it
    pyshard.convert(source, tmp_path / "b", resume=True, **options)
    assert_peers_read(tmp_path / "b", data)


def test_verify_finds_a_difference(tmp_path, data, monkeypatch):
    source, run = v2_array(tmp_path / "a", data), Runner.run
    options = {"shards": (8, 10, 12), "threads": 1}
    pyshard.convert(source, tmp_path / "other", **options)[13, 2, 3] += 1

    def damaging(runner, label, work):
        if label == "verify":
            shutil.copy(tmp_path / "other/c/1/0/0", tmp_path / "b/c/1/0/0")
        run(runner, label, work)

    monkeypatch.setattr(Runner, "run", damaging)
    with pytest.raises(pyshard.CorruptDataError, match=r"b/c/1/0/0: item \(13, 2, 3\) differs"):
        pyshard.convert(source, tmp_path / "b", verify=True, **options)
    with pytest.raises(pyshard.PyshardError, match="unfinished"):
        pyshard.open(tmp_path / "b")


def test_existing_targets(tmp_path, tree, data):
    target = tmp_path / "b"
    pyshard.convert(tree, target)
    finished = files_of(target)
    with pytest.raises(pyshard.ExistsError):
        pyshard.convert(tree, target)
    pyshard.convert(tree, target, resume=True)
    pyshard.open(tree, "r+")["line"][0] = 9
    with pytest.raises(pyshard.ExistsError, match="not this conversion"):
        pyshard.convert(tree, target, resume=True)
    assert files_of(target) == finished
    pyshard.convert(tree / "line", target, overwrite=True)
    not_zarrs = ["line/README", "notes/large.bin"]  # they could be the user's by now
    assert sorted(files_of(target)) == ["README", "c/0", *not_zarrs, "zarr.json"]


def test_refusals_change_nothing(tmp_path, tree):
    (tmp_path / "link").symlink_to(tree)
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/thesis.tex").write_text("years of work")
    pyshard.create_array(tmp_path / "held", data=np.arange(50), chunks=7, zarr_format=2)
    (tree / "line/0").unlink()
    (tree / "line/0").symlink_to(tmp_path / "held/0")
    before, new = files_of(tmp_path), tmp_path / "new"
    for kind, source, target, options in [
        (ValueError, tree, tree, {"overwrite": True}),
        (ValueError, tree, tree / "inner", {}),
        (ValueError, tree, tmp_path / "link/inner", {}),
        (ValueError, tree / "line", tree, {"overwrite": True}),
        (ValueError, tree, tmp_path / "held", {"overwrite": True}),
        (pyshard.ExistsError, tree, tmp_path / "papers", {"overwrite": True}),
        (pyshard.ExistsError, tree, tmp_path / "papers", {"resume": True}),
        (pyshard.NotFoundError, tmp_path / "papers", new, {}),
        (pyshard.ReadOnlyError, tree, tmp_path / "new.zip", {}),
        (ValueError, tree / "line", new, {"shards": (10,)}),
        (ValueError, tree / "line", new, {"chunks": (2, 2)}),
        (ValueError, tree, new, {"chunks": (2, 2)}),
        (ValueError, tree, new, {"shards": "big"}),
        (ValueError, tree, new, {"shards": 8, "chunks_per_shard": 2}),
        (ValueError, tree, new, {"compressors": "nope"}),
        (TypeError, tree, new, {"chunks": 1.5}),
    ]:
        with pytest.raises(kind):
            pyshard.convert(source, target, **options)
    assert files_of(tmp_path) == before
    assert not new.exists()


def test_the_command(tmp_path, tree, data, capsys):
    def run(*arguments):
        try:
            return main(["convert", str(tree), str(tmp_path / "b"), *arguments])
        except SystemExit as exit:
            return exit.code

    assert run("--dry-run", "--shards", "1GB") == 0
    plan = capsys.readouterr().out
    assert "deep/er/volume: pack" in plan and "notes/large.bin: copy" in plan
    for bad in (["--shards", "1XB"], ["--chunks", "a,b"], ["--memory", "0"], ["--compressor", "?"]):
        assert run(*bad) == 2
    assert not (tmp_path / "b").exists()
    flags = ["--chunks", "3,3,3", "--chunks-per-shard", "2,4,1", "--compressor", "gzip:2"]
    assert run(*flags, "--verify", "--memory", "50MB") == 0
    assert pyshard.open(tmp_path / "b/deep/er/volume").shards == (6, 12, 3)
    assert '"gzip"' in (tmp_path / "b/line/zarr.json").read_text()
    assert_peers_read(tmp_path / "b/deep/er/volume", data)
    assert run() == 1
    assert "exists" in capsys.readouterr().err
    assert run("--overwrite") == run("--resume") == 0


@pytest.mark.parametrize("memory", ["2MB", "1GB"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_large_chunks_that_keep_their_shape_are_recompressed(tmp_path, rng, order, memory):
    data = rng.integers(1, 999, (150, 100, 170)).astype("u2")
    data[64:128, :64] = 0
    source = v2_array(tmp_path / "a", data, chunks=(64, 64, 32), order=order)
    target = tmp_path / "b"
    pyshard.convert(source, target, shards=128, compressors="zstd", memory=memory, progress=False)
    assert_peers_read(target, data)
