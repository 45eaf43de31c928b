"""An image's metadata, of any version, as one model."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from pyshard.errors import MetadataError, UnsupportedError
from pyshard.format.boxes import Shape
from pyshard.format.documents import Document, field
from pyshard.format.ngff import USUAL_TYPES
from pyshard.ome.namespace import member_path, objects

Vector = tuple[float, ...]


class Axis(NamedTuple):
    name: str
    type: str | None = None
    unit: str | None = None


class Channel(NamedTuple):
    label: str | None
    color: str | None  # as RRGGBB
    window: dict[str, Any] | None
    active: bool


class Placement(NamedTuple):
    """The centre of voxel `i` is at `i * scale + translation`."""

    scale: Vector
    translation: Vector

    def then(self, outer: Placement) -> Placement:
        return Placement(
            tuple(a * b for a, b in zip(self.scale, outer.scale, strict=True)),
            tuple(a * b + c for a, b, c in zip(self.translation, *outer, strict=True)),
        )

    def to_json(self) -> list[Document]:
        return [
            {"type": "scale", "scale": list(self.scale)},
            {"type": "translation", "translation": list(self.translation)},
        ]


class Multiscale:
    """One entry of "multiscales". Transformations are parsed only when they are asked for."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.datasets = objects(document, "datasets")
        if not self.datasets:
            raise ValueError("'datasets' is empty")
        self.paths = [member_path(dataset.get("path")) for dataset in self.datasets]
        self.has_systems = document.get("coordinateSystems") is not None
        listed = field(self._first_system() if self.has_systems else document, "axes", list, None)
        self.axes = tuple(map(_axis, "tczyx" if listed is None else listed))
        # What each level must have, where the file fixes it.
        self.ndim = None if self.has_systems or listed is None else len(self.axes)

    def _first_system(self) -> Document:
        """0.6: the coordinate system that the first level maps into."""
        systems = objects(self.document, "coordinateSystems")
        steps = objects(self.datasets[0], "coordinateTransformations", [])
        output = steps[-1].get("output") if steps else None
        name = output.get("name") if isinstance(output, dict) else output
        named = [system for system in systems if system.get("name") == name]
        if not named and (name is not None or len(systems) != 1):
            raise ValueError(f"the first level maps into {name!r:.100}, no coordinate system here")
        system = (named or systems)[0]
        field(system, "axes", list)
        return system

    def own_placement(self, level: int) -> Placement | None:
        """Without the transformations that all levels share. None where the file gives none."""
        steps = objects(self.datasets[level], "coordinateTransformations", [])
        return _chain(steps, len(self.axes)) if steps else None

    def placement(self, level: int) -> Placement | None:
        own = self.own_placement(level)
        # In 0.6 the shared ones lead on to other coordinate systems, with other axes.
        if own is None or self.has_systems:
            return own
        shared = objects(self.document, "coordinateTransformations", [])
        return own.then(_chain(shared, len(self.axes)))


def check_dimensions(shape: Shape, ndim: int | None, where: str) -> None:
    if ndim not in (None, len(shape)):
        raise MetadataError(
            f"{where}: it has {len(shape)} dimensions, and its image has {ndim} axes"
        )


def parse_all(ome: Document) -> list[Multiscale]:
    return [Multiscale(entry) for entry in objects(ome, "multiscales")]


def parse_first(ome: Document) -> Multiscale:
    entries = objects(ome, "multiscales")
    if not entries:
        raise ValueError("'multiscales' is empty")
    return Multiscale(entries[0])


def parse_channels(ome: Document) -> tuple[Channel, ...]:
    return tuple(
        Channel(
            None if entry.get("label") is None else str(entry["label"]),
            None if entry.get("color") is None else str(entry["color"]),
            field(entry, "window", dict, None),
            bool(entry.get("active", True)),
        )
        for entry in objects(field(ome, "omero", dict, {}), "channels", [])
    )


def _axis(entry: Any) -> Axis:
    if isinstance(entry, str):  # before 0.4, the name fixed the type
        return Axis(entry, USUAL_TYPES.get(entry))
    if not isinstance(entry, dict):
        raise ValueError(f"an axis must be a name or an object, not {entry!r:.100}")
    return Axis(
        field(entry, "name", str), field(entry, "type", str, None), field(entry, "unit", str, None)
    )


def _vector(values: Any, what: str, ndim: int) -> Vector:
    if (
        not isinstance(values, list)
        or len(values) != ndim
        or not all(type(value) in (int, float) and abs(value) < 1e300 for value in values)
    ):
        raise ValueError(f"a {what} must be {ndim} finite numbers, not {values!r:.100}")
    return tuple(map(float, values))


def _chain(steps: list[Document], ndim: int) -> Placement:
    result = Placement((1.0,) * ndim, (0.0,) * ndim)
    for step in steps:
        result = result.then(_step(step, ndim))
    if not all(map(math.isfinite, result.scale + result.translation)):
        raise ValueError("the transformations overflow")
    return result


def _step(step: Document, ndim: int) -> Placement:
    kind, identity = field(step, "type", str), _chain([], ndim)
    if kind == "identity":
        return identity
    if kind == "sequence":
        return _chain(objects(step, "transformations"), ndim)
    if step.get(kind) is None and "path" in step:
        raise UnsupportedError(f"a {kind!r} transformation that is stored at a path is not read")
    if kind in ("scale", "translation"):
        return identity._replace(**{kind: _vector(step.get(kind), kind, ndim)})
    if kind == "affine" and len(matrix := field(step, kind, list)) == ndim:
        rows = [_vector(row, "row of an affine matrix", ndim + 1) for row in matrix]
        if not any(row[j] for i, row in enumerate(rows) for j in range(ndim) if i != j):
            return Placement(
                tuple(row[i] for i, row in enumerate(rows)), tuple(row[-1] for row in rows)
            )
    raise UnsupportedError(
        f"the {kind!r} transformation is more than a scale and a translation; it is in `attrs`"
    )
