"""libshard as a C programmer gets it: installed without Python, and found by pkg-config."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT, unavailable
from peers import assert_peers_read

import pyshard

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses GNU binutils")


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder, blocked = tmp_path_factory.mktemp("prefix"), tmp_path_factory.mktemp("no-python")
    for name in ("python", "python3"):
        (blocked / name).symlink_to(shutil.which("false"))
    environment = {"PATH": f"{blocked}:{os.environ['PATH']}"}
    output("make", "-j2", "install", f"PREFIX={folder}", cwd=ROOT, env=environment)
    return folder


@pytest.mark.parametrize("static", [False, True])
def test_the_example_writes_what_peers_read(prefix, tmp_path, path, static):
    environment = os.environ | {
        "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig"),
        "LD_LIBRARY_PATH": "" if static else str(prefix / "lib"),
    }
    pkg_config = shutil.which("pkg-config") or unavailable("pkg-config is not installed")
    flags = output(pkg_config, "--cflags", "--libs", "--static", "libshard", env=environment)
    flags = flags.replace("-lshard", "-l:libshard.a" if static else "-lshard").split()
    strict = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    output("cc", *strict, ROOT / "examples/write_and_read.c", *flags, "-o", tmp_path / "example")
    printed = output(tmp_path / "example", path, env=environment)

    image = np.arange(256 * 256, dtype="u2").reshape(256, 256)
    assert list(map(int, printed.split())) == image[63:65, 127:130].ravel().tolist()
    assert_peers_read(path, image)
    assert (
        output(pkg_config, "--modversion", "libshard", env=environment).strip()
        == pyshard.__version__
    )


def test_it_exports_what_the_header_declares_and_never_aborts_or_prints(prefix):
    header = re.sub(r"/\*.*?\*/", "", (prefix / "include/shard.h").read_text(), flags=re.DOTALL)
    declared = set(re.findall(r"\b(shard_\w+)\(", header))
    for arguments in (("-D", prefix / "lib/libshard.so"), ("-g", prefix / "lib/libshard.a")):
        assert (
            set(output("nm", "--defined-only", "-j", *arguments).split()) - {"libshard.o:"}
            == declared
        )
    used = {
        name.partition("@")[0] for name in output("nm", "-Duj", prefix / "lib/libshard.so").split()
    }
    assert "pread64" in used
    assert not used & {"abort", "exit", "__assert_fail", "printf", "fprintf", "puts", "perror"}
    assert "[libshard.so.0]" in output("readelf", "-d", prefix / "lib/libshard.so")
