"""A job whose source changes or vanishes publishes nothing, and resuming mixes no two versions."""

import contextlib
import itertools
import json
import os
import shutil
import uuid

import fsspec
import http_server
import numpy as np
import obstore.store
import pytest
import real_servers
import tifffile
import zarr
from failures import files_in, kills, noise, read_or_none
from peers import assert_peers_read

import pyshard
from pyshard import _native, ome
from pyshard.cli import main
from pyshard.jobs.reduced_source import ReducedSource
from pyshard.jobs.runner import Runner

DATA = noise(4, 32, 32)
PLANES = {"chunks": (1, 16, 16), "shards": (1, 32, 32), "compressors": None}
JOBS = {
    "pack": lambda a, b, **more: pyshard.convert(a, b, shards=(1, 32, 32), threads=1, **more),
    "rechunk": lambda a, b, **more: pyshard.convert(
        a, b, (1, 8, 8), (1, 32, 32), threads=1, **more
    ),
    "downsample": lambda a, b, **more: pyshard.downsample(a, b, 1, threads=1, **more),
    "data": lambda a, b: pyshard.create_array(b, data=a, threads=1, **PLANES),
    "image": lambda a, b: ome.write_image(b, a, axes="zyx", levels=1, threads=1, **PLANES),
    "transposed": lambda a, b: ome.write_image(b, a, axes="zcx", levels=1, threads=1),
}
RESUMABLE = ["pack", "rechunk", "downsample"]


class Stop(BaseException):
    pass


def stop():
    raise Stop


@contextlib.contextmanager
def after_shard(number, action):
    """Runs it when a job has finished so many shards."""
    commits, commit = itertools.count(1), _native.Packer.commit

    def counted(packer):
        result = commit(packer)
        if next(commits) == number:
            action()
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_native.Packer, "commit", counted)
        yield


def flip_a_byte(file):
    """The file keeps its size, its inode and its time."""
    info, data = file.stat(), bytearray(file.read_bytes())
    data[0] ^= 1
    file.write_bytes(data)
    os.utime(file, ns=(info.st_atime_ns, info.st_mtime_ns))


CHANGES = {
    "edited": lambda a: flip_a_byte(a / "c/0/0/0"),
    "deleted": lambda a: (a / "c/3/0/0").unlink(),
    "added": lambda a: shutil.copy(a / "c/0/0/0", a / "c/2/0/0"),
    "moved": lambda a: a.rename(a.with_name("elsewhere")),
    "grown": lambda a: pyshard.open(a, "r+").resize((5, 32, 32)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("job", JOBS)
def test_a_change_during_a_job_publishes_nothing(tmp_path, job, change):
    source = pyshard.create_array(tmp_path / "a", data=DATA, **PLANES)
    source[2] = 0
    with (
        after_shard(1, lambda: CHANGES[change](tmp_path / "a")),
        pytest.raises(pyshard.PyshardError, match=str(tmp_path / "a")),
    ):
        JOBS[job](source, tmp_path / "b")
    with pytest.raises(pyshard.PyshardError):
        pyshard.open(tmp_path / "b")


class Wrapped(zarr.storage.WrapperStore):
    pass


@pytest.mark.parametrize("kind", ["memory", "obstore", "zarr", "fsspec", "http", "plain http"])
def test_a_change_of_the_same_size_is_noticed_in_any_store(tmp_path, kind):
    stores = {"memory": pyshard.MemoryStore(), "obstore": obstore.store.MemoryStore()}
    writable = pyshard.create_array(stores.get(kind, tmp_path / "a"), data=DATA, **PLANES)
    validators = {"etags": None, "last_modified": False} if kind == "plain http" else {}
    with http_server.serve(tmp_path, **validators) as server:
        stores["zarr"] = Wrapped(zarr.storage.LocalStore(tmp_path / "a", read_only=True))
        other = type("Other", (type(fsspec.filesystem("file")),), {})()
        stores["fsspec"] = other.get_mapper(str(tmp_path / "a"))
        source = stores.get(kind, f"{server.url}/a")
        JOBS["pack"](source, tmp_path / "undisturbed", verify=True)
        with (
            after_shard(4, lambda: writable.__setitem__(0, DATA[1])),
            pytest.raises(pyshard.StoreError, match="c/0/0/0: it was changed"),
        ):
            JOBS["pack"](source, tmp_path / "b")
        assert read_or_none(tmp_path / "b") is None
        JOBS["pack"](source, tmp_path / "b", resume=True)
    assert_peers_read(tmp_path / "b", DATA[[1, 1, 2, 3]])


@pytest.mark.parametrize("service", ["moto", "seaweedfs", "azurite"])
def test_a_change_of_the_same_size_is_noticed_in_a_bucket(tmp_path, service):
    url = f"{'az' if service == 'azurite' else 's3'}://bucket/{uuid.uuid4().hex}"
    options = {"storage_options": real_servers.shared(service)[1]}
    source = pyshard.create_array(f"{url}/a", data=DATA, **PLANES, **options)
    with after_shard(3, stop), pytest.raises(Stop):
        JOBS["pack"](source, f"{url}/b", **options)
    source[0] = DATA[1]
    target = JOBS["pack"](source, f"{url}/b", resume=True, verify=True, **options)
    assert np.array_equal(target[...], DATA[[1, 1, 2, 3]])
    assert not [key for key in target.store.keys() if "pyshard" in key]  # noqa: SIM118
    with (
        after_shard(1, lambda: source.__setitem__(3, DATA[0])),
        pytest.raises(pyshard.StoreError, match="c/3/0/0: it was changed"),
    ):
        JOBS["downsample"](source, target)
    assert np.array_equal(target[...], DATA[[1, 1, 2, 3]])
    assert np.array_equal(JOBS["downsample"](source, target, resume=True)[...], DATA[[1, 1, 2, 0]])


@pytest.mark.parametrize("shards", [None, (1, 32, 32)])
@pytest.mark.parametrize("job", RESUMABLE)
def test_a_listed_object_that_is_absent_for_a_moment(tmp_path, job, shards):
    pyshard.create_array(tmp_path / "a", data=DATA, **PLANES | {"shards": shards})

    def hook(request):
        return 404 if request.method == "GET" and request.path == "a/c/3/0/0" else None

    with http_server.serve(tmp_path, hook=hook) as server, pytest.raises(pyshard.StoreError):
        JOBS[job](f"{server.url}/a", tmp_path / "b")
    if job == "downsample" and not shards:
        return  # it makes no shard to stop at
    with (
        after_shard(1, lambda: (tmp_path / "a/c/3/0").rename(tmp_path / "aside")),
        pytest.raises(pyshard.StoreError, match="c/3/0/0"),
    ):
        JOBS[job](tmp_path / "a", tmp_path / "c")
    (tmp_path / "aside").rename(tmp_path / "a/c/3/0")
    JOBS[job](tmp_path / "a", tmp_path / "c", resume=True)
    assert np.array_equal(read_or_none(tmp_path / "c"), DATA)


def test_verify_passes_no_absent_chunk(tmp_path):
    pyshard.create_array(tmp_path / "a", data=DATA, chunks=(1, 32, 32), shards=None)
    fetches = itertools.count()

    def hook(request):
        is_last = request.method == "GET" and request.path == "a/c/3/0/0"
        return 404 if is_last and next(fetches) else None

    with (
        http_server.serve(tmp_path, hook=hook) as server,
        pytest.raises(pyshard.StoreError, match="c/3/0/0"),
    ):
        pyshard.convert(f"{server.url}/a", tmp_path / "b", verify=True)


@pytest.mark.parametrize("job", RESUMABLE)
def test_resuming_makes_only_what_has_changed_again(tmp_path, job):
    source = pyshard.create_array(tmp_path / "a", data=DATA, **PLANES)
    with after_shard(3, stop), pytest.raises(Stop):
        JOBS[job](source, tmp_path / "b")
    kept = (tmp_path / "b/c/1/0/0").stat().st_mtime_ns
    source[0], source[2] = DATA[3], 0
    JOBS[job](source, tmp_path / "b", resume=True, memory="1MB")
    assert_peers_read(tmp_path / "b", source[...])
    assert (tmp_path / "b/c/1/0/0").stat().st_mtime_ns == kept
    assert files_in(tmp_path / "b") == {"zarr.json", "c/0/0/0", "c/1/0/0", "c/3/0/0"}


def test_a_change_that_is_undone_before_resuming(tmp_path):
    source = pyshard.create_array(pyshard.MemoryStore(), data=DATA, **PLANES)
    with after_shard(1, lambda: source.__setitem__(3, 7)), pytest.raises(pyshard.StoreError):
        JOBS["pack"](source, tmp_path / "b")
    source[3] = DATA[3]
    assert np.array_equal(JOBS["pack"](source, tmp_path / "b", resume=True)[...], DATA)


@pytest.mark.parametrize("damage", ["sector", "record", "earlier release"])
def test_resuming_after_a_power_cut_or_an_upgrade(tmp_path, damage):
    source = pyshard.create_array(tmp_path / "a", data=DATA, **PLANES)
    with after_shard(3, stop), pytest.raises(Stop):
        JOBS["pack"](source, tmp_path / "b")
    if damage == "sector":
        with open(tmp_path / "b/c/1/0/0", "r+b") as file:
            file.write(bytes(512))
    else:
        source[1] = 5
        (tmp_path / "b/.pyshard-source").write_bytes(bytes(9))
    if damage == "earlier release":
        (tmp_path / "b/.pyshard-source").unlink()
    JOBS["pack"](source, tmp_path / "b", resume=True)
    assert_peers_read(tmp_path / "b", source[...])


def test_a_shard_of_strings_that_was_half_written_is_not_kept(tmp_path):
    words = np.arange(64).astype(np.dtypes.StringDType())
    source = pyshard.create_array(tmp_path / "a", data=words, chunks=8, shards=32)
    options = {"shards": 32, "memory": 8000, "threads": 1, "resume": True}

    def convert():
        return pyshard.convert(source, tmp_path / "b", **options)

    for _ in kills(lambda: shutil.rmtree(tmp_path / "b", ignore_errors=True), convert):
        assert convert()[...].tolist() == words.tolist()


@pytest.mark.parametrize("target", ["b.zarr", "b.ozx"])
@pytest.mark.parametrize("change", ["pixels", "attributes", "file", "member"])
def test_any_change_to_a_hierarchy_is_noticed(tmp_path, change, target):
    image = ome.write_image(tmp_path / "a", DATA, axes="zyx", levels=1, **PLANES)
    (tmp_path / "a/notes").write_text("old")
    changes = {
        "pixels": lambda: flip_a_byte(tmp_path / "a/0/c/0/0/0"),
        "attributes": lambda: image.levels[0].attrs.update(unit="nm"),
        "file": lambda: (tmp_path / "a/notes").write_text("new"),
        "member": lambda: pyshard.create_group(tmp_path / "a/more"),
    }
    with after_shard(4, changes[change]), pytest.raises(pyshard.StoreError, match="was changed"):
        pyshard.convert(
            tmp_path / "a",
            tmp_path / target,
            **{"threads": 1} | ({"shards": (1, 32, 32)} if target == "b.zarr" else {}),
        )
    with pytest.raises(pyshard.PyshardError):
        pyshard.open(tmp_path / target)


def test_resuming_follows_the_other_files(tmp_path):
    pyshard.create_group(tmp_path / "a").create_array("x", data=DATA, **PLANES)
    (tmp_path / "a/old").write_text("private")
    with after_shard(1, (tmp_path / "a/new").touch), pytest.raises(pyshard.StoreError, match="new"):
        JOBS["pack"](tmp_path / "a", tmp_path / "b")
    assert (tmp_path / "b/old").exists()
    (tmp_path / "a/old").unlink()
    JOBS["pack"](tmp_path / "a", tmp_path / "b", resume=True)
    assert files_in(tmp_path / "b") == files_in(tmp_path / "a")


@pytest.mark.parametrize("change", ["edited", "added"])
def test_tiffs_that_change_during_their_import(tmp_path, change):
    (tmp_path / "a").mkdir()
    for number, plane in enumerate(DATA):
        tifffile.imwrite(tmp_path / f"a/{number}.tif", plane)
    name = tmp_path / f"a/{0 if change == 'edited' else 9}.tif"
    with (
        after_shard(1, lambda: tifffile.imwrite(name, DATA[1])),
        pytest.raises(pyshard.StoreError, match=name.name),
    ):
        pyshard.convert(tmp_path / "a", tmp_path / "b")
    with pytest.raises(pyshard.MetadataError, match="unfinished"):
        ome.open(tmp_path / "b")


def test_a_pyramid_follows_its_first_level(path):
    image = ome.write_image(path, np.full((16, 16), 4, "u1"), levels=1)
    with after_shard(2, stop), pytest.raises(Stop):
        image.build_pyramid(levels=4)
    image.levels[0][...] = 9
    image.build_pyramid(resume=True)
    assert [np.unique(level[...]).tolist() for level in image.levels] == [[9]] * 4
    with (
        after_shard(2, lambda: ome.open(path, "r+").levels[0].__setitem__(..., 1)),
        pytest.raises(pyshard.StoreError, match="was changed"),
    ):
        image.build_pyramid()
    assert len(ome.open(path).levels) == 1


def test_an_array_is_copied_onto_itself(path):
    source = pyshard.create_array(path, data=DATA, **PLANES)
    pyshard.create_array(path, data=source, chunks=8, overwrite=True)
    assert_peers_read(path, DATA)


def test_a_refresh_erases_nothing_for_a_source_that_has_gone(tmp_path, monkeypatch):
    source = pyshard.create_array(tmp_path / "a", data=DATA, **PLANES)
    target, run = pyshard.downsample(source, tmp_path / "b", 1), Runner.run

    def moving(*arguments):
        CHANGES["moved"](tmp_path / "a")
        run(*arguments)

    monkeypatch.setattr(Runner, "run", moving)
    with pytest.raises(pyshard.NotFoundError):
        pyshard.downsample(source, target, 1, region=np.s_[:2])
    assert np.array_equal(target[...], DATA)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_rebuild_that_is_killed_at_any_step(tmp_path, zarr_format):
    source, path = pyshard.create_array(tmp_path / "a", data=DATA, **PLANES), tmp_path / "b"
    layout = {"chunks": (2, 32, 32), "zarr_format": zarr_format, "attributes": {"unit": "nm"}}
    layout |= {"shards": (2, 32, 32)} if zarr_format == 3 else {}

    def prepare():
        shutil.rmtree(path, ignore_errors=True)
        pyshard.create_array(path, data=DATA[::-1], **layout)

    for step in kills(prepare, lambda: pyshard.downsample(source, path, 1, threads=1)):
        found = read_or_none(path)
        assert found is None or any(np.array_equal(found, each) for each in (DATA, DATA[::-1]))
        result = pyshard.downsample(source, path, 1, resume=True)
        assert (result.attrs.asdict(), result.chunks) == ({"unit": "nm"}, (2, 32, 32)), step
        assert np.array_equal(result[...], DATA)


@pytest.mark.parametrize("kind", ["v3", "nested v2", "linked"])
def test_a_rebuild_keeps_attributes_and_open_handles(tmp_path, kind, monkeypatch):
    source, run = pyshard.create_array(tmp_path / "a", data=DATA, **PLANES), Runner.run
    v2 = (
        {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}}
        if kind == "nested v2"
        else {}
    )
    pyshard.create_array(tmp_path / "b", data=DATA[::-1], chunks=16, attributes={"a": 1}, **v2)
    if v2:
        document = json.loads((tmp_path / "b/.zarray").read_text())
        del document["dimension_separator"]
        (tmp_path / "b/.zarray").write_text(json.dumps(document))
    other = target = pyshard.open(tmp_path / "b", "r+")
    if kind == "linked":
        group = pyshard.create_group(tmp_path / "g")
        (tmp_path / "g/b").symlink_to(tmp_path / "b")
        target = group["b"]
    assert np.array_equal(other[...], DATA[::-1])
    monkeypatch.setattr(Runner, "run", lambda *given: (other.attrs.update(b=2), run(*given)))
    pyshard.downsample(source, target.store, 1)
    assert np.array_equal(other[...], DATA) and np.array_equal(target[...], DATA)
    assert zarr.open_array(tmp_path / "b").attrs.asdict() == {"a": 1, "b": 2}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_array_with_the_mark_of_an_earlier_release(tmp_path, capsys, zarr_format):
    mark = {"pyshard_unfinished": {"job": "0" * 64, "began_empty": True}, "unit": "nm"}
    path, new = tmp_path / "b", tmp_path / "new"
    target = pyshard.create_array(
        path, DATA.shape, "u1", chunks=(1, 32, 32), attributes=mark, zarr_format=zarr_format
    )
    assert "unfinished" in target.verify()[0].message and not target.repair()[0].repaired
    for command in ("verify", "info"):
        assert main([command, str(path)]) == 1
        assert "unfinished" in capsys.readouterr().out
    for job in JOBS.values():
        with pytest.raises(pyshard.PyshardError, match="unfinished"):
            job(target, new)
        assert not new.exists()
    pyshard.downsample(pyshard.array(DATA), target, 1, resume=True)
    assert target.attrs.asdict() == {"unit": "nm"} and target.verify() == []
    assert_peers_read(path, DATA)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_half_a_refresh_of_a_whole_array_does_not_pass_for_finished(tmp_path, zarr_format):
    source, path = pyshard.create_array(tmp_path / "a", data=DATA, **PLANES), tmp_path / "b"
    layout = {"chunks": (2, 32, 32), "zarr_format": zarr_format, "attributes": {"unit": "nm"}}
    target = pyshard.create_array(path, DATA.shape, DATA.dtype, shards=None, **layout)
    reads, read = itertools.count(), ReducedSource.read

    def refresh(region):
        return pyshard.downsample(source, path, 1, region=region, threads=1, memory="8KB")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stop):
        patch.setattr(ReducedSource, "read", lambda *given: stop() if next(reads) else read(*given))
        refresh(np.s_[:])
    assert np.array_equal(target[:2], DATA[:2]) and not target[2:].any()
    assert "unfinished" in refresh(np.s_[:1]).verify()[0].message
    with pytest.raises(pyshard.PyshardError, match="unfinished"):
        pyshard.convert(path, tmp_path / "c")
    assert refresh(np.s_[:]).attrs.asdict() == {"unit": "nm"}
    assert_peers_read(path, DATA)
