"""Locks and conditions are taken wherever they can be had, and their lack is told."""
# ruff: noqa: F811

import dataclasses
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from buckets import VALUES, bucket, on  # noqa: F401
from faulty_proxy import s3_error
from peers import read_tensorstore
from zarr.codecs import BytesCodec
from zarr.core.buffer import cpu
from zarr.storage import LocalStore, LoggingStore, MemoryStore, WrapperStore

import pyshard
from pyshard.errors import BusyError
from pyshard.stores import ANY, ConflictError, resolve

PIPELINE = {"codec_pipeline.path": "pyshard.zarr_pipeline.Pipeline"}


class Wrapped(WrapperStore):
    pass


class Scrambled(WrapperStore):
    async def get(self, key, prototype, byte_range=None):
        found = await super().get(key, prototype, byte_range)
        return found and cpu.Buffer.from_array_like(~found.as_numpy_array())

    async def set(self, key, value):
        await super().set(key, cpu.Buffer.from_array_like(~value.as_numpy_array()))


class Cached(WrapperStore):
    def __init__(self, store):
        super().__init__(store)
        self.known = {}

    async def get(self, key, prototype, byte_range=None):
        if byte_range or key not in self.known:
            return await super().get(key, prototype, byte_range)
        return self.known[key]

    async def set(self, key, value):
        await super().set(key, self.known.__setitem__(key, value) or value)


class Renamed(WrapperStore):
    async def get(self, key, prototype, byte_range=None):
        return await super().get(f"x{key}", prototype, byte_range)

    async def set(self, key, value):
        await super().set(f"x{key}", value)

    async def delete(self, key):
        await super().delete(f"x{key}")


@dataclasses.dataclass(frozen=True, init=False)
class Foreign(BytesCodec):
    """A codec that only zarr-python has."""


@pytest.mark.parametrize(
    ("make", "is_safe"),
    [
        (lambda folder: Wrapped(LocalStore(folder)), True),
        (lambda folder: LoggingStore(LocalStore(folder), "ERROR"), True),
        (lambda folder: Scrambled(LocalStore(folder)), True),
        (lambda _: Cached(MemoryStore()), True),
        (lambda folder: Cached(LocalStore(folder)), False),
        (lambda folder: Renamed(LocalStore(folder)), False),
    ],
)
def test_which_wrappers_keep_writers_apart(tmp_path, make, is_safe):
    assert (resolve(make(tmp_path)).backend.missing_exclusion() is None) == is_safe
    assert not list(tmp_path.iterdir())


def test_a_change_below_a_wrapper_is_a_conflict_even_if_the_file_looks_alike(tmp_path):
    store = resolve(Wrapped(LocalStore(tmp_path)))
    store.put("key", b"old", ANY)
    version, before = store.get("key").version, (tmp_path / "key").stat()
    (tmp_path / "key").write_bytes(b"new")
    os.utime(tmp_path / "key", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ConflictError):
        store.put("key", b"our", version)


def test_claims_hold_between_a_wrapper_and_its_folder(path):
    group = pyshard.create_group(Wrapped(LocalStore(path)))
    wrapped = group.create_array("g/a", data=VALUES)
    direct = pyshard.open_array(path / "g/a", "r+")
    for one, other in ((wrapped, direct), (direct, wrapped)):
        with one.stream(), ThreadPoolExecutor(1) as pool, pytest.raises(BusyError):
            pool.submit(other.append, [1]).result()
    pyshard.convert(group["g"], Wrapped(LocalStore(path / "copy")))
    assert np.array_equal(read_tensorstore(path / "copy/a"), VALUES)


def count_up(way, path, column, start):
    with zarr.config.set(PIPELINE):
        store = str(path) if way == "direct" else Wrapped(LocalStore(path))
        array = (zarr if way == "pipeline" else pyshard).open_array(store, mode="r+")
    start.wait(60)
    for row in range(25):
        array[row, column] = row + 1


def test_processes_lose_nothing_through_a_wrapper(path):
    pyshard.create_array(path, (25, 3), "i4", chunks=(5, 1), shards=(25, 3))
    context = multiprocessing.get_context("spawn")
    start = context.Barrier(3)
    workers = [
        context.Process(target=count_up, args=(way, path, column, start), daemon=True)
        for column, way in enumerate(["direct", "wrapped", "pipeline"])
    ]
    for worker in workers:
        worker.start()
    assert [worker.join(120) or worker.exitcode for worker in workers] == [0] * 3
    assert (read_tensorstore(path) == np.arange(1, 26)[:, None]).all()


@pytest.mark.parametrize("layout", [{}, {"shards": (32,)}])
@pytest.mark.parametrize("kind", ["folder", "memory", "wrapped memory"])
def test_threads_lose_nothing_with_a_codec_that_only_zarr_python_has(path, kind, layout):
    store = {"folder": LocalStore(path), "memory": MemoryStore()}.get(kind, Wrapped(MemoryStore()))
    with zarr.config.set(PIPELINE):
        array = zarr.create_array(
            store, shape=(30,), dtype="i4", chunks=(16,), serializer=Foreign(), **layout
        )
    threads = [threading.Thread(target=array.__setitem__, args=(n, n + 1)) for n in range(30)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert array[:].tolist() == list(range(1, 31))
    array[:] = 0
    assert array.nchunks_initialized == 0


@on("moto")
def test_the_pipeline_refuses_only_what_could_undo_anothers_write(bucket, monkeypatch):
    bucket.create(VALUES[:20])
    store = Wrapped(bucket.in_zarr().store)
    with zarr.config.set(PIPELINE):
        array = zarr.open_array(store, mode="r+")
    with pytest.raises(pyshard.StoreError, match="c/1: .*single_writer"):
        array[:13] = 7
    assert np.array_equal(array[:], VALUES[:20])
    array[:] = 5
    monkeypatch.setenv("PYSHARD_SINGLE_WRITER", "1")
    array[1] = 7
    assert bucket.open()[:].tolist() == [5, 7] + [5] * 18


def without(name):
    return lambda request: request.headers.pop(name, None) and None


def not_implemented(request):
    is_conditional = request.headers.keys() & {"if-match", "if-none-match"}
    return request.method == "PUT" and is_conditional and s3_error(501, "NotImplemented")


def no_scratch_objects(request):
    return "probe" in request.path and s3_error(403, "AccessDenied")


@on("moto", "obstore")
@pytest.mark.parametrize(
    "hook", [without("if-match"), without("if-none-match"), not_implemented, no_scratch_objects]
)
def test_a_service_without_conditions_says_so_and_takes_whole_objects(bucket, hook):
    bucket.proxy.hook, store = hook, bucket.store()
    if bucket.kind == "obstore":
        store = resolve(bucket.url, "", bucket.options | {"disable_tagging": True})
    with pytest.raises(pyshard.StoreError, match="a/key: this service .*single_writer"):
        store.backend.check_exclusion("a/key")
    store.put("key", b"1", None)
    store.put("key", b"22", ANY)
    with pytest.raises(ConflictError):
        store.put("key", b"333", None)
    assert dict(store.walk()) == {"key": 2}


@on("moto")
@pytest.mark.parametrize("hook", [without("if-match"), not_implemented])
def test_such_a_service_serves_a_single_writer(bucket, hook):
    bucket.proxy.hook = hook
    bucket.create(single_writer=True)[0] = 7
    with pytest.raises(pyshard.StoreError, match="single_writer"):
        bucket.open()[1] = 7
    assert bucket.in_zarr()[:2].tolist() == [7, 2]


@on("moto")
def test_a_service_that_takes_only_bare_etags_keeps_its_conditions(bucket):
    def like_ceph(request):
        is_quoted = request.headers.get("if-match", "").startswith('"')
        return request.method == "PUT" and is_quoted and s3_error(412, "PreconditionFailed")

    bucket.proxy.hook = like_ceph
    array, rival = bucket.create(), bucket.open()
    bucket.proxy.once(lambda request: request.changes("c/0"), lambda _: rival.__setitem__(1, 8))
    array[0] = 7
    assert bucket.in_zarr()[:3].tolist() == [7, 8, 3]


@on("moto")
def test_conditions_are_tried_where_the_user_may_write(bucket):
    bucket.proxy.hook = lambda r: "/mine/" not in r.path and s3_error(403, "AccessDenied")
    assert bucket.store().backend.missing_exclusion()
    bucket.store().backend.check_exclusion("mine/key")
    assert bucket.store().backend.missing_exclusion() is None
