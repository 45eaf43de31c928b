"""The pyshard command's info, verify, repair and compact."""

import json
import os
import subprocess
import sys

import pytest
import writers
from conftest import on_ext4
from http_server import serve
from systems import pty

import pyshard


def run(*arguments, **options):
    options = options or {"stderr": subprocess.PIPE}
    command = [sys.executable, "-m", "pyshard", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, **options)


@on_ext4
def test_looking_after_a_group(place):
    root = pyshard.create_group(place.folder)
    root.create_array("plain", data=[1, 2, 3], shards=None)
    root.create_group("g")
    array, _ = writers.create_stamped(place.folder / "g/a")
    shard = place.folder / "g/a/c/0/0"
    live = shard.stat().st_size
    array[0] = writers.stamped(1)
    size = shard.stat().st_size

    rows = {
        row["path"]: row
        for row in json.loads(run("info", place.folder, "--json").stdout)["members"]
    }
    assert list(rows) == ["g", "g/a", "plain"]
    assert (rows["g/a"]["stored_bytes"], rows["g/a"]["dead_bytes"]) == (size, size - live)
    assert "shards 32x8192, chunks 1x8192, blosc + crc32c" in run("info", place.folder).stdout
    assert run("verify", place.folder).returncode == 0

    with shard.open("ab") as file:  # as a power cut in the middle of an append leaves it
        file.write(bytes(9000))
    for command in ("verify", "info", "compact"):
        result = run(command, place.folder)
        assert result.returncode == 1
        assert "g/a/c/0/0" in result.stdout + result.stderr
    result = run("repair", place.folder)
    assert (result.returncode, shard.stat().st_size) == (0, size)
    assert "rolled back" in result.stdout

    array[0] = writers.stamped(1)
    assert "compacted: 1" in run("compact", place.folder).stdout
    assert shard.stat().st_size == live
    os.truncate(shard, 10)
    assert run("repair", place.folder).returncode == 1


def test_urls(path):
    writers.create_stamped(path)
    with serve(path) as server:
        assert json.loads(run("info", "--json", server.url).stdout)["objects"] == 1
        assert run("verify", server.url, "-o", "retries=0").returncode == 0
        assert run("compact", server.url).returncode == 1


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ([], 2),
        (["info"], 2),
        (["info", "ftp://x/y"], 2),
        (["verify", "/nowhere"], 1),
        (["--version"], 0),
    ]
    + [
        ([command, "--help"], 0)
        for command in ("info", "verify", "repair", "compact", "convert", "pyramid")
    ],
)
def test_exit_statuses(arguments, status):
    result = run(*arguments)
    assert result.returncode == status
    assert "Traceback" not in result.stderr
    assert result.stderr if status else result.stdout


def test_the_progress_bar_shows_only_on_a_terminal(path):
    writers.create_stamped(path)
    assert run("verify", path).stderr == ""
    ours, theirs = pty.openpty()
    run("verify", path, stderr=theirs)
    os.close(theirs)
    assert b"100%" in os.read(ours, 9999)
    os.close(ours)
