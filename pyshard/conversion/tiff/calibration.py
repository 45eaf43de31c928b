"""What a TIFF says of its pixels' size, its place and its channels, in each maker's way.

Only tifffile's `*_metadata` is used, since its older releases make no coordinates of that.
"""

from __future__ import annotations

import contextlib
import math
import re
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from pyshard.conversion.tiff.values import colour_of
from pyshard.errors import require
from pyshard.format.documents import Document
from pyshard.ome.spec import units

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

Quantities = Mapping[str, tuple[float, str]]  # by axis: a number, and its unit as OME-Zarr has it
NOTHING: Quantities = types.MappingProxyType({})
MICROMETER = "micrometer"
_MICROMETERS = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}  # in each ResolutionUnit
_SCREENS = (72, 75, 96, 100, 120, 144, 150, 192)  # per inch: programs write them for no reason
_COARSEST_SCAN = 200  # per inch
_ROUNDED_SCREENS = (1, 28, 37, 38)  # per centimeter
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, SyntaxError)


class Calibration(NamedTuple):
    sizes: Quantities = NOTHING  # the step along each axis
    origin: Quantities = NOTHING  # where the stage was
    channels: Sequence[Document] = ()
    name: str | None = None


def places(**given: tuple[object, object]) -> Quantities:
    """Returns those that are a number with a unit of length or, for t, of time."""
    found = {}
    for axis, (value, name) in given.items():
        unit = units.spelled(str(name)) or ""
        with contextlib.suppress(TypeError, ValueError):
            number = float(value)  # type: ignore[arg-type]
            if math.isfinite(number) and unit in (units.SECONDS if axis == "t" else units.METERS):
                found[axis] = number, unit
    return found


def sizes(**given: tuple[object, object]) -> Quantities:
    return {axis: (abs(n), unit) for axis, (n, unit) in places(**given).items() if n}


def _micrometers(factor: float = 1, **given: Any) -> Quantities:
    found = sizes(**{axis: (value, MICROMETER) for axis, value in given.items()})
    return {axis: (float(f"{n * factor:.12g}"), unit) for axis, (n, unit) in found.items()}


def _labelled(names: Iterable[object]) -> list[Document]:
    return [{"label": str(name)} if name else {} for name in names]


def _resolutions(page: TiffPage) -> dict[str, float]:
    """Pixels in one unit."""
    ratios = {axis: page.tags.valueof(f"{axis.upper()}Resolution") for axis in "xy"}
    return {axis: r[0] / r[1] for axis, r in ratios.items() if isinstance(r, tuple) and all(r)}


def from_tags(page: TiffPage) -> Calibration:
    """A camera's resolution is that of a print."""
    unit, counts = int(page.tags.valueof("ResolutionUnit", 2)), _resolutions(page)
    exif = page.tags.valueof("ExifTag")
    if unit not in _MICROMETERS or len(counts) < 2:
        return Calibration()
    per_inch = counts["x"] * 25400 / _MICROMETERS[unit]
    if (
        any(math.isclose(per_inch, each, rel_tol=2e-3) for each in _SCREENS)
        or (unit == 3 and counts["x"] in _ROUNDED_SCREENS)
        or (unit == 2 and counts["x"] < _COARSEST_SCAN)
        or (unit == 2 and isinstance(exif, dict) and "ExposureTime" in exif)
    ):
        return Calibration()
    return Calibration(_micrometers(**{a: _MICROMETERS[unit] / n for a, n in counts.items()}))


def _imagej_sizes(metadata: Mapping[str, Any], page: TiffPage) -> Quantities:
    def unit(axis: str) -> str:
        name = str(metadata.get(f"{axis}unit", metadata.get("unit", "")))
        return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda found: chr(int(found[1], 16)), name)

    counts, tagged = _resolutions(page), page.tags.valueof("ResolutionUnit", 1)
    plane = sizes(**{axis: (1 / count, unit(axis)) for axis, count in counts.items()})
    if tagged in _MICROMETERS and (plane or not unit("x")):
        # Tags with a unit of their own count in that: Micro-Manager's are per centimeter.
        plane = from_tags(page).sizes
    interval = metadata.get("finterval"), metadata.get("tunit", "s")
    return {**plane, **sizes(z=(metadata.get("spacing"), unit("z")), t=interval)}


def _imagej(file: TiffFile, page: TiffPage) -> Calibration:
    metadata = file.imagej_metadata or {}
    labels, count = metadata.get("Labels"), metadata.get("channels", 1)
    labels = [labels] if isinstance(labels, str) else list(labels or ())
    # There is a label for each plane, and channels vary fastest. Those that repeat name them.
    # That of a lone plane is the name of a slice or a file.
    is_repeated = len(labels) > 1 and labels[count:] == labels[:-count]
    channels = _labelled(labels[:count] if is_repeated else [])
    tables = np.reshape(metadata.get("LUTs", ()), (-1, 3, 256))
    if len(tables) == count:
        colours = [{"color": each} if (each := colour_of(table)) else {} for table in tables]
        channels = [a | b for a, b in zip(channels or [{}] * count, colours, strict=False)]
    return Calibration(_imagej_sizes(metadata, page), {}, channels)


def _micro_manager(file: TiffFile, page: TiffPage) -> Calibration:
    """A size of 0 says that the objective is not calibrated, whatever the tags have."""
    own = page.tags.valueof(51123)
    own = own if isinstance(own, dict) else {}
    summary = (file.micromanager_metadata or {}).get("Summary") or own.get("Summary") or {}
    found = dict((_imagej(file, page) if file.is_imagej else from_tags(page)).sizes)
    if (size := own.get("PixelSizeUm", summary.get("PixelSize_um"))) is not None:
        found = dict(_micrometers(x=size, y=size))
    found |= sizes(z=(summary.get("z-step_um"), MICROMETER), t=(summary.get("Interval_ms"), "ms"))
    channels = _labelled(summary.get("ChNames") or ())
    for channel, argb in zip(channels, summary.get("ChColors") or (), strict=False):
        channel["color"] = f"{int(argb) & 0xFFFFFF:06X}"
    if len(file.pages) == 1 and isinstance(name := own.get("Channel"), str):
        channels = [each for each in channels if each.get("label") == name] or _labelled([name])
    origin = places(**{a: (own.get(f"{a.upper()}PositionUm"), MICROMETER) for a in "xyz"})
    name = own.get("PositionName")
    return Calibration(found, origin, channels, str(name) if name else None)


def _lsm(file: TiffFile, page: TiffPage) -> Calibration:
    own = file.lsm_metadata or {}
    found = _micrometers(1e6, **{axis: own[f"VoxelSize{axis.upper()}"] for axis in "xyz"})
    shown = own.get("ChannelColors") or {}
    channels = _labelled(shown.get("ColorNames", ()))
    for channel, rgba in zip(channels, shown.get("Colors", ()), strict=False):
        channel["color"] = bytes(rgba[:3]).hex().upper()
    return Calibration({**found, **sizes(t=(own.get("TimeIntervall"), "s"))}, {}, channels)


def _stk(file: TiffFile, page: TiffPage) -> Calibration:
    own = file.stk_metadata or {}
    if not own.get("SpatialCalibration"):
        return Calibration()
    unit, steps = own.get("CalibrationUnits"), set(np.ravel(own.get("ZDistance", ())).tolist())
    depth = steps.pop() if len(steps) == 1 else None
    found = sizes(x=(own["XCalibration"], unit), y=(own["YCalibration"], unit), z=(depth, unit))
    return Calibration(found)


def _metaseries(file: TiffFile, page: TiffPage) -> Calibration:
    own = (file.metaseries_metadata or {})["PlaneInfo"]
    unit = own.get("spatial-calibration-units") if own.get("spatial-calibration-state") else None
    return Calibration(
        sizes(**{axis: (own.get(f"spatial-calibration-{axis}"), unit) for axis in "xy"}),
        places(**{axis: (own.get(f"stage-position-{axis}"), MICROMETER) for axis in "xy"}),
        _labelled([own.get("_IllumSetting_")]),
    )


def _fei(file: TiffFile, page: TiffPage) -> Calibration:
    scan = (file.fei_metadata or {})["Scan"]
    return Calibration(_micrometers(1e6, x=scan["PixelWidth"], y=scan["PixelHeight"]))


def _zeiss_sem(file: TiffFile, page: TiffPage) -> Calibration:
    """The plain pixel size is that of a picture 1024 pixels wide, if the field's width agrees."""
    own = file.sem_metadata or {}
    _, size, unit = own.get("ap_image_pixel_size") or own["ap_pixel_size"]
    if "ap_image_pixel_size" not in own and page.imagewidth != 1024:
        _, width, of_width = own["ap_width"]
        is_sure = math.isclose(width * units.ratio(of_width, unit), 1024 * size, rel_tol=0.01)
        size = size * 1024 / page.imagewidth if is_sure else None
    return Calibration(sizes(x=(size, unit), y=(size, unit)))


def _fluoview(file: TiffFile, page: TiffPage) -> Calibration:
    dimensions = (file.fluoview_metadata or {})["Dimensions"]
    steps = {str(name).lower(): (step, unit) for name, _, _, step, unit in dimensions}
    return Calibration(sizes(**{axis: steps[axis] for axis in "xyzt" if axis in steps}))


def _olympus(file: TiffFile, page: TiffPage) -> Calibration:
    own = page.tags.valueof(33560)
    return Calibration(_micrometers(1e6, x=own["pixelsizex"], y=own["pixelsizey"]))


def _scanimage(file: TiffFile, page: TiffPage) -> Calibration:
    own = (file.scanimage_metadata or {})["FrameData"]
    step = own.get("SI.hStackManager.actualStackZStepSize")
    found = dict(_micrometers(z=step or own.get("SI.hStackManager.stackZStepSize")))
    period = own.get("SI.hRoiManager.scanFramePeriod", 0)
    found |= sizes(t=(period * own.get("SI.hScan2D.logAverageFactor", 1), "s"))
    corners = own.get("SI.hRoiManager.imagingFovUm")
    if corners and not own.get("SI.hRoiManager.mroiEnable"):
        x, y = math.dist(corners[0], corners[1]), math.dist(corners[0], corners[3])
        found |= _micrometers(x=x / page.imagewidth, y=y / page.imagelength)
    return Calibration(found)


def _aperio(file: TiffFile, page: TiffPage) -> Calibration:
    parse = require("tifffile", "tiff", "reading TIFF").tifffile.svs_description_metadata
    size = parse(page.description)["MPP"]
    return Calibration(_micrometers(x=size, y=size))


def _philips(file: TiffFile, page: TiffPage) -> Calibration:
    path = './/*[@ObjectType="PixelDataRepresentation"]/*[@Name="DICOM_PIXEL_SPACING"]'
    text = ElementTree.fromstring(file.philips_metadata or "").findtext(path, "")
    y, x = text.replace('"', "").split()
    return Calibration(_micrometers(1e3, x=x, y=y))


def _qpi(file: TiffFile, page: TiffPage) -> Calibration:
    """Each channel's page has its own description."""
    same = [each.aspage() for each in file.pages if each.shape == page.shape]
    roots = [ElementTree.fromstring(each.description or "<none/>") for each in same]
    channels = _labelled(root.findtext("Name") for root in roots)
    for channel, root in zip(channels, roots, strict=True):
        if color := root.findtext("Color"):
            channel["color"] = bytes(map(int, color.split(",")[:3])).hex().upper()
    size = roots[0].findtext(".//PixelSizeMicrons")
    return Calibration(_micrometers(x=size, y=size) or from_tags(page).sizes, {}, channels)


def _ventana(file: TiffFile, page: TiffPage) -> Calibration:
    (size,) = re.findall(rb'\sScanRes="([^"]*)"', page.tags.valueof(700))[:1]
    return Calibration(_micrometers(x=size, y=size))


def _geotiff(file: TiffFile, page: TiffPage) -> Calibration:
    """Degrees are no length."""
    own = file.geotiff_metadata or {}
    unit = {9001: "meter", 9002: "foot"}[int(own["ProjLinearUnitsGeoKey"])]
    x, y, *_ = own["ModelPixelScale"]
    return Calibration(sizes(x=(x, unit), y=(y, unit)))


def _unknown(file: TiffFile, page: TiffPage) -> Calibration:
    return Calibration()


# By tifffile's flag. Resolution tags do not stand in for a size that such a file lacks.
_MAKERS: dict[str, Callable[[TiffFile, TiffPage], Calibration]] = {
    "micromanager": _micro_manager,
    "imagej": _imagej,
    "lsm": _lsm,
    "metaseries": _metaseries,
    "stk": _stk,
    "fei": _fei,
    "sem": _zeiss_sem,
    "fluoview": _fluoview,
    "sis": _olympus,
    "scanimage": _scanimage,
    "svs": _aperio,
    "philips": _philips,
    "qpi": _qpi,
    "bif": _ventana,
    "geotiff": _geotiff,
    "tvips": _unknown,
}


def read(file: TiffFile, page: TiffPage, is_main: bool) -> Calibration:
    """`page` is an image's first. A maker's numbers are not those of a label or a thumbnail."""
    first = file.pages.first
    read = next(
        (
            _MAKERS[flag]
            for flag in _MAKERS
            if any(getattr(each, f"is_{flag}") for each in (first, page))
        ),
        None,
    )
    with contextlib.suppress(*_MALFORMED):
        if read is None:
            return from_tags(page)
        if is_main or read is _olympus:  # whose first page may be the thumbnail
            return read(file, page)
    return Calibration()
