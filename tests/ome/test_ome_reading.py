import json
import pickle
import shutil
import threading
import zipfile

import numpy as np
import pytest
from http_server import serve
from ome_files import files_in, multiscales, write_group, write_image, write_plate

import pyshard
from pyshard import ome
from pyshard.ome.cache import DocumentCache

VERSIONS = pytest.mark.parametrize("version", ["0.4", "0.5"])
KINDS = {
    "image": ome.Image,
    "labels": ome.Image,
    "plate": ome.Plate,
    "well": ome.Well,
    "bioformats2raw": ome.Collection,
}


def asked(server):
    """The paths requested since the last call."""
    paths = [request.path for request in server.log]
    server.log.clear()
    return paths


def check_entry(node, entry):
    assert type(node) is KINDS[entry["kind"]]
    assert node.version == entry["version"]
    images = [node] if isinstance(node, ome.Image) else list(node.images.values())
    if entry["kind"] == "plate":
        assert len(node.wells) == entry["wells"]
    assert len(images) == entry["images"]
    assert [list(level.shape) for level in images[0].levels] == entry["levels"]
    assert [axis.name for axis in images[0].axes] == entry["axes"]
    rows = node.describe()
    assert [row.error for row in rows] == [None] * entry["images"]
    assert list(map(list, rows[0].shapes)) == entry["levels"]
    assert rows[0].dtype == images[0].levels[0].dtype
    if entry["kind"] == "image":
        assert list(node.labels) == entry.get("labels", [])
    assert node._repr_html_()


def test_the_corpus_from_folders_and_over_http(corpus):
    entries = json.loads((corpus / "ome.json").read_text())
    assert len(entries) >= 90
    with serve(corpus) as server:
        for entry in entries:
            for root in (corpus, server.url):
                check_entry(ome.open(f"{root}/{entry['path']}"), entry)
            paths = asked(server)
            # Only a level's document is fetched again, to show that its chunks are its own.
            for repeated in {each for each in paths if paths.count(each) > 1}:
                assert "shape" in json.loads((corpus / repeated).read_text()), repeated


def test_the_specifications_valid_examples_are_read(corpus, tmp_path):
    cases = [
        (suite.parts[-3], case["data"])
        for suite in corpus.glob("ngff-suites/0.[45]/tests/*_suite.json")
        if "label" not in suite.name
        for case in json.loads(suite.read_text())["tests"]
        if case["valid"]
    ]
    for kind in ("image", "plate", "well", "transforms"):
        folder = corpus / "ngff-suites/0.6rc0/tests/attributes/spec/valid" / kind
        cases += [("0.6", json.loads(file.read_text())) for file in folder.glob("*.json")]
    assert len(cases) > 50
    for number, (version, attributes) in enumerate(cases):
        folder = tmp_path / str(number)
        pyshard.create_group(
            folder, attributes=attributes, zarr_format=2 if version == "0.4" else 3
        )
        node = ome.open(folder)
        assert node.attrs == attributes
        assert all(row.error for row in node.describe())  # they have no members


@pytest.mark.parametrize(
    ("name", "scale", "translation"),
    [
        ("simple_0.5", (4, 30), (0, 0)),
        ("all_0.6/basic/identity.zarr", (1, 1, 1), (0, 0, 0)),
        ("all_0.6/basic/sequenceScaleTranslation.zarr", (4, 3, 2), (32, 21, 10)),
        ("all_0.6/simple/affine.zarr", (4, 3, 2), (32, 21, 10)),
    ],
)
def test_scale_and_translation_of_real_files(corpus, name, scale, translation):
    image = ome.open(corpus / "neuroglancer/ome_zarr" / name)
    assert (image.scales[0], image.translations[0]) == (scale, translation)


def test_what_is_no_scale_is_not_guessed(corpus):
    with pytest.raises(pyshard.UnsupportedError, match="rotation"):
        ome.open(corpus / "neuroglancer/ome_zarr/all_0.6/simple/rotation.zarr").scales  # noqa: B018
    assert ome.open(corpus / "rome/v03").scales == (None,) * 5


def test_shared_transformations_apply_after_each_levels(path):
    shared = [{"type": "scale", "scale": [10, 3]}, {"type": "translation", "translation": [1, 2]}]
    document = multiscales(["0", "1"], coordinateTransformations=shared)
    own = document["multiscales"][0]["datasets"][1]["coordinateTransformations"]
    own.append({"type": "translation", "translation": [0.5, 0.5]})
    write_group(path, document)
    image = ome.open(path)
    assert image.scales == ((10, 3), (20, 6))
    assert image.translations == ((1, 2), (6, 3.5))


def test_channels_axes_and_xml_of_real_files(corpus):
    image = ome.open(corpus / "zarr-java/ome/v0.5")
    assert [(c.label, c.color) for c in image.channels] == [("DAPI", "0000FF"), ("GFP", "00FF00")]
    assert image.axes[0] == ("t", "time", "millisecond")
    assert (image.ome_xml, image.image_names) == (None, ())
    collection = ome.open(corpus / "ome2024-ngff-challenge/bf2raw.zarr")
    assert collection.image_names == ("bf2raw", "bf2raw 2")
    plate = ome.open(corpus / "ome2024-ngff-challenge/hcs.zarr")
    assert "µm" in plate.ome_xml
    assert (plate.rows, plate.columns, plate.field_count) == (("A", "B"), ("1", "2"), 2)
    assert [each.id for each in plate.acquisitions] == [0]
    assert plate.wells["B/1"].acquisitions == {"0": 0, "1": 0}


@pytest.fixture(scope="module")
def large_plate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plate")
    wells = write_plate(folder, 16, 24)
    shutil.rmtree(folder / "R7/9/f1")
    write_image(folder / "R7/9/f1", [(48, 40), (24, 20)], value=7)
    return folder, wells


def test_requests_for_the_wells_and_a_first_pixel(large_plate):
    folder, wells = large_plate
    with serve(folder) as server:
        plate = ome.open(server.url)
        assert list(plate.wells) == wells
        assert [(well.row, well.column) for well in plate.wells.values()][-1] == ("R0", "1")
        assert asked(server) == ["zarr.json"]
        assert plate.images["R7/9/f1"].levels[0][0, 0] == 7
        assert len(asked(server)) <= 5  # the last shows that the level was not replaced
        assert plate.wells["R7/9"].images["f1"].levels[0].shape == (48, 40)
        assert not asked(server)


def test_an_image_is_fetched_beside_its_well(path, monkeypatch):
    write_plate(path, 1, 1)
    both, fetch = threading.Barrier(2, timeout=30), DocumentCache._fetch
    with serve(path) as server:
        plate = ome.open(server.url)
        monkeypatch.setattr(DocumentCache, "_fetch", lambda *args: (both.wait(), fetch(*args))[1])
        assert len(plate.images["R0/1/f1"].levels) == 2
        assert sorted(asked(server)) == ["R0/1/f1/zarr.json", "R0/1/zarr.json", "zarr.json"]


@pytest.mark.parametrize("early", [None, {"pyshard_unfinished_ome": {}}])
def test_an_image_that_is_finished_while_its_well_is_asked(path, monkeypatch, early):
    write_plate(path, 1, 1)
    plate, fetch = ome.open(path), DocumentCache._fetch
    group = {"zarr_format": 3, "node_type": "group", "attributes": early}
    earlier = {"R0/1/f0/zarr.json": early and json.dumps(group).encode()}
    monkeypatch.setattr(
        DocumentCache, "_fetch", lambda cache, key: earlier.pop(key, fetch(cache, key))
    )
    assert plate.images["R0/1/f0"].levels[0].shape == (32, 32)
    assert not earlier


def test_no_request_leaves_the_well(path):
    write_plate(path, 1, 1)
    with serve(path) as server:
        for name in ("R0/1/../../x", "R0/1//f0", "R0/1/", "R0/1/\ud800", "R0/2/f0"):
            with pytest.raises(KeyError):
                ome.open(server.url).images[name]
        assert set(asked(server)) == {"zarr.json", "R0/1/zarr.json"}


def test_a_large_shard_that_compresses_well_comes_with_its_index(path):
    wells = write_plate(path, 1, 4, fields=1, shapes=[(2048, 2048)])
    noise = np.random.default_rng(0).integers(0, 1 << 16, (2048, 2048), "u2")
    fields = dict(zip(wells, [noise >> 15, noise >> 15, noise, noise], strict=True))
    for well, data in fields.items():
        pyshard.create_array(
            path / well / "f0/0", data=data, chunks=(128, 128), shards=data.shape, overwrite=True
        )
    costs = []
    with serve(path) as server:
        plate = ome.open(server.url)
        for well, data in fields.items():
            asked(server)
            before = plate.store.stats.bytes_read
            assert plate.wells[well].images["f0"].levels[0][5, 7] == data[5, 7]
            costs.append((len(asked(server)), plate.store.stats.bytes_read - before))
    assert [requests for requests, _ in costs] == [5, 5, 6, 6]
    assert costs[2][1] < 2.1 * 2**20
    assert costs[3][1] < 50_000  # the wrong guess is not repeated


def test_describe_takes_one_request_a_document(large_plate):
    folder, wells = large_plate
    with serve(folder) as server:
        plate = ome.open(server.url)
        rows = plate.describe()
        paths = asked(server)
        assert len(paths) == len(set(paths)) == 1 + 384 * (1 + 2 * 3)
        assert plate.describe(verify=True) == rows
        assert list(plate.images) == [row.path for row in rows]
        assert not asked(server)
    assert [row.path for row in rows] == [f"{well}/f{n}" for well in wells for n in (0, 1)]
    assert {row.path: row.shapes for row in rows if row.shapes != ((32, 32), (16, 16))} == {
        "R7/9/f1": ((48, 40), (24, 20))
    }


@VERSIONS
def test_equal_documents_share_neither_errors_nor_levels(path, version):
    write_plate(path, 1, 3, fields=1, version=version)
    key = "zarr.json" if version == "0.5" else ".zarray"
    for well in ("R0/1", "R0/2"):
        (path / well / "f0/1" / key).write_text("{}")
    rows = ome.open(path).describe()
    assert rows[0].shapes == ((32, 32), (16, 16))
    assert [f"{row.path}/1/{key}" in row.error for row in rows[1:]] == [True, True]

    write_plate(path / "other", 1, 3, fields=1, version=version)
    plate = ome.open(path / "other", "r+")
    plate.images["R0/2/f0"].levels[0].resize((40, 32))
    write_group(path / "other/R0/1/f0", multiscales(["0", "1"], "zyx"), version)
    first, resized, of_other_axes = plate.describe()
    assert (first.shapes[0], resized.shapes[0]) == ((32, 32), (40, 32))
    assert "R0/1/f0/0: it has 2 dimensions" in of_other_axes.error


@VERSIONS
def test_stale_consolidated_metadata(tmp_path, path, version):
    write_plate(path, 2, 2, version=version)
    pyshard.consolidate_metadata(path)
    shutil.rmtree(path / "R1/1/f0")
    write_image(tmp_path / "elsewhere", [(9, 20), (5, 10)], version, value=3)
    (tmp_path / "elsewhere").rename(path / "R1/1/f0")

    def shape(rows):
        return next(row.shapes[0] for row in rows if row.path == "R1/1/f0")

    with serve(path) as server:
        plate = ome.open(server.url)
        asked(server)
        assert shape(plate.describe(verify=False)) == (32, 32)
        assert len(asked(server)) == (version == "0.4")
        assert np.array_equal(plate.images["R1/1/f0"].levels[0], np.full((9, 20), 3))
        assert shape(plate.describe(verify=False)) == (9, 20)
        assert shape(ome.open(server.url).describe()) == (9, 20)
    plate = ome.open(path, "r+")
    plate.describe()
    plate.images["R1/1/f0"].levels[0][-1, -1] = 5
    assert pyshard.open_array(path / "R1/1/f0/0")[8, 19] == 5


@VERSIONS
def test_broken_wells_are_named_and_passed_over(path, version):
    write_plate(path, 2, 3, version=version)
    key = "zarr.json" if version == "0.5" else ".zattrs"
    shutil.rmtree(path / "R0/2")
    (path / "R1/1" / key).write_text("{")
    write_group(path / "R1/2", {"well": {"images": 3}}, version)
    shutil.rmtree(path / "R1/3/f1/1")
    plate = ome.open(path)
    for well in ("R0/2", "R1/1", "R1/2"):
        with pytest.raises(pyshard.PyshardError, match=well):
            plate.wells.get(well)  # it is listed, so this is no KeyError
        with pytest.raises(pyshard.PyshardError, match=well):
            plate.images[f"{well}/f0"]
    rows = plate.describe()
    errors = {row.path: row.error for row in rows if row.error}
    assert list(errors) == ["R1/3/f1", "R1/2", "R1/1", "R0/2"]
    assert all(name in error for name, error in errors.items())
    assert len(rows) - len(errors) == 5


def test_only_what_the_metadata_lists_is_a_member(path):
    write_plate(path, 1, 2)
    write_image(path / "R0/1/stray", [(8, 8)])
    shutil.copytree(path / "R0/1", path / "R0/3")
    plate = ome.open(path)
    for name in ("R0/1/stray", "R0/3/f0", "R0/1", "", "R0/1/../2/f0", 3):
        assert name not in plate.images
        with pytest.raises(KeyError):
            plate.images[name]


def test_the_path_wins_over_indices_that_contradict_it(path):
    wells = [
        {"path": "B/1", "rowIndex": 0, "columnIndex": 9},
        {"path": "odd", "rowIndex": 0, "columnIndex": 0},
    ]
    names = {"rows": [{"name": "A"}, {"name": "B"}], "columns": [{"name": "1"}]}
    write_group(path, {"plate": names | {"wells": wells}})
    assert [(w.row, w.column) for w in ome.open(path).wells.values()] == [("B", "1"), ("A", "1")]


@pytest.mark.parametrize(
    "bad", ["../x", "a/../../x", "/etc", "", "a\\b", "s3://b/k", None, "\ud800"]
)
def test_paths_cannot_leave_their_group(path, bad):
    for document in (
        multiscales([bad]),
        {"plate": {"wells": [{"path": bad}]}},
        {"well": {"images": [{"path": bad}]}},
    ):
        write_group(path, document)
        with pytest.raises(pyshard.MetadataError, match="zarr.json"):
            ome.open(path)
    write_group(path, multiscales(["0"]) | {"bioformats2raw.layout": 3})
    write_group(path / "labels", {"labels": [bad]})
    with pytest.raises(pyshard.MetadataError, match="labels/zarr.json"):
        list(ome.open(path).labels)
    write_group(path, {"bioformats2raw.layout": 3})
    write_group(path / "OME", {"series": [bad]})
    with pytest.raises(pyshard.MetadataError, match="OME/zarr.json"):
        list(ome.open(path).images)


def mutations(value):
    yield from (None, 7, "x", [], {}, [[]], [None], 1e400, 10**400, True)
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for changed in mutations(value[key]):
                copy = value.copy()
                copy[key] = changed
                yield copy


@pytest.mark.parametrize("name", ["v0.5", "v0.5_hcs", "v0.5_hcs/A/1", "0.6"])
def test_malformed_metadata_raises_only_our_errors(corpus, path, name, capsys):
    from pyshard.cli import main

    source = corpus / "zarr-java/ome" / name
    if name == "0.6":
        source = corpus / "neuroglancer/ome_zarr/all_0.6/basic/sequenceScaleTranslation.zarr"
    shutil.copytree(source, path, copy_function=shutil.copyfile)
    document = json.loads((path / "zarr.json").read_text())
    uses = ["version", "axes", "channels", "scales", "labels", "acquisitions", "images", "levels"]
    for number, attributes in enumerate(mutations(document["attributes"])):
        (path / "zarr.json").write_text(json.dumps(document | {"attributes": attributes}))
        if number % 7 == 0:
            assert main(["info", str(path)]) in (0, 1), attributes
        for use in [*uses, "describe", "_repr_html_"]:
            try:
                found = getattr(ome.open(path), use, None)
                found() if callable(found) else list(found or ())
            except pyshard.PyshardError as error:
                assert str(path) in str(error)


def test_what_is_no_ome_zarr(path):
    with pytest.raises(pyshard.NotFoundError, match="no Zarr"):
        ome.open(path)
    pyshard.create_group(path).create_array("a", shape=2, dtype="u1")
    for name, kind in (("", "group"), ("a", "array")):
        with pytest.raises(pyshard.NotFoundError, match=f"open_{kind}"):
            ome.open(path / name)
    write_group(path, multiscales(["a"]))
    with pytest.raises(pyshard.MetadataError, match="1 dimensions.*2 axes"):
        ome.open(path).levels[0]
    write_group(path, multiscales(["a"]), "0.10")
    with pytest.raises(pyshard.UnsupportedError, match="0.10"):
        ome.open(path)


@VERSIONS
def test_series_in_declared_order_or_numbered(path, version):
    write_group(path, {"bioformats2raw.layout": 3}, version)
    for number in range(12):
        write_image(path / str(number), [(8, 8 + number)], version)
    assert list(ome.open(path).images) == [str(number) for number in range(12)]
    pyshard.consolidate_metadata(path)
    with serve(path) as server:
        collection = ome.open(server.url)
        asked(server)
        rows = collection.describe(verify=False)
        assert [row.shapes[0][1] for row in rows] == list(range(8, 20))
        assert len(asked(server)) <= 3
    write_group(path / "OME", {"series": ["10", "2"]}, version)
    assert [row.path for row in ome.open(path).describe(verify=True)] == ["10", "2"]


def test_xml_is_parsed_safely(path):
    write_group(path, {"bioformats2raw.layout": 3})
    (path / "OME").mkdir()
    file = path / "OME/METADATA.ome.xml"
    body = (
        '<o:OME xmlns:o="x"><o:Image Name="é&amp;"><Image Name="no"/></o:Image><o:Image/></o:OME>'
    )
    for encoding in ("ISO-8859-1", "UTF-16"):
        text = f'<?xml version="1.0" encoding="{encoding}"?>{body}'
        file.write_bytes(text.encode(encoding))
        assert (ome.open(path).ome_xml, ome.open(path).image_names) == (text, ("é&", None))
    for text in ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "<a>", "<a>" * 1000 + "</a>" * 1000):
        file.write_text(text)
        with pytest.raises(pyshard.MetadataError, match="METADATA.ome.xml"):
            ome.open(path).image_names  # noqa: B018


def test_labels_and_levels_cost_nothing_until_used(corpus):
    with serve(corpus / "zarr-java/ome/v0.5") as server:
        image = ome.open(server.url)
        labels, levels = image.labels, image.levels
        assert (len(levels), len(image.scales), asked(server)) == (2, 2, ["zarr.json"])
        assert levels[-1] is image.levels[1]
        assert asked(server) == ["1/zarr.json"]
        assert labels["nuclei"].axes
        assert asked(server) == ["labels/zarr.json", "labels/nuclei/zarr.json"]
    with pytest.raises(IndexError):
        levels[2]


@pytest.mark.parametrize(
    "name",
    [
        "ome2024-ngff-challenge/hcs.zarr",
        "ome2024-ngff-challenge/bf2raw.zarr",
        "neuroglancer/ome_zarr/simple_0.5",
        "zarr-java/ome/v0.4",
        "zarr-java/ome/v0.5",
    ],
)
def test_files(corpus, name):
    everything = sorted(files_in(corpus / name))
    documents = [key for key in everything if not key.rpartition("/")[2][0].isdigit()]
    with serve(corpus / name) as server:
        for store in (corpus / name, server.url):
            assert ome.open(store).files() == documents
            assert ome.open(store).files(chunks=True) == everything


def test_files_of_a_member_are_relative_to_it(corpus):
    folder = corpus / "ome2024-ngff-challenge/hcs.zarr"
    plate = ome.open(folder)
    assert plate.wells["A/2"].files(chunks=True) == sorted(files_in(folder / "A/2"))
    assert plate.images["A/2/1"].files(chunks=True) == sorted(files_in(folder / "A/2/1"))


@VERSIONS
def test_pixel_store(tmp_path, version):
    write_image(tmp_path / "pixels", [(16, 16)], version, value=9)
    write_image(tmp_path / "metadata", [(16, 16)], version)
    pyshard.open_array(tmp_path / "metadata/0", "r+").attrs["a"] = 1
    for name in ("zarr.json", ".z*"):
        for file in list((tmp_path / "pixels").rglob(name)):
            file.unlink()
    with serve(tmp_path / "pixels") as server:
        for pixels in (tmp_path / "pixels", server.url):
            image = ome.open(tmp_path / "metadata", pixel_store=pixels)
            assert image.describe()[0].shapes == ((16, 16),)
            assert not asked(server)
            assert dict(image.levels[0].attrs) == {"a": 1}
            assert len(asked(server)) <= 2
            assert (image.levels[0][...] == 9).all()
    with pytest.raises(pyshard.NotFoundError, match="nowhere"):
        ome.open(tmp_path / "metadata", pixel_store=tmp_path / "nowhere")
    with pytest.raises(ValueError, match="for reading"):
        ome.open(tmp_path / "metadata", "r+", pixel_store=tmp_path / "pixels")


def test_zip_and_pickle(tmp_path):
    write_plate(tmp_path / "plate", 1, 2)
    with zipfile.ZipFile(tmp_path / "plate.ozx", "w") as archive:
        for name, content in files_in(tmp_path / "plate").items():
            archive.writestr(name, content)
    plate = ome.open(tmp_path / "plate.ozx")
    assert plate.describe() == ome.open(tmp_path / "plate").describe()
    assert pickle.loads(pickle.dumps(plate.images["R0/1/f0"])).levels[1][0, 0] == 0
