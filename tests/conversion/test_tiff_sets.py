"""Images that lie in several files: by their OME-XML, or by the names in a folder."""

import itertools
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from failures import files_in, noise
from tiff_files import ome_image, ome_xml, plain, tiff_data

import pyshard
from pyshard import ome
from pyshard.cli import main
from pyshard.conversion.tiff import ome_tiff, pages

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PIXELS = noise(2, 3, 6, 8, dtype="u2")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def imported(source, **options):
    return pyshard.convert(source, pyshard.MemoryStore(), verify=True, **options)


def axes_of(image):
    return "".join(axis.name for axis in image.axes)


def first_levels(result):
    found = result.images.values() if isinstance(result, ome.Collection) else [result]
    return [image.levels[0][...] for image in found]


def write_planes(folder, template, start=0):
    for a, b in np.ndindex(2, 3):
        name = template.format(a + start, b + start, dye=["CD4", "CD8"][a], row="AB"[a])
        plain(folder / name, PIXELS[a, b])


@pytest.mark.parametrize(
    ("template", "start", "axes"),
    [
        ("cells_z{1:02}_ch{0:02}.tif", 0, "czyx"),
        ("T47D_t001_z{1:03}_c{0}.tif", 1, "czyx"),
        ("run 7_w{0}{dye}_s1_t{1}.TIF", 9, "ctyx"),
        ("imgT{0}Z{1}.ome.tiff", 0, "tzyx"),
        ("C{0}-slice_{1}.tif", 1, "czyx"),
        ("P{0}_T{1}.tif", 1, "ptyx"),
        ("a_s{0}_w{1}.tif", 3, "pcyx"),
        ("img_channel{1:03}_Pos{0}_time000000000.tif", 0, "pcyx"),
        ("plate_{row}01_z{1}.tif", 0, "pzyx"),
        ("r01c0{0}f01p0{1}-ch1sk1fk1fl1.tiff", 1, "pzyx"),
    ],
)
def test_evident_fields(folder, template, start, axes):
    write_planes(folder, template, start)
    (folder / f"._{min(os.listdir(folder))}").write_text("stray")
    result = imported(folder)
    if axes[0] == "p":
        assert {axes_of(image) for image in result.images.values()} == {axes[1:]}
        assert np.array_equal(first_levels(result), PIXELS)
    elif axes == "ctyx":
        assert [each.label for each in result.channels] == ["CD4", "CD8"]
        assert np.array_equal(result.levels[0][...], PIXELS.swapaxes(0, 1))
    else:
        assert axes_of(result) == axes and np.array_equal(result.levels[0][...], PIXELS)


@pytest.mark.parametrize(
    ("template", "pattern"),
    [
        ("img_{0}_{1}.tif", "img_{c}_{z}.tif"),
        ("{dye}_z{1}.tif", "{c}_z{z}.tif"),
        ("r{0}_c{1}.tif", "r{c}_c{z}.tif"),
        ("ch{0}_w{1}_{dye}.tif", "ch{c}_w{z}_*.tif"),
        ("{0:02}{1:03}.tif", "{c:02}{z:03}.tif"),
        ("z{1}0_c{0}.tif", "z{z}_c{c}.tif"),
    ],
)
def test_what_is_ambiguous_needs_a_pattern(folder, template, pattern):
    write_planes(folder, template)
    with pytest.raises(pyshard.MetadataError, match="pattern"):
        imported(folder)
    assert np.array_equal(imported(folder, pattern=pattern).levels[0][...], PIXELS)


def test_a_pattern_reaches_into_folders_and_tells_what_it_leaves_out(folder, tmp_path, capsys):
    write_planes(folder, "Pos{0}/{1}.tif")
    plain(folder / "Pos0/overview.tif", noise(4, 4))
    command = ["convert", str(folder), str(tmp_path / "out"), "--pattern", "Pos{p}/{t}.tif"]
    assert main([*command, "--method", "max", "--dry-run"]) == 0
    plan = capsys.readouterr().out
    assert "axes tyx: t=3, y=6, x=8" in plan and "pixel size: y unknown, x unknown" in plan
    with pytest.warns(UserWarning, match="overview.tif"):
        assert np.array_equal(first_levels(imported(folder, pattern=command[-1])), PIXELS)


@pytest.mark.parametrize("pattern", ["{q}.tif", "{z.tif", "{z}_{z}.tif", "{}.tif", "none{z}.tif"])
def test_a_bad_pattern(folder, pattern):
    write_planes(folder, "{0}_{1}.tif")
    with pytest.raises((ValueError, pyshard.NotFoundError), match="pattern"):
        imported(folder, pattern=pattern)


def test_missing_and_doubled_files(folder):
    write_planes(folder, "c{0}_z{1}.tif")
    plain(folder / "c1_z01.tif", PIXELS[0, 0])
    with pytest.raises(pyshard.MetadataError, match="same place.*pattern"):
        imported(folder)
    for name in ("c1_z01.tif", "c1_z1.tif"):
        (folder / name).unlink()
    with pytest.raises(pyshard.MetadataError, match="c=1, z=1 is missing.*pattern"):
        imported(folder)
    (folder / "c0_z1.tif").unlink()
    for pattern in (None, "c{c}_z{z}.tif"):
        with pytest.raises(pyshard.MetadataError, match="number 1 is missing along z.*pattern"):
            imported(folder, pattern=pattern)
    image = imported(folder, pattern="c{c}_z{z:any}.tif")
    assert np.array_equal(image.levels[0][...], PIXELS[:, ::2])


@pytest.mark.parametrize("template", ["{dye}_z{z}.ome.tif", "c{c}_z{z}.ome.tif"])
def test_files_name_their_own_channels(folder, template):
    for (c, dye), z in itertools.product(enumerate(["p21", "p53"]), range(3)):
        metadata = {"axes": "YX", "Channel": {"Name": [dye]}}
        name = template.format(dye=dye, c=c, z=z)
        tifffile.imwrite(folder / name, PIXELS[c, z], metadata=metadata)
    image = imported(folder)
    assert [each.label for each in image.channels] == ["p21", "p53"]
    assert np.array_equal(image.levels[0][...], PIXELS)


def test_numbered_files_by_their_own_axes_and_places(folder):
    frames = PIXELS.reshape(6, 6, 8)
    for start in (0, 4):
        part = frames[start : start + 4]
        tifffile.imwrite(folder / f"a_{start}.tif", part, imagej=True, metadata={"axes": "TYX"})
    image = imported(folder)
    assert axes_of(image) == "tyx" and np.array_equal(image.levels[0][...], frames)
    for number, stack in zip((0, 4), PIXELS, strict=True):
        tifffile.imwrite(folder / f"a_{number}.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    with pytest.raises(pyshard.MetadataError, match="is a stack.*pattern"):
        imported(folder)
    for number in (0, 4):
        plane = {"PositionX": [number], "PositionXUnit": ["mm"]}
        metadata = {"axes": "YX", "PhysicalSizeX": 1, "Plane": plane}
        tifffile.imwrite(folder / f"a_{number}.tif", frames[number], ome=True, metadata=metadata)
    tiles = imported(folder).images.values()
    assert [image.translations[0] for image in tiles] == [(0, 0), (0, 4000)]
    assert all("PositionX" in image.ome_xml for image in tiles)


def write_set(folder, has_companion, **options):
    """Two positions of three planes, each in a file of its own, the last plane first."""
    names = [f"pos{p}.ome.tif" for p in range(2)]
    content = ome_image("<MetadataOnly/>", 9, more='PhysicalSizeX="9"')
    for p, name in enumerate(names):
        planes = "".join(tiff_data(name, 2 - z, z) for z in range(3))
        content += ome_image(planes, p, z=3, more=f'PhysicalSizeX="{p + 1}"')
    if has_companion:
        (folder / "set.companion.ome").write_text(ome_xml(content))
        content = '<BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:set"/>'
    for name, stack in zip(names, PIXELS, strict=True):
        plain(folder / name, stack[::-1], ome_xml(content, name), **options)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("has_companion", [False, True])
def test_each_plane_comes_from_the_file_that_is_named(folder, has_companion, compression):
    write_set(folder, has_companion, compression=compression)
    for source in (folder, *folder.iterdir()):
        result = imported(source)
        assert np.array_equal(first_levels(result), PIXELS)
        assert [image.scales[0][-1] for image in result.images.values()] == [1, 2]
        assert result.image_names == ("image 0", "image 1", "image 9")
        assert "TiffData" not in result.ome_xml and "<OME " in result.ome_xml


@pytest.mark.parametrize("lost", ["set.companion.ome", "pos1.ome.tif"])
def test_a_missing_file_is_named(folder, lost):
    write_set(folder, True)
    (folder / lost).unlink()
    with pytest.raises(pyshard.CorruptDataError, match=f"{lost}.* is missing"):
        imported(folder)


def test_files_of_another_set_are_refused(folder):
    write_set(folder, False)
    plain(folder / "snap.tif", PIXELS[0, 0])
    with pytest.raises(pyshard.MetadataError, match="snap.tif: it is no part"):
        imported(folder)
    plain(folder / "pos1.ome.tif", PIXELS[0], ome_xml("", "another"))
    with pytest.raises(pyshard.CorruptDataError, match="pos1.ome.tif.*UUID"):
        imported(folder / "pos0.ome.tif")


@pytest.mark.parametrize("name", ["../b.tif", "..\\b.tif", "{}/b.tif", "link.tif"])
def test_xml_cannot_name_files_outside_its_folder(folder, tmp_path, name):
    (folder / "link.tif").symlink_to(plain(tmp_path / "b.tif", PIXELS[0, 0]))
    name = name.format(tmp_path)
    for content in (ome_image(tiff_data(name)), f'<BinaryOnly MetadataFile="{name}"/>'):
        with pytest.raises(pyshard.MetadataError, match="outside its folder"):
            imported(plain(folder / "a.tif", PIXELS[0, 1], ome_xml(content)))


def test_a_renamed_file_with_a_bare_ampersand(folder, tmp_path):
    text = ome_xml(ome_image(f'<Channel Name="H & E"/>{tiff_data("old.tif")}'), "old.tif")
    image = pyshard.convert(plain(folder / "a.tif", PIXELS[0, 0], text), tmp_path / "out")
    assert image.channels[0].label == "H & E" and "H &amp; E" in image.ome_xml
    again = pyshard.convert(plain(folder / "a.tif", PIXELS[0, 0]), tmp_path / "out", overwrite=True)
    assert again.ome_xml is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("</OME>", ""),
        ("<OME", "<!DOCTYPE OME><OME"),
        ('SizeX="8"', 'SizeX="9"'),
        ('SizeZ="1"', 'SizeZ="2"'),
        ('SizeC="1"', 'SizeC="x"'),
        ('IFD="0"', 'IFD="1"'),
        ('IFD="0"', 'FirstZ="4"'),
    ],
)
def test_xml_that_cannot_be_followed(folder, old, new):
    text = ome_xml(ome_image('<TiffData IFD="0"/>')).replace(old, new)
    with pytest.raises(pyshard.PyshardError, match="a.tif.*OME-XML"):
        imported(plain(folder / "a.tif", PIXELS[0, 0], text))


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"truncate": True}])
def test_verify_finds_a_fault_of_the_first_reading(folder, monkeypatch, options):
    tifffile.imwrite(folder / "a.tif", PIXELS[0], imagej=True, **options)
    page, made = pages.Catalogue.page, []

    def slipping(*arguments):
        made.append(page(*arguments))
        if len(made) == 3:
            made[2].segments = made[1].segments
        return made[-1]

    monkeypatch.setattr(pages.Catalogue, "page", slipping)
    with pytest.raises(pyshard.CorruptDataError, match="differs from the source"):
        imported(folder / "a.tif")


@pytest.mark.parametrize("has_companion", [False, True])
def test_verify_finds_planes_from_the_wrong_file(folder, monkeypatch, has_companion):
    write_set(folder, has_companion)
    find = ome_tiff._find_planes

    def from_the_first(file, *arguments):
        with pages.open_file(str(folder / "pos0.ome.tif")) as first:
            return find(first, *arguments)

    monkeypatch.setattr(ome_tiff, "_find_planes", from_the_first)
    with pytest.raises(pyshard.CorruptDataError, match="tifffile finds .*pos1"):
        imported(folder)


def test_colour_pages_whose_samples_are_listed_as_channels(folder):
    text = ome_xml(ome_image('<TiffData IFD="0"/>', c=3))
    plain(folder / "a.tif", np.moveaxis(PIXELS[0], 0, 2), text, photometric="rgb")
    assert np.array_equal(imported(folder).levels[0][...], PIXELS[0])


KILLED = """if True:
    import itertools, os, resource, signal, pyshard
    resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
    commit, count = pyshard._native.Packer.commit, itertools.count(1)
    def counted(packer):
        result = commit(packer)
        if next(count) == 30:
            os.kill(os.getpid(), signal.SIGKILL)
        return result
    pyshard._native.Packer.commit = counted
    pyshard.convert("in", "a/out", (1, 130, 8), (1, 260, 8), threads=1)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="uses resource")
def test_a_killed_import_of_many_files_is_resumed(folder, tmp_path):
    pixels = noise(2, 20, 260, 8, dtype="u2")
    pixels[0, 3, 0, 0] = 999  # only a shard that is kept has it, and it ends the window
    for p, t in np.ndindex(2, 20):
        plain(folder / f"s{p}_t{t}.tif", pixels[p, t])
    assert (
        subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path).returncode == -signal.SIGKILL
    )
    out, clean = tmp_path / "a/out", tmp_path / "b/out"
    layout = {"chunks": (1, 130, 8), "shards": (1, 260, 8)}
    with pytest.raises(pyshard.ExistsError, match="other options"):
        pyshard.convert(folder, out, **layout, method="max", resume=True)
    kept = (out / "0/0/c/3/0/0").stat()
    pixels[0, 1] += 1
    plain(folder / "s0_t1.tif", pixels[0, 1])
    assert np.array_equal(first_levels(pyshard.convert(folder, out, **layout, resume=True)), pixels)
    assert (out / "0/0/c/3/0/0").stat().st_mtime_ns == kept.st_mtime_ns
    pyshard.convert(folder, clean, **layout)
    assert files_in(out) == files_in(clean)
    assert all((out / key).read_bytes() == (clean / key).read_bytes() for key in files_in(out))
    pyshard.convert(folder, out, **layout, resume=True)
    plain(folder / "s1_t1.tif", pixels[1, 2])
    with pytest.raises(pyshard.ExistsError, match="not this import's result"):
        pyshard.convert(folder, out, **layout, resume=True)
