"""TIFF files as tifffile and Pillow write them."""

import os
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
import tifffile
from failures import noise
from peers import read_tensorstore, read_zarr

import pyshard
from pyshard import ome
from pyshard.cli import main


def names(image):
    return "".join(axis.name for axis in image.axes)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"bigtiff": True, "compression": "zlib", "predictor": True, "rowsperstrip": 7},
        {"tile": (16, 32), "compression": "zstd"},
        {"compression": "lzw"},
    ],
)
@pytest.mark.parametrize("axes", ["YX", "ZYX", "CYX", "ZCYX", "CZYX", "ZTCYX", "TCZYX"])
def test_axes_go_into_ome_order(tmp_path, axes, options):
    pixels = noise(*(2, 5, 6, 37, 41)[-len(axes) :], dtype="u2")
    tifffile.imwrite(tmp_path / "a.ome.tif", pixels, metadata={"axes": axes}, **options)
    image = pyshard.convert(tmp_path / "a.ome.tif", tmp_path / "out", 8, 16, verify=True)
    order = [axes.index(name) for name in "TCZYX" if name in axes]
    assert names(image) == "".join(axes[dim] for dim in order).lower()
    for read in (read_zarr, read_tensorstore):
        assert np.array_equal(read(str(tmp_path / "out/0")), pixels.transpose(order))


@pytest.mark.parametrize("axes", ["XYZ", "YXC", "YXS", "SYX", "TYXZ"])
def test_axes_in_any_order(tmp_path, axes):
    pixels = noise(*[{"S": 3, "X": 9, "Y": 8}.get(name, 5) for name in axes])
    tifffile.imwrite(tmp_path / "a.tif", pixels, metadata={"axes": axes})
    image = pyshard.convert(tmp_path / "a.tif", pyshard.MemoryStore())
    order = [axes.index(name) for name in "TCSZYX" if name in axes]
    assert np.array_equal(image.levels[0][...], pixels.transpose(order))


def test_ome_xml_gives_scales_units_and_channels(tmp_path):
    metadata = {
        **{"axes": "TCYX", "PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.25},
        **{"TimeIncrement": 30, "TimeIncrementUnit": "ms", "Name": "cells"},
        "Channel": {"Name": ["DAPI", "GFP µ"], "Color": [65535, -16776961]},
    }
    pixels = noise(3, 2, 600, 520, dtype="u1")
    tifffile.imwrite(tmp_path / "a.ome.tif", pixels, metadata=metadata)
    pyshard.convert(tmp_path / "a.ome.tif", tmp_path / "out")
    image = ome.open(tmp_path / "out")
    assert (image.name, image.scales[0]) == ("cells", (30, 1, 0.25, 250))
    assert [axis.unit for axis in image.axes] == ["millisecond", None, "micrometer", "nanometer"]
    assert [(c.label, c.color) for c in image.channels] == [("DAPI", "0000FF"), ("GFP µ", "FF0000")]
    assert [level.shape[2:] for level in image.levels] == [(600, 520), (300, 260), (150, 130)]
    means = pixels.reshape(3, 2, 300, 2, 260, 2).mean((3, 5))
    assert np.abs(image.levels[1][...] - means).max() <= 0.5


@pytest.mark.parametrize("truncate", [False, True])  # past 4 GB, ImageJ describes one page only
def test_an_imagej_hyperstack(tmp_path, truncate):
    pixels = noise(4, 2, 20, 30, dtype="u2")
    metadata = {"axes": "ZCYX", "spacing": 3.5, "unit": "micron", "Labels": ["a", "b"] * 4}
    tifffile.imwrite(
        tmp_path / "a.TIF",
        pixels,
        imagej=True,
        resolution=(4, 2),
        metadata=metadata,
        truncate=truncate,
        byteorder=">",
    )
    image = pyshard.convert(tmp_path / "a.TIF", tmp_path / "out")
    assert (names(image), image.scales[0]) == ("czyx", (1, 3.5, 0.5, 0.25))
    assert [axis.unit for axis in image.axes] == [None, *["micrometer"] * 3]
    assert [channel.label for channel in image.channels] == ["a", "b"]
    assert np.array_equal(image.levels[0][...], pixels.swapaxes(0, 1))


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "packbits"])
def test_pillows_colour_pages(tmp_path, compression):
    pixels = noise(4, 20, 30, 3, dtype="u1")
    first, *rest = map(PIL.Image.fromarray, pixels)
    first.save(tmp_path / "a.tiff", save_all=True, append_images=rest, compression=compression)
    image = pyshard.convert(tmp_path / "a.tiff", tmp_path / "out", {"c": 1, "x": 16})
    assert (names(image), image.levels[0].chunks[::3]) == ("czyx", (1, 16))
    assert [channel.label for channel in image.channels] == ["red", "green", "blue"]
    assert np.array_equal(image.levels[0][...], pixels.transpose(3, 0, 1, 2))


@pytest.mark.parametrize("is_ome", [False, True])
def test_every_series_is_converted(tmp_path, is_ome):
    series = [noise(5, 20, 30, dtype="u2"), noise(17, 9, dtype="f4")]
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=is_ome) as writer:
        for pixels in series:
            writer.write(pixels)
    for overwrite in (False, True):
        pyshard.convert(tmp_path / "a.tif", tmp_path / "out", verify=True, overwrite=overwrite)
        found = ome.open(tmp_path / "out").images.values()
        for image, pixels in zip(found, series, strict=True):
            assert np.array_equal(image.levels[0][...], pixels)


@pytest.fixture
def planes(tmp_path):
    (folder := tmp_path / "planes").mkdir()
    for z, plane in enumerate(noise(12, 20, 30, dtype="u2")):
        tifffile.imwrite(folder / f"z{z}.{['tif', 'TIF', 'Tiff'][z % 3]}", plane)
    for stray in ("Thumbs.db", "._z0.tif", ".DS_Store", "notes.txt"):
        (folder / stray).write_text("stray")
    return folder


def test_a_folder_is_sorted_naturally(planes, tmp_path, capsys):
    assert main(["convert", str(planes), str(tmp_path / "out"), "--dry-run"]) == 0
    assert "(12, 20, 30) uint16" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()
    assert main(["convert", str(planes), str(tmp_path / "out"), "--verify"]) == 0
    image = ome.open(tmp_path / "out")
    assert names(image) == "zyx"
    assert np.array_equal(image.levels[0][...], noise(12, 20, 30, dtype="u2"))
    with pytest.raises(pyshard.ExistsError):
        pyshard.convert(planes, tmp_path / "out")
    with pytest.raises(pyshard.ExistsError):
        pyshard.convert(planes, planes, overwrite=True)


def spoil(path, how):
    if how == "shape":
        tifffile.imwrite(path, noise(30, 20, dtype="u2"))
    elif how == "type":
        tifffile.imwrite(path, noise(20, 30, dtype="i2"))
    elif how == "garbled":
        tifffile.imwrite(path, noise(20, 30, dtype="u2"), compression="zlib")
        with tifffile.TiffFile(path) as file:
            (start,) = file.pages[0].dataoffsets
        raw = path.read_bytes()
        path.write_bytes(raw[: start + 20] + bytes(20) + raw[start + 40 :])
    else:
        os.truncate(path, how)


@pytest.mark.parametrize("how", ["shape", "type", "garbled", 0, 5, 60, 1000])
def test_a_bad_plane_is_named_and_nothing_is_published(planes, tmp_path, how):
    spoil(planes / "z9.tif", how)
    with pytest.raises(pyshard.CorruptDataError, match=r"z9\.tif"):
        pyshard.convert(planes, tmp_path / "out")
    if how != "garbled":  # which only decoding finds
        assert not (tmp_path / "out").exists()
        return
    with pytest.raises(pyshard.MetadataError, match="unfinished"):
        ome.open(tmp_path / "out")
    tifffile.imwrite(planes / "z9.tif", noise(12, 20, 30, dtype="u2")[9])
    image = pyshard.convert(planes, tmp_path / "out", resume=True)
    assert np.array_equal(image.levels[0][...], noise(12, 20, 30, dtype="u2"))


@pytest.mark.parametrize("options", [{}, {"ome": True}, {"imagej": True}, {"metadata": None}])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_truncated_stack_is_never_taken_for_a_shorter_one(tmp_path, options, compression):
    path, pixels = tmp_path / "a.tif", noise(6, 20, 30, dtype="u2")
    tifffile.imwrite(path, pixels, compression=compression, **options)
    for size in range(path.stat().st_size - 1, 0, -211):
        os.truncate(path, size)
        try:
            image = pyshard.convert(path, pyshard.MemoryStore())
        except pyshard.CorruptDataError as error:
            assert "a.tif" in str(error)
        else:  # only what followed the pixels is gone
            assert np.array_equal(image.levels[0][...], pixels)


def test_an_ome_tiff_that_spans_files(tmp_path):
    (folder := tmp_path / "set").mkdir()
    pixels = noise(2, 3, 20, 30, dtype="u2")
    parts = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="3">'
        f'<UUID FileName="c{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
    )
    for c in range(2):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{c}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint16" '
            'DimensionOrder="XYZCT" SizeX="30" SizeY="20" SizeZ="3" SizeC="2" SizeT="1">'
            f"{parts}</Pixels></Image></OME>"
        )
        tifffile.imwrite(
            folder / f"c{c}.ome.tif",
            pixels[c],
            description=xml,
            metadata=None,
            photometric="minisblack",
        )
    for source in (folder, folder / "c1.ome.tif"):
        image = pyshard.convert(source, pyshard.MemoryStore())
        assert names(image) == "czyx"
        assert np.array_equal(image.levels[0][...], pixels)
    (folder / "c1.ome.tif").unlink()
    with pytest.raises(pyshard.CorruptDataError, match="missing"):
        pyshard.convert(folder, pyshard.MemoryStore())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_stack_larger_than_the_memory(tmp_path):
    plane = noise(1024, 1024, dtype="u2")
    planes = (plane + z for z in range(192))
    tifffile.imwrite(tmp_path / "a.tif", planes, shape=(192, 1024, 1024), dtype="u2")
    script = """if True:
        import re, pyshard, pyshard.conversion.tiff.images, tifffile
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        before = peak()
        pyshard.convert("a.tif", "out", memory="64MiB")
        print(peak() - before >> 10)
    """
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) < 64 * 1.15
    assert np.array_equal(ome.open(tmp_path / "out").levels[0][191], plane + 191)


def test_without_tifffile_the_message_says_what_to_install(planes, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tifffile", None)
    with pytest.raises(pyshard.UnsupportedError, match="'tiff' extra"):
        pyshard.convert(planes, tmp_path / "out")
