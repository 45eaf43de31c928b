import json
import multiprocessing
import os

import numpy as np
import pytest
import tensorstore as ts
import zarr
from ome_files import files_in, multiscales, write_group, write_image
from ome_workers import run_and_die
from systems import KILLED

import pyshard
from pyshard import ome
from pyshard.cli import main

SMALL = {"chunks": (8, 8, 8), "shards": (16, 32, 32)}


def assert_levels(image, steps, method):
    expected = image.levels[0][...]
    for level, factors in zip(image.levels[1:], steps, strict=True):
        expected = ts.downsample(ts.array(expected), factors, method).read().result()
        assert np.array_equal(level[...], expected)


def contents(image):
    """Everything but the bytes of shards, which may hold dead ones."""
    images = [image, *image.labels.values()]
    return [
        (dict(each.attrs), [(v[...].tobytes(), dict(v.attrs)) for v in each.levels])
        for each in images
    ]


@pytest.fixture
def data(rng):
    return rng.integers(0, 200, (21, 70, 67), "u1")


@pytest.mark.parametrize("method", ["mean", "median", "mode", "min", "max", "stride"])
def test_anisotropic_data_tends_towards_isotropic(path, data, method):
    image = ome.write_image(
        path, data, axes="zyx", scale=(4, 1, 1), translation=(5, 0, 1), levels=1, **SMALL
    )
    image.build_pyramid(4, method=method)
    for each in (image, ome.open(path)):
        assert_levels(each, [(1, 2, 2), (1, 2, 2), (2, 2, 2)], method)
        assert each.scales == ((4, 1, 1), (4, 2, 2), (4, 4, 4), (8, 8, 8))
        assert each.translations[3] == ((5, 0, 1) if method == "stride" else (7, 3.5, 4.5))
        assert not each.pyramid_unfinished


@pytest.mark.parametrize(
    ("shape", "options", "shapes"),
    [
        ((4, 4, 8, 8), {"axes": "tcyx", "levels": 2}, [(4, 4, 4, 4)]),
        ((1, 8, 8), {"axes": "zyx", "scale": (0.01, 1, 1), "levels": 2}, [(1, 4, 4)]),
        ((8, 8, 8), {"axes": "zyx", "scale": (1.3, 1, 1), "levels": 2}, [(4, 4, 4)]),
        ((8, 8, 8), {"axes": "zyx", "scale": (1.5, 1, 1), "levels": 2}, [(8, 4, 4)]),
        (
            (8, 8),
            {"scale": (1, 100), "units": {"y": "micrometer", "x": "nanometer"}, "levels": 2},
            [(8, 4)],
        ),
        ((2, 9, 9), {"axes": "cyx", "factors": 3, "levels": 3}, [(2, 3, 3), (2, 1, 1)]),
        ((600, 1025), {}, [(300, 513), (150, 257), (75, 129)]),
        ((2, 2), {"levels": 3}, [(1, 1), (1, 1)]),
    ],
)
def test_the_choice_of_factors(shape, options, shapes):
    image = ome.write_image(pyshard.MemoryStore(), np.ones(shape, "u1"), **options)
    assert [level.shape for level in image.levels[1:]] == shapes
    assert (image.levels[-1][...] == 1).all()


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_an_empty_image_is_filled_later_and_labels_follow(path, data, version):
    image = ome.create_image(path, data.shape, "u1", axes="zyx", levels=2, version=version)
    image.levels[0][...] = data
    image.write_labels("ids", data // 50)
    image.build_pyramid()
    assert_levels(image, [(2, 2, 2)], "mean")
    for count in (4, 3):
        image.build_pyramid(count)
        assert_levels(ome.open(path / "labels/ids"), [(2, 2, 2)] * (count - 1), "mode")
    assert not (path / "3").exists()
    assert image.files(chunks=True) == sorted(files_in(path))


def test_labels_of_other_writers_default_to_mode(path, data):
    folder = path / "labels/ids"
    write_group(folder, multiscales(["scale0/image"], type="mean"))
    pyshard.open_group(folder, "r+").create_array("scale0/image", data=data[0] // 50)
    assert main(["pyramid", str(folder)]) == 0
    assert (folder / "scale1/zarr.json").exists()
    assert_levels(ome.open(folder), [(2, 2)], "mode")


def test_empty_regions_are_not_stored(path):
    image = ome.create_image(path, (4096,) * 3, "u1", axes="zyx", levels=1, **SMALL)
    image.levels[0][:8, :8, :8] = 9
    image.build_pyramid(3)
    assert [key for key in files_in(path) if "/c/" in key and key[0] == "2"] == ["2/c/0/0/0"]
    assert image.levels[2][:3, 0, 0].tolist() == [9, 9, 0]


@pytest.mark.parametrize("method", ["mean", "mode", "stride"])
def test_a_refresh_equals_a_rebuild(path, data, rng, method):
    ome.write_image(path, data, axes="zyx", scale=(2, 1, 1), levels=4, method=method, **SMALL)
    image = ome.open(path, "r+")
    for region in (
        np.s_[3:9, 31:34, 60:],
        np.s_[-1],
        np.s_[..., 5],
        np.s_[20:2:-3, :1],
        np.s_[4:4],
        np.s_[:, 69:, 66:],
    ):
        image.levels[0][region] = rng.integers(0, 200, data[region].shape)
        image.build_pyramid(region=region)
        assert_levels(image, [(1, 2, 2), (2, 2, 2), (2, 2, 2)], method)
    for bad in (np.s_[21], np.s_[0, 0, 0, 0], "x"):
        with pytest.raises((IndexError, TypeError)):
            image.build_pyramid(region=bad)


def test_a_refresh_encodes_one_chunk_a_level(path, data):
    image = ome.write_image(path, data, axes="zyx", levels=4, **SMALL)
    image.levels[0][:4, :4, :4] = 255
    image.store.stats.reset()
    image.build_pyramid(region=np.s_[:4, :4, :4])
    assert image.store.stats.chunks_encoded == 3


def test_levels_that_were_rounded_down_are_refreshed(path, rng):
    write_image(path, [(21, 19), (10, 9), (5, 4)], value=0)
    image = ome.open(path, "r+")
    image.levels[0][7:, 6:] = rng.integers(0, 999, (14, 13))
    image.build_pyramid(region=np.s_[7:, 6:])
    for fine, coarse in zip(image.levels[:-1], image.levels[1:], strict=True):
        expected = ts.downsample(ts.array(fine[...]), (2, 2), "mean").read().result()
        assert np.array_equal(coarse, expected[: coarse.shape[0], : coarse.shape[1]])


def test_levels_at_odd_ratios_can_only_be_rebuilt(path):
    write_image(path, [(31, 30), (20, 20)], value=1)
    with pytest.raises(pyshard.UnsupportedError, match="build the pyramid again"):
        ome.open(path, "r+").build_pyramid(region=np.s_[:2])
    ome.open(path, "r+").build_pyramid()
    assert_levels(ome.open(path), [(2, 2)], "mean")


def test_nothing_but_lower_levels_is_replaced(path):
    write_image(path, [(8, 8), (4, 4)], value=1)
    pyshard.create_group(path / "tables")
    for document in (
        multiscales(["0"]),
        multiscales(["0", "0"]),
        multiscales(["0", "0/c"]),
        multiscales(["0", "tables"]),
        {"multiscales": multiscales(["0", "1"])["multiscales"] * 2},
    ):
        write_group(path, document)
        before = files_in(path)
        with pytest.raises(pyshard.ExistsError):
            ome.open(path, "r+").build_pyramid(2)
        assert files_in(path) == before
    write_group(path, multiscales(["0"]))
    assert main(["pyramid", str(path), "--overwrite"]) == 0


def test_misuse_changes_nothing(path, data):
    image = ome.write_image(path, data, axes="cyx", levels=2)
    before = files_in(path)
    for options in (
        {"levels": 0},
        {"method": "cubic"},
        {"factors": (2, 2, 2)},
        {"memory": "much"},
        {"client": "no"},
        {"region": np.s_[:1], "levels": 2},
    ):
        with pytest.raises((ValueError, TypeError)):
            image.build_pyramid(**options)
    with pytest.raises(pyshard.ReadOnlyError):
        ome.open(path).build_pyramid()
    assert files_in(path) == before


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_an_images_consolidated_metadata_is_renewed(path, data, version):
    ome.write_image(path, data, axes="zyx", levels=1, version=version)
    zarr.consolidate_metadata(path)
    ome.open(path, "r+").build_pyramid(2)
    assert zarr.open_consolidated(path)["1"].shape == (11, 35, 34)


def run_until_killed(updates, *arguments):
    """Whether the command was killed, just ahead of storing a document after `updates` others."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pyshard.cli"])
    command = ["pyramid", *map(str, arguments)]
    process = context.Process(target=run_and_die, args=(updates, command))
    process.start()
    process.join()
    assert process.exitcode in (0, KILLED)
    return process.exitcode != 0


def test_a_kill_at_any_step_is_recognised_and_resumed(tmp_path, data, capsys):
    def start(name):
        image = ome.write_image(tmp_path / name / "i", data, axes="zyx", levels=2, **SMALL)
        image.write_labels("ids", data // 50, **SMALL)
        return tmp_path / name / "i"

    options = ["--levels", "3", "--method", "max"]
    assert main(["pyramid", str(whole := start("whole")), *options]) == 0
    updates = 1
    while run_until_killed(updates, folder := start(str(updates)), *options):
        image = ome.open(folder, "r+")
        assert image.pyramid_unfinished and len(image.levels) == 1
        main(["info", str(folder)])
        assert "--resume" in capsys.readouterr().out
        with pytest.raises(pyshard.MetadataError, match="unfinished"):
            image.build_pyramid(region=np.s_[:1])
        assert main(["pyramid", str(folder), "--resume", "--levels", "4"]) == 2
        assert main(["pyramid", str(folder), *(["--resume"] if updates % 4 else [])]) == 0
        assert contents(ome.open(folder)) == contents(ome.open(whole))
        assert files_in(folder).keys() == files_in(whole).keys()
        updates += 1
    assert updates > 10


def test_a_plate_resumes_after_its_finished_images(path, data):
    plate = ome.create_plate(path, "A", "123", wells=["A/1", "A/2", "A/3"])
    for well in plate.wells.values():
        well.create_image("0", data.shape, "u1", axes="zyx", levels=2).levels[0][...] = data
    assert run_until_killed(11, path, "--method", "min")
    finished = os.stat(path / "A/1/0/1/c/0/0/0").st_mtime_ns
    assert main(["pyramid", str(path), "--resume", "--method", "max"]) == 2
    assert main(["pyramid", str(path), "--resume"]) == 0
    assert os.stat(path / "A/1/0/1/c/0/0/0").st_mtime_ns == finished
    for image in ome.open(path).images.values():
        assert_levels(image, [(2, 2, 2)], "min")
    assert main(["pyramid", str(path), "--region", "0:1"]) == 2
    assert main(["pyramid", str(path), "--factors", "2,2"]) == 2
    assert json.loads((path / "zarr.json").read_text())["attributes"].keys() == {"ome"}


def test_the_command(path, data):
    image = ome.write_image(path, data, axes="zyx", levels=1, **SMALL)
    assert main(["pyramid", str(path), "--levels=3", "--factors=1,3,2", "--memory=20MB"]) == 0
    image.levels[0][2, 10:20] = 0
    assert main(["pyramid", str(path), "--region", "2,10:20,:"]) == 0
    assert_levels(ome.open(path), [(1, 3, 2)] * 2, "mean")
    assert main(["pyramid", str(path), "--region", "99"]) == 2
    assert main(["pyramid", str(path / "0")]) == 1


def test_on_a_dask_cluster(path, data):
    from distributed import LocalCluster

    ome.write_image(path, data, axes="zyx", levels=1, **SMALL)
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster:
        assert (
            main(["pyramid", str(path), "--levels=3", "--scheduler", cluster.scheduler_address])
            == 0
        )
        assert cluster.scheduler.n_tasks > 0
    assert_levels(ome.open(path), [(2, 2, 2)] * 2, "mean")
