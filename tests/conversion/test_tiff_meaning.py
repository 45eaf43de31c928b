"""What a TIFF's values, pixel sizes and axes mean."""

import zlib

import numpy as np
import PIL.Image
import pytest
import tiff_files
import tifffile
from failures import noise
from peers import read_zarr
from tiff_files import plain

import pyshard
from pyshard import ome
from pyshard.ome.spec import units

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PLANE = noise(6, 8, dtype="u2")


@pytest.fixture
def tif(tmp_path):
    return tmp_path / "a.tif"


def imported(source, **options):
    return pyshard.convert(source, pyshard.MemoryStore(), verify=True, **options)


def micrometers(image):
    pairs = zip(image.axes, image.scales[0], strict=True)
    return {a.name: n * units.ratio(a.unit, "um") for a, n in pairs if a.unit in units.METERS}


def tagged(code, text):
    return {"extratags": [(code, "s", 0, text)]}


def per(unit, count):
    return {"resolution": (count, count), "resolutionunit": unit}


def imagej(text):
    return {"description": f"ImageJ=1.54\n{text}\n"}


PHILIPS = (
    '<DataObject><Attribute><Array><DataObject ObjectType="PixelDataRepresentation">'
    '<Attribute Name="DICOM_PIXEL_SPACING">"0.00025" "0.00025"</Attribute>'
    "</DataObject></Array></Attribute></DataObject>"
)
METASERIES = (
    '<MetaData><PlaneInfo><prop id="spatial-calibration-state" type="bool" value="{}"/>'
    '<prop id="spatial-calibration-x" type="float" value="0.65"/>'
    '<prop id="spatial-calibration-y" type="float" value="0.65"/>'
    '<prop id="spatial-calibration-units" type="string" value="um"/></PlaneInfo></MetaData>'
)
ZEISS = "AP_PIXEL_SIZE\r\nPixel Size = 5 nm\r\n"
SIZES = {
    "tags": (per(3, 20000), 0.5),
    "scan": (per(2, 600), 25400 / 600),
    **{f"{n} per inch": (per(2, n), None) for n in (1, 72, 96, 150)},
    **{f"{n} per cm": (per(3, n), None) for n in (1, 28, 28.3465, 37.8)},
    "imagej": (imagej("unit=nm") | per(1, 0.01), 0.1),
    "imagej escape": (imagej("unit=\\u00B5m") | per(1, 4), 0.25),
    "imagej angstrom": (imagej("unit=\\u212B") | per(1, 0.5), 2e-4),
    "imagej cm": (imagej("unit=micron") | per(3, 2000), 5),
    "imagej screen": (imagej("unit=inch") | per(2, 72), None),
    "imagej pixel": (imagej("unit=pixel") | per(1, 2), None),
    "fei": (tagged(34682, "[Scan]\nPixelWidth=2e-8\nPixelHeight=2e-8") | per(2, 600), 0.02),
    "fei without": (tagged(34682, "[Beam]\nHV=5") | per(2, 600), None),
    "zeiss": (tagged(34118, f"{ZEISS}AP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 9 nm"), 0.009),
    "zeiss by width": (tagged(34118, f"{ZEISS}AP_WIDTH\r\nWidth = 5.12 um"), 5.12 / 8),
    "zeiss unsure": (tagged(34118, ZEISS) | per(2, 600), None),
    "aperio": ({"description": "Aperio Image Library|MPP = 0.25"} | per(2, 600), 0.25),
    "philips": ({"description": PHILIPS, "software": "Philips DP v1.0"}, 0.25),
    "metaseries": ({"description": METASERIES.format("on"), "software": "MetaSeries"}, 0.65),
    "metaseries off": ({"description": METASERIES.format("off"), "software": "MetaSeries"}, None),
    "ndpi": ({"extratags": [(271, "s", 0, "Hamamatsu"), (65420, "I", 1, 1)]} | per(3, 40000), 0.25),
    "micro-manager": (tagged(51123, '{"PixelSizeUm": 5.23}') | per(3, 10000), 5.23),
    "uncalibrated": (tagged(51123, '{"PixelSizeUm": 0}') | per(3, 10000), None),
}


@pytest.mark.parametrize("kind", SIZES)
def test_a_pixel_size_is_true_or_absent(tif, kind):
    options, size = SIZES[kind]
    image = imported(plain(tif, PLANE, **options))
    assert micrometers(image) == pytest.approx({"y": size, "x": size} if size else {})
    assert size or image.scales[0] == (1, 1)


def test_lsm_positions_become_images(tmp_path):
    pixels = noise(2, 3, 6, 8, dtype="u2")
    tiff_files.lsm(tmp_path / "a.lsm", pixels, {"X": 2e-7, "Y": 2e-7, "Z": 1e-6})
    found = list(imported(tmp_path / "a.lsm").images.values())
    for image, stack in zip(found, pixels, strict=False):
        assert np.array_equal(image.levels[0][...], stack)
        assert micrometers(image) == {"z": 1, "y": 0.2, "x": 0.2}
    assert [micrometers(thumbnail) for thumbnail in found[2:]] == [{}, {}]


def test_stk(tmp_path):
    tiff_files.stk(tmp_path / "a.stk", pixels := noise(3, 6, 8, dtype="u2"))
    image = imported(tmp_path / "a.stk")
    assert np.array_equal(image.levels[0][...], pixels)
    assert micrometers(image) == {"z": 2, "y": 0.25, "x": 0.25}


def test_scanimage(tif):
    settings = {"hChannels.channelSave": "[1;2]", "hStackManager.framesPerSlice": 1}
    settings |= {"hStackManager.stackZStepSize": 5}
    settings |= {"hRoiManager.imagingFovUm": "[-8 -6;8 -6;8 6;-8 6]"}
    tiff_files.scanimage(tif, pixels := noise(6, 6, 8, dtype="i2"), settings)
    image = imported(tif)
    assert np.array_equal(image.levels[0][...], pixels.reshape(3, 2, 6, 8).swapaxes(0, 1))
    assert micrometers(image) == {"z": 5, "y": 2, "x": 2}


def test_qpi(tif):
    with tifffile.TiffWriter(tif) as writer:
        for name, color in ("DAPI", "0,0,255"), ("Opal 570", "255,255,0"):
            text = f"<QPI><Name>{name}</Name><Color>{color}</Color></QPI>"
            options = {"description": text, "software": "PerkinElmer-QPI", "metadata": None}
            writer.write(PLANE, **options, **per(3, 20000))
    image = imported(tif)
    assert [each[:2] for each in image.channels] == [("DAPI", "0000FF"), ("Opal 570", "FFFF00")]
    assert micrometers(image) == {"y": 0.5, "x": 0.5}


@pytest.mark.parametrize("files", [1, 3])
def test_micro_manager_positions(tmp_path, files):
    pixels = noise(2, 2, 2, 3, 6, 8, dtype="u2")
    summary = {"Channels": 2, "Slices": 2, "Frames": 2, "Positions": 3, "PixelSize_um": 0.5}
    summary |= {"z-step_um": -2, "ChNames": ["DAPI", "Cy5"], "ChColors": [-16776961, -65536]}
    for number in range(files):
        planes = {key: pixels[key] for key in np.ndindex(2, 2, 2, 3) if key[3] % files == number}
        tiff_files.micro_manager(tmp_path / f"a_MMStack_Pos{number}.ome.tif", planes, summary)
    found = imported(tmp_path).images
    assert [image.name for image in found.values()] == ["Pos0", "Pos1", "Pos2"]
    for p, image in enumerate(found.values()):
        assert np.array_equal(image.levels[0][...], pixels[:, :, :, p].transpose(2, 0, 1, 3, 4))
        assert (image.scales[0][2:], image.translations[0][3:]) == ((2, 0.5, 0.5), (-5, 100 * p))
        assert [each[:2] for each in image.channels] == [("DAPI", "0000FF"), ("Cy5", "FF0000")]
    if files > 1:
        (tmp_path / "a_MMStack_Pos1.ome.tif").unlink()
        with pytest.raises(pyshard.CorruptDataError, match="missing"):
            imported(tmp_path)


def test_a_stack_with_no_z_step_shrinks_its_planes(tif):
    metadata = {"axes": "ZYX", "PhysicalSizeX": 4, "PhysicalSizeY": 4}
    tifffile.imwrite(tif, noise(8, 260, 20), ome=True, metadata=metadata)
    assert imported(tif).levels[1].shape == (4, 130, 10)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("options", [{}, {"tile": (16, 16), "compression": "zlib"}])
def test_orientations_equal_pillows(tif, orientation, options):
    tag = [(274, "H", 1, orientation)]
    pixels, resolution = noise(21, 38, 3), {"resolution": (1e4, 2e4), "resolutionunit": 3}
    plain(tif, pixels, photometric="rgb", extratags=tag, **options, **resolution)
    image = imported(tif, chunks=8, shards=16)
    with PIL.Image.open(tif) as shown:
        assert np.array_equal(image.levels[0][...], np.moveaxis(np.asarray(shown), 2, 0))
    assert image.scales[0][1:] == ((1, 0.5) if orientation > 4 else (0.5, 1))


def indices(bits):
    values = np.random.default_rng(bits).integers(0, 2**bits, (6, 8))
    return values.astype({1: "?", 4: "u1", 8: "u1"}.get(bits, "u2"))


def with_palette(path, bits, table):
    """tifffile writes no short palettes, so the tags are put in afterwards."""
    tag = [(321, "H", table.size, table.ravel().astype("u2"))]
    plain(path, indices(bits), bitspersample=bits, extratags=tag)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags[262].overwrite(3)
        file.filehandle.seek(file.pages[0].tags[321].offset)
        file.filehandle.write((320).to_bytes(2, "little"))
    return path


@pytest.mark.parametrize(("bits", "scale"), [(1, 257), (4, 256), (8, 1), (8, None), (16, 257)])
def test_a_palette_is_applied(tif, bits, scale):
    table = np.random.default_rng(0).integers(0, 256 if scale else 65536, (3, 2**bits))
    image = imported(with_palette(tif, bits, table * (scale or 1)))
    assert np.array_equal(image.levels[0][...], table[:, indices(bits).astype(int)])
    assert [each.label for each in image.channels] == ["red", "green", "blue"]


def test_labels_keep_their_values_and_their_palette(tif):
    pixels, table = noise(300, 4) % 2 * 200, noise(3, 256, dtype="u2")
    plain(tif, pixels, photometric="palette", colormap=table * 257)
    image = imported(tif, method="mode")
    assert np.array_equal(image.levels[0][...], pixels)
    assert set(image.levels[1][...].flat) == {0, 200}
    assert image.attrs["palette"]["rgba"][200] == [*table[:, 200], 255]
    with pytest.raises(ValueError, match="method must be"):
        imported(tif, method="cubic")
    with pytest.raises(ValueError, match="for TIFF"):
        imported(image.levels[0], method="mode")


def test_a_map_of_classes_with_no_data(tif):
    pixels, table = noise(300, 4) % 3 * 100, noise(3, 256, dtype="u2") * 257
    image = imported(
        plain(tif, pixels, photometric="palette", colormap=table, **tagged(42113, "0"))
    )
    has_data = pixels.reshape(150, 2, 2, 2).any((1, 3))
    assert set(image.levels[1][...][has_data]) == {100, 200}


def test_imagejs_tables_colour_the_channels_and_leave_the_values(tif):
    ramp = np.arange(256, dtype="u1")
    green, magenta = np.outer([0, 1, 0], ramp), np.outer([1, 0, 1], ramp)
    tifffile.imwrite(tif, noise(6, 8), imagej=True, colormap=(green * 256).astype("u2"))
    image = imported(tif)
    assert np.array_equal(image.levels[0][...], noise(6, 8)) and image.channels[0].color == "00FF00"
    metadata = {"axes": "CYX", "LUTs": [magenta.astype("u1"), green.astype("u1")]}
    tifffile.imwrite(tif, noise(2, 6, 8), imagej=True, metadata=metadata | {"mode": "composite"})
    assert [each.color for each in imported(tif).channels] == ["FF00FF", "00FF00"]


@pytest.mark.parametrize("bits", [1, 4, 8, 12, 16])
def test_white_as_zero_is_inverted(tif, bits):
    image = imported(plain(tif, indices(bits), photometric="miniswhite", bitspersample=bits))
    assert np.array_equal(image.levels[0][...], 2**bits - 1 - indices(bits).astype(int))


@pytest.mark.parametrize("dtype", ["f4", "?"])
def test_values_that_cannot_be_inverted_are_shown_so(tif, dtype):
    tifffile.imwrite(tif, pixels := np.eye(8, dtype=dtype), photometric="miniswhite")
    image = imported(tif)
    assert np.array_equal(image.levels[0][...], pixels)
    assert np.array_equal(image.thumbnail()[..., 0], 255 - 255 * np.eye(8))


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_ycbcr_equals_pillows(tif, planar):
    pixels = noise(6, 8, 3)
    stored = pixels if planar == "contig" else np.moveaxis(pixels, 2, 0)
    plain(tif, stored, photometric="ycbcr", subsampling=(1, 1), planarconfig=planar)
    shown = PIL.Image.frombytes("YCbCr", (8, 6), pixels.tobytes()).convert("RGB")
    found = imported(tif, chunks=(1, 4, 4)).levels[0][...]
    assert np.abs(found - np.moveaxis(np.asarray(shown, int), 2, 0)).max() <= 1


@pytest.mark.parametrize("kind", ["unassalpha", "assocalpha"])
def test_alpha_is_no_colour(tif, kind):
    pixels = noise(6, 8, 4) // 5 * 5
    pixels[..., 3] = 51
    stored = pixels // ([5, 5, 5, 1] if kind == "assocalpha" else 1)
    image = imported(plain(tif, stored.astype("u1"), photometric="rgb", extrasamples=[kind]))
    assert np.array_equal(image.levels[0][...], np.moveaxis(pixels, 2, 0))
    assert np.array_equal(image.thumbnail(), pixels[..., :3])


@pytest.mark.parametrize(
    ("offset", "slope", "dtype"), [(-32768, 1, "i2"), (-33792, 1, "i4"), (0.5, 0.25, "f4")]
)
def test_imagejs_calibration(tif, offset, slope, dtype):
    tifffile.imwrite(tif, PLANE, imagej=True, metadata={"cf": 0, "c0": offset, "c1": slope})
    level = imported(tif).levels[0]
    assert level.dtype == dtype and np.array_equal(level[...], PLANE.astype(float) * slope + offset)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("dtype", "mark", "method"),
    [
        ("f4", "-9999", "mean"),
        ("f4", "-3.402823466e+38", "min"),
        ("f8", "nan", "mean"),
        ("i2", "-32768", "mean"),
        ("u1", "255", "max"),
    ],
)
def test_no_data_stays_out_of_the_pyramid(tif, tmp_path, dtype, mark, method):
    pixels, value = noise(301, 9, dtype=dtype), np.array(float(mark)).astype(dtype)
    missing = noise(301, 9, seed=1) < 150
    plain(tif, np.where(missing, value, pixels), **tagged(42113, mark))
    padded = np.pad(np.where(missing, np.nan, pixels), (0, 1), constant_values=np.nan)
    expected = getattr(np, f"nan{method}")(padded.reshape(151, 2, 5, 2), (1, 3))
    expected = np.where(np.isnan(expected), value, expected if "f" in dtype else expected.round())
    pyshard.convert(tif, tmp_path / "out", method=method)
    image = ome.open(tmp_path / "out", "r+")
    assert image.channels[0].window["start"] >= 1 and image.channels[0].window["end"] < 250
    for again in (lambda: None, image.build_pyramid, lambda: image.build_pyramid(region=np.s_[:])):
        again()
        np.testing.assert_allclose(read_zarr(str(tmp_path / "out/1")), expected, 1e-6)


def test_a_mean_of_real_values_is_never_the_mark(tif):
    pixels = np.tile(np.array([-1, 1], "i2"), (300, 2))
    assert imported(plain(tif, pixels, **tagged(42113, "0"))).levels[1][...].all()


@pytest.mark.parametrize("options", [{"ome": True}, {}])
def test_an_axis_that_ome_zarr_lacks_gives_images(tif, options):
    pixels = noise(3, 2, 6, 8)
    plain(tif, pixels, metadata={"axes": "HCYX"}, **options)
    with pytest.warns(UserWarning, match="no lifetime axis"):
        found = imported(tif).images.values()
    assert np.array_equal([image.levels[0][...] for image in found], pixels)


def test_a_guess_at_several_axes_is_told(tif):
    tifffile.imwrite(tif, noise(2, 5, 6, 8))
    with pytest.warns(UserWarning, match="become t and z"):
        imported(tif)


@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_pages_that_are_not_counted_are_kept(tif, kind):
    texts = {"ome": tiff_files.ome_xml(tiff_files.ome_image("<TiffData/>", z=2))}
    texts["imagej"] = "ImageJ=1.54\nimages=2\nslices=2\n"
    planes = [PLANE, PLANE + 1, PLANE + 2]
    with tifffile.TiffWriter(tif) as writer:
        for plane in planes:
            writer.write(plane, description=texts.pop(kind, None), metadata=None)
    with pytest.warns(UserWarning, match="does not count 1 of its pages"):
        first, rest = imported(tif).images.values()
    assert np.array_equal(first.levels[0][...], planes[:2])
    assert np.array_equal(rest.levels[0][...], planes[2])


def test_a_page_of_half_the_size_is_no_level_unless_it_says_so(tif):
    for subfiletype in (1, 0):
        plain(tif, noise(64, 64))
        plain(tif, noise(32, 32), append=True, subfiletype=subfiletype)
        plan = imported(tif, dry_run=True)
        assert ("(32, 32)" in plan, "does not count" in plan) == (not subfiletype,) * 2


def test_a_strip_that_decodes_short_is_not_padded_with_zeros(tif):
    strips = iter([zlib.compress(PLANE.tobytes()[:50])])
    tifffile.imwrite(tif, strips, shape=PLANE.shape, dtype="u2", compression="zlib")
    with pytest.raises(pyshard.CorruptDataError, match="a.tif.*strip"):
        pyshard.convert(tif, pyshard.MemoryStore())
