"""Work that is made of many small steps, where fixed costs decide."""

import itertools
import json
import os
import shutil

import numpy as np
import pytest
import tensorstore as ts
import workloads
import xarray as xr
import zarr
import zarrista
from http_server import serve_in_process
from libraries import PIPELINES
from obstore.store import HTTPStore
from test_small_writes import copy_of, overwrite

import pyshard

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

NAMES = [f"a{number}" for number in range(300)]
VALUES = np.random.default_rng(0).random((len(NAMES), 1000), "f4")


def spec(path, **more):
    return {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}, **more}


def create_with_pyshard(path):
    group = pyshard.create_group(path)
    for number, name in enumerate(NAMES):
        group.create_array(name, data=VALUES[number], attributes={"n": number})


def creator(library, like, overlaps):
    """Every library stores the layout that pyshard chose for the array `like`."""
    metadata = json.loads((like / "zarr.json").read_text())

    def with_tensorstore(path):
        path.mkdir()
        (path / "zarr.json").write_text('{"zarr_format": 3, "node_type": "group"}')
        context = ts.Context({"file_io_sync": False})
        documents = (metadata | {"attributes": {"n": number}} for number in range(len(NAMES)))
        opened = (
            ts.open(spec(path / name, metadata=document), create=True, context=context)
            for name, document in zip(NAMES, documents, strict=True)
        )
        gather = list if overlaps else iter
        pairs = zip(gather(opened), VALUES, strict=True)
        for write in gather(array.result().write(values) for array, values in pairs):
            write.result()

    def with_zarr(path):
        group, layout = zarr.create_group(path), zarr.open_array(like)
        options = {name: getattr(layout, name) for name in ("chunks", "shards", "compressors")}
        for number, name in enumerate(NAMES):
            group.create_array(name, data=VALUES[number], attributes={"n": number}, **options)

    return {"pyshard": create_with_pyshard, "zarr": with_zarr}.get(library, with_tensorstore)


@pytest.fixture(scope="module")
def small_arrays(tmp_path_factory):
    create_with_pyshard(path := tmp_path_factory.mktemp("small") / "group")
    yield path
    shutil.rmtree(path)


@pytest.mark.parametrize("library", ["pyshard", "tensorstore", "zarr"])
@pytest.mark.parametrize("overlaps", [False, True])
@pytest.mark.turns(3)
def test_create_small_arrays(measure, small_arrays, scratch, library, overlaps):
    """We create them one after another. tensorstore can also start them all before it waits."""
    paths = (scratch / str(number) for number in itertools.count())
    measure(
        "create 300 arrays of 1,000 values" + ", the peer all at once" * overlaps,
        library,
        creator(library, small_arrays / NAMES[0], overlaps),
        setup=lambda: ((next(paths),), {}),
        rounds=3 if library in ("pyshard", "tensorstore") else 1,
        warmup=0,
        target=1,
    )
    last = zarr.open_group(scratch / "0", mode="r")[NAMES[-1]]
    assert np.array_equal(last[...], VALUES[-1])
    assert last.attrs["n"] == len(NAMES) - 1


def read_all(library, path):
    if library == "tensorstore":
        context = ts.Context()
        opened = (ts.open(spec(path / name), context=context).result() for name in NAMES)
        return [array.read().result() for array in opened]
    if library == "zarrista":
        store = zarrista.store.FilesystemStore(str(path))
        return [np.asarray(zarrista.Array.open(store, f"/{name}")[...]) for name in NAMES]
    if library == "pyshard":
        group = pyshard.open_group(path, cache=0)
    else:
        zarr.config.set({"codec_pipeline.path": PIPELINES[library]})
        group = zarr.open_group(path, mode="r")
    return [group[name][...] for name in NAMES]


@pytest.mark.parametrize("library", ["pyshard", "tensorstore", "zarrista", "zarr"])
@pytest.mark.turns(5)
def test_open_and_read_small_arrays(measure, small_arrays, library):
    row, rounds = "open and read 300 arrays of 1,000 values", 1 if library == "zarr" else 9
    found = measure(row, library, lambda: read_all(library, small_arrays), rounds=rounds, target=1)
    assert np.array_equal(found, VALUES)


@pytest.mark.parametrize("library", ["pyshard", "tensorstore"])
@pytest.mark.turns(5)
def test_box_into_unsharded_chunks(measure, stored, scratch, library):
    """Both sync each new file before it replaces an old one, and its folder afterwards."""
    row, path = "a 40^3 box into 16^3 chunks, both syncing", copy_of(stored("small-v2"), scratch)
    overwrite(measure, row, "small-v2", "40^3 box", library, path, 40, 2, durable=True)


def weather(variables, days, shape=(91, 180)):
    maps = np.random.default_rng(0).normal(280, 1, (days, *shape)).astype("f4")
    fields = {f"v{n}": (("time", "lat", "lon"), maps + n, {"units": "K"}) for n in range(variables)}
    return xr.Dataset(fields, coords={"time": np.arange(days)})


def appender_of_tensorstore(path, names):
    """It knows no consolidated metadata, so its user stores the new shapes there, once."""
    arrays = {name: workloads.open_tensorstore(path / name, sync=True) for name in names}
    files = ts.KvStore.open({"driver": "file", "path": f"{path}/"}).result()

    def append(values):
        document = json.loads(files.read("zarr.json").result().value)
        for name, array in arrays.items():
            days, *rest = array.shape
            arrays[name] = array = array.resize(exclusive_max=[days + 1, *rest]).result()
            array[days:].write(values).result()
            document["consolidated_metadata"]["metadata"][name]["shape"] = array.shape
        files.write("zarr.json", json.dumps(document)).result()

    return append


@pytest.mark.parametrize("library", ["pyshard", "tensorstore"])
@pytest.mark.turns(5)
def test_append_to_consolidated_variables(measure, scratch, library):
    dataset, path = weather(20, 4).drop_vars("time"), scratch / "a"
    encoding = {name: {"chunks": (1, 91, 180)} for name in dataset}
    dataset.to_zarr(path, zarr_format=3, consolidated=True, encoding=encoding)
    os.sync()
    if library == "pyshard":
        group = pyshard.open_group(path, "r+")

        def append(values):
            group.append(dict.fromkeys(dataset, values), "time")
    else:
        append = appender_of_tensorstore(path, list(dataset))
    new = dataset.v1.values[:1]
    row = "add a map to 20 consolidated variables, both syncing"
    measure(row, library, lambda: append(new), rounds=9, target=1)
    last = xr.open_zarr(path, consolidated=True).v19
    assert last.shape[0] == 14
    assert np.array_equal(last[-1:], new)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    dataset, path = weather(200, 4, (2, 3)), tmp_path_factory.mktemp("archive")
    dataset.to_zarr(path, zarr_format=2, consolidated=True)
    with serve_in_process(path, delay=0.02, bandwidth=100e6) as server:
        yield dataset, server


@pytest.mark.parametrize("library", ["pyshard", "xarray"])
@pytest.mark.turns(5)
def test_open_consolidated_dataset(measure, archive, library):
    dataset, server = archive
    store, engine = server.url, "pyshard"
    if library == "xarray":
        web = HTTPStore(server.url, client_options={"allow_http": True})
        store, engine = zarr.storage.ObjectStore(web, read_only=True), "zarr"
    before, rounds = server.totals()[0], 7
    opened = measure(
        "slow link: xarray opens 200 consolidated variables",
        library,
        lambda: xr.open_dataset(store, engine=engine, consolidated=True),
        rounds=rounds,
        target=1,
    )
    measure.note(f"{(server.totals()[0] - before) / (rounds + 1):.1f} requests")
    assert set(opened.variables) == set(dataset.variables)
    assert opened.v199.identical(dataset.v199)
