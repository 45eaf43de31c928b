import itertools
import json
import multiprocessing
import sys
import tracemalloc
import urllib.request
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import writers
from ome_files import files_in, read_attributes
from ome_peers import peer
from ome_workers import Doubled, add_to_plate, overwrite_and_die
from peers import assert_peers_read
from systems import KILLED

import pyshard
from pyshard import ome

VERSIONS = pytest.mark.parametrize("version", ["0.4", "0.5"])
ALL_VERSIONS = pytest.mark.parametrize("version", ["0.4", "0.5", "0.6"])


@pytest.fixture
def written(tmp_path, rng, version):
    """An image with labels, and a plate."""
    data = rng.integers(0, 1000, (2, 37, 50), "u2")
    image = ome.write_image(
        tmp_path / "image",
        data,
        axes="cyx",
        scale=(1, 0.5, 0.5),
        units="micrometer",
        levels=3,
        channels=["DAPI", {"label": "GFP", "color": "#00ff00", "window": {"end": 900}}],
        version=version,
    )
    image.write_labels("cells", data[0] // 300, colors={1: (255, 0, 0)}, properties={1: {"a": 2}})
    coarse = image.write_labels("coarse", data[0, ::2, ::2] // 300)
    coarse.update(colors={2: (0, 0, 255)}, properties={2: {"a": 3}})
    acquisitions = [{"id": n, "name": f"round {n}", "maximumfieldcount": 1} for n in (0, 4)]
    plate = ome.create_plate(
        tmp_path / "plate", "AB", [1, 2], wells=["B/2"], acquisitions=acquisitions, version=version
    )
    for name in ("B/2", "A/1"):
        well = plate.create_well(name)
        well.write_image("0", data, axes="cyx", levels=2, acquisition=0)
        well.create_image("1", data.shape, "u2", axes="cyx", levels=2, acquisition=4)
    return data


@ALL_VERSIONS
def test_what_was_written_reads_back(tmp_path, written, version):
    image = ome.open(tmp_path / "image")
    assert image.version == version
    assert [level.shape for level in image.levels] == [(2, 37, 50), (2, 19, 25), (2, 10, 13)]
    assert image.scales == ((1, 0.5, 0.5), (1, 1, 1), (1, 2, 2))
    assert image.translations == ((0, 0, 0), (0, 0.25, 0.25), (0, 0.75, 0.75))
    assert image.axes[:2] == (("c", "channel", None), ("y", "space", "micrometer"))
    assert image.channels[1].window == {"min": 0, "max": 65535, "start": 0, "end": 900}
    assert all(bool(level.shards) == (version != "0.4") for level in image.levels)
    assert_peers_read(tmp_path / "image/0", written)
    cells = image.labels["cells"]
    assert [level.shape for level in cells.levels] == [(37, 50), (19, 25), (10, 13)]
    assert cells.translations == tuple(each[1:] for each in image.translations)
    assert image.files(chunks=True) == sorted(files_in(tmp_path / "image"))
    plate = ome.open(tmp_path / "plate")
    assert list(plate.images) == ["B/2/0", "B/2/1", "A/1/0", "A/1/1"]
    assert plate.wells["A/1"].acquisitions == {"0": 0, "1": 4}
    assert np.array_equal(plate.images["A/1/0"].levels[1], image.levels[1])
    assert plate.files(chunks=True) == sorted(files_in(tmp_path / "plate"))


@ALL_VERSIONS
def test_it_meets_the_strict_schemas(corpus, tmp_path, written, version):
    jsonschema, referencing = peer("jsonschema"), peer("referencing")
    folder = corpus / "ngff-suites" / version.replace("0.6", "0.6rc0") / "schemas"
    schemas = {file.stem: json.loads(file.read_text()) for file in folder.glob("*.schema")}
    if version == "0.6":  # these are its release candidate's
        schemas["_version"]["enum"] = [version]
    draft = peer("referencing.jsonschema").DRAFT202012
    registry = referencing.Registry().with_resources(
        (schema["$id"], draft.create_resource(schema)) for schema in schemas.values()
    )
    for kind, name in [
        *(("image", name) for name in ("image", "image/labels/cells", "plate/A/1/1")),
        ("label", "image/labels/cells"),
        *((kind, "image/labels/coarse") for kind in ("image", "label")),
        ("plate", "plate"),
        ("well", "plate/B/2"),
    ]:
        validator = jsonschema.Draft202012Validator(schemas[f"strict_{kind}"], registry=registry)
        validator.validate(read_attributes(tmp_path / name))
        assert not validator.is_valid(
            {"ome": {}} if version != "0.4" else {kind: 1, "image-label": 1}
        )


@ALL_VERSIONS
def test_ome_zarr_models_accepts_it(tmp_path, written, version):
    zarr, package = peer("zarr"), f"ome_zarr_models.v{version.replace('.', '')}"
    if version == "0.6" and sys.version_info < (3, 12):
        pytest.skip("the releases for this Python do not have 0.6")
    models = peer(package)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        image = models.Image.from_zarr(zarr.open_group(tmp_path / "image", mode="r"))
        assert image.labels is not None
        for name in ("cells", "coarse"):
            models.ImageLabel.from_zarr(zarr.open_group(tmp_path / "image/labels" / name, mode="r"))
        plate = models.HCS.from_zarr(zarr.open_group(tmp_path / "plate", mode="r"))
        assert len(list(plate.well_groups)) == 2


@ALL_VERSIONS
def test_ome_zarr_py_reads_it(tmp_path, written, version):
    if version == "0.6" and sys.version_info < (3, 12):
        pytest.skip("the releases for this Python do not have 0.6")
    parse_url, reader = peer("ome_zarr.io").parse_url, peer("ome_zarr.reader").Reader
    image, _, cells, coarse = reader(parse_url(tmp_path / "image"))()
    assert np.array_equal(image.data[0].compute(), written)
    assert image.metadata["channel_names"] == ["DAPI", "GFP"]
    assert len(cells.data) == 3
    assert np.array_equal(cells.data[0].compute(), written[0] // 300)
    assert np.array_equal(coarse.data[0].compute(), written[0, ::2, ::2] // 300)
    if version == "0.6":  # its reader of plates does not know coordinate systems
        return
    plate = next(iter(reader(parse_url(tmp_path / "plate"))()))
    assert np.array_equal(plate.data[0][:, 37:, 50:].compute(), written)


@ALL_VERSIONS
def test_ngff_zarr_validates_and_reads_it(tmp_path, written, version):
    ome.open(tmp_path / "image", "r+").update(scale={"x": 0.25})
    ome.open(tmp_path / "image", "r+").build_pyramid(2)
    found = peer("ngff_zarr").from_ngff_zarr(str(tmp_path / "image"), validate=True).images
    assert np.array_equal(found[0].data.compute(), written)
    assert (found[1].scale["x"], found[1].translation["x"]) == (0.5, 0.125)


class Generated:
    """Can only be sliced."""

    dtype = np.dtype("u1")

    def __init__(self, shape, fail_after=None):
        self.shape, self.fail_after, self.taken = shape, fail_after, []

    def __getitem__(self, key):
        if len(self.taken) == self.fail_after:
            raise RuntimeError("the microscope is on fire")
        z, y, x = (np.arange(part.start, part.stop).astype("u1") for part in key)
        self.taken.append(z.size * y.size * x.size)
        return z[:, None, None] + y[:, None] + x


def test_memory_is_bounded_whatever_the_shard(path):
    data = Generated((250, 512, 512))
    tracemalloc.start()
    try:
        image = ome.write_image(path, data, axes="zyx", levels=2, memory="16MiB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.prod(image.levels[0].shards) >= 64 << 20
    assert peak < 16 << 20
    assert sum(data.taken) == np.prod(data.shape)
    key = np.s_[190:250, 3:300, 400:512]
    assert np.array_equal(image.levels[0][key], data[key])


def test_other_libraries_arrays(tmp_path, rng):
    data = rng.integers(0, 99, (40, 30)).astype(">i2")
    sources = [
        data,
        data.tolist(),
        peer("dask.array").from_array(data, 16),
        peer("tensorstore").array(data.astype("i2")),
        pyshard.create_array(pyshard.MemoryStore(), data=data),
    ]
    for source in sources:
        image = ome.write_image(pyshard.MemoryStore(), source, levels=2)
        assert np.array_equal(image.levels[0], data)


def test_a_failure_leaves_nothing(path):
    well = ome.create_plate(path, "A", "1").create_well("A/1")
    before = files_in(path)
    with pytest.raises(RuntimeError, match="on fire"):
        well.write_image("0", Generated((128, 128, 128), 2), axes="zyx", memory="1MiB")
    assert files_in(path) == before
    well.write_image("0", np.ones((4, 4)))
    assert list(well.images) == ["0"]


def test_no_reader_sees_part_of_an_image(path):
    class Spy(Generated):
        def __getitem__(self, key):
            with pytest.raises(pyshard.MetadataError, match="unfinished"):
                ome.open(path)
            return super().__getitem__(key)

    assert ome.write_image(path, Spy((4, 4, 4)), axes="zyx").attrs.keys() == {"ome"}


@pytest.mark.parametrize(
    "options",
    [
        {"axes": None},
        {"axes": "yx"},
        {"axes": "cct"},
        {"axes": "tcx"},
        {"axes": "yyx"},
        {"axes": "qyx"},
        {"scale": (1, 1)},
        {"scale": (1, 0, 1)},
        {"scale": 2},
        {"translation": (0, float("nan"), 0)},
        {"units": {"z": "meter"}},
        {"levels": 0},
        {"levels": 2.5},
        {"factors": (2, 2, 2)},
        {"method": "cubic"},
        {"channels": ["one"]},
        {"channels": ["a", {"color": "red"}]},
        {"version": "0.3"},
        {"version": "0.4", "shards": (1, 8, 8)},
        {"chunks": (1, 3, 3), "shards": (1, 4, 4)},
        {"compressors": "nope"},
        {"attributes": {"ome": 1}},
        {"memory": "much"},
        {"client": 3},
        {"misspelt": 1},
        {"parent": "x"},
    ],
    ids=str,
)
def test_misuse_is_refused_before_anything_is_replaced(path, options):
    data = np.ones((2, 8, 8), "u1")
    ome.write_image(path, data, axes="cyx")
    before = files_in(path)
    with pytest.raises((ValueError, TypeError)):
        ome.write_image(path, data, **{"axes": "cyx", "overwrite": True} | options)
    assert files_in(path) == before


def test_overwriting(path):
    image = ome.write_image(path, np.ones((8, 8), "u1"), levels=3)
    image.write_labels("a", np.ones((8, 8), bool))
    with pytest.raises(pyshard.ExistsError):
        image.write_labels("a", np.zeros((8, 8), "u1"))
    image.write_labels("a", np.full((8, 8), 2), overwrite=True)
    assert (list(image.labels), image.labels["a"].levels[2][0, 0]) == (["a"], 2)
    with pytest.raises(pyshard.ExistsError):
        ome.write_image(path, np.ones((4, 4)))
    assert not ome.write_image(path, image.levels[0], overwrite=True).labels
    with pytest.raises(pyshard.ReadOnlyError):
        ome.open(path).write_labels("b", np.ones((8, 8), "u1"))
    assert ome.open(path).levels[0][0, 0] == 1
    assert not ome.write_image(path, np.ones((4, 4)), overwrite=True).labels


@VERSIONS
@pytest.mark.parametrize("old_version", ["0.4", "0.5"])
def test_overwriting_with_a_view_of_the_old_pixels(tmp_path, rng, version, old_version):
    data, path = rng.integers(1, 99, (40, 30), "u2"), tmp_path / "old/a"
    ome.write_image(path, data, levels=3, version=old_version).write_labels("ids", data)
    pyshard.consolidate_metadata(path)
    view = peer("dask.array").from_array(peer("zarr").open_array(path / "0", mode="r"), 16)
    options = {"levels": 2, "version": version}
    image = ome.write_image(path, view + 1, overwrite=True, durable=True, **options)
    assert np.array_equal(image.levels[0], data + 1)
    ome.write_image(tmp_path / "a", data + 1, **options)
    assert files_in(path) == files_in(tmp_path / "a")
    assert not list(path.glob(".pyshard*"))


def test_fields_and_labels_are_overwritten_with_views_of_themselves():
    well = ome.create_plate(pyshard.MemoryStore(), "A", "1").create_well("A/1")
    image = well.write_image("0", np.full((8, 8), 3), levels=2)
    image = well.write_image("0", Doubled(image.levels[0]), levels=2, overwrite=True)
    labels = image.write_labels("ids", np.full((8, 8), 5))
    labels = image.write_labels("ids", Doubled(labels.levels[0]), overwrite=True)
    assert [each.levels[1][3, 3] for each in (image, labels)] == [6, 10]
    assert image.files(chunks=True) == sorted(key for key, _ in image.store.walk())


def test_a_failed_overwrite_keeps_the_old_image(path):
    ome.write_image(path, np.ones((8, 8), "u1"), levels=2)
    before = files_in(path), set(path.iterdir())
    with pytest.raises(RuntimeError, match="on fire"):
        ome.write_image(
            path, Generated((128, 128, 128), 2), axes="zyx", memory="1MiB", overwrite=True
        )
    assert (files_in(path), set(path.iterdir())) == before


@pytest.mark.parametrize(("old_version", "version"), [("0.5", "0.5"), ("0.5", "0.4")])
def test_a_killed_overwrite_leaves_the_old_pixels_or_the_new(path, old_version, version):
    context, seen = writers.context(), set()
    for steps in itertools.count():
        ome.write_image(path, np.full((8, 8), 3), levels=2, version=old_version, overwrite=True)
        assert not list(path.glob(".pyshard*"))
        process = context.Process(target=overwrite_and_die, args=(path, version, steps))
        process.start()
        process.join()
        try:
            values = {int(value) for level in ome.open(path).levels for value in level[...].flat}
        except pyshard.MetadataError as error:
            assert "unfinished" in str(error)
            first = next(path.glob(".pyshard-new-*/0"), path / "0")
            assert (pyshard.open_array(first)[...] == 6).all()
            seen.add("unfinished")
        else:
            assert values in ({3}, {6})
            seen |= values
        if process.exitcode != KILLED:
            break
    assert (process.exitcode, seen) == (0, {3, "unfinished", 6})


def test_labels_that_do_not_fit(path):
    image = ome.create_image(path, (3, 2, 8, 8), "u1", axes="tcyx", levels=2)
    ids = np.ones((3, 8, 8), "u1")
    for name, data in [("a", ids[:, :4]), ("a", ids / 2), ("../a", ids), ("zarr.json", ids)]:
        with pytest.raises((ValueError, TypeError)):
            image.write_labels(name, data)
    assert not (path / "labels").exists()
    for number, (data, axes) in enumerate([(ids, "tyx"), (ids[0], "yx"), (ids[:, None], "tcyx")]):
        assert "".join(axis.name for axis in image.write_labels(str(number), data).axes) == axes
    assert image.write_labels("c", ids[:2], axes="cyx").axes[0].type == "channel"


def test_plate_misuse(path):
    for rows, more in [("", {}), ("Aa", {}), (["A-1"], {}), ("A", {"wells": ["B/1"]})]:
        with pytest.raises(ValueError):
            ome.create_plate(path, rows, "1", **more)
    assert not path.exists()
    plate = ome.create_plate(path, "A", "1", acquisitions=[{"id": 0}, {"id": 1}])
    with pytest.raises(ValueError, match="A/2"):
        plate.create_well("A/2")
    well = plate.create_well("A/1")
    for name, acquisition in [("0", None), ("0", 2), ("../0", 0)]:
        with pytest.raises(ValueError):
            well.create_image(name, (4, 4), "u1", acquisition=acquisition)
    assert not plate.images


@VERSIONS
def test_processes_lose_none_of_each_others_entries(path, version):
    plate = ome.create_plate(path, "ABCDE", range(1, 5), version=version)
    plate.create_well("A/1").create_image("image", (4, 4), "u1")
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(4)
    workers = [context.Process(target=add_to_plate, args=(path, n, barrier)) for n in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 4
    plate = ome.open(path)
    expected = {
        f"{row}/{column}/{n}": n
        for n in range(4)
        for row in ("A", "BCDE"[n])
        for column in range(1, 5)
    }
    found = {name: image.levels[0][0, 0] for name, image in plate.images.items()}
    assert found == expected | {"A/1/image": 0}
    assert sorted(plate.images["A/1/image"].labels) == list("0123")


def test_threads_share_a_plate(path):
    plate = ome.create_plate(path, "A", range(8))

    def add(number):
        well = plate.create_well(f"A/{number % 8}")
        return well.write_image(str(number), np.full((4, 4), number)).levels[0][0, 0]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(add, range(24))) == list(range(24))
    assert sorted(plate.images) == sorted(f"A/{n % 8}/{n}" for n in range(24))
    assert len(ome.open(path).images) == 24


@VERSIONS
def test_on_s3(version):
    peer("obstore")
    server = peer("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint, bucket = f"http://127.0.0.1:{server.get_host_and_port()[1]}", version[-1] * 5
        urllib.request.urlopen(urllib.request.Request(f"{endpoint}/{bucket}", method="PUT")).close()
        options = {"access_key_id": "dummy", "secret_access_key": "dummy", "region": "us-east-1"}
        options = {"storage_options": options | {"endpoint": endpoint}}
        plate = ome.create_plate(f"s3://{bucket}/p", "A", "1", version=version, **options)
        well = plate.create_well("A/1")
        image = well.write_image("0", np.full((9, 8), 1.5))
        image = well.write_image("0", Doubled(image.levels[0]), levels=3, overwrite=True)
        image.write_labels("ids", np.ones((9, 8), "u1"))
        image.build_pyramid(2)
        plate = ome.open(f"s3://{bucket}/p", **options)
        assert [row.shapes for row in plate.describe()] == [((9, 8), (5, 4))]
        assert (plate.images["A/1/0"].levels[1][...] == 3).all()
        assert plate.files(chunks=True) == sorted(key for key, _ in plate.store.walk())
    finally:
        server.stop()


def test_adding_to_another_writers_files(corpus, tmp_path):
    for name, source in [
        ("plate", "ome2024-ngff-challenge/hcs.zarr"),
        ("image", "zarr-java/ome/v0.5"),
    ]:
        for key, content in files_in(corpus / source).items():
            (tmp_path / name / key).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / key).write_bytes(content)
    ome.open(tmp_path / "plate", "r+").wells["A/1"].create_image("x", (4, 4), "u1")
    plate = ome.open(tmp_path / "plate")
    assert (plate.field_count, plate.attrs["bioformats2raw.layout"]) == (3, 3)
    assert plate.wells["A/1"].acquisitions == {"0": 0, "1": 0, "x": 0}
    ome.open(tmp_path / "image", "r+").write_labels("more", np.ones((8, 16, 16), "u1"))
    assert read_attributes(tmp_path / "image/labels") == {"labels": ["nuclei", "more"]}
    assert ome.open(tmp_path / "image").labels["more"].levels[1].shape == (4, 8, 8)


def test_labels_are_not_shuffled_by_default():
    image = ome.write_image(pyshard.MemoryStore(), np.ones((8, 8), "u2"))
    label = image.create_labels("cells", "u4")
    assert [each.levels[0].compressors[0]["name"] for each in (image, label)] == ["blosc", "zstd"]
