"""Starts real servers on loopback, and ends them by process id."""

import atexit
import base64
import contextlib
import functools
import hmac
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from email.utils import formatdate
from pathlib import Path

import pytest

KEY, SECRET = "dummy-access-key", "dummy-secret-key"

# moto checks a condition and then writes, with no lock between, so it gets one request at a time.
MOTO = """
import sys, threading
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import run_simple
app, lock = DomainDispatcherApplication(create_backend_app), threading.Lock()
def serial(environ, start):
    with lock:
        return list(app(environ, start))
run_simple("127.0.0.1", int(sys.argv[1]), serial, threaded=True)
"""

NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log stderr;
events {{ worker_connections 1024; }}
http {{
  access_log off; client_body_temp_path {folder}; proxy_temp_path {folder};
  fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
  server {{ listen 127.0.0.1:{port}{more}; root {root}; }}
}}
"""


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def program(name):
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return found
    give_up = pytest.fail if os.environ.get("PYSHARD_REQUIRE_ALL") else pytest.skip
    return give_up(f"{name} is not installed")


@contextlib.contextmanager
def running(command, folder, is_ready, env=None):
    with (
        open(folder / "log", "wb") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=env) as process,
    ):
        try:
            deadline = time.monotonic() + 120
            while True:
                with contextlib.suppress(Exception):
                    is_ready()
                    break
                assert process.poll() is None and time.monotonic() < deadline, (
                    folder / "log"
                ).read_text()[-3000:]
                time.sleep(0.2)
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def nginx(folder, root, more=""):
    """`more` follows the address in its configuration."""
    [port] = free_ports(1)
    (folder / "conf").write_text(NGINX.format(folder=folder, port=port, root=root, more=more))
    command = [program("nginx"), "-e", "stderr", "-c", folder / "conf"]
    with running(command, folder, lambda: socket.create_connection(("127.0.0.1", port)).close()):
        yield f"http://127.0.0.1:{port}"


def _seaweedfs(folder, port, others):
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {
        "name": "test",
        "credentials": credentials,
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = ["s3.port.grpc"] + [
        f"{n}.port{g}" for n in ("master", "volume", "filer") for g in ("", ".grpc")
    ]
    return [
        *(program("weed"), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *(
            "-master.peers=none",
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=60",
        ),
        *("-s3", "-s3.port.iceberg=0", f"-s3.config={folder / 's3.json'}", f"-s3.port={port}"),
        *(f"-{name}={number}" for name, number in zip(names, others, strict=True)),
    ]


@contextlib.contextmanager
def s3(kind, folder):
    """Gives storage_options for a server that has the bucket "bucket"."""
    import boto3  # the benchmarks need only nginx
    import botocore.config

    port, *others = free_ports(8)
    endpoint = f"http://127.0.0.1:{port}"
    client = boto3.client(
        "s3",
        endpoint_url=endpoint,
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        region_name="us-east-1",
        config=botocore.config.Config(retries={"total_max_attempts": 1}),
    )

    def is_ready():
        with contextlib.suppress(
            client.exceptions.BucketAlreadyExists, client.exceptions.BucketAlreadyOwnedByYou
        ):
            client.create_bucket(Bucket="bucket")
        client.put_object(Bucket="bucket", Key="ready", Body=os.urandom(9999))

    moto = [sys.executable, "-c", MOTO, str(port)]
    with running(moto if kind == "moto" else _seaweedfs(folder, port, others), folder, is_ready):
        yield (
            client,
            {
                "endpoint": endpoint,
                "access_key_id": KEY,
                "secret_access_key": SECRET,
                "region": "us-east-1",
            },
        )


@contextlib.contextmanager
def azurite(folder):
    """Gives storage_options for a server that has the container "bucket"."""
    [port] = free_ports(1)
    endpoint, key = f"http://127.0.0.1:{port}/dummy", base64.b64encode(SECRET.encode()).decode()

    def make_container():
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        lines = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
        text = "\n".join([*lines, "/dummy/dummy/bucket", "restype:container"])
        signature = base64.b64encode(hmac.digest(SECRET.encode(), text.encode(), "sha256"))
        headers["authorization"] = f"SharedKey dummy:{signature.decode()}"
        url = f"{endpoint}/bucket?restype=container"
        urllib.request.urlopen(urllib.request.Request(url, None, headers, method="PUT")).close()

    command = [
        *(program("azurite-blob"), "--disableTelemetry", "--inMemoryPersistence", "--silent"),
        *("--skipApiVersionCheck", "--blobHost", "127.0.0.1", "--blobPort", str(port)),
    ]
    with running(
        command, folder, make_container, os.environ | {"AZURITE_ACCOUNTS": f"dummy:{key}"}
    ):
        yield None, {"endpoint": endpoint, "account_name": "dummy", "account_key": key}


_until_exit = contextlib.ExitStack()
atexit.register(_until_exit.close)


@functools.cache
def shared(kind):
    """A client and storage_options for "moto", "seaweedfs" or "azurite". Each takes seconds to
    start, so all tests share one."""
    folder = Path(_until_exit.enter_context(tempfile.TemporaryDirectory()))
    return _until_exit.enter_context(azurite(folder) if kind == "azurite" else s3(kind, folder))
