"""Coordinate transformations that amount to a scale and a translation."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyshard.errors import UnsupportedError
from pyshard.format.documents import Document, field
from pyshard.ome.spec.namespace import objects

Vector = tuple[float, ...]
VectorLike = Sequence[float] | Mapping[str, float]  # for each axis, or by the names of some


class Placement(NamedTuple):
    """The centre of voxel `i` is at `i * scale + translation`."""

    scale: Vector
    translation: Vector

    @classmethod
    def identity(cls, ndim: int) -> Placement:
        return cls((1.0,) * ndim, (0.0,) * ndim)

    def then(self, outer: Placement) -> Placement:
        return Placement(
            tuple(a * b for a, b in zip(self.scale, outer.scale, strict=True)),
            tuple(a * b + c for a, b, c in zip(self.translation, *outer, strict=True)),
        )

    def within(self, outer: Placement) -> Placement:
        """The one that gives this when `outer` follows it. A scale of 0 counts as 1."""
        return Placement(
            tuple((a or 1) / (b or 1) for a, b in zip(self.scale, outer.scale, strict=True)),
            tuple((a - c) / (b or 1) for a, b, c in zip(self.translation, *outer, strict=True)),
        )

    def picked(self, dims: Sequence[int]) -> Placement:
        return Placement(*(tuple(values[dim] for dim in dims) for values in self))


def vector_from_user(given: Any, what: str, names: Sequence[str], default: Vector) -> Vector:
    """A number for each axis, or a mapping from the names of some."""
    if given is None:
        return default
    if isinstance(given, Mapping):
        if unknown := [name for name in given if name not in names]:
            raise ValueError(f"{what} names {unknown[0]!r}, which is none of the axes {names}")
        given = [given.get(name, value) for name, value in zip(names, default, strict=True)]
    if isinstance(given, str | bytes) or not hasattr(given, "__len__"):
        raise TypeError(f"{what} must be a sequence of numbers, one for each axis")
    found = tuple(map(float, given))
    if len(found) != len(names) or not all(abs(value) < 1e300 for value in found):
        raise ValueError(f"{what} {found} must be {len(names)} finite numbers, one for each axis")
    if what == "scale" and min(found) <= 0:
        raise ValueError(f"scale {found} must be positive")
    return found


def placement_from_user(
    scale: Any, translation: Any, names: Sequence[str], default: Placement
) -> Placement:
    return Placement(
        vector_from_user(scale, "scale", names, default.scale),
        vector_from_user(translation, "translation", names, default.translation),
    )


def from_json(steps: list[Document], ndim: int) -> Placement:
    result = Placement.identity(ndim)
    for step in steps:
        result = result.then(_step(step, ndim))
    if not all(map(math.isfinite, result.scale + result.translation)):
        raise ValueError("the transformations overflow")
    return result


def to_json(placement: Placement, old: Sequence[Document] = ()) -> list[Document]:
    """It keeps the other keys of `old` steps, and adds to those no translation that is 0."""
    kept = {step.get("type"): step for step in old}
    steps = [
        {"type": kind} | kept.get(kind, {}) | {kind: list(_vector(list(values), kind, len(values)))}
        for kind, values in zip(Placement._fields, placement, strict=True)
    ]
    is_needless = old and "translation" not in kept and not any(placement.translation)
    return steps[:1] if is_needless else steps


def linked_json(placement: Placement, old: Document) -> Document:
    """0.6: one transformation, with the input and the output of `old`."""
    is_sequence = old.get("type") == "sequence"
    inner = objects(old, "transformations") if is_sequence else [{"type": old.get("type")}]
    steps = to_json(placement, inner if "type" in old else ())
    ends = {k: v for k, v in old.items() if k not in ("type", "transformations", old.get("type"))}
    return (steps[0] if len(steps) == 1 else {"type": "sequence", "transformations": steps}) | ends


def _vector(values: Any, what: str, ndim: int) -> Vector:
    if (
        not isinstance(values, list)
        or len(values) != ndim
        or not all(type(value) in (int, float) and abs(value) < 1e300 for value in values)
    ):
        raise ValueError(f"a {what} must be {ndim} finite numbers, not {values!r:.100}")
    return tuple(map(float, values))


def _step(step: Document, ndim: int) -> Placement:
    kind, identity = field(step, "type", str), Placement.identity(ndim)
    if kind == "identity":
        return identity
    if kind == "sequence":
        return from_json(objects(step, "transformations"), ndim)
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
