"""A copy holds the source's values, in a form that others read, and nothing else."""

import gzip
import os
import stat
import struct
import warnings
import zipfile
import zlib

import numcodecs
import numpy as np
import pytest
import tifffile
import zarr
from failures import files_in, noise
from peers import assert_peers_read, edit_json

import pyshard
from pyshard import ome
from pyshard._native import system
from pyshard.cli import main

SECRET = b"Jane Doe, 1970-1"
ZSTD, BLOSC = numcodecs.Zstd().encode, numcodecs.Blosc().encode
SKIPPABLE = struct.pack("<II", 0x184D2A50, 0)


def bytes_of(path):
    files = [path] if path.is_file() else [path / name for name in files_in(path)]
    return b"".join(file.read_bytes() for file in files)


def raw_image(path, data):
    options = {"chunks": 16, "shards": 32, "compressors": None}
    return ome.write_image(path, data, levels=1, **options).levels[0]


@pytest.mark.parametrize("target", ["b.zarr", "b.ozx"])
@pytest.mark.parametrize("kind", ["dead bytes", "edge chunk", "cut-off chunk", "shard", "leftover"])
def test_no_hidden_bytes_are_copied(tmp_path, kind, target):
    data, level = noise(48, 32), tmp_path / "a/0"
    row = {"edge chunk": 14, "cut-off chunk": 20, "shard": 40}.get(kind)
    if row:
        data[row, :16] = list(SECRET)
    raw_image(tmp_path / "a", data)
    if row:  # as a resize by another library leaves it
        edit_json(level / "zarr.json", shape=[12, 32])
        data = data[:12]
    elif kind == "dead bytes":
        old = (level / "c/0/0").read_bytes()
        (level / "c/0/0").write_bytes(old + SECRET + old[-4 * 16 - 4 :])
    else:
        for name in (".pyshard-new-1/c/0/0", ".pyshard-stream", "c/.pyshard-x", "../.pyshard-job"):
            (level / name).parent.mkdir(parents=True, exist_ok=True)
            (level / name).write_bytes(SECRET)
    assert SECRET in bytes_of(tmp_path / "a")
    with warnings.catch_warnings(action="ignore"):
        pyshard.convert(tmp_path / "a", tmp_path / target, verify=True)
    assert SECRET not in bytes_of(tmp_path / target)
    store = zarr.storage.ZipStore(tmp_path / target) if target == "b.ozx" else tmp_path / target
    assert np.array_equal(zarr.open_group(store, mode="r")["0"][...], data)
    assert sorted(os.listdir(tmp_path)) == ["a", target]


@pytest.mark.parametrize(
    ("codec", "encode"),
    [
        ("gzip", zlib.compress),
        ("gzip", lambda raw: gzip.compress(raw[:9]) + gzip.compress(raw[9:])),
        ("zstd", lambda raw: ZSTD(raw[:9]) + ZSTD(raw[9:])),
        ("zstd", lambda raw: SKIPPABLE + ZSTD(raw)),
        ("blosc", lambda raw: BLOSC(raw) + bytes(5)),
        ("blosc", lambda raw: b"\1" + BLOSC(raw)[1:]),
    ],
)
def test_chunks_that_only_we_read_are_encoded_again(tmp_path, codec, encode):
    data = noise(3, 400) // 100 + 1
    pyshard.create_array(
        tmp_path / "a", data=data, chunks=(1, 400), zarr_format=2, compressors=codec
    )
    (tmp_path / "a/2.0").write_bytes(encode(data[2].tobytes()))
    target = pyshard.convert(tmp_path / "a", tmp_path / "b", shards=(1, 400))
    assert target.store.stats.chunks_encoded == 1
    assert_peers_read(tmp_path / "b", data)


@pytest.mark.parametrize("target", ["b.zarr", "b.ozx"])
@pytest.mark.parametrize("link", ["README", "0/README", "OME/METADATA.ome.xml", "docs", "0/c/0/0"])
def test_links_to_private_files_are_refused(tmp_path, link, target):
    ome.write_image(tmp_path / "a", noise(4, 4), levels=1, shards=None, compressors=None)
    (tmp_path / "home/user/keys").mkdir(parents=True)
    (private := tmp_path / "home/user/keys/private").write_bytes(SECRET)
    (path := tmp_path / "a" / link).parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(private.parent if link == "docs" else private)
    with pytest.raises(pyshard.UnsupportedError, match="link leads out"):
        pyshard.convert(tmp_path / "a", tmp_path / target)
    assert sorted(os.listdir(tmp_path)) == ["a", "home"]


def test_private_json_does_not_become_attributes(tmp_path):
    pyshard.create_group(tmp_path / "a", zarr_format=2)
    (tmp_path / "keys.json").write_text('{"password": "x"}')
    (tmp_path / "a/.zattrs").symlink_to("../keys.json")
    with pytest.raises(pyshard.UnsupportedError, match=r"\.zattrs"):
        pyshard.convert(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize("kind", ["inside", "array", "cache"])
def test_harmless_links_are_followed(tmp_path, kind):
    data, source = noise(8), tmp_path / "a"
    pyshard.create_group(source).create_array("x", data=data, shards=None, compressors=None)
    (source / "notes").write_text("public")
    if kind == "inside":
        (source / "alias").symlink_to("notes")
    elif kind == "array":
        (source / "x").symlink_to((source / "x").rename(tmp_path / "x"))
    else:
        (tmp_path / "blobs").mkdir()
        for number, name in enumerate(files_in(source)):
            (source / name).symlink_to((source / name).rename(tmp_path / f"blobs/{number}"))
    pyshard.convert(source, tmp_path / "b")
    assert_peers_read(tmp_path / "b/x", data)
    assert (tmp_path / "b" / ("alias" if kind == "inside" else "notes")).read_text() == "public"


def test_an_archive_keeps_its_permissions_and_is_synced_first(tmp_path, monkeypatch):
    raw_image(tmp_path / "a", noise(8, 8))
    pyshard.convert(tmp_path / "a", target := tmp_path / "what?.ozx")
    target.chmod(0o640)
    old, synced, fsync = target.stat().st_ino, [], system.sync

    def noting(descriptor):
        synced.append((os.fstat(descriptor).st_ino, target.stat().st_ino))
        fsync(descriptor)

    monkeypatch.setattr(system, "sync", noting)
    pyshard.convert(tmp_path / "a", target, overwrite=True)
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert (target.stat().st_ino, old) in synced
    assert zipfile.ZipFile(target).testzip() is None


def test_escape_codes_do_not_reach_the_terminal(tmp_path, capsys):
    name = "x\x1b[2J\x07"
    (folder := tmp_path / name).mkdir()
    raw_image(source := folder / "a", noise(8, 8))
    (source / name).write_text("")
    edit_json(source / "0/zarr.json", **{name: {"must_understand": False}})
    tifffile.imwrite(folder / "a.tif", noise(8, 8))
    texts = []
    for old, new in [(source, "b"), (source, "b.ozx"), (folder / "a.tif", "c")]:
        texts.append(pyshard.convert(old, folder / new, dry_run=True))
        assert main(["convert", str(old), str(folder / new)]) == 0
    for command in ("info", "verify", "repair", "compact", "pyramid"):
        assert main([command, str(source)]) == 0
        assert main([command, str(folder / "none")]) == 1
    with pytest.raises(SystemExit):
        main(["info", str(source), name])
    assert not {"\x1b", "\x07"} & set("".join([*texts, *capsys.readouterr()]))
