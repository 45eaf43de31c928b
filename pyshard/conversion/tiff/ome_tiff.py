"""OME-TIFF: images whose XML says which page of which file each plane is.

tifffile can follow the XML too. But it passes over planes and images that it cannot find, does not
say which image a series is, and keeps every file's copy of the XML in memory.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from pyshard.conversion.tiff import calibration, pages
from pyshard.conversion.tiff.calibration import Calibration
from pyshard.conversion.tiff.files import COMPANION, FileVersions, beside
from pyshard.conversion.tiff.pages import Catalogue, Page
from pyshard.conversion.tiff.series import Dataset, Series
from pyshard.errors import CorruptDataError, LimitError, MetadataError, require
from pyshard.format.documents import Document
from pyshard.ome.spec import ome_xml
from pyshard.stores.scratch import named_errors

if TYPE_CHECKING:
    from tifffile import TiffFile

CROSS_CHECKED_BYTES = 64 << 20  # of XML, in all the files of a set

_ROOT = re.compile(r"<(?:\w+:)?OME[\s>][^>]*")
_BARE_AMPERSAND = re.compile(r"(<!\[CDATA\[.*?\]\]>)|&(?!(?:amp|lt|gt|quot|apos|#\w+);)", re.DOTALL)
_PIXELS_ELSEWHERE = ("TiffData", "BinData", "MetadataOnly")
_MODULO = {"angle": "A", "phase": "P", "tile": "R", "lifetime": "H", "lambda": "E"}


def xml_of(file: TiffFile) -> str | None:
    """Also XML that is cut off, which must not pass for a plain TIFF's description."""
    text = file.pages.first.description.lstrip("\ufeff \t\r\n")
    return text if text.startswith("<") and _ROOT.search(text, 0, 1 << 16) else None


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except (MetadataError, LimitError, CorruptDataError):
        raise
    except (ValueError, LookupError, ArithmeticError, SyntaxError) as error:
        raise MetadataError(f"{path}: its OME-XML cannot be followed: {error!s:.200}") from None


def _parse(text: str) -> Element:
    """Some writers do not escape the & of a name such as "H & E"."""
    text = re.sub(r"^<\?xml.*?\?>", "", text).rstrip("\0")
    text = _BARE_AMPERSAND.sub(lambda found: found[1] or "&amp;", text)
    return ElementTree.fromstring(ome_xml.parse(text.encode()).text)


def companion_text(path: str) -> str:
    with named_errors(path), open(path, "rb") as file:
        raw = file.read(min(os.path.getsize(path), ome_xml.MAX_XML_BYTES))
    with _naming(path):
        return ome_xml.parse(raw).text


def _root_of(path: str, text: str, files: FileVersions) -> tuple[str, str, Element]:
    """Returns the file that has the layout, and its XML. A BinaryOnly file leaves it to another."""
    with _naming(path):
        root = _parse(text)
        if (pointer := root.find("{*}BinaryOnly")) is None:
            return path, text, root
        other = beside(path, pointer.attrib["MetadataFile"])
    files.add([other])
    if not os.path.isfile(other):
        raise CorruptDataError(f"{path}: its companion file {other}, with the OME-XML, is missing")
    if other.lower().endswith((".ome", ".xml")):
        text = companion_text(other)
    else:
        with pages.open_file(other) as file:
            text = xml_of(file) or ""
    with _naming(other):
        return other, text, _parse(text)


class _Run(NamedTuple):
    """A TiffData: planes of an image that are consecutive pages of a file."""

    planes: list[Page | None]  # all of the image's
    start: int
    first_page: int
    length: int | None  # None for as many as there are
    uuid: str | None


def _calibration(image: Element, pixels: Element) -> Calibration:
    def told(element: Element, name: str, unit: str) -> tuple[str | None, str]:
        return element.get(name), element.get(f"{name}Unit", unit)

    steps = {axis: told(pixels, f"PhysicalSize{axis.upper()}", "µm") for axis in "xyz"}
    origin = dict[str, tuple[float, str]]()
    is_first = (
        p for p in pixels.iterfind("{*}Plane") if p.get("TheZ", "0") == p.get("TheT", "0") == "0"
    )
    for element, prefix in (image.find("{*}StageLabel"), ""), (next(is_first, None), "Position"):
        if element is not None:  # with no unit, a position is in the stage's own steps
            origin |= calibration.places(
                **{a: told(element, prefix + a.upper(), "") for a in "xyz"}
            )
    channels: list[Document] = []
    for each in pixels.iterfind("{*}Channel"):
        channel = {"label": name} if (name := each.get("Name") or each.get("Fluor")) else {}
        if (color := each.get("Color", "")).removeprefix("-").isdecimal():  # RGBA, signed
            channel["color"] = f"{int(color) >> 8 & 0xFFFFFF:06X}"
        channels.append(channel)
    found = calibration.sizes(**steps, t=told(pixels, "TimeIncrement", "s"))
    return Calibration(found, origin, channels, image.get("Name"))


class _Image:
    """One Image of the XML, whose planes are found file by file."""

    def __init__(self, element: Element, pixels: Element, path: str) -> None:
        self.element, self._pixels, self._path = element, pixels, path
        channel = pixels.find("{*}Channel")
        self._samples = 1 if channel is None else int(channel.get("SamplesPerPixel", 1))
        self._letters = pixels.attrib["DimensionOrder"][:1:-1]
        lengths = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in "ZCT"}
        lengths["C"] = -(-lengths["C"] // self._samples)
        self._lengths = [lengths[axis] for axis in self._letters]
        if sorted(self._letters) != [*"CTZ"] or min(self._lengths) < 1:
            raise ValueError("an image has no valid DimensionOrder and sizes")
        self.count = math.prod(self._lengths)
        self.planes: list[Page | None] = []

    def runs(self) -> Iterator[tuple[str | None, _Run]]:
        """Yields each with the name of its file."""
        self.planes += [None] * self.count
        for data in self._pixels.iterfind("{*}TiffData"):
            first = [int(data.get(f"First{axis}", 0)) for axis in self._letters]
            start, number = int(np.ravel_multi_index(first, self._lengths)), int(data.get("IFD", 0))
            count = data.get("PlaneCount", data.get("NumPlanes", 1 if "IFD" in data.attrib else 0))
            link = data.find("{*}UUID")
            name, uuid = (None, None) if link is None else (link.get("FileName"), link.text)
            yield name, _Run(self.planes, start, number, int(count) or None, _plain(uuid))

    def _grid(self, modulos: dict[str | None, Element]) -> list[tuple[int, str]]:
        """An annotation may say that an axis has another folded into it."""
        grid = list(zip(self._lengths, self._letters, strict=True))
        named = (each.get("ID") for each in self.element.iterfind(".//{*}AnnotationRef"))
        for along in (each for name in named if name in modulos for each in modulos[name].iter()):
            if along.tag[:-1].endswith("ModuloAlong"):
                count = len(along.findall("{*}Label"))
                if "Start" in along.attrib:
                    span = float(along.attrib["End"]) - float(along.attrib["Start"])
                    count = round(span / float(along.get("Step", 1))) + 1
                at = [letter for _, letter in grid].index(axis := along.tag[-1])
                if count < 1 or grid[at][0] % count:
                    raise ValueError(f"{count} steps of its modulo do not divide its {axis} axis")
                letter = _MODULO.get(along.get("Type", "").lower(), "?")
                grid[at : at + 1] = (grid[at][0] // count, axis), (count, letter)
        return grid

    def series(self, modulos: dict[str | None, Element]) -> Series:
        stored, at = list(filter(None, self.planes)), self._letters.index("C")
        samples = stored[0].coding.shape[0] if stored else 1
        if samples == self._lengths[at] and samples * len(stored) == self.count:
            self._lengths[at] = 1  # the XML lists the samples of colour pages as channels
        elif None in self.planes:
            index = np.unravel_index(self.planes.index(None), self._lengths)
            plane = ", ".join(f"{a.lower()}={n}" for a, n in zip(self._letters, index, strict=True))
            raise CorruptDataError(
                f"{self._path}: some planes of {self.element.get('ID')} are missing: its OME-XML "
                f"has no page for {plane}"
            )
        own = _calibration(self.element, self._pixels)
        found = Series.of(stored, self._grid(modulos), own)
        told = tuple(int(self._pixels.attrib[f"Size{axis}"]) for axis in "YX")
        if told != (shape := found.first.coding.shape[2:]):
            raise ValueError(f"it has planes of {told}, but {found.first.path} has {shape}")
        return found


def _plain(uuid: str | None) -> str | None:
    return (uuid or "").strip().lower() or None


def _runs_by_file(images: list[_Image], path: str, uuid: str | None) -> dict[str, list[_Run]]:
    """A file that was renamed still knows itself by its UUID."""
    by_name: dict[tuple[str | None, str | None], list[_Run]] = {}
    for image in images:
        for name, run in image.runs():
            by_name.setdefault((name, run.uuid), []).append(run)
    found: dict[str, list[_Run]] = {}
    for (name, listed), runs in by_name.items():
        is_own = listed == uuid is not None
        if name is None and not is_own and listed is not None:
            raise ValueError(f"it gives no FileName for {listed}")
        other = path if name is None or (is_own and len(by_name) == 1) else beside(path, name)
        found.setdefault(path if is_own and not os.path.exists(other) else other, []).extend(runs)
    return found


def _find_planes(file: TiffFile, runs: list[_Run], catalogue: Catalogue) -> set[int]:
    """Returns the numbers of the pages that are planes."""
    used, stored, path, listed = set[int](), len(file.pages), file.filehandle.path, 0
    for planes, start, first, count, _ in runs:
        count = min(stored - first if count is None else count, len(planes) - start)
        pages.check_plane_count(listed := listed + count, path)
        if first < 0 or first + count > stored:
            raise CorruptDataError(
                f"{path}: some of its planes are missing: its OME-XML needs "
                f"{first + count} pages, and it has {stored}"
            )
        for offset in range(count):
            if (old := planes[start + offset]) is None:
                planes[start + offset] = catalogue.page(file.pages[first + offset], {}, True)
            elif (old.path, old.number) != (path, first + offset):
                raise MetadataError(f"{path}: its OME-XML gives two pages for one plane")
            used.add(first + offset)
    return used


def _check_identity(file: TiffFile, runs: list[_Run], root_uuid: str | None) -> None:
    root = _ROOT.search(xml_of(file) or "")
    own = root and re.search(r"""\sUUID\s*=\s*["']([^"']*)""", root[0])
    listed = {run.uuid for run in runs} - {None}
    if own and listed and _plain(own[1]) not in {*listed, root_uuid, None}:
        raise CorruptDataError(
            f"{file.filehandle.path}: it is not the file that the OME-XML names: its UUID differs"
        )


def _without_pixels(root: Element, images: list[Element]) -> str:
    """Returns the XML as bioformats2raw's layout wants it: in the order of the images, and with no
    word of where their pixels are."""
    namespace = root.tag.removesuffix("OME")
    slots = [number for number, each in enumerate(root) if each.tag == f"{namespace}Image"]
    ordered = dict.fromkeys(images + [root[number] for number in slots])
    for number, image in zip(slots, ordered, strict=False):
        root[number] = image
    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        kinds = [each.tag.rpartition("}")[2] for each in pixels]
        rest = [e for e, k in zip(pixels, kinds, strict=True) if k not in _PIXELS_ELSEWHERE]
        rest.insert(kinds.count("Channel"), Element(f"{namespace}MetadataOnly"))
        pixels[:] = rest
    if namespace:  # or ElementTree would give every tag a prefix
        for each in root.iter():
            each.tag = each.tag.removeprefix(namespace)
        root.set("xmlns", namespace[1:-1])
    return '<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, "unicode")


def for_positions(text: str, count: int) -> str | None:
    """Returns the XML of a file that is read in its maker's way, if it has as many images."""
    with contextlib.suppress(ValueError, SyntaxError):
        if len(images := (root := _parse(text)).findall("{*}Image")) == count:
            return _without_pixels(root, images)
    return None


def _cross_check(path: str, text: str, images: list[_Image]) -> None:
    """Lets tifffile follow the XML, and compares the pages wherever it finds them all."""
    tifffile = require("tifffile", "tiff", "reading TIFF")
    found: list[list[tuple[str, int] | None]] = []
    with (
        contextlib.suppress(ValueError, RuntimeError),
        tifffile.TiffFile(path, omexml=text) as file,
    ):
        found = [
            [(page.parent.filehandle.path, page.index) if page else None for page in each]
            for each in file.series
            if each.kind == "ome"
        ]
    for theirs, image in zip(found, images, strict=True) if len(found) == len(images) else ():
        for their, our in zip(theirs, image.planes, strict=False):
            if their and our and their != (our.path, our.number):
                raise CorruptDataError(
                    f"{our.path}: its page {our.number} was imported where tifffile finds page "
                    f"{their[1]} of {their[0]}"
                )


def _can_tifffile_follow(by_file: dict[str, list[_Run]], path: str, uuid: str | None) -> bool:
    """It tells files apart by their UUIDs alone."""
    pairs = {(other, run.uuid) for other, runs in by_file.items() for run in runs}
    is_unique = len(pairs) == len(by_file) == len({listed for _, listed in pairs} - {None})
    return is_unique and all(other == path for other, listed in pairs if listed == uuid)


def read(
    path: str, text: str, catalogue: Catalogue, files: FileVersions
) -> tuple[Dataset, dict[str, set[int]], Callable[[], None] | None]:
    """Also returns the pages that are planes, for each file that has others, and for a set of
    files a second opinion on which page each plane is."""
    opened, (path, text, root) = path, _root_of(path, text, files)
    uuid, partly_used = _plain(root.get("UUID")), {}
    with _naming(path):
        images = [
            _Image(each, pixels, path)
            for each in root.iterfind("{*}Image")
            if (pixels := each.find("{*}Pixels[{*}TiffData]")) is not None
        ]
        pages.check_plane_count(sum(image.count for image in images), path)
        by_file = _runs_by_file(images, path, uuid)
    if images and not opened.lower().endswith(COMPANION):
        by_file.setdefault(opened, [])  # its pages are not dropped if the XML has none of them
    files.add(by_file)
    for other, runs in by_file.items():
        if not os.path.exists(other):
            raise CorruptDataError(f"{other}: it is missing, and the OME-XML of {path} names it")
        with pages.open_file(other) as file, pages.naming(other):
            if other != path:
                _check_identity(file, runs, uuid)
            if len(used := _find_planes(file, runs, catalogue)) < len(file.pages):
                partly_used[other] = used
    with _naming(path):
        annotations = root.iterfind("{*}StructuredAnnotations/*")
        modulos = {e.get("ID"): e for e in annotations if e.get("Namespace", "").endswith("modulo")}
        series = [image.series(modulos) for image in images]
        xml = _without_pixels(root, [image.element for image in images])
    check, is_small = None, len(text) * len(by_file) <= CROSS_CHECKED_BYTES
    if len(by_file) > 1 and is_small and _can_tifffile_follow(by_file, path, uuid):
        check = functools.partial(
            _cross_check, path if path in by_file else min(by_file), text, images
        )
    return Dataset(series, set(by_file), xml), partly_used, check
