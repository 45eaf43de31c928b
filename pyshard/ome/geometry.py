"""The factors between a pyramid's levels, and where each level lies."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from pyshard.format.boxes import Shape, divided_up
from pyshard.format.shapes import as_shape
from pyshard.ome.multiscales import Axis, Placement, Vector

MAX_LEVELS = 64
SMALL_ENOUGH = 256  # voxels along each axis of the last level, when no count is given

_PREFIXES = {
    **{"yocto": -24, "zepto": -21, "atto": -18, "femto": -15, "pico": -12, "nano": -9, "micro": -6},
    **{"milli": -3, "centi": -2, "deci": -1, "": 0, "hecto": 2, "kilo": 3, "mega": 6, "giga": 9},
    **{"tera": 12, "peta": 15, "exa": 18, "zetta": 21, "yotta": 24},
}
_METERS = {f"{prefix}meter": 10.0**power for prefix, power in _PREFIXES.items()} | {
    **{"angstrom": 1e-10, "inch": 0.0254, "foot": 0.3048, "yard": 0.9144, "mile": 1609.344},
    "parsec": 3.0857e16,
}


def _voxel_sizes(axes: Sequence[Axis], scale: Vector) -> dict[int, float]:
    """Of the spatial axes, in one unit if all of theirs are known."""
    units = {dim: axis.unit or "" for dim, axis in enumerate(axes) if axis.type == "space"}
    known = all(unit in _METERS for unit in units.values())
    sizes = {dim: abs(scale[dim]) * (_METERS[unit] if known else 1) for dim, unit in units.items()}
    return sizes if all(sizes.values()) else dict.fromkeys(sizes, 1.0)


def _towards_isotropy(shape: Shape, sizes: dict[int, float]) -> Shape:
    """Halves the finest axis, and each other that is then nearer to it than if it were left."""
    reducible = {dim: size for dim, size in sizes.items() if shape[dim] > 1}
    limit = min(reducible.values(), default=0) * math.sqrt(2)
    return tuple(2 if reducible.get(dim, math.inf) <= limit else 1 for dim in range(len(shape)))


def checked_count(levels: Any) -> int | None:
    if levels is not None and not 1 <= (levels := operator.index(levels)) <= MAX_LEVELS:
        raise ValueError(f"levels must be from 1 to {MAX_LEVELS}, not {levels}")
    return levels  # type: ignore[no-any-return]


def checked_factors(factors: Any, axes: Sequence[Axis]) -> Shape:
    """A single integer is the factor of every spatial axis."""
    if not hasattr(factors, "__len__"):
        factors = [factors if axis.type == "space" else 1 for axis in axes]
    found = as_shape(factors, "factors", 1, len(axes))
    for axis, factor in zip(axes, found, strict=True):
        if factor > 1 and axis.type != "space":
            raise ValueError(f"only spatial axes are reduced, and {axis.name!r} is none")
    if max(found, default=1) == 1:
        raise ValueError(f"factors {found} reduce nothing")
    return found


def plan(
    shape: Shape,
    axes: Sequence[Axis],
    scale: Vector,
    levels: int | None,
    factors: Any = None,
    at_least: int = 1,
) -> list[Shape]:
    """The factors from each level to the next."""
    levels = checked_count(levels)
    fixed = None if factors is None else checked_factors(factors, axes)
    sizes, steps = _voxel_sizes(axes, scale), list[Shape]()
    while len(steps) + 1 < (levels or MAX_LEVELS):
        longest = max((shape[dim] for dim in sizes if not fixed or fixed[dim] > 1), default=1)
        if not levels and longest <= (1 if len(steps) + 1 < at_least else SMALL_ENOUGH):
            break
        steps.append(step := fixed or _towards_isotropy(shape, sizes))
        shape, sizes = divided_up(shape, step), {dim: sizes[dim] * step[dim] for dim in sizes}
    return steps


def placements(first: Placement, steps: Sequence[Shape], method: str) -> list[Placement]:
    """A voxel lies at the centre of its block, except that a stride takes the block's first."""
    found = [first]
    for step in steps:
        offsets = tuple(0.0 if method == "stride" else (factor - 1) / 2 for factor in step)
        found.append(Placement(tuple(map(float, step)), offsets).then(found[-1]))
    return found


def factors_between(
    fine: Shape, coarse: Shape, fine_scale: Vector | None, coarse_scale: Vector | None
) -> Shape | None:
    """Of two levels that exist, with sizes rounded up or down. None if no integers fit."""
    found = []
    for dim, (long, short) in enumerate(zip(fine, coarse, strict=True)):
        candidates = [round(long / short) if short else 1]
        if fine_scale and coarse_scale and fine_scale[dim]:  # small shapes are ambiguous
            candidates.insert(0, round(min(abs(coarse_scale[dim] / fine_scale[dim]), 2**62)))
        fitting = [f for f in candidates if f and short in (long // f, -(-long // f))]
        if not fitting:
            return None
        found.append(fitting[0])
    return tuple(found)
