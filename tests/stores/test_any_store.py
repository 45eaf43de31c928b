"""The protocol and its checks, and zarr-python's stores."""
# ruff: noqa: F811

import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import obstore.store
import pytest
import real_servers
import zarr
from buckets import VALUES, bucket, on  # noqa: F401
from dask.base import tokenize
from zarr.storage import FsspecStore, LocalStore, MemoryStore, ObjectStore, WrapperStore, ZipStore

import pyshard
from pyshard import ome
from pyshard.stores import ANY, Blob, ConflictError, Version, conformance


class Wrapped(WrapperStore):
    """pyshard sees through a plain WrapperStore, and calls a subclass."""


class Own(pyshard.Store):
    def __init__(self):
        self.objects, self.lock = {}, threading.Lock()

    def get(self, key, span, expect, limit):
        data = self.objects.get(key)
        return None if data is None else Blob(data, 0, len(data), Version(data))

    def put(self, key, data, expect):
        with self.lock:
            if expect is not ANY and self.objects.get(key) != (expect and expect.identity):
                raise ConflictError(key)
            self.objects[key] = None if data is None else bytes(data)

    def walk(self, prefix):
        for key, data in self.objects.copy().items():
            if key.startswith(prefix) and data is not None:
                yield key.removeprefix(prefix), len(data)


WRITABLE = {
    "own": lambda _: Own(),
    "folder": lambda folder: folder,
    "memory": lambda _: pyshard.MemoryStore(),
    "obstore": lambda _: obstore.store.MemoryStore(),
    "fsspec": lambda folder: fsspec.get_mapper(f"memory://{folder}"),
    "zarr local": LocalStore,
    "zarr memory": lambda _: MemoryStore(),
    "zarr obstore": lambda _: ObjectStore(obstore.store.MemoryStore()),
    "zarr fsspec": lambda folder: FsspecStore.from_url(f"memory://{folder}"),
    "wrapped memory": lambda _: Wrapped(MemoryStore()),
    "wrapped local": lambda folder: Wrapped(LocalStore(folder)),
    "plain wrapper": lambda folder: WrapperStore(LocalStore(folder)),
}


@pytest.mark.parametrize("kind", WRITABLE)
def test_a_store_conforms_and_holds_arrays(tmp_path, rng, kind):
    conformance.check(store := WRITABLE[kind](tmp_path))
    data = rng.integers(1, 99, (300, 300), "i4")
    layout = {"path": "g/a", "chunks": (50, 50), "shards": (200, 200)}
    array = pyshard.create_array(store, data=data[:250], **layout)
    array.append(data[250:])
    array[7:60, 3] = data[7:60, 3] = -1
    assert np.array_equal(pyshard.open_array(store, path="g/a")[5:280, :9], data[5:280, :9])
    pyshard.create_array(store, data=array, overwrite=True, **layout | {"chunks": (100, 100)})
    if isinstance(store, zarr.abc.store.Store):
        assert np.array_equal(zarr.open_array(store, path="g/a")[...], data)
    assert np.array_equal(pyshard.open_array(store, path="g/a")[...], data)


@on("seaweedfs", "azurite", "obstore")
def test_a_bucket_conforms(bucket):
    conformance.check(bucket.store())
    assert not bucket.files()


def test_read_only_stores_conform(tmp_path):
    for key, data in conformance.SAMPLES.items():
        pyshard.stores.resolve(tmp_path / "site").replace(key, data)
    conformance.check(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "site"))
    with real_servers.nginx(tmp_path, tmp_path / "site") as url:
        conformance.check(url)
        conformance.check(obstore.store.HTTPStore(url, client_options={"allow_http": True}))
    conformance.check(fsspec.get_mapper(f"zip://::{tmp_path}/a.zip"))


class Unconditional(Own):
    def put(self, key, data, expect):
        super().put(key, data, ANY)


class Misplaced(Own):
    def get(self, key, span, expect, limit):
        blob = super().get(key, span, expect, limit)
        return blob._replace(data=blob.data[1:]) if blob and span else blob


@pytest.mark.parametrize("kind", [Unconditional, Misplaced])
def test_the_checks_find_a_faulty_store(kind):
    with pytest.raises(AssertionError):
        conformance.check(kind())


def test_zarr_pythons_arrays_groups_and_zip_files(tmp_path):
    with ZipStore(tmp_path / "a.any", mode="w") as store:
        pyshard.create_array(store, data=VALUES, chunks=(3,), shards=(12,))
    assert np.array_equal(zarr.open_array(ZipStore(tmp_path / "a.any"), mode="r")[:], VALUES)
    assert pyshard.open_array(ZipStore(tmp_path / "a.any"))[3] == 4
    group = zarr.create_group(MemoryStore())
    theirs = group.create_array("x/a", data=VALUES)
    pyshard.open_array(theirs, "r+")[0] = 9
    assert pyshard.open_group(group["x"])["a"][0] == theirs[0] == 9
    with pytest.raises(pyshard.ReadOnlyError):
        pyshard.open_group(group.store.with_read_only(True), "r+")


def test_a_wrapped_store_is_read_by_ranges_and_its_threads_take_turns(rng):
    data = rng.integers(1, 256, (64, 8192), "u1")
    array = pyshard.create_array(Wrapped(MemoryStore()), data=data, chunks=(1, 8192))
    array.store.stats.reset()
    assert np.array_equal(array[5], data[5]) and array.store.stats.bytes_read < 20_000
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: array.__setitem__(row, row), range(16)))
    assert array[:16, 0].tolist() == list(range(16))


def test_stores_in_memory_have_tokens_of_their_own():
    makers = (MemoryStore, obstore.store.MemoryStore, Own, lambda: Wrapped(MemoryStore()))
    tokens = {tokenize(pyshard.create_array(make(), data=[n])) for make in makers for n in range(5)}
    assert len(tokens) == 20


def test_icechunk(tmp_path):
    icechunk = pytest.importorskip("icechunk")
    repository = icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path)))
    session = repository.writable_session("main")
    root = pyshard.create_group(session.store)
    array = root.create_array("g/a", data=VALUES, chunks=(3,), shards=(6,))
    array.resize((4,))
    array.resize((20,))
    array.append([7])
    array.attrs["unit"] = "nm"
    wanted = [1, 2, 3, 4] + [0] * 16 + [7]
    assert root.create_array("g/a", data=array, overwrite=True)[:].tolist() == wanted
    pixels = np.random.default_rng(0).integers(9999, size=(300, 300), dtype="u2")
    image = ome.write_image(session.store, pixels, path="image", levels=2, chunks=(64, 64))
    image.write_labels("cells", pixels % 3)
    pyshard.convert(root["g"], root.store.child("copy"))
    pyshard.convert(root["g"], root.store.child("spare"))
    root.move("spare", "moved")
    assert root["moved/a"][:].tolist() == wanted
    del root["moved"]
    with pytest.raises(pyshard.UnsupportedError, match="only Zarr 3"):
        pyshard.create_array(session.store, path="old", data=VALUES, zarr_format=2)
    session.commit("all")

    store = repository.readonly_session("main").store
    assert zarr.open_array(store, path="g/a", mode="r")[:].tolist() == wanted
    assert zarr.open_array(store, path="copy/a", mode="r")[:].tolist() == wanted
    assert list(pyshard.open_group(store)) == ["copy", "g", "image"]
    level = pickle.loads(pickle.dumps(ome.open(store, path="image").levels[0]))
    assert np.array_equal(level[70:90, 5], pixels[70:90, 5]) and not level.verify()
    assert tokenize(level) == tokenize(pyshard.open_array(store, path="image/0"))
    with pytest.raises(pyshard.ReadOnlyError):
        pyshard.open_group(store, "r+")
