"""C's arrays as members of groups: the claims of jobs, and consolidated metadata."""

import contextlib
import errno
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import zarr
from c_arrays import CArray, CError, CStream
from conftest import unavailable

from pyshard import _native

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@contextlib.contextmanager
def holding(path):
    lock = _native.FileLock(str(path), _native.Options(_native.Counters()))
    with ThreadPoolExecutor(1) as pool:  # a thread is not allowed to wait for itself
        pool.submit(lock.acquire).result()
    try:
        yield lock
    finally:
        lock.release()


def files(folder):
    return sorted(folder.rglob("*"))


def test_a_job_on_the_node_or_above_it_refuses_streams_and_new_arrays(tmp_path):
    held, linked = tmp_path / "held", tmp_path / "link"
    array = CArray.create(held / "deep/a", (0,), (2,))
    own = CArray.create(tmp_path / "own", (0,), (2,))
    linked.symlink_to(held / "deep")
    attempts = [
        lambda: CStream(own),
        lambda: CStream(array),
        lambda: CStream(CArray.open(linked / "a")),
        lambda: CArray.create(held, (0,), (2,)),
        lambda: CArray.create(held / "new/b", (0,), (2,)),
        lambda: CArray.create(linked / "new/b", (0,), (2,)),
        lambda: CArray.create(tmp_path / "vacant", (0,), (2,)),
    ]
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(attempts)) as pool:
        for node in ("held", "own", "vacant"):
            stack.enter_context(holding(tmp_path / node / ".pyshard-job"))
        before = files(tmp_path)
        causes = [each.exception().errno for each in [pool.submit(each) for each in attempts]]
        assert files(tmp_path) == before
    assert causes == [errno.EBUSY] * 3 + [errno.EEXIST] + [errno.EBUSY] * 3


@pytest.mark.parametrize("name", ["a/.pyshard-rows", "a/.pyshard-job", ".pyshard-job"])
def test_a_stream_outwaits_a_brief_claim_and_then_holds_both_locks(path, name):
    array = CArray.create(path / "a", (0,), (2,))
    with holding(path / name) as lock:
        (timer := threading.Timer(0.05, lock.release)).start()
        with CStream(array):
            timer.join()
            locks = [".pyshard-job", ".pyshard-rows"]
            assert all(_native.lock_is_held(str(path / "a" / each)) for each in locks)
    assert os.listdir(path / "a") == ["zarr.json"]


def test_a_stream_changes_only_the_frames_that_it_was_given(path):
    array = CArray.create(path, (2, 3, 1, 1), (1, 2, 1, 1), (2, 4, 1, 1))
    array.write(None, [[[[7]]] * 3] * 2)
    with CStream(array, 0) as stream:
        for frames in ([1], [2, 3, 4]):
            stream.write(frames)
            stream.flush()
    assert zarr.open_array(path)[...].ravel().tolist() == [1, 2, 3, 4, 7, 7]


def test_frames_and_their_folders_are_synced_before_the_shape_shows_them(path):
    if not shutil.which("strace"):
        unavailable("strace is not installed")
    CArray.create(path, (0, 4), (1, 2))
    code = (
        f"import sys; sys.path.append({os.path.dirname(__file__)!r}); from c_arrays import *\n"
        f"with CStream(CArray.open({str(path)!r})) as stream: stream.write([1, 2, 3, 4])"
    )
    log = path.with_name("trace")
    trace = ["strace", "-fy", "-o", log, "-e", "trace=/^(rename.*|f(data)?sync)$"]
    subprocess.run([*trace, sys.executable, "-B", "-c", code], check=True)
    before, renamed, _ = log.read_text().partition(f'"{path}/zarr.json"')
    synced = {os.path.relpath(each, path) for each in re.findall(r"sync\(\d+<(.*?)>", before)}
    assert renamed and {".", "c", "c/0", "c/0/0", "c/0/1"} <= {
        s.partition(".__")[0] for s in synced
    }


ODD = {"big": 10**30 + 1, "nan": float("nan"), "tenth": 0.1, "text": '\u00e9\U0001f600"\\'}


def hierarchy(path, zarr_format):
    root = zarr.create_group(path, zarr_format=zarr_format, attributes=ODD)
    inner = root.create_group("g\u00e9", attributes=ODD)
    for group in (root, inner):
        for name in ("t", "u"):
            group.create_array(name, shape=(2,), chunks=(2,), dtype="u2", attributes=ODD)[:] = 5
    root.create_group("z").create_array("t", shape=(1,), dtype="u1")


def consolidate(path):
    for group in (path / "g\u00e9", path):
        zarr.consolidate_metadata(group)


def copies(path):
    return zarr.open_group(path, mode="r", use_consolidated=True)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("is_late", [False, True])
def test_consolidated_copies_follow_a_stream(path, zarr_format, is_late):
    hierarchy(path, zarr_format)
    if not is_late:
        consolidate(path)
    with CStream(CArray.open(path / "g\u00e9/t")) as stream:
        if is_late:
            consolidate(path)
        file = path / (".zmetadata" if zarr_format == 2 else "zarr.json")
        expected = json.loads(file.read_bytes())
        stream.write([1, 2, 3])
        stream.flush()
        assert copies(path)["g\u00e9/t"][...].tolist() == [5, 5, 1, 2, 3]
        assert copies(path / "g\u00e9")["t"].shape == (5,)
    found = json.loads(file.read_bytes())
    for each in (expected, found):
        entries = each.get("consolidated_metadata", each)["metadata"]
        assert entries.pop("g\u00e9/t/.zarray" if zarr_format == 2 else "g\u00e9/t")
    assert json.dumps(found) == json.dumps(expected)


def test_nested_copies_and_members_that_are_links_are_followed(tmp_path):
    CArray.create(tmp_path / "elsewhere", (0,), (2,))
    zarr.create_group(tmp_path / "root").create_group("g")
    (tmp_path / "root/g/t").symlink_to(tmp_path / "elsewhere")

    def group(**members):
        holder = {"kind": "inline", "must_understand": False, "metadata": members}
        return {"zarr_format": 3, "node_type": "group", "consolidated_metadata": holder}

    def document():
        return group(g=group(t=json.loads((tmp_path / "elsewhere/zarr.json").read_text())))

    (tmp_path / "root/zarr.json").write_text(json.dumps(document()))
    with CStream(CArray.open(tmp_path / "root/g/t")) as stream:
        stream.write([1])
    assert json.loads((tmp_path / "root/zarr.json").read_text()) == document()


def test_new_arrays_join_the_consolidated_copies(path):
    hierarchy(path, 3)
    consolidate(path)
    before = {name for name, _ in copies(path).members(max_depth=None)}
    zarr.create_group(path / "late", attributes={"kept": 1})
    names = ["v", "g\u00e9/v", "g\u00e9/implicit/v", 'late/"v"', "z/v"]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: CArray.create(path / name, (3,), (2,)), names))
    CArray.create(path / "t/within_an_array", (3,), (2,))
    members = dict(copies(path).members(max_depth=None))
    assert members.keys() == {*before, *names, "late", "g\u00e9/implicit"}
    assert {members[name].shape for name in names} == {(3,)}
    assert dict(members["late"].attrs) == {"kept": 1}
    assert copies(path / "g\u00e9")["implicit/v"].shape == (3,)


@pytest.mark.parametrize(
    "text",
    [
        '{"consolidated_metadata": {"metadata": {"a": ',
        '{"consolidated_metadata": null}',
        '["consolidated_metadata"]',
        '{"consolidated_metadata": {"metadata": ["a"]}}',
    ],
)
def test_a_group_without_usable_copies_is_left_alone(path, text):
    path.mkdir()
    (path / "zarr.json").write_text(text)
    with CStream(CArray.create(path / "a", (0,), (2,))) as stream:
        stream.write([1])
    assert (path / "zarr.json").read_text() == text
    assert sorted(os.listdir(path)) == ["a", "zarr.json"]


def test_copies_that_cannot_be_renewed_refuse_the_change(path):
    hierarchy(path, 3)
    consolidate(path)
    (path / "zarr.json").chmod(0o444)
    before = files(path)
    for attempt in (
        lambda: CStream(CArray.open(path / "t")),
        lambda: CArray.create(path / "v", (1,), (1,)),
    ):
        with pytest.raises(CError, match="a.zarr/zarr.json: .*consolidated metadata"):
            attempt()
    assert files(path) == before
