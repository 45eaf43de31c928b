"""map_blocks after an exception, a kill or a power cut, in a folder, in a bucket and on Dask."""

import itertools
import os
import shutil
from unittest import mock

import dask.array
import http_server
import numpy as np
import pytest
import real_servers
from failures import failing, files_in, in_process, kills, noise, read_or_none
from peers import assert_same
from scipy import ndimage
from systems import KILLED, SIGKILL
from test_map_blocks import Counted, ours_in

import pyshard

DATA = noise(16, 24)
DATA[:8] = 0  # these blocks store nothing
LAYOUTS = {
    "one shard": {"chunks": 4},
    "a shard for each block": {"chunks": 4, "shards": 8},
    "plain and raw": {"chunks": 4, "shards": None, "compressors": None},
    "across chunks": {"chunks": 5, "zarr_format": 2},
}
BLOCKS = 6  # of 8 by 8


def erode(block):
    return ndimage.minimum_filter(block, 3)


def failing_after(count, function=erode):
    calls = itertools.count()
    return lambda *blocks: function(*blocks) if next(calls) < count else 1 / 0


def interrupt(count, source, target, **options):
    with pytest.raises(ZeroDivisionError):
        pyshard.map_blocks(failing_after(count), source, target, 8, 1, threads=1, **options)


def resume(source, target, function=erode, **options):
    """Returns the values, and how many blocks were computed."""
    counted = Counted(function)
    made = pyshard.map_blocks(counted, source, target, 8, 1, resume=True, **options)
    return made[...], len(counted.shapes)


def assert_resumes(source, target, calls, expected=None, **options):
    values, count = resume(source, target, **options)
    assert_same(values, erode(DATA) if expected is None else expected)
    assert count == calls


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["folder", "memory", "existing", "existing by path"])
def test_after_an_exception(tmp_path, layout, kind):
    source = pyshard.create_array(tmp_path / "a", data=DATA, **LAYOUTS[layout])
    store = target = pyshard.MemoryStore() if kind == "memory" else tmp_path / "b"
    if "existing" in kind:
        target = pyshard.create_array(store, data=DATA + 1, **LAYOUTS[layout])
    interrupt(2, source, target)
    interrupt(2, source, target, resume=True, memory=500)
    assert np.array_equal(read_or_none(store), DATA + 1 if "existing" in kind else None)
    assert_resumes(source, store if "path" in kind else target, BLOCKS - 4)
    assert ours_in(tmp_path) == []


def test_without_resume_nothing_is_kept(path):
    source = pyshard.array(DATA, chunks=4)
    interrupt(4, source, path)
    with pytest.raises(pyshard.ExistsError, match="unfinished"):
        pyshard.map_blocks(erode, source, path, 8, 1)
    made = pyshard.map_blocks(lambda block: block + 1, source, path, 8, 1, overwrite=True)
    assert_same(made[...], DATA + 1)
    interrupt(4, source, made)
    assert_same(pyshard.map_blocks(lambda block: block + 2, source, made, 8, 1)[...], DATA + 2)
    assert ours_in(path) == []


def test_what_is_left_goes_with_its_array_and_into_no_copy(tmp_path):
    group = pyshard.create_group(tmp_path / "g")
    source = group.create_array("a", data=DATA, chunks=4)
    interrupt(4, source, source)
    pyshard.convert(group, tmp_path / "copy", verify=True)
    assert ours_in(tmp_path / "copy") == [] and source.verify() == []
    interrupt(4, source, tmp_path / "g/b")
    del group["a"], group["b"]
    assert os.listdir(tmp_path / "g") == ["zarr.json"]


@pytest.mark.parametrize(
    "change", [{"block": 4}, {"halo": 2}, {"dtype": "u2"}, {"skip_empty": True}, {"source": "view"}]
)
def test_other_options_never_give_a_mix(tmp_path, change):
    source = pyshard.create_array(tmp_path / "a", data=DATA, chunks=4)
    arguments = {"source": source, "block": 8, "halo": 1, "resume": True} | change
    if "source" in change:
        arguments["source"] = source.lazy[::-1]
    interrupt(5, source, tmp_path / "b")
    with pytest.raises(pyshard.ExistsError, match="other options"):
        pyshard.map_blocks(erode, target=tmp_path / "b", **arguments)
    target = pyshard.zeros_like(source, store=tmp_path / "c", dtype=change.get("dtype"))
    interrupt(5, source, target)
    pyshard.map_blocks(lambda block: block, target=target, **arguments)
    assert np.array_equal(target[...], arguments["source"]) and ours_in(tmp_path / "c") == []


@pytest.mark.parametrize("kind", ["array", "numpy", "remote"])
def test_only_blocks_whose_source_has_changed_are_computed_again(tmp_path, kind):
    array = pyshard.create_array(tmp_path / "a", data=DATA, chunks=4)
    with http_server.serve(tmp_path) as server:
        source = {"array": array, "numpy": DATA.copy(), "remote": f"{server.url}/a"}[kind]
        interrupt(5, source, tmp_path / "b")
        (source if kind == "numpy" else array)[15, 8] = 0  # in one block, and another's halo
        expected = erode(np.asarray(source if kind == "numpy" else array))
        assert_resumes(source, tmp_path / "b", 1 + 2, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_block_whose_source_has_become_empty(tmp_path, layout):
    source = pyshard.create_array(tmp_path / "a", data=noise(16, 24), **LAYOUTS[layout])
    interrupt(5, source, tmp_path / "b", skip_empty=True)
    source[:, :15] = 0
    interrupt(0, source, tmp_path / "b", skip_empty=True, resume=True)
    assert_resumes(source, tmp_path / "b", 3, erode(source[...]), skip_empty=True)
    assert ours_in(tmp_path) == []


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("damage", ["lost", "zeros", "short"])
def test_after_a_power_cut(tmp_path, layout, damage):
    source = pyshard.create_array(tmp_path / "a", data=DATA, **LAYOUTS[layout])
    interrupt(5, source, tmp_path / "b")
    names = sorted(files_in(tmp_path / "b") - {"zarr.json"})
    receipts = [name for name in names if "blocks/c." in name]
    chunks = [name for name in names if name not in receipts]
    for file in (tmp_path / "b" / name for name in (receipts[0], chunks[-1])):
        size = file.stat().st_size
        file.unlink() if damage == "lost" else file.write_bytes(bytes(size * (damage == "zeros")))
    assert_resumes(source, tmp_path / "b", 1 + 2)


def test_resuming_a_finished_job_compares(tmp_path):
    source = pyshard.create_array(tmp_path / "a", data=DATA, chunks=4)
    for calls in (BLOCKS, BLOCKS):
        assert_resumes(source, tmp_path / "b", calls, skip_empty=True)
    with pytest.raises(pyshard.ExistsError, match="not this job's result"):
        resume(source, tmp_path / "b", lambda block: block)
    source[...] = 0
    with pytest.raises(pyshard.ExistsError, match="not this job's result"):
        resume(source, tmp_path / "b", skip_empty=True)
    assert_same(pyshard.open(tmp_path / "b")[...], erode(DATA))


@pytest.mark.parametrize(
    ("kind", "layout"),
    [
        ("new", {"chunks": 4}),
        ("in place", {"chunks": 8, "zarr_format": 2}),
    ],
)
def test_a_kill_at_each_step(tmp_path, kind, layout):
    data, log = DATA[8:, 8:], tmp_path / "calls"
    target = tmp_path / "b"
    source = tmp_path / "a" if kind == "new" else target

    def prepare():
        shutil.rmtree(target, ignore_errors=True)
        pyshard.create_array(source, data=data, overwrite=True, **layout)
        log.write_text("")

    def function(block):
        with log.open("a") as file:
            file.write(".")
        return erode(block)

    def action():
        into = pyshard.open(target, mode="r+") if kind == "in place" else target
        pyshard.map_blocks(function, source, into, 8, 1, threads=1)

    prepare(), action()  # so that no process has to import anything
    for _ in kills(prepare, action):
        found = read_or_none(target)
        is_done = np.array_equal(found, erode(data))
        assert found is None or is_done or (kind != "new" and np.array_equal(found, data))
        is_begun = any(target.rglob("pyshard_unfinished")) or any(target.rglob(".pyshard-whole"))
        if found is not None and not is_begun:
            continue  # it has not begun, or has ended
        values, _ = resume(source, target, function)
        assert_same(values, erode(data))
        assert len(log.read_text()) <= 2 + 1 and ours_in(target) == []


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [("one shard", None), ("a shard for each block", None), ("one shard", "u2")],
)
def test_a_death_at_each_request_in_place(layout, dtype):
    """A store that cannot rename copies the new shards in."""
    data = DATA[8:, 8:]
    for step in itertools.count():
        array = pyshard.array(data, attributes={"unit": "nm"}, **LAYOUTS[layout])
        function, store = Counted(erode), array.store
        arguments = function, store, store if dtype else array, 8, 1, dtype
        try:
            with failing(7 * step, for_good=True):
                pyshard.map_blocks(*arguments, overwrite=True, threads=1)
            return
        except pyshard.StoreError:
            has_ended = np.array_equal(read_or_none(array.store), erode(data))
        if not has_ended or any("whole" in key for key in array.store.tree()):
            pyshard.map_blocks(*arguments, overwrite=True, resume=True)
        array.refresh()
        assert_same(array[...], erode(data).astype(dtype or "u1"))
        assert len(function.shapes) <= 2 + 1 and ("unit" in array.attrs) == (not dtype)
        assert not any("pyshard" in key for key in array.store.tree())


def test_a_kill_on_s3():
    client, options = real_servers.shared("moto")
    prefix = f"blocks-{os.urandom(4).hex()}"
    source, target = (f"s3://bucket/{prefix}/{name}" for name in "ab")
    array = pyshard.create_array(source, data=DATA, storage_options=options, chunks=4)
    calls = itertools.count()

    def dying(block):
        return erode(block) if next(calls) < 5 else os.kill(os.getpid(), SIGKILL)

    def doomed():
        pyshard.map_blocks(dying, source, target, 8, 1, threads=1, storage_options=options)

    (process := in_process(doomed)).join(60)
    assert process.exitcode == KILLED
    assert read_or_none(target, storage_options=options) is None
    array.store.stats.reset()
    assert_resumes(array, target, 1, storage_options=options)
    assert array.store.stats.chunks_decoded == 2 * 3  # of the last block, with its halo
    listed = client.list_objects_v2(Bucket="bucket", Prefix=prefix)["Contents"]
    assert [each["Key"] for each in listed if "pyshard" in each["Key"]] == []


def test_a_source_that_hides_the_target_is_not_applied_twice(path):
    """The job dies as its files move in, and nothing tells what its source is made from."""
    array = pyshard.create_array(path, data=DATA, chunks=4)
    source = dask.array.from_array(array, name=False)
    with mock.patch("os.rename", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        pyshard.map_blocks(erode, source, array, 8, 1)
    assert read_or_none(path) is None
    with pytest.raises(pyshard.ExistsError, match="finished"):
        resume(source, array)
    assert_same(array[...], erode(DATA))


def test_a_store_without_room_for_receipts():
    icechunk = pytest.importorskip("icechunk")
    session = icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main")
    made = pyshard.map_blocks(erode, pyshard.array(DATA, chunks=4), session.store, 8, 1)
    assert_same(made[...], erode(DATA))
    assert_same(pyshard.map_blocks(erode, made, made, 7, 1)[...], erode(erode(DATA)))


def test_on_dask(tmp_path):
    import distributed

    source = pyshard.create_array(tmp_path / "a", data=DATA, chunks=4)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    last = DATA[7:, 15:].tobytes()
    with (
        distributed.LocalCluster(n_workers=1, processes=True, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        pids = pyshard.map_blocks(
            lambda a, b: a + b * np.int64(os.getpid()),
            [source.lazy[::-1], source],
            tmp_path / "pids",
            dtype="i8",
            client=client,
        )
        (pid,) = client.run(os.getpid).values()
        assert_same(pids[...], DATA[::-1] + DATA * np.int64(pid))
        with pytest.raises(ZeroDivisionError, match=r"block \[8:16, 16:24\]"):
            pyshard.map_blocks(
                lambda b: 1 / 0 if b.tobytes() == last else b + 1,
                *(source, tmp_path / "b", 8, 1),
                client=client,
            )
        with pytest.raises(ValueError, match="cannot reach"):
            pyshard.map_blocks(abs, [source, pyshard.array(DATA)], tmp_path / "c", client=client)
    done = len(list((tmp_path / "b").glob(".pyshard-*/c.*")))
    assert_resumes(source, tmp_path / "b", BLOCKS - done, DATA + 1, function=lambda b: b + 1)
