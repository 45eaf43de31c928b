"""A new place in a real server's bucket, behind a proxy of its own."""

import contextlib
import multiprocessing
import uuid
from urllib.parse import urlsplit

import numpy as np
import obstore.store
import pytest
import real_servers
import zarr
from faulty_proxy import Proxy

import pyshard
from pyshard.stores import resolve
from pyshard.stores.network import probes

VALUES = np.arange(1, 25, dtype="i2")


class Bucket:
    """With the kind "obstore", it is moto through a store that the user made, with its retries."""

    def __init__(self, kind):
        self.kind = kind
        self.client, self.direct = real_servers.shared("moto" if kind == "obstore" else kind)
        self.prefix = uuid.uuid4().hex
        self.url = f"{'az' if kind == 'azurite' else 's3'}://bucket/{self.prefix}"
        self.proxy = Proxy(self.direct["endpoint"])
        endpoint = self.proxy.url + urlsplit(self.direct["endpoint"]).path
        self.options = self.direct | {"endpoint": endpoint}

    def _obstore(self, options):
        return obstore.store.from_url(self.url, client_options={"allow_http": True}, **options)

    def store(self, **more):
        if self.kind == "obstore":
            return resolve(self._obstore(self.options), "", more)
        return resolve(self.url, "", self.options | more)

    def create(self, data=VALUES, **layout):
        """By default, two shards of four chunks."""
        layout = {"chunks": (3,), "shards": (12,)} | layout
        return pyshard.create_array(self.store(), data=data, **layout)

    def open(self, **more):
        return pyshard.open_array(self.store(**more), "r+")

    def in_zarr(self):
        return zarr.open_array(zarr.storage.ObjectStore(self._obstore(self.direct)), mode="r+")

    def files(self):
        return dict(self.store().walk())


@contextlib.contextmanager
def bucket_of(kind):
    probes._verdicts.clear()  # an earlier proxy may have had the same port
    made = Bucket(kind)
    with made.proxy:
        yield made


@pytest.fixture
def bucket(request, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with bucket_of(getattr(request, "param", "seaweedfs")) as made:
        yield made


def on(*kinds):
    return pytest.mark.parametrize("bucket", kinds, indirect=True)


def _answer(pipe, function, arguments):
    pipe.send(function(*arguments))


def in_worker(method, function, *arguments):
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    worker = context.Process(target=_answer, args=(theirs, function, arguments), daemon=True)
    worker.start()
    theirs.close()
    try:
        assert ours.poll(60), "the worker hangs"
        return ours.recv()
    finally:
        worker.kill()
