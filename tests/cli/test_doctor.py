import json
import os
import subprocess
import sys

import filesystems
import pytest

import pyshard
from pyshard.cli import main

METHODS = {"direct": "append", "clone": "clone", "copy": "rewrite"}


def doctor(capsys, path, status=0):
    assert main(["doctor", str(path), "--json"]) == status
    return json.loads(capsys.readouterr().out)


def test_it_says_how_each_file_system_stores_small_writes(place, capsys):
    report = doctor(capsys, place.folder / "not/yet")
    assert os.listdir(place.folder.parent) == []
    if sys.platform == "linux":
        command = ["findmnt", "-no", "FSTYPE", "-T", place.folder.parent]
        assert report["file_system"] == subprocess.check_output(command, text=True).split()[-1]
    assert report["locks"] == {"work": True} and report["threads"] >= 1
    assert all(report["compressors"][name] for name in ("zstd", "lz4", "deflate"))
    writes = report["small_writes"]
    if place.strategy == "auto":
        assert writes["method"] == METHODS[place.publisher]
    least = writes["shard_bytes" if writes["method"] == "rewrite" else "chunk_bytes"]
    assert least < writes["bytes_written"] <= least + (128 << 10)


def test_it_leaves_an_array_as_it_was(path, capsys):
    pyshard.create_array(path, data=[1, 2])
    before = sorted(path.rglob("*"))
    assert main(["doctor", str(path)]) == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("file system", "small writes", "locks", "zstd"))
    assert sorted(path.rglob("*")) == before
    assert main(["doctor", "s3://bucket/a.zarr"]) == 2


@pytest.mark.parametrize(("options", "cause"), [("ro", "Read-only"), ("size=1m", "No space")])
def test_it_says_why_a_place_cannot_be_written(capsys, options, cause):
    with (
        filesystems.or_skip(),
        filesystems.mounting("-t", "tmpfs", "-o", options, "none") as folder,
    ):
        report = doctor(capsys, folder, status=1)
        assert not report["writable"] and cause in report["error"] and not os.listdir(folder)
        assert main(["doctor", str(folder)]) == 1 and cause in capsys.readouterr().out
