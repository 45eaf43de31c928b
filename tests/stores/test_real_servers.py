"""S3, as moto and SeaweedFS serve it, and HTTP as nginx does."""

import os
import pickle
import signal
import threading
import time
import traceback
import uuid

import numpy as np
import obstore.store
import pytest
import real_servers
import writers
import zarr
from ome_workers import Doubled
from peers import assert_same

import pyshard
from pyshard import ome
from pyshard.cli import main


@pytest.fixture(scope="module", params=["moto", "seaweedfs"])
def service(request):
    return real_servers.shared(request.param)


@pytest.fixture
def s3(service):
    return {"storage_options": service[1]}


@pytest.fixture
def url():
    return f"s3://bucket/{uuid.uuid4().hex}/a.zarr"


def theirs(url, s3):
    store = obstore.store.from_url(
        url, client_options={"allow_http": True}, **s3["storage_options"]
    )
    return zarr.storage.ObjectStore(store)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_hierarchy_round_trips(url, s3, rng, zarr_format, capsys):
    data = rng.integers(999, size=(50, 70), dtype="i4")
    root = pyshard.create_group(url, zarr_format=zarr_format, **s3)
    layout = {"shards": (32, 32)} if zarr_format == 3 else {}
    array = root.create_array("deep/ü a", data=data[:45], chunks=(16, 16), **layout)
    array.attrs["unit"] = "nm"
    array.resize((40, 70))
    array.append(data[40:])
    pickle.loads(pickle.dumps(array))[3:40, 5] = data[3:40, 5] = -1
    assert list(pyshard.open_group(url, **s3)["deep"]) == ["ü a"]
    found = zarr.open_group(theirs(url, s3), mode="r")["deep/ü a"]
    assert_same(found[...], data)
    assert found.attrs["unit"] == "nm"

    options = [f"-o{name}={value}" for name, value in s3["storage_options"].items()]
    assert [main([command, url, *options]) for command in ("info", "verify", "compact")] == [0] * 3
    assert "50x70 int32" in capsys.readouterr().out
    with pytest.raises(pyshard.ExistsError):
        pyshard.create_group(url, **s3)
    assert list(pyshard.create_group(url, overwrite=True, **s3)) == []


def test_what_reads_and_writes_cost(url, s3):
    array, data = writers.create_stamped(url, **s3)
    stats = array.store.stats
    array[0]
    stats.reset()
    array[3:6]
    assert stats.requests == 1
    stats.reset()
    with array.batch():
        for row in range(5):
            array[row, 0] = data[row, 0] = 9
    assert (stats.write_requests, stats.chunks_decoded, stats.chunks_encoded) == (1, 5, 5)
    assert_same(array[...], data)
    stats.reset()
    array[...] = data
    assert stats.bytes_read < 3000  # only the metadata


def test_an_emptied_shard_is_deleted_where_that_has_a_condition(url, s3):
    for store, left in ((url, 0), (theirs(f"{url}2", s3), 1)):
        options = s3 if store is url else {}
        array = pyshard.create_array(store, data=[1, 0, 0, 0], chunks=(2,), shards=(4,), **options)
        for key in (0, ...):
            array[0] = 1
            array[key] = 0
            assert (len(array._engine.stored_objects()), array[:].tolist()) == (left, [0] * 4)


def test_an_oversized_shard_is_refused_before_the_upload(url, s3):
    options = s3["storage_options"] | {"max_object_bytes": 100_000}
    with pytest.raises(pyshard.LimitError, match="c/0/0: .*exceed the limit of 100000"):
        writers.create_stamped(url, storage_options=options)
    assert not list(pyshard.stores.resolve(url, **s3).walk())


def test_repair_and_compact(url, s3, service):
    array, data = writers.create_stamped(url, **s3)
    where = {"Bucket": "bucket", "Key": url.removeprefix("s3://bucket/") + "/c/0/0"}
    good = service[0].get_object(**where)["Body"].read()
    service[0].put_object(**where, Body=good + bytes(100) + good[-516:] + b"torn")
    assert [fault.key for fault in array.verify()] == ["c/0/0"]
    assert [done.repaired for done in array.repair()] == [True]
    assert array.compact() == 616
    assert_same(array[...], data)


def test_four_writers_on_one_shard_lose_nothing(url, s3):
    array, data = writers.create_stamped(url, **s3)
    writers.run_together(*[(writers.write_own_column, "pyshard", url, n, 12, s3) for n in range(4)])
    assert_same(array[...], writers.with_columns(data, 12))


def write_layers(url, s3, number):
    array = pyshard.open_array(url, mode="r+", **s3)
    for step in range(1, 9):
        array[number::4, :8] = step
    array.attrs[str(number)] = "done"


def read_layers(url, s3):
    options = s3["storage_options"] | {"max_gap": 0}
    array = pyshard.open_array(url, storage_options=options)
    while (seen := array[::2, :8].reshape(-1, 2, 8)).min() < 8:
        assert (seen == seen[:1, :, :1]).all()


def test_a_reader_beside_four_writers_never_sees_a_mix(url, s3):
    array, _ = writers.create_stamped(url, **s3)
    array[:, :8] = 0
    writers.run_together((read_layers, url, s3), *[(write_layers, url, s3, n) for n in range(4)])
    assert len(pyshard.open_array(url, **s3).attrs) == 4


def add_fields(url, s3, number):
    plate = ome.open(url, "r+", **s3)
    for well in ("A/1", "A/2", f"B/{number}"):
        plate.create_well(well).write_image(str(number), np.full((4, 4), number))


def test_four_writers_on_one_plate_lose_no_entry(url, s3):
    ome.create_plate(url, "AB", range(4), **s3)
    writers.run_together(*[(add_fields, url, s3, n) for n in range(4)])
    found = {name: image.levels[0][0, 0] for name, image in ome.open(url, **s3).images.items()}
    assert found == {f"{well}/{n}": n for n in range(4) for well in ("A/1", "A/2", f"B/{n}")}


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_an_image_is_overwritten_with_a_view_of_itself(url, s3, rng, version):
    data = rng.integers(1, 99, (40, 30), "u2")
    options = {"path": "ü a+b", "chunks": (16, 16), "version": version, **s3}
    image = ome.write_image(url, data, levels=3, **options)
    image = ome.write_image(url, Doubled(image.levels[0]), levels=2, overwrite=True, **options)
    assert_same(zarr.open_array(theirs(url, s3), path="ü a+b/0", mode="r")[...], data * 2)
    assert image.files(chunks=True) == sorted(key for key, _ in image.store.walk())


@pytest.mark.usefixtures("ctrl_c")
def test_an_interrupted_upload_cannot_land_on_a_later_write(url, s3, monkeypatch):
    array = pyshard.create_array(url, data=[1, 1], chunks=(1,), shards=(2,), **s3)
    backend, landed = array.store.backend, threading.Event()
    put = backend.put

    def interrupted_and_slow(*arguments):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)  # on this thread, which does not wake the main one
        time.sleep(0.5)
        put(*arguments)
        landed.set()

    monkeypatch.setattr(backend, "put", interrupted_and_slow)
    with pytest.raises(KeyboardInterrupt):
        array[:] = 2
    array[0] = 3
    assert landed.wait(30)
    assert array[:].tolist() == [3, 2]


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("interrupted", ["A/zarr.json", "A/1/zarr.json"])
def test_no_well_is_written_after_ctrl_c_has_returned(url, s3, monkeypatch, interrupted):
    plate = ome.create_plate(url, "A", "1", **s3)
    backend, landed = plate.store.backend, threading.Event()
    put = backend.put

    def slow(key, *arguments):
        if not key.endswith(interrupted):
            put(key, *arguments)
            return
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)
        time.sleep(0.5)
        put(key, *arguments)
        landed.set()

    monkeypatch.setattr(backend, "put", slow)
    with pytest.raises(KeyboardInterrupt):
        plate.create_well("A/1")
    assert landed.is_set()


def test_the_zarr_pipeline_writes_to_an_object_store(url, s3):
    _, data = writers.create_stamped(url, **s3)
    with zarr.config.set({"codec_pipeline.path": "pyshard.zarr_pipeline.Pipeline"}):
        array = zarr.open_array(theirs(url, s3), mode="r+")
        array[3, :9] = data[3, :9] = 1
        assert_same(array[...], data)


def test_the_environment_can_hold_the_settings(url, s3, monkeypatch):
    writers.create_stamped(url, **s3)
    for name, value in s3["storage_options"].items():
        monkeypatch.setenv(f"AWS_{name.upper()}".replace("ENDPOINT", "ENDPOINT_URL"), value)
    assert pyshard.open_array(url)[0, 1] == writers.stamped(0)[1]


def test_a_missing_bucket_is_not_an_empty_store(s3):
    with pytest.raises(pyshard.StoreError, match="NoSuchBucket"):
        pyshard.open_array("s3://absent/a.zarr", **s3)


@pytest.mark.parametrize("service", ["seaweedfs"], indirect=True)
def test_wrong_credentials_are_reported_and_not_shown(url, s3):
    writers.create_stamped(url, **s3)
    wrong = s3["storage_options"] | {"secret_access_key": "not-" + real_servers.SECRET}
    anonymous = {"endpoint": wrong["endpoint"], "region": "us-east-1", "anonymous": True}
    for options in (wrong, anonymous):
        with pytest.raises(pyshard.StoreError, match="zarr.json: .*403") as failure:
            pyshard.open_array(url, storage_options=options)
        assert "dummy" not in "".join(traceback.format_exception(failure.value))


def test_nginx(tmp_path, path):
    writer, data = writers.create_stamped(path, compressors=None)
    with real_servers.nginx(tmp_path, path) as url:
        array = pyshard.open_array(url)
        for row in range(20):  # nginx's tag shows neither of these changes within one second
            data[:] = writers.stamped(row + 1)
            data[row] = 0
            writer[...] = data
            assert_same(array[::3], data[::3])

        os.utime(path / "c/0/0", (10**9, 10**9))
        array[0]
        array.store.stats.reset()
        assert_same(array[1:3], data[1:3])
        assert array.store.stats.requests == 1
        writer[1] = data[1] = 5
        assert_same(array[1:3], data[1:3])
        assert np.array_equal(pyshard.open_array(url)[...], data)
