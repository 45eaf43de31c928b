"""What both bulk jobs promise: bounded memory, progress, kills, object stores and Dask."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import http_server
import numpy as np
import pytest
from peers import assert_peers_read, assert_same
from systems import KILLED, SIGKILL, pty

import pyshard
from pyshard.cli import main

JOBS = {
    "pack": "pyshard.convert(source, target, shards=(32, 64, 64), **options)",
    "recompress": "pyshard.convert(source, target, 8, (32, 64, 64), 'gzip', **options)",
    "downsample": "pyshard.downsample(source, target, (1, 2, 2), 'median', **options)",
}


def run(job, source, target, **options):
    return eval(JOBS[job], {"pyshard": pyshard, **locals()})


def command(job, source, target, **options):
    names = f"source, target, options = {(str(source), str(target), options)!r}"
    return [sys.executable, "-c", f"import pyshard; {names}; {JOBS[job]}"]


def files_of(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


def shards_in(folder):
    return [path for path in folder.glob("c/*/*/*") if path.name.isdecimal()]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("bulk") / "source"
    data = np.random.default_rng(0).integers(0, 9, (512, 64, 128), "u1")
    data[100:200] = 0
    pyshard.create_array(path, data=data, chunks=16, shards=(32, 64, 64))
    return path


@contextlib.contextmanager
def stalling(source):
    """Serves a source, but not its second half until `release` is set, so a job stops midway."""
    release = threading.Event()
    held = []

    def hook(request):
        row = request.path.split("/")[2:3]
        if request.method == "GET" and row and int(row[0]) >= 8 and not release.is_set():
            held.append(request)
            return "stall"

    with http_server.serve(source.parent, hook=hook) as server:
        yield f"{server.url}/source", held, release


@pytest.mark.parametrize("job", JOBS)
def test_resuming_after_a_kill(tmp_path, source, job):
    run(job, source, tmp_path / "whole")
    target = tmp_path / "killed"
    with stalling(source) as (url, held, release):
        with subprocess.Popen(command(job, url, target)) as process:
            try:
                wait_until(lambda: held and len(shards_in(target)) > 3)
            finally:
                process.kill()
        with pytest.raises(pyshard.PyshardError, match="unfinished"):
            pyshard.open(target)
        done = {path: path.stat().st_mtime_ns for path in shards_in(target)}
        done = {path: at for path, at in done.items() if not os.path.exists(f"{path}.__lock")}
        release.set()
        run(job, url, target, resume=True)
    assert files_of(target) == files_of(tmp_path / "whole")
    assert done == {path: path.stat().st_mtime_ns for path in done}


def test_kills_in_the_middle_of_writing(tmp_path):
    """Each run dies as soon as it is seen with a shard half written."""
    data = np.random.default_rng(0).integers(0, 9, (256, 256, 256), "u1")
    pyshard.create_array(tmp_path / "a", data=data, chunks=32)
    target, kills = tmp_path / "b", 0
    for wanted in (0, 20, 60):
        arguments = command("recompress", tmp_path / "a", target, resume=True)
        with subprocess.Popen(arguments) as process:
            while process.poll() is None:
                if len(shards_in(target)) >= wanted and any(target.glob("c/*/*/*.__tmp")):
                    process.kill()
        kills += process.returncode == (1 if os.name == "nt" else KILLED)
    assert kills
    run("recompress", tmp_path / "a", target, resume=True)
    run("recompress", tmp_path / "a", tmp_path / "whole")
    assert files_of(target) == files_of(tmp_path / "whole")


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_stops_the_command(tmp_path, source):
    with stalling(source) as (url, held, _):
        arguments = [sys.executable, "-m", "pyshard", "convert", url, str(tmp_path / "b")]
        with subprocess.Popen(arguments, stderr=subprocess.PIPE) as process:
            try:
                wait_until(lambda: held)
                process.send_signal(signal.SIGINT)
                assert process.wait(60) == 130
            finally:
                process.kill()
    assert list(files_of(tmp_path / "b")) == ["zarr.json"]


PEAK = """
import sys, pyshard
def peak():
    return next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if "VmHWM" in line)
source, target = sys.argv[1:]
before = peak()
{job}
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    "job",
    [
        "pyshard.convert(source, target, shards='4GB', memory='40MB', verify=True)",
        "pyshard.convert(source, target, (16, 128, 16), '4GB', memory='40MB')",
        "pyshard.downsample(source, target, (1, 1, 2), 'mode', memory='40MB')",
    ],
)
def test_memory_stays_bounded_with_a_shard_far_larger(tmp_path, job):
    shape = (640, 512, 512)
    array = pyshard.create_array(
        tmp_path / "a", shape, "u1", chunks=64, shards=shape, compressors=None
    )
    array[...] = np.arange(512, dtype="u2").astype("u1")
    arguments = [sys.executable, "-c", PEAK.format(job=job), tmp_path / "a", tmp_path / "b"]
    assert int(subprocess.run(arguments, check=True, capture_output=True).stdout) < 40e6
    assert len(shards_in(tmp_path / "b")) == 1
    assert pyshard.open(tmp_path / "b")[-1, -1, -1] >= 254
    shutil.rmtree(tmp_path)


def test_a_chunk_larger_than_the_memory_is_warned_of(tmp_path):
    pyshard.create_array(tmp_path / "a", (1 << 25,), "u1", chunks=1 << 25)
    with pytest.warns(UserWarning, match="handled whole"):
        pyshard.convert(tmp_path / "a", tmp_path / "b", memory="10MB")


@pytest.mark.parametrize("job", ["pack", "downsample"])
def test_the_progress_bar(tmp_path, source, job):
    screen, terminal = pty.openpty()
    subprocess.run(command(job, source, tmp_path / "b"), stderr=terminal, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert "100%" in shown and "B/s" in shown and "left" in shown


@pytest.fixture(scope="module")
def s3():
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **keys)
    client.create_bucket(Bucket="bucket")
    yield client, keys | {"endpoint": endpoint, "region": "us-east-1"}
    server.stop()


def test_into_and_out_of_s3(tmp_path, rng, s3):
    client, options = s3
    data = rng.integers(0, 256, (80, 512, 512), "u1")
    group = pyshard.create_group(tmp_path / "a", zarr_format=2)
    group.create_array("large", data=data, chunks=(16, 256, 256), compressors=None)
    group.create_array("small", data=data[0], chunks=100)
    (tmp_path / "a/notes.txt").write_bytes(data[:40].tobytes())
    remote = {"storage_options": options, "memory": "60MB"}
    pyshard.convert(tmp_path / "a", "s3://bucket/b", verify=True, **remote)
    etag = client.head_object(Bucket="bucket", Key="b/large/c/0/0/0")["ETag"]
    assert "-" not in etag  # in one put from a file, as moto takes no condition on parts
    with pytest.raises(ValueError, match="inside"):
        pyshard.convert("s3://bucket/b", "s3://bucket/b/c", **remote)
    small = pyshard.downsample("s3://bucket/b/large", "s3://bucket/c", 4, "stride", **remote)
    assert_same(small[...], data[::4, ::4, ::4])
    flags = [f"--source-option={name}={value}" for name, value in options.items()]
    assert main(["convert", "s3://bucket/b", str(tmp_path / "c"), *flags]) == 0
    assert_peers_read(tmp_path / "c/large", data)
    assert_peers_read(tmp_path / "c/small", data[0])
    assert (tmp_path / "c/notes.txt").read_bytes() == data[:40].tobytes()


@pytest.fixture(scope="module")
def client():
    import distributed

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, processes=True, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("job", ["recompress", "downsample"])
def test_dask_survives_a_killed_worker(tmp_path, source, client, job):
    run(job, source, tmp_path / "here")
    client.wait_for_workers(2)
    workers = list(client.run(os.getpid).values())
    target, killed = tmp_path / "dask", []
    with stalling(source) as (url, held, release):

        def kill():
            try:
                wait_until(lambda: held)
                release.set()
                # Only a worker that waits for the server holds the job up.
                stuck = client.run(
                    lambda dask_worker: dask_worker.state.executing_count and os.getpid()
                )
                killed.extend(pid for pid in stuck.values() if pid in workers)
                for pid in killed:
                    os.kill(pid, SIGKILL)
            finally:
                release.set()

        killer = threading.Thread(target=kill)
        killer.start()
        run(job, url, target, client=client, storage_options={"timeout": 5})
        killer.join()
    assert killed
    assert files_of(target) == files_of(tmp_path / "here")


def test_dask_from_the_command_line(tmp_path, source, client):
    arguments = ["convert", str(source), str(tmp_path / "b"), "--shards", "64,64,64", "--verify"]
    assert main([*arguments, "--scheduler", client.scheduler.address]) == 0
    assert_peers_read(tmp_path / "b", pyshard.open(source)[...])


def test_errors_on_dask(tmp_path, source, client):
    shutil.copytree(source, tmp_path / "a")
    (tmp_path / "a/c/0/0/1").write_bytes(b"torn")
    with pytest.raises(pyshard.CorruptDataError, match="a/c/0/0/1"):
        run("pack", tmp_path / "a", tmp_path / "b", client=client)
    with pytest.raises(ValueError, match="memory"):
        run("pack", source, pyshard.MemoryStore(), client=client)
    with pytest.raises(TypeError, match="Client"):
        run("pack", source, tmp_path / "c", client="tcp://127.0.0.1:1")
