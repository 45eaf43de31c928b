"""`immutable=True`: what is cached costs no request, and belongs to that one opening."""

import pickle
import shutil

import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr
from http_server import serve

import pyshard
from pyshard import ome
from pyshard.stores import immutable

DATA = np.arange(1, 16**3 + 1, dtype="i4").reshape(16, 16, 16)
DATA[:, :8, :8] = DATA[:, 8:12, 8:12] = 0  # absent objects, and absent chunks in a shard
LAYOUTS = {
    "sharded": {"chunks": (4, 4, 4), "shards": (8, 8, 8)},
    "plain": {"chunks": (4, 8, 8), "shards": None},
    "v2": {"chunks": (4, 8, 8), "zarr_format": 2},
    "rectilinear": {"chunks": [[4, 12], [8, 3, 5], [8, 8]], "shards": None},
}


def check_cached_planes_are_free(store):
    array = pyshard.open_array(store, immutable=True)
    assert np.array_equal(array[0], DATA[0])
    array.store.stats.reset()
    assert np.array_equal([array[z] for z in range(4)], DATA[:4])
    assert (array.store.stats.requests, array.store.stats.chunks_decoded) == (0, 0)
    assert np.array_equal(array[...], DATA)


@pytest.mark.parametrize("etags", ["strong", "weak", None])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cached_plane_costs_no_request_to_a_server(path, layout, etags):
    pyshard.create_array(path, data=DATA, **LAYOUTS[layout])
    with serve(path, etags=etags) as server:
        check_cached_planes_are_free(server.url)
        assert sum(each.path in ("zarr.json", ".zarray") for each in server.log) <= 2


@pytest.mark.parametrize("layout", ["sharded", "plain"])
def test_nor_to_any_other_store(path, layout):
    class Wrapped(zarr.storage.WrapperStore):
        pass

    pyshard.create_array(path, data=DATA, **LAYOUTS[layout])
    archive = shutil.make_archive(path, "zip", path)
    memory = pyshard.create_array(pyshard.MemoryStore(), data=DATA, **LAYOUTS[layout]).store
    files = fsspec.filesystem("zip", fo=archive).get_mapper("")
    for store in (memory, archive, files, Wrapped(zarr.storage.LocalStore(path))):
        check_cached_planes_are_free(store)


@pytest.mark.parametrize("kind", ["server", "memory", "folder"])
@pytest.mark.parametrize("layout", ["sharded", "plain"])
def test_nothing_is_older_than_the_opening(path, layout, kind):
    place = pyshard.MemoryStore() if kind == "memory" else path
    writer = pyshard.create_array(place, data=DATA, **LAYOUTS[layout])
    with serve(path) as server:
        ordinary = pyshard.open_array(server.url if kind == "server" else place)
        first = pyshard.open_array(ordinary.store, immutable=True)
        through_first = pyshard.open_array(first.store)
        for each in (ordinary, first, through_first):
            assert np.array_equal(each[0], DATA[0])
        pickled = pickle.dumps(first)
        writer[...] = -1
        later = [pyshard.open_array(each.store, immutable=True) for each in (ordinary, first)]
        if kind != "memory":  # whose pickle is a copy
            later.append(pickle.loads(pickled))
        for each in (*later, ordinary, through_first):
            assert (each[1] == -1).all()
        first.refresh()
        assert (first[1] == -1).all()


@pytest.mark.parametrize("kind", ["server", "memory"])
def test_a_broken_promise_mixes_no_index_with_other_bytes(path, kind):
    place = pyshard.MemoryStore() if kind == "memory" else path
    writer = pyshard.create_array(place, data=DATA, chunks=(4, 4, 4), shards=(16, 16, 16))
    with serve(path) as server:
        array = pyshard.open_array(server.url if kind == "server" else place, immutable=True)
        array[0]
        writer[...] = DATA[::-1, ::-1]
        assert np.array_equal(array[2:7], DATA[::-1, ::-1][2:7])


def hierarchy(path, zarr_format):
    root = pyshard.create_group(path, zarr_format=zarr_format)
    root.create_array("inner/a", data=DATA, attributes={"unit": "m"}, **LAYOUTS["plain"])
    root.create_array("b", data=[1, 2])
    return pyshard.consolidate_metadata(path)


@pytest.mark.parametrize("kind", ["server", "folder"])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_members_come_from_consolidated_metadata(path, zarr_format, kind):
    hierarchy(path, zarr_format).create_array("unlisted", data=[3])
    with serve(path) as server:
        store = server.url if kind == "server" else path
        opened = pyshard.open_group(store, immutable=True)
        for root in (opened, pickle.loads(pickle.dumps(opened))):
            assert "nothing" not in root
            assert sorted(root) == ["b", "inner", "unlisted"]
            root.store.stats.reset()
            assert "nothing" not in root and list(root["inner"]) == ["a"]
            assert dict(root["inner"]["a"].attrs) == {"unit": "m"}
            assert len(root.members(None)) == 4
            assert root.store.stats.requests == 0
            assert np.array_equal(root["inner/a"][0], DATA[0])
            root.store.stats.reset()
            assert np.array_equal(root["inner"]["a"][1], DATA[1])
            assert kind == "folder" or root.store.stats.requests == 0


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_members_own_documents_are_used_where_copies_are_lacking_or_refused(path):
    hierarchy(path, 3)
    zarr.open_array(path / "b", mode="r+").append([3])
    zarr.create_array(path / "new", data=np.ones(2))
    assert pyshard.open_group(path, immutable=True)["new"].shape == (2,)
    assert pyshard.open_group(path, immutable=True, use_consolidated=False)["b"].shape == (3,)


@pytest.mark.filterwarnings("ignore:.*cannot be listed")
def test_jobs_read_it(path, tmp_path):
    hierarchy(path, 3)
    (path / "notes.txt").write_text("kept")
    with serve(path) as server:
        for number, store in enumerate([path, server.url]):
            root = pyshard.open_group(store, immutable=True)
            copy = pyshard.convert(root, tmp_path / f"{number}", progress=False)
            assert np.array_equal(copy["inner/a"][...], DATA)
            assert np.array_equal(pyshard.array(root["inner/a"])[...], DATA)
        copy = pyshard.convert(server.url, tmp_path / "given", immutable=True, progress=False)
        assert np.array_equal(copy["inner/a"][...], DATA)
    assert (tmp_path / "0/notes.txt").read_text() == "kept"


def test_images_and_datasets_take_it(tmp_path):
    ome.write_image(tmp_path / "image", DATA, axes="zyx", chunks=(4, 8, 8))
    dataset = xr.Dataset({name: (("z", "y", "x"), DATA) for name in "abcdef"})
    dataset.to_zarr(tmp_path / "set", zarr_format=2, consolidated=True)
    with serve(tmp_path) as server:
        url = f"{server.url}/image"
        lazy = xr.open_dataset(f"{server.url}/set", engine="pyshard", immutable=True)
        assert len(server.log) <= 5
        local = ome.open(tmp_path / "image", pixel_store=url, immutable=True)
        for each in (ome.open(url, immutable=True).levels[0], local.levels[0], lazy.a):
            assert np.array_equal(each[0], DATA[0])
            server.log.clear()
            assert np.array_equal(each[1], DATA[1]) and server.log == []


def test_what_it_remembers_is_bounded(monkeypatch):
    monkeypatch.setattr(immutable, "MAX_BYTES", 4096)
    store = pyshard.create_array(
        pyshard.MemoryStore(), (500,), "u1", chunks=(1,), shards=None
    ).store
    array = pyshard.open_array(store, immutable=True)
    assert not array[...].any() and len(array.store._opening.known) <= 17


def test_it_is_only_for_reading(path, tmp_path):
    new = tmp_path / "new"
    pyshard.create_array(path, data=[1])
    for call in (
        lambda: pyshard.open_array(path, "r+", immutable=True),
        lambda: pyshard.open(path, "w", immutable=True),
        lambda: pyshard.open_group(new, "a", immutable=True),
        lambda: pyshard.create_array(new, data=[1], immutable=True),
        lambda: pyshard.zeros(3, immutable=True),
        lambda: ome.write_image(new, DATA, immutable=True),
    ):
        with pytest.raises(ValueError, match="immutable=True is only for reading"):
            call()
    assert not new.exists()
    with pytest.raises(pyshard.ReadOnlyError):
        pyshard.open_array(path, immutable=True)[0] = 2
