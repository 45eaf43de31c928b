"""Jobs that overlap, files that are not ours, and what older versions left unfinished."""

import json
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ome_files import files_in, read_attributes, write_group, write_plate

import pyshard
from pyshard import ome
from pyshard.cli import main
from pyshard.jobs.reduced_source import ReducedSource
from pyshard.stores import Location
from pyshard.stores.local import LocalBackend

VERSIONS = pytest.mark.parametrize("version", ["0.4", "0.5"])


@pytest.fixture(params=["with locks", "without locks"])
def store(request, path, monkeypatch):
    if request.param == "with locks":
        return path
    monkeypatch.setattr(Location, "has_locks", False)  # as on an object store
    return pyshard.MemoryStore()


def overtaken(monkeypatch, slow, quick, reads=1):
    """`slow` stalls once it has computed something so often, and `quick` runs. Gives the errors."""
    read, stalled, proceed, count = ReducedSource.read, threading.Event(), threading.Event(), []

    def stalling(self, parts):
        read(self, parts)
        count.append(1)
        if len(count) == reads:
            stalled.set()
            assert proceed.wait(60)

    monkeypatch.setattr(ReducedSource, "read", stalling)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(slow)
        first.add_done_callback(lambda _: stalled.set())
        assert stalled.wait(60) and not first.done(), first.exception()
        second = pool.submit(quick)
        second.add_done_callback(lambda _: proceed.set())
        proceed.wait(1.5)  # or it is waiting for a lock
        proceed.set()
        return first.exception(), second.exception()


@pytest.mark.parametrize("through", ["build_pyramid", "downsample"])
def test_overlapping_refreshes_leave_both_edits(store, monkeypatch, through):
    ome.write_image(store, np.full((8, 8), 4, "u1"), levels=3)

    def edit(region):
        image = ome.open(store, "r+")
        image.levels[0][region] = 200
        if through == "build_pyramid":
            image.build_pyramid(region=region)
        else:
            pyshard.downsample(image.levels[0], image.levels[2], 4, region=region)

    jobs = (lambda: edit(np.s_[:, :2]), lambda: edit(np.s_[:, 2:]))
    reads = 1 if through == "downsample" else 2 + isinstance(store, pyshard.MemoryStore)
    assert overtaken(monkeypatch, *jobs, reads) == (None, None)
    assert (ome.open(store).levels[2][...] == 200).all()


@pytest.mark.parametrize("reads", [1, 2])
def test_two_builds_never_mix(store, monkeypatch, reads):
    ome.write_image(store, np.tile(np.array([1, 9], "u1"), (8, 4)), levels=2)
    errors = overtaken(
        monkeypatch,
        lambda: ome.open(store, "r+").build_pyramid(3, method="min"),
        lambda: ome.open(store, "r+").build_pyramid(3, method="max"),
        reads,
    )
    assert all(isinstance(error, pyshard.ExistsError | None) for error in errors)
    image = ome.open(store)
    method = image.attrs["ome"]["multiscales"][0]["type"]
    assert errors[method == "max"] is None and len(image.levels) == 3
    assert {int(v) for level in image.levels[1:] for v in level[...].flat} == {
        1 if method == "min" else 9
    }


@VERSIONS
def test_other_files_in_an_image_and_its_levels_stay(path, version):
    image = ome.write_image(path, np.ones((8, 8), "u1"), levels=3, version=version)
    image.write_labels("ids", np.ones((8, 8), "u1"))
    names = ["notes.txt", "1/notes.txt", "2/notes.txt", "labels/ids/notes.txt"]
    for name in names:
        (path / name).write_text("the only copy")
    image.build_pyramid(2)
    assert (image.levels[1][...] == 1).all()
    del image.labels["ids"]
    ome.write_image(path, np.ones((4, 4)), version=version, overwrite=True)
    assert set(names) <= files_in(path).keys()


@pytest.mark.parametrize("link", ["A", "A/1", "A/1/0", "A/1/0/1", "A/1/0/labels", "A/1/0/labels/a"])
def test_nothing_is_deleted_at_the_end_of_a_link(tmp_path, link):
    path, pixels = tmp_path / "plate", np.ones((8, 8), "u1")
    well = ome.create_plate(path, "A", "1").create_well("A/1")
    well.write_image("0", pixels, levels=3).write_labels("a", pixels)
    (path / link).rename(tmp_path / "archive")
    (path / link).symlink_to(tmp_path / "archive")
    before, well = files_in(tmp_path / "archive"), ome.open(path, "r+").wells["A/1"]
    for action in (
        lambda: main(["pyramid", str(path), "--levels=2"]),
        lambda: well.images["0"].build_pyramid(2),
        lambda: well.images["0"].write_labels("a", pixels * 2, overwrite=True),
        lambda: well.images["0"].labels.__delitem__("a"),
        lambda: well.write_image("0", pixels * 3, overwrite=True),
    ):
        try:
            action()
        except pyshard.ExistsError as error:
            assert "symbolic link" in str(error)
        assert files_in(tmp_path / "archive") == before


@VERSIONS
def test_an_image_that_an_older_version_left_unfinished(path, version, capsys):
    ome.write_image(path, np.ones((8, 8), "u1"), levels=2, version=version)
    shutil.move(path / "1", path / ".pyshard-new-0123456789ab/1")
    group = pyshard.open_group(path, "r+")
    group.attrs.put({"pyshard_unfinished_ome": {"job": "image"}})
    with pytest.raises(pyshard.MetadataError, match="unfinished"):
        ome.open(path)
    assert main(["info", str(path)]) == 1 and "unfinished" in capsys.readouterr().out
    image = ome.write_image(path, np.full((4, 4), 2), version=version, overwrite=True)
    assert image.files(chunks=True) == sorted(files_in(path))


@pytest.mark.parametrize("resume", [True, False])
@pytest.mark.parametrize("begun", [1, 2])
def test_a_pyramid_that_an_older_version_left_unfinished(path, rng, resume, begun):
    image = ome.write_image(path, rng.integers(1, 99, (16, 16), "u1"), levels=3)
    expected, attributes = [level[...] for level in image.levels], read_attributes(path)
    del attributes["ome"]["multiscales"][0]["datasets"][1:]
    levels = [{"path": name, "factors": [2, 2]} for name in "12"]
    note = {"job": "pyramid", "method": "mean", "levels": levels, "obsolete": [], "begun": begun}
    image.levels[2][...] = 0
    image.levels[2].attrs["pyshard_unfinished"] = {"job": "abc", "began_empty": True}
    pyshard.open_group(path, "r+").attrs.put(attributes | {"pyshard_unfinished_ome": note})
    image = ome.open(path, "r+")
    assert image.pyramid_unfinished
    image.build_pyramid(resume=resume)
    assert len(image.levels) == 3 and all(map(np.array_equal, image.levels, expected))
    assert not image.pyramid_unfinished and not image.levels[2].attrs


@VERSIONS
def test_a_field_that_is_being_replaced_is_described_as_unfinished(path, version):
    write_plate(path, 1, 1, version=version)
    (path / "R0/1/f0/.zattrs").unlink(missing_ok=True)
    placeholder = {"zarr_format": 3, "node_type": "group", "pyshard_unfinished": {}}
    (path / "R0/1/f0/zarr.json").write_text(json.dumps(placeholder))
    first, second = ome.open(path).describe()
    assert "unfinished" in first.error and not second.error


@VERSIONS
def test_the_pyramids_of_a_consolidated_plate_take_linear_time(tmp_path, version, monkeypatch):
    get, counts = LocalBackend.get, []

    def counted(backend, key, *arguments):
        counts[-1] += f"{backend.folder}/{key}".rpartition("/")[0].endswith("plate")
        return get(backend, key, *arguments)

    for columns in (1, 4):
        write_plate(path := tmp_path / f"{columns}plate", 1, columns, version=version)
        pyshard.consolidate_metadata(path)
        counts.append(0)
        with monkeypatch.context() as patch:
            patch.setattr(LocalBackend, "get", counted)
            assert main(["pyramid", str(path), "--levels=3"]) == 0
        assert {len(row.shapes) for row in ome.open(path).describe(verify=False)} == {3}
    assert counts[1] <= counts[0] + 2


@VERSIONS
def test_describe_follows_changes_to_a_consolidated_plate(path, version):
    write_plate(path, 1, 1, fields=1, version=version)
    pyshard.consolidate_metadata(path)
    plate = ome.open(path, "r+")
    plate.describe(verify=False)
    plate.wells["R0/1"].create_image("f0", (5, 5), "u1", overwrite=True)
    for each in (plate, ome.open(path)):
        assert each.describe(verify=False)[0].shapes == ((5, 5),)


@VERSIONS
def test_a_change_to_attrs_is_stored(tmp_path, version):
    plate = ome.create_plate(tmp_path / "plate", "A", "1", wells=["A/1"], version=version)
    image = plate.wells["A/1"].create_image("0", (4, 4), "u1")
    write_group(tmp_path / "series", {"bioformats2raw.layout": 3}, version)
    for node in (plate, plate.wells["A/1"], image, ome.open(tmp_path / "series", "r+")):
        folder, attrs = tmp_path / str(node.store), node.attrs
        before = attrs.copy()
        pyshard.open_group(folder, "r+").attrs["theirs"] = 1
        attrs["stain"] = "DAPI"
        attrs.update(a=1, b=2)
        del attrs["a"]
        expected = before | {"theirs": 1, "stain": "DAPI", "b": 2}
        assert read_attributes(folder) == expected == node.attrs == attrs.asdict()
        assert pickle.loads(pickle.dumps(attrs)) == expected
        with pytest.raises(pyshard.ReadOnlyError):
            ome.open(folder).attrs["stain"] = "GFP"
    own = image.attrs.get("ome", image.attrs.copy())
    own["multiscales"][0]["name"] = "renamed"
    image.attrs.update(own if version == "0.4" else {"ome": own})
    assert image.name == plate.images["A/1/0"].name == "renamed"


def test_refresh_sees_what_others_have_stored(path):
    plate = ome.create_plate(path, "A", "12", wells=["A/1"])
    image = plate.wells["A/1"].create_image("0", (1, 4, 4), "u1", axes="tyx")
    level = image.levels[0]
    assert not image.labels
    other = ome.open(path, "r+")
    other.create_well("A/2")
    other.images["A/1/0"].levels[0].append(np.ones((2, 4, 4)))
    other.images["A/1/0"].create_labels("ids")
    image.refresh()
    assert (level.shape, list(image.labels), len(plate.wells)) == ((3, 4, 4), ["ids"], 1)
    assert image.levels[0] is level
    plate.refresh()
    assert list(plate.wells) == ["A/1", "A/2"]


def test_a_misspelt_keyword_names_the_function_that_was_called(path):
    plate = ome.create_plate(path, "A", "1", wells=["A/1"])
    well = plate.wells["A/1"]
    image = well.create_image("0", (4, 4), "u1")
    for function in (
        *(ome.open, ome.write_image, ome.create_image, ome.create_plate),
        *(well.write_image, well.create_image, image.write_labels, image.create_labels),
        *(image.build_pyramid, image.update),
    ):
        with pytest.raises(TypeError, match=rf"^{function.__qualname__}\(\).*chunkz"):
            function(chunkz=1)
