"""`del group[name]` and `Group.move`."""

import contextlib
import itertools

import numpy as np
import pytest
from peers import assert_peers_read, edit_json

import pyshard
from pyshard.format.marks import NODE_LOCK
from pyshard.stores.memory import MemoryBackend

DATA = np.arange(1, 7)


@pytest.fixture(params=[2, 3])
def zarr_format(request):
    return request.param


def filled(store, zarr_format):
    root = pyshard.create_group(store, zarr_format=zarr_format)
    layout = {"chunks": 2, "shards": None, "attributes": {"n": 1}}
    for name in ("old/x", "old/sub/y", "older"):
        root.create_array(name, data=DATA, **layout)
    root["old"].attrs["n"] = 2
    return root


@pytest.fixture(params=["folder", "memory"])
def root(request, path, zarr_format):
    return filled(path if request.param == "folder" else pyshard.MemoryStore(), zarr_format)


def contents(store):
    return {key: bytes(store.get(key).data) for key in store.tree() if not key.endswith("/")}


def test_delete_leaves_what_is_not_zarrs(root):
    root.store.replace("old/x/notes.txt", b"mine")
    del root["old"]
    assert [key for key in contents(root.store) if key.startswith("old/")] == ["old/x/notes.txt"]
    assert (list(root), root["older"][...].tolist()) == (["older"], DATA.tolist())


def test_move_takes_everything_along(root):
    root.store.replace("old/x/notes.txt", b"mine")
    before, stale = contents(root["old"].store), root["old/x"]
    root.move("old", "a/new")
    assert contents(root["a/new"].store) == before
    with pytest.raises(pyshard.NotFoundError):
        stale[0] = 9
    assert (list(root), list(root["a"])) == (["a", "older"], ["new"])
    assert not [key for key in contents(root.store) if key.startswith("old/")]
    root.move("a/new/x", "x")
    assert (root["x"][...].tolist(), root["x"].attrs["n"]) == (DATA.tolist(), 1)


def test_refusals_change_nothing(root):
    root.store.replace("papers/thesis.tex", b"years of work")
    before, reading = contents(root.store), pyshard.open_group(root.store)
    for kind, call in [
        (KeyError, lambda: root.__delitem__("nothing")),
        (KeyError, lambda: root.__delitem__("papers")),
        (KeyError, lambda: root.move("nothing", "a/b")),
        (ValueError, lambda: root.__delitem__("")),
        (ValueError, lambda: root["old"].__delitem__("..")),
        (ValueError, lambda: root.move("old", "old")),
        (ValueError, lambda: root.move("old", "old/sub/inner")),
        (ValueError, lambda: root.move("old", "zarr.json")),
        (pyshard.ExistsError, lambda: root.move("old", "older")),
        (pyshard.ExistsError, lambda: root.move("old", "older/inside")),
        (pyshard.ExistsError, lambda: root.move("old/x", "old")),
        (pyshard.ExistsError, lambda: root.move("old", "papers")),
        (pyshard.ReadOnlyError, lambda: reading.move("old", "new")),
        (pyshard.ReadOnlyError, lambda: reading.__delitem__("old")),
    ]:
        with pytest.raises(kind):
            call()
    assert contents(root.store) == before


def test_no_link_is_followed(tmp_path, path, zarr_format):
    elsewhere, root = filled(tmp_path / "elsewhere", zarr_format), filled(path, zarr_format)
    before = contents(elsewhere.store)
    (path / "link").symlink_to("../elsewhere")
    (path / "old/inner").symlink_to(tmp_path / "elsewhere")
    for call in (
        lambda: root.__delitem__("link/old"),
        lambda: root.move("link/old", "taken"),
        lambda: root.move("old", "link/given"),
        lambda: root.move("link", "old/deeper"),
    ):
        with pytest.raises(ValueError, match="link"):
            call()
    root.move("link", "renamed")
    assert (path / "renamed").is_symlink()
    del root["renamed"], root["old"]
    assert (list(root), contents(elsewhere.store)) == (["older"], before)


def test_a_node_that_a_job_holds_is_not_moved(path, monkeypatch):
    monkeypatch.setattr("pyshard.engine.claims.PATIENCE_SECONDS", 0)
    root = filled(path, 3)
    with pytest.raises(pyshard.ExistsError, match="another job"):
        root["old"].store.lock(NODE_LOCK).run(lambda: root.move("old", "new"))
    assert_peers_read(path / "old/x", DATA)


def test_what_we_cannot_open_can_be_moved_and_deleted(path):
    root = filled(path, 3)
    edit_json(path / "older/zarr.json", future={"name": "x"})
    root.move("older", "odd")
    assert list(root) == ["odd", "old"]
    del root["odd"]
    assert not (path / "odd").exists()


class KilledError(BaseException):
    pass


def state_of(root, name):
    """Whether it is whole. Nothing below it may open with chunks missing."""
    opened = 0
    for member in ("x", "sub/y"):
        with contextlib.suppress(pyshard.PyshardError):
            assert root[f"{name}/{member}"][...].tolist() == DATA.tolist()
            opened += 1
    try:
        attributes = root[name].attrs.asdict()
    except pyshard.PyshardError:
        return False
    return opened == 2 and attributes == {"n": 2}


def test_a_move_by_copying_can_be_killed_at_any_write(zarr_format):
    for last in itertools.count():
        objects = {}
        root = filled(pyshard.stores.Location(MemoryBackend(objects)), zarr_format)
        backend, count = root.store.backend, itertools.count()

        def put(*arguments, count=count, last=last, backend=backend):
            if next(count) >= last:  # also those that would clean up
                raise KilledError
            MemoryBackend.put(backend, *arguments)

        backend.put = put
        with contextlib.suppress(KilledError):
            root.move("old", "new")
            break
        del backend.put
        old, new = state_of(root, "old"), state_of(root, "new")
        assert old or new
        for name, is_whole in (("old", old), ("new", new)):
            if not is_whole:
                with pytest.raises(pyshard.PyshardError):
                    root[name]
        with contextlib.suppress(KeyError):
            del root["old" if new else "new"]
        assert not [key for key in objects if key.startswith("old/" if new else "new/")]
    assert last > 15 and state_of(root, "new")


def test_a_write_during_a_move_by_copying_is_not_lost(zarr_format, monkeypatch):
    root = filled(pyshard.MemoryStore(), zarr_format)
    backend, copy = root.store.backend, root.store.backend.copy

    def then_write(*arguments):
        copy(*arguments)
        monkeypatch.undo()
        root["old/x"][:] = root["old/sub/y"][:] = 9

    monkeypatch.setattr(backend, "copy", then_write)
    with pytest.raises(pyshard.StoreError, match="another writer"):
        root.move("old", "new")
    assert root["old/x"][...].tolist() == [9] * 6
    assert not [key for key in contents(root.store) if key.startswith("new/")]
