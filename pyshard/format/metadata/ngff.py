"""OME-Zarr's attributes, from how Zarr v2 holds them (up to 0.4) to how v3 does (0.5)."""

from __future__ import annotations

import copy
import posixpath
from collections.abc import Mapping
from typing import Any

from pyshard.format.boxes import Shape
from pyshard.format.documents import Document

_LAYOUT = "bioformats2raw.layout"
_VERSIONED = ("multiscales", "omero", "image-label", "plate", "well")
_BEFORE_TRANSFORMATIONS = ("0.1", "0.2", "0.3")
XML_KEYS = ("OME/METADATA.ome.xml", "METADATA.ome.xml")  # early layouts have the second
USUAL_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}


def axis_type(name: str, given: str | None) -> str | None:
    """The evident one, where a file gives none or has it in another letter case."""
    text = (given or USUAL_TYPES.get(name.lower(), name)).lower()
    return text if text in USUAL_TYPES.values() else given or None


def implied_axes(ndim: int) -> list[str]:
    """Of an old image that names none. They should be five, but writers left out the first."""
    return list("tczyx"[-ndim:] if 2 <= ndim <= 5 else "tczyx")


def _objects(value: Any) -> list[Document]:
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, dict)]


def _paths(holders: Any, name: str) -> list[str]:
    listed = [each for holder in _objects(holders) for each in _objects(holder.get(name))]
    return [each["path"] for each in listed if isinstance(each.get("path"), str)]


def _names(value: Any) -> list[str] | None:
    is_names = isinstance(value, list) and all(isinstance(each, str) for each in value)
    return value if is_names else None


def _merged(attributes: Document) -> Document:
    """The attributes of either version, without the namespace."""
    return attributes | (attributes["ome"] if isinstance(attributes.get("ome"), dict) else {})


def has_series(attributes: Document) -> bool:
    return _LAYOUT in _merged(attributes)


def named_members(attributes: Document) -> list[str] | None:
    """The paths that may be below a group, or None if OME-Zarr does not describe the group."""
    found = _merged(attributes)
    paths = _paths(found.get("multiscales"), "datasets") + _paths(found.get("plate"), "wells")
    paths += _paths(found.get("well"), "images") + (_names(found.get("labels")) or [])
    if not paths and not found.keys() & {_LAYOUT, "labels", "series"}:
        return None
    return [*paths, "labels", "tables", *(["OME"] if _LAYOUT in found else [])]


def level_paths(path: str, attributes: Document) -> list[str]:
    paths = _paths(_merged(attributes).get("multiscales"), "datasets")
    return [_below(path, each) for each in paths]


def _below(path: str, name: str) -> str:
    return posixpath.normpath(f"/{path}/{name}").lstrip("/")


class Upgrade:
    """Takes the attributes of v2 groups and the shapes of arrays, both by their paths."""

    def __init__(self, groups: Mapping[str, Document], shapes: Mapping[str, Shape]) -> None:
        self._groups, self._shapes = groups, shapes
        self.attributes: dict[str, Document] = {}  # of the groups that change
        self.axis_names: dict[str, list[str]] = {}  # of their levels
        self.notes: list[tuple[str, str]] = []
        for path, attributes in groups.items():
            self._upgrade(path, attributes)

    def _own_keys(self, path: str, attributes: Document) -> list[str]:
        """Other conventions use some of these names too, so the values must look right as well."""
        scales = attributes.get("multiscales")
        levels = [_below(path, each) for each in _paths(scales, "datasets")]
        is_image = isinstance(scales, list) and (
            any("axes" in each for each in _objects(scales))
            or any(len(self._shapes.get(level, ())) == 5 for level in levels)
            or any(each.get("version") in ("0.1", "0.2") for each in _objects(scales) if levels)
        )
        labels = _names(attributes.get("labels"))
        name, parent = path.rpartition("/")[2], self._groups.get(path.rpartition("/")[0], {})
        present = {
            "multiscales": is_image,
            "omero": is_image,
            "image-label": isinstance(attributes.get("image-label"), dict),
            "plate": _paths(attributes.get("plate"), "wells"),
            "well": _paths(attributes.get("well"), "images"),
            "labels": labels is not None
            and (
                (name == "labels" and "multiscales" in parent)
                or any("multiscales" in self._groups.get(_below(path, n), {}) for n in labels)
            ),
            "series": name == "OME" and _names(attributes.get("series")) is not None,
            _LAYOUT: True,
        }
        return [key for key in attributes if present.get(key)]

    def _upgrade(self, path: str, attributes: Document) -> None:
        keys = self._own_keys(path, attributes)
        if not keys:
            return
        moved = copy.deepcopy({key: attributes[key] for key in keys})
        holders = [each for key in _VERSIONED for each in _objects(moved.get(key))]
        versions = {str(each.pop("version", None) or "0.4") for each in holders}
        unknown = [v for v in versions if v[:3] not in (*_BEFORE_TRANSFORMATIONS, "0.4")]
        if unknown or "ome" in attributes:
            cause = f"its version is {min(unknown)!r}" if unknown else "it has a key 'ome' already"
            self.notes.append((path, f"its OME-Zarr attributes stay as they are, since {cause}"))
            return
        for multiscale in _objects(moved.get("multiscales")):
            self._upgrade_multiscale(path, multiscale)
        kept = {key: value for key, value in attributes.items() if key not in moved}
        self.attributes[path] = {"ome": {"version": "0.5"} | moved} | kept

    def _upgrade_multiscale(self, path: str, multiscale: Document) -> None:
        levels = [_below(path, each) for each in _paths(multiscale, "datasets")]
        ndim = len(self._shapes.get(levels[0], ())) if levels else 0
        if letters := _names(multiscale.setdefault("axes", implied_axes(ndim))):
            multiscale["axes"] = [{"name": name} for name in letters]
        for axis in _objects(multiscale["axes"]):
            name, given = axis.get("name"), axis.get("type")
            is_text = isinstance(name, str) and isinstance(given, str | None)
            if is_text and (kind := axis_type(str(name), given)):
                axis["type"] = kind
        names = _names([axis.get("name") for axis in _objects(multiscale["axes"])])
        finest, is_guessed = None, False
        for dataset in _objects(multiscale.get("datasets")):
            level = _below(path, str(dataset.get("path")))
            if (shape := self._shapes.get(level)) is None:
                continue
            if names and len(names) == len(shape):
                self.axis_names.setdefault(level, names)
            finest = finest or shape
            if "coordinateTransformations" not in dataset and len(finest) == len(shape):
                scale = list(map(_scale, finest, shape))
                dataset["coordinateTransformations"] = [{"type": "scale", "scale": scale}]
                is_guessed = True
        if is_guessed:
            self.notes.append((path, "it gives no scales, so they follow from the levels' shapes"))


def _scale(fine: int, coarse: int) -> float:
    """A whole factor if the lengths could have been rounded from one, a power of two first."""
    if not fine or not coarse or fine == coarse:
        return 1.0
    whole = max(round(fine / coarse), 1)
    for factor in (1 << whole.bit_length() - 1, 1 << whole.bit_length(), whole):
        if coarse in (fine // factor, -(-fine // factor)):
            return float(factor)
    return fine / coarse
