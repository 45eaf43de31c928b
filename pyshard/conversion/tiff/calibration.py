"""What a TIFF says of its pixels' size and its channels: in OME-XML, as ImageJ does, or in tags."""

from __future__ import annotations

import math
from typing import Any, NamedTuple
from xml.etree import ElementTree

_MICROMETERS = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}  # in each ResolutionUnit
_SCREEN_RESOLUTIONS = (1, 72, 96)  # per inch, which programs write when they know nothing
_RGB = [
    {"label": n, "color": c}
    for n, c in (("red", "FF0000"), ("green", "00FF00"), ("blue", "0000FF"))
]


class Calibration(NamedTuple):
    sizes: dict[str, tuple[float, str | None]]  # the step along each axis, and its unit
    channels: list[dict[str, str]]
    name: str | None = None


def _known(steps: dict[str, tuple[Any, str | None]]) -> dict[str, tuple[float, str | None]]:
    sizes = {}
    for axis, (step, unit) in steps.items():
        try:
            size = abs(float(step))
        except (TypeError, ValueError):
            continue
        if 0 < size < math.inf:
            sizes[axis] = size, unit
    return sizes


def _from_ome(image: ElementTree.Element) -> Calibration:
    pixels = image.find("{*}Pixels")
    if pixels is None:
        return Calibration({}, [])
    steps: dict[str, tuple[Any, str | None]] = {
        axis.lower(): (
            pixels.get(f"PhysicalSize{axis}"),
            pixels.get(f"PhysicalSize{axis}Unit", "µm"),
        )
        for axis in "XYZ"
    }
    steps["t"] = pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s")
    channels = []
    for each in pixels.findall("{*}Channel"):
        channel = {"label": name} if (name := each.get("Name") or each.get("Fluor")) else {}
        if (color := each.get("Color", "")).removeprefix("-").isdecimal():  # RGBA, signed
            channel["color"] = f"{int(color) >> 8 & 0xFFFFFF:06X}"
        channels.append(channel)
    return Calibration(_known(steps), channels, image.get("Name"))


def _resolutions(page: Any) -> dict[str, float]:
    """Pixels in one unit."""
    ratios = {axis: page.tags.valueof(f"{axis.upper()}Resolution") for axis in "xy"}
    return {axis: r[0] / r[1] for axis, r in ratios.items() if isinstance(r, tuple) and all(r)}


def _from_imagej(metadata: dict[str, Any], page: Any) -> Calibration:
    def unit(axis: str) -> str | None:
        name = str(metadata.get(f"{axis}unit", metadata.get("unit", ""))).replace("\\u00B5", "µ")
        return None if name.lower() in ("", "pixel", "pixels") else name

    steps: dict[str, tuple[Any, str | None]] = {
        axis: (1 / count, unit(axis)) for axis, count in _resolutions(page).items()
    }
    steps["z"] = metadata.get("spacing", 1), unit("z")
    steps["t"] = metadata.get("finterval"), str(metadata.get("tunit", "s"))
    labels, count = metadata.get("Labels"), metadata.get("channels", 1)
    labels = [labels] if isinstance(labels, str) else list(labels or ())
    # There is a label for each plane, and channels vary fastest. Those that repeat name them.
    names = labels[:count] if labels[count:] == labels[:-count] else []
    return Calibration(_known(steps), [{"label": str(name)} for name in names])


def _from_tags(page: Any) -> Calibration:
    unit, resolutions = int(page.tags.valueof("ResolutionUnit", 2)), _resolutions(page)
    if unit not in _MICROMETERS or (unit == 2 and resolutions.get("x") in _SCREEN_RESOLUTIONS):
        return Calibration({}, [])
    return Calibration(
        _known({a: (_MICROMETERS[unit] / n, "µm") for a, n in resolutions.items()}), []
    )


def read(file: Any) -> list[Calibration]:
    """One for each series."""
    images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image") if file.is_ome else []
    named = {image.get("Name"): image for image in images}
    found = []
    for number, series in enumerate(file.series):
        page = series.keyframe
        image = images[number] if len(images) == len(file.series) else named.get(series.name)
        if image is not None:
            own = _from_ome(image)
        elif file.is_imagej:
            own = _from_imagej(file.imagej_metadata or {}, page)
        else:
            own = _from_tags(page)
        is_rgb = page.samplesperpixel == 3 and int(page.photometric) in (2, 6)
        found.append(own._replace(channels=_RGB) if is_rgb and len(own.channels) < 2 else own)
    return found
