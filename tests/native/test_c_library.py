"""libshard as a C programmer gets it: installed without Python, found by pkg-config or CMake."""

import os
import re
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import zarr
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


@pytest.fixture(scope="module")
def examples(prefix, tmp_path_factory):
    """Built outside the checkout."""
    cmake = shutil.which("cmake") or unavailable("cmake is not installed")
    work = tmp_path_factory.mktemp("examples")
    shutil.copytree(ROOT / "examples", work / "source")
    strict = "-DCMAKE_C_FLAGS=-O2 -std=c11 -pedantic -Wall -Wextra -Werror"
    output(cmake, "-S", "source", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", strict, cwd=work)
    output(cmake, "--build", "build", cwd=work)
    return work / "build"


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, env={}, **options)


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [((), ()), ((0, 3), (1, 1)), ((9_000_001,), (70_000,)), ((2, 3, 2100, 2100), (1, 2, 512, 512))],
)
def test_cat_array_prints_the_values(examples, path, shape, chunks):
    values = np.arange(np.prod(shape, dtype=int)).astype("u2").reshape(shape)
    pyshard.create_array(path, shape=shape, dtype=">u2", chunks=chunks, compressors=None)[...] = (
        values
    )
    result = run(examples / "cat_array", path)
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout == values.tobytes()


def test_cat_array_names_the_cause(examples, path):
    pyshard.create_array(path, shape=3, dtype=str)
    for where, cause in [(path, b"data type string"), (path / "none", b"No such file")]:
        result = run(examples / "cat_array", where)
        assert (result.returncode, result.stdout) == (1, b"") and cause in result.stderr


@pytest.mark.parametrize(("count", "extra"), [(0, b""), (150, b""), (3, b"half")])
def test_peers_read_what_stream_frames_wrote(examples, path, rng, count, extra):
    frames = rng.integers(0, 999, (count, 130, 50), "u2")
    result = run(examples / "stream_frames", path, 130, 50, input=frames.tobytes() + extra)
    assert result.returncode == bool(extra) and (b"within a frame" in result.stderr) == bool(extra)
    assert run(examples / "stream_frames", path, 1, 1, input=b"ab").returncode == 1
    assert_peers_read(path, frames)
    assert zarr.open_array(path).shards


def test_a_killed_stream_leaves_whole_frames(examples, place, rng):
    frames = rng.integers(1, 999, (400, 140, 140), "u2")
    for attempt in range(4):
        path = place.folder / str(attempt)
        command = [examples / "stream_frames", path, "140", "140"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as child:
            sent = int(rng.integers(70, 400))
            for frame in frames[:sent]:
                os.write(child.stdin.fileno(), frame.tobytes())
            time.sleep(rng.random() * 0.004)
            child.kill()
        kept = zarr.open_array(path, mode="r")[...]
        assert sent - 3 * 16 <= len(kept) <= sent and np.array_equal(kept, frames[: len(kept)])
        pyshard.open_array(path, mode="r+").append(frames[:1])
        assert np.array_equal(zarr.open_array(path)[...], [*kept, frames[0]])


def test_the_programs_in_the_docs_run(prefix, tmp_path):
    reader, recorder = re.findall(
        r"```c\n(.*?)```", (ROOT / "docs/c-api.md").read_text(), re.DOTALL
    )
    recorder += "uint16_t frames[3 << 18] = {5}; int main(void) { return record(frames, 3, NULL); }"
    image = np.arange(200 * 320, dtype="u2").reshape(200, 320)
    pyshard.create_array(tmp_path / "image.zarr", data=image)
    flags = [
        f"-I{prefix}/include",
        prefix / "lib/libshard.a",
        "-pthread",
        "-ldl",
        "-Wall",
        "-Werror",
    ]
    for program, printed in [(reader, f"{image[128, 256]}\n"), (recorder, "")]:
        (tmp_path / "program.c").write_text(program)
        output("cc", "program.c", *flags, cwd=tmp_path)
        assert output("./a.out", cwd=tmp_path) == printed
    movie = zarr.open_array(tmp_path / "movie.zarr")
    assert (movie.shape, movie[...].sum()) == ((3, 512, 512), 5)
